//! Runs the rounds of the storage journal, each of which syncs all partitions that wait for it at once.
//!
//! A round takes whatever has gathered while the one before it ran, so no delay is added to gather more. One
//! blocking thread runs round after round until no partition waits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::partition_context::PartitionContext;
use super::{LogDir, Partition, ReplicaManager};
use crate::platform::{blocking, spawn};
use crate::storage::JournalOutcome;

/// The most space that the journal takes by default, and the share of the disk that it takes at most.
const DEFAULT_MAX_BYTES: u64 = 256 << 20;
const DEFAULT_DISK_SHARE: u64 = 64;
/// The default for a disk of unknown size. A simulated disk is one, and its journal should fill up often.
const UNKNOWN_DISK_MAX_BYTES: u64 = if cfg!(test) { 128 << 10 } else { DEFAULT_MAX_BYTES };
/// The pause before another attempt to retire a file that some log still needs.
const RETIRE_BACKOFF: Duration = Duration::from_secs(1);

/// The partitions that wait for the next round, or `None` while no round runs or is about to.
#[derive(Debug, Default)]
pub(super) struct JournalQueue(Mutex<Option<Vec<Arc<Partition>>>>);

impl PartitionContext {
    /// Includes `partition` in the next round of its directory's journal.
    pub(super) fn sync_through_journal(self: &Arc<Self>, partition: Arc<Partition>) {
        let dir = partition.log_dir().clone();
        let mut queue = dir.journal_queue.0.lock();
        if queue.is_none() {
            // The new task does not run before the calling one pauses. So all partitions of a request get into
            // the first round.
            let context = self.clone();
            let dir = dir.clone();
            spawn(blocking(move || while context.run_round(&dir) {}));
        }
        queue.get_or_insert_default().push(partition);
    }

    /// Returns `false`, and marks the rounds as ended, if no partition waits.
    fn run_round(&self, dir: &LogDir) -> bool {
        let mut queue = dir.journal_queue.0.lock();
        queue.take_if(|waiting| waiting.is_empty());
        let Some(partitions) = queue.as_mut().map(std::mem::take) else { return false };
        drop(queue);

        let started_at = Instant::now();
        let logs: Vec<_> = partitions.iter().map(|partition| &partition.log).collect();
        let outcomes = dir.store.sync_through_journal(&logs);
        self.sync_seconds.record(started_at.elapsed());
        // A request waits for its partitions in the order in which they came. Going backwards wakes it once.
        for (partition, outcome) in partitions.iter().zip(outcomes).rev() {
            match outcome {
                JournalOutcome::Synced | JournalOutcome::Postponed => partition.finish_sync(Ok(())),
                JournalOutcome::NeedsSyncInPlace => partition.sync_in_place(),
            }
        }
        true
    }
}

impl ReplicaManager {
    /// The most space that the journal of `dir` may take: `log.journal.bytes`, or its default for this disk.
    pub(super) fn max_journal_bytes(&self, dir: &LogDir) -> u64 {
        let disk_bytes = || dir.store.space.get()?.total_bytes();
        let default = || {
            disk_bytes().map_or(UNKNOWN_DISK_MAX_BYTES, |it| DEFAULT_MAX_BYTES.min(it / DEFAULT_DISK_SHARE))
        };
        self.config.broker.journal_bytes.unwrap_or_else(default)
    }

    /// Retires each file of the journal once it is sealed. Runs until it is dropped.
    pub(super) async fn retire_journal_files(&self, dir: &LogDir) {
        loop {
            dir.store.await_sealed_journal_file().await;
            let store = dir.store.clone();
            let view = self.metadata_cache.view();
            let retire = move || {
                store.retire_journal_files(
                    view.open_partitions().map(|it| &it.log).filter(|log| log.is_in(&store)),
                )
            };
            if !blocking(retire).await {
                tokio::time::sleep(RETIRE_BACKOFF).await;
            }
        }
    }
}
