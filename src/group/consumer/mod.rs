//! The consumer protocol (KIP-848): the coordinator assigns, and members converge one heartbeat at a time.
//!
//! The group's epoch rises when its members, their subscriptions or their topics change. A target
//! assignment is then computed for that epoch. Each member reaches it by first giving up partitions, and
//! then taking those that no one else still holds. So no partition ever has two owners.

mod append;
mod assignor;
mod classic_member;
mod heartbeat;
mod invariants;
mod reconcile;
mod stored;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) use self::classic_member::ConvertedMember;
pub use self::heartbeat::{Beat, Heartbeat};
use self::stored::ConsumerGroupMetadata;
pub(super) use self::stored::ConsumerRecord;
use super::state::{ConsumerGroup, Member, TopicNames};
use super::{Caller, ClientInfo, Commit, MEMBER_BYTES, Protocols, protocols_bytes};
use crate::config::BrokerConfig;
use crate::protocol::ErrorCode;
use crate::types::TopicId;

/// The epoch of a static member that has left and is expected back.
const PAUSED: i32 = -2;

pub type Partition = (TopicId, i32);
pub type Partitions = BTreeSet<Partition>;

/// The partitions' numbers, topic by topic.
pub fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (TopicId, Vec<i32>)> + use<> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|(topic, index)| topics.entry(*topic).or_default().push(*index));
    topics.into_iter()
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Subscription {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client: ClientInfo,
    pub topics: TopicNames,
    /// Empty for none.
    pub pattern: String,
    pub rebalance_timeout: Duration,
    pub assignor: Option<String>,
    /// The session timeout and protocols of a member that speaks the classic protocol.
    pub classic: Option<(Duration, Protocols)>,
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(super) struct Current {
    pub epoch: i32,
    previous_epoch: i32,
    /// Some of its target is still held by others.
    waits: bool,
    /// Each partition has the epoch since which the member has held it (KIP-1251).
    pub assigned: BTreeMap<Partition, i32>,
    revoking: BTreeMap<Partition, i32>,
}

impl Subscription {
    /// The memory of a member with this subscription, but for what it may share with others.
    pub(super) fn own_bytes(&self, member_id: &str) -> usize {
        let optional = [&self.instance_id, &self.rack, &self.assignor].into_iter().flatten().map(String::len);
        let protocols = self.classic.as_ref().map_or(0, |(_, protocols)| protocols_bytes(protocols));
        // The id is a key of several maps.
        MEMBER_BYTES
            + 3 * member_id.len()
            + 2 * optional.sum::<usize>()
            + self.client.id.len()
            + self.pattern.len()
            + protocols
    }
}

impl Current {
    pub fn held(&self) -> impl Iterator<Item = &Partition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    fn has_reached(&self, epoch: i32) -> bool {
        self.epoch == epoch && !self.waits && self.revoking.is_empty()
    }
}

impl ConsumerGroup {
    pub fn is_empty(&self) -> bool {
        self.members().is_empty()
    }

    /// Not stored, so after a restart offsets are kept by the time of their commit, as in Kafka.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.soft.last_left_ms.filter(|_| self.is_empty())
    }

    pub fn is_stable(&self) -> bool {
        self.members().values().all(|member| member.current.has_reached(self.group_epoch()))
    }

    pub fn state_name(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.group_epoch() > self.assignment_epoch() {
            "Assigning"
        } else if self.is_stable() {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    /// The assignor that most members ask for, or the broker's first.
    pub fn assignor<'a>(&self, config: &'a BrokerConfig) -> &'a str {
        let votes = |name: &&String| {
            self.members()
                .values()
                .filter(|member| member.subscription.assignor.as_ref() == Some(name))
                .count()
        };
        config.assignors.iter().rev().max_by_key(votes).expect("the settings name an assignor")
    }

    pub fn check_commit(&self, commit: &Commit) -> Result<(), ErrorCode> {
        let epoch = commit.caller.generation;
        let Member { subscription, current, .. } =
            self.members().get(&commit.caller.member_id).ok_or(ErrorCode::UnknownMemberId)?;
        if subscription.classic.is_none() && !commit.knows_member_epochs {
            return Err(ErrorCode::UnsupportedVersion);
        }
        // A commit that crossed an epoch change is sound for partitions that did not move.
        let held_throughout = |partition| {
            current
                .assigned
                .get(&partition)
                .or(current.revoking.get(&partition))
                .is_some_and(|since| *since <= epoch)
        };
        if epoch < current.epoch
            && commit.offsets.iter().all(|offset| held_throughout((offset.topic_id, offset.name.partition)))
        {
            return Ok(());
        }
        self.check_fetch(&commit.caller)
    }

    pub fn check_fetch(&self, caller: &Caller) -> Result<(), ErrorCode> {
        match self.members().get(&caller.member_id).ok_or(ErrorCode::UnknownMemberId)? {
            member if member.current.epoch == caller.generation => Ok(()),
            member if member.subscription.classic.is_some() => Err(ErrorCode::IllegalGeneration),
            _ => Err(ErrorCode::StaleMemberEpoch),
        }
    }

    fn member(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Member, ErrorCode> {
        match (self.members().get(member_id), instance_id) {
            (Some(member), _)
                if instance_id.is_none() || member.subscription.instance_id.as_deref() == instance_id =>
            {
                Ok(member)
            }
            (_, Some(instance_id)) if self.id_of_instance(instance_id).is_some() => {
                Err(ErrorCode::FencedInstanceId)
            }
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }
}
