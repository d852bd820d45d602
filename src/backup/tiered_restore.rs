//! Builds the data directory of a new cluster of one node from what a lost cluster has uploaded to tiered storage.
//!
//! It reads one description and one manifest for each partition, and no record. The directory gets only a seed of
//! metadata. When the node starts, it begins each log after the uploaded records, and takes a new owner id in the store.

use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::manifest::BackupSummary;
use super::pattern::{check_patterns, is_chosen};
use super::restored_metadata::{portable_config, restored_partition, skipped_producer_ids};
use crate::config::ConfigInput;
use crate::metadata::{BrokerRegistration, ConfigResource, MetadataRecord, StoreOwnership};
use crate::platform::{Disk, IdGenerator, OsDisk};
use crate::quorum::ImportSeed;
use crate::remote::{StoreResult, StoredCluster};
use crate::storage::DataDir;
use crate::types::{LeaderEpoch, NodeId, TopicPartition};

/// How many partitions' manifests are looked for at once.
const PARALLEL_PARTITIONS: usize = 32;

/// A restore from tiered storage, for which nothing has been written yet.
#[derive(Debug)]
pub struct TieredRestore {
    pub summary: BackupSummary,
    /// The partitions of which the store lacks the manifest, or part of the newest segments.
    pub incomplete: Vec<TopicPartition>,
    node: NodeId,
    seed: ImportSeed,
}

impl TieredRestore {
    /// Finds the latest manifests of `cluster`. Without `patterns`, every tiered topic is restored.
    pub async fn prepare(
        cluster: StoredCluster,
        patterns: Vec<String>,
        node: NodeId,
    ) -> Result<Self, String> {
        let StoredCluster { family, mut description, .. } = cluster;
        check_patterns(&patterns, description.topics.iter().map(|topic| &topic.name))?;
        description.topics.retain(|topic| is_chosen(&patterns, &topic.name));
        let owners: Arc<[_]> = description.owners.clone().into();
        let mut lookups = Vec::new();
        for topic in &description.topics {
            for index in 0..topic.partitions {
                let objects = family.partition(&topic.name, topic.id, index);
                let owners = owners.clone();
                let name = TopicPartition { topic: topic.name.clone(), partition: index };
                lookups.push(async move {
                    let (found, is_incomplete) = objects.find_manifest_to_restore(&owners).await?;
                    let found = found.map(|(id, manifest)| (manifest.leader_epoch, manifest.to_state(id)));
                    StoreResult::Ok((found, is_incomplete.then_some(name)))
                });
            }
        }
        let (found, incomplete): (Vec<_>, Vec<_>) =
            stream::iter(lookups).buffered(PARALLEL_PARTITIONS).try_collect().await.map_err(|error| {
                format!("cannot read {}: {error}; --topic can leave a damaged topic out", family.store)
            })?;
        let summary = BackupSummary {
            cluster_name: description.cluster_name,
            began_ms: description.described_at_ms,
            topics: description.topics.len(),
            partitions: found.len(),
            bytes: found.iter().flatten().map(|(_, log)| log.size_bytes()).sum(),
        };
        let mut records = vec![
            MetadataRecord::Broker(node, BrokerRegistration::imported()),
            skipped_producer_ids(description.next_producer_id),
            MetadataRecord::StoreOwnership(StoreOwnership {
                owners: description.owners,
                ..Default::default()
            }),
        ];
        let defaults = ConfigInput::default().check().expect("the defaults are valid");
        let mut found = found.into_iter();
        for topic in description.topics {
            let mut config = portable_config(topic.config);
            if defaults.layers().check_topic(&config).is_err() {
                // The brokers' default retention may have been lowered below the topic's local one.
                config.retain(|name, _| {
                    !name.starts_with("local.retention.") && !name.starts_with("remote.copy.lag.")
                });
            }
            let config = defaults.layers().check_topic(&config).map_err(|why| {
                format!("the settings of {} cannot be restored, because {why}; run a newer ottla", topic.name)
            })?;
            records.push(MetadataRecord::Topic { name: topic.name.clone(), id: topic.id });
            records.push(MetadataRecord::Config(ConfigResource::Topic(topic.name), config));
            for (index, found) in (0..topic.partitions).zip(&mut found) {
                let state =
                    restored_partition(node, found.as_ref().map_or(LeaderEpoch(0), |(epoch, _)| *epoch));
                records.push(MetadataRecord::Partition { topic_id: topic.id, index, state });
                records
                    .extend(found.map(|(_, log)| MetadataRecord::TieredLog((topic.id, index), log.into())));
            }
        }
        let incomplete = incomplete.into_iter().flatten().collect();
        Ok(Self { summary, incomplete, node, seed: ImportSeed { cluster_name: String::new(), records } })
    }

    /// Makes `target` a data directory. It must be new or empty, or hold a restore that did not finish.
    pub fn execute(&self, target: &Path) -> Result<(), String> {
        let data_dir = DataDir::begin_restore(target).map_err(|error| error.to_string())?;
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        self.write_node(&disk, target)?;
        data_dir.finish_import().map_err(|error| error.to_string())
    }

    /// Writes and syncs the seed and the identity in the empty directory `root`.
    pub fn write_node(&self, disk: &Arc<dyn Disk>, root: &Path) -> Result<(), String> {
        self.seed
            .install(disk, root, self.node, IdGenerator::from_os().next_id())
            .map_err(super::restore::unwritable)
    }
}
