//! What the tasks of tiered storage share, and what they report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::Instant;

use super::plan::Circumstances;
use super::progress::Progress;
use crate::config::Config;
use crate::controller::{AlterTieredLogs, TieredLogChange};
use crate::membership::{LifecycleManager, TieringReport};
use crate::platform::{Meter, MetricsPage, Now, spawn};
use crate::remote::{Access, RemoteReader, Transfers};
use crate::replication::{MetadataCache, Partition, PartitionView};
use crate::types::{Id, TopicId};

/// How many partitions are worked on at once. The limit on uploads is apart from this.
const MAX_BUSY_PARTITIONS: usize = 32;
/// The most changes in one request to the controller, and the most that wait for the next.
const MAX_QUEUED_CHANGES: usize = 2000;
/// A partition counts as behind once a segment has waited for its upload for this many intervals.
const BEHIND_AFTER_INTERVALS: u32 = 20;

/// A change for the controller, and whoever waits for its outcome.
type QueuedChange = (TieredLogChange, Option<oneshot::Sender<()>>);

/// One broker's tiered storage.
#[derive(Debug)]
pub(in crate::broker) struct Tiering {
    pub(super) config: Arc<Config>,
    pub(super) meter: Arc<Meter>,
    pub(super) metadata_cache: Arc<MetadataCache>,
    pub(super) membership: Arc<LifecycleManager>,
    pub reader: Arc<RemoteReader>,
    pub(super) uploads: Arc<Transfers>,
    started_at: Instant,
    /// `None` unless the last check of the store has allowed writing to it.
    pub(super) access: watch::Sender<Option<Access>>,
    /// Why the store cannot be used although its requests succeed, if so.
    pub(super) refusal: Mutex<Option<String>>,
    /// Why the store seems to be another than that of the other brokers, if so.
    pub(super) mismatch: Mutex<Option<String>>,
    /// The other clusters that refer to objects of this one.
    pub(super) sharers: Mutex<Vec<Id>>,
    /// The tiered partitions that this broker leads.
    pub(super) partitions: Mutex<BTreeMap<(TopicId, i32), Progress>>,
    pub(super) busy_partitions: Semaphore,
    pub(super) changes: mpsc::Sender<QueuedChange>,
}

impl Tiering {
    /// Starts following the dynamic settings, and sending changes to the controller.
    pub(super) fn new(
        config: Arc<Config>,
        meter: Arc<Meter>,
        metadata_cache: Arc<MetadataCache>,
        membership: Arc<LifecycleManager>,
        reader: Arc<RemoteReader>,
    ) -> Arc<Self> {
        let (changes, queued_changes) = mpsc::channel(MAX_QUEUED_CHANGES);
        let tiering = Arc::new(Self {
            config,
            meter,
            metadata_cache,
            membership,
            reader,
            uploads: Transfers::new(),
            started_at: Instant::now(),
            access: watch::Sender::default(),
            refusal: Mutex::default(),
            mismatch: Mutex::default(),
            sharers: Mutex::default(),
            partitions: Mutex::default(),
            busy_partitions: Semaphore::new(MAX_BUSY_PARTITIONS),
            changes,
        });
        spawn(tiering.clone().follow_settings());
        spawn(tiering.clone().send_changes(queued_changes));
        tiering
    }

    /// `remote.log.manager.task.interval.ms`, but not so short that it would make a busy loop.
    pub(super) fn interval(&self) -> Duration {
        self.config.remote.task_interval.max(Duration::from_millis(10))
    }

    pub(super) fn access(&self) -> Option<Access> {
        self.access.borrow().clone()
    }

    pub(super) fn circumstances(&self, partition: &Partition) -> Circumstances {
        Circumstances {
            now_ms: Now::wall_ms(),
            applies_retention: self.started_at.elapsed() >= self.config.broker.retention_check_interval,
            is_disk_full: partition.log_dir().gate.is_full(),
        }
    }

    /// Applies the dynamic settings whenever they change.
    async fn follow_settings(self: Arc<Self>) {
        let dynamic_values = |view: &PartitionView| view.image.config_layers(&self.config).dynamic_values();
        let mut view = self.metadata_cache.view();
        loop {
            let config = view.image.config_layers(&self.config).remote();
            self.uploads.set_limits(config.max_uploads, config.upload_rate);
            self.reader.reconfigure(config);
            let applied = dynamic_values(&view);
            drop(view);
            view = self.metadata_cache.view_where(|view| dynamic_values(view) != applied).await;
        }
    }

    /// Has the controller decide on `change`, and returns once this broker's metadata shows the outcome.
    pub(super) async fn commit(&self, change: TieredLogChange) {
        let (done, outcome) = oneshot::channel();
        // The receiving task ends only with the runtime.
        let _ = self.changes.send((change, Some(done))).await;
        let _ = outcome.await;
    }

    /// Sends the queued changes, so that those of many partitions share one entry of the metadata log.
    async fn send_changes(self: Arc<Self>, mut queue: mpsc::Receiver<QueuedChange>) {
        let mut queued = Vec::new();
        while queue.recv_many(&mut queued, MAX_QUEUED_CHANGES).await > 0 {
            let (changes, waiters): (Vec<_>, Vec<_>) = std::mem::take(&mut queued).into_iter().unzip();
            self.membership.commit(AlterTieredLogs { node: self.config.broker.node_id, changes }).await;
            waiters.into_iter().flatten().for_each(|done| _ = done.send(()));
        }
    }

    /// Why the store does not work for this broker, if so.
    pub(super) fn failure(&self) -> Option<String> {
        self.reader
            .store
            .failure()
            .or_else(|| self.refusal.lock().clone())
            .or_else(|| self.mismatch.lock().clone())
    }

    pub fn report(&self) -> TieringReport {
        let partitions = self.partitions.lock();
        let waits = partitions.values().map(Progress::waited);
        let long_waits: Vec<_> =
            waits.filter(|wait| *wait > self.interval() * BEHIND_AFTER_INTERVALS).collect();
        TieringReport {
            failure: self.failure().or_else(|| self.reader.recent_damage()),
            sharers: self.sharers.lock().clone(),
            partitions_behind: long_waits.len() as u64,
            longest_wait_ms: long_waits.into_iter().max().unwrap_or_default().as_millis() as u64,
        }
    }

    pub fn write_metrics(&self, page: &mut MetricsPage) {
        let help = "Whether the last request of each kind to the store has succeeded.";
        page.gauge("ottla_remote_store_up", help, u8::from(self.failure().is_none()));
        let help = "Whether another cluster refers to objects of this one, which neither deletes.";
        page.gauge("ottla_remote_store_shared", help, u8::from(!self.sharers.lock().is_empty()));
        page.gauge(
            "ottla_remote_cache_bytes",
            "Memory for downloaded records.",
            self.reader.cached_record_bytes(),
        );
        let help = "Memory for downloaded manifests and indexes.";
        page.gauge("ottla_remote_index_cache_bytes", help, self.reader.cached_index_bytes());
        let view = self.metadata_cache.view();
        let partitions = self.partitions.lock().clone();
        let mut write = |name, help, value: &dyn Fn(&(TopicId, i32), &Progress) -> f64| {
            let mut family = page.gauges(name, help);
            for (key @ (topic_id, index), progress) in &partitions {
                if let Some(topic) = view.image.topic_by_id(*topic_id).filter(|_| progress.is_tiered) {
                    family.add(&[("topic", &topic.name), ("partition", index)], value(key, progress));
                }
            }
        };
        write("ottla_remote_log_size_bytes", "Size of a partition's segments in the store.", &|key, _| {
            view.image.tiered_logs.get(key).map_or(0, |log| log.size_bytes()) as f64
        });
        write(
            "ottla_remote_copy_lag_bytes",
            "Size of a partition's closed segments that are not in the store.",
            &|_, it| it.lag_bytes as f64,
        );
        write(
            "ottla_remote_copy_lag_seconds",
            "How long a partition's segments have waited for their upload.",
            &|_, it| it.waited().as_secs_f64(),
        );
    }
}
