//! Decides which bytes of a segment a fetch may serve as they are, and checks the others.
//!
//! A batch that comes from the disk has its CRC checked before it is served, once for each such trip. Each
//! [`BatchScanner`] reports the reads that may load bytes from the disk, and those bytes lose their trust.

use std::ops::Range;

use parking_lot::MutexGuard;

use super::files::LazyFile;
use super::read::ReadLimits;
use super::scanner::BatchScanner;
use super::{LogError, LogResult};
use crate::platform::Wait;
use crate::records::BatchHeader;
use crate::types::{Isolation, Offset};

/// A consumer's fetch that has to check batches also checks those of its next fetches, up to this many
/// fetches and bytes in all. Those fetches then need no blocking thread.
const CHECK_AHEAD_FETCHES: usize = 4;
const CHECK_AHEAD_BYTES: usize = 4 << 20;
/// The largest page size in common use. The kernel loads whole pages, and so some bytes before a miss too.
const PAGE_BYTES: u64 = 64 << 10;
/// How many separate checked ranges a segment remembers. This many consumers can read at different places in
/// it without any batch being checked twice.
const MAX_CHECKED_RANGES: usize = 16;
/// How far beyond a read the kernel's read-ahead is assumed to reach. It reaches twice the device's
/// `read_ahead_kb`, which is seldom set above 16 MiB.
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
    /// Where the check began whose thread holds the file's `check_lock`.
    check_position: u32,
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
        self.forget_checks_ahead_of(page_start(position));
    }

    /// Whether loading the page that holds `position` could replace checked bytes before that position.
    pub fn shares_page_with_checks(&self, position: u64) -> bool {
        self.checked.iter().any(|range| range.start < position && page_start(position) < range.end)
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

/// The records that a fetch is about to serve from one segment file.
pub(super) struct PlannedRecords<'a> {
    pub file: &'a LazyFile,
    /// Stands at the first batch, and has peeked at it.
    pub scanner: BatchScanner,
    pub first: BatchHeader,
    /// The bytes that the fetch would serve.
    pub len: usize,
    /// The bytes from the first batch on that this fetch and later ones may see.
    pub available: usize,
    /// The first offset after the segment.
    pub segment_end: Offset,
}

impl PlannedRecords<'_> {
    /// Returns how many bytes may be served, after checking those that came from the disk. If a batch is
    /// damaged, the result covers the valid batches before it, and this fails only if there are none. With
    /// `Wait::Never` it fails with `WouldBlock` instead of checking.
    pub fn servable_len(mut self, limits: ReadLimits, wait: Wait) -> LogResult<usize> {
        if self.is_trusted(self.len)? {
            return Ok(self.len);
        }
        if wait == Wait::Never {
            return Err(LogError::WouldBlock);
        }
        let start = self.scanner.position();
        // A produce request with `acks=all` waits for the followers, so a follower does the least work, and
        // never waits for a consumer.
        let is_consumer = limits.isolation != Isolation::Replica;
        let _checking = if is_consumer { await_check_nearby(self.file, start) } else { None };
        if self.is_trusted(self.len)? {
            return Ok(self.len);
        }
        // A fetch usually ends within a batch. That batch was checked whole, and begins the next fetch.
        if self.is_trusted(self.first.size())? {
            self.scanner.skip(&self.first);
        }
        // Only the first partition of a consumer's response has `min_one_batch`, so a request checks ahead at
        // most once.
        let ahead = limits.max_bytes.saturating_mul(CHECK_AHEAD_FETCHES).min(CHECK_AHEAD_BYTES);
        let ahead = if is_consumer && limits.min_one_batch { ahead.min(self.available) } else { 0 };
        let checked = self.scanner.check_until(start + self.len.max(ahead) as u64, self.segment_end);
        let valid = start..self.scanner.position();
        if valid.is_empty() {
            checked?;
        }
        let len = self.len.min((valid.end - valid.start) as usize);
        self.file.health().note_checked(valid);
        Ok(len)
    }

    /// Whether the first `len` bytes need no check, and are in the page cache.
    fn is_trusted(&self, len: usize) -> LogResult<bool> {
        let start = self.scanner.position();
        let needs_no_check = self.file.health().trusts(&(start..start + len as u64));
        Ok(needs_no_check && !self.scanner.is_cold(len)?)
    }
}

/// Waits for another consumer's check near `position`, which is likely to cover it too: consumers that wait
/// for the same disk reads catch up with each other. Returns the guard that makes later consumers wait for
/// the caller. While a check runs elsewhere in the file, this returns `None` at once.
fn await_check_nearby(file: &LazyFile, position: u64) -> Option<MutexGuard<'_, ()>> {
    let mut health = file.health();
    let guard = match file.check_lock.try_lock() {
        Some(guard) => guard,
        None if position.abs_diff(health.check_position.into()) >= CHECK_AHEAD_BYTES as u64 => return None,
        None => MutexGuard::unlocked(&mut health, || file.check_lock.lock()),
    };
    // A segment is smaller than 2 GiB.
    health.check_position = position as u32;
    Some(guard)
}

fn page_start(position: u64) -> u64 {
    position - position % PAGE_BYTES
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
    fn a_miss_spares_the_checks_of_earlier_pages_and_those_beyond_the_reach_of_read_ahead() {
        let size = 3 * READ_AHEAD_REACH_BYTES;
        let reach = PAGE_BYTES + READ_AHEAD_REACH_BYTES;
        let mut health = SegmentHealth::default();
        health.distrust(0, size);
        health.note_checked(0..size);
        health.distrust(PAGE_BYTES + 1000, size);
        let ranges = [0..PAGE_BYTES, PAGE_BYTES..PAGE_BYTES + 1, reach - 1..reach, reach..size];
        assert_eq!(ranges.map(|bytes| health.trusts(&bytes)), [true, false, false, true]);
    }
}
