//! Owns the server side of SASL: the mechanisms that a listener enables, and the exchange of messages that
//! authenticates one client. An unknown user and a wrong password give the same error.

mod attempt;
mod client;
mod delegation;
mod node_user;
mod oauth;
pub mod scram;
#[cfg(test)]
mod tests;
mod token;
mod token_source;
mod web;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use subtle::ConstantTimeEq;

pub use self::client::SaslClient;
pub use self::delegation::token_hmac;
use self::node_user::NodeUser;
use self::oauth::TokenValidator;
use self::scram::{ClientFirstMessage, ScramChallenge};
use crate::config::{MechanismConfig, SaslMechanism, Secret};
use crate::metadata::{MetadataImage, ScramCredential};
use crate::platform::Now;
use crate::types::ScramMechanism;

/// Why authentication failed. The text holds nothing that the client sent, so it is safe to log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AuthenticationError(pub &'static str);

const MALFORMED: AuthenticationError = AuthenticationError("the message is malformed");
const WRONG_PASSWORD: AuthenticationError = AuthenticationError("the user name or the password is wrong");
const OTHER_USER: AuthenticationError = AuthenticationError("a user cannot act as another");

/// The SASL mechanisms that one listener enables.
#[derive(Debug)]
pub struct EnabledMechanisms {
    enabled: Vec<Arc<EnabledMechanism>>,
}

/// One mechanism on one listener, with what it needs to check credentials.
#[derive(Debug)]
struct EnabledMechanism {
    mechanism: SaslMechanism,
    /// `connections.max.reauth.ms`. Zero means no limit.
    max_session_lifetime: Duration,
    /// The users in the JAAS configuration, by name.
    users: BTreeMap<String, DeclaredUser>,
    /// The user as which the nodes log in to each other, if they do so with this mechanism.
    node_user: Option<NodeUser>,
    /// Present only for OAUTHBEARER.
    token_validator: Option<Arc<TokenValidator>>,
    /// A random key, used to derive SCRAM salts and to compare passwords in constant time.
    key: Secret,
}

/// A user whose password is in the settings.
#[derive(Debug)]
struct DeclaredUser {
    /// The password, and then [what Java makes of it](Secret::as_java_misreads) if that differs.
    passwords: Vec<Secret>,
    /// The SCRAM credential of each password, derived when it is first needed.
    credentials: OnceLock<Vec<ScramCredential>>,
}

impl DeclaredUser {
    fn new(password: Secret) -> Self {
        let misread = password.as_java_misreads();
        Self { passwords: [password].into_iter().chain(misread).collect(), credentials: OnceLock::new() }
    }
}

impl EnabledMechanisms {
    pub fn new(offers: &[MechanismConfig]) -> Result<Self, String> {
        let offered = |offer: &MechanismConfig| {
            let issuer = (offer.mechanism == SaslMechanism::OAuth)
                .then(|| TokenValidator::new(&offer.settings, &offer.web));
            Ok(Arc::new(EnabledMechanism {
                mechanism: offer.mechanism,
                max_session_lifetime: offer.settings.max_session,
                users: offer
                    .users()
                    .into_iter()
                    .map(|(user, password)| (user, DeclaredUser::new(password)))
                    .collect(),
                node_user: offer.node_credentials.as_ref().map(NodeUser::new),
                token_validator: issuer.transpose()?,
                key: Secret(scram::nonce()),
            }))
        };
        Ok(Self { enabled: offers.iter().map(offered).collect::<Result<_, String>>()? })
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = SaslMechanism> {
        self.enabled.iter().map(|offer| offer.mechanism)
    }

    /// Begins an exchange with the named mechanism. Returns `None` if the listener does not enable it.
    pub fn begin(&self, mechanism: &str) -> Option<SaslExchange> {
        let offer = self.enabled.iter().find(|offer| offer.mechanism.name() == mechanism)?;
        Some(SaslExchange { enabled: offer.clone(), stage: ExchangeStage::First })
    }
}

/// One client's authentication in progress.
#[derive(Debug)]
pub struct SaslExchange {
    enabled: Arc<EnabledMechanism>,
    stage: ExchangeStage,
}

#[derive(Debug)]
enum ExchangeStage {
    /// The server waits for the client's first message.
    First,
    /// The server has sent its SCRAM challenge, and waits for the client's proof.
    Challenged(Box<ScramChallenge>),
    /// The server has told an OAUTHBEARER client that its token is invalid. RFC 7628 has the client
    /// acknowledge that before the exchange fails.
    Failing(AuthenticationError),
}

/// The state of an exchange after a message that caused no error. Only `Authenticated` lets a client in.
#[derive(Debug)]
pub enum SaslStep {
    /// The client must send another message.
    Continue(SaslExchange),
    /// The client has authenticated. It must reauthenticate within `lasts`, if that is set (KIP-368). With
    /// `has_token`, it has shown a delegation token that `user` owns.
    Authenticated { user: String, has_token: bool, lasts: Option<Duration> },
}

impl SaslExchange {
    pub fn mechanism(&self) -> SaslMechanism {
        self.enabled.mechanism
    }

    /// Evaluates the client's next message, and returns the server's message and the new state. An error ends
    /// the exchange. `token_key` is `delegation.token.secret.key`.
    pub async fn evaluate(
        self,
        message: &[u8],
        image: &MetadataImage,
        token_key: Option<&Secret>,
    ) -> Result<(String, SaslStep), AuthenticationError> {
        let Self { enabled, stage } = self;
        let message = str::from_utf8(message).map_err(|_| MALFORMED)?;
        let more = |stage| SaslStep::Continue(Self { enabled: enabled.clone(), stage });
        let finish = |user, has_token, token_lifetime: Option<Duration>| {
            let limit = Some(enabled.max_session_lifetime).filter(|limit| !limit.is_zero());
            SaslStep::Authenticated { user, has_token, lasts: limit.into_iter().chain(token_lifetime).min() }
        };
        let done = |user, token_lifetime| finish(user, false, token_lifetime);
        Ok(match (stage, enabled.mechanism, &enabled.token_validator) {
            (ExchangeStage::Failing(why), ..) => return Err(why),
            (ExchangeStage::Challenged(challenge), ..) if challenge.client_first.has_token => {
                let server_final = challenge.check(message)?;
                let now_ms = Now::wall_ms();
                let token =
                    image.tokens.get(&challenge.client_first.user).filter(|token| !token.is_expired(now_ms));
                let token = token.ok_or(AuthenticationError("the delegation token has expired"))?;
                let left = Duration::from_millis((token.expires_ms - now_ms).clamp(1000, 1 << 42) as u64);
                (server_final, finish(token.owner.clone(), true, Some(left)))
            }
            (ExchangeStage::Challenged(challenge), ..) => {
                (challenge.check(message)?, done(challenge.client_first.user, None))
            }
            (ExchangeStage::First, SaslMechanism::Scram(hash), _) => {
                let greeting = ClientFirstMessage::parse(message)?;
                let mut others = match greeting.has_token {
                    true => vec![enabled.token_credential(hash, &greeting.user, image, token_key)],
                    false => enabled.credentials(hash, &greeting.user, image),
                };
                let credential = others.remove(0);
                let node_user = enabled.node_user_named(&greeting.user).filter(|_| !greeting.has_token);
                others.extend(
                    node_user.into_iter().flat_map(|it| it.scram_credentials(hash, &credential, image)),
                );
                let challenge = ScramChallenge::new(hash, greeting, credential, &scram::nonce());
                let challenge = Box::new(challenge.or_any_of(others));
                (challenge.message.clone(), more(ExchangeStage::Challenged(challenge)))
            }
            (ExchangeStage::First, _, Some(issuer)) => match issuer.check(message).await {
                Ok(claims) => {
                    // A token that has expired, but is within the allowed clock skew, gets a session of one
                    // second.
                    let left_ms = claims.expires_ms.saturating_sub(Now::wall_ms()).clamp(1000, 1 << 42);
                    (String::new(), done(claims.user, Some(Duration::from_millis(left_ms as u64))))
                }
                Err(MALFORMED) => return Err(MALFORMED),
                Err(why) => (r#"{"status":"invalid_token"}"#.into(), more(ExchangeStage::Failing(why))),
            },
            (ExchangeStage::First, _, None) => (String::new(), done(enabled.check_plain(message)?, None)),
        })
    }
}

impl EnabledMechanism {
    fn digest(&self, text: &str) -> Vec<u8> {
        scram::sign(ScramMechanism::Sha256, self.key.0.as_bytes(), text.as_bytes())
    }

    fn node_user_named(&self, user: &str) -> Option<&NodeUser> {
        self.node_user.as_ref().filter(|node_user| node_user.name == user)
    }

    /// Checks a PLAIN message (RFC 4616), and returns the user's name. The comparison takes the same time
    /// whether or not the user exists.
    fn check_plain(&self, message: &str) -> Result<String, AuthenticationError> {
        let mut parts = message.split('\0');
        let [Some(authorization_id), Some(user), Some(password), None] = [(); 4].map(|()| parts.next())
        else {
            return Err(MALFORMED);
        };
        let given = self.digest(password);
        let is_same = |expected: &Secret| bool::from(given.ct_eq(&self.digest(&expected.0)));
        let declared = self.users.get(user).map(|declared| &declared.passwords[..]);
        let expected = declared.unwrap_or(std::slice::from_ref(&self.key));
        let is_declared_password = expected.iter().any(is_same) && declared.is_some();
        let is_node_password = self.node_user_named(user).is_some_and(|it| it.passwords.iter().any(is_same));
        if !is_declared_password && !is_node_password {
            Err(WRONG_PASSWORD)
        } else if authorization_id.is_empty() || authorization_id == user {
            Ok(user.into())
        } else {
            Err(OTHER_USER)
        }
    }

    /// Returns the SCRAM credential of a delegation token. An unknown token gets one that no password matches.
    fn token_credential(
        &self,
        hash: ScramMechanism,
        token_id: &str,
        image: &MetadataImage,
        token_key: Option<&Secret>,
    ) -> ScramCredential {
        let salt = self.digest(&format!("salt for token {token_id}"));
        match token_key.filter(|_| image.tokens.contains_key(token_id)) {
            Some(key) => delegation::token_credential(hash, key, token_id, &salt),
            None => scram::credential(hash, scram::nonce().as_bytes(), &salt, *scram::ITERATIONS.start()),
        }
    }

    /// Returns the SCRAM credentials that a user may prove. There is at least one, and they all share a salt. A
    /// credential in the metadata wins over a password in the JAAS configuration.
    ///
    /// An unknown user gets a credential that no password matches, so that the challenge does not reveal
    /// which users exist.
    fn credentials(&self, hash: ScramMechanism, user: &str, image: &MetadataImage) -> Vec<ScramCredential> {
        if let Some(stored) = image.credentials.get(&(user.into(), hash)) {
            return vec![stored.clone()];
        }
        let salt = self.digest(&format!("salt for {user}"));
        let iterations = *scram::ITERATIONS.start();
        let make = |salted: &[u8]| scram::credential(hash, salted, &salt, iterations);
        let derive =
            |Secret(password): &Secret| make(&scram::salted_password(hash, password, &salt, iterations));
        match self.users.get(user) {
            Some(user) => {
                user.credentials.get_or_init(|| user.passwords.iter().map(derive).collect()).clone()
            }
            None => vec![make(scram::nonce().as_bytes())],
        }
    }
}
