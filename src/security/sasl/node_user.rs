//! Holds the passwords that are accepted for the user as which the nodes log in to each other.
//!
//! Nodes are restarted one at a time, so for a while some have a new password and some the old one. A node
//! therefore accepts both its `password` and its `previous_password`. A stored SCRAM credential for that user
//! is accepted as well, and replaces neither: it takes effect on all nodes at once, while they still log in
//! with the password in their settings.

use parking_lot::Mutex;

use super::scram;
use crate::config::{SaslCredentials, Secret};
use crate::metadata::{MetadataImage, ScramCredential};
use crate::types::ScramMechanism;

/// The nodes' user on one listener, for one mechanism.
#[derive(Debug)]
pub(super) struct NodeUser {
    pub name: String,
    /// The current password, and then the previous one if there is one.
    pub passwords: Vec<Secret>,
    /// The credential that was last challenged with, and the credentials of `passwords` under its salt.
    /// Deriving them takes milliseconds, so it is done only when that credential changes.
    derived: Mutex<Option<(ScramCredential, Vec<ScramCredential>)>>,
}

impl NodeUser {
    pub fn new(credentials: &SaslCredentials) -> Self {
        let mut passwords = vec![credentials.password.clone()];
        passwords.extend(credentials.previous_password.clone());
        Self { name: credentials.user.clone(), passwords, derived: Mutex::default() }
    }

    /// Returns a credential for each password, with the salt and the iterations of `challenged`. A SCRAM
    /// server names one salt before it sees the proof, so every password must be checked under that salt.
    pub fn scram_credentials(
        &self,
        hash: ScramMechanism,
        challenged: &ScramCredential,
        image: &MetadataImage,
    ) -> Vec<ScramCredential> {
        let mut derived = self.derived.lock();
        if let Some((_, credentials)) = derived.as_ref().filter(|(known, _)| known == challenged) {
            return credentials.clone();
        }
        let derive = |Secret(password): &Secret| {
            let salted = scram::salted_password(hash, password, &challenged.salt, challenged.iterations);
            scram::credential(hash, &salted, &challenged.salt, challenged.iterations)
        };
        let credentials: Vec<_> = self.passwords.iter().map(derive).collect();
        let is_stored = image.credentials.contains_key(&(self.name.clone(), hash));
        if is_stored && !credentials.contains(challenged) {
            tracing::warn!(
                "the stored SCRAM password of {:?} is not the one with which this node logs in to others, so \
                 both are accepted; to retire one, change the JAAS configuration of each node, with the old \
                 password as previous_password, or store the password that the nodes have",
                self.name
            );
        }
        *derived = Some((challenged.clone(), credentials.clone()));
        credentials
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::metadata::MetadataRecord;
    use crate::security::sasl::{EnabledMechanisms, SaslClient, SaslStep};

    const IN_CLUSTER: &str = "1@one.test:2,2@two.test:2";
    const ALONE: &str = "1@one.test:2";

    /// Returns those of the passwords `old`, `new` and `stored` with which the user `node` can log in.
    async fn accepted(
        mechanism: &str,
        options: &str,
        voters: &str,
        image: &MetadataImage,
    ) -> Vec<&'static str> {
        let module = if mechanism == "PLAIN" { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
        let jaas = format!("org.apache.kafka.common.security.{module} required username=node {options};");
        let config = Config::with(&[
            ("listeners", "SASL_PLAINTEXT://:1,CONTROLLER://:2"),
            ("listener.security.protocol.map", "CONTROLLER:SASL_PLAINTEXT"),
            ("controller.listener.names", "CONTROLLER"),
            ("controller.quorum.voters", voters),
            ("sasl.enabled.mechanisms", mechanism),
            ("sasl.jaas.config", &jaas),
        ]);
        let server = EnabledMechanisms::new(&config.security.listeners["CONTROLLER"].mechanisms).unwrap();
        let own = config.security.to_controllers.sasl.unwrap();
        let mut accepted = Vec::new();
        for password in ["old", "new", "stored"] {
            let client =
                SaslClient::new(SaslCredentials { password: Secret(password.into()), ..own.clone() });
            let in_progress = &Mutex::new(server.begin(mechanism));
            let exchange = move |message: String| async move {
                let exchange = in_progress.lock().take().unwrap();
                let (response, step) = exchange.evaluate(message.as_bytes(), image, None).await?;
                if let SaslStep::Continue(next) = step {
                    *in_progress.lock() = Some(next);
                }
                Ok(response.into_bytes())
            };
            if client.authenticate(exchange).await.is_ok() {
                accepted.push(password);
            }
        }
        accepted
    }

    #[tokio::test]
    async fn the_previous_password_is_accepted_only_while_it_is_named() {
        let image = MetadataImage::default();
        for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
            let changed = "password=new user_node=new";
            let changing = format!("{changed} previous_password=old");
            assert_eq!(accepted(mechanism, &changing, IN_CLUSTER, &image).await, ["old", "new"]);
            assert_eq!(accepted(mechanism, changed, IN_CLUSTER, &image).await, ["new"]);
        }
    }

    #[tokio::test]
    async fn a_stored_credential_does_not_lock_the_nodes_out_but_replaces_a_first_users_password() {
        let hash = ScramMechanism::Sha256;
        let salted = scram::salted_password(hash, "stored", b"salt", 4096);
        let stored = scram::credential(hash, &salted, b"salt", 4096);
        let mut image = MetadataImage::default();
        image.replay(MetadataRecord::Credential("node".into(), hash, Some(stored))).unwrap();

        let mechanism = "SCRAM-SHA-256";
        assert_eq!(accepted(mechanism, "password=old", IN_CLUSTER, &image).await, ["old", "stored"]);
        let changing = "password=new previous_password=old";
        assert_eq!(accepted(mechanism, changing, IN_CLUSTER, &image).await, ["old", "new", "stored"]);
        assert_eq!(accepted(mechanism, "password=old", ALONE, &image).await, ["stored"]);
    }
}
