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
use super::{LogError, LogResult};
use crate::platform::Wait;
use crate::types::Offset;

/// How many separate checked ranges a segment remembers. This many consumers can read at different places in
/// it without any batch being checked twice.
const MAX_CHECKED_RANGES: usize = 16;
/// How far beyond a read the kernel's read-ahead is assumed to reach. It reaches up to four times the
/// device's `read_ahead_kb`, which is seldom set above 16 MiB.
const READ_AHEAD_REACH_BYTES: u64 = 64 << 20;

/// Which parts of a segment file must have their CRCs checked before they are served, and whether the file is
/// damaged.
#[derive(Debug, Clone, Default)]
pub(super) struct SegmentHealth {
    /// The bytes below this position may be read back from disk, so they must be checked before they are
    /// served. The bytes above it were appended by this process, and no read has missed the page cache since.
    pub untrusted_bytes: u64,
    /// The byte ranges that have been checked, and that no read can have loaded from disk again since. No two
    /// are adjacent, and the one that changed last is at the end.
    checked: Vec<Range<u64>>,
    /// Whether a read has met a bad batch, and the file has not been examined since.
    pub is_suspect: bool,
    /// Whether an examination has confirmed damage.
    pub is_damaged: bool,
}

impl SegmentHealth {
    /// Whether `bytes` may be served without a check.
    pub fn trusts(&self, bytes: &Range<u64>) -> bool {
        let holds = |range: &Range<u64>| {
            range.start <= bytes.start && bytes.end.min(self.untrusted_bytes) <= range.end
        };
        bytes.start >= self.untrusted_bytes || self.checked.iter().any(holds)
    }

    /// Notes a page cache miss at `position`, in a file of `size` bytes. What was trusted only because this
    /// process appended it now needs a check, and so does what the kernel may load along with the miss.
    pub fn distrust(&mut self, position: u64, size: u64) {
        self.untrusted_bytes = self.untrusted_bytes.max(size);
        self.forget_checks_ahead_of(position);
    }

    /// Requires a new check of what the kernel may load from disk because of a read at `position`. Later
    /// reads find those bytes in the page cache, and cannot see where they came from.
    pub fn forget_checks_ahead_of(&mut self, position: u64) {
        let reach = position + READ_AHEAD_REACH_BYTES;
        let overlapping: Vec<_> =
            self.checked.extract_if(.., |range| range.start < reach && position < range.end).collect();
        let remnants = overlapping.into_iter().flat_map(|range| [range.start..position, reach..range.end]);
        remnants.filter(|remnant| !remnant.is_empty()).for_each(|remnant| self.note_checked(remnant));
    }

    /// Notes that `bytes` hold valid batches. If too many ranges are remembered, the stalest is forgotten.
    pub fn note_checked(&mut self, bytes: Range<u64>) {
        let touching =
            self.checked.extract_if(.., |range| bytes.start <= range.end && range.start <= bytes.end);
        let joined =
            touching.fold(bytes.clone(), |all, range| all.start.min(range.start)..all.end.max(range.end));
        if self.checked.len() == MAX_CHECKED_RANGES {
            self.checked.remove(0);
        }
        self.checked.push(joined);
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_checked_since_the_last_miss_is_trusted() {
        let mut health = SegmentHealth::default();
        health.distrust(0, 1000);
        [500..600, 0..100, 600..700, 100..200].into_iter().for_each(|bytes| health.note_checked(bytes));
        let trusted = |health: &SegmentHealth| {
            [0..200, 550..700, 150..550, 650..750, 1000..1100].map(|it| health.trusts(&it))
        };
        assert_eq!(trusted(&health), [true, true, false, false, true]);
        health.note_checked(200..500);
        assert_eq!(trusted(&health), [true, true, true, false, true]);
        (0..MAX_CHECKED_RANGES as u64).for_each(|step| health.note_checked(800 + 2 * step..801 + 2 * step));
        assert_eq!((trusted(&health)[0], health.checked.len()), (false, MAX_CHECKED_RANGES));
        health.distrust(0, 1050);
        assert_eq!((trusted(&health), health.trusts(&(830..831))), ([false; 5], false));
    }

    #[test]
    fn a_miss_spares_the_checks_behind_it_and_those_beyond_the_reach_of_read_ahead() {
        let size = 3 * READ_AHEAD_REACH_BYTES;
        let reach = 1000 + READ_AHEAD_REACH_BYTES;
        let mut health = SegmentHealth::default();
        health.distrust(0, size);
        health.note_checked(0..size);
        health.distrust(1000, size);
        let ranges = [0..1000, 1000..1001, reach - 1..reach, reach..size];
        assert_eq!(ranges.map(|bytes| health.trusts(&bytes)), [true, false, false, true]);
    }
}
