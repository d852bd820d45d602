//! Owns authentication (TLS and SASL), authorization (ACLs) and client quotas. This module only decides:
//! nothing in it reads or writes a client's connection.

mod acl_filter;
mod authorizer;
mod quota;
pub mod sasl;
#[cfg(test)]
mod tests;
pub mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::acl_filter::AclFilter;
pub use self::authorizer::{AclAction, AuthorizationPolicy, Principal, is_valid_acl_host};
pub use self::quota::{ClientQuota, ClientQuotaManager};
use crate::config::{ClientSecurityConfig, Config, ListenerSecurityConfig};

/// The user name of a client that has not authenticated, as in Kafka's `User:ANONYMOUS`.
pub const ANONYMOUS: &str = "ANONYMOUS";

/// A node's security settings, with their key stores and trust stores loaded.
#[derive(Debug)]
pub struct NodeSecurity {
    /// The TLS and SASL setup of each listener, by the listener's name.
    pub listeners: BTreeMap<String, ListenerSecurity>,
    /// How this node connects to other brokers' inter-broker listener.
    pub to_brokers: ClientSecurity,
    /// How this node connects to the controller listener.
    pub to_controllers: ClientSecurity,
    /// This node's own user name on the inter-broker and controller listeners, by the listener's name. A
    /// listener is present only if it uses SASL or client certificates. The value is `None` if this node has
    /// no credentials for it.
    pub own_principals: BTreeMap<String, Option<String>>,
}

impl NodeSecurity {
    /// Loads the files that the settings name. The error is a message for the operator.
    pub fn read(Config { security, cluster, .. }: &Config) -> Result<Self, String> {
        let listeners = security
            .listeners
            .iter()
            .map(|(name, config)| Ok((name.clone(), ListenerSecurity::new(config)?)));
        let listeners: BTreeMap<_, _> = listeners.collect::<Result<_, String>>()?;
        let own_user = |(name, client): (&String, &ClientSecurityConfig)| {
            let user = match listeners.get(name)? {
                ListenerSecurity { sasl: Some(_), .. } => client.sasl.as_ref().map(|sasl| sasl.user.clone()),
                ListenerSecurity { tls, .. } => {
                    tls.as_ref().filter(|tls| tls.asks_for_certificates())?.own_principal()
                }
            };
            Some((name.clone(), user))
        };
        let controllers =
            cluster.controller_listener.iter().map(|listener| (&listener.name, &security.to_controllers));
        let own_principals = controllers
            .chain([(&cluster.inter_broker_listener, &security.to_brokers)])
            .filter_map(own_user)
            .collect();
        let to_brokers = ClientSecurity::new(&security.to_brokers)?;
        let to_controllers = ClientSecurity::new(&security.to_controllers)?;
        Ok(Self { listeners, to_brokers, to_controllers, own_principals })
    }
}

/// The server side of one listener's TLS and SASL. Both are `None` for `PLAINTEXT`.
#[derive(Debug, Default)]
pub struct ListenerSecurity {
    pub tls: Option<tls::Acceptor>,
    pub sasl: Option<Arc<sasl::EnabledMechanisms>>,
}

impl ListenerSecurity {
    pub fn new(config: &ListenerSecurityConfig) -> Result<Self, String> {
        let sasl = (!config.mechanisms.is_empty())
            .then(|| sasl::EnabledMechanisms::new(&config.mechanisms).map(Arc::new));
        Ok(Self { tls: config.tls.as_ref().map(tls::Acceptor::new).transpose()?, sasl: sasl.transpose()? })
    }
}

/// The client side of TLS and SASL, for connecting to a listener that has the matching [`ListenerSecurity`].
#[derive(Debug, Default)]
pub struct ClientSecurity {
    pub tls: Option<tls::Connector>,
    pub sasl: Option<sasl::SaslClient>,
}

impl ClientSecurity {
    pub fn new(ClientSecurityConfig { tls, sasl }: &ClientSecurityConfig) -> Result<Self, String> {
        let sasl = sasl.clone().map(sasl::SaslClient::new);
        Ok(Self { tls: tls.as_ref().map(tls::Connector::new).transpose()?, sasl })
    }
}
