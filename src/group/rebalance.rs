//! Why and when a group last began to rebalance, under either protocol.
//!
//! This is soft state: a coordinator knows only the rebalances that began since it loaded the group. What a
//! client wrote is cut to a fixed length here, and is escaped wherever it is shown.

use std::fmt;

use super::shard::GroupContext;
use crate::protocol::message;

/// ottla's tagged field for a [`LastRebalance`], in a group of a DescribeGroups or ConsumerGroupDescribe
/// response. A request asks for it with an empty field of the same tag. No other client is sent it, because
/// some clients fail on a tag that they do not know.
pub const LAST_REBALANCE_TAG: i32 = 10_020;

const MAX_MEMBER_ID_BYTES: usize = 160;
const MAX_REASON_BYTES: usize = 200;

message! {
    /// The latest rebalance that a group has begun.
    #[derive(PartialEq, Eq)]
    pub struct LastRebalance {
        /// When it began, in milliseconds since the Unix epoch.
        pub started_ms: i64,
        /// The member that caused it, if one did.
        pub member_id: Option<String>,
        /// What that member did, such as `left`. Without a member, a whole clause.
        pub cause: String,
        /// The reason that the member's client gave in its JoinGroup or LeaveGroup (KIP-800).
        pub client_reason: Option<String>,
    }
}

/// Shows the cause as a clause, with the client's text quoted and escaped.
impl fmt::Display for LastRebalance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(member_id) = &self.member_id {
            write!(f, "{member_id:?} ")?;
        }
        f.write_str(&self.cause)?;
        match &self.client_reason {
            Some(reason) => write!(f, ", saying {reason:?}"),
            None => Ok(()),
        }
    }
}

/// Returns as much of a request's reason as the coordinator keeps, or `None` if the client gave none.
pub fn client_reason(reason: Option<&str>) -> Option<String> {
    reason.filter(|reason| !reason.is_empty()).map(|reason| cut(reason, MAX_REASON_BYTES))
}

fn cut(text: &str, max_bytes: usize) -> String {
    text[..text.floor_char_boundary(max_bytes)].to_owned()
}

/// What makes a group rebalance.
#[derive(Debug, Clone, Copy)]
pub(super) enum RebalanceCause<'a> {
    /// A member's id, and what the member did.
    Member(&'a str, &'static str),
    /// Something that no member did.
    Other(&'static str),
}

impl GroupContext<'_, '_> {
    /// Logs that the group begins a rebalance, and keeps the cause for the group's description. `counter` is
    /// the protocol's word for `count`: `generation` or `epoch`.
    pub fn record_rebalance(&mut self, counter: &str, count: i32, cause: RebalanceCause<'_>) {
        let (member_id, cause) = match cause {
            RebalanceCause::Member(member_id, deed) => (Some(cut(member_id, MAX_MEMBER_ID_BYTES)), deed),
            RebalanceCause::Other(event) => (None, event),
        };
        let client_reason = self.client_reason.take().filter(|_| member_id.is_some());
        let rebalance = LastRebalance {
            started_ms: self.step.now.wall_ms,
            member_id,
            cause: cause.into(),
            client_reason,
        };
        tracing::info!("group {:?} rebalances after {counter} {count}: {rebalance}", self.group_id);
        self.last_rebalance = Some(Box::new(rebalance));
    }
}
