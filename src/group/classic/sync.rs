//! The sync phase of a classic rebalance: the leader's assignment is stored, and then each member gets its
//! part.
//!
//! No member gets its assignment before the snapshot that holds it has committed.

use std::collections::HashMap;

use super::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use crate::coordinator::Responder;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::GroupContext;
use crate::group::{SyncGroupParams, SyncGroupResult, SyncedAssignment};
use crate::protocol::ErrorCode;

impl ClassicGroup {
    /// Handles SyncGroup. The responder is kept until the leader has sent the assignment.
    pub fn sync(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        sync: SyncGroupParams,
        responder: Responder<SyncGroupResult>,
    ) {
        if let Err(code) = self.check_sync(&sync) {
            return context.step.respond(responder, Err(code));
        }
        let member = self.members.get_mut(&sync.member.member_id).expect("the caller was checked");
        member.respond_to_sync(context, Err(ErrorCode::RebalanceInProgress));
        member.session.is_pending_sync = false;
        member.session.awaiting_sync = Some(responder);

        let is_leaders_assignment = self.state == ClassicGroupState::CompletingRebalance
            && self.leader.as_ref() == Some(&sync.member.member_id);
        let growth = || {
            let new: usize = sync.assignments.iter().map(|(_, assignment)| assignment.len()).sum();
            new.saturating_sub(self.members.values().map(|member| member.assignment.len()).sum())
        };
        if is_leaders_assignment
            && !(context.fits_in_log(self.stored_bytes(&sync))
                && context.limits.member_bytes.admits_more(growth(), "a group's assignment"))
        {
            // Kafka also responds with UNKNOWN_SERVER_ERROR when a group is too large to store.
            self.members
                .values_mut()
                .for_each(|member| member.respond_to_sync(context, Err(ErrorCode::UnknownServerError)));
            return self.prepare_rebalance(context, RebalanceCause::Other("its assignment was too large"));
        }
        if is_leaders_assignment {
            let mut assignments: HashMap<_, _> = sync.assignments.into_iter().collect();
            self.members
                .iter_mut()
                .for_each(|(id, member)| member.assignment = assignments.remove(id).unwrap_or_default());
            self.state = ClassicGroupState::Stable;
            self.recount_member_bytes();
            self.write_snapshot(context);
        }
        if self.is_stable() {
            for member in self.members.values_mut().filter(|member| member.session.awaiting_sync.is_some()) {
                let synced = SyncedAssignment {
                    protocol_type: Some(self.protocol_type.clone()),
                    protocol: self.protocol.clone(),
                    assignment: member.assignment.clone(),
                };
                member.respond_to_sync(context, Ok(synced));
            }
        }
    }

    /// An estimate of the size of the group's snapshot with the leader's assignment.
    fn stored_bytes(&self, sync: &SyncGroupParams) -> usize {
        let size = |(id, member): (&String, &ClassicGroupMember)| {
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

    fn check_sync(&self, sync: &SyncGroupParams) -> Result<(), ErrorCode> {
        self.check_member_and_generation(&sync.member)?;
        if sync.protocol_type.as_ref().is_some_and(|sent| *sent != self.protocol_type)
            || sync.protocol.as_ref().zip(self.protocol.as_ref()).is_some_and(|(sent, chosen)| sent != chosen)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if self.is_preparing_rebalance() { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }
}

impl ClassicGroupMember {
    /// Responds to the member's waiting SyncGroup, if it has one. That also renews its session, because the
    /// member could not send heartbeats while it waited.
    pub(super) fn respond_to_sync(&mut self, context: &mut GroupContext<'_, '_>, result: SyncGroupResult) {
        if let Some(responder) = self.session.awaiting_sync.take() {
            context.step.respond(responder, result);
            self.renew_session(context);
        }
    }
}
