//! Who gets in, and what they may do: TLS, SASL, ACL decisions and quotas. Nothing here touches a connection.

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

/// The name of whoever has not said who they are.
pub const ANONYMOUS: &str = "ANONYMOUS";

/// A node's security settings, with their files read.
#[derive(Debug)]
pub struct Keys {
    /// By the listener's name.
    pub gates: BTreeMap<String, Gate>,
    pub to_brokers: Pass,
    pub to_controllers: Pass,
    /// Who this node is on each listener where nodes say who they are.
    pub own_users: BTreeMap<String, Option<String>>,
}

impl Keys {
    pub fn read(Config { security, cluster, .. }: &Config) -> Result<Self, String> {
        let gates = security.guards.iter().map(|(name, guard)| Ok((name.clone(), Gate::new(guard)?)));
        let gates: BTreeMap<_, _> = gates.collect::<Result<_, String>>()?;
        let own_user = |(name, approach): (&String, &Approach)| {
            let user = match gates.get(name)? {
                Gate { sasl: Some(_), .. } => approach.login.as_ref().map(|login| login.user.clone()),
                Gate { tls, .. } => tls.as_ref().filter(|tls| tls.asks_for_certificates())?.own_user(),
            };
            Some((name.clone(), user))
        };
        let controllers = cluster.listener.iter().map(|listener| (&listener.name, &security.to_controllers));
        let own_users = controllers
            .chain([(&cluster.peer_listener, &security.to_brokers)])
            .filter_map(own_user)
            .collect();
        let (to_brokers, to_controllers) =
            (Pass::new(&security.to_brokers)?, Pass::new(&security.to_controllers)?);
        Ok(Self { gates, to_brokers, to_controllers, own_users })
    }
}

/// What a listener demands.
#[derive(Debug, Default)]
pub struct Gate {
    pub tls: Option<tls::Acceptor>,
    pub sasl: Option<Arc<sasl::Offers>>,
}

impl Gate {
    pub fn new(guard: &Guard) -> Result<Self, String> {
        let sasl = (!guard.mechanisms.is_empty()).then(|| sasl::Offers::new(&guard.mechanisms).map(Arc::new));
        Ok(Self { tls: guard.tls.as_ref().map(tls::Acceptor::new).transpose()?, sasl: sasl.transpose()? })
    }
}

/// What gets a connection past a [`Gate`].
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
