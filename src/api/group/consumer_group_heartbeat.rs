//! ConsumerGroupHeartbeat (KIP-848). From v1 the client picks its member id, and may subscribe by pattern.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_response::*;
use kafka_protocol::protocol::StrBytes;

use super::caller;
use crate::api::prelude::*;
use crate::group::{Beat, Heartbeat, by_topic};
use crate::metadata::Feature;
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

pub async fn handle(call: &Call, request: ConsumerGroupHeartbeatRequest, read: Right, see: Right) -> Reply {
    let beat = beat(call, &request, read, see).await;
    let response = ConsumerGroupHeartbeatResponse::default()
        .with_error_code(beat.code())
        .with_error_message(beat.message());
    let Ok(beat) = beat else { return call.reply(response) };
    let assignment = beat.assignment.map(|partitions| {
        let topics = by_topic(&partitions)
            .map(|(id, indexes)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    call.reply(
        response
            .with_member_id(Some(beat.member_id.into()))
            .with_member_epoch(beat.epoch)
            .with_heartbeat_interval_ms(beat.interval.as_millis() as i32)
            .with_assignment(assignment),
    )
}

async fn beat(
    call: &Call,
    request: &ConsumerGroupHeartbeatRequest,
    read: Right,
    see: Right,
) -> Result<Beat, Refusal> {
    if call.replicas.view().image.level(Feature::GROUP) == 0 {
        return Err(Refusal::new(
            ErrorCode::UnsupportedVersion,
            "The consumer protocol needs the feature group.version at level 1.",
        ));
    }
    call.check(read, &request.group_id)?;
    request.subscribed_topic_names.iter().flatten().try_for_each(|topic| call.check(see, topic))?;
    check_fields(call, request).map_err(|why| Refusal::new(ErrorCode::InvalidRequest, why))?;
    let assignors = &call.config.broker.assignors;
    if request.server_assignor.as_ref().is_some_and(|wanted| !assignors.iter().any(|name| **name == **wanted))
    {
        return Err(Refusal::new(
            ErrorCode::UnsupportedAssignor,
            format!("The assignors are {}.", assignors.join(" and ")),
        ));
    }
    let compiled = match request.subscribed_topic_regex.as_deref().filter(|pattern| !pattern.is_empty()) {
        Some(pattern) => Some(call.compile_pattern(pattern).await.map(Arc::new)),
        None => None,
    };
    let compiled = compiled
        .transpose()
        .map_err(|why| Refusal::new(ErrorCode::InvalidRegularExpression, why.to_string()))?;
    let heartbeat = Heartbeat {
        caller: caller(&request.member_id, &request.instance_id, request.member_epoch),
        client: call.client_info(),
        viewer: call.config.broker.authorizer.as_ref().map(|_| (call.subject().clone(), see)),
        rack: owned(&request.rack_id),
        rebalance_timeout: u64::try_from(request.rebalance_timeout_ms).ok().map(Duration::from_millis),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: owned(&request.subscribed_topic_regex),
        compiled,
        assignor: owned(&request.server_assignor),
        owned: request.topic_partitions.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(|index| (Id(topic.topic_id), *index)))
                .collect()
        }),
    };
    let (shard, group_id) = call.group(&request.group_id)?;
    shard.run(move |shard, step| shard.consumer_heartbeat(step, &group_id, heartbeat)).await?
}

fn check_fields(call: &Call, request: &ConsumerGroupHeartbeatRequest) -> Result<(), &'static str> {
    let is_blank = |field: &Option<StrBytes>| field.as_ref().is_some_and(|field| field.trim().is_empty());
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    Err(match request.member_epoch {
        _ if request.group_id.trim().is_empty() => "The group id is empty.",
        epoch if request.member_id.trim().is_empty() && (call.version() >= 1 || epoch > 0 || epoch == -1) => {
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
