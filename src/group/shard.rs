//! The shard of one partition of `__consumer_offsets`: it holds the groups, keeps their timers, and gives
//! each operation its context.
//!
//! Every operation that changes a group goes through [`GroupShard::with_group`], so the limits always count
//! what the groups hold.

use std::sync::Arc;
use std::time::Instant;

use super::limits::GroupLimits;
use super::max_stored_bytes;
use super::rebalance::LastRebalance;
use super::state::{Group, GroupMembers, Groups};
use crate::config::{Config, InternalTopic};
use crate::coordinator::{CoordinatorStep, Shard, ShardTimers};
use crate::platform::{IdGenerator, off_workers_if};
use crate::protocol::wire::Malformed;
use crate::records::EndTxnMarker;
use crate::types::{ProducerId, TopicId};

/// If a shard's groups hold more memory than this, a pass over all of them takes too long for an async
/// worker.
const MAX_INLINE_BYTES: usize = 100_000;

/// The state machine of one partition of `__consumer_offsets`.
#[derive(Debug)]
pub struct GroupShard {
    pub(super) config: Arc<Config>,
    pub(super) groups: Groups,
    pub(super) limits: GroupLimits,
    /// Generates member ids.
    ids: IdGenerator,
    /// When each group's earliest deadline may be due.
    timers: ShardTimers,
    /// When offsets are next checked for expiry.
    next_expiry_check: Option<Instant>,
    /// The most recently deleted topic that this shard has seen. When the metadata names another, the shard
    /// deletes the offsets of deleted topics.
    last_removed_topic: Option<TopicId>,
}

/// What an operation on one group works with.
pub(super) struct GroupContext<'a, 'b> {
    pub group_id: &'a str,
    pub config: &'a Config,
    pub limits: &'a GroupLimits,
    pub ids: &'a mut IdGenerator,
    pub step: &'a mut CoordinatorStep<'b>,
    /// How many rebalances the operation has begun.
    pub rebalances: u64,
    /// The last rebalance that the operation has begun.
    pub last_rebalance: Option<Box<LastRebalance>>,
    /// The reason that the operation's request gives for joining or leaving.
    pub client_reason: Option<String>,
    timers: &'a mut ShardTimers,
}

impl GroupContext<'_, '_> {
    pub fn now(&self) -> Instant {
        self.step.now.instant
    }

    /// Makes sure that the group's `on_deadline` runs no later than `deadline`, and returns `deadline`.
    pub fn schedule_deadline(&mut self, deadline: Instant) -> Instant {
        self.timers.schedule_no_later_than(self.group_id, deadline);
        deadline
    }

    /// Whether one batch of the log can hold this many bytes of a group. If not, the refusal is logged and
    /// counted.
    pub fn fits_in_log(&self, bytes: usize) -> bool {
        let fits = bytes <= max_stored_bytes(self.config);
        if !fits {
            self.limits
                .groups
                .record_refusal("offsets.topic.segment.bytes", "a group too large to be stored");
        }
        fits
    }
}

impl GroupShard {
    pub fn new(config: Arc<Config>, limits: GroupLimits, ids: IdGenerator) -> Self {
        Self {
            config,
            groups: Groups::default(),
            limits,
            ids,
            timers: ShardTimers::default(),
            next_expiry_check: None,
            last_removed_topic: None,
        }
    }

    /// Runs `work` on a group. If the group does not exist, `work` gets a vacant group, which is kept only if
    /// `work` puts something in it.
    pub(super) fn with_group<T>(
        &mut self,
        group_id: &str,
        step: &mut CoordinatorStep<'_>,
        work: impl FnOnce(&mut Group, &mut GroupContext<'_, '_>) -> T,
    ) -> T {
        let Self { config, ids, timers, groups, limits, .. } = self;
        groups.edit(limits, group_id, |group, limits| {
            let mut context = GroupContext {
                group_id,
                config,
                limits,
                ids,
                step,
                rebalances: 0,
                last_rebalance: None,
                client_reason: None,
                timers,
            };
            let result = work(group, &mut context);
            group.rebalances += context.rebalances;
            if let Some(rebalance) = context.last_rebalance {
                group.last_rebalance = Some(rebalance);
            }
            if let GroupMembers::Classic(classic) = group.membership() {
                classic.debug_assert_invariants();
            }
            result
        })
    }

    /// Whether the group exists, or the limits allow one more group.
    pub(super) fn has_room_for(&self, group_id: &str) -> bool {
        self.groups.get(group_id).is_some()
            || (self.limits.groups.admits_one("a new group")
                && self.limits.member_bytes.admits_more(group_id.len(), "a new group"))
    }

    /// Runs `work` on every group, off the async workers if the shard is large.
    pub(super) fn for_each_group(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        mut work: impl FnMut(&mut Group, &mut GroupContext<'_, '_>),
    ) {
        let bytes = self
            .groups
            .iter()
            .map(|(id, group)| group.usage(id))
            .map(|usage| usage.member_bytes + usage.offset_bytes);
        off_workers_if(bytes.sum::<usize>() > MAX_INLINE_BYTES, || {
            let group_ids: Vec<String> = self.groups.iter().map(|(group_id, _)| group_id.clone()).collect();
            for group_id in group_ids {
                self.with_group(&group_id, step, &mut work);
            }
        });
    }
}

impl Shard for GroupShard {
    const TOPIC: InternalTopic = InternalTopic::CONSUMER_OFFSETS;

    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        transaction: Option<ProducerId>,
    ) -> Result<(), Malformed> {
        self.groups.load_record(&mut self.limits, key, value, transaction)
    }

    fn replay_marker(&mut self, marker: EndTxnMarker) {
        self.groups.load_marker(&mut self.limits, marker);
    }

    fn on_loaded(&mut self, step: &mut CoordinatorStep<'_>) {
        self.next_expiry_check = Some(step.now.instant + self.config.broker.offsets_retention_interval);
        self.last_removed_topic = step.image.removed_topics.back().copied();
        self.for_each_group(step, |group, context| {
            group.resume(context);
            group.delete_offsets_of_deleted_topics(context);
        });
        self.groups.remove_all_vacant(&mut self.limits);
    }

    fn on_metadata_update(&mut self, step: &mut CoordinatorStep<'_>) {
        let last_removed = step.image.removed_topics.back().copied();
        if std::mem::replace(&mut self.last_removed_topic, last_removed) != last_removed {
            self.for_each_group(step, Group::delete_offsets_of_deleted_topics);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers
            .next_deadline()
            .into_iter()
            .chain(self.next_expiry_check.filter(|_| !self.groups.is_empty()))
            .min()
    }

    fn on_deadline(&mut self, step: &mut CoordinatorStep<'_>) {
        for group_id in self.timers.take_due(step.now.instant) {
            self.with_group(&group_id, step, Group::on_deadline);
        }
        if self.next_expiry_check.is_some_and(|check| check <= step.now.instant) {
            self.next_expiry_check = Some(step.now.instant + self.config.broker.offsets_retention_interval);
            self.for_each_group(step, Group::expire_offsets);
            self.groups.remove_all_vacant(&mut self.limits);
        }
    }
}
