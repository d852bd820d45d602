//! `ottla user`, for SCRAM's stored users.

use std::io::{self, IsTerminal};

use clap::Subcommand;
use kafka_protocol::messages::alter_user_scram_credentials_request::*;
use kafka_protocol::messages::describe_user_scram_credentials_request::*;
use serde_json::{Value, json};

use super::output::{Outcome, Output};
use crate::client::Cluster;
use crate::config::Mechanism;
use crate::platform::Ids;
use crate::protocol::text;
use crate::security::sasl::scram;
use crate::types::Scram;

const ITERATIONS: i32 = 8192;

#[derive(Debug, Subcommand)]
pub enum UserCommand {
    /// List the stored users. Those in the brokers' settings are not among them
    #[command(after_help = "Examples:\n  ottla user list")]
    List,
    /// Create a user, or change a password. It is asked for, or is the first line of standard input
    #[command(
        after_help = "Examples:\n  ottla user create ann\n  ottla user create ann --mechanism SCRAM-SHA-512 < password.txt"
    )]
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
    pub async fn run(self, cluster: &Cluster, output: &mut Output) -> Outcome {
        let request = AlterUserScramCredentialsRequest::default();
        // One request can change a user only once.
        let (name, requests, verb): (_, Vec<_>, _) = match self {
            Self::List => {
                let rows = stored(cluster).await?.into_iter().map(|(name, hashes)| {
                    json!({ "name": name, "mechanisms": Value::from_iter(hashes.into_iter().map(|hash| Mechanism::Scram(hash).name())) })
                });
                return output.show(Value::from_iter(rows), |output, rows| {
                    output.table(rows, &["name", "mechanisms"])
                });
            }
            Self::Create { name, mechanism } => {
                let password = password()?;
                let is_wanted =
                    |hash: &Scram| mechanism.as_ref().is_none_or(|it| it == Mechanism::Scram(*hash).name());
                let requests = [Scram::Sha256, Scram::Sha512].into_iter().filter(is_wanted).map(|hash| {
                    let salt = Ids::from_os().draw().0.into_bytes();
                    let upsertion = ScramCredentialUpsertion::default()
                        .with_name(text(&name))
                        .with_mechanism(hash as i8)
                        .with_iterations(ITERATIONS);
                    let salted = scram::salted_password(hash, &password, &salt, ITERATIONS);
                    request.clone().with_upsertions(vec![
                        upsertion.with_salt(salt.to_vec().into()).with_salted_password(salted.into()),
                    ])
                });
                (name.clone(), requests.collect(), "Created")
            }
            Self::Delete { name } => {
                let own = stored(cluster).await?.into_iter().find(|(user, _)| *user == name);
                let (_, hashes) =
                    own.ok_or(format!("user {name:?} does not exist; see `ottla user list`"))?;
                let deletion = |hash: Scram| {
                    ScramCredentialDeletion::default().with_name(text(&name)).with_mechanism(hash as i8)
                };
                (
                    name.clone(),
                    hashes
                        .into_iter()
                        .map(|hash| request.clone().with_deletions(vec![deletion(hash)]))
                        .collect(),
                    "Deleted",
                )
            }
        };
        let subject = format!("changing user {name:?}");
        for request in requests {
            cluster
                .administer(&request, &subject, |it| {
                    it.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
                })
                .await?;
        }
        output.show(json!({ "name": name, verb.to_lowercase(): true }), |output, _| {
            output.line(format_args!("{verb} user {name}"))
        })
    }
}

async fn stored(cluster: &Cluster) -> Outcome<Vec<(String, Vec<Scram>)>> {
    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let answer =
        cluster.administer(&request, "listing users", |it| vec![(it.error_code, &it.error_message)]).await?;
    let users = answer.results.iter().map(|user| {
        let mut hashes: Vec<_> =
            user.credential_infos.iter().filter_map(|it| Scram::from_wire(it.mechanism)).collect();
        hashes.sort();
        (user.user.to_string(), hashes)
    });
    Ok(users.collect::<std::collections::BTreeMap<_, _>>().into_iter().collect())
}

/// Never an argument, which other users of the machine could see.
fn password() -> Result<String, String> {
    let unread = |error: io::Error| format!("cannot read the password: {error}; give it on standard input");
    let password = if io::stdin().is_terminal() {
        let typed = rpassword::prompt_password("Password: ").map_err(unread)?;
        if typed != rpassword::prompt_password("Again: ").map_err(unread)? {
            return Err("the passwords differ; try again".into());
        }
        typed
    } else {
        io::stdin().lines().next().transpose().map_err(unread)?.unwrap_or_default()
    };
    if password.is_empty() {
        Err("the password is empty; give one on standard input".into())
    } else {
        Ok(password)
    }
}
