//! Members that use the classic protocol inside a consumer group, during a migration.
//!
//! A classic member's generation is its member epoch. Its JoinGroup reports the partitions that it owns and
//! reconciles it by one step, its SyncGroup fetches the result, and its Heartbeat tells it when to join
//! again. The coordinator computes the assignment, so no classic member is a leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{ConsumerGroupMetadata, ConsumerRecord, Current, Partitions, Subscription};
use crate::group::embedded::{self, Named};
use crate::group::record::GroupRecord;
use crate::group::shard::Context;
use crate::group::state::{ConsumerGroupMut, Group, GroupMembersMut, Member, MemberDeadlines};
use crate::group::{CONSUMER_PROTOCOL, Caller, Join, Joined, SyncRequest, SyncResult, Synced, classic};
use crate::metadata::Image;
use crate::protocol::ErrorCode;

/// A member of a classic group, in the form that a consumer group takes over during an upgrade.
pub(in crate::group) struct ConvertedMember {
    pub member_id: String,
    pub metadata: Subscription,
    /// The partitions that the classic group's leader assigned to the member.
    pub assignment: Named,
}

impl ConsumerGroupMut<'_> {
    /// Handles JoinGroup, and responds at once.
    pub fn classic_join(&mut self, context: &mut Context<'_, '_>, join: &Join) -> Result<Joined, ErrorCode> {
        if self.is_empty() {
            return Err(ErrorCode::UnknownMemberId);
        }
        let classic_members =
            || self.members().values().filter_map(|member| member.subscription.classic.as_ref());
        let shared = |name: &String| {
            classic_members().all(|(_, protocols)| protocols.iter().any(|(other, _)| other == name))
        };
        if join.protocol_type != CONSUMER_PROTOCOL || !join.protocols.iter().any(|(name, _)| shared(name)) {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let (protocol, metadata) = &join.protocols[0];
        let embedded =
            embedded::read_subscription(metadata).map_err(|_| ErrorCode::InconsistentGroupProtocol)?;
        let member_id =
            if join.member_id.is_empty() { context.ids.draw().to_string() } else { join.member_id.clone() };
        let takes_over = match (join.member_id.is_empty(), join.instance_id.as_deref()) {
            (true, None) if join.expects_member_id => {
                return Ok(Joined::refused(ErrorCode::MemberIdRequired, &member_id));
            }
            (false, instance_id @ Some(_)) => self.member(&member_id, instance_id).map(|_| false)?,
            (_, instance_id) => {
                self.check_admission(context, &member_id, instance_id, true).map(|()| true)?
            }
        };
        let predecessor = join
            .instance_id
            .as_deref()
            .and_then(|instance_id| self.id_of_instance(instance_id))
            .unwrap_or(&member_id);

        let subscription = Subscription {
            instance_id: join.instance_id.clone(),
            rack: embedded.rack,
            client: join.client.clone(),
            topics: Arc::new(embedded.topics.into_iter().collect()),
            pattern: String::new(),
            rebalance_timeout: join.rebalance_timeout,
            assignor: self.members().get(predecessor).and_then(|member| member.subscription.assignor.clone()),
            classic: Some((join.session_timeout, join.protocols.clone())),
        };
        self.check_room(context, &member_id, &subscription, None).map_err(|error| error.code)?;
        self.take_over(context, &member_id, join.instance_id.as_deref().filter(|_| takes_over));
        let resubscribed = self.subscribe(context, &member_id, subscription);
        let owned = by_id(&embedded.owned, context.step.image);
        // A classic member gets its assignment only when it joins, so the target is computed now, without
        // waiting for `group.consumer.assignment.interval.ms`.
        self.soft.assigned_at = None;
        self.advance(context, &context.group_config(), &member_id, resubscribed, Some(&owned));
        let session = Some(context.wake_at(context.now() + join.session_timeout));
        let rebalance = Some(context.wake_at(context.now() + join.rebalance_timeout));
        *self.deadlines_mut(&member_id) = MemberDeadlines { session, rebalance };
        let generation = self.members()[&member_id].current.epoch;
        Ok(Joined {
            member_id,
            generation,
            protocol_type: Some(CONSUMER_PROTOCOL.into()),
            protocol: Some(protocol.clone()),
            ..Joined::default()
        })
    }

    /// Handles SyncGroup: returns the member's assigned partitions in the classic format.
    pub fn classic_sync(&mut self, context: &mut Context<'_, '_>, sync: SyncRequest) -> SyncResult {
        self.classic_caller(context, &sync.caller)?;
        let member = &self.members()[&sync.caller.member_id];
        let first_protocol =
            member.subscription.classic.as_ref().and_then(|(_, protocols)| protocols.first());
        if sync.protocol_type.as_ref().is_some_and(|sent| sent != CONSUMER_PROTOCOL)
            || sync.protocol.as_ref().is_some_and(|sent| first_protocol.is_none_or(|(name, _)| name != sent))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // A member that is behind the group epoch must join again. But if it has partitions to revoke, it
        // first needs this assignment to learn which they are.
        if member.current.epoch < self.group_epoch() && member.current.revoking.is_empty() {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let assignment = member.classic_assignment(context.step.image);
        self.deadlines_mut(&sync.caller.member_id).rebalance = None;
        Ok(Synced { protocol_type: sync.protocol_type, protocol: sync.protocol, assignment })
    }

    /// Handles Heartbeat. It fails with REBALANCE_IN_PROGRESS if the member has a step of reconciliation to
    /// take, and the member must then join within its rebalance timeout.
    pub fn classic_heartbeat(
        &mut self,
        context: &mut Context<'_, '_>,
        caller: &Caller,
    ) -> Result<(), ErrorCode> {
        self.classic_caller(context, caller)?;
        self.refresh_epoch(context, false);
        let Member { subscription, current, .. } = &self.members()[&caller.member_id];
        let mut missing = self
            .target_of(&caller.member_id)
            .into_iter()
            .flatten()
            .filter(|partition| !current.assigned.contains_key(partition));
        let can_take_rest = current.waits && missing.all(|partition| !self.is_owned(partition));
        if current.epoch == self.group_epoch() && current.revoking.is_empty() && !can_take_rest {
            return Ok(());
        }
        let join_by = context.wake_at(context.now() + subscription.rebalance_timeout);
        self.deadlines_mut(&caller.member_id).rebalance.get_or_insert(join_by);
        Err(ErrorCode::RebalanceInProgress)
    }

    /// Handles LeaveGroup. Administrators use that request too, so it removes members of either protocol.
    pub fn classic_leave(
        &mut self,
        context: &mut Context<'_, '_>,
        leaving_members: &[Caller],
    ) -> Vec<Result<(), ErrorCode>> {
        let identify = |leaving: &Caller| match leaving.instance_id.as_deref() {
            Some(instance_id) if leaving.member_id.is_empty() => {
                self.id_of_instance(instance_id).cloned().ok_or(ErrorCode::UnknownMemberId)
            }
            instance_id => self.member(&leaving.member_id, instance_id).map(|_| leaving.member_id.clone()),
        };
        let identified: Vec<_> = leaving_members.iter().map(identify).collect();
        self.evict(context, &identified.iter().flatten().cloned().collect::<Vec<_>>(), "left");
        identified.into_iter().map(|result| result.map(drop)).collect()
    }

    /// Checks that the caller is a classic member with the right generation, and renews its session.
    fn classic_caller(&mut self, context: &mut Context<'_, '_>, caller: &Caller) -> Result<(), ErrorCode> {
        let member = self.member(&caller.member_id, caller.instance_id.as_deref())?;
        let (session_timeout, _) = member.subscription.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        if caller.generation != member.current.epoch {
            return Err(ErrorCode::IllegalGeneration);
        }
        let session_ends = context.wake_at(context.now() + *session_timeout);
        self.deadlines_mut(&caller.member_id).session = Some(session_ends);
        Ok(())
    }
}

impl Group {
    /// Appends the records of a new consumer group, which takes over the members and the generation of the
    /// classic group that it replaces. The caller must have deleted the classic group.
    pub fn create_consumer_group(
        &mut self,
        context: &mut Context<'_, '_>,
        generation: i32,
        members: Vec<ConvertedMember>,
        was_stable: bool,
    ) {
        for ConvertedMember { member_id, metadata, assignment } in members {
            let target = by_id(&assignment, context.step.image);
            let assigned = target.iter().map(|partition| (*partition, generation)).collect();
            let current =
                Current { epoch: generation, previous_epoch: generation, assigned, ..Current::default() };
            for record in [
                ConsumerRecord::MemberMetadata(member_id.clone(), Some(metadata)),
                ConsumerRecord::TargetAssignmentMember(member_id.clone(), Some(target)),
                ConsumerRecord::CurrentMemberAssignment(member_id, Some(current)),
            ] {
                self.append(context, GroupRecord::Consumer(record));
            }
        }
        // A classic group that was rebalancing may have left partitions unassigned. A hash of 0 matches no
        // set of topics, so the next heartbeat raises the group epoch and computes a new target assignment.
        let metadata_hash = match self.membership_mut() {
            GroupMembersMut::Consumer(mut consumer) if was_stable => consumer.hash_topics(context),
            _ => 0,
        };
        // Reconciliation must never give a member epoch 0, because a heartbeat with that epoch means "join".
        let group_epoch = generation.max(1);
        let metadata = ConsumerGroupMetadata { group_epoch, metadata_hash: Some(metadata_hash) };
        self.append(context, GroupRecord::Consumer(ConsumerRecord::GroupMetadata(Some(metadata))));
        self.append(
            context,
            GroupRecord::Consumer(ConsumerRecord::TargetAssignmentMetadata(Some(group_epoch))),
        );
        self.resume(context);
    }
}

impl Member {
    /// This member as a member of a classic group, or `None` if it uses the consumer protocol.
    pub fn to_classic_member(&self, image: &Image) -> Option<classic::Member> {
        let Subscription { instance_id, client, rebalance_timeout, classic, .. } = &self.subscription;
        let (session_timeout, protocols) = classic.clone()?;
        let mut member = classic::Member::new(
            instance_id.clone(),
            client.clone(),
            session_timeout,
            *rebalance_timeout,
            protocols,
        );
        member.assignment = self.classic_assignment(image);
        Some(member)
    }

    /// The member's assigned partitions as a classic assignment, in the version of the member's own
    /// subscription.
    fn classic_assignment(&self, image: &Image) -> Bytes {
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for (topic_id, index) in self.current.assigned.keys() {
            if let Some(topic) = image.topic_by_id(*topic_id) {
                named.entry(topic.name.to_string()).or_default().push(*index);
            }
        }
        let metadata = self.subscription.classic.as_ref().and_then(|(_, protocols)| protocols.first());
        let version = metadata
            .and_then(|(_, metadata)| embedded::read_subscription(metadata).ok())
            .unwrap_or_default()
            .version;
        embedded::write_assignment(version, &named.into_iter().collect())
    }
}

/// Converts topic names to topic ids, and drops the topics that do not exist.
fn by_id(named: &Named, image: &Image) -> Partitions {
    let known = named.iter().filter_map(|(name, indexes)| Some((image.topics.get(&**name)?.id, indexes)));
    known.flat_map(|(id, indexes)| indexes.iter().map(move |index| (id, *index))).collect()
}
