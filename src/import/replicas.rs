//! Matches a Kafka node's partition directories with the cluster's metadata, and checks that each can be
//! imported. This module only reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cluster::KafkaCluster;
use super::source::KafkaLogDir;
use super::{ImportFindings, unreadable};
use crate::config::{CONSUMER_OFFSETS, Config, KAFKA_SHARE_GROUP_STATE, TRANSACTION_STATE};
use crate::coordinator::replay_batch;
use crate::group::{GroupLimits, GroupShard, ImportedLog};
use crate::metadata::{ConfigResource, MetadataImage};
use crate::platform::{Disk, IdGenerator, Limit, OsDisk};
use crate::protocol::wire::Malformed;
use crate::records::RecordBatch;
use crate::storage::{KafkaPartitionDir, SegmentReader, segments_in};
use crate::transaction::TransactionShard;
use crate::types::{LeaderEpoch, Offset, TopicPartition};

/// The remedy for metadata that is older than the node's logs.
pub(super) const STALE_METADATA_REMEDY: &str =
    "name a controller that was caught up and stopped last with --metadata-from";

/// The replicas to import, each with the size of its segments in bytes.
pub(super) type ReplicasToImport = BTreeMap<TopicPartition, (KafkaPartitionDir, u64)>;

/// Returns the replicas in `dirs` that the metadata assigns to this node. The leftovers of deleted or
/// reassigned partitions are reported as left behind. A directory that the metadata does not know blocks the
/// import, and so does a missing replica that may hold committed records.
pub(super) fn find(
    dirs: &[KafkaLogDir],
    kafka: &KafkaCluster,
    image: &MetadataImage,
    config: &Arc<Config>,
    findings: &mut ImportFindings,
) -> Result<ReplicasToImport, String> {
    let node = dirs[0].node;
    let mut replicas = ReplicasToImport::new();
    for dir in dirs {
        let log_start_offsets = dir.read_offset_checkpoint("log-start-offset-checkpoint")?;
        let high_watermarks = dir.read_offset_checkpoint("replication-offset-checkpoint")?;
        let cleaner_offsets = dir.read_offset_checkpoint("cleaner-offset-checkpoint")?;
        let recovery_points = dir.read_offset_checkpoint("recovery-point-offset-checkpoint")?;
        let names = OsDisk.list(&dir.path).map_err(unreadable)?;
        let set_aside = names.iter().filter(|name| name.ends_with("-stray") || name.ends_with("-future"));
        findings.left_behind.extend(set_aside.map(|name| format!("{name}, which Kafka did not serve")));
        for (name, id) in dir.partitions()? {
            let path = dir.path.join(name.to_string());
            let dir_name = name.to_string();
            let topic = image
                .topic_with_partition(&name.topic, name.partition)
                .filter(|topic| id.is_none_or(|id| id == topic.id));
            let state = topic.map(|topic| &topic.partitions[name.partition as usize]);
            let (Some(topic), Some(state)) = (topic, state.filter(|state| state.is_hosted_by(node))) else {
                if topic.is_some() || id.is_some_and(|id| kafka.removed_topics.contains(&id)) {
                    findings
                        .left_behind
                        .insert(format!("{dir_name}, which was deleted or moved to another broker"));
                } else {
                    findings.blockers.push(format!(
                        "the metadata does not know {}; {STALE_METADATA_REMEDY}, or move that directory away",
                        path.display()
                    ));
                }
                continue;
            };
            let offset = |offsets: &std::collections::HashMap<_, _>| {
                offsets.get(&dir_name).copied().unwrap_or(Offset(0))
            };
            let replica = KafkaPartitionDir {
                path,
                topic_id: topic.id,
                config: Arc::new(
                    image
                        .config_layers(config)
                        .topic(image.config(&ConfigResource::Topic(name.topic.clone()))),
                ),
                // Kafka's last leader epoch. The conversion raised the metadata's epoch by one.
                leader_epoch: LeaderEpoch(state.leader_epoch.0 - 1),
                log_start_offset: offset(&log_start_offsets),
                high_watermark: offset(&high_watermarks),
                first_dirty_offset: offset(&cleaner_offsets),
                recovery_point: offset(&recovery_points),
                has_stopped_cleanly: dir.has_stopped_cleanly,
            };
            let bytes = inspect(&name, &replica, config, findings)?;
            if replicas.insert(name, (replica, bytes)).is_some() {
                findings.blockers.push(format!("{dir_name} is in two directories; give each --from once"));
            }
        }
    }
    let expected = image.topics.values().flat_map(|topic| {
        (0..)
            .zip(&topic.partitions)
            .map(|(partition, state)| (TopicPartition { topic: topic.name.clone(), partition }, state))
    });
    let missing: Vec<_> = expected
        .filter(|(name, state)| state.last_known_elr.contains(&node) && !replicas.contains_key(name))
        .collect();
    if let Some((first, _)) = missing.first() {
        findings.blockers.push(format!(
            "{} of node {node}'s replicas are missing, such as {first}; \
             give --from for each of Kafka's log.dirs",
            missing.len()
        ));
    }
    Ok(replicas)
}

/// Adds to `findings` whatever prevents the import of one replica. Returns the size of its segments in bytes.
fn inspect(
    name: &TopicPartition,
    replica: &KafkaPartitionDir,
    config: &Arc<Config>,
    findings: &mut ImportFindings,
) -> Result<u64, String> {
    if replica.is_ahead_of_metadata() {
        findings.blockers.push(format!("{name} is newer than the metadata; {STALE_METADATA_REMEDY}"));
    }
    if OsDisk.list(&replica.path).map_err(unreadable)?.iter().any(|file| file.ends_with(".swap")) {
        findings
            .blockers
            .push(format!("Kafka stopped while it compacted {name}; start it once, and stop it cleanly"));
    }
    let mut bytes = 0;
    let mut has_old_format = false;
    for (_, path) in segments_in(&replica.path).map_err(unreadable)? {
        let mut walk = SegmentReader::open(&path).map_err(unreadable)?;
        bytes += walk.size;
        has_old_format = has_old_format || walk.is_at_old_format().map_err(unreadable)?;
    }
    match &*name.topic {
        _ if has_old_format => findings.blockers.push(format!(
            "{name} has records in the formats from before Kafka 0.11; \
             copy that topic with a client, and delete it"
        )),
        CONSUMER_OFFSETS => {
            let limits = GroupLimits::unlimited();
            let mut shard = GroupShard::new(config.clone(), limits, IdGenerator::from_os());
            let mut imported = ImportedLog::default();
            check_can_load(replica, findings, |batch| {
                replay_batch(&mut shard, batch).and_then(|()| imported.replay(CONSUMER_OFFSETS, batch))
            })?;
        }
        KAFKA_SHARE_GROUP_STATE => {
            let mut imported = ImportedLog::default();
            check_can_load(replica, findings, |batch| imported.replay(KAFKA_SHARE_GROUP_STATE, batch))?;
        }
        TRANSACTION_STATE => {
            let (prepared_ids, _never_read) = tokio::sync::mpsc::unbounded_channel();
            let limits =
                crate::transaction::TransactionLimits { ids: Limit::unlimited(), bytes: Limit::unlimited() };
            let mut shard = TransactionShard::new(config.clone(), limits, LeaderEpoch(0), prepared_ids);
            check_can_load(replica, findings, |batch| replay_batch(&mut shard, batch))?;
        }
        _ => {}
    }
    Ok(bytes)
}

/// Replays an internal topic's partition through `replay`, to check that ottla can load its records. Damaged
/// batches are not reported here, because the copy reports them.
fn check_can_load(
    replica: &KafkaPartitionDir,
    findings: &mut ImportFindings,
    mut replay: impl FnMut(&RecordBatch) -> Result<(), Malformed>,
) -> Result<(), String> {
    for (_, path) in segments_in(&replica.path).map_err(unreadable)? {
        let mut walk = SegmentReader::open(&path).map_err(unreadable)?;
        while let Some(batch) = walk.next_batch().map_err(unreadable)? {
            if let Err(why) = replay(&batch) {
                findings.blockers.push(format!(
                    "{} cannot be loaded, because {why}; import reads Kafka 3.9 to 4.4",
                    path.display()
                ));
                return Ok(());
            }
        }
    }
    Ok(())
}
