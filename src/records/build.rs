//! Builds record batches: new ones for the coordinators and the command line, and rewritten ones for
//! compaction and recompression.
//!
//! A finished batch always has a matching length and CRC.

use super::codec::Compressor;
use super::{BatchError, BatchHeader, CompressionLevels, NO_TIMESTAMP, Record, RecordBatch, StreamedRecord};
use crate::protocol::wire::Writer;
use crate::types::{Codec, Offset};

/// Streamed records are compressed whenever this many bytes of them have gathered, which bounds memory.
const COMPRESS_STEP_BYTES: usize = 4 << 20;

/// Builds one batch from a template header. The batch keeps the template's base offset, producer, base
/// sequence and flags. Its last offset is never below the template's, so removing records does not change the
/// range of offsets and sequence numbers that a batch covers.
pub struct BatchBuilder {
    header: BatchHeader,
    /// The encoded records that have not been compressed yet.
    records: Vec<u8>,
    /// The record that is being encoded, whose length must be written before it.
    scratch: Vec<u8>,
    /// The compressed form of the earlier records, if the batch is too large to be held uncompressed.
    compressor: Option<Compressor>,
}

impl BatchBuilder {
    pub fn new(template: BatchHeader) -> Self {
        Self {
            header: BatchHeader { record_count: 0, ..template },
            records: Vec::new(),
            scratch: Vec::new(),
            compressor: None,
        }
    }

    /// Adds a record with no headers at the next offset.
    pub fn add(&mut self, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) {
        let offset = self.header.base_offset + i64::from(self.header.record_count);
        self.push(&Record { offset, timestamp, key, value, headers: &[0] });
    }

    /// Adds a record at its own offset, which must be above those of the records before it.
    pub fn push(&mut self, record: &Record<'_>) {
        self.begin_record(record.offset, record.timestamp);
        let mut writer = Writer::new(&mut self.scratch, false);
        for part in [record.key, record.value] {
            writer.varint(part.map_or(-1, |bytes| bytes.len() as i64)).raw(part.unwrap_or_default());
        }
        writer.raw(record.headers);
        Writer::new(&mut self.records, false).varint(self.scratch.len() as i64).raw(&self.scratch);
    }

    /// Adds a streamed record whose key has not been read yet. `levels` must be the same as for
    /// [`Self::finish`].
    ///
    /// Fails as soon as the output is known to exceed `limit` bytes, so that a batch which the new codec
    /// cannot shrink is never held in memory as a whole.
    pub fn push_streamed(
        &mut self,
        record: &mut StreamedRecord<'_>,
        levels: CompressionLevels,
        limit: usize,
    ) -> Result<(), BatchError> {
        self.begin_record(record.offset, record.timestamp);
        let codec = self.codec();
        let rest_len = record.unread_bytes();
        Writer::new(&mut self.records, false)
            .varint((self.scratch.len() + rest_len) as i64)
            .raw(&self.scratch);
        let mut size = 0;
        record.read(rest_len, |piece| {
            if size > limit {
                return;
            }
            self.records.extend_from_slice(piece);
            if self.records.len() >= COMPRESS_STEP_BYTES && codec != Codec::None {
                self.compressor.get_or_insert_with(|| Compressor::new(codec, levels)).write(&self.records);
                self.records.clear();
            }
            size = match &self.compressor {
                Some(compressor) => compressor.output_len(),
                None if codec == Codec::None => self.records.len(),
                None => 0,
            };
        })?;
        if size > limit { Err(BatchError::TooLarge { size, limit }) } else { Ok(()) }
    }

    /// Updates the header for one more record, and encodes the record's attributes and deltas into `scratch`.
    fn begin_record(&mut self, offset: Offset, timestamp: i64) {
        let header = &mut self.header;
        if header.record_count == 0 && header.delete_horizon().is_none() {
            header.base_timestamp = timestamp;
        }
        if header.log_append_time().is_none() {
            let so_far = if header.record_count == 0 { NO_TIMESTAMP } else { header.max_timestamp };
            header.max_timestamp = so_far.max(timestamp);
        }
        let offset_delta = offset - header.base_offset;
        header.last_offset_delta = header.last_offset_delta.max(offset_delta as i32);
        header.record_count += 1;
        self.scratch.clear();
        let mut writer = Writer::new(&mut self.scratch, false);
        writer.i8(0).varint(timestamp.wrapping_sub(header.base_timestamp)).varint(offset_delta);
    }

    fn codec(&self) -> Codec {
        self.header.codec().expect("the template has a known codec")
    }

    /// The size of the records that have not been compressed yet.
    pub fn records_len(&self) -> usize {
        self.records.len()
    }

    /// Compresses the records, and sets the batch's length and CRC.
    pub fn finish(self, levels: CompressionLevels) -> RecordBatch {
        let mut header = self.header;
        let mut codec = self.codec();
        if header.record_count == 0 {
            codec = Codec::None;
            // Compaction keeps some batches as a bare header. Mark those as uncompressed, because no
            // decompressor could read an empty body.
            header = BatchHeader {
                base_timestamp: NO_TIMESTAMP,
                ..header.with_codec(Codec::None).without_delete_horizon()
            };
        }
        let body = match self.compressor {
            None => super::codec::compress(codec, self.records, levels),
            Some(mut compressor) => {
                compressor.write(&self.records);
                compressor.finish()
            }
        };
        header.body_len = body.len();
        header.crc = header.checksum(&body);
        RecordBatch { header, body: body.into() }
    }
}
