//! What all of a broker's partitions share.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use metrics::Histogram;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::Partition;
use super::write_back::WriteBack;
use crate::platform::Meter;
use crate::types::{NodeId, TopicId};

/// Enough to fill a journal commit, and few enough to leave threads for reads and rolls.
const PARALLEL_SYNCS: usize = 32;

#[derive(Debug)]
pub(super) struct Shared {
    pub node: NodeId,
    pub sync_permits: Semaphore,
    pub sync_seconds: Histogram,
    pub write_back: WriteBack,
    /// The partitions that may have a proposal for the controller.
    pub proposing: Mutex<BTreeMap<(TopicId, i32), Weak<Partition>>>,
    pub proposed: Notify,
}

impl Shared {
    pub fn new(node: NodeId, meter: &Meter) -> Arc<Self> {
        let sync_seconds =
            meter.seconds("ottla_sync_duration_seconds", "Time to sync one partition's appends.", &[]);
        let (sync_permits, proposing, proposed) =
            (Semaphore::new(PARALLEL_SYNCS), Mutex::default(), Notify::new());
        Arc::new(Self {
            node,
            sync_permits,
            sync_seconds,
            write_back: WriteBack::default(),
            proposing,
            proposed,
        })
    }
}
