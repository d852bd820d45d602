//! Brokers, feature levels and producer ids.

use std::ops::Range;

use super::Decider;
use crate::metadata::{Broker, Feature, PartitionState, Record};
use crate::protocol::{ErrorCode, Refusal};
use crate::types::{Id, LeaderEpoch, ProducerId};

const PRODUCER_ID_BLOCK: i64 = 1000;

/// What a new cluster begins with.
pub fn first_records(cluster_id: Id) -> Vec<Record> {
    let features =
        Feature::ALL.map(|feature| Record::Feature { name: feature.name.into(), level: feature.max });
    [Record::Cluster(cluster_id)].into_iter().chain(features).collect()
}

#[derive(Debug)]
pub struct FeatureUpdate {
    pub name: String,
    pub level: i16,
    /// `None` if the request's upgrade type is unknown.
    pub downgrade: Option<bool>,
}

impl Decider<'_> {
    /// A new epoch tells clients that the log may have been cut since they last read it (KIP-320).
    pub(super) fn register_broker(&mut self) {
        let node = self.config.broker.node_id;
        let broker = Broker { epoch: self.image.index as i64 + 1, rack: self.config.broker.rack.clone() };
        self.record(Record::Broker(node, broker));
        for topic in self.image.topics.clone().into_values() {
            for (index, old) in (0..).zip(&topic.partitions).filter(|(_, state)| state.leader == node) {
                let (leader_epoch, partition_epoch) =
                    (LeaderEpoch(old.leader_epoch.0 + 1), old.partition_epoch + 1);
                let state = PartitionState { leader_epoch, partition_epoch, ..old.clone() };
                self.record(Record::Partition { topic_id: topic.id, index, state });
            }
        }
    }

    pub(super) fn take_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.next_producer_id.0;
        self.record(Record::ProducerIds { next: ProducerId(first + PRODUCER_ID_BLOCK) });
        first..first + PRODUCER_ID_BLOCK
    }

    pub fn update_feature(&mut self, update: &FeatureUpdate) -> Result<(), Refusal> {
        let FeatureUpdate { name, level, .. } = update;
        let current = self.image.features.get(name).copied().unwrap_or(0);
        let supported =
            Feature::ALL.iter().find(|known| known.name == name).map_or(0..=0, |known| known.min..=known.max);
        let why = match update.downgrade {
            None => "the upgrade type is unknown".into(),
            _ if !supported.contains(level) => {
                format!("the levels are {} to {}", supported.start(), supported.end())
            }
            Some(false) if *level < current => {
                format!("its level is {current}, and this is not marked as a downgrade")
            }
            Some(true) if *level > current => format!("its level is {current}, so this is no downgrade"),
            Some(_) => {
                if *level != current {
                    self.record(Record::Feature { name: name.clone(), level: *level });
                }
                return Ok(());
            }
        };
        Err(Refusal::new(
            ErrorCode::InvalidUpdateVersion,
            format!("Cannot set {name:?} to level {level}: {why}."),
        ))
    }
}
