//! The transactional producer. Each of its transactions spans several partitions, and one in four is aborted.
//!
//! It uses transaction version 2 (KIP-890): Produce adds the partition to the transaction, and each EndTxn
//! raises the producer epoch, so every transaction starts again at sequence 0.

use std::sync::Arc;

use kafka_protocol::messages::EndTxnRequest;

use super::producers::init_producer;
use super::{WorkloadState, pause_up_to};
use crate::protocol::{ErrorCode, text};
use crate::records::BatchHeader;
use crate::simulation::batches::{KeyValue, batch_of};
use crate::simulation::client::{CoordinatorKey, SimClient, TRANSACTIONAL_ID, to_result};
use crate::simulation::history::TransactionAttempt;
use crate::simulation::topics::{APPEND_ONLY_TOPICS, PartitionId, partitions_of};
use crate::types::ProducerIdAndEpoch;

/// Runs one transaction after another. The last one begins after the cluster has recovered, and must succeed.
pub(super) async fn run(state: Arc<WorkloadState>, mut client: SimClient) {
    let mut producer = init_producer(&mut client, true).await;
    for number in 0.. {
        let is_last = state.ending.is_raised();
        match run_transaction(&state, &mut client, producer, number).await {
            Ok(_) if is_last => return,
            Ok(next) => producer = next,
            // The coordinator has aborted the transaction after its timeout, or a late InitProducerId has.
            Err(ErrorCode::InvalidProducerEpoch | ErrorCode::ProducerFenced | ErrorCode::InvalidTxnState) => {
                producer = init_producer(&mut client, true).await;
            }
            Err(code) => panic!("transaction {number} failed with {code}"),
        }
        pause_up_to(700).await;
    }
}

/// Runs the transaction that gets index `number` in the history. Returns the producer id and epoch for the
/// next transaction.
async fn run_transaction(
    state: &WorkloadState,
    client: &mut SimClient,
    producer: ProducerIdAndEpoch,
    number: usize,
) -> Result<ProducerIdAndEpoch, ErrorCode> {
    let writes = plan_writes(number);
    let mut attempt = TransactionAttempt { records: Vec::new(), is_committed: Some(false) };
    for (partition, records) in &writes {
        attempt.records.extend(records.iter().map(|record| (*partition, record.key.clone())));
    }
    state.history.lock().transactions.push(attempt);

    for (partition, records) in writes {
        let batch = batch_of(BatchHeader::transactional(producer, 0), &records);
        client.retry(async |client| client.produce(partition, &batch, -1).await).await?;
    }

    let commits = fastrand::u8(..4) != 0;
    if commits {
        state.history.lock().transactions[number].is_committed = None;
    }
    let request = EndTxnRequest::default()
        .with_transactional_id(text(TRANSACTIONAL_ID))
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.0)
        .with_committed(commits);
    let ended = client.retry(async |client| {
        let response = client
            .find_coordinator_and_call(CoordinatorKey::Transaction(TRANSACTIONAL_ID), 5, &request)
            .await?;
        to_result(response.error_code)
            .map(|()| ProducerIdAndEpoch::new(response.producer_id.0, response.producer_epoch))
    });
    let next_producer = ended.await?;
    state.history.lock().transactions[number].is_committed = Some(commits);
    Ok(next_producer)
}

/// Chooses two or three partitions, and up to three records for each.
fn plan_writes(number: usize) -> Vec<(PartitionId, Vec<KeyValue>)> {
    let mut partitions = partitions_of(&APPEND_ONLY_TOPICS);
    fastrand::shuffle(&mut partitions);
    partitions.truncate(fastrand::usize(2..=3));
    let record = |position: usize| {
        let key = format!("transaction-{number}-{position}");
        KeyValue::new(&key, &key)
    };
    let mut writes = Vec::new();
    for partition in partitions {
        let records: Vec<KeyValue> = (0..fastrand::usize(1..=3)).map(record).collect();
        writes.push((partition, records));
    }
    writes
}
