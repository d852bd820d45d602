//! Moving the group, and then one member, towards the target assignment.

use std::collections::BTreeMap;

use super::assignor::{self, Candidate};
use super::{ConsumerGroup, Current, Partition, Partitions, Subscription};
use crate::config::GroupConfig;
use crate::group::shard::Context;

impl ConsumerGroup {
    /// Takes in a member's subscription and what it says it holds. Returns whether its partitions changed.
    pub(super) fn advance(
        &mut self,
        context: &mut Context<'_, '_>,
        config: &GroupConfig,
        member_id: &str,
        subscription: Subscription,
        owned: Option<&Partitions>,
    ) -> bool {
        let old = self.members.get(member_id).map(|member| &member.subscription);
        let wants = |it: &Subscription| (it.topics.clone(), it.pattern.clone(), it.assignor.clone());
        let stored = old == Some(&subscription);
        let resubscribed = !stored && old.map(wants) != Some(wants(&subscription));
        if resubscribed {
            tracing::info!(
                "group {:?} rebalances after epoch {}: {member_id:?} subscribed",
                context.group_id,
                self.epoch
            );
        }
        if !stored {
            self.set_subscription(context, member_id, subscription);
        }
        self.refresh_epoch(context, resubscribed);
        let rested = self.soft.assigned_at.is_none_or(|at| context.now() >= at + config.assignment_interval);
        if self.epoch > self.assignment_epoch && rested {
            self.assign(context);
        }

        let current = &self.members[member_id].current;
        if current.has_reached(self.assignment_epoch) && !resubscribed {
            return false;
        }
        let subscribed = self.topics_of(member_id, context.step.image);
        let mut target = self.targets.get(member_id).cloned().unwrap_or_default();
        // The target may be older than the subscription. A deleted topic goes with the next target.
        target.retain(|(topic, _)| subscribed.contains_key(topic));
        let current = &self.members[member_id].current;
        let next = self
            .next_step(current, &target, owned, |(topic, _)| !resubscribed || subscribed.contains_key(topic));
        let changed = !next.assigned.keys().eq(current.assigned.keys());
        if next != *current {
            self.set_current(context, member_id, next);
        }
        changed
    }

    fn assign(&mut self, context: &mut Context<'_, '_>) {
        let ids: Vec<_> = self.members.keys().cloned().collect();
        let candidates: Vec<_> = ids
            .iter()
            .map(|id| Candidate {
                topics: self.topics_of(id, context.step.image),
                instance_id: self.members[id].subscription.instance_id.clone(),
                previous: self.targets.get(id).cloned().unwrap_or_default(),
            })
            .collect();
        let assign = if self.assignor(&context.config.broker) == "range" {
            assignor::range
        } else {
            assignor::uniform
        };
        for (id, target) in ids.iter().zip(assign(&candidates)) {
            if self.targets.get(id) != Some(&target) {
                self.set_target(context, id, target);
            }
        }
        self.set_assignment_epoch(context);
        self.soft.assigned_at = Some(context.now());
    }

    /// A member's epoch advances only once it holds nothing outside its target.
    fn next_step(
        &self,
        current: &Current,
        target: &Partitions,
        owned: Option<&Partitions>,
        is_wanted: impl Fn(&Partition) -> bool,
    ) -> Current {
        let still_holds = |partitions: &BTreeMap<Partition, i32>| {
            !partitions.is_empty()
                && owned.is_none_or(|owned| partitions.keys().any(|partition| owned.contains(partition)))
        };
        if still_holds(&current.revoking) {
            let (assigned, mut revoking): (BTreeMap<_, _>, _) =
                current.assigned.iter().partition(|(it, _)| is_wanted(it));
            revoking.extend(&current.revoking);
            return Current { assigned, revoking, ..*current };
        }
        let (mut assigned, revoking): (BTreeMap<_, _>, _) =
            current.assigned.iter().partition(|(partition, _)| target.contains(partition));
        if still_holds(&revoking) {
            return Current {
                epoch: current.epoch,
                previous_epoch: current.epoch,
                waits: false,
                assigned,
                revoking,
            };
        }
        let epoch = self.assignment_epoch;
        for partition in target {
            if !self.holders.contains_key(partition) || current.revoking.contains_key(partition) {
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
