//! Tests of the balancer, and the cluster that they plan for.

mod examples;
mod properties;

use super::{Availability, BrokerSlot, Goal, PartitionLoad, Plan, plan};
use crate::types::NodeId;

const MIB: u64 = 1 << 20;

#[derive(Debug, Clone)]
struct Cluster {
    brokers: Vec<BrokerSlot>,
    partitions: Vec<PartitionLoad>,
}

impl Cluster {
    /// Active brokers with ids from 0, one for each letter, which names its rack. A dash is no rack.
    fn new(racks: &str) -> Self {
        let brokers = racks.chars().zip(0..).map(|(rack, id)| BrokerSlot {
            id: NodeId(id),
            rack: (rack != '-').then(|| rack.to_string()),
            availability: Availability::Active,
        });
        Self { brokers: brokers.collect(), partitions: Vec::new() }
    }

    fn add(&mut self, topic: usize, replicas: &[i32], bytes: u64) -> &mut PartitionLoad {
        let index = self.partitions.len();
        self.partitions.push(PartitionLoad {
            topic,
            replicas: replicas.iter().copied().map(NodeId).collect(),
            out_of_sync: Vec::new(),
            bytes,
            replication_factor: replicas.len(),
            is_pinned: false,
        });
        &mut self.partitions[index]
    }

    /// Adds 10 topics of 12 empty partitions, whose replicas go round the first `brokers` brokers.
    fn add_striped_topics(&mut self, brokers: i32, factor: i32) {
        for index in 0..120 {
            let replicas: Vec<i32> = (index..index + factor).map(|turn| turn % brokers).collect();
            self.add(index as usize / 12, &replicas, 0);
        }
    }

    fn plan(&self, goal: Goal) -> Plan {
        plan(&self.brokers, &self.partitions, goal)
    }

    /// The cluster once the moves for `goal` have ended.
    fn after(&self, goal: Goal) -> Self {
        let mut cluster = self.clone();
        for planned in self.plan(goal).moves {
            let partition = &mut cluster.partitions[planned.partition];
            partition.replicas = planned.replicas;
            partition.out_of_sync.clear();
        }
        cluster
    }

    /// How many replicas must be copied to get from this cluster to `later`.
    fn copies_to(&self, later: &Self) -> usize {
        let pairs = self.partitions.iter().zip(&later.partitions);
        pairs.map(|(old, new)| new.replicas.iter().filter(|id| !old.replicas.contains(id)).count()).sum()
    }

    fn topic(&self, topic: usize) -> Self {
        let mut cluster = self.clone();
        cluster.partitions.retain(|partition| partition.topic == topic);
        cluster
    }

    fn replicas_of(&self, partition: usize) -> Vec<i32> {
        self.partitions[partition].replicas.iter().map(|id| id.0).collect()
    }

    fn replica_counts(&self) -> Vec<u64> {
        self.sum_by_broker(|partition, id| u64::from(partition.replicas.contains(&id)))
    }

    fn leader_counts(&self) -> Vec<u64> {
        self.sum_by_broker(|partition, id| u64::from(partition.replicas[0] == id))
    }

    fn bytes(&self) -> Vec<u64> {
        self.sum_by_broker(|partition, id| if partition.replicas.contains(&id) { partition.bytes } else { 0 })
    }

    fn sum_by_broker(&self, value: impl Fn(&PartitionLoad, NodeId) -> u64) -> Vec<u64> {
        let sum = |id: NodeId| self.partitions.iter().map(|partition| value(partition, id)).sum::<u64>();
        self.brokers.iter().map(|broker| sum(broker.id)).collect()
    }
}

/// The difference between the largest value and the smallest.
fn range_of(values: &[u64]) -> u64 {
    values.iter().max().unwrap() - values.iter().min().unwrap()
}
