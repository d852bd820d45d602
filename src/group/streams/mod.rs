//! Streams groups (KIP-1071): the coordinator reads an application's topology, and assigns its tasks.
//!
//! It works like a consumer group, with tasks for partitions. A task has one *active* instance, which processes it,
//! and may have *standby* instances in other processes, which keep copies of its state. Reconciliation never lets two
//! members have a task as active, nor two members of one process have it at all. As in Kafka 4.4, a group's topology
//! never changes, and no warm-up task is assigned.

mod assignor;
mod describe;
mod heartbeat;
mod layout;
mod reconcile;
mod stored;
mod topology;

use std::collections::BTreeSet;

pub use self::heartbeat::StreamsHeartbeatResult;
pub(super) use self::layout::TopologyLayout;
pub use self::stored::StoredTopology;
pub(super) use self::stored::{
    CurrentTasks, StoredStreamsMember, StreamsEpochs, StreamsMemberMetadata, StreamsRecord, Task, TaskSets,
};
pub(super) use self::topology::check as check_topology;
pub use self::topology::topics_of;
use super::record::GroupRecord;
use super::shard::GroupContext;
use super::state::{Group, GroupMembers, StreamsGroup, StreamsGroupMember, StreamsGroupMut};
use super::{MemberIdentity, OffsetCommitParams};
use crate::protocol::ErrorCode;

/// The member epoch of a static member that has left and is expected back. It keeps its tasks until its session
/// expires.
const STATIC_MEMBER_LEAVE_EPOCH: i32 = -2;
/// A topology with more elements than this, or a group with more tasks, takes too long for an async worker.
const MAX_INLINE_SIZE: usize = 500;

impl StreamsGroup {
    /// The name of the group's state in Kafka's protocol.
    pub fn state_name(&self) -> &'static str {
        let StreamsEpochs { group_epoch, assignment_epoch, is_ready, .. } = self.epochs();
        if self.members().is_empty() {
            "Empty"
        } else if !is_ready {
            "NotReady"
        } else if group_epoch > assignment_epoch {
            "Assigning"
        } else if self.members().values().all(|member| member.current.is_reconciled_to(assignment_epoch)) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// When the group became empty, unless that was before it was loaded.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.soft.last_left_ms.filter(|_| self.members().is_empty())
    }

    /// The topics that the members read.
    pub fn subscribed_topics(&self) -> BTreeSet<String> {
        let subtopologies = self.topology().subtopologies.iter().filter(|_| !self.members().is_empty());
        subtopologies.flat_map(topology::inputs_of).map(Into::into).collect()
    }

    /// Checks that an offset commit comes from a member. An older member epoch is accepted if the member has had
    /// the tasks of all the partitions since that epoch (KIP-1251).
    pub fn check_commit(&self, commit: &OffsetCommitParams) -> Result<(), ErrorCode> {
        let StreamsGroupMember { current, .. } =
            self.members().get(&commit.member.member_id).ok_or(ErrorCode::UnknownMemberId)?;
        let epoch = commit.member.generation_or_epoch;
        if !commit.supports_member_epoch {
            return Err(ErrorCode::UnsupportedVersion);
        }
        if epoch >= current.member_epoch {
            return self.check_member_epoch(&commit.member);
        }
        let held_throughout =
            current.active.iter().chain(&current.revoking_active).filter(|(_, since)| **since <= epoch);
        let partitions: BTreeSet<_> = held_throughout
            .flat_map(|((subtopology, index), _)| {
                let inputs =
                    self.topology().subtopologies.get(*subtopology as usize).map(topology::inputs_of);
                inputs.into_iter().flatten().map(|topic| (topic, *index))
            })
            .collect();
        let mut committed = commit.offsets.iter().map(|offset| &offset.topic_partition);
        let is_valid = committed.all(|name| partitions.contains(&(&*name.topic, name.partition)));
        if is_valid { Ok(()) } else { Err(ErrorCode::StaleMemberEpoch) }
    }

    /// Checks that the caller is a member and has sent its present member epoch.
    pub fn check_member_epoch(&self, caller: &MemberIdentity) -> Result<(), ErrorCode> {
        let member = self.members().get(&caller.member_id).ok_or(ErrorCode::UnknownMemberId)?;
        if member.current.member_epoch == caller.generation_or_epoch {
            Ok(())
        } else {
            Err(ErrorCode::StaleMemberEpoch)
        }
    }
}

impl Group {
    /// Whether a streams group may take this group's place: it has no members, and at most offsets.
    pub(super) fn may_become_streams_group(&self) -> bool {
        matches!(self.membership(), GroupMembers::Classic(classic) if classic.is_empty())
    }

    /// Replaces an empty classic group with an empty streams group. The offsets stay.
    pub(super) fn create_streams_group(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        topology: StoredTopology,
    ) {
        context.step.make_atomic();
        self.delete_membership(context);
        let epochs = StreamsEpochs { group_epoch: 1, assignment_epoch: 1, ..Default::default() };
        self.append(context, GroupRecord::Streams(StreamsRecord::Group(Some(epochs))));
        self.append(context, GroupRecord::Streams(StreamsRecord::Topology(Some(topology))));
    }
}

impl StreamsGroupMut<'_> {
    /// Appends the tombstones of a group that has no members. Its offsets stay, in an empty classic group.
    pub fn delete(mut self, context: &mut GroupContext<'_, '_>) {
        debug_assert!(self.members().is_empty(), "a streams group is deleted only when it is empty");
        self.append(context, StreamsRecord::Topology(None));
        self.append(context, StreamsRecord::Group(None));
    }
}
