//! Works out which replica fetcher copies which of this broker's follower replicas, as the difference between
//! two partition views. Only the replicas that have changed are looked at, unless they are very many, or a
//! broker or a throttle has changed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::fetch_wire::TopicIdAndIndex;
use super::partition_view::HostedTopic;
use super::{Partition, PartitionView};
use crate::config::{Address, Durability, InternalTopic, ThrottleSide};
use crate::types::{ClusterLevel, Id, LeaderEpoch, NodeId, TopicName};

/// Identifies one fetcher.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FetcherId {
    pub leader: NodeId,
    /// Whether a partition must be synced to disk before each fetch, because the leader counts the records
    /// below the fetch offset as durable.
    pub syncs_before_fetch: bool,
    /// The follower's throttle on this fetcher's partitions, in bytes a second.
    pub throttle_rate: Option<u64>,
}

/// How this broker fetches from one leader. When any of it changes, that leader gets new fetchers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct LeaderRoute {
    pub cluster_id: Id,
    /// The leader's inter-broker address.
    pub address: Address,
    /// A leader that has registered again will never respond to a request to its earlier process.
    leader_broker_epoch: i64,
    /// This broker's own broker epoch, which each fetch carries (KIP-903).
    pub broker_epoch: i64,
    /// False at cluster level 1, at which the leader may know only Kafka's Fetch.
    pub uses_session: bool,
}

/// The route to each unfenced broker but this one.
pub(super) type LeaderRoutes = BTreeMap<NodeId, LeaderRoute>;

/// A change to one fetcher's partitions. A partition that has a new leader epoch or a new log is in both
/// lists.
#[derive(Debug, Default)]
pub(super) struct AssignmentChange {
    pub removed: Vec<TopicIdAndIndex>,
    /// Each partition, with the leader epoch in which it is followed.
    pub added: Vec<(Arc<Partition>, LeaderEpoch)>,
    /// The partitions whose positions have changed by themselves, and are to be sent again.
    pub moved: Vec<TopicIdAndIndex>,
}

type AssignmentChanges = BTreeMap<FetcherId, AssignmentChange>;

/// A view, with the leaders that are followed in it.
#[derive(Clone, Copy)]
pub(super) struct Assignment<'a> {
    pub view: &'a PartitionView,
    pub routes: &'a LeaderRoutes,
}

/// How one replica is followed.
struct AssignedReplica<'a> {
    fetcher: FetcherId,
    partition: &'a Arc<Partition>,
    leader_epoch: LeaderEpoch,
}

pub(super) fn leader_routes(view: &PartitionView) -> LeaderRoutes {
    let image = &view.image;
    let uses_session = image.cluster_level() >= ClusterLevel::FETCH_SESSIONS;
    #[cfg(test)]
    let uses_session = uses_session && !crate::platform::sim::fetches_without_sessions();
    let others = image.brokers.iter().filter(|(node, _)| **node != view.node);
    let routes = others.filter_map(|(node, registration)| {
        let route = LeaderRoute {
            cluster_id: image.cluster_id,
            address: image.inter_broker_route(view.node, *node)?.clone(),
            leader_broker_epoch: registration.epoch,
            broker_epoch: view.broker_epoch?,
            uses_session,
        };
        Some((*node, route))
    });
    routes.collect()
}

impl<'a> Assignment<'a> {
    /// What each fetcher must change to get from `old` to this assignment.
    pub fn changes_since(self, old: Assignment<'_>) -> AssignmentChanges {
        let mut changes = AssignmentChanges::new();
        if self.routes.is_empty() && old.routes.is_empty() {
            return changes;
        }
        let may_affect_all = self.routes != old.routes
            || self.view.throttle_rates != old.view.throttle_rates
            || self.view.reassignment_rate != old.view.reassignment_rate;
        match self.view.replica_changes.since(&old.view.replica_changes).filter(|_| !may_affect_all) {
            Some(replicas) => {
                for (topic, index) in replicas {
                    self.compare(old, &topic, index..index + 1, &mut changes);
                }
            }
            None => {
                let topics = &self.view.image.topics;
                let deleted = old.view.image.topics.keys().filter(|name| !topics.contains_key(*name));
                for topic in topics.keys().chain(deleted) {
                    self.compare(old, topic, 0..usize::MAX, &mut changes);
                }
            }
        }
        changes
    }

    /// Adds to `changes` the differences in those of the topic's partitions `indexes` that exist.
    fn compare(
        self,
        old: Assignment<'_>,
        topic: &TopicName,
        indexes: Range<usize>,
        changes: &mut AssignmentChanges,
    ) {
        let old_topic = old.view.topics.get(topic);
        let new_topic = self.view.topics.get(topic);
        let count =
            old_topic.map_or(0, |it| it.partitions.len()).max(new_topic.map_or(0, |it| it.partitions.len()));
        for index in indexes.start..indexes.end.min(count) {
            let before = old_topic.and_then(|hosted| old.followed_replica(hosted, index));
            let after = new_topic.and_then(|hosted| self.followed_replica(hosted, index));
            if let (Some(before), Some(after)) = (&before, &after)
                && before.fetcher == after.fetcher
                && before.leader_epoch == after.leader_epoch
                && Arc::ptr_eq(before.partition, after.partition)
            {
                continue;
            }
            if let Some(AssignedReplica { fetcher, partition, .. }) = before {
                changes
                    .entry(fetcher)
                    .or_default()
                    .removed
                    .push((partition.topic_id, partition.name.partition));
            }
            if let Some(AssignedReplica { fetcher, partition, leader_epoch }) = after {
                changes.entry(fetcher).or_default().added.push((partition.clone(), leader_epoch));
            }
        }
    }

    /// Returns `None` unless this broker follows the partition, its log is open, and there is a route to its
    /// leader.
    fn followed_replica(self, hosted: &'a HostedTopic, index: usize) -> Option<AssignedReplica<'a>> {
        let Self { view, routes } = self;
        let replica = hosted.replica(index)?;
        let leader = replica.state.leader;
        let is_followed = routes.contains_key(&leader) && replica.state.replicas.contains(&view.node);
        let partition = replica.partition.filter(|_| is_followed)?;
        let syncs_before_fetch = hosted.config.durability == Durability::Fsync
            || InternalTopic::named(&hosted.topic.name).is_some_and(|topic| topic.always_syncs);
        let throttle_rate = view.throttle_rate(ThrottleSide::Follower, partition, view.node);
        let fetcher = FetcherId { leader, syncs_before_fetch, throttle_rate };
        Some(AssignedReplica { fetcher, partition, leader_epoch: replica.state.leader_epoch })
    }
}
