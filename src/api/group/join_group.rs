//! JoinGroup. v1 adds the rebalance timeout; v4 hands out the member id first; v5 has static members;
//! v7 has a null protocol in errors; v9 can skip the assignment.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupRequest;
use kafka_protocol::messages::join_group_response::*;

use crate::api::prelude::*;
use crate::group::{Join, Joined, MAX_PROTOCOLS};

pub const VERSIONS: Versions = 0..=9;
pub const SHAPE: Shape = shape!(
    group_id: STRING,
    session_timeout_ms: I32,
    rebalance_timeout_ms: I32 since 1,
    member_id: STRING,
    instance_id: STRING since 5,
    protocol_type: STRING,
    protocols: [name: STRING, metadata: BYTES],
    reason: STRING since 8,
);

pub async fn handle(call: &Call, request: JoinGroupRequest, read: Right) -> Reply {
    let joined = match call.check(read, &request.group_id) {
        Ok(()) => call
            .unless_hurried(join(call, &request))
            .await
            .unwrap_or_else(|code| Joined::refused(code, &request.member_id)),
        Err(code) => Joined::refused(code, ""),
    };
    let members = joined.members.into_iter().map(|(id, instance_id, metadata)| {
        JoinGroupResponseMember::default()
            .with_member_id(id.into())
            .with_group_instance_id(instance_id.map(Into::into))
            .with_metadata(metadata)
    });
    call.reply(
        JoinGroupResponse::default()
            .with_error_code(joined.error.map_or(0, |code| code.code()))
            .with_generation_id(joined.generation)
            .with_protocol_type(joined.protocol_type.map(Into::into))
            .with_protocol_name(joined.protocol.or((call.version() < 7).then(String::new)).map(Into::into))
            .with_leader(joined.leader.into())
            .with_skip_assignment(joined.skip_assignment)
            .with_member_id(joined.member_id.into())
            .with_members(members.collect()),
    )
}

async fn join(call: &Call, request: &JoinGroupRequest) -> Result<Joined, ErrorCode> {
    let (shard, group_id) = call.named_group(&request.group_id)?;
    let config = &call.config.broker;
    let session_timeout = u64::try_from(request.session_timeout_ms).ok().map(Duration::from_millis);
    let session_timeout = session_timeout
        .filter(|timeout| (config.min_session_timeout..=config.max_session_timeout).contains(timeout))
        .ok_or(ErrorCode::InvalidSessionTimeout)?;
    if request.protocols.len() > MAX_PROTOCOLS {
        return Err(ErrorCode::InconsistentGroupProtocol);
    }
    let join = Join {
        member_id: request.member_id.to_string(),
        instance_id: owned(&request.group_instance_id),
        client: call.client_info(),
        session_timeout,
        rebalance_timeout: u64::try_from(request.rebalance_timeout_ms)
            .map_or(session_timeout, Duration::from_millis),
        protocol_type: request.protocol_type.to_string(),
        protocols: request
            .protocols
            .iter()
            .map(|it| (it.name.to_string(), Bytes::copy_from_slice(&it.metadata)))
            .collect(),
        expects_member_id: call.version() >= 4,
        can_skip_assignment: call.version() >= 9,
    };
    shard.ask(move |shard, step, responder| shard.join(step, &group_id, join, responder)).await
}
