//! Owns the server side of SASL: the mechanisms that a listener enables, and the exchange of messages that
//! authenticates one client. An unknown user and a wrong password give the same error.

mod claimant;
mod oauth;
pub mod scram;
#[cfg(test)]
mod tests;
mod token;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use subtle::ConstantTimeEq;

pub use self::claimant::Claimant;
use self::oauth::Issuer;
use self::scram::{Challenge, Greeting};
use crate::config::{Mechanism, Offer, Secret};
use crate::metadata::{Credential, Image};
use crate::platform::Now;
use crate::types::Scram;

/// Why authentication failed. The text holds nothing that the client sent, so it is safe to log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub &'static str);

const MALFORMED: Refused = Refused("the message is malformed");
const WRONG_PASSWORD: Refused = Refused("the user name or the password is wrong");
const OTHER_USER: Refused = Refused("a user cannot act as another");

/// The SASL mechanisms that one listener enables.
#[derive(Debug)]
pub struct Offers {
    offers: Vec<Arc<Offered>>,
}

/// One mechanism on one listener, with what it needs to check credentials.
#[derive(Debug)]
struct Offered {
    mechanism: Mechanism,
    /// `connections.max.reauth.ms`. Zero means no limit.
    max_session: Duration,
    /// The users in the JAAS configuration, with their passwords. A user's SCRAM credential is derived when
    /// it is first needed.
    users: BTreeMap<String, (Secret, OnceLock<Credential>)>,
    /// Present only for OAUTHBEARER.
    issuer: Option<Arc<Issuer>>,
    /// A random key, used to derive SCRAM salts and to compare passwords in constant time.
    key: Secret,
}

impl Offers {
    pub fn new(offers: &[Offer]) -> Result<Self, String> {
        let offered = |offer: &Offer| {
            let issuer =
                (offer.mechanism == Mechanism::OAuth).then(|| Issuer::new(&offer.settings, &offer.options));
            Ok(Arc::new(Offered {
                mechanism: offer.mechanism,
                max_session: offer.settings.max_session,
                users: offer
                    .users()
                    .into_iter()
                    .map(|(user, password)| (user, (password, OnceLock::new())))
                    .collect(),
                issuer: issuer.transpose()?,
                key: Secret(scram::nonce()),
            }))
        };
        Ok(Self { offers: offers.iter().map(offered).collect::<Result<_, String>>()? })
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        self.offers.iter().map(|offer| offer.mechanism)
    }

    /// Begins an exchange with the named mechanism. Returns `None` if the listener does not enable it.
    pub fn begin(&self, mechanism: &str) -> Option<Exchange> {
        let offer = self.offers.iter().find(|offer| offer.mechanism.name() == mechanism)?;
        Some(Exchange { offer: offer.clone(), stage: Stage::First })
    }
}

/// One client's authentication in progress.
#[derive(Debug)]
pub struct Exchange {
    offer: Arc<Offered>,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    /// The server waits for the client's first message.
    First,
    /// The server has sent its SCRAM challenge, and waits for the client's proof.
    Challenged(Box<Challenge>),
    /// The server has told an OAUTHBEARER client that its token is invalid. RFC 7628 has the client
    /// acknowledge that before the exchange fails.
    Failing(Refused),
}

/// The state of an exchange after a message that caused no error. Only `Authenticated` lets a client in.
#[derive(Debug)]
pub enum Step {
    /// The client must send another message.
    More(Exchange),
    /// The client has authenticated. It must reauthenticate within `lasts`, if that is set (KIP-368).
    Done { user: String, lasts: Option<Duration> },
}

impl Exchange {
    pub fn mechanism(&self) -> Mechanism {
        self.offer.mechanism
    }

    /// Evaluates the client's next message, and returns the server's message and the new state. An error ends
    /// the exchange.
    pub async fn step(self, message: &[u8], image: &Image) -> Result<(String, Step), Refused> {
        let Self { offer, stage } = self;
        let message = str::from_utf8(message).map_err(|_| MALFORMED)?;
        let more = |stage| Step::More(Self { offer: offer.clone(), stage });
        let done = |user, token_lifetime: Option<Duration>| {
            let limit = Some(offer.max_session).filter(|limit| !limit.is_zero());
            Step::Done { user, lasts: limit.into_iter().chain(token_lifetime).min() }
        };
        Ok(match (stage, offer.mechanism, &offer.issuer) {
            (Stage::Failing(why), ..) => return Err(why),
            (Stage::Challenged(challenge), ..) => {
                (challenge.check(message)?, done(challenge.greeting.user, None))
            }
            (Stage::First, Mechanism::Scram(hash), _) => {
                let greeting = Greeting::parse(message)?;
                let credential = offer.credential(hash, &greeting.user, image);
                let challenge = Box::new(Challenge::new(hash, greeting, credential, &scram::nonce()));
                (challenge.message.clone(), more(Stage::Challenged(challenge)))
            }
            (Stage::First, _, Some(issuer)) => match issuer.check(message).await {
                Ok(claims) => {
                    // A token that has expired, but is within the allowed clock skew, gets a session of one
                    // second.
                    let left_ms = claims.expires_ms.saturating_sub(Now::wall_ms()).clamp(1000, 1 << 42);
                    (String::new(), done(claims.user, Some(Duration::from_millis(left_ms as u64))))
                }
                Err(MALFORMED) => return Err(MALFORMED),
                Err(why) => (r#"{"status":"invalid_token"}"#.into(), more(Stage::Failing(why))),
            },
            (Stage::First, _, None) => (String::new(), done(offer.check_plain(message)?, None)),
        })
    }
}

impl Offered {
    fn digest(&self, text: &str) -> Vec<u8> {
        scram::sign(Scram::Sha256, self.key.0.as_bytes(), text.as_bytes())
    }

    /// Checks a PLAIN message (RFC 4616), and returns the user's name. The comparison takes the same time
    /// whether or not the user exists.
    fn check_plain(&self, message: &str) -> Result<String, Refused> {
        let mut parts = message.split('\0');
        let [Some(authorization_id), Some(user), Some(password), None] = [(); 4].map(|()| parts.next())
        else {
            return Err(MALFORMED);
        };
        let expected = self.users.get(user).map(|(Secret(password), _)| password);
        let is_same: bool = self.digest(password).ct_eq(&self.digest(expected.unwrap_or(&self.key.0))).into();
        match expected {
            Some(_) if is_same && (authorization_id.is_empty() || authorization_id == user) => {
                Ok(user.into())
            }
            Some(_) if is_same => Err(OTHER_USER),
            _ => Err(WRONG_PASSWORD),
        }
    }

    /// Returns a user's SCRAM credential. One in the metadata wins over a password in the JAAS configuration.
    /// An unknown user gets a credential that no password matches, so that the challenge does not reveal
    /// which users exist.
    fn credential(&self, hash: Scram, user: &str, image: &Image) -> Credential {
        if let Some(stored) = image.credentials.get(&(user.into(), hash)) {
            return stored.clone();
        }
        let salt = self.digest(&format!("salt for {user}"));
        let iterations = *scram::ITERATIONS.start();
        let make = |salted: &[u8]| scram::credential(hash, salted, &salt, iterations);
        match self.users.get(user) {
            Some((Secret(password), made)) => {
                made.get_or_init(|| make(&scram::salted_password(hash, password, &salt, iterations))).clone()
            }
            None => make(scram::nonce().as_bytes()),
        }
    }
}
