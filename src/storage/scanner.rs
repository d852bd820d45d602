//! Walks the batches of one segment file.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::files::LazyFile;
use super::{LogError, LogResult};
use crate::platform::{DiskFile, FileSlice, Wait};
use crate::records::{Batch, HEADER_LEN, Header};

/// For reading whole batches, one after another.
pub(super) const BULK_BYTES: usize = 256 << 10;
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
        })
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
            header => Ok(header),
        }
    }

    /// Moves past the batch that was just peeked at.
    pub fn skip(&mut self, header: &Header) {
        self.buffer.advance(header.size().min(self.buffer.len()));
        self.rest.start += header.size() as u64;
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
        FileSlice { file: self.handle.clone(), position: self.rest.start, len }
    }

    pub fn damaged(&self) -> LogError {
        LogError::damaged(self.file.path(), format!("there is no sound batch at byte {}", self.rest.start))
    }

    fn left(&self) -> usize {
        self.rest.end.saturating_sub(self.rest.start) as usize
    }

    fn fill(&mut self, len: usize) -> LogResult<()> {
        let held = self.buffer.len();
        if held < len {
            let mut bytes = vec![0; len.max(self.chunk_bytes).min(self.left())];
            bytes[..held].copy_from_slice(&self.buffer);
            self.file.check(self.handle.read_at(
                &mut bytes[held..],
                self.rest.start + held as u64,
                self.wait,
            ))?;
            self.buffer = bytes.into();
        }
        Ok(())
    }
}
