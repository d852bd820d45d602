//! Produce appends one record batch to each of the named partitions.
//!
//! v7 allows zstd, and v8 names the invalid records in an error. v10 names the current leader in an error
//! (KIP-951). v11 adds the error TRANSACTION_ABORTABLE, and v12 adds its partitions to the transaction by
//! itself (KIP-890). v13 names topics by id.

use std::collections::BTreeSet;

use super::produce_request::{DecodedProduce, FIRST_TOPIC_ID_VERSION, RequestedTopic};
use super::produce_response::{FIRST_LEADER_VERSION, ProduceOutcome, error_code};
use crate::api::prelude::*;
use crate::api::request_body::{RawBody, UNDECODABLE};
use crate::broker::operations::{PartitionRecords, ProduceOptions, ProducedPartition, TopicRef};
use crate::protocol::ClientId;

pub const VERSIONS: Versions = 3..=13;
pub const SHAPE: Shape = shape!(
    transactional_id: STRING,
    acks: I16,
    timeout_ms: I32,
    topics: [
        name: STRING until 12,
        topic_id: UUID since 13,
        partitions: [index: I32, records: BYTES_IN_PLACE],
    ],
);

pub async fn handle(call: &Call, body: RawBody) -> ResponseAction {
    let Ok(request) = DecodedProduce::read(&body.0, call.version) else {
        return ResponseAction::Close(format!("Produce v{} is malformed: {UNDECODABLE}", call.version));
    };
    let options = ProduceOptions {
        transactional_id: request.transactional_id,
        acks: request.acks,
        timeout: timeout(request.timeout_ms),
        may_use_zstd: call.version >= 7,
        knows_abortable: call.version >= 11,
        adds_partitions_to_txn: call.version >= 12,
    };
    let batches = batches(&request, call.version);
    let produced = call.context.produce(options, &batches).await;
    drop(batches);

    if request.acks == 0 {
        // A producer with acks=0 reads no response, so closing the connection is the only way to make it
        // refresh its metadata.
        let failure = produced.partitions.iter().find_map(|partition| partition.failure.as_ref());
        return failure.map_or(ResponseAction::NoResponse, |failure| {
            ResponseAction::Close(format!(
                "a write with acks=0 failed with error {}",
                error_code(&failure.error, call.version)
            ))
        });
    }
    let indexes = request.partitions.iter().map(|partition| partition.index);
    if !produced.awaits_commit() {
        return respond(call, &request.topics, indexes, &produced.partitions);
    }
    // The connection's buffer must be free while the response waits for the commit. So what the response
    // repeats is copied, and the client id, which is a slice of the frame too, is dropped.
    let indexes: Vec<_> = indexes.collect();
    let topics: Vec<_> = request.topics.into_iter().map(RequestedTopic::into_owned).collect();
    let mut call = call.clone();
    call.context.client_id = ClientId::default();
    ResponseAction::Deferred(Box::pin(async move {
        let results = produced.await_commit().await;
        respond(&call, &topics, indexes.into_iter(), &results)
    }))
}

/// Lists each partition's batch together with its topic.
fn batches<'a>(request: &'a DecodedProduce<'_>, version: i16) -> Vec<PartitionRecords<'a>> {
    let mut batches = Vec::with_capacity(request.partitions.len());
    for topic in &request.topics {
        let uses_id = version >= FIRST_TOPIC_ID_VERSION;
        let topic_ref = if uses_id { TopicRef::Id(topic.id) } else { TopicRef::Name(&topic.name) };
        let partitions = &request.partitions[batches.len()..][..topic.partition_count];
        batches.extend(partitions.iter().map(|partition| PartitionRecords {
            topic: topic_ref,
            index: partition.index,
            records: partition.records.as_ref(),
        }));
    }
    batches
}

/// Counts the errors, and responds with each partition's result and the address of each leader that an error
/// names (KIP-951).
fn respond(
    call: &Call,
    topics: &[RequestedTopic<'_>],
    indexes: impl Iterator<Item = i32>,
    results: &[ProducedPartition],
) -> ResponseAction {
    let failures = || results.iter().filter_map(|result| result.failure.as_deref());
    let mut leaders = Vec::new();
    if failures().next().is_some() {
        let codes: Vec<_> = failures().map(|failure| error_code(&failure.error, call.version)).collect();
        call.count_errors(&codes[..]);
        if call.version >= FIRST_LEADER_VERSION {
            let nodes: BTreeSet<_> =
                failures().filter_map(|failure| Some(failure.current_leader?.0)).collect();
            let cluster = call.context.describe_cluster();
            leaders.extend(nodes.into_iter().filter_map(|node| cluster.broker(node)));
        }
    }
    let throttle_time_ms = call.context.throttle_time_ms();
    let outcome = ProduceOutcome { topics, results, throttle_time_ms, leaders: &leaders };
    ResponseAction::Ready(outcome.encode(indexes, call.correlation_id, call.version))
}
