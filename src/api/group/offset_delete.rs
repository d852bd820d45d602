//! OffsetDelete deletes some of a group's committed offsets (KIP-496).

use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_response::*;

use crate::api::prelude::*;
use crate::broker::operations::PartitionRef;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(group_id: STRING, topics: [name: STRING, partitions: [index: I32]]);

pub async fn handle(call: &Call, request: OffsetDeleteRequest) -> ResponseAction {
    let mut partitions = Vec::new();
    for topic in &request.topics {
        partitions.extend(
            topic
                .partitions
                .iter()
                .map(|partition| PartitionRef { topic: &topic.name, index: partition.partition_index }),
        );
    }
    let mut results = match call.context.delete_offsets(&request.group_id, &partitions).await {
        Ok(results) => results.into_iter(),
        Err(code) => return call.reply_error::<OffsetDeleteResponse>(code),
    };
    drop(partitions);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(partition, result)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(result.code())
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    call.reply(OffsetDeleteResponse::default().with_topics(topics.collect()))
}
