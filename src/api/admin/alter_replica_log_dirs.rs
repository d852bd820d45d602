//! AlterReplicaLogDirs chooses the log directory of replicas on this broker (KIP-113).

use std::collections::BTreeMap;

use kafka_protocol::messages::AlterReplicaLogDirsRequest;
use kafka_protocol::messages::alter_replica_log_dirs_response::*;

use crate::api::prelude::*;
use crate::broker::operations::PartitionRef;

pub const VERSIONS: Versions = 1..=2;
pub const SHAPE: Shape = shape!(dirs: [path: STRING, topics: [name: STRING, partitions: I32S]]);

pub async fn handle(call: &Call, request: AlterReplicaLogDirsRequest) -> ResponseAction {
    let by_topic = requested_paths(&request);
    let mut requested = Vec::new();
    for (topic, paths) in &by_topic {
        requested.extend(paths.iter().map(|(index, path)| (PartitionRef { topic, index: *index }, *path)));
    }
    let results = match call.context.alter_replica_log_dirs(&requested).await {
        Ok(results) => {
            let mut codes = results.iter().map(|result| result.code());
            let topics = by_topic
                .iter()
                .map(|(topic, paths)| topic_result(topic, paths.keys().copied().zip(&mut codes)));
            topics.collect()
        }
        // A denial repeats the request's entries as they are.
        Err(error) => {
            let topics = request.dirs.iter().flat_map(|dir| &dir.topics).map(|topic| {
                topic_result(&topic.name, topic.partitions.iter().map(|index| (*index, error.code())))
            });
            topics.collect()
        }
    };
    call.reply(AlterReplicaLogDirsResponse::default().with_results(results))
}

/// The directory for each partition, by topic. As in Kafka, a partition that is named twice gets the last of
/// its directories, and one result.
fn requested_paths(request: &AlterReplicaLogDirsRequest) -> BTreeMap<&str, BTreeMap<i32, &str>> {
    let mut topics = BTreeMap::<&str, BTreeMap<i32, &str>>::new();
    for dir in &request.dirs {
        for topic in dir.topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            let paths = topic.partitions.iter().map(|index| (*index, dir.path.as_str()));
            topics.entry(topic.name.as_str()).or_default().extend(paths);
        }
    }
    topics
}

/// `partitions` gives each partition's index and error code.
fn topic_result(topic: &str, partitions: impl Iterator<Item = (i32, i16)>) -> AlterReplicaLogDirTopicResult {
    let partitions = partitions.map(|(index, code)| {
        AlterReplicaLogDirPartitionResult::default().with_partition_index(index).with_error_code(code)
    });
    AlterReplicaLogDirTopicResult::default()
        .with_topic_name(text(topic))
        .with_partitions(partitions.collect())
}
