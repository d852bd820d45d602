//! `ottla user`: lists, creates, changes and deletes the SCRAM credentials in the cluster's metadata.
//!
//! The password is salted and hashed here, so the password itself is never sent to the broker.

use clap::Subcommand;
use kafka_protocol::messages::alter_user_scram_credentials_request::*;
use kafka_protocol::messages::describe_user_scram_credentials_request::*;
use serde_json::{Value, json};

use super::output::{CliResult, CommandOutput, note};
use super::secret::read_secret;
use crate::client::ClusterClient;
use crate::config::SaslMechanism;
use crate::platform::IdGenerator;
use crate::protocol::text;
use crate::security::sasl::scram;
use crate::types::ScramMechanism;

const ITERATIONS: i32 = 8192;

/// The requests that create, change or delete one user.
struct UserChange {
    name: String,
    requests: Vec<AlterUserScramCredentialsRequest>,
    /// How the result is reported: `Created`, `Changed` or `Deleted`.
    verb: &'static str,
}

#[derive(Debug, Subcommand)]
pub enum UserCommand {
    /// List the stored users. Those in the brokers' settings are not among them
    #[command(after_help = "Examples:\n  ottla user list")]
    List,
    /// Create a user. The password is asked for, or is the first line of standard input
    #[command(after_help = "Examples:\n  ottla user create ann\n  \
                      ottla user create ann --mechanism SCRAM-SHA-512 < password.txt")]
    Create {
        name: String,
        /// [default: both]
        #[arg(long, value_parser = ["SCRAM-SHA-256", "SCRAM-SHA-512"])]
        mechanism: Option<String>,
    },
    /// Change a user's password, for each mechanism that it has. Its open connections stay
    #[command(after_help = "Examples:\n  ottla user password ann\n  ottla user password ann < password.txt")]
    Password { name: String },
    /// Delete a user. Its ACLs and its open connections stay
    #[command(after_help = "Examples:\n  ottla user delete ann")]
    Delete { name: String },
}

impl UserCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let request = AlterUserScramCredentialsRequest::default();
        // AlterUserScramCredentials rejects a request that names a user twice, so each mechanism gets its own
        // request.
        let UserChange { name, requests, verb } = match self {
            Self::List => {
                let rows = describe_scram_users(cluster).await?.into_iter().map(|(name, hashes)| {
                    let mechanisms = hashes.into_iter().map(|hash| SaslMechanism::Scram(hash).name());
                    json!({ "name": name, "mechanisms": Value::from_iter(mechanisms) })
                });
                return output.show(Value::from_iter(rows), |output, rows| {
                    output.table(rows, &["name", "mechanisms"])
                });
            }
            Self::Create { name, mechanism } => {
                let password = read_secret("password")?;
                let is_wanted = |hash: &ScramMechanism| {
                    mechanism.as_ref().is_none_or(|it| it == SaslMechanism::Scram(*hash).name())
                };
                // A principal may be allowed to alter users and not to describe them.
                let stored = stored_mechanisms(cluster, &name).await.unwrap_or_default();
                if stored.iter().any(is_wanted) {
                    note(format_args!("User {name} exists already, so this replaces its password."));
                }
                for hash in stored.iter().filter(|hash| !is_wanted(hash)) {
                    note(format_args!(
                        "Its password for {} stays as it is.",
                        SaslMechanism::Scram(*hash).name()
                    ));
                }
                let hashes = [ScramMechanism::Sha256, ScramMechanism::Sha512].into_iter().filter(is_wanted);
                let requests = hashes.map(|hash| set_password(&name, hash, &password, ITERATIONS)).collect();
                UserChange { name, requests, verb: "Created" }
            }
            Self::Password { name } => {
                let hashes = stored_mechanisms(cluster, &name).await?;
                let password = read_secret("password")?;
                let requests =
                    hashes.into_iter().map(|hash| set_password(&name, hash, &password, ITERATIONS)).collect();
                UserChange { name, requests, verb: "Changed" }
            }
            Self::Delete { name } => {
                let hashes = stored_mechanisms(cluster, &name).await?;
                let deletion = |hash: ScramMechanism| {
                    ScramCredentialDeletion::default().with_name(text(&name)).with_mechanism(hash as i8)
                };
                let requests =
                    hashes.into_iter().map(|hash| request.clone().with_deletions(vec![deletion(hash)]));
                UserChange { name: name.clone(), requests: requests.collect(), verb: "Deleted" }
            }
        };
        let subject = format!("changing user {name:?}");
        for request in requests {
            alter(cluster, &request, &subject).await?;
        }
        output.show(json!({ "name": name, verb.to_lowercase(): true }), |output, _| {
            output.line(format_args!("{verb} user {name}"))
        })
    }
}

pub(super) async fn alter(
    cluster: &ClusterClient,
    request: &AlterUserScramCredentialsRequest,
    subject: &str,
) -> CliResult {
    cluster
        .send_admin_request(request, subject, |it| {
            it.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
        })
        .await?;
    Ok(())
}

/// Returns each user that has SCRAM credentials, sorted by name, with the user's mechanisms.
async fn describe_scram_users(cluster: &ClusterClient) -> CliResult<Vec<(String, Vec<ScramMechanism>)>> {
    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let response = cluster
        .send_admin_request(&request, "listing users", |it| vec![(it.error_code, &it.error_message)])
        .await?;
    let users = response.results.iter().map(|user| {
        let mut hashes: Vec<_> =
            user.credential_infos.iter().filter_map(|it| ScramMechanism::from_wire(it.mechanism)).collect();
        hashes.sort();
        (user.user.to_string(), hashes)
    });
    Ok(users.collect::<std::collections::BTreeMap<_, _>>().into_iter().collect())
}

/// Returns the mechanisms for which a user has stored credentials, and fails if there is none.
async fn stored_mechanisms(cluster: &ClusterClient, name: &str) -> CliResult<Vec<ScramMechanism>> {
    let stored = describe_scram_users(cluster).await?.into_iter().find(|(user, _)| user == name);
    let (_, hashes) = stored.ok_or_else(|| {
        format!(
            "user {name:?} is not stored in the cluster; see `ottla user list`, and change a user that the \
             brokers' settings declare, as in sasl.jaas.config, in those settings"
        )
    })?;
    Ok(hashes)
}

/// Builds the request that sets a user's password for one mechanism, with a new salt.
pub(super) fn set_password(
    name: &str,
    hash: ScramMechanism,
    password: &str,
    iterations: i32,
) -> AlterUserScramCredentialsRequest {
    let salt = IdGenerator::from_os().next_id().0.into_bytes();
    let salted = scram::salted_password(hash, password, &salt, iterations);
    let upsertion = ScramCredentialUpsertion::default()
        .with_name(text(name))
        .with_mechanism(hash as i8)
        .with_iterations(iterations)
        .with_salt(salt.to_vec().into())
        .with_salted_password(salted.into());
    AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])
}
