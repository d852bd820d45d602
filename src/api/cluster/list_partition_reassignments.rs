//! ListPartitionReassignments lists the reassignments in progress (KIP-455). `kafka-topics --describe` sends
//! it too, to show replicas that are being added.

use kafka_protocol::messages::ListPartitionReassignmentsRequest;
use kafka_protocol::messages::list_partition_reassignments_response::*;

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(timeout_ms: I32, topics: [name: STRING, partitions: I32S]);

pub async fn handle(call: &Call, request: ListPartitionReassignmentsRequest) -> ResponseAction {
    let is_wanted = partition_filter(
        request
            .topics
            .as_ref()
            .map(|topics| topics.iter().map(|topic| (topic.name.as_str(), &topic.partition_indexes))),
    );
    let ongoing = call.context.list_reassignments(is_wanted);
    if let Err(ApiError { code: code @ ErrorCode::ClusterAuthorizationFailed, .. }) = ongoing {
        return call.reply_error::<ListPartitionReassignmentsResponse>(code);
    }
    let topics = ongoing.iter().flatten().map(|ongoing| {
        let partitions = ongoing.partitions.iter().map(|(index, state)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(*index)
                .with_replicas(broker_ids(&state.replicas))
                .with_adding_replicas(broker_ids(&state.adding_replicas))
                .with_removing_replicas(broker_ids(&state.removing_replicas))
        });
        OngoingTopicReassignment::default()
            .with_name(text(&ongoing.topic))
            .with_partitions(partitions.collect())
    });
    let response = ListPartitionReassignmentsResponse::default().with_topics(topics.collect());
    call.reply(response.with_error_code(ongoing.code()).with_error_message(ongoing.message()))
}
