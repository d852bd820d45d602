//! The follower's half of fetching from followers (KIP-392): when a replica that does not lead may serve a
//! consumer.
//!
//! A follower serves only the records below its own high watermark. It learns that offset from the leader,
//! and only in a response that has found the two logs to agree, so it never serves a record that a clean
//! election could make it truncate.
//!
//! Kafka's followers serve in any state, so a consumer can stay for minutes with one that gets no new
//! records. Here a follower refuses unless it is in the ISR and hears from both its leader and the
//! controller. The consumer then goes back to the leader.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use super::{ClientLocation, FetchPartition, LeaderLinks, Partition, PartitionView};
use crate::protocol::ErrorCode;
use crate::storage::LogResult;
use crate::types::{LeaderEpoch, NodeId, Offset};

/// The terms on which one consumer's fetch may be served by a follower, or be sent on to one.
#[derive(Debug, Clone)]
pub struct FollowerReads {
    /// Whether this broker has heard from the controller within a broker session, and its disk responds. If
    /// not, the ISRs that it knows may be out of date, and it neither serves as a follower nor names one.
    pub has_current_metadata: bool,
    /// `None` unless the consumer has a rack and `replica.selector.class` asks to read from followers.
    pub client: Option<Arc<ClientLocation>>,
}

/// Applies [`FollowerReads`] to the partitions of one fetch, at one moment.
pub(super) struct FollowerReadCheck<'a> {
    terms: &'a FollowerReads,
    view: &'a PartitionView,
    leader_links: &'a LeaderLinks,
    /// For how long a leader and a follower may not hear from each other, and still count as in touch.
    max_silence: Duration,
    /// Looked up only if the fetch has a partition that this broker follows.
    leaders_in_touch: OnceCell<Vec<NodeId>>,
}

impl<'a> FollowerReadCheck<'a> {
    /// `fetch_wait` is `replica.fetch.wait.max.ms`, which is the time between an idle follower's fetches.
    pub fn new(
        terms: &'a FollowerReads,
        view: &'a PartitionView,
        leader_links: &'a LeaderLinks,
        fetch_wait: Duration,
    ) -> Self {
        let max_silence = fetch_wait + Duration::from_secs(2);
        Self { terms, view, leader_links, max_silence, leaders_in_touch: OnceCell::new() }
    }

    /// Whether a leader may have sent the consumer here because of its rack.
    pub fn has_rack(&self) -> bool {
        self.terms.client.is_some()
    }

    /// Checks that this broker, which does not lead `partition`, may serve it.
    pub fn check_follower(&self, partition: &Partition, request: &FetchPartition) -> Result<(), ErrorCode> {
        let state = self.view.image.partition(&partition.name.topic, request.index);
        let leaders = self.leaders_in_touch.get_or_init(|| self.leader_links.heard_within(self.max_silence));
        // The replica takes its next role before the view that shows it is published, so compare the epochs.
        let is_in_sync = state.is_some_and(|state| {
            state.isr.contains(&self.view.node)
                && leaders.contains(&state.leader)
                && partition.inner.lock().role_epoch() == Some(state.leader_epoch)
        });
        // This check comes first, because a Java consumer stays with a replica after UNKNOWN_LEADER_EPOCH.
        if !is_in_sync || !self.terms.has_current_metadata {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        partition.check_replica_epoch(request.current_leader_epoch).map(drop)
    }

    /// The follower to which this broker, which leads `partition`, sends the consumer.
    pub fn preferred_follower(&self, partition: &Partition, request: &FetchPartition) -> Option<NodeId> {
        let client = self.terms.client.as_ref().filter(|_| self.terms.has_current_metadata)?;
        client.preferred_read_replica(self.view, partition, request.fetch_offset, self.max_silence)
    }

    /// The leader, if the consumer may have been sent to this broker and `code` says that it cannot be served
    /// here. The response names it as the preferred read replica, because franz-go does not leave a follower
    /// for the error alone.
    pub fn leader_to_return_to(&self, request: &FetchPartition, code: ErrorCode) -> Option<NodeId> {
        let is_refusal = matches!(code, ErrorCode::NotLeaderOrFollower | ErrorCode::KafkaStorageError);
        if !is_refusal || self.terms.client.is_none() {
            return None;
        }
        let leader = self.view.leader(request.topic_name(self.view)?, request.index)?;
        (leader != self.view.node).then_some(leader)
    }
}

impl Partition {
    /// Like [`Self::check_leader_epoch`], for a request that a follower may serve too.
    pub fn check_replica_epoch(&self, requested: LeaderEpoch) -> Result<LeaderEpoch, ErrorCode> {
        let current = self.inner.lock().role_epoch().ok_or(ErrorCode::NotLeaderOrFollower)?;
        match requested.cmp(&current) {
            Ordering::Less if requested > LeaderEpoch::NONE => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(current),
        }
    }

    /// Raises this follower's high watermark towards the leader's, and wakes the consumers that wait here if
    /// it has risen. Returns the follower's high watermark.
    pub(super) fn follow_high_watermark(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<Offset> {
        let before = self.log.offsets()?.high_watermark;
        let high_watermark = self.log.follow_high_watermark(epoch, offset)?;
        if high_watermark > before {
            self.inner.lock().purgatory.wake_consumers();
        }
        Ok(high_watermark)
    }
}
