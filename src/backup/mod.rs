//! Copies a running cluster into a directory, checks such a backup, and makes a new node from it.
//!
//! A backup is a copy of each partition's log up to a *cut*: a set of high watermarks at which every
//! transaction has its markers in all of its partitions or in none. Later runs append to the same copies.
//!
//! - [`run`] is the order of a backup's steps, and the place to start reading.
//! - [`survey`] learns the state of every log, and [`cut`] does so while markers are held back.
//! - [`copier`] fetches the records. [`partition_copy`] decides when a copy no longer matches its source.
//! - [`directory`] and [`manifest`] are the files, and say what survives a crash.
//! - [`mod@verify`] reads a backup, and [`restore`] builds a data directory from it.
//! - [`store_medium`] keeps a backup in an object store, and [`tiered_restore`] makes a node from tiered storage.

mod brokers;
mod copier;
mod cut;
mod directory;
mod fetch_wire;
mod goal;
mod manifest;
mod medium;
mod partition_copy;
mod patience;
mod pattern;
mod restore;
mod restored_log;
mod restored_metadata;
mod run;
mod store_lock;
mod store_medium;
mod survey;
#[cfg(test)]
mod tests;
mod tiered_restore;
mod verify;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

pub use self::directory::holds_backup;
pub use self::manifest::BackupSummary;
pub use self::medium::Medium;
pub use self::restore::RestorePlan;
pub use self::run::{BackupOptions, back_up};
pub use self::store_medium::StoreMedium;
pub use self::tiered_restore::TieredRestore;
pub use self::verify::verify;
use crate::platform::in_parallel;

/// How far a backup, a verification or a restore has got. Another thread may read it.
#[derive(Debug, Default)]
pub struct ByteProgress {
    done: AtomicU64,
    total: AtomicU64,
}

impl ByteProgress {
    pub fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    /// A backup's total is an estimate, which changes as the cluster is written to.
    pub fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed).max(self.done())
    }

    fn add(&self, bytes: usize) {
        self.done.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    fn set_left(&self, bytes: u64) {
        self.total.store(self.done().saturating_add(bytes), Ordering::Relaxed);
    }
}

/// Calls `work` for each item, on several threads that each take the next item when they are free. The first
/// error stops them all. The results are in no particular order.
fn try_each_in_parallel<T: Sync, R: Send, E: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    /// Enough to keep a disk busy, and to overlap the fsyncs of small partitions.
    const THREADS: usize = 8;

    let next = AtomicUsize::new(0);
    let has_failed = AtomicBool::new(false);
    let results = in_parallel(&[(); THREADS], |()| -> Result<Vec<R>, E> {
        let mut results = Vec::new();
        while !has_failed.load(Ordering::Relaxed)
            && let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed))
        {
            results.push(work(item).inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?);
        }
        Ok(results)
    });
    Ok(results.into_iter().collect::<Result<Vec<_>, E>>()?.into_iter().flatten().collect())
}
