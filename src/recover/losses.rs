//! Says what each partition may lose in a recovery, from the survivor's last metadata and the ends of its logs.
//! It only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::successor::surviving_replicas;
use crate::metadata::MetadataImage;
use crate::platform::{Disk, DiskResult, OsDisk};
use crate::storage::{JournalScan, LogResult, SegmentReader, segments_in};
use crate::types::{NodeId, Offset, TopicPartition};

/// How much of a partition the survivors hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// A survivor was in sync. Only what was written after it lost touch with the cluster can be missing.
    InSync,
    /// No survivor was in sync, so acknowledged records may be missing from the end.
    Behind,
    /// No survivor had a replica. The partition starts again empty.
    Lost,
}

#[derive(Debug)]
pub struct PartitionLoss {
    pub name: TopicPartition,
    pub loss: Loss,
    /// The survivors that have a replica.
    pub replicas: Vec<NodeId>,
    /// The log end offset of the replica in the recovered directory, if that has one.
    pub log_end_offset: Option<Offset>,
    /// The highest timestamp in that replica's last batch.
    pub last_timestamp_ms: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Losses {
    pub partitions: Vec<PartitionLoss>,
    /// Partition directories that the metadata does not know. The next start sets them aside.
    pub unknown: Vec<TopicPartition>,
    pub has_tiered_records: bool,
}

/// `node` is the survivor whose log directories are `dirs`.
pub(super) fn assess(
    image: &MetadataImage,
    survivors: &BTreeSet<NodeId>,
    node: NodeId,
    dirs: &[&Path],
) -> LogResult<Losses> {
    let mut present = BTreeMap::new();
    let mut journaled = BTreeMap::new();
    for dir in dirs {
        // After a power cut, a partition's last records, or all of them, may be only in the journal.
        let end_offsets = JournalScan::of_stopped_node(&OsDisk, dir)?.end_offsets()?;
        let listed = OsDisk.list(dir)?.into_iter().filter_map(|name| TopicPartition::from_dir_name(&name));
        present.extend(listed.chain(end_offsets.keys().cloned()).map(|name| (name, *dir)));
        journaled.extend(end_offsets);
    }
    let mut partitions = Vec::new();
    for topic in image.topics.values() {
        for (partition, state) in (0..).zip(&topic.partitions) {
            let name = TopicPartition { topic: topic.name.clone(), partition };
            let dir = present.remove(&name);
            let mut replicas = surviving_replicas(state, survivors);
            replicas.retain(|replica| *replica != node || dir.is_some());
            let was_in_sync = |replica: &NodeId| state.isr.contains(replica) || state.elr.contains(replica);
            let loss = match &replicas[..] {
                [] => Loss::Lost,
                _ if replicas.iter().any(was_in_sync) => Loss::InSync,
                _ => Loss::Behind,
            };
            let end = dir
                .filter(|_| replicas.contains(&node))
                .map(|dir| log_end(&dir.join(name.to_string())))
                .transpose()?;
            let end =
                end.map(|end| journaled.get(&name).filter(|it| **it > end.0).map_or(end, |it| (*it, None)));
            let (log_end_offset, last_timestamp_ms) = end.unzip();
            let last_timestamp_ms = last_timestamp_ms.flatten();
            partitions.push(PartitionLoss { name, loss, replicas, log_end_offset, last_timestamp_ms });
        }
    }
    Ok(Losses {
        partitions,
        unknown: present.into_keys().collect(),
        has_tiered_records: !image.tiered_logs.is_empty(),
    })
}

/// The offset after the last whole batch in a partition directory, and that batch's highest timestamp.
fn log_end(dir: &Path) -> DiskResult<(Offset, Option<i64>)> {
    let segments = if dir.exists() { segments_in(dir)? } else { Vec::new() };
    let last_base_offset = segments.last().map_or(Offset(0), |(base, _)| *base);
    for (_, path) in segments.iter().rev() {
        let mut reader = SegmentReader::open(path)?;
        let mut last = None;
        while let Some(header) = reader.header_at(reader.position)?
            && reader.position + header.size() as u64 <= reader.size
        {
            reader.position += header.size() as u64;
            last = Some(header);
        }
        if let Some(last) = last {
            let timestamp = Some(last.max_timestamp).filter(|timestamp| *timestamp >= 0);
            return Ok((last.next_offset().max(last_base_offset), timestamp));
        }
    }
    Ok((last_base_offset, None))
}
