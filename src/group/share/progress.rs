//! Stores a share group's progress for the partitions' leaders, and lets operators read, reset and delete it. It does
//! the work of Kafka's share coordinator.
//!
//! A partition's state has one owner at a time: the leader that loaded it last. Each load and each reset ends the
//! ownership before it, so nothing that an earlier owner writes afterwards is accepted.

use super::{ShareRecord, ShareState};
use crate::coordinator::CoordinatorStep;
use crate::group::TopicIdPartition;
use crate::group::shard::{GroupContext, GroupShard};
use crate::group::state::{ShareGroup, ShareGroupMut};
use crate::metadata::MetadataImage;
#[cfg(test)]
use crate::platform::sim;
use crate::protocol::{ApiError, ErrorCode, message, variants};
use crate::share::ShareSnapshot;
use crate::types::{Id, LeaderEpoch, Offset, TopicId};

message! {
    /// A leader's request about one group's progress in one partition.
    pub struct ShareStateRequest {
        pub group_id: String,
        pub partition: TopicIdPartition,
        pub change: ShareStateChange,
    }

    /// What a leader learns when it becomes the owner of a partition's state.
    pub struct LoadedShareState {
        pub owner: Id,
        /// The leader epoch whose log the snapshot is about, if any.
        pub written_in: LeaderEpoch,
        pub snapshot: ShareSnapshot,
    }
}

#[derive(Debug, Clone)]
pub enum ShareStateChange {
    /// Makes the leader of this epoch the owner. If the group has no state yet, it starts at the offset.
    Load(LeaderEpoch, Offset),
    /// Replaces the snapshot, if the state still has this owner, and an earlier version.
    Write(Id, u64, ShareSnapshot),
}

variants!(ShareStateChange { 0 => Load(leader_epoch, start_offset), 1 => Write(owner, version, snapshot) });

impl GroupShard {
    /// Serves a partition's leader. A load returns the state. FENCED_LEADER_EPOCH means that the partition has had
    /// a later leader, and FENCED_STATE_EPOCH that the state has another owner or has been deleted.
    pub fn change_share_state(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        ShareStateRequest { group_id, partition, change }: ShareStateRequest,
    ) -> Result<Option<LoadedShareState>, ErrorCode> {
        let is_write = matches!(change, ShareStateChange::Write(..));
        let changed = self.with_share_group(&group_id, step, false, |mut group, context| {
            Ok(match change {
                ShareStateChange::Load(epoch, start) => {
                    group.load_state(context, partition, epoch, start).map(Some)
                }
                ShareStateChange::Write(owner, version, snapshot) => {
                    group.write_state(context, partition, owner, version, snapshot).map(|()| None)
                }
            })
        });
        changed.unwrap_or_else(|error| Err(if is_write { ErrorCode::FencedStateEpoch } else { error.code }))
    }

    /// A group's progress in each partition, with the leader epoch in which it was last loaded. It is empty if there
    /// is no such share group.
    pub fn share_progress(
        &self,
        image: &MetadataImage,
        group_id: &str,
    ) -> Vec<(TopicIdPartition, LeaderEpoch, ShareSnapshot)> {
        let Ok(group) = self.share_group(group_id) else { return Vec::new() };
        let epoch_of =
            |partition| group.partitions().get(&partition).map_or(LeaderEpoch(0), |it| it.leader_epoch);
        group
            .progress(image)
            .into_iter()
            .map(|(partition, snapshot)| (partition, epoch_of(partition), snapshot))
            .collect()
    }

    pub fn has_share_progress(&self, group_id: &str) -> bool {
        self.share_group(group_id).is_ok_and(|group| !group.partitions().is_empty())
    }

    /// Handles AlterShareGroupOffsets, which creates the group if there is none. All that was delivered from the new
    /// start offsets on is forgotten. After a negative offset, the group starts as in a partition that is new to it.
    pub fn reset_share_offsets(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        offsets: &[(TopicIdPartition, Offset)],
    ) -> Result<(), ApiError> {
        self.with_share_group(group_id, step, true, |mut group, context| {
            group.check_is_empty()?;
            let new = offsets.iter().filter(|(partition, _)| !group.partitions().contains_key(partition));
            group.check_room(context, new.count())?;
            for (partition, offset) in offsets {
                let Some(topic) = context.step.image.topic_by_id(partition.0) else { continue };
                let old = group.partitions().get(partition);
                if let Some(old) = old {
                    warn_of_lost_letters(context.group_id, old);
                }
                let snapshot =
                    old.map(|old| &old.snapshot).unwrap_or(&ShareSnapshot::default()).reset_to(*offset);
                let state = (offset.0 >= 0).then(|| ShareState {
                    leader_epoch: old.map_or(LeaderEpoch(0), |old| old.leader_epoch),
                    ..ShareState::unowned(
                        snapshot,
                        group.first_partition_count(topic.id).unwrap_or(topic.partitions.len()),
                    )
                });
                if old.is_some() || state.is_some() {
                    group.append(context, ShareRecord::Partition(*partition, state));
                }
            }
            Ok(())
        })
    }

    /// Handles DeleteShareGroupOffsets. Returns for each topic whether the group had any progress in it.
    pub fn delete_share_offsets(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        topics: &[TopicId],
    ) -> Result<Vec<bool>, ApiError> {
        self.with_share_group(group_id, step, false, |mut group, context| {
            group.check_is_empty()?;
            let delete = |topic_id: &TopicId| {
                let partitions: Vec<_> =
                    group.states_in(*topic_id).map(|(partition, _)| *partition).collect();
                partitions.iter().for_each(|partition| group.delete_state(context, *partition));
                !partitions.is_empty()
            };
            Ok(topics.iter().map(delete).collect())
        })
    }
}

impl ShareGroupMut<'_> {
    fn load_state(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        partition: TopicIdPartition,
        leader_epoch: LeaderEpoch,
        start_offset: Offset,
    ) -> Result<LoadedShareState, ErrorCode> {
        let state = match self.partitions().get(&partition) {
            Some(state) if leader_epoch < state.leader_epoch => return Err(ErrorCode::FencedLeaderEpoch),
            Some(state) => state.clone(),
            None => self.first_state(context, partition, leader_epoch, start_offset)?,
        };
        let owner = context.ids.next_id();
        let loaded =
            LoadedShareState { owner, written_in: state.written_in, snapshot: state.snapshot.clone() };
        let state = ShareState { owner, leader_epoch, version: 0, ..state };
        self.append(context, ShareRecord::Partition(partition, Some(state)));
        Ok(loaded)
    }

    /// The state of a partition that is new to the group. If the partition was added to a topic that the group was
    /// reading already, all its records are new, and so it starts at its beginning whatever the leader has chosen.
    fn first_state(
        &self,
        context: &GroupContext<'_, '_>,
        (topic_id, index): TopicIdPartition,
        leader_epoch: LeaderEpoch,
        start_offset: Offset,
    ) -> Result<ShareState, ErrorCode> {
        // Without a member, a fetch that was left behind could bring back what an operator has deleted.
        let topic = context.step.image.topic_by_id(topic_id).ok_or(ErrorCode::UnknownTopicId)?;
        if !self.members().values().any(|member| member.subscription.topics.contains(&*topic.name)) {
            return Err(ErrorCode::UnknownMemberId);
        }
        self.check_room(context, 1).map_err(|error| error.code)?;
        let first = self.first_partition_count(topic_id);
        let known_partitions = first.unwrap_or(topic.partitions.len());
        let start_offset =
            if first.is_some() && index as usize >= known_partitions { Offset(0) } else { start_offset };
        let state = ShareState::unowned(ShareSnapshot::default().reset_to(start_offset), known_partitions);
        Ok(ShareState { written_in: leader_epoch, ..state })
    }

    /// How many partitions a topic had when the group began to read it, if it has.
    fn first_partition_count(&self, topic_id: TopicId) -> Option<usize> {
        self.states_in(topic_id).next().map(|(_, state)| state.topic_partitions as usize)
    }

    fn states_in(&self, topic_id: TopicId) -> impl Iterator<Item = (&TopicIdPartition, &ShareState)> {
        self.partitions().range((topic_id, 0)..=(topic_id, i32::MAX))
    }

    fn delete_state(&mut self, context: &mut GroupContext<'_, '_>, partition: TopicIdPartition) {
        warn_of_lost_letters(context.group_id, &self.partitions()[&partition]);
        self.append(context, ShareRecord::Partition(partition, None));
    }

    fn write_state(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        partition: TopicIdPartition,
        owner: Id,
        version: u64,
        snapshot: ShareSnapshot,
    ) -> Result<(), ErrorCode> {
        let state = self.partitions().get(&partition).ok_or(ErrorCode::FencedStateEpoch)?;
        let is_owner = state.owner == owner;
        #[cfg(test)]
        let is_owner = is_owner || sim::is_planted(sim::Bug::AcceptShareStateFromAnyLeader);
        if !is_owner {
            return Err(ErrorCode::FencedStateEpoch);
        }
        if version > state.version {
            let state = ShareState { written_in: state.leader_epoch, version, snapshot, ..*state };
            self.append(context, ShareRecord::Partition(partition, Some(state)));
        }
        Ok(())
    }

    /// Appends a tombstone for the progress in each topic for which `should_delete` is true.
    pub fn delete_state_where(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        should_delete: impl Fn(TopicId) -> bool,
    ) {
        let doomed: Vec<_> =
            self.partitions().keys().filter(|(topic_id, _)| should_delete(*topic_id)).copied().collect();
        doomed.into_iter().for_each(|partition| self.delete_state(context, partition));
    }

    fn check_is_empty(&self) -> Result<(), ApiError> {
        match self.members().len() {
            0 => Ok(()),
            count => Err(ApiError::new(
                ErrorCode::NonEmptyGroup,
                format!("The group has {count} member(s). Stop them first."),
            )),
        }
    }

    /// Checks that the broker has the memory for the group's progress in `count` more partitions.
    fn check_room(&self, context: &GroupContext<'_, '_>, count: usize) -> Result<(), ApiError> {
        let bytes = count * ShareGroup::new_state_bytes(context.group_id);
        match context.limits.offset_bytes.admits_more(bytes, "a share group's progress in another partition")
        {
            true => Ok(()),
            false => Err(ApiError::new(
                ErrorCode::PolicyViolation,
                "The broker has reached max.group.offset.bytes.",
            )),
        }
    }
}

/// Says in the log that a state which is about to be replaced or deleted still owes dead letters.
fn warn_of_lost_letters(group_id: &str, state: &ShareState) {
    if let count @ 1.. = state.snapshot.waiting_dead_letters() {
        tracing::warn!(
            "share group {group_id:?} gives up {count} dead letter(s) that it could not write, because its progress \
             is reset or deleted"
        );
    }
}
