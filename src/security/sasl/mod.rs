//! SASL: the mechanisms that a listener offers, and one client's exchange with one of them.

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

/// Why a login failed. It holds nothing from the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub &'static str);

const MALFORMED: Refused = Refused("the message is malformed");
const WRONG_PASSWORD: Refused = Refused("the user name or the password is wrong");
const OTHER_USER: Refused = Refused("a user cannot act as another");

#[derive(Debug)]
pub struct Offers {
    offers: Vec<Arc<Offered>>,
}

#[derive(Debug)]
struct Offered {
    mechanism: Mechanism,
    max_session: Duration,
    /// Those in the settings. A SCRAM credential is made when it is first needed.
    users: BTreeMap<String, (Secret, OnceLock<Credential>)>,
    issuer: Option<Arc<Issuer>>,
    /// A random key for salts, and for comparing passwords in constant time.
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

    /// `None` if the mechanism is not offered.
    pub fn begin(&self, mechanism: &str) -> Option<Exchange> {
        let offer = self.offers.iter().find(|offer| offer.mechanism.name() == mechanism)?;
        Some(Exchange { offer: offer.clone(), stage: Stage::First })
    }
}

#[derive(Debug)]
pub struct Exchange {
    offer: Arc<Offered>,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    First,
    Challenged(Box<Challenge>),
    /// OAUTHBEARER's client is told of a bad token, and acknowledges that, before it is refused.
    Failing(Refused),
}

/// Only `Done` admits anyone, and an error ends the exchange.
#[derive(Debug)]
pub enum Step {
    More(Exchange),
    Done { user: String, lasts: Option<Duration> },
}

impl Exchange {
    pub fn mechanism(&self) -> Mechanism {
        self.offer.mechanism
    }

    /// Takes the client's message, and returns the server's.
    pub async fn step(self, message: &[u8], image: &Image) -> Result<(String, Step), Refused> {
        let (Self { offer, stage }, message) = (self, str::from_utf8(message).map_err(|_| MALFORMED)?);
        let more = |stage| Step::More(Self { offer: offer.clone(), stage });
        let done = |user, token_lasts: Option<Duration>| {
            let limit = Some(offer.max_session).filter(|limit| !limit.is_zero());
            Step::Done { user, lasts: limit.into_iter().chain(token_lasts).min() }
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
                    // One that only the allowance for skew admits lasts a moment.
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

    /// RFC 4616.
    fn check_plain(&self, message: &str) -> Result<String, Refused> {
        let mut parts = message.split('\0');
        let [Some(acts_as), Some(user), Some(password), None] = [(); 4].map(|()| parts.next()) else {
            return Err(MALFORMED);
        };
        let expected = self.users.get(user).map(|(Secret(password), _)| password);
        let is_same: bool = self.digest(password).ct_eq(&self.digest(expected.unwrap_or(&self.key.0))).into();
        match expected {
            Some(_) if is_same && (acts_as.is_empty() || acts_as == user) => Ok(user.into()),
            Some(_) if is_same => Err(OTHER_USER),
            _ => Err(WRONG_PASSWORD),
        }
    }

    /// A stored credential wins over the settings'. An unknown user gets one that nothing matches, and so looks known.
    fn credential(&self, hash: Scram, user: &str, image: &Image) -> Credential {
        if let Some(stored) = image.credentials.get(&(user.into(), hash)) {
            return stored.clone();
        }
        let (salt, iterations) = (self.digest(&format!("salt for {user}")), *scram::ITERATIONS.start());
        let make = |salted: &[u8]| scram::credential(hash, salted, &salt, iterations);
        match self.users.get(user) {
            Some((Secret(password), made)) => {
                made.get_or_init(|| make(&scram::salted_password(hash, password, &salt, iterations))).clone()
            }
            None => make(scram::nonce().as_bytes()),
        }
    }
}
