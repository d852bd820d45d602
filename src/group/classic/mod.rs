//! The classic protocol: members join, their leader assigns, and all fetch their share with a sync.
//!
//! Metadata and assignments are the clients' own, and are relayed untouched. The group is stored when
//! it becomes stable or empty; a rebalance that a restart interrupts simply begins again.

mod join;
mod session;
mod stored;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{
    CONSUMER_PROTOCOL, Caller, ClientInfo, Joined, MEMBER_BYTES, Protocols, SyncResult, embedded,
    protocols_bytes,
};
use crate::coordinator::Responder;
use crate::protocol::ErrorCode;

#[derive(Debug, Default)]
pub(super) struct ClassicGroup {
    phase: Phase,
    pub generation: i32,
    /// Empty until a member has joined.
    pub protocol_type: String,
    pub protocol: Option<String>,
    leader: Option<String>,
    pub members: BTreeMap<String, Member>,
    /// Ids that were handed out and have not joined yet, with when they lapse.
    promised: BTreeMap<String, Instant>,
    /// When members that still owe a sync are removed.
    sync_deadline: Option<Instant>,
    /// When the group last became stable or empty.
    settled_ms: Option<i64>,
    /// What the members hold, as of the last [`ClassicGroup::recount`].
    members_bytes: usize,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// A group that was empty waits for more members, and again while they keep coming, up to `limit`.
    Gathering {
        until: Instant,
        limit: Instant,
        grew: bool,
    },
    Joining {
        until: Instant,
    },
    Syncing,
    Stable,
}

#[derive(Debug, Default)]
pub(super) struct Member {
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocols: Protocols,
    pub assignment: Bytes,
    session: Session,
}

/// What is known of a member and is never stored.
#[derive(Debug, Default)]
struct Session {
    expires: Option<Instant>,
    /// It has not been part of a generation yet, so even its waiting join does not keep it for ever.
    is_new: bool,
    owes_sync: bool,
    joining: Option<Responder<Joined>>,
    syncing: Option<Responder<SyncResult>>,
}

impl Member {
    pub fn new(
        instance_id: Option<String>,
        client: ClientInfo,
        timeouts: (Duration, Duration),
        protocols: Protocols,
    ) -> Self {
        Self {
            instance_id,
            client,
            session_timeout: timeouts.0,
            rebalance_timeout: timeouts.1,
            protocols,
            ..Self::default()
        }
    }

    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let found = self.protocols.iter().find(|(name, _)| Some(&**name) == protocol);
        found.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    fn memory_bytes(&self, member_id: &str) -> usize {
        let names = member_id.len() + self.client.id.len() + self.instance_id.as_ref().map_or(0, String::len);
        MEMBER_BYTES + names + protocols_bytes(&self.protocols) + self.assignment.len()
    }

    fn supports(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|(name, _)| name == protocol)
    }
}

impl ClassicGroup {
    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    /// Its members, and those that were promised a place.
    pub fn count(&self) -> usize {
        self.members.len() + self.promised.len()
    }

    pub fn memory_bytes(&self) -> usize {
        let names = self.protocol_type.len() + self.protocol.as_ref().map_or(0, String::len);
        names + self.members_bytes + self.promised.len() * MEMBER_BYTES
    }

    /// Must follow whatever adds or removes a member, or changes its metadata or its assignment.
    fn recount(&mut self) {
        self.members_bytes = self.members.iter().map(|(id, member)| member.memory_bytes(id)).sum();
    }

    pub fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    pub fn expects_members(&self) -> bool {
        !self.promised.is_empty()
    }

    pub fn is_vacant(&self) -> bool {
        self.is_empty() && self.settled_ms.is_none() && !self.expects_members()
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        self.settled_ms.filter(|_| self.is_empty())
    }

    pub fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let (_, metadata) =
                member.protocols.first().filter(|_| self.protocol_type == CONSUMER_PROTOCOL)?;
            topics.extend(embedded::read_topics(metadata).ok()?);
        }
        Some(topics)
    }

    pub fn check_commit(&self, caller: &Caller, transactional: bool) -> Result<(), ErrorCode> {
        self.check_caller(caller)?;
        if self.phase == Phase::Syncing && !transactional {
            Err(ErrorCode::RebalanceInProgress)
        } else {
            Ok(())
        }
    }

    /// Asserts what must hold between operations, without going through the members.
    pub fn debug_assert_invariants(&self) {
        match self.phase {
            Phase::Empty => debug_assert!(self.members.is_empty(), "an empty group has no members"),
            Phase::Stable => debug_assert!(!self.members.is_empty(), "a stable group has members"),
            Phase::Syncing => debug_assert!(
                self.leader.as_ref().is_some_and(|leader| self.members.contains_key(leader)),
                "a group that waits for its assignment has a leader among its members"
            ),
            Phase::Gathering { .. } | Phase::Joining { .. } => {
                debug_assert!(self.sync_deadline.is_none(), "no SyncGroup is awaited during the join phase")
            }
        }
    }

    fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Gathering { .. } | Phase::Joining { .. })
    }

    fn id_of_instance(&self, instance_id: &str) -> Option<&String> {
        self.members
            .iter()
            .find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))
            .map(|(id, _)| id)
    }

    fn check_member(&self, member_id: &str, instance_id: Option<&str>) -> Result<(), ErrorCode> {
        match (self.members.get(member_id), instance_id) {
            (Some(member), _) if instance_id.is_none() || member.instance_id.as_deref() == instance_id => {
                Ok(())
            }
            (_, Some(instance_id)) if self.id_of_instance(instance_id).is_some() => {
                Err(ErrorCode::FencedInstanceId)
            }
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }

    fn check_caller(&self, caller: &Caller) -> Result<(), ErrorCode> {
        self.check_member(&caller.member_id, caller.instance_id.as_deref())?;
        if caller.generation == self.generation { Ok(()) } else { Err(ErrorCode::IllegalGeneration) }
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }
}
