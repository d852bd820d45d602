//! Counts the partitions that are offline, under-replicated or moving, in one pass over the metadata.
//!
//! A replica on a node that is down counts as out of service, whatever the metadata says.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::BrokerId;

use super::nodes::{Node, Nodes};
use super::survey::Survey;
use crate::broker::PartitionHealth;
use crate::client::topic_name;
use crate::metadata::PartitionState;
use crate::types::{Id, NodeId};

/// The most partitions or topics that one finding names.
pub(super) const MAX_EXAMPLES: usize = 3;

#[derive(Debug, Default)]
pub(super) struct PartitionSummary {
    pub count: usize,
    pub offline: Tally,
    /// How many of the offline partitions have a leader that is down, and a replica in sync to succeed it.
    pub failing_over: usize,
    pub under_replicated: Tally,
    /// `None` if the topics' settings cannot be read.
    pub under_min_isr: Option<Tally>,
    /// The moves that cannot go on, with the nodes that hold them up.
    pub stalled_moves: Tally,
    /// All moves, with the nodes that they add replicas to.
    pub moves: Tally,
    /// The partitions whose preferred leader could lead them, and does not.
    pub not_preferred: usize,
    /// The least replication factor among the partitions of each internal topic.
    pub internal_topics: BTreeMap<String, usize>,
    /// The other topics that have a partition with one replica, which is not moving.
    pub unreplicated_topics: Vec<String>,
    /// The under-replicated partitions by topic. Only those can be under their minimum ISR.
    degraded: BTreeMap<String, Vec<DegradedPartition>>,
}

/// Some partitions that have one thing in common.
#[derive(Debug, Default)]
pub(super) struct Tally {
    pub count: usize,
    /// The names of the first few.
    pub examples: Vec<String>,
    /// The nodes that are the cause.
    pub nodes: BTreeSet<NodeId>,
}

#[derive(Debug)]
struct DegradedPartition {
    index: i32,
    state: PartitionState,
    health: PartitionHealth,
    out_of_sync: Vec<NodeId>,
}

impl Tally {
    fn add(&mut self, topic: &str, index: i32, nodes: &[NodeId]) {
        self.count += 1;
        self.nodes.extend(nodes);
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(format!("{topic}-{index}"));
        }
    }
}

impl PartitionSummary {
    /// Also counts each node's replicas and leaders into `nodes`.
    pub fn new(survey: &Survey, nodes: &mut Nodes) -> Self {
        let mut offline_logs = BTreeSet::new();
        for (id, node) in nodes.iter() {
            let replicas = node.report.iter().flat_map(|report| &report.offline_replicas);
            offline_logs.extend(replicas.map(|(topic_id, index)| (*id, *topic_id, *index)));
        }
        let mut summary = Self::default();
        for topic in &survey.metadata.topics {
            let name = topic_name(topic);
            let moves = survey.moves.as_ref().ok().and_then(|moves| moves.get(name));
            let mut is_unreplicated = false;
            for partition in &topic.partitions {
                let index = partition.partition_index;
                let ongoing = moves.and_then(|moves| moves.get(&index));
                let leader = NodeId(partition.leader_id.0);
                let state = PartitionState {
                    isr: node_ids(&partition.isr_nodes).into(),
                    adding_replicas: ongoing.cloned().unwrap_or_default().into(),
                    ..PartitionState::new(node_ids(&partition.replica_nodes), vec![leader])
                };
                let mut down = Vec::new();
                for id in &state.replicas {
                    let node = nodes.entry(*id).or_default();
                    let is_log_offline = offline_logs.contains(&(*id, Id(topic.topic_id), index))
                        || partition.offline_replicas.contains(&BrokerId(id.0));
                    node.replicas += 1;
                    node.offline_replicas += usize::from(node.is_up() && is_log_offline);
                    if !node.is_up() || is_log_offline {
                        down.push(*id);
                    } else if *id == leader {
                        node.leaders += 1;
                    }
                }
                if topic.is_internal {
                    let factor = replication_factor(&state);
                    let least = summary.internal_topics.entry(name.into()).or_insert(factor);
                    *least = factor.min(*least);
                }
                if ongoing.is_some() {
                    summary.add_move(name, index, &state, &down, nodes);
                }
                is_unreplicated |= state.replicas.len() == 1 && ongoing.is_none();
                summary.add_partition(name, index, state, &down, nodes);
            }
            if is_unreplicated && !topic.is_internal {
                summary.unreplicated_topics.push(name.into());
            }
        }
        summary
    }

    /// `down` lists the replicas that are out of service.
    fn add_partition(
        &mut self,
        topic: &str,
        index: i32,
        state: PartitionState,
        down: &[NodeId],
        nodes: &Nodes,
    ) {
        self.count += 1;
        let health = PartitionHealth::of(&state, |id| down.contains(&id));
        let is_in_sync = |id: &NodeId| state.isr.contains(id) && !down.contains(id);
        if health.is_offline {
            self.offline.add(topic, index, down);
            self.failing_over +=
                usize::from(state.leader != NodeId::NONE && state.isr.iter().any(is_in_sync));
            return;
        }
        let could_lead = |id: &NodeId| is_in_sync(id) && !nodes[id].is_drained && !nodes[id].is_being_removed;
        self.not_preferred +=
            usize::from(state.replicas.first().is_some_and(|id| *id != state.leader && could_lead(id)));
        if health.is_under_replicated {
            let is_missing = |id: &NodeId| !is_in_sync(id) && !state.adding_replicas.contains(id);
            let out_of_sync: Vec<NodeId> = state.replicas.iter().copied().filter(is_missing).collect();
            self.under_replicated.add(topic, index, &out_of_sync);
            let partition = DegradedPartition { index, state, health, out_of_sync };
            self.degraded.entry(topic.into()).or_default().push(partition);
        }
    }

    /// A move is stalled if its partition has no leader, or if a replica that it adds can take no records.
    fn add_move(&mut self, topic: &str, index: i32, state: &PartitionState, down: &[NodeId], nodes: &Nodes) {
        self.moves.add(topic, index, &state.adding_replicas);
        let takes_no_records =
            |node: &Node| node.is_disk_full() || node.problem().is_some_and(|it| it.is_refusal());
        let is_stuck = |id: &NodeId| down.contains(id) || nodes.get(id).is_some_and(takes_no_records);
        let stuck: Vec<NodeId> = state.adding_replicas.iter().copied().filter(is_stuck).collect();
        if PartitionHealth::of(state, |id| down.contains(&id)).is_offline {
            self.stalled_moves.add(topic, index, down);
        } else if !stuck.is_empty() {
            self.stalled_moves.add(topic, index, &stuck);
        }
    }

    /// The topics whose `min.insync.replicas` [`Self::count_under_min_isr`] needs.
    pub fn degraded_topics(&self) -> Vec<&str> {
        self.degraded.keys().map(String::as_str).collect()
    }

    pub fn count_under_min_isr(&mut self, min_isrs: &BTreeMap<String, u64>) {
        let mut tally = Tally::default();
        for (topic, partitions) in &self.degraded {
            let Some(configured) = min_isrs.get(topic) else { continue };
            for partition in partitions {
                let min_isr = replication_factor(&partition.state).min(*configured as usize);
                if partition.health.is_under_min_isr(min_isr) {
                    tally.add(topic, partition.index, &partition.out_of_sync);
                }
            }
        }
        self.under_min_isr = Some(tally);
    }
}

/// The replicas and the moves come from two responses, so a replica that is being added may be in one only.
fn replication_factor(state: &PartitionState) -> usize {
    state.replicas.iter().filter(|id| !state.adding_replicas.contains(id)).count()
}

fn node_ids(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().map(|id| NodeId(id.0)).collect()
}
