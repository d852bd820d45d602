//! The leader's appends, and what they share with a follower's: writing, and rolling segments.
//!
//! An append assigns offsets and writes the batch to the page cache under the log's lock, so the batch
//! survives a crash of the process. It survives a power cut only once it has been synced,
//! [in place](super::sync) or through the [journal](super::journal).

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use parking_lot::MutexGuard;

use super::index::{IndexEntry, OffsetEntry, TimeEntry};
use super::log::Log;
use super::producer_state::{AppendOrigin, ProducerError};
use super::segment::Segment;
use super::state::{DirectoryState, LogState, LogWriter};
use super::{LogError, LogResult};
use crate::platform::Wait;
use crate::records::{BatchHeader, EndTxnMarker, RecordBatch};
use crate::types::{LeaderEpoch, Offset};

/// A log asks the kernel to start writing its dirty pages after this many bytes. Steps of 8 MiB more than
/// doubled the 99th percentile of produce latency.
const WRITE_BACK_BYTES: u64 = 1 << 20;
/// Index entries are written to their files each time the active segment has grown by this many bytes.
const INDEX_STEP_BYTES: u64 = 8 << 20;
/// A young log keeps its index entries in memory, and has no checkpoint of its own, up to this size.
const MAX_YOUNG_BYTES: u64 = 64 << 20;

/// The outcome of a leader's append.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogAppendInfo {
    pub base_offset: Offset,
    /// The offset after the batch's last record.
    pub next_offset: Offset,
    pub max_timestamp: i64,
    pub log_start_offset: Offset,
    /// Whether the batch was an idempotent producer's retry. If so, nothing was written, and the offsets and
    /// the timestamp are those of the original batch.
    pub is_duplicate: bool,
    /// Whether the caller should schedule a call of [`Log::write_back`].
    pub wants_write_back: bool,
}

/// Why a leader's append failed.
#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Producer(#[from] ProducerError),
    #[error("The batch is larger than segment.bytes.")]
    LargerThanSegment,
}

impl Log {
    /// Assigns the next offsets and the leader epoch `epoch` to a validated batch, and writes it without an
    /// fsync. Fails unless the log leads in that epoch and the batch passes the producer checks.
    ///
    /// If a file must first be created or opened, `Wait::Never` fails with `WouldBlock` and appends nothing.
    pub fn append_as_leader(
        &self,
        epoch: LeaderEpoch,
        batch: &RecordBatch,
        origin: AppendOrigin,
        now_ms: i64,
        wait: Wait,
    ) -> Result<LogAppendInfo, AppendError> {
        loop {
            match self.try_append_as_leader(epoch, batch, origin, now_ms) {
                Err(AppendError::Log(LogError::WouldBlock)) if wait == Wait::Allowed => {
                    self.make_writable(&batch.header, now_ms)?
                }
                result => return result,
            }
        }
    }

    /// Rolls a new segment if the batch needs one, and opens the active segment's file. May wait for the
    /// disk.
    pub(super) fn make_writable(&self, header: &BatchHeader, now_ms: i64) -> LogResult<()> {
        self.roll_if(|state| state.must_roll(self, header, now_ms))?;
        let active = self.lock()?.active_segment().log_file.clone();
        match active.handle(Wait::Allowed) {
            Ok(_) | Err(LogError::Replaced) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// One attempt at an append, which never waits for the disk.
    fn try_append_as_leader(
        &self,
        leader_epoch: LeaderEpoch,
        batch: &RecordBatch,
        origin: AppendOrigin,
        now_ms: i64,
    ) -> Result<LogAppendInfo, AppendError> {
        let marker = batch.marker();
        let mut state = self.lock_as(LogWriter::Leader(leader_epoch))?;
        let header = BatchHeader { base_offset: state.log_end_offset(), leader_epoch, ..batch.header };
        let mut appended = LogAppendInfo {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp,
            log_start_offset: state.start_of_both_tiers(),
            is_duplicate: false,
            wants_write_back: false,
        };
        if header.size() as u64 > state.config().segment_bytes {
            return Err(AppendError::LargerThanSegment);
        }
        if header.producer.is_some()
            && let Some(original) = state.check_producer(&header, marker, origin, now_ms)?
        {
            appended.base_offset = original.last_offset + -i64::from(original.offset_delta);
            appended.next_offset = original.last_offset + 1;
            return Ok(LogAppendInfo { max_timestamp: original.timestamp, is_duplicate: true, ..appended });
        }
        appended.wants_write_back =
            self.write_batch(&mut state, &RecordBatch { header, body: batch.body.clone() }, marker, now_ms)?;
        Ok(appended)
    }

    /// Writes a batch whose base offset is the log end offset, or fails with `WouldBlock` if a segment must
    /// be rolled or opened first. Returns whether [`Log::write_back`] has work to do.
    pub(super) fn write_batch(
        &self,
        state: &mut LogState,
        batch: &RecordBatch,
        marker: Option<EndTxnMarker>,
        now_ms: i64,
    ) -> LogResult<bool> {
        if !state.status().accepts_appends() || state.must_roll(self, &batch.header, now_ms) {
            return Err(LogError::WouldBlock);
        }
        let index_interval_bytes = state.config().index_interval_bytes;
        let size_before = state.active_segment().size;
        let padded = self.pad_for_batch(state, batch.header.size() as u64);
        match padded.and_then(|()| state.segments_mut().write_to_active(batch, index_interval_bytes)) {
            Err(LogError::WouldBlock) => return Err(LogError::WouldBlock),
            // On a full disk, truncate the partial write away. The file's content is then known again, so the
            // log can stay in service.
            Err(error)
                if error.is_out_of_space()
                    && state.active_segment().log_file.truncate(size_before).is_ok() =>
            {
                state.segments_mut().set_padded_size(0);
                return Err(error);
            }
            written => written.inspect_err(|error| state.status_mut().fail(&self.dir, error))?,
        }
        state.finish_append(&batch.header, marker, timestamp_or(&batch.header, now_ms));
        let rolled = size_before == 0 && state.segments().len() > 1;
        Ok(rolled || size_before / WRITE_BACK_BYTES != state.active_segment().size / WRITE_BACK_BYTES)
    }

    /// Rolls a new segment if `should_roll` says so and the active segment spans any offset. A blank log gets
    /// its first segment regardless. The old segment is not synced here, so a crash can tear any segment past
    /// the recovery point, and not only the last.
    pub(super) fn roll_if(&self, should_roll: impl FnOnce(&LogState) -> bool) -> LogResult<()> {
        let _rolling = self.rolling.lock();
        let mut state = self.lock()?;
        let is_blank = state.status().is_blank();
        if !is_blank {
            if state.active_segment().base_offset == state.log_end_offset() || !should_roll(&state) {
                return Ok(());
            }
            if state.directory().is_young() {
                // Without a checkpoint, recovery allows only the last segment to be torn.
                MutexGuard::unlocked(&mut state, || {
                    self.try_write_checkpoint(&mut self.stored_checkpoint.lock(), None)
                })?;
                state.status().check_in_service()?;
            }
            state.status_mut().pause_appends();
        }
        let segment = Segment::new(&self.dir, state.log_end_offset());
        let old_file = state.active_segment().log_file.clone();
        let begins_young = state.directory() == DirectoryState::Empty && self.dir.store.is_journal_enabled();
        drop(state);

        if !is_blank {
            self.remove_padding()?;
            // An earlier process may have cut the padding off without a sync.
            self.fail_on_error(old_file.assume_dirty())?;
        } else {
            // The journal may still hold batches of an earlier log of this name.
            self.fail_on_error_unless_disk_full(self.dir.store.forget_in_journal(self.dir.name()))?;
            if begins_young {
                return self.begin_young(segment);
            }
            self.fail_on_error_unless_disk_full(self.write_first_checkpoint())?;
        }
        if let Err(error) = self.fail_on_error_unless_disk_full(segment.create()) {
            // Remove whatever was created. Appends go on in the old segment, which may grow past this base
            // offset, and recovery must not find a segment that overlaps it.
            if error.is_out_of_space() {
                self.fail_on_error(
                    self.dir.remove_segment(segment.base_offset).and_then(|()| self.dir.sync()),
                )?;
            }
            self.state.lock().status_mut().resume_appends();
            return Err(error);
        }
        self.lock()?.finish_roll(segment);
        Ok(())
    }

    /// Gives a blank log its first segment, and makes it a young log. Nothing is synced.
    fn begin_young(&self, segment: Segment) -> LogResult<()> {
        self.assume_first_checkpoint(&mut self.stored_checkpoint.lock())?;
        let created =
            self.dir.write_topic_id_unsynced(self.topic_id).and_then(|_| segment.log_file.create_and_open());
        self.fail_on_error_unless_disk_full(created)?;
        let mut state = self.lock()?;
        state.set_directory(DirectoryState::YoungUnsynced);
        state.finish_roll(segment);
        Ok(())
    }

    /// Asks the kernel to start writing the active segment's dirty pages, so that they do not pile up and
    /// stall appends. This makes nothing durable. Returns whether [`Log::store_progress`] has work to do.
    pub fn write_back(&self) -> LogResult<bool> {
        let mut state = self.lock()?;
        let file = state.active_segment().log_file.clone();
        let range = state.segments_mut().take_write_back_range();
        let has_rolled = range.start == 0 && state.segments().len() > 1;
        let has_progress = has_rolled || range.start / INDEX_STEP_BYTES != range.end / INDEX_STEP_BYTES;
        drop(state);

        if let Some(handle) = file.handle(Wait::Never).ok().filter(|_| !range.is_empty()) {
            handle.start_write_back(range);
        }
        Ok(has_progress)
    }

    /// Writes pending index entries to their files. After a roll it makes a full checkpoint instead, so that
    /// recovery never has much more than one segment to scan. A young log has no index files, and gets its first
    /// checkpoint here if it grows large before the periodic one.
    pub fn store_progress(&self) -> LogResult<()> {
        let state = self.lock()?;
        let base = state.active_segment().base_offset;
        let is_young = state.directory().is_young();
        if is_young && state.active_segment().size < MAX_YOUNG_BYTES {
            return Ok(());
        }
        drop(state);
        // Do nothing if a checkpoint is under way. Waiting for a slow one would pile up blocking threads, and
        // the next call does whatever this one skips.
        match self.stored_checkpoint.try_lock() {
            Some(mut saved) if is_young || saved.checkpoint().recovery_point.segment_base_offset != base => {
                self.try_write_checkpoint(&mut saved, None)
            }
            Some(saved) => self.store_indexes(&saved),
            None => Ok(()),
        }
    }
}

/// The batch's largest timestamp, or `now_ms` if it has none.
fn timestamp_or(header: &BatchHeader, now_ms: i64) -> i64 {
    if header.max_timestamp >= 0 { header.max_timestamp } else { now_ms }
}

impl LogState {
    /// Whether the batch needs a new segment: because its relative offset would not fit an index entry, or
    /// because of `segment.bytes`, `segment.index.bytes` or `segment.ms`.
    fn must_roll(&self, log: &Log, header: &BatchHeader, now_ms: i64) -> bool {
        let active = self.active_segment();
        let config = self.config();
        if self.log_end_offset() + i64::from(header.last_offset_delta) - active.base_offset
            > i64::from(i32::MAX)
        {
            return true;
        }
        let Some(since_ms) = self.segments().active_since_ms() else { return false };
        let index_bytes = ((active.offset_index.len() + 1) * OffsetEntry::LEN)
            .max((active.time_index.len() + 2) * TimeEntry::LEN);
        active.size + header.size() as u64 > config.segment_bytes
            || index_bytes as u64 > config.segment_index_bytes
            || timestamp_or(header, now_ms).saturating_sub(since_ms) > self.roll_after_ms(log)
    }

    /// How much time the active segment may span: `segment.ms`, or a compacted topic's
    /// `max.compaction.lag.ms` if that is less, minus a jitter that is fixed for each segment.
    fn roll_after_ms(&self, log: &Log) -> i64 {
        let config = self.config();
        let lag_ms = if config.cleanup_policy.compact { config.max_compaction_lag_ms } else { i64::MAX };
        let limit_ms = config.segment_ms.min(lag_ms);
        let Some(max_jitter_ms) =
            u64::try_from(config.segment_jitter_ms.min(limit_ms)).ok().filter(|span| *span > 0)
        else {
            return limit_ms;
        };
        let hash = BuildHasherDefault::<DefaultHasher>::new()
            .hash_one((&log.dir.path, self.active_segment().base_offset));
        limit_ms - (hash % max_jitter_ms) as i64
    }
}
