//! AlterPartitionReassignments starts moving partitions to other replicas (KIP-455). A null list of replicas
//! cancels a reassignment.
//!
//! v1 can forbid a change of the replication factor.

use kafka_protocol::messages::alter_partition_reassignments_request::*;
use kafka_protocol::messages::alter_partition_reassignments_response::*;

use crate::api::prelude::*;
use crate::broker::operations::TopicReassignment;

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(
    timeout_ms: I32,
    allow_replication_factor_change: BOOL since 1,
    topics: [name: STRING, partitions: [index: I32, replicas: I32S]],
);

pub async fn handle(call: &Call, request: AlterPartitionReassignmentsRequest) -> ResponseAction {
    let may_change_factor = request.allow_replication_factor_change || request.topics.is_empty();
    let topics = request.topics.iter().map(reassignment).collect();
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor);
    call.reply(match call.context.reassign_partitions(topics, may_change_factor).await {
        Ok(results) => {
            response.with_error_message(None).with_responses(topic_responses(&request, results.into_iter()))
        }
        // Kafka repeats this one error for every partition.
        Err(error) if error.code == ErrorCode::ClusterAuthorizationFailed => {
            AlterPartitionReassignmentsResponse::with_only_error(error.code)
                .with_responses(topic_responses(&request, std::iter::repeat(Err(error))))
        }
        Err(error) => response.with_error_code(error.code.code()).with_error_message(error.text()),
    })
}

fn reassignment(topic: &ReassignableTopic) -> TopicReassignment {
    let partitions = topic
        .partitions
        .iter()
        .map(|partition| (partition.partition_index, partition.replicas.as_deref().map(node_ids)));
    TopicReassignment { topic: topic.name.to_string(), partitions: partitions.collect() }
}

/// `results` has one result for each partition of the request, in order.
fn topic_responses(
    request: &AlterPartitionReassignmentsRequest,
    mut results: impl Iterator<Item = Result<(), ApiError>>,
) -> Vec<ReassignableTopicResponse> {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(result.code())
                .with_error_message(result.message())
        });
        ReassignableTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    topics.collect()
}
