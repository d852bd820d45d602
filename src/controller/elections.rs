//! Who leads a partition, and who is in sync.
//!
//! Whoever leaves the in-sync replicas stays on record as having held every committed record, until the leader
//! releases it. A leader is taken, in this order, from the in-sync replicas, from those that left and have not
//! crashed since, and from those that have. Any of the last may have lost its end, so all of them must be back
//! and have said how much they hold (KIP-966).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Decider;
use crate::metadata::{PartitionState, Record, Resource, Topic};
use crate::protocol::{ErrorCode, message};
use crate::replication::Proposal;
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId};

message! {
    /// What a broker says of its replicas with each heartbeat.
    #[derive(PartialEq, Eq, Default)]
    pub struct Report {
        /// Those whose logs are out of service.
        pub offline: BTreeSet<(TopicId, i32)>,
        /// Those of them that are to be copied again, once this leader epoch is over.
        pub damaged: BTreeMap<(TopicId, i32), LeaderEpoch>,
        /// Those that have no leader.
        pub ends: BTreeMap<(TopicId, i32), LogEnd>,
    }

    #[derive(Copy, PartialEq, Eq)]
    pub struct LogEnd {
        /// The partition's. No log changes for as long as this epoch has no leader.
        pub leader_epoch: LeaderEpoch,
        pub last_epoch: LeaderEpoch,
        pub end: Offset,
    }
}

/// The latest from each broker, with the broker epoch that it came under.
pub(super) type Reports = BTreeMap<NodeId, (i64, Arc<Report>)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Election {
    Preferred,
    Unclean,
}

pub(super) fn remove(nodes: &mut Vec<NodeId>, node: NodeId) -> bool {
    nodes.extract_if(.., |it| *it == node).count() > 0
}

fn is_leaderless(state: &PartitionState) -> bool {
    state.leader == NodeId::NONE
}

fn partitions_where(
    topic: &Topic,
    concerns: impl Fn(&PartitionState) -> bool,
) -> impl Iterator<Item = (TopicId, i32)> {
    (0..).zip(&topic.partitions).filter(move |(_, state)| concerns(state)).map(|(index, _)| (topic.id, index))
}

impl PartitionState {
    /// Takes a replica out of the in-sync ones. Unless `is_intact`, it may have lost records.
    pub(super) fn leave(&mut self, node: NodeId, is_intact: bool) {
        #[cfg(test)]
        let is_intact =
            is_intact || crate::platform::sim::has(crate::platform::sim::Bug::TrustUncleanReplicas);
        if remove(&mut self.in_sync, node) || (!is_intact && remove(&mut self.eligible, node)) {
            if is_intact { &mut self.eligible } else { &mut self.unsure }.push(node);
        }
        if self.leader == node {
            self.leader = NodeId::NONE;
        }
    }

    /// For a replica whose disk is gone. The only one stays unsure, and so leads again with nothing.
    pub(super) fn forget(&mut self, node: NodeId) {
        self.leave(node, false);
        if self.has_other_than(node) {
            remove(&mut self.unsure, node);
        }
    }

    fn join(&mut self, node: NodeId) {
        remove(&mut self.eligible, node);
        remove(&mut self.unsure, node);
        if !self.in_sync.contains(&node) {
            self.in_sync.push(node);
        }
    }

    fn release(&mut self) {
        self.eligible.clear();
        self.unsure.clear();
    }

    fn crown(&mut self, node: NodeId) {
        self.join(node);
        self.leader = node;
        // It was moved away, and those that took over have all failed.
        if !self.replicas.contains(&node) {
            self.replicas.push(node);
            self.removing.push(node);
        }
    }
}

impl Decider<'_> {
    /// Lets `change` edit a partition, finds it a leader if it has none, and records the result if it differs.
    ///
    /// The partition must exist. It is named by id, because while anyone holds its topic, each record copies all of that.
    pub(super) fn change_partition<T>(
        &mut self,
        topic_id: TopicId,
        index: i32,
        change: impl FnOnce(&Self, &mut PartitionState) -> T,
    ) -> T {
        let topic = self.image.topic_by_id(topic_id).expect("the caller has found the partition");
        let old = topic.partitions[index as usize].clone();
        let mut state = old.clone();
        let answer = change(self, &mut state);
        if state.leader == NodeId::NONE {
            self.elect(topic, index, &mut state);
        }
        state.finish_move_if_caught_up();
        if state != old {
            let has_lost_replica = old.replicas.iter().any(|node| !state.replicas.contains(node));
            let next_epoch = old.leader_epoch.0 + i32::from(state.leader != old.leader || has_lost_replica);
            state.leader_epoch.0 = state.leader_epoch.0.max(next_epoch);
            state.partition_epoch = old.partition_epoch + 1;
            tracing::debug!("{}-{index} is to be {state}", topic.name);
            self.record(Record::Partition { topic_id, index, state });
        }
        answer
    }

    pub(super) fn change_partitions(
        &mut self,
        concerns: impl Fn(&PartitionState) -> bool,
        change: impl Fn(&Self, &mut PartitionState),
    ) {
        let concerned: Vec<_> =
            self.image.topics.values().flat_map(|topic| partitions_where(topic, &concerns)).collect();
        for (topic_id, index) in concerned {
            self.change_partition(topic_id, index, &change);
        }
    }

    pub(super) fn elect_where_leaderless(&mut self) {
        self.change_partitions(is_leaderless, |_, _| {});
    }

    pub(super) fn elect_where_leaderless_in(&mut self, topic: &str) {
        let leaderless: Vec<_> = partitions_where(&self.image.topics[topic], is_leaderless).collect();
        for (topic_id, index) in leaderless {
            self.change_partition(topic_id, index, |_, _| {});
        }
    }

    pub(super) fn has_partition(&self, topic_id: TopicId, index: i32) -> bool {
        self.image.topic_by_id(topic_id).is_some_and(|it| (0..it.partitions.len() as i32).contains(&index))
    }

    pub(super) fn prefer_first_replicas(&mut self) {
        let can_move = |state: &PartitionState| {
            state.leader != state.replicas[0] && state.in_sync.contains(&state.replicas[0])
        };
        self.change_partitions(can_move, |_, state| state.leader = state.replicas[0]);
    }

    fn elect(&self, topic: &Topic, index: i32, state: &mut PartitionState) {
        let first_of = |nodes: &[NodeId]| {
            let mut preferred = state.replicas.iter().chain(nodes).copied();
            preferred.find(|node| nodes.contains(node) && self.can_lead(*node, topic, index))
        };
        let all_are_back = || {
            let has_reported = |node: &NodeId| self.log_end(*node, topic, index, state).is_some();
            state.eligible.is_empty() && (state.unsure.len() == 1 || state.unsure.iter().all(has_reported))
        };
        let longest = || all_are_back().then(|| self.longest(&state.unsure, topic, index, state))?;
        if let Some(leader) = first_of(&state.in_sync).or_else(|| first_of(&state.eligible)).or_else(longest)
        {
            return state.crown(leader);
        }
        let own = self.image.config(&Resource::Topic(topic.name.clone()));
        if state.replicas.iter().any(|node| self.can_lead(*node, topic, index))
            && self.image.layers(self.config).topic(own).unclean_election
        {
            self.elect_uncleanly(topic, index, state);
        }
    }

    fn elect_uncleanly(&self, topic: &Topic, index: i32, state: &mut PartitionState) {
        let longest = |nodes| self.longest(nodes, topic, index, state);
        if let Some(leader) = longest(&state.unsure).or_else(|| longest(&state.replicas)) {
            tracing::warn!(
                "broker {leader} is elected uncleanly for {}-{index}, which may lose records",
                topic.name
            );
            state.release();
            state.crown(leader);
        }
    }

    fn can_lead(&self, node: NodeId, topic: &Topic, index: i32) -> bool {
        self.image.active_broker(node).is_some()
            && self.report(node).is_none_or(|it| !it.offline.contains(&(topic.id, index)))
    }

    /// Of those that can lead, the first with the latest epoch and the most records, as far as that is known.
    fn longest(&self, nodes: &[NodeId], topic: &Topic, index: i32, state: &PartitionState) -> Option<NodeId> {
        let candidates = nodes.iter().copied().filter(|node| self.can_lead(*node, topic, index));
        let log_end = |node: NodeId| self.log_end(node, topic, index, state);
        // A log whose records were all deleted has no epoch, and all below its end was committed.
        let emptied = candidates.clone().filter_map(log_end).filter(|it| it.last_epoch == LeaderEpoch::NONE);
        let committed = emptied.map(|it| it.end).max();
        candidates.max_by_key(|node| {
            let preference =
                std::cmp::Reverse(state.replicas.iter().position(|it| it == node).unwrap_or(usize::MAX));
            (log_end(*node).map(|it| (Some(it.end) >= committed, it.last_epoch, it.end)), preference)
        })
    }

    fn log_end(&self, node: NodeId, topic: &Topic, index: i32, state: &PartitionState) -> Option<LogEnd> {
        self.report(node)?
            .ends
            .get(&(topic.id, index))
            .copied()
            .filter(|end| end.leader_epoch == state.leader_epoch)
    }

    fn report(&self, node: NodeId) -> Option<&Report> {
        let (epoch, report) = self.reports.get(&node)?;
        (self.image.active_broker(node)?.epoch == *epoch).then_some(report)
    }

    /// ElectLeaders, for one partition.
    pub fn hold_election(&mut self, topic: &str, index: i32, election: Election) -> Result<(), ErrorCode> {
        let topic_id = self.image.topic_with(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)?.id;
        self.change_partition(topic_id, index, |decider, state| {
            let preferred = state.replicas[0];
            match election {
                Election::Preferred if state.leader == preferred => return Err(ErrorCode::ElectionNotNeeded),
                Election::Preferred if state.in_sync.contains(&preferred) => state.leader = preferred,
                Election::Preferred => return Err(ErrorCode::PreferredLeaderNotAvailable),
                Election::Unclean if state.leader != NodeId::NONE => {
                    return Err(ErrorCode::ElectionNotNeeded);
                }
                Election::Unclean => decider.elect_uncleanly(&decider.image.topics[topic], index, state),
            }
            if state.leader == NodeId::NONE { Err(ErrorCode::EligibleLeadersNotAvailable) } else { Ok(()) }
        })
    }

    /// Decides on a leader's proposal. If it was current, the partition epoch rises either way.
    pub(super) fn alter_in_sync(
        &mut self,
        leader: NodeId,
        (topic_id, index): (TopicId, i32),
        proposal: &Proposal,
    ) -> Result<(), ErrorCode> {
        if !self.has_partition(topic_id, index) {
            return Err(ErrorCode::UnknownTopicId);
        }
        self.change_partition(topic_id, index, |decider, state| {
            if (state.leader, state.leader_epoch) != (leader, proposal.leader_epoch) {
                return Err(ErrorCode::FencedLeaderEpoch);
            }
            if state.partition_epoch != proposal.partition_epoch {
                return Err(ErrorCode::InvalidUpdateVersion);
            }
            state.partition_epoch += 1;
            // One that has restarted since it caught up may have lost what it had (KIP-903).
            let is_eligible = |(node, epoch): &(NodeId, i64)| {
                state.replicas.contains(node)
                    && decider.image.active_broker(*node).is_some_and(|it| it.epoch == *epoch)
            };
            if !proposal.joining.iter().all(is_eligible) || proposal.leaving.contains(&leader) {
                return Err(ErrorCode::IneligibleReplica);
            }
            proposal.joining.iter().for_each(|(node, _)| state.join(*node));
            proposal.leaving.iter().for_each(|node| state.leave(*node, true));
            if proposal.releases {
                state.release();
            }
            Ok(())
        })
    }
}
