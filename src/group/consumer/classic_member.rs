//! Members that use the classic protocol inside a consumer group, during a migration.
//!
//! A classic member's generation is its member epoch. Its JoinGroup reports the partitions that it owns and
//! reconciles it by one step, its SyncGroup fetches the result, and its Heartbeat tells it when to join
//! again. The coordinator computes the assignment, so no classic member is a leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{ConsumerGroupMetadata, ConsumerRecord, CurrentAssignment, MemberMetadata, PartitionSet};
use crate::group::embedded::{self, PartitionsByTopicName};
use crate::group::record::GroupRecord;
use crate::group::shard::GroupContext;
use crate::group::state::{ConsumerGroupMember, ConsumerGroupMut, Group, GroupMembersMut, MemberDeadlines};
use crate::group::{
    CONSUMER_PROTOCOL_TYPE, JoinGroupParams, JoinGroupResult, MemberIdentity, SyncGroupParams,
    SyncGroupResult, SyncedAssignment, classic,
};
use crate::metadata::MetadataImage;
use crate::protocol::ErrorCode;

/// A member of a classic group, in the form that a consumer group takes over during an upgrade.
pub(in crate::group) struct ConvertedMember {
    pub member_id: String,
    pub metadata: MemberMetadata,
    /// The partitions that the classic group's leader assigned to the member.
    pub assignment: PartitionsByTopicName,
}

impl ConsumerGroupMut<'_> {
    /// Handles JoinGroup, and responds at once.
    pub fn classic_join(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        join: &JoinGroupParams,
    ) -> Result<JoinGroupResult, ErrorCode> {
        if self.is_empty() {
            return Err(ErrorCode::UnknownMemberId);
        }
        let classic_members =
            || self.members().values().filter_map(|member| member.metadata.classic.as_ref());
        let shared = |name: &String| {
            classic_members().all(|(_, protocols)| protocols.iter().any(|(other, _)| other == name))
        };
        if join.protocol_type != CONSUMER_PROTOCOL_TYPE
            || !join.protocols.iter().any(|(name, _)| shared(name))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let (protocol, metadata) = &join.protocols[0];
        let embedded =
            embedded::read_subscription(metadata).map_err(|_| ErrorCode::InconsistentGroupProtocol)?;
        let member_id = if join.member_id.is_empty() {
            context.ids.next_id().to_string()
        } else {
            join.member_id.clone()
        };
        let takes_over = match (join.member_id.is_empty(), join.instance_id.as_deref()) {
            (true, None) if join.requires_known_member_id => {
                return Ok(JoinGroupResult::failed(ErrorCode::MemberIdRequired, &member_id));
            }
            (false, instance_id @ Some(_)) => self.member(&member_id, instance_id).map(|_| false)?,
            (_, instance_id) => {
                self.check_admission(context, &member_id, instance_id, true).map(|()| true)?
            }
        };
        let predecessor = join
            .instance_id
            .as_deref()
            .and_then(|instance_id| self.static_member_id(instance_id))
            .unwrap_or(&member_id);

        let subscription = MemberMetadata {
            instance_id: join.instance_id.clone(),
            rack: embedded.rack,
            client: join.client.clone(),
            topics: Arc::new(embedded.topics.into_iter().collect()),
            regex: String::new(),
            rebalance_timeout: join.rebalance_timeout,
            assignor: self.members().get(predecessor).and_then(|member| member.metadata.assignor.clone()),
            classic: Some((join.session_timeout, join.protocols.clone())),
        };
        self.check_memory(context, &member_id, &subscription, None).map_err(|error| error.code)?;
        self.replace_static_member(context, &member_id, join.instance_id.as_deref().filter(|_| takes_over));
        let resubscribed = self.update_member_metadata(context, &member_id, subscription);
        let owned = to_topic_id_partitions(&embedded.owned, context.step.image);
        // A classic member gets its assignment only when it joins, so the target is computed now, without
        // waiting for `group.consumer.assignment.interval.ms`.
        self.soft.assigned_at = None;
        self.assign_and_reconcile(context, &context.group_config(), &member_id, resubscribed, Some(&owned));
        let session = Some(context.schedule_deadline(context.now() + join.session_timeout));
        let rebalance = Some(context.schedule_deadline(context.now() + join.rebalance_timeout));
        *self.deadlines_mut(&member_id) = MemberDeadlines { session, rebalance };
        let generation = self.members()[&member_id].current.member_epoch;
        Ok(JoinGroupResult {
            member_id,
            generation,
            protocol_type: Some(CONSUMER_PROTOCOL_TYPE.into()),
            protocol: Some(protocol.clone()),
            ..JoinGroupResult::default()
        })
    }

    /// Handles SyncGroup: returns the member's assigned partitions in the classic format.
    pub fn classic_sync(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        sync: SyncGroupParams,
    ) -> SyncGroupResult {
        self.check_and_renew_classic_member(context, &sync.member)?;
        let member = &self.members()[&sync.member.member_id];
        let first_protocol = member.metadata.classic.as_ref().and_then(|(_, protocols)| protocols.first());
        if sync.protocol_type.as_ref().is_some_and(|sent| sent != CONSUMER_PROTOCOL_TYPE)
            || sync.protocol.as_ref().is_some_and(|sent| first_protocol.is_none_or(|(name, _)| name != sent))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // A member that is behind the group epoch must join again. But if it has partitions to revoke, it
        // first needs this assignment to learn which they are.
        if member.current.member_epoch < self.group_epoch() && member.current.pending_revocation.is_empty() {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let assignment = member.classic_assignment(context.step.image);
        self.deadlines_mut(&sync.member.member_id).rebalance = None;
        Ok(SyncedAssignment { protocol_type: sync.protocol_type, protocol: sync.protocol, assignment })
    }

    /// Handles Heartbeat. It fails with REBALANCE_IN_PROGRESS if the member has a step of reconciliation to
    /// take, and the member must then join within its rebalance timeout.
    pub fn classic_heartbeat(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        caller: &MemberIdentity,
    ) -> Result<(), ErrorCode> {
        self.check_and_renew_classic_member(context, caller)?;
        self.refresh_group_epoch(context, false);
        let ConsumerGroupMember { metadata, current, .. } = &self.members()[&caller.member_id];
        let mut missing = self
            .target_of(&caller.member_id)
            .into_iter()
            .flatten()
            .filter(|partition| !current.assigned.contains_key(partition));
        let can_take_rest =
            current.has_unreleased_partitions && missing.all(|partition| !self.is_owned(partition));
        if current.member_epoch == self.group_epoch()
            && current.pending_revocation.is_empty()
            && !can_take_rest
        {
            return Ok(());
        }
        let join_by = context.schedule_deadline(context.now() + metadata.rebalance_timeout);
        self.deadlines_mut(&caller.member_id).rebalance.get_or_insert(join_by);
        Err(ErrorCode::RebalanceInProgress)
    }

    /// Handles LeaveGroup. Administrators use that request too, so it removes members of either protocol.
    pub fn classic_leave(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        leaving_members: &[MemberIdentity],
    ) -> Vec<Result<(), ErrorCode>> {
        let identify = |leaving: &MemberIdentity| match leaving.instance_id.as_deref() {
            Some(instance_id) if leaving.member_id.is_empty() => {
                self.static_member_id(instance_id).cloned().ok_or(ErrorCode::UnknownMemberId)
            }
            instance_id => self.member(&leaving.member_id, instance_id).map(|_| leaving.member_id.clone()),
        };
        let identified: Vec<_> = leaving_members.iter().map(identify).collect();
        self.fence_members(context, &identified.iter().flatten().cloned().collect::<Vec<_>>(), "left");
        identified.into_iter().map(|result| result.map(drop)).collect()
    }

    /// Checks that the caller is a classic member with the right generation, and renews its session.
    fn check_and_renew_classic_member(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        caller: &MemberIdentity,
    ) -> Result<(), ErrorCode> {
        let member = self.member(&caller.member_id, caller.instance_id.as_deref())?;
        let (session_timeout, _) = member.metadata.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        if caller.generation_or_epoch != member.current.member_epoch {
            return Err(ErrorCode::IllegalGeneration);
        }
        let session_ends = context.schedule_deadline(context.now() + *session_timeout);
        self.deadlines_mut(&caller.member_id).session = Some(session_ends);
        Ok(())
    }
}

impl Group {
    /// Appends the records of a new consumer group, which takes over the members and the generation of the
    /// classic group that it replaces. The caller must have deleted the classic group.
    pub fn create_consumer_group(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        generation: i32,
        members: Vec<ConvertedMember>,
        was_stable: bool,
    ) {
        for ConvertedMember { member_id, metadata, assignment } in members {
            let target = to_topic_id_partitions(&assignment, context.step.image);
            let assigned = target.iter().map(|partition| (*partition, generation)).collect();
            let current = CurrentAssignment {
                member_epoch: generation,
                previous_member_epoch: generation,
                assigned,
                ..CurrentAssignment::default()
            };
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
            GroupMembersMut::Consumer(mut consumer) if was_stable => consumer.compute_metadata_hash(context),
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

impl ConsumerGroupMember {
    /// This member as a member of a classic group, or `None` if it uses the consumer protocol.
    pub fn to_classic_member(&self, image: &MetadataImage) -> Option<classic::ClassicGroupMember> {
        let MemberMetadata { instance_id, client, rebalance_timeout, classic, .. } = &self.metadata;
        let (session_timeout, protocols) = classic.clone()?;
        let mut member = classic::ClassicGroupMember::new(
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
    fn classic_assignment(&self, image: &MetadataImage) -> Bytes {
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for (topic_id, index) in self.current.assigned.keys() {
            if let Some(topic) = image.topic_by_id(*topic_id) {
                named.entry(topic.name.to_string()).or_default().push(*index);
            }
        }
        let metadata = self.metadata.classic.as_ref().and_then(|(_, protocols)| protocols.first());
        let version = metadata
            .and_then(|(_, metadata)| embedded::read_subscription(metadata).ok())
            .unwrap_or_default()
            .version;
        embedded::write_assignment(version, &named.into_iter().collect())
    }
}

/// Converts topic names to topic ids, and drops the topics that do not exist.
fn to_topic_id_partitions(named: &PartitionsByTopicName, image: &MetadataImage) -> PartitionSet {
    let known = named.iter().filter_map(|(name, indexes)| Some((image.topics.get(&**name)?.id, indexes)));
    known.flat_map(|(id, indexes)| indexes.iter().map(move |index| (id, *index))).collect()
}
