//! Reads the batches of one segment file of a running log, in order.
//!
//! A bad batch where a valid one must be is reported as damage, and marks the file as suspect, so that it is
//! examined again from its start.
//!
//! A scanner also tells the file's `SegmentHealth` of each read that may bring bytes from the disk. So
//! whoever loads a batch into the page cache, a fetch checks it before serving it, and does so only once.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};

use super::files::LazyFile;
use super::{LogError, LogResult};
use crate::platform::{DiskFile, FileSlice, Wait};
use crate::records::{BatchHeader, HEADER_LEN, RecordBatch};
use crate::types::Offset;

/// The read size for reading whole batches, one after another.
pub(super) const BULK_READ_BYTES: usize = 256 << 10;
/// The read size for checking the CRC of a batch that is too large to buffer.
const PIECE_BYTES: usize = 64 << 10;
/// The read size for skipping from header to header between two index entries.
pub(super) const HEADER_READ_BYTES: usize = 1024;

/// A buffered cursor over a byte range of a `.log` file.
pub(super) struct BatchScanner {
    file: Arc<LazyFile>,
    handle: Arc<dyn DiskFile>,
    /// The byte range that is left to scan. `buffer` holds the first bytes of it.
    rest: Range<u64>,
    buffer: Bytes,
    /// The memory of the last read, which the next read reuses. `buffer` is the end of it.
    block: Bytes,
    chunk_bytes: usize,
    wait: Wait,
    /// The lowest base offset that the next batch may have, if that is known.
    expected: Option<Offset>,
}

impl BatchScanner {
    pub fn new(file: &Arc<LazyFile>, rest: Range<u64>, chunk_bytes: usize, wait: Wait) -> LogResult<Self> {
        Ok(Self {
            file: file.clone(),
            handle: file.handle(wait)?,
            rest,
            buffer: Bytes::new(),
            block: Bytes::new(),
            chunk_bytes,
            wait,
            expected: None,
        })
    }

    /// Makes a first batch that starts below `offset` count as damaged.
    pub fn expecting(self, offset: Offset) -> Self {
        Self { expected: Some(offset), ..self }
    }

    /// The offset at which the scan would continue, or `None` if the range has ended.
    pub fn next_offset(&self) -> Option<Offset> {
        self.expected.filter(|_| self.remaining_bytes() > 0)
    }

    /// Whether the next `len` bytes are missing from the page cache, so that sending them would wait for the
    /// disk. They begin with the header that was just peeked at.
    pub fn is_cold(&self, len: usize) -> LogResult<bool> {
        if len <= self.buffer.len() {
            return Ok(false);
        }
        // The first bytes have been read, so probe only the last. Read-ahead and eviction both move through a
        // file in order, so the bytes between two cached ones are very likely cached too.
        let is_cold = self.is_missing(self.rest.start + len as u64 - 1)?;
        if is_cold {
            self.file.health().distrust(self.rest.start, self.rest.end);
        }
        Ok(is_cold)
    }

    /// Whether the byte at `position` is missing from the page cache.
    fn is_missing(&self, position: u64) -> LogResult<bool> {
        match self.file.with_path(self.handle.read_at(&mut [0], position, Wait::Never)) {
            Err(LogError::WouldBlock) => Ok(true),
            probed => probed.map(|()| false),
        }
    }

    /// Checks and skips batches until the byte position `position` is reached. Fails, standing before the
    /// batch, if its CRC is wrong, its offsets are out of order, or it reaches the offset `end`.
    pub fn check_until(&mut self, position: u64, end: Offset) -> LogResult<()> {
        self.chunk_bytes = HEADER_READ_BYTES;
        while self.rest.start < position
            && let Some(header) = self.peek()?
        {
            // Each read takes the next header along, and otherwise as little as possible beyond `position`.
            let wanted = ((position - self.rest.start) as usize).min(BULK_READ_BYTES);
            self.chunk_bytes = wanted.max(header.size()) + HEADER_READ_BYTES;
            let is_in_order = |next: BatchHeader| next.base_offset >= header.next_offset();
            let follows_gap = self.expected.is_none_or(|expected| header.base_offset > expected);
            let last_offset = header.base_offset.0.checked_add(header.last_offset_delta.into());
            if last_offset.is_none_or(|last| last >= end.0)
                || !self.crc_matches(&header)?
                // A gap comes from compaction or from a damaged base offset. Only damage makes the batch
                // overlap the next one.
                || (follows_gap && !self.header_after(&header)?.is_none_or(is_in_order))
            {
                return Err(self.damaged());
            }
            self.skip(&header);
        }
        Ok(())
    }

    /// The header of the batch that follows the one which was just peeked at.
    fn header_after(&mut self, header: &BatchHeader) -> LogResult<Option<BatchHeader>> {
        if self.remaining_bytes() < header.size() + HEADER_LEN {
            return Ok(None);
        }
        let mut bytes = [0; HEADER_LEN];
        match self.buffer.get(header.size()..header.size() + HEADER_LEN) {
            Some(held) => bytes.copy_from_slice(held),
            None => self.read_at(&mut bytes, header.size())?,
        }
        Ok(BatchHeader::parse(&bytes))
    }

    /// Checks the CRC of the batch that was just peeked at. A large batch is read in pieces to bound memory,
    /// because many fetches may each be checking one.
    fn crc_matches(&mut self, header: &BatchHeader) -> LogResult<bool> {
        if header.size() <= BULK_READ_BYTES {
            return Ok(self.read(header)?.is_some());
        }
        self.buffer = Bytes::new();
        self.chunk_bytes = HEADER_READ_BYTES;
        let mut digest = header.begin_checksum();
        let mut buffer = vec![0; PIECE_BYTES];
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

    /// The next header, or `None` if no complete batch follows. Use this where the range may end in a torn
    /// write.
    pub fn peek_whole(&mut self) -> LogResult<Option<BatchHeader>> {
        if self.remaining_bytes() < HEADER_LEN {
            return Ok(None);
        }
        self.fill(HEADER_LEN)?;
        Ok(BatchHeader::parse(&self.buffer).filter(|header| header.size() <= self.remaining_bytes()))
    }

    /// The next header, or `None` at the end of the range. Fails with `Damaged` if the batch is incomplete or
    /// out of order.
    pub fn peek(&mut self) -> LogResult<Option<BatchHeader>> {
        match self.peek_whole()? {
            None if self.remaining_bytes() > 0 => Err(self.damaged()),
            // The CRC does not cover the base offset, so check that it does not go backwards.
            Some(header) if self.expected.is_some_and(|expected| header.base_offset < expected) => {
                Err(self.damaged())
            }
            header => Ok(header),
        }
    }

    /// Moves past the batch that was just peeked at.
    pub fn skip(&mut self, header: &BatchHeader) {
        self.buffer.advance(header.size().min(self.buffer.len()));
        self.rest.start += header.size() as u64;
        self.expected = header.base_offset.0.checked_add(i64::from(header.last_offset_delta) + 1).map(Offset);
    }

    /// Reads the batch that was just peeked at, without moving past it. Returns `None` if its CRC is wrong.
    pub fn read(&mut self, header: &BatchHeader) -> LogResult<Option<RecordBatch>> {
        self.fill(header.size())?;
        let batch = RecordBatch { header: *header, body: self.buffer.slice(HEADER_LEN..header.size()) };
        Ok(batch.crc_matches().then_some(batch))
    }

    /// Reads the next batch and moves past it. Fails with `Damaged` if the batch is not valid.
    pub fn next_batch(&mut self) -> LogResult<Option<RecordBatch>> {
        let Some(header) = self.peek()? else { return Ok(None) };
        let batch = self.read(&header)?.ok_or_else(|| self.damaged())?;
        self.skip(&header);
        Ok(Some(batch))
    }

    /// A reference to the next `len` bytes in the file, which are not read.
    pub fn slice(&self, len: usize) -> FileSlice {
        FileSlice { file: self.file.clone(), position: self.rest.start, len }
    }

    /// Marks the file as suspect, and returns the error for a bad batch at the current position.
    pub fn damaged(&self) -> LogError {
        self.file.mark_suspect();
        LogError::damaged(
            self.file.path(),
            format!("there is no sound batch at {}", self.describe_position()),
        )
    }

    /// Describes the current position for an error message.
    pub fn describe_position(&self) -> String {
        let offset =
            self.expected.map(|offset| format!(", where offset {offset} is next")).unwrap_or_default();
        format!("byte {}{offset}", self.rest.start)
    }

    fn remaining_bytes(&self) -> usize {
        self.rest.end.saturating_sub(self.rest.start) as usize
    }

    /// Makes the buffer hold at least the next `len` bytes.
    fn fill(&mut self, len: usize) -> LogResult<()> {
        let held = self.buffer.len();
        if held < len {
            self.buffer = Bytes::new();
            // This copies the block only if a batch that was read from it is still in use.
            let mut block = BytesMut::from(std::mem::take(&mut self.block));
            let held_from = block.len() - held;
            block.copy_within(held_from.., 0);
            block.resize(len.max(self.chunk_bytes).min(self.remaining_bytes()), 0);
            self.read_at(&mut block[held..], held)?;
            self.block = block.freeze();
            self.buffer = self.block.clone();
        }
        Ok(())
    }

    /// Fills `bytes` from `at` bytes past the current position. A disk error marks the file as suspect.
    fn read_at(&self, bytes: &mut [u8], at: usize) -> LogResult<()> {
        self.read_and_note_miss(bytes, self.rest.start + at as u64).inspect_err(|error| {
            if matches!(error, LogError::Disk(_)) {
                self.file.mark_suspect()
            }
        })
    }

    /// Fills `bytes` from `position`, and withdraws the trust in whatever that may load from the disk.
    fn read_and_note_miss(&self, bytes: &mut [u8], position: u64) -> LogResult<()> {
        let mut read = |wait| self.file.with_path(self.handle.read_at(bytes, position, wait));
        if self.wait != Wait::Never {
            let mut health = self.file.health();
            if !health.trusts(&(position..position + 1)) {
                // Read-ahead may be running here, and may stay so far ahead that no read ever misses.
                health.forget_checks_ahead_of(position);
                let would_miss_matter = health.untrusted_bytes < self.rest.end;
                let shares_page = health.shares_page_with_checks(position);
                drop(health);
                if shares_page && self.is_missing(position)? {
                    self.file.health().distrust(position, self.rest.end);
                }
                if !would_miss_matter {
                    return read(self.wait);
                }
            }
        }
        // Try without waiting first, even if waiting is allowed, because only `WouldBlock` shows a miss.
        match read(Wait::Never) {
            Err(LogError::WouldBlock) => {
                self.file.health().distrust(position, self.rest.end);
                if self.wait == Wait::Never { Err(LogError::WouldBlock) } else { read(self.wait) }
            }
            outcome => outcome,
        }
    }
}
