//! ShareGroupHeartbeat is the one request with which a member joins, stays in and leaves a share group. The response
//! carries the member's partitions.

use kafka_protocol::messages::ShareGroupHeartbeatRequest;
use kafka_protocol::messages::share_group_heartbeat_response::*;

use super::is_valid_member_id;
use crate::api::prelude::*;
use crate::group::{ShareHeartbeatParams, by_topic};

pub const VERSIONS: Versions = 1..=1;
pub const SHAPE: Shape = shape!(group_id: STRING, member_id: STRING, member_epoch: I32, rack_id: STRING, subscribed_topic_names: STRINGS);

pub async fn handle(call: &Call, request: ShareGroupHeartbeatRequest) -> ResponseAction {
    let validation = check_fields(&request).map_err(|why| ApiError::new(ErrorCode::InvalidRequest, why));
    let heartbeat = ShareHeartbeatParams {
        member_id: request.member_id.to_string(),
        member_epoch: request.member_epoch,
        client: call.context.client_info(),
        rack: owned(&request.rack_id),
        topics: request
            .subscribed_topic_names
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
    };
    let result = call.context.share_group_heartbeat(&request.group_id, heartbeat, validation).await;
    let response = ShareGroupHeartbeatResponse::default()
        .with_error_code(result.code())
        .with_error_message(result.message());
    let Ok(result) = result else { return call.reply(response) };
    let assignment = result.assignment.map(|partitions| {
        let topics = by_topic(&partitions)
            .map(|(id, indexes)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    call.reply(
        response
            .with_member_id(Some(result.member_id.into()))
            .with_member_epoch(result.member_epoch)
            .with_heartbeat_interval_ms(result.heartbeat_interval.as_millis() as i32)
            .with_assignment(assignment),
    )
}

fn check_fields(request: &ShareGroupHeartbeatRequest) -> Result<(), &'static str> {
    Err(match request.member_epoch {
        _ if !is_valid_member_id(&request.member_id) || request.member_id.trim().is_empty() => {
            "The member id must have 1 to 36 characters."
        }
        _ if request.group_id.trim().is_empty() => "The group id is empty.",
        _ if request.rack_id.as_ref().is_some_and(|rack| rack.trim().is_empty()) => {
            "A rack may be null, but not empty."
        }
        0 if request.subscribed_topic_names.as_ref().is_none_or(Vec::is_empty) => {
            "A joining member must give its topics."
        }
        ..=-2 => "The member epoch is below -1.",
        _ => return Ok(()),
    })
}
