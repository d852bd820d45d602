//! Has the kernel write the logs' dirty pages to the device at an even pace. This is not a sync, and makes
//! nothing durable.
//!
//! Left to itself, the kernel lets gigabytes of dirty pages gather, and then stalls every writer. So a log
//! requests a write-back after each MiB that is appended. One task serves all partitions, and pauses between
//! its passes, so that even a heavy load takes few system calls.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Partition;
use crate::platform::{blocking, spawn};
use crate::types::TopicId;

/// The pause between two passes.
const PASS_INTERVAL: Duration = Duration::from_millis(20);

/// The partitions that have requested a write-back, by topic id and index.
type DuePartitions = BTreeMap<(TopicId, i32), Weak<Partition>>;

/// A handle on the write-back task. It holds the partitions for the next pass, or `None` while the task is
/// not running.
#[derive(Debug, Default, Clone)]
pub(super) struct WriteBack(Arc<Mutex<Option<DuePartitions>>>);

impl WriteBack {
    /// Includes `partition` in the next pass, and starts the task if it is not running.
    pub fn request(&self, partition: &Arc<Partition>) {
        let mut due = self.0.lock();
        if due.is_none() {
            spawn(self.clone().run());
        }
        due.get_or_insert_default()
            .insert((partition.topic_id, partition.name.partition), Arc::downgrade(partition));
    }

    async fn run(self) {
        while let Some(due) = self.next_pass() {
            // The pass returns the partitions that have index entries or a checkpoint to store. The error of
            // an offline log is ignored, because that log has nothing to write.
            let pass = move || {
                let partitions = due.values().filter_map(Weak::upgrade);
                partitions.filter(|partition| partition.log.write_back().unwrap_or(false)).collect::<Vec<_>>()
            };
            for partition in blocking(pass).await {
                // Storing can wait for an fsync, so it runs apart and does not delay the next pass. The log
                // reports a failure itself.
                spawn(blocking(move || partition.log.store_progress()));
            }
            tokio::time::sleep(PASS_INTERVAL).await;
        }
    }

    /// Takes the partitions for one pass. If there are none, returns `None` and marks the task as ended.
    fn next_pass(&self) -> Option<DuePartitions> {
        let mut due = self.0.lock();
        due.take_if(|due| due.is_empty());
        due.as_mut().map(std::mem::take)
    }
}
