//! One log segment: a `.log` file of record batches exactly as on the wire, and its three indexes.
//!
//! A batch is written to its file at once. Its index entries gather in memory and are written later, so
//! recovery trusts the index files only as far as the checkpoint says.

use std::sync::Arc;

use super::LogResult;
use super::files::LazyFile;
use super::index::{Index, OffsetEntry, PendingIndexWrite, TimeEntry};
use super::partition_dir::{CLEANED_FILES, PartitionDir, SEGMENT_FILES};
use super::transaction_index::{self, AbortedTxn};
use crate::platform::Wait;
use crate::records::{BatchHeader, NO_TIMESTAMP, RecordBatch};
use crate::types::Offset;

/// A segment's files, and what is kept of it in memory.
#[derive(Debug, Clone)]
pub(super) struct Segment {
    /// The offset in the file names. No batch of the segment starts below it.
    pub base_offset: Offset,
    pub log_file: Arc<LazyFile>,
    /// How many bytes of the `.log` file hold batches.
    pub size: u64,
    pub offset_index: Index<OffsetEntry>,
    pub time_index: Index<TimeEntry>,
    /// The segment's largest timestamp, and the last offset of the first batch that has that timestamp.
    pub max_timestamp: TimeEntry,
    /// The transaction index: the aborted transactions whose marker is in this segment, in marker order.
    pub aborted_txns: Vec<AbortedTxn>,
    pub txn_index_file: Arc<LazyFile>,
    /// How many of the aborted transactions have been written to the `.txnindex` file.
    pub stored_txn_count: usize,
}

/// The entries that a segment's offset index, time index and transaction index files still lack, in that
/// order.
pub(super) struct PendingIndexWrites(pub [PendingIndexWrite; 3]);

/// What retention and compaction need to work out a segment's age after releasing the log's lock.
pub(super) struct SegmentAge {
    /// The first offset after the segment.
    pub end_offset: Offset,
    pub size: u64,
    newest_ms: i64,
    file: Arc<LazyFile>,
}

impl SegmentAge {
    /// The segment's largest timestamp or, if no record has one, the modification time of its file. An empty
    /// segment counts as infinitely old.
    pub fn newest_ms(&self) -> LogResult<i64> {
        match self.newest_ms {
            _ if self.size == 0 => Ok(i64::MIN),
            0.. => Ok(self.newest_ms),
            _ => self.file.modified_ms(),
        }
    }
}

impl Segment {
    /// Stands for the largest timestamp while no batch has one.
    pub const NO_MAX_TIMESTAMP: TimeEntry = TimeEntry { timestamp: NO_TIMESTAMP, offset: 0 };

    pub fn age(&self, end_offset: Offset) -> SegmentAge {
        SegmentAge {
            end_offset,
            size: self.size,
            newest_ms: self.max_timestamp.timestamp,
            file: self.log_file.clone(),
        }
    }

    /// An empty segment. No file is created or opened.
    pub fn new(dir: &PartitionDir, base: Offset) -> Self {
        Self::with_files(base, SEGMENT_FILES.map(|extension| dir.file(base, extension)))
    }

    /// An empty segment whose file names end in `.cleaned`, for compaction's output.
    pub fn new_cleaned(dir: &PartitionDir, base: Offset) -> Self {
        Self::with_files(base, CLEANED_FILES.map(|extension| dir.file(base, extension)))
    }

    fn with_files(
        base_offset: Offset,
        [log_file, offsets, times, txn_index_file]: [Arc<LazyFile>; 4],
    ) -> Self {
        Self {
            base_offset,
            log_file,
            size: 0,
            offset_index: Index::empty(offsets),
            time_index: Index::empty(times),
            max_timestamp: Self::NO_MAX_TIMESTAMP,
            aborted_txns: Vec::new(),
            txn_index_file,
            stored_txn_count: 0,
        }
    }

    /// The segment's four files, in the order of `SEGMENT_FILES`.
    pub fn files(&self) -> [&Arc<LazyFile>; 4] {
        [&self.log_file, &self.offset_index.file, &self.time_index.file, &self.txn_index_file]
    }

    /// How many bytes of each of [`Self::files`] have been written and count.
    pub fn stored_sizes(&self) -> [u64; 4] {
        let aborted_bytes = (self.stored_txn_count * transaction_index::ENTRY_LEN) as u64;
        [self.size, self.offset_index.stored_bytes(), self.time_index.stored_bytes(), aborted_bytes]
    }

    /// Makes the segment use the copies of its files in `dir`. Their batches are checked when they are first read.
    pub fn move_to(&mut self, dir: &PartitionDir) {
        let [log_file, offsets, times, txn_index] =
            SEGMENT_FILES.map(|extension| dir.file(self.base_offset, extension));
        log_file.health().untrusted_bytes = self.size;
        log_file.health().is_damaged = self.log_file.health().is_damaged;
        self.log_file = log_file;
        self.offset_index.file = offsets;
        self.time_index.file = times;
        self.txn_index_file = txn_index;
    }

    /// Creates the files, except for the `.txnindex`, which only a segment with an aborted transaction needs.
    pub fn create(&self) -> LogResult<()> {
        self.files()[..3].iter().try_for_each(|file| file.create())
    }

    /// Forbids opening the files again, because they are about to be removed or replaced.
    pub fn retire(&self) {
        self.files().iter().for_each(|file| file.retire());
    }

    /// Turns an index entry's relative offset into an offset in the log.
    pub fn absolute_offset(&self, relative: i32) -> Offset {
        self.base_offset + i64::from(relative)
    }

    /// Writes a batch to the end of the `.log` file, without an fsync, and indexes it.
    pub fn append(&mut self, batch: &RecordBatch, index_interval_bytes: u64, wait: Wait) -> LogResult<()> {
        self.log_file.write_at(&batch.header.to_bytes(), &batch.body, self.size, wait)?;
        self.index_batch(&batch.header, index_interval_bytes);
        Ok(())
    }

    /// Indexes a batch that the file holds at the position `self.size`, and adds it to the size.
    pub fn index_batch(&mut self, header: &BatchHeader, index_interval_bytes: u64) {
        let offset = (header.last_offset() - self.base_offset) as i32;
        self.update_max_timestamp(header);
        let last_indexed_position = self.offset_index.last().map_or(0, |entry| u64::from(entry.position));
        if self.size - last_indexed_position > index_interval_bytes {
            self.offset_index.push(OffsetEntry { offset, position: self.size as u32 });
            self.index_max_timestamp();
        }
        self.size += header.size() as u64;
    }

    /// Raises the segment's largest timestamp to the batch's, if that is larger.
    pub fn update_max_timestamp(&mut self, header: &BatchHeader) {
        if header.max_timestamp > self.max_timestamp.timestamp {
            let offset = (header.last_offset() - self.base_offset) as i32;
            self.max_timestamp = TimeEntry { timestamp: header.max_timestamp, offset };
        }
    }

    /// Adds the largest timestamp so far to the time index, unless it is there. This must be done when a
    /// segment is rolled or closed, because recovery reads an inactive segment's largest timestamp from the
    /// last entry.
    pub fn index_max_timestamp(&mut self) {
        if self.max_timestamp.timestamp > self.time_index.last().map_or(NO_TIMESTAMP, |entry| entry.timestamp)
        {
            self.time_index.push(self.max_timestamp);
        }
    }

    /// Copies the index entries that are only in memory, so that they can be written without the log's lock.
    pub fn pending_index_writes(&self) -> PendingIndexWrites {
        let aborted = PendingIndexWrite {
            file: self.txn_index_file.clone(),
            position: (self.stored_txn_count * transaction_index::ENTRY_LEN) as u64,
            bytes: transaction_index::encode_all(&self.aborted_txns[self.stored_txn_count..]),
        };
        PendingIndexWrites([self.offset_index.pending_write(), self.time_index.pending_write(), aborted])
    }

    /// Notes that the entries which [`Self::pending_index_writes`] returned have been written.
    pub fn mark_stored(&mut self, PendingIndexWrites([offsets, times, aborted]): &PendingIndexWrites) {
        self.offset_index.mark_stored(offsets);
        self.time_index.mark_stored(times);
        self.stored_txn_count += aborted.bytes.len() / transaction_index::ENTRY_LEN;
    }

    /// Writes the pending index entries, without an fsync. Only for a segment that no other thread can see
    /// yet.
    pub fn store_indexes(&mut self) -> LogResult<()> {
        let pending = self.pending_index_writes();
        pending.write().map(|()| self.mark_stored(&pending))
    }
}

impl PendingIndexWrites {
    /// Writes the entries without an fsync. The `.txnindex` file is created for its first entry.
    pub fn write(&self) -> LogResult<()> {
        let [_, _, aborted] = &self.0;
        if aborted.position == 0 && !aborted.bytes.is_empty() {
            aborted.file.create()?;
        }
        self.0.iter().try_for_each(PendingIndexWrite::write)
    }

    /// Creates the empty offset index and time index, which a young log does not have yet.
    pub fn create_indexes(&self) -> LogResult<()> {
        self.0[..2].iter().try_for_each(|write| write.file.create())
    }

    /// Like [`Self::write`], after [`Self::create_indexes`] if `creates_indexes`. No file stays open, and only
    /// a bulk sync makes the entries durable.
    pub fn write_for_bulk_sync(&self, creates_indexes: bool) -> LogResult<()> {
        let [_, _, aborted] = &self.0;
        let are_new = [creates_indexes, creates_indexes, aborted.position == 0 && !aborted.bytes.is_empty()];
        let mut due = self.0.iter().zip(are_new).filter(|(write, is_new)| *is_new || !write.bytes.is_empty());
        due.try_for_each(|(write, is_new)| {
            write.file.write_for_bulk_sync(&write.bytes, write.position, is_new)
        })
    }

    pub fn sync(&self) -> LogResult<()> {
        self.0.iter().try_for_each(|write| write.file.sync())
    }
}
