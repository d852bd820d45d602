//! Parses the records inside a batch. Malformed bytes give an error, and never a panic.
//!
//! A record is `length, attributes i8, timestamp delta, offset delta, key, value, header count,
//! headers`. Numbers are zigzag varints; a key, value or header part is a length (-1 for null) and
//! that many bytes.

use std::io::{BufRead, Read};

use bytes::Bytes;

use super::{BatchError, BatchHeader, RecordBatch, codec};
use crate::protocol::wire::encode;
use crate::types::{Codec, Offset};

pub(super) const MALFORMED: BatchError = BatchError::Invalid("a record is malformed or missing");

/// A batch with its records decompressed.
#[derive(Debug)]
pub struct DecompressedBatch {
    header: BatchHeader,
    bytes: Bytes,
}

/// One record, which borrows its key, value and headers from the decompressed batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    /// The timestamp that the producer set, even in a batch whose timestamp type is LogAppendTime.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The header count and the headers, as encoded. Keys may repeat and their order matters.
    pub headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// The key and the value of each record header, in order.
    pub fn each_header(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut rest = self.headers;
        (0..rest.varint().unwrap_or(0))
            .map_while(move |_| Some((rest.nullable_field()??, rest.nullable_field()?)))
    }
}

/// Encodes keys and values as [`Record::headers`] holds them.
pub fn encode_headers(headers: &[(Vec<u8>, Option<Vec<u8>>)]) -> Vec<u8> {
    encode(false, |writer| {
        writer.varint(headers.len() as i64);
        for part in headers.iter().flat_map(|(key, value)| [Some(key), value.as_ref()]) {
            writer.varint(part.map_or(-1, |bytes| bytes.len() as i64)).raw(part.map_or(&[], |bytes| bytes));
        }
    })
}

impl DecompressedBatch {
    pub(super) fn new(batch: &RecordBatch, limit: usize) -> Result<Self, BatchError> {
        let bytes = match batch.header.codec().ok_or(codec::UNREADABLE)? {
            Codec::None => batch.body.clone(),
            _ if batch.header.record_count == 0 => Bytes::new(),
            codec => codec::decompress(codec, &batch.body, limit, |stream| {
                let mut bytes = Vec::new();
                stream.read_to_end(&mut bytes).map_err(|_| codec::UNREADABLE)?;
                Ok(bytes.into())
            })?,
        };
        Ok(Self { header: batch.header, bytes })
    }

    /// The records in order. The caller must stop at the first error.
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        let mut rest = &self.bytes[..];
        (0..self.header.record_count).map(move |_| {
            let fields = take_record(&mut rest).ok_or(MALFORMED)?;
            Ok(Record {
                offset: self.header.base_offset + fields.summary.offset_delta,
                timestamp: self.header.base_timestamp.wrapping_add(fields.summary.timestamp_delta),
                key: fields.key,
                value: fields.value,
                headers: fields.headers,
            })
        })
    }
}

/// What validation needs to know about a record.
#[derive(Debug, Clone, Copy)]
pub(super) struct RecordSummary {
    pub timestamp_delta: i64,
    pub offset_delta: i64,
    pub has_key: bool,
    pub len: usize,
}

/// A parsed record, before the batch's base offset and base timestamp are added.
struct RecordFields<'a> {
    summary: RecordSummary,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [u8],
}

/// Checks that the next `count` records of a stream are well formed, and moves past them. `visit` gets each
/// record's index and summary.
#[inline]
pub(super) fn skip_records(
    stream: &mut impl BufRead,
    count: i32,
    mut visit: impl FnMut(i32, RecordSummary) -> Result<(), BatchError>,
) -> Result<(), BatchError> {
    let mut index = 0;
    while index < count {
        // Parse all complete records in the buffer at once. Calling a decompressor's stream for each record
        // would cost more than parsing the record does.
        let buffered = stream.fill_buf().map_err(|_| MALFORMED)?;
        let mut rest = buffered;
        let mut parsed_bytes = 0;
        while index < count
            && let Some(fields) = take_record(&mut rest)
        {
            visit(index, fields.summary)?;
            index += 1;
            parsed_bytes = buffered.len() - rest.len();
        }
        stream.consume(parsed_bytes);
        if parsed_bytes == 0 {
            visit(index, skip_split_record(stream).ok_or(MALFORMED)?)?;
            index += 1;
        }
    }
    Ok(())
}

/// Skips one record byte by byte. This is the slow path, for a record that spans two of the decompressor's
/// chunks or is malformed.
#[cold]
fn skip_split_record(stream: &mut impl BufRead) -> Option<RecordSummary> {
    let len = u64::try_from(SkippingInput(stream).varint()?).ok()?;
    let mut record = stream.take(len);
    let mut source = SkippingInput(&mut record);
    let (outline, _, _) = source.key_and_value(len as usize)?;
    source.headers()?;
    (record.limit() == 0).then_some(outline)
}

/// Parses the record at the front of `bytes` and moves past it. Returns `None` if it is incomplete or
/// malformed.
#[inline]
fn take_record<'a>(bytes: &mut &'a [u8]) -> Option<RecordFields<'a>> {
    let len = usize::try_from(bytes.varint()?).ok()?;
    let mut record = bytes.split_off(..len)?;
    let (summary, key, value) = record.key_and_value(len)?;
    let headers = record;
    record.headers()?;
    record.is_empty().then_some(RecordFields { summary, key, value, headers })
}

/// The grammar of a record, written once for two kinds of input: a slice, which lends out its bytes, and a
/// stream, which only skips them.
pub(super) trait RecordInput {
    /// What reading a key, a value or a header part yields: the bytes for a slice, and nothing for a stream.
    type Field;

    fn byte(&mut self) -> Option<u8>;
    fn field(&mut self, len: usize) -> Option<Self::Field>;

    /// Reads a zigzag varint of at most `max_bytes` bytes. A longer one is malformed, because clients
    /// disagree on what it means.
    #[inline]
    fn zigzag(&mut self, max_bytes: u32) -> Option<i64> {
        let mut value = 0u64;
        for index in 0..max_bytes {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some((value >> 1) as i64 ^ -((value & 1) as i64));
            }
        }
        None
    }

    #[inline]
    fn varint(&mut self) -> Option<i32> {
        self.zigzag(5)?.try_into().ok()
    }

    /// Reads a length and that many bytes. The outer `None` means malformed, and the inner one a null.
    #[inline]
    fn nullable_field(&mut self) -> Option<Option<Self::Field>> {
        match usize::try_from(self.varint()?) {
            Ok(len) => self.field(len).map(Some),
            Err(_) => Some(None),
        }
    }

    /// Reads a record of `len` bytes from its attributes through its value.
    #[inline]
    #[expect(clippy::type_complexity, reason = "an alias could not name `Self::Run` more briefly")]
    fn key_and_value(
        &mut self,
        len: usize,
    ) -> Option<(RecordSummary, Option<Self::Field>, Option<Self::Field>)> {
        let _attributes = self.byte()?;
        let timestamp_delta = self.zigzag(10)?;
        let offset_delta = self.varint()?.into();
        let key = self.nullable_field()?;
        let value = self.nullable_field()?;
        Some((RecordSummary { timestamp_delta, offset_delta, has_key: key.is_some(), len }, key, value))
    }

    /// Skips the record headers. A header's key must not be null.
    #[inline]
    fn headers(&mut self) -> Option<()> {
        for _ in 0..u32::try_from(self.varint()?).ok()? {
            let _key = self.nullable_field()??;
            let _value = self.nullable_field()?;
        }
        Some(())
    }
}

impl<'a> RecordInput for &'a [u8] {
    type Field = &'a [u8];

    #[inline]
    fn byte(&mut self) -> Option<u8> {
        self.split_off_first().copied()
    }

    #[inline]
    fn field(&mut self, len: usize) -> Option<&'a [u8]> {
        self.split_off(..len)
    }
}

/// Reads record fields from a stream, and skips their bytes instead of keeping them.
pub(super) struct SkippingInput<'a, R>(pub &'a mut R);

impl<R: BufRead> RecordInput for SkippingInput<'_, R> {
    type Field = ();

    fn byte(&mut self) -> Option<u8> {
        let byte = *self.0.fill_buf().ok()?.first()?;
        self.0.consume(1);
        Some(byte)
    }

    fn field(&mut self, mut len: usize) -> Option<()> {
        while len > 0 {
            let step = self.0.fill_buf().ok().filter(|chunk| !chunk.is_empty())?.len().min(len);
            self.0.consume(step);
            len -= step;
        }
        Some(())
    }
}
