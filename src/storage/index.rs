//! A segment's two sparse indexes. Offsets are stored relative to the segment's base.
//!
//! `.index` entries are `offset i32, position i32`: a batch's last offset, and where it starts.
//! `.timeindex` entries are `timestamp i64, offset i32`: the largest timestamp so far, and the last
//! offset of the batch that holds it.
//!
//! New entries gather in memory, so that an append is one write and a consumer at the end of the log
//! reads no index file. They reach the file with write-back and at checkpoints.

use std::sync::Arc;

use bytes::{Buf, BufMut};

use super::LogResult;
use super::files::LazyFile;
use crate::platform::Wait;

/// A search reads this many bytes at once when it has narrowed its range to them.
const BLOCK_BYTES: usize = 4096;

pub(super) trait Entry: Copy {
    const LEN: usize;

    fn decode(bytes: &[u8]) -> Self;
    fn encode(self, out: &mut Vec<u8>);
}

#[derive(Debug, Clone, Copy)]
pub(super) struct OffsetEntry {
    pub offset: i32,
    pub position: u32,
}

impl Entry for OffsetEntry {
    const LEN: usize = 8;

    fn decode(mut bytes: &[u8]) -> Self {
        Self { offset: bytes.get_i32(), position: bytes.get_u32() }
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.put_i32(self.offset);
        out.put_u32(self.position);
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct TimeEntry {
    pub timestamp: i64,
    pub offset: i32,
}

impl Entry for TimeEntry {
    const LEN: usize = 12;

    fn decode(mut bytes: &[u8]) -> Self {
        Self { timestamp: bytes.get_i64(), offset: bytes.get_i32() }
    }

    fn encode(self, out: &mut Vec<u8>) {
        out.put_i64(self.timestamp);
        out.put_i32(self.offset);
    }
}

#[derive(Debug, Clone)]
pub(super) struct Index<E> {
    pub file: Arc<LazyFile>,
    /// How many entries the file holds.
    stored: usize,
    last_stored: Option<E>,
    tail: Vec<E>,
}

impl<E: Entry> Index<E> {
    pub fn empty(file: Arc<LazyFile>) -> Self {
        Self { file, stored: 0, last_stored: None, tail: Vec::new() }
    }

    /// Takes the file's first `entries` entries to be the index.
    pub fn adopt(&mut self, entries: usize, last: Option<E>) {
        (self.stored, self.last_stored) = (entries, last);
    }

    pub fn len(&self) -> usize {
        self.stored + self.tail.len()
    }

    pub fn last(&self) -> Option<E> {
        self.tail.last().copied().or(self.last_stored)
    }

    pub fn stored_bytes(&self) -> u64 {
        (self.stored * E::LEN) as u64
    }

    /// Forgets the entries from the first that fails `keep` on. All must be stored, and the file stays as it is.
    pub fn keep_while(&mut self, keep: impl Fn(&E) -> bool) -> LogResult<()> {
        assert!(self.tail.is_empty(), "a checkpoint stores every entry");
        let mut bytes = vec![0; self.stored * E::LEN];
        self.file.read_at(&mut bytes, 0, Wait::Allowed)?;
        let last = bytes.chunks(E::LEN).map(E::decode).take_while(keep).enumerate().last();
        self.adopt(last.map_or(0, |(place, _)| place + 1), last.map(|(_, entry)| entry));
        Ok(())
    }

    pub fn push(&mut self, entry: E) {
        self.tail.push(entry);
    }

    /// Begins a search for the last entry that is `before` what is wanted. Touches no file.
    pub fn search<F: Fn(&E) -> bool>(&self, before: F) -> Search<E, F> {
        let split = self.tail.partition_point(&before);
        let below = self.tail[..split].last().copied().or(self.last_stored.filter(&before));
        let in_file = (below.is_none() && self.stored > 0).then(|| (self.file.clone(), self.stored));
        Search { below, above: self.tail.get(split).copied(), in_file, before }
    }

    /// The entries that are only in memory, to be written without the log's lock.
    pub fn unstored(&self) -> Spill {
        let mut bytes = Vec::with_capacity(self.tail.len() * E::LEN);
        self.tail.iter().for_each(|entry| entry.encode(&mut bytes));
        Spill { file: self.file.clone(), position: (self.stored * E::LEN) as u64, bytes }
    }

    pub fn mark_stored(&mut self, spill: &Spill) {
        let entries = spill.bytes.len() / E::LEN;
        self.last_stored = self.tail[..entries].last().copied().or(self.last_stored);
        self.tail = self.tail.split_off(entries);
        self.stored += entries;
    }
}

/// Bytes that belong at the end of an index file.
#[derive(Debug)]
pub(super) struct Spill {
    pub file: Arc<LazyFile>,
    pub position: u64,
    pub bytes: Vec<u8>,
}

impl Spill {
    pub fn write(&self) -> LogResult<()> {
        if self.bytes.is_empty() {
            Ok(())
        } else {
            self.file.write_at(&self.bytes, &[], self.position, Wait::Allowed)
        }
    }
}

pub(super) struct Search<E, F> {
    below: Option<E>,
    above: Option<E>,
    in_file: Option<(Arc<LazyFile>, usize)>,
    before: F,
}

impl<E: Entry, F: Fn(&E) -> bool> Search<E, F> {
    /// The last entry before what is wanted, and the one after it.
    pub fn finish(mut self, wait: Wait) -> LogResult<(Option<E>, Option<E>)> {
        let Some((file, stored)) = self.in_file else { return Ok((self.below, self.above)) };
        let (mut low, mut high) = (0, stored);
        let mut block = [0; BLOCK_BYTES];
        while low < high {
            let fits = (high - low) * E::LEN <= BLOCK_BYTES;
            let (from, count) = if fits { (low, high - low) } else { (low.midpoint(high), 1) };
            let bytes = &mut block[..count * E::LEN];
            file.read_at(bytes, (from * E::LEN) as u64, wait)?;
            for (at, entry) in (from..).zip(bytes.chunks(E::LEN).map(E::decode)) {
                if !(self.before)(&entry) {
                    (self.above, high) = (Some(entry), at);
                    break;
                }
                (self.below, low) = (Some(entry), at + 1);
            }
        }
        Ok((self.below, self.above))
    }
}
