//! One partition in service: its log, its syncs, and the requests that wait on it.
//!
//! At most one sync of a partition runs at a time, and it covers every append before it, so producers
//! share syncs without any delay being added. Different partitions sync in parallel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use metrics::Histogram;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};

use super::log_error_code;
use crate::config::Durability;
use crate::platform::{Meter, Wait, blocking};
use crate::protocol::ErrorCode;
use crate::records::Batch;
use crate::storage::{AppendError, Appended, Log, LogError, Origin};
use crate::types::{LeaderEpoch, Offset, TopicId, TopicPartition};

/// Enough to fill a journal commit, and few enough to leave threads for reads and rolls.
const PARALLEL_SYNCS: usize = 32;

/// What all partitions' syncs share.
#[derive(Debug)]
pub(super) struct Syncs {
    permits: Semaphore,
    seconds: Histogram,
}

impl Syncs {
    pub fn new(meter: &Meter) -> Arc<Self> {
        let seconds =
            meter.seconds("ottla_sync_duration_seconds", "Time to sync one partition's appends.", &[]);
        Arc::new(Self { permits: Semaphore::new(PARALLEL_SYNCS), seconds })
    }
}

#[derive(Debug)]
pub struct Partition {
    pub name: TopicPartition,
    pub topic_id: TopicId,
    pub log: Log,
    leader_epoch: AtomicI32,
    syncs: Arc<Syncs>,
    waiters: Mutex<Waiters>,
}

#[derive(Debug, Default)]
struct Waiters {
    /// Below this offset, the log is synced and the high watermark has been raised.
    synced: Offset,
    /// A task is syncing for as long as this is above `synced`.
    wanted: Offset,
    failure: Option<ErrorCode>,
    for_sync: Vec<(Offset, oneshot::Sender<Result<(), ErrorCode>>)>,
    /// Waiting fetches, by the address of their `Notify`.
    for_records: BTreeMap<usize, Arc<Notify>>,
    flush_timer_set: bool,
}

impl Partition {
    /// Puts a recovered log in service. Recovery synced all of it, so all of it is committed.
    pub(super) fn new(name: TopicPartition, topic_id: TopicId, log: Log, syncs: Arc<Syncs>) -> Arc<Self> {
        let synced = log.bounds().map_or(Offset(0), |bounds| bounds.synced);
        log.raise_high_watermark(synced);
        let waiters = Mutex::new(Waiters { synced, wanted: synced, ..Waiters::default() });
        Arc::new(Self { name, topic_id, log, leader_epoch: AtomicI32::new(-1), syncs, waiters })
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        LeaderEpoch(self.leader_epoch.load(Ordering::Acquire))
    }

    pub(super) fn lead(&self, epoch: LeaderEpoch) {
        if epoch != self.leader_epoch() {
            self.log.begin_epoch(epoch);
            self.leader_epoch.store(epoch.0, Ordering::Release);
        }
    }

    /// Checks the epoch that a client believes to be current (KIP-320).
    pub fn check_epoch(&self, believed: LeaderEpoch) -> Result<(), ErrorCode> {
        match believed.cmp(&self.leader_epoch()) {
            _ if believed == LeaderEpoch::NONE => Ok(()),
            std::cmp::Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
        }
    }

    /// Appends a batch, on this thread unless a file must first be made or opened.
    ///
    /// The flag says whether the batch is committed only once [`Partition::synced`] has reached it.
    pub async fn append(
        self: &Arc<Self>,
        batch: &Batch,
        origin: Origin,
        now_ms: i64,
    ) -> Result<(Appended, bool), AppendError> {
        let attempt = move |partition: &Arc<Self>, batch: &Batch, wait| {
            partition
                .log
                .append(batch, origin, now_ms, wait)
                .map(|appended| (appended, partition.after_append(&appended)))
        };
        match attempt(self, batch, Wait::Never) {
            Err(AppendError::Log(LogError::WouldBlock)) => {
                let (partition, batch) = (self.clone(), batch.clone());
                blocking(move || attempt(&partition, &batch, Wait::Allowed)).await
            }
            result => result,
        }
    }

    fn after_append(self: &Arc<Self>, appended: &Appended) -> bool {
        if appended.wants_write_back {
            let partition = self.clone();
            // A failure takes the log offline, and is logged there.
            tokio::task::spawn_blocking(move || partition.log.write_back());
        }
        let (config, end) = (self.log.config(), appended.next_offset);
        let buffered = config.durability == Durability::Buffered;
        let raised = buffered && self.log.raise_high_watermark(end);
        let mut waiters = self.waiters.lock();
        if raised {
            waiters.wake_fetches();
        }
        let needs_sync = !buffered || end - waiters.synced >= config.flush_messages;
        if needs_sync {
            self.want_synced(&mut waiters, end);
        } else if config.flush_ms != i64::MAX && !std::mem::replace(&mut waiters.flush_timer_set, true) {
            tokio::spawn(Self::flush_after(
                Arc::downgrade(self),
                Duration::from_millis(config.flush_ms as u64),
            ));
        }
        needs_sync
    }

    async fn flush_after(partition: std::sync::Weak<Self>, delay: Duration) {
        tokio::time::sleep(delay).await;
        let Some(partition) = partition.upgrade() else { return };
        partition.waiters.lock().flush_timer_set = false;
        if let Ok(bounds) = partition.log.bounds() {
            partition.want_synced(&mut partition.waiters.lock(), bounds.end);
        }
    }

    /// Starts a sync if one is needed, and resolves once everything below `offset` is durable and visible.
    pub fn synced(self: &Arc<Self>, offset: Offset) -> impl Future<Output = Result<(), ErrorCode>> + use<> {
        let mut waiters = self.waiters.lock();
        let outcome = match waiters.failure {
            _ if offset <= waiters.synced => Ok(None),
            Some(code) => Err(code),
            None => {
                let (sender, receiver) = oneshot::channel();
                waiters.for_sync.push((offset, sender));
                self.want_synced(&mut waiters, offset);
                Ok(Some(receiver))
            }
        };
        async move {
            let Some(receiver) = outcome? else { return Ok(()) };
            receiver.await.unwrap_or(Err(ErrorCode::NotLeaderOrFollower))
        }
    }

    /// Waits until what is in the log now is visible. A client that wrote with `acks=1` then reads its
    /// own write, as it would from a Kafka broker with one replica.
    pub async fn settle(self: &Arc<Self>) -> Result<(), ErrorCode> {
        let bounds = self.log.bounds().map_err(|error| log_error_code(&error))?;
        let wanted = self.waiters.lock().wanted;
        if bounds.high_watermark < wanted { self.synced(wanted).await } else { Ok(()) }
    }

    fn want_synced(self: &Arc<Self>, waiters: &mut Waiters, offset: Offset) {
        if waiters.wanted == waiters.synced && offset > waiters.wanted {
            tokio::spawn(self.clone().sync_while_wanted());
        }
        waiters.wanted = waiters.wanted.max(offset);
    }

    async fn sync_while_wanted(self: Arc<Self>) {
        loop {
            let _permit = self.syncs.permits.acquire().await;
            let partition = self.clone();
            if !blocking(move || partition.sync_once()).await {
                return;
            }
        }
    }

    /// Returns whether more is wanted.
    fn sync_once(&self) -> bool {
        let started = Instant::now();
        let synced = match self.log.sync() {
            Ok(synced) => synced,
            Err(error) => {
                self.abandon(log_error_code(&error));
                return false;
            }
        };
        self.syncs.seconds.record(started.elapsed());
        let raised = self.log.raise_high_watermark(synced);
        let mut waiters = self.waiters.lock();
        (waiters.synced, waiters.wanted) = (synced, waiters.wanted.max(synced));
        for (_, waiter) in waiters.for_sync.extract_if(.., |(offset, _)| *offset <= synced) {
            let _ = waiter.send(Ok(()));
        }
        if raised {
            waiters.wake_fetches();
        }
        waiters.wanted > synced
    }

    /// Fails every request that waits, now and later, because the log is out of service.
    pub(super) fn abandon(&self, code: ErrorCode) {
        let mut waiters = self.waiters.lock();
        waiters.failure = Some(code);
        for (_, waiter) in waiters.for_sync.drain(..) {
            let _ = waiter.send(Err(code));
        }
        waiters.wake_fetches();
    }
}

impl Waiters {
    fn wake_fetches(&self) {
        self.for_records.values().for_each(|notify| notify.notify_one());
    }
}

/// A fetch's interest in some partitions, from now until it is dropped.
#[derive(Debug)]
pub struct Watch {
    notify: Arc<Notify>,
    partitions: Vec<Arc<Partition>>,
}

impl Watch {
    pub fn new(partitions: Vec<Arc<Partition>>) -> Self {
        let watch = Self { notify: Arc::default(), partitions };
        for partition in &watch.partitions {
            partition.waiters.lock().for_records.insert(watch.key(), watch.notify.clone());
        }
        watch
    }

    /// Resolves once a partition has more to show than at the last call, or has gone out of service.
    pub async fn changed(&self) {
        self.notify.notified().await;
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.notify).addr()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        for partition in &self.partitions {
            partition.waiters.lock().for_records.remove(&self.key());
        }
    }
}
