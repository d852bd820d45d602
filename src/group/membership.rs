//! Sends each membership request to the protocol that its group is using.

use super::classic::ClassicGroup;
use super::consumer::{Beat, Heartbeat};
use super::record::GroupRecord;
use super::shard::{Context, GroupShard};
use super::state::{Group, GroupMembershipMut, Members};
use super::{Caller, Join, Joined, SyncRequest, SyncResult, max_stored_bytes};
use crate::coordinator::{Responder, Step};
use crate::protocol::{ErrorCode, Refusal};

impl GroupShard {
    pub fn join(&mut self, step: &mut Step<'_>, group_id: &str, join: Join, responder: Responder<Joined>) {
        if !self.has_room_for(group_id) {
            return step.reply(responder, Joined::refused(ErrorCode::GroupMaxSizeReached, ""));
        }
        self.with_group(group_id, step, |group, context| {
            if join.member_id.is_empty()
                && matches!(group.membership(), Members::Consumer(consumer) if consumer.is_empty())
            {
                group.delete_membership(context);
            }
            match group.membership_mut() {
                GroupMembershipMut::Classic(classic) => classic.join(context, join, responder),
                GroupMembershipMut::Consumer(mut consumer) => {
                    let joined = consumer.classic_join(context, &join);
                    context.step.reply(
                        responder,
                        joined.unwrap_or_else(|code| Joined::refused(code, &join.member_id)),
                    );
                    group.downgrade_if_all_classic(context);
                }
            }
        });
    }

    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        sync: SyncRequest,
        responder: Responder<SyncResult>,
    ) {
        self.with_group(group_id, step, |group, context| match group.membership_mut() {
            GroupMembershipMut::Classic(classic) => classic.sync(context, sync, responder),
            GroupMembershipMut::Consumer(mut consumer) => {
                let synced = consumer.classic_sync(context, sync);
                context.step.reply(responder, synced);
            }
        });
    }

    pub fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        caller: &Caller,
    ) -> Result<(), ErrorCode> {
        self.with_group(group_id, step, |group, context| match group.membership_mut() {
            GroupMembershipMut::Classic(classic) => classic.heartbeat(context, caller),
            GroupMembershipMut::Consumer(mut consumer) => consumer.classic_heartbeat(context, caller),
        })
    }

    /// Removes members, each named by its id, its instance id or both.
    pub fn leave(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        leavers: &[Caller],
    ) -> Vec<Result<(), ErrorCode>> {
        self.with_group(group_id, step, |group, context| {
            let results = match group.membership_mut() {
                GroupMembershipMut::Classic(classic) => classic.leave(context, leavers),
                GroupMembershipMut::Consumer(mut consumer) => consumer.classic_leave(context, leavers),
            };
            group.downgrade_if_all_classic(context);
            results
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        heartbeat: Heartbeat,
    ) -> Result<Beat, Refusal> {
        if heartbeat.topics.iter().flatten().map(|name| name.len() + 2).sum::<usize>()
            > max_stored_bytes(&self.config)
        {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                "The subscription is too large for offsets.topic.segment.bytes.",
            ));
        }
        if heartbeat.caller.generation == 0 && !self.has_room_for(group_id) {
            return Err(Refusal::new(
                ErrorCode::GroupMaxSizeReached,
                "The broker has reached max.groups or max.group.member.bytes.",
            ));
        }
        self.with_group(group_id, step, |group, context| {
            if heartbeat.caller.generation == 0 {
                group.upgrade(context)?;
            }
            let GroupMembershipMut::Consumer(mut consumer) = group.membership_mut() else {
                return Err(Refusal::new(
                    ErrorCode::GroupIdNotFound,
                    "No group of this id uses the consumer protocol.",
                ));
            };
            let leaves = heartbeat.caller.generation == -1;
            let beat = consumer.heartbeat(context, heartbeat);
            if leaves {
                group.downgrade_if_all_classic(context);
            }
            beat
        })
    }
}

impl Members {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    pub(super) fn count(&self) -> usize {
        match self {
            Self::Classic(group) => group.count(),
            Self::Consumer(group) => group.members().len(),
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Classic(group) => group.memory_bytes(),
            Self::Consumer(group) => group.memory_bytes(),
        }
    }
}

impl Group {
    /// Starts the timeouts of a group that has just been loaded or converted. Deadlines are not logged, so
    /// every member gets its whole timeouts.
    pub(super) fn resume(&mut self, context: &mut Context<'_, '_>) {
        match self.membership_mut() {
            GroupMembershipMut::Classic(classic) => classic.resume(context),
            GroupMembershipMut::Consumer(mut consumer) => consumer.resume(context),
        }
    }

    /// Acts on each of the group's deadlines that has passed, and sets the group's timer for the next one.
    pub(super) fn on_deadline(&mut self, context: &mut Context<'_, '_>) {
        match self.membership_mut() {
            GroupMembershipMut::Classic(classic) => classic.on_deadline(context),
            GroupMembershipMut::Consumer(mut consumer) => consumer.on_deadline(context),
        }
        self.downgrade_if_all_classic(context);
    }

    /// Deletes the group's members and metadata, and keeps its offsets. An empty classic group remains.
    pub(super) fn delete_membership(&mut self, context: &mut Context<'_, '_>) {
        match self.membership_mut() {
            GroupMembershipMut::Classic(classic) => {
                classic.fail_all_waiting_requests(context);
                if classic.is_stored() {
                    self.append(context, GroupRecord::ClassicGroupMetadata(None));
                } else {
                    // The group has never completed a rebalance, so all its state is soft.
                    *classic = ClassicGroup::default();
                }
            }
            GroupMembershipMut::Consumer(consumer) => consumer.delete(context),
        }
    }
}
