//! DescribeTopicPartitions describes topics in the order of their names, one page of partitions at a time.
//! Unlike Metadata, it includes each partition's ELR (KIP-966).

use std::collections::BTreeSet;

use kafka_protocol::messages::DescribeTopicPartitionsRequest;
use kafka_protocol::messages::describe_topic_partitions_response::*;

use crate::api::prelude::*;
use crate::broker::operations::{TopicCatalog, TopicRef};
use crate::config::is_internal_topic;
use crate::metadata::{ResourceType, TopicImage};
use crate::types::NodeId;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(
    topics: [name: STRING],
    response_partition_limit: I32,
    cursor: {FieldType::OptionalStruct(shape!(topic: STRING, partition: I32))},
);

pub async fn handle(call: &Call, request: DescribeTopicPartitionsRequest) -> ResponseAction {
    let names: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (first_name, first_index) =
        request.cursor.as_ref().map_or(("", 0), |cursor| (&cursor.topic_name, cursor.partition_index));
    let mut response = DescribeTopicPartitionsResponse::default();
    if first_index < 0 || (request.cursor.is_some() && !names.is_empty() && !names.contains(first_name)) {
        let invalid = request
            .topics
            .iter()
            .map(|topic| topic_response(&topic.name).with_error_code(ErrorCode::InvalidRequest.code()));
        return call.reply(response.with_topics(invalid.collect()));
    }

    let catalog = call.context.describe_topics();
    let (forbidden, requested): (Vec<_>, Vec<_>) = names
        .range(first_name..)
        .map(|name| (*name, catalog.get(TopicRef::Name(name))))
        .partition(|(_, topic)| matches!(topic, Err(ErrorCode::TopicAuthorizationFailed)));
    // A request that names no topics asks for all of them.
    let all = names.is_empty().then(|| catalog.list_from(first_name)).into_iter().flatten();
    let limit = call.context.config().broker.describe_partitions_limit;
    let mut room = (request.response_partition_limit.max(1) as usize).min(limit);
    for (name, topic) in all.map(|topic| (&*topic.name, Ok(topic))).chain(requested) {
        let cursor = |index: usize| {
            Some(Cursor::default().with_topic_name(text(name)).with_partition_index(index as i32))
        };
        if room == 0 {
            response.next_cursor = cursor(0);
            break;
        }
        let described = topic_response(name)
            .with_error_code(topic.code())
            .with_is_internal(is_internal_topic(name))
            .with_topic_authorized_operations(call.authorized_operations(true, ResourceType::Topic, name));
        let Ok(topic) = topic else {
            response.topics.push(described);
            continue;
        };
        let start = if name == first_name { first_index as usize } else { 0 };
        let page = start..topic.partitions.len().min(start + room);
        room -= page.len();
        let partitions = page.clone().map(|index| describe(&catalog, topic, index));
        response.topics.push(described.with_topic_id(topic.id.0).with_partitions(partitions.collect()));
        if page.end < topic.partitions.len() {
            response.next_cursor = cursor(page.end);
            break;
        }
    }
    response.topics.extend(
        forbidden.into_iter().map(|(name, topic)| topic_response(name).with_error_code(topic.code())),
    );
    call.reply(response)
}

fn topic_response(name: &str) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default().with_name(Some(text(name)))
}

fn describe(
    catalog: &TopicCatalog<'_>,
    topic: &TopicImage,
    index: usize,
) -> DescribeTopicPartitionsResponsePartition {
    let state = &topic.partitions[index];
    let availability = catalog.availability(topic, index as i32);
    DescribeTopicPartitionsResponsePartition::default()
        .with_partition_index(index as i32)
        .with_leader_id(availability.leader.unwrap_or(NodeId::NONE).0.into())
        .with_leader_epoch(state.leader_epoch.0)
        .with_replica_nodes(broker_ids(&state.replicas))
        .with_isr_nodes(broker_ids(&state.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&state.elr)))
        .with_last_known_elr(Some(broker_ids(&state.last_known_elr)))
        .with_offline_replicas(broker_ids(&availability.offline_replicas))
}
