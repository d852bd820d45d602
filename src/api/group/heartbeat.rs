//! Heartbeat, of the classic protocol. v3 has static members.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::member;
use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=4;
pub const SHAPE: Shape =
    shape!(group_id: STRING, generation: I32, member_id: STRING, instance_id: STRING since 3);

pub async fn handle(call: &Call, request: HeartbeatRequest) -> Reply {
    let member = member(&request.member_id, &request.group_instance_id, request.generation_id);
    let result = call.context.classic_heartbeat(&request.group_id, member).await;
    call.reply(HeartbeatResponse::default().with_error_code(result.code()))
}
