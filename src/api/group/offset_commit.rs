//! OffsetCommit stores a group's offsets.
//!
//! Up to v4 a commit may set its own retention time. v6 adds leader epochs, v7 static members, and v9 the
//! consumer protocol's member epochs. v10 names topics by id.

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_response::*;

use super::{commit_error_codes, member, offsets_by_topic_id, results_by_topic_id};
use crate::api::prelude::*;
use crate::broker::operations::{OffsetToCommit, TopicRef};
use crate::group::MemberIdentity;
use crate::protocol::declared::newest::{OffsetCommitRequestV10, OffsetCommitResponseV10};
use crate::types::{LeaderEpoch, Offset};

pub const VERSIONS: Versions = 2..=10;
pub const SHAPE: Shape = shape!(
    group_id: STRING,
    generation: I32,
    member_id: STRING,
    instance_id: STRING since 7,
    retention_time_ms: I64 until 4,
    topics: [
        name: STRING,
        partitions: [index: I32, offset: I64, leader_epoch: I32 since 6, metadata: STRING],
    ],
);

pub async fn handle(call: &Call, request: OffsetCommitRequest) -> ResponseAction {
    let mut offsets = Vec::new();
    for topic in &request.topics {
        offsets.extend(topic.partitions.iter().map(|partition| OffsetToCommit {
            topic: TopicRef::Name(&topic.name),
            index: partition.partition_index,
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch(partition.committed_leader_epoch),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        }));
    }
    let member =
        member(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch);
    let retention_ms = Some(request.retention_time_ms).filter(|retention_ms| *retention_ms != -1);
    let results = call
        .context
        .commit_offsets(&request.group_id, member, call.version >= 9, retention_ms, &offsets)
        .await;
    drop(offsets);

    let requested = request.topics.into_iter().map(|topic| {
        (topic.name, topic.partitions.iter().map(|partition| partition.partition_index).collect())
    });
    let topics = commit_error_codes(requested, results).into_iter().map(|(name, codes)| {
        let partitions = codes.into_iter().map(|(index, code)| {
            OffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code)
        });
        OffsetCommitResponseTopic::default().with_name(name).with_partitions(partitions.collect())
    });
    call.reply(OffsetCommitResponse::default().with_topics(topics.collect()))
}

pub async fn handle_newest(call: &Call, request: OffsetCommitRequestV10) -> ResponseAction {
    let member = MemberIdentity {
        member_id: request.member_id,
        instance_id: request.group_instance_id,
        generation_or_epoch: request.generation_id_or_member_epoch,
    };
    let offsets = offsets_by_topic_id(&request.topics);
    let results = call.context.commit_offsets(&request.group_id, member, true, None, &offsets).await;
    let topics = results_by_topic_id(&request.topics, results);
    call.reply(OffsetCommitResponseV10 { topics, ..Default::default() })
}
