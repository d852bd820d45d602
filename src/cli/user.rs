//! `ottla user`: lists, creates and deletes the SCRAM credentials in the cluster's metadata.
//!
//! The password is salted and hashed here, so the password itself is never sent to the broker.

use std::io::{self, IsTerminal};

use clap::Subcommand;
use kafka_protocol::messages::alter_user_scram_credentials_request::*;
use kafka_protocol::messages::describe_user_scram_credentials_request::*;
use serde_json::{Value, json};

use super::output::{CliResult, CommandOutput};
use crate::client::ClusterClient;
use crate::config::SaslMechanism;
use crate::platform::IdGenerator;
use crate::protocol::text;
use crate::security::sasl::scram;
use crate::types::ScramMechanism;

const ITERATIONS: i32 = 8192;

/// The requests that create or delete one user.
struct UserChange {
    name: String,
    requests: Vec<AlterUserScramCredentialsRequest>,
    /// How the result is reported: `Created` or `Deleted`.
    verb: &'static str,
}

#[derive(Debug, Subcommand)]
pub enum UserCommand {
    /// List the stored users. Those in the brokers' settings are not among them
    #[command(after_help = "Examples:\n  ottla user list")]
    List,
    /// Create a user, or change a password. It is asked for, or is the first line of standard input
    #[command(after_help = "Examples:\n  ottla user create ann\n  \
                      ottla user create ann --mechanism SCRAM-SHA-512 < password.txt")]
    Create {
        name: String,
        /// [default: both]
        #[arg(long, value_parser = ["SCRAM-SHA-256", "SCRAM-SHA-512"])]
        mechanism: Option<String>,
    },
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
                let password = read_password()?;
                let is_wanted = |hash: &ScramMechanism| {
                    mechanism.as_ref().is_none_or(|it| it == SaslMechanism::Scram(*hash).name())
                };
                let requests = [ScramMechanism::Sha256, ScramMechanism::Sha512]
                    .into_iter()
                    .filter(is_wanted)
                    .map(|hash| {
                        let salt = IdGenerator::from_os().next_id().0.into_bytes();
                        let upsertion = ScramCredentialUpsertion::default()
                            .with_name(text(&name))
                            .with_mechanism(hash as i8)
                            .with_iterations(ITERATIONS);
                        let salted = scram::salted_password(hash, &password, &salt, ITERATIONS);
                        request.clone().with_upsertions(vec![
                            upsertion.with_salt(salt.to_vec().into()).with_salted_password(salted.into()),
                        ])
                    });
                UserChange { name: name.clone(), requests: requests.collect(), verb: "Created" }
            }
            Self::Delete { name } => {
                let existing =
                    describe_scram_users(cluster).await?.into_iter().find(|(user, _)| *user == name);
                let (_, hashes) =
                    existing.ok_or(format!("user {name:?} does not exist; see `ottla user list`"))?;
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
            cluster
                .send_admin_request(&request, &subject, |it| {
                    it.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
                })
                .await?;
        }
        output.show(json!({ "name": name, verb.to_lowercase(): true }), |output, _| {
            output.line(format_args!("{verb} user {name}"))
        })
    }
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

/// Prompts for the password on a terminal, and otherwise reads the first line of standard input. The password
/// is never an argument, because other users of the machine can see a process's arguments.
fn read_password() -> Result<String, String> {
    let unreadable =
        |error: io::Error| format!("cannot read the password: {error}; give it on standard input");
    let password = if io::stdin().is_terminal() {
        let typed = rpassword::prompt_password("Password: ").map_err(unreadable)?;
        if typed != rpassword::prompt_password("Again: ").map_err(unreadable)? {
            return Err("the passwords differ; try again".into());
        }
        typed
    } else {
        io::stdin().lines().next().transpose().map_err(unreadable)?.unwrap_or_default()
    };
    if password.is_empty() {
        Err("the password is empty; give one on standard input".into())
    } else {
        Ok(password)
    }
}
