//! Share groups (KIP-932) on their coordinator: their members, and their progress in each partition.
//!
//! Several members may read one partition, so nothing has to be revoked, and a member gets its whole assignment with
//! its next heartbeat. The partition's leader decides who gets which record, and stores its progress here.

mod assignor;
mod heartbeat;
mod progress;
mod stored;

pub use self::heartbeat::ShareHeartbeatParams;
pub use self::progress::{LoadedShareState, ShareStateChange, ShareStateRequest};
pub(super) use self::stored::{ShareAssignment, ShareGroupEpoch, ShareRecord, ShareState, ShareSubscription};
use super::membership::no_room_for_group;
use super::record::GroupRecord;
use super::shard::{GroupContext, GroupShard};
use super::state::{Group, GroupMembers, GroupMembersMut, ShareGroup, ShareGroupMut};
use super::{ClientInfo, LastRebalance, PartitionSet};
use crate::coordinator::CoordinatorStep;
use crate::protocol::{ApiError, ErrorCode};

/// Every write of the group's progress in any partition repeats its id.
const MAX_GROUP_ID_BYTES: usize = 1024;

/// A share group in a ShareGroupDescribe response.
#[derive(Debug)]
pub struct ShareGroupDescription {
    pub state: &'static str,
    pub group_epoch: i32,
    pub assignment_epoch: i32,
    pub members: Vec<ShareMemberDescription>,
    pub last_rebalance: Option<LastRebalance>,
}

/// One member in a ShareGroupDescribe response.
#[derive(Debug)]
pub struct ShareMemberDescription {
    pub id: String,
    pub member_epoch: i32,
    pub rack: Option<String>,
    pub client: ClientInfo,
    pub topics: Vec<String>,
    pub assigned: PartitionSet,
}

impl GroupShard {
    pub fn describe_share_group(&self, group_id: &str) -> Result<ShareGroupDescription, ApiError> {
        let group = self.share_group(group_id)?;
        let members = group.members().iter().map(|(id, member)| ShareMemberDescription {
            id: id.clone(),
            member_epoch: member.assignment.member_epoch,
            rack: member.subscription.rack.clone(),
            client: member.subscription.client.clone(),
            topics: member.subscription.topics.iter().cloned().collect(),
            assigned: member.assignment.partitions.clone(),
        });
        let group_epoch = group.epoch().group_epoch;
        let target = group.soft.target.as_ref().filter(|_| !group.members().is_empty());
        Ok(ShareGroupDescription {
            state: group.state_name(),
            group_epoch,
            assignment_epoch: target.map_or(group_epoch, |target| target.epoch),
            members: members.collect(),
            last_rebalance: self.last_rebalance(group_id),
        })
    }

    fn share_group(&self, group_id: &str) -> Result<&ShareGroup, ApiError> {
        match self.groups.get(group_id).map(|group| group.membership()) {
            Some(GroupMembers::Share(group)) => Ok(group),
            _ => Err(no_share_group()),
        }
    }

    /// Runs `work` on a share group. With `may_create`, the group is first created if its id is not in use.
    pub(super) fn with_share_group<T>(
        &mut self,
        group_id: &str,
        step: &mut CoordinatorStep<'_>,
        may_create: bool,
        work: impl FnOnce(ShareGroupMut<'_>, &mut GroupContext<'_, '_>) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        if may_create && (group_id.len() > MAX_GROUP_ID_BYTES || group_id.trim().is_empty()) {
            let why = format!(
                "A share group's id must not be blank, and may have at most {MAX_GROUP_ID_BYTES} bytes."
            );
            return Err(ApiError::new(ErrorCode::InvalidGroupId, why));
        }
        if may_create && !self.has_room_for(group_id) {
            return Err(no_room_for_group());
        }
        self.with_group(group_id, step, |group, context| {
            if may_create {
                group.create_share_group_if_vacant(context);
            }
            match group.membership_mut() {
                GroupMembersMut::Share(share) => work(share, context),
                _ => Err(no_share_group()),
            }
        })
    }
}

impl Group {
    pub(super) fn create_share_group_if_vacant(&mut self, context: &mut GroupContext<'_, '_>) {
        if self.is_vacant() {
            let first = ShareGroupEpoch { group_epoch: 1, metadata_hash: 0 };
            self.append(context, GroupRecord::Share(ShareRecord::Group(Some(first))));
        }
    }
}

impl ShareGroup {
    /// The name of the group's state in Kafka's protocol.
    pub fn state_name(&self) -> &'static str {
        if self.members().is_empty() { "Empty" } else { "Stable" }
    }
}

impl ShareGroupMut<'_> {
    /// Appends the tombstones of a group that has no members.
    pub fn delete(mut self, context: &mut GroupContext<'_, '_>) {
        debug_assert!(self.members().is_empty(), "a share group is deleted only when it is empty");
        self.delete_state_where(context, |_| true);
        self.append(context, ShareRecord::Group(None));
    }
}

fn no_share_group() -> ApiError {
    ApiError::new(ErrorCode::GroupIdNotFound, "There is no group of this id, or it is not a share group.")
}
