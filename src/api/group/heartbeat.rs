//! Heartbeat, of the classic protocol. v3 has static members.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::caller;
use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=4;
pub const SHAPE: Shape =
    shape!(group_id: STRING, generation: I32, member_id: STRING, instance_id: STRING since 3);

pub async fn handle(call: &Call, request: HeartbeatRequest, read: Right) -> Reply {
    if let Err(code) = call.check(read, &request.group_id) {
        return call.refuse::<HeartbeatResponse>(code);
    }
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
    let result = async {
        let (shard, group_id) = call.named_group(&request.group_id)?;
        shard.run(move |shard, step| shard.heartbeat(step, &group_id, &caller)).await?
    };
    call.reply(HeartbeatResponse::default().with_error_code(result.await.code()))
}
