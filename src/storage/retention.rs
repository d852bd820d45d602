//! Removing a log's oldest records: by `retention.ms`, by `retention.bytes`, and for DeleteRecords.
//!
//! Only whole segments are removed, and only those below the high watermark. A checkpoint first makes the
//! remaining segments, the producer state and the new log start offset durable. Only then is any file
//! unlinked.

use super::log::Log;
use super::state::LogState;
use super::{LogError, LogResult};
use crate::types::Offset;

impl Log {
    /// Durably raises the log start offset to `offset`, and returns the log start offset. Fails with
    /// `OutOfRange` if `offset` is above the high watermark. The segments below it are removed by the next
    /// retention check.
    pub fn delete_records_before(&self, offset: Offset) -> LogResult<Offset> {
        let mut state = self.lock()?;
        if offset > state.high_watermark() {
            return Err(LogError::OutOfRange);
        }
        let start = state.raise_log_start_offset(offset);
        drop(state);
        self.checkpoint().map(|()| start)
    }

    /// Raises the log start offset to `offset`, and removes the segments that lie wholly below it.
    fn delete_segments_before(&self, offset: Offset) -> LogResult<()> {
        // If every record is to go, roll first. The log must keep an active segment, whose file name says at
        // which offset it continues.
        self.roll_if(|state| state.log_end_offset() == offset)?;
        // Sync while the old segments are still in the list. Until the new checkpoint is written, recovery
        // can reach the later segments only by scanning through the old ones.
        self.sync()?;
        let mut saved = self.stored_checkpoint.lock();
        let mut state = self.lock()?;
        // A follower's log may have been truncated since the offset was chosen.
        let offset = offset.min(state.high_watermark());
        state.raise_log_start_offset(offset);
        let removed = state.segments_mut().remove_below(offset);
        drop(state);

        if let Err(error) = self.try_write_checkpoint(&mut saved, None) {
            self.state.lock().segments_mut().restore_removed(removed);
            return Err(error);
        }
        removed.iter().try_for_each(|segment| {
            segment.retire();
            self.fail_on_error(self.dir.remove_segment(segment.base_offset))
        })
    }

    /// Removes the segments that are below the log start offset, or that exceed `retention.ms` or
    /// `retention.bytes`.
    pub fn enforce_retention(&self, now_ms: i64) -> LogResult<()> {
        let state = self.lock()?;
        let config = state.config().clone();
        let first_segment_end = state.segment_end_offset(0);
        if first_segment_end == state.segments().first_base_offset() {
            return Ok(());
        }
        let retention_ms = if config.cleanup_policy.delete { config.retention_ms } else { -1 };
        let retention_bytes = if config.cleanup_policy.delete { config.retention_bytes } else { -1 };
        let mut keep_from = state.log_start_offset().max(state.log_start_offset_for_size(retention_bytes));
        let expirable = state.committed_segments().filter(|_| retention_ms >= 0);
        let ages: Vec<_> = expirable.map(|index| state.segment_age(index)).collect();
        drop(state);

        for age in ages {
            if now_ms.saturating_sub(age.newest_ms()?) <= retention_ms {
                break;
            }
            keep_from = keep_from.max(age.end_offset);
        }
        if keep_from >= first_segment_end { self.delete_segments_before(keep_from) } else { Ok(()) }
    }
}

impl LogState {
    /// The indexes of the segments that lie wholly below the high watermark, oldest first.
    fn committed_segments(&self) -> impl Iterator<Item = usize> {
        (0..self.segments().len())
            .take_while(|index| self.segment_end_offset(*index) <= self.high_watermark())
    }

    /// The highest log start offset that still leaves at least `retention_bytes` in the log. A negative
    /// `retention_bytes` means no limit.
    fn log_start_offset_for_size(&self, retention_bytes: i64) -> Offset {
        let Ok(limit) = u64::try_from(retention_bytes) else { return self.log_start_offset() };
        let mut size = self.segments().size_bytes();
        let mut start = self.log_start_offset();
        for index in self.committed_segments() {
            size -= self.segments()[index].size;
            if size < limit {
                break;
            }
            start = self.segment_end_offset(index);
        }
        start
    }
}
