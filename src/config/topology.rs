//! The cluster-wide settings by which an operator drains and removes nodes, and throttles and automates the
//! moving of replicas.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{BrokerConfig, ConfigLayers, split_list};
use crate::types::NodeId;

/// The nodes that are to lead nothing.
pub const DRAINED_NODES: &str = "drained.nodes";
/// The nodes that are to be emptied and then removed from the cluster.
pub const REMOVING_NODES: &str = "removing.nodes";
/// The throttle of the reassignments in progress.
pub const REASSIGNMENT_RATE: &str = "reassignment.throttled.rate";

/// The effective values of these settings.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopologyConfig {
    /// The nodes that are to lead nothing. That includes those in `removing`.
    pub drained: BTreeSet<NodeId>,
    pub removing: BTreeSet<NodeId>,
    /// `None` unless `auto.balance.enable` is set.
    pub auto_balance: Option<AutoBalanceConfig>,
}

/// How the controller balances by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AutoBalanceConfig {
    pub dead_broker_timeout: Duration,
    /// In bytes a second.
    pub throttled_rate: u64,
}

impl ConfigLayers<'_> {
    pub fn topology(&self) -> TopologyConfig {
        let nodes = |name: &str| -> BTreeSet<NodeId> {
            let ids = self.all_brokers.get(name).into_iter().flat_map(|list| split_list(list));
            ids.filter_map(|id| id.parse().ok().map(NodeId)).collect()
        };
        let number = |name: &str| -> u64 {
            let default = || BrokerConfig::find_setting(name)?.default;
            let value = self.broker_value(name).map(String::as_str).or_else(default);
            value.and_then(|value| value.parse().ok()).expect("the value is validated, and has a default")
        };
        let is_enabled = self.broker_value("auto.balance.enable").is_some_and(|value| value == "true");
        let auto_balance = is_enabled.then(|| AutoBalanceConfig {
            dead_broker_timeout: Duration::from_millis(number("auto.balance.dead.broker.timeout.ms")),
            throttled_rate: number("auto.balance.throttled.rate"),
        });
        let removing = nodes(REMOVING_NODES);
        TopologyConfig { drained: &nodes(DRAINED_NODES) | &removing, removing, auto_balance }
    }

    /// The throttle of reassignments in bytes a second, if one is set.
    pub fn reassignment_rate(&self) -> Option<u64> {
        self.broker_value(REASSIGNMENT_RATE)?.parse().ok()
    }
}
