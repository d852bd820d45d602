//! The checks that a producer's batch must pass before it is appended, like Kafka's `LogValidator`.
//!
//! A valid batch is stored as it was sent, and only its header may change. The records are rewritten only if
//! the topic's `compression.type` demands another codec, or if their offset deltas are not 0, 1, 2 and so on.

use std::io::BufRead;
use std::ops::RangeInclusive;

use bytes::Bytes;

use super::header::{CRC_FROM, MAGIC, MAGIC_AT, PREFIX_LEN};
use super::record::skip_records;
use super::{BatchBuilder, BatchError, BatchHeader, CompressionLevels, NO_TIMESTAMP, RecordBatch, codec};
use crate::config::{TimestampType, TopicConfig};
use crate::types::{Codec, Offset};

/// The size of the shortest message in any format. Kafka reports a smaller length as corrupt, and so do we.
const MIN_MESSAGE_LEN: usize = 14;
/// How many bad records an error lists. That is enough for a client to tell the user what is wrong, and
/// bounds the size of the response.
const MAX_BAD_RECORDS: usize = 1000;

/// What a topic's settings demand of a batch that is produced at one moment.
#[derive(Debug, Clone)]
pub struct ValidationRules {
    pub max_batch_bytes: usize,
    pub max_decompressed_bytes: usize,
    /// The limit on the decompressed size of one record in a compressed batch.
    pub max_compressed_record_bytes: usize,
    pub requires_key: bool,
    /// The timestamps that a producer may set. `NO_TIMESTAMP` is always allowed too.
    pub timestamps: RangeInclusive<i64>,
    /// The broker's clock, if the topic's timestamp type is LogAppendTime.
    pub log_append_time: Option<i64>,
    /// The codec to store the batch in, or `None` to keep the producer's.
    pub codec: Option<Codec>,
    pub levels: CompressionLevels,
}

impl ValidationRules {
    pub fn new(config: &TopicConfig, max_decompressed_bytes: usize, now_ms: i64) -> Self {
        Self {
            max_batch_bytes: config.max_message_bytes,
            max_decompressed_bytes,
            max_compressed_record_bytes: config.max_decompressed_message_bytes,
            requires_key: config.cleanup_policy.compact,
            timestamps: now_ms.saturating_sub(config.timestamp_before_max_ms)
                ..=now_ms.saturating_add(config.timestamp_after_max_ms),
            log_append_time: (config.timestamp_type == TimestampType::LogAppendTime).then_some(now_ms),
            codec: config.compression.0,
            levels: CompressionLevels::of(config),
        }
    }
}

/// Why one record of a batch is rejected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("A record in a compacted topic needs a key.")]
    MissingKey,
    #[error("Timestamp {0} is outside message.timestamp.before.max.ms and message.timestamp.after.max.ms.")]
    Timestamp(i64),
}

impl RecordBatch {
    /// Reads one partition's part of a Produce request, which must be exactly one batch.
    pub fn from_producer(bytes: &Bytes) -> Result<Self, BatchError> {
        let first = frame_len(bytes)?.ok_or(BatchError::Invalid("there is no whole batch"))?;
        if bytes.get(MAGIC_AT) != Some(&MAGIC) {
            return Err(BatchError::Invalid("only message format 2 is accepted"));
        }
        if frame_len(&bytes[first..])?.is_some() {
            return Err(BatchError::Invalid("a partition takes one batch per request"));
        }
        Self::take(&mut bytes.clone()).ok_or(BatchError::Corrupt("it is shorter than its header"))
    }
}

/// The size of the batch at the front of `bytes`, or `None` if it is incomplete. Fails if its length or its
/// magic byte is impossible.
fn frame_len(bytes: &[u8]) -> Result<Option<usize>, BatchError> {
    let Some(&[a, b, c, d]) = bytes.get(8..PREFIX_LEN) else { return Ok(None) };
    let len = usize::try_from(i32::from_be_bytes([a, b, c, d])).ok().filter(|len| *len >= MIN_MESSAGE_LEN);
    let size = PREFIX_LEN + len.ok_or(BatchError::Corrupt("its length is impossible"))?;
    if bytes.get(MAGIC_AT).is_some_and(|magic| *magic > MAGIC) {
        return Err(BatchError::Corrupt("its format is unknown"));
    }
    Ok((size <= bytes.len()).then_some(size))
}

/// Checks the batch in `bytes`, and returns it as it is to be stored.
pub fn validate(bytes: &Bytes, rules: &ValidationRules) -> Result<RecordBatch, BatchError> {
    let mut batch = RecordBatch::from_producer(bytes)?;
    let sent = batch.header;
    if sent.base_offset != Offset(0) {
        return Err(BatchError::Invalid("its base offset is not 0"));
    }
    check_size(&sent, rules)?;
    if sent.crc != crc_fast::crc32_iscsi(&bytes[CRC_FROM..sent.size()]) {
        return Err(BatchError::Corrupt("its checksum is wrong"));
    }
    check_header(&sent)?;

    let codec = sent.codec().ok_or(BatchError::Invalid("its compression codec is unknown"))?;
    let summary = match codec {
        Codec::None => check_records(&mut &batch.body[..], &sent, rules),
        Codec::Lz4 if !codec::is_whole_lz4_frame(&batch.body) => Err(codec::UNREADABLE),
        _ => codec::decompress(codec, &batch.body, rules.max_decompressed_bytes, |stream| {
            check_records(stream, &sent, rules)
        }),
    }?;

    // Set the max timestamp from the records, because some clients never set it, and lookups by timestamp and
    // retention depend on it. Clear the delete horizon and LogAppendTime flags, which only the broker may
    // set.
    batch.header = BatchHeader {
        max_timestamp: summary.max_timestamp,
        ..sent.without_delete_horizon().with_create_time()
    };
    if let Some(now_ms) = rules.log_append_time {
        batch.header = batch.header.with_log_append_time(now_ms);
    }
    let stored_codec = rules.codec.unwrap_or(codec);
    if stored_codec != codec || !summary.numbered_in_order {
        batch = rewrite(&batch, stored_codec, rules)?;
        check_size(&batch.header, rules)?;
    } else if batch.header != sent {
        batch.header.crc = batch.header.checksum(&batch.body);
    }
    Ok(batch)
}

fn check_size(header: &BatchHeader, rules: &ValidationRules) -> Result<(), BatchError> {
    let size = header.size();
    let limit = rules.max_batch_bytes;
    if size > limit { Err(BatchError::TooLarge { size, limit }) } else { Ok(()) }
}

fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    let broken = if header.record_count < 1 {
        "it has no records"
    } else if header.last_offset_delta != header.record_count - 1 {
        "its record count and its offsets disagree"
    } else if header.is_control() {
        "only a coordinator may write a control batch"
    } else if header.producer.is_some() && header.base_sequence < 0 {
        "it has a producer id and a negative sequence"
    } else if header.is_transactional() && !header.producer.is_some() {
        "it is transactional and has no producer id"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(broken))
}

/// What validation learns from reading a batch's records.
struct RecordsSummary {
    max_timestamp: i64,
    /// Whether each record's offset delta equals its index in the batch.
    numbered_in_order: bool,
}

/// Checks every record in `stream`, which holds the batch's decompressed body.
fn check_records(
    stream: &mut impl BufRead,
    header: &BatchHeader,
    rules: &ValidationRules,
) -> Result<RecordsSummary, BatchError> {
    let mut summary = RecordsSummary { max_timestamp: NO_TIMESTAMP, numbered_in_order: true };
    let mut bad_records = Vec::new();
    let keeps_timestamps = rules.log_append_time.is_none();
    if !keeps_timestamps && header.log_append_time().is_some() {
        return Err(BatchError::LogAppendTimeFlag);
    }
    skip_records(stream, header.record_count, |index, record| {
        if record.len > rules.max_compressed_record_bytes && header.codec() != Some(Codec::None) {
            return Err(BatchError::Invalid("a record exceeds max.decompressed.message.bytes"));
        }
        let timestamp = header.base_timestamp.wrapping_add(record.timestamp_delta);
        summary.max_timestamp = summary.max_timestamp.max(timestamp);
        summary.numbered_in_order &= record.offset_delta == i64::from(index);
        let fault = if rules.requires_key && !record.has_key {
            RecordError::MissingKey
        } else if keeps_timestamps && timestamp != NO_TIMESTAMP && !rules.timestamps.contains(&timestamp) {
            RecordError::Timestamp(timestamp)
        } else {
            return Ok(());
        };
        if bad_records.len() < MAX_BAD_RECORDS {
            bad_records.push((index, fault));
        }
        Ok(())
    })?;
    // Reading to the end also makes the decompressor verify its own checksum.
    if !stream.fill_buf().map_err(|_| codec::UNREADABLE)?.is_empty() {
        return Err(BatchError::Invalid("it holds more records than it counts"));
    }
    if bad_records.is_empty() { Ok(summary) } else { Err(BatchError::BadRecords(bad_records)) }
}

/// Builds the batch again in `codec`, with consecutive offsets.
fn rewrite(batch: &RecordBatch, codec: Codec, rules: &ValidationRules) -> Result<RecordBatch, BatchError> {
    let mut builder = BatchBuilder::new(batch.header.with_codec(codec));
    let mut offsets = (0..).map(Offset);
    batch.stream(rules.max_decompressed_bytes, |record| {
        record.offset = offsets.next().expect("the range has no end");
        builder.push_streamed(record, rules.levels, rules.max_batch_bytes).map(|()| true)
    })?;
    Ok(builder.finish(rules.levels))
}
