//! The topics of a seeded run, and [`PartitionId`], by which the clients and the audit name a partition.

use std::fmt;

use super::client::{Placement, SimClient};
use super::tiering::TIERED_TOPIC;

/// Has three replicas, and keeps every record.
pub const THREE_REPLICAS: &str = "three";
/// Has two replicas, and keeps every record.
pub const TWO_REPLICAS: &str = "two";
/// Is compacted, and keeps its tombstones so briefly that a replica which is away can miss some.
pub const COMPACTED: &str = "compacted";
/// Loses its oldest records to retention and to DeleteRecords.
pub const EXPIRING: &str = "expiring";

pub const TOPICS: [&str; 4] = [THREE_REPLICAS, TWO_REPLICAS, COMPACTED, EXPIRING];
/// The topics that keep every record. Transactions write to them, and the consumer groups read them.
pub const APPEND_ONLY_TOPICS: [&str; 2] = [THREE_REPLICAS, TWO_REPLICAS];
pub const PARTITIONS_PER_TOPIC: i32 = 2;

/// The `retention.ms` of [`EXPIRING`].
pub const RETENTION_MS: i64 = 6000;
/// The only partition that gets DeleteRecords requests. In the topic's other partition, a log start offset
/// above zero therefore proves that retention has run.
pub const DELETE_RECORDS_PARTITION: PartitionId = PartitionId { topic: EXPIRING, index: 0 };

/// The partitions that the share group reads: one of each topic.
pub const QUEUE_PARTITIONS: [PartitionId; 4] = [
    PartitionId { topic: THREE_REPLICAS, index: 0 },
    PartitionId { topic: TWO_REPLICAS, index: 1 },
    PartitionId { topic: COMPACTED, index: 0 },
    DELETE_RECORDS_PARTITION,
];
/// The only partition of the share group's dead-letter topic.
pub const DEAD_LETTERS: PartitionId = PartitionId { topic: "dlq.queue", index: 0 };

/// A topic's name and a partition's index. Unlike `TopicPartition`, it is `Copy` and can be a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionId {
    pub topic: &'static str,
    pub index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// Every partition of `topics`, which must be among [`TOPICS`].
pub fn partitions_of(topics: &[&'static str]) -> Vec<PartitionId> {
    let mut partitions = Vec::new();
    for &topic in topics {
        partitions.extend((0..PARTITIONS_PER_TOPIC).map(|index| PartitionId { topic, index }));
    }
    partitions
}

/// Creates all of [`TOPICS`]. Segments roll by time, because `segment.bytes` cannot be below 1 MiB.
/// With `has_store`, all but the compacted one are tiered.
pub async fn create_topics(client: &mut SimClient, has_store: bool) {
    let tiering: &[_] = if has_store { &TIERED_TOPIC } else { &[] };
    let by_controller = Placement::ByController { partitions: PARTITIONS_PER_TOPIC };
    client.create_topic_with(THREE_REPLICAS, by_controller, tiering).await;
    client.create_topic_with(TWO_REPLICAS, Placement::Manual(&[vec![2, 4], vec![3, 1]]), tiering).await;

    let compaction = [("cleanup.policy", "compact"), ("segment.ms", "2000"), ("delete.retention.ms", "2000")];
    client.create_topic_with(COMPACTED, by_controller, &compaction).await;

    let retention_ms = RETENTION_MS.to_string();
    let retention = [("retention.ms", retention_ms.as_str()), ("segment.ms", "2000")];
    client.create_topic_with(EXPIRING, by_controller, &[&retention, tiering].concat()).await;
}
