//! Reads a segment file that no running log owns: one of Kafka's, or one of a stopped node.
//!
//! The file is opened only for reading. Its content is not trusted, and the reader can skip over damage to
//! the next valid batch.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::platform::{DiskResult, WithPath};
use crate::records::{BatchHeader, HEADER_LEN, RecordBatch};
use crate::types::Offset;

const CHUNK_BYTES: usize = 1 << 20;
/// The position of the magic byte, which is the same in all of Kafka's message formats.
const MAGIC_AT: usize = 16;

/// A buffered cursor over a `.log` file.
#[derive(Debug)]
pub struct SegmentReader {
    file: File,
    pub path: PathBuf,
    pub size: u64,
    pub position: u64,
    buffer: Vec<u8>,
    /// Where in the file the buffer begins.
    buffered_at: u64,
}

/// The `.log` files in a partition directory, each with its base offset, in order.
pub fn segments_in(dir: &Path) -> DiskResult<Vec<(Offset, PathBuf)>> {
    numbered_files_in(dir, super::partition_dir::LOG)
}

/// The files in a partition directory that have `extension`, each with the offset in its name, in order.
pub(super) fn numbered_files_in(dir: &Path, extension: &str) -> DiskResult<Vec<(Offset, PathBuf)>> {
    let listing =
        super::partition_dir::DirListing(crate::platform::Disk::list(&crate::platform::OsDisk, dir)?);
    Ok(listing
        .offsets(extension)
        .into_iter()
        .map(|base| (base, dir.join(format!("{:020}.{extension}", base.0))))
        .collect())
}

impl SegmentReader {
    pub fn open(path: &Path) -> DiskResult<Self> {
        let file = File::open(path).at(path)?;
        Ok(Self {
            size: file.metadata().at(path)?.len(),
            file,
            path: path.into(),
            position: 0,
            buffer: Vec::new(),
            buffered_at: 0,
        })
    }

    pub fn is_at_end(&self) -> bool {
        self.position >= self.size
    }

    /// Whether the rest of the file is the padding that a running or crashed node leaves in an active segment.
    pub fn is_at_padding(&mut self) -> DiskResult<bool> {
        self.is_padding_from(self.position)
    }

    fn is_padding_from(&mut self, position: u64) -> DiskResult<bool> {
        if !super::padding::may_be_padding(position, self.size) {
            return Ok(false);
        }
        let rest = self.bytes_at(position, (self.size - position) as usize)?;
        Ok(rest.is_some_and(|rest| rest.iter().all(|byte| *byte == 0)))
    }

    /// The `len` bytes at `position`, or `None` if they reach past the end of the file.
    pub(super) fn bytes_at(&mut self, position: u64, len: usize) -> DiskResult<Option<&[u8]>> {
        if position + len as u64 > self.size {
            return Ok(None);
        }
        if position < self.buffered_at || position + len as u64 > self.buffered_at + self.buffer.len() as u64
        {
            // Keep the first read small, because a caller may want only the first header.
            let chunk = if self.buffer.is_empty() { len } else { len.max(CHUNK_BYTES) };
            self.buffer.resize(chunk.min((self.size - position) as usize), 0);
            self.file.read_exact_at(&mut self.buffer, position).at(&self.path)?;
            self.buffered_at = position;
        }
        Ok(Some(&self.buffer[(position - self.buffered_at) as usize..][..len]))
    }

    /// Whether the next bytes are a message in format 0 or 1, from before Kafka 0.11.
    pub fn is_at_old_format(&mut self) -> DiskResult<bool> {
        let start = self.bytes_at(self.position, MAGIC_AT + 1)?;
        Ok(start.is_some_and(|start| start[MAGIC_AT] < 2 && start[8..MAGIC_AT].iter().any(|byte| *byte != 0)))
    }

    pub fn header_at(&mut self, position: u64) -> DiskResult<Option<BatchHeader>> {
        Ok(self.bytes_at(position, HEADER_LEN)?.and_then(BatchHeader::parse))
    }

    /// The next batch's header and all its bytes, if the batch is complete, has the right CRC and lies within
    /// `offsets`. The position does not move.
    pub(super) fn peek(&mut self, offsets: Range<Offset>) -> DiskResult<Option<(BatchHeader, &[u8])>> {
        let is_within = |header: &BatchHeader| {
            let last = header.base_offset.0.checked_add(header.last_offset_delta.into());
            header.base_offset >= offsets.start
                && last.is_some_and(|last| (header.base_offset.0..offsets.end.0).contains(&last))
        };
        let Some(header) = self.header_at(self.position)?.filter(is_within) else { return Ok(None) };
        let bytes = self.bytes_at(self.position, header.size())?;
        Ok(bytes
            .filter(|bytes| header.checksum(&bytes[HEADER_LEN..]) == header.crc)
            .map(|bytes| (header, bytes)))
    }

    /// Reads the next batch and moves past it. Returns `None` at the end of the file, and before anything
    /// that is not a valid batch.
    pub fn next_batch(&mut self) -> DiskResult<Option<RecordBatch>> {
        let batch = self.peek(Offset(0)..Offset(i64::MAX))?.map(|(header, bytes)| RecordBatch {
            header,
            body: Bytes::copy_from_slice(&bytes[HEADER_LEN..]),
        });
        self.position += batch.as_ref().map_or(0, |batch| batch.header.size() as u64);
        Ok(batch)
    }

    /// Searches byte by byte for the next valid batch within `offsets`, and moves there or to the end of the
    /// file. Returns whether it found a batch.
    pub fn skip_damage(&mut self, offsets: Range<Offset>) -> DiskResult<bool> {
        let claimed_end =
            self.position + self.header_at(self.position)?.map_or(0, |header| header.size() as u64);
        self.position += 1;
        while !self.is_at_end() {
            if let Some(size) = self.peek(offsets.clone())?.map(|(header, _)| header.size() as u64) {
                // A record's value may itself be a batch. Inside the damaged batch, accept a match only if
                // another header, padding or the end of the file follows it, and not the rest of a record.
                let after = self.position + size;
                if after >= claimed_end
                    || after == self.size
                    || self.header_at(after)?.is_some()
                    || self.is_padding_from(after)?
                {
                    break;
                }
            }
            self.position += 1;
        }
        Ok(!self.is_at_end())
    }
}
