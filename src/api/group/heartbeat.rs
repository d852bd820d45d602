//! Heartbeat renews the session of a classic group's member, and tells the member when a rebalance has begun.
//!
//! v3 adds static members (KIP-345).

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::member;
use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=4;
pub const SHAPE: Shape =
    shape!(group_id: STRING, generation: I32, member_id: STRING, instance_id: STRING since 3);

pub async fn handle(call: &Call, request: HeartbeatRequest) -> ResponseAction {
    let member = member(&request.member_id, &request.group_instance_id, request.generation_id);
    let result = call.context.classic_heartbeat(&request.group_id, member).await;
    call.reply(HeartbeatResponse::default().with_error_code(result.code()))
}
