//! The invariants of the metadata. Debug builds assert them, so that a simulation stops at the record that
//! breaks one and not at a later symptom. Each check looks only at what one record touches.
//!
//! What a record must satisfy on its own is checked wherever a committed batch is replayed. What it must
//! satisfy given the image before it is checked only in the controller, on the image that it was decided on.
//! A broker cannot check that: after the voters were restored from old copies, its image may come from a
//! history that the cluster has lost. Snapshots are not checked, because one is decoded before its sender is
//! verified.

use super::{BrokerRegistration, BrokerState, Feature, MetadataImage, MetadataRecord, PartitionState};
use crate::types::{NodeId, ProducerId};

impl MetadataRecord {
    /// Asserts what this record must satisfy whatever the image.
    pub(super) fn debug_assert_consistent(&self) {
        let Self::Partition { state, .. } = self else { return };
        debug_assert!(
            state.leader == NodeId::NONE || state.isr.contains(&state.leader),
            "the leader is not in the ISR: {self:?}"
        );
        debug_assert!(
            state.isr.iter().all(|node| state.replicas.contains(node)),
            "the ISR is not a subset of the replicas: {self:?}"
        );
        debug_assert!(
            are_disjoint(&state.isr, &state.elr)
                && are_disjoint(&state.isr, &state.last_known_elr)
                && are_disjoint(&state.elr, &state.last_known_elr),
            "the ISR, the ELR and the last known ELR overlap: {self:?}"
        );
    }
}

impl MetadataImage {
    /// Asserts that the controller may decide `record` on this image. Call it before replaying the record.
    pub fn debug_assert_may_follow(&self, record: &MetadataRecord) {
        if !cfg!(debug_assertions) {
            return;
        }
        record.debug_assert_consistent();
        match record {
            MetadataRecord::Partition { topic_id, index, state } => {
                // The leader is in the ISR, so this also shows that no fenced broker leads.
                debug_assert!(
                    state.isr.iter().all(|node| self.unfenced_broker(*node).is_some()),
                    "a fenced or unregistered broker is in the ISR: {record:?}"
                );
                let topic = self.topic_by_id(*topic_id);
                if let Some(old) = topic.and_then(|topic| topic.partitions.get(*index as usize)) {
                    debug_assert_partition_change(old, state);
                }
            }
            MetadataRecord::Broker(node, registration) => {
                if let Some(old) = self.brokers.get(node) {
                    debug_assert_registration_change(old, registration);
                }
            }
            // The first such record of an imported cluster holds whatever Kafka had, which may be zero.
            MetadataRecord::ProducerIds { next } => debug_assert!(
                *next > self.next_producer_id || self.next_producer_id == ProducerId(0),
                "the next producer id does not rise: from {} to {next}",
                self.next_producer_id
            ),
            MetadataRecord::Feature { name, level } => debug_assert!(
                name != Feature::CLUSTER_LEVEL.name || *level >= self.cluster_level().0,
                "the cluster level falls from {} to {level}",
                self.cluster_level()
            ),
            _ => {}
        }
    }
}

fn debug_assert_partition_change(old: &PartitionState, new: &PartitionState) {
    debug_assert!(
        new.partition_epoch > old.partition_epoch,
        "the partition epoch does not rise: from {old:?} to {new:?}"
    );
    debug_assert!(new.leader_epoch >= old.leader_epoch, "the leader epoch falls: from {old:?} to {new:?}");
    debug_assert!(
        new.leader == old.leader || new.leader_epoch > old.leader_epoch,
        "the leader changes within one leader epoch: from {old:?} to {new:?}"
    );
}

fn debug_assert_registration_change(old: &BrokerRegistration, new: &BrokerRegistration) {
    debug_assert!(new.epoch >= old.epoch, "the broker epoch falls: from {old:?} to {new:?}");
    debug_assert!(
        new.epoch > old.epoch || new.process == old.process,
        "another process registers under the same broker epoch: from {old:?} to {new:?}"
    );
    debug_assert!(
        new.epoch > old.epoch || old.state != BrokerState::ShutDown,
        "a broker that has shut down comes back without registering: from {old:?} to {new:?}"
    );
}

fn are_disjoint(these: &[NodeId], those: &[NodeId]) -> bool {
    these.iter().all(|node| !those.contains(node))
}
