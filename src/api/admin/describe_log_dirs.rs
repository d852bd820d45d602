//! DescribeLogDirs returns this broker's log directories, with the size of each replica in them.
//!
//! v4 adds the size and the free space of the disk, and v5 whether the directory is cordoned.

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_response::*;

use crate::api::prelude::*;
use crate::broker::operations::{DescribedReplica, LogDirDescription};
use crate::protocol::declared::newest::{
    DescribeLogDirsResponseV5, DescribedLogDir, LogDirPartition, LogDirTopic,
};

pub const VERSIONS: Versions = 1..=5;
pub const SHAPE: Shape = shape!(topics: [name: STRING, partitions: I32S]);

pub async fn handle(call: &Call, request: DescribeLogDirsRequest) -> ResponseAction {
    let is_wanted = partition_filter(
        request
            .topics
            .as_ref()
            .map(|topics| topics.iter().map(|topic| (topic.topic.as_str(), &topic.partitions))),
    );
    let log_dirs = match call.context.describe_log_dirs(is_wanted).await {
        Ok(log_dirs) => log_dirs.into_iter().map(describe),
        Err(code) => return call.reply_error::<DescribeLogDirsResponse>(code),
    };
    match call.version {
        ..5 => call.reply(DescribeLogDirsResponse::default().with_results(log_dirs.map(before_v5).collect())),
        _ => call.reply(DescribeLogDirsResponseV5 { results: log_dirs.collect(), ..Default::default() }),
    }
}

fn describe(log_dir: LogDirDescription) -> DescribedLogDir {
    let partition = |replica: &DescribedReplica| LogDirPartition {
        partition_index: replica.name.partition,
        partition_size: replica.size_bytes as i64,
        offset_lag: replica.future_lag.unwrap_or(0),
        is_future_key: replica.future_lag.is_some(),
    };
    let topics = log_dir.replicas.chunk_by(|one, other| one.name.topic == other.name.topic).map(|replicas| {
        LogDirTopic {
            name: replicas[0].name.topic.to_string(),
            partitions: replicas.iter().map(partition).collect(),
        }
    });
    let (total_bytes, usable_bytes) =
        log_dir.total_and_usable_bytes.map_or((-1, -1), |(total, usable)| (total as i64, usable as i64));
    DescribedLogDir {
        error_code: if log_dir.is_online { 0 } else { ErrorCode::KafkaStorageError.code() },
        log_dir: log_dir.path.to_string_lossy().into_owned(),
        topics: topics.collect(),
        total_bytes,
        usable_bytes,
        is_cordoned: log_dir.is_cordoned,
    }
}

fn before_v5(log_dir: DescribedLogDir) -> DescribeLogDirsResult {
    let partition = |partition: &LogDirPartition| {
        DescribeLogDirsPartition::default()
            .with_partition_index(partition.partition_index)
            .with_partition_size(partition.partition_size)
            .with_offset_lag(partition.offset_lag)
            .with_is_future_key(partition.is_future_key)
    };
    let topics = log_dir.topics.iter().map(|topic| {
        DescribeLogDirsTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(topic.partitions.iter().map(partition).collect())
    });
    DescribeLogDirsResult::default()
        .with_error_code(log_dir.error_code)
        .with_log_dir(text(&log_dir.log_dir))
        .with_topics(topics.collect())
        .with_total_bytes(log_dir.total_bytes)
        .with_usable_bytes(log_dir.usable_bytes)
}
