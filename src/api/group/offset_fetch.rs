//! OffsetFetch returns a group's committed offsets.
//!
//! v2 can ask for all topics, and has a top-level error. v7 can ask for an error instead of an offset that an
//! open transaction may still replace (KIP-447). v8 asks for several groups at once, and v9 names the member
//! that asks. v10 names topics by id.

use std::collections::HashSet;

use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::protocol::StrBytes;

use super::member;
use crate::api::prelude::*;
use crate::broker::operations::{CommittedOffsets, TopicRef};
use crate::broker::query_each;
use crate::protocol::declared::newest::{self, OffsetFetchRequestV10, OffsetFetchResponseV10};
use crate::types::{Id, TopicName};

pub const VERSIONS: Versions = 1..=10;
pub const SHAPE: Shape = shape!(
    group_id: STRING until 7,
    topics: [name: STRING, partitions: I32S] until 7,
    groups: [
        group_id: STRING,
        member_id: STRING since 9,
        member_epoch: I32 since 9,
        topics: [name: STRING, partitions: I32S],
    ] since 8,
    require_stable: BOOL since 7,
);

/// A request that names more partitions than this, or asks for all of a group's offsets, is handled off the
/// async workers. With the offsets' metadata, its response may take megabytes.
const MAX_INLINE_OFFSETS: usize = 500;

pub async fn handle(call: &Call, request: OffsetFetchRequest) -> ResponseAction {
    // The number of partitions that the request names. It is `None` if the request asks for all of a group's
    // offsets.
    let named: Option<usize> = match call.version {
        ..8 => request
            .topics
            .as_ref()
            .map(|topics| topics.iter().map(|topic| topic.partition_indexes.len()).sum()),
        _ => request
            .groups
            .iter()
            .map(|group| {
                Some(group.topics.as_ref()?.iter().map(|topic| topic.partition_indexes.len()).sum::<usize>())
            })
            .sum(),
    };
    let response = respond(call, request);
    if named.is_some_and(|count| count <= MAX_INLINE_OFFSETS) {
        response.await
    } else {
        call.context.run_listing(response).await
    }
}

/// v10 differs from v9 only in how it names topics, so it is handled in the types of v9, which have both a
/// name and an id.
pub async fn handle_newest(call: &Call, request: OffsetFetchRequestV10) -> ResponseAction {
    let topic = |topic: newest::RequestedTopic| {
        OffsetFetchRequestTopics::default()
            .with_topic_id(topic.topic_id.0)
            .with_partition_indexes(topic.partition_indexes)
    };
    let groups = request.groups.into_iter().map(|group| {
        OffsetFetchRequestGroup::default()
            .with_group_id(text(&group.group_id))
            .with_member_id(group.member_id.map(Into::into))
            .with_member_epoch(group.member_epoch)
            .with_topics(group.topics.map(|topics| topics.into_iter().map(topic).collect()))
    });
    let converted = OffsetFetchRequest::default().with_require_stable(request.require_stable);
    handle(call, converted.with_groups(groups.collect())).await
}

async fn respond(call: &Call, mut request: OffsetFetchRequest) -> ResponseAction {
    if call.version >= 8 {
        keep_first(&mut request.groups, |group| group.group_id.clone());
        let groups = query_each(request.groups, |group| async move {
            let topics = fetch(call, &group, request.require_stable).await;
            let response = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
            response.with_error_code(topics.code()).with_topics(topics.unwrap_or_default())
        });
        let groups = groups.await;
        if call.version < 10 {
            return call.reply(OffsetFetchResponse::default().with_groups(groups));
        }
        let groups = groups.into_iter().map(to_layout_of_v10).collect();
        return call.reply(OffsetFetchResponseV10 { groups, ..Default::default() });
    }

    let upgrade = |topic: OffsetFetchRequestTopic| {
        OffsetFetchRequestTopics::default()
            .with_name(topic.name)
            .with_partition_indexes(topic.partition_indexes)
    };
    let topics = request.topics.map(|topics| topics.into_iter().map(upgrade).collect());
    let group = OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
    let fetched = fetch(call, &group, request.require_stable).await;
    let response = OffsetFetchResponse::default().with_error_code(fetched.code());
    let topics = match fetched {
        Err(code) if call.version < 2 => {
            topic_responses(group.topics.as_deref().unwrap_or_default(), |_, index| {
                response_without_offset(index).with_error_code(code.code())
            })
        }
        fetched => fetched.unwrap_or_default(),
    };
    call.reply(response.with_topics(topics.into_iter().map(to_layout_before_v8).collect()))
}

/// One group's offsets, in the layout of v8 and later.
async fn fetch(
    call: &Call,
    group: &OffsetFetchRequestGroup,
    require_stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
    let partitions = group.topics.as_ref().map(|topics| {
        let mut partitions = Vec::new();
        for topic in topics {
            let name = topic_ref(call, &topic.name, topic.topic_id);
            partitions.extend(topic.partition_indexes.iter().map(|&index| (name, index)));
        }
        partitions
    });
    let is_member = group.member_id.is_some() || group.member_epoch >= 0;
    let member =
        is_member.then(|| member(group.member_id.as_deref().unwrap_or_default(), &None, group.member_epoch));
    let offsets = call.context.fetch_offsets(&group.group_id, member, partitions, require_stable).await?;

    let describe = |topic: &OffsetFetchRequestTopics, index| {
        describe(&offsets, topic_ref(call, &topic.name, topic.topic_id), index)
    };
    if let Some(topics) = &group.topics {
        // Kafka lists the topics that the principal may not describe last.
        let mut responses = topic_responses(topics, describe);
        responses
            .sort_by_cached_key(|topic| !offsets.may_describe(topic_ref(call, &topic.name, topic.topic_id)));
        return Ok(responses);
    }
    let names: Vec<_> = offsets.partitions().collect();
    let all = names.chunk_by(|a, b| a.topic == b.topic).filter_map(|names| {
        let indexes = names.iter().map(|name| name.partition).collect();
        let topic = OffsetFetchRequestTopics::default().with_partition_indexes(indexes);
        Some(match call.version {
            ..10 => topic.with_name(text(&names[0].topic)),
            _ => topic.with_topic_id(offsets.topic_id(&names[0].topic)?.0),
        })
    });
    Ok(topic_responses(&all.collect::<Vec<_>>(), describe))
}

fn topic_ref<'a>(call: &Call, name: &'a str, id: uuid::Uuid) -> TopicRef<'a> {
    if call.version >= 10 { TopicRef::Id(Id(id)) } else { TopicRef::Name(name) }
}

fn describe(
    offsets: &CommittedOffsets<'_>,
    topic: TopicRef<'_>,
    index: i32,
) -> OffsetFetchResponsePartitions {
    let response = response_without_offset(index);
    match offsets.get(topic, index) {
        Ok(None) => response,
        Ok(Some(committed)) => response
            .with_committed_offset(committed.offset.0)
            .with_committed_leader_epoch(committed.leader_epoch.0)
            .with_metadata(Some(text(&committed.metadata))),
        Err(code) => response.with_error_code(code.code()),
    }
}

/// The response for each of `topics`, with each partition described by `describe_partition`.
fn topic_responses(
    topics: &[OffsetFetchRequestTopics],
    describe_partition: impl Fn(&OffsetFetchRequestTopics, i32) -> OffsetFetchResponsePartitions,
) -> Vec<OffsetFetchResponseTopics> {
    // Each offset may carry kilobytes of metadata, so a partition that is named twice is returned only once.
    let mut seen = HashSet::new();
    let topic_response = |topic: &OffsetFetchRequestTopics| {
        let name = text::<StrBytes>(TopicName::truncate_if_too_long(&topic.name));
        let partitions = topic
            .partition_indexes
            .iter()
            .filter(|index| seen.insert((name.clone(), topic.topic_id, **index)))
            .map(|index| describe_partition(topic, *index));
        OffsetFetchResponseTopics::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    };
    topics.iter().map(topic_response).collect()
}

/// The response for a partition in which the group has no committed offset.
fn response_without_offset(index: i32) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(-1)
        .with_metadata(Some(text("")))
}

/// Converts a topic's offsets to the layout that responses have before v8.
fn to_layout_before_v8(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

fn to_layout_of_v10(group: OffsetFetchResponseGroup) -> newest::FetchedGroup {
    let offset = |partition: OffsetFetchResponsePartitions| newest::FetchedOffset {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: owned(&partition.metadata),
        error_code: partition.error_code,
    };
    let topics = group.topics.into_iter().map(|topic| newest::FetchedTopicOffsets {
        topic_id: Id(topic.topic_id),
        partitions: topic.partitions.into_iter().map(offset).collect(),
    });
    newest::FetchedGroup {
        group_id: group.group_id.to_string(),
        topics: topics.collect(),
        error_code: group.error_code,
    }
}
