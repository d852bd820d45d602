//! DeleteRecords raises partitions' log start offsets, which deletes the records below them (KIP-107).

use std::collections::BTreeMap;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_response::*;

use crate::api::prelude::*;
use crate::broker::operations::PartitionRef;
use crate::types::{Offset, TopicName};

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape =
    shape!(topics: [name: STRING, partitions: [index: I32, offset: I64]], timeout_ms: I32);

pub async fn handle(call: &Call, request: DeleteRecordsRequest) -> ResponseAction {
    // As in Kafka, a partition that is named twice is cut at the last of its offsets, and both entries get
    // that result.
    let mut offsets = BTreeMap::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            offsets.insert(
                (TopicName::truncate_if_too_long(&topic.name), partition.partition_index),
                Offset(partition.offset),
            );
        }
    }
    let deletions: Vec<_> =
        offsets.iter().map(|(&(topic, index), offset)| (PartitionRef { topic, index }, *offset)).collect();
    let results = call.context.delete_records(&deletions, timeout(request.timeout_ms)).await;
    drop(deletions);
    let results: BTreeMap<_, _> = offsets.into_keys().zip(results).collect();
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let low_watermark =
                results[&(TopicName::truncate_if_too_long(&topic.name), partition.partition_index)];
            DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(low_watermark.code())
                .with_low_watermark(low_watermark.unwrap_or(Offset::NONE).0)
        });
        DeleteRecordsTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    call.reply(DeleteRecordsResponse::default().with_topics(topics.collect()))
}
