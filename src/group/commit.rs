//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete, and the expiry of offsets.
//!
//! A commit is accepted or refused as a whole. An offset of a deleted topic is never returned, even if a new
//! topic has the same name, unless its stored record has no topic id.

use std::collections::BTreeSet;

use super::record::GroupRecord;
use super::shard::{Context, GroupShard};
use super::state::{Committed, Group, GroupMembersMut, Members, Offsets};
use super::{CONSUMER_PROTOCOL, Caller, max_stored_bytes};
use crate::coordinator::Step;
use crate::metadata::Image;
use crate::protocol::ErrorCode;
use crate::records::{Batch, Builder, Header, Levels};
use crate::types::{LeaderEpoch, Offset, Producer, TopicId, TopicPartition};

/// An OffsetCommit or TxnOffsetCommit request for one group.
#[derive(Debug, Clone)]
pub struct Commit {
    pub caller: Caller,
    /// Whether the request's version can carry a member epoch, as a member that uses the consumer protocol
    /// requires.
    pub knows_member_epochs: bool,
    /// The retention that the client chose for these offsets, in place of `offsets.retention.minutes`.
    pub retention_ms: Option<i64>,
    pub offsets: Vec<NewOffset>,
}

/// The offset to commit for one partition.
#[derive(Debug, Clone)]
pub struct NewOffset {
    pub name: TopicPartition,
    pub topic_id: TopicId,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
}

/// A partition's committed offset, `None` if it has none, or UNSTABLE_OFFSET_COMMIT if a transaction may
/// still change it.
pub type Fetched = Result<Option<Committed>, ErrorCode>;

impl Commit {
    fn into_records(self, now_ms: i64) -> impl Iterator<Item = (TopicPartition, Committed)> {
        let expires_ms = self.retention_ms.map(|retention_ms| now_ms.saturating_add(retention_ms));
        self.offsets.into_iter().map(move |NewOffset { name, topic_id, offset, leader_epoch, metadata }| {
            (name, Committed { offset, leader_epoch, metadata, committed_ms: now_ms, expires_ms, topic_id })
        })
    }
}

impl GroupShard {
    /// Handles OffsetCommit. For a member of a classic group, a commit also counts as a heartbeat.
    pub fn commit(&mut self, step: &mut Step<'_>, group_id: &str, commit: Commit) -> Result<(), ErrorCode> {
        self.check_commit(group_id, &commit, false)?;
        self.with_group(group_id, step, |group, context| {
            if let GroupMembersMut::Classic(classic) = group.membership_mut() {
                classic.renew_session(context, &commit.caller.member_id);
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
    pub fn transactional_commit(
        &self,
        group_id: &str,
        commit: Commit,
        producer: Producer,
        now_ms: i64,
    ) -> Result<Batch, ErrorCode> {
        self.check_commit(group_id, &commit, true)?;
        let mut builder = Builder::new(Header::transactional(producer, 0));
        for (name, committed) in commit.into_records(now_ms) {
            let record = GroupRecord::OffsetCommit(name, Some(committed));
            builder.add(now_ms, Some(&record.key(group_id)), record.value().as_deref());
        }
        Ok(builder.finish(Levels::default()))
    }

    /// Checks a commit's size, the broker's limits, and that the caller may commit for the group.
    fn check_commit(&self, group_id: &str, commit: &Commit, transactional: bool) -> Result<(), ErrorCode> {
        // Each record repeats the group's id, so a small request can ask for a huge write.
        let sizes = commit
            .offsets
            .iter()
            .map(|offset| group_id.len() + offset.name.topic.len() + offset.metadata.len() + 80);
        if sizes.sum::<usize>() > max_stored_bytes(&self.config) {
            self.limits.groups.refuse_for("offsets.topic.segment.bytes", "a commit too large to be stored");
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        // An offset that replaces a committed offset counts only for the growth of its metadata. A
        // transactional offset is counted in the same way, although both are held until its transaction ends.
        let stored = self.groups.get(group_id).map(Group::offsets);
        let growth = |new: &NewOffset| match stored.and_then(|offsets| offsets.get(&new.name)) {
            Some(old) => new.metadata.len().saturating_sub(old.metadata.len()),
            None => Offsets::bytes_of_one(group_id, &new.metadata),
        };
        if !self
            .limits
            .offset_bytes
            .admits_more(commit.offsets.iter().map(growth).sum(), "a commit of new offsets")
        {
            return Err(ErrorCode::PolicyViolation);
        }
        let caller = &commit.caller;
        let Some(members) = self.groups.get(group_id).map(Group::membership) else {
            return match caller.generation {
                ..0 if commit.offsets.is_empty() || self.has_room_for(group_id) => Ok(()),
                ..0 => Err(ErrorCode::PolicyViolation),
                _ if commit.knows_member_epochs && !transactional => Err(ErrorCode::GroupIdNotFound),
                _ => Err(ErrorCode::IllegalGeneration),
            };
        };
        // Before KIP-447, a transactional commit named no member.
        let anonymous = caller.generation < 0 && caller.member_id.is_empty() && caller.instance_id.is_none();
        match members {
            _ if (caller.generation < 0 && members.is_empty()) || (anonymous && transactional) => Ok(()),
            Members::Classic(group) => group.check_commit(caller, transactional),
            Members::Consumer(group) => group.check_commit(commit).map_err(|code| match code {
                ErrorCode::StaleMemberEpoch if transactional => ErrorCode::IllegalGeneration,
                code => code,
            }),
        }
    }

    /// Handles OffsetFetch for the partitions in `wanted`, or for every partition that has a committed
    /// offset. With `require_stable`, a partition that has a pending offset gets UNSTABLE_OFFSET_COMMIT
    /// (KIP-447).
    pub fn fetch_offsets(
        &self,
        image: &Image,
        group_id: &str,
        caller: Option<&Caller>,
        wanted: Option<Vec<TopicPartition>>,
        require_stable: bool,
    ) -> Result<Vec<(TopicPartition, Fetched)>, ErrorCode> {
        let Some(group) = self.groups.get(group_id) else { return Ok(Vec::new()) };
        if let (Members::Consumer(consumer), Some(caller)) = (group.membership(), caller) {
            consumer.check_fetch(caller)?;
        }
        let offsets = group.offsets();
        let names = wanted.unwrap_or_else(|| offsets.committed().map(|(name, _)| name.clone()).collect());
        let fetch = |name: &TopicPartition| match require_stable && offsets.is_pending(name) {
            true => Err(ErrorCode::UnstableOffsetCommit),
            false => Ok(offsets.get(name).filter(|committed| !is_deleted(image, name, committed)).cloned()),
        };
        Ok(names.into_iter().map(|name| (name.clone(), fetch(&name))).collect())
    }

    /// Handles OffsetDelete (KIP-496), and returns one result for each partition, in order. An offset is not
    /// deleted while a member subscribes to its topic.
    pub fn delete_offsets(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        names: &[TopicPartition],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        self.groups.get(group_id).ok_or(ErrorCode::GroupIdNotFound)?;
        self.with_group(group_id, step, |group, context| {
            if let Members::Classic(classic) = group.membership()
                && !classic.is_empty()
                && classic.protocol_type != CONSUMER_PROTOCOL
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
fn is_deleted(image: &Image, name: &TopicPartition, committed: &Committed) -> bool {
    image.topics.get(&name.topic).is_none_or(|topic| ![topic.id, TopicId::NONE].contains(&committed.topic_id))
}

impl Group {
    /// The topics that the members subscribe to. It is `None` if a classic member's metadata cannot be read
    /// as a consumer's, and then any topic may be in use.
    fn subscribed_topics(&mut self, context: &Context<'_, '_>) -> Option<BTreeSet<String>> {
        match self.membership_mut() {
            GroupMembersMut::Classic(classic) => classic.subscribed_topics(),
            GroupMembersMut::Consumer(mut consumer) => Some(consumer.subscribed_topics(context)),
        }
    }

    /// Appends a tombstone for each partition that has a committed or pending offset for which
    /// `should_delete` is true.
    pub(super) fn delete_offsets_where(
        &mut self,
        context: &mut Context<'_, '_>,
        should_delete: impl Fn(&TopicPartition, &Committed) -> bool,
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
    pub(super) fn forget_deleted_topics(&mut self, context: &mut Context<'_, '_>) {
        let image = context.step.image;
        self.delete_offsets_where(context, |name, committed| is_deleted(image, name, committed));
    }

    /// Deletes the offsets that no member has needed for `offsets.retention.minutes` (KIP-211). Then it
    /// deletes the group, if the group has no offsets and no members.
    pub(super) fn expire(&mut self, context: &mut Context<'_, '_>) {
        let Some(subscribed) = self.subscribed_topics(context) else { return };
        let now_ms = context.step.now.wall_ms;
        let cutoff_ms = now_ms - context.config.broker.offsets_retention_minutes * 60_000;
        let empty_since_ms = match self.membership() {
            Members::Classic(group) => group.empty_since_ms(),
            Members::Consumer(group) => group.empty_since_ms(),
        };
        let expired = self.offsets().committed().filter(|(name, committed)| {
            let last_used_ms = committed.committed_ms.max(empty_since_ms.unwrap_or(i64::MIN));
            let is_old =
                committed.expires_ms.map_or(last_used_ms <= cutoff_ms, |expires_ms| expires_ms <= now_ms);
            is_old && !subscribed.contains(&*name.topic) && !self.offsets().is_pending(name)
        });
        let expired: BTreeSet<_> = expired.map(|(name, _)| name.clone()).collect();
        self.delete_offsets_where(context, |name, _| expired.contains(name));
        let has_pending_members =
            matches!(self.membership(), Members::Classic(group) if group.expects_members());
        if self.offsets().is_empty() && self.membership().is_empty() && !has_pending_members {
            self.delete_membership(context);
        }
    }
}
