//! Plans replica moves with the [balancer](super::balancer), and starts them as reassignments.
//!
//! The plan is made on an image, off the controller's lock. A partition whose assignment has changed since
//! that image is left alone, so a plan never undoes what an operator has done meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::balancer::{self, Availability, BrokerSlot, Goal, PartitionLoad};
use super::{Controller, Decider};
use crate::config::{REASSIGNMENT_RATE, TopologyConfig};
use crate::metadata::{ConfigResource, MetadataImage, MetadataRecord, PartitionState};
use crate::platform::blocking;
use crate::protocol::ApiError;
use crate::types::{NodeId, TopicId, TopicName};

/// How many reassignments one decision starts, so that a failover can be decided between two of them.
const MOVES_PER_DECISION: usize = 1000;

/// The size in bytes of each partition, by topic id and partition index.
pub type PartitionSizes = BTreeMap<(TopicId, i32), u64>;

/// What the controller wants a plan to achieve.
#[derive(Debug)]
pub(super) struct MoveRequest {
    pub goal: Goal,
    /// The brokers that have been down for too long. They lose the replicas of every partition that has a
    /// leader to copy from.
    pub dead: BTreeSet<NodeId>,
    pub sizes: PartitionSizes,
    /// The throttle to set with the moves, unless one is set already.
    pub throttled_rate: Option<u64>,
}

/// What became of a [`MoveRequest`].
#[derive(Debug, Default)]
pub(super) struct StartedMoves {
    pub started: usize,
    /// How many partitions need a move for which there are too few brokers.
    pub unplaceable: usize,
}

#[derive(Debug)]
struct PlannedMove {
    topic: TopicName,
    index: i32,
    /// The replicas that the partition was heading for when the plan was made.
    from: Vec<NodeId>,
    to: Vec<NodeId>,
}

impl Controller {
    /// Plans moves on the latest image, and starts them. After an error, some may have been started.
    pub(super) async fn start_moves(
        self: &Arc<Self>,
        request: MoveRequest,
    ) -> Result<StartedMoves, ApiError> {
        let image = self.quorum.image();
        let topology = image.config_layers(&self.config).topology();
        let throttled_rate = request.throttled_rate;
        let (mut moves, unplaceable) = blocking(move || plan_moves(&image, &topology, &request)).await;
        let mut started = 0;
        while !moves.is_empty() {
            let batch = moves.split_off(moves.len().saturating_sub(MOVES_PER_DECISION));
            started += self.decide(move |decider| decider.start_moves(batch, throttled_rate)).await?;
        }
        Ok(StartedMoves { started, unplaceable })
    }
}

/// Returns the moves, and the number of partitions that cannot be placed.
fn plan_moves(
    image: &MetadataImage,
    topology: &TopologyConfig,
    request: &MoveRequest,
) -> (Vec<PlannedMove>, usize) {
    let is_leaving = |node: &NodeId| topology.removing.contains(node) || request.dead.contains(node);
    let brokers = image.brokers.iter().map(|(node, broker)| {
        let availability = match broker.is_unfenced() && !topology.drained.contains(node) {
            _ if is_leaving(node) => Availability::Leaving,
            true => Availability::Active,
            false => Availability::Paused,
        };
        BrokerSlot { id: *node, rack: broker.process.rack.clone(), availability }
    });
    let mut names = Vec::new();
    let mut partitions = Vec::new();
    for (position, topic) in image.topics.values().enumerate() {
        for (index, state) in (0..).zip(&topic.partitions) {
            let replicas = state.target_replicas();
            // A reassignment that is heading for a leaving broker would never end, so it gets a new target.
            let is_under_way = state.is_reassigning() && !replicas.iter().any(is_leaving);
            // Only the operator may give up on the replicas that a partition without a leader waits for.
            let is_waiting =
                state.leader == NodeId::NONE && !replicas.iter().any(|it| topology.removing.contains(it));
            names.push((&topic.name, index));
            partitions.push(PartitionLoad {
                topic: position,
                out_of_sync: replicas.iter().copied().filter(|node| !state.isr.contains(node)).collect(),
                bytes: request.sizes.get(&(topic.id, index)).copied().unwrap_or(0),
                replication_factor: replicas.len(),
                is_pinned: is_under_way || is_waiting,
                replicas,
            });
        }
    }
    let plan = balancer::plan(&brokers.collect::<Vec<_>>(), &partitions, request.goal);
    let moves = plan.moves.into_iter().map(|planned| {
        let (topic, index) = names[planned.partition];
        let from = partitions[planned.partition].replicas.clone();
        PlannedMove { topic: topic.clone(), index, from, to: planned.replicas }
    });
    (moves.collect(), plan.unplaceable.len())
}

impl Decider<'_> {
    /// Starts each of `moves` that still applies, and returns how many those were.
    fn start_moves(&mut self, moves: Vec<PlannedMove>, throttled_rate: Option<u64>) -> usize {
        if let Some(rate) = throttled_rate
            && self.image.config_layers(self.config).reassignment_rate().is_none()
        {
            self.set_cluster_default(REASSIGNMENT_RATE, Some(rate.to_string()));
        }
        let mut started = 0;
        for PlannedMove { topic, index, from, to } in moves {
            let target = self.image.partition(&topic, index).map(PartitionState::target_replicas);
            if target == Some(from) && self.alter_reassignment(&topic, index, Some(to), false).is_ok() {
                started += 1;
            }
        }
        started
    }

    /// Sets or deletes one dynamic default for all brokers, on the controller's own authority.
    pub(super) fn set_cluster_default(&mut self, name: &str, value: Option<String>) {
        let mut values = self.image.config(&ConfigResource::AllBrokers).clone();
        let old = match value.clone() {
            Some(value) => values.insert(name.into(), value),
            None => values.remove(name),
        };
        if old != value {
            self.add_record(MetadataRecord::Config(ConfigResource::AllBrokers, values));
        }
    }
}
