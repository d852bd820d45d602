//! ConsumerGroupHeartbeat, with which a member joins, reports its partitions and leaves, and the timeouts
//! that remove a member.
//!
//! Every check here comes before the first record, so a refused heartbeat changes no member and no epoch. The
//! caller may already have created or upgraded the group for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{CurrentAssignment, MemberMetadata, PartitionSet, STATIC_MEMBER_LEAVE_EPOCH};
use crate::config::GroupConfig;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::GroupContext;
use crate::group::state::{ConsumerGroupMember, ConsumerGroupMut, MemberDeadlines, topic_list_bytes};
use crate::group::{ClientInfo, CompiledRegex, MemberIdentity};
use crate::protocol::{ApiError, ErrorCode};
use crate::security::{AclAction, Principal};

/// A ConsumerGroupHeartbeat request. A field that the client left null is `None`, which means that it is
/// unchanged since the member's last heartbeat.
#[derive(Debug, Clone, Default)]
pub struct ConsumerHeartbeatParams {
    /// Member epoch 0 joins the group and -1 leaves it. With -2, a static member leaves and is expected back.
    pub member: MemberIdentity,
    pub client: ClientInfo,
    /// The client's principal, and the ACL operation that it needs on a topic for a regular expression to
    /// match that topic. It is `None` if the broker has no authorizer.
    pub regex_principal: Option<(Principal, AclAction)>,
    pub rack: Option<String>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<String>>,
    pub regex: Option<String>,
    /// The compiled form of the request's regular expression, if the caller has compiled it.
    pub compiled_regex: Option<Arc<CompiledRegex>>,
    pub assignor: Option<String>,
    /// The partitions that the member says it owns.
    pub owned_partitions: Option<PartitionSet>,
}

/// The content of a successful ConsumerGroupHeartbeat response.
#[derive(Debug, Clone)]
pub struct ConsumerHeartbeatResult {
    pub member_id: String,
    pub member_epoch: i32,
    pub heartbeat_interval: Duration,
    /// The member's partitions. They are sent only if the member may not know them: when it joins, when they
    /// change, and in response to a full request.
    pub assignment: Option<PartitionSet>,
}

impl GroupContext<'_, '_> {
    /// The group's settings: its own dynamic settings over the broker's.
    pub(in crate::group) fn group_config(&self) -> GroupConfig {
        self.step.image.group_config(self.config, self.group_id)
    }
}

impl ConsumerGroupMut<'_> {
    /// Handles ConsumerGroupHeartbeat: takes in the member's metadata, reconciles the member by one step, and
    /// renews its session.
    pub fn heartbeat(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        heartbeat: ConsumerHeartbeatParams,
    ) -> Result<ConsumerHeartbeatResult, ApiError> {
        let MemberIdentity { mut member_id, instance_id, generation_or_epoch: epoch } = heartbeat.member;
        self.set_regex_principal(heartbeat.regex_principal);
        if epoch < 0 {
            self.member(&member_id, instance_id.as_deref())?;
            self.leave(context, &member_id, epoch == STATIC_MEMBER_LEAVE_EPOCH);
            return Ok(ConsumerHeartbeatResult {
                member_id,
                member_epoch: epoch,
                heartbeat_interval: Duration::ZERO,
                assignment: None,
            });
        }
        if epoch == 0 {
            if member_id.is_empty() {
                member_id = context.ids.next_id().to_string();
            }
            self.check_admission(context, &member_id, instance_id.as_deref(), false)?;
        } else {
            check_heartbeat_epoch(
                &self.member(&member_id, instance_id.as_deref())?.current,
                epoch,
                heartbeat.owned_partitions.as_ref(),
            )?;
        }

        // A client sends every field after it has missed a response, so a full request gets the assignment
        // again.
        let is_full_request = heartbeat.rebalance_timeout.is_some()
            && (heartbeat.topics.is_some() || heartbeat.regex.is_some())
            && heartbeat.owned_partitions.is_some();
        let is_static = instance_id.is_some();
        let predecessor = instance_id
            .as_deref()
            .and_then(|instance_id| self.static_member_id(instance_id))
            .filter(|_| epoch == 0);
        let old = self
            .members()
            .get(predecessor.unwrap_or(&member_id))
            .map(|member| member.metadata.clone())
            .unwrap_or_default();
        let metadata = MemberMetadata {
            instance_id: instance_id.or(old.instance_id),
            rack: heartbeat.rack.or(old.rack),
            client: heartbeat.client,
            topics: heartbeat.topics.map_or(old.topics, Arc::new),
            regex: heartbeat.regex.unwrap_or(old.regex),
            rebalance_timeout: heartbeat.rebalance_timeout.unwrap_or(old.rebalance_timeout),
            assignor: heartbeat.assignor.or(old.assignor),
            classic: None,
        };
        self.check_memory(context, &member_id, &metadata, heartbeat.compiled_regex.as_deref())?;
        if epoch == 0 {
            self.replace_static_member(
                context,
                &member_id,
                metadata.instance_id.as_deref().filter(|_| is_static),
            );
        }
        let resubscribed = self.update_member_metadata(context, &member_id, metadata);
        if let Some(compiled) = heartbeat.compiled_regex {
            self.cache_member_regex(&member_id, compiled);
        }
        let config = context.group_config();
        let changed = self.assign_and_reconcile(
            context,
            &config,
            &member_id,
            resubscribed,
            heartbeat.owned_partitions.as_ref(),
        );

        let ConsumerGroupMember { metadata, current, deadlines } = &self.members()[&member_id];
        let session = Some(context.schedule_deadline(context.now() + config.session_timeout));
        let revoke_by =
            deadlines.rebalance.filter(|_| !changed).unwrap_or(context.now() + metadata.rebalance_timeout);
        let rebalance =
            (!current.pending_revocation.is_empty()).then(|| context.schedule_deadline(revoke_by));
        let assignment =
            (epoch == 0 || is_full_request || changed).then(|| current.assigned.keys().copied().collect());
        let member_epoch = current.member_epoch;
        *self.deadlines_mut(&member_id) = MemberDeadlines { session, rebalance };
        Ok(ConsumerHeartbeatResult {
            member_id,
            member_epoch,
            heartbeat_interval: config.heartbeat_interval,
            assignment,
        })
    }

    /// Checks that a member may join, or may replace the static member that has its instance id. A static
    /// member is replaced only after it has left, unless it or its replacement uses the classic protocol.
    pub(super) fn check_admission(
        &self,
        context: &GroupContext<'_, '_>,
        member_id: &str,
        instance_id: Option<&str>,
        is_classic: bool,
    ) -> Result<(), ErrorCode> {
        let Some(old_id) = instance_id.and_then(|instance_id| self.static_member_id(instance_id)) else {
            let is_full = self.members().len() >= context.config.broker.consumer_group_max_size;
            let has_room = self.members().contains_key(member_id)
                || (!is_full && context.limits.members.admits_one("a new member"));
            return if has_room { Ok(()) } else { Err(ErrorCode::GroupMaxSizeReached) };
        };
        let ConsumerGroupMember { metadata, current, .. } = &self.members()[old_id];
        let in_use =
            current.member_epoch != STATIC_MEMBER_LEAVE_EPOCH && !is_classic && metadata.classic.is_none();
        if old_id != member_id && (in_use || self.members().contains_key(member_id)) {
            return Err(ErrorCode::UnreleasedInstanceId);
        }
        Ok(())
    }

    /// Checks that the broker has the memory, and the log the room, for a member to have this metadata.
    /// Unchanged metadata is always accepted.
    pub(super) fn check_memory(
        &self,
        context: &GroupContext<'_, '_>,
        member_id: &str,
        subscription: &MemberMetadata,
        compiled: Option<&CompiledRegex>,
    ) -> Result<(), ApiError> {
        let predecessor =
            subscription.instance_id.as_deref().and_then(|instance_id| self.static_member_id(instance_id));
        let old = self.members().get(member_id).or_else(|| self.members().get(predecessor?));
        if old.is_some_and(|old| old.metadata == *subscription) {
            return Ok(());
        }
        let own_bytes = subscription.unshared_bytes(member_id);
        let mut growth = match old {
            Some(old) => own_bytes.saturating_sub(old.metadata.unshared_bytes(member_id)),
            None => own_bytes + context.group_id.len(),
        };
        if !self.subscriptions().has_topic_list(&subscription.topics) {
            growth += topic_list_bytes(&subscription.topics);
        }
        if !self.subscriptions().has_regex(&subscription.regex) {
            growth += compiled.map_or(0, CompiledRegex::memory_bytes);
        }
        if context.fits_in_log(own_bytes)
            && context.limits.member_bytes.admits_more(growth, "a member's subscription")
        {
            return Ok(());
        }
        let message =
            "The subscription would exceed max.group.member.bytes, or half of offsets.topic.segment.bytes.";
        Err(ApiError::new(ErrorCode::GroupMaxSizeReached, message))
    }

    /// If a member has this instance id, removes it and gives its metadata, target and assigned partitions to
    /// `member_id`, at member epoch 0. The group epoch stays. The caller must have checked the admission.
    pub(super) fn replace_static_member(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        instance_id: Option<&str>,
    ) {
        let Some(old_id) = instance_id.and_then(|instance_id| self.static_member_id(instance_id)).cloned()
        else {
            return;
        };
        let ConsumerGroupMember { metadata, current, .. } = self.members()[&old_id].clone();
        let target = self.target_of(&old_id).cloned().unwrap_or_default();
        let assigned = current.assigned.into_keys().map(|partition| (partition, 0)).collect();
        self.remove_member(context, &old_id);
        self.set_member_metadata(context, member_id, metadata);
        self.set_target_assignment(context, member_id, target);
        self.set_current_assignment(
            context,
            member_id,
            CurrentAssignment { assigned, ..CurrentAssignment::default() },
        );
    }

    /// Removes a member. A static member that is expected back keeps its assigned partitions instead, and
    /// frees only those that it was revoking.
    fn leave(&mut self, context: &mut GroupContext<'_, '_>, member_id: &str, is_expected_back: bool) {
        if is_expected_back {
            self.deadlines_mut(member_id).rebalance = None;
            let current = self.members()[member_id].current.clone();
            let away = CurrentAssignment {
                member_epoch: STATIC_MEMBER_LEAVE_EPOCH,
                pending_revocation: Default::default(),
                ..current
            };
            self.set_current_assignment(context, member_id, away);
        } else {
            self.fence_members(context, &[member_id.to_owned()], "left");
        }
    }

    /// Removes members and bumps the group epoch. `deed` is what they did, such as `left`.
    pub(super) fn fence_members(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_ids: &[String],
        deed: &'static str,
    ) {
        let Some(first) = member_ids.first() else { return };
        context.record_rebalance("epoch", self.group_epoch(), RebalanceCause::Member(first, deed));
        member_ids.iter().for_each(|member_id| self.remove_member(context, member_id));
        self.soft.last_left_ms = Some(context.step.now.wall_ms);
        self.refresh_group_epoch(context, true);
        if self.is_empty() {
            self.set_assignment_epoch(context);
        }
    }

    /// Removes the members whose session or rebalance timeout has passed, and sets the group's timer for the
    /// next deadline.
    pub fn on_deadline(&mut self, context: &mut GroupContext<'_, '_>) {
        let now = context.now();
        let is_late = |member: &ConsumerGroupMember| {
            member.deadlines.earliest().is_some_and(|deadline| deadline <= now)
        };
        let late: Vec<String> =
            self.members().iter().filter(|(_, member)| is_late(member)).map(|(id, _)| id.clone()).collect();
        self.fence_members(context, &late, "timed out");
        if let Some(next) = self.members().values().filter_map(|member| member.deadlines.earliest()).min() {
            context.schedule_deadline(next);
        }
    }

    /// Gives each member of a loaded or upgraded group a whole session timeout, and a whole rebalance timeout
    /// if it has partitions to revoke.
    pub fn resume(&mut self, context: &mut GroupContext<'_, '_>) {
        let now = context.now();
        let group_session_timeout = context.group_config().session_timeout;
        self.reset_all_deadlines(|member| {
            let ConsumerGroupMember { metadata, current, .. } = member;
            let session_timeout = metadata.classic.as_ref().map_or(group_session_timeout, |(own, _)| *own);
            let session = Some(context.schedule_deadline(now + session_timeout));
            let rebalance = (!current.pending_revocation.is_empty())
                .then(|| context.schedule_deadline(now + metadata.rebalance_timeout));
            MemberDeadlines { session, rebalance }
        });
    }
}

/// Checks the member epoch of a heartbeat. The previous epoch is accepted too if the member owns only
/// partitions that are assigned to it, because then it has merely lost a response.
fn check_heartbeat_epoch(
    current: &CurrentAssignment,
    epoch: i32,
    owned: Option<&PartitionSet>,
) -> Result<(), ApiError> {
    let holds_only_its_own =
        || owned.is_some_and(|owned| owned.iter().all(|partition| current.assigned.contains_key(partition)));
    if epoch == current.member_epoch
        || (epoch < current.member_epoch && epoch == current.previous_member_epoch && holds_only_its_own())
    {
        return Ok(());
    }
    let message = format!(
        "The member's epoch is {}, not {epoch}. It must give up its partitions and join again.",
        current.member_epoch
    );
    Err(ApiError::new(ErrorCode::FencedMemberEpoch, message))
}
