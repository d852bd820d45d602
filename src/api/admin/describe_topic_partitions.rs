//! DescribeTopicPartitions: topics in the order of their names, a page of partitions at a time (KIP-966).

use std::collections::BTreeSet;

use kafka_protocol::messages::DescribeTopicPartitionsRequest;
use kafka_protocol::messages::describe_topic_partitions_response::*;

use crate::api::endpoints::broker_ids;
use crate::api::prelude::*;
use crate::metadata::Topic;
use crate::replication::View;
use crate::types::{NodeId, TopicName, is_internal_topic};

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(
    topics: [name: STRING],
    response_partition_limit: I32,
    cursor: {Kind::OptionalStruct(shape!(topic: STRING, partition: I32))},
);

pub async fn handle(call: &Call, request: DescribeTopicPartitionsRequest, see: Right) -> Reply {
    let view = call.replicas.view();
    let names: BTreeSet<&str> = match &request.topics[..] {
        [] => view.image.topics.keys().map(|name| &**name).collect(),
        topics => topics.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let is_visible = |name: &&str| {
        if request.topics.is_empty() { call.may(see, name) } else { call.check(see, name).is_ok() }
    };
    let (first_name, first_index) =
        request.cursor.as_ref().map_or(("", 0), |cursor| (&cursor.topic_name, cursor.partition_index));
    let mut response = DescribeTopicPartitionsResponse::default();
    if first_index < 0
        || (request.cursor.is_some() && !request.topics.is_empty() && !names.contains(first_name))
    {
        let refused = request
            .topics
            .iter()
            .map(|topic| named(&topic.name).with_error_code(ErrorCode::InvalidRequest.code()));
        return call.reply(response.with_topics(refused.collect()));
    }

    let mut room =
        (request.response_partition_limit.max(1) as usize).min(call.config.broker.describe_partitions_limit);
    let (visible, forbidden): (Vec<_>, Vec<_>) = names.range(first_name..).copied().partition(is_visible);
    for name in visible {
        let cursor = |index: usize| {
            Some(Cursor::default().with_topic_name(text(name)).with_partition_index(index as i32))
        };
        if room == 0 {
            response.next_cursor = cursor(0);
            break;
        }
        let answer = named(name)
            .with_is_internal(is_internal_topic(name))
            .with_topic_authorized_operations(call.operations_if(true, see.0, name));
        let Some(topic) = view.image.topics.get(name) else {
            let code = if TopicName::new(name).is_ok() {
                ErrorCode::UnknownTopicOrPartition
            } else {
                ErrorCode::InvalidTopicException
            };
            response.topics.push(answer.with_error_code(code.code()));
            continue;
        };
        let start = if name == first_name { first_index as usize } else { 0 };
        let page = start..topic.partitions.len().min(start + room);
        room -= page.len();
        response.topics.push(
            answer
                .with_topic_id(topic.id.0)
                .with_partitions(page.clone().map(|index| describe(call, &view, topic, index)).collect()),
        );
        if page.end < topic.partitions.len() {
            response.next_cursor = cursor(page.end);
            break;
        }
    }
    let forbidden = forbidden.into_iter().filter(|_| !request.topics.is_empty());
    response.topics.extend(forbidden.map(|name| named(name).with_error_code(see.refusal().code())));
    call.reply(response)
}

fn named(name: &str) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name)))
}

fn describe(
    call: &Call,
    view: &View,
    topic: &Topic,
    index: usize,
) -> DescribeTopicPartitionsResponsePartition {
    let (state, (leader, offline)) = (&topic.partitions[index], call.availability(view, topic, index as i32));
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index as i32)
        .with_leader_id(leader.unwrap_or(NodeId::NONE).0.into())
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(broker_ids(&state.replicas))
        .with_isr_nodes(broker_ids(&state.in_sync))
        .with_eligible_leader_replicas(Some(broker_ids(&state.eligible)))
        .with_last_known_elr(Some(broker_ids(&state.unsure)))
        .with_offline_replicas(offline)
}
