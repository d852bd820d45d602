//! The requests that wait on one partition: delayed produces and delayed fetches. Kafka keeps them in its
//! purgatory.
//!
//! A delayed produce gets its result from here. A delayed fetch is only woken, and then reads the log itself.
//! There are no timers here: each request keeps its own deadline, and gives up by dropping its
//! [`PendingCommit`] or its [`DelayedFetch`].

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::Partition;
use crate::protocol::ErrorCode;
use crate::storage::LogOffsets;
use crate::types::Offset;

/// One partition's waiting requests. The partition's lock guards it.
#[derive(Debug, Default)]
pub(super) struct Purgatory {
    delayed_produces: Vec<DelayedProduce>,
    /// The consumers' delayed fetches, which are woken when the high watermark rises.
    consumer_fetches: BTreeMap<u64, DelayedFetchWaker>,
    /// The delayed fetches of followers without a session, which are woken by each append.
    follower_fetches: BTreeMap<u64, DelayedFetchWaker>,
    /// For each share group that reads the partition, where its delayed fetches wait. One of them is woken when
    /// the high watermark rises.
    share_groups: BTreeMap<u64, Arc<Notify>>,
    /// The last key that was given out in any of the three maps.
    last_fetch_key: u64,
}

/// A wait for the high watermark and the synced offset to reach given values. Besides produces with
/// `acks=all`, coordinators' writes and plain waits for a sync take this form.
#[derive(Debug)]
struct DelayedProduce {
    required_high_watermark: Offset,
    required_synced_offset: Offset,
    sender: oneshot::Sender<Result<(), ErrorCode>>,
}

/// The result of a delayed produce. It resolves to `Ok` once the records are committed or synced as required.
/// An error means that the wait has ended without that, and the records may or may not commit later.
#[derive(Debug)]
pub struct PendingCommit(oneshot::Receiver<Result<(), ErrorCode>>);

impl Future for PendingCommit {
    type Output = Result<(), ErrorCode>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|result| result.unwrap_or(Err(ErrorCode::NotLeaderOrFollower)))
    }
}

impl Purgatory {
    /// Adds a delayed produce, which resolves once the high watermark and the synced offset have reached
    /// these values.
    pub fn add_delayed_produce(
        &mut self,
        required_high_watermark: Offset,
        required_synced_offset: Offset,
    ) -> PendingCommit {
        // Before the list grows, drop the entries of requests that have timed out. They would otherwise pile
        // up for as long as nothing commits.
        if self.delayed_produces.len() == self.delayed_produces.capacity() {
            self.delayed_produces.retain(|produce| !produce.sender.is_closed());
            self.delayed_produces.reserve(self.delayed_produces.len());
        }
        let (sender, receiver) = oneshot::channel();
        self.delayed_produces.push(DelayedProduce {
            required_high_watermark,
            required_synced_offset,
            sender,
        });
        PendingCommit(receiver)
    }

    /// Completes each delayed produce that `offsets` satisfies.
    pub fn complete_satisfied(&mut self, offsets: LogOffsets) {
        let is_satisfied = |produce: &mut DelayedProduce| {
            produce.required_high_watermark <= offsets.high_watermark
                && produce.required_synced_offset <= offsets.synced_offset
        };
        self.delayed_produces
            .extract_if(.., is_satisfied)
            .for_each(|produce| _ = produce.sender.send(Ok(())));
    }

    /// Fails each delayed produce that needs the high watermark to rise above `high_watermark`.
    pub fn fail_uncommitted(&mut self, high_watermark: Offset, code: ErrorCode) {
        let uncommitted =
            self.delayed_produces.extract_if(.., |produce| produce.required_high_watermark > high_watermark);
        uncommitted.for_each(|produce| _ = produce.sender.send(Err(code)));
    }

    /// Fails every delayed produce, and wakes every delayed fetch so that its next read finds the error.
    pub fn fail_all(&mut self, code: ErrorCode) {
        self.delayed_produces.drain(..).for_each(|produce| _ = produce.sender.send(Err(code)));
        self.wake_consumers();
        self.wake_followers();
    }

    pub fn wake_consumers(&self) {
        self.consumer_fetches.values().for_each(DelayedFetchWaker::wake);
        self.share_groups.values().for_each(|waiting| waiting.notify_one());
    }

    pub fn wake_followers(&self) {
        self.follower_fetches.values().for_each(DelayedFetchWaker::wake);
    }

    fn fetches(&mut self, of_followers: bool) -> &mut BTreeMap<u64, DelayedFetchWaker> {
        if of_followers { &mut self.follower_fetches } else { &mut self.consumer_fetches }
    }
}

/// The handle by which one partition wakes one delayed fetch.
#[derive(Debug)]
struct DelayedFetchWaker {
    changes: Arc<ChangedPartitions>,
    /// The partition's position in the fetch's list of partitions.
    position: usize,
}

impl DelayedFetchWaker {
    fn wake(&self) {
        self.changes.positions.lock().insert(self.position);
        self.changes.notify.notify_one();
    }
}

/// The partitions of one delayed fetch that have changed since the fetch last looked, by their positions in
/// it.
#[derive(Debug, Default)]
struct ChangedPartitions {
    positions: Mutex<BTreeSet<usize>>,
    notify: Notify,
}

/// A fetch that waits for records. It stays in the purgatory of each of its partitions until it is dropped.
#[derive(Debug)]
pub(super) struct DelayedFetch {
    changes: Arc<ChangedPartitions>,
    is_follower: bool,
    /// Each partition, with the key of this fetch in that partition's purgatory.
    partitions: Vec<(Arc<Partition>, u64)>,
}

impl DelayedFetch {
    /// Starts to watch `partitions`, each of which comes with its position in the fetch. Changes before this
    /// call are not reported.
    pub fn new(partitions: Vec<(usize, Arc<Partition>)>, is_follower: bool) -> Self {
        let changes = Arc::<ChangedPartitions>::default();
        let register = |(position, partition): (usize, Arc<Partition>)| {
            let mut inner = partition.inner.lock();
            inner.purgatory.last_fetch_key += 1;
            let key = inner.purgatory.last_fetch_key;
            inner
                .purgatory
                .fetches(is_follower)
                .insert(key, DelayedFetchWaker { changes: changes.clone(), position });
            drop(inner);
            (partition, key)
        };
        Self { partitions: partitions.into_iter().map(register).collect(), changes, is_follower }
    }

    /// Waits until some partitions have had more records to fetch, have changed their role or have gone
    /// offline since the last call. Returns their positions in the fetch.
    pub async fn changed(&self) -> BTreeSet<usize> {
        self.changes.notify.notified().await;
        std::mem::take(&mut self.changes.positions.lock())
    }
}

impl Drop for DelayedFetch {
    fn drop(&mut self) {
        for (partition, key) in &self.partitions {
            let removed = partition.inner.lock().purgatory.fetches(self.is_follower).remove(key);
            debug_assert!(
                removed.is_some(),
                "{} lost a delayed fetch, and could not wake it",
                partition.name
            );
        }
    }
}

/// Wakes one of a share group's delayed fetches whenever a partition has more records, changes its role or goes
/// offline, until it is dropped. Waking all would cost as many reads as the group has members.
#[derive(Debug)]
pub struct ShareWatch {
    partition: Arc<Partition>,
    key: u64,
}

impl ShareWatch {
    pub fn new(partition: Arc<Partition>, waiting: Arc<Notify>) -> Self {
        let mut inner = partition.inner.lock();
        inner.purgatory.last_fetch_key += 1;
        let key = inner.purgatory.last_fetch_key;
        inner.purgatory.share_groups.insert(key, waiting);
        drop(inner);
        Self { partition, key }
    }
}

impl Drop for ShareWatch {
    fn drop(&mut self) {
        self.partition.inner.lock().purgatory.share_groups.remove(&self.key);
    }
}
