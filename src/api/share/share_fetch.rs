//! ShareFetch acquires records for a member of a share group, and may carry its acknowledgements of earlier ones.
//!
//! v2 adds the renewal of locks (KIP-1222), and a strict limit on the number of records (KIP-1206).

use super::is_valid_member_id;
use super::session::{acknowledgements, by_topic, current_leader, leader_endpoints};
use crate::api::prelude::*;
use crate::broker::operations::{ShareFetchQuery, SharePartitionOutcome, ShareRequest};
use crate::broker::{FetchedRecords, ShareFetchLimits};
use crate::protocol::declared::share::{
    AcquiredRecords, FetchedPartition, FetchedTopic, ShareFetchRequest, ShareFetchResponse,
};
use crate::protocol::declared::{Declared, Records};
use crate::share::AcquireMode;

pub const VERSIONS: Versions = 1..=2;
pub const SHAPE: Shape = ShareFetchRequest::SHAPE;

pub async fn handle(call: &Call, request: ShareFetchRequest) -> ResponseAction {
    let Some(group_id) = &request.group_id else {
        return call.reply_error::<ShareFetchResponse>(ErrorCode::InvalidRequest);
    };
    let share_request = ShareRequest {
        group_id,
        member_id: request.member_id.as_deref().unwrap_or_default(),
        session_epoch: request.share_session_epoch,
        validation: if is_valid(&request) { Ok(()) } else { Err(ErrorCode::InvalidRequest) },
        fetch: Some(query(&request)),
    };
    let outcome = match call
        .context
        .share_fetch(share_request, acknowledgements(&request.topics, request.is_renew_ack))
        .await
    {
        Ok(outcome) => outcome,
        Err(code) => return call.reply_error::<ShareFetchResponse>(code),
    };
    let node_endpoints = leader_endpoints(call, &outcome.partitions);
    let topics = by_topic(outcome.partitions, partition_response).into_iter();
    let response = ShareFetchResponse {
        throttle_time_ms: call.context.throttle_time_ms(),
        acquisition_lock_timeout_ms: outcome.lock_duration.as_millis() as i32,
        responses: topics.map(|(topic_id, partitions)| FetchedTopic { topic_id, partitions }).collect(),
        node_endpoints,
        ..Default::default()
    };
    call.count_errors(&response);
    ResponseAction::Ready(response.to_response(call.correlation_id, call.version))
}

/// A request that opens a session has nothing to acknowledge, and one that renews locks must fetch nothing.
fn is_valid(request: &ShareFetchRequest) -> bool {
    let mut partitions = request.topics.iter().flat_map(|topic| &topic.partitions);
    let wants_records =
        [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records] != [0; 4];
    request.member_id.as_deref().is_some_and(is_valid_member_id)
        && (0..=1).contains(&request.share_acquire_mode)
        && !(request.is_renew_ack && wants_records)
        && (request.share_session_epoch != 0 || partitions.all(|it| it.acknowledgement_batches.is_empty()))
}

fn query(request: &ShareFetchRequest) -> ShareFetchQuery {
    let added = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it.partition_index)));
    let forgotten = request
        .forgotten_topics_data
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)));
    let limits = ShareFetchLimits {
        max_wait: timeout(request.max_wait_ms),
        min_bytes: request.min_bytes.max(0) as usize,
        max_bytes: request.max_bytes.max(0) as usize,
        max_records: request.max_records.into(),
        mode: if request.share_acquire_mode == 1 {
            AcquireMode::RecordLimit
        } else {
            AcquireMode::BatchOptimized
        },
    };
    ShareFetchQuery { added: added.collect(), forgotten: forgotten.collect(), limits }
}

fn partition_response(partition_index: i32, outcome: SharePartitionOutcome) -> FetchedPartition {
    let current_leader = current_leader(&outcome);
    let error_code = outcome.fetched.code();
    let FetchedRecords { batches, acquired } = outcome.fetched.unwrap_or_default();
    let acquired = acquired.into_iter().map(|range| AcquiredRecords {
        first_offset: range.offsets.start,
        last_offset: range.offsets.end - 1,
        delivery_count: range.delivery_count.into(),
    });
    FetchedPartition {
        partition_index,
        error_code,
        error_message: None,
        acknowledge_error_code: outcome.acknowledged.code(),
        acknowledge_error_message: outcome.acknowledged.message(),
        current_leader,
        records: Records { in_files: batches, ..Default::default() },
        acquired_records: acquired.collect(),
    }
}
