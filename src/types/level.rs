//! The cluster level, which says which metadata records, files and requests between nodes may be used. It
//! plays the part that `metadata.version` plays in Kafka.

use std::fmt;

/// A cluster stays at its level until an operator raises it. Until then, its nodes can go back to an earlier
/// release.
///
/// The format of a data directory is the highest cluster level that its node has seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterLevel(pub i16);

impl ClusterLevel {
    /// The level of the first release, whose nodes do not report a level.
    pub const FIRST: Self = Self(1);
    /// From this level on, every request between nodes carries the sender's incarnation id, data directories
    /// have a [`DirectoryStamp`](super::DirectoryStamp), and the cluster remembers a deleted topic until
    /// every broker has removed its logs.
    pub const STAMPS: Self = Self(2);
    /// From this level on, a data directory may have a journal, and logs that have no checkpoint yet.
    pub const JOURNAL: Self = Self(2);
    /// From this level on, brokers send keep-alives to the active controller.
    pub const KEEP_ALIVES: Self = Self(2);
    /// From this level on, followers fetch in sessions, and a leader removes one that has stalled from the ISR.
    pub const FETCH_SESSIONS: Self = Self(2);
    /// From this level on, the records of a large decision are compressed.
    pub const COMPRESSED_METADATA: Self = Self(2);
    /// From this level on, there may be share groups and streams groups.
    pub const NEW_GROUP_TYPES: Self = Self(2);
    /// From this level on, the metadata may hold delegation tokens, telemetry subscriptions, and quotas on
    /// connections and on mutations.
    pub const CLIENT_METADATA: Self = Self(2);
    /// From this level on, topics may be tiered.
    pub const TIERED_STORAGE: Self = Self(2);
    /// From this level on, replicas may be in other directories than the node's own.
    pub const LOG_DIRS: Self = Self(2);
    /// The highest level that this release supports, and the one at which a new cluster begins.
    pub const NEWEST: Self = Self::STAMPS;
}

impl ClusterLevel {
    /// The message for a user who has asked for `what`, which needs this level, in a cluster below it.
    pub fn needed_for(self, what: impl fmt::Display) -> String {
        format!(
            "{what} needs cluster level {self}. Once every node runs this release, run `ottla cluster upgrade \
             --execute`."
        )
    }
}

impl Default for ClusterLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for ClusterLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
