//! Says which broker settings can change while a node runs, where they may be set, and what a change affects.
//! It follows Kafka's `DynamicBrokerConfig` (KIP-226).
//!
//! The rules need only a setting's name and value, so the controller can apply them for any broker. What
//! depends on a broker's own files and listeners is checked by that broker.

use super::connection_limits::{LISTENER_LIMITS, MAX_PER_IP, PER_IP_OVERRIDES};
use super::input::ALIASES;
use super::layers::suggestion;
use super::log_dirs::{CORDONED_LOG_DIRS, MOVE_RATE};
use super::security::names;
use super::{
    BrokerConfig, ConfigType, ConfigValues, DRAINED_NODES, REASSIGNMENT_RATE, REMOVING_NODES, RemoteConfig,
    SaslMechanism, SecuritySettings, Setting, ThrottleSide, TopicConfig, ignored, split_list, unsupported,
};

/// The setting that gives the log level.
pub const LOG_LEVEL: &str = "logging.level";
/// The settings that list node ids. They record what an operator has begun, so they exist only as dynamic
/// defaults for all brokers.
pub const NODE_LISTS: [&str; 2] = [DRAINED_NODES, REMOVING_NODES];

pub(super) const LISTENER_PREFIX: &str = "listener.name.";
/// The most dynamic settings of one broker, and the most defaults for all brokers. Unknown names are stored
/// too, so the tables do not bound their number.
const MAX_SETTINGS: usize = 500;
const MAX_NAME_BYTES: usize = 255;

/// A broker setting that may be given a dynamic value.
#[derive(Debug, Clone, Copy)]
pub struct DynamicSetting {
    /// The definition. For a name with a listener's prefix, it is that of the name without the prefix.
    pub setting: &'static Setting,
    pub effect: DynamicEffect,
    pub(super) scope: Scope,
}

/// What a dynamic value changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DynamicEffect {
    /// The TLS or SASL of new connections.
    Security,
    /// Which new connections are accepted.
    ConnectionLimits,
    /// Anything else that ottla implements.
    Other,
    /// Nothing, because the setting has no meaning in ottla.
    Ignored,
}

/// Where a dynamic value may be set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Anywhere,
    OneBroker,
    AllBrokers,
}

impl DynamicSetting {
    /// Looks a name up, with or without a listener's prefix. The error says why it cannot be set dynamically.
    pub fn find(name: &str) -> Result<Self, String> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(format!("a setting's name must have 1 to {MAX_NAME_BYTES} bytes"));
        }
        if name.starts_with(LISTENER_PREFIX) {
            return Self::find_prefixed(name);
        }
        if let Some(known) = Self::find_known(name) {
            return Ok(known);
        }
        let is_static = BrokerConfig::find_setting(name).is_some()
            || unsupported::is_ignored(name)
            || ALIASES.iter().any(|(alias, _)| *alias == name);
        Err(if is_store(name) {
            format!("{name:?} can change only for one listener; set {LISTENER_PREFIX}NAME.{name}")
        } else if ["listeners", "advertised.listeners", "listener.security.protocol.map"].contains(&name) {
            format!(
                "{name:?} cannot change while a node runs; add or remove a listener in the settings files, \
                 with a rolling restart"
            )
        } else if name.starts_with("config.providers") {
            "config providers are only for a node's static settings, because they read its files".into()
        } else if is_static {
            format!("{name:?} cannot be updated dynamically; change it in the settings file, and restart")
        } else if names::is_about_security(name) {
            // As at the start, a misspelt security setting must not look as if it protected the broker.
            format!("{name:?} is not a setting{}", suggestion(name, BrokerConfig::all_settings()))
        } else {
            // Kafka stores any other name, for plugins to read.
            return Ok(Self::new(&ignored::UNKNOWN, DynamicEffect::Ignored, Scope::Anywhere));
        })
    }

    fn new(setting: &'static Setting, effect: DynamicEffect, scope: Scope) -> Self {
        Self { setting, effect, scope }
    }

    /// As [`Self::find`], but returns `None` for an unknown name too, and spends no time on the reason.
    pub(super) fn find_listed(name: &str) -> Option<Self> {
        if name.starts_with(LISTENER_PREFIX) {
            Self::find_prefixed(name).ok()
        } else {
            Self::find_known(name)
        }
    }

    /// Looks up a name without a prefix among the dynamic settings of the tables.
    pub(super) fn find_known(name: &str) -> Option<Self> {
        if let Some((setting, scope)) = ignored::find(name) {
            return Some(Self::new(setting, DynamicEffect::Ignored, scope));
        }
        let setting = BrokerConfig::find_setting(name)?;
        let (effect, scope) = match name {
            _ if Self::is_in_first_release(name) => (DynamicEffect::Other, Scope::Anywhere),
            LOG_LEVEL
            | "errors.deadletterqueue.auto.create.topics.enable"
            | "errors.deadletterqueue.topic.name.prefix"
            | "group.consumer.assignment.interval.ms"
            | "group.share.assignment.interval.ms"
            | "group.streams.assignment.interval.ms"
            | "log.cleaner.backoff.ms"
            | "log.cleaner.dedupe.buffer.size"
            | "producer.id.expiration.ms"
            | "transaction.partition.verification.enable" => (DynamicEffect::Other, Scope::Anywhere),
            MOVE_RATE => (DynamicEffect::Other, Scope::Anywhere),
            CORDONED_LOG_DIRS => (DynamicEffect::Other, Scope::OneBroker),
            _ if RemoteConfig::is_dynamic(name) => (DynamicEffect::Other, Scope::Anywhere),
            DRAINED_NODES | REMOVING_NODES | REASSIGNMENT_RATE => (DynamicEffect::Other, Scope::AllBrokers),
            _ if name.starts_with("auto.balance.") => (DynamicEffect::Other, Scope::AllBrokers),
            MAX_PER_IP | PER_IP_OVERRIDES => (DynamicEffect::ConnectionLimits, Scope::Anywhere),
            _ if LISTENER_LIMITS.contains(&name) => (DynamicEffect::ConnectionLimits, Scope::Anywhere),
            "sasl.enabled.mechanisms"
            | "sasl.jaas.config"
            | "sasl.mechanism.inter.broker.protocol"
            | "ssl.cipher.suites"
            | "ssl.client.auth"
            | "ssl.enabled.protocols"
            | "ssl.endpoint.identification.algorithm"
            | "ssl.protocol" => (DynamicEffect::Security, Scope::OneBroker),
            _ => return None,
        };
        Some(Self::new(setting, effect, scope))
    }

    fn find_prefixed(name: &str) -> Result<Self, String> {
        let PrefixedName { has_mechanism, base, .. } = PrefixedName::parse(name).ok_or_else(|| {
            format!("{name:?} must be {LISTENER_PREFIX}LISTENER.SETTING, all in lower case")
        })?;
        let is_for_whole_listener = base.starts_with("ssl.") || base == "sasl.enabled.mechanisms";
        let security = SecuritySettings::SETTINGS.iter().find(|setting| setting.name == base);
        match (security, Self::find_known(base)) {
            _ if base == "sasl.oauthbearer.jwks.endpoint.url" => Err(format!(
                "{name:?} cannot be updated dynamically, because the node reads the file or URL that it \
                 names; change it in the settings file, and restart"
            )),
            (Some(setting), _) if !(has_mechanism && is_for_whole_listener) => {
                Ok(Self::new(setting, DynamicEffect::Security, Scope::OneBroker))
            }
            (_, Some(known)) if known.effect == DynamicEffect::Ignored => Ok(known),
            (_, Some(known)) if LISTENER_LIMITS.contains(&base) && !has_mechanism => Ok(known),
            _ if unsupported::is_ignored(base) => {
                Ok(Self::new(&ignored::UNKNOWN, DynamicEffect::Ignored, Scope::OneBroker))
            }
            _ => Err(format!(
                "{name:?} is not a listener's setting; those are for TLS and SASL, and {}",
                LISTENER_LIMITS.join(" and ")
            )),
        }
    }

    /// Whether the first release could change this setting too. Any other one needs a higher cluster level,
    /// because a node of that release would go on with its static value.
    pub fn is_in_first_release(name: &str) -> bool {
        [ThrottleSide::Leader, ThrottleSide::Follower].iter().any(|side| side.rate_setting() == name)
            || TopicConfig::SETTINGS.iter().any(|setting| setting.fallback == Some(name))
    }

    /// What a dynamic value of `name` changes, or `None` if the name is unknown or is not dynamic.
    pub fn effect_of(name: &str) -> Option<DynamicEffect> {
        Self::find_listed(name).map(|found| found.effect)
    }

    /// The valid values among `values` that have this effect.
    pub fn select(values: &ConfigValues, effect: DynamicEffect) -> ConfigValues {
        let check = |(name, value): (&String, &String)| {
            let found = Self::find_listed(name).filter(|found| found.effect == effect)?;
            Some((name.clone(), found.setting.check(value).ok()?))
        };
        values.iter().filter_map(check).collect()
    }

    /// The listener, in upper case, that a name's prefix limits its setting to.
    pub fn listener_of(name: &str) -> Option<String> {
        PrefixedName::parse(name).map(|parsed| parsed.listener.to_ascii_uppercase())
    }
}

/// The parts of `listener.name.LISTENER.[MECHANISM.]BASE`.
pub(super) struct PrefixedName<'a> {
    listener: &'a str,
    has_mechanism: bool,
    pub base: &'a str,
}

impl<'a> PrefixedName<'a> {
    /// Returns `None` for a name with capitals too. Kafka never matches such a name to a listener.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (listener, rest) = name.strip_prefix(LISTENER_PREFIX)?.split_once('.')?;
        let is_mechanism =
            |word: &str| word == "gssapi" || SaslMechanism::named(&word.to_ascii_uppercase()).is_some();
        let after_mechanism = rest.split_once('.').filter(|(word, _)| is_mechanism(word));
        let base = after_mechanism.map_or(rest, |(_, base)| base);
        let is_lower_case = !name.contains(|c: char| c.is_ascii_uppercase());
        is_lower_case.then_some(Self { listener, has_mechanism: after_mechanism.is_some(), base })
    }
}

/// Whether a setting belongs to a key store or a trust store.
pub(super) fn is_store(name: &str) -> bool {
    let is_about_store =
        ["ssl.keystore.", "ssl.truststore.", "ssl.key."].iter().any(|it| name.starts_with(it));
    is_about_store && BrokerConfig::find_setting(name).is_some()
}

/// Validates each of a full set of dynamic broker settings, and returns them normalised. They are the
/// defaults for all brokers if `for_all` is set, and otherwise one broker's.
pub(super) fn check_each(values: &ConfigValues, for_all: bool) -> Result<ConfigValues, String> {
    if values.len() > MAX_SETTINGS {
        return Err(format!("a broker can have at most {MAX_SETTINGS} dynamic settings; delete some"));
    }
    let mut checked = ConfigValues::new();
    for (name, value) in values {
        let value = check(name, value, for_all)?;
        if !(value.is_empty() && NODE_LISTS.contains(&name.as_str())) {
            checked.insert(name.clone(), value);
        }
    }
    Ok(checked)
}

fn check(name: &str, value: &str, for_all: bool) -> Result<String, String> {
    let DynamicSetting { setting, scope, .. } = DynamicSetting::find(name)?;
    if for_all && scope == Scope::OneBroker {
        return Err(format!(
            "{name:?} cannot be a default for all brokers; set it for each broker by its id"
        ));
    }
    if !for_all && scope == Scope::AllBrokers {
        return Err(format!("{name:?} is for the whole cluster; set it as a default for all brokers"));
    }
    if matches!(setting.kind, ConfigType::Text | ConfigType::Password) && has_reference(value) {
        return Err(format!(
            "{name:?} refers to a config provider, which only a node's static settings may do; give the \
             value itself"
        ));
    }
    let base = PrefixedName::parse(name).map_or(name, |parsed| parsed.base);
    unsupported::check_honoured(base, value.trim())
        .map_err(|why| format!("{name:?} cannot be set: {why}"))?;
    let value = setting.check(value)?;
    if name == PER_IP_OVERRIDES {
        super::connection_limits::parse_overrides(&value)?;
    }
    if NODE_LISTS.contains(&name) { normalise_node_ids(name, &value) } else { Ok(value) }
}

/// Whether a value holds something like `${provider:key}`.
fn has_reference(value: &str) -> bool {
    value.split("${").skip(1).filter_map(|rest| rest.split_once('}')).any(|(inside, _)| inside.contains(':'))
}

/// Returns a list of node ids in ascending order, with each id once.
fn normalise_node_ids(name: &str, list: &str) -> Result<String, String> {
    let parse = |item: &str| {
        let id = item.parse::<i32>().ok().filter(|id| *id >= 0);
        id.ok_or_else(|| format!("{name} must be a list of node ids, and {item:?} is not one"))
    };
    let mut ids = split_list(list).map(parse).collect::<Result<Vec<_>, _>>()?;
    ids.sort_unstable();
    ids.dedup();
    Ok(ids.iter().map(i32::to_string).collect::<Vec<_>>().join(","))
}

/// Says where a setting of the tables can be changed dynamically, for `docs/settings.md`.
#[cfg(test)]
pub(super) fn update_mode(name: &str) -> &'static str {
    let per_listener = DynamicSetting::effect_of(&format!("{LISTENER_PREFIX}any.{name}"));
    match (DynamicSetting::find_known(name).map(|found| found.scope), per_listener) {
        (Some(Scope::Anywhere), _) => "cluster or broker",
        (Some(Scope::AllBrokers), _) => "cluster",
        (Some(Scope::OneBroker), None) => "broker",
        (Some(Scope::OneBroker), Some(_)) => "broker or listener",
        (None, Some(_)) => "listener",
        (None, None) => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_accepted_and_normalised_where_kafka_accepts_it() {
        for (name, value, for_all, expected) in [
            ("background.threads", " 9", true, "9"),
            ("sasl.kerberos.min.time.before.relogin", "58000", false, "58000"),
            ("cleanup.policy", "delete", false, "delete"),
            ("log.cleaner.io.max.bytes.per.second", "1e6", true, "1000000.0"),
            ("listener.name.out.max.connections", "5", true, "5"),
            ("listener.name.out.ssl.client.auth", "REQUIRED", false, "required"),
            ("listener.name.out.scram-sha-256.sasl.jaas.config", "a", false, "a"),
            ("drained.nodes", "3, 01,1", true, "1,3"),
        ] {
            assert_eq!(check(name, value, for_all).as_deref(), Ok(expected), "{name}");
        }
    }

    #[test]
    fn a_refusal_gives_its_reason_and_no_password() {
        for (name, value, for_all, reason) in [
            ("num.io.threads", "many", true, "must be an integer"),
            ("num.partitions", "2", true, "cannot be updated dynamically"),
            ("queued.max.requests", "2", true, "cannot be updated dynamically"),
            ("log.dir", "/tmp", false, "cannot be updated dynamically"),
            ("listeners", "PLAINTEXT://:1", false, "rolling restart"),
            ("ssl.keystore.password", "hunter2", false, "only for one listener"),
            ("ssl.clent.auth", "required", false, "the nearest is ssl.client.auth"),
            ("listener.name.a.ssl.keystore.password", "hunter2", true, "for each broker"),
            ("listener.name.a.ssl.keystore.password", "${env:hunter2}", false, "config provider"),
            ("listener.name.A.ssl.keystore.password", "hunter2", false, "lower case"),
            ("listener.name.a.plain.ssl.client.auth", "none", false, "not a listener's setting"),
            ("listener.name.a.sasl.oauthbearer.jwks.endpoint.url", "file:a", false, "settings file"),
            ("listener.name.a.ssl.engine.factory.class", "a.B", false, "Java classes"),
            ("principal.builder.class", "a.B", false, "Java classes"),
            ("config.providers", "file", true, "static settings"),
            ("max.connections.per.ip.overrides", "host", true, "HOST:COUNT"),
            ("auto.balance.enable", "true", false, "whole cluster"),
            ("removing.nodes", "1,-1", true, "node ids"),
        ] {
            let why = check(name, value, for_all).unwrap_err();
            assert!(why.contains(reason) && !why.contains("hunter2"), "{name}: {why}");
        }
    }
}
