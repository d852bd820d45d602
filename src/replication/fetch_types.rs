//! What a fetch asks of each partition, and what it gets back. Consumers and followers use the same types.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::{Partition, PartitionView};
use crate::platform::FileSlice;
use crate::protocol::ErrorCode;
use crate::remote::Download;
use crate::storage::{AbortedTxn, LogOffsets, Purges};
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId};

/// How a fetch names a topic: by name up to Fetch v12, and by id from v13 on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum TopicKey {
    /// The name should be shortened with `TopicName::truncate_if_too_long`, because it is hashed once for
    /// each partition.
    Name(Arc<str>),
    Id(TopicId),
}

/// One partition in a fetch.
#[derive(Debug, Clone)]
pub struct FetchPartition {
    pub topic: TopicKey,
    pub index: i32,
    /// The first offset to return. For a follower, this is its log end offset.
    pub fetch_offset: Offset,
    /// A follower's own log start offset. Consumers leave it at -1.
    pub log_start_offset: Offset,
    pub max_bytes: usize,
    /// The leader epoch that the client believes to be current, or -1 to skip that check (KIP-320).
    pub current_leader_epoch: LeaderEpoch,
    /// The leader epoch of the last batch that the client has, or -1 to skip the check for divergence.
    pub last_fetched_epoch: LeaderEpoch,
    /// The high watermark and the log start offset that were last sent in this partition's fetch session.
    pub last_sent: Option<(Offset, Offset)>,
}

/// The limits of a whole fetch.
#[derive(Debug, Clone, Copy)]
pub struct FetchLimits {
    /// The fetch waits until this many bytes of records are there. With 0 it does not wait.
    pub min_bytes: usize,
    /// The first batch is returned even if it is larger than this, so that a client can always make progress.
    pub max_bytes: usize,
    /// When the fetch returns whatever is there.
    pub deadline: Instant,
}

/// One partition's part of the response to a fetch.
#[derive(Debug, Default)]
pub struct PartitionFetchResult {
    pub error: Option<ErrorCode>,
    /// The log's offsets at the time of the read.
    pub offsets: Option<LogOffsets>,
    /// The records, which stay in their segment file until they are sent.
    pub records: Option<FileSlice>,
    /// The aborted transactions among the records, for a `read_committed` consumer.
    pub aborted_transactions: Option<Vec<AbortedTxn>>,
    /// If the client's log has diverged from the leader's: the last leader epoch that they can have in
    /// common, and the offset at which that epoch ends on the leader.
    pub diverging_epoch: Option<(LeaderEpoch, Offset)>,
    /// The partition's leader, for a client that has come to the wrong broker or has an old leader epoch.
    pub current_leader: Option<(NodeId, LeaderEpoch)>,
    /// The broker from which the consumer should read instead (KIP-392).
    pub preferred_read_replica: Option<NodeId>,
    /// How far compaction has purged tombstones and markers, for a follower that may have missed one.
    pub purges: Option<Purges>,
    /// What the records wait for, if they are in tiered storage and have not been downloaded yet.
    pub download: Option<Download>,
    /// See [`PositionResponse`](super::session_wire::PositionResponse).
    pub(super) restart: Option<Box<(Offset, Bytes)>>,
    /// The read stopped at the end of a segment, and the next segment has more records.
    pub(super) has_later_segment: bool,
    /// The records count against `leader.replication.throttled.rate`.
    pub(super) is_throttled: bool,
}

impl FetchPartition {
    /// The topic's name. It is `None` for a topic id that `view` does not know.
    pub(super) fn topic_name<'a>(&'a self, view: &'a PartitionView) -> Option<&'a str> {
        match &self.topic {
            TopicKey::Name(name) => Some(name),
            TopicKey::Id(id) => view.image.topic_by_id(*id).map(|topic| &*topic.name),
        }
    }

    /// The partition, if this broker leads it in `view`.
    pub(super) fn find<'a>(&self, view: &'a PartitionView) -> Result<&'a Arc<Partition>, ErrorCode> {
        match &self.topic {
            TopicKey::Name(name) => view.leader_partition(name, self.index),
            TopicKey::Id(id) => view.leader_partition_by_id(*id, self.index),
        }
    }
}

impl PartitionFetchResult {
    pub fn record_bytes(&self) -> usize {
        self.records.as_ref().map_or(0, |slice| slice.len)
    }

    /// Whether the partition does not exist, or the client may not read it. Kafka finds these errors before
    /// it reads any log, so it lists them last and gives them an empty list of aborted transactions.
    pub fn is_unknown_or_forbidden(&self) -> bool {
        use ErrorCode::*;
        matches!(self.error, Some(UnknownTopicOrPartition | UnknownTopicId | TopicAuthorizationFailed))
    }

    pub fn failed(code: ErrorCode) -> Self {
        let mut failed = Self { error: Some(code), ..Self::default() };
        failed.aborted_transactions = failed.is_unknown_or_forbidden().then(Vec::new);
        failed
    }

    /// Whether the response must be sent at once, however few records it has.
    pub(super) fn is_urgent(&self) -> bool {
        // A damaged object in the store waits like a download, or its consumer would ask again without a pause.
        (self.error.is_some() && self.download.is_none())
            || self.diverging_epoch.is_some()
            || self.preferred_read_replica.is_some()
            || self.has_later_segment
    }
}
