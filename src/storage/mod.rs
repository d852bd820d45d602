//! Partition logs in Kafka's file formats, and the data directory that holds them.
//!
//! Storage knows batches and offsets, and nothing of requests or of other replicas. Every function is
//! synchronous. Those that take a [`Wait`](crate::platform::Wait), and [`Log::append`], may run on
//! an async worker; all others may wait for the disk.

mod aborted;
mod adopt;
mod append;
mod checkpoint;
mod cleaner;
mod directory;
mod epochs;
mod files;
mod folder;
mod follow;
mod identity;
mod index;
mod key_map;
mod log;
mod lost_markers;
mod producers;
mod purges;
mod read;
mod recovery;
mod repair;
mod retention;
mod scanner;
mod scrub;
mod segment;
mod snapshot;
mod synced;
#[cfg(test)]
mod tests;
mod walk;

use std::io::ErrorKind;
use std::path::PathBuf;

pub use aborted::Aborted;
pub use adopt::Foreign;
pub use append::{AppendError, Appended};
pub use directory::{DataDir, DataDirError};
pub use files::Store;
pub use folder::{Doomed, delete_unopened, set_aside_damaged, sweep};
pub use follow::Copied;
pub use identity::Identity;
pub use log::{Bounds, Log};
pub use producers::{Origin, ProducerError, ProducerState, Verified};
pub use purges::Purges;
pub use read::{Found, ReadLimits};
pub use repair::{Damage, Survey};
pub use walk::{Walk, segments_in};

use crate::platform::DiskError;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(transparent)]
    Disk(DiskError),
    /// Something that was synced is not as it was written. That is never a torn tail, so nothing is cut.
    #[error("{} is damaged: {why}", path.display())]
    Damaged { path: PathBuf, why: String },
    #[error("the log is offline after a disk error")]
    Failed,
    #[error("the log is closed")]
    Closed,
    #[error("the offset is outside the log")]
    OutOfRange,
    #[error("the log has another leader by now")]
    OtherWriter,
    /// Only under `Wait::Never`.
    #[error("the data is not in memory")]
    WouldBlock,
    /// Retention or compaction removed a segment between planning a read and carrying it out.
    #[error("the segment was replaced")]
    Replaced,
    /// Only from a search that was given a limit.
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
