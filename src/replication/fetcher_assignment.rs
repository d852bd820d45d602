//! Works out which replica fetcher copies which of this broker's follower replicas, as the difference between
//! two partition views. Only the topics that differ are looked into, unless a broker or a throttle has
//! changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fetch_wire::TopicIdAndIndex;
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
}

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
    let uses_session = image.cluster_level() >= ClusterLevel::STAMPS;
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
    pub fn changes_since(self, old: Assignment<'_>) -> BTreeMap<FetcherId, AssignmentChange> {
        let mut changes = BTreeMap::<FetcherId, AssignmentChange>::new();
        for topic in self.topics_to_compare(old) {
            let mut before: BTreeMap<_, _> = old.followed_replicas(&topic).into_iter().collect();
            for (key, replica) in self.followed_replicas(&topic) {
                let is_unchanged = before.get(&key).is_some_and(|before| {
                    before.fetcher == replica.fetcher
                        && before.leader_epoch == replica.leader_epoch
                        && Arc::ptr_eq(before.partition, replica.partition)
                });
                if is_unchanged {
                    before.remove(&key);
                } else {
                    let added = (replica.partition.clone(), replica.leader_epoch);
                    changes.entry(replica.fetcher).or_default().added.push(added);
                }
            }
            for (key, replica) in before {
                changes.entry(replica.fetcher).or_default().removed.push(key);
            }
        }
        changes
    }

    /// The topics that may be followed otherwise than in `old`.
    fn topics_to_compare(self, old: Assignment<'_>) -> BTreeSet<TopicName> {
        let affects_all = self.routes != old.routes
            || self.view.throttle_rates != old.view.throttle_rates
            || self.view.reassignment_rate != old.view.reassignment_rate;
        let is_unchanged = self.view.fetcher_assignment_version == old.view.fetcher_assignment_version;
        if !affects_all && (is_unchanged || self.routes.is_empty()) {
            return BTreeSet::new();
        }
        let differing = self.view.topics.iter().filter(|(name, hosted)| {
            affects_all || old.view.topics.get(*name).is_none_or(|before| !Arc::ptr_eq(before, hosted))
        });
        let mut topics: BTreeSet<_> = differing.map(|(name, _)| name.clone()).collect();
        // This adds the topics that have been deleted.
        topics.append(&mut self.view.image.changed_topics(&old.view.image));
        topics
    }

    /// The replicas of `topic` that this broker follows. A replica is left out if its log is not open, or if
    /// there is no route to its leader.
    fn followed_replicas(self, topic: &TopicName) -> Vec<(TopicIdAndIndex, AssignedReplica<'a>)> {
        let Self { view, routes } = self;
        let Some(hosted) = view.topics.get(topic) else { return Vec::new() };
        let syncs_before_fetch = hosted.config.durability == Durability::Fsync
            || InternalTopic::named(topic).is_some_and(|topic| topic.always_syncs);
        let followed = hosted.replicas().filter_map(|replica| {
            let leader = replica.state.leader;
            let is_followed = routes.contains_key(&leader) && replica.state.replicas.contains(&view.node);
            let partition = replica.partition.filter(|_| is_followed)?;
            let throttle_rate = view.throttle_rate(ThrottleSide::Follower, partition, view.node);
            let fetcher = FetcherId { leader, syncs_before_fetch, throttle_rate };
            let assigned = AssignedReplica { fetcher, partition, leader_epoch: replica.state.leader_epoch };
            Some(((replica.topic.id, replica.index), assigned))
        });
        followed.collect()
    }
}
