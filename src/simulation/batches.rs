//! Builds the record batches that the clients produce, and decodes those that they fetch and the audit reads.

use crate::platform::Now;
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels, RecordBatch};
use crate::types::{LeaderEpoch, Offset, TransactionResult};

/// The contents of a record, as text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyValue {
    pub key: String,
    /// `None` in a tombstone.
    pub value: Option<String>,
}

impl KeyValue {
    pub fn new(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), value: Some(value.to_owned()) }
    }
}

/// A record from a log. It has only fields that compaction never changes, so all replicas must agree on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DecodedRecord {
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub contents: KeyValue,
    pub is_transactional: bool,
    /// Set if the record is a transaction marker.
    pub marker: Option<TransactionResult>,
    /// In a dead letter, where its record was, as `TOPIC-PARTITION-OFFSET`.
    pub dead_letter_for: Option<String>,
}

/// A batch of `records`, all with the current time as their timestamp.
pub fn batch_of(header: BatchHeader, records: &[KeyValue]) -> RecordBatch {
    let mut builder = BatchBuilder::new(header);
    for record in records {
        builder.add(Now::wall_ms(), Some(record.key.as_bytes()), record.value.as_deref().map(str::as_bytes));
    }
    builder.finish(CompressionLevels::default())
}

/// A batch of one record.
pub fn single_record_batch(header: BatchHeader, key: &str, value: &str) -> RecordBatch {
    batch_of(header, &[KeyValue::new(key, value)])
}

/// The records of a batch, in offset order. Compaction may have left none.
pub fn decode_records(batch: &RecordBatch) -> Vec<DecodedRecord> {
    let to_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let marker = batch.marker().map(|marker| marker.outcome);
    let body = batch.decompress_stored().unwrap();
    let mut decoded = Vec::new();
    for record in body.records() {
        let record = record.unwrap();
        let key = to_text(record.key.unwrap_or_default());
        let header = |name: &str| {
            let name = format!("__dlq.errors.{name}");
            record.each_header().find(|(key, _)| *key == name.as_bytes())?.1.map(to_text)
        };
        let origin = || Some(format!("{}-{}-{}", header("topic")?, header("partition")?, header("offset")?));
        decoded.push(DecodedRecord {
            offset: record.offset,
            leader_epoch: batch.header.leader_epoch,
            contents: KeyValue { key, value: record.value.map(to_text) },
            is_transactional: batch.header.is_transactional(),
            marker,
            dead_letter_for: record.each_header().next().and_then(|_| origin()),
        });
    }
    decoded
}
