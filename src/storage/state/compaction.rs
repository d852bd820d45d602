//! How far the cleaner has got in a log, and when it next has work to do.
//!
//! A checkpoint stores the first dirty offset, the next delete horizon and the purge offset. A truncation
//! lowers both offsets to the new log end offset.

use crate::storage::purges::Purges;
use crate::types::Offset;

/// The outcome of a log's compaction so far.
#[derive(Debug)]
pub(in crate::storage) struct CompactionProgress {
    first_dirty_offset: Offset,
    next_delete_horizon_ms: i64,
    has_unfinished_pass: bool,
    purges: Purges,
    reach: Offset,
}

impl CompactionProgress {
    /// The progress of a log that has never been compacted.
    pub(super) fn new() -> Self {
        Self::loaded(Offset(0), i64::MAX, Offset(0))
    }

    /// The progress that a checkpoint or an import recorded.
    pub(super) fn loaded(first_dirty_offset: Offset, next_delete_horizon_ms: i64, purged_to: Offset) -> Self {
        Self {
            first_dirty_offset,
            next_delete_horizon_ms,
            has_unfinished_pass: false,
            purges: Purges { purged_to, ..Purges::default() },
            reach: Offset(0),
        }
    }

    /// The offset up to which the log is compacted: below it, no key occurs twice.
    pub fn first_dirty_offset(&self) -> Offset {
        self.first_dirty_offset
    }

    /// The earliest time at which a tombstone or a transaction marker may be removed (KIP-534).
    pub fn next_delete_horizon_ms(&self) -> i64 {
        self.next_delete_horizon_ms
    }

    /// Whether the last pass filled its offset map before the end of the dirty range, so that another is due.
    pub fn has_unfinished_pass(&self) -> bool {
        self.has_unfinished_pass
    }

    pub fn purges(&self) -> Purges {
        self.purges
    }

    /// The end of the furthest offset map that a pass has begun to apply. It is not stored.
    pub fn reach(&self) -> Offset {
        self.reach
    }

    /// Notes that a pass is about to remove records for the sake of later ones below `end_offset`.
    pub fn extend_reach(&mut self, end_offset: Offset) {
        self.reach = self.reach.max(end_offset);
    }

    pub fn pause_purges_until(&mut self, until_ms: i64) {
        self.purges.paused_until_ms = until_ms;
    }

    /// Notes that a pass has compacted the log up to `cleaned_to`.
    pub fn finish_pass(&mut self, cleaned_to: Offset, next_delete_horizon_ms: i64, is_unfinished: bool) {
        self.first_dirty_offset = cleaned_to;
        self.next_delete_horizon_ms = next_delete_horizon_ms;
        self.has_unfinished_pass = is_unfinished;
    }

    /// Notes that tombstones or transaction markers below `purged_to` have been removed.
    pub fn record_purge(&mut self, purged_to: Offset) {
        self.purges.purged_to = self.purges.purged_to.max(purged_to);
        self.purges.count += 1;
    }

    /// Sets whether the next passes must keep every tombstone and transaction marker.
    pub fn set_purges_paused(&mut self, is_paused: bool) {
        self.purges.is_paused = is_paused;
    }

    /// Lowers the purge offset to `log_end_offset`, if it is higher.
    pub(super) fn cap_purges_at(&mut self, log_end_offset: Offset) {
        self.purges.purged_to = self.purges.purged_to.min(log_end_offset);
    }

    pub(super) fn truncate_to(&mut self, log_end_offset: Offset) {
        self.first_dirty_offset = self.first_dirty_offset.min(log_end_offset);
        self.reach = self.reach.min(log_end_offset);
        self.cap_purges_at(log_end_offset);
    }
}
