//! Produce appends one record batch to each of the named partitions.
//!
//! v7 allows zstd, and v8 names the invalid records in an error. v10 names the current leader in an error
//! (KIP-951). v11 adds the error TRANSACTION_ABORTABLE, and v12 adds its partitions to the transaction by
//! itself (KIP-890). v13 names topics by id.

use std::collections::BTreeSet;

use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::protocol::StrBytes;

use crate::api::prelude::*;
use crate::broker::operations::{
    PartitionRecords, ProduceFailure, ProduceOptions, ProducedPartition, TopicRef,
};
use crate::protocol::ClientId;
use crate::types::{Id, NodeId};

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

pub async fn handle(call: &Call, request: ProduceRequest) -> ResponseAction {
    let options = ProduceOptions {
        transactional_id: request.transactional_id.as_ref().map(|id| id.as_str()),
        acks: request.acks,
        timeout: timeout(request.timeout_ms),
        may_use_zstd: call.version >= 7,
        knows_abortable: call.version >= 11,
        adds_partitions_to_txn: call.version >= 12,
    };
    let mut partitions =
        Vec::with_capacity(request.topic_data.iter().map(|topic| topic.partition_data.len()).sum());
    for topic in &request.topic_data {
        let topic_ref =
            if call.version >= 13 { TopicRef::Id(Id(topic.topic_id)) } else { TopicRef::Name(&topic.name) };
        let data = topic.partition_data.iter();
        partitions.extend(data.map(|data| PartitionRecords {
            topic: topic_ref,
            index: data.index,
            records: data.records.as_ref(),
        }));
    }
    let produced = call.context.produce(options, &partitions).await;
    drop(partitions);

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
    let topics = requested_topics(request);
    if !produced.awaits_commit() {
        return call.reply(response(call, topics, produced.partitions));
    }
    // The client id is a slice of the frame too, and the response does not need it.
    let mut call = call.clone();
    call.context.client_id = ClientId::default();
    ResponseAction::Deferred(Box::pin(async move {
        call.reply(response(&call, topics, produced.await_commit().await))
    }))
}

/// What the response repeats of one topic in the request.
struct RequestedTopic {
    /// A copy, so that the connection's buffer is free while the response waits for the commit.
    name: String,
    id: Id,
    indexes: Vec<i32>,
}

/// Takes the request apart, so that it is freed before the response is built.
fn requested_topics(request: ProduceRequest) -> Vec<RequestedTopic> {
    let topics = request.topic_data.iter().filter(|topic| !topic.partition_data.is_empty());
    let topics = topics.map(|topic| RequestedTopic {
        name: topic.name.to_string(),
        id: Id(topic.topic_id),
        indexes: topic.partition_data.iter().map(|data| data.index).collect(),
    });
    topics.collect()
}

/// A response with each partition's result, and the address of each leader that an error names (KIP-951).
fn response(call: &Call, topics: Vec<RequestedTopic>, results: Vec<ProducedPartition>) -> ProduceResponse {
    let mut leaders = BTreeSet::<NodeId>::new();
    let mut partition_response = |index, result: ProducedPartition| {
        let mut partition = PartitionProduceResponse::default()
            .with_index(index)
            .with_log_start_offset(result.log_start_offset.0);
        let Some(failure) = result.failure else {
            return partition
                .with_base_offset(result.base_offset.0)
                .with_log_append_time_ms(result.log_append_time_ms);
        };
        let ProduceFailure { error, record_errors, current_leader } = *failure;
        let record_errors = record_errors.into_iter().map(|(index, fault)| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(index)
                .with_batch_index_error_message(Some(fault.to_string().into()))
        });
        if let Some((leader, epoch)) = current_leader.filter(|_| call.version >= 10) {
            partition.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(leader.0.into()).with_leader_epoch(epoch.0);
            leaders.insert(leader);
        }
        partition
            .with_base_offset(-1)
            .with_error_code(error_code(&error, call.version))
            .with_error_message(error.text())
            .with_record_errors(record_errors.collect())
    };
    let mut results = results.into_iter();
    let topics = topics.into_iter().map(|RequestedTopic { name, id, indexes }| {
        let partitions =
            indexes.into_iter().zip(&mut results).map(|(index, result)| partition_response(index, result));
        TopicProduceResponse::default()
            .with_name(StrBytes::from(name).into())
            .with_topic_id(id.0)
            .with_partition_responses(partitions.collect())
    });
    let response = ProduceResponse::default().with_responses(topics.collect());
    let brokers = leaders.into_iter().filter_map(|leader| call.context.describe_cluster().broker(leader));
    let endpoints = brokers.map(|broker| {
        NodeEndpoint::default()
            .with_node_id(broker.node.0.into())
            .with_host(text(&broker.address.host))
            .with_port(broker.address.port.into())
            .with_rack(broker.rack.map(Into::into))
    });
    response.with_node_endpoints(endpoints.collect())
}

/// A client before v4 does not know KAFKA_STORAGE_ERROR, and is told to look for another leader instead.
fn error_code(error: &ApiError, version: i16) -> i16 {
    match error.code {
        ErrorCode::KafkaStorageError if version < 4 => ErrorCode::NotLeaderOrFollower.code(),
        code => code.code(),
    }
}
