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
use crate::storage::Bounds;
use crate::types::Offset;

/// One partition's waiting requests. The partition's lock guards it.
#[derive(Debug, Default)]
pub(super) struct Waiters {
    for_offsets: Vec<Waiter>,
    /// The consumers' delayed fetches, which are woken when the high watermark rises.
    consumers: BTreeMap<u64, Watcher>,
    /// The followers' delayed fetches, which are woken by each append.
    followers: BTreeMap<u64, Watcher>,
    /// The last key that was given out in `consumer_fetches` or `follower_fetches`.
    next_key: u64,
}

/// A wait for the high watermark and the synced offset to reach given values. Besides produces with
/// `acks=all`, coordinators' writes and plain waits for a sync take this form.
#[derive(Debug)]
struct Waiter {
    committed: Offset,
    synced: Offset,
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

impl Waiters {
    /// Adds a delayed produce, which resolves once the high watermark and the synced offset have reached
    /// these values.
    pub fn add(&mut self, required_high_watermark: Offset, required_synced_offset: Offset) -> PendingCommit {
        // Before the list grows, drop the entries of requests that have timed out. They would otherwise pile
        // up for as long as nothing commits.
        if self.for_offsets.len() == self.for_offsets.capacity() {
            self.for_offsets.retain(|produce| !produce.sender.is_closed());
            self.for_offsets.reserve(self.for_offsets.len());
        }
        let (sender, receiver) = oneshot::channel();
        self.for_offsets.push(Waiter {
            committed: required_high_watermark,
            synced: required_synced_offset,
            sender,
        });
        PendingCommit(receiver)
    }

    /// Completes each delayed produce that `offsets` satisfies.
    pub fn release(&mut self, offsets: Bounds) {
        let is_satisfied = |produce: &mut Waiter| {
            produce.committed <= offsets.high_watermark && produce.synced <= offsets.synced
        };
        self.for_offsets.extract_if(.., is_satisfied).for_each(|produce| _ = produce.sender.send(Ok(())));
    }

    /// Fails each delayed produce that needs the high watermark to rise above `high_watermark`.
    pub fn fail_commits(&mut self, high_watermark: Offset, code: ErrorCode) {
        let uncommitted = self.for_offsets.extract_if(.., |produce| produce.committed > high_watermark);
        uncommitted.for_each(|produce| _ = produce.sender.send(Err(code)));
    }

    /// Fails every delayed produce, and wakes every delayed fetch so that its next read finds the error.
    pub fn fail_all(&mut self, code: ErrorCode) {
        self.for_offsets.drain(..).for_each(|produce| _ = produce.sender.send(Err(code)));
        self.wake_consumers();
        self.wake_followers();
    }

    pub fn wake_consumers(&self) {
        self.consumers.values().for_each(Watcher::wake);
    }

    pub fn wake_followers(&self) {
        self.followers.values().for_each(Watcher::wake);
    }

    fn fetches(&mut self, of_followers: bool) -> &mut BTreeMap<u64, Watcher> {
        if of_followers { &mut self.followers } else { &mut self.consumers }
    }
}

/// The handle by which one partition wakes one delayed fetch.
#[derive(Debug)]
struct Watcher {
    changes: Arc<Changes>,
    /// The partition's position in the fetch's list of partitions.
    place: usize,
}

impl Watcher {
    fn wake(&self) {
        self.changes.places.lock().insert(self.place);
        self.changes.notify.notify_one();
    }
}

/// The partitions of one delayed fetch that have changed since the fetch last looked, by their positions in
/// it.
#[derive(Debug, Default)]
struct Changes {
    places: Mutex<BTreeSet<usize>>,
    notify: Notify,
}

/// A fetch that waits for records. It stays in the purgatory of each of its partitions until it is dropped.
#[derive(Debug)]
pub(super) struct Watch {
    changes: Arc<Changes>,
    is_follower: bool,
    /// Each partition, with the key of this fetch in that partition's purgatory.
    partitions: Vec<(Arc<Partition>, u64)>,
}

impl Watch {
    /// Starts to watch `partitions`, each of which comes with its position in the fetch. Changes before this
    /// call are not reported.
    pub fn new(partitions: Vec<(usize, Arc<Partition>)>, is_follower: bool) -> Self {
        let changes = Arc::<Changes>::default();
        let register = |(position, partition): (usize, Arc<Partition>)| {
            let mut inner = partition.inner.lock();
            inner.waiters.next_key += 1;
            let key = inner.waiters.next_key;
            inner
                .waiters
                .fetches(is_follower)
                .insert(key, Watcher { changes: changes.clone(), place: position });
            drop(inner);
            (partition, key)
        };
        Self { partitions: partitions.into_iter().map(register).collect(), changes, is_follower }
    }

    /// Waits until some partitions have had more records to fetch, have changed their role or have gone
    /// offline since the last call. Returns their positions in the fetch.
    pub async fn changed(&self) -> BTreeSet<usize> {
        self.changes.notify.notified().await;
        std::mem::take(&mut self.changes.places.lock())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for (partition, key) in &self.partitions {
            let removed = partition.inner.lock().waiters.fetches(self.is_follower).remove(key);
            debug_assert!(
                removed.is_some(),
                "{} lost a delayed fetch, and could not wake it",
                partition.name
            );
        }
    }
}
