//! Runs a connection's SASL exchange, and gives the connection its principal when that succeeds.

use std::time::Duration;

use tokio::time::Instant;

use crate::broker::context::RequestContext;
use crate::broker::required_acls::AUTHENTICATE;
use crate::network::{Sasl, Stage};
use crate::security::sasl::{Refused, Step};

/// The broker's next message in a SASL exchange.
#[derive(Debug)]
pub struct SaslChallenge {
    pub message: String,
    /// If authentication has succeeded and expires: the time within which the client must authenticate again
    /// (KIP-368).
    pub session_lifetime: Option<Duration>,
}

impl RequestContext {
    /// Takes the client's next SASL message. The caller must have seen that `sasl` is in the middle of an
    /// exchange. A failure is reported only after `connection.failed.authentication.delay.ms`, to slow down
    /// guessing.
    pub async fn authenticate(&self, sasl: &Sasl, message: &[u8]) -> Result<SaslChallenge, Refused> {
        let (server, []) = self.begin(AUTHENTICATE);
        let Stage::Exchanging { exchange, bare } = std::mem::take(&mut *sasl.stage.lock()) else {
            unreachable!("the caller has seen the exchange");
        };
        let mechanism = exchange.mechanism();
        let image = server.view().image.clone();
        let outcome = exchange.step(message, &image).await.and_then(|(message, step)| {
            let (stage, session_lifetime) = match step {
                Step::More(exchange) => (Stage::Exchanging { exchange, bare }, None),
                Step::Done { user, lasts } => {
                    let new_principal = || server.authorizer.policy.subject(&user, self.client.peer.ip());
                    if self.client.subject.get_or_init(new_principal).user != user {
                        return Err(Refused("a connection cannot change its user"));
                    }
                    (Stage::In { mechanism, until: lasts.map(|lasts| Instant::now() + lasts) }, lasts)
                }
            };
            *sasl.stage.lock() = stage;
            Ok(SaslChallenge { message, session_lifetime })
        });
        if outcome.is_err() {
            server.meter.failed_logins(mechanism.name()).increment(1);
            tokio::time::sleep(server.config.broker.failed_login_delay).await;
        }
        outcome
    }
}
