//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups, and what the metrics show of each
//! group.
//!
//! The descriptions are copies, so they can leave the shard's task.

use bytes::Bytes;

use super::consumer::{MemberMetadata, PartitionSet, TopicIdPartition};
use super::shard::GroupShard;
use super::state::{Group, GroupMembers};
use super::{CONSUMER_PROTOCOL_TYPE, ClientInfo, LastRebalance};
use crate::coordinator::CoordinatorStep;
use crate::metadata::MetadataImage;
use crate::protocol::ErrorCode;
use crate::share::ShareSnapshot;
use crate::types::{Offset, TopicPartition};

/// One group in a ListGroups response.
#[derive(Debug)]
pub struct GroupListing {
    pub group_id: String,
    pub protocol_type: String,
    pub state: &'static str,
    pub group_type: &'static str,
}

/// A classic group in a DescribeGroups response.
#[derive(Debug)]
pub struct ClassicGroupDescription {
    pub state: &'static str,
    pub protocol_type: String,
    /// The chosen protocol. It is empty unless the group is stable.
    pub protocol: String,
    pub members: Vec<ClassicMemberDescription>,
    pub last_rebalance: Option<LastRebalance>,
}

/// One member in a DescribeGroups response.
#[derive(Debug)]
pub struct ClassicMemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

/// A consumer group in a ConsumerGroupDescribe response.
#[derive(Debug)]
pub struct ConsumerGroupDescription {
    pub state: &'static str,
    pub group_epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: String,
    pub members: Vec<ConsumerMemberDescription>,
    pub last_rebalance: Option<LastRebalance>,
}

/// One member in a ConsumerGroupDescribe response.
#[derive(Debug)]
pub struct ConsumerMemberDescription {
    pub id: String,
    pub member_epoch: i32,
    pub metadata: MemberMetadata,
    /// The partitions that the member owns, including those that it has yet to revoke.
    pub assigned: PartitionSet,
    pub target: PartitionSet,
}

/// What a scrape of the metrics shows of one group.
#[derive(Debug)]
pub struct GroupMetrics {
    pub id: String,
    pub members: usize,
    /// How many rebalances the group has begun since its shard was loaded.
    pub rebalances: u64,
    /// The committed offsets that are not negative, from which the group's lag is computed.
    pub offsets: Vec<(TopicPartition, Offset)>,
    /// A share group's progress in each partition.
    pub queues: Vec<(TopicIdPartition, ShareSnapshot)>,
}

impl GroupShard {
    pub fn metrics(&self, image: &MetadataImage) -> Vec<GroupMetrics> {
        let metrics = |(id, group): (&String, &Group)| {
            let committed = group.offsets().committed().filter(|(_, committed)| committed.offset.0 >= 0);
            GroupMetrics {
                id: id.clone(),
                members: match group.membership() {
                    GroupMembers::Classic(group) => group.members.len(),
                    others => others.count(),
                },
                queues: match group.membership() {
                    GroupMembers::Share(share) => share.progress(image).into_iter().collect(),
                    _ => Vec::new(),
                },
                rebalances: group.rebalances,
                offsets: committed.map(|(name, committed)| (name.clone(), committed.offset)).collect(),
            }
        };
        self.groups.iter().filter(|(_, group)| !group.is_vacant()).map(metrics).collect()
    }

    pub fn list_groups(&self) -> Vec<GroupListing> {
        let list = |(group_id, members): (&String, &GroupMembers)| {
            let group_id = group_id.clone();
            match members {
                GroupMembers::Classic(group) => GroupListing {
                    group_id,
                    protocol_type: group.protocol_type.clone(),
                    state: group.state_name(),
                    group_type: "classic",
                },
                GroupMembers::Consumer(group) => GroupListing {
                    group_id,
                    protocol_type: CONSUMER_PROTOCOL_TYPE.into(),
                    state: group.state_name(),
                    group_type: "consumer",
                },
                GroupMembers::Share(group) => GroupListing {
                    group_id,
                    protocol_type: "share".into(),
                    state: group.state_name(),
                    group_type: "share",
                },
                GroupMembers::Streams(group) => GroupListing {
                    group_id,
                    protocol_type: "streams".into(),
                    state: group.state_name(),
                    group_type: "streams",
                },
            }
        };
        self.groups.iter().map(|(id, group)| list((id, group.membership()))).collect()
    }

    /// Describes a classic group. It is `None` if the group does not exist or is of another type.
    pub fn describe_classic(&self, group_id: &str) -> Option<ClassicGroupDescription> {
        let GroupMembers::Classic(group) = self.groups.get(group_id)?.membership() else { return None };
        // During a rebalance the protocol may change, so neither it nor the members' metadata is shown.
        let protocol = group.protocol.as_deref().filter(|_| group.is_stable());
        let members = group.members.iter().map(|(id, member)| ClassicMemberDescription {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client: member.client.clone(),
            metadata: member.metadata(protocol),
            assignment: member.assignment.clone(),
        });
        Some(ClassicGroupDescription {
            state: group.state_name(),
            protocol_type: group.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().into(),
            members: members.collect(),
            last_rebalance: self.last_rebalance(group_id),
        })
    }

    /// Describes a consumer group. It is `None` if the group does not exist or is of another type.
    pub fn describe_consumer(&self, group_id: &str) -> Option<ConsumerGroupDescription> {
        let GroupMembers::Consumer(group) = self.groups.get(group_id)?.membership() else { return None };
        let members = group.members().iter().map(|(id, member)| ConsumerMemberDescription {
            id: id.clone(),
            member_epoch: member.current.member_epoch,
            metadata: member.metadata.clone(),
            assigned: member.current.owned().copied().collect(),
            target: group.target_of(id).cloned().unwrap_or_default(),
        });
        Some(ConsumerGroupDescription {
            state: group.state_name(),
            group_epoch: group.group_epoch(),
            assignment_epoch: group.assignment_epoch(),
            assignor: group.preferred_assignor(&self.config.broker).into(),
            members: members.collect(),
            last_rebalance: self.last_rebalance(group_id),
        })
    }

    pub(super) fn last_rebalance(&self, group_id: &str) -> Option<LastRebalance> {
        self.groups.get(group_id)?.last_rebalance.as_deref().cloned()
    }

    /// Deletes a group that has no members, with all its committed and pending offsets.
    pub fn delete_group(&mut self, step: &mut CoordinatorStep<'_>, group_id: &str) -> Result<(), ErrorCode> {
        if !self.groups.get(group_id).ok_or(ErrorCode::GroupIdNotFound)?.membership().is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        self.with_group(group_id, step, |group, context| {
            group.delete_offsets_where(context, |_, _| true);
            group.delete_membership(context);
        });
        self.groups.remove_if_vacant(&mut self.limits, group_id);
        debug_assert!(self.groups.get(group_id).is_none(), "the tombstones leave nothing of a deleted group");
        Ok(())
    }
}
