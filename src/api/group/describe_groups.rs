//! DescribeGroups returns the state, members and assignments of classic groups. Any other group is described
//! as "Dead".
//!
//! v3 adds the authorized operations. From v6 on, a group that is described as "Dead" also gets
//! GROUP_ID_NOT_FOUND. From v5 on, a tagged field of ours asks for the group's last rebalance.

use kafka_protocol::messages::DescribeGroupsRequest;
use kafka_protocol::messages::describe_groups_response::*;

use crate::api::prelude::*;
use crate::broker::query_each;
use crate::group::{ClassicGroupDescription, LAST_REBALANCE_TAG};
use crate::metadata::ResourceType;
use crate::protocol::Wire;

pub const VERSIONS: Versions = 0..=6;
pub const SHAPE: Shape = shape!(groups: STRINGS, include_authorized_operations: BOOL since 3);

pub async fn handle(call: &Call, mut request: DescribeGroupsRequest) -> ResponseAction {
    keep_first(&mut request.groups, Clone::clone);
    let wants_rebalance = request.unknown_tagged_fields.contains_key(&LAST_REBALANCE_TAG);
    let groups = query_each(request.groups, |group_id| async move {
        let dead = DescribedGroup::default().with_group_state("Dead".into());
        let group = match call.context.describe_classic_group(&group_id).await {
            Ok(Some(description)) => describe(description, wants_rebalance),
            Ok(None) if call.version < 6 => dead,
            Ok(None) => dead
                .with_error_code(ErrorCode::GroupIdNotFound.code())
                .with_error_message(Some("No classic group has this id.".into())),
            Err(code) => DescribedGroup::default().with_error_code(code.code()),
        };
        let is_requested = request.include_authorized_operations && group.error_code == 0;
        let operations = call.authorized_operations(is_requested, ResourceType::Group, &group_id);
        group.with_group_id(group_id).with_authorized_operations(operations)
    });
    call.reply(DescribeGroupsResponse::default().with_groups(groups.await))
}

fn describe(group: ClassicGroupDescription, wants_rebalance: bool) -> DescribedGroup {
    let rebalance = group.last_rebalance.filter(|_| wants_rebalance);
    let tagged_fields = rebalance.map(|it| (LAST_REBALANCE_TAG, bytes::Bytes::from(it.to_wire())));
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_client_id(member.client.id.into())
            .with_client_host(member.client.host.into())
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.into())
        .with_protocol_type(group.protocol_type.into())
        .with_protocol_data(group.protocol.into())
        .with_members(members.collect())
        .with_unknown_tagged_fields(tagged_fields.into_iter().collect())
}
