//! Computing a consumer group's target assignment, and reconciling one member with it (KIP-848).
//!
//! A member's epoch advances only once it has revoked every partition outside its target, and it is given a
//! partition only when no other member owns that partition.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::assignor::{self, AssignorMember};
use super::{CurrentAssignment, MemberMetadata, PartitionSet, TopicIdPartition};
use crate::config::GroupConfig;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::GroupContext;
use crate::group::state::{ConsumerGroupMember, ConsumerGroupMut};
use crate::platform::off_workers_if;

/// An assignment with more members or more partitions than this takes too long for an async worker.
const MAX_INLINE_ASSIGNMENT: usize = 500;

impl ConsumerGroupMut<'_> {
    /// Stores a member's metadata if it has changed. Returns whether the member is new, or has changed its
    /// topics, its regular expression or its assignor. The group epoch must then be bumped.
    pub(super) fn update_member_metadata(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        subscription: MemberMetadata,
    ) -> bool {
        let old = self.members().get(member_id).map(|member| &member.metadata);
        let assignor_inputs = |metadata: &MemberMetadata| {
            (metadata.topics.clone(), metadata.regex.clone(), metadata.assignor.clone())
        };
        let is_unchanged = old == Some(&subscription);
        let resubscribed = !is_unchanged && old.map(assignor_inputs) != Some(assignor_inputs(&subscription));
        if resubscribed {
            let deed = if old.is_some() { "changed its subscription" } else { "joined" };
            context.record_rebalance("epoch", self.group_epoch(), RebalanceCause::Member(member_id, deed));
        }
        if !is_unchanged {
            self.set_member_metadata(context, member_id, subscription);
        }
        resubscribed
    }

    /// Brings the group epoch up to date, computes a target assignment if one is due, and reconciles the
    /// member by one step. `owned` is what the member says it owns, if it said. Returns whether the member's
    /// assigned partitions changed.
    pub(super) fn assign_and_reconcile(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        config: &GroupConfig,
        member_id: &str,
        resubscribed: bool,
        owned: Option<&PartitionSet>,
    ) -> bool {
        self.refresh_group_epoch(context, resubscribed);
        let interval_has_passed =
            self.soft.assigned_at.is_none_or(|at| context.now() >= at + config.assignment_interval);
        if self.group_epoch() > self.assignment_epoch() && interval_has_passed {
            self.update_target_assignment(context);
        }

        let current = &self.members()[member_id].current;
        if current.is_reconciled_to(self.assignment_epoch()) && !resubscribed {
            return false;
        }
        let size = current.assigned.len() + self.target_of(member_id).map_or(0, PartitionSet::len);
        off_workers_if(size > MAX_INLINE_ASSIGNMENT, || {
            self.reconcile(context, member_id, resubscribed, owned)
        })
    }

    /// Stores the member's next current assignment, and returns whether its assigned partitions changed.
    fn reconcile(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        resubscribed: bool,
        owned: Option<&PartitionSet>,
    ) -> bool {
        let ConsumerGroupMember { metadata, current, .. } = &self.members()[member_id];
        let is_subscribed =
            |(topic, _): &TopicIdPartition| self.is_subscribed_to(metadata, *topic, context.step.image);
        let mut target = self.target_of(member_id).cloned().unwrap_or_default();
        // The target may be older than the member's subscription, so drop the topics that the member has
        // unsubscribed from and those that have been deleted.
        target.retain(is_subscribed);
        let next = self
            .next_assignment(current, &target, owned, |partition| !resubscribed || is_subscribed(partition));
        let changed = !next.assigned.keys().eq(current.assigned.keys());
        if next != *current {
            self.set_current_assignment(context, member_id, next);
        }
        changed
    }

    /// Computes the target assignment, off the async workers if the group is large.
    fn update_target_assignment(&mut self, context: &mut GroupContext<'_, '_>) {
        let image = context.step.image;
        let is_long = self.members().len() > MAX_INLINE_ASSIGNMENT || self.subscriptions().is_large() || {
            let topics =
                self.subscriptions().all_topics().into_iter().filter_map(|name| image.topics.get(name));
            topics.map(|topic| topic.partitions.len()).sum::<usize>() > MAX_INLINE_ASSIGNMENT
        };
        off_workers_if(is_long, || self.compute_targets(context));
    }

    /// Runs the group's assignor, and appends each target that has changed and then the assignment epoch.
    fn compute_targets(&mut self, context: &mut GroupContext<'_, '_>) {
        let ids: Vec<_> = self.members().keys().cloned().collect();
        // Members with the same topic list share one `Arc`, so its address identifies the list without
        // comparing names.
        let mut topics_by_subscription = HashMap::new();
        let candidate = |(id, ConsumerGroupMember { metadata, .. }): (&String, &ConsumerGroupMember)| {
            let key = (Arc::as_ptr(&metadata.topics), metadata.regex.clone());
            let topics = topics_by_subscription
                .entry(key)
                .or_insert_with(|| Arc::new(self.topics_of(metadata, context.step.image)));
            AssignorMember {
                topics: topics.clone(),
                instance_id: metadata.instance_id.clone(),
                previous: self.target_of(id).cloned().unwrap_or_default(),
            }
        };
        let candidates: Vec<_> = self.members().iter().map(candidate).collect();
        let assign = if self.preferred_assignor(&context.config.broker) == "range" {
            assignor::range
        } else {
            assignor::uniform
        };
        let targets = assign(&candidates);
        debug_assert!(are_disjoint(&targets), "an assignor gives each partition to one member");
        for (id, target) in ids.iter().zip(targets) {
            if self.target_of(id) != Some(&target) {
                self.set_target_assignment(context, id, target);
            }
        }
        self.set_assignment_epoch(context);
        self.soft.assigned_at = Some(context.now());
    }

    /// The member's next current assignment, like Kafka's `CurrentAssignmentBuilder`. While the member still
    /// owns partitions that it must revoke, its epoch stays, and it only loses the partitions for which
    /// `is_wanted` is false or that are outside its target. After that it advances to the assignment epoch,
    /// and takes each partition of its target that is free.
    fn next_assignment(
        &self,
        current: &CurrentAssignment,
        target: &PartitionSet,
        owned: Option<&PartitionSet>,
        is_wanted: impl Fn(&TopicIdPartition) -> bool,
    ) -> CurrentAssignment {
        let still_owns = |partitions: &BTreeMap<TopicIdPartition, i32>| {
            !partitions.is_empty()
                && owned.is_none_or(|owned| partitions.keys().any(|partition| owned.contains(partition)))
        };
        if still_owns(&current.pending_revocation) {
            let (assigned, mut pending_revocation): (BTreeMap<_, _>, _) =
                current.assigned.iter().partition(|(partition, _)| is_wanted(partition));
            pending_revocation.extend(&current.pending_revocation);
            return CurrentAssignment { assigned, pending_revocation, ..*current };
        }
        let (mut assigned, pending_revocation): (BTreeMap<_, _>, _) =
            current.assigned.iter().partition(|(partition, _)| target.contains(partition));
        if still_owns(&pending_revocation) {
            return CurrentAssignment {
                member_epoch: current.member_epoch,
                previous_member_epoch: current.member_epoch,
                has_unreleased_partitions: false,
                assigned,
                pending_revocation,
            };
        }
        let member_epoch = self.assignment_epoch();
        for partition in target {
            if !self.is_owned(partition) || current.pending_revocation.contains_key(partition) {
                assigned.insert(*partition, member_epoch);
            }
        }
        let previous_member_epoch = current.member_epoch;
        CurrentAssignment {
            member_epoch,
            previous_member_epoch,
            has_unreleased_partitions: assigned.len() < target.len(),
            assigned,
            pending_revocation: BTreeMap::new(),
        }
    }
}

fn are_disjoint(targets: &[PartitionSet]) -> bool {
    let mut seen = HashSet::new();
    targets.iter().flatten().all(|partition| seen.insert(partition))
}
