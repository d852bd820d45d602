//! One segment: a `.log` of batches exactly as on the wire, and its indexes.

use std::sync::Arc;

use super::LogResult;
use super::aborted::{self, Aborted};
use super::files::LazyFile;
use super::folder::{CLEANED, Folder, INDEX, LOG, TIME_INDEX, TXN_INDEX};
use super::index::{Index, OffsetEntry, Spill, TimeEntry};
use crate::platform::Wait;
use crate::records::{Batch, Header, NO_TIMESTAMP};
use crate::types::Offset;

#[derive(Debug, Clone)]
pub(super) struct Segment {
    pub base: Offset,
    pub log: Arc<LazyFile>,
    pub size: u64,
    pub offsets: Index<OffsetEntry>,
    pub times: Index<TimeEntry>,
    /// The largest timestamp, and the last offset of the first batch that has it.
    pub newest: TimeEntry,
    pub aborted: Vec<Aborted>,
    pub aborted_file: Arc<LazyFile>,
    pub aborted_stored: usize,
}

/// What a segment's three index files lack.
pub(super) struct Spills(pub [Spill; 3]);

/// How old a segment is, to be worked out without the log's lock.
pub(super) struct Age {
    pub end: Offset,
    size: u64,
    newest_ms: i64,
    file: Arc<LazyFile>,
}

impl Age {
    /// The largest timestamp or, if no record has one, the time of the last write.
    pub fn newest_ms(&self) -> LogResult<i64> {
        match self.newest_ms {
            _ if self.size == 0 => Ok(i64::MIN),
            0.. => Ok(self.newest_ms),
            _ => self.file.modified_ms(),
        }
    }
}

impl Segment {
    pub const NO_NEWEST: TimeEntry = TimeEntry { timestamp: NO_TIMESTAMP, offset: 0 };

    pub fn age(&self, end: Offset) -> Age {
        Age { end, size: self.size, newest_ms: self.newest.timestamp, file: self.log.clone() }
    }

    /// An empty segment. No file is touched.
    pub fn new(folder: &Folder, base: Offset) -> Self {
        Self::with_files(base, |extension| folder.file(base, extension))
    }

    /// An empty segment under the names of compaction's output.
    pub fn new_cleaned(folder: &Folder, base: Offset) -> Self {
        Self::with_files(base, |extension| folder.file(base, &format!("{extension}.{CLEANED}")))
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

    /// In the order of `SEGMENT_FILES`.
    pub fn files(&self) -> [&Arc<LazyFile>; 4] {
        [&self.log, &self.offsets.file, &self.times.file, &self.aborted_file]
    }

    /// Makes the files, except for the `.txnindex`, which most segments never need.
    pub fn create(&self) -> LogResult<()> {
        self.files()[..3].iter().try_for_each(|file| file.create())
    }

    pub fn retire(&self) {
        self.files().iter().for_each(|file| file.retire());
    }

    pub fn absolute(&self, relative: i32) -> Offset {
        self.base + i64::from(relative)
    }

    pub fn append(&mut self, batch: &Batch, index_interval_bytes: u64, wait: Wait) -> LogResult<()> {
        self.log.write_at(&batch.header.to_bytes(), &batch.body, self.size, wait)?;
        self.note(&batch.header, index_interval_bytes);
        Ok(())
    }

    /// Accounts for a batch that the file holds at `self.size`.
    pub fn note(&mut self, header: &Header, index_interval_bytes: u64) {
        let offset = (header.last_offset() - self.base) as i32;
        self.note_timestamp(header);
        let indexed = self.offsets.last().map_or(0, |entry| u64::from(entry.position));
        if self.size - indexed > index_interval_bytes {
            self.offsets.push(OffsetEntry { offset, position: self.size as u32 });
            self.index_newest();
        }
        self.size += header.size() as u64;
    }

    pub fn note_timestamp(&mut self, header: &Header) {
        if header.max_timestamp > self.newest.timestamp {
            let offset = (header.last_offset() - self.base) as i32;
            self.newest = TimeEntry { timestamp: header.max_timestamp, offset };
        }
    }

    /// A segment that is rolled or closed ends its time index with its largest timestamp.
    pub fn index_newest(&mut self) {
        if self.newest.timestamp > self.times.last().map_or(NO_TIMESTAMP, |entry| entry.timestamp) {
            self.times.push(self.newest);
        }
    }

    pub fn unstored(&self) -> Spills {
        let aborted = Spill {
            file: self.aborted_file.clone(),
            position: (self.aborted_stored * aborted::ENTRY_LEN) as u64,
            bytes: aborted::encode_all(&self.aborted[self.aborted_stored..]),
        };
        Spills([self.offsets.unstored(), self.times.unstored(), aborted])
    }

    pub fn mark_stored(&mut self, Spills([offsets, times, aborted]): &Spills) {
        self.offsets.mark_stored(offsets);
        self.times.mark_stored(times);
        self.aborted_stored += aborted.bytes.len() / aborted::ENTRY_LEN;
    }

    /// Writes the indexes of a segment that no one else can see yet.
    pub fn store_indexes(&mut self) -> LogResult<()> {
        let spills = self.unstored();
        spills.write().map(|()| self.mark_stored(&spills))
    }
}

impl Spills {
    pub fn write(&self) -> LogResult<()> {
        let [_, _, aborted] = &self.0;
        if aborted.position == 0 && !aborted.bytes.is_empty() {
            aborted.file.create()?;
        }
        self.0.iter().try_for_each(Spill::write)
    }

    pub fn sync(&self) -> LogResult<()> {
        self.0.iter().try_for_each(|spill| spill.file.sync())
    }
}
