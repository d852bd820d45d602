//! ShareGroupDescribe returns the state, members and assignments of share groups.
//!
//! A tagged field of ours asks for the group's last rebalance.

use kafka_protocol::messages::ShareGroupDescribeRequest;
use kafka_protocol::messages::share_group_describe_response::*;

use crate::api::prelude::*;
use crate::broker::operations::DescribedShareGroup;
use crate::broker::query_each;
use crate::group::{LAST_REBALANCE_TAG, by_topic};
use crate::metadata::ResourceType;
use crate::protocol::Wire;

pub const VERSIONS: Versions = 1..=1;
pub const SHAPE: Shape = shape!(groups: STRINGS, include_authorized_operations: BOOL);

pub async fn handle(call: &Call, mut request: ShareGroupDescribeRequest) -> ResponseAction {
    keep_first(&mut request.group_ids, Clone::clone);
    let wants_rebalance = request.unknown_tagged_fields.contains_key(&LAST_REBALANCE_TAG);
    let groups = query_each(request.group_ids, |group_id| async move {
        let found = call.context.describe_share_group(&group_id).await;
        let is_requested = request.include_authorized_operations && found.is_ok();
        let operations = call.authorized_operations(is_requested, ResourceType::Group, &group_id);
        let failed =
            DescribedGroup::default().with_error_code(found.code()).with_error_message(found.message());
        let group = found.map_or(failed, |found| describe(found, wants_rebalance));
        group.with_group_id(group_id).with_authorized_operations(operations)
    });
    call.reply(ShareGroupDescribeResponse::default().with_groups(groups.await))
}

fn describe(
    DescribedShareGroup { group, topic_names }: DescribedShareGroup,
    wants_rebalance: bool,
) -> DescribedGroup {
    let rebalance = group.last_rebalance.filter(|_| wants_rebalance);
    let members = group.members.into_iter().map(|member| {
        let topics = by_topic(&member.assigned).filter_map(|(id, indexes)| {
            let name = text(topic_names.get(&id)?);
            Some(
                TopicPartitions::default().with_topic_id(id.0).with_topic_name(name).with_partitions(indexes),
            )
        });
        Member::default()
            .with_member_id(member.id.into())
            .with_rack_id(member.rack.map(Into::into))
            .with_member_epoch(member.member_epoch)
            .with_client_id(member.client.id.into())
            .with_client_host(member.client.host.into())
            .with_subscribed_topic_names(member.topics.iter().map(|name| text(name)).collect())
            .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_group_epoch(group.group_epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name("simple".into())
        .with_members(members.collect())
        .with_unknown_tagged_fields(
            rebalance.iter().map(|it| (LAST_REBALANCE_TAG, it.to_wire().into())).collect(),
        )
}
