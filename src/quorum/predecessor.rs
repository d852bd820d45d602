//! Remembers when this controller last heard from the Raft leader that it follows.
//!
//! If that leader fails, it has been silent for an election timeout by the time that this controller takes
//! over. The broker in its process has been silent for just as long, and need not be waited for all over
//! again.

use std::time::Duration;

use tokio::time::Instant;

use super::Quorum;
use crate::network::SenderIdentity;
use crate::types::NodeId;

/// The last Raft leader that this controller has followed.
#[derive(Debug, Clone, Copy)]
pub struct Predecessor {
    pub process: SenderIdentity,
    pub last_heard_at: Instant,
    /// The silence after which the broker in that process may be fenced, by that node's own settings.
    pub keep_alive_timeout: Duration,
}

impl Quorum {
    /// Notes a message that Raft has accepted from its leader. A leader of the first release names neither
    /// its process nor a timeout, and is not remembered.
    pub(super) fn on_message_from_leader(&self, sender: Option<SenderIdentity>, keep_alive_timeout_ms: u64) {
        let leader = sender.filter(|_| keep_alive_timeout_ms > 0).map(|process| Predecessor {
            process,
            last_heard_at: Instant::now(),
            keep_alive_timeout: Duration::from_millis(keep_alive_timeout_ms),
        });
        *self.predecessor.lock() = leader;
    }

    /// Returns the leader that this controller followed before its own term, and forgets it, so that a later
    /// term does not count from the same message.
    pub fn take_predecessor(&self) -> Option<Predecessor> {
        self.predecessor.lock().take()
    }

    /// Whether the process of broker `node` has responded to this Raft leader within `period`.
    pub fn has_response_from(&self, node: NodeId, period: Duration) -> bool {
        self.progress().iter().any(|it| {
            it.member.node == node
                && it.info.is_broker
                && it.since_response.is_some_and(|since| since < period)
        })
    }
}
