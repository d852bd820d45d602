//! AlterShareGroupOffsets sets the start offsets of a share group that has no members.

use kafka_protocol::messages::AlterShareGroupOffsetsRequest;
use kafka_protocol::messages::alter_share_group_offsets_response::*;

use crate::api::prelude::*;
use crate::broker::operations::PartitionRef;
use crate::types::Offset;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape =
    shape!(group_id: STRING, topics: [name: STRING, partitions: [index: I32, start_offset: I64]]);

pub async fn handle(call: &Call, request: AlterShareGroupOffsetsRequest) -> ResponseAction {
    let mut offsets = Vec::new();
    for topic in &request.topics {
        offsets.extend(topic.partitions.iter().map(|partition| {
            (
                PartitionRef { topic: &topic.topic_name, index: partition.partition_index },
                Offset(partition.start_offset),
            )
        }));
    }
    let results = call.context.reset_share_offsets(&request.group_id, &offsets).await;
    let response = AlterShareGroupOffsetsResponse::default()
        .with_error_code(results.code())
        .with_error_message(results.message());
    let Ok(results) = results else { return call.reply(response) };
    let mut results = results.into_iter();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
            AlterShareGroupOffsetsResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(result.code())
                .with_error_message(result.message())
        });
        AlterShareGroupOffsetsResponseTopic::default()
            .with_topic_name(topic.topic_name.clone())
            .with_topic_id(call.context.describable_topic_id(&topic.topic_name).unwrap_or_default().0)
            .with_partitions(partitions.collect())
    });
    call.reply(response.with_responses(topics.collect()))
}
