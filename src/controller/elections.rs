//! Leader election, and changes to the ISR, the ELR and the last known ELR (KIP-966). Kafka makes these
//! decisions in `PartitionChangeBuilder`.
//!
//! A replica that leaves the ISR enters the ELR, or the last known ELR if it may have lost records. It stays
//! there, and the high watermark stands still, until the leader releases it with AlterPartition. So the three
//! lists name exactly the replicas that are known to have held every committed record.
//!
//! A partition without a leader gets the first of these that is unfenced and whose log is online:
//!
//! 1. A member of the ISR, in the order of the assignment, but a drained node last.
//! 2. A member of the ELR, in the same order.
//! 3. If the ELR is empty, the member of the last known ELR with the longest log. Any of them may have lost
//!    the end of its log, so all of them must first be back and have reported their log end offsets. A sole
//!    member need not report.
//! 4. By an unclean election, if `unclean.leader.election.enable` is set: the available replica with the
//!    longest log. This can lose committed records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Decider;
use crate::metadata::{ConfigResource, MetadataRecord, PartitionState, TopicImage};
use crate::protocol::{ErrorCode, message};
use crate::replication::IsrChange;
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId};

message! {
    /// What a broker says about its replicas in each heartbeat, by topic id and partition index. It is empty
    /// while all is well. A partition that no other broker hosts is listed only while its log is reopened.
    #[derive(PartialEq, Eq, Default)]
    pub struct ReplicaReport {
        /// The replicas whose logs are out of service.
        pub offline: BTreeSet<(TopicId, i32)>,
        /// The offline replicas that are damaged, each with the last leader epoch in which it took part. The
        /// broker replaces such a log only in a later leader epoch, which the controller therefore begins.
        pub damaged: BTreeMap<(TopicId, i32), LeaderEpoch>,
        /// Where the logs of the broker's leaderless partitions end, so that the controller can elect the
        /// longest.
        pub log_ends: BTreeMap<(TopicId, i32), ReplicaLogEnd>,
    } + tagged {
        /// The offline replicas whose disk works again, each with the last leader epoch in which it took part.
        /// The broker opens such a log again only in a later leader epoch, which the controller therefore
        /// begins.
        0 => pub reopening: BTreeMap<(TopicId, i32), LeaderEpoch>,
        /// The offline replicas whose directory has been given up. The broker begins such a log again only once the
        /// controller has forgotten the replica.
        1 => pub lost: BTreeSet<(TopicId, i32)>,
        /// Whether all of the broker's log directories are cordoned, so that it is to get no new replica (KIP-1066).
        2 => pub is_cordoned: bool,
    }

    /// The end of one replica's log, while its partition has no leader.
    #[derive(Copy, PartialEq, Eq)]
    pub struct ReplicaLogEnd {
        /// The partition's leader epoch when the broker looked. No log changes in an epoch that has no
        /// leader, so the report holds for as long as this epoch lasts.
        pub leader_epoch: LeaderEpoch,
        /// The leader epoch of the log's last records, or `NONE` if the log is empty.
        pub last_epoch: LeaderEpoch,
        pub log_end_offset: Offset,
    }
}

impl ReplicaReport {
    /// Whether it lists no replica.
    pub fn is_all_well(&self) -> bool {
        *self == Self { is_cordoned: self.is_cordoned, ..Self::default() }
    }
}

/// The latest report from each broker, with the broker epoch under which it came.
pub(super) type ReplicaReports = BTreeMap<NodeId, (i64, Arc<ReplicaReport>)>;

/// The kind of election that an ElectLeaders request asks for (KIP-460).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ElectionType {
    Preferred,
    Unclean,
}

fn is_leaderless(state: &PartitionState) -> bool {
    state.leader == NodeId::NONE
}

/// The topic id and the index of each partition of `topic` for which `is_affected` is true.
pub(super) fn partitions_where(
    topic: &TopicImage,
    is_affected: impl Fn(&PartitionState) -> bool,
) -> impl Iterator<Item = (TopicId, i32)> {
    (0..)
        .zip(&topic.partitions)
        .filter(move |(_, state)| is_affected(state))
        .map(|(index, _)| (topic.id, index))
}

impl PartitionState {
    /// Moves `node` from the ISR to the ELR. If `node` was the leader, the partition is left without one.
    ///
    /// `is_intact` says that the replica still has all that it had. If that is false, `node` goes to the last
    /// known ELR instead, from the ISR or from the ELR.
    pub(super) fn remove_from_isr(&mut self, node: NodeId, is_intact: bool) {
        #[cfg(test)]
        let is_intact =
            is_intact || crate::platform::sim::is_planted(crate::platform::sim::Bug::TrustUncleanReplicas);
        if self.isr.remove(node) || (!is_intact && self.elr.remove(node)) {
            if is_intact { &mut self.elr } else { &mut self.last_known_elr }.push(node);
        }
        if self.leader == node {
            self.leader = NodeId::NONE;
        }
    }

    /// Takes a replica whose disk is gone out of the ISR, the ELR and the last known ELR. It stays assigned.
    /// If no other broker hosts the partition, the replica is kept in the last known ELR, so that it leads
    /// again with an empty log.
    pub(super) fn forget_replica(&mut self, node: NodeId) {
        self.remove_from_isr(node, false);
        if self.is_hosted_by_other_than(node) {
            self.last_known_elr.remove(node);
        }
    }

    /// Adds `node` to the ISR, and takes it out of the ELR and the last known ELR.
    fn add_to_isr(&mut self, node: NodeId) {
        self.elr.remove(node);
        self.last_known_elr.remove(node);
        if !self.isr.contains(&node) {
            self.isr.push(node);
        }
    }

    /// Clears the ELR and the last known ELR. Their members can no longer be elected cleanly, and so the high
    /// watermark may advance without them.
    fn release_elr(&mut self) {
        self.elr.clear();
        self.last_known_elr.clear();
    }

    /// Makes `node` the leader and a member of the ISR.
    fn assign_leader(&mut self, node: NodeId) {
        self.add_to_isr(node);
        self.leader = node;
        // A reassignment removed this replica, and the replicas that took over have all failed. Assign it
        // again as a removing replica, so that the reassignment completes once more when they are back.
        if !self.replicas.contains(&node) {
            self.replicas.push(node);
            self.removing_replicas.push(node);
        }
    }
}

impl Decider<'_> {
    /// Lets `change` edit a partition's state, elects a leader if there is none, completes a reassignment
    /// that is ready, and adds a record if the state differs. Every change to an existing partition goes
    /// through here.
    ///
    /// Any difference raises the partition epoch. A change of leader, or the removal of a replica, raises the
    /// leader epoch too. The edit is kept even if `change` returns an error.
    ///
    /// The partition must exist. It is named by topic id, and callers should not hold the topic's `Arc`:
    /// while they do, replaying a record copies the topic's list of chunks each time.
    pub(super) fn change_partition<T>(
        &mut self,
        topic_id: TopicId,
        index: i32,
        change: impl FnOnce(&Self, &mut PartitionState) -> T,
    ) -> T {
        let topic = self.image.topic_by_id(topic_id).expect("the caller has found the partition");
        let old = topic.partitions[index as usize].clone();
        let mut state = old.clone();
        let result = change(self, &mut state);
        if state.leader == NodeId::NONE {
            self.elect_leader(topic, index, &mut state);
        }
        state.maybe_complete_reassignment();
        if state != old {
            let has_lost_replica = old.replicas.iter().any(|node| !state.replicas.contains(node));
            // `change` may have raised the leader epoch already, for a damaged replica.
            let next_epoch = old.leader_epoch.0 + i32::from(state.leader != old.leader || has_lost_replica);
            state.leader_epoch.0 = state.leader_epoch.0.max(next_epoch);
            state.partition_epoch = old.partition_epoch + 1;
            tracing::debug!("{}-{index} is to be {state}", topic.name);
            self.add_record(MetadataRecord::Partition { topic_id, index, state });
        }
        result
    }

    /// Calls [`Self::change_partition`] for every partition of the cluster for which `is_affected` is true.
    pub(super) fn change_partitions(
        &mut self,
        is_affected: impl Fn(&PartitionState) -> bool,
        change: impl Fn(&Self, &mut PartitionState),
    ) {
        let affected: Vec<_> =
            self.image.topics.values().flat_map(|topic| partitions_where(topic, &is_affected)).collect();
        for (topic_id, index) in affected {
            self.change_partition(topic_id, index, &change);
        }
    }

    /// Tries a leader election for every partition that has no leader.
    pub(super) fn elect_where_leaderless(&mut self) {
        self.change_partitions(is_leaderless, |_, _| {});
    }

    /// Tries a leader election for each partition of `topic` that has no leader. The topic must exist.
    pub(super) fn elect_where_leaderless_in(&mut self, topic: &str) {
        let leaderless: Vec<_> = partitions_where(&self.image.topics[topic], is_leaderless).collect();
        for (topic_id, index) in leaderless {
            self.change_partition(topic_id, index, |_, _| {});
        }
    }

    pub(super) fn has_partition(&self, topic_id: TopicId, index: i32) -> bool {
        self.image.topic_by_id(topic_id).is_some_and(|it| (0..it.partitions.len() as i32).contains(&index))
    }

    /// Elects a leader for a partition that has none, in the order that the module's comment gives. Leaves
    /// `state` as it is if no replica qualifies.
    fn elect_leader(&self, topic: &TopicImage, index: i32, state: &mut PartitionState) {
        let first_of = |nodes: &[NodeId]| {
            let in_order = state.replicas.iter().chain(nodes).copied();
            let able = in_order.filter(|node| nodes.contains(node) && self.can_lead(*node, topic, index));
            able.min_by_key(|node| self.topology.drained.contains(node))
        };
        let all_are_back = || {
            let has_reported = |node: &NodeId| self.reported_log_end(*node, topic, index, state).is_some();
            state.elr.is_empty()
                && (state.last_known_elr.len() == 1 || state.last_known_elr.iter().all(has_reported))
        };
        let longest = || {
            all_are_back()
                .then(|| self.replica_with_longest_log(&state.last_known_elr, topic, index, state))?
        };
        if let Some(leader) = first_of(&state.isr).or_else(|| first_of(&state.elr)).or_else(longest) {
            return state.assign_leader(leader);
        }
        let topic_configs = self.image.config(&ConfigResource::Topic(topic.name.clone()));
        if state.replicas.iter().any(|node| self.can_lead(*node, topic, index))
            && self.image.config_layers(self.config).allows_unclean_election(topic_configs)
        {
            self.elect_unclean_leader(topic, index, state);
        }
    }

    /// Unclean leader election: elects the longest available log in the last known ELR, or failing that among
    /// all replicas. The new leader may lack committed records, so the ELR and the last known ELR are
    /// cleared.
    fn elect_unclean_leader(&self, topic: &TopicImage, index: i32, state: &mut PartitionState) {
        let longest = |nodes: &[NodeId]| self.replica_with_longest_log(nodes, topic, index, state);
        if let Some(leader) = longest(&state.last_known_elr).or_else(|| longest(&state.replicas)) {
            tracing::warn!(
                "broker {leader} is elected uncleanly for {}-{index}, which may lose records",
                topic.name
            );
            state.release_elr();
            state.assign_leader(leader);
        }
    }

    /// Whether `node` is unfenced, and has not reported its log of this partition as offline.
    fn can_lead(&self, node: NodeId, topic: &TopicImage, index: i32) -> bool {
        self.image.unfenced_broker(node).is_some()
            && self.current_report(node).is_none_or(|it| !it.offline.contains(&(topic.id, index)))
    }

    /// Of the `nodes` that can lead, returns the one whose log has the latest leader epoch, and then the
    /// highest log end offset. A replica that has not reported ranks last, and the order of the assignment
    /// breaks ties.
    fn replica_with_longest_log(
        &self,
        nodes: &[NodeId],
        topic: &TopicImage,
        index: i32,
        state: &PartitionState,
    ) -> Option<NodeId> {
        let candidates = nodes.iter().copied().filter(|node| self.can_lead(*node, topic, index));
        let log_end = |node: NodeId| self.reported_log_end(node, topic, index, state);
        // A log whose records were all deleted has no leader epoch to compare, but everything below its log
        // end offset was committed. So a log that ends before that offset ranks below every log that reaches
        // it.
        let emptied = candidates.clone().filter_map(log_end).filter(|it| it.last_epoch == LeaderEpoch::NONE);
        let committed = emptied.map(|it| it.log_end_offset).max();
        candidates.max_by_key(|node| {
            let preference =
                std::cmp::Reverse(state.replicas.iter().position(|it| it == node).unwrap_or(usize::MAX));
            (
                log_end(*node)
                    .map(|it| (Some(it.log_end_offset) >= committed, it.last_epoch, it.log_end_offset)),
                preference,
            )
        })
    }

    /// The end of `node`'s log, if the broker has reported it in the partition's current leader epoch.
    fn reported_log_end(
        &self,
        node: NodeId,
        topic: &TopicImage,
        index: i32,
        state: &PartitionState,
    ) -> Option<ReplicaLogEnd> {
        self.current_report(node)?
            .log_ends
            .get(&(topic.id, index))
            .copied()
            .filter(|end| end.leader_epoch == state.leader_epoch)
    }

    /// Whether `node` has asked for no new replicas.
    pub(super) fn is_cordoned(&self, node: NodeId) -> bool {
        self.current_report(node).is_some_and(|report| report.is_cordoned)
    }

    /// The latest report of `node`, if the broker is unfenced and the report came under its current broker
    /// epoch.
    fn current_report(&self, node: NodeId) -> Option<&ReplicaReport> {
        let (epoch, report) = self.reports.get(&node)?;
        (self.image.unfenced_broker(node)?.epoch == *epoch).then_some(report)
    }

    /// Handles ElectLeaders for one partition. An unclean election on request does not need
    /// `unclean.leader.election.enable`.
    pub fn elect_leader_on_request(
        &mut self,
        topic: &str,
        index: i32,
        election: ElectionType,
    ) -> Result<(), ErrorCode> {
        let topic_id =
            self.image.topic_with_partition(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)?.id;
        self.change_partition(topic_id, index, |decider, state| {
            let preferred = state.replicas[0];
            match election {
                ElectionType::Preferred if state.leader == preferred => {
                    return Err(ErrorCode::ElectionNotNeeded);
                }
                ElectionType::Preferred
                    if state.isr.contains(&preferred) && !decider.topology.drained.contains(&preferred) =>
                {
                    state.leader = preferred
                }
                ElectionType::Preferred => return Err(ErrorCode::PreferredLeaderNotAvailable),
                ElectionType::Unclean if state.leader != NodeId::NONE => {
                    return Err(ErrorCode::ElectionNotNeeded);
                }
                ElectionType::Unclean => {
                    decider.elect_unclean_leader(&decider.image.topics[topic], index, state)
                }
            }
            if state.leader == NodeId::NONE { Err(ErrorCode::EligibleLeadersNotAvailable) } else { Ok(()) }
        })
    }

    /// Handles AlterPartition for one partition: expands or shrinks the ISR, and releases the ELR if the
    /// leader asks.
    ///
    /// The request must name the current leader, leader epoch and partition epoch. If it does, the partition
    /// epoch rises even when the change is refused, which it does not in Kafka. The leader thereby sees in
    /// the metadata that its request has been decided, and a late copy of the request cannot take effect.
    pub(super) fn alter_partition(
        &mut self,
        leader: NodeId,
        (topic_id, index): (TopicId, i32),
        isr_change: &IsrChange,
    ) -> Result<(), ErrorCode> {
        if !self.has_partition(topic_id, index) {
            return Err(ErrorCode::UnknownTopicId);
        }
        self.change_partition(topic_id, index, |decider, state| {
            if (state.leader, state.leader_epoch) != (leader, isr_change.leader_epoch) {
                return Err(ErrorCode::FencedLeaderEpoch);
            }
            if state.partition_epoch != isr_change.partition_epoch {
                return Err(ErrorCode::InvalidUpdateVersion);
            }
            state.partition_epoch += 1;
            // A follower may join only if it is unfenced under the broker epoch in which it caught up. If it
            // has restarted since, it may have lost records (KIP-903).
            let may_join_isr = |(node, epoch): &(NodeId, i64)| {
                state.replicas.contains(node)
                    && decider.image.unfenced_broker(*node).is_some_and(|it| it.epoch == *epoch)
            };
            if !isr_change.joining.iter().all(may_join_isr) || isr_change.leaving.contains(&leader) {
                return Err(ErrorCode::IneligibleReplica);
            }
            isr_change.joining.iter().for_each(|(node, _)| state.add_to_isr(*node));
            isr_change.leaving.iter().for_each(|node| state.remove_from_isr(*node, true));
            if isr_change.releases_elr {
                state.release_elr();
            }
            Ok(())
        })
    }
}
