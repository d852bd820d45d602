//! ShareGroupHeartbeat, with which a member joins, learns its partitions and leaves, and the timeout that removes a
//! member.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::time::{Duration, Instant};

use siphasher::sip::SipHasher13;

use super::{ShareAssignment, ShareGroupEpoch, ShareRecord, ShareSubscription, assignor};
use crate::config::GroupConfig;
use crate::coordinator::CoordinatorStep;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::{GroupContext, GroupShard};
use crate::group::state::{ShareGroupMember, ShareGroupMut, ShareTarget};
use crate::group::{ClientInfo, ConsumerHeartbeatResult};
use crate::platform::off_workers_if;
use crate::protocol::{ApiError, ErrorCode};

/// A group whose members hold more memory than this takes too long to hash or assign on an async worker.
const MAX_INLINE_BYTES: usize = 100_000;
/// So does one whose topics have more partitions than this.
const MAX_INLINE_PARTITIONS: usize = 500;
/// The least heartbeat interval that a member is given while it waits for its first assignment.
const MIN_WAIT: Duration = Duration::from_millis(20);

/// A ShareGroupHeartbeat request. A field that is `None` is unchanged since the member's last heartbeat.
#[derive(Debug, Clone, Default)]
pub struct ShareHeartbeatParams {
    pub member_id: String,
    /// 0 joins the group, and -1 leaves it.
    pub member_epoch: i32,
    pub client: ClientInfo,
    pub rack: Option<String>,
    pub topics: Option<BTreeSet<String>>,
}

impl GroupShard {
    /// Handles ShareGroupHeartbeat. A member that joins creates the group.
    pub fn share_group_heartbeat(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        heartbeat: ShareHeartbeatParams,
    ) -> Result<ConsumerHeartbeatResult, ApiError> {
        self.with_share_group(group_id, step, heartbeat.member_epoch == 0, |mut group, context| {
            group.heartbeat(context, heartbeat)
        })
    }
}

impl ShareGroupMut<'_> {
    fn heartbeat(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        heartbeat: ShareHeartbeatParams,
    ) -> Result<ConsumerHeartbeatResult, ApiError> {
        self.check_member(context, &heartbeat)?;
        let member_id = heartbeat.member_id.clone();
        if heartbeat.member_epoch < 0 {
            self.remove_members(context, std::slice::from_ref(&member_id), "left");
            let heartbeat_interval = Duration::ZERO;
            return Ok(ConsumerHeartbeatResult {
                member_id,
                member_epoch: -1,
                heartbeat_interval,
                assignment: None,
            });
        }
        // A client sends its topics again after it has missed a response, and then gets the assignment again.
        let is_full_request = heartbeat.topics.is_some();
        let has_resubscribed = self.update_subscription(context, heartbeat)?;
        let config = context.group_config();
        self.refresh_group_epoch(context, has_resubscribed);
        let next_target_at = self.update_target(context, &config);
        let has_changed = self.adopt_target(context, &member_id, has_resubscribed);
        let deadline = context.schedule_deadline(context.now() + config.share_session_timeout);
        self.set_deadline(Some(&member_id), deadline);

        let assignment = &self.members()[&member_id].assignment;
        // A member without partitions comes back as soon as the next target may be computed.
        let wait = next_target_at.filter(|_| assignment.partitions.is_empty());
        let wait = wait.map_or(Duration::MAX, |at| (at - context.now()).max(MIN_WAIT));
        Ok(ConsumerHeartbeatResult {
            member_epoch: assignment.member_epoch,
            heartbeat_interval: config.share_heartbeat_interval.min(wait),
            assignment: (is_full_request || has_changed).then(|| assignment.partitions.clone()),
            member_id,
        })
    }

    /// Checks that the heartbeat is from a member at a valid epoch, or from one that may join.
    fn check_member(
        &self,
        context: &GroupContext<'_, '_>,
        heartbeat: &ShareHeartbeatParams,
    ) -> Result<(), ApiError> {
        let max_size = context.config.broker.share_group_max_size;
        match (self.members().get(&heartbeat.member_id), heartbeat.member_epoch) {
            (None, 0..) if self.members().len() >= max_size => {
                let why = format!("The group has {max_size} members, which is group.share.max.size.");
                Err(ApiError::new(ErrorCode::GroupMaxSizeReached, why))
            }
            (None, 0) if !context.limits.members.admits_one("a new member") => Err(ApiError::new(
                ErrorCode::GroupMaxSizeReached,
                "The broker has reached max.group.members.",
            )),
            (None, 0) | (Some(_), ..=0) => Ok(()),
            (None, _) => {
                Err(ApiError::new(ErrorCode::UnknownMemberId, "The group has no member of this id."))
            }
            (Some(ShareGroupMember { assignment, .. }), epoch) => {
                if [assignment.member_epoch, assignment.previous_member_epoch].contains(&epoch) {
                    return Ok(());
                }
                let why = format!(
                    "The member's epoch is {}, not {epoch}. It must join again.",
                    assignment.member_epoch
                );
                Err(ApiError::new(ErrorCode::FencedMemberEpoch, why))
            }
        }
    }

    /// Stores what the heartbeat says about its member. Returns whether the member is new or has other topics.
    fn update_subscription(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        ShareHeartbeatParams { member_id, client, rack, topics, .. }: ShareHeartbeatParams,
    ) -> Result<bool, ApiError> {
        let old = self.members().get(&member_id).map(|member| &member.subscription);
        let rack = rack.or_else(|| old?.rack.clone());
        let has_resubscribed =
            old.is_none_or(|old| topics.as_ref().is_some_and(|topics| *topics != old.topics));
        if !has_resubscribed && old.is_some_and(|old| old.rack == rack && old.client == client) {
            return Ok(false);
        }
        let topics = topics.or_else(|| Some(old?.topics.clone())).unwrap_or_default();
        let subscription = ShareSubscription { rack, client, topics };
        let bytes = subscription.memory_bytes(&member_id) + context.group_id.len();
        let growth =
            bytes.saturating_sub(old.map_or(0, |old| old.memory_bytes(&member_id) + context.group_id.len()));
        if !context.fits_in_log(bytes)
            || !context.limits.member_bytes.admits_more(growth, "a member's subscription")
        {
            let why = "The subscription would exceed max.group.member.bytes, or half of offsets.topic.segment.bytes.";
            return Err(ApiError::new(ErrorCode::GroupMaxSizeReached, why));
        }
        if has_resubscribed {
            let deed = if old.is_some() { "changed its subscription" } else { "joined" };
            context.record_rebalance(
                "epoch",
                self.epoch().group_epoch,
                RebalanceCause::Member(&member_id, deed),
            );
        }
        self.append(context, ShareRecord::Subscription(member_id, Some(subscription)));
        Ok(has_resubscribed)
    }

    fn subscribed_topics(&self) -> BTreeSet<&str> {
        self.members().values().flat_map(|member| &member.subscription.topics).map(String::as_str).collect()
    }

    /// Bumps the group epoch if `is_forced`, or if a subscribed topic has appeared, grown or gone.
    fn refresh_group_epoch(&mut self, context: &mut GroupContext<'_, '_>, is_forced: bool) {
        let image = context.step.image;
        if self.soft.hashed_image.replace(image.index) == Some(image.index) && !is_forced {
            return;
        }
        let metadata_hash = off_workers_if(self.member_bytes() > MAX_INLINE_BYTES, || {
            let mut hasher = SipHasher13::new();
            for topic in self.subscribed_topics().into_iter().filter_map(|name| image.topics.get(name)) {
                hasher.write(topic.id.0.as_bytes());
                hasher.write(&(topic.partitions.len() as u64).to_be_bytes());
            }
            hasher.finish()
        });
        let ShareGroupEpoch { group_epoch, metadata_hash: old_hash } = self.epoch();
        if !is_forced && metadata_hash != old_hash {
            let cause = RebalanceCause::Other("a topic that it reads has appeared, grown or gone");
            context.record_rebalance("epoch", group_epoch, cause);
        }
        if is_forced || metadata_hash != old_hash {
            context.rebalances += 1;
            self.append(
                context,
                ShareRecord::Group(Some(ShareGroupEpoch { group_epoch: group_epoch + 1, metadata_hash })),
            );
        }
    }

    /// Computes the target for the group epoch if there is none. If that must wait for
    /// `share.assignment.interval.ms`, it returns until when.
    fn update_target(&mut self, context: &GroupContext<'_, '_>, config: &GroupConfig) -> Option<Instant> {
        let epoch = self.epoch().group_epoch;
        match &self.soft.target {
            Some(target) if target.epoch == epoch => return None,
            Some(target) if context.now() < target.computed_at + config.share_assignment_interval => {
                return Some(target.computed_at + config.share_assignment_interval);
            }
            _ => {}
        }
        let image = context.step.image;
        let is_long = self.member_bytes() > MAX_INLINE_BYTES || {
            let topics = self.subscribed_topics().into_iter().filter_map(|name| image.topics.get(name));
            topics.map(|topic| topic.partitions.len()).sum::<usize>() > MAX_INLINE_PARTITIONS
        };
        let by_member = off_workers_if(is_long, || {
            let members = self.members().iter().map(|(id, member)| {
                let target = self.soft.target.as_ref().and_then(|target| target.by_member.get(id));
                (&member.subscription.topics, target.unwrap_or(&member.assignment.partitions))
            });
            self.members()
                .keys()
                .cloned()
                .zip(assignor::assign(&members.collect::<Vec<_>>(), image))
                .collect()
        });
        self.soft.target = Some(ShareTarget { epoch, computed_at: context.now(), by_member });
        None
    }

    /// Makes the member's target its assignment. Returns whether its partitions have changed.
    fn adopt_target(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        has_resubscribed: bool,
    ) -> bool {
        let target = self.soft.target.as_ref().expect("a heartbeat has computed one");
        let ShareGroupMember { subscription, assignment, .. } = &self.members()[member_id];
        // A target that was computed again after a load may differ from the assignment at the same epoch.
        let targeted = target.by_member.get(member_id);
        if assignment.member_epoch == target.epoch
            && !has_resubscribed
            && targeted.is_none_or(|partitions| *partitions == assignment.partitions)
        {
            return false;
        }
        // The target may be older than the member's subscription.
        let mut partitions = targeted.cloned().unwrap_or_default();
        let image = context.step.image;
        partitions.retain(|(id, _)| {
            image.topic_by_id(*id).is_some_and(|topic| subscription.topics.contains(&*topic.name))
        });
        let has_changed = partitions != assignment.partitions;
        if has_changed || assignment.member_epoch != target.epoch {
            let next = ShareAssignment {
                member_epoch: target.epoch,
                previous_member_epoch: assignment.member_epoch,
                partitions,
            };
            self.append(context, ShareRecord::Assignment(member_id.into(), Some(next)));
        }
        has_changed
    }

    /// Removes members and bumps the group epoch. `deed` is what they did, such as `left`.
    fn remove_members(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_ids: &[String],
        deed: &'static str,
    ) {
        let Some(first) = member_ids.first() else { return };
        context.record_rebalance("epoch", self.epoch().group_epoch, RebalanceCause::Member(first, deed));
        for member_id in member_ids {
            self.append(context, ShareRecord::Assignment(member_id.clone(), None));
            self.append(context, ShareRecord::Subscription(member_id.clone(), None));
        }
        self.refresh_group_epoch(context, true);
        if self.members().is_empty() {
            self.soft.target = None;
        }
    }

    /// Removes the members whose session has expired, and sets the group's timer for the next one.
    pub fn on_deadline(&mut self, context: &mut GroupContext<'_, '_>) {
        let is_late =
            |member: &ShareGroupMember| member.deadline.is_some_and(|deadline| deadline <= context.now());
        let late: Vec<_> =
            self.members().iter().filter(|(_, member)| is_late(member)).map(|(id, _)| id.clone()).collect();
        self.remove_members(context, &late, "timed out");
        if let Some(next) = self.members().values().filter_map(|member| member.deadline).min() {
            context.schedule_deadline(next);
        }
    }

    /// Gives each member of a loaded group a whole session timeout.
    pub fn resume(&mut self, context: &mut GroupContext<'_, '_>) {
        if !self.members().is_empty() {
            let deadline =
                context.schedule_deadline(context.now() + context.group_config().share_session_timeout);
            self.set_deadline(None, deadline);
        }
    }
}
