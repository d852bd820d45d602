//! Hands dirty pages to the device at an even pace.
//!
//! Left to itself, the kernel lets gigabytes gather and then stalls every writer. A log asks for a turn after each
//! megabyte. One task serves all partitions and rests between passes, so a heavy load takes few calls.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::Partition;
use crate::platform::{blocking, spawn};
use crate::types::TopicId;

const REST: Duration = Duration::from_millis(20);

type Due = BTreeMap<(TopicId, i32), Weak<Partition>>;

/// The partitions for the next pass. `None` while no task runs.
#[derive(Debug, Default, Clone)]
pub(super) struct WriteBack(Arc<Mutex<Option<Due>>>);

impl WriteBack {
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
            // A log that is offline has nothing to write.
            let pass = move || {
                let partitions = due.values().filter_map(Weak::upgrade);
                partitions.filter(|it| it.log.write_back().unwrap_or(false)).collect::<Vec<_>>()
            };
            for partition in blocking(pass).await {
                // This may wait for syncs, and must not hold up the others. A failure is logged by the log.
                spawn(blocking(move || partition.log.store_progress()));
            }
            tokio::time::sleep(REST).await;
        }
    }

    fn next_pass(&self) -> Option<Due> {
        let mut due = self.0.lock();
        due.take_if(|due| due.is_empty());
        due.as_mut().map(std::mem::take)
    }
}
