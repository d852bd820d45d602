//! The group coordinator: the members of every type of group, committed offsets, and the progress of share
//! groups.
//!
//! [`GroupShard`] is a state machine over one partition of `__consumer_offsets`. In a [`classic`] group a client
//! assigns the partitions. The coordinator does so in a [`consumer`] group (KIP-848), a [`share`] group (KIP-932)
//! and a [`streams`] group (KIP-1071). An operation decides and appends records, and replaying those records changes
//! the state: [`state`] says what is logged and what is soft. This file has the requests and results of the
//! classic protocol, and what all types share.

mod admin;
mod classic;
mod commit;
mod consumer;
mod embedded;
mod imported;
mod limits;
mod membership;
mod migration;
mod rebalance;
mod record;
mod regex;
mod restore;
mod shard;
mod share;
mod state;
mod streams;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;

pub use self::admin::{ClassicGroupDescription, ConsumerGroupDescription, GroupListing, GroupMetrics};
pub use self::commit::{OffsetCommitParams, PartitionCommit};
pub use self::consumer::{
    ConsumerHeartbeatParams, ConsumerHeartbeatResult, PartitionSet, TopicIdPartition, by_topic,
};
pub use self::imported::{ImportedGroupState, ImportedLog};
pub use self::limits::GroupLimits;
pub use self::rebalance::{LAST_REBALANCE_TAG, LastRebalance, client_reason};
pub use self::regex::{CompiledRegex, RegexError};
pub use self::shard::GroupShard;
pub use self::share::{
    LoadedShareState, ShareGroupDescription, ShareHeartbeatParams, ShareStateChange, ShareStateRequest,
};
pub use self::state::OffsetAndMetadata;
pub use self::streams::{StreamsHeartbeatResult, topics_of};
use crate::config::Config;
use crate::protocol::{ErrorCode, fields};

/// The protocol type of ordinary consumers. The coordinator can read their metadata and assignments, and
/// treats those of any other protocol type as opaque.
const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

/// The maximum number of protocols in one JoinGroup. Clients offer only a few, and comparing the members'
/// lists takes quadratic time.
pub const MAX_PROTOCOLS: usize = 32;

/// The fixed memory that one member counts for, in addition to its ids and its metadata.
const MEMBER_OVERHEAD_BYTES: usize = 512;

fn protocols_bytes(protocols: &SupportedProtocols) -> usize {
    protocols.iter().map(|(name, metadata)| size_of::<(String, Bytes)>() + name.len() + metadata.len()).sum()
}

/// The maximum size in the log of one offset commit, one subscription or one classic group. Each is written
/// as one batch, which must fit a segment.
fn max_stored_bytes(config: &Config) -> usize {
    (config.broker.offsets_segment_bytes as usize / 2).min(32 << 20)
}

/// The group member that a request claims to come from.
#[derive(Debug, Clone, Default)]
pub struct MemberIdentity {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// The generation under the classic protocol, and the member epoch under the consumer protocol.
    pub generation_or_epoch: i32,
}

/// The client id and host of a member, as DescribeGroups shows them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClientInfo {
    pub id: String,
    pub host: String,
}

fields!(ClientInfo { id, host });

/// The protocols that a classic member supports, in order of preference, each as its name and its metadata.
pub type SupportedProtocols = Vec<(String, Bytes)>;

/// A JoinGroup request. The member id is empty for a new member and for a static member that has restarted.
#[derive(Debug, Clone)]
pub struct JoinGroupParams {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    pub protocols: SupportedProtocols,
    /// Whether the client understands MEMBER_ID_REQUIRED. It is then told its member id before it joins, so
    /// that a retry does not add a second member (KIP-394).
    pub requires_known_member_id: bool,
    /// Whether the client, if it is a static member and the leader, can be told to skip the assignment
    /// (KIP-814).
    pub can_skip_assignment: bool,
    /// Why the client joins, from [`client_reason`].
    pub reason: Option<String>,
}

/// The content of a JoinGroup response.
#[derive(Debug, Clone, Default)]
pub struct JoinGroupResult {
    pub error: Option<ErrorCode>,
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub leader: String,
    pub skip_assignment: bool,
    /// Each member's member id, instance id and metadata. The list is empty except in the leader's response.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

impl JoinGroupResult {
    pub fn failed(error: ErrorCode, member_id: &str) -> Self {
        Self { error: Some(error), member_id: member_id.into(), generation: -1, ..Self::default() }
    }
}

/// A SyncGroup request.
#[derive(Debug, Clone, Default)]
pub struct SyncGroupParams {
    pub member: MemberIdentity,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// Each member id with its assignment. Only the leader's list is used.
    pub assignments: Vec<(String, Bytes)>,
}

/// The content of a successful SyncGroup response.
#[derive(Debug, Clone, Default)]
pub struct SyncedAssignment {
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

pub type SyncGroupResult = Result<SyncedAssignment, ErrorCode>;
