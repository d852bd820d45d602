//! Listing, describing and deleting groups.

use bytes::Bytes;

use super::consumer::{Partitions, Subscription};
use super::shard::GroupShard;
use super::state::{Group, Members};
use super::{CONSUMER_PROTOCOL, ClientInfo};
use crate::coordinator::Step;
use crate::protocol::ErrorCode;
use crate::types::{Offset, TopicPartition};

#[derive(Debug)]
pub struct Listed {
    pub group_id: String,
    pub protocol_type: String,
    pub state: &'static str,
    pub group_type: &'static str,
}

#[derive(Debug)]
pub struct ClassicDescription {
    pub state: &'static str,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<ClassicMember>,
}

#[derive(Debug)]
pub struct ClassicMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

#[derive(Debug)]
pub struct ConsumerDescription {
    pub state: &'static str,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: String,
    pub members: Vec<ConsumerMember>,
}

#[derive(Debug)]
pub struct ConsumerMember {
    pub id: String,
    pub epoch: i32,
    pub subscription: Subscription,
    pub assigned: Partitions,
    pub target: Partitions,
}

/// What a scrape shows of a group.
#[derive(Debug)]
pub struct Figures {
    pub id: String,
    pub members: usize,
    pub rebalances: u64,
    pub offsets: Vec<(TopicPartition, Offset)>,
}

impl GroupShard {
    pub fn figures(&self) -> Vec<Figures> {
        let figures = |(id, group): (&String, &Group)| {
            let committed = group.offsets().committed().filter(|(_, it)| it.offset.0 >= 0);
            Figures {
                id: id.clone(),
                members: match group.membership() {
                    Members::Classic(group) => group.members.len(),
                    Members::Consumer(group) => group.members().len(),
                },
                rebalances: group.rebalances,
                offsets: committed.map(|(name, it)| (name.clone(), it.offset)).collect(),
            }
        };
        self.groups.iter().filter(|(_, group)| !group.is_vacant()).map(figures).collect()
    }

    pub fn list(&self) -> Vec<Listed> {
        let list = |(group_id, members): (&String, &Members)| {
            let (protocol_type, state, group_type) = match members {
                Members::Classic(group) => (&*group.protocol_type, group.state_name(), "classic"),
                Members::Consumer(group) => (CONSUMER_PROTOCOL, group.state_name(), "consumer"),
            };
            Listed { group_id: group_id.clone(), protocol_type: protocol_type.into(), state, group_type }
        };
        self.groups.iter().map(|(id, group)| list((id, group.membership()))).collect()
    }

    pub fn describe_classic(&self, group_id: &str) -> Option<ClassicDescription> {
        let Members::Classic(group) = self.groups.get(group_id)?.membership() else { return None };
        // During a rebalance the protocol is not settled.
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
