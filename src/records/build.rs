//! Writing batches: new ones for the coordinators, and rewritten ones for compaction and recompression.

use super::{Batch, Header, Levels, NO_TIMESTAMP, Record, codec};
use crate::protocol::wire::Writer;
use crate::types::Codec;

/// Builds one batch. It keeps the template's base offset, producer, sequence and flags, and ends no
/// earlier than the template did, so that removing records never changes the span of a batch.
#[derive(Debug)]
pub struct Builder {
    header: Header,
    records: Vec<u8>,
    scratch: Vec<u8>,
}

impl Builder {
    pub fn new(template: Header) -> Self {
        Self { header: Header { record_count: 0, ..template }, records: Vec::new(), scratch: Vec::new() }
    }

    /// Adds a record with no headers at the next offset.
    pub fn add(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let offset = self.header.base_offset + i64::from(self.header.record_count);
        self.push(&Record { offset, timestamp, key, value, headers: &[0] });
    }

    pub fn push(&mut self, record: &Record<'_>) {
        let header = &mut self.header;
        if header.record_count == 0 && header.delete_horizon().is_none() {
            header.base_timestamp = record.timestamp;
        }
        if header.log_append_time().is_none() {
            let so_far = if header.record_count == 0 { NO_TIMESTAMP } else { header.max_timestamp };
            header.max_timestamp = so_far.max(record.timestamp);
        }
        let offset_delta = record.offset - header.base_offset;
        header.last_offset_delta = header.last_offset_delta.max(offset_delta as i32);
        header.record_count += 1;

        self.scratch.clear();
        let mut writer = Writer::new(&mut self.scratch, false);
        writer.i8(0).varint(record.timestamp.wrapping_sub(header.base_timestamp)).varint(offset_delta);
        for part in [record.key, record.value] {
            writer.varint(part.map_or(-1, |bytes| bytes.len() as i64)).raw(part.unwrap_or_default());
        }
        writer.raw(record.headers);
        Writer::new(&mut self.records, false).varint(self.scratch.len() as i64).raw(&self.scratch);
    }

    /// The bytes of the records so far, uncompressed.
    pub fn records_len(&self) -> usize {
        self.records.len()
    }

    pub fn finish(self, levels: Levels) -> Batch {
        let mut header = self.header;
        if header.record_count == 0 {
            // Compaction keeps some batches as a bare header, which no decompressor could read.
            header = Header {
                base_timestamp: NO_TIMESTAMP,
                ..header.with_codec(Codec::None).without_delete_horizon()
            };
        }
        let body =
            codec::compress(header.codec().expect("the template has a known codec"), self.records, levels);
        header.body_len = body.len();
        header.crc = header.checksum(&body);
        Batch { header, body: body.into() }
    }
}
