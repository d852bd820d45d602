//! The consumer protocol (KIP-848): the coordinator computes the assignment, and the members converge on it
//! one heartbeat at a time.
//!
//! The group epoch rises when the members, their subscriptions or the subscribed topics change. A target
//! assignment is then computed for that epoch. Each member reconciles with its target by first revoking the
//! partitions that it loses, and then taking those that no other member still owns. So reconciliation never
//! gives a partition two owners.
//!
//! The files here decide and append records. The state that the records change is in [`super::state`].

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
pub use self::heartbeat::{ConsumerHeartbeatParams, ConsumerHeartbeatResult};
use self::stored::ConsumerGroupMetadata;
pub(super) use self::stored::ConsumerRecord;
use super::state::{ConsumerGroup, ConsumerGroupMember, TopicNames};
use super::{
    ClientInfo, MEMBER_OVERHEAD_BYTES, MemberIdentity, OffsetCommitParams, SupportedProtocols,
    protocols_bytes,
};
use crate::config::BrokerConfig;
use crate::protocol::ErrorCode;
use crate::types::TopicId;

/// The member epoch of a static member that has left and is expected back. It keeps its partitions until its
/// session expires.
const STATIC_MEMBER_LEAVE_EPOCH: i32 = -2;

/// A topic id and a partition index.
pub type TopicIdPartition = (TopicId, i32);
pub type PartitionSet = BTreeSet<TopicIdPartition>;

/// The indexes of the partitions, grouped by topic, in the order of the topic ids.
pub fn by_topic(partitions: &PartitionSet) -> impl Iterator<Item = (TopicId, Vec<i32>)> + use<> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|(topic, index)| topics.entry(*topic).or_default().push(*index));
    topics.into_iter()
}

/// What a member has told the coordinator about itself: Kafka's `ConsumerGroupMemberMetadataValue`.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct MemberMetadata {
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client: ClientInfo,
    pub topics: TopicNames,
    /// The regular expression that the member subscribes with, or an empty string if it has none.
    pub regex: String,
    pub rebalance_timeout: Duration,
    /// The server-side assignor that the member prefers.
    pub assignor: Option<String>,
    /// The session timeout and protocols of a member that speaks the classic protocol.
    pub classic: Option<(Duration, SupportedProtocols)>,
}

/// How far a member has come towards its target assignment: Kafka's
/// `ConsumerGroupCurrentMemberAssignmentValue`.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(super) struct CurrentAssignment {
    /// The member epoch: the assignment epoch that the member last advanced to.
    pub member_epoch: i32,
    /// The member epoch before the last step of reconciliation. A member that lost the response still sends
    /// this epoch.
    previous_member_epoch: i32,
    /// Whether the member waits for partitions of its target that other members still own.
    has_unreleased_partitions: bool,
    /// The member's partitions, each with the epoch since which the member has owned it (KIP-1251).
    pub assigned: BTreeMap<TopicIdPartition, i32>,
    /// The partitions that the member has been told to revoke and still owns, with the same epochs.
    pending_revocation: BTreeMap<TopicIdPartition, i32>,
}

impl MemberMetadata {
    /// The memory of a member with this metadata, without the topic list and compiled regular expression that
    /// it may share with other members.
    pub(super) fn unshared_bytes(&self, member_id: &str) -> usize {
        let optional = [&self.instance_id, &self.rack, &self.assignor].into_iter().flatten().map(String::len);
        let protocols = self.classic.as_ref().map_or(0, |(_, protocols)| protocols_bytes(protocols));
        // The member id counts three times, because it is a key of several maps.
        MEMBER_OVERHEAD_BYTES
            + 3 * member_id.len()
            + 2 * optional.sum::<usize>()
            + self.client.id.len()
            + self.regex.len()
            + protocols
    }
}

impl CurrentAssignment {
    /// Every partition that the member owns: those assigned to it, and those that it has yet to revoke.
    pub fn owned(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.assigned.keys().chain(self.pending_revocation.keys())
    }

    /// Whether the member is at `epoch` and has nothing left to revoke or to wait for.
    fn is_reconciled_to(&self, epoch: i32) -> bool {
        self.member_epoch == epoch && !self.has_unreleased_partitions && self.pending_revocation.is_empty()
    }
}

impl ConsumerGroup {
    pub fn is_empty(&self) -> bool {
        self.members().is_empty()
    }

    /// When the group became empty. That time is not logged, so after a load the retention of each offset
    /// counts from its commit, as in Kafka.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.soft.last_left_ms.filter(|_| self.is_empty())
    }

    /// Whether every member has reconciled with the group epoch.
    pub fn is_stable(&self) -> bool {
        self.members().values().all(|member| member.current.is_reconciled_to(self.group_epoch()))
    }

    /// The name of the group's state in Kafka's protocol.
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

    /// The assignor that the largest number of members prefer. A tie goes to the assignor that comes first in
    /// `group.consumer.assignors`.
    pub fn preferred_assignor<'a>(&self, config: &'a BrokerConfig) -> &'a str {
        let votes = |name: &&String| {
            self.members().values().filter(|member| member.metadata.assignor.as_ref() == Some(name)).count()
        };
        config.assignors.iter().rev().max_by_key(votes).expect("the settings name an assignor")
    }

    /// Checks that an offset commit comes from a member, with a member epoch that is valid for its
    /// partitions.
    pub fn check_commit(&self, commit: &OffsetCommitParams) -> Result<(), ErrorCode> {
        let epoch = commit.member.generation_or_epoch;
        let ConsumerGroupMember { metadata, current, .. } =
            self.members().get(&commit.member.member_id).ok_or(ErrorCode::UnknownMemberId)?;
        if metadata.classic.is_none() && !commit.supports_member_epoch {
            return Err(ErrorCode::UnsupportedVersion);
        }
        // A commit with an older member epoch is accepted if the member has owned all its partitions since
        // that epoch (KIP-1251).
        let held_throughout = |partition| {
            current
                .assigned
                .get(&partition)
                .or(current.pending_revocation.get(&partition))
                .is_some_and(|since| *since <= epoch)
        };
        if epoch < current.member_epoch
            && commit
                .offsets
                .iter()
                .all(|offset| held_throughout((offset.topic_id, offset.topic_partition.partition)))
        {
            return Ok(());
        }
        self.check_member_epoch(&commit.member)
    }

    /// Checks that the caller is a member and has sent its present member epoch.
    pub fn check_member_epoch(&self, caller: &MemberIdentity) -> Result<(), ErrorCode> {
        match self.members().get(&caller.member_id).ok_or(ErrorCode::UnknownMemberId)? {
            member if member.current.member_epoch == caller.generation_or_epoch => Ok(()),
            member if member.metadata.classic.is_some() => Err(ErrorCode::IllegalGeneration),
            _ => Err(ErrorCode::StaleMemberEpoch),
        }
    }

    /// Finds a member. Fails with FENCED_INSTANCE_ID if another member id has its instance id.
    fn member(&self, member_id: &str, instance_id: Option<&str>) -> Result<&ConsumerGroupMember, ErrorCode> {
        match (self.members().get(member_id), instance_id) {
            (Some(member), _)
                if instance_id.is_none() || member.metadata.instance_id.as_deref() == instance_id =>
            {
                Ok(member)
            }
            (_, Some(instance_id)) if self.static_member_id(instance_id).is_some() => {
                Err(ErrorCode::FencedInstanceId)
            }
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }
}
