//! The four kinds of record of a share group. Their formats are ottla's own.

use std::collections::BTreeSet;

use crate::group::record::{FROM_NEWER_RELEASE, own_key, own_value, read_own_value};
use crate::group::state::topic_list_bytes;
use crate::group::{ClientInfo, MEMBER_OVERHEAD_BYTES, PartitionSet, TopicIdPartition};
use crate::protocol::message;
use crate::protocol::wire::{Malformed, Reader, encode};
use crate::share::ShareSnapshot;
use crate::types::{Id, LeaderEpoch};

// The record types, with which the keys begin.
const GROUP: i16 = 1000;
const SUBSCRIPTION: i16 = 1001;
const ASSIGNMENT: i16 = 1002;
const PARTITION: i16 = 1003;

/// One change to a share group. A `String` is a member id, and `None` is a tombstone.
#[derive(Debug)]
pub(in crate::group) enum ShareRecord {
    /// The tombstone deletes the whole group.
    Group(Option<ShareGroupEpoch>),
    /// The tombstone removes the member.
    Subscription(String, Option<ShareSubscription>),
    Assignment(String, Option<ShareAssignment>),
    Partition(TopicIdPartition, Option<ShareState>),
}

message! {
    #[derive(Copy, Default)]
    pub(in crate::group) struct ShareGroupEpoch {
        /// Rises when the members, their subscriptions or the subscribed topics change.
        pub group_epoch: i32,
        /// A hash of the subscribed topics' ids and partition counts, as of the group epoch.
        pub metadata_hash: u64,
    }

    /// What a member has told the coordinator about itself.
    #[derive(Default, PartialEq, Eq)]
    pub(in crate::group) struct ShareSubscription {
        pub rack: Option<String>,
        pub client: ClientInfo,
        pub topics: BTreeSet<String>,
    }

    /// What a member has last been told.
    #[derive(Default)]
    pub(in crate::group) struct ShareAssignment {
        pub member_epoch: i32,
        /// A member that has lost a response still sends this epoch.
        pub previous_member_epoch: i32,
        pub partitions: PartitionSet,
    }

    /// A share group's progress in one partition, and who may write it.
    pub(in crate::group) struct ShareState {
        /// Drawn anew whenever a leader loads the state or an operator resets it. A write must name it.
        pub owner: Id,
        /// The highest leader epoch in which the state has been loaded. An earlier leader cannot load it.
        pub leader_epoch: LeaderEpoch,
        /// The leader epoch whose log the snapshot is about. It is none if no leader has written the snapshot.
        pub written_in: LeaderEpoch,
        /// How many partitions the topic had when the group began to read it.
        pub topic_partitions: i32,
        /// The owner's number for its last write, so that a late copy of an earlier one changes nothing.
        pub version: u64,
        pub snapshot: ShareSnapshot,
    }
}

impl ShareState {
    /// A state that no leader has loaded yet.
    pub fn unowned(snapshot: ShareSnapshot, topic_partitions: usize) -> Self {
        Self {
            owner: Id::NONE,
            leader_epoch: LeaderEpoch(0),
            written_in: LeaderEpoch::NONE,
            topic_partitions: topic_partitions as i32,
            version: 0,
            snapshot,
        }
    }
}

impl ShareSubscription {
    pub fn memory_bytes(&self, member_id: &str) -> usize {
        let rack_bytes = self.rack.as_ref().map_or(0, String::len);
        MEMBER_OVERHEAD_BYTES
            + 2 * member_id.len()
            + rack_bytes
            + self.client.id.len()
            + topic_list_bytes(&self.topics)
    }
}

impl ShareRecord {
    pub fn key(&self, group_id: &str) -> Vec<u8> {
        match self {
            Self::Group(_) => own_key(GROUP, group_id, None),
            Self::Subscription(member_id, _) => own_key(SUBSCRIPTION, group_id, Some(member_id)),
            Self::Assignment(member_id, _) => own_key(ASSIGNMENT, group_id, Some(member_id)),
            Self::Partition((topic_id, index), _) => encode(false, |writer| {
                writer.i16(PARTITION).str(group_id).id(*topic_id).i32(*index);
            }),
        }
    }

    /// The encoded value, or `None` for a tombstone.
    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Group(epoch) => own_value(epoch.as_ref()),
            Self::Subscription(_, subscription) => own_value(subscription.as_ref()),
            Self::Assignment(_, assignment) => own_value(assignment.as_ref()),
            Self::Partition(_, state) => own_value(state.as_ref()),
        }
    }

    /// Decodes a record whose type and group id the caller has already read from `key`.
    pub fn decode(record_type: i16, key: &mut Reader<'_>, value: Option<&[u8]>) -> Result<Self, Malformed> {
        Ok(match record_type {
            GROUP => Self::Group(read_own_value(value)?),
            SUBSCRIPTION => Self::Subscription(key.string()?, read_own_value(value)?),
            ASSIGNMENT => Self::Assignment(key.string()?, read_own_value(value)?),
            PARTITION => Self::Partition((key.id()?, key.i32()?), read_own_value(value)?),
            _ => return Err(FROM_NEWER_RELEASE),
        })
    }
}
