//! DescribeLogDirs returns the size of each replica on this broker.
//!
//! v4 adds the size and the free space of the disk, and v5 whether the directory is cordoned.

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_response::*;

use crate::api::prelude::*;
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
    let log_dir = match call.context.describe_log_dir(is_wanted).await {
        Ok(log_dir) => log_dir,
        Err(code) => return call.reply_error::<DescribeLogDirsResponse>(code),
    };
    let topics = log_dir.replicas.chunk_by(|(a, _), (b, _)| a.topic == b.topic).map(|replicas| {
        let partitions = replicas.iter().map(|(name, size)| {
            DescribeLogDirsPartition::default()
                .with_partition_index(name.partition)
                .with_partition_size(*size as i64)
        });
        DescribeLogDirsTopic::default()
            .with_name(text(&replicas[0].0.topic))
            .with_partitions(partitions.collect())
    });
    let (total, usable) =
        log_dir.total_and_usable_bytes.map_or((-1, -1), |(total, usable)| (total as i64, usable as i64));
    let result = DescribeLogDirsResult::default()
        .with_log_dir(text(&log_dir.path.to_string_lossy()))
        .with_topics(topics.collect())
        .with_total_bytes(total)
        .with_usable_bytes(usable);
    match call.version {
        ..5 => call.reply(DescribeLogDirsResponse::default().with_results(vec![result])),
        _ => call.reply(DescribeLogDirsResponseV5 { results: vec![to_v5(result)], ..Default::default() }),
    }
}

fn to_v5(result: DescribeLogDirsResult) -> DescribedLogDir {
    let partition = |partition: &DescribeLogDirsPartition| LogDirPartition {
        partition_index: partition.partition_index,
        partition_size: partition.partition_size,
        ..Default::default()
    };
    let topics = result.topics.iter().map(|topic| LogDirTopic {
        name: topic.name.to_string(),
        partitions: topic.partitions.iter().map(partition).collect(),
    });
    DescribedLogDir {
        log_dir: result.log_dir.to_string(),
        topics: topics.collect(),
        total_bytes: result.total_bytes,
        usable_bytes: result.usable_bytes,
        ..Default::default()
    }
}
