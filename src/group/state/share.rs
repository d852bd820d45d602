//! The state of a share group (KIP-932), and how each of its records changes that state.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::group::share::{ShareAssignment, ShareGroupEpoch, ShareRecord, ShareState, ShareSubscription};
use crate::group::{PartitionSet, TopicIdPartition};
use crate::metadata::MetadataImage;
use crate::share::ShareSnapshot;

/// The memory that one partition takes in a member's assignment and in its target.
const ASSIGNED_PARTITION_BYTES: usize = 64;
/// The fixed memory that the progress in one partition counts for.
const STATE_OVERHEAD_BYTES: usize = 192;

#[derive(Debug, Default)]
pub(in crate::group) struct ShareGroup {
    // These three fields are logged.
    epoch: ShareGroupEpoch,
    members: BTreeMap<String, ShareGroupMember>,
    partitions: BTreeMap<TopicIdPartition, ShareState>,
    // Replay keeps these two sums up to date.
    member_bytes: usize,
    snapshot_bytes: usize,
    pub soft: ShareSoftState,
}

/// The state of a share group that is never logged, and so starts empty after a load.
#[derive(Debug, Default)]
pub(in crate::group) struct ShareSoftState {
    /// The index of the metadata image against which the metadata hash was last checked.
    pub hashed_image: Option<u64>,
    pub target: Option<ShareTarget>,
}

/// The assignment that the members get with their next heartbeats.
#[derive(Debug)]
pub(in crate::group) struct ShareTarget {
    /// The group epoch for which it was computed.
    pub epoch: i32,
    pub computed_at: Instant,
    pub by_member: BTreeMap<String, PartitionSet>,
}

#[derive(Debug, Default)]
pub(in crate::group) struct ShareGroupMember {
    pub subscription: ShareSubscription,
    pub assignment: ShareAssignment,
    /// When the member's session ends, unless it sends a heartbeat. This is soft state.
    pub deadline: Option<Instant>,
}

impl ShareGroupMember {
    fn memory_bytes(&self, member_id: &str) -> usize {
        self.subscription.memory_bytes(member_id)
            + self.assignment.partitions.len() * ASSIGNED_PARTITION_BYTES
    }
}

impl ShareGroup {
    pub fn epoch(&self) -> ShareGroupEpoch {
        self.epoch
    }

    pub fn members(&self) -> &BTreeMap<String, ShareGroupMember> {
        &self.members
    }

    pub fn partitions(&self) -> &BTreeMap<TopicIdPartition, ShareState> {
        &self.partitions
    }

    /// A copy of the progress in each partition. One that has been added to a topic of the group, and has never been
    /// fetched from, is there too, at offset 0.
    pub fn progress(&self, image: &MetadataImage) -> BTreeMap<TopicIdPartition, ShareSnapshot> {
        let mut progress = BTreeMap::new();
        let mut last_topic = None;
        for (partition @ (topic_id, _), state) in &self.partitions {
            if last_topic.replace(topic_id) != Some(topic_id) {
                let count = image.topic_by_id(*topic_id).map_or(0, |topic| topic.partitions.len() as i32);
                progress.extend(
                    (state.topic_partitions..count).map(|index| ((*topic_id, index), Default::default())),
                );
            }
            progress.insert(*partition, state.snapshot.clone());
        }
        progress
    }

    /// What the group counts for against `max.group.member.bytes`.
    pub fn member_bytes(&self) -> usize {
        self.member_bytes
    }

    /// What the group counts for against `max.group.offset.bytes`.
    pub fn state_bytes(&self, group_id: &str) -> usize {
        self.snapshot_bytes + self.partitions.len() * Self::new_state_bytes(group_id)
    }

    /// What the progress in one more partition counts for at first.
    pub fn new_state_bytes(group_id: &str) -> usize {
        STATE_OVERHEAD_BYTES + group_id.len()
    }

    /// Sets the deadline of one member, or of all for `None`.
    pub fn set_deadline(&mut self, member_id: Option<&str>, deadline: Instant) {
        match member_id {
            Some(id) => {
                self.members.get_mut(id).into_iter().for_each(|member| member.deadline = Some(deadline))
            }
            None => self.members.values_mut().for_each(|member| member.deadline = Some(deadline)),
        }
    }

    /// The part of [`super::Group::replay`] that handles a share group's records. Nothing else calls it.
    pub(super) fn replay(&mut self, record: ShareRecord) {
        match record {
            ShareRecord::Group(epoch) => self.epoch = epoch.unwrap_or_default(),
            ShareRecord::Subscription(id, Some(subscription)) => {
                self.change_member(id, |member| member.subscription = subscription);
            }
            ShareRecord::Assignment(id, Some(assignment)) => {
                self.change_member(id, |member| member.assignment = assignment);
            }
            // A member's two tombstones are written together.
            ShareRecord::Subscription(id, None) => {
                self.member_bytes -= self.members.remove(&id).map_or(0, |member| member.memory_bytes(&id));
            }
            ShareRecord::Assignment(_, None) => {}
            ShareRecord::Partition(partition, state) => {
                self.snapshot_bytes += state.as_ref().map_or(0, |state| state.snapshot.memory_bytes());
                let old = match state {
                    Some(state) => self.partitions.insert(partition, state),
                    None => self.partitions.remove(&partition),
                };
                self.snapshot_bytes -= old.map_or(0, |old| old.snapshot.memory_bytes());
            }
        }
    }

    /// Adds the member if it is new. In a compacted log, its assignment may come before its subscription.
    fn change_member(&mut self, id: String, change: impl FnOnce(&mut ShareGroupMember)) {
        let old = self.members.remove(&id);
        self.member_bytes -= old.as_ref().map_or(0, |member| member.memory_bytes(&id));
        let mut member = old.unwrap_or_default();
        change(&mut member);
        self.member_bytes += member.memory_bytes(&id);
        self.members.insert(id, member);
    }
}
