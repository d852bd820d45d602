//! Removing the oldest records: by age, by size, and on request.
//!
//! Whole segments go, and only those below the high watermark. A checkpoint first syncs the segments
//! that remain, the producers' state and the new start; only then is anything unlinked.

use super::log::Log;
use super::state::State;
use super::{LogError, LogResult};
use crate::types::Offset;

impl Log {
    /// Durably moves the log's start up to `offset`, and returns the start. The segments below it go
    /// with the next check of retention.
    pub fn delete_before(&self, offset: Offset) -> LogResult<Offset> {
        let mut state = self.lock()?;
        if offset > state.high_watermark() {
            return Err(LogError::OutOfRange);
        }
        let start = state.raise_log_start_offset(offset);
        drop(state);
        self.checkpoint().map(|()| start)
    }

    /// Removes the segments that lie wholly below `offset`.
    fn remove_before(&self, offset: Offset) -> LogResult<()> {
        // Offsets continue from the active segment's name, so the last one needs a successor.
        self.roll_if(|state| state.log_end_offset() == offset)?;
        // Until the checkpoint is written, recovery reaches later segments only through the doomed ones.
        self.sync()?;
        let mut saved = self.saved.lock();
        let mut state = self.lock()?;
        // A follower's log may have been cut since the offset was chosen.
        let offset = offset.min(state.high_watermark());
        state.raise_log_start_offset(offset);
        let removed = state.segments_mut().remove_below(offset);
        drop(state);

        if let Err(error) = self.try_save(&mut saved, None) {
            self.state.lock().segments_mut().restore_removed(removed);
            return Err(error);
        }
        removed.iter().try_for_each(|segment| {
            segment.retire();
            self.or_fail(self.folder.remove_segment(segment.base))
        })
    }

    /// Removes segments that are below the log's start, or past `retention.ms` or `retention.bytes`.
    pub fn enforce_retention(&self, now_ms: i64) -> LogResult<()> {
        let state = self.lock()?;
        let (config, first_end) = (state.config().clone(), state.end_of_segment(0));
        if first_end == state.segments().first_base_offset() {
            return Ok(());
        }
        let (retention_ms, retention_bytes) = if config.cleanup_policy.delete {
            (config.retention_ms, config.retention_bytes)
        } else {
            (-1, -1)
        };
        let mut keep_from = state.log_start_offset().max(state.start_within_size(retention_bytes));
        let expirable = state.committed_segments().filter(|_| retention_ms >= 0);
        let ages: Vec<_> = expirable.map(|index| state.age_of_segment(index)).collect();
        drop(state);

        for age in ages {
            if now_ms.saturating_sub(age.newest_ms()?) <= retention_ms {
                break;
            }
            keep_from = keep_from.max(age.end);
        }
        if keep_from >= first_end { self.remove_before(keep_from) } else { Ok(()) }
    }
}

impl State {
    fn committed_segments(&self) -> impl Iterator<Item = usize> {
        (0..self.segments().len()).take_while(|index| self.end_of_segment(*index) <= self.high_watermark())
    }

    /// The latest start that still leaves `retention_bytes` in the log.
    fn start_within_size(&self, retention_bytes: i64) -> Offset {
        let Ok(limit) = u64::try_from(retention_bytes) else { return self.log_start_offset() };
        let (mut size, mut start) = (self.segments().size_bytes(), self.log_start_offset());
        for index in self.committed_segments() {
            size -= self.segments()[index].size;
            if size < limit {
                break;
            }
            start = self.end_of_segment(index);
        }
        start
    }
}
