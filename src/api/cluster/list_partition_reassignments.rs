//! ListPartitionReassignments, which Kafka's topics tool sends with every description.

use kafka_protocol::messages::ListPartitionReassignmentsRequest;
use kafka_protocol::messages::list_partition_reassignments_response::*;

use crate::api::endpoints::broker_ids;
use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(timeout_ms: I32, topics: [name: STRING, partitions: I32S]);

pub async fn handle(call: &Call, request: ListPartitionReassignmentsRequest, see: Right) -> Reply {
    if let Err(code) = call.check_cluster(see) {
        return call.refuse::<ListPartitionReassignmentsResponse>(code);
    }
    let is_wanted = partition_filter(
        request
            .topics
            .as_ref()
            .map(|topics| topics.iter().map(|it| (it.name.as_str(), &it.partition_indexes))),
    );
    let image = call.controller().map(|controller| controller.quorum.image());
    let topics = image.iter().flat_map(|image| image.topics.values()).filter_map(|topic| {
        let moving = (0..)
            .zip(&topic.partitions)
            .filter(|(index, state)| state.is_moving() && is_wanted(&topic.name, *index));
        let partitions = moving.map(|(index, state)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(index)
                .with_replicas(broker_ids(&state.replicas))
                .with_adding_replicas(broker_ids(&state.adding))
                .with_removing_replicas(broker_ids(&state.removing))
        });
        let partitions = Some(partitions.collect::<Vec<_>>()).filter(|partitions| !partitions.is_empty())?;
        Some(OngoingTopicReassignment::default().with_name(text(&topic.name)).with_partitions(partitions))
    });
    let response = ListPartitionReassignmentsResponse::default().with_topics(topics.collect());
    call.reply(response.with_error_code(image.code()).with_error_message(image.message()))
}
