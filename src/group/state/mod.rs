//! The state of a shard's groups, and the one function that changes its logged part: [`Group::replay`].
//!
//! An operation reads the state, decides, and passes each change to [`Group::append`] as a typed record. That
//! function adds the record to the step and replays it at once, so the rest of the operation sees the change.
//! Loading decodes the same records from the log and replays them with the same function. The logged fields
//! are private to this module and its children, so the compiler rejects any other way to change them.
//!
//! **Replayed:**
//! - committed offsets, the pending offsets of transactions, and the markers that end transactions;
//! - a consumer group's epochs, its members' metadata (including each member's regular expression), and its
//!   target and current assignments;
//! - a share group's epoch, its members' subscriptions and assignments, and its progress in each partition;
//! - a streams group's epochs, topology, members and target assignment;
//! - which protocol a group uses, and so each migration between protocols and each deletion of a group.
//!
//! **Soft, which is never logged and is changed directly:**
//! - session and rebalance deadlines, timers, waiting responders, the count of rebalances and the last one's
//!   cause;
//! - the topics that each regular expression matches, which are computed again after a load;
//! - a share group's target assignment, and what a streams group has worked out from its topology and the topics;
//! - whether a vacant group, which holds nothing, still has an entry in [`Groups`].
//!
//! **A classic group is the exception**, as it is in Kafka. Its rebalance changes the group directly, and its
//! one record is a snapshot that is written when the group becomes stable or empty. The live group does not
//! replay its own snapshot, because the snapshot lacks the sessions and the protocols that were not chosen.
//! The snapshot is replayed on a load and on a downgrade from a consumer group, and its tombstone always is.
//!
//! To add a kind of group, give it a variant in [`GroupRecord`] and in [`GroupMembers`], a child module
//! here for its state, and a handle like [`ConsumerGroupMut`] for its operations.

mod consumer;
mod offsets;
mod share;
mod streams;
mod subscriptions;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Deref, DerefMut};

pub(super) use self::consumer::{ConsumerGroup, ConsumerGroupMember, MemberDeadlines};
pub(super) use self::offsets::GroupOffsets;
pub use self::offsets::OffsetAndMetadata;
pub(super) use self::share::{ShareGroup, ShareGroupMember, ShareTarget};
pub(super) use self::streams::{StreamsGroup, StreamsGroupMember};
pub(super) use self::subscriptions::{TopicNames, topic_list_bytes};
use super::classic::ClassicGroup;
use super::consumer::ConsumerRecord;
use super::limits::{GroupLimits, GroupUsage};
use super::rebalance::LastRebalance;
use super::record::{GroupRecord, is_skipped_on_load};
use super::shard::GroupContext;
use super::share::ShareRecord;
use super::streams::StreamsRecord;
use crate::protocol::wire::Malformed;
use crate::records::EndTxnMarker;
use crate::types::ProducerId;

/// One group id's members and offsets.
#[derive(Debug, Default)]
pub(super) struct Group {
    membership: GroupMembers,
    offsets: GroupOffsets,
    /// How many rebalances the group has begun since the shard was loaded. This is soft state, for metrics.
    pub rebalances: u64,
    /// The last of those rebalances. This is soft state too.
    pub last_rebalance: Option<Box<LastRebalance>>,
}

/// A group's members, under the protocol that the group uses.
#[derive(Debug)]
pub(super) enum GroupMembers {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
    Share(ShareGroup),
    Streams(Box<StreamsGroup>),
}

/// A group that only stores offsets is an empty classic group.
impl Default for GroupMembers {
    fn default() -> Self {
        Self::Classic(ClassicGroup::default())
    }
}

/// What an operation may change of a group's members.
pub(super) enum GroupMembersMut<'a> {
    Classic(&'a mut ClassicGroup),
    Consumer(ConsumerGroupMut<'a>),
    Share(ShareGroupMut<'a>),
    Streams(StreamsGroupMut<'a>),
}

/// Declares the handles through which an operation works on a group of one type. A handle dereferences to the
/// group, which lets the operation read everything and change soft state. Logged state changes only through the
/// handle's `append`.
macro_rules! handles {
    ($($handle:ident: $variant:ident($group:ty);)*) => {$(
        pub(super) struct $handle<'a> {
            group: &'a mut Group,
        }

        impl Deref for $handle<'_> {
            type Target = $group;

            fn deref(&self) -> &$group {
                match &self.group.membership {
                    GroupMembers::$variant(group) => group,
                    _ => unreachable!("a group is not used after its deletion"),
                }
            }
        }

        impl DerefMut for $handle<'_> {
            fn deref_mut(&mut self) -> &mut $group {
                match &mut self.group.membership {
                    GroupMembers::$variant(group) => group,
                    _ => unreachable!("a group is not used after its deletion"),
                }
            }
        }
    )*};
}

handles! {
    ConsumerGroupMut: Consumer(ConsumerGroup);
    ShareGroupMut: Share(ShareGroup);
    StreamsGroupMut: Streams(StreamsGroup);
}

/// One thing in the log that concerns a group.
enum LogEntry {
    Plain(GroupRecord),
    /// A record from a producer's transaction.
    Transactional(ProducerId, GroupRecord),
    /// The end of a producer's transaction.
    Marker(EndTxnMarker),
}

impl Group {
    /// Adds a record to the step and replays it. The driver holds the step's responses until the record
    /// commits, and discards the whole shard if the log refuses the record.
    pub fn append(&mut self, context: &mut GroupContext<'_, '_>, record: GroupRecord) {
        context.step.write(&record.key(context.group_id), record.value().as_deref());
        self.replay(LogEntry::Plain(record));
    }

    /// The one way that logged state changes, whether live or while loading.
    ///
    /// It accepts any record in any state, because compaction keeps only the last record of each key. So a
    /// member's assignment may come before its metadata, and a tombstone may have nothing to delete.
    fn replay(&mut self, entry: LogEntry) {
        let (record, transaction) = match entry {
            LogEntry::Plain(record) => (record, None),
            LogEntry::Transactional(producer_id, record) => (record, Some(producer_id)),
            LogEntry::Marker(marker) => {
                return self.offsets.end_transaction(marker.producer.id, marker.outcome);
            }
        };
        match (record, &mut self.membership) {
            (GroupRecord::OffsetCommit(partition, Some(committed)), _) => {
                self.offsets.put(partition, committed, transaction)
            }
            (GroupRecord::OffsetCommit(partition, None), _) => self.offsets.delete(&partition),
            (GroupRecord::ClassicGroupMetadata(Some(classic)), _) => {
                self.membership = GroupMembers::Classic(classic)
            }
            (GroupRecord::ClassicGroupMetadata(None), GroupMembers::Classic(_))
            | (GroupRecord::Consumer(ConsumerRecord::GroupMetadata(None)), GroupMembers::Consumer(_))
            | (GroupRecord::Share(ShareRecord::Group(None)), GroupMembers::Share(_))
            | (GroupRecord::Streams(StreamsRecord::Group(None)), GroupMembers::Streams(_)) => {
                self.membership = GroupMembers::default()
            }
            (GroupRecord::Consumer(record), GroupMembers::Consumer(consumer)) => consumer.replay(record),
            (GroupRecord::Share(record), GroupMembers::Share(share)) => share.replay(record),
            (GroupRecord::Streams(record), GroupMembers::Streams(streams)) => streams.replay(record),
            // The first record of a type of group that is not a tombstone creates the group.
            (record, _) => {
                self.membership = match &record {
                    GroupRecord::Consumer(it) if !it.is_tombstone() => {
                        GroupMembers::Consumer(Default::default())
                    }
                    GroupRecord::Share(it) if it.value().is_some() => GroupMembers::Share(Default::default()),
                    GroupRecord::Streams(it) if it.value().is_some() => {
                        GroupMembers::Streams(Default::default())
                    }
                    _ => return,
                };
                self.replay(LogEntry::Plain(record));
            }
        }
    }

    pub fn membership(&self) -> &GroupMembers {
        &self.membership
    }

    pub fn membership_mut(&mut self) -> GroupMembersMut<'_> {
        match self.membership {
            GroupMembers::Classic(ref mut classic) => GroupMembersMut::Classic(classic),
            GroupMembers::Consumer(_) => GroupMembersMut::Consumer(ConsumerGroupMut { group: self }),
            GroupMembers::Share(_) => GroupMembersMut::Share(ShareGroupMut { group: self }),
            GroupMembers::Streams(_) => GroupMembersMut::Streams(StreamsGroupMut { group: self }),
        }
    }

    pub fn offsets(&self) -> &GroupOffsets {
        &self.offsets
    }

    /// What the group counts for against the limits. The group id counts once for each member and offset,
    /// because each of their records repeats the id and deleting the group writes all their tombstones at
    /// once.
    pub fn usage(&self, group_id: &str) -> GroupUsage {
        let members = self.membership.count();
        let share_state_bytes = match &self.membership {
            GroupMembers::Share(share) => share.state_bytes(group_id),
            _ => 0,
        };
        GroupUsage {
            members,
            member_bytes: self.membership.memory_bytes() + (members + 1) * group_id.len(),
            offset_bytes: self.offsets.memory_bytes(group_id) + share_state_bytes,
        }
    }

    /// Whether the group holds nothing, in memory or in the log. The next check for expired offsets drops a
    /// vacant group.
    pub fn is_vacant(&self) -> bool {
        self.offsets.is_empty()
            && matches!(&self.membership, GroupMembers::Classic(group) if group.is_vacant())
    }
}

impl ConsumerGroupMut<'_> {
    /// Adds a record to the step and replays it. The tombstone of the group's metadata deletes the consumer
    /// group, so the handle must not be used after that record.
    pub fn append(&mut self, context: &mut GroupContext<'_, '_>, record: ConsumerRecord) {
        self.debug_assert_legal_change(&record);
        self.group.append(context, GroupRecord::Consumer(record));
    }
}

impl ShareGroupMut<'_> {
    /// As [`ConsumerGroupMut::append`].
    pub fn append(&mut self, context: &mut GroupContext<'_, '_>, record: ShareRecord) {
        self.group.append(context, GroupRecord::Share(record));
    }
}

impl StreamsGroupMut<'_> {
    /// As [`ConsumerGroupMut::append`].
    pub fn append(&mut self, context: &mut GroupContext<'_, '_>, record: StreamsRecord) {
        self.group.append(context, GroupRecord::Streams(record));
    }
}

/// All the groups of one shard. Each method that changes a group also updates the limits' counts.
#[derive(Debug, Default)]
pub(super) struct Groups {
    by_id: BTreeMap<String, Group>,
    /// The groups in which each producer has pending offsets. A marker names only its producer.
    group_ids_by_producer: HashMap<ProducerId, BTreeSet<String>>,
}

impl Groups {
    pub fn get(&self, group_id: &str) -> Option<&Group> {
        self.by_id.get(group_id)
    }

    /// The groups in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &Group)> {
        self.by_id.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Runs `work` on a group, and charges the change in the group's size to `limits`. If the group does not
    /// exist, `work` gets a vacant group, which is kept only if `work` puts something in it.
    pub fn edit<T>(
        &mut self,
        limits: &mut GroupLimits,
        group_id: &str,
        work: impl FnOnce(&mut Group, &GroupLimits) -> T,
    ) -> T {
        if let Some(group) = self.by_id.get_mut(group_id) {
            let before = group.usage(group_id);
            let result = work(group, limits);
            limits.update_usage(before, group.usage(group_id));
            return result;
        }
        let mut group = Group::default();
        let result = work(&mut group, limits);
        if !group.is_vacant() {
            limits.update_usage(GroupUsage::default(), group.usage(group_id));
            self.by_id.insert(group_id.to_owned(), group);
            limits.groups.set_held(self.by_id.len());
        }
        result
    }

    /// Decodes a record that is already in the log, and replays it into its group.
    pub fn load_record(
        &mut self,
        limits: &mut GroupLimits,
        key: &[u8],
        value: Option<&[u8]>,
        transaction: Option<ProducerId>,
    ) -> Result<(), Malformed> {
        if is_skipped_on_load(key) {
            return Ok(());
        }
        let (group_id, record) = GroupRecord::decode(key, value)?;
        let entry = match transaction {
            Some(producer_id) => {
                self.group_ids_by_producer.entry(producer_id).or_default().insert(group_id.to_owned());
                LogEntry::Transactional(producer_id, record)
            }
            None => LogEntry::Plain(record),
        };
        self.edit(limits, group_id, |group, _| group.replay(entry));
        Ok(())
    }

    /// Replays a marker that is already in the log into each group that its transaction wrote offsets to.
    pub fn load_marker(&mut self, limits: &mut GroupLimits, marker: EndTxnMarker) {
        for group_id in self.group_ids_by_producer.remove(&marker.producer.id).unwrap_or_default() {
            self.edit(limits, &group_id, |group, _| group.replay(LogEntry::Marker(marker)));
        }
    }

    /// Drops one group's entry if the group is vacant.
    pub fn remove_if_vacant(&mut self, limits: &mut GroupLimits, group_id: &str) {
        if let Some(group) = self.by_id.get(group_id).filter(|group| group.is_vacant()) {
            limits.update_usage(group.usage(group_id), GroupUsage::default());
            self.by_id.remove(group_id);
        }
        limits.groups.set_held(self.by_id.len());
    }

    /// Drops the entry of every vacant group.
    pub fn remove_all_vacant(&mut self, limits: &mut GroupLimits) {
        for (group_id, group) in self.by_id.extract_if(.., |_, group| group.is_vacant()) {
            limits.update_usage(group.usage(&group_id), GroupUsage::default());
        }
        limits.groups.set_held(self.by_id.len());
    }
}
