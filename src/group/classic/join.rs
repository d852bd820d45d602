//! The join phase of a classic rebalance: admitting members, and forming the next generation.
//!
//! The phase ends when every member has sent JoinGroup, or at the rebalance timeout. All the members of a
//! generation get their responses in one step, with the same leader and protocol.

use std::cmp::Reverse;
use std::time::Duration;

use super::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use crate::coordinator::Responder;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::GroupContext;
use crate::group::{
    CONSUMER_PROTOCOL_TYPE, JoinGroupParams, JoinGroupResult, MEMBER_OVERHEAD_BYTES, SupportedProtocols,
    embedded, protocols_bytes,
};
use crate::protocol::ErrorCode;

/// How long a new member's first JoinGroup may wait. After that the member is removed, because its client may
/// have given up and joined under another member id.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(300);

impl ClassicGroup {
    /// Handles JoinGroup. The responder is kept until the join phase ends, unless the request is refused or
    /// needs no rebalance.
    pub fn join(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        join: JoinGroupParams,
        responder: Responder<JoinGroupResult>,
    ) {
        if let Err(code) = self.check_join(context, &join) {
            let member_id = if code == ErrorCode::GroupMaxSizeReached { "" } else { &join.member_id };
            return context.step.respond(responder, JoinGroupResult::failed(code, member_id));
        }
        self.join_admitted(context, join, responder);
        self.recount_member_bytes();
    }

    fn join_admitted(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        join: JoinGroupParams,
        responder: Responder<JoinGroupResult>,
    ) {
        if self.members.contains_key(&join.member_id) {
            return self.rejoin(context, join, responder);
        }
        if self.pending_members.remove(&join.member_id).is_some() {
            return self.add_member(context, join.member_id.clone(), join, responder);
        }
        let prefix = join.instance_id.as_ref().unwrap_or(&join.client.id);
        let member_id = format!("{}-{}", &prefix[..prefix.floor_char_boundary(255)], context.ids.next_id().0);
        match join.instance_id.as_deref().map(|instance_id| self.static_member_id(instance_id).cloned()) {
            Some(Some(old_id)) => self.replace_static_member(context, &old_id, member_id, join, responder),
            None if join.requires_known_member_id => {
                context
                    .step
                    .respond(responder, JoinGroupResult::failed(ErrorCode::MemberIdRequired, &member_id));
                self.pending_members
                    .insert(member_id, context.schedule_deadline(context.now() + join.session_timeout));
            }
            _ => self.add_member(context, member_id, join, responder),
        }
    }

    /// Checks a JoinGroup against the group's size, the broker's limits, the other members' protocols and the
    /// known member ids.
    fn check_join(&self, context: &GroupContext<'_, '_>, join: &JoinGroupParams) -> Result<(), ErrorCode> {
        if self.is_vacant() && !join.member_id.is_empty() {
            return Err(ErrorCode::UnknownMemberId);
        }
        // During the join phase, only the members that have joined again count towards `group.max.size`. So a
        // group that is too large shrinks to the members that come first.
        let holds_place = |member: &ClassicGroupMember| {
            !self.is_preparing_rebalance() || member.session.awaiting_join.is_some()
        };
        let returning = self.members.get(&join.member_id).or_else(|| {
            self.members.get(
                self.static_member_id(join.instance_id.as_deref().filter(|_| join.member_id.is_empty())?)?,
            )
        });
        let max_size = context.config.broker.group_max_size;
        if self.members.len() >= max_size
            && !returning.is_some_and(holds_place)
            && self.members.values().filter(|member| holds_place(member)).count() >= max_size
        {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        if join.member_id.is_empty()
            && returning.is_none()
            && !context.limits.members.admits_one("a new member")
        {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let metadata_bytes = protocols_bytes(&join.protocols) + join.client.id.len();
        let growth = match returning {
            Some(member) => {
                metadata_bytes.saturating_sub(protocols_bytes(&member.protocols) + member.client.id.len())
            }
            None => {
                let names = join.instance_id.as_ref().map_or(0, String::len)
                    + join.protocol_type.len()
                    + context.group_id.len();
                MEMBER_OVERHEAD_BYTES + names + metadata_bytes
            }
        };
        // The whole group must fit in one record. Check that here and not only at SyncGroup, because a
        // returning static member has the group stored without a rebalance.
        let fits = growth == 0 || context.fits_in_log(self.memory_bytes() + growth);
        if !fits || !context.limits.member_bytes.admits_more(growth, "a member's metadata") {
            return Err(ErrorCode::GroupMaxSizeReached);
        }
        let shared =
            join.protocols.iter().any(|(name, _)| self.members.values().all(|member| member.supports(name)));
        if !shared
            || join.protocol_type.is_empty()
            || (!self.is_empty() && join.protocol_type != self.protocol_type)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if join.member_id.is_empty()
            || (self.pending_members.contains_key(&join.member_id) && join.instance_id.is_none())
        {
            return Ok(());
        }
        self.check_member(&join.member_id, join.instance_id.as_deref())
    }

    /// Adds a new member, whose JoinGroup waits, and starts a rebalance.
    fn add_member(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: String,
        join: JoinGroupParams,
        responder: Responder<JoinGroupResult>,
    ) {
        let mut member = ClassicGroupMember::new(
            join.instance_id,
            join.client,
            join.session_timeout,
            join.rebalance_timeout,
            join.protocols,
        );
        member.session.expires = Some(context.schedule_deadline(context.now() + NEW_MEMBER_TIMEOUT));
        member.session.is_new = true;
        member.session.awaiting_join = Some(responder);
        if let ClassicGroupState::InitialDelay { grew, .. } = &mut self.state {
            *grew = true;
        }
        self.protocol_type = join.protocol_type;
        self.leader.get_or_insert_with(|| member_id.clone());
        self.members.insert(member_id.clone(), member);
        self.prepare_rebalance(context, RebalanceCause::Member(&member_id, "joined"));
    }

    /// Handles JoinGroup from a member that the group already has.
    fn rejoin(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        join: JoinGroupParams,
        responder: Responder<JoinGroupResult>,
    ) {
        let member_id = join.member_id.clone();
        let unchanged = self.members[&member_id].protocols == join.protocols;
        // A member whose metadata is unchanged has only lost its response, and gets it again. The exception
        // is the leader of a stable group, which joins again to get a rebalance when it sees the topics
        // change.
        if unchanged
            && (self.state == ClassicGroupState::CompletingRebalance
                || (self.is_stable() && self.leader.as_ref() != Some(&member_id)))
        {
            return context.step.respond(responder, self.join_result(&member_id));
        }
        let resubscribed = !unchanged
            && !self.is_preparing_rebalance()
            && self.protocol_type == CONSUMER_PROTOCOL_TYPE
            && subscribed_topics(&self.members[&member_id].protocols) != subscribed_topics(&join.protocols);
        let deed = if resubscribed { "changed its subscription" } else { "joined again" };
        self.update_member(context, &member_id, join, responder);
        self.prepare_rebalance(context, RebalanceCause::Member(&member_id, deed));
    }

    /// Takes a member's new timeouts and protocols, and keeps its responder. An earlier JoinGroup that still
    /// waits is told to join again.
    fn update_member(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        join: JoinGroupParams,
        responder: Responder<JoinGroupResult>,
    ) {
        let member = self.members.get_mut(member_id).expect("the caller has checked the member");
        member.session_timeout = join.session_timeout;
        member.rebalance_timeout = join.rebalance_timeout;
        member.protocols = join.protocols;
        if let Some(earlier) = member.session.awaiting_join.replace(responder) {
            context.step.respond(earlier, JoinGroupResult::failed(ErrorCode::RebalanceInProgress, member_id));
        }
    }

    /// Gives a restarted static member its former place and assignment under a new member id, and fences the
    /// old id (KIP-345). A stable group does not rebalance, unless its choice of protocol changes.
    fn replace_static_member(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        old_id: &str,
        new_id: String,
        join: JoinGroupParams,
        responder: Responder<JoinGroupResult>,
    ) {
        let mut member = self.members.remove(old_id).expect("the instance was just found");
        member.fail_waiting_requests(context, old_id, ErrorCode::FencedInstanceId);
        member.client = join.client.clone();
        self.members.insert(new_id.clone(), member);
        let is_leader = self.leader.as_deref() == Some(old_id);
        let can_skip_assignment = join.can_skip_assignment;
        if is_leader {
            self.leader = Some(new_id.clone());
        }
        self.update_member(context, &new_id, join, responder);
        self.renew_session(context, &new_id);
        // A group that is not stable must rebalance, because its leader may already have computed an
        // assignment for the old member id.
        if !self.is_stable() || self.select_protocol() != self.protocol {
            return self
                .prepare_rebalance(context, RebalanceCause::Member(&new_id, "replaced a static member"));
        }
        self.write_snapshot(context);
        let joined = match self.join_result(&new_id) {
            // A leader that cannot be told to skip the assignment must not learn that it leads.
            joined if is_leader && !can_skip_assignment => {
                JoinGroupResult { leader: old_id.into(), members: Vec::new(), ..joined }
            }
            joined => JoinGroupResult { skip_assignment: is_leader, ..joined },
        };
        let responder = self.members.get_mut(&new_id).and_then(|member| member.session.awaiting_join.take());
        context.step.respond(responder.expect("the responder was just stored"), joined);
    }

    /// Starts the join phase unless it has already started, and ends it if every member has joined.
    pub(super) fn prepare_rebalance(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        cause: RebalanceCause<'_>,
    ) {
        if !self.is_preparing_rebalance() {
            context.rebalances += 1;
            context.record_rebalance("generation", self.generation, cause);
            for member in self.members.values_mut() {
                member.session.is_pending_sync = false;
                if self.state == ClassicGroupState::CompletingRebalance {
                    member.assignment.clear();
                    member.respond_to_sync(context, Err(ErrorCode::RebalanceInProgress));
                }
            }
            let delay = context.config.broker.initial_rebalance_delay;
            let limit = context.now() + self.rebalance_timeout();
            self.sync_deadline = None;
            self.state = match self.state {
                ClassicGroupState::Empty if delay.is_zero() => return self.complete_join(context),
                ClassicGroupState::Empty => ClassicGroupState::InitialDelay {
                    until: context.schedule_deadline(context.now() + delay),
                    limit,
                    grew: false,
                },
                _ => ClassicGroupState::PreparingRebalance { until: context.schedule_deadline(limit) },
            };
        }
        self.complete_join_if_all_joined(context);
    }

    pub(super) fn complete_join_if_all_joined(&mut self, context: &mut GroupContext<'_, '_>) {
        let all_joined = self.pending_members.is_empty()
            && self.members.values().all(|member| member.session.awaiting_join.is_some());
        if matches!(self.state, ClassicGroupState::PreparingRebalance { .. }) && all_joined {
            self.complete_join(context);
        }
    }

    /// Ends the join phase and forms the next generation. Dynamic members that did not join again are
    /// removed, and static members are kept.
    pub(super) fn complete_join(&mut self, context: &mut GroupContext<'_, '_>) {
        debug_assert!(
            self.is_preparing_rebalance() || self.is_empty(),
            "only a join phase forms a new generation"
        );
        self.members
            .retain(|_, member| member.session.awaiting_join.is_some() || member.instance_id.is_some());
        let has_joined =
            |id: &&String| self.members.get(*id).is_some_and(|member| member.session.awaiting_join.is_some());
        self.leader = self.leader.iter().chain(self.members.keys()).find(has_joined).cloned();
        let deadline = context.now() + self.rebalance_timeout();
        if self.leader.is_none() && !self.members.is_empty() {
            // Only absent static members remain, so no member can be the leader. Wait until one joins or
            // their sessions expire.
            let until = deadline.max(context.now() + Duration::from_millis(100));
            self.state = ClassicGroupState::PreparingRebalance { until: context.schedule_deadline(until) };
            return;
        }
        self.generation += 1;
        self.protocol = self.select_protocol();
        if self.members.is_empty() {
            self.state = ClassicGroupState::Empty;
            return self.write_snapshot(context);
        }
        self.state = ClassicGroupState::CompletingRebalance;
        self.sync_deadline = Some(context.schedule_deadline(deadline));
        for member_id in self.members.keys().cloned().collect::<Vec<_>>() {
            let joined = self.join_result(&member_id);
            let member = self.members.get_mut(&member_id).expect("the ids were just taken from the map");
            member.session.is_new = false;
            member.session.is_pending_sync = true;
            if let Some(responder) = member.session.awaiting_join.take() {
                context.step.respond(responder, joined);
            }
            member.renew_session(context);
        }
    }

    /// Chooses the group's protocol. Each member votes for the protocol that it prefers among those that
    /// every member supports.
    pub(super) fn select_protocol(&self) -> Option<String> {
        let names = self.members.values().next()?.protocols.iter().map(|(name, _)| name);
        let shared: Vec<_> =
            names.filter(|name| self.members.values().all(|member| member.supports(name))).collect();
        let first_choices = self
            .members
            .values()
            .map(|member| member.protocols.iter().find(|(name, _)| shared.contains(&name)));
        let first_choices: Vec<_> = first_choices.flatten().collect();
        let votes = |protocol: &String| first_choices.iter().filter(|(name, _)| name == protocol).count();
        shared.iter().copied().min_by_key(|protocol| Reverse(votes(protocol))).cloned()
    }

    /// The JoinGroup response for one member of the present generation.
    fn join_result(&self, member_id: &str) -> JoinGroupResult {
        let is_leader = self.leader.as_deref() == Some(member_id);
        let members = self.members.iter().take(if is_leader { usize::MAX } else { 0 });
        let describe = |(id, member): (&String, &ClassicGroupMember)| {
            (id.clone(), member.instance_id.clone(), member.metadata(self.protocol.as_deref()))
        };
        JoinGroupResult {
            error: None,
            member_id: member_id.into(),
            generation: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol: self.protocol.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            skip_assignment: false,
            members: members.map(describe).collect(),
        }
    }
}

/// The topics in a consumer's metadata for its first protocol, sorted, or `None` if they cannot be read.
fn subscribed_topics(protocols: &SupportedProtocols) -> Option<Vec<String>> {
    let (_, metadata) = protocols.first()?;
    let mut topics = embedded::read_topics(metadata).ok()?;
    topics.sort_unstable();
    Some(topics)
}
