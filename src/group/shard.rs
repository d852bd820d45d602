//! The groups of one partition of `__consumer_offsets`: loading them, and keeping their timers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::max_stored_bytes;
use super::offsets::{Committed, Offsets};
use super::record::{ConsumerKey, Key, is_passed_over};
use crate::config::Config;
use crate::coordinator::{Shard, Step, Timers};
use crate::platform::{Ids, Limit, off_workers_if};
use crate::protocol::wire::Malformed;
use crate::records::Marker;
use crate::types::{CONSUMER_OFFSETS, ProducerId, TopicId};

/// Going through groups that hold more than this takes too long for an async worker.
const QUICK_BYTES: usize = 100_000;

#[derive(Debug)]
pub struct GroupShard {
    pub(super) config: Arc<Config>,
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) limits: Limits,
    ids: Ids,
    timers: Timers,
    next_expiry_check: Option<Instant>,
    /// The groups in which each producer has pending offsets.
    transactions: HashMap<ProducerId, BTreeSet<String>>,
    last_removed_topic: Option<TopicId>,
}

/// Across all of a broker's shards.
#[derive(Debug, Clone)]
pub struct Limits {
    pub groups: Limit,
    pub members: Limit,
    pub member_bytes: Limit,
    pub offset_bytes: Limit,
}

/// What one group counts for against the [`Limits`].
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Usage {
    members: usize,
    member_bytes: usize,
    offset_bytes: usize,
}

impl Limits {
    pub fn none() -> Self {
        Self {
            groups: Limit::none(),
            members: Limit::none(),
            member_bytes: Limit::none(),
            offset_bytes: Limit::none(),
        }
    }

    pub(super) fn exchange(&mut self, before: Usage, after: Usage) {
        self.members.exchange(before.members, after.members);
        self.member_bytes.exchange(before.member_bytes, after.member_bytes);
        self.offset_bytes.exchange(before.offset_bytes, after.offset_bytes);
    }
}

#[derive(Debug, Default)]
pub(super) struct Group {
    pub members: Members,
    pub offsets: Offsets,
    /// Since the shard was loaded.
    pub rebalances: u64,
}

#[derive(Debug)]
pub(super) enum Members {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

/// A group that only stores offsets is an empty classic one.
impl Default for Members {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

/// What an operation on one group works with.
pub(super) struct Context<'a, 'b> {
    pub group_id: &'a str,
    pub config: &'a Config,
    pub limits: &'a Limits,
    pub ids: &'a mut Ids,
    pub step: &'a mut Step<'b>,
    /// How many the operation has begun.
    pub rebalances: u64,
    timers: &'a mut Timers,
}

impl Context<'_, '_> {
    pub fn now(&self) -> Instant {
        self.step.now.instant
    }

    /// Makes sure that the group's deadlines are looked at by `deadline`, and returns it.
    pub fn wake_at(&mut self, deadline: Instant) -> Instant {
        self.timers.no_later_than(self.group_id, deadline);
        deadline
    }

    /// Whether the log could take this much of one group in one batch. If not, that is logged and counted.
    pub fn may_store(&self, bytes: usize) -> bool {
        let fits = bytes <= max_stored_bytes(self.config);
        if !fits {
            self.limits.groups.refuse_for("offsets.topic.segment.bytes", "a group too large to be stored");
        }
        fits
    }

    pub fn write(&mut self, key: &Key, value: Option<&[u8]>) {
        self.step.write(&key.encode(self.group_id), value);
    }
}

impl Group {
    /// Each record of a member or an offset repeats the group's id, and removing a group writes them all at once.
    pub fn usage(&self, group_id: &str) -> Usage {
        let members = self.members.count();
        Usage {
            members,
            member_bytes: self.members.memory_bytes() + (members + 1) * group_id.len(),
            offset_bytes: self.offsets.memory_bytes(group_id),
        }
    }

    /// It holds nothing, in memory or in the log, and goes with the next check for expiry.
    pub fn is_vacant(&self) -> bool {
        self.offsets.is_empty() && matches!(&self.members, Members::Classic(group) if group.is_vacant())
    }
}

impl GroupShard {
    pub fn new(config: Arc<Config>, limits: Limits, ids: Ids) -> Self {
        let (groups, timers, transactions) = Default::default();
        Self {
            config,
            groups,
            limits,
            ids,
            timers,
            next_expiry_check: None,
            transactions,
            last_removed_topic: None,
        }
    }

    /// Works on a group. One that does not exist is vacant, and is kept only if the work leaves it not so.
    pub(super) fn with_group<T>(
        &mut self,
        group_id: &str,
        step: &mut Step<'_>,
        work: impl FnOnce(&mut Group, &mut Context<'_, '_>) -> T,
    ) -> T {
        let Self { config, ids, timers, groups, limits, .. } = self;
        edit(groups, limits, group_id, |group, limits| {
            let mut context = Context { group_id, config, limits, ids, step, rebalances: 0, timers };
            let result = work(group, &mut context);
            group.rebalances += context.rebalances;
            result
        })
    }

    pub(super) fn has_room_for(&self, group_id: &str) -> bool {
        self.groups.contains_key(group_id)
            || (self.limits.groups.admits("a new group")
                && self.limits.member_bytes.admits_more(group_id.len(), "a new group"))
    }

    /// Drops the groups that hold nothing.
    fn sweep(&mut self) {
        for (group_id, group) in self.groups.extract_if(.., |_, group| group.is_vacant()) {
            self.limits.exchange(group.usage(&group_id), Usage::default());
        }
        self.limits.groups.hold(self.groups.len());
    }

    pub(super) fn for_each_group(
        &mut self,
        step: &mut Step<'_>,
        mut work: impl FnMut(&mut Group, &mut Context<'_, '_>),
    ) {
        let bytes =
            self.groups.iter().map(|(id, group)| group.usage(id)).map(|it| it.member_bytes + it.offset_bytes);
        off_workers_if(bytes.sum::<usize>() > QUICK_BYTES, || {
            for group_id in self.groups.keys().cloned().collect::<Vec<_>>() {
                self.with_group(&group_id, step, &mut work);
            }
        });
    }
}

/// The one way that a group changes, so that the limits keep count.
fn edit<T>(
    groups: &mut BTreeMap<String, Group>,
    limits: &mut Limits,
    group_id: &str,
    work: impl FnOnce(&mut Group, &Limits) -> T,
) -> T {
    if let Some(group) = groups.get_mut(group_id) {
        let before = group.usage(group_id);
        let result = work(group, limits);
        limits.exchange(before, group.usage(group_id));
        return result;
    }
    let mut fresh = Group::default();
    let result = work(&mut fresh, limits);
    if !fresh.is_vacant() {
        limits.exchange(Usage::default(), fresh.usage(group_id));
        groups.insert(group_id.to_owned(), fresh);
        limits.groups.hold(groups.len());
    }
    result
}

impl Shard for GroupShard {
    const TOPIC: &str = CONSUMER_OFFSETS;
    const ALWAYS_SYNCS: bool = false;

    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        transaction: Option<ProducerId>,
    ) -> Result<(), Malformed> {
        if is_passed_over(key) {
            return Ok(());
        }
        let (group_id, key) = Key::decode(key)?;
        if let Some(producer) = transaction {
            self.transactions.entry(producer).or_default().insert(group_id.to_owned());
        }
        // Compaction leaves a group's records in any order, and tombstones whose values are gone.
        edit(&mut self.groups, &mut self.limits, group_id, |Group { members, offsets, .. }, _| {
            match (key, value, &mut *members) {
                (Key::Offset(name), Some(value), _) => {
                    offsets.put(name, Committed::decode(value)?, transaction)
                }
                (Key::Offset(name), None, _) => offsets.delete(&name),
                (Key::Classic, Some(value), _) => *members = Members::Classic(ClassicGroup::decode(value)?),
                (Key::Classic, None, Members::Classic(_)) => *members = Members::default(),
                (Key::Consumer(ConsumerKey::Epoch), None, Members::Consumer(_)) => {
                    *members = Members::default()
                }
                (Key::Consumer(key), _, Members::Consumer(group)) => group.replay(key, value)?,
                (Key::Consumer(key), Some(_), Members::Classic(_)) => {
                    let mut group = ConsumerGroup::default();
                    group.replay(key, value)?;
                    *members = Members::Consumer(group);
                }
                (_, None, _) => {}
            }
            Ok(())
        })
    }

    fn replay_marker(&mut self, marker: Marker) {
        for group_id in self.transactions.remove(&marker.producer.id).unwrap_or_default() {
            edit(&mut self.groups, &mut self.limits, &group_id, |group, _| {
                group.offsets.end_transaction(marker.producer.id, marker.outcome)
            });
        }
    }

    fn on_loaded(&mut self, step: &mut Step<'_>) {
        self.next_expiry_check = Some(step.now.instant + self.config.broker.offsets_retention_interval);
        self.last_removed_topic = step.image.removed.back().copied();
        self.for_each_group(step, |group, context| {
            match &mut group.members {
                Members::Classic(group) => group.resume(context),
                Members::Consumer(group) => group.resume(context),
            }
            group.forget_deleted_topics(context);
        });
        self.sweep();
    }

    fn on_metadata(&mut self, step: &mut Step<'_>) {
        let last_removed = step.image.removed.back().copied();
        if std::mem::replace(&mut self.last_removed_topic, last_removed) != last_removed {
            self.for_each_group(step, Group::forget_deleted_topics);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timers.next().into_iter().chain(self.next_expiry_check.filter(|_| !self.groups.is_empty())).min()
    }

    fn on_deadline(&mut self, step: &mut Step<'_>) {
        for group_id in self.timers.take_due(step.now.instant) {
            self.with_group(&group_id, step, |group, context| group.members.on_deadline(context));
        }
        if self.next_expiry_check.is_some_and(|check| check <= step.now.instant) {
            self.next_expiry_check = Some(step.now.instant + self.config.broker.offsets_retention_interval);
            self.for_each_group(step, Group::expire);
            self.sweep();
        }
    }
}
