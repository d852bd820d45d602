//! AlterPartitionReassignments. Null replicas cancel a move; v1 can forbid changing their number.

use kafka_protocol::messages::alter_partition_reassignments_request::*;
use kafka_protocol::messages::alter_partition_reassignments_response::*;

use crate::api::prelude::*;
use crate::controller::Decider;
use crate::types::NodeId;

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(
    timeout_ms: I32,
    allow_replication_factor_change: BOOL since 1,
    topics: [name: STRING, partitions: [index: I32, replicas: I32S]],
);

pub async fn handle(call: &Call, request: AlterPartitionReassignmentsRequest, alter: Right) -> Reply {
    if let Err(code) = call.check_cluster(alter) {
        let refused = request.topics.iter().map(|topic| answer(topic, |_| Err(code.into())));
        return call
            .reply(AlterPartitionReassignmentsResponse::refused(code).with_responses(refused.collect()));
    }
    let may_resize = request.allow_replication_factor_change || request.topics.is_empty();
    let responses = call
        .decide(move |decider| {
            request.topics.iter().map(|topic| reassign(decider, topic, may_resize)).collect()
        })
        .await;
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize)
        .with_error_code(responses.code())
        .with_error_message(responses.message());
    call.reply(response.with_responses(responses.unwrap_or_default()))
}

fn reassign(
    decider: &mut Decider<'_>,
    topic: &ReassignableTopic,
    may_resize: bool,
) -> ReassignableTopicResponse {
    answer(topic, |asked| {
        let target = asked.replicas.as_ref().map(|ids| ids.iter().map(|id| NodeId(id.0)).collect());
        decider.reassign(&topic.name, asked.partition_index, target, may_resize)
    })
}

fn answer(
    topic: &ReassignableTopic,
    mut outcome: impl FnMut(&ReassignablePartition) -> Result<(), Refusal>,
) -> ReassignableTopicResponse {
    let partitions = topic.partitions.iter().map(|asked| {
        let result = outcome(asked);
        ReassignablePartitionResponse::default()
            .with_partition_index(asked.partition_index)
            .with_error_code(result.code())
            .with_error_message(result.message())
    });
    ReassignableTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
}
