//! DeleteRecords. The new start is durable before it is acknowledged.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_response::*;

use crate::api::prelude::*;
use crate::platform::blocking;
use crate::replication::log_error_code;
use crate::types::{Offset, is_internal_topic};

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape =
    shape!(topics: [name: STRING, partitions: [index: I32, offset: I64]], timeout_ms: I32);

pub async fn handle(call: &Call, request: DeleteRecordsRequest) -> Reply {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut answers = Vec::new();
        for asked in topic.partitions {
            let start = delete(call, &topic.name, asked.partition_index, asked.offset).await;
            let answer = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            answers.push(
                answer.with_error_code(start.code()).with_low_watermark(start.unwrap_or(Offset::NONE).0),
            );
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(topic.name).with_partitions(answers));
    }
    call.reply(DeleteRecordsResponse::default().with_topics(topics))
}

async fn delete(call: &Call, topic: &str, index: i32, offset: i64) -> Result<Offset, ErrorCode> {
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
        partition.log.delete_before(before)
    });
    deleted.await.map_err(|error| log_error_code(&error))
}
