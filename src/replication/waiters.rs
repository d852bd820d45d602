//! The requests that wait on a partition.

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

#[derive(Debug, Default)]
pub(super) struct Waiters {
    for_offsets: Vec<Waiter>,
    /// Waiting fetches, by their [`Watch`]. Consumers hear of the high watermark, and followers of appends.
    consumers: BTreeMap<u64, Watcher>,
    followers: BTreeMap<u64, Watcher>,
    next_key: u64,
}

#[derive(Debug)]
struct Waiter {
    committed: Offset,
    synced: Offset,
    sender: oneshot::Sender<Result<(), ErrorCode>>,
}

/// Resolves once the records that a request waits for are committed or synced, or once they cannot be any more.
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
    /// Resolves once the high watermark and the synced offset have reached these.
    pub fn add(&mut self, committed: Offset, synced: Offset) -> PendingCommit {
        // Requests that time out would pile up while nothing commits.
        if self.for_offsets.len() == self.for_offsets.capacity() {
            self.for_offsets.retain(|waiter| !waiter.sender.is_closed());
            self.for_offsets.reserve(self.for_offsets.len());
        }
        let (sender, receiver) = oneshot::channel();
        self.for_offsets.push(Waiter { committed, synced, sender });
        PendingCommit(receiver)
    }

    pub fn release(&mut self, bounds: Bounds) {
        let is_done = |it: &mut Waiter| it.committed <= bounds.high_watermark && it.synced <= bounds.synced;
        self.for_offsets.extract_if(.., is_done).for_each(|waiter| _ = waiter.sender.send(Ok(())));
    }

    /// Fails those that need the high watermark to rise.
    pub fn fail_commits(&mut self, high_watermark: Offset, code: ErrorCode) {
        let stuck = self.for_offsets.extract_if(.., |waiter| waiter.committed > high_watermark);
        stuck.for_each(|waiter| _ = waiter.sender.send(Err(code)));
    }

    pub fn fail_all(&mut self, code: ErrorCode) {
        self.for_offsets.drain(..).for_each(|waiter| _ = waiter.sender.send(Err(code)));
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

/// One partition's way to a fetch that waits on it.
#[derive(Debug)]
struct Watcher {
    changes: Arc<Changes>,
    /// The partition's place in the fetch.
    place: usize,
}

impl Watcher {
    fn wake(&self) {
        self.changes.places.lock().insert(self.place);
        self.changes.notify.notify_one();
    }
}

#[derive(Debug, Default)]
struct Changes {
    places: Mutex<BTreeSet<usize>>,
    notify: Notify,
}

/// A fetch's interest in some partitions, from now until it is dropped.
#[derive(Debug)]
pub(super) struct Watch {
    changes: Arc<Changes>,
    is_follower: bool,
    partitions: Vec<(Arc<Partition>, u64)>,
}

impl Watch {
    /// Each partition comes with its place in the fetch.
    pub fn new(partitions: Vec<(usize, Arc<Partition>)>, is_follower: bool) -> Self {
        let changes = Arc::<Changes>::default();
        let enrol = |(place, partition): (usize, Arc<Partition>)| {
            let mut inner = partition.inner.lock();
            inner.waiters.next_key += 1;
            let key = inner.waiters.next_key;
            inner.waiters.fetches(is_follower).insert(key, Watcher { changes: changes.clone(), place });
            drop(inner);
            (partition, key)
        };
        Self { partitions: partitions.into_iter().map(enrol).collect(), changes, is_follower }
    }

    /// Waits until partitions have more to show than at the last call, or are no longer led here. Returns their places.
    pub async fn changed(&self) -> BTreeSet<usize> {
        self.changes.notify.notified().await;
        std::mem::take(&mut self.changes.places.lock())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for (partition, key) in &self.partitions {
            partition.inner.lock().waiters.fetches(self.is_follower).remove(key);
        }
    }
}
