//! DescribeProducers returns the producer state that this broker's replicas hold, including each open
//! transaction's first offset (KIP-664).

use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_response::*;

use crate::api::prelude::*;
use crate::broker::operations::PartitionRef;
use crate::types::Offset;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(topics: [name: STRING, partitions: I32S]);

pub async fn handle(call: &Call, mut request: DescribeProducersRequest) -> ResponseAction {
    keep_first(&mut request.topics, |topic| topic.name.clone());
    request.topics.iter_mut().for_each(|topic| keep_first(&mut topic.partition_indexes, Clone::clone));
    let describe = |topic: &str, index: i32| {
        let producers = call.context.describe_producers(PartitionRef { topic, index });
        let partition = PartitionResponse::default()
            .with_partition_index(index)
            .with_error_code(producers.code())
            .with_error_message(producers.message());
        let producers = producers.unwrap_or_default().into_iter().map(|(id, state)| {
            ProducerState::default()
                .with_producer_id(id.0.into())
                .with_producer_epoch(state.epoch.0.into())
                .with_last_sequence(state.last_sequence())
                .with_last_timestamp(state.last_timestamp)
                .with_coordinator_epoch(state.coordinator_epoch)
                .with_current_txn_start_offset(state.current_txn_first_offset.unwrap_or(Offset::NONE).0)
        });
        partition.with_active_producers(producers.collect())
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|index| describe(&topic.name, *index)).collect();
        TopicResponse::default().with_name(topic.name).with_partitions(partitions)
    });
    call.reply(DescribeProducersResponse::default().with_topics(topics.collect()))
}
