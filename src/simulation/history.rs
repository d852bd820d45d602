//! What the clients of a seeded run sent, and what the brokers told them. The workload writes this history,
//! and the audit checks the cluster against it.
//!
//! Every `Duration` here is a moment: the simulated time since the run began. Two runs of one seed have equal
//! histories.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::batches::{DecodedRecord, KeyValue};
use super::rack_consumer::ServedFetch;
use super::topics::PartitionId;
use crate::protocol::ErrorCode;
use crate::share::AcknowledgeType;
use crate::types::{LeaderEpoch, Offset};

/// Begins each key that the `acks=all` producers use only once, so that compaction never removes its record.
pub const UNIQUE_KEY_PREFIX: &str = "unique-";

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct History {
    /// The records that were acknowledged with `acks=all` outside a transaction, in the order of sending.
    pub acknowledged: BTreeMap<PartitionId, Vec<AcknowledgedRecord>>,
    /// The errors that an `acks=all` producer could not retry. Each ended its producer.
    pub fatal_produce_errors: Vec<(PartitionId, ErrorCode)>,
    pub transactions: Vec<TransactionAttempt>,
    /// The highest offset in any DeleteRecords request, whether or not the request succeeded.
    pub highest_delete_offset: Offset,
    pub deletions: Vec<ReplicatedDeletion>,
    pub groups: BTreeMap<GroupProtocol, GroupHistory>,
    /// What the one consumer with a rack got of each partition, in order.
    pub rack_fetches: BTreeMap<PartitionId, Vec<ServedFetch>>,
    pub queue_deliveries: Vec<QueueDelivery>,
}

impl History {
    pub fn acknowledged_in(&self, partition: PartitionId) -> &[AcknowledgedRecord] {
        self.acknowledged.get(&partition).map(Vec::as_slice).unwrap_or_default()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AcknowledgedRecord {
    pub offset: Offset,
    pub contents: KeyValue,
    pub timestamp_ms: i64,
    pub acknowledged_at: Duration,
}

/// One transaction, which may have failed before all of its records were sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TransactionAttempt {
    /// The partition and the key of each record. No key occurs in two transactions.
    pub records: Vec<(PartitionId, String)>,
    /// `None` if the producer asked to commit, and never learned the result.
    pub is_committed: Option<bool>,
}

/// A DeleteRecords request that was acknowledged while every replica was in the ISR.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplicatedDeletion {
    pub low_watermark: Offset,
    /// The epoch of the leader that acknowledged the request.
    pub leader_epoch: LeaderEpoch,
}

/// One offset that a worker of the share group acquired.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueueDelivery {
    pub partition: PartitionId,
    pub offset: Offset,
    /// `None` for a transaction marker, or an offset that compaction has emptied.
    pub record: Option<DecodedRecord>,
    pub delivery_count: i16,
    pub requested_at: Duration,
    pub received_at: Duration,
    pub acknowledgement: QueueAcknowledgement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QueueAcknowledgement {
    pub kind: AcknowledgeType,
    pub sent_at: Duration,
    /// `None` if an error came, or no response. The acknowledgement may still have taken effect.
    pub confirmed_at: Option<Duration>,
}

impl QueueAcknowledgement {
    pub const UNSENT: Self =
        Self { kind: AcknowledgeType::Release, sent_at: Duration::MAX, confirmed_at: None };
}

/// A rebalance protocol. A run has one consumer group for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupProtocol {
    /// JoinGroup, SyncGroup and Heartbeat.
    Classic,
    /// ConsumerGroupHeartbeat (KIP-848).
    Consumer,
}

impl GroupProtocol {
    pub const ALL: [Self; 2] = [Self::Classic, Self::Consumer];

    pub fn group_id(self) -> &'static str {
        match self {
            Self::Classic => "classic-group",
            Self::Consumer => "consumer-group",
        }
    }
}

/// What the members of one group saw. An `epoch` here is the generation under the classic protocol, and the
/// member epoch under the consumer protocol.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct GroupHistory {
    pub assignments: Vec<ReceivedAssignment>,
    pub revocations: Vec<ConfirmedRevocation>,
    /// Each commit carries its index in this list as its metadata, so OffsetFetch shows which one is stored.
    pub commits: Vec<CommitAttempt>,
    pub fetched_offsets: Vec<FetchedOffset>,
    /// The records that the members fetched. A record may occur twice after a rebalance.
    pub consumed: BTreeMap<PartitionId, Vec<DecodedRecord>>,
    /// What each running member owns at the moment, by member id. A member that has to rejoin is absent.
    pub current_assignments: BTreeMap<String, ReceivedAssignment>,
    /// Whether the group became stable and read all acknowledged records after the faults ended.
    pub has_settled: bool,
    /// The latest error of a request to the coordinator. It helps to explain a group that does not settle.
    pub last_error: Option<ErrorCode>,
}

/// An assignment, as a SyncGroup or a ConsumerGroupHeartbeat response gave it to one member.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReceivedAssignment {
    pub member_id: String,
    pub epoch: i32,
    pub partitions: BTreeSet<PartitionId>,
    pub received_at: Duration,
}

/// Partitions that a member gave up under the consumer protocol. The coordinator confirmed the revocation by
/// raising the member's epoch, so it had not removed the member in the meantime.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfirmedRevocation {
    pub member_id: String,
    /// The member's last epoch with these partitions.
    pub epoch: i32,
    pub partitions: BTreeSet<PartitionId>,
    /// When the member sent the first heartbeat that did not list these partitions as owned.
    pub reported_at: Duration,
}

/// One OffsetCommit request. It is never retried.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitAttempt {
    pub epoch: i32,
    pub offsets: BTreeMap<PartitionId, Offset>,
    pub sent_at: Duration,
    pub result: CommitResult,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitResult {
    /// No response came, or a retriable error. The commit may take effect, even after later commits.
    Unknown,
    /// The coordinator rejected the member or its epoch, so the commit must never take effect.
    Rejected,
    AcknowledgedAt(Duration),
}

impl CommitAttempt {
    pub fn is_acknowledged_before(&self, moment: Duration) -> bool {
        matches!(self.result, CommitResult::AcknowledgedAt(acknowledged_at) if acknowledged_at < moment)
    }
}

/// One partition's part of an OffsetFetch response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FetchedOffset {
    pub partition: PartitionId,
    /// The responding coordinator had reached this epoch, so it must know the commits of earlier epochs.
    pub epoch: i32,
    pub sent_at: Duration,
    /// The committed offset, and the index of its commit in [`GroupHistory::commits`].
    pub committed: Option<(Offset, usize)>,
}
