//! Decisions about the cluster as a whole: its first records, its feature levels, and its blocks of producer
//! ids. No producer id is allocated twice.

use std::ops::Range;

use super::{Decider, SupportedLevels};
use crate::config::{CONSUMER_OFFSETS, KAFKA_SHARE_GROUP_STATE};
use crate::metadata::{ConfigResource, Feature, GROUP_IMPORT_MARK, MetadataRecord};
use crate::protocol::{ApiError, ErrorCode};
use crate::quorum::ImportSeed;
use crate::types::{ClusterLevel, Id, NodeId, ProducerId};

/// How many producer ids a broker gets at a time, as in Kafka.
const PRODUCER_ID_BLOCK_SIZE: i64 = 1000;

/// One feature's part of an UpdateFeatures request.
#[derive(Debug)]
pub struct FeatureUpdate {
    pub name: String,
    pub level: i16,
    /// Whether the request is marked as a downgrade. `None` if its upgrade type is unknown.
    pub downgrade: Option<bool>,
}

impl Decider<'_> {
    /// Adds a new cluster's first records: its id, every feature at its highest level, and the metadata
    /// imported from Kafka if there is a `seed`.
    pub(super) fn bootstrap_cluster(&mut self, id: Id, seed: Option<&ImportSeed>) {
        let imported_name = seed.map(|seed| &seed.cluster_name).filter(|name| !name.is_empty());
        let name = imported_name.or(self.config.broker.cluster_id.as_ref());
        self.add_record(MetadataRecord::Cluster {
            id,
            name: name.cloned().unwrap_or_else(|| id.to_string()),
        });
        Feature::ALL.into_iter().for_each(|feature| self.enable(feature));
        seed.iter().flat_map(|seed| &seed.records).for_each(|record| self.add_record(record.clone()));
    }

    /// Sets a feature to its highest level.
    fn enable(&mut self, feature: Feature) {
        self.add_record(MetadataRecord::Feature { name: feature.name.into(), level: feature.max });
    }

    /// Removes an import's mark, and Kafka's `__share_group_state`, which nothing reads any more.
    pub(super) fn finish_group_import(&mut self) {
        let Some(offsets) =
            self.image.topics.get(CONSUMER_OFFSETS).filter(|_| self.image.has_groups_to_import())
        else {
            return;
        };
        let resource = ConfigResource::Topic(offsets.name.clone());
        let mut values = self.image.config(&resource).clone();
        values.remove(GROUP_IMPORT_MARK);
        self.add_record(MetadataRecord::Config(resource, values));
        if let Some(id) = self.image.topics.get(KAFKA_SHARE_GROUP_STATE).map(|topic| topic.id) {
            self.add_record(MetadataRecord::RemoveTopic(id));
        }
    }

    /// Handles AllocateProducerIds: returns the next block of producer ids, which may be used once the
    /// decision commits.
    pub(super) fn allocate_producer_ids(&mut self) -> Range<i64> {
        let first = self.image.next_producer_id.0;
        self.add_record(MetadataRecord::ProducerIds { next: ProducerId(first + PRODUCER_ID_BLOCK_SIZE) });
        first..first + PRODUCER_ID_BLOCK_SIZE
    }

    /// Handles UpdateFeatures for one feature (KIP-584). The cluster level can only rise, and only if `nodes`
    /// shows that every node supports the new level.
    pub fn update_feature(
        &mut self,
        update: &FeatureUpdate,
        nodes: &SupportedLevels,
    ) -> Result<(), ApiError> {
        let FeatureUpdate { name, level, .. } = update;
        let is_cluster_level = name == Feature::CLUSTER_LEVEL.name;
        let current = match is_cluster_level {
            true => self.image.cluster_level().0,
            false => self.image.features.get(name).copied().unwrap_or(0),
        };
        let behind = nodes.nodes_lacking(&self.image, ClusterLevel(*level));
        let supported =
            Feature::ALL.iter().find(|known| known.name == name).map_or(0..=0, |known| known.min..=known.max);
        let had_new_groups = self.image.cluster_level() >= ClusterLevel::NEW_GROUP_TYPES;
        let is_for_new_groups = Feature::NEW_GROUP_TYPES.iter().any(|feature| feature.name == name);
        let why = match update.downgrade {
            None => "the upgrade type is unknown".into(),
            _ if !supported.contains(level) => {
                format!("the levels are {} to {}", supported.start(), supported.end())
            }
            _ if is_for_new_groups && *level > 0 && !had_new_groups => {
                ClusterLevel::NEW_GROUP_TYPES.needed_for("it").trim_end_matches('.').into()
            }
            _ if is_cluster_level && *level < current => {
                format!("its level is {current}, and it can only rise")
            }
            _ if is_cluster_level && *level > current && !behind.is_empty() => {
                let ids: Vec<_> = behind.iter().map(NodeId::to_string).collect();
                format!(
                    "these nodes run an older release, or do not run: {}. Upgrade and start them, or remove \
                     them",
                    ids.join(", ")
                )
            }
            Some(false) if *level < current => {
                format!("its level is {current}, and this is not marked as a downgrade")
            }
            Some(true) if *level > current => format!("its level is {current}, so this is no downgrade"),
            Some(_) => {
                if *level != current {
                    self.add_record(MetadataRecord::Feature { name: name.clone(), level: *level });
                }
                if !had_new_groups && self.image.cluster_level() >= ClusterLevel::NEW_GROUP_TYPES {
                    Feature::NEW_GROUP_TYPES.into_iter().for_each(|feature| self.enable(feature));
                }
                return Ok(());
            }
        };
        Err(ApiError::new(
            ErrorCode::InvalidUpdateVersion,
            format!("Cannot set {name:?} to level {level}: {why}."),
        ))
    }
}
