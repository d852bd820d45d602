//! Computing a consumer group's target assignment, and reconciling one member with it (KIP-848).
//!
//! A member's epoch advances only once it has revoked every partition outside its target, and it is given a
//! partition only when no other member owns that partition.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::assignor::{self, Candidate};
use super::{Current, Partition, Partitions, Subscription};
use crate::config::GroupConfig;
use crate::group::shard::Context;
use crate::group::state::{ConsumerGroupMut, Member};
use crate::platform::off_workers_if;

/// An assignment with more members or more partitions than this takes too long for an async worker.
const QUICK_ASSIGNMENT: usize = 500;

impl ConsumerGroupMut<'_> {
    /// Stores a member's metadata if it has changed. Returns whether the member is new, or has changed its
    /// topics, its regular expression or its assignor. The group epoch must then be bumped.
    pub(super) fn subscribe(
        &mut self,
        context: &mut Context<'_, '_>,
        member_id: &str,
        subscription: Subscription,
    ) -> bool {
        let old = self.members().get(member_id).map(|member| &member.subscription);
        let assignor_inputs = |metadata: &Subscription| {
            (metadata.topics.clone(), metadata.pattern.clone(), metadata.assignor.clone())
        };
        let is_unchanged = old == Some(&subscription);
        let resubscribed = !is_unchanged && old.map(assignor_inputs) != Some(assignor_inputs(&subscription));
        if resubscribed {
            tracing::info!(
                "group {:?} rebalances after epoch {}: {member_id:?} subscribed",
                context.group_id,
                self.group_epoch()
            );
        }
        if !is_unchanged {
            self.set_subscription(context, member_id, subscription);
        }
        resubscribed
    }

    /// Brings the group epoch up to date, computes a target assignment if one is due, and reconciles the
    /// member by one step. `owned` is what the member says it owns, if it said. Returns whether the member's
    /// assigned partitions changed.
    pub(super) fn advance(
        &mut self,
        context: &mut Context<'_, '_>,
        config: &GroupConfig,
        member_id: &str,
        resubscribed: bool,
        owned: Option<&Partitions>,
    ) -> bool {
        self.refresh_epoch(context, resubscribed);
        let interval_has_passed =
            self.soft.assigned_at.is_none_or(|at| context.now() >= at + config.assignment_interval);
        if self.group_epoch() > self.assignment_epoch() && interval_has_passed {
            self.assign(context);
        }

        let current = &self.members()[member_id].current;
        if current.has_reached(self.assignment_epoch()) && !resubscribed {
            return false;
        }
        let size = current.assigned.len() + self.target_of(member_id).map_or(0, Partitions::len);
        off_workers_if(size > QUICK_ASSIGNMENT, || self.reconcile(context, member_id, resubscribed, owned))
    }

    /// Stores the member's next current assignment, and returns whether its assigned partitions changed.
    fn reconcile(
        &mut self,
        context: &mut Context<'_, '_>,
        member_id: &str,
        resubscribed: bool,
        owned: Option<&Partitions>,
    ) -> bool {
        let Member { subscription, current, .. } = &self.members()[member_id];
        let is_subscribed =
            |(topic, _): &Partition| self.subscribes(subscription, *topic, context.step.image);
        let mut target = self.target_of(member_id).cloned().unwrap_or_default();
        // The target may be older than the member's subscription, so drop the topics that the member has
        // unsubscribed from and those that have been deleted.
        target.retain(is_subscribed);
        let next =
            self.next_step(current, &target, owned, |partition| !resubscribed || is_subscribed(partition));
        let changed = !next.assigned.keys().eq(current.assigned.keys());
        if next != *current {
            self.set_current(context, member_id, next);
        }
        changed
    }

    /// Computes the target assignment, off the async workers if the group is large.
    fn assign(&mut self, context: &mut Context<'_, '_>) {
        let image = context.step.image;
        let is_long = self.members().len() > QUICK_ASSIGNMENT || self.subscriptions().is_large() || {
            let topics = self.subscriptions().all().into_iter().filter_map(|name| image.topics.get(name));
            topics.map(|topic| topic.partitions.len()).sum::<usize>() > QUICK_ASSIGNMENT
        };
        off_workers_if(is_long, || self.compute_targets(context));
    }

    /// Runs the group's assignor, and appends each target that has changed and then the assignment epoch.
    fn compute_targets(&mut self, context: &mut Context<'_, '_>) {
        let ids: Vec<_> = self.members().keys().cloned().collect();
        // Members with the same topic list share one `Arc`, so its address identifies the list without
        // comparing names.
        let mut topics_by_subscription = HashMap::new();
        let candidate = |(id, Member { subscription, .. }): (&String, &Member)| {
            let key = (Arc::as_ptr(&subscription.topics), subscription.pattern.clone());
            let topics = topics_by_subscription
                .entry(key)
                .or_insert_with(|| Arc::new(self.topics_of(subscription, context.step.image)));
            Candidate {
                topics: topics.clone(),
                instance_id: subscription.instance_id.clone(),
                previous: self.target_of(id).cloned().unwrap_or_default(),
            }
        };
        let candidates: Vec<_> = self.members().iter().map(candidate).collect();
        let assign = if self.assignor(&context.config.broker) == "range" {
            assignor::range
        } else {
            assignor::uniform
        };
        let targets = assign(&candidates);
        debug_assert!(are_disjoint(&targets), "an assignor gives each partition to one member");
        for (id, target) in ids.iter().zip(targets) {
            if self.target_of(id) != Some(&target) {
                self.set_target(context, id, target);
            }
        }
        self.set_assignment_epoch(context);
        self.soft.assigned_at = Some(context.now());
    }

    /// The member's next current assignment, like Kafka's `CurrentAssignmentBuilder`. While the member still
    /// owns partitions that it must revoke, its epoch stays, and it only loses the partitions for which
    /// `is_wanted` is false or that are outside its target. After that it advances to the assignment epoch,
    /// and takes each partition of its target that is free.
    fn next_step(
        &self,
        current: &Current,
        target: &Partitions,
        owned: Option<&Partitions>,
        is_wanted: impl Fn(&Partition) -> bool,
    ) -> Current {
        let still_owns = |partitions: &BTreeMap<Partition, i32>| {
            !partitions.is_empty()
                && owned.is_none_or(|owned| partitions.keys().any(|partition| owned.contains(partition)))
        };
        if still_owns(&current.revoking) {
            let (assigned, mut revoking): (BTreeMap<_, _>, _) =
                current.assigned.iter().partition(|(partition, _)| is_wanted(partition));
            revoking.extend(&current.revoking);
            return Current { assigned, revoking, ..*current };
        }
        let (mut assigned, revoking): (BTreeMap<_, _>, _) =
            current.assigned.iter().partition(|(partition, _)| target.contains(partition));
        if still_owns(&revoking) {
            return Current {
                epoch: current.epoch,
                previous_epoch: current.epoch,
                waits: false,
                assigned,
                revoking,
            };
        }
        let epoch = self.assignment_epoch();
        for partition in target {
            if !self.is_owned(partition) || current.revoking.contains_key(partition) {
                assigned.insert(*partition, epoch);
            }
        }
        let previous_epoch = current.epoch;
        Current {
            epoch,
            previous_epoch,
            waits: assigned.len() < target.len(),
            assigned,
            revoking: BTreeMap::new(),
        }
    }
}

fn are_disjoint(targets: &[Partitions]) -> bool {
    let mut seen = HashSet::new();
    targets.iter().flatten().all(|partition| seen.insert(partition))
}
