//! ConsumerGroupHeartbeat is the one request with which a member joins, stays in and leaves a group under the
//! consumer protocol (KIP-848). The response carries the member's assignment.
//!
//! From v1 on, the client picks its own member id, and may subscribe by a regular expression.

use std::time::Duration;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_response::*;
use kafka_protocol::protocol::StrBytes;

use super::member;
use crate::api::prelude::*;
use crate::group::{ConsumerHeartbeatParams, by_topic};
use crate::types::Id;

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(
    group_id: STRING,
    member_id: STRING,
    member_epoch: I32,
    instance_id: STRING,
    rack_id: STRING,
    rebalance_timeout_ms: I32,
    subscribed_topic_names: STRINGS,
    subscribed_topic_regex: STRING since 1,
    server_assignor: STRING,
    topic_partitions: [topic_id: UUID, partitions: I32S],
);

pub async fn handle(call: &Call, request: ConsumerGroupHeartbeatRequest) -> ResponseAction {
    let validation =
        check_fields(call, &request).map_err(|why| ApiError::new(ErrorCode::InvalidRequest, why));
    let result =
        call.context.consumer_group_heartbeat(&request.group_id, heartbeat(call, &request), validation).await;
    let response = ConsumerGroupHeartbeatResponse::default()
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

/// The heartbeat in plain values. The operation fills in the compiled regular expression, and the principal
/// whose ACLs limit what that matches.
fn heartbeat(call: &Call, request: &ConsumerGroupHeartbeatRequest) -> ConsumerHeartbeatParams {
    ConsumerHeartbeatParams {
        member: member(&request.member_id, &request.instance_id, request.member_epoch),
        client: call.context.client_info(),
        regex_principal: None,
        rack: owned(&request.rack_id),
        rebalance_timeout: u64::try_from(request.rebalance_timeout_ms).ok().map(Duration::from_millis),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        regex: owned(&request.subscribed_topic_regex),
        compiled_regex: None,
        assignor: owned(&request.server_assignor),
        owned_partitions: request.topic_partitions.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|index| (Id(topic.topic_id), *index)))
                .collect()
        }),
    }
}

/// Checks the rules that Kafka has for a heartbeat's fields. Member epoch 0 joins, -1 leaves, and -2 is a
/// static member that leaves for a while and keeps its assignment.
fn check_fields(call: &Call, request: &ConsumerGroupHeartbeatRequest) -> Result<(), &'static str> {
    let is_blank = |field: &Option<StrBytes>| field.as_ref().is_some_and(|field| field.trim().is_empty());
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    Err(match request.member_epoch {
        _ if request.group_id.trim().is_empty() => "The group id is empty.",
        epoch if request.member_id.trim().is_empty() && (call.version >= 1 || epoch > 0 || epoch == -1) => {
            "The member id is empty."
        }
        _ if is_blank(&request.instance_id) || is_blank(&request.rack_id) => {
            "An instance id or a rack may be null, but not empty."
        }
        0 if request.rebalance_timeout_ms < 0 => "A joining member must give its rebalance timeout.",
        0 if request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            "A joining member must own an empty list of partitions."
        }
        0 if !subscribes => "A joining member must give its topics or a pattern.",
        -2 if request.instance_id.is_none() => "Only a static member can pause.",
        ..-2 => "The member epoch is below -2.",
        _ => return Ok(()),
    })
}
