//! Appending, rolling and syncing.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::index::{Entry, OffsetEntry, TimeEntry};
use super::log::Log;
use super::producers::{Origin, ProducerError};
use super::segment::Segment;
use super::state::{State, Writer};
use super::{LogError, LogResult};
use crate::platform::Wait;
use crate::records::{Batch, Header, Marker};
use crate::types::{LeaderEpoch, Offset};

/// A log asks for write-back after this much. Steps of 8 MiB more than doubled the 99th percentile of latency.
const WRITE_BACK_BYTES: u64 = 1 << 20;
/// Index entries move to their files after this much of the log.
const INDEX_STEP_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    pub next_offset: Offset,
    pub max_timestamp: i64,
    pub log_start: Offset,
    /// The batch was a retry, and the offsets are its original's.
    pub duplicate: bool,
    /// [`Log::write_back`] has work to do.
    pub wants_write_back: bool,
}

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
    /// Gives a batch its offset and writes it. If a file must first be made or opened, `Wait::Never`
    /// fails with `WouldBlock` and changes nothing.
    pub fn append(
        &self,
        epoch: LeaderEpoch,
        batch: &Batch,
        origin: Origin,
        now_ms: i64,
        wait: Wait,
    ) -> Result<Appended, AppendError> {
        loop {
            match self.try_append(epoch, batch, origin, now_ms) {
                Err(AppendError::Log(LogError::WouldBlock)) if wait == Wait::Allowed => {
                    self.make_writable(&batch.header, now_ms)?
                }
                result => return result,
            }
        }
    }

    /// Makes or opens the file that a batch would go to.
    pub(super) fn make_writable(&self, header: &Header, now_ms: i64) -> LogResult<()> {
        self.roll_if(|state| state.must_roll(self, header, now_ms))?;
        let active = self.lock()?.active().log.clone();
        match active.handle(Wait::Allowed) {
            Ok(_) | Err(LogError::Replaced) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn try_append(
        &self,
        leader_epoch: LeaderEpoch,
        batch: &Batch,
        origin: Origin,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        let marker = batch.marker();
        let mut state = self.lock_as(Writer::Leader(leader_epoch))?;
        let header = Header { base_offset: state.log_end_offset(), leader_epoch, ..batch.header };
        let mut appended = Appended {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp,
            log_start: state.log_start_offset(),
            duplicate: false,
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
            return Ok(Appended { max_timestamp: original.timestamp, duplicate: true, ..appended });
        }
        appended.wants_write_back =
            self.write(&mut state, &Batch { header, body: batch.body.clone() }, marker, now_ms)?;
        Ok(appended)
    }

    /// Writes a batch that has its offset, without waiting. Returns whether [`Log::write_back`] has work to do.
    pub(super) fn write(
        &self,
        state: &mut State,
        batch: &Batch,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> LogResult<bool> {
        if !state.status().accepts_appends() || state.must_roll(self, &batch.header, now_ms) {
            return Err(LogError::WouldBlock);
        }
        let (interval, size_before) = (state.config().index_interval_bytes, state.active().size);
        match state.segments_mut().write_to_active(batch, interval) {
            Err(LogError::WouldBlock) => return Err(LogError::WouldBlock),
            // A write that found no space is taken back, and then nothing about the file is unknown.
            Err(error) if error.is_out_of_space() && state.active().log.truncate(size_before).is_ok() => {
                return Err(error);
            }
            written => written.inspect_err(|error| state.status_mut().fail(&self.folder, error))?,
        }
        state.finish_append(&batch.header, marker, timestamp_or(&batch.header, now_ms));
        let rolled = size_before == 0 && state.segments().len() > 1;
        Ok(rolled || size_before / WRITE_BACK_BYTES != state.active().size / WRITE_BACK_BYTES)
    }

    /// Begins a new segment if `wanted` says so and the active one spans any offset. Waits for no sync of
    /// the old one, so a crash can tear any segment past the recovery point.
    pub(super) fn roll_if(&self, wanted: impl FnOnce(&State) -> bool) -> LogResult<()> {
        let _rolling = self.rolling.lock();
        let mut state = self.lock()?;
        let blank = state.status().is_blank();
        if !blank {
            if state.active().base == state.log_end_offset() || !wanted(&state) {
                return Ok(());
            }
            state.status_mut().pause_appends();
        }
        let segment = Segment::new(&self.folder, state.log_end_offset());
        drop(state);

        if blank {
            self.or_fail_unless_full(self.save_first())?;
        }
        if let Err(error) = self.or_fail_unless_full(segment.create()) {
            // The old segment may grow past where this one was to begin.
            if error.is_out_of_space() {
                self.or_fail(self.folder.remove_segment(segment.base).and_then(|()| self.folder.sync()))?;
            }
            self.state.lock().status_mut().resume_appends();
            return Err(error);
        }
        self.lock()?.finish_roll(segment);
        Ok(())
    }

    /// Makes everything appended so far survive a power cut, and returns the offset after it.
    pub fn sync(&self) -> LogResult<Offset> {
        let _syncing = self.syncing.lock();
        let mut state = self.lock()?;
        let point = state.end_point();
        let folder_dirty = state.segments_mut().take_directory_dirty();
        let synced = state.offsets().synced();
        let is_news = point.offset > synced.offset && !state.offsets().has_uncheckpointed_gap();
        let unsynced = state.segments().starting_at(synced.segment);
        let files: Vec<_> = unsynced.iter().map(|segment| segment.log.clone()).collect();
        drop(state);

        self.or_fail(files.iter().try_for_each(|file| file.sync()))?;
        if folder_dirty {
            self.or_fail(self.folder.sync())?;
        }
        if is_news {
            self.or_fail(self.folder.note_synced(point.offset))?;
        }
        self.lock()?.offsets_mut().mark_synced(point);
        Ok(point.offset)
    }

    /// Starts writing what has gathered in memory. Returns whether [`Log::store_progress`] has work to do.
    pub fn write_back(&self) -> LogResult<bool> {
        let mut state = self.lock()?;
        let file = state.active().log.clone();
        let range = state.segments_mut().take_write_back_range();
        let has_rolled = range.start == 0 && state.segments().len() > 1;
        let has_progress = has_rolled || range.start / INDEX_STEP_BYTES != range.end / INDEX_STEP_BYTES;
        drop(state);

        if let Some(handle) = file.handle(Wait::Never).ok().filter(|_| !range.is_empty()) {
            handle.start_write_back(range);
        }
        Ok(has_progress)
    }

    /// Moves index entries to their files. After a roll it makes a checkpoint, so that recovery never has much more
    /// than one segment to scan.
    pub fn store_progress(&self) -> LogResult<()> {
        let base = self.lock()?.active().base;
        // Waiting for a slow checkpoint would pile up threads, and the next call makes up for this one.
        match self.saved.try_lock() {
            Some(mut saved) if saved.checkpoint().point.segment != base => self.try_save(&mut saved, None),
            Some(saved) => self.store_indexes(&saved),
            None => Ok(()),
        }
    }
}

fn timestamp_or(header: &Header, now_ms: i64) -> i64 {
    if header.max_timestamp >= 0 { header.max_timestamp } else { now_ms }
}

impl State {
    fn must_roll(&self, log: &Log, header: &Header, now_ms: i64) -> bool {
        let (active, config) = (self.active(), self.config());
        if self.log_end_offset() + i64::from(header.last_offset_delta) - active.base > i64::from(i32::MAX) {
            return true;
        }
        let Some(since_ms) = self.segments().active_since_ms() else { return false };
        let index_bytes =
            ((active.offsets.len() + 1) * OffsetEntry::LEN).max((active.times.len() + 2) * TimeEntry::LEN);
        active.size + header.size() as u64 > config.segment_bytes
            || index_bytes as u64 > config.segment_index_bytes
            || timestamp_or(header, now_ms).saturating_sub(since_ms) > self.roll_after_ms(log)
    }

    fn roll_after_ms(&self, log: &Log) -> i64 {
        let config = self.config();
        let lag_ms = if config.cleanup_policy.compact { config.max_compaction_lag_ms } else { i64::MAX };
        let limit_ms = config.segment_ms.min(lag_ms);
        let Some(span_ms) =
            u64::try_from(config.segment_jitter_ms.min(limit_ms)).ok().filter(|span| *span > 0)
        else {
            return limit_ms;
        };
        let draw =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((&log.folder.path, self.active().base));
        limit_ms - (draw % span_ms) as i64
    }
}
