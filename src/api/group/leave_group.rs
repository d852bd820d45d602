//! LeaveGroup removes a member from a group, without waiting for its session to time out.
//!
//! From v3 on it removes several members at once, and can name them by their instance ids.

use kafka_protocol::messages::LeaveGroupRequest;
use kafka_protocol::messages::leave_group_response::*;

use super::member;
use crate::api::prelude::*;
use crate::group::client_reason;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(
    group_id: STRING,
    member_id: STRING until 2,
    members: [member_id: STRING, instance_id: STRING, reason: STRING since 5] since 3,
);

pub async fn handle(call: &Call, request: LeaveGroupRequest) -> ResponseAction {
    let members: Vec<_> = match call.version {
        ..=2 => vec![member(&request.member_id, &None, -1)],
        _ => request
            .members
            .iter()
            .map(|leaving| member(&leaving.member_id, &leaving.group_instance_id, -1))
            .collect(),
    };
    let reason = client_reason(request.members.last().and_then(|leaving| leaving.reason.as_deref()));
    let results = call.context.leave_group(&request.group_id, members, reason).await;
    let response = LeaveGroupResponse::default();
    call.reply(match results {
        Err(code) => response.with_error_code(code.code()),
        Ok(results) if call.version <= 2 => response.with_error_code(results[0].code()),
        Ok(results) => {
            let members = request.members.into_iter().zip(results).map(|(member, result)| {
                MemberResponse::default()
                    .with_error_code(result.code())
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
            });
            response.with_members(members.collect())
        }
    })
}
