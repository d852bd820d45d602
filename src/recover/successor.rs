//! Works out the metadata with which a recovered cluster begins.
//!
//! The lost voters may have made decisions that the survivor never heard of. So every counter that clients or
//! logs may have seen jumps far ahead, and no surviving replica is trusted to be the longest: each goes into the
//! last known ELR, from which the controller elects the one with the most recent log.

use std::collections::BTreeSet;

use crate::config::{DRAINED_NODES, REASSIGNMENT_RATE, REMOVING_NODES};
use crate::metadata::{
    BrokerRegistration, BrokerState, ConfigResource, MetadataImage, MetadataRecord, NodeIds, PartitionState,
};
use crate::types::{Id, LeaderEpoch, NodeId, ProducerId};

/// A client ignores metadata with a lower leader epoch than it has seen.
const LEADER_EPOCH_GAP: i32 = 100_000;
/// If two producers shared an id, the records of one would be dropped as duplicates.
const PRODUCER_ID_GAP: i64 = 1_000_000_000;

/// Returns `old` as the cluster `cluster`, with only `survivors` as brokers. There must be at least one.
pub(super) fn image(old: &MetadataImage, cluster: Id, survivors: &BTreeSet<NodeId>) -> MetadataImage {
    let mut records = vec![
        MetadataRecord::Cluster { id: cluster, name: old.cluster_name.clone() },
        MetadataRecord::ProducerIds { next: ProducerId(old.next_producer_id.0 + PRODUCER_ID_GAP) },
    ];
    for (node, broker) in &old.brokers {
        if survivors.contains(node) {
            let stopped = BrokerRegistration { state: BrokerState::ShutDown, ..broker.clone() };
            records.push(MetadataRecord::Broker(*node, stopped));
        } else {
            records.push(MetadataRecord::UnregisterBroker(*node));
            records.push(MetadataRecord::Config(ConfigResource::Broker(*node), Default::default()));
        }
    }
    let mut defaults = old.config(&ConfigResource::AllBrokers).clone();
    defaults.retain(|name, _| ![DRAINED_NODES, REMOVING_NODES, REASSIGNMENT_RATE].contains(&&**name));
    records.push(MetadataRecord::Config(ConfigResource::AllBrokers, defaults));

    let mut in_turn = survivors.iter().copied().cycle();
    for topic in old.topics.values() {
        for (index, state) in (0..).zip(&topic.partitions) {
            let mut replicas = surviving_replicas(state, survivors);
            if replicas.is_empty() {
                replicas.extend(in_turn.next());
            }
            let state = PartitionState {
                isr: NodeIds::default(),
                last_known_elr: replicas.clone().into(),
                leader: NodeId::NONE,
                leader_epoch: LeaderEpoch(state.leader_epoch.0 + LEADER_EPOCH_GAP),
                partition_epoch: state.partition_epoch + 1,
                ..PartitionState::new(replicas.clone(), replicas)
            };
            records.push(MetadataRecord::Partition { topic_id: topic.id, index, state });
        }
    }
    let mut image = old.clone();
    // A survivor may have stamped its directory after the last stamp that this metadata has.
    image.lineages.clear();
    records.into_iter().try_for_each(|record| image.replay(record)).expect("the partitions exist");
    image
}

/// The survivors that keep a log of the partition, in the order of the assignment.
pub(super) fn surviving_replicas(state: &PartitionState, survivors: &BTreeSet<NodeId>) -> Vec<NodeId> {
    let mut replicas: Vec<_> = survivors.iter().copied().filter(|node| state.is_hosted_by(*node)).collect();
    replicas.sort_by_key(|node| state.replicas.iter().position(|it| it == node).unwrap_or(usize::MAX));
    replicas
}
