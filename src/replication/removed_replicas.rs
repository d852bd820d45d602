//! What follows when this broker deletes replicas: one bounded log line for each topic that says why, and the
//! removal of their files.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::partition_view::LocalReplica;
use crate::metadata::MetadataImage;
use crate::platform::{blocking, spawn};
use crate::storage::DirPendingDeletion;
use crate::types::{TopicId, TopicName};

const MAX_LISTED_PARTITIONS: usize = 20;

/// Frees the space of `dirs`. Unlinking large or many logs takes long, and neither a start nor a failover may wait for it.
pub(super) fn remove_in_background(dirs: Vec<DirPendingDeletion>) {
    if dirs.is_empty() {
        return;
    }
    spawn(blocking(move || {
        for error in dirs.into_iter().filter_map(|dir| dir.remove().err()) {
            tracing::error!("cannot free the space of a deleted partition: {error}");
        }
    }));
}

/// Gathers the replicas that are deleted in one go.
#[derive(Default)]
pub(super) struct RemovedReplicas(RefCell<BTreeMap<(TopicName, TopicId), RemovedOfTopic>>);

#[derive(Default)]
struct RemovedOfTopic {
    partitions: Vec<i32>,
    /// The size of the logs that are open. It is `None` if none is.
    bytes: Option<u64>,
}

impl RemovedReplicas {
    /// Logs replicas that `image` no longer assigns to this broker. Call it before their logs are deleted.
    pub fn log_hosted(replicas: &[LocalReplica<'_>], image: &MetadataImage) {
        let removed = Self::default();
        for replica in replicas {
            let bytes = replica.partition.map(|partition| partition.size_bytes());
            removed.add(&replica.topic.name, replica.topic.id, replica.index, bytes);
        }
        removed.log(image);
    }

    pub fn add(&self, topic: &TopicName, id: TopicId, partition: i32, bytes: Option<u64>) {
        let mut topics = self.0.borrow_mut();
        let removed = topics.entry((topic.clone(), id)).or_default();
        removed.partitions.push(partition);
        if let Some(bytes) = bytes {
            *removed.bytes.get_or_insert(0) += bytes;
        }
    }

    /// `image` is the metadata that has caused the deletions.
    pub fn log(self, image: &MetadataImage) {
        for ((topic, id), RemovedOfTopic { mut partitions, bytes }) in self.0.into_inner() {
            partitions.sort_unstable();
            let count = partitions.len();
            let listed: Vec<_> = partitions.iter().take(MAX_LISTED_PARTITIONS).map(i32::to_string).collect();
            let listed = listed.join(", ");
            let more = if count > MAX_LISTED_PARTITIONS { ", ..." } else { "" };
            let size = bytes.map(|bytes| format!(" with {bytes} bytes")).unwrap_or_default();
            let why = match image.topic_by_id(id) {
                Some(_) => "they have been reassigned to other brokers",
                None => "the topic has been deleted",
            };
            tracing::info!(
                "deleting {count} replica(s) of {topic}{size}, because {why}: partitions {listed}{more}"
            );
        }
    }
}
