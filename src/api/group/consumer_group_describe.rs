//! ConsumerGroupDescribe. v1 tells which protocol each member speaks.

use kafka_protocol::messages::ConsumerGroupDescribeRequest;
use kafka_protocol::messages::consumer_group_describe_response::*;

use crate::api::prelude::*;
use crate::group::{ConsumerDescription, Partitions, by_topic};
use crate::metadata::{Feature, Image};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(groups: STRINGS, include_authorized_operations: BOOL);

pub async fn handle(
    call: &Call,
    mut request: ConsumerGroupDescribeRequest,
    see_group: Right,
    see_topic: Right,
) -> Reply {
    keep_first(&mut request.group_ids, Clone::clone);
    let image = &call.replicas.view().image.clone();
    let groups = ask_each(request.group_ids, |name| async move {
        let found = async {
            if image.level(Feature::GROUP) == 0 {
                return Err(ErrorCode::UnsupportedVersion);
            }
            call.check(see_group, &name)?;
            let (shard, group_id) = call.named_group(&name)?;
            let group = shard
                .run(move |shard, _| shard.describe_consumer(&group_id))
                .await?
                .ok_or(ErrorCode::GroupIdNotFound)?;
            let assigned = group
                .members
                .iter()
                .flat_map(|member| by_topic(&member.assigned).chain(by_topic(&member.target)));
            assigned
                .filter_map(|(id, _)| image.topic_by_id(id))
                .try_for_each(|topic| call.check(see_topic, &topic.name))?;
            Ok(group)
        };
        let found = found.await;
        let operations =
            call.operations_if(request.include_authorized_operations && found.is_ok(), see_group.0, &name);
        let (code, message) = (found.code(), found.message());
        let group = found.map(|group| describe(group, image)).unwrap_or_default();
        group
            .with_group_id(name)
            .with_error_code(code)
            .with_error_message(message)
            .with_authorized_operations(operations)
    });
    call.reply(ConsumerGroupDescribeResponse::default().with_groups(groups.await))
}

fn describe(group: ConsumerDescription, image: &Image) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        let subscription = member.subscription;
        Member::default()
            .with_member_id(member.id.into())
            .with_instance_id(subscription.instance_id.map(Into::into))
            .with_rack_id(subscription.rack.map(Into::into))
            .with_member_epoch(member.epoch)
            .with_client_id(subscription.client.id.into())
            .with_client_host(subscription.client.host.into())
            .with_subscribed_topic_names(subscription.topics.iter().map(|name| text(name)).collect())
            .with_subscribed_topic_regex(Some(subscription.pattern.into()))
            .with_assignment(assignment(&member.assigned, image))
            .with_target_assignment(assignment(&member.target, image))
            .with_member_type(subscription.classic.is_none().into())
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(group.assignor.into())
        .with_members(members.collect())
}

fn assignment(partitions: &Partitions, image: &Image) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(id, indexes)| {
        let name = text(&image.topic_by_id(id)?.name);
        Some(TopicPartitions::default().with_topic_id(id.0).with_topic_name(name).with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
