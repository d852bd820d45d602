//! Runs a connection's SASL exchange, and gives the connection its principal when that succeeds. A failure
//! is audited with the user that the client has tried.

use std::time::Duration;

use tokio::time::Instant;

use crate::broker::context::RequestContext;
use crate::broker::required_acls::AUTHENTICATE;
use crate::network::{SaslStage, SaslState};
use crate::platform::{Actor, AuditEvent, AuditOutcome};
use crate::security::sasl::{AuthenticationError, SaslStep};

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
    pub async fn authenticate(
        &self,
        sasl: &SaslState,
        message: &[u8],
    ) -> Result<SaslChallenge, AuthenticationError> {
        let (server, []) = self.begin(AUTHENTICATE);
        let SaslStage::Exchanging { exchange, bare } = std::mem::take(&mut *sasl.stage.lock()) else {
            unreachable!("the caller has seen the exchange");
        };
        let mechanism = exchange.mechanism();
        let claimed_user = exchange.claimed_user(message);
        let audit_failure = |why: AuthenticationError| {
            self.audit_failed_login(claimed_user.as_deref(), mechanism.name(), why.0)
        };
        let is_audited = exchange.pending_failure().is_some();
        let image = server.view().image.clone();
        let outcome = exchange.evaluate(message, &image, server.config.broker.token_key()).await.and_then(
            |(message, step)| {
                let (stage, session_lifetime) = match step {
                    SaslStep::Continue(exchange) => {
                        if let Some(why) = exchange.pending_failure() {
                            audit_failure(why);
                        }
                        (SaslStage::Exchanging { exchange, bare }, None)
                    }
                    SaslStep::Authenticated { user, has_token, lasts } => {
                        let mut new = server.authorizer.policy.principal(&user, self.client.peer.ip());
                        new.has_token = has_token;
                        let principal = self.client.principal.get_or_init(|| new);
                        if principal.user != user || principal.has_token != has_token {
                            return Err(AuthenticationError("a connection cannot change its user"));
                        }
                        (
                            SaslStage::Authenticated {
                                mechanism,
                                until: lasts.map(|lasts| Instant::now() + lasts),
                            },
                            lasts,
                        )
                    }
                };
                *sasl.stage.lock() = stage;
                Ok(SaslChallenge { message, session_lifetime })
            },
        );
        if let Err(why) = &outcome {
            if !is_audited {
                audit_failure(*why);
            }
            server.meter.failed_authentications(mechanism.name()).increment(1);
            tokio::time::sleep(server.config.broker.failed_authentication_delay).await;
        }
        outcome
    }

    /// Notes that a login has failed at its start, because the client may not use this SASL mechanism.
    pub fn note_refused_mechanism(&self, mechanism: &str) {
        let why = "it is not in sasl.enabled.mechanisms, or not the one that the connection began with";
        self.audit_failed_login(None, mechanism, why);
    }

    fn audit_failed_login(&self, user: Option<&str>, mechanism: &str, why: &str) {
        let actor = Actor::new(user, self.client.peer.ip(), self.client_id.as_bytes());
        let event = AuditEvent::new("Login", "Listener", &self.client.listener)
            .with(format_args!("mechanism={mechanism}"))
            .with(why);
        self.meter().audit.record_limited(&actor, &event, AuditOutcome::Unauthenticated);
    }
}
