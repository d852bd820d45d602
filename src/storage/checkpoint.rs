//! The `recovery-point` file: the one file that says what in a partition directory can be trusted after a
//! crash.
//!
//! Everything below the recovery point is synced to disk: batches, index entries, the producer snapshot and
//! the leader epochs. Recovery scans only what follows. Replacing the file is also the moment at which
//! retention and compaction take effect. The unlinks and renames come afterwards, and recovery repeats them
//! after a crash.
//!
//! The layout is `version i16 = 1, CRC-32C u32`, and then the fields of [`Checkpoint`] in order: the topic
//! id, and every other value as an i64. The first release of ottla neither writes nor reads the last field.

use std::collections::BTreeSet;
use std::ops::Range;

use super::index::TimeEntry;
use super::leader_epochs::{self, LeaderEpochCache};
use super::log::Log;
use super::partition_dir::{PartitionDir, SNAPSHOT};
use super::segment::PendingIndexWrites;
use super::state::{DirectoryState, LogPosition, LogState};
use super::{LogError, LogResult, producer_snapshot};
use crate::protocol::wire::{self, Malformed, Reader};
use crate::types::{Offset, TopicId};

pub(super) const FILE: &str = "recovery-point";
const VERSION: i16 = 1;

/// The content of a `recovery-point` file.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(super) struct Checkpoint {
    /// The topic id. `partition.metadata` holds it too, but that file has no checksum.
    pub topic_id: TopicId,
    /// The recovery point: the end of the log when the checkpoint was made.
    pub recovery_point: LogPosition,
    /// How many entries the offset index of the recovery point's segment had.
    pub offset_entries: usize,
    /// How many entries the time index of that segment had.
    pub time_entries: usize,
    /// The largest timestamp of that segment, and its relative offset.
    pub max_timestamp: (i64, i32),
    pub log_start_offset: Offset,
    pub high_watermark: Offset,
    /// The offset of a second producer snapshot, at or below the high watermark. A truncation rebuilds the
    /// producer state from there, and so need not replay the whole log.
    pub committed_snapshot_offset: Offset,
    /// The base offset of the first segment. Recovery removes any older segment, which retention had not yet
    /// unlinked.
    pub first_base_offset: Offset,
    /// The size of all segments below the recovery point, by which recovery notices a missing or short file.
    pub total_bytes: u64,
    /// The number of aborted transactions below the recovery point, which does the same for `.txnindex`
    /// files.
    pub total_aborted: usize,
    /// The wrapping sum of the segments' largest timestamps. It reveals a damaged time index, which could
    /// otherwise make retention delete a segment early.
    pub max_timestamp_sum: i64,
    /// The first dirty offset, below which the log is compacted.
    pub first_dirty_offset: Offset,
    /// The earliest time at which compaction may remove a tombstone or a transaction marker.
    pub next_delete_horizon_ms: i64,
    /// A swap that compaction has committed: the `.cleaned` files whose base offset is the start of this
    /// range replace all segments in the range. The range is empty if there is no swap.
    pub swap: Range<Offset>,
    /// Whether a rebuild of the indexes has begun and not finished. If so, the index files cannot be trusted.
    pub rebuilding: bool,
    /// The purge offset: the offset after the last tombstone or transaction marker that compaction has
    /// removed.
    pub purged_to: Offset,
}

/// What the `recovery-point` and `leader-epoch-checkpoint` files hold, so that an unchanged one is not
/// written again.
#[derive(Debug, Default)]
pub(super) struct StoredCheckpoint {
    checkpoint: Checkpoint,
    epochs: LeaderEpochCache,
    /// Whether recovery has changed files that only a checkpoint makes durable, even if that is the same one.
    is_checkpoint_demanded: bool,
}

impl StoredCheckpoint {
    /// What recovery found on disk, or what an import starts from.
    pub fn new(checkpoint: Checkpoint, epochs: LeaderEpochCache) -> Self {
        Self { checkpoint, epochs, is_checkpoint_demanded: false }
    }

    pub fn demand_checkpoint(&mut self) {
        self.is_checkpoint_demanded = true;
    }

    pub fn is_checkpoint_demanded(&self) -> bool {
        self.is_checkpoint_demanded
    }

    /// The checkpoint that recovery would start from after a crash.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Whether a checkpoint of `state` would differ from this one, or is demanded anyway.
    pub fn is_outdated(&self, state: &LogState) -> bool {
        self.is_checkpoint_demanded
            || (!state.status().is_blank()
                && Checkpoint::succeeding(state, &self.checkpoint) != self.checkpoint)
    }

    /// Notes that `plan` has failed at an unknown step.
    pub fn abandon(&mut self, plan: &CheckpointPlan) {
        if plan.has_new_epochs {
            self.epochs = LeaderEpochCache::unknown();
        }
    }

    /// Notes that a truncation has written `checkpoint`, and left the leader epoch file as it was.
    pub fn replace_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint = checkpoint;
    }
}

impl Log {
    /// Syncs the log and moves the recovery point to the log end offset. Does nothing if nothing has changed
    /// since the last checkpoint. A full disk leaves the log in service, unless a gap in the offsets depends
    /// on this checkpoint. Any other failure takes the log offline.
    pub fn checkpoint(&self) -> LogResult<()> {
        let mut saved = self.stored_checkpoint.lock();
        let state = self.lock()?;
        if !saved.is_outdated(&state) {
            return Ok(());
        }
        let is_needed = state.offsets().has_uncheckpointed_gap();
        drop(state);
        if is_needed {
            self.write_checkpoint(&mut saved, None)
        } else {
            self.try_write_checkpoint(&mut saved, None)
        }
    }

    /// Whether [`Self::checkpoint`] could do or report anything. This never waits for the disk.
    pub(super) fn may_need_checkpoint(&self) -> bool {
        self.stored_checkpoint
            .try_lock()
            .is_none_or(|saved| self.lock().is_err() || saved.is_outdated(&self.state.lock()))
    }

    /// Takes the state of this blank log for its checkpoint, without writing it.
    pub(super) fn assume_first_checkpoint(&self, saved: &mut StoredCheckpoint) -> LogResult<()> {
        saved.checkpoint = Checkpoint { topic_id: self.topic_id, ..Checkpoint::of(&*self.lock()?) };
        Ok(())
    }

    /// Writes a blank log's topic id and first checkpoint, and makes its directory durable. This must come
    /// before the first segment is created.
    pub(super) fn write_first_checkpoint(&self) -> LogResult<()> {
        let mut saved = self.stored_checkpoint.lock();
        self.assume_first_checkpoint(&mut saved)?;
        self.lock()?.set_directory(DirectoryState::Complete);
        self.dir.write_topic_id(self.topic_id)?;
        let start = saved.checkpoint.recovery_point.offset;
        // Recovery assumes an empty producer state and no leader epochs only for a log that starts at offset
        // 0. Any other log needs the two files.
        if start != Offset(0) {
            let state = self.lock()?;
            let producers = producer_snapshot::encode(state.producers());
            saved.epochs = state.epochs().clone();
            drop(state);
            saved.checkpoint.committed_snapshot_offset = start;
            self.dir.disk().write(&self.dir.file_path(start, SNAPSHOT), &producers)?;
            self.dir
                .disk()
                .write(&self.dir.path.join(leader_epochs::FILE), saved.epochs.encode().as_bytes())?;
            self.dir.sync()?;
        }
        self.dir.disk().write(&self.dir.path.join(FILE), &saved.checkpoint.encode())?;
        self.dir.sync()?;
        self.dir.sync_parent()
    }

    /// Like [`Self::try_write_checkpoint`], but any failure takes the log offline, even a full disk.
    pub(super) fn write_checkpoint(
        &self,
        saved: &mut StoredCheckpoint,
        swap: Option<Range<Offset>>,
    ) -> LogResult<()> {
        self.fail_on_error(self.try_write_checkpoint(saved, swap))
    }

    /// Syncs everything that a checkpoint relies on, and then replaces the checkpoint file. `swap` is the
    /// range of segments that compaction's output replaces, if any. On a full disk this fails, but the
    /// previous checkpoint stays in force and the log stays in service.
    pub(super) fn try_write_checkpoint(
        &self,
        saved: &mut StoredCheckpoint,
        swap: Option<Range<Offset>>,
    ) -> LogResult<()> {
        let plan = CheckpointPlan::new(&*self.lock()?, saved, swap);
        self.fail_on_error_unless_disk_full((|| {
            let disk = self.dir.disk();
            self.sync()?;
            if plan.creates_indexes {
                plan.index_writes.iter().try_for_each(|(_, writes)| writes.create_indexes())?;
            }
            plan.index_writes.iter().try_for_each(|(_, writes)| writes.write())?;
            plan.index_writes.iter().try_for_each(|(_, writes)| writes.sync())?;
            if let Some(bytes) = &plan.producers {
                disk.write(&self.dir.file_path(plan.offset(), SNAPSHOT), bytes)?;
            }
            // Both branches sync the directory, so the names of new files are durable before the checkpoint
            // relies on them.
            if plan.has_new_epochs {
                disk.replace(&self.dir.path.join(leader_epochs::FILE), plan.epochs.encode().as_bytes())?;
            } else {
                self.dir.sync()?;
            }
            plan.checkpoint.write(&self.dir)?;
            plan.remove_old_snapshots(&self.dir)
        })())
        .inspect_err(|_| {
            saved.abandon(&plan);
            if !saved.checkpoint.needs_snapshot(plan.offset()) && self.lock().is_ok() {
                let _ = self.dir.disk().remove(&self.dir.file_path(plan.offset(), SNAPSHOT));
            }
        })?;
        self.finish_checkpoint(saved, plan);
        Ok(())
    }

    /// Notes that the checkpoint of `plan`, and everything that it relies on, is durable.
    pub(super) fn finish_checkpoint(&self, saved: &mut StoredCheckpoint, plan: CheckpointPlan) {
        self.mark_indexes_stored(&plan.index_writes);
        let mut state = self.state.lock();
        state.offsets_mut().mark_checkpointed(plan.offset(), plan.checkpoint.log_start_offset);
        state.set_directory(DirectoryState::Complete);
        *saved = StoredCheckpoint::new(plan.checkpoint, plan.epochs);
    }

    /// Writes pending index entries to their files, without an fsync.
    pub(super) fn store_indexes(&self, saved: &StoredCheckpoint) -> LogResult<()> {
        let index_writes = pending_index_writes(&*self.lock()?, saved);
        self.fail_on_error_unless_disk_full(index_writes.iter().try_for_each(|(_, writes)| writes.write()))?;
        self.mark_indexes_stored(&index_writes);
        Ok(())
    }

    fn mark_indexes_stored(&self, index_writes: &[(Offset, PendingIndexWrites)]) {
        let mut state = self.state.lock();
        index_writes
            .iter()
            .for_each(|(base, writes)| state.segments_mut().mark_indexes_stored(*base, writes));
    }
}

/// Everything that one checkpoint writes, copied from the log at one moment.
pub(super) struct CheckpointPlan {
    pub checkpoint: Checkpoint,
    previous: Checkpoint,
    /// The producer snapshot at the new recovery point, unless that file exists.
    pub producers: Option<Vec<u8>>,
    pub index_writes: Vec<(Offset, PendingIndexWrites)>,
    /// Whether the log is young, and so has no index files yet.
    pub creates_indexes: bool,
    pub epochs: LeaderEpochCache,
    pub has_new_epochs: bool,
}

impl CheckpointPlan {
    pub fn new(state: &LogState, saved: &StoredCheckpoint, swap: Option<Range<Offset>>) -> Self {
        let previous = saved.checkpoint.clone();
        let checkpoint =
            Checkpoint { swap: swap.unwrap_or_default(), ..Checkpoint::succeeding(state, &previous) };
        let has_moved = checkpoint.recovery_point.offset != previous.recovery_point.offset;
        Self {
            producers: (has_moved || previous.rebuilding)
                .then(|| producer_snapshot::encode(state.producers())),
            index_writes: pending_index_writes(state, saved),
            creates_indexes: state.directory().is_young(),
            epochs: state.epochs().clone(),
            has_new_epochs: *state.epochs() != saved.epochs,
            checkpoint,
            previous,
        }
    }

    /// The offset of the new recovery point.
    pub fn offset(&self) -> Offset {
        self.checkpoint.recovery_point.offset
    }

    pub fn remove_old_snapshots(&self, dir: &PartitionDir) -> LogResult<()> {
        self.checkpoint.remove_snapshots_of(&self.previous, dir)
    }
}

/// The pending index entries of each segment that may have changed since the last checkpoint, by base offset.
fn pending_index_writes(state: &LogState, saved: &StoredCheckpoint) -> Vec<(Offset, PendingIndexWrites)> {
    let from = if saved.checkpoint.rebuilding {
        0
    } else {
        state.segments().index_of(saved.checkpoint.recovery_point.segment_base_offset)
    };
    state.segments()[from..]
        .iter()
        .map(|segment| (segment.base_offset, segment.pending_index_writes()))
        .collect()
}

impl Checkpoint {
    /// The checkpoint of `state` that is to replace `previous`. Its second producer snapshot is the first of
    /// these that is at or below the high watermark: the new snapshot at the log end offset, or one of the
    /// two that `previous` kept.
    pub fn succeeding(state: &LogState, previous: &Self) -> Self {
        let snapshots =
            [state.log_end_offset(), previous.recovery_point.offset, previous.committed_snapshot_offset];
        let floor = snapshots.into_iter().find(|offset| *offset <= state.high_watermark());
        Self {
            topic_id: previous.topic_id,
            committed_snapshot_offset: floor.unwrap_or_default(),
            ..Self::of(state)
        }
    }

    /// Whether this checkpoint relies on the producer snapshot at `offset`.
    pub fn needs_snapshot(&self, offset: Offset) -> bool {
        offset == self.recovery_point.offset || offset == self.committed_snapshot_offset
    }

    /// Removes the producer snapshots that `previous` relied on and this checkpoint does not.
    pub fn remove_snapshots_of(&self, previous: &Self, dir: &PartitionDir) -> LogResult<()> {
        let snapshots = BTreeSet::from([previous.recovery_point.offset, previous.committed_snapshot_offset]);
        let mut unneeded = snapshots.into_iter().filter(|offset| !self.needs_snapshot(*offset));
        Ok(unneeded.try_for_each(|offset| dir.disk().remove(&dir.file_path(offset, SNAPSHOT)))?)
    }

    /// Describes `state` as a checkpoint, without a topic id or a second producer snapshot.
    pub fn of(state: &LogState) -> Self {
        let active = state.active_segment();
        let TimeEntry { timestamp, offset } = active.max_timestamp;
        Self {
            topic_id: TopicId::NONE,
            recovery_point: state.end_position(),
            offset_entries: active.offset_index.len(),
            time_entries: active.time_index.len(),
            max_timestamp: (timestamp, offset),
            log_start_offset: state.log_start_offset(),
            high_watermark: state.high_watermark(),
            committed_snapshot_offset: Offset(0),
            first_base_offset: state.segments().first_base_offset(),
            total_bytes: state.segments().size_bytes(),
            total_aborted: state.segments().iter().map(|segment| segment.aborted_txns.len()).sum(),
            max_timestamp_sum: state
                .segments()
                .iter()
                .fold(0, |sum, segment| sum.wrapping_add(segment.max_timestamp.timestamp)),
            first_dirty_offset: state.compaction().first_dirty_offset(),
            next_delete_horizon_ms: state.compaction().next_delete_horizon_ms(),
            swap: Range::default(),
            rebuilding: false,
            purged_to: state.compaction().purges().purged_to,
        }
    }

    /// Replaces the file atomically and durably. Everything that the checkpoint relies on must be synced.
    pub fn write(&self, dir: &PartitionDir) -> LogResult<()> {
        Ok(dir.disk().replace(&dir.path.join(FILE), &self.encode())?)
    }

    /// Returns `None` if the file is missing or its checksum is wrong. Fails if a newer release wrote it.
    pub fn read(dir: &PartitionDir) -> LogResult<Option<Self>> {
        let path = dir.path.join(FILE);
        let bytes = dir.disk().read(&path)?.unwrap_or_default();
        match wire::read_checksum_header(&bytes) {
            Ok((VERSION, mut body)) => {
                Self::decode(&mut body).map(Some).map_err(|why| LogError::damaged(path, why))
            }
            // A file of zeros can pass as version 0 with an empty body and a matching checksum. Treat it like
            // a wrong checksum.
            Ok((0, _)) | Err(_) => Ok(None),
            Ok((version, _)) => {
                Err(LogError::damaged(path, format!("version {version} is from a newer release")))
            }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let body = wire::encode(false, |writer| {
            writer
                .id(self.topic_id)
                .i64(self.recovery_point.offset.0)
                .i64(self.recovery_point.segment_base_offset.0)
                .u64(self.recovery_point.position);
            writer.u64(self.offset_entries as u64).u64(self.time_entries as u64);
            writer.i64(self.max_timestamp.0).i64(self.max_timestamp.1.into());
            writer
                .i64(self.log_start_offset.0)
                .i64(self.high_watermark.0)
                .i64(self.committed_snapshot_offset.0)
                .i64(self.first_base_offset.0);
            writer.u64(self.total_bytes).u64(self.total_aborted as u64).i64(self.max_timestamp_sum);
            writer.i64(self.first_dirty_offset.0).i64(self.next_delete_horizon_ms);
            writer.i64(self.swap.start.0).i64(self.swap.end.0).i64(self.rebuilding.into());
            writer.i64(self.purged_to.0);
        });
        wire::add_checksum_header(VERSION, &body)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let checkpoint = Self {
            topic_id: reader.id()?,
            recovery_point: LogPosition {
                offset: Offset(reader.i64()?),
                segment_base_offset: Offset(reader.i64()?),
                position: reader.u64()?,
            },
            offset_entries: reader.u64()? as usize,
            time_entries: reader.u64()? as usize,
            max_timestamp: (reader.i64()?, reader.i64()? as i32),
            log_start_offset: Offset(reader.i64()?),
            high_watermark: Offset(reader.i64()?),
            committed_snapshot_offset: Offset(reader.i64()?),
            first_base_offset: Offset(reader.i64()?),
            total_bytes: reader.u64()?,
            total_aborted: reader.u64()? as usize,
            max_timestamp_sum: reader.i64()?,
            first_dirty_offset: Offset(reader.i64()?),
            next_delete_horizon_ms: reader.i64()?,
            swap: Offset(reader.i64()?)..Offset(reader.i64()?),
            rebuilding: reader.i64()? != 0,
            purged_to: Offset(0),
        };
        // The first release did not write the purge offset. For its files, assume that compaction purged as
        // far as it cleaned.
        let purged_to =
            if reader.rest().is_empty() { checkpoint.first_dirty_offset } else { Offset(reader.i64()?) };
        Ok(Self { purged_to, ..checkpoint })
    }
}
