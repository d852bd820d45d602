//! Handles the requests for the group coordinator: membership, committed offsets and the administration of
//! groups.

pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod delete_groups;
pub mod describe_groups;
pub mod find_coordinator;
pub mod heartbeat;
pub mod join_group;
pub mod leave_group;
pub mod list_groups;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod sync_group;

use kafka_protocol::protocol::StrBytes;

use super::prelude::*;
use crate::broker::operations::{OffsetToCommit, TopicRef};
use crate::group::MemberIdentity;
use crate::protocol::declared::newest::{CommitPartitionResult, CommitTopicResult, CommittedTopic};
use crate::types::{LeaderEpoch, Offset};

/// The member that a request says it is from. Under the consumer protocol, `generation` is the member epoch.
pub(super) fn member(
    member_id: &str,
    instance_id: &Option<StrBytes>,
    generation_or_epoch: i32,
) -> MemberIdentity {
    MemberIdentity { member_id: member_id.into(), instance_id: owned(instance_id), generation_or_epoch }
}

/// Pairs each topic's partition indexes with their error codes, for the response to an offset commit.
/// `results` is in the request's order. As in Kafka, unknown and forbidden partitions are moved to the front.
pub(super) fn commit_error_codes<N>(
    topics: impl Iterator<Item = (N, Vec<i32>)>,
    results: Vec<Result<(), ErrorCode>>,
) -> Vec<(N, Vec<(i32, i16)>)> {
    let comes_first = |code: i16| {
        [ErrorCode::UnknownTopicOrPartition, ErrorCode::UnknownTopicId, ErrorCode::TopicAuthorizationFailed]
            .iter()
            .any(|first| first.code() == code)
    };
    let mut codes = results.iter().map(ApiResult::code);
    let mut topics: Vec<(N, Vec<_>)> =
        topics.map(|(name, indexes)| (name, indexes.into_iter().zip(&mut codes).collect())).collect();
    topics.iter_mut().for_each(|(_, codes)| codes.sort_by_key(|(_, code)| !comes_first(*code)));
    topics.sort_by_key(|(_, codes)| codes.first().is_none_or(|(_, code)| !comes_first(*code)));
    topics
}

/// The offsets of a commit that names its topics by id.
pub(super) fn offsets_by_topic_id(topics: &[CommittedTopic]) -> Vec<OffsetToCommit<'_>> {
    let offsets = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| OffsetToCommit {
            topic: TopicRef::Id(topic.topic_id),
            index: partition.partition_index,
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch(partition.committed_leader_epoch),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        })
    });
    offsets.collect()
}

/// As [`commit_error_codes`], for a commit that names its topics by id.
pub(super) fn results_by_topic_id(
    topics: &[CommittedTopic],
    results: Vec<Result<(), ErrorCode>>,
) -> Vec<CommitTopicResult> {
    let requested = topics.iter().map(|topic| {
        (topic.topic_id, topic.partitions.iter().map(|partition| partition.partition_index).collect())
    });
    let topics = commit_error_codes(requested, results).into_iter().map(|(topic_id, codes)| {
        let partitions = codes
            .into_iter()
            .map(|(partition_index, error_code)| CommitPartitionResult { partition_index, error_code });
        CommitTopicResult { topic_id, partitions: partitions.collect() }
    });
    topics.collect()
}
