//! Decides about a setting that has no effect: a misspelt one, one for
//! a listener that does not exist, or a client's.
//!
//! Kafka ignores these, and public deployments are full of them. So one stops the start only if it resembles a
//! setting that would restrict a listener, and that restriction is not in force.

use super::names::{self, comparable};
use super::{ListenerSecurityConfig, SaslMechanism, SecurityConfig, SecuritySettings};
use crate::config::{BrokerConfig, ClusterConfig, SecurityProtocol, split_list};

/// The most edits that turn a misspelt name into the one that was meant.
const MAX_EDITS: usize = 3;

/// A given setting that has no effect.
pub struct StraySetting {
    pub name: String,
    pub value: String,
    /// Says that the setting has no effect, and where it was set. It never has the value, which may be secret.
    pub message: String,
}

impl StraySetting {
    /// Returns the warning to log, or an error if a listener would be more open than the setting asks for.
    pub fn check(
        self,
        broker: &BrokerConfig,
        security: &SecurityConfig,
        cluster: &ClusterConfig,
    ) -> Result<String, String> {
        match self.missing_restriction(broker, security, cluster) {
            Some(restriction) => Err(format!("{}; without it, {restriction}", self.message)),
            None => Ok(self.message),
        }
    }

    fn missing_restriction(
        &self,
        broker: &BrokerConfig,
        security: &SecurityConfig,
        cluster: &ClusterConfig,
    ) -> Option<&'static str> {
        let listeners = || security.listeners.values();
        let mechanisms = || listeners().flat_map(|listener| &listener.mechanisms);
        let any_token = |lacks: fn(&SecuritySettings) -> bool| {
            mechanisms().any(|it| it.mechanism == SaslMechanism::OAuth && lacks(&it.settings))
        };
        let is_off = ["", "none", "false", "0"].iter().any(|word| word.eq_ignore_ascii_case(&self.value));
        // A setting with a listener's prefix is meant for that listener, and any other for one that clients use.
        let prefix = |listener: &str| comparable(&names::prefixed(listener, None, ""));
        let is_prefixed = self.name.starts_with("listener.name.");
        let mut meant = security
            .listeners
            .iter()
            .filter(|(name, _)| match is_prefixed {
                true => comparable(&self.name).starts_with(&prefix(name)),
                false => !cluster.is_broker || !cluster.is_controller_listener(name),
            })
            .peekable();
        let lacks_protocol = SecurityProtocol::named(self.value.split("://").next().unwrap_or_default())
            .is_some_and(|wanted| meant.peek().is_some() && !meant.any(|(_, own)| has(own, wanted)));
        let is_misspelt_listener = security.listeners.iter().any(|(name, listener)| {
            let given = comparable(&self.name);
            let given = given.split_once("ssl.truststore.").map_or("", |(start, _)| start);
            listener.tls.as_ref().is_some_and(|tls| tls.client_auth != "none")
                && (1..=2).contains(&strsim::levenshtein(given, &prefix(name)))
        });
        let restrictions = [
            ("ssl.truststore", is_misspelt_listener, "a listener trusts the general trust store"),
            (
                "ssl.client.auth",
                listeners().filter_map(|it| it.tls.as_ref()).any(|tls| self.asks_for_more_than(tls)),
                "a listener takes clients that have no certificate",
            ),
            ("authorizer.class.name", broker.authorizer.is_none(), "no ACL is checked"),
            ("security.protocol", lacks_protocol, "no listener that it could mean has that protocol"),
            (
                "listener.security.protocol.map",
                split_list(&self.value).filter_map(|entry| entry.split_once(':')).any(|(name, protocol)| {
                    let own = security.listeners.get(&name.trim().to_ascii_uppercase());
                    own.zip(SecurityProtocol::named(protocol)).is_some_and(|(own, wanted)| !has(own, wanted))
                }),
                "a listener lacks the protocol that it names",
            ),
            (
                "connections.max.reauth.ms",
                mechanisms().any(|it| it.settings.max_session.is_zero()),
                "a login never expires",
            ),
            (
                "sasl.oauthbearer.expected.audience",
                any_token(|settings| settings.audiences.is_empty()),
                "a token's audience is not checked",
            ),
            (
                "sasl.oauthbearer.expected.issuer",
                any_token(|settings| settings.issuer.is_none()),
                "a token's issuer is not checked",
            ),
        ];
        let is_missing =
            |(name, is_open, _): &(&str, bool, &str)| *is_open && !is_off && self.resembles(name);
        restrictions.into_iter().find(is_missing).map(|(_, _, restriction)| restriction)
    }

    fn asks_for_more_than(&self, tls: &SecuritySettings) -> bool {
        tls.client_auth != "required" && !tls.client_auth.eq_ignore_ascii_case(&self.value)
    }

    /// Whether the setting seems to stand for `known`: by its spelling, with or without a listener's prefix, or by
    /// the words of its name and its value.
    fn resembles(&self, known: &str) -> bool {
        let name = comparable(&self.name[..self.name.floor_char_boundary(255)]);
        let mut endings = name.match_indices('.').map(|(at, _)| &name[at + 1..]).chain([&*name]);
        let has_words = |words: &[&str]| words.iter().all(|word| name.contains(word));
        endings.any(|it| it.starts_with(known) || strsim::levenshtein(it, known) <= MAX_EDITS)
            || match known {
                "ssl.client.auth" => {
                    (has_words(&["client", "auth"]) || has_words(&["client", "cert"]))
                        && ["required", "true"].iter().any(|word| word.eq_ignore_ascii_case(&self.value))
                }
                "security.protocol" => strsim::levenshtein(&name, "listeners") <= MAX_EDITS,
                "authorizer.class.name" => self.value.ends_with("Authorizer"),
                "listener.security.protocol.map" => has_words(&["protocol"]),
                _ => false,
            }
    }
}

/// Whether a listener has at least the protection of `protocol`.
fn has(listener: &ListenerSecurityConfig, protocol: SecurityProtocol) -> bool {
    (listener.tls.is_some() || !protocol.has_tls())
        && (!listener.mechanisms.is_empty() || !protocol.has_sasl())
}
