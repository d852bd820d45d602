//! Requests for the group coordinator.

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
use crate::coordinator::Handle;
use crate::group::{Caller, GroupShard, NewOffset};
use crate::metadata::Image;
use crate::types::{LeaderEpoch, Offset, TopicPartition};

pub(super) fn caller(member_id: &str, instance_id: &Option<StrBytes>, generation: i32) -> Caller {
    Caller { member_id: member_id.into(), instance_id: owned(instance_id), generation }
}

impl Call {
    /// The shard of a group, and its id to take there. Only offsets may belong to a group with no name.
    pub(super) fn named_group(&self, group_id: &str) -> Result<(Handle<GroupShard>, String), ErrorCode> {
        if group_id.is_empty() { Err(ErrorCode::InvalidGroupId) } else { self.group(group_id) }
    }

    pub(super) fn group(&self, group_id: &str) -> Result<(Handle<GroupShard>, String), ErrorCode> {
        Ok((self.groups.shard_for(group_id)?, group_id.into()))
    }

    /// Checks one partition's part of a commit.
    pub(super) fn new_offset(
        &self,
        (image, read): (&Image, Right),
        (topic, partition): (&str, i32),
        (offset, leader_epoch): (i64, i32),
        metadata: &Option<StrBytes>,
    ) -> Result<NewOffset, ErrorCode> {
        self.check(read, topic)?;
        let topic = image.topic_with(topic, partition).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let metadata = owned(metadata).unwrap_or_default();
        if metadata.encode_utf16().count() > self.config.broker.offset_metadata_max_bytes {
            return Err(ErrorCode::OffsetMetadataTooLarge);
        }
        let name = TopicPartition { topic: topic.name.clone(), partition };
        Ok(NewOffset {
            name,
            topic_id: topic.id,
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(leader_epoch),
            metadata,
        })
    }
}

/// The answer to a commit: each topic's partitions and their codes. `checked` is in the request's order.
///
/// As in Kafka, unknown and forbidden partitions come first, and are reported even if the coordinator refused the rest.
pub(super) fn commit_codes<N>(
    topics: impl Iterator<Item = (N, Vec<i32>)>,
    checked: &[Result<NewOffset, ErrorCode>],
    whole: Result<(), ErrorCode>,
) -> Vec<(N, Vec<(i32, i16)>)> {
    use ErrorCode::*;
    let is_allowed = !matches!(whole, Err(GroupAuthorizationFailed | TransactionalIdAuthorizationFailed));
    let is_own = |code: i16| {
        is_allowed && [UnknownTopicOrPartition.code(), TopicAuthorizationFailed.code()].contains(&code)
    };
    let mut codes =
        checked.iter().map(|it| if is_own(it.code()) || whole.is_ok() { it.code() } else { whole.code() });
    let mut topics: Vec<(N, Vec<_>)> =
        topics.map(|(name, indexes)| (name, indexes.into_iter().zip(&mut codes).collect())).collect();
    topics.iter_mut().for_each(|(_, codes)| codes.sort_by_key(|(_, code)| !is_own(*code)));
    topics.sort_by_key(|(_, codes)| codes.first().is_none_or(|(_, code)| !is_own(*code)));
    topics
}
