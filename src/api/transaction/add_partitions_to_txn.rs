//! AddPartitionsToTxn adds partitions to a producer's transaction, before the producer writes to them.
//!
//! v2 adds the error PRODUCER_FENCED. Clients use versions up to v3. From v4 on the request is for brokers:
//! it holds several transactions, and can verify a partition without adding it (KIP-890).

use kafka_protocol::messages::add_partitions_to_txn_request::*;
use kafka_protocol::messages::add_partitions_to_txn_response::*;

use super::fencing_code;
use crate::api::prelude::*;
use crate::broker::operations::{PartitionRef, PartitionsToAdd};
use crate::types::ProducerIdAndEpoch;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(
    transactions: [
        transactional_id: STRING,
        producer_id: I64,
        producer_epoch: I16,
        verify_only: BOOL,
        topics: [name: STRING, partitions: I32S],
    ] since 4,
    transactional_id: STRING until 3,
    producer_id: I64 until 3,
    producer_epoch: I16 until 3,
    topics: [name: STRING, partitions: I32S] until 3,
);

pub async fn handle(call: &Call, request: AddPartitionsToTxnRequest) -> ResponseAction {
    let response = AddPartitionsToTxnResponse::default();
    if call.version <= 3 {
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        let results = call.context.add_partitions_to_txn(&partitions_to_add(&transaction)).await;
        return call.reply(response.with_results_by_topic_v3_and_below(topic_results(
            call,
            &transaction,
            results,
        )));
    }
    let requests: Vec<_> = request.transactions.iter().map(partitions_to_add).collect();
    let results = match call.context.add_partitions_to_txns_as_broker(&requests).await {
        Ok(results) => results,
        Err(code) => return call.reply_error::<AddPartitionsToTxnResponse>(code),
    };
    drop(requests);
    let transactions = request.transactions.into_iter().zip(results).map(|(transaction, results)| {
        AddPartitionsToTxnResult::default()
            .with_topic_results(topic_results(call, &transaction, results))
            .with_transactional_id(transaction.transactional_id)
    });
    call.reply(response.with_results_by_transaction(transactions.collect()))
}

fn partitions_to_add(transaction: &AddPartitionsToTxnTransaction) -> PartitionsToAdd<'_> {
    let topics = transaction.topics.iter();
    let partitions = topics
        .flat_map(|topic| topic.partitions.iter().map(|&index| PartitionRef { topic: &topic.name, index }));
    PartitionsToAdd {
        transactional_id: &transaction.transactional_id,
        producer: ProducerIdAndEpoch::new(transaction.producer_id.0, transaction.producer_epoch),
        partitions: partitions.collect(),
        verify_only: transaction.verify_only,
    }
}

/// `results` has one result for each of the transaction's partitions, in order.
fn topic_results(
    call: &Call,
    transaction: &AddPartitionsToTxnTransaction,
    results: Vec<Result<(), ErrorCode>>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut results = results.into_iter();
    let topics = transaction.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(index, result)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(fencing_code(call, &result, 2))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}
