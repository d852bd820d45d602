//! DescribeLogDirs: the size of each partition. v4 adds the disk's.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeLogDirsRequest;
use kafka_protocol::messages::describe_log_dirs_response::*;

use crate::api::prelude::*;
use crate::platform::{blocking, sys};

pub const VERSIONS: Versions = 1..=4;
pub const SHAPE: Shape = shape!(topics: [name: STRING, partitions: I32S]);

pub async fn handle(call: &Call, request: DescribeLogDirsRequest, see: Right) -> Reply {
    if let Err(code) = call.check_cluster(see) {
        return call.refuse::<DescribeLogDirsResponse>(code);
    }
    let is_wanted = partition_filter(
        request.topics.as_ref().map(|topics| topics.iter().map(|it| (it.topic.as_str(), &it.partitions))),
    );
    let (view, mut topics) = (call.replicas.view(), BTreeMap::<_, Vec<_>>::new());
    for partition in view.partitions() {
        let (topic, index) = (&*partition.name.topic, partition.name.partition);
        if is_wanted(topic, index) {
            let size = partition.log.size_bytes() as i64;
            topics.entry(topic).or_default().push(
                DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size),
            );
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(text(name)).with_partitions(partitions)
    });
    let root = call.replicas.root.clone();
    let (total, usable) = blocking(move || sys::disk_space(&root))
        .await
        .map_or((-1, -1), |(total, usable)| (total as i64, usable as i64));
    let result = DescribeLogDirsResult::default()
        .with_log_dir(text(&call.replicas.root.to_string_lossy()))
        .with_topics(topics.collect());
    call.reply(
        DescribeLogDirsResponse::default()
            .with_results(vec![result.with_total_bytes(total).with_usable_bytes(usable)]),
    )
}
