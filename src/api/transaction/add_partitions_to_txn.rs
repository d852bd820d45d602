//! AddPartitionsToTxn. Clients use up to v3. From v4 it is for brokers: it holds several transactions,
//! and can verify without adding.

use kafka_protocol::messages::add_partitions_to_txn_request::*;
use kafka_protocol::messages::add_partitions_to_txn_response::*;

use crate::api::prelude::*;
use crate::types::{Producer, TopicPartition, is_internal_topic};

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

pub async fn handle(
    call: &Call,
    request: AddPartitionsToTxnRequest,
    transact: Right,
    write: Right,
    act_as_node: Right,
) -> Reply {
    let response = AddPartitionsToTxnResponse::default();
    if call.version() <= 3 {
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return call.reply(
            response.with_results_by_topic_v3_and_below(
                answer(call, &transaction, Some((transact, write))).await,
            ),
        );
    }
    if !call.admits_as_node(&call.client, None, act_as_node) {
        return call.refuse::<AddPartitionsToTxnResponse>(act_as_node.refusal());
    }
    let mut results = Vec::new();
    for transaction in request.transactions {
        let topics = answer(call, &transaction, None).await;
        results.push(
            AddPartitionsToTxnResult::default()
                .with_transactional_id(transaction.transactional_id)
                .with_topic_results(topics),
        );
    }
    call.reply(response.with_results_by_transaction(results))
}

async fn answer(
    call: &Call,
    transaction: &AddPartitionsToTxnTransaction,
    rights: Option<(Right, Right)>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut results = add(call, transaction, rights).await.into_iter();
    let topics = transaction.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(index, result)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(call.fencing_code(&result, 2))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    topics.collect()
}

/// `rights` are those to the id and to each topic, which a node does not need.
async fn add(
    call: &Call,
    transaction: &AddPartitionsToTxnTransaction,
    rights: Option<(Right, Right)>,
) -> Vec<Result<(), ErrorCode>> {
    let image = call.replicas.view().image.clone();
    let known = |topic: &str, partition| {
        if let Some((transact, write)) = rights {
            call.check(transact, &transaction.transactional_id)?;
            if is_internal_topic(topic) { Err(write.refusal()) } else { call.check(write, topic) }?;
        }
        let topic = image.topic_with(topic, partition).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        Ok(TopicPartition { topic: topic.name.clone(), partition })
    };
    let names = transaction
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|index| known(&topic.name, *index)));
    let names: Vec<_> = names.collect();
    let Ok(partitions) = names.iter().cloned().collect::<Result<Vec<_>, _>>() else {
        return names.into_iter().map(|name| name.and(Err(ErrorCode::OperationNotAttempted))).collect();
    };
    if let Some(Err(code)) = rights.map(|(transact, _)| call.check(transact, &transaction.transactional_id)) {
        return vec![Err(code); names.len()];
    }
    let producer = Producer::new(transaction.producer_id.0, transaction.producer_epoch);
    let (verify_only, version) = (transaction.verify_only, if call.version() >= 4 { 2 } else { 0 });
    let results = call.transactions.run(&transaction.transactional_id, move |shard, step, id| {
        if verify_only {
            return Ok(partitions.iter().map(|partition| shard.verify(id, producer, partition)).collect());
        }
        shard
            .add_partitions(step, id, producer, &partitions, version)
            .map(|()| vec![Ok(()); partitions.len()])
    });
    each(results.await, names.len())
}
