//! `ottla quota`: lists, sets and removes the quotas of users, client ids and addresses.
//!
//! A change is validated by the broker and shown before it is applied.

use std::collections::BTreeMap;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::output::{CliError, CliResult, CommandOutput, count_with_noun, note};
use super::setting_units::{is_byte_rate, parse_setting};
use super::units::format_bytes;
use crate::client::{ClusterClient, QuotaOwner};

/// Kafka's kinds of quota.
const QUOTAS: [&str; 5] = [
    "producer_byte_rate",
    "consumer_byte_rate",
    "request_percentage",
    "controller_mutation_rate",
    "connection_creation_rate",
];

#[derive(Debug, Subcommand)]
pub enum QuotaCommand {
    /// List all quotas, or those that match the options
    #[command(after_help = "Examples:\n  ottla quota list\n  ottla quota list --user ann")]
    List(OwnerOptions),
    /// Set quotas, which each broker enforces by itself. The plan is shown first
    #[command(after_help = "Examples:
  ottla quota set --user ann producer_byte_rate=10MB consumer_byte_rate=20MB
  ottla quota set --default-client-id request_percentage=200 --execute
  ottla quota set --default-ip connection_creation_rate=50")]
    Set {
        /// producer_byte_rate, consumer_byte_rate, request_percentage or controller_mutation_rate. An address has only
        /// connection_creation_rate
        #[arg(value_name = "QUOTA=VALUE", required = true, value_parser = parse_quota)]
        quotas: Vec<(String, f64)>,
        #[command(flatten)]
        owner: OwnerOptions,
        /// Apply the plan without asking
        #[arg(long)]
        execute: bool,
    },
    /// Remove quotas. The plan is shown first
    #[command(after_help = "Examples:
  ottla quota unset --user ann producer_byte_rate
  ottla quota unset --user ann --client-id billing --execute")]
    Unset {
        /// [default: all that are set]
        #[arg(value_name = "QUOTA", value_parser = QUOTAS)]
        quotas: Vec<String>,
        #[command(flatten)]
        owner: OwnerOptions,
        /// Apply the plan without asking
        #[arg(long)]
        execute: bool,
    },
}

// The options that say whom a quota is for.
#[derive(Debug, Args)]
pub struct OwnerOptions {
    /// A user's name
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Each user that has no quota of its own
    #[arg(long, conflicts_with = "user")]
    default_user: bool,
    /// A client id
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Each client id that has no quota of its own
    #[arg(long, conflicts_with = "client_id")]
    default_client_id: bool,
    /// A client's IP address
    #[arg(
        long,
        value_name = "ADDRESS",
        conflicts_with_all = ["user", "default_user", "client_id", "default_client_id"]
    )]
    ip: Option<String>,
    /// Each address that has no quota of its own
    #[arg(long, conflicts_with_all = ["ip", "user", "default_user", "client_id", "default_client_id"])]
    default_ip: bool,
}

fn parse_quota(text: &str) -> Result<(String, f64), String> {
    let (name, value) = parse_setting(text)?;
    if !QUOTAS.contains(&name.as_str()) {
        return Err(format!("the quotas are {}", QUOTAS.join(", ")));
    }
    let value = value.parse::<f64>().ok().filter(|value| value.is_finite() && *value > 0.0);
    Ok((name, value.ok_or("write a number above zero, or remove the quota with `ottla quota unset`")?))
}

impl OwnerOptions {
    fn owner(&self) -> QuotaOwner {
        // ACLs name a user as `User:ann`, and quotas as `ann`.
        let user = self.user.as_deref().map(|user| user.strip_prefix("User:").unwrap_or(user));
        let parts = [
            ("user", user, self.default_user),
            ("client-id", self.client_id.as_deref(), self.default_client_id),
            ("ip", self.ip.as_deref(), self.default_ip),
        ];
        let given = parts.into_iter().filter(|(_, name, is_default)| name.is_some() || *is_default);
        given.map(|(entity_type, name, _)| (entity_type.to_owned(), name.map(str::to_owned))).collect()
    }
}

impl QuotaCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        match self {
            Self::List(options) => {
                let mut rows = Vec::new();
                for (owner, quotas) in cluster.quotas_by_owner(&options.owner()).await? {
                    let entity = if output.is_json { json!(owner) } else { json!(owner_text(&owner)) };
                    rows.extend(quotas.iter().map(|(name, value)| {
                        let value = shown(name, *value, output.is_json);
                        json!({ "entity": entity, "name": name, "value": value })
                    }));
                }
                output.show(rows, |output, rows| output.table(rows, &["entity", "name", "value"]))
            }
            Self::Set { quotas, owner, execute } => {
                let changes = quotas.into_iter().map(|(name, value)| (name, Some(value)));
                change(cluster, output, &owner.owner(), changes.collect(), execute).await
            }
            Self::Unset { mut quotas, owner, execute } => {
                if quotas.is_empty() {
                    quotas = QUOTAS.map(String::from).to_vec();
                }
                let changes = quotas.into_iter().map(|name| (name, None));
                change(cluster, output, &owner.owner(), changes.collect(), execute).await
            }
        }
    }
}

/// Has the broker validate `changes`, shows the old and the new values, and applies them if the user agrees.
async fn change(
    cluster: &ClusterClient,
    output: &mut CommandOutput,
    owner: &QuotaOwner,
    mut changes: BTreeMap<String, Option<f64>>,
    execute: bool,
) -> CliResult {
    if owner.is_empty() {
        let why = "say whom the quota is for, with --user, --client-id, --ip or one of their defaults";
        return Err(CliError::Usage(why.into()));
    }
    output.set_ignore_closed_pipe(execute);
    let old = cluster.quotas_by_owner(owner).await?.remove(owner).unwrap_or_default();
    changes.retain(|name, value| value.is_some() || old.contains_key(name));
    if changes.is_empty() {
        note(format_args!("No such quota is set for {}. See `ottla quota list`.", owner_text(owner)));
        return output.show(json!({ "applied": false, "entity": owner, "plan": [] }), |_, _| Ok(()));
    }
    cluster.alter_owner_quotas(owner, &changes, true).await?;
    let is_json = output.is_json;
    let rows = Value::from_iter(changes.iter().map(|(name, new)| {
        json!({
            "name": name,
            "from": old.get(name).map(|value| shown(name, *value, is_json)),
            "to": new.map(|value| shown(name, value, is_json)),
        })
    }));
    if !is_json {
        output.table(&rows, &["name", "from", "to"])?;
    }
    let applied = output.confirm(execute)?;
    if applied {
        cluster.alter_owner_quotas(owner, &changes, false).await?;
        note(format_args!("Changed {} of {}", count_with_noun(changes.len(), "quota"), owner_text(owner)));
    }
    output.show(json!({ "applied": applied, "entity": owner, "plan": rows }), |_, _| Ok(()))
}

/// Names an owner for people, with the user first: `user "ann", default client-id`.
fn owner_text(owner: &QuotaOwner) -> String {
    let parts = owner.iter().rev().map(|(entity_type, name)| match name {
        Some(name) => format!("{entity_type} {name:?}"),
        None => format!("default {entity_type}"),
    });
    parts.collect::<Vec<_>>().join(", ")
}

/// Returns a quota for the output: a plain number in JSON, and in a table a byte rate also with a unit.
fn shown(name: &str, value: f64, is_json: bool) -> Value {
    let whole = value as u64;
    if !is_json && is_byte_rate(name) {
        format!("{whole} ({}/s)", format_bytes(whole)).into()
    } else if whole as f64 == value {
        whole.into()
    } else {
        value.into()
    }
}
