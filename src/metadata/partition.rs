//! Who holds a partition, who leads it, and who could.

use std::fmt;

use crate::protocol::message;
use crate::types::{LeaderEpoch, NodeId};

message! {
    /// Whoever leaves `in_sync` enters `eligible` or `unsure`, and the high watermark stands still until the
    /// leader has released them. So a replica in any of the three lists has held every committed record.
    #[derive(PartialEq, Eq)]
    pub struct PartitionState {
        /// The first is the preferred leader.
        pub replicas: Vec<NodeId>,
        pub in_sync: Vec<NodeId>,
        /// Out of sync, and still safe to elect (KIP-966).
        pub eligible: Vec<NodeId>,
        /// As `eligible`, but each has crashed since, and may have lost what it had not synced.
        pub unsure: Vec<NodeId>,
        /// The parts of `replicas` that a reassignment brings in and takes out.
        pub adding: Vec<NodeId>,
        pub removing: Vec<NodeId>,
        pub leader: NodeId,
        pub leader_epoch: LeaderEpoch,
        /// Rises with every change to this state.
        pub partition_epoch: i32,
    }
}

impl PartitionState {
    /// A new partition, led by the first of `in_sync`.
    pub fn new(replicas: Vec<NodeId>, in_sync: Vec<NodeId>) -> Self {
        let (eligible, unsure, adding, removing) = Default::default();
        let (leader, leader_epoch) = (in_sync[0], LeaderEpoch(0));
        Self {
            replicas,
            in_sync,
            eligible,
            unsure,
            adding,
            removing,
            leader,
            leader_epoch,
            partition_epoch: 0,
        }
    }

    /// A replica that was moved away keeps its log until it is released.
    pub fn is_hosted_by(&self, node: NodeId) -> bool {
        [&self.replicas, &self.eligible, &self.unsure].iter().any(|nodes| nodes.contains(&node))
    }

    pub fn has_other_than(&self, node: NodeId) -> bool {
        [&self.replicas, &self.eligible, &self.unsure].into_iter().flatten().any(|other| *other != node)
    }

    pub fn awaits_release(&self) -> bool {
        !self.eligible.is_empty() || !self.unsure.is_empty()
    }

    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The replicas, not counting those still being added.
    pub fn replication_factor(&self) -> usize {
        self.replicas.len() - self.adding.len()
    }

    /// What `min.insync.replicas` comes to, set or not.
    pub fn min_in_sync(&self, set: Option<usize>) -> usize {
        let factor = self.replication_factor();
        set.unwrap_or(if factor >= 3 { 2 } else { 1 }).min(factor)
    }
}

impl fmt::Display for PartitionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [&self.replicas, &self.in_sync, &self.eligible, &self.unsure];
        let [replicas, in_sync, eligible, unsure] =
            lists.map(|nodes| Vec::from_iter(nodes.iter().map(|node| node.0)));
        write!(f, "on {replicas:?}, led by {} in epoch {}", self.leader, self.leader_epoch)?;
        write!(f, ", with {in_sync:?} in sync, {eligible:?} eligible and {unsure:?} unsure")
    }
}
