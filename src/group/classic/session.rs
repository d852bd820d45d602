//! Staying and going: heartbeats, leaving, and every timeout.

use std::collections::HashMap;
use std::time::Instant;

use super::{ClassicGroup, Member, Phase};
use crate::group::shard::Context;
use crate::group::{Caller, Joined};
use crate::protocol::ErrorCode;

impl ClassicGroup {
    pub fn heartbeat(&mut self, context: &mut Context<'_, '_>, caller: &Caller) -> Result<(), ErrorCode> {
        self.check_caller(caller)?;
        self.renew_session(context, &caller.member_id);
        if self.is_joining() { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    pub fn renew_session(&mut self, context: &mut Context<'_, '_>, member_id: &str) {
        if let Some(member) = self.members.get_mut(member_id).filter(|member| !member.session.is_new) {
            member.renew(context);
        }
    }

    pub fn leave(&mut self, context: &mut Context<'_, '_>, leavers: &[Caller]) -> Vec<Result<(), ErrorCode>> {
        let instances =
            self.members.iter().filter_map(|(id, member)| Some((member.instance_id.clone()?, id.clone())));
        let (mut by_instance, mut left) = (instances.collect::<HashMap<_, _>>(), None);
        let mut leave = |leaver: &Caller| {
            let holder = leaver.instance_id.as_ref().map(|instance_id| by_instance.get(instance_id));
            let member_id = match holder {
                Some(holder) if leaver.member_id.is_empty() => holder.ok_or(ErrorCode::UnknownMemberId)?,
                _ if self.promised.remove(&leaver.member_id).is_some() => return Ok(()),
                Some(Some(holder)) if *holder != leaver.member_id => return Err(ErrorCode::FencedInstanceId),
                None | Some(Some(_)) if self.members.contains_key(&leaver.member_id) => &leaver.member_id,
                _ => return Err(ErrorCode::UnknownMemberId),
            };
            let member_id = left.insert(member_id.clone());
            if let Some(instance_id) = &self.members[member_id].instance_id {
                by_instance.remove(instance_id);
            }
            self.remove(context, member_id);
            Ok(())
        };
        let results = leavers.iter().map(&mut leave).collect();
        match left {
            Some(member_id) => self.rebalance(context, format_args!("{member_id:?} left")),
            None => self.complete_join_if_all_came(context),
        }
        self.recount();
        results
    }

    pub fn on_deadline(&mut self, context: &mut Context<'_, '_>) {
        let now = context.now();
        self.promised.retain(|_, lapses| *lapses > now);
        let sync_is_over = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_late = |member: &Member| {
            member.expires().is_some_and(|at| at <= now) || (sync_is_over && member.session.owes_sync)
        };
        let late: Vec<_> =
            self.members.iter().filter(|(_, member)| is_late(member)).map(|(id, _)| id.clone()).collect();
        late.iter().for_each(|member_id| self.remove(context, member_id));
        if let Some(member_id) = late.first() {
            self.rebalance(context, format_args!("{member_id:?} timed out"));
        }
        match self.phase {
            Phase::Gathering { until, limit, grew: true } if until <= now && now < limit => {
                let until = limit.min(now + context.config.broker.initial_rebalance_delay);
                self.phase = Phase::Gathering { until, limit, grew: false };
            }
            Phase::Gathering { until, .. } | Phase::Joining { until } if until <= now => {
                self.complete_join(context)
            }
            _ => self.complete_join_if_all_came(context),
        }

        self.recount();
        let phase_ends = match self.phase {
            Phase::Gathering { until, .. } | Phase::Joining { until } => Some(until),
            _ => self.sync_deadline,
        };
        let sessions = self.members.values().filter_map(Member::expires);
        if let Some(next) = sessions.chain(self.promised.values().copied()).chain(phase_ends).min() {
            context.wake_at(next);
        }
    }

    fn remove(&mut self, context: &mut Context<'_, '_>, member_id: &str) {
        if let Some(mut member) = self.members.remove(member_id) {
            member.turn_away(context, "", ErrorCode::UnknownMemberId);
        }
        self.leader.take_if(|leader| leader == member_id);
    }
}

impl Member {
    pub(super) fn renew(&mut self, context: &mut Context<'_, '_>) {
        self.session.expires = Some(context.wake_at(context.now() + self.session_timeout));
    }

    /// A member that waits for us cannot heartbeat, and so does not expire.
    fn expires(&self) -> Option<Instant> {
        let waits = self.session.joining.is_some() || self.session.syncing.is_some();
        self.session.expires.filter(|_| self.session.is_new || !waits)
    }

    /// Fails whatever the member is waiting for.
    pub(super) fn turn_away(&mut self, context: &mut Context<'_, '_>, member_id: &str, code: ErrorCode) {
        if let Some(responder) = self.session.joining.take() {
            context.step.reply(responder, Joined::refused(code, member_id));
        }
        self.answer_sync(context, Err(code));
    }
}
