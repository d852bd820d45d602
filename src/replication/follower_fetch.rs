//! The leader's half of replication: what a follower's fetch proves, and when it can be believed.
//!
//! A fetch from offset N tells the leader that the follower has every record below N. That can raise the high
//! watermark or bring the follower into the ISR. So it counts only if it comes from the registered process of
//! that broker, in the current leader epoch, with a log that has not diverged from the leader's.

use std::time::Instant;

use super::leadership::FollowerProgress;
use super::{FetchPartition, Partition, PartitionView};
use crate::network::SenderIdentity;
use crate::protocol::ErrorCode;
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
        Self { node: claim.node, broker_epoch: is_believed.then_some(claim.broker_epoch) }
    }

    /// Tells each partition's leader state how far this follower has come. That may raise the high watermark,
    /// or start an AlterPartition that adds the follower to the ISR.
    pub fn record_progress(self, view: &PartitionView, requested: &[FetchPartition], now: Instant) {
        let Self { node, broker_epoch: Some(broker_epoch) } = self else { return };
        let is_unfenced = view.image.unfenced_broker(node).is_some_and(|broker| broker.epoch == broker_epoch);
        for request in requested {
            if let Ok(partition) = request.find(view)
                && partition.leader_epoch() == Ok(request.current_leader_epoch)
                && let Ok(offsets) = partition.log.offsets()
                && (offsets.log_start_offset..=offsets.log_end_offset).contains(&request.fetch_offset)
                && matches!(partition.diverging_epoch(request), Ok(None))
            {
                let progress = FollowerProgress {
                    node,
                    broker_epoch,
                    is_unfenced,
                    log_start_offset: request.log_start_offset,
                    log_end_offset: request.fetch_offset,
                };
                partition.update_follower_fetch_state(request.current_leader_epoch, progress, now);
            }
        }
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
