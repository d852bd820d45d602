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
use crate::config::{ClientSecurityConfig, Config, ListenerSecurityConfig, SaslCredentials};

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
    /// This node's own user name on each listener that uses SASL or client certificates, by the listener's
    /// name. The value is `None` if this node has no credentials for it. Every such listener is here, because
    /// other nodes may connect on one that this node does not connect on yet, or no longer does.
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
        let own_user = |(name, listener): (&String, &ListenerSecurity)| {
            let user = match listener {
                ListenerSecurity { sasl: Some(_), .. } => security.listeners[name].node_user.clone(),
                ListenerSecurity { tls, .. } => {
                    tls.as_ref().filter(|tls| tls.asks_for_certificates())?.own_principal()
                }
            };
            Some((name.clone(), user))
        };
        let own_principals = listeners.iter().filter_map(own_user).collect();
        let mut to_brokers = ClientSecurity::new(&security.to_brokers)?;
        to_brokers.listener = cluster.inter_broker_listener.clone();
        let mut to_controllers = ClientSecurity::new(&security.to_controllers)?;
        to_controllers.listener = cluster.controller_listener_name.clone();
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
    /// The same user with the nodes' previous password, while that password is being changed.
    pub previous_sasl: Option<sasl::SaslClient>,
    /// The name of the listener whose settings these are, for the log. It is empty for the command line.
    pub listener: String,
}

impl ClientSecurity {
    pub fn new(ClientSecurityConfig { tls, sasl, token }: &ClientSecurityConfig) -> Result<Self, String> {
        let previous = sasl.as_ref().and_then(|current| {
            let password = current.previous_password.clone()?;
            Some(SaslCredentials { password, previous_password: None, ..current.clone() })
        });
        let with_token = token.clone().map(sasl::SaslClient::with_token).transpose()?;
        Ok(Self {
            tls: tls.as_ref().map(tls::Connector::new).transpose()?,
            sasl: sasl.clone().map(sasl::SaslClient::new).or(with_token),
            previous_sasl: previous.map(sasl::SaslClient::new),
            listener: String::new(),
        })
    }
}
