//! Finding damage in stored batches, by reads and by the scrub, which is a periodic check of every batch.
//!
//! A read that meets a bad batch marks the segment file as suspect. That read may only have raced a
//! truncation, so the file is then checked again from its start. Only that second check declares the file
//! damaged and logs it.

use std::ops::Range;
use std::sync::Arc;

use super::files::LazyFile;
use super::log::Log;
use super::scanner::{BULK_READ_BYTES, BatchScanner};
use super::trust::SegmentHealth;
use super::{LogError, LogResult};
use crate::platform::Wait;
use crate::types::Offset;

impl Log {
    /// Whether damage has been confirmed in any segment.
    pub fn is_damaged(&self) -> bool {
        self.state.lock().segments().iter().any(|segment| segment.log_file.health().is_damaged)
    }

    /// Checks about `max_bytes` of batches from the offset `from` on. Returns the number of bytes to charge
    /// for that, and the offset to continue from, which is `None` at the log end offset. A bad batch marks
    /// its segment as suspect, and the rest of that segment is skipped.
    pub fn scrub(&self, from: Offset, max_bytes: u64) -> LogResult<(u64, Option<Offset>)> {
        let state = self.lock()?;
        let from = from.max(state.log_start_offset());
        if from >= state.log_end_offset() {
            return Ok((0, None));
        }
        let seek = state.plan_lookup(from);
        drop(state);
        let end = seek.segment_end_offset;
        let checked = seek.finish(BULK_READ_BYTES, Wait::AllowedUncached).and_then(|(mut scanner, _)| {
            let start = scanner.position();
            scanner.check_until(start + max_bytes, end)?;
            Ok((scanner.position() - start, scanner.next_offset().unwrap_or(end)))
        });
        match checked {
            Ok((bytes, next)) => Ok((bytes, Some(next.max(from + 1)))),
            Err(LogError::Replaced) => Ok((0, Some(from))),
            Err(LogError::Damaged { .. }) => Ok((max_bytes, Some(end))),
            Err(error) => Err(error),
        }
    }

    /// Checks each suspect segment from its start, and either clears the suspicion or declares the segment
    /// damaged.
    pub fn examine_suspects(&self) -> LogResult<()> {
        loop {
            let state = self.lock()?;
            let needs_check = |health: &SegmentHealth| health.is_suspect && !health.is_damaged;
            let Some(index) =
                state.segments().iter().position(|segment| needs_check(&segment.log_file.health()))
            else {
                return Ok(());
            };
            let truncation_count = state.offsets().truncation_count();
            let segment = &state.segments()[index];
            let file = segment.log_file.clone();
            let size = segment.size;
            let offsets = segment.base_offset..state.segment_end_offset(index);
            drop(state);
            file.health().is_suspect = false;
            match examine(&file, size, offsets) {
                Ok(()) | Err(LogError::Replaced) => {}
                // The check raced a truncation, so it proves nothing and is repeated.
                Err(_) if self.lock()?.offsets().truncation_count() != truncation_count => {
                    file.health().is_suspect = true
                }
                Err(error) => {
                    tracing::error!("{error}");
                    file.health().is_damaged = true;
                }
            }
        }
    }
}

/// Checks every batch in the first `size` bytes of `file`. A file that cannot be read, or is too short,
/// counts as damaged too.
fn examine(file: &Arc<LazyFile>, size: u64, offsets: Range<Offset>) -> LogResult<()> {
    let mut scanner =
        BatchScanner::new(file, 0..size, BULK_READ_BYTES, Wait::AllowedUncached)?.expecting(offsets.start);
    scanner.check_until(size, offsets.end).map_err(|error| match error {
        LogError::Disk(error) => LogError::damaged(
            error.path,
            format!("{}, at or after {}", error.source, scanner.describe_position()),
        ),
        error => error,
    })
}
