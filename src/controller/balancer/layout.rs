//! The assignment that a plan works on, with each broker's load. It remembers the original assignment, so a
//! replica that moves twice is still one copy, and one that moves back is none.
//!
//! Brokers and partitions are named by their indexes here. The leaving brokers have no index, and their
//! replicas are left out from the start.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::grid::{TopicCounts, TopicRow};
use super::{Availability, BrokerSlot, Move, PartitionLoad, Plan};
use crate::types::NodeId;

pub(super) struct Layout {
    /// The active brokers, followed by the paused ones.
    pub brokers: Vec<Broker>,
    pub active_count: usize,
    pub rack_count: usize,
    /// The partitions in a scrambled but fixed order, so that any few neighbours are a fair sample of all.
    pub partitions: Vec<Partition>,
    pub topic_rows: usize,
    pub topic_replicas: TopicCounts,
    /// The brokers of all replicas. Each partition owns two ranges of it.
    slots: Vec<usize>,
    unplaceable: Vec<usize>,
}

pub(super) struct Broker {
    pub id: NodeId,
    pub rack: usize,
    pub replica_count: i32,
    pub bytes: i64,
}

pub(super) struct Partition {
    /// The partition's index in the caller's list.
    pub input: usize,
    pub topic: TopicRow,
    pub bytes: i64,
    /// Whether the partition is pinned or unplaceable.
    pub is_fixed: bool,
    /// The preferred leader before the plan, unless that broker is leaving.
    pub original_leader: Option<usize>,
    has_leaving_replica: bool,
    original: Range<usize>,
    /// There is room after this range for the replication factor.
    current: Range<usize>,
}

/// The replicas that a step may move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Only those that the plan has added.
    NewReplicas,
    AllReplicas,
}

impl Layout {
    pub fn new(brokers: &[BrokerSlot], loads: &[PartitionLoad]) -> Self {
        let mut staying: Vec<_> =
            brokers.iter().filter(|slot| slot.availability != Availability::Leaving).collect();
        staying.sort_by_key(|slot| slot.id);
        staying.dedup_by_key(|slot| slot.id);
        staying.sort_by_key(|slot| slot.availability != Availability::Active);
        let mut racks = BTreeMap::new();
        let mut brokers = Vec::new();
        for slot in &staying {
            let next_rack = racks.len();
            let rack = *racks.entry(slot.rack.as_deref()).or_insert(next_rack);
            brokers.push(Broker { id: slot.id, rack, replica_count: 0, bytes: 0 });
        }
        let topic_rows = topic_rows(loads);
        let mut layout = Self {
            active_count: staying.partition_point(|slot| slot.availability == Availability::Active),
            rack_count: racks.len(),
            partitions: Vec::with_capacity(loads.len()),
            topic_rows: topic_rows.len(),
            topic_replicas: TopicCounts::new(topic_rows.len(), brokers.len()),
            brokers,
            slots: Vec::new(),
            unplaceable: Vec::new(),
        };
        layout.add_partitions(loads, &topic_rows);
        layout
    }

    fn add_partitions(&mut self, loads: &[PartitionLoad], topic_rows: &HashMap<usize, usize>) {
        let indexes: HashMap<NodeId, usize> =
            self.brokers.iter().enumerate().map(|(index, broker)| (broker.id, index)).collect();
        // Sizes are capped so that no sum of them, nor a small multiple of a sum, can overflow.
        let max_bytes = i64::MAX as u64 / 16 / loads.len().max(1) as u64;
        // Multiplying by 2^64 divided by the golden ratio sends neighbours far apart.
        let mut order: Vec<usize> = (0..loads.len()).collect();
        order.sort_unstable_by_key(|&input| (input as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        for input in order {
            let load = &loads[input];
            let start = self.slots.len();
            for broker in load.replicas.iter().filter_map(|id| indexes.get(id)) {
                if !self.slots[start..].contains(broker) {
                    self.slots.push(*broker);
                }
            }
            let original = start..self.slots.len();
            let paused = self.slots[start..].iter().filter(|&&broker| !self.is_active(broker)).count();
            let is_placeable = (1..=self.active_count + paused).contains(&load.replication_factor);
            if !is_placeable && !load.is_pinned {
                self.unplaceable.push(input);
            }
            let room = if is_placeable { load.replication_factor } else { 0 };
            self.slots.resize(original.end + room.max(original.len()), 0);
            let partition = self.partitions.len();
            self.partitions.push(Partition {
                input,
                topic: topic_rows.get(&load.topic).copied(),
                bytes: load.bytes.min(max_bytes) as i64,
                is_fixed: load.is_pinned || !is_placeable,
                original_leader: load.replicas.first().and_then(|id| indexes.get(id)).copied(),
                has_leaving_replica: original.len() < load.replicas.len(),
                original: original.clone(),
                current: original.end..original.end,
            });
            for slot in original {
                let broker = self.slots[slot];
                self.add_replica(partition, broker);
            }
        }
    }

    pub fn into_plan(mut self) -> Plan {
        let mut moves = Vec::new();
        for (index, partition) in self.partitions.iter().enumerate() {
            let replicas = self.replicas(index);
            let has_new_leader = replicas.first().copied() != partition.original_leader;
            if !partition.is_fixed && (has_new_leader || self.has_changed_brokers(index)) {
                let replicas = replicas.iter().map(|&broker| self.brokers[broker].id).collect();
                moves.push(Move { partition: partition.input, replicas });
            }
        }
        moves.sort_unstable_by_key(|planned| planned.partition);
        self.unplaceable.sort_unstable();
        Plan { moves, unplaceable: self.unplaceable }
    }

    pub fn is_active(&self, broker: usize) -> bool {
        broker < self.active_count
    }

    pub fn replicas(&self, partition: usize) -> &[usize] {
        &self.slots[self.partitions[partition].current.clone()]
    }

    /// Whether a replica on `broker` would have to be copied there.
    fn is_new(&self, partition: usize, broker: usize) -> bool {
        !self.slots[self.partitions[partition].original.clone()].contains(&broker)
    }

    /// Whether the plan adds or drops a replica of the partition.
    pub fn has_changed_brokers(&self, partition: usize) -> bool {
        let state = &self.partitions[partition];
        state.has_leaving_replica
            || state.current.len() != state.original.len()
            || self.replicas(partition).iter().any(|&broker| self.is_new(partition, broker))
    }

    /// How many replicas of the partition are in the rack of `broker`.
    pub fn replicas_in_rack(&self, partition: usize, broker: usize) -> usize {
        let rack = self.brokers[broker].rack;
        self.replicas(partition).iter().filter(|&&other| self.brokers[other].rack == rack).count()
    }

    /// Whether the partition's replica on `broker` may move at all.
    pub fn is_movable(&self, partition: usize, broker: usize, scope: Scope) -> bool {
        self.is_active(broker)
            && !self.partitions[partition].is_fixed
            && (scope == Scope::AllReplicas || self.is_new(partition, broker))
    }

    /// Whether the partition is spread over the racks no worse if its replica on `from` goes to the rack of
    /// `to`.
    pub fn keeps_rack_spread(&self, partition: usize, from: usize, to: usize) -> bool {
        self.brokers[from].rack == self.brokers[to].rack
            || self.replicas_in_rack(partition, to) < self.replicas_in_rack(partition, from)
    }

    /// Whether the active broker `to` can take the partition's movable replica on `from`.
    pub fn can_move(&self, partition: usize, from: usize, to: usize) -> bool {
        !self.replicas(partition).contains(&to) && self.keeps_rack_spread(partition, from, to)
    }

    /// The cost of moving a replica, where less is better: the copies that it adds to the plan, and then the
    /// harm that it does to the spread of its topic.
    pub fn move_cost(&self, partition: usize, from: usize, to: usize) -> (i32, i32) {
        let copies = i32::from(self.is_new(partition, to)) - i32::from(self.is_new(partition, from));
        (copies, -self.topic_replicas.surplus(self.partitions[partition].topic, from, to))
    }

    pub fn add_replica(&mut self, partition: usize, broker: usize) {
        debug_assert!(!self.replicas(partition).contains(&broker));
        let current = &mut self.partitions[partition].current;
        self.slots[current.end] = broker;
        current.end += 1;
        self.add_load(partition, broker, 1);
    }

    pub fn drop_replica(&mut self, partition: usize, broker: usize) {
        let slot = self.slot_of(partition, broker);
        let current = &mut self.partitions[partition].current;
        self.slots[slot..current.end].rotate_left(1);
        current.end -= 1;
        self.add_load(partition, broker, -1);
    }

    pub fn move_replica(&mut self, partition: usize, from: usize, to: usize) {
        debug_assert!(self.is_active(to) && self.can_move(partition, from, to));
        let slot = self.slot_of(partition, from);
        self.slots[slot] = to;
        self.add_load(partition, from, -1);
        self.add_load(partition, to, 1);
    }

    /// Puts the replica on `broker` first, and keeps the order of the others.
    pub fn set_preferred_leader(&mut self, partition: usize, broker: usize) {
        let first = self.partitions[partition].current.start;
        let slot = self.slot_of(partition, broker);
        self.slots[first..=slot].rotate_right(1);
    }

    fn slot_of(&self, partition: usize, broker: usize) -> usize {
        let position = self.replicas(partition).iter().position(|&other| other == broker);
        self.partitions[partition].current.start + position.expect("the broker has a replica")
    }

    fn add_load(&mut self, partition: usize, broker: usize, replicas: i32) {
        let state = &self.partitions[partition];
        self.brokers[broker].replica_count += replicas;
        self.brokers[broker].bytes += i64::from(replicas) * state.bytes;
        self.topic_replicas.add(state.topic, broker, replicas);
    }
}

/// Numbers the topics that have more than one partition.
fn topic_rows(loads: &[PartitionLoad]) -> HashMap<usize, usize> {
    let mut topics: Vec<usize> = loads.iter().map(|load| load.topic).collect();
    topics.sort_unstable();
    let with_several = topics.chunk_by(|left, right| left == right).filter(|run| run.len() > 1);
    with_several.enumerate().map(|(row, run)| (run[0], row)).collect()
}
