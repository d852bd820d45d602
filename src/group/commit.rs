//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete, and the expiry of offsets.
//!
//! A commit is accepted or refused as a whole. An offset of a deleted topic is never returned, even if a new
//! topic has the same name, unless its stored record has no topic id.

use std::collections::BTreeSet;

use super::record::GroupRecord;
use super::shard::{GroupContext, GroupShard};
use super::state::{Group, GroupMembers, GroupMembersMut, GroupOffsets, OffsetAndMetadata};
use super::{CONSUMER_PROTOCOL_TYPE, MemberIdentity, max_stored_bytes};
use crate::coordinator::CoordinatorStep;
use crate::metadata::MetadataImage;
use crate::protocol::ErrorCode;
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels, RecordBatch};
use crate::types::{LeaderEpoch, Offset, ProducerIdAndEpoch, TopicId, TopicPartition};

/// An OffsetCommit or TxnOffsetCommit request for one group.
#[derive(Debug, Clone)]
pub struct OffsetCommitParams {
    pub member: MemberIdentity,
    /// Whether the request's version can carry a member epoch, as a member that uses the consumer protocol
    /// requires.
    pub supports_member_epoch: bool,
    /// The retention that the client chose for these offsets, in place of `offsets.retention.minutes`.
    pub retention_ms: Option<i64>,
    pub offsets: Vec<PartitionCommit>,
}

/// The offset to commit for one partition.
#[derive(Debug, Clone)]
pub struct PartitionCommit {
    pub topic_partition: TopicPartition,
    pub topic_id: TopicId,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
}

/// A partition's committed offset, `None` if it has none, or UNSTABLE_OFFSET_COMMIT if a transaction may
/// still change it.
pub type FetchedOffset = Result<Option<OffsetAndMetadata>, ErrorCode>;

impl OffsetCommitParams {
    fn into_records(self, now_ms: i64) -> impl Iterator<Item = (TopicPartition, OffsetAndMetadata)> {
        let expire_timestamp_ms = self.retention_ms.map(|retention_ms| now_ms.saturating_add(retention_ms));
        self.offsets.into_iter().map(
            move |PartitionCommit { topic_partition, topic_id, offset, leader_epoch, metadata }| {
                (
                    topic_partition,
                    OffsetAndMetadata {
                        offset,
                        leader_epoch,
                        metadata,
                        commit_timestamp_ms: now_ms,
                        expire_timestamp_ms,
                        topic_id,
                    },
                )
            },
        )
    }
}

impl GroupShard {
    /// Handles OffsetCommit. For a member of a classic group, a commit also counts as a heartbeat.
    pub fn commit_offsets(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        commit: OffsetCommitParams,
    ) -> Result<(), ErrorCode> {
        self.check_commit(group_id, &commit, false)?;
        self.with_group(group_id, step, |group, context| {
            if let GroupMembersMut::Classic(classic) = group.membership_mut() {
                classic.renew_session(context, &commit.member.member_id);
            }
            // A topic may have been deleted since the request was checked.
            let image = context.step.image;
            for (name, committed) in commit.into_records(context.step.now.wall_ms) {
                if image.topic_by_id(committed.topic_id).is_some() {
                    group.append(context, GroupRecord::OffsetCommit(name, Some(committed)));
                }
            }
        });
        Ok(())
    }

    /// Checks a TxnOffsetCommit and builds its batch, without changing the shard. The offsets become pending
    /// when the log has accepted the batch and the driver replays it.
    pub fn commit_transactional_offsets(
        &self,
        group_id: &str,
        commit: OffsetCommitParams,
        producer: ProducerIdAndEpoch,
        now_ms: i64,
    ) -> Result<RecordBatch, ErrorCode> {
        self.check_commit(group_id, &commit, true)?;
        let mut builder = BatchBuilder::new(BatchHeader::transactional(producer, 0));
        for (name, committed) in commit.into_records(now_ms) {
            let record = GroupRecord::OffsetCommit(name, Some(committed));
            builder.add(now_ms, Some(&record.key(group_id)), record.value().as_deref());
        }
        Ok(builder.finish(CompressionLevels::default()))
    }

    /// Checks a commit's size, the broker's limits, and that the caller may commit for the group.
    fn check_commit(
        &self,
        group_id: &str,
        commit: &OffsetCommitParams,
        transactional: bool,
    ) -> Result<(), ErrorCode> {
        // Each record repeats the group's id, so a small request can ask for a huge write.
        let sizes = commit
            .offsets
            .iter()
            .map(|offset| group_id.len() + offset.topic_partition.topic.len() + offset.metadata.len() + 80);
        if sizes.sum::<usize>() > max_stored_bytes(&self.config) {
            self.limits
                .groups
                .record_refusal("offsets.topic.segment.bytes", "a commit too large to be stored");
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        // An offset that replaces a committed offset counts only for the growth of its metadata. A
        // transactional offset is counted in the same way, although both are held until its transaction ends.
        let stored = self.groups.get(group_id).map(Group::offsets);
        let growth =
            |new: &PartitionCommit| match stored.and_then(|offsets| offsets.get(&new.topic_partition)) {
                Some(old) => new.metadata.len().saturating_sub(old.metadata.len()),
                None => GroupOffsets::offset_memory_bytes(group_id, &new.metadata),
            };
        if !self
            .limits
            .offset_bytes
            .admits_more(commit.offsets.iter().map(growth).sum(), "a commit of new offsets")
        {
            return Err(ErrorCode::PolicyViolation);
        }
        let caller = &commit.member;
        let Some(members) = self.groups.get(group_id).map(Group::membership) else {
            return match caller.generation_or_epoch {
                ..0 if commit.offsets.is_empty() || self.has_room_for(group_id) => Ok(()),
                ..0 => Err(ErrorCode::PolicyViolation),
                _ if commit.supports_member_epoch => Err(ErrorCode::GroupIdNotFound),
                _ => Err(ErrorCode::IllegalGeneration),
            };
        };
        // Before KIP-447, a transactional commit named no member.
        let anonymous =
            caller.generation_or_epoch < 0 && caller.member_id.is_empty() && caller.instance_id.is_none();
        match members {
            GroupMembers::Share(_) => Err(ErrorCode::GroupIdNotFound),
            _ if (caller.generation_or_epoch < 0 && members.is_empty()) || (anonymous && transactional) => {
                Ok(())
            }
            GroupMembers::Classic(group) => group.check_commit(caller, transactional),
            GroupMembers::Consumer(group) => group.check_commit(commit),
            GroupMembers::Streams(group) => group.check_commit(commit),
        }
    }

    /// Handles OffsetFetch for the partitions in `wanted`, or for every partition that has a committed
    /// offset. With `require_stable`, a partition that has a pending offset gets UNSTABLE_OFFSET_COMMIT
    /// (KIP-447).
    pub fn fetch_offsets(
        &self,
        image: &MetadataImage,
        group_id: &str,
        caller: Option<&MemberIdentity>,
        wanted: Option<Vec<TopicPartition>>,
        require_stable: bool,
    ) -> Result<Vec<(TopicPartition, FetchedOffset)>, ErrorCode> {
        let Some(group) = self.groups.get(group_id) else { return Ok(Vec::new()) };
        match (group.membership(), caller) {
            (GroupMembers::Consumer(consumer), Some(caller)) => consumer.check_member_epoch(caller)?,
            (GroupMembers::Streams(streams), Some(caller)) => streams.check_member_epoch(caller)?,
            _ => {}
        }
        let offsets = group.offsets();
        let names = wanted.unwrap_or_else(|| offsets.committed().map(|(name, _)| name.clone()).collect());
        let fetch = |name: &TopicPartition| match require_stable && offsets.is_pending(name) {
            true => Err(ErrorCode::UnstableOffsetCommit),
            false => {
                Ok(offsets.get(name).filter(|committed| !is_topic_deleted(image, name, committed)).cloned())
            }
        };
        Ok(names.into_iter().map(|name| (name.clone(), fetch(&name))).collect())
    }

    /// Handles OffsetDelete (KIP-496), and returns one result for each partition, in order. An offset is not
    /// deleted while a member subscribes to its topic.
    pub fn delete_offsets(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        names: &[TopicPartition],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let has_offsets = |group: &&Group| !matches!(group.membership(), GroupMembers::Share(_));
        self.groups.get(group_id).filter(has_offsets).ok_or(ErrorCode::GroupIdNotFound)?;
        self.with_group(group_id, step, |group, context| {
            if let GroupMembers::Classic(classic) = group.membership()
                && !classic.is_empty()
                && classic.protocol_type != CONSUMER_PROTOCOL_TYPE
            {
                return Err(ErrorCode::NonEmptyGroup);
            }
            let subscribed = group.subscribed_topics(context);
            let is_unsubscribed = |name: &TopicPartition| {
                subscribed.as_ref().is_some_and(|topics| !topics.contains(&*name.topic))
            };
            let deletable: BTreeSet<_> = names.iter().filter(|name| is_unsubscribed(name)).collect();
            group.delete_offsets_where(context, |name, _| deletable.contains(name));
            let result_for = |name: &TopicPartition| {
                if deletable.contains(name) { Ok(()) } else { Err(ErrorCode::GroupSubscribedToTopic) }
            };
            Ok(names.iter().map(result_for).collect())
        })
    }
}

/// Whether the offset's topic has been deleted, even if a new topic has the same name.
fn is_topic_deleted(image: &MetadataImage, name: &TopicPartition, committed: &OffsetAndMetadata) -> bool {
    image.topics.get(&name.topic).is_none_or(|topic| ![topic.id, TopicId::NONE].contains(&committed.topic_id))
}

impl Group {
    /// The topics that the members subscribe to. It is `None` if a classic member's metadata cannot be read
    /// as a consumer's, and then any topic may be in use.
    fn subscribed_topics(&mut self, context: &GroupContext<'_, '_>) -> Option<BTreeSet<String>> {
        match self.membership_mut() {
            GroupMembersMut::Classic(classic) => classic.subscribed_topics(),
            GroupMembersMut::Consumer(mut consumer) => Some(consumer.subscribed_topics(context)),
            // A share group's progress never expires, and an empty one without any has nothing to keep it.
            GroupMembersMut::Share(share) => share.partitions().is_empty().then(BTreeSet::new),
            GroupMembersMut::Streams(streams) => Some(streams.subscribed_topics()),
        }
    }

    /// Appends a tombstone for each partition that has a committed or pending offset for which
    /// `should_delete` is true.
    pub(super) fn delete_offsets_where(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        should_delete: impl Fn(&TopicPartition, &OffsetAndMetadata) -> bool,
    ) {
        let names = self
            .offsets()
            .all()
            .filter(|(name, committed)| should_delete(name, committed))
            .map(|(name, _)| name.clone());
        for name in names.collect::<BTreeSet<_>>() {
            self.append(context, GroupRecord::OffsetCommit(name, None));
        }
    }

    /// Deletes the offsets of topics that no longer exist.
    pub(super) fn delete_offsets_of_deleted_topics(&mut self, context: &mut GroupContext<'_, '_>) {
        let image = context.step.image;
        self.delete_offsets_where(context, |name, committed| is_topic_deleted(image, name, committed));
        if let GroupMembersMut::Share(mut share) = self.membership_mut() {
            share.delete_state_where(context, |topic_id| image.topic_by_id(topic_id).is_none());
        }
    }

    /// Deletes the offsets that no member has needed for `offsets.retention.minutes` (KIP-211). Then it
    /// deletes the group, if the group has no offsets and no members.
    pub(super) fn expire_offsets(&mut self, context: &mut GroupContext<'_, '_>) {
        let Some(subscribed) = self.subscribed_topics(context) else { return };
        let now_ms = context.step.now.wall_ms;
        let cutoff_ms = now_ms - context.config.broker.offsets_retention_minutes * 60_000;
        let empty_since_ms = match self.membership() {
            GroupMembers::Classic(group) => group.empty_since_ms(),
            GroupMembers::Consumer(group) => group.empty_since_ms(),
            GroupMembers::Share(_) => None,
            GroupMembers::Streams(group) => group.empty_since_ms(),
        };
        let expired = self.offsets().committed().filter(|(name, committed)| {
            let last_used_ms = committed.commit_timestamp_ms.max(empty_since_ms.unwrap_or(i64::MIN));
            let is_old = committed
                .expire_timestamp_ms
                .map_or(last_used_ms <= cutoff_ms, |expires_ms| expires_ms <= now_ms);
            is_old && !subscribed.contains(&*name.topic) && !self.offsets().is_pending(name)
        });
        let expired: BTreeSet<_> = expired.map(|(name, _)| name.clone()).collect();
        self.delete_offsets_where(context, |name, _| expired.contains(name));
        if let Some(first) = expired.first() {
            tracing::info!(
                "group {:?} loses {} committed offset(s), such as that of {first}, because no member has \
                 used them for their retention time; offsets.retention.minutes is {}",
                context.group_id,
                expired.len(),
                context.config.broker.offsets_retention_minutes
            );
        }
        let has_pending_members =
            matches!(self.membership(), GroupMembers::Classic(group) if group.has_pending_members());
        if self.offsets().is_empty() && self.membership().is_empty() && !has_pending_members {
            if !self.is_vacant() {
                tracing::info!(
                    "group {:?} is deleted, because it has no members or offsets",
                    context.group_id
                );
            }
            self.delete_membership(context);
        }
    }
}
