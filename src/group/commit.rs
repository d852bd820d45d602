//! Committing, fetching, deleting and expiring offsets.

use std::collections::BTreeSet;

use super::record::GroupRecord;
use super::shard::{Context, GroupShard};
use super::state::{Committed, Group, GroupMembershipMut, Members, Offsets};
use super::{CONSUMER_PROTOCOL, Caller, max_stored_bytes};
use crate::coordinator::Step;
use crate::metadata::Image;
use crate::protocol::ErrorCode;
use crate::records::{Batch, Builder, Header, Levels};
use crate::types::{LeaderEpoch, Offset, Producer, TopicId, TopicPartition};

#[derive(Debug, Clone)]
pub struct Commit {
    pub caller: Caller,
    /// The request's version has a place for a member epoch.
    pub knows_member_epochs: bool,
    pub retention_ms: Option<i64>,
    pub offsets: Vec<NewOffset>,
}

#[derive(Debug, Clone)]
pub struct NewOffset {
    pub name: TopicPartition,
    pub topic_id: TopicId,
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
}

/// A partition's offset, `None` if it has none, or why it cannot be told yet.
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
    pub fn commit(&mut self, step: &mut Step<'_>, group_id: &str, commit: Commit) -> Result<(), ErrorCode> {
        self.check_commit(group_id, &commit, false)?;
        self.with_group(group_id, step, |group, context| {
            if let GroupMembershipMut::Classic(classic) = group.membership_mut() {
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

    /// Decides only. The offsets become pending once the log has taken the batch.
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

    fn check_commit(&self, group_id: &str, commit: &Commit, transactional: bool) -> Result<(), ErrorCode> {
        // Each record repeats the group's id, so a small request can ask for a huge write.
        let sizes =
            commit.offsets.iter().map(|it| group_id.len() + it.name.topic.len() + it.metadata.len() + 80);
        if sizes.sum::<usize>() > max_stored_bytes(&self.config) {
            self.limits.groups.refuse_for("offsets.topic.segment.bytes", "a commit too large to be stored");
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        // An offset that replaces another adds only what its metadata has grown by, once any transaction has ended.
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

    /// The offsets of the partitions `wanted`, or of all that have one.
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
            let is_free = |name: &TopicPartition| {
                subscribed.as_ref().is_some_and(|topics| !topics.contains(&*name.topic))
            };
            let doomed: BTreeSet<_> = names.iter().filter(|name| is_free(name)).collect();
            group.delete_offsets_where(context, |name, _| doomed.contains(name));
            Ok(names
                .iter()
                .map(|name| if is_free(name) { Ok(()) } else { Err(ErrorCode::GroupSubscribedToTopic) })
                .collect())
        })
    }
}

/// Whether the offset's topic is gone, even if another now has its name.
fn is_deleted(image: &Image, name: &TopicPartition, committed: &Committed) -> bool {
    image.topics.get(&name.topic).is_none_or(|topic| ![topic.id, TopicId::NONE].contains(&committed.topic_id))
}

impl Group {
    /// `None` if there is no telling, and any topic may be in use.
    fn subscribed_topics(&mut self, context: &Context<'_, '_>) -> Option<BTreeSet<String>> {
        match self.membership_mut() {
            GroupMembershipMut::Classic(classic) => classic.subscribed_topics(),
            GroupMembershipMut::Consumer(mut consumer) => Some(consumer.subscribed_topics(context)),
        }
    }

    pub(super) fn delete_offsets_where(
        &mut self,
        context: &mut Context<'_, '_>,
        doomed: impl Fn(&TopicPartition, &Committed) -> bool,
    ) {
        let names = self
            .offsets()
            .all()
            .filter(|(name, committed)| doomed(name, committed))
            .map(|(name, _)| name.clone());
        for name in names.collect::<BTreeSet<_>>() {
            self.append(context, GroupRecord::OffsetCommit(name, None));
        }
    }

    pub(super) fn forget_deleted_topics(&mut self, context: &mut Context<'_, '_>) {
        let image = context.step.image;
        self.delete_offsets_where(context, |name, committed| is_deleted(image, name, committed));
    }

    /// Deletes offsets that no one has needed for `offsets.retention.minutes`, and then the empty group.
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
        let awaited = matches!(self.membership(), Members::Classic(group) if group.expects_members());
        if self.offsets().is_empty() && self.membership().is_empty() && !awaited {
            self.delete_membership(context);
        }
    }
}
