//! ListGroups, DescribeGroups, ConsumerGroupDescribe and DeleteGroups, and what the metrics show of each
//! group.
//!
//! The descriptions are copies, so they can leave the shard's task.

use bytes::Bytes;

use super::consumer::{Partitions, Subscription};
use super::shard::GroupShard;
use super::state::{Group, Members};
use super::{CONSUMER_PROTOCOL, ClientInfo};
use crate::coordinator::Step;
use crate::protocol::ErrorCode;
use crate::types::{Offset, TopicPartition};

/// One group in a ListGroups response.
#[derive(Debug)]
pub struct Listed {
    pub group_id: String,
    pub protocol_type: String,
    pub state: &'static str,
    pub group_type: &'static str,
}

/// A classic group in a DescribeGroups response.
#[derive(Debug)]
pub struct ClassicDescription {
    pub state: &'static str,
    pub protocol_type: String,
    /// The chosen protocol. It is empty unless the group is stable.
    pub protocol: String,
    pub members: Vec<ClassicMember>,
}

/// One member in a DescribeGroups response.
#[derive(Debug)]
pub struct ClassicMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

/// A consumer group in a ConsumerGroupDescribe response.
#[derive(Debug)]
pub struct ConsumerDescription {
    pub state: &'static str,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: String,
    pub members: Vec<ConsumerMember>,
}

/// One member in a ConsumerGroupDescribe response.
#[derive(Debug)]
pub struct ConsumerMember {
    pub id: String,
    pub epoch: i32,
    pub subscription: Subscription,
    /// The partitions that the member owns, including those that it has yet to revoke.
    pub assigned: Partitions,
    pub target: Partitions,
}

/// What a scrape of the metrics shows of one group.
#[derive(Debug)]
pub struct Figures {
    pub id: String,
    pub members: usize,
    /// How many rebalances the group has begun since its shard was loaded.
    pub rebalances: u64,
    /// The committed offsets that are not negative, from which the group's lag is computed.
    pub offsets: Vec<(TopicPartition, Offset)>,
}

impl GroupShard {
    pub fn figures(&self) -> Vec<Figures> {
        let metrics = |(id, group): (&String, &Group)| {
            let committed = group.offsets().committed().filter(|(_, committed)| committed.offset.0 >= 0);
            Figures {
                id: id.clone(),
                members: match group.membership() {
                    Members::Classic(group) => group.members.len(),
                    Members::Consumer(group) => group.members().len(),
                },
                rebalances: group.rebalances,
                offsets: committed.map(|(name, committed)| (name.clone(), committed.offset)).collect(),
            }
        };
        self.groups.iter().filter(|(_, group)| !group.is_vacant()).map(metrics).collect()
    }

    pub fn list(&self) -> Vec<Listed> {
        let list = |(group_id, members): (&String, &Members)| {
            let group_id = group_id.clone();
            match members {
                Members::Classic(group) => Listed {
                    group_id,
                    protocol_type: group.protocol_type.clone(),
                    state: group.state_name(),
                    group_type: "classic",
                },
                Members::Consumer(group) => Listed {
                    group_id,
                    protocol_type: CONSUMER_PROTOCOL.into(),
                    state: group.state_name(),
                    group_type: "consumer",
                },
            }
        };
        self.groups.iter().map(|(id, group)| list((id, group.membership()))).collect()
    }

    /// Describes a classic group. It is `None` if the group does not exist or uses the consumer protocol.
    pub fn describe_classic(&self, group_id: &str) -> Option<ClassicDescription> {
        let Members::Classic(group) = self.groups.get(group_id)?.membership() else { return None };
        // During a rebalance the protocol may change, so neither it nor the members' metadata is shown.
        let protocol = group.protocol.as_deref().filter(|_| group.is_stable());
        let members = group.members.iter().map(|(id, member)| ClassicMember {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client: member.client.clone(),
            metadata: member.metadata(protocol),
            assignment: member.assignment.clone(),
        });
        Some(ClassicDescription {
            state: group.state_name(),
            protocol_type: group.protocol_type.clone(),
            protocol: protocol.unwrap_or_default().into(),
            members: members.collect(),
        })
    }

    /// Describes a consumer group. It is `None` if the group does not exist or uses the classic protocol.
    pub fn describe_consumer(&self, group_id: &str) -> Option<ConsumerDescription> {
        let Members::Consumer(group) = self.groups.get(group_id)?.membership() else { return None };
        let members = group.members().iter().map(|(id, member)| ConsumerMember {
            id: id.clone(),
            epoch: member.current.epoch,
            subscription: member.subscription.clone(),
            assigned: member.current.held().copied().collect(),
            target: group.target_of(id).cloned().unwrap_or_default(),
        });
        Some(ConsumerDescription {
            state: group.state_name(),
            epoch: group.group_epoch(),
            assignment_epoch: group.assignment_epoch(),
            assignor: group.assignor(&self.config.broker).into(),
            members: members.collect(),
        })
    }

    /// Deletes a group that has no members, with all its committed and pending offsets.
    pub fn delete_group(&mut self, step: &mut Step<'_>, group_id: &str) -> Result<(), ErrorCode> {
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
