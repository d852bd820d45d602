//! The state of a consumer group (KIP-848), and how each of its records changes that state.
//!
//! The logged fields are private, and no caller gets a mutable reference to a member. Apart from `replay`,
//! the methods that take `&mut self` change only soft state. Replaying a record takes time in step with the
//! member that the record names, and not with the size of the group.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use super::subscriptions::GroupSubscriptions;
use crate::group::CompiledRegex;
use crate::group::consumer::{
    ConsumerRecord, CurrentAssignment, MemberMetadata, PartitionSet, TopicIdPartition,
};
use crate::metadata::MetadataImage;
use crate::security::{AclAction, Principal};

/// The memory that one partition takes in a member's target assignment.
const TARGET_PARTITION_BYTES: usize = 32;
/// The memory that one partition takes while a member owns it.
const OWNED_PARTITION_BYTES: usize = 96;

/// A group that uses the consumer protocol. During a migration it may also have classic members.
#[derive(Debug, Default)]
pub(in crate::group) struct ConsumerGroup {
    // These five fields are logged.
    group_epoch: i32,
    assignment_epoch: i32,
    metadata_hash: i64,
    members: BTreeMap<String, ConsumerGroupMember>,
    target_assignment: BTreeMap<String, PartitionSet>,

    // These four are derived from the logged fields, and replay keeps them up to date.
    /// How many members own each partition. A count is above one while a compacted log is replayed, or if the
    /// leader of the classic group that this group was converted from gave a partition to several members.
    owner_counts: HashMap<TopicIdPartition, u32>,
    subscriptions: GroupSubscriptions,
    member_ids_by_instance: HashMap<String, String>,
    /// The memory of the members and their targets, without the subscriptions that members share.
    unshared_bytes: usize,

    pub soft: ConsumerSoftState,
}

/// The state of a consumer group that is never logged, and so starts empty after a load.
#[derive(Debug, Default)]
pub(in crate::group) struct ConsumerSoftState {
    /// The index of the metadata image and the version of the subscriptions that the metadata hash was last
    /// checked against. While both stay the same, the hash need not be computed again.
    pub hash_inputs: Option<(u64, u64)>,
    /// When the target assignment was last computed.
    pub assigned_at: Option<Instant>,
    /// The wall-clock time at which a member was last removed.
    pub last_left_ms: Option<i64>,
}

/// One member of a consumer group.
#[derive(Debug, Default, Clone)]
pub(in crate::group) struct ConsumerGroupMember {
    pub metadata: MemberMetadata,
    pub current: CurrentAssignment,
    pub deadlines: MemberDeadlines,
}

/// The times at which a member is removed unless it acts first. They are soft state.
#[derive(Debug, Default, Clone, Copy)]
pub(in crate::group) struct MemberDeadlines {
    /// When the member's session ends, unless it sends a heartbeat.
    pub session: Option<Instant>,
    /// When the member must have revoked its partitions or, if it is a classic member, have joined or synced.
    pub rebalance: Option<Instant>,
}

impl MemberDeadlines {
    pub fn earliest(self) -> Option<Instant> {
        self.session.into_iter().chain(self.rebalance).min()
    }
}

impl ConsumerGroup {
    /// The epoch that rises when the members, their subscriptions or the subscribed topics change.
    pub fn group_epoch(&self) -> i32 {
        self.group_epoch
    }

    /// The group epoch that the target assignment was computed for.
    pub fn assignment_epoch(&self) -> i32 {
        self.assignment_epoch
    }

    /// A hash of the subscribed topics' ids and partition counts, as of the group epoch.
    pub fn metadata_hash(&self) -> i64 {
        self.metadata_hash
    }

    pub fn members(&self) -> &BTreeMap<String, ConsumerGroupMember> {
        &self.members
    }

    /// A member's target assignment, or `None` if none has been computed since the member joined.
    pub fn target_of(&self, member_id: &str) -> Option<&PartitionSet> {
        self.target_assignment.get(member_id)
    }

    /// Whether any member is assigned the partition, or has yet to revoke it.
    pub fn is_owned(&self, partition: &TopicIdPartition) -> bool {
        self.owner_counts.contains_key(partition)
    }

    pub fn subscriptions(&self) -> &GroupSubscriptions {
        &self.subscriptions
    }

    /// The member id of the static member that has this instance id.
    pub fn static_member_id(&self, instance_id: &str) -> Option<&String> {
        self.member_ids_by_instance.get(instance_id)
    }

    /// What the group counts for against `max.group.member.bytes`.
    pub fn memory_bytes(&self) -> usize {
        self.unshared_bytes
            + self.subscriptions.memory_bytes
            + self.owner_counts.len() * OWNED_PARTITION_BYTES
    }

    /// The deadlines of a member, which the caller must know to exist.
    pub fn deadlines_mut(&mut self, member_id: &str) -> &mut MemberDeadlines {
        &mut self.members.get_mut(member_id).expect("the caller has checked the member").deadlines
    }

    pub fn reset_all_deadlines(
        &mut self,
        mut deadlines_for: impl FnMut(&ConsumerGroupMember) -> MemberDeadlines,
    ) {
        for member in self.members.values_mut() {
            member.deadlines = deadlines_for(member);
        }
    }

    /// Sets the principal whose permissions decide which topics the group's regular expressions match.
    pub fn set_regex_principal(&mut self, principal: Option<(Principal, AclAction)>) {
        self.subscriptions.set_regex_principal(principal);
    }

    /// Keeps the compiled form of a member's regular expression, so that the shard need not compile it again.
    pub fn cache_member_regex(&mut self, member_id: &str, compiled: Arc<CompiledRegex>) {
        self.subscriptions.cache_compiled(&self.members[member_id].metadata.regex, compiled);
    }

    /// Brings the topics that each regular expression matches up to date with `image`.
    pub fn resolve_regexes(&mut self, image: &MetadataImage, max_regex_bytes: usize) {
        self.subscriptions.resolve_regexes(image, max_regex_bytes);
    }

    /// The part of [`super::Group::replay`] that handles a consumer group's records. Nothing else calls it.
    pub(super) fn replay(&mut self, record: ConsumerRecord) {
        match record {
            ConsumerRecord::GroupMetadata(Some(metadata)) => {
                self.group_epoch = metadata.group_epoch;
                self.metadata_hash = metadata.metadata_hash.unwrap_or(self.metadata_hash);
            }
            ConsumerRecord::TargetAssignmentMetadata(Some(epoch)) => self.assignment_epoch = epoch,
            // These two tombstones are written only to delete the whole group, which the caller does.
            ConsumerRecord::GroupMetadata(None) | ConsumerRecord::TargetAssignmentMetadata(None) => {}
            ConsumerRecord::MemberMetadata(member_id, Some(metadata)) => {
                self.replace_member_metadata(&member_id, metadata)
            }
            ConsumerRecord::MemberMetadata(member_id, None) => {
                self.replace_current_assignment(&member_id, CurrentAssignment::default());
                if let Some(member) = self.members.remove(&member_id) {
                    self.unindex_member_metadata(&member_id, &member.metadata);
                }
            }
            ConsumerRecord::TargetAssignmentMember(member_id, target) => {
                self.replace_target(member_id, target)
            }
            ConsumerRecord::CurrentMemberAssignment(member_id, Some(current)) => {
                // In a compacted log, a member's metadata may come after its assignment.
                if !self.members.contains_key(&member_id) {
                    self.replace_member_metadata(&member_id, MemberMetadata::default());
                }
                self.replace_current_assignment(&member_id, current);
            }
            ConsumerRecord::CurrentMemberAssignment(member_id, None) => {
                self.replace_current_assignment(&member_id, CurrentAssignment::default())
            }
        }
    }

    fn replace_member_metadata(&mut self, member_id: &str, mut metadata: MemberMetadata) {
        // Add the new subscription before removing the old one, so that a topic list or a regular expression
        // that both have is kept and need not be resolved again.
        self.subscriptions.add(&mut metadata);
        self.unshared_bytes += metadata.unshared_bytes(member_id);
        let instance_id = metadata.instance_id.clone();
        match self.members.get_mut(member_id) {
            Some(member) => {
                let old = std::mem::replace(&mut member.metadata, metadata);
                self.unindex_member_metadata(member_id, &old);
            }
            None => drop(self.members.insert(
                member_id.into(),
                ConsumerGroupMember { metadata, ..ConsumerGroupMember::default() },
            )),
        }
        self.member_ids_by_instance.extend(instance_id.map(|instance_id| (instance_id, member_id.into())));
    }

    /// Removes a member's former metadata from the derived fields.
    fn unindex_member_metadata(&mut self, member_id: &str, old: &MemberMetadata) {
        self.subscriptions.remove(old);
        self.unshared_bytes -= old.unshared_bytes(member_id);
        if let Some(instance_id) = &old.instance_id
            && self.static_member_id(instance_id).is_some_and(|id| id == member_id)
        {
            self.member_ids_by_instance.remove(instance_id);
        }
    }

    fn replace_target(&mut self, member_id: String, target: Option<PartitionSet>) {
        self.unshared_bytes += target.as_ref().map_or(0, |target| target.len() * TARGET_PARTITION_BYTES);
        let old = match target {
            Some(target) => self.target_assignment.insert(member_id, target),
            None => self.target_assignment.remove(&member_id),
        };
        self.unshared_bytes -= old.map_or(0, |target| target.len() * TARGET_PARTITION_BYTES);
    }

    fn replace_current_assignment(&mut self, member_id: &str, current: CurrentAssignment) {
        let Some(member) = self.members.get_mut(member_id) else { return };
        current.owned().for_each(|partition| *self.owner_counts.entry(*partition).or_default() += 1);
        for partition in std::mem::replace(&mut member.current, current).owned() {
            match self.owner_counts.get_mut(partition) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.owner_counts.remove(partition)),
            }
        }
    }
}
