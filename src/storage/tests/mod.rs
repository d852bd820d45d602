//! Tests of the log, and the helpers that they share: opening a log on a simulated disk, appending to it, and
//! reading it as a consumer does.

mod cache_misses;
mod compaction;
mod damage;
mod following;
mod journal;
mod model;
mod moving;
mod offline;
mod padding;
mod producers;
mod reading;
mod recovery;
mod retention_log;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::*;
use crate::config::TopicConfig;
use crate::platform::{Disk, IdGenerator, SimDisk, Wait};
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels, EndTxnMarker, RecordBatch};
use crate::types::{Isolation, LeaderEpoch, Offset, ProducerIdAndEpoch, TransactionResult};

const PARTITION_DIR: &str = "/topic-0";
const CLIENT: AppendOrigin = AppendOrigin::Client(TxnVerification::NotRequired);

/// A topic config with segments of a few batches, and an index entry for every other batch.
fn small() -> TopicConfig {
    TopicConfig { segment_bytes: 400, index_interval_bytes: 100, retention_ms: -1, ..TopicConfig::default() }
}

fn compacted() -> TopicConfig {
    let mut config = TopicConfig { min_cleanable_dirty_ratio: 0.0, delete_retention_ms: 100, ..small() };
    config.cleanup_policy.compact = true;
    config.cleanup_policy.delete = false;
    config
}

fn try_open(disk: &SimDisk, config: &TopicConfig) -> LogResult<Log> {
    let store = LogStore::new(Arc::new(disk.clone()), 4, crate::platform::Limit::unlimited());
    try_open_in(&store, config)
}

fn try_open_in(store: &Arc<LogStore>, config: &TopicConfig) -> LogResult<Log> {
    let log =
        Log::open(store, PARTITION_DIR.into(), IdGenerator::seeded(1).next_id(), Arc::new(config.clone()))?;
    log.raise_high_watermark(log.offsets()?.log_end_offset);
    Ok(log)
}

impl Log {
    /// Appends as the leader of the latest epoch.
    fn append_now(
        &self,
        batch: &RecordBatch,
        origin: AppendOrigin,
        now_ms: i64,
        wait: Wait,
    ) -> Result<LogAppendInfo, AppendError> {
        let epoch = self.state.lock().epochs().latest().unwrap_or(LeaderEpoch(0));
        self.become_leader(epoch);
        self.append_as_leader(epoch, batch, origin, now_ms, wait)
    }
}

fn open(disk: &SimDisk, config: &TopicConfig) -> Log {
    try_open(disk, config).unwrap()
}

/// Each record is a timestamp, a key and a value, where an empty value is a tombstone.
fn batch(header: BatchHeader, records: &[(i64, &str, &str)]) -> RecordBatch {
    let mut builder = BatchBuilder::new(header);
    for (timestamp, key, value) in records {
        builder.add(
            *timestamp,
            Some(key.as_bytes()),
            Some(value.as_bytes()).filter(|value| !value.is_empty()),
        );
    }
    builder.finish(CompressionLevels::default())
}

fn idempotent(id: i64, epoch: i16, base_sequence: i32) -> BatchHeader {
    BatchHeader { producer: ProducerIdAndEpoch::new(id, epoch), base_sequence, ..BatchHeader::PLAIN }
}

fn marker(id: i64, epoch: i16, outcome: TransactionResult) -> RecordBatch {
    EndTxnMarker { producer: ProducerIdAndEpoch::new(id, epoch), outcome, coordinator_epoch: 0 }.to_batch(0)
}

/// Appends a batch, and raises the high watermark past it.
fn try_append(log: &Log, batch: &RecordBatch) -> Result<LogAppendInfo, AppendError> {
    let origin = if batch.header.is_control() {
        AppendOrigin::Coordinator(TxnVerification::NotRequired)
    } else {
        CLIENT
    };
    log.append_now(batch, origin, 0, Wait::Allowed)
        .inspect(|appended| _ = log.raise_high_watermark(appended.next_offset))
}

fn append(log: &Log, batch: &RecordBatch) -> i64 {
    try_append(log, batch).unwrap().base_offset.0
}

fn put(log: &Log, records: &[(i64, &str, &str)]) -> i64 {
    append(log, &batch(BatchHeader::PLAIN, records))
}

fn roll(log: &Log) {
    log.roll_if(|_| true).unwrap();
}

fn limits(isolation: Isolation, max_bytes: usize) -> ReadLimits {
    ReadLimits { isolation, max_bytes, min_one_batch: true }
}

fn batches(read: &read::LogReadInfo) -> Vec<RecordBatch> {
    let mut bytes =
        Bytes::from(read.records.as_ref().map_or(Vec::new(), |slice| slice.to_vec(Wait::Allowed).unwrap()));
    std::iter::from_fn(|| RecordBatch::take(&mut bytes))
        .inspect(|batch| assert!(batch.crc_matches()))
        .collect()
}

/// A record as a consumer sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
struct ConsumedRecord {
    offset: i64,
    timestamp: i64,
    key: String,
    value: String,
}

/// Reads from `from` to the end as a consumer does, which includes skipping aborted transactions.
fn consume_from(log: &Log, from: Offset, isolation: Isolation, max_bytes: usize) -> Vec<ConsumedRecord> {
    let mut position = from;
    let mut seen = Vec::new();
    while position < log.offsets().unwrap().visible_end_offset(isolation) {
        let read = log.read(position, limits(isolation, max_bytes), Wait::Allowed).unwrap();
        let mut listed = read.aborted_txns.clone().unwrap_or_default();
        let mut aborting = Vec::new();
        let batches = batches(&read);
        assert!(
            !batches.is_empty() || isolation == Isolation::ReadCommitted,
            "a consumer is stuck at {position}"
        );
        let Some(last) = batches.last() else { break };
        for batch in &batches {
            let header = batch.header;
            let producer = header.producer.id;
            aborting.extend(
                listed.extract_if(.., |it| it.first_offset <= header.last_offset()).map(|it| it.producer_id),
            );
            if batch.marker().is_some_and(|marker| marker.outcome == TransactionResult::Abort) {
                aborting.retain(|id| *id != producer);
            }
            if header.is_control() || (header.is_transactional() && aborting.contains(&producer)) {
                continue;
            }
            let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().to_vec()).unwrap();
            for record in batch
                .decompress_stored()
                .unwrap()
                .records()
                .map(Result::unwrap)
                .filter(|it| it.offset >= position)
            {
                let key = text(record.key);
                let value = text(record.value);
                seen.push(ConsumedRecord {
                    offset: record.offset.0,
                    timestamp: record.timestamp,
                    key,
                    value,
                });
            }
        }
        position = last.header.next_offset();
    }
    seen
}

/// Each record that a `read_committed` consumer gets, as `offset:key=value`.
fn contents(log: &Log) -> String {
    let seen = consume_from(log, log.offsets().unwrap().log_start_offset, Isolation::ReadCommitted, 1 << 20);
    seen.iter().map(|it| format!("{}:{}={}", it.offset, it.key, it.value)).collect::<Vec<_>>().join(" ")
}

fn files(disk: &SimDisk, extension: &str) -> Vec<std::path::PathBuf> {
    let names = disk.list(Path::new(PARTITION_DIR)).unwrap();
    names
        .iter()
        .filter(|name| name.ends_with(extension))
        .map(|name| Path::new(PARTITION_DIR).join(name))
        .collect()
}
