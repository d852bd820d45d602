//! The metadata of one partition: its replicas, its leader, its ISR, and the replicas outside the ISR that
//! may still be elected. Only the controller changes this state.

use std::fmt;

use super::NodeIds;
use crate::protocol::message;
use crate::types::{LeaderEpoch, NodeId};

message! {
    /// One partition's replicas, leader and epochs, as in Kafka's `PartitionRegistration`.
    ///
    /// Kafka fills the ELR only while the ISR is smaller than `min.insync.replicas` (KIP-966). Here every
    /// replica that leaves the ISR enters the ELR or the last known ELR. The high watermark then stands still
    /// until the leader *releases* those replicas, by asking the controller to clear both lists. So a replica
    /// in any of the three lists has held every committed record.
    #[derive(PartialEq, Eq)]
    pub struct PartitionState {
        /// The assigned replicas. The first is the preferred leader.
        pub replicas: NodeIds,
        /// The in-sync replicas (ISR). Unlike Kafka's before KIP-966, the ISR can become empty.
        pub isr: NodeIds,
        /// The eligible leader replicas (ELR): outside the ISR, but safe to elect, because they hold every
        /// committed record.
        pub elr: NodeIds,
        /// The last known ELR: replicas that would be in the ELR, but may have lost records that they had not
        /// synced to disk. A replica comes here by an unclean shutdown, a log that goes offline, or an import
        /// from Kafka.
        pub last_known_elr: NodeIds,
        /// The members of `replicas` that a reassignment is adding (KIP-455).
        pub adding_replicas: NodeIds,
        /// The members of `replicas` that a reassignment will remove when it completes.
        pub removing_replicas: NodeIds,
        /// [`NodeId::NONE`] while the partition has no leader.
        pub leader: NodeId,
        pub leader_epoch: LeaderEpoch,
        /// Rises with every change to this state, and also when the controller refuses an AlterPartition
        /// request that named the current epochs.
        pub partition_epoch: i32,
    }
}

impl PartitionState {
    /// A new partition, led by the first member of `isr`, which must not be empty.
    pub fn new(replicas: Vec<NodeId>, isr: Vec<NodeId>) -> Self {
        let leader = isr[0];
        Self {
            replicas: replicas.into(),
            isr: isr.into(),
            elr: NodeIds::default(),
            last_known_elr: NodeIds::default(),
            adding_replicas: NodeIds::default(),
            removing_replicas: NodeIds::default(),
            leader,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
        }
    }

    /// Whether `node` must keep a log for this partition. A replica that a reassignment has removed keeps its
    /// log for as long as it is in the ELR or the last known ELR, because it may still be elected.
    pub fn is_hosted_by(&self, node: NodeId) -> bool {
        [&self.replicas, &self.elr, &self.last_known_elr].iter().any(|nodes| nodes.contains(&node))
    }

    /// Whether any broker other than `node` keeps a log for this partition.
    pub fn is_hosted_by_other_than(&self, node: NodeId) -> bool {
        [&self.replicas, &self.elr, &self.last_known_elr].into_iter().flatten().any(|other| *other != node)
    }

    /// Whether the ELR or the last known ELR has a member. The high watermark must not advance while this is
    /// true.
    pub fn awaits_elr_release(&self) -> bool {
        !self.elr.is_empty() || !self.last_known_elr.is_empty()
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding_replicas.is_empty() || !self.removing_replicas.is_empty()
    }

    /// The replicas that the partition will have once the reassignment in progress, if any, has ended.
    pub fn target_replicas(&self) -> Vec<NodeId> {
        self.replicas.iter().copied().filter(|node| !self.removing_replicas.contains(node)).collect()
    }

    /// The number of replicas, not counting those that a reassignment is still adding.
    pub fn replication_factor(&self) -> usize {
        self.replicas.len() - self.adding_replicas.len()
    }

    /// The effective `min.insync.replicas`, which never exceeds the replication factor. If none is
    /// `configured`, it is 2 with three or more replicas, and otherwise 1.
    pub fn min_isr(&self, configured: Option<usize>) -> usize {
        let factor = self.replication_factor();
        configured.unwrap_or(Self::default_min_isr(factor)).min(factor)
    }

    /// The `min.insync.replicas` of a partition with this replication factor, unless a setting gives one.
    pub fn default_min_isr(factor: usize) -> usize {
        if factor >= 3 { 2 } else { 1 }
    }
}

impl fmt::Display for PartitionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [&self.replicas, &self.isr, &self.elr, &self.last_known_elr];
        let [replicas, isr, elr, last_known_elr] =
            lists.map(|nodes| Vec::from_iter(nodes.iter().map(|node| node.0)));
        write!(f, "on {replicas:?}, led by {} in epoch {}", self.leader, self.leader_epoch)?;
        write!(f, ", with ISR {isr:?}, ELR {elr:?} and last known ELR {last_known_elr:?}")
    }
}
