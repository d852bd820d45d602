//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat: each goes to the code for the
//! protocol that its group uses.
//!
//! A classic request for a consumer group comes from a classic member of that group. The requests that add or
//! remove members also start an upgrade or a downgrade where one is due.

use super::classic::ClassicGroup;
use super::consumer::{ConsumerHeartbeatParams, ConsumerHeartbeatResult};
use super::record::GroupRecord;
use super::shard::{GroupContext, GroupShard};
use super::state::{Group, GroupMembers, GroupMembersMut};
use super::{
    JoinGroupParams, JoinGroupResult, MemberIdentity, SyncGroupParams, SyncGroupResult, max_stored_bytes,
};
use crate::coordinator::{CoordinatorStep, Responder};
use crate::protocol::{ApiError, ErrorCode};

impl GroupShard {
    /// Handles JoinGroup. In a classic group the response may wait until the join phase ends. A new member
    /// that joins an empty consumer group or streams group turns it into a classic group.
    pub fn join_group(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        join: JoinGroupParams,
        responder: Responder<JoinGroupResult>,
    ) {
        if !self.has_room_for(group_id) {
            return step.respond(responder, JoinGroupResult::failed(ErrorCode::GroupMaxSizeReached, ""));
        }
        self.with_group(group_id, step, |group, context| {
            context.client_reason.clone_from(&join.reason);
            if join.member_id.is_empty()
                && matches!(group.membership(), GroupMembers::Consumer(_) | GroupMembers::Streams(_))
                && group.membership().is_empty()
            {
                group.delete_membership(context);
            }
            match group.membership_mut() {
                GroupMembersMut::Classic(classic) => classic.join(context, join, responder),
                GroupMembersMut::Consumer(mut consumer) => {
                    let joined = consumer.classic_join(context, &join);
                    context.step.respond(
                        responder,
                        joined.unwrap_or_else(|code| JoinGroupResult::failed(code, &join.member_id)),
                    );
                    group.downgrade_if_all_classic(context);
                }
                GroupMembersMut::Share(_) | GroupMembersMut::Streams(_) => {
                    context.step.respond(
                        responder,
                        JoinGroupResult::failed(ErrorCode::InconsistentGroupProtocol, &join.member_id),
                    );
                }
            }
        });
    }

    /// Handles SyncGroup. In a classic group the response waits for the leader's assignment.
    pub fn sync_group(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        sync: SyncGroupParams,
        responder: Responder<SyncGroupResult>,
    ) {
        self.with_group(group_id, step, |group, context| match group.membership_mut() {
            GroupMembersMut::Classic(classic) => classic.sync(context, sync, responder),
            GroupMembersMut::Consumer(mut consumer) => {
                let synced = consumer.classic_sync(context, sync);
                context.step.respond(responder, synced);
            }
            GroupMembersMut::Share(_) | GroupMembersMut::Streams(_) => {
                context.step.respond(responder, Err(ErrorCode::UnknownMemberId));
            }
        });
    }

    /// Handles the classic protocol's Heartbeat. REBALANCE_IN_PROGRESS tells the member to join again.
    pub fn heartbeat(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        caller: &MemberIdentity,
    ) -> Result<(), ErrorCode> {
        self.with_group(group_id, step, |group, context| match group.membership_mut() {
            GroupMembersMut::Classic(classic) => classic.heartbeat(context, caller),
            GroupMembersMut::Consumer(mut consumer) => consumer.classic_heartbeat(context, caller),
            GroupMembersMut::Share(_) | GroupMembersMut::Streams(_) => Err(ErrorCode::UnknownMemberId),
        })
    }

    /// Handles LeaveGroup, and returns one result for each member, in order. A member is named by its member
    /// id, its instance id or both. `reason` is the client's own, from [`super::client_reason`].
    pub fn leave_group(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        leaving_members: &[MemberIdentity],
        reason: Option<String>,
    ) -> Vec<Result<(), ErrorCode>> {
        self.with_group(group_id, step, |group, context| {
            context.client_reason = reason;
            let results = match group.membership_mut() {
                GroupMembersMut::Classic(classic) => classic.leave(context, leaving_members),
                GroupMembersMut::Consumer(mut consumer) => consumer.classic_leave(context, leaving_members),
                GroupMembersMut::Share(_) | GroupMembersMut::Streams(_) => {
                    vec![Err(ErrorCode::UnknownMemberId); leaving_members.len()]
                }
            };
            group.downgrade_if_all_classic(context);
            results
        })
    }

    /// Handles ConsumerGroupHeartbeat. A member that joins creates the consumer group, or upgrades the
    /// classic group of that id.
    pub fn consumer_group_heartbeat(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        heartbeat: ConsumerHeartbeatParams,
    ) -> Result<ConsumerHeartbeatResult, ApiError> {
        if heartbeat.topics.iter().flatten().map(|name| name.len() + 2).sum::<usize>()
            > max_stored_bytes(&self.config)
        {
            return Err(ApiError::new(
                ErrorCode::InvalidRequest,
                "The subscription is too large for offsets.topic.segment.bytes.",
            ));
        }
        if heartbeat.member.generation_or_epoch == 0 && !self.has_room_for(group_id) {
            return Err(no_room_for_group());
        }
        self.with_group(group_id, step, |group, context| {
            if heartbeat.member.generation_or_epoch == 0 {
                group.upgrade(context)?;
            }
            let GroupMembersMut::Consumer(mut consumer) = group.membership_mut() else {
                return Err(ApiError::new(
                    ErrorCode::GroupIdNotFound,
                    "No group of this id uses the consumer protocol.",
                ));
            };
            let is_leaving = heartbeat.member.generation_or_epoch == -1;
            let result = consumer.heartbeat(context, heartbeat);
            if is_leaving {
                group.downgrade_if_all_classic(context);
            }
            result
        })
    }
}

/// The error for a member whose group would be one too many for the broker.
pub(super) fn no_room_for_group() -> ApiError {
    ApiError::new(
        ErrorCode::GroupMaxSizeReached,
        "The broker has reached max.groups or max.group.member.bytes.",
    )
}

impl GroupMembers {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(_) | Self::Share(_) | Self::Streams(_) => self.count() == 0,
        }
    }

    /// How many members count against the limit, including a classic group's pending members.
    pub(super) fn count(&self) -> usize {
        match self {
            Self::Classic(group) => group.count(),
            Self::Consumer(group) => group.members().len(),
            Self::Share(group) => group.members().len(),
            Self::Streams(group) => group.members().len(),
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Classic(group) => group.memory_bytes(),
            Self::Consumer(group) => group.memory_bytes(),
            Self::Share(group) => group.member_bytes(),
            Self::Streams(group) => group.memory_bytes(),
        }
    }
}

impl Group {
    /// Starts the timeouts of a group that has just been loaded or converted. Deadlines are not logged, so
    /// every member gets its whole timeouts.
    pub(super) fn resume(&mut self, context: &mut GroupContext<'_, '_>) {
        match self.membership_mut() {
            GroupMembersMut::Classic(classic) => classic.resume(context),
            GroupMembersMut::Consumer(mut consumer) => consumer.resume(context),
            GroupMembersMut::Share(mut share) => share.resume(context),
            GroupMembersMut::Streams(mut streams) => streams.resume(context),
        }
    }

    /// Acts on each of the group's deadlines that has passed, and sets the group's timer for the next one.
    pub(super) fn on_deadline(&mut self, context: &mut GroupContext<'_, '_>) {
        match self.membership_mut() {
            GroupMembersMut::Classic(classic) => classic.on_deadline(context),
            GroupMembersMut::Consumer(mut consumer) => consumer.on_deadline(context),
            GroupMembersMut::Share(mut share) => share.on_deadline(context),
            GroupMembersMut::Streams(mut streams) => streams.on_deadline(context),
        }
        self.downgrade_if_all_classic(context);
    }

    /// Deletes the group's members and metadata, and keeps its offsets. An empty classic group remains.
    pub(super) fn delete_membership(&mut self, context: &mut GroupContext<'_, '_>) {
        match self.membership_mut() {
            GroupMembersMut::Classic(classic) => {
                classic.fail_all_waiting_requests(context);
                if classic.is_stored() {
                    self.append(context, GroupRecord::ClassicGroupMetadata(None));
                } else {
                    // The log has no snapshot of the group, so all its state is soft.
                    *classic = ClassicGroup::default();
                }
            }
            GroupMembersMut::Consumer(consumer) => consumer.delete(context),
            GroupMembersMut::Share(share) => share.delete(context),
            GroupMembersMut::Streams(streams) => streams.delete(context),
        }
    }
}
