//! ListOffsets finds a partition's earliest or latest offset, or the first offset at or after a timestamp.
//!
//! v2 adds the isolation level, v4 leader epochs, and v5 the error OFFSET_NOT_AVAILABLE. v7, v8, v9 and v11
//! each add a negative timestamp that stands for a special offset.

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_response::*;

use crate::api::prelude::*;
use crate::broker::operations::OffsetQuery;
use crate::types::{Isolation, LeaderEpoch, TopicName};

pub const VERSIONS: Versions = 1..=11;
pub const SHAPE: Shape = shape!(
    replica_id: I32,
    isolation_level: I8 since 2,
    topics: [name: STRING, partitions: [index: I32, current_leader_epoch: I32 since 4, timestamp: I64]],
    timeout_ms: I32 since 10,
);

/// The replica id of a tool that inspects any replica, and sees its whole log.
const DEBUGGING_REPLICA_ID: i32 = -2;

pub async fn handle(call: &Call, request: ListOffsetsRequest) -> ResponseAction {
    let Some(isolation) = Isolation::from_wire(request.isolation_level) else {
        return ResponseAction::Close("a ListOffsets has an unknown isolation level".into());
    };
    let isolation = if request.replica_id.0 == DEBUGGING_REPLICA_ID { Isolation::Replica } else { isolation };
    let repeated = duplicates(request.topics.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|partition| (TopicName::truncate_if_too_long(&topic.name), partition.partition_index))
    }));
    let mut allowed = Vec::new();
    let mut forbidden = Vec::new();
    for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        let offsets = call.context.topic_offsets(&topic.name);
        let mut partitions = Vec::new();
        for requested in &topic.partitions {
            let index = requested.partition_index;
            let found = match (&offsets, offset_spec(requested.timestamp, call.version)) {
                (Err(code), _) => Err(*code),
                _ if repeated.contains(&(TopicName::truncate_if_too_long(&topic.name), index)) => {
                    Err(ErrorCode::InvalidRequest)
                }
                (_, None) => Err(ErrorCode::UnsupportedVersion),
                (Ok(offsets), Some(spec)) => {
                    offsets.find(index, spec, LeaderEpoch(requested.current_leader_epoch), isolation).await
                }
            };
            let found = found.map_err(|code| match code {
                ErrorCode::OffsetNotAvailable if call.version < 5 => ErrorCode::LeaderNotAvailable,
                code => code,
            });
            let mut partition = ListOffsetsPartitionResponse::default()
                .with_partition_index(index)
                .with_error_code(found.code());
            if let Ok(Some(found)) = found {
                partition.offset = found.offset.0;
                partition.timestamp = found.timestamp;
                partition.leader_epoch = if call.version >= 4 { found.leader_epoch.0 } else { -1 };
            }
            partitions.push(partition);
        }
        keep_first(&mut partitions, |partition| partition.partition_index);
        let response =
            ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions);
        if offsets.is_ok() { allowed.push(response) } else { forbidden.push(response) }
    }
    // Kafka lists the topics that the principal may not describe last.
    allowed.append(&mut forbidden);
    call.reply(ListOffsetsResponse::default().with_topics(allowed))
}

/// Negative timestamps stand for special offsets. Returns `None` for one that this version of the request
/// does not have.
fn offset_spec(timestamp: i64, version: i16) -> Option<OffsetQuery> {
    match timestamp {
        0.. => Some(OffsetQuery::Timestamp(timestamp)),
        -1 => Some(OffsetQuery::Latest),
        -2 => Some(OffsetQuery::Earliest),
        -3 if version >= 7 => Some(OffsetQuery::MaxTimestamp),
        // This is the earliest offset on the local disk, which without tiered storage is the log start
        // offset.
        -4 if version >= 8 => Some(OffsetQuery::Earliest),
        -5 if version >= 9 => Some(OffsetQuery::LatestTiered),
        // This is the earliest offset that waits for its upload. Without tiered storage there is none.
        -6 if version >= 11 => Some(OffsetQuery::LatestTiered),
        _ => None,
    }
}
