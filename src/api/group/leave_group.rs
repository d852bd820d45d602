//! LeaveGroup. From v3 it removes several members, also by their instance ids.

use kafka_protocol::messages::LeaveGroupRequest;
use kafka_protocol::messages::leave_group_response::*;

use super::caller;
use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(
    group_id: STRING,
    member_id: STRING until 2,
    members: [member_id: STRING, instance_id: STRING, reason: STRING since 5] since 3,
);

pub async fn handle(call: &Call, request: LeaveGroupRequest, read: Right) -> Reply {
    if let Err(code) = call.check(read, &request.group_id) {
        return call.refuse::<LeaveGroupResponse>(code);
    }
    let leavers: Vec<_> = match call.version() {
        ..=2 => vec![caller(&request.member_id, &None, -1)],
        _ => request
            .members
            .iter()
            .map(|member| caller(&member.member_id, &member.group_instance_id, -1))
            .collect(),
    };
    let results = async {
        let (shard, group_id) = call.named_group(&request.group_id)?;
        shard.run(move |shard, step| shard.leave(step, &group_id, &leavers)).await
    };
    let response = LeaveGroupResponse::default();
    call.reply(match results.await {
        Err(code) => response.with_error_code(code.code()),
        Ok(results) if call.version() <= 2 => response.with_error_code(results[0].code()),
        Ok(results) => {
            let members = request.members.into_iter().zip(results).map(|(member, result)| {
                let answer = MemberResponse::default().with_error_code(result.code());
                answer.with_member_id(member.member_id).with_group_instance_id(member.group_instance_id)
            });
            response.with_members(members.collect())
        }
    })
}
