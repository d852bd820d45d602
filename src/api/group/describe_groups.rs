//! DescribeGroups, for classic groups. Before v6, any other is "Dead" without an error.

use kafka_protocol::messages::DescribeGroupsRequest;
use kafka_protocol::messages::describe_groups_response::*;

use crate::api::prelude::*;
use crate::group::ClassicDescription;

pub const VERSIONS: Versions = 0..=6;
pub const SHAPE: Shape = shape!(groups: STRINGS, include_authorized_operations: BOOL since 3);

pub async fn handle(call: &Call, mut request: DescribeGroupsRequest, see: Right) -> Reply {
    keep_first(&mut request.groups, Clone::clone);
    let groups = ask_each(request.groups, |name| async move {
        let found = async {
            call.check(see, &name)?;
            let (shard, group_id) = call.group(&name)?;
            shard.run(move |shard, _| shard.describe_classic(&group_id)).await
        };
        let dead = DescribedGroup::default().with_group_state("Dead".into());
        let group = match found.await {
            Ok(Some(description)) => describe(description),
            Ok(None) if call.version() < 6 => dead,
            Ok(None) => dead
                .with_error_code(ErrorCode::GroupIdNotFound.code())
                .with_error_message(Some("No classic group has this id.".into())),
            Err(code) => DescribedGroup::default().with_error_code(code.code()),
        };
        let operations =
            call.operations_if(request.include_authorized_operations && group.error_code == 0, see.0, &name);
        group.with_group_id(name).with_authorized_operations(operations)
    });
    call.reply(DescribeGroupsResponse::default().with_groups(groups.await))
}

fn describe(group: ClassicDescription) -> DescribedGroup {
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
}
