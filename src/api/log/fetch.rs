//! Fetch reads records for a consumer or a follower, and waits for them if there are too few.
//!
//! v7 adds fetch sessions (KIP-227), and v9 checks the leader epoch (KIP-320). v11 lets a consumer read from
//! a follower (KIP-392). v12 detects a diverged log, and v13 names topics by id. v15 carries a follower's
//! broker epoch (KIP-903). v16 names the current leader in an error (KIP-951).

use kafka_protocol::messages::FetchRequest;

use super::fetch_response;
use crate::api::prelude::*;
use crate::broker::SessionRequest;
use crate::broker::operations::FetchQuery;
use crate::protocol::DOWNLOADS_TAG;
use crate::replication::{FetchPartition, TopicKey};
use crate::types::{Id, Isolation, LeaderEpoch, NodeId, Offset, TopicName};

pub const VERSIONS: Versions = 4..=18;
pub const SHAPE: Shape = shape!(
    replica_id: I32 until 14,
    max_wait_ms: I32,
    min_bytes: I32,
    max_bytes: I32,
    isolation_level: I8,
    session_id: I32 since 7,
    session_epoch: I32 since 7,
    topics: [
        topic: STRING until 12,
        topic_id: UUID since 13,
        partitions: [
            partition: I32,
            current_leader_epoch: I32 since 9,
            fetch_offset: I64,
            last_fetched_epoch: I32 since 12,
            log_start_offset: I64 since 5,
            partition_max_bytes: I32,
            replica_directory_id: UUID since 17 tag 0,
            high_watermark: I64 since 18 tag 1,
        ],
    ],
    forgotten_topics: [topic: STRING until 12, topic_id: UUID since 13, partitions: I32S] since 7,
    rack_id: STRING since 11,
    cluster_id: STRING since 12 tag 0,
    replica_state: {FieldType::Struct(shape!(replica_id: I32, replica_epoch: I64))} since 15 tag 1,
);

pub async fn handle(call: &Call, request: FetchRequest) -> ResponseAction {
    let marks_downloads = request.unknown_tagged_fields.contains_key(&(DOWNLOADS_TAG as i32));
    let Some(query) = query(request, call.version) else {
        return ResponseAction::Close("a Fetch has an unknown isolation level".into());
    };
    ResponseAction::Ready(fetch_response::encode_response(
        call,
        call.context.fetch(query).await,
        marks_downloads,
    ))
}

/// Takes the request apart, so that its frame is freed before the fetch waits. Returns `None` for an unknown
/// isolation level.
fn query(request: FetchRequest, version: i16) -> Option<FetchQuery> {
    let uses_topic_ids = version >= 13;
    let topic_key = |name: &str, id| match uses_topic_ids {
        true => TopicKey::Id(Id(id)),
        false => TopicKey::Name(TopicName::truncate_if_too_long(name).into()),
    };
    let mut partitions = Vec::with_capacity(request.topics.iter().map(|topic| topic.partitions.len()).sum());
    for topic in request.topics {
        let key = topic_key(&topic.topic, topic.topic_id);
        partitions.extend(topic.partitions.iter().map(|partition| FetchPartition {
            topic: key.clone(),
            index: partition.partition,
            fetch_offset: Offset(partition.fetch_offset),
            log_start_offset: Offset(partition.log_start_offset),
            max_bytes: partition.partition_max_bytes.max(0) as usize,
            current_leader_epoch: LeaderEpoch(partition.current_leader_epoch),
            last_fetched_epoch: LeaderEpoch(partition.last_fetched_epoch),
            last_sent: None,
        }));
    }
    let forgotten = request.forgotten_topics_data.into_iter();
    let forgotten =
        forgotten.map(|topic| (topic_key(&topic.topic, topic.topic_id), topic.partitions)).collect();
    // A follower's id is in `replica_id` up to v14 and in `replica_state` from v15 on. A consumer leaves both
    // at -1.
    let replica_id = request.replica_id.0.max(request.replica_state.replica_id.0);
    Some(FetchQuery {
        follower: (replica_id >= 0).then_some((NodeId(replica_id), request.replica_state.replica_epoch)),
        isolation: Isolation::from_wire(request.isolation_level)?,
        client_rack: (version >= 11).then(|| request.rack_id.as_str().to_owned()),
        max_wait: timeout(request.max_wait_ms),
        min_bytes: request.min_bytes.max(0) as usize,
        max_bytes: request.max_bytes.max(0) as usize,
        session: SessionRequest {
            session_id: request.session_id,
            session_epoch: request.session_epoch,
            uses_topic_ids,
            partitions,
            forgotten,
        },
    })
}
