//! A log's segments, in the order of their base offsets.
//!
//! Each segment holds the offsets from its base offset up to the next segment's. The last is the active
//! segment, and only that one takes appends. The list is never empty, except while the log is being loaded.

use std::ops::{Deref, Range};

use crate::platform::Wait;
use crate::records::RecordBatch;
use crate::storage::LogResult;
use crate::storage::padding::PADDING_BYTES;
use crate::storage::partition_dir::PartitionDir;
use crate::storage::segment::{PendingIndexWrites, Segment};
use crate::types::Offset;

/// The list of segments. It can be read as a slice, and changes only through its methods.
#[derive(Debug)]
pub(in crate::storage) struct LogSegments {
    segments: Vec<Segment>,
    /// Whether the partition directory needs an fsync before every segment's file name is durable.
    is_directory_dirty: bool,
    /// How many bytes of the active segment the kernel has been asked to write back.
    written_back_bytes: u64,
    /// Where the active segment's [padding](crate::storage::padding) ends. It has none if its batches reach that far.
    padded_size: u64,
    /// The time from which `segment.ms` is counted. `None` while the active segment is empty.
    active_since_ms: Option<i64>,
}

impl Deref for LogSegments {
    type Target = [Segment];

    fn deref(&self) -> &[Segment] {
        &self.segments
    }
}

impl LogSegments {
    pub(super) fn new(active: Segment) -> Self {
        Self {
            segments: vec![active],
            is_directory_dirty: false,
            written_back_bytes: 0,
            padded_size: 0,
            active_since_ms: None,
        }
    }

    pub(super) fn active(&self) -> &Segment {
        self.segments.last().expect("a log has an active segment")
    }

    pub(super) fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has an active segment")
    }

    /// The index of the segment that would hold `offset`. An offset below all segments gives the first.
    pub fn index_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base_offset <= offset).saturating_sub(1)
    }

    /// The segment that would hold `offset`, and all later ones.
    pub fn starting_at(&self, offset: Offset) -> &[Segment] {
        &self.segments[self.index_of(offset)..]
    }

    /// The base offset of the oldest segment, which may be below the log start offset.
    pub fn first_base_offset(&self) -> Offset {
        self.segments[0].base_offset
    }

    /// The total size of the `.log` files.
    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    /// The timestamp of the active segment's first batch, or the time of its append if it has no timestamp.
    /// After a truncation, the segment's largest timestamp stands in. `None` while the segment is empty.
    pub fn active_since_ms(&self) -> Option<i64> {
        self.active_since_ms
    }

    /// Writes a batch to the end of the active segment, and indexes it. Fails with `WouldBlock` if the file
    /// is not open. After a success, the caller must call `LogState::finish_append` before it releases the
    /// lock.
    pub fn write_to_active(&mut self, batch: &RecordBatch, index_interval_bytes: u64) -> LogResult<()> {
        self.active_mut().append(batch, index_interval_bytes, Wait::Never)
    }

    pub fn padded_size(&self) -> u64 {
        self.padded_size
    }

    pub fn set_padded_size(&mut self, size: u64) {
        self.padded_size = size;
    }

    /// Ends the active segment's time index with its largest timestamp, before a roll or a close.
    pub fn index_max_timestamp(&mut self) {
        self.active_mut().index_max_timestamp();
    }

    /// Notes that `written` has reached the index files of the segment at `base_offset`.
    pub fn mark_indexes_stored(&mut self, base_offset: Offset, written: &PendingIndexWrites) {
        let index = self.index_of(base_offset);
        self.segments[index].mark_stored(written);
    }

    pub fn is_directory_dirty(&self) -> bool {
        self.is_directory_dirty
    }

    /// Notes that the directory has been synced since the segment at `base_offset` was created.
    pub(super) fn mark_directory_synced(&mut self, base_offset: Offset) {
        self.is_directory_dirty &= self.active().base_offset != base_offset;
    }

    /// Returns the bytes of the active segment that are due for write-back, which the caller then starts.
    pub fn take_write_back_range(&mut self) -> Range<u64> {
        let size = self.active().size;
        // Leave out the folio that is being filled, because an append to one that is being written would wait.
        let end = size - size % PADDING_BYTES;
        std::mem::replace(&mut self.written_back_bytes, end)..end
    }

    /// Takes out the segments that lie wholly below `offset`, and returns them. The active segment stays.
    pub fn remove_below(&mut self, offset: Offset) -> Vec<Segment> {
        let count = self.index_of(offset);
        self.change_in_order(|segments| segments.drain(..count).collect())
    }

    /// Puts back what [`Self::remove_below`] returned, if the removal could not be checkpointed.
    pub fn restore_removed(&mut self, removed: Vec<Segment>) {
        self.segments.splice(..0, removed);
    }

    /// Puts compaction's output in the place of the segments at `indexes`, and returns those.
    pub fn replace_with_cleaned(&mut self, indexes: Range<usize>, cleaned: Segment) -> Vec<Segment> {
        debug_assert_eq!(
            cleaned.base_offset, self.segments[indexes.start].base_offset,
            "a cleaned segment must start where the segments that it replaces did"
        );
        self.change_in_order(|segments| segments.splice(indexes, [cleaned]).collect())
    }

    /// Starts to count `segment.ms` from `timestamp_ms`, unless the active segment had a batch before.
    pub(super) fn start_roll_timer(&mut self, timestamp_ms: i64) {
        self.active_since_ms.get_or_insert(timestamp_ms);
    }

    /// Makes a new, empty segment the active one.
    pub(super) fn push_rolled(&mut self, segment: Segment) {
        debug_assert!(
            self.segments.last().is_none_or(|active| self.padded_size <= active.size),
            "only the active segment may have padding"
        );
        self.segments.push(segment);
        self.is_directory_dirty = true;
        self.padded_size = 0;
        self.written_back_bytes = 0;
        self.active_since_ms = None;
    }

    /// Makes `kept`, a shortened copy of one of the segments, the active segment. Returns all later segments.
    pub(super) fn truncate_to(&mut self, kept: Segment) -> Vec<Segment> {
        let index = self.index_of(kept.base_offset);
        self.active_since_ms = (kept.size > 0).then_some(kept.max_timestamp.timestamp.max(0));
        self.written_back_bytes = kept.size;
        self.padded_size = 0;
        self.change_in_order(|segments| {
            let removed = segments.split_off(index + 1);
            segments[index] = kept;
            removed
        })
    }

    pub(super) fn move_to(&mut self, dir: &PartitionDir) {
        self.segments.iter_mut().for_each(|segment| segment.move_to(dir));
        self.padded_size = 0;
    }

    /// Forgets all segments. The caller must add one before the log is used.
    pub(super) fn clear(&mut self) {
        self.segments.clear();
    }

    /// Adds a segment that recovery found or an import made.
    pub(super) fn push_loaded(&mut self, segment: Segment) {
        self.segments.push(segment);
    }

    /// Takes over the active segment that an earlier process wrote. None of its bytes need write-back.
    pub(super) fn resume_active(&mut self, active_since_ms: Option<i64>) {
        self.active_since_ms = active_since_ms;
        self.written_back_bytes = self.active().size;
    }

    /// Makes the next sync include the partition directory.
    pub(super) fn mark_directory_dirty(&mut self) {
        self.is_directory_dirty = true;
    }

    /// Applies `change`, and asserts that it leaves an active segment and keeps the base offsets rising.
    /// Recovery takes base offsets from file names, so a list that was out of order before is not a bug.
    fn change_in_order(&mut self, change: impl FnOnce(&mut Vec<Segment>) -> Vec<Segment>) -> Vec<Segment> {
        let was_ordered = cfg!(debug_assertions) && self.is_ordered();
        let removed = change(&mut self.segments);
        debug_assert!(!self.segments.is_empty(), "a log must keep its active segment");
        debug_assert!(!was_ordered || self.is_ordered(), "the segments' base offsets must rise");
        removed
    }

    fn is_ordered(&self) -> bool {
        self.segments.is_sorted_by(|earlier, later| earlier.base_offset < later.base_offset)
    }
}
