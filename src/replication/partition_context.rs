//! The state that all partitions on a broker share: the syncs that wait or run, the write-back task, and the
//! list of partitions whose ISR changes are to be sent to the controller.

use std::collections::BTreeMap;
use std::sync::{Arc, Once, Weak};

use metrics::Histogram;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::stalled_followers::StallWatch;
use super::write_back::WriteBack;
use super::{LogDirs, Partition};
use crate::platform::Meter;
use crate::remote::RemoteReader;
use crate::types::{NodeId, TopicId};

/// How many partitions may sync in place at once. That is enough for many syncs to share one commit of the file
/// system's journal, and leaves blocking threads free for reads and segment rolls.
const PARALLEL_SYNCS: usize = 32;

/// What a [`Partition`] needs from the broker around it.
#[derive(Debug)]
pub(super) struct PartitionContext {
    /// This broker's id.
    pub node: NodeId,
    pub log_dirs: Arc<LogDirs>,
    /// `None` while tiered storage is off.
    pub remote: Option<Arc<RemoteReader>>,
    pub missing_store_warning: Once,
    pub sync_permits: Semaphore,
    pub sync_seconds: Histogram,
    pub write_back: WriteBack,
    pub stall_watch: StallWatch,
    /// The partitions that may have a pending ISR change, by topic id and index. A partition adds itself
    /// while it holds its own lock, so no partition may be locked while this lock is held.
    pub alter_partition_queue: Mutex<BTreeMap<(TopicId, i32), Weak<Partition>>>,
    /// Notified each time that a partition is added to `alter_partition_queue`.
    pub alter_partition_queued: Notify,
}

impl PartitionContext {
    pub fn new(
        node: NodeId,
        log_dirs: Arc<LogDirs>,
        remote: Option<Arc<RemoteReader>>,
        meter: &Meter,
    ) -> Arc<Self> {
        let sync_seconds = meter.duration_histogram(
            "ottla_sync_duration_seconds",
            "Time to sync one partition's appends, or those of all that share a sync of the journal.",
            &[],
        );
        Arc::new(Self {
            node,
            log_dirs,
            remote,
            missing_store_warning: Once::new(),
            sync_permits: Semaphore::new(PARALLEL_SYNCS),
            sync_seconds,
            write_back: WriteBack::default(),
            stall_watch: StallWatch::default(),
            alter_partition_queue: Mutex::default(),
            alter_partition_queued: Notify::new(),
        })
    }
}
