//! The sync phase of a classic rebalance: the leader's assignment is stored, and then each member gets its
//! part.
//!
//! No member gets its assignment before the snapshot that holds it has committed.

use std::collections::HashMap;

use super::{ClassicGroup, Member, Phase};
use crate::coordinator::Responder;
use crate::group::shard::Context;
use crate::group::{SyncRequest, SyncResult, Synced};
use crate::protocol::ErrorCode;

impl ClassicGroup {
    /// Handles SyncGroup. The responder is kept until the leader has sent the assignment.
    pub fn sync(
        &mut self,
        context: &mut Context<'_, '_>,
        sync: SyncRequest,
        responder: Responder<SyncResult>,
    ) {
        if let Err(code) = self.check_sync(&sync) {
            return context.step.reply(responder, Err(code));
        }
        let member = self.members.get_mut(&sync.caller.member_id).expect("the caller was checked");
        member.answer_sync(context, Err(ErrorCode::RebalanceInProgress));
        member.session.owes_sync = false;
        member.session.syncing = Some(responder);

        let is_leaders_assignment =
            self.phase == Phase::Syncing && self.leader.as_ref() == Some(&sync.caller.member_id);
        let growth = || {
            let new: usize = sync.assignments.iter().map(|(_, assignment)| assignment.len()).sum();
            new.saturating_sub(self.members.values().map(|member| member.assignment.len()).sum())
        };
        if is_leaders_assignment
            && !(context.may_store(self.stored_bytes(&sync))
                && context.limits.member_bytes.admits_more(growth(), "a group's assignment"))
        {
            // Kafka also responds with UNKNOWN_SERVER_ERROR when a group is too large to store.
            self.members
                .values_mut()
                .for_each(|member| member.answer_sync(context, Err(ErrorCode::UnknownServerError)));
            return self.rebalance(context, format_args!("its assignment was too large"));
        }
        if is_leaders_assignment {
            let mut assignments: HashMap<_, _> = sync.assignments.into_iter().collect();
            self.members
                .iter_mut()
                .for_each(|(id, member)| member.assignment = assignments.remove(id).unwrap_or_default());
            self.phase = Phase::Stable;
            self.recount();
            self.store(context);
        }
        if self.is_stable() {
            for member in self.members.values_mut().filter(|member| member.session.syncing.is_some()) {
                let synced = Synced {
                    protocol_type: Some(self.protocol_type.clone()),
                    protocol: self.protocol.clone(),
                    assignment: member.assignment.clone(),
                };
                member.answer_sync(context, Ok(synced));
            }
        }
    }

    /// An estimate of the size of the group's snapshot with the leader's assignment.
    fn stored_bytes(&self, sync: &SyncRequest) -> usize {
        let size = |(id, member): (&String, &Member)| {
            let names =
                id.len() + member.client.id.len() + member.instance_id.as_ref().map_or(0, String::len);
            names + member.metadata(self.protocol.as_deref()).len() + 80
        };
        self.members
            .iter()
            .map(size)
            .chain(sync.assignments.iter().map(|(_, assignment)| assignment.len()))
            .sum()
    }

    fn check_sync(&self, sync: &SyncRequest) -> Result<(), ErrorCode> {
        self.check_caller(&sync.caller)?;
        if sync.protocol_type.as_ref().is_some_and(|sent| *sent != self.protocol_type)
            || sync.protocol.as_ref().zip(self.protocol.as_ref()).is_some_and(|(sent, chosen)| sent != chosen)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if self.is_joining() { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }
}

impl Member {
    /// Responds to the member's waiting SyncGroup, if it has one. That also renews its session, because the
    /// member could not send heartbeats while it waited.
    pub(super) fn answer_sync(&mut self, context: &mut Context<'_, '_>, result: SyncResult) {
        if let Some(responder) = self.session.syncing.take() {
            context.step.reply(responder, result);
            self.renew(context);
        }
    }
}
