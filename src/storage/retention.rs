//! Removing a log's oldest records: by `retention.ms`, by `retention.bytes`, and for DeleteRecords.
//!
//! Only whole segments are removed, and only those below the high watermark. A checkpoint first makes the
//! remaining segments, the producer state and the new log start offset durable. Only then is any file
//! unlinked. Each removal is logged with its reason, unless the records are tiered.

use std::fmt;
use std::time::Duration;

use super::log::Log;
use super::state::LogState;
use super::{LogError, LogResult};
use crate::types::Offset;

/// A timestamp is reported as holding up retention if it is ahead of the clock by more than `retention.ms`,
/// but by no less than this, which a difference between two clocks could explain.
const MIN_REPORTED_LEAD_MS: i64 = 10_000;
/// A timestamp that is ahead by more than this is reported whatever `retention.ms` is. By default no producer
/// can write one.
const ALWAYS_REPORTED_LEAD_MS: i64 = 3_600_000;

/// Why segments are removed.
#[derive(Debug, Clone, Copy)]
enum RetentionReason {
    LogStartOffset,
    Size { retention_bytes: i64 },
    Time { retention_ms: i64 },
    Uploaded,
}

impl fmt::Display for RetentionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LogStartOffset => write!(f, "they are below the log start offset"),
            Self::Uploaded => write!(f, "they are in tiered storage"),
            Self::Size { retention_bytes } => write!(f, "the log exceeds retention.bytes={retention_bytes}"),
            Self::Time { retention_ms } => {
                write!(f, "their records are older than retention.ms={retention_ms}")
            }
        }
    }
}

impl Log {
    /// Durably raises the log start offset to `offset`, and returns the log start offset. Fails with
    /// `OutOfRange` if `offset` is above the high watermark. The segments below it are removed by the next
    /// retention check.
    pub fn delete_records_before(&self, offset: Offset) -> LogResult<Offset> {
        let mut state = self.lock()?;
        if offset > state.high_watermark() {
            return Err(LogError::OutOfRange);
        }
        state.raise_log_start_offset(offset);
        let start = state.start_of_both_tiers();
        drop(state);
        self.checkpoint().map(|()| start)
    }

    /// Raises the log start offset to `offset`, and removes the segments that lie wholly below it.
    fn delete_segments_before(&self, offset: Offset, reason: RetentionReason) -> LogResult<()> {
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
        let log_start_offset = state.start_of_both_tiers();
        let removed = state.segments_mut().remove_below(offset);
        let first_kept = state.segments().first_base_offset();
        drop(state);

        if let Err(error) = self.try_write_checkpoint(&mut saved, None) {
            self.state.lock().segments_mut().restore_removed(removed);
            return Err(error);
        }
        // Tiered records stay readable, and a line for each upload would flood the log.
        if let Some(first) = removed.first().filter(|_| !matches!(reason, RetentionReason::Uploaded)) {
            tracing::info!(
                "retention deletes {} segment(s) of {} with offsets {} to {} and {} bytes, because {reason}; \
                 the log start offset is {log_start_offset}",
                removed.len(),
                self.dir.name(),
                first.base_offset,
                first_kept.0 - 1,
                removed.iter().map(|segment| segment.size).sum::<u64>()
            );
        }
        removed.iter().try_for_each(|segment| {
            segment.retire();
            self.fail_on_error(self.dir.remove_segment(segment.base_offset))
        })
    }

    /// Removes the segments that are below the log start offset, or that exceed `retention.ms` or
    /// `retention.bytes`. A tiered log goes by its local retention, and keeps whatever has not been uploaded.
    pub fn enforce_retention(&self, now_ms: i64) -> LogResult<()> {
        let state = self.lock()?;
        let config = state.config().clone();
        let first_segment_end = state.segment_end_offset(0);
        if first_segment_end == state.segments().first_base_offset() {
            return Ok(());
        }
        let tiered = state.tiered().cloned();
        let log_start_offset = state.log_offsets().local_log_start_offset;
        drop(state);
        let (keep_from, reason) = match tiered {
            Some(tiered) => {
                // A segment that is partly uploaded is closed, so that it can go once the rest is.
                self.roll_if(|state| state.active_segment().base_offset < tiered.end)?;
                let retention_bytes = if self.is_disk_nearly_full() { 0 } else { config.byte_limits().local };
                let (offset, _) = self.plan_retention(config.time_limits().local, retention_bytes, now_ms)?;
                #[cfg(test)]
                let tiered =
                    match crate::platform::sim::is_planted(crate::platform::sim::Bug::DeleteBeforeUpload) {
                        true => tiered.start..offset,
                        false => tiered,
                    };
                match offset.min(tiered.end) {
                    offset if offset > log_start_offset => (offset, RetentionReason::Uploaded),
                    // A follower drops what its leader has dropped.
                    _ if tiered.start < log_start_offset => (log_start_offset, RetentionReason::Uploaded),
                    _ => (log_start_offset, RetentionReason::LogStartOffset),
                }
            }
            None if config.cleanup_policy.delete => {
                self.plan_retention(config.retention_ms, config.retention_bytes, now_ms)?
            }
            None => (log_start_offset, RetentionReason::LogStartOffset),
        };
        if keep_from >= first_segment_end { self.delete_segments_before(keep_from, reason) } else { Ok(()) }
    }

    /// The offset from which these limits would keep the segments on the disk. A negative limit is none.
    pub fn retained_from(&self, retention_ms: i64, retention_bytes: i64, now_ms: i64) -> LogResult<Offset> {
        Ok(self.plan_retention(retention_ms, retention_bytes, now_ms)?.0)
    }

    fn plan_retention(
        &self,
        retention_ms: i64,
        retention_bytes: i64,
        now_ms: i64,
    ) -> LogResult<(Offset, RetentionReason)> {
        let state = self.lock()?;
        let mut keep_from = state.log_start_offset().max(state.log_start_offset_for_size(retention_bytes));
        let mut reason = match keep_from > state.log_start_offset() {
            true => RetentionReason::Size { retention_bytes },
            false => RetentionReason::LogStartOffset,
        };
        let mut base_offset = state.segments().first_base_offset();
        let expirable = state.committed_segments().filter(|_| retention_ms >= 0);
        let ages: Vec<_> = expirable.map(|index| state.segment_age(index)).collect();
        drop(state);

        for age in ages {
            let newest_ms = age.newest_ms()?;
            let is_kept_so_far = age.end_offset > keep_from;
            if now_ms.saturating_sub(newest_ms) <= retention_ms {
                let lead_ms = newest_ms.saturating_sub(now_ms);
                let tolerated_ms = retention_ms.clamp(MIN_REPORTED_LEAD_MS, ALWAYS_REPORTED_LEAD_MS);
                if is_kept_so_far && lead_ms > tolerated_ms {
                    self.report_future_timestamp(base_offset, age.end_offset, newest_ms, lead_ms);
                }
                break;
            }
            if is_kept_so_far {
                keep_from = age.end_offset;
                reason = RetentionReason::Time { retention_ms };
            }
            base_offset = age.end_offset;
        }
        Ok((keep_from, reason))
    }

    /// Warns that the oldest segment, and so the whole log, outlives `retention.ms`. A segment is reported
    /// only once while the log is open.
    fn report_future_timestamp(&self, base_offset: Offset, end_offset: Offset, newest_ms: i64, lead_ms: i64) {
        let reported = std::mem::replace(&mut *self.reported_future_segment.lock(), base_offset);
        if reported != base_offset {
            tracing::warn!(
                "retention.ms deletes nothing of {} from offset {base_offset} on, because the segment \
                 there has the timestamp {newest_ms}, which is {} in the future; to free the space, set \
                 retention.bytes or delete the records before offset {end_offset} with DeleteRecords; to \
                 prevent it, correct the producer's clock, lower message.timestamp.after.max.ms or set \
                 message.timestamp.type=LogAppendTime",
                self.dir.name(),
                humantime::format_duration(Duration::from_secs(lead_ms.unsigned_abs() / 1000))
            );
        }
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
