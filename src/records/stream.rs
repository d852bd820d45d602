//! Reads a batch's records while they are being decompressed, so that memory does not grow with their size.
//!
//! A batch of one megabyte in the log can decompress to 256 MiB of records, or to one record of that size.

use std::io::{BufRead, Read};

use super::record::{MALFORMED, RecordInput, SkippingInput};
use super::{BatchError, RecordBatch, codec};
use crate::types::{Codec, Offset};

/// A record whose offset and timestamp have been read, and whose key, value and headers are still in the
/// stream.
pub struct StreamedRecord<'a> {
    pub offset: Offset,
    /// The timestamp that the producer set, even in a batch whose timestamp type is LogAppendTime.
    pub timestamp: i64,
    /// The key, the value and the headers, as encoded.
    pub(super) rest: std::io::Take<&'a mut dyn BufRead>,
}

/// Whether a record's key and value are present, as opposed to null.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyValuePresence {
    pub has_key: bool,
    pub has_value: bool,
}

impl StreamedRecord<'_> {
    /// The size of the key, the value and the headers that are still to be read.
    pub fn unread_bytes(&self) -> usize {
        self.rest.limit() as usize
    }

    /// Passes the key to `take` in pieces, and reads the value's length. Nothing else of the record may have
    /// been read before.
    pub fn read_key(&mut self, take: impl FnMut(&[u8])) -> Result<KeyValuePresence, BatchError> {
        let key_len = usize::try_from(SkippingInput(&mut self.rest).varint().ok_or(MALFORMED)?).ok();
        self.read(key_len.unwrap_or(0), take)?;
        let value_len = SkippingInput(&mut self.rest).varint().ok_or(MALFORMED)?;
        Ok(KeyValuePresence { has_key: key_len.is_some(), has_value: value_len >= 0 })
    }

    /// Passes the record's next `len` bytes to `take` in pieces.
    pub(super) fn read(&mut self, mut len: usize, mut take: impl FnMut(&[u8])) -> Result<(), BatchError> {
        while len > 0 {
            let chunk = self.rest.fill_buf().ok().filter(|chunk| !chunk.is_empty()).ok_or(MALFORMED)?;
            let step = chunk.len().min(len);
            take(&chunk[..step]);
            self.rest.consume(step);
            len -= step;
        }
        Ok(())
    }
}

impl RecordBatch {
    /// Calls `visit` with each record in turn, until it returns `false`. Fails if that takes more than
    /// `limit` decompressed bytes.
    pub fn stream(
        &self,
        limit: usize,
        mut visit: impl FnMut(&mut StreamedRecord<'_>) -> Result<bool, BatchError>,
    ) -> Result<(), BatchError> {
        let mut has_stopped = false;
        let mut read_all = |stream: &mut dyn BufRead| {
            for _ in 0..self.header.record_count {
                let mut record = self.next_record(&mut *stream).ok_or(MALFORMED)?;
                has_stopped = !visit(&mut record)?;
                if has_stopped {
                    return Ok(());
                }
                record.read(record.unread_bytes(), |_| {})?;
            }
            // Ask for more bytes, because only then does the decompressor read and check its trailer.
            stream.fill_buf().map(drop).map_err(|_| codec::UNREADABLE)
        };
        let outcome = match self.header.codec().ok_or(codec::UNREADABLE)? {
            _ if self.header.record_count == 0 => Ok(()),
            Codec::None => read_all(&mut &self.body[..]),
            codec => codec::decompress(codec, &self.body, limit, |stream| read_all(stream)),
        };
        // If `visit` stopped early, ignore the decompressor's complaint about the bytes that were left
        // unread.
        if has_stopped { Ok(()) } else { outcome }
    }

    /// Like [`Self::stream`] with no practical limit, for a batch from a log, whose size was checked when it
    /// was produced.
    pub fn stream_stored(
        &self,
        visit: impl FnMut(&mut StreamedRecord<'_>) -> Result<bool, BatchError>,
    ) -> Result<(), BatchError> {
        self.stream(i32::MAX as usize, visit)
    }

    fn next_record<'a>(&self, mut stream: &'a mut dyn BufRead) -> Option<StreamedRecord<'a>> {
        let len = u64::try_from(SkippingInput(&mut stream).varint()?).ok()?;
        let mut rest = stream.take(len);
        let mut fields = SkippingInput(&mut rest);
        let _attributes = fields.byte()?;
        let timestamp = self.header.base_timestamp.wrapping_add(fields.zigzag(10)?);
        let offset = self.header.base_offset + i64::from(fields.varint()?);
        Some(StreamedRecord { offset, timestamp, rest })
    }
}
