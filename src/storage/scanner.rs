//! Walks the batches of one segment file.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::files::LazyFile;
use super::{LogError, LogResult};
use crate::platform::{DiskFile, FileSlice, Wait};
use crate::records::{Batch, HEADER_LEN, Header};
use crate::types::Offset;

/// For reading whole batches, one after another.
pub(super) const BULK_BYTES: usize = 256 << 10;
const PIECE_BYTES: usize = 64 << 10;
/// For hopping over the headers between two index entries.
pub(super) const HOP_BYTES: usize = 1024;

pub(super) struct Scanner {
    file: Arc<LazyFile>,
    handle: Arc<dyn DiskFile>,
    /// What is left to scan. `buffer` holds the beginning of it.
    rest: Range<u64>,
    buffer: Bytes,
    chunk_bytes: usize,
    wait: Wait,
    /// The offset after the last batch that was passed, if that is known.
    expected: Option<Offset>,
}

impl Scanner {
    pub fn new(file: &Arc<LazyFile>, rest: Range<u64>, chunk_bytes: usize, wait: Wait) -> LogResult<Self> {
        Ok(Self {
            file: file.clone(),
            handle: file.handle(wait)?,
            rest,
            buffer: Bytes::new(),
            chunk_bytes,
            wait,
            expected: None,
        })
    }

    pub fn expecting(self, offset: Offset) -> Self {
        Self { expected: Some(offset), ..self }
    }

    /// Where to go on, unless the range has ended.
    pub fn next_offset(&self) -> Option<Offset> {
        self.expected.filter(|_| self.left() > 0)
    }

    /// Passes sound batches until byte `position` is reached, and stops before a bad one. Their offsets must stay below `end`.
    pub fn check_until(&mut self, position: u64, end: Offset) -> LogResult<()> {
        self.chunk_bytes = BULK_BYTES.min(position.saturating_sub(self.rest.start) as usize + HOP_BYTES);
        while self.rest.start < position
            && let Some(header) = self.peek()?
        {
            let is_in_order = |next: Header| next.base_offset >= header.next_offset();
            let leaps = self.expected.is_none_or(|expected| header.base_offset > expected);
            if header.base_offset.0.checked_add(header.last_offset_delta.into()).is_none_or(|last| last >= end.0)
                || !self.crc_matches(&header)?
                // Compaction leaves gaps too, but never one that overlaps the next batch.
                || (leaps && !self.header_after(&header)?.is_none_or(is_in_order))
            {
                return Err(self.damaged());
            }
            self.skip(&header);
        }
        Ok(())
    }

    fn header_after(&mut self, header: &Header) -> LogResult<Option<Header>> {
        if self.left() < header.size() + HEADER_LEN {
            return Ok(None);
        }
        let mut bytes = [0; HEADER_LEN];
        match self.buffer.get(header.size()..header.size() + HEADER_LEN) {
            Some(held) => bytes.copy_from_slice(held),
            None => self.read_at(&mut bytes, header.size())?,
        }
        Ok(Header::parse(&bytes))
    }

    /// A large batch is read in pieces, because many consumers may each be checking one.
    fn crc_matches(&mut self, header: &Header) -> LogResult<bool> {
        if header.size() <= BULK_BYTES {
            return Ok(self.read(header)?.is_some());
        }
        (self.buffer, self.chunk_bytes) = (Bytes::new(), PIECE_BYTES);
        let (mut digest, mut buffer) = (header.begin_checksum(), vec![0; PIECE_BYTES]);
        for at in (HEADER_LEN..header.size()).step_by(PIECE_BYTES) {
            let piece = &mut buffer[..PIECE_BYTES.min(header.size() - at)];
            self.read_at(piece, at)?;
            digest.update(piece);
        }
        Ok(digest.finalize() as u32 == header.crc)
    }

    pub fn position(&self) -> u64 {
        self.rest.start
    }

    /// The next header, or `None` where no whole batch follows.
    pub fn peek_whole(&mut self) -> LogResult<Option<Header>> {
        if self.left() < HEADER_LEN {
            return Ok(None);
        }
        self.fill(HEADER_LEN)?;
        Ok(Header::parse(&self.buffer).filter(|header| header.size() <= self.left()))
    }

    /// The next header, in a range that must hold only whole batches.
    pub fn peek(&mut self) -> LogResult<Option<Header>> {
        match self.peek_whole()? {
            None if self.left() > 0 => Err(self.damaged()),
            // Its offset is outside its checksum.
            Some(header) if self.expected.is_some_and(|expected| header.base_offset < expected) => {
                Err(self.damaged())
            }
            header => Ok(header),
        }
    }

    /// Moves past the batch that was just peeked at.
    pub fn skip(&mut self, header: &Header) {
        self.buffer.advance(header.size().min(self.buffer.len()));
        self.rest.start += header.size() as u64;
        self.expected = header.base_offset.0.checked_add(i64::from(header.last_offset_delta) + 1).map(Offset);
    }

    /// The batch that was just peeked at, unless its checksum is wrong.
    pub fn read(&mut self, header: &Header) -> LogResult<Option<Batch>> {
        self.fill(header.size())?;
        let batch = Batch { header: *header, body: self.buffer.slice(HEADER_LEN..header.size()) };
        Ok(batch.crc_matches().then_some(batch))
    }

    /// The next batch, in a range that must hold only sound ones.
    pub fn next_batch(&mut self) -> LogResult<Option<Batch>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        let batch = self.read(&header)?.ok_or_else(|| self.damaged())?;
        self.skip(&header);
        Ok(Some(batch))
    }

    /// The next `len` bytes, left in the file.
    pub fn slice(&self, len: usize) -> FileSlice {
        FileSlice { file: self.file.clone(), position: self.rest.start, len }
    }

    /// Whether sending the next `len` bytes would wait for the device.
    pub fn is_cold(&self, len: usize) -> LogResult<bool> {
        // Read-ahead and eviction both move through a file in order, so the ends speak for the middle.
        let last = self.rest.start + len.saturating_sub(1) as u64;
        let probe = |position| self.file.check(self.handle.read_at(&mut [0], position, Wait::Never));
        match probe(self.rest.start).and_then(|()| probe(last)) {
            Err(LogError::WouldBlock) => Ok(true),
            probed => probed.map(|()| false),
        }
    }

    pub fn damaged(&self) -> LogError {
        self.file.suspect();
        LogError::damaged(self.file.path(), format!("there is no sound batch at {}", self.place()))
    }

    pub fn place(&self) -> String {
        let offset =
            self.expected.map(|offset| format!(", where offset {offset} is next")).unwrap_or_default();
        format!("byte {}{offset}", self.rest.start)
    }

    fn left(&self) -> usize {
        self.rest.end.saturating_sub(self.rest.start) as usize
    }

    fn fill(&mut self, len: usize) -> LogResult<()> {
        let held = self.buffer.len();
        if held < len {
            let mut bytes = vec![0; len.max(self.chunk_bytes).min(self.left())];
            bytes[..held].copy_from_slice(&self.buffer);
            self.read_at(&mut bytes[held..], held)?;
            self.buffer = bytes.into();
        }
        Ok(())
    }

    /// Reads from `at` bytes into what is left.
    fn read_at(&self, bytes: &mut [u8], at: usize) -> LogResult<()> {
        self.file.check(self.handle.read_at(bytes, self.rest.start + at as u64, self.wait)).inspect_err(
            |error| {
                if matches!(error, LogError::Disk(_)) {
                    self.file.suspect()
                }
            },
        )
    }
}
