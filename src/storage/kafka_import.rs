//! Imports one partition directory that Apache Kafka wrote, for `ottla import`.
//!
//! The batches are checked and copied as they are, in one pass. The indexes and the checkpoint are built anew
//! from them, and so are the producer state and the leader epochs where Kafka's own files do not have them.
//! Kafka's directory is only read.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::checkpoint::{Checkpoint, StoredCheckpoint};
use super::leader_epochs::{self, LeaderEpochCache};
use super::log::Log;
use super::partition_dir::{PartitionDir, SNAPSHOT};
use super::producer_state::ProducerStateManager;
use super::segment::Segment;
use super::segment_reader::{self, SegmentReader};
use super::state::LogState;
use super::{LogError, LogResult, LogStore, producer_snapshot};
use crate::config::TopicConfig;
use crate::platform::{Disk, OsDisk, Wait};
use crate::records::RecordBatch;
use crate::types::{LeaderEpoch, Offset, TopicId};

/// Batches are gathered into writes of at least this size.
const WRITE_BYTES: usize = 1 << 20;

/// One of Kafka's partition directories, and what Kafka's metadata and checkpoint files say about it.
#[derive(Debug, Clone)]
pub struct KafkaPartitionDir {
    pub path: PathBuf,
    pub topic_id: TopicId,
    pub config: Arc<TopicConfig>,
    /// The partition's leader epoch in Kafka's metadata. A batch with a higher epoch counts as damaged.
    pub leader_epoch: LeaderEpoch,
    pub log_start_offset: Offset,
    pub high_watermark: Offset,
    /// The first dirty offset, from Kafka's cleaner checkpoint.
    pub first_dirty_offset: Offset,
    /// Kafka's recovery point. The log must reach this offset, and only what follows it may be torn.
    pub recovery_point: Offset,
    pub has_stopped_cleanly: bool,
}

fn read_leader_epochs(dir: &Path) -> LeaderEpochCache {
    std::fs::read(dir.join(leader_epochs::FILE))
        .ok()
        .and_then(|bytes| LeaderEpochCache::decode(&bytes))
        .unwrap_or_default()
}

impl KafkaPartitionDir {
    /// Whether the replica has seen a leader epoch that Kafka's metadata does not have, which means that the
    /// metadata is out of date.
    pub fn is_ahead_of_metadata(&self) -> bool {
        read_leader_epochs(&self.path).latest() > Some(self.leader_epoch)
    }

    /// Copies the partition into the new directory `to`, and syncs everything. Adds its progress to
    /// `copied_bytes`. Returns warnings for the user, each worded to follow the partition's name.
    pub fn import_into(
        &self,
        store: &Arc<LogStore>,
        to: PathBuf,
        copied_bytes: &AtomicU64,
    ) -> LogResult<Vec<String>> {
        let segments = segment_reader::segments_in(&self.path)?;
        let mut notes = Vec::new();
        let Some((first, _)) = segments.first() else {
            return self.check_log_end_offset(Offset(0)).map(|()| notes);
        };
        let dir = PartitionDir::new(store, to);
        dir.disk().create_dir(&dir.path)?;
        if matches!(&segments[..], [(Offset(0), only)] if OsDisk.size(only)? == 0) {
            return self.check_log_end_offset(Offset(0)).map(|()| notes);
        }
        let mut state = LogState::blank(&dir, self.config.clone(), *first);
        state.unload_segments();
        state.load_epochs(read_leader_epochs(&self.path));
        let mut import = PartitionImport {
            dir: &dir,
            state,
            snapshots: segment_reader::numbered_files_in(&self.path, SNAPSHOT)?,
            copied_bytes,
        };
        for (index, (base, path)) in segments.iter().enumerate() {
            let mut reader = SegmentReader::open(path)?;
            let next = segments.get(index + 1).map(|(next, _)| *next);
            let limit = next.unwrap_or(Offset(i64::MAX)).min(Offset(base.0.saturating_add(1 << 31)));
            import.copy_segment(&mut reader, *base, limit, self.leader_epoch)?;
            let end = import.state.log_end_offset();
            let position = reader.position;
            let torn_bytes = reader.size - position;
            // Drop only a torn write at the very end of the log. Any other bad batch fails the import, and is
            // left for Kafka's own recovery or the operator to judge.
            let may_be_torn = next.is_none() && !self.has_stopped_cleanly && end >= self.recovery_point;
            if torn_bytes > 0 && (!may_be_torn || reader.skip_damage(end..limit)?) {
                return Err(LogError::damaged(
                    path,
                    format!("there is no sound batch at byte {position}, where offset {end} is next"),
                ));
            }
            notes.extend(
                (torn_bytes > 0).then(|| {
                    format!("ended in {torn_bytes} bytes of an unfinished write, which are left out")
                }),
            );
            let is_gap = |next: &Offset| {
                *next > end.max(self.log_start_offset).max(self.first_dirty_offset)
                    && !self.config.cleanup_policy.compact
            };
            if let Some(next) = next.filter(is_gap) {
                notes.push(format!(
                    "has no records from offset {end} up to {next}; unless it was once compacted, a segment \
                     is missing"
                ));
            }
        }
        self.check_log_end_offset(import.state.log_end_offset())?;
        let deleted_to = import
            .state
            .epochs()
            .first_start_offset()
            .filter(|offset| *offset > self.log_start_offset.max(*first) && !self.has_stopped_cleanly);
        if let Some(to) = deleted_to {
            notes.push(format!(
                "may have had its records below offset {to} deleted just before Kafka was killed; they are \
                 there again"
            ));
        }
        import.load_snapshots_up_to(import.state.log_end_offset());
        let mut state = import.state;
        state.finish_import(self.log_start_offset, self.high_watermark, self.first_dirty_offset);
        dir.write_topic_id(self.topic_id)?;
        let checkpoint = Checkpoint { topic_id: self.topic_id, rebuilding: true, ..Checkpoint::default() };
        let saved = StoredCheckpoint::new(checkpoint, LeaderEpochCache::unknown());
        let log = Log::from_parts(dir, self.topic_id, state, saved);
        log.write_checkpoint(&mut log.stored_checkpoint.lock(), None).map(|()| notes)
    }

    /// Checks the log end offset `end` against Kafka's recovery point. Without this check, a missing last
    /// segment would have offsets used twice, and a damaged base offset would renumber records.
    fn check_log_end_offset(&self, end: Offset) -> LogResult<()> {
        let synced = self.recovery_point;
        if end < synced || (self.has_stopped_cleanly && synced > Offset(0) && end > synced) {
            return Err(LogError::damaged(
                &self.path,
                format!("it ends at offset {end}, and Kafka noted that it had synced up to {synced}"),
            ));
        }
        Ok(())
    }
}

/// The import of one partition, in progress.
struct PartitionImport<'a> {
    dir: &'a PartitionDir,
    state: LogState,
    /// Kafka's producer snapshots that have not been reached yet, in offset order. They are preferred to a
    /// replay, because they know producers whose batches are gone, and omit producers that have expired.
    snapshots: Vec<(Offset, PathBuf)>,
    copied_bytes: &'a AtomicU64,
}

impl PartitionImport<'_> {
    /// Copies and indexes the segment at `base`. Stops before the first batch that is corrupt, is out of
    /// order, reaches the offset `limit`, or has a leader epoch above `last_epoch`.
    fn copy_segment(
        &mut self,
        reader: &mut SegmentReader,
        base: Offset,
        limit: Offset,
        last_epoch: LeaderEpoch,
    ) -> LogResult<()> {
        let segment = Segment::new(self.dir, base);
        segment.create()?;
        let file = segment.log_file.clone();
        self.state.load_segment(segment);
        self.state.load_log_end_offset(base);
        let mut pending = Vec::new();
        let mut written = 0;
        loop {
            let next = reader
                .peek(self.state.log_end_offset()..limit)?
                .filter(|(header, _)| header.leader_epoch <= last_epoch);
            if !pending.is_empty() && (next.is_none() || pending.len() >= WRITE_BYTES) {
                file.write_at(&pending, &[], written, Wait::Allowed)?;
                // Leave the last pages out of the write-back, because the next write to them would have to
                // wait for it.
                let pages = |position: u64| position - position % (64 << 10);
                let range = pages(written)..pages(written + pending.len() as u64);
                if !range.is_empty() {
                    file.handle(Wait::Allowed)?.start_write_back(range);
                }
                self.copied_bytes.fetch_add(pending.len() as u64, Ordering::Relaxed);
                written += pending.len() as u64;
                pending.clear();
            }
            let Some((header, bytes)) = next else { break };
            let marker = header
                .is_control()
                .then(|| RecordBatch::take(&mut bytes.to_vec().into())?.marker())
                .flatten();
            pending.extend_from_slice(bytes);
            reader.position += header.size() as u64;
            self.load_snapshots_up_to(header.base_offset);
            self.state.import_batch(&header, marker);
        }
        // Keep the modification time, because retention uses it for records without timestamps.
        file.set_modified_ms(OsDisk.modified_ms(&reader.path)?)?;
        self.state.store_loaded_indexes()?;
        self.state.active_segment().files()[..3].iter().try_for_each(|file| file.assume_dirty())
    }

    /// Replaces the producer state with Kafka's latest readable snapshot at or below `offset`, provided that
    /// it covers every batch copied so far.
    fn load_snapshots_up_to(&mut self, offset: Offset) {
        let due = self.snapshots.partition_point(|(at, _)| *at <= offset);
        let read = |(at, path): (Offset, PathBuf)| -> Option<ProducerStateManager> {
            producer_snapshot::decode(&std::fs::read(path).ok()?)
                .ok()
                .filter(|_| at >= self.state.log_end_offset())
        };
        if let Some(producers) = self.snapshots.drain(..due).rev().find_map(read) {
            self.state.load_producers(producers);
        }
    }
}
