//! Builds the data directory of a new cluster of one node from a backup.
//!
//! The node starts as an imported one does, from a seed of metadata records. Its cluster gets a new id, so
//! the original's nodes and the restored one refuse each other. No node starts on the directory before the
//! last step, and a restore that was interrupted begins again from nothing.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::directory::BackupDir;
use super::manifest::{BackupSummary, ListedPartition, Manifest, TopicCopy};
use super::medium::Medium;
use super::pattern::{check_patterns, is_chosen};
use super::restored_log::RestoredLog;
use super::restored_metadata::metadata_records;
use super::verify::read_partition;
use super::{ByteProgress, try_each_in_parallel};
use crate::config::{CONSUMER_OFFSETS, Config, ConfigInput, ConfigValues};
use crate::coordinator::replay_batch;
use crate::group::{GroupLimits, GroupShard, OffsetAndMetadata};
use crate::metadata::{ConfigResource, MetadataImage, MetadataRecord};
use crate::platform::{Disk, IdGenerator, Limit, Now, OsDisk, sys};
use crate::quorum::ImportSeed;
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels};
use crate::storage::{DataDir, Log, LogStore};
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId, TopicPartition};

/// The disk space allowed for each written partition's small files, such as its checkpoints.
const PARTITION_OVERHEAD_BYTES: u64 = 32 << 10;
const MAX_OPEN_FILES: usize = 128;
/// The size from which a batch of committed offsets takes no further record.
const OFFSET_BATCH_BYTES: usize = 256 << 10;

/// A checked restore, for which nothing has been written yet.
#[derive(Debug)]
pub struct RestorePlan {
    dir: BackupDir,
    /// The backup, without the topics that were not chosen.
    manifest: Manifest,
    node: NodeId,
    seed: ImportSeed,
    /// The seed's configs.
    configs: MetadataImage,
    defaults: Arc<Config>,
}

/// What a restore has changed or written, beyond the records.
#[derive(Debug, Default, Clone, Copy)]
pub struct RestoreReport {
    /// One for each partition in which a transaction was open.
    pub abort_markers: usize,
    pub group_offsets: usize,
}

impl RestorePlan {
    /// Reads the manifest of the backup in `from`. Without `patterns`, every topic is restored.
    pub fn prepare(
        medium: Arc<dyn Medium>,
        from: &Path,
        patterns: &[String],
        node: NodeId,
    ) -> Result<Self, String> {
        let (dir, mut manifest) = BackupDir::open_to_read(medium, from)?;
        check_patterns(patterns, manifest.topics.values().map(|topic| &topic.name))?;
        manifest
            .topics
            .retain(|_, topic| is_chosen(patterns, &topic.name) || &*topic.name == CONSUMER_OFFSETS);
        // With no name in the seed, the cluster is named as any new one is.
        let seed = ImportSeed { cluster_name: String::new(), records: metadata_records(&manifest, node)? };
        let mut configs = MetadataImage::default();
        for record in seed.records.iter().filter(|record| matches!(record, MetadataRecord::Config(..))) {
            configs.replay(record.clone()).expect("any image takes a config record");
        }
        let defaults = Arc::new(ConfigInput::default().check().expect("the defaults are valid"));
        Ok(Self { dir, manifest, node, seed, configs, defaults })
    }

    /// Describes the part of the backup that is restored.
    pub fn summary(&self) -> BackupSummary {
        self.manifest.summary()
    }

    /// Makes `target` a data directory. It must be new or empty, or hold a restore that did not finish.
    pub fn execute(&self, target: &Path, progress: &ByteProgress) -> Result<RestoreReport, String> {
        let data_dir = DataDir::begin_restore(target).map_err(|error| error.to_string())?;
        self.check_space(target)?;
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        let report = self.write_node(&disk, target, progress)?;
        data_dir.finish_import().map_err(|error| error.to_string())?;
        Ok(report)
    }

    fn check_space(&self, target: &Path) -> Result<(), String> {
        let written = self.manifest.partitions().filter(|partition| !partition.copy.segments.is_empty());
        // Allow 1% for the indexes, which take less than that.
        let needed: u64 = written.map(|it| it.copy.bytes() / 100 * 101 + PARTITION_OVERHEAD_BYTES).sum();
        match sys::disk_space(target) {
            Ok((1.., available)) if available < needed => Err(format!(
                "{} has {available} bytes of free space, and {needed} are needed; free some, or choose \
                 another --data-dir",
                target.display()
            )),
            _ => Ok(()),
        }
    }

    /// Writes and syncs the logs, the seed and the identity in the empty directory `root`.
    pub fn write_node(
        &self,
        disk: &Arc<dyn Disk>,
        root: &Path,
        progress: &ByteProgress,
    ) -> Result<RestoreReport, String> {
        progress.set_left(self.summary().bytes);
        let store = LogStore::new(disk.clone(), MAX_OPEN_FILES, Limit::unlimited());
        let topics: TopicsByName<'_> =
            self.manifest.topics.iter().map(|(id, topic)| (&*topic.name, (*id, topic))).collect();
        let mut partitions: Vec<_> = self.manifest.partitions().collect();
        partitions.sort_by_cached_key(|partition| std::cmp::Reverse(partition.copy.bytes()));
        let reports = try_each_in_parallel(&partitions, |partition| {
            let overrides: &ConfigValues =
                self.configs.config(&ConfigResource::Topic(partition.topic.clone()));
            let config = Arc::new(self.configs.config_layers(&self.defaults).topic(overrides));
            let path = root.join(partition.to_string());
            let log = Log::open(&store, path, partition.topic_id, config).map_err(unwritable)?;
            if &**partition.topic == CONSUMER_OFFSETS {
                self.write_group_offsets(partition, log, &topics, progress)
            } else {
                self.write_records(partition, log, progress)
            }
        })?;
        let origin = IdGenerator::from_os().next_id();
        self.seed.install(disk, root, self.node, origin).map_err(unwritable)?;
        Ok(RestoreReport {
            abort_markers: reports.iter().map(|report| report.abort_markers).sum(),
            group_offsets: reports.iter().map(|report| report.group_offsets).sum(),
        })
    }

    fn write_records(
        &self,
        partition: &ListedPartition<'_>,
        log: Log,
        progress: &ByteProgress,
    ) -> Result<RestoreReport, String> {
        let copy = partition.copy;
        let mut log = RestoredLog::new(log, copy.source.leader_epoch, copy.log_start_offset);
        read_partition(&self.dir, partition, progress, |batch| log.append(batch).map_err(unwritable))?;
        let abort_markers = log.finish(copy.end_offset).map_err(unwritable)?;
        Ok(RestoreReport { abort_markers, group_offsets: 0 })
    }

    /// Writes a partition of `__consumer_offsets` anew, with only the committed offsets. The members belong
    /// to the original, and each would hold up its group until its session ended.
    fn write_group_offsets(
        &self,
        partition: &ListedPartition<'_>,
        log: Log,
        topics: &TopicsByName<'_>,
        progress: &ByteProgress,
    ) -> Result<RestoreReport, String> {
        let mut shard =
            GroupShard::new(self.defaults.clone(), GroupLimits::unlimited(), IdGenerator::from_os());
        read_partition(&self.dir, partition, progress, |batch| {
            replay_batch(&mut shard, batch).map_err(|why| {
                format!("the group offsets in {partition} cannot be read, because {why}; run a newer ottla")
            })
        })?;
        let now_ms = Now::wall_ms();
        let mut records = shard
            .committed_offset_records(|name, committed| restored_offset(topics, name, committed, now_ms));
        let group_offsets = records.len();
        let topics_by_id: BTreeMap<_, _> = topics.values().copied().collect();
        records.extend(shard.empty_group_records(|(topic_id, index)| {
            Some(topics_by_id.get(&topic_id)?.partitions.get(usize::try_from(index).ok()?)?.end_offset)
        }));
        let mut log = RestoredLog::new(log, partition.copy.source.leader_epoch, Offset(0));
        let mut unwritten = records.iter().peekable();
        while unwritten.peek().is_some() {
            let mut builder = BatchBuilder::new(BatchHeader::PLAIN);
            while builder.records_len() < OFFSET_BATCH_BYTES
                && let Some((key, value)) = unwritten.next()
            {
                builder.add(now_ms, Some(key.as_slice()), Some(value.as_slice()));
            }
            log.append_new(builder.finish(CompressionLevels::default())).map_err(unwritable)?;
        }
        log.finish(Offset(0)).map_err(unwritable)?;
        Ok(RestoreReport { abort_markers: 0, group_offsets })
    }
}

type TopicsByName<'a> = BTreeMap<&'a str, (TopicId, &'a TopicCopy)>;

/// The offset as the restored cluster has it, or `None` if its partition is not restored.
///
/// It counts as committed at the time of the restore. Otherwise the offsets of a backup that is older than
/// `offsets.retention.minutes` would expire at once.
fn restored_offset(
    topics: &TopicsByName<'_>,
    name: &TopicPartition,
    committed: &OffsetAndMetadata,
    now_ms: i64,
) -> Option<OffsetAndMetadata> {
    let (topic_id, topic) = topics.get(&*name.topic)?;
    let copy = topic.partitions.get(usize::try_from(name.partition).ok()?)?;
    let is_of_this_topic = [*topic_id, TopicId::NONE].contains(&committed.topic_id);
    let is_past_the_records = committed.offset > copy.end_offset;
    is_of_this_topic.then(|| OffsetAndMetadata {
        offset: committed.offset.min(copy.end_offset),
        leader_epoch: if is_past_the_records { LeaderEpoch::NONE } else { committed.leader_epoch },
        metadata: committed.metadata.clone(),
        commit_timestamp_ms: now_ms,
        expire_timestamp_ms: None,
        topic_id: *topic_id,
    })
}

pub(super) fn unwritable(error: impl std::fmt::Display) -> String {
    format!("cannot write {error}; mend that, and restore again")
}
