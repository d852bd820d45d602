//! JoinGroup enters a member into a classic group's rebalance, and responds once all members have joined.
//!
//! v1 adds the rebalance timeout. From v4 on, a new member is first given its member id, and must join again
//! with it (KIP-394). v5 adds static members (KIP-345). From v7 on, the protocol name is null after an error.
//! v9 can tell the group's leader to skip the assignment.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupRequest;
use kafka_protocol::messages::join_group_response::*;

use crate::api::prelude::*;
use crate::group::{JoinGroupParams, MAX_PROTOCOLS, client_reason};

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

pub async fn handle(call: &Call, request: JoinGroupRequest) -> ResponseAction {
    let joined = call.context.join_group(&request.group_id, join(call, &request)).await;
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
            .with_protocol_name(joined.protocol.or((call.version < 7).then(String::new)).map(Into::into))
            .with_leader(joined.leader.into())
            .with_skip_assignment(joined.skip_assignment)
            .with_member_id(joined.member_id.into())
            .with_members(members.collect()),
    )
}

fn join(call: &Call, request: &JoinGroupRequest) -> JoinGroupParams {
    // A negative session timeout becomes one that is above any limit, so that the operation refuses it.
    let session_timeout =
        u64::try_from(request.session_timeout_ms).map_or(Duration::MAX, Duration::from_millis);
    JoinGroupParams {
        member_id: request.member_id.to_string(),
        instance_id: owned(&request.group_instance_id),
        client: call.context.client_info(),
        session_timeout,
        rebalance_timeout: u64::try_from(request.rebalance_timeout_ms)
            .map_or(session_timeout, Duration::from_millis),
        protocol_type: request.protocol_type.to_string(),
        protocols: request
            .protocols
            .iter()
            // One protocol too many is enough for the operation to refuse the request, so no more are copied.
            .take(MAX_PROTOCOLS + 1)
            .map(|protocol| (protocol.name.to_string(), Bytes::copy_from_slice(&protocol.metadata)))
            .collect(),
        requires_known_member_id: call.version >= 4,
        can_skip_assignment: call.version >= 9,
        reason: client_reason(request.reason.as_deref()),
    }
}
