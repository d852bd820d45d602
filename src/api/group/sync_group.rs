//! SyncGroup. v3 has static members, and v5 must name the protocol.

use bytes::Bytes;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::caller;
use crate::api::prelude::*;
use crate::group::{SyncRequest, SyncResult};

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

pub async fn handle(call: &Call, request: SyncGroupRequest, read: Right) -> Reply {
    if let Err(code) = call.check(read, &request.group_id) {
        return call.refuse::<SyncGroupResponse>(code);
    }
    let synced = call.unless_hurried(sync(call, request)).await;
    let response = SyncGroupResponse::default().with_error_code(synced.code());
    let synced = synced.unwrap_or_default();
    call.reply(
        response
            .with_protocol_type(synced.protocol_type.map(Into::into))
            .with_protocol_name(synced.protocol.map(Into::into))
            .with_assignment(synced.assignment),
    )
}

async fn sync(call: &Call, request: SyncGroupRequest) -> SyncResult {
    if call.version() >= 5 && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ErrorCode::InconsistentGroupProtocol);
    }
    let (shard, group_id) = call.named_group(&request.group_id)?;
    let sync = SyncRequest {
        caller: caller(&request.member_id, &request.group_instance_id, request.generation_id),
        protocol_type: owned(&request.protocol_type),
        protocol: owned(&request.protocol_name),
        assignments: request
            .assignments
            .iter()
            .map(|it| (it.member_id.to_string(), Bytes::copy_from_slice(&it.assignment)))
            .collect(),
    };
    shard.ask(move |shard, step, responder| shard.sync(step, &group_id, sync, responder)).await?
}
