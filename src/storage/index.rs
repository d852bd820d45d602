//! A segment's two sparse indexes: the offset index and the time index. Offsets are stored relative to the
//! segment's base offset.
//!
//! `.index` entries are `offset i32, position i32`: a batch's last offset, and where it starts.
//! `.timeindex` entries are `timestamp i64, offset i32`: the largest timestamp so far, and the last
//! offset of the batch that holds it.
//!
//! New entries gather in memory, so that an append is one write and a consumer at the end of the log reads no
//! index file. They are written to the file every few megabytes of log, and at checkpoints.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::LogResult;
use super::files::LazyFile;
use crate::platform::Wait;

/// A search reads single entries until its range fits this many bytes, and then reads the range at once.
const BLOCK_BYTES: usize = 4096;

/// An index entry, which takes `LEN` bytes in its file.
pub(super) trait IndexEntry: Copy {
    const LEN: usize;

    fn decode(bytes: &[u8]) -> Self;
    fn encode(self, out: &mut Vec<u8>);
}

/// An entry of the offset index: a batch's last offset, relative to the segment, and its byte position.
#[derive(Debug, Clone, Copy)]
pub(super) struct OffsetEntry {
    pub offset: i32,
    pub position: u32,
}

impl IndexEntry for OffsetEntry {
    const LEN: usize = 8;

    fn decode(mut bytes: &[u8]) -> Self {
        Self { offset: bytes.get_i32(), position: bytes.get_u32() }
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.put_i32(self.offset);
        out.put_u32(self.position);
    }
}

/// An entry of the time index: the largest timestamp so far, and the relative last offset of its batch.
#[derive(Debug, Clone, Copy)]
pub(super) struct TimeEntry {
    pub timestamp: i64,
    pub offset: i32,
}

impl IndexEntry for TimeEntry {
    const LEN: usize = 12;

    fn decode(mut bytes: &[u8]) -> Self {
        Self { timestamp: bytes.get_i64(), offset: bytes.get_i32() }
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.put_i64(self.timestamp);
        out.put_i32(self.offset);
    }
}

/// A sorted index whose older entries are in a file, and whose newest are in memory.
#[derive(Debug, Clone)]
pub(super) struct Index<E> {
    pub file: Arc<LazyFile>,
    /// How many entries the file holds.
    stored: usize,
    last_stored: Option<E>,
    /// The last entry of each block that this process wrote, with its entry number. These narrow a search to
    /// one block, so that it takes one read.
    block_ends: Vec<(usize, E)>,
    /// The entries that have not been written to the file yet.
    pending: Vec<E>,
}

impl<E: IndexEntry> Index<E> {
    pub fn empty(file: Arc<LazyFile>) -> Self {
        Self { file, stored: 0, last_stored: None, block_ends: Vec::new(), pending: Vec::new() }
    }

    /// Makes the file's first `entries` entries the stored part of the index. `last` is the last of them.
    pub fn set_stored(&mut self, entries: usize, last: Option<E>) {
        self.stored = entries;
        self.last_stored = last;
        self.block_ends.retain(|(number, _)| *number < entries);
    }

    pub fn len(&self) -> usize {
        self.stored + self.pending.len()
    }

    pub fn last(&self) -> Option<E> {
        self.pending.last().copied().or(self.last_stored)
    }

    pub fn stored_bytes(&self) -> u64 {
        (self.stored * E::LEN) as u64
    }

    /// Forgets the first entry that fails `keep`, and all later ones. Every entry must have been written to
    /// the file, which the caller must then truncate.
    pub fn keep_while(&mut self, keep: impl Fn(&E) -> bool) -> LogResult<()> {
        assert!(self.pending.is_empty(), "a checkpoint stores every entry");
        let mut bytes = vec![0; self.stored * E::LEN];
        self.file.read_at(&mut bytes, 0, Wait::Allowed)?;
        let last = bytes.chunks(E::LEN).map(E::decode).take_while(keep).enumerate().last();
        self.set_stored(last.map_or(0, |(number, _)| number + 1), last.map(|(_, entry)| entry));
        Ok(())
    }

    pub fn push(&mut self, entry: E) {
        self.pending.push(entry);
    }

    /// Plans a binary search for the last entry for which `before` holds. Touches no file, so it may run
    /// under the log's lock.
    pub fn search<F: Fn(&E) -> bool>(&self, before: F) -> IndexSearch<E, F> {
        let split = self.pending.partition_point(&before);
        let below = self.pending[..split].last().copied().or(self.last_stored.filter(&before));
        let above = self.pending.get(split).copied();
        if below.is_some() || self.stored == 0 {
            return IndexSearch { below, above, in_file: None, before };
        }
        let (earlier, later) =
            self.block_ends.split_at(self.block_ends.partition_point(|(_, entry)| before(entry)));
        let (below, from) = earlier.last().map_or((None, 0), |(number, entry)| (Some(*entry), number + 1));
        let (above, to) =
            later.first().map_or((above, self.stored), |(number, entry)| (Some(*entry), *number));
        IndexSearch { below, above, in_file: Some((self.file.clone(), from..to)), before }
    }

    /// Copies the entries that are only in memory, so that they can be written without the log's lock.
    pub fn pending_write(&self) -> PendingIndexWrite {
        let mut bytes = Vec::with_capacity(self.pending.len() * E::LEN);
        self.pending.iter().for_each(|entry| entry.encode(&mut bytes));
        PendingIndexWrite { file: self.file.clone(), position: (self.stored * E::LEN) as u64, bytes }
    }

    /// Notes that the entries which [`Self::pending_write`] returned have been written, and frees their
    /// memory.
    pub fn mark_stored(&mut self, written: &PendingIndexWrite) {
        let entries = written.bytes.len() / E::LEN;
        self.last_stored = self.pending[..entries].last().copied().or(self.last_stored);
        let stored = (self.stored..).zip(self.pending[..entries].iter().copied());
        self.block_ends
            .extend(stored.filter(|(number, _)| (number + 1).is_multiple_of(BLOCK_BYTES / E::LEN)));
        self.pending = self.pending.split_off(entries);
        self.stored += entries;
    }
}

/// Encoded entries that are waiting to be written to the end of an index file.
#[derive(Debug)]
pub(super) struct PendingIndexWrite {
    pub file: Arc<LazyFile>,
    pub position: u64,
    pub bytes: Vec<u8>,
}

impl PendingIndexWrite {
    pub fn write(&self) -> LogResult<()> {
        if self.bytes.is_empty() {
            Ok(())
        } else {
            self.file.write_at(&self.bytes, &[], self.position, Wait::Allowed)
        }
    }
}

/// A planned search of an index, which may still have to read the file.
pub(super) struct IndexSearch<E, F> {
    below: Option<E>,
    above: Option<E>,
    /// The file and the entry numbers that remain to be searched, unless the entries in memory gave the
    /// result.
    in_file: Option<(Arc<LazyFile>, Range<usize>)>,
    before: F,
}

impl<E: IndexEntry, F: Fn(&E) -> bool> IndexSearch<E, F> {
    /// Returns the last entry for which `before` holds, and the entry after it.
    pub fn finish(mut self, wait: Wait) -> LogResult<(Option<E>, Option<E>)> {
        let Some((file, Range { start: mut low, end: mut high })) = self.in_file else {
            return Ok((self.below, self.above));
        };
        let mut block = [0; BLOCK_BYTES];
        while low < high {
            let fits = (high - low) * E::LEN <= BLOCK_BYTES;
            let (from, count) = if fits { (low, high - low) } else { (low.midpoint(high), 1) };
            let bytes = &mut block[..count * E::LEN];
            file.read_at(bytes, (from * E::LEN) as u64, wait)?;
            for (at, entry) in (from..).zip(bytes.chunks(E::LEN).map(E::decode)) {
                if !(self.before)(&entry) {
                    self.above = Some(entry);
                    high = at;
                    break;
                }
                self.below = Some(entry);
                low = at + 1;
            }
        }
        Ok((self.below, self.above))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::{Limit, SimDisk};
    use crate::storage::LogStore;

    #[test]
    fn a_search_finds_both_neighbours_wherever_the_entries_are() {
        let file = LogStore::new(Arc::new(SimDisk::new()), 1, Limit::unlimited()).file(
            std::path::Path::new("/").into(),
            crate::types::Offset(0),
            "index",
        );
        file.create().unwrap();
        let mut index = Index::empty(file);
        let extend = |index: &mut Index<OffsetEntry>, offsets: Range<i32>, is_stored| {
            offsets.for_each(|offset| index.push(OffsetEntry { offset, position: 0 }));
            if is_stored {
                let pending = index.pending_write();
                pending.write().map(|()| index.mark_stored(&pending)).unwrap();
            }
        };
        let check = |index: &Index<OffsetEntry>, offsets: Vec<i32>| {
            for target in -1..4000 {
                let (below, above) =
                    index.search(|entry| entry.offset <= target).finish(Wait::Allowed).unwrap();
                let (earlier, later) = offsets.split_at(offsets.partition_point(|offset| *offset <= target));
                assert_eq!(
                    [below, above].map(|entry| Some(entry?.offset)),
                    [earlier.last().copied(), later.first().copied()]
                );
            }
        };
        extend(&mut index, 0..700, true);
        extend(&mut index, 700..2048, true);
        check(&index, (0..2048).collect());
        index.keep_while(|entry| entry.offset < 1000).unwrap();
        extend(&mut index, 3000..3600, true);
        extend(&mut index, 3600..3700, false);
        check(&index, (0..1000).chain(3000..3700).collect());
    }
}
