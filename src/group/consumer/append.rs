//! The changes that an operation can make to a consumer group's logged state.
//!
//! Each method builds records and appends them, which also replays them. So the group has changed when the
//! method returns, and a load of the log makes the same change.

use super::{ConsumerGroupMetadata, ConsumerRecord, CurrentAssignment, MemberMetadata, PartitionSet};
use crate::group::shard::GroupContext;
use crate::group::state::ConsumerGroupMut;

impl ConsumerGroupMut<'_> {
    /// Raises the group epoch by one, which makes the target assignment out of date.
    pub(super) fn bump_group_epoch(&mut self, context: &mut GroupContext<'_, '_>, metadata_hash: i64) {
        let metadata =
            ConsumerGroupMetadata { group_epoch: self.group_epoch() + 1, metadata_hash: Some(metadata_hash) };
        self.append(context, ConsumerRecord::GroupMetadata(Some(metadata)));
    }

    /// Declares that the members' targets are the target assignment for the present group epoch.
    pub(super) fn set_assignment_epoch(&mut self, context: &mut GroupContext<'_, '_>) {
        let group_epoch = self.group_epoch();
        self.append(context, ConsumerRecord::TargetAssignmentMetadata(Some(group_epoch)));
    }

    /// Replaces a member's metadata, and adds the member to the group if it is new.
    pub(super) fn set_member_metadata(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        metadata: MemberMetadata,
    ) {
        self.append(context, ConsumerRecord::MemberMetadata(member_id.into(), Some(metadata)));
    }

    pub(super) fn set_target_assignment(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        target: PartitionSet,
    ) {
        self.append(context, ConsumerRecord::TargetAssignmentMember(member_id.into(), Some(target)));
    }

    pub(super) fn set_current_assignment(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        mut current: CurrentAssignment,
    ) {
        // The record has one state for a member, and "unrevoked partitions" takes precedence.
        current.has_unreleased_partitions &= current.pending_revocation.is_empty();
        self.append(context, ConsumerRecord::CurrentMemberAssignment(member_id.into(), Some(current)));
    }

    /// Appends the tombstones of one member, which frees its partitions. The group epoch stays as it is.
    pub(super) fn remove_member(&mut self, context: &mut GroupContext<'_, '_>, member_id: &str) {
        self.append(context, ConsumerRecord::CurrentMemberAssignment(member_id.into(), None));
        self.append(context, ConsumerRecord::TargetAssignmentMember(member_id.into(), None));
        self.append(context, ConsumerRecord::MemberMetadata(member_id.into(), None));
    }

    /// Appends the tombstones of the whole consumer group. The group's offsets stay, in an empty classic
    /// group.
    pub fn delete(mut self, context: &mut GroupContext<'_, '_>) {
        let member_ids: Vec<String> = self.members().keys().cloned().collect();
        for member_id in &member_ids {
            self.remove_member(context, member_id);
        }
        self.append(context, ConsumerRecord::TargetAssignmentMetadata(None));
        self.append(context, ConsumerRecord::GroupMetadata(None));
    }
}
