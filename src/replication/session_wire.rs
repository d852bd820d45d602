//! The request by which a follower fetches in a session, from cluster level 2 on, and its response.
//!
//! A follower sends a partition's *position* once, and the leader keeps it until it has something to say
//! about that partition. The leader responds to each position exactly once, and the follower sends the next
//! position when it has dealt with that response. So an idle partition is in no message, and a partition that
//! waits for the follower's disk needs no pausing: it has no position at the leader.
//!
//! Only a *poll* gets responses to positions, and it waits for them. A follower that has new positions while
//! its poll waits sends them in a *report*, on another connection. Polls and reports may overtake each other.

use bytes::Bytes;

use super::{FetchPartition, TopicKey};
use crate::network::rpc;
use crate::protocol::{ErrorCode, message};
use crate::types::{LeaderEpoch, Offset, TopicId};

/// The most positions, forgotten partitions or partition responses in one message. It bounds the time for
/// which one message occupies an async worker.
pub(super) const MAX_PARTITIONS_PER_MESSAGE: usize = 2000;

message! {
    /// A poll or a report.
    pub struct SessionFetch {
        /// The follower's own broker epoch (KIP-903).
        pub broker_epoch: i64,
        /// The follower chooses it, and uses it for one session in its broker epoch.
        pub session_id: u64,
        /// Without this, a session that the leader does not have is `FETCH_SESSION_ID_NOT_FOUND`.
        pub opens_session: bool,
        /// `None` for a report, which returns at once and with no partition.
        pub poll: Option<PollLimits>,
        /// The partitions that the follower has stopped fetching. They are dealt with before `positions`.
        pub forgotten: Vec<(TopicId, i32)>,
        pub positions: Vec<FetchPosition>,
    }

    /// How long a poll may wait, and how much it may return. A first batch is returned whatever its size.
    #[derive(Copy)]
    pub struct PollLimits {
        pub max_wait_ms: i32,
        pub max_bytes: i32,
        pub partition_max_bytes: i32,
    }

    /// Where a follower's log stands.
    #[derive(Copy, PartialEq, Eq)]
    pub struct FetchPosition {
        pub topic_id: TopicId,
        pub index: i32,
        /// The response repeats this number, by which the follower knows a response to an outdated position.
        pub ticket: u64,
        /// The leader epoch in the follower's metadata. The leader refuses the position if its own differs.
        pub current_leader_epoch: LeaderEpoch,
        /// The follower's log start offset.
        pub log_start_offset: Offset,
        /// The follower's high watermark.
        pub high_watermark: Offset,
        /// The follower's log end offset.
        pub fetch_offset: Offset,
        /// The leader epoch of the follower's last batch, by which the leader detects that the logs have
        /// diverged.
        pub last_fetched_epoch: LeaderEpoch,
    }

    /// The response to one position. The fields mean what they do in the response to a follower's Fetch, but the log
    /// start offset is the leader's local one.
    pub struct PositionResponse {
        pub topic_id: TopicId,
        pub index: i32,
        pub ticket: u64,
        pub error: Option<ErrorCode>,
        pub high_watermark: Offset,
        pub log_start_offset: Offset,
        pub diverging_epoch: Option<(LeaderEpoch, Offset)>,
        pub purges: Option<(Offset, u64)>,
        /// The records of all partitions follow the encoded response, in the order of the partitions.
        pub record_bytes: u64,
    } + tagged {
        /// For a tiered partition: the offset at which the follower must begin its log again, and the encoded
        /// [`LogHistory`](crate::storage::LogHistory) before that offset.
        0 => pub restart: Option<(Offset, Bytes)>,
    }
}

rpc! {
    SessionFetch: SessionFetch -> Result<Vec<PositionResponse>, ErrorCode>;
}

impl FetchPosition {
    /// The position as a partition of a Fetch, so that the leader can check and read both alike.
    pub(super) fn to_fetch_partition(self, max_bytes: usize) -> FetchPartition {
        FetchPartition {
            topic: TopicKey::Id(self.topic_id),
            index: self.index,
            fetch_offset: self.fetch_offset,
            log_start_offset: self.log_start_offset,
            max_bytes,
            current_leader_epoch: self.current_leader_epoch,
            last_fetched_epoch: self.last_fetched_epoch,
            last_sent: None,
        }
    }
}
