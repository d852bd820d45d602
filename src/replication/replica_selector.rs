//! The leader's half of fetching from followers (KIP-392): it chooses the preferred read replica for a
//! consumer, as Kafka's `RackAwareReplicaSelector` does.
//!
//! The leader names only a follower that would serve the consumer under the rules of
//! [`follower_reads`](super::follower_reads). Otherwise the two would send the consumer back and forth.

use std::cmp::Reverse;
use std::time::Duration;

use super::{Partition, PartitionView};
use crate::metadata::BrokerRegistration;
use crate::platform::Now;
use crate::types::{ClusterLevel, NodeId, Offset};

/// Where a consumer is, like Kafka's `ClientMetadata`.
#[derive(Debug)]
pub struct ClientLocation {
    /// The consumer's `client.rack`, which is not empty.
    pub rack: String,
    /// The listener that the consumer came in on. It can reach another broker only on that listener.
    pub listener: String,
}

impl ClientLocation {
    /// The follower from which the consumer should read `partition`, which this broker leads. Returns `None`
    /// if the consumer should stay with the leader.
    ///
    /// A follower qualifies if it is in the consumer's rack and in the ISR, has fetched within `max_silence`,
    /// and has `fetch_offset` in its log. Of several, the one that has caught up furthest is chosen.
    pub(super) fn preferred_read_replica(
        &self,
        view: &PartitionView,
        partition: &Partition,
        fetch_offset: Offset,
        max_silence: Duration,
    ) -> Option<NodeId> {
        if view.image.brokers.get(&view.node).is_some_and(|leader| self.shares_rack_with(leader)) {
            return None;
        }
        let level = view.image.cluster_level();
        let now = Now::read().instant;
        let tiered = partition.tiered_log().map(|log| log.start_offset..log.end_offset).unwrap_or_default();
        let mut inner = partition.inner.lock();
        let leadership = inner.leadership().ok()?;
        let candidates = leadership.state.isr.iter().filter_map(|node| {
            view.image.brokers.get(node).filter(|broker| self.can_read_from(broker, level))?;
            let (progress, silence) = leadership.last_fetch_of(*node, now)?;
            let has_offset = (progress.log_start_offset..=progress.log_end_offset).contains(&fetch_offset)
                || tiered.contains(&fetch_offset);
            let rank = (progress.log_end_offset, Reverse(silence), *node);
            (has_offset && silence <= max_silence).then_some(rank)
        });
        candidates.max().map(|(_, _, node)| node)
    }

    fn shares_rack_with(&self, broker: &BrokerRegistration) -> bool {
        broker.process.rack.as_deref() == Some(self.rack.as_str())
    }

    /// Whether `broker` is in the consumer's rack, and can be reached and read as a follower.
    fn can_read_from(&self, broker: &BrokerRegistration, level: ClusterLevel) -> bool {
        // The first release serves only the partitions that it leads. Its brokers register without a release,
        // and a cluster above the first level has none of them.
        let serves_as_follower = broker.process.release.is_some() || level > ClusterLevel::FIRST;
        serves_as_follower
            && self.shares_rack_with(broker)
            && broker.is_unfenced()
            && broker.endpoint(&self.listener).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Address;
    use crate::metadata::{BrokerState, Release};

    #[test]
    fn a_consumer_is_sent_only_to_a_broker_that_it_can_reach_and_that_serves_as_a_follower() {
        let client = ClientLocation { rack: "a".into(), listener: "OUTSIDE".into() };
        let can_read_from = |level: ClusterLevel, change: fn(&mut BrokerRegistration)| {
            let mut broker = BrokerRegistration::imported();
            broker.state = BrokerState::Unfenced;
            broker.process.rack = Some("a".into());
            broker.process.endpoints = vec![("OUTSIDE".into(), Address { host: "host".into(), port: 9092 })];
            broker.process.release = Some(Release::current());
            change(&mut broker);
            client.can_read_from(&broker, level)
        };
        assert!(can_read_from(ClusterLevel::FIRST, |_| {}));
        assert!(!can_read_from(ClusterLevel::FIRST, |broker| broker.process.release = None));
        assert!(can_read_from(ClusterLevel::NEWEST, |broker| broker.process.release = None));
        assert!(!can_read_from(ClusterLevel::NEWEST, |broker| broker.process.rack = None));
        assert!(!can_read_from(ClusterLevel::NEWEST, |broker| broker.state = BrokerState::Fenced));
        assert!(!can_read_from(ClusterLevel::NEWEST, |broker| broker.process.endpoints.clear()));
    }
}
