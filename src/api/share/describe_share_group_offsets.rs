//! DescribeShareGroupOffsets returns each partition's start offset, below which a share group has finished all.
//!
//! v1 adds the lag (KIP-1226).

use std::collections::BTreeMap;

use crate::api::prelude::*;
use crate::broker::operations::ShareOffset;
use crate::broker::query_each;
use crate::protocol::declared::share::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse, GroupStartOffsets, OffsetsOfGroup,
    OffsetsOfTopic, PartitionStartOffset, TopicStartOffsets,
};
use crate::types::{TopicName, TopicPartition};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = DescribeShareGroupOffsetsRequest::SHAPE;

type Offsets = BTreeMap<TopicPartition, ShareOffset>;

pub async fn handle(call: &Call, mut request: DescribeShareGroupOffsetsRequest) -> ResponseAction {
    keep_first(&mut request.groups, |group| group.group_id.clone());
    let groups = query_each(request.groups, |group| describe_group(call, group)).await;
    call.reply(DescribeShareGroupOffsetsResponse { groups, ..Default::default() })
}

async fn describe_group(
    call: &Call,
    OffsetsOfGroup { group_id, topics }: OffsetsOfGroup,
) -> GroupStartOffsets {
    let named = topics
        .as_ref()
        .map(|topics| topics.iter().map(|topic| (&*topic.topic_name, &topic.partitions)).collect::<Vec<_>>());
    let found =
        call.context.describe_share_offsets(&group_id, partition_filter(named.map(Vec::into_iter))).await;
    let topics = found.as_ref().map(|offsets| {
        let topics = topics.unwrap_or_else(|| all_topics(offsets));
        topics.into_iter().map(|topic| describe_topic(call, topic, offsets)).collect()
    });
    GroupStartOffsets {
        group_id,
        topics: topics.unwrap_or_default(),
        error_code: found.code(),
        error_message: found.message(),
    }
}

fn all_topics(offsets: &Offsets) -> Vec<OffsetsOfTopic> {
    let names: Vec<_> = offsets.keys().collect();
    let topics = names.chunk_by(|a, b| a.topic == b.topic).map(|names| OffsetsOfTopic {
        topic_name: names[0].topic.to_string(),
        partitions: names.iter().map(|name| name.partition).collect(),
    });
    topics.collect()
}

fn describe_topic(
    call: &Call,
    OffsetsOfTopic { topic_name, partitions }: OffsetsOfTopic,
    offsets: &Offsets,
) -> TopicStartOffsets {
    let topic_id = call.context.describable_topic_id(&topic_name);
    let topic = TopicName::new(&topic_name).ok();
    let partitions = partitions.into_iter().map(|partition| {
        let found = topic.clone().and_then(|topic| offsets.get(&TopicPartition { topic, partition }));
        PartitionStartOffset {
            partition_index: partition,
            start_offset: found.map_or(-1, |found| found.start_offset.0),
            leader_epoch: found.map_or(0, |found| found.leader_epoch.0),
            lag: found.and_then(|found| found.lag).unwrap_or(-1),
            error_code: topic_id.code(),
            error_message: topic_id.message(),
        }
    });
    TopicStartOffsets { partitions: partitions.collect(), topic_id: topic_id.unwrap_or_default(), topic_name }
}
