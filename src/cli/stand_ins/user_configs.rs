//! The part of `kafka-configs` for the quotas of users, client ids and addresses, and for SCRAM credentials.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};

use super::configs::{Changes, EntityName, parse_list};
use crate::cli::output::{CliResult, CommandOutput};
use crate::cli::user;
use crate::client::{ClusterClient, QuotaOwner};
use crate::config::SaslMechanism;
use crate::protocol::text;
use crate::security::sasl::scram;
use crate::types::ScramMechanism;

type Entities = [(&'static str, EntityName)];

fn quota_type(kind: &str) -> &str {
    if kind == "client" { "client-id" } else { kind }
}

/// Leaves out an entity type of which all are meant.
fn quota_owner(entities: &Entities) -> QuotaOwner {
    let part = |(kind, name): &(&str, EntityName)| match name {
        EntityName::All => None,
        EntityName::Default => Some((quota_type(kind).into(), None)),
        EntityName::Named(name) => Some((quota_type(kind).into(), Some(name.clone()))),
    };
    entities.iter().filter_map(part).collect()
}

pub(super) fn scram_mechanism(name: &str) -> Option<ScramMechanism> {
    if let Some(SaslMechanism::Scram(hash)) = SaslMechanism::named(name) { Some(hash) } else { None }
}

/// Returns the `iterations` of a credential's options, or Kafka's default.
pub(super) fn iterations(given: Option<&str>) -> Result<i32, String> {
    let count = given.map_or(Some(*scram::ITERATIONS.start()), |text| text.parse().ok());
    count.filter(|count| scram::ITERATIONS.contains(count)).ok_or_else(|| {
        format!(
            "a SCRAM credential's iterations must be from {} to {}",
            scram::ITERATIONS.start(),
            scram::ITERATIONS.end()
        )
    })
}

pub(super) async fn alter(cluster: &ClusterClient, entities: &Entities, changes: Changes) -> CliResult {
    let mut quotas = BTreeMap::new();
    let mut requests = Vec::new();
    for (name, value) in changes {
        match (scram_mechanism(&name), entities) {
            (Some(hash), [("user", EntityName::Named(user))]) => {
                requests.push(scram_request(user, hash, value)?)
            }
            (Some(_), _) => return Err("a SCRAM credential belongs to one named user".to_owned().into()),
            (None, _) => {
                let rate = value.map(|value| value.parse()).transpose();
                let rate = rate.map_err(|_| {
                    format!("{name:?} is neither a SCRAM mechanism nor a quota with a number")
                })?;
                quotas.insert(name, rate);
            }
        }
    }
    if !quotas.is_empty() {
        cluster.alter_owner_quotas(&quota_owner(entities), &quotas, false).await?;
    }
    // A request may name a user only once.
    for request in requests {
        user::alter(cluster, &request, "changing the SCRAM credential").await?;
    }
    Ok(())
}

fn scram_request(
    user: &str,
    hash: ScramMechanism,
    value: Option<String>,
) -> Result<AlterUserScramCredentialsRequest, String> {
    let Some(value) = value else {
        let deletion = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash as i8);
        return Ok(AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]));
    };
    // The password comes last, and may have commas.
    let (before, password) = value.split_once("password=").ok_or("a SCRAM credential needs a password")?;
    let options = parse_list(before)?;
    if password.is_empty()
        || password.contains(",iterations=")
        || options.iter().any(|(name, _)| name != "iterations")
    {
        return Err("write a SCRAM credential as [password=P] or [iterations=N,password=P]".into());
    }
    Ok(user::set_password(user, hash, password, iterations(options.first().map(|(_, count)| &**count))?))
}

pub(super) async fn describe(
    cluster: &ClusterClient,
    output: &mut CommandOutput,
    entities: &Entities,
) -> CliResult {
    for (owner, quotas) in cluster.quotas_by_owner(&quota_owner(entities)).await? {
        if owner.len() != entities.len()
            || !entities.iter().all(|(kind, _)| owner.contains_key(quota_type(kind)))
        {
            continue;
        }
        let parts = [("user", "user-principal"), ("client-id", "client-id"), ("ip", "ip")]
            .into_iter()
            .filter_map(|(kind, label)| {
                Some(
                    owner
                        .get(kind)?
                        .as_ref()
                        .map_or(format!("the default {label}"), |name| format!("{label} '{name}'")),
                )
            });
        let quotas = quotas.iter().map(|(name, value)| format!("{name}={}", java_double(*value)));
        let parts = Vec::from_iter(parts).join(", ");
        output.line(format_args!("Quota configs for {parts} are {}", Vec::from_iter(quotas).join(", ")))?;
    }
    let [("user", wanted @ (EntityName::All | EntityName::Named(_)))] = entities else { return Ok(()) };
    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let response = cluster
        .send_admin_request(&request, "listing users", |it| vec![(it.error_code, &it.error_message)])
        .await?;
    for user in &response.results {
        let name = user.user.as_str();
        if matches!(wanted, EntityName::Named(wanted) if wanted != name) {
            continue;
        }
        let credentials = user.credential_infos.iter().filter_map(|it| {
            let mechanism = SaslMechanism::Scram(ScramMechanism::from_wire(it.mechanism)?).name();
            Some(format!("{mechanism}=iterations={}", it.iterations))
        });
        let credentials = Vec::from_iter(credentials).join(", ");
        output
            .line(format_args!("SCRAM credential configs for user-principal '{name}' are {credentials}"))?;
    }
    Ok(())
}

/// Formats a number as Java's `Double.toString` does, such as `1024.0` or `2.0E7`.
pub(super) fn java_double(number: f64) -> String {
    if number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return format!("{number:?}");
    }
    let text = format!("{number:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}
