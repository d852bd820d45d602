//! The requests that `ottla backup` sends to brokers, and their responses.
//!
//! They have the framing of the requests between nodes, but arrive on a client listener. No request has a
//! field of variable size, so decoding one takes no memory. Records do not travel here, but in ordinary Fetch
//! requests.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use crate::config::Address;
use crate::network::rpc;
use crate::protocol::{message, variants};
use crate::types::{Id, LeaderEpoch, NodeId, Offset, TopicId, TopicName};

/// How long [`HoldMarkers`] lasts unless it is released.
pub const MARKER_HOLD_LEASE: Duration = Duration::from_secs(5);
/// How long [`PausePurges`] lasts.
pub const PURGE_PAUSE_LEASE: Duration = Duration::from_secs(30);

message! {
    /// Asks for the cluster's layout, as of a moment after the request arrived.
    pub struct DescribeLayout {
        pub with_settings: bool,
    }

    /// The part of the metadata that a backup needs.
    pub struct ClusterLayout {
        /// The random id that nodes compare, and not the one that clients are told.
        pub cluster_id: Id,
        pub cluster_name: String,
        /// Each broker's address on the listener that the request came in on.
        pub brokers: BTreeMap<NodeId, Address>,
        pub topics: BTreeMap<TopicId, TopicLayout>,
        /// An encoded list of metadata records: the next producer id, the dynamic configs except those of
        /// single brokers, the ACLs, the SCRAM credentials and the quotas. Empty unless it was asked for.
        pub settings: Bytes,
    }

    pub struct TopicLayout {
        pub name: TopicName,
        /// The leader and the leader epoch of each partition.
        pub leaders: Vec<(NodeId, LeaderEpoch)>,
    }

    /// Asks for the status of each log that the broker leads. A log is left out while it is offline, or while
    /// its high watermark may be behind an earlier leader's (KIP-207). `__transaction_state` always is.
    pub struct DescribeLogs {
        /// Whether to describe only `__consumer_offsets`, or only the other topics.
        pub is_for_group_offsets: bool,
    }

    /// A leader's log at one moment.
    #[derive(Copy, Default)]
    pub struct LogStatus {
        pub index: i32,
        pub leader: NodeId,
        pub leader_epoch: LeaderEpoch,
        pub log_start_offset: Offset,
        pub last_stable_offset: Offset,
        pub high_watermark: Offset,
        pub log_end_offset: Offset,
        pub size_bytes: u64,
        /// Whether `cleanup.policy` includes `compact`.
        pub is_compacted: bool,
        /// Since the log was opened, the cleaner has removed no record for the sake of one at or after this
        /// offset.
        pub cleaner_reach: Offset,
        /// The offset after the last tombstone or transaction marker that was purged.
        pub purged_to: Offset,
        /// The number of purges since the log was opened.
        pub purge_count: u64,
    }

    /// Asks the broker to purge no tombstone or marker from the logs that it leads, for a while.
    pub struct PausePurges {}

    /// Waits until the transactions that the broker's coordinator has already decided have all their markers.
    pub struct AwaitMarkers {}

    /// Does what [`AwaitMarkers`] does, and then keeps the coordinator from writing further markers. The
    /// response lists the partitions of `__transaction_state` that the hold covers, with their leader epochs.
    pub struct HoldMarkers {
        /// A random id that names this hold.
        pub hold_id: Id,
    }

    /// Ends a hold. The response says whether it had lasted until now.
    pub struct ReleaseMarkers {
        pub hold_id: Id,
    }
}

/// Why a broker did not do what a backup asked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BackupRefusal {
    NotSuperUser,
    /// The broker cannot reach the active controller, so its metadata may be out of date.
    NoController,
    /// This partition of `__transaction_state` cannot be served at the moment.
    CoordinatorUnavailable(i32),
    /// The transaction with this transactional id is decided, and still lacks markers.
    MarkersMissing(String),
    /// Markers are still being written, or another backup holds them.
    MarkersBusy,
}

variants!(BackupRefusal {
    0 => NotSuperUser,
    1 => NoController,
    2 => CoordinatorUnavailable(index),
    3 => MarkersMissing(id),
    4 => MarkersBusy,
});

rpc! {
    DescribeLayout: DescribeLayout -> Result<ClusterLayout, BackupRefusal>;
    DescribeLogs: DescribeLogs -> Result<Vec<(TopicId, Vec<LogStatus>)>, BackupRefusal>;
    PausePurges: PausePurges -> Result<(), BackupRefusal>;
    AwaitMarkers: AwaitMarkers -> Result<(), BackupRefusal>;
    HoldMarkers: HoldMarkers -> Result<Vec<(i32, LeaderEpoch)>, BackupRefusal>;
    ReleaseMarkers: ReleaseMarkers -> Result<bool, BackupRefusal>;
}
