//! The vocabulary that every other module shares: offsets, epochs, ids and topic names. These are plain
//! values, and this module depends on no other.

mod id;
mod level;
mod number;
mod scram;
mod stamp;
mod topic;

pub use id::{Id, TopicId};
pub use level::ClusterLevel;
pub use number::{LeaderEpoch, NodeId, Offset, ProducerEpoch, ProducerId, ProducerIdAndEpoch};
pub use scram::ScramMechanism;
pub use stamp::DirectoryStamp;
pub use topic::{TopicName, TopicPartition};

/// Which records a fetch may return: Kafka's isolation level, with a third case for followers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// The records below the high watermark.
    ReadUncommitted,
    /// The records below the last stable offset.
    ReadCommitted,
    /// The records below the log end offset. Only a follower reads this far.
    Replica,
}

impl Isolation {
    /// Decodes the isolation level of a request. Returns `None` for an unknown level.
    pub fn from_wire(level: i8) -> Option<Self> {
        match level {
            0 => Some(Self::ReadUncommitted),
            1 => Some(Self::ReadCommitted),
            _ => None,
        }
    }
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionResult {
    Abort,
    Commit,
}

impl TransactionResult {
    pub fn from_committed(committed: bool) -> Self {
        if committed { Self::Commit } else { Self::Abort }
    }
}

/// A compression codec, numbered as in a batch's attributes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
}
