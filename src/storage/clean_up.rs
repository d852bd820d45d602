//! The clean-up of a data directory at startup: what a crash, a deletion or a reassignment has left in it.

use std::path::Path;
use std::sync::Arc;

use super::partition_dir::{DELETE, DirPendingDeletion, PartitionDir, TOPIC_ID_FILE};
use super::{LogResult, LogStore};
use crate::platform::{Disk, DiskResult};
use crate::types::{TopicId, TopicPartition};

/// The file by which [`distrust_next_clean_up`] is remembered.
const DISTRUST_FILE: &str = "ottla-recovered";

/// Cleans up the data directory `root`, and sets aside the partitions for which `known` returns `false`. Returns the
/// directories that are to be removed, which include those whose deletion a crash has interrupted.
///
/// `deleted` says whether the metadata log recorded that a topic was deleted, or that a partition was
/// reassigned to other brokers. Only then is a partition's data removed. Directories that no log created are
/// left alone. After [`distrust_next_clean_up`], what would be removed is set aside too.
pub fn clean_up_data_dir(
    store: &Arc<LogStore>,
    root: &Path,
    known: impl Fn(&TopicPartition) -> bool,
    deleted: impl Fn(TopicId, &TopicPartition) -> bool,
) -> LogResult<Vec<DirPendingDeletion>> {
    let mut pending = Vec::new();
    let names = store.disk.list(root)?;
    let is_trusted = names.iter().all(|name| name != DISTRUST_FILE);
    for name in names {
        let dir = PartitionDir::new(store, root.join(&name));
        if is_marked_for_deletion(&name) {
            pending.push(DirPendingDeletion(dir));
        } else if let Some(partition) = TopicPartition::from_dir_name(&name)
            && let Ok(listing) = dir.list()
        {
            if dir.read_topic_id().is_ok_and(|id| deleted(id, &partition)) {
                if is_trusted {
                    pending.push(dir.rename_for_deletion()?);
                } else {
                    dir.set_aside()?;
                }
            } else if !known(&partition)
                && (listing.contains(TOPIC_ID_FILE) || listing.may_never_have_been_synced())
            {
                match dir.replay_journal() {
                    Ok(()) => dir.set_aside()?,
                    Err(error) => tracing::error!(
                        "{} belongs to no known topic, and stays where it is until a start can write the \
                         journal's records to it: {error}",
                        dir.path.display()
                    ),
                }
            }
        }
    }
    if !is_trusted {
        store.disk.sync_dir(root)?;
        store.disk.remove(&root.join(DISTRUST_FILE))?;
    }
    Ok(pending)
}

/// Makes the next [`clean_up_data_dir`] delete nothing. The metadata of a recovered cluster may be older than
/// the directory, so a replica that it does not assign here may be the only one left.
pub fn distrust_next_clean_up(disk: &dyn Disk, root: &Path) -> DiskResult<()> {
    disk.replace(&root.join(DISTRUST_FILE), b"version=1\n")
}

pub fn is_next_clean_up_distrusted(disk: &dyn Disk, root: &Path) -> bool {
    disk.size(&root.join(DISTRUST_FILE)).is_ok()
}

/// Whether `name` has exactly the form that [`PartitionDir::rename_for_deletion`] gives.
fn is_marked_for_deletion(name: &str) -> bool {
    name.strip_suffix(DELETE).and_then(|name| name.rsplit_once('.')).is_some_and(|(partition, unique)| {
        let is_unique = unique.len() == 32 && unique.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_unique && TopicPartition::from_dir_name(partition).is_some()
    })
}
