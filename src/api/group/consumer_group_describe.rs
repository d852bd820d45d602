//! ConsumerGroupDescribe returns the state, members and assignments of groups that use the consumer protocol
//! (KIP-848).
//!
//! v1 tells for each member whether it speaks the classic protocol or the consumer protocol. A tagged field
//! of ours asks for the group's last rebalance.

use std::collections::HashMap;

use kafka_protocol::messages::ConsumerGroupDescribeRequest;
use kafka_protocol::messages::consumer_group_describe_response::*;

use crate::api::prelude::*;
use crate::broker::operations::DescribedConsumerGroup;
use crate::broker::query_each;
use crate::group::{LAST_REBALANCE_TAG, PartitionSet, by_topic};
use crate::metadata::ResourceType;
use crate::protocol::Wire;
use crate::types::{TopicId, TopicName};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(groups: STRINGS, include_authorized_operations: BOOL);

pub async fn handle(call: &Call, mut request: ConsumerGroupDescribeRequest) -> ResponseAction {
    keep_first(&mut request.group_ids, Clone::clone);
    let wants_rebalance = request.unknown_tagged_fields.contains_key(&LAST_REBALANCE_TAG);
    let groups = query_each(request.group_ids, |group_id| async move {
        let found = call.context.describe_consumer_group(&group_id).await;
        let is_requested = request.include_authorized_operations && found.is_ok();
        let operations = call.authorized_operations(is_requested, ResourceType::Group, &group_id);
        let group = match found {
            Ok(description) => describe(description, wants_rebalance),
            Err(_) => {
                DescribedGroup::default().with_error_code(found.code()).with_error_message(found.message())
            }
        };
        group.with_group_id(group_id).with_authorized_operations(operations)
    });
    call.reply(ConsumerGroupDescribeResponse::default().with_groups(groups.await))
}

fn describe(
    DescribedConsumerGroup { group, topic_names }: DescribedConsumerGroup,
    wants_rebalance: bool,
) -> DescribedGroup {
    let rebalance = group.last_rebalance.filter(|_| wants_rebalance);
    let tagged_fields = rebalance.map(|it| (LAST_REBALANCE_TAG, bytes::Bytes::from(it.to_wire())));
    let members = group.members.into_iter().map(|member| {
        let subscription = member.metadata;
        Member::default()
            .with_member_id(member.id.into())
            .with_instance_id(subscription.instance_id.map(Into::into))
            .with_rack_id(subscription.rack.map(Into::into))
            .with_member_epoch(member.member_epoch)
            .with_client_id(subscription.client.id.into())
            .with_client_host(subscription.client.host.into())
            .with_subscribed_topic_names(subscription.topics.iter().map(|name| text(name)).collect())
            .with_subscribed_topic_regex(Some(subscription.regex.into()))
            .with_assignment(assignment(&member.assigned, &topic_names))
            .with_target_assignment(assignment(&member.target, &topic_names))
            .with_member_type(subscription.classic.is_none().into())
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.group_epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(group.assignor.into())
        .with_members(members.collect())
        .with_unknown_tagged_fields(tagged_fields.into_iter().collect())
}

fn assignment(partitions: &PartitionSet, topic_names: &HashMap<TopicId, TopicName>) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(id, indexes)| {
        let name = text(topic_names.get(&id)?);
        Some(TopicPartitions::default().with_topic_id(id.0).with_topic_name(name).with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
