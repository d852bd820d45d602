//! The store of a simulated cluster, which all of its nodes share with every copy of them.

use std::time::Duration;

use super::cluster::SimCluster;
use super::topics::PartitionId;
use crate::metadata::MetadataImage;
use crate::platform::Meter;
use crate::remote::{Family, SimStore, StoreFaults, StoredLog};

const SETTINGS: [(&str, &str); 5] = [
    ("remote.log.storage.system.enable", "true"),
    ("remote.storage.url", "file:///simulated"),
    ("remote.log.manager.task.interval.ms", "300"),
    ("remote.storage.upload.delay.ms", "1500"),
    ("remote.fetch.max.wait.ms", "200"),
];
/// Makes a topic tiered, with hardly any records on the disks.
pub const TIERED_TOPIC: [(&str, &str); 2] =
    [("remote.storage.enable", "true"), ("local.retention.ms", "500")];

impl SimCluster {
    /// Gives every node the same store, with effect from its next start.
    pub fn enable_tiering(&mut self) {
        self.store = Some(SimStore::default());
        for node in self.nodes.values_mut() {
            node.settings.extend(SETTINGS.map(|(name, value)| (name.into(), value.into())));
        }
    }

    /// Makes the store slow, unreliable or unreachable, or has it damage what it returns.
    pub fn disturb_store(&self) {
        let max_delay = Duration::from_millis([5, 300, 5000][fastrand::usize(..3)]);
        let (failures, corruptions) = [(0.0, 0.0), (0.3, 0.0), (1.0, 0.0), (0.05, 0.3)][fastrand::usize(..4)];
        self.set_store_faults(StoreFaults { max_delay, failures, corruptions });
    }

    pub fn set_store_faults(&self, faults: StoreFaults) {
        if let Some(store) = &self.store {
            tracing::info!("--- {faults:?}");
            *store.faults.lock() = faults;
        }
    }

    /// The objects that `image` refers to for `partition`, or `None` if one is missing. That is no fault if a later
    /// image has replaced the manifest.
    pub fn stored_log(&self, image: &MetadataImage, partition: PartitionId) -> Option<StoredLog> {
        let topic = image.topics.get(partition.topic);
        let log = topic.and_then(|topic| image.tiered_logs.get(&(topic.id, partition.index)));
        let Some((topic, manifest)) = topic.zip(log.and_then(|log| log.manifest)) else {
            return Some(StoredLog::default());
        };
        let store = self.store.as_ref()?;
        let family = Family::of(&store.connect(&Meter::new()), image.store_ownership.as_ref()?);
        store.inspect(&family.partition(partition.topic, topic.id, partition.index), manifest.id)
    }
}
