//! The one definition of an offline, an under-replicated and an under-min-ISR partition, which the metrics
//! and `ottla cluster status` share.

use crate::metadata::PartitionState;
use crate::types::NodeId;

/// How well one partition is served. A partition that is offline counts as nothing else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PartitionHealth {
    /// It has no leader, or its leader cannot serve it.
    pub is_offline: bool,
    /// A replica is out of sync. One that a reassignment is still adding does not count.
    pub is_under_replicated: bool,
    /// The members of the ISR that are not down.
    in_sync: usize,
}

impl PartitionHealth {
    /// `is_down` says whether a node's replica is known to be out of service, whatever `state` says. The
    /// metadata does not show that while no controller is active.
    pub fn of(state: &PartitionState, is_down: impl Fn(NodeId) -> bool) -> Self {
        let is_offline = state.leader == NodeId::NONE || is_down(state.leader);
        let is_in_sync = |node: &NodeId| state.isr.contains(node) && !is_down(*node);
        let is_missing = |node: &NodeId| !is_in_sync(node) && !state.adding_replicas.contains(node);
        Self {
            is_offline,
            is_under_replicated: !is_offline && state.replicas.iter().any(is_missing),
            in_sync: state.isr.iter().filter(|node| !is_down(**node)).count(),
        }
    }

    /// Whether the partition has a leader, but too few replicas in sync for `acks=all`.
    pub fn is_under_min_isr(&self, min_isr: usize) -> bool {
        !self.is_offline && self.in_sync < min_isr
    }
}
