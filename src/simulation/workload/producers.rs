//! The producers outside transactions: one with `acks=all` for each partition, whose acknowledged records the
//! audit looks for, and one with `acks=1` for each topic, whose records may be lost.

use std::sync::Arc;

use kafka_protocol::messages::InitProducerIdRequest;

use super::{WorkloadState, now, pause_up_to};
use crate::protocol::{ErrorCode, text};
use crate::records::BatchHeader;
use crate::simulation::batches::{KeyValue, batch_of, single_record_batch};
use crate::simulation::client::{CoordinatorKey, SimClient, TRANSACTIONAL_ID, to_result};
use crate::simulation::history::{AcknowledgedRecord, UNIQUE_KEY_PREFIX};
use crate::simulation::topics::{COMPACTED, EXPIRING, PARTITIONS_PER_TOPIC, PartitionId};
use crate::types::{Offset, ProducerIdAndEpoch};

/// The key of every `acks=1` record. Compaction removes all of them but the last, which leaves gaps in the
/// log.
const FILLER_KEY: &str = "filler";

/// Sends InitProducerId until it succeeds. With a transactional id, that aborts the id's open transaction.
pub(super) async fn init_producer(client: &mut SimClient, is_transactional: bool) -> ProducerIdAndEpoch {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(is_transactional.then(|| text(TRANSACTIONAL_ID)))
        .with_transaction_timeout_ms(5000);
    let init = client.retry(async |client| {
        let response = client
            .find_coordinator_and_call(CoordinatorKey::Transaction(TRANSACTIONAL_ID), 4, &request)
            .await?;
        to_result(response.error_code)
            .map(|()| ProducerIdAndEpoch::new(response.producer_id.0, response.producer_epoch))
    });
    init.await.unwrap()
}

/// Produces one batch after another, and retries each until it is acknowledged.
///
/// The producer is idempotent, except in [`EXPIRING`]. If all of a producer's batches have been deleted, a
/// new replica knows nothing of that producer, and would accept a late copy of an old batch, as Kafka does.
pub(super) async fn run_acks_all(state: Arc<WorkloadState>, mut client: SimClient, partition: PartitionId) {
    let mut header = BatchHeader::PLAIN;
    if partition.topic != EXPIRING {
        header.producer = init_producer(&mut client, false).await;
        header.base_sequence = 0;
    }
    for batch_number in 0.. {
        let is_last = state.ending.is_raised();
        let records = next_records(partition, batch_number);
        let batch = batch_of(header, &records);
        let attempt = async |client: &mut SimClient| {
            let has_recovered = state.ending.is_raised();
            match client.produce(partition, &batch, -1).await {
                // A leader that has been replaced, and does not know it yet, lacks the earlier batches.
                Err(ErrorCode::OutOfOrderSequenceNumber) if !has_recovered => {
                    Err(ErrorCode::NotLeaderOrFollower)
                }
                result => result,
            }
        };
        let base_offset = match client.retry(attempt).await {
            Ok(base_offset) => Offset(base_offset),
            Err(code) => {
                state.history.lock().fatal_produce_errors.push((partition, code));
                return;
            }
        };
        let timestamp_ms = batch.header.max_timestamp;
        let acknowledged = records.into_iter().enumerate().map(|(delta, contents)| AcknowledgedRecord {
            offset: base_offset + delta as i64,
            contents,
            timestamp_ms,
            acknowledged_at: now(),
        });
        state.history.lock().acknowledged.entry(partition).or_default().extend(acknowledged);
        if is_last {
            return;
        }
        if header.producer.is_some() {
            header.base_sequence += batch.header.record_count;
        }
        pause_up_to(500).await;
    }
}

/// One to four records. The first always has a unique key, so that compaction leaves part of every batch, and
/// every replica can rebuild the producer's sequence numbers from its log.
fn next_records(partition: PartitionId, batch_number: usize) -> Vec<KeyValue> {
    let mut records = Vec::new();
    for position in 0..fastrand::usize(1..=4) {
        let value = format!("{partition}/{batch_number}/{position}");
        if position == 0 || partition.topic != COMPACTED {
            records.push(KeyValue::new(&format!("{UNIQUE_KEY_PREFIX}{batch_number}-{position}"), &value));
            continue;
        }
        // Each key is used for a few batches and then never again. So if a deleted record came back, no later
        // record would hide it from the audit.
        let key = format!("key-{}", batch_number / 3 + fastrand::usize(..3));
        let is_tombstone = fastrand::u8(..3) == 0;
        records.push(KeyValue { key, value: (!is_tombstone).then_some(value) });
    }
    records
}

/// Produces to random partitions of `topic`, and ignores the results. With `acks=1`, a leader that is cut off
/// goes on accepting these records, so its log diverges from that of its successor.
pub(super) async fn run_acks_one(state: Arc<WorkloadState>, mut client: SimClient, topic: &'static str) {
    while !state.ending.is_raised() {
        let partition = PartitionId { topic, index: fastrand::i32(0..PARTITIONS_PER_TOPIC) };
        let filler = single_record_batch(BatchHeader::PLAIN, FILLER_KEY, &fastrand::u64(..).to_string());
        let _may_fail = client.produce(partition, &filler, 1).await;
        pause_up_to(500).await;
    }
}
