//! Record batches in Kafka's message format 2, as they are on the wire and on disk.
//!
//! A batch is a 61-byte [`BatchHeader`] and a body of records, which are compressed as a whole. This module
//! parses, validates and builds batches. Nothing here allocates per record, or trusts a length from a client
//! to size an allocation.

mod build;
mod codec;
mod header;
mod record;
mod stream;
#[cfg(test)]
mod tests;
mod validate;

use std::io::Read;

use bytes::Bytes;

pub use build::BatchBuilder;
pub use codec::CompressionLevels;
pub use header::{BatchHeader, HEADER_LEN, NO_TIMESTAMP};
pub use record::{DecompressedBatch, Record, encode_headers};
pub use stream::StreamedRecord;
pub use validate::{RecordError, ValidationRules, validate};

use crate::protocol::fields;
use crate::protocol::wire::{Reader, encode};
use crate::types::{Codec, ProducerIdAndEpoch, TransactionResult};

/// Why a batch is rejected or cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The bytes were damaged on the way or on disk.
    #[error("The batch is corrupt: {0}.")]
    Corrupt(&'static str),
    /// The bytes are as the producer wrote them, but break a rule of the format or the topic.
    #[error("The batch is invalid: {0}.")]
    Invalid(&'static str),
    #[error("The batch has {size} bytes, and max.message.bytes is {limit}.")]
    TooLarge { size: usize, limit: usize },
    #[error(
        "The batch decompresses to more than {0} bytes, the limit set by message.max.decompressed.bytes."
    )]
    DecompressesTooLarge(usize),
    #[error("A producer may not set the LogAppendTime flag.")]
    LogAppendTimeFlag,
    /// Some records break the topic's rules. Each is listed with its index in the batch (KIP-467).
    #[error("The batch was refused because of {} of its records.", .0.len())]
    BadRecords(Vec<(i32, RecordError)>),
}

/// One record batch. The header is parsed and kept apart, so that the broker can change it without copying
/// the body.
#[derive(Debug, Clone)]
pub struct RecordBatch {
    pub header: BatchHeader,
    pub body: Bytes,
}

/// Decompresses bytes that a client has compressed as it would a batch's records. Fails if they take more than
/// `limit` bytes.
pub fn decompress_bytes(codec: Codec, compressed: &[u8], limit: usize) -> Result<Vec<u8>, BatchError> {
    codec::decompress(codec, compressed, limit, |stream| {
        let mut bytes = Vec::new();
        stream
            .read_to_end(&mut bytes)
            .map(|_| bytes)
            .map_err(|_| BatchError::Invalid("it cannot be decompressed"))
    })
}

impl RecordBatch {
    /// Takes one complete batch off the front of `bytes`, without checking its CRC. Returns `None`, and
    /// leaves `bytes` as they are, if they do not start with one.
    pub fn take(bytes: &mut Bytes) -> Option<Self> {
        let header = BatchHeader::parse(bytes).filter(|header| header.size() <= bytes.len())?;
        Some(Self { header, body: bytes.split_to(header.size()).slice(HEADER_LEN..) })
    }

    pub fn crc_matches(&self) -> bool {
        self.header.crc == self.header.checksum(&self.body)
    }

    /// Decompresses the records into memory. Fails if they take more than `limit` bytes.
    pub fn decompress(&self, limit: usize) -> Result<DecompressedBatch, BatchError> {
        DecompressedBatch::new(self, limit)
    }

    /// Decompresses a batch from a log, with no practical limit, because its size was checked when it was
    /// produced.
    pub fn decompress_stored(&self) -> Result<DecompressedBatch, BatchError> {
        self.decompress(i32::MAX as usize)
    }

    pub fn to_bytes(&self) -> Bytes {
        [&self.header.to_bytes()[..], &self.body].concat().into()
    }

    /// The transaction marker in this batch, if it is a control batch that compaction has not emptied.
    pub fn marker(&self) -> Option<EndTxnMarker> {
        if !self.header.is_control() {
            return None;
        }
        let body = self.decompress(1 << 16).ok()?;
        let record = body.records().next()?.ok()?;
        // Both the key and the value begin with a 16-bit version.
        let outcome = match Reader::new(record.key?.get(2..)?).i16().ok()? {
            0 => TransactionResult::Abort,
            1 => TransactionResult::Commit,
            _ => return None,
        };
        let coordinator_epoch = Reader::new(record.value?.get(2..)?).i32().ok()?;
        Some(EndTxnMarker { producer: self.header.producer, outcome, coordinator_epoch })
    }
}

/// A transaction marker: the control record that commits or aborts a producer's transaction in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EndTxnMarker {
    pub producer: ProducerIdAndEpoch,
    pub outcome: TransactionResult,
    pub coordinator_epoch: i32,
}

fields!(EndTxnMarker { producer, outcome, coordinator_epoch });

impl EndTxnMarker {
    /// Builds the control batch that holds this marker.
    pub fn to_batch(self, now_ms: i64) -> RecordBatch {
        let key = [0, 0, 0, u8::from(self.outcome == TransactionResult::Commit)];
        let value = encode(false, |writer| {
            writer.i16(0).i32(self.coordinator_epoch);
        });
        let mut builder = BatchBuilder::new(BatchHeader::control(self.producer));
        builder.add(now_ms, Some(&key), Some(&value));
        builder.finish(CompressionLevels::default())
    }
}
