//! What the audit log needs to know of a SASL exchange that may fail: the user that the client tries.

use super::scram::ClientFirstMessage;
use super::{AuthenticationError, ExchangeStage, SaslExchange};
use crate::config::SaslMechanism;

impl SaslExchange {
    /// The user that the client claims to be, if `message` is its next one. Nothing has been proved.
    ///
    /// It is `None` for a malformed message, in which a password could be taken for the name, and for
    /// OAUTHBEARER, whose user is known only from a valid token.
    pub fn claimed_user(&self, message: &[u8]) -> Option<String> {
        if let ExchangeStage::Challenged(challenge) = &self.stage {
            return Some(challenge.client_first.user.clone());
        }
        let message = str::from_utf8(message).ok()?;
        match self.mechanism() {
            SaslMechanism::Scram(_) => ClientFirstMessage::parse(message).ok().map(|first| first.user),
            SaslMechanism::Plain => match message.splitn(4, '\0').collect::<Vec<_>>()[..] {
                [_, user, _] => Some(user.to_owned()),
                _ => None,
            },
            SaslMechanism::OAuth => None,
        }
    }

    /// The reason, if the client's token has been refused and the exchange only waits for the client to
    /// acknowledge that. A client may disconnect instead.
    pub fn pending_failure(&self) -> Option<AuthenticationError> {
        match self.stage {
            ExchangeStage::Failing(why) => Some(why),
            _ => None,
        }
    }
}
