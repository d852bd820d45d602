//! Runs the work for which a partition steps out of its fetcher's loop: a sync, a first write, a truncation,
//! a new log start offset or a very large batch. The fetcher's other partitions go on meanwhile.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Semaphore;

use super::Partition;
use super::fetch_wire::ReplicaPartitionResponse;
use super::followed_partitions::Turn;
use super::follower::SentPosition;
use crate::platform::{join_task, spawn};
use crate::types::Offset;

/// How many responses of one kind a fetcher processes at once. A truncation takes several syncs, and the disk
/// gets through those of many partitions sooner in parallel.
const PARALLEL_PARTITIONS: usize = 32;
/// A fetcher does not poll while this many bytes of records wait for the disk.
const MAX_HELD_BYTES: usize = 16 << 20;
/// Checking and writing more records than this at once would keep the other partitions waiting for
/// milliseconds.
pub(super) const LARGE_RECORDS_BYTES: usize = 2 << 20;

/// The outcome of one partition's work. An error is the reason, for the log.
pub(super) struct FinishedWork {
    pub turn: Turn,
    pub outcome: Result<(), String>,
    held_bytes: usize,
}

/// The partitions of one fetcher that wait for the disk.
pub(super) struct DiskWork {
    running: FuturesUnordered<BoxFuture<'static, FinishedWork>>,
    /// Responses with records have permits of their own, because a commit may wait for them. Hundreds of truncations
    /// or new log start offsets would otherwise hold them up.
    append_permits: Arc<Semaphore>,
    other_permits: Arc<Semaphore>,
    held_bytes: usize,
}

impl DiskWork {
    pub fn new() -> Self {
        let permits = || Arc::new(Semaphore::new(PARALLEL_PARTITIONS));
        Self {
            running: FuturesUnordered::new(),
            append_permits: permits(),
            other_permits: permits(),
            held_bytes: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    /// Whether the fetcher must fetch no more records until some work has finished.
    pub fn is_full(&self) -> bool {
        self.held_bytes >= MAX_HELD_BYTES
    }

    /// Starts to process a response on a blocking thread.
    pub fn process_response(
        &mut self,
        turn: Turn,
        partition: Arc<Partition>,
        sent: SentPosition,
        mut response: ReplicaPartitionResponse,
    ) {
        let held_bytes = response.records.len();
        self.held_bytes += held_bytes;
        if held_bytes < LARGE_RECORDS_BYTES {
            // The records share the memory of the whole response, and would keep all of it.
            response.records = Bytes::copy_from_slice(&response.records);
        }
        let permits = if held_bytes > 0 { &self.append_permits } else { &self.other_permits }.clone();
        // A task of its own outlives the fetcher, so no append or truncation is ever abandoned halfway.
        let task = spawn(async move {
            let _permit = permits.acquire().await;
            partition.process_fetch_response(sent, response).await.map_err(|error| error.to_string())
        });
        self.running
            .push(join_task(task).map(move |outcome| FinishedWork { turn, outcome, held_bytes }).boxed());
    }

    /// Starts to wait until no earlier response for the partition is being processed and, if `must_sync`,
    /// until its log is synced.
    pub fn await_position(&mut self, turn: Turn, partition: Arc<Partition>, must_sync: bool) {
        let wait = async move {
            drop(partition.fetch_response_lock.lock().await);
            let whole_log = Offset(i64::MAX);
            let synced = if must_sync { partition.await_synced(whole_log).await } else { Ok(()) };
            let outcome = synced.map_err(|code| format!("its log cannot be synced: {code}"));
            FinishedWork { turn, outcome, held_bytes: 0 }
        };
        self.running.push(wait.boxed());
    }

    /// Waits until some work has finished, and returns all that has. Nothing is lost if it is cancelled.
    pub async fn finished(&mut self) -> Vec<FinishedWork> {
        let Some(first) = self.running.next().await else { return std::future::pending().await };
        let mut finished = vec![first];
        while let Some(Some(work)) = self.running.next().now_or_never() {
            finished.push(work);
        }
        self.held_bytes -= finished.iter().map(|work| work.held_bytes).sum::<usize>();
        finished
    }
}
