//! What a broker does once, with the first metadata image after its start: it cleans its directories up, finds its
//! replicas in them, and resumes their moves.

use std::collections::HashSet;
use std::sync::Arc;

use super::ReplicaManager;
use super::log_dirs::LogDir;
use super::removed_replicas::{RemovedReplicas, remove_in_background};
use crate::metadata::MetadataImage;
use crate::storage::{self, LogResult};
use crate::types::TopicPartition;

impl ReplicaManager {
    /// Like [`Self::apply_image`], for the first image, which must be no older than this process's registration.
    pub fn apply_first_image(self: &Arc<Self>, image: Arc<MetadataImage>) -> LogResult<()> {
        self.clean_up_log_dirs(&image)?;
        let interrupted_moves = self.log_dirs().find_replicas(&image, &self.config)?;
        self.apply_image(image);
        let view = self.metadata_cache.view();
        for (target, future) in interrupted_moves {
            if let Ok(partition) = view.local_partition(&future.name.topic, future.name.partition) {
                self.start_move(partition, &target, future);
            }
        }
        Ok(())
    }

    /// Deletes the partition directories that `image` shows to be deleted or reassigned away, and sets aside those of
    /// partitions that it does not know.
    fn clean_up_log_dirs(&self, image: &MetadataImage) -> LogResult<()> {
        let is_known =
            |name: &TopicPartition| image.topic_with_partition(&name.topic, name.partition).is_some();
        let removed: HashSet<_> = image.removed_topics.iter().collect();
        let deletions = RemovedReplicas::default();
        let is_deleted = |id, name: &TopicPartition| {
            let topic = image.topic_by_id(id).filter(|topic| topic.name == name.topic);
            let state = topic.and(image.partition(&name.topic, name.partition));
            let is_deleted =
                removed.contains(&id) || state.is_some_and(|state| !state.is_hosted_by(self.context.node));
            if is_deleted {
                deletions.add(&name.topic, id, name.partition, None);
            }
            is_deleted
        };
        let log_dirs = self.log_dirs();
        let dirs: Vec<_> = log_dirs.present().collect();
        // Only the node's own directory knows of a recovery, until its own clean-up. So that comes last.
        let is_distrusted = storage::is_next_clean_up_distrusted(&*dirs[0].store.disk, &dirs[0].path);
        let clean_up = |dir: &LogDir| {
            if is_distrusted {
                storage::distrust_next_clean_up(&*dir.store.disk, &dir.path)?;
            }
            storage::clean_up_data_dir(&dir.store, &dir.path, is_known, is_deleted).map(remove_in_background)
        };
        let cleaned = dirs.iter().rev().try_for_each(|dir| log_dirs.at_start(dir, clean_up(dir)).map(drop));
        // An absent directory has yet to have its clean-up.
        if is_distrusted && log_dirs.present().count() < log_dirs.all().len() {
            storage::distrust_next_clean_up(&*dirs[0].store.disk, &dirs[0].path)?;
        }
        deletions.log(image);
        cleaned
    }
}
