//! SyncGroup ends a classic group's rebalance: the group's leader sends all assignments, and each member gets
//! its own.
//!
//! v3 adds static members (KIP-345). v5 must name the protocol type and the protocol.

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::member;
use crate::api::prelude::*;
use crate::group::SyncGroupParams;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(
    group_id: STRING,
    generation: I32,
    member_id: STRING,
    instance_id: STRING since 3,
    protocol_type: STRING since 5,
    protocol_name: STRING since 5,
    assignments: [member_id: STRING, assignment: BYTES],
);

pub async fn handle(call: &Call, request: SyncGroupRequest) -> ResponseAction {
    let sync = sync_request(&request, call.version);
    // The wait for the leader can be long, so the request's frame is freed first.
    let group_id = request.group_id.to_string();
    drop(request);
    let synced = call.context.sync_group(&group_id, sync).await;
    let response = SyncGroupResponse::default().with_error_code(synced.code());
    let synced = synced.unwrap_or_default();
    call.reply(
        response
            .with_protocol_type(synced.protocol_type.map(Into::into))
            .with_protocol_name(synced.protocol.map(Into::into))
            .with_assignment(synced.assignment),
    )
}

fn sync_request(request: &SyncGroupRequest, version: i16) -> Result<SyncGroupParams, ErrorCode> {
    if version >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ErrorCode::InconsistentGroupProtocol);
    }
    Ok(SyncGroupParams {
        member: member(&request.member_id, &request.group_instance_id, request.generation_id),
        protocol_type: owned(&request.protocol_type),
        protocol: owned(&request.protocol_name),
        assignments: request
            .assignments
            .iter()
            .map(|member| (member.member_id.to_string(), Bytes::copy_from_slice(&member.assignment)))
            .collect(),
    })
}
