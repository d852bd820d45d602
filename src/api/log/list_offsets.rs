//! ListOffsets finds a partition's earliest or latest offset, or the first offset at or after a timestamp.
//!
//! v2 adds the isolation level, v4 leader epochs, and v5 the error OFFSET_NOT_AVAILABLE. v7, v8, v9 and v11
//! each add a negative timestamp that stands for a special offset.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::*;
use tokio::time::Instant;

use crate::api::prelude::*;
use crate::broker::operations::{OffsetQuery, TopicOffsets};
use crate::storage::TimestampAndOffset;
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
/// A lookup in tiered storage takes several requests to the store, so this many partitions are searched at once.
const PARALLEL_STORE_LOOKUPS: usize = 32;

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
    let store_timeout = call.context.store_lookup_timeout();
    let own_timeout = u64::try_from(request.timeout_ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
    let store_deadline = Instant::now() + own_timeout.or(store_timeout).unwrap_or_default();
    let topics = request.topics.iter().filter(|topic| !topic.partitions.is_empty());
    let topics: Vec<_> = topics.map(|topic| (topic, call.context.topic_offsets(&topic.name))).collect();
    let lookup = Lookup { version: call.version, repeated, isolation, store_deadline };
    // The topic and the partition of the next lookup to begin, as positions in the request.
    let mut next = (0, 0);
    let width = if store_timeout.is_some() { PARALLEL_STORE_LOOKUPS } else { 1 };
    let mut running = FuturesOrdered::new();
    let mut allowed = Vec::new();
    let mut forbidden = Vec::new();
    for (topic, offsets) in &topics {
        let mut partitions = Vec::new();
        for requested in &topic.partitions {
            let index = requested.partition_index;
            while let Some((topic, offsets)) = topics.get(next.0).filter(|_| running.len() < width) {
                running.push_back(lookup.run(&topic.name, offsets, &topic.partitions[next.1]));
                next =
                    if next.1 + 1 < topic.partitions.len() { (next.0, next.1 + 1) } else { (next.0 + 1, 0) };
            }
            let found = running.next().await.expect("each partition has a lookup");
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

/// What the lookups of one request share.
struct Lookup<'a> {
    version: i16,
    /// The partitions that the request names more than once.
    repeated: HashSet<(&'a str, i32)>,
    isolation: Isolation,
    store_deadline: Instant,
}

impl Lookup<'_> {
    async fn run(
        &self,
        topic: &str,
        offsets: &Result<TopicOffsets<'_>, ErrorCode>,
        requested: &ListOffsetsPartition,
    ) -> Result<Option<TimestampAndOffset>, ErrorCode> {
        let offsets = offsets.as_ref().map_err(|code| *code)?;
        let index = requested.partition_index;
        if self.repeated.contains(&(TopicName::truncate_if_too_long(topic), index)) {
            return Err(ErrorCode::InvalidRequest);
        }
        let spec = offset_spec(requested.timestamp, self.version).ok_or(ErrorCode::UnsupportedVersion)?;
        offsets
            .find(
                index,
                spec,
                LeaderEpoch(requested.current_leader_epoch),
                self.isolation,
                self.store_deadline,
            )
            .await
    }
}

/// Negative timestamps stand for special offsets. Returns `None` for one that this version of the request
/// does not have.
fn offset_spec(timestamp: i64, version: i16) -> Option<OffsetQuery> {
    match timestamp {
        0.. => Some(OffsetQuery::Timestamp(timestamp)),
        -1 => Some(OffsetQuery::Latest),
        -2 => Some(OffsetQuery::Earliest),
        -3 if version >= 7 => Some(OffsetQuery::MaxTimestamp),
        -4 if version >= 8 => Some(OffsetQuery::EarliestLocal),
        -5 if version >= 9 => Some(OffsetQuery::LatestTiered),
        -6 if version >= 11 => Some(OffsetQuery::EarliestPendingUpload),
        _ => None,
    }
}
