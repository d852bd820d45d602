//! The sessions of a classic group's members: Heartbeat, LeaveGroup, and every timeout.
//!
//! Whenever a member is removed, its waiting requests get an error and the group rebalances.

use std::collections::HashMap;
use std::time::Instant;

use super::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::GroupContext;
use crate::group::{JoinGroupResult, MemberIdentity};
use crate::protocol::ErrorCode;

impl ClassicGroup {
    /// Handles Heartbeat. During the join phase it fails with REBALANCE_IN_PROGRESS, which tells the member
    /// to join again.
    pub fn heartbeat(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        caller: &MemberIdentity,
    ) -> Result<(), ErrorCode> {
        self.check_member_and_generation(caller)?;
        self.renew_session(context, &caller.member_id);
        if self.is_preparing_rebalance() { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    /// Renews a member's session. An unknown member is ignored, and a new member keeps the timeout of its
    /// first JoinGroup.
    pub fn renew_session(&mut self, context: &mut GroupContext<'_, '_>, member_id: &str) {
        if let Some(member) = self.members.get_mut(member_id).filter(|member| !member.session.is_new) {
            member.renew_session(context);
        }
    }

    /// Handles LeaveGroup, and returns one result for each member, in order.
    pub fn leave(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        leaving_members: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        let instances =
            self.members.iter().filter_map(|(id, member)| Some((member.instance_id.clone()?, id.clone())));
        let mut by_instance: HashMap<_, _> = instances.collect();
        let mut last_removed = None;
        let mut leave = |leaving: &MemberIdentity| {
            let static_member_id =
                leaving.instance_id.as_ref().map(|instance_id| by_instance.get(instance_id));
            let member_id = match static_member_id {
                Some(static_member_id) if leaving.member_id.is_empty() => {
                    static_member_id.ok_or(ErrorCode::UnknownMemberId)?
                }
                _ if self.pending_members.remove(&leaving.member_id).is_some() => return Ok(()),
                Some(Some(static_member_id)) if *static_member_id != leaving.member_id => {
                    return Err(ErrorCode::FencedInstanceId);
                }
                None | Some(Some(_)) if self.members.contains_key(&leaving.member_id) => &leaving.member_id,
                _ => return Err(ErrorCode::UnknownMemberId),
            };
            let member_id = last_removed.insert(member_id.clone());
            if let Some(instance_id) = &self.members[member_id].instance_id {
                by_instance.remove(instance_id);
            }
            self.remove_member(context, member_id);
            Ok(())
        };
        let results = leaving_members.iter().map(&mut leave).collect();
        match last_removed {
            Some(member_id) => self.prepare_rebalance(context, RebalanceCause::Member(&member_id, "left")),
            None => self.complete_join_if_all_joined(context),
        }
        self.recount_member_bytes();
        results
    }

    /// Removes the members and pending members whose time is up, ends a join phase whose time is up, and sets
    /// the group's timer for the next deadline.
    pub fn on_deadline(&mut self, context: &mut GroupContext<'_, '_>) {
        let now = context.now();
        self.pending_members.retain(|_, expires_at| *expires_at > now);
        let sync_is_over = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_late = |member: &ClassicGroupMember| {
            member.expires().is_some_and(|at| at <= now) || (sync_is_over && member.session.is_pending_sync)
        };
        let late: Vec<_> =
            self.members.iter().filter(|(_, member)| is_late(member)).map(|(id, _)| id.clone()).collect();
        late.iter().for_each(|member_id| self.remove_member(context, member_id));
        if let Some(member_id) = late.first() {
            self.prepare_rebalance(context, RebalanceCause::Member(member_id, "timed out"));
        }
        match self.state {
            ClassicGroupState::InitialDelay { until, limit, grew: true } if until <= now && now < limit => {
                let until = limit.min(now + context.config.broker.initial_rebalance_delay);
                self.state = ClassicGroupState::InitialDelay { until, limit, grew: false };
            }
            ClassicGroupState::InitialDelay { until, .. }
            | ClassicGroupState::PreparingRebalance { until }
                if until <= now =>
            {
                self.complete_join(context)
            }
            _ => self.complete_join_if_all_joined(context),
        }

        self.recount_member_bytes();
        let phase_ends = match self.state {
            ClassicGroupState::InitialDelay { until, .. }
            | ClassicGroupState::PreparingRebalance { until } => Some(until),
            _ => self.sync_deadline,
        };
        let sessions = self.members.values().filter_map(ClassicGroupMember::expires);
        if let Some(next) = sessions.chain(self.pending_members.values().copied()).chain(phase_ends).min() {
            context.schedule_deadline(next);
        }
    }

    fn remove_member(&mut self, context: &mut GroupContext<'_, '_>, member_id: &str) {
        if let Some(mut member) = self.members.remove(member_id) {
            member.fail_waiting_requests(context, "", ErrorCode::UnknownMemberId);
        }
        self.leader.take_if(|leader| leader == member_id);
    }
}

impl ClassicGroupMember {
    /// Starts a whole session timeout from now.
    pub(super) fn renew_session(&mut self, context: &mut GroupContext<'_, '_>) {
        self.session.expires = Some(context.schedule_deadline(context.now() + self.session_timeout));
    }

    /// When the member's session expires. A member that waits for a JoinGroup or SyncGroup response cannot
    /// send heartbeats, so it does not expire unless it is new.
    fn expires(&self) -> Option<Instant> {
        let waits = self.session.awaiting_join.is_some() || self.session.awaiting_sync.is_some();
        self.session.expires.filter(|_| self.session.is_new || !waits)
    }

    /// Responds with `code` to the member's waiting JoinGroup and SyncGroup, if it has any.
    pub(super) fn fail_waiting_requests(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        code: ErrorCode,
    ) {
        if let Some(responder) = self.session.awaiting_join.take() {
            context.step.respond(responder, JoinGroupResult::failed(code, member_id));
        }
        self.respond_to_sync(context, Err(code));
    }
}
