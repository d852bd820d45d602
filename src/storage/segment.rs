//! One log segment: a `.log` file of record batches exactly as on the wire, and its three indexes.
//!
//! A batch is written to its file at once. Its index entries gather in memory and are written later, so
//! recovery trusts the index files only as far as the checkpoint says.

use std::sync::Arc;

use super::LogResult;
use super::aborted::{self, Aborted};
use super::files::LazyFile;
use super::folder::{CLEANED, Folder, INDEX, LOG, TIME_INDEX, TXN_INDEX};
use super::index::{Index, OffsetEntry, Spill, TimeEntry};
use crate::platform::Wait;
use crate::records::{Batch, Header, NO_TIMESTAMP};
use crate::types::Offset;

/// A segment's files, and what is kept of it in memory.
#[derive(Debug, Clone)]
pub(super) struct Segment {
    /// The offset in the file names. No batch of the segment starts below it.
    pub base: Offset,
    pub log: Arc<LazyFile>,
    /// How many bytes of the `.log` file hold batches.
    pub size: u64,
    pub offsets: Index<OffsetEntry>,
    pub times: Index<TimeEntry>,
    /// The segment's largest timestamp, and the last offset of the first batch that has that timestamp.
    pub newest: TimeEntry,
    /// The transaction index: the aborted transactions whose marker is in this segment, in marker order.
    pub aborted: Vec<Aborted>,
    pub aborted_file: Arc<LazyFile>,
    /// How many of the aborted transactions have been written to the `.txnindex` file.
    pub aborted_stored: usize,
}

/// The entries that a segment's offset index, time index and transaction index files still lack, in that
/// order.
pub(super) struct Spills(pub [Spill; 3]);

/// What retention and compaction need to work out a segment's age after releasing the log's lock.
pub(super) struct Age {
    /// The first offset after the segment.
    pub end: Offset,
    size: u64,
    newest_ms: i64,
    file: Arc<LazyFile>,
}

impl Age {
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
    pub const NO_NEWEST: TimeEntry = TimeEntry { timestamp: NO_TIMESTAMP, offset: 0 };

    pub fn age(&self, end: Offset) -> Age {
        Age { end, size: self.size, newest_ms: self.newest.timestamp, file: self.log.clone() }
    }

    /// An empty segment. No file is created or opened.
    pub fn new(dir: &Folder, base: Offset) -> Self {
        Self::with_files(base, |extension| dir.file(base, extension))
    }

    /// An empty segment whose file names end in `.cleaned`, for compaction's output.
    pub fn new_cleaned(dir: &Folder, base: Offset) -> Self {
        Self::with_files(base, |extension| dir.file(base, &format!("{extension}.{CLEANED}")))
    }

    fn with_files(base: Offset, file: impl Fn(&str) -> Arc<LazyFile>) -> Self {
        Self {
            base,
            log: file(LOG),
            size: 0,
            offsets: Index::empty(file(INDEX)),
            times: Index::empty(file(TIME_INDEX)),
            newest: Self::NO_NEWEST,
            aborted: Vec::new(),
            aborted_file: file(TXN_INDEX),
            aborted_stored: 0,
        }
    }

    /// The segment's four files, in the order of `SEGMENT_FILES`.
    pub fn files(&self) -> [&Arc<LazyFile>; 4] {
        [&self.log, &self.offsets.file, &self.times.file, &self.aborted_file]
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
    pub fn absolute(&self, relative: i32) -> Offset {
        self.base + i64::from(relative)
    }

    /// Writes a batch to the end of the `.log` file, without an fsync, and indexes it.
    pub fn append(&mut self, batch: &Batch, index_interval_bytes: u64, wait: Wait) -> LogResult<()> {
        self.log.write_at(&batch.header.to_bytes(), &batch.body, self.size, wait)?;
        self.note(&batch.header, index_interval_bytes);
        Ok(())
    }

    /// Indexes a batch that the file holds at the position `self.size`, and adds it to the size.
    pub fn note(&mut self, header: &Header, index_interval_bytes: u64) {
        let offset = (header.last_offset() - self.base) as i32;
        self.note_timestamp(header);
        let last_indexed_position = self.offsets.last().map_or(0, |entry| u64::from(entry.position));
        if self.size - last_indexed_position > index_interval_bytes {
            self.offsets.push(OffsetEntry { offset, position: self.size as u32 });
            self.index_newest();
        }
        self.size += header.size() as u64;
    }

    /// Raises the segment's largest timestamp to the batch's, if that is larger.
    pub fn note_timestamp(&mut self, header: &Header) {
        if header.max_timestamp > self.newest.timestamp {
            let offset = (header.last_offset() - self.base) as i32;
            self.newest = TimeEntry { timestamp: header.max_timestamp, offset };
        }
    }

    /// Adds the largest timestamp so far to the time index, unless it is there. This must be done when a
    /// segment is rolled or closed, because recovery reads an inactive segment's largest timestamp from the
    /// last entry.
    pub fn index_newest(&mut self) {
        if self.newest.timestamp > self.times.last().map_or(NO_TIMESTAMP, |entry| entry.timestamp) {
            self.times.push(self.newest);
        }
    }

    /// Copies the index entries that are only in memory, so that they can be written without the log's lock.
    pub fn unstored(&self) -> Spills {
        let aborted = Spill {
            file: self.aborted_file.clone(),
            position: (self.aborted_stored * aborted::ENTRY_LEN) as u64,
            bytes: aborted::encode_all(&self.aborted[self.aborted_stored..]),
        };
        Spills([self.offsets.unstored(), self.times.unstored(), aborted])
    }

    /// Notes that the entries which [`Self::pending_index_writes`] returned have been written.
    pub fn mark_stored(&mut self, Spills([offsets, times, aborted]): &Spills) {
        self.offsets.mark_stored(offsets);
        self.times.mark_stored(times);
        self.aborted_stored += aborted.bytes.len() / aborted::ENTRY_LEN;
    }

    /// Writes the pending index entries, without an fsync. Only for a segment that no other thread can see
    /// yet.
    pub fn store_indexes(&mut self) -> LogResult<()> {
        let pending = self.unstored();
        pending.write().map(|()| self.mark_stored(&pending))
    }
}

impl Spills {
    /// Writes the entries without an fsync. The `.txnindex` file is created for its first entry.
    pub fn write(&self) -> LogResult<()> {
        let [_, _, aborted] = &self.0;
        if aborted.position == 0 && !aborted.bytes.is_empty() {
            aborted.file.create()?;
        }
        self.0.iter().try_for_each(Spill::write)
    }

    pub fn sync(&self) -> LogResult<()> {
        self.0.iter().try_for_each(|write| write.file.sync())
    }
}
