//! DeleteRecords. The new start is durable on every in-sync replica before it is acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_response::*;
use tokio::time::Instant;

use crate::api::prelude::*;
use crate::platform::blocking;
use crate::replication::{Partition, log_error_code};
use crate::types::{Offset, TopicName, is_internal_topic};

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape =
    shape!(topics: [name: STRING, partitions: [index: I32, offset: I64]], timeout_ms: I32);

/// Followers learn of the new start with their next fetch, and report it with the one after.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub async fn handle(call: &Call, request: DeleteRecordsRequest, right: Right) -> Reply {
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    // As in Kafka, a partition that is named twice gets the last of its offsets.
    let mut asked = BTreeMap::new();
    for topic in &request.topics {
        asked.extend(
            topic.partitions.iter().map(|it| ((TopicName::clip(&topic.name), it.partition_index), it.offset)),
        );
    }
    let mut deleted = BTreeMap::new();
    for ((topic, index), offset) in asked {
        let outcome = match call.check(right, topic) {
            Ok(()) => delete(call, topic, index, offset).await,
            Err(code) => Err(code),
        };
        deleted.insert((topic, index), outcome);
    }
    let mut topics = Vec::new();
    for topic in &request.topics {
        let mut answers = Vec::new();
        for asked in &topic.partitions {
            let deleted = deleted[&(TopicName::clip(&topic.name), asked.partition_index)].clone();
            let start = async { followed(call, deleted?, deadline).await }.await;
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            answers.push(
                answer.with_error_code(start.code()).with_low_watermark(start.unwrap_or(Offset::NONE).0),
            );
        }
        topics
            .push(DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(answers));
    }
    call.reply(DeleteRecordsResponse::default().with_topics(topics))
}

async fn followed(
    call: &Call,
    (partition, start): (Arc<Partition>, Offset),
    deadline: Instant,
) -> Result<Offset, ErrorCode> {
    while partition.low_watermark()? < start {
        if Instant::now() >= deadline || call.client.hurry.is_raised() {
            return Err(ErrorCode::RequestTimedOut);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(start)
}

async fn delete(
    call: &Call,
    topic: &str,
    index: i32,
    offset: i64,
) -> Result<(Arc<Partition>, Offset), ErrorCode> {
    let partition = call.replicas.view().partition(topic, index)?.clone();
    if is_internal_topic(topic) {
        return Err(ErrorCode::InvalidTopicException);
    }
    let policy = partition.log.config().cleanup_policy;
    if policy.compact && !policy.delete {
        return Err(ErrorCode::PolicyViolation);
    }
    if offset < -1 {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    partition.settle().await?;
    let deleted = blocking(move || {
        let before = if offset == -1 { partition.log.bounds()?.high_watermark } else { Offset(offset) };
        partition.log.delete_before(before).map(|start| (partition, start))
    });
    deleted.await.map_err(|error| log_error_code(&error))
}
