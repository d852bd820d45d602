//! Parses the limits on connections: those of the whole node, of each client address, and of each listener.

use std::collections::BTreeMap;

use super::dynamic::LISTENER_PREFIX;
use super::security::names::{self, ParsedName};
use super::{BrokerConfig, Config, ConfigValues, split_list};

const MAX_CONNECTIONS: &str = "max.connections";
const CREATION_RATE: &str = "max.connection.creation.rate";
/// The limits that can also be set for one listener, with its prefix.
pub(super) const LISTENER_LIMITS: [&str; 2] = [MAX_CONNECTIONS, CREATION_RATE];
pub(super) const MAX_PER_IP: &str = "max.connections.per.ip";
pub(super) const PER_IP_OVERRIDES: &str = "max.connections.per.ip.overrides";

/// Every limit on connections.
#[derive(Debug, Clone)]
pub struct ConnectionLimits {
    /// The limits on all listeners taken together.
    pub total: ListenerLimits,
    /// The limits of each listener that has its own, by its name in upper case.
    pub by_listener: BTreeMap<String, ListenerLimits>,
    pub per_address: usize,
    /// The parsed `max.connections.per.ip.overrides`.
    pub per_host: Vec<(String, usize)>,
}

/// The limits on one listener, or on all of them. `None` means no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct ListenerLimits {
    pub max_connections: Option<usize>,
    /// The most new connections a second.
    pub creation_rate: Option<u32>,
}

impl ConnectionLimits {
    /// Reads the limits from validated values.
    pub(super) fn new(values: &ConfigValues) -> Result<Self, String> {
        let with_prefix = |prefix: &str| {
            let value = |name: &str| values.get(&format!("{prefix}{name}"));
            ListenerLimits {
                max_connections: value(MAX_CONNECTIONS).and_then(|value| value.parse().ok()),
                creation_rate: value(CREATION_RATE).and_then(|value| value.parse().ok()),
            }
        };
        let mut by_listener = BTreeMap::new();
        for rest in values.keys().filter_map(|name| name.strip_prefix(LISTENER_PREFIX)) {
            let listener =
                LISTENER_LIMITS.iter().find_map(|name| rest.strip_suffix(*name)?.strip_suffix('.'));
            if let Some(listener) = listener {
                let limits = with_prefix(&names::prefixed(listener, None, ""));
                by_listener.insert(listener.to_ascii_uppercase(), limits);
            }
        }
        Ok(Self {
            total: with_prefix(""),
            by_listener,
            per_address: values.get(MAX_PER_IP).and_then(|value| value.parse().ok()).unwrap_or(usize::MAX),
            per_host: parse_overrides(values.get(PER_IP_OVERRIDES).map_or("", String::as_str))?,
        })
    }
}

impl Config {
    /// Returns the limits that result from these dynamic values. Fails if they would let no client connect,
    /// because nobody could then take them back.
    pub fn connection_limits_with(&self, dynamic: &ConfigValues) -> Result<ConnectionLimits, String> {
        let mut values = self.values.clone();
        values.extend(dynamic.clone());
        let limits = ConnectionLimits::new(&values)?;
        if limits.per_address == 0 && limits.per_host.iter().all(|(_, count)| *count == 0) {
            return Err(format!(
                "{MAX_PER_IP} can be 0 only if {PER_IP_OVERRIDES} lets some address connect; set that first"
            ));
        }
        Ok(limits)
    }
}

/// Parses the value of `max.connections.per.ip.overrides`.
pub(super) fn parse_overrides(list: &str) -> Result<Vec<(String, usize)>, String> {
    let mut overrides = Vec::new();
    for entry in split_list(list) {
        let parts = entry.rsplit_once(':').and_then(|(host, count)| Some((host, count.trim().parse().ok()?)));
        let (host, count) =
            parts.ok_or_else(|| format!("{PER_IP_OVERRIDES}: {entry:?} must be HOST:COUNT"))?;
        overrides.push((host.trim().trim_matches(['[', ']']).into(), count));
    }
    Ok(overrides)
}

/// Recognises a static setting that limits the connections of one of `listeners`.
pub(super) fn read_prefixed(name: &str, listeners: &[String]) -> Option<ParsedName> {
    for listener in listeners {
        for limit in LISTENER_LIMITS {
            let normalised = names::prefixed(listener, None, limit);
            if names::is_same_prefixed(name, &normalised) {
                return Some(ParsedName::Setting(normalised, BrokerConfig::find_setting(limit)?));
            }
        }
    }
    None
}
