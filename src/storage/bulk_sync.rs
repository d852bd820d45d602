//! The store's means of syncing many files at once: one sync of the whole file system.
//!
//! Such a sync cannot say which file a failure concerned. So after the first failure it is never used again,
//! and the caller syncs each file by itself, which finds the log that is to blame.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::platform::FileSystem;

/// The fewest files or logs for which a bulk sync pays. It also writes the dirty pages of other programs,
/// which a few syncs of single files need not wait for. The tests have few logs, and must use it too.
const MIN_COUNT: usize = if cfg!(test) { 2 } else { 48 };

/// Syncs the file system of a data directory.
#[derive(Debug)]
pub(super) struct BulkSync {
    file_system: Arc<dyn FileSystem>,
    /// Held during a sync, so that one cannot report success while another is about to report a loss.
    syncing: Mutex<()>,
    is_trusted: AtomicBool,
}

impl BulkSync {
    pub fn new(file_system: Arc<dyn FileSystem>) -> Self {
        Self { file_system, syncing: Mutex::new(()), is_trusted: AtomicBool::new(true) }
    }

    /// Whether `count` files or logs should be synced with [`Self::sync`], and not one by one.
    pub fn is_worthwhile_for(&self, count: usize) -> bool {
        count >= MIN_COUNT && self.is_trusted.load(Ordering::SeqCst)
    }

    /// Returns whether every change that was made before the call is now durable.
    #[must_use]
    pub fn sync(&self) -> bool {
        let _syncing = self.syncing.lock();
        if self.is_trusted.load(Ordering::SeqCst)
            && let Err(error) = self.file_system.sync()
        {
            self.give_up(format_args!("a sync of its file system has failed: {error}"));
        }
        self.is_trusted.load(Ordering::SeqCst)
    }

    /// Ends the use of bulk syncs if they would miss the partition directory `dir`.
    pub fn check_covers(&self, dir: &Path) {
        if !self.file_system.contains(dir) {
            self.give_up(format_args!("{} is on another file system", dir.display()));
        }
    }

    fn give_up(&self, reason: std::fmt::Arguments<'_>) {
        if self.is_trusted.swap(false, Ordering::SeqCst) {
            tracing::warn!(
                "until this node restarts, it syncs each file by itself, which is slower with many \
                 partitions, because {reason}"
            );
        }
    }
}
