//! The leader's half of replication: what a follower's fetch proves, and when it can be believed.
//!
//! A fetch from offset N tells the leader that the follower has every record below N. That can raise the high
//! watermark or bring the follower into the ISR. So it counts only if it comes from the registered process of
//! that broker, in the current leader epoch, with a log that has not diverged from the leader's.

use std::sync::Arc;
use std::time::Instant;

use super::follower_state::FollowerProgress;
use super::{FetchPartition, Partition, PartitionView};
use crate::network::SenderIdentity;
use crate::protocol::ErrorCode;
use crate::storage::LogOffsets;
use crate::types::{LeaderEpoch, NodeId};

/// Who a follower's fetch says that it is from.
#[derive(Debug, Clone, Copy)]
pub struct FollowerClaim {
    pub node: NodeId,
    pub broker_epoch: i64,
    /// The process that sent the fetch. A node of the first release does not say.
    pub sender: Option<SenderIdentity>,
    /// Whether the fetch arrived on the inter-broker listener.
    pub is_on_inter_broker_listener: bool,
}

/// The follower behind a fetch, after its claim has been checked against the metadata.
#[derive(Debug, Clone, Copy)]
pub(super) struct FetchingReplica {
    pub node: NodeId,
    /// `None` if the claim is not believed. Every partition of the fetch then gets an error.
    broker_epoch: Option<i64>,
    /// Whether the follower's broker is unfenced under that broker epoch.
    is_unfenced: bool,
}

impl FetchingReplica {
    pub fn verify(claim: &FollowerClaim, view: &PartitionView) -> Self {
        // A higher broker epoch than we know is fine: this broker may not have heard of that registration
        // yet. A lower one is from a process that has been replaced (KIP-903).
        let registration = view.image.brokers.get(&claim.node);
        let is_current = registration.is_some_and(|broker| broker.epoch <= claim.broker_epoch);
        // A broker in a copy of this cluster can have the same node id and the same broker epoch.
        let is_registered = SenderIdentity::is_registered(claim.sender.as_ref(), &view.image);
        let is_believed = is_current && is_registered && claim.is_on_inter_broker_listener;
        let is_unfenced = registration.is_some_and(|it| it.is_unfenced() && it.epoch == claim.broker_epoch);
        Self { node: claim.node, broker_epoch: is_believed.then_some(claim.broker_epoch), is_unfenced }
    }

    pub fn is_believed(self) -> bool {
        self.broker_epoch.is_some()
    }

    /// Tells each partition's leader state how far this follower has come. That may raise the high watermark,
    /// or start an AlterPartition that adds the follower to the ISR.
    pub fn record_progress(self, view: &PartitionView, requested: &[FetchPartition], now: Instant) {
        for request in requested {
            if let Some((partition, progress)) = self.check_progress(view, request) {
                partition.update_follower_fetch_state(request.current_leader_epoch, progress, None, now);
            }
        }
    }

    /// The partition, and how far this follower has come in it. Returns `None` if the request proves nothing.
    pub fn check_progress<'a>(
        self,
        view: &'a PartitionView,
        request: &FetchPartition,
    ) -> Option<(&'a Arc<Partition>, FollowerProgress)> {
        let progress = FollowerProgress {
            node: self.node,
            broker_epoch: self.broker_epoch?,
            is_unfenced: self.is_unfenced,
            log_start_offset: request.log_start_offset,
            log_end_offset: request.fetch_offset,
        };
        let partition = request.find(view).ok()?;
        let is_in_log =
            |it: LogOffsets| (it.local_log_start_offset..=it.log_end_offset).contains(&request.fetch_offset);
        let is_proof = partition.leader_epoch() == Ok(request.current_leader_epoch)
            && partition.log.offsets().is_ok_and(is_in_log)
            && matches!(partition.diverging_epoch(request), Ok(None));
        is_proof.then_some((partition, progress))
    }

    /// Checks that this follower may copy the partition: it names a leader epoch, and is one of the replicas.
    pub fn check_is_replica(
        self,
        view: &PartitionView,
        partition: &Partition,
        request: &FetchPartition,
    ) -> Result<(), ErrorCode> {
        if request.current_leader_epoch <= LeaderEpoch::NONE {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        let state = view.image.partition(&partition.name.topic, request.index);
        let is_replica = self.broker_epoch.is_some()
            && self.node != view.node
            && state.is_some_and(|state| state.replicas.contains(&self.node));
        // The follower may have newer metadata than this broker, and this error makes it try again.
        if is_replica { Ok(()) } else { Err(ErrorCode::UnknownLeaderEpoch) }
    }
}
