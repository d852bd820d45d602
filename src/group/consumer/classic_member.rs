//! Classic members inside a consumer-protocol group, during a migration.
//!
//! Their generation is their member epoch. A join reports what they hold and takes one step of
//! reconciliation, a sync fetches the result, and a heartbeat tells them when to join again.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::{ConsumerGroup, Current, Member, Partitions, Subscription};
use crate::group::embedded::{self, Named};
use crate::group::shard::Context;
use crate::group::{CONSUMER_PROTOCOL, Caller, Join, Joined, SyncRequest, SyncResult, Synced, classic};
use crate::metadata::Image;
use crate::protocol::ErrorCode;

impl ConsumerGroup {
    pub fn classic_join(&mut self, context: &mut Context<'_, '_>, join: &Join) -> Result<Joined, ErrorCode> {
        if self.is_empty() {
            return Err(ErrorCode::UnknownMemberId);
        }
        let classics = || self.members.values().filter_map(|member| member.subscription.classic.as_ref());
        let shared =
            |name: &String| classics().all(|(_, protocols)| protocols.iter().any(|(other, _)| other == name));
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
        let predecessor =
            join.instance_id.as_deref().and_then(|it| self.id_of_instance(it)).unwrap_or(&member_id);

        let subscription = Subscription {
            instance_id: join.instance_id.clone(),
            rack: embedded.rack,
            client: join.client.clone(),
            topics: Arc::new(embedded.topics.into_iter().collect()),
            pattern: String::new(),
            rebalance_timeout: join.rebalance_timeout,
            assignor: self.members.get(predecessor).and_then(|member| member.subscription.assignor.clone()),
            classic: Some((join.session_timeout, join.protocols.clone())),
        };
        self.check_room(context, &member_id, &subscription, None).map_err(|refusal| refusal.code)?;
        self.take_over(context, &member_id, join.instance_id.as_deref().filter(|_| takes_over));
        let resubscribed = self.subscribe(context, &member_id, subscription);
        let owned = by_id(&embedded.owned, context.step.image);
        // A classic member cannot ask again later, so its assignment does not wait for the interval.
        self.soft.assigned_at = None;
        self.advance(context, &context.group_config(), &member_id, resubscribed, Some(&owned));
        let member = self.members.get_mut(&member_id).expect("it was just stored");
        member.session_ends = Some(context.wake_at(context.now() + join.session_timeout));
        member.deadline = Some(context.wake_at(context.now() + join.rebalance_timeout));
        let (protocol_type, protocol) = (Some(CONSUMER_PROTOCOL.into()), Some(protocol.clone()));
        Ok(Joined {
            member_id,
            generation: member.current.epoch,
            protocol_type,
            protocol,
            ..Joined::default()
        })
    }

    pub fn classic_sync(&mut self, context: &mut Context<'_, '_>, sync: SyncRequest) -> SyncResult {
        let group_epoch = self.epoch;
        let member = self.classic_caller(context, &sync.caller)?;
        let first_protocol =
            member.subscription.classic.as_ref().and_then(|(_, protocols)| protocols.first());
        if sync.protocol_type.as_ref().is_some_and(|sent| sent != CONSUMER_PROTOCOL)
            || sync.protocol.as_ref().is_some_and(|sent| first_protocol.is_none_or(|(name, _)| name != sent))
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        // One that has partitions to give up must first hear which.
        if member.current.epoch < group_epoch && member.current.revoking.is_empty() {
            return Err(ErrorCode::RebalanceInProgress);
        }
        member.deadline = None;
        let assignment = member.classic_assignment(context.step.image);
        Ok(Synced { protocol_type: sync.protocol_type, protocol: sync.protocol, assignment })
    }

    pub fn classic_heartbeat(
        &mut self,
        context: &mut Context<'_, '_>,
        caller: &Caller,
    ) -> Result<(), ErrorCode> {
        self.classic_caller(context, caller)?;
        self.refresh_epoch(context, false);
        let current = &self.members[&caller.member_id].current;
        let mut missing = self
            .targets
            .get(&caller.member_id)
            .into_iter()
            .flatten()
            .filter(|it| !current.assigned.contains_key(it));
        let can_take_rest = current.waits && missing.all(|partition| !self.holders.contains_key(partition));
        if current.epoch == self.epoch && current.revoking.is_empty() && !can_take_rest {
            return Ok(());
        }
        let member = self.members.get_mut(&caller.member_id).expect("the caller was checked");
        member.deadline.get_or_insert(context.wake_at(context.now() + member.subscription.rebalance_timeout));
        Err(ErrorCode::RebalanceInProgress)
    }

    /// Administrators remove members of either protocol this way.
    pub fn classic_leave(
        &mut self,
        context: &mut Context<'_, '_>,
        leavers: &[Caller],
    ) -> Vec<Result<(), ErrorCode>> {
        let identify = |leaver: &Caller| match leaver.instance_id.as_deref() {
            Some(instance_id) if leaver.member_id.is_empty() => {
                self.id_of_instance(instance_id).cloned().ok_or(ErrorCode::UnknownMemberId)
            }
            instance_id => self.member(&leaver.member_id, instance_id).map(|_| leaver.member_id.clone()),
        };
        let identified: Vec<_> = leavers.iter().map(identify).collect();
        self.evict(context, &identified.iter().flatten().cloned().collect::<Vec<_>>(), "left");
        identified.into_iter().map(|result| result.map(drop)).collect()
    }

    /// Checks a classic member and renews its session.
    fn classic_caller(
        &mut self,
        context: &mut Context<'_, '_>,
        caller: &Caller,
    ) -> Result<&mut Member, ErrorCode> {
        self.member(&caller.member_id, caller.instance_id.as_deref())?;
        let member = self.members.get_mut(&caller.member_id).expect("it was just found");
        let (session_timeout, _) = member.subscription.classic.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        if caller.generation != member.current.epoch {
            return Err(ErrorCode::IllegalGeneration);
        }
        member.session_ends = Some(context.wake_at(context.now() + *session_timeout));
        Ok(member)
    }

    /// A new group, with the members and the generation of the classic one that it replaces, if any.
    pub fn from_classic(
        context: &mut Context<'_, '_>,
        generation: i32,
        members: Vec<(String, Subscription, Named)>,
        stable: bool,
    ) -> Self {
        let mut group = Self::default();
        for (member_id, subscription, assigned) in members {
            let target = by_id(&assigned, context.step.image);
            let assigned = target.iter().map(|partition| (*partition, generation)).collect();
            group.set_subscription(context, &member_id, subscription);
            group.set_target(context, &member_id, target);
            let current =
                Current { epoch: generation, previous_epoch: generation, assigned, ..Current::default() };
            group.set_current(context, &member_id, current);
        }
        // An assignment that was being redone may have gaps. A hash that fits no topics brings a new one.
        let topics_hash = if stable { group.hash_topics(context) } else { 0 };
        // No member may ever be given epoch 0, which means "joining".
        group.set_epoch(context, generation.max(1), topics_hash);
        group.set_assignment_epoch(context);
        group.resume(context);
        group
    }

    /// `None` if the member speaks the consumer protocol.
    pub fn to_classic_member(&self, member_id: &str, image: &Image) -> Option<classic::Member> {
        let member = &self.members[member_id];
        let Subscription { instance_id, client, rebalance_timeout, classic, .. } = &member.subscription;
        let (session_timeout, protocols) = classic.clone()?;
        let mut classic = classic::Member::new(
            instance_id.clone(),
            client.clone(),
            (session_timeout, *rebalance_timeout),
            protocols,
        );
        classic.assignment = member.classic_assignment(image);
        Some(classic)
    }
}

impl Member {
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

fn by_id(named: &Named, image: &Image) -> Partitions {
    let known = named.iter().filter_map(|(name, indexes)| Some((image.topics.get(&**name)?.id, indexes)));
    known.flat_map(|(id, indexes)| indexes.iter().map(move |index| (id, *index))).collect()
}
