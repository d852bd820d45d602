//! StreamsGroupHeartbeat is the one request with which a thread of a Kafka Streams application joins, stays in and
//! leaves its group. The response carries the member's tasks.
//!
//! v1 adds the status for missing client tags.

use crate::api::prelude::*;
use crate::protocol::declared::streams::{
    StreamsGroupHeartbeatRequest, StreamsGroupHeartbeatResponse, Subtopology, TaskOffset,
};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = StreamsGroupHeartbeatRequest::SHAPE;

pub async fn handle(call: &Call, request: StreamsGroupHeartbeatRequest) -> ResponseAction {
    let validation = check_fields(&request).map_err(|why| ApiError::new(ErrorCode::InvalidRequest, why));
    let validation = validation.and_then(|()| check_changelogs(&request));
    match call.context.streams_group_heartbeat(request, validation).await {
        Ok(mut result) => {
            if call.version == 0 {
                result.drop_missing_tags_status();
            }
            call.reply(result.response)
        }
        failed => call.reply(StreamsGroupHeartbeatResponse {
            error_code: failed.code(),
            error_message: failed.message(),
            ..Default::default()
        }),
    }
}

fn subtopologies(request: &StreamsGroupHeartbeatRequest) -> impl Iterator<Item = &Subtopology> {
    request.topology.iter().flat_map(|topology| &topology.subtopologies)
}

/// Checks the rules that Kafka has for a heartbeat's fields. Member epoch 0 joins, -1 leaves, and -2 is a static
/// member that leaves for a while and keeps its tasks.
fn check_fields(request: &StreamsGroupHeartbeatRequest) -> Result<(), &'static str> {
    let is_blank = |field: &Option<String>| field.as_ref().is_some_and(|field| field.trim().is_empty());
    let tasks = [&request.active_tasks, &request.standby_tasks, &request.warmup_tasks];
    let repeats_task = |offsets: &Option<Vec<TaskOffset>>| {
        !duplicates(offsets.iter().flatten().map(|it| (&it.subtopology_id, it.partition))).is_empty()
    };
    Err(match request.member_epoch {
        _ if subtopologies(request).any(|it| !it.source_topic_regex.is_empty()) => {
            "A streams group cannot read topics by a pattern. Use group.protocol=classic."
        }
        _ if request.member_id.trim().is_empty() || request.group_id.trim().is_empty() => {
            "The member id or the group id is empty."
        }
        _ if is_blank(&request.instance_id) || is_blank(&request.rack_id) => {
            "An instance id or a rack may be null, but not empty."
        }
        0 if request.rebalance_timeout_ms == -1 => "A joining member must give its rebalance timeout.",
        0 if tasks.iter().any(|tasks| tasks.as_ref().is_none_or(|tasks| !tasks.is_empty())) => {
            "A joining member must own empty lists of tasks."
        }
        -2 if request.instance_id.is_none() => "Only a static member can pause.",
        ..-2 => "The member epoch is below -2.",
        _ if tasks.iter().any(|it| it.is_some() != tasks[0].is_some()) => {
            "Give the tasks of all three roles, or of none."
        }
        epoch if (epoch == 0) != request.topology.is_some() => {
            "A member gives its topology when it joins, and only then."
        }
        _ if repeats_task(&request.task_offsets) || repeats_task(&request.task_end_offsets) => {
            "A task has two offsets."
        }
        _ => return Ok(()),
    })
}

fn check_changelogs(request: &StreamsGroupHeartbeatRequest) -> Result<(), ApiError> {
    match subtopologies(request).flat_map(|it| &it.state_changelog_topics).find(|topic| topic.partitions != 0)
    {
        Some(topic) => {
            let why = format!(
                "The changelog topic {} gets a partition for each task, so it must give none.",
                topic.name
            );
            Err(ApiError::new(ErrorCode::StreamsInvalidTopology, why))
        }
        None => Ok(()),
    }
}
