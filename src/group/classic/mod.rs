//! The classic rebalance protocol: the members send JoinGroup, their leader computes the assignment, and each
//! member fetches its part with SyncGroup.
//!
//! The members' metadata and assignments are the clients' own bytes, and are relayed unchanged.
//!
//! A rebalance is soft state, so operations change a [`ClassicGroup`] directly and not by replay. A snapshot
//! of the group is logged when it becomes stable or empty, and when a static member is replaced. The snapshot
//! holds the generation, the protocol, the leader, and each member's ids, timeouts, assignment and metadata
//! for that protocol. It does not hold the sessions, the pending members or the phase of a rebalance. So a
//! coordinator that loads the group goes back to the last snapshot, and an interrupted rebalance begins
//! again.

mod join;
mod session;
mod stored;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{
    CONSUMER_PROTOCOL_TYPE, ClientInfo, JoinGroupResult, MEMBER_OVERHEAD_BYTES, MemberIdentity,
    SupportedProtocols, SyncGroupResult, embedded, protocols_bytes,
};
use crate::coordinator::Responder;
use crate::protocol::ErrorCode;

/// A group that uses the classic protocol, or that only stores offsets.
#[derive(Debug, Default)]
pub(super) struct ClassicGroup {
    state: ClassicGroupState,
    pub generation: i32,
    /// The members' protocol type, such as `consumer` or `connect`. It is empty until a member has joined.
    pub protocol_type: String,
    /// The protocol that the members voted for in this generation. For consumers it names an assignor.
    pub protocol: Option<String>,
    leader: Option<String>,
    pub members: BTreeMap<String, ClassicGroupMember>,
    /// The member ids that were handed out with MEMBER_ID_REQUIRED and have not joined yet, each with the
    /// time at which it expires (KIP-394).
    pending_members: BTreeMap<String, Instant>,
    /// When the members that have not sent SyncGroup in this generation are removed.
    sync_deadline: Option<Instant>,
    /// The wall-clock time of the group's latest snapshot, or `None` if the log has no snapshot of the group.
    state_timestamp_ms: Option<i64>,
    /// The members' memory, as of the last call of [`ClassicGroup::recount_member_bytes`].
    members_bytes: usize,
}

/// Where a group is in a rebalance. These are Kafka's states, with the initial delay as a state of its own.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum ClassicGroupState {
    #[default]
    Empty,
    /// A group that was empty waits for more members for `group.initial.rebalance.delay.ms` (KIP-134). If a
    /// member was added in that time it waits again, but not beyond `limit`. Clients see this state as
    /// PreparingRebalance.
    InitialDelay {
        until: Instant,
        limit: Instant,
        grew: bool,
    },
    /// The join phase: the group waits for every member's JoinGroup, at most until `until`.
    PreparingRebalance {
        until: Instant,
    },
    /// The sync phase: the generation is formed, and the group waits for the leader's assignment.
    CompletingRebalance,
    Stable,
}

/// One member of a classic group.
#[derive(Debug, Default)]
pub(super) struct ClassicGroupMember {
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: SupportedProtocols,
    pub assignment: Bytes,
    session: MemberSession,
}

/// The soft state of a member, which no snapshot holds.
#[derive(Debug, Default)]
struct MemberSession {
    /// When the member is removed, unless it sends a heartbeat.
    expires: Option<Instant>,
    /// Whether the member has yet to be part of a generation. A new member expires even while its JoinGroup
    /// waits.
    is_new: bool,
    /// Whether the member has yet to send SyncGroup in this generation.
    is_pending_sync: bool,
    /// The member's JoinGroup request, while it waits for its response.
    awaiting_join: Option<Responder<JoinGroupResult>>,
    /// The member's SyncGroup request, while it waits for its response.
    awaiting_sync: Option<Responder<SyncGroupResult>>,
}

impl ClassicGroupMember {
    pub fn new(
        instance_id: Option<String>,
        client: ClientInfo,
        session_timeout: Duration,
        rebalance_timeout: Duration,
        protocols: SupportedProtocols,
    ) -> Self {
        Self { instance_id, client, session_timeout, rebalance_timeout, protocols, ..Self::default() }
    }

    /// The member's metadata for a protocol. It is empty if the member does not support the protocol.
    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let found = self.protocols.iter().find(|(name, _)| Some(&**name) == protocol);
        found.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    fn memory_bytes(&self, member_id: &str) -> usize {
        let names = member_id.len() + self.client.id.len() + self.instance_id.as_ref().map_or(0, String::len);
        MEMBER_OVERHEAD_BYTES + names + protocols_bytes(&self.protocols) + self.assignment.len()
    }

    fn supports(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|(name, _)| name == protocol)
    }
}

impl ClassicGroup {
    /// Whether the group is in the state Empty. A group whose last member has just left may still be in a
    /// join phase.
    pub fn is_empty(&self) -> bool {
        self.state == ClassicGroupState::Empty
    }

    /// The number of members, including pending members.
    pub fn count(&self) -> usize {
        self.members.len() + self.pending_members.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let names = self.protocol_type.len() + self.protocol.as_ref().map_or(0, String::len);
        names + self.members_bytes + self.pending_members.len() * MEMBER_OVERHEAD_BYTES
    }

    /// Counts the members' memory again. It must be called after a member is added or removed, and after a
    /// member's metadata or assignment changes.
    fn recount_member_bytes(&mut self) {
        self.members_bytes = self.members.iter().map(|(id, member)| member.memory_bytes(id)).sum();
    }

    pub fn is_stable(&self) -> bool {
        self.state == ClassicGroupState::Stable
    }

    pub fn has_pending_members(&self) -> bool {
        !self.pending_members.is_empty()
    }

    /// Whether the group has no members, no pending members and no snapshot in the log.
    pub fn is_vacant(&self) -> bool {
        self.is_empty() && self.state_timestamp_ms.is_none() && !self.has_pending_members()
    }

    /// When the group became empty. The retention of its offsets counts from then.
    pub fn empty_since_ms(&self) -> Option<i64> {
        self.state_timestamp_ms.filter(|_| self.is_empty())
    }

    /// The name of the group's state in Kafka's protocol.
    pub fn state_name(&self) -> &'static str {
        match self.state {
            ClassicGroupState::Empty => "Empty",
            ClassicGroupState::InitialDelay { .. } | ClassicGroupState::PreparingRebalance { .. } => {
                "PreparingRebalance"
            }
            ClassicGroupState::CompletingRebalance => "CompletingRebalance",
            ClassicGroupState::Stable => "Stable",
        }
    }

    /// The topics that the members subscribe to, or `None` if any member's metadata cannot be read as a
    /// consumer's.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let (_, metadata) =
                member.protocols.first().filter(|_| self.protocol_type == CONSUMER_PROTOCOL_TYPE)?;
            topics.extend(embedded::read_topics(metadata).ok()?);
        }
        Some(topics)
    }

    /// Checks that the caller is a member of this generation. A plain commit is refused while the group waits
    /// for its assignment.
    pub fn check_commit(&self, caller: &MemberIdentity, transactional: bool) -> Result<(), ErrorCode> {
        self.check_member_and_generation(caller)?;
        if self.state == ClassicGroupState::CompletingRebalance && !transactional {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// Asserts what must hold between operations, without going through the members.
    pub fn debug_assert_invariants(&self) {
        match self.state {
            ClassicGroupState::Empty => {
                debug_assert!(self.members.is_empty(), "an empty group has no members")
            }
            ClassicGroupState::Stable => {
                debug_assert!(!self.members.is_empty(), "a stable group has members")
            }
            ClassicGroupState::CompletingRebalance => debug_assert!(
                self.leader.as_ref().is_some_and(|leader| self.members.contains_key(leader)),
                "a group that waits for its assignment has a leader among its members"
            ),
            ClassicGroupState::InitialDelay { .. } | ClassicGroupState::PreparingRebalance { .. } => {
                debug_assert!(self.sync_deadline.is_none(), "no SyncGroup is awaited during the join phase")
            }
        }
    }

    fn is_preparing_rebalance(&self) -> bool {
        matches!(
            self.state,
            ClassicGroupState::InitialDelay { .. } | ClassicGroupState::PreparingRebalance { .. }
        )
    }

    /// The member id of the static member that has this instance id.
    fn static_member_id(&self, instance_id: &str) -> Option<&String> {
        self.members
            .iter()
            .find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
            .map(|(id, _)| id)
    }

    /// Checks that the member exists. Fails with FENCED_INSTANCE_ID if another member id has its instance id
    /// (KIP-345).
    fn check_member(&self, member_id: &str, instance_id: Option<&str>) -> Result<(), ErrorCode> {
        match (self.members.get(member_id), instance_id) {
            (Some(member), _) if instance_id.is_none() || member.instance_id.as_deref() == instance_id => {
                Ok(())
            }
            (_, Some(instance_id)) if self.static_member_id(instance_id).is_some() => {
                Err(ErrorCode::FencedInstanceId)
            }
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }

    fn check_member_and_generation(&self, caller: &MemberIdentity) -> Result<(), ErrorCode> {
        self.check_member(&caller.member_id, caller.instance_id.as_deref())?;
        if caller.generation_or_epoch == self.generation { Ok(()) } else { Err(ErrorCode::IllegalGeneration) }
    }

    /// The group's rebalance timeout, which is the longest of its members' timeouts.
    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}
