//! The offsets that divide a log.
//!
//! Once a log is loaded, log start offset <= high watermark <= log end offset, and the synced offset does not
//! exceed the log end offset. Only a truncation or a reset lowers any of them.
//!
//! The log start offset in this file, and in a checkpoint, is that of the records on the disk. [`LogOffsets`] also
//! gives the one that clients see, which in a tiered topic comes from the metadata.

use crate::records::BatchHeader;
use crate::types::{Isolation, Offset};

/// A log's current offsets.
#[derive(Debug)]
pub(in crate::storage) struct OffsetTracker {
    log_start_offset: Offset,
    /// The log start offset that would survive a crash. It lags behind until a checkpoint has been written.
    durable_log_start_offset: Offset,
    high_watermark: Offset,
    log_end_offset: Offset,
    /// Everything below this position has been synced to disk, in place or in the journal.
    synced: LogPosition,
    /// Everything below this position has been synced in the log's own files.
    synced_in_place: LogPosition,
    /// The start of the last gap that a follower skipped, until the recovery point has passed it. Recovery
    /// would take that gap for a torn write, and stop there.
    uncheckpointed_gap: Option<Offset>,
    /// How often the log has been truncated, reset or moved since it was opened.
    truncation_count: u64,
}

/// An offset, together with the place on disk where the batch at that offset starts or will be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(in crate::storage) struct LogPosition {
    pub offset: Offset,
    /// The base offset of the segment.
    pub segment_base_offset: Offset,
    /// The byte position in the segment's `.log` file.
    pub position: u64,
}

/// A log's offsets, all read at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LogOffsets {
    /// The first offset that can be fetched.
    pub log_start_offset: Offset,
    /// The first offset that this replica's disk serves. It is above `log_start_offset` only in a tiered topic.
    pub local_log_start_offset: Offset,
    /// Every transaction that has records below this offset has a committed marker.
    pub last_stable_offset: Offset,
    /// The records below this offset are committed.
    pub high_watermark: Offset,
    /// The records below this offset have been synced to this replica's disk.
    pub synced_offset: Offset,
    /// The offset that the next record will get.
    pub log_end_offset: Offset,
}

impl LogOffsets {
    /// The first offset that a fetch with this isolation may not see.
    pub fn visible_end_offset(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark,
            Isolation::ReadCommitted => self.last_stable_offset,
            Isolation::Replica => self.log_end_offset,
        }
    }
}

impl OffsetTracker {
    /// The offsets of an empty log whose only segment starts at `offset`.
    pub(super) fn empty_at(offset: Offset) -> Self {
        let start = LogPosition { offset, segment_base_offset: offset, position: 0 };
        Self {
            log_start_offset: offset,
            durable_log_start_offset: offset,
            high_watermark: offset,
            log_end_offset: offset,
            synced: start,
            synced_in_place: start,
            uncheckpointed_gap: None,
            truncation_count: 0,
        }
    }

    pub(super) fn log_start_offset(&self) -> Offset {
        self.log_start_offset
    }

    pub fn durable_log_start_offset(&self) -> Offset {
        self.durable_log_start_offset
    }

    pub(super) fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    pub(super) fn log_end_offset(&self) -> Offset {
        self.log_end_offset
    }

    /// The position below which everything has been synced to disk.
    pub fn synced(&self) -> LogPosition {
        self.synced
    }

    /// The position below which the log needs nothing from the journal.
    pub fn synced_in_place(&self) -> LogPosition {
        self.synced_in_place
    }

    /// Whether the log has a gap past its recovery point. Until the next checkpoint, a crash would lose the
    /// batches after the gap even if they are synced.
    pub fn has_uncheckpointed_gap(&self) -> bool {
        self.uncheckpointed_gap.is_some()
    }

    /// A count that changes with each truncation or reset, by which a reader can tell that it raced one.
    pub fn truncation_count(&self) -> u64 {
        self.truncation_count
    }

    /// All the offsets. `first_unstable_offset` is where the oldest undecided transaction starts, if any.
    /// `log_start_offset` is that of both tiers together.
    pub(super) fn snapshot(
        &self,
        first_unstable_offset: Option<Offset>,
        log_start_offset: Offset,
    ) -> LogOffsets {
        let unstable = first_unstable_offset.unwrap_or(self.high_watermark);
        let local_log_start_offset = self.log_start_offset.max(log_start_offset);
        LogOffsets {
            log_start_offset,
            local_log_start_offset,
            last_stable_offset: unstable.max(local_log_start_offset).min(self.high_watermark),
            high_watermark: self.high_watermark,
            synced_offset: self.synced.offset,
            log_end_offset: self.log_end_offset,
        }
    }

    /// Notes that everything below `position` is on disk. The log must not have been truncated since
    /// `position` was read. Syncs can end in another order than they began.
    pub fn mark_synced(&mut self, position: LogPosition) {
        debug_assert!(
            position.offset <= self.log_end_offset,
            "the synced offset {} is past the log end offset: {self:?}",
            position.offset
        );
        self.synced = self.synced.max(position);
    }

    /// Like [`Self::mark_synced`], for a sync of the log's own files.
    pub(super) fn mark_synced_in_place(&mut self, position: LogPosition) {
        self.mark_synced(position);
        self.synced_in_place = self.synced_in_place.max(position);
    }

    /// Notes that the checkpoint on disk has this recovery point and this log start offset.
    pub fn mark_checkpointed(&mut self, recovery_point: Offset, log_start_offset: Offset) {
        self.durable_log_start_offset = log_start_offset;
        self.uncheckpointed_gap.take_if(|gap| *gap < recovery_point);
    }

    /// Returns whether the high watermark moved.
    pub(super) fn raise_high_watermark(&mut self, offset: Offset) -> bool {
        let rises = offset > self.high_watermark;
        if rises {
            assert!(offset <= self.log_end_offset, "the high watermark cannot pass the end of the log");
            self.high_watermark = offset;
        }
        rises
    }

    pub(super) fn raise_log_start_offset(&mut self, offset: Offset) {
        self.log_start_offset = self.log_start_offset.max(offset);
        self.debug_assert_ordered();
    }

    /// Moves the log end offset past a batch that was appended there.
    pub(super) fn advance_over(&mut self, header: &BatchHeader) {
        debug_assert_eq!(header.base_offset, self.log_end_offset, "an append must be at the log end offset");
        debug_assert!(header.last_offset_delta >= 0, "an append must not lower the log end offset");
        self.log_end_offset = header.next_offset();
        self.debug_assert_ordered();
    }

    /// Moves the log end offset up to `offset` without any records.
    pub(super) fn skip_gap_to(&mut self, offset: Offset) {
        debug_assert!(offset > self.log_end_offset, "a gap must raise the log end offset");
        self.uncheckpointed_gap = Some(self.log_end_offset);
        self.log_end_offset = offset;
    }

    /// Makes `end` the end of the log, and lowers the other offsets to it. Everything below it must be
    /// synced.
    pub(super) fn truncate_to(&mut self, end: LogPosition) {
        self.log_start_offset = self.log_start_offset.min(end.offset);
        self.durable_log_start_offset = self.durable_log_start_offset.min(end.offset);
        self.high_watermark = self.high_watermark.min(end.offset);
        self.log_end_offset = end.offset;
        self.synced = end;
        self.synced_in_place = end;
        self.truncation_count += 1;
        self.debug_assert_ordered();
    }

    /// Notes that the log has other files now. Work that was planned on the old ones is void, as after a truncation.
    pub(super) fn note_move(&mut self) {
        self.truncation_count += 1;
    }

    /// The offsets that the log has once it is emptied and starts again at `offset`.
    pub(super) fn after_reset_to(&self, offset: Offset) -> Self {
        Self { truncation_count: self.truncation_count + 1, ..Self::empty_at(offset) }
    }

    /// Sets the log start offset of a log that is being loaded. The high watermark must be raised next.
    pub(super) fn load_log_start_offset(&mut self, offset: Offset) {
        self.log_start_offset = offset;
        self.durable_log_start_offset = offset;
    }

    /// Sets the log end offset of a log that is being loaded.
    pub(super) fn load_log_end_offset(&mut self, offset: Offset) {
        self.log_end_offset = offset;
    }

    /// Takes the recovery point of a log that is being loaded for its synced position.
    pub(super) fn load_recovery_point(&mut self, recovery_point: LogPosition) {
        self.synced = recovery_point;
        self.synced_in_place = recovery_point;
    }

    /// Asserts that log start offset <= high watermark <= log end offset.
    pub(super) fn debug_assert_ordered(&self) {
        debug_assert!(
            self.log_start_offset <= self.high_watermark,
            "the log start offset is past the high watermark: {self:?}"
        );
        // Recovery leaves the high watermark at 0 in a log that bad input has given negative offsets.
        debug_assert!(
            self.high_watermark <= self.log_end_offset.max(Offset(0)),
            "the high watermark is past the log end offset: {self:?}"
        );
    }
}
