//! Parses and validates `listeners`, `advertised.listeners` and `listener.security.protocol.map`.

use std::collections::BTreeSet;
use std::fmt;

use super::BrokerConfig;
use crate::protocol::fields;

/// A host name or IP address, and a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// An empty host means all interfaces. An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

fields!(Address { host, port });

impl Address {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = text.rsplit_once(':').and_then(|(host, port)| {
            let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
            let legal = |c: char| {
                c.is_ascii_alphanumeric() || "-._%".contains(c) || (c == ':' && bracketed.is_some())
            };
            let host = Some(bracketed.unwrap_or(host))
                .filter(|host| host.len() <= 255 && host.chars().all(legal))?;
            Some(Self { host: host.into(), port: port.parse().ok()? })
        });
        parsed.ok_or_else(|| format!("{text:?} must be HOST:PORT, such as 127.0.0.1:9092 or [::1]:9092"))
    }

    pub(super) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    }

    /// Whether the host stands for all interfaces, so that it can be bound but not connected to.
    pub fn is_wildcard(&self) -> bool {
        matches!(&*self.host, "" | "0.0.0.0" | "::")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// One entry of `listeners`, with its security protocol and advertised address.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listener {
    /// The name in upper case.
    pub name: String,
    pub protocol: SecurityProtocol,
    pub bind: Address,
    pub advertised: Option<Address>,
}

fn parse_named(setting: &str, entries: &[String]) -> Result<Vec<(String, Address)>, String> {
    let parse = |entry: &String| {
        let (name, address) =
            entry.split_once("://").ok_or(format!("{setting}: {entry:?} must be NAME://HOST:PORT"))?;
        Ok((name.to_ascii_uppercase(), Address::parse(address).map_err(|why| format!("{setting}: {why}"))?))
    };
    entries.iter().map(parse).collect()
}

/// Returns the broker's listeners, and the controller listeners in the order of `controller.listener.names`.
pub(super) fn resolve(config: &BrokerConfig) -> Result<(Vec<Listener>, Vec<Listener>), String> {
    let rank =
        |name: &str| config.controller_listener_names.iter().position(|it| it.eq_ignore_ascii_case(name));
    let for_controllers = |name: &str| rank(name).is_some();
    let mut listeners: Vec<Listener> = Vec::new();
    for (name, bind) in parse_named("listeners", &config.listeners)? {
        if listeners.iter().any(|listener| listener.name == name) {
            return Err(format!("listeners names {name:?} twice; give each listener its own name"));
        }
        let clashes = |other: &&Listener| {
            let share_host = other.bind.host == bind.host || other.bind.is_wildcard() || bind.is_wildcard();
            other.bind.port == bind.port && bind.port != 0 && share_host
        };
        if let Some(other) = listeners.iter().find(clashes) {
            return Err(format!(
                "{:?} and {name:?} share port {}; give each its own in listeners or advertised.listeners",
                other.name, bind.port
            ));
        }
        listeners.push(Listener {
            protocol: SecurityProtocol::of(&name, config)?,
            name,
            bind,
            advertised: None,
        });
    }
    for (name, address) in parse_named("advertised.listeners", &config.advertised_listeners)? {
        match listeners.iter_mut().find(|listener| listener.name == name) {
            Some(_) if address.is_wildcard() && !address.host.is_empty() => {
                return Err(format!(
                    "advertised.listeners: clients cannot connect to {address}; advertise a host that they \
                     can reach"
                ));
            }
            Some(listener) => listener.advertised = Some(address),
            None if for_controllers(&name) => {}
            None => return Err(format!("advertised.listeners names {name:?}; add that name to listeners")),
        }
    }
    let mut controllers: Vec<_> =
        listeners.extract_if(.., |listener| for_controllers(&listener.name)).collect();
    controllers.sort_by_key(|listener| rank(&listener.name));
    Ok((listeners, controllers))
}

/// Returns every listener name that the settings mention, including those that only other nodes bind.
pub(super) fn names(config: &BrokerConfig) -> Vec<String> {
    let named = config.listeners.iter().chain(&config.advertised_listeners).chain(&config.listener_protocols);
    let all = named.chain(&config.controller_listener_names).filter_map(|entry| entry.split(':').next());
    all.map(|name| name.trim().to_ascii_uppercase()).collect::<BTreeSet<_>>().into_iter().collect()
}

/// A security protocol: `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SecurityProtocol(&'static str);

impl SecurityProtocol {
    pub fn named(name: &str) -> Option<Self> {
        let mut all = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].into_iter();
        all.find(|known| known.eq_ignore_ascii_case(name.trim())).map(Self)
    }

    /// Returns a listener's protocol: the one in `listener.security.protocol.map`, or else the one that the
    /// listener is named after.
    pub(super) fn of(listener: &str, config: &BrokerConfig) -> Result<Self, String> {
        let map = || config.listener_protocols.iter().filter_map(|entry| entry.split_once(':'));
        let mut mapped = map().filter(|(key, _)| key.trim().eq_ignore_ascii_case(listener));
        // As in Kafka, a controller listener that is not in the map defaults to PLAINTEXT only if no listener
        // uses TLS or SASL.
        let is_plaintext =
            |protocol: &str| Self::named(protocol).is_none_or(|it| !it.has_tls() && !it.has_sasl());
        let defaults_to_plaintext =
            config.controller_listener_names.iter().any(|it| it.eq_ignore_ascii_case(listener))
                && config.listeners.iter().filter_map(|entry| entry.split(':').next()).all(|name| {
                    is_plaintext(
                        map().find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map_or(name, |it| it.1),
                    )
                });
        let protocol = match (mapped.next(), mapped.next()) {
            (Some(_), Some(_)) => {
                return Err(format!("listener.security.protocol.map names {listener:?} twice; keep one"));
            }
            (Some((_, protocol)), None) => Self::named(protocol),
            (None, _) => Self::named(listener).or(defaults_to_plaintext.then_some(Self("PLAINTEXT"))),
        };
        protocol.ok_or_else(|| {
            format!(
                "{listener:?} in listeners or advertised.listeners has no known protocol; map it to \
                 PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL in listener.security.protocol.map"
            )
        })
    }

    pub fn has_tls(self) -> bool {
        self.0.ends_with("SSL")
    }

    pub fn has_sasl(self) -> bool {
        self.0.starts_with("SASL")
    }
}

impl fmt::Display for SecurityProtocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
