//! ListOffsets. v2 has isolation; v4 leader epochs; v5 knows OFFSET_NOT_AVAILABLE; v7, v8 and v9 each add a special timestamp.

use std::sync::Arc;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::*;

use crate::api::prelude::*;
use crate::replication::{Partition, log_error_code};
use crate::storage::Found;
use crate::types::{Isolation, LeaderEpoch, TopicName};

pub const VERSIONS: Versions = 1..=10;
pub const SHAPE: Shape = shape!(
    replica_id: I32,
    isolation_level: I8 since 2,
    topics: [name: STRING, partitions: [index: I32, current_leader_epoch: I32 since 4, timestamp: I64]],
    timeout_ms: I32 since 10,
);

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const NEWEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

pub async fn handle(call: &Call, request: ListOffsetsRequest, describe: Right) -> Reply {
    let Some(isolation) = Isolation::from_wire(request.isolation_level) else {
        return Reply::Close("a ListOffsets has an unknown isolation level".into());
    };
    let names = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| (TopicName::clip(&topic.name), asked.partition_index))
    });
    let (repeated, view, mut topics) = (repeated(names), call.replicas.view(), Vec::new());
    for topic in request.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
        let (allowed, mut answers) = (call.check(describe, &topic.name), Vec::new());
        for asked in &topic.partitions {
            let found = match view.partition(&topic.name, asked.partition_index) {
                _ if let Err(code) = allowed => Err(code),
                _ if repeated.contains(&(TopicName::clip(&topic.name), asked.partition_index)) => {
                    Err(ErrorCode::InvalidRequest)
                }
                _ if call.version() < first_version_with(asked.timestamp) => {
                    Err(ErrorCode::UnsupportedVersion)
                }
                Ok(partition) => {
                    look_up(call, partition, asked, isolation).await.map_err(|code| match code {
                        ErrorCode::OffsetNotAvailable if call.version() < 5 => ErrorCode::LeaderNotAvailable,
                        code => code,
                    })
                }
                Err(code) => Err(code),
            };
            let mut answer = ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(found.code());
            if let Ok(Some(found)) = found {
                (answer.offset, answer.timestamp) = (found.offset.0, found.timestamp);
                answer.leader_epoch = if call.version() >= 4 { found.leader_epoch.0 } else { -1 };
            }
            answers.push(answer);
        }
        keep_first(&mut answers, |answer| answer.partition_index);
        topics
            .push(ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(answers));
    }
    topics.sort_by_key(|topic| !call.may(describe, &topic.name));
    call.reply(ListOffsetsResponse::default().with_topics(topics))
}

fn first_version_with(timestamp: i64) -> i16 {
    match timestamp {
        EARLIEST.. => 0,
        NEWEST_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        _ => i16::MAX,
    }
}

async fn look_up(
    call: &Call,
    partition: &Arc<Partition>,
    asked: &ListOffsetsPartition,
    isolation: Isolation,
) -> Result<Option<Found>, ErrorCode> {
    let leader_epoch = partition.check_epoch(LeaderEpoch(asked.current_leader_epoch))?;
    partition.settle().await?;
    let bounds = partition.log.bounds().map_err(|error| log_error_code(&error))?;
    let (end, target, source) = (bounds.visible_end(isolation), asked.timestamp, partition.clone());
    // An answer from a new leader must not be lower than one from the last (KIP-207).
    let caught_up = if partition.has_caught_up(bounds) { Ok(()) } else { Err(ErrorCode::OffsetNotAvailable) };
    let found = match target {
        LATEST => return caught_up.map(|()| Some(Found { offset: end, timestamp: -1, leader_epoch })),
        EARLIEST | EARLIEST_LOCAL => {
            let leader_epoch = partition.log.epoch_at(bounds.start).unwrap_or(LeaderEpoch::NONE);
            return Ok(Some(Found { offset: bounds.start, timestamp: -1, leader_epoch }));
        }
        LATEST_TIERED => return Ok(None),
        NEWEST_TIMESTAMP => call.unpacking.search(move |limit| source.log.find_newest(limit)).await,
        _ => call.unpacking.search(move |limit| source.log.find_time(target, limit)).await,
    };
    let found = found.map_err(|error| log_error_code(&error))?.filter(|found| found.offset < end);
    if found.is_some() { Ok(found) } else { caught_up.map(|()| None) }
}
