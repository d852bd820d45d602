//! Owns authentication (TLS and SASL), authorization (ACLs) and client quotas. This module only decides:
//! nothing in it reads or writes a client's connection.

mod access;
mod acl_filter;
mod quota;
pub mod sasl;
#[cfg(test)]
mod tests;
pub mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::access::{Policy, Right, Subject, is_host};
pub use self::acl_filter::AclFilter;
pub use self::quota::{Allowance, Quotas};
use crate::config::{Approach, Config, Guard};

/// The user name of a client that has not authenticated, as in Kafka's `User:ANONYMOUS`.
pub const ANONYMOUS: &str = "ANONYMOUS";

/// A node's security settings, with their key stores and trust stores loaded.
#[derive(Debug)]
pub struct Keys {
    /// The TLS and SASL setup of each listener, by the listener's name.
    pub gates: BTreeMap<String, Gate>,
    /// How this node connects to other brokers' inter-broker listener.
    pub to_brokers: Pass,
    /// How this node connects to the controller listener.
    pub to_controllers: Pass,
    /// This node's own user name on the inter-broker and controller listeners, by the listener's name. A
    /// listener is present only if it uses SASL or client certificates. The value is `None` if this node has
    /// no credentials for it.
    pub own_users: BTreeMap<String, Option<String>>,
}

impl Keys {
    /// Loads the files that the settings name. The error is a message for the operator.
    pub fn read(Config { security, cluster, .. }: &Config) -> Result<Self, String> {
        let gates = security.guards.iter().map(|(name, config)| Ok((name.clone(), Gate::new(config)?)));
        let gates: BTreeMap<_, _> = gates.collect::<Result<_, String>>()?;
        let own_user = |(name, client): (&String, &Approach)| {
            let user = match gates.get(name)? {
                Gate { sasl: Some(_), .. } => client.login.as_ref().map(|sasl| sasl.user.clone()),
                Gate { tls, .. } => tls.as_ref().filter(|tls| tls.asks_for_certificates())?.own_user(),
            };
            Some((name.clone(), user))
        };
        let controllers = cluster.listener.iter().map(|listener| (&listener.name, &security.to_controllers));
        let own_users = controllers
            .chain([(&cluster.peer_listener, &security.to_brokers)])
            .filter_map(own_user)
            .collect();
        let to_brokers = Pass::new(&security.to_brokers)?;
        let to_controllers = Pass::new(&security.to_controllers)?;
        Ok(Self { gates, to_brokers, to_controllers, own_users })
    }
}

/// The server side of one listener's TLS and SASL. Both are `None` for `PLAINTEXT`.
#[derive(Debug, Default)]
pub struct Gate {
    pub tls: Option<tls::Acceptor>,
    pub sasl: Option<Arc<sasl::Offers>>,
}

impl Gate {
    pub fn new(config: &Guard) -> Result<Self, String> {
        let sasl =
            (!config.mechanisms.is_empty()).then(|| sasl::Offers::new(&config.mechanisms).map(Arc::new));
        Ok(Self { tls: config.tls.as_ref().map(tls::Acceptor::new).transpose()?, sasl: sasl.transpose()? })
    }
}

/// The client side of TLS and SASL, for connecting to a listener that has the matching [`ListenerSecurity`].
#[derive(Debug, Default)]
pub struct Pass {
    pub tls: Option<tls::Connector>,
    pub login: Option<sasl::Claimant>,
}

impl Pass {
    pub fn new(Approach { tls, login }: &Approach) -> Result<Self, String> {
        let login = login.clone().map(sasl::Claimant::new);
        Ok(Self { tls: tls.as_ref().map(tls::Connector::new).transpose()?, login })
    }
}
