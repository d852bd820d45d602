//! Computes a streams group's target assignment, and reconciles one member with it.
//!
//! A member's epoch advances only once it has revoked every task outside its target. It is given a task only when no
//! other member has that task as active, and no other member of its process has it at all.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::assignor::{self, AssignorMember, AssignorSubtopology};
use super::{
    CurrentTasks, MAX_INLINE_SIZE, StoredStreamsMember, StreamsEpochs, StreamsRecord, Task, TaskSets,
    TopologyLayout,
};
use crate::config::GroupConfig;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::GroupContext;
use crate::group::state::{StreamsGroup, StreamsGroupMember, StreamsGroupMut};
use crate::metadata::MetadataImage;
use crate::platform::off_workers_if;
use crate::protocol::ApiError;

impl super::StoredTopology {
    /// The layout in `image`, computed off the async workers if the topology is large.
    pub(super) fn layout(&self, image: &MetadataImage) -> Result<Arc<TopologyLayout>, ApiError> {
        const BYTES_PER_ELEMENT: usize = 20;
        let is_large = self.encoded_bytes > MAX_INLINE_SIZE * BYTES_PER_ELEMENT;
        off_workers_if(is_large, || TopologyLayout::of(&self.topology, image)).map(Arc::new)
    }
}

impl StreamsGroupMut<'_> {
    /// The topology's layout in the current metadata image.
    pub(super) fn current_layout(&mut self, image: &MetadataImage) -> Result<Arc<TopologyLayout>, ApiError> {
        if let Some((_, layout)) = self.soft.layout.as_ref().filter(|(index, _)| *index == image.index) {
            return Ok(layout.clone());
        }
        let layout = self.stored_topology().layout(image)?;
        self.soft.layout = Some((image.index, layout.clone()));
        Ok(layout)
    }

    /// Bumps the group epoch if `is_forced`, or if the topics or the settings that the assignor reads have changed.
    pub(super) fn refresh_group_epoch(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        config: &GroupConfig,
        layout: &TopologyLayout,
        is_forced: bool,
    ) {
        let mut hasher = SipHasher13::new();
        hasher.write(&layout.topics_hash.to_be_bytes());
        hasher.write(format!("{} {}", config.standby_replicas, config.rack_aware_tags.join(",")).as_bytes());
        let epochs = StreamsEpochs {
            inputs_hash: hasher.finish(),
            is_ready: layout.problem.is_none(),
            ..self.epochs()
        };
        if !is_forced && epochs.inputs_hash != self.epochs().inputs_hash {
            context.record_rebalance(
                "epoch",
                epochs.group_epoch,
                RebalanceCause::Other("its topics or settings have changed"),
            );
        }
        if is_forced || epochs.inputs_hash != self.epochs().inputs_hash {
            context.rebalances += 1;
            self.append(
                context,
                StreamsRecord::Group(Some(StreamsEpochs { group_epoch: epochs.group_epoch + 1, ..epochs })),
            );
        }
    }

    /// Computes the target assignment for the group epoch, unless there is one. An error says what that waits for.
    pub(super) fn update_target(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        config: &GroupConfig,
        layout: &TopologyLayout,
    ) -> Result<(), &'static str> {
        let epochs = self.epochs();
        self.soft.delayed_until.take_if(|until| *until <= context.now());
        let task_bytes = 2 * layout.task_count() * (1 + config.standby_replicas) * StreamsGroup::TASK_BYTES;
        if epochs.assignment_epoch == epochs.group_epoch {
            return Ok(());
        } else if self.soft.delayed_until.is_some() {
            return Err("streams.initial.rebalance.delay.ms");
        } else if self
            .soft
            .assigned_at
            .is_some_and(|at| context.now() < at + config.streams_assignment_interval)
        {
            return Err("streams.assignment.interval.ms");
        } else if !context
            .limits
            .member_bytes
            .admits_more(task_bytes.saturating_sub(self.memory_bytes()), "a group's tasks")
        {
            return Err("room under max.group.member.bytes");
        }
        let is_long =
            layout.task_count().max(self.members().len()).max(layout.task_counts.len()) > MAX_INLINE_SIZE;
        off_workers_if(is_long, || {
            let member_ids: Vec<_> = self.members().keys().cloned().collect();
            for (member_id, target) in member_ids.into_iter().zip(self.run_assignor(config, layout)) {
                if self.target_of(&member_id) != Some(&target) {
                    self.append(context, StreamsRecord::Target(member_id, Some(target)));
                }
            }
        });
        self.append(
            context,
            StreamsRecord::Group(Some(StreamsEpochs { assignment_epoch: epochs.group_epoch, ..epochs })),
        );
        self.soft.assigned_at = Some(context.now());
        Ok(())
    }

    fn run_assignor(&self, config: &GroupConfig, layout: &TopologyLayout) -> Vec<TaskSets> {
        let subtopologies =
            self.topology().subtopologies.iter().zip(&layout.task_counts).map(|(it, tasks)| {
                AssignorSubtopology { tasks: *tasks, has_state: !it.state_changelog_topics.is_empty() }
            });
        let no_tasks = TaskSets::default();
        let members = self.members().iter().map(|(id, StreamsGroupMember { metadata, .. })| AssignorMember {
            process_id: &metadata.process_id,
            tags: config
                .rack_aware_tags
                .iter()
                .map(|key| metadata.tags.get(key).map(String::as_str))
                .collect(),
            previous: self.target_of(id).unwrap_or(&no_tasks),
        });
        assignor::sticky(
            &subtopologies.collect::<Vec<_>>(),
            &members.collect::<Vec<_>>(),
            config.standby_replicas,
        )
    }

    /// Takes the member one step towards its target. `owned` is what it says it has, if it has said. Returns whether
    /// its assigned tasks have changed.
    pub(super) fn reconcile(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_id: &str,
        owned: Option<&TaskSets>,
    ) -> bool {
        let StreamsGroupMember { metadata, current, .. } = &self.members()[member_id];
        if current.is_reconciled_to(self.epochs().assignment_epoch) {
            return false;
        }
        let no_tasks = TaskSets::default();
        let target = self.target_of(member_id).unwrap_or(&no_tasks);
        let size = current.active.len() + current.standby.len() + target.active.len() + target.standby.len();
        let next = off_workers_if(size > MAX_INLINE_SIZE, || {
            self.next_tasks(&metadata.process_id, current, target, owned)
        });
        let has_changed = !next.active.keys().eq(current.active.keys()) || next.standby != current.standby;
        if next != *current {
            let member = StoredStreamsMember { metadata: metadata.clone(), current: next };
            off_workers_if(size > MAX_INLINE_SIZE, || {
                self.append(context, StreamsRecord::Member(member_id.into(), Some(Box::new(member))));
            });
        }
        has_changed
    }

    /// The member's next state, like Kafka's `CurrentAssignmentBuilder`.
    fn next_tasks(
        &self,
        process_id: &str,
        current: &CurrentTasks,
        target: &TaskSets,
        owned: Option<&TaskSets>,
    ) -> CurrentTasks {
        let still_has = |active: &BTreeMap<Task, i32>, standby: &BTreeSet<Task>| {
            active.keys().any(|task| owned.is_none_or(|owned| owned.active.contains(task)))
                || standby.iter().any(|task| owned.is_none_or(|owned| owned.standby.contains(task)))
        };
        if still_has(&current.revoking_active, &current.revoking_standby) {
            return current.clone();
        }
        let (mut active, revoking_active): (BTreeMap<_, _>, _) =
            current.active.iter().partition(|(task, _)| target.active.contains(task));
        // A standby task that is to become active goes on following its changelog until it does.
        let (mut standby, revoking_standby): (BTreeSet<_>, _) = current
            .standby
            .iter()
            .partition(|task| target.standby.contains(task) || target.active.contains(task));
        let previous_member_epoch = current.member_epoch;
        if still_has(&revoking_active, &revoking_standby) {
            standby.extend(revoking_active.keys().filter(|task| target.standby.contains(task)));
            // After a finished revocation the epoch rises, so that an old report cannot confirm this one.
            let member_epoch = current.member_epoch + i32::from(current.is_revoking());
            let has_unreleased_tasks = false;
            return CurrentTasks {
                member_epoch,
                previous_member_epoch,
                has_unreleased_tasks,
                active,
                standby,
                revoking_active,
                revoking_standby,
            };
        }

        let member_epoch = self.epochs().assignment_epoch;
        let held = current.held();
        let held_active: BTreeSet<_> = current.held_active().collect();
        let holders_in_process = self.holders_in(process_id);
        let is_free_in_process = |task: &Task| holders_in_process(*task) == u32::from(held.contains(task));
        for task in target.active.iter().filter(|task| is_free_in_process(task)) {
            if self.active_holders(*task) == u32::from(held_active.contains(task)) {
                active.entry(*task).or_insert(member_epoch);
                standby.remove(task);
            }
        }
        standby.extend(target.standby.iter().filter(|task| is_free_in_process(task)));
        let has_unreleased_tasks = active.len() < target.active.len() || standby != target.standby;
        CurrentTasks {
            member_epoch,
            previous_member_epoch,
            has_unreleased_tasks,
            active,
            standby,
            ..Default::default()
        }
    }
}
