//! The group coordinator: membership under both protocols, and committed offsets.
//!
//! [`GroupShard`] is a state machine over one partition of `__consumer_offsets`. A group's members are
//! either [`classic`], where the clients assign partitions, or [`consumer`] (KIP-848), where we do.

mod admin;
mod classic;
mod commit;
mod consumer;
mod embedded;
mod membership;
mod migration;
mod offsets;
mod pattern;
mod record;
mod shard;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;

pub use self::admin::{ClassicDescription, ConsumerDescription, Figures, Listed};
pub use self::commit::{Commit, NewOffset};
pub use self::consumer::{Beat, Heartbeat, Partitions, by_topic};
pub use self::offsets::Committed;
pub use self::pattern::{Pattern, PatternError};
pub use self::record::is_foreign_membership;
pub use self::shard::{GroupShard, Limits};
use crate::config::Config;
use crate::protocol::ErrorCode;

/// The protocol type of ordinary consumers, whose metadata and assignments we can read.
const CONSUMER_PROTOCOL: &str = "consumer";

/// Clients offer a handful, and comparing members' lists takes quadratic time.
pub const MAX_PROTOCOLS: usize = 32;

/// What a member costs in memory, beside the text and the bytes that it has chosen.
const MEMBER_BYTES: usize = 512;

fn protocols_bytes(protocols: &Protocols) -> usize {
    protocols.iter().map(|(name, metadata)| size_of::<(String, Bytes)>() + name.len() + metadata.len()).sum()
}

/// The most that one commit, subscription or classic group may take in the log. It must fit a segment.
fn max_stored_bytes(config: &Config) -> usize {
    (config.broker.offsets_segment_bytes as usize / 2).min(32 << 20)
}

/// Who a request says it is from.
#[derive(Debug, Clone, Default)]
pub struct Caller {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// Under the consumer protocol, the member's epoch.
    pub generation: i32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClientInfo {
    pub id: String,
    pub host: String,
}

/// The protocols that a classic member supports, by preference, each with its metadata.
pub type Protocols = Vec<(String, Bytes)>;

#[derive(Debug, Clone)]
pub struct Join {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client: ClientInfo,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    pub protocols: Protocols,
    /// The client can be told its id first, so that a retry adds no second member (KIP-394).
    pub expects_member_id: bool,
    /// A static leader can be told not to assign (KIP-814).
    pub can_skip_assignment: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Joined {
    pub error: Option<ErrorCode>,
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub leader: String,
    pub skip_assignment: bool,
    /// Only for the leader: each member's id, instance id and metadata.
    pub members: Vec<(String, Option<String>, Bytes)>,
}

impl Joined {
    pub fn refused(error: ErrorCode, member_id: &str) -> Self {
        Self { error: Some(error), member_id: member_id.into(), generation: -1, ..Self::default() }
    }
}

#[derive(Debug, Clone, Default)]
pub struct SyncRequest {
    pub caller: Caller,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Debug, Clone, Default)]
pub struct Synced {
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

pub type SyncResult = Result<Synced, ErrorCode>;
