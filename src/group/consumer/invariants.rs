//! What must hold of each record that an operation appends to a consumer group. Debug builds assert it.
//!
//! Together, these rules keep member epoch <= assignment epoch <= group epoch, keep the epochs from falling,
//! and keep a partition from getting a second owner. They are rules about changes and not about the state,
//! because the state may break them through no fault of ours: an imported log can hold anything, and the
//! leader of a classic group can give one partition to two members before the group is upgraded. Each check
//! takes time in step with the record, and not with the size of the group.

use super::{ConsumerRecord, CurrentAssignment, STATIC_MEMBER_LEAVE_EPOCH, TopicIdPartition};
use crate::group::state::ConsumerGroup;

impl ConsumerGroup {
    /// Asserts that `record` is a legal next change to this group. Loading a log does not call this.
    pub fn debug_assert_legal_change(&self, record: &ConsumerRecord) {
        match record {
            ConsumerRecord::GroupMetadata(Some(metadata)) => {
                debug_assert!(metadata.group_epoch > self.group_epoch(), "the group epoch only rises");
            }
            ConsumerRecord::TargetAssignmentMetadata(Some(epoch)) => {
                debug_assert_eq!(
                    *epoch,
                    self.group_epoch(),
                    "a new target assignment is for the group epoch"
                );
            }
            ConsumerRecord::GroupMetadata(None) | ConsumerRecord::TargetAssignmentMetadata(None) => {
                debug_assert!(self.is_empty(), "a group's members are removed before the group is deleted");
            }
            ConsumerRecord::TargetAssignmentMember(member_id, Some(_)) => {
                debug_assert!(
                    self.members().contains_key(member_id),
                    "only a member has a target assignment"
                );
            }
            ConsumerRecord::CurrentMemberAssignment(member_id, Some(next)) => {
                debug_assert!(
                    self.members().contains_key(member_id),
                    "only a member has a current assignment"
                );
                debug_assert!(
                    self.is_legal_member_epoch(member_id, next.member_epoch),
                    "a member epoch advances only to the assignment epoch, but {member_id:?} gets {next:?}"
                );
                // A static member has epoch 0 when it takes over its predecessor's partitions as they are.
                debug_assert!(
                    next.member_epoch == 0 || self.gains_only_unowned_partitions(member_id, next),
                    "a partition never gets a second owner, but {member_id:?} gets {next:?}"
                );
            }
            ConsumerRecord::MemberMetadata(..)
            | ConsumerRecord::TargetAssignmentMember(_, None)
            | ConsumerRecord::CurrentMemberAssignment(_, None) => {}
        }
    }

    fn is_legal_member_epoch(&self, member_id: &str, epoch: i32) -> bool {
        [self.members()[member_id].current.member_epoch, self.assignment_epoch(), STATIC_MEMBER_LEAVE_EPOCH]
            .contains(&epoch)
    }

    fn gains_only_unowned_partitions(&self, member_id: &str, next: &CurrentAssignment) -> bool {
        let current = &self.members()[member_id].current;
        let already_owns = |partition: &TopicIdPartition| {
            current.assigned.contains_key(partition) || current.pending_revocation.contains_key(partition)
        };
        next.owned().all(|partition| already_owns(partition) || !self.is_owned(partition))
    }
}
