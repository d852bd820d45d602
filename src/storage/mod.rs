//! Partition logs in Kafka's file formats, and the data directory that holds them.
//!
//! Storage knows record batches and offsets, and nothing of requests or of other replicas. Every function is
//! synchronous. A function that takes a [`Wait`](crate::platform::Wait) may run on an async worker with
//! `Wait::Never`: it fails with [`LogError::WouldBlock`] instead of waiting for the disk. Functions that only
//! read or change the state in memory may run there too. All others may wait for the disk, and belong on a
//! blocking thread.
//!
//! Start reading at [`Log`], which is one replica's log, like Kafka's `UnifiedLog`.

mod append;
mod bulk_checkpoint;
mod bulk_sync;
mod checkpoint;
mod clean_up;
mod cleaner;
mod data_dir;
mod dir_list;
mod files;
mod follower;
mod identity;
mod index;
mod journal;
mod kafka_import;
mod leader_epochs;
mod log;
mod lost_markers;
mod offset_map;
mod padding;
mod partition_dir;
mod producer_snapshot;
mod producer_state;
mod purges;
mod read;
mod recovery;
mod relocation;
mod reopen;
mod repair;
mod retention;
mod scanner;
mod scrub;
mod segment;
mod segment_reader;
mod state;
mod sync;
mod synced_offset;
#[cfg(test)]
mod tests;
mod tiering;
mod transaction_index;
mod trust;

use std::io::ErrorKind;
use std::path::PathBuf;

pub use append::{AppendError, LogAppendInfo};
pub use clean_up::{clean_up_data_dir, distrust_next_clean_up, is_next_clean_up_distrusted};
pub use data_dir::{DataDir, DataDirError};
pub use dir_list::{DirCondition, DirList, DirSurvey};
pub use files::LogStore;
pub use identity::{NodeIdentity, write_clean_shutdown_marker};
pub use journal::{JournalOutcome, JournalScan};
pub use kafka_import::KafkaPartitionDir;
pub use log::Log;
pub use partition_dir::{DirPendingDeletion, delete_unopened, set_aside_damaged, set_aside_duplicate};
pub use producer_state::{AppendOrigin, ProducerError, ProducerStateEntry, TxnVerification};
pub use purges::Purges;
pub use read::{BatchesRead, ReadLimits, TimestampAndOffset, first_record_at_or_after};
pub use relocation::{FutureDir, LogCopy, move_count};
pub use reopen::{may_hold_records, prepare_to_open_again};
pub use repair::{DamagedRange, PartitionSurvey};
pub use segment_reader::{SegmentReader, segments_in};
pub use state::LogOffsets;
pub use tiering::{LogHistory, Untiered, UntieredSegment};
pub use transaction_index::AbortedTxn;

use crate::platform::DiskError;

/// Why an operation on a log failed.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Disk(DiskError),
    /// Data that had been synced to disk is missing or corrupt. A crash cannot explain that, as it can a torn
    /// write, so the log is not truncated.
    #[error("{} is damaged: {why}", path.display())]
    Damaged { path: PathBuf, why: String },
    /// An earlier write or fsync failed, and the log is offline until it is opened again.
    #[error("the log is offline after a disk error")]
    Offline,
    #[error("the log is closed")]
    Closed,
    #[error("the offset is outside the log")]
    OutOfRange,
    /// The offset is below the local log start offset, and only tiered storage has its records.
    #[error("the offset is in tiered storage")]
    Tiered,
    /// The caller's role or leader epoch is not the log's current one, so the change is fenced.
    #[error("the log has another leader by now")]
    Fenced,
    /// The operation would have to wait for the disk, and the caller passed `Wait::Never`. Repeat it on a
    /// blocking thread.
    #[error("the data is not in memory")]
    WouldBlock,
    /// Retention or compaction removed a segment between planning a read and carrying it out.
    #[error("the segment was replaced")]
    Replaced,
    /// A lookup by timestamp met a batch that decompresses to more than the caller's limit.
    #[error("a batch decompresses to more than the search may read")]
    TooLarge,
}

pub type LogResult<T> = Result<T, LogError>;

impl LogError {
    pub fn is_out_of_space(&self) -> bool {
        matches!(self, Self::Disk(error) if crate::platform::is_out_of_space(&error.source))
    }

    fn damaged(path: impl Into<PathBuf>, why: impl ToString) -> Self {
        Self::Damaged { path: path.into(), why: why.to_string() }
    }
}

impl From<DiskError> for LogError {
    fn from(error: DiskError) -> Self {
        if error.source.kind() == ErrorKind::WouldBlock { Self::WouldBlock } else { Self::Disk(error) }
    }
}
