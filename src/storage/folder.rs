//! The names in a partition's folder, and the folder's own life.
//!
//! `partition.metadata` says which topic a folder belongs to, and is durable before any segment
//! exists. So a folder without segments holds nothing, whatever else a crash left in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{LazyFile, Store};
use super::{LogError, LogResult, checkpoint, epochs, synced};
use crate::platform::{Disk, Ids};
use crate::types::{Id, Offset, TopicId, TopicPartition};

pub(super) const LOG: &str = "log";
pub(super) const INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
pub(super) const TXN_INDEX: &str = "txnindex";
pub(super) const SNAPSHOT: &str = "snapshot";
pub(super) const SEGMENT_FILES: [&str; 4] = [LOG, INDEX, TIME_INDEX, TXN_INDEX];
/// Follows the extension of compaction's output until it is swapped in.
pub(super) const CLEANED: &str = "cleaned";

const TOPIC_ID_FILE: &str = "partition.metadata";
const DELETE: &str = "-delete";
pub(super) const DAMAGED: &str = "-damaged";
const STRAY: &str = "-stray";
pub(super) const TRUNCATED: &str = "-truncated";

#[derive(Debug)]
pub(super) struct Folder {
    pub store: Arc<Store>,
    pub path: PathBuf,
}

impl Folder {
    pub fn disk(&self) -> &dyn Disk {
        &*self.store.disk
    }

    pub fn numbered(&self, offset: Offset, extension: &str) -> PathBuf {
        self.path.join(format!("{:020}.{extension}", offset.0))
    }

    pub fn file(&self, offset: Offset, extension: &str) -> Arc<LazyFile> {
        self.store.file(self.numbered(offset, extension))
    }

    pub fn list(&self) -> LogResult<Listing> {
        Ok(Listing(self.disk().list(&self.path)?))
    }

    pub fn sync(&self) -> LogResult<()> {
        Ok(self.disk().sync_dir(&self.path)?)
    }

    pub fn sync_name(&self) -> LogResult<()> {
        Ok(self.disk().sync_dir(self.path.parent().expect("a partition lies in a data directory"))?)
    }

    /// The `.log` goes last, so that recovery finds whatever a crash interrupts.
    pub fn remove_segment(&self, base: Offset) -> LogResult<()> {
        Ok(SEGMENT_FILES
            .iter()
            .rev()
            .try_for_each(|extension| self.disk().remove(&self.numbered(base, extension)))?)
    }

    pub fn write_topic_id(&self, topic_id: TopicId) -> LogResult<()> {
        let text = format!("version: 0\ntopic_id: {topic_id}");
        Ok(self.disk().write(&self.path.join(TOPIC_ID_FILE), text.as_bytes())?)
    }

    pub fn read_topic_id(&self) -> LogResult<TopicId> {
        let path = self.path.join(TOPIC_ID_FILE);
        let text =
            self.disk().read(&path)?.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let id = text.strip_prefix("version: 0\ntopic_id: ").and_then(|id| Id::parse(id.trim_end()));
        id.ok_or_else(|| LogError::damaged(path, "it is missing or names no topic id"))
    }

    /// Frees the folder's name at once, and then its space.
    pub fn delete(&self) -> LogResult<()> {
        self.doom()?.remove()
    }

    pub fn doom(&self) -> LogResult<Doomed> {
        self.rename_with(DELETE).map(|path| Doomed(Self { store: self.store.clone(), path }))
    }

    /// Moves the folder out of the way, and keeps it for a person to look at.
    pub fn set_aside(&self) -> LogResult<()> {
        let stray = self.rename_with(STRAY)?;
        tracing::warn!(
            "{} belongs to no known topic, and is kept as {}",
            self.path.display(),
            stray.display()
        );
        Ok(())
    }

    pub fn rename_with(&self, suffix: &str) -> LogResult<PathBuf> {
        let renamed = self.sibling(suffix);
        self.disk().rename(&self.path, &renamed)?;
        self.sync_name().map(|()| renamed)
    }

    /// A new name beside the folder's.
    pub fn sibling(&self, suffix: &str) -> PathBuf {
        let name = self.path.file_name().and_then(|name| name.to_str()).expect("a partition's name is ASCII");
        let (topic, partition) = name.rsplit_once('-').expect("a partition's name ends in its number");
        // A file name has at most 255 bytes.
        let topic = &topic[..topic.len().min(200)];
        let unique = Ids::from_os().draw().0.simple();
        self.path.with_file_name(format!("{topic}-{partition}.{unique}{suffix}"))
    }
}

/// A folder that has given up its name, and not its space yet. If it was deleted, the next start frees that too.
#[derive(Debug)]
pub struct Doomed(Folder);

impl Doomed {
    pub fn remove(self) -> LogResult<()> {
        Ok(self.0.disk().remove_dir_all(&self.0.path)?)
    }
}

pub(super) struct Listing(pub Vec<String>);

impl Listing {
    /// The offsets that name files with this extension, in rising order.
    pub fn offsets(&self, extension: &str) -> Vec<Offset> {
        self.numbered().filter(|(_, found)| *found == extension).map(|(offset, _)| offset).collect()
    }

    /// Whether it holds something that no log would have made.
    pub fn has_foreign_files(&self) -> bool {
        let ours = self.0.iter().filter(|name| {
            [TOPIC_ID_FILE, checkpoint::FILE, epochs::FILE, synced::FILE].contains(&name.as_str())
        });
        ours.count() + self.numbered().count() < self.0.len()
    }

    pub fn has(&self, offset: Offset, extension: &str) -> bool {
        self.0.binary_search(&format!("{:020}.{extension}", offset.0)).is_ok()
    }

    pub fn numbered(&self) -> impl Iterator<Item = (Offset, &str)> {
        self.0.iter().filter_map(|name| {
            let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
            Some((Offset(digits.parse().ok()?), extension))
        })
    }
}

/// Finishes deletions that a crash interrupted, and sets aside partitions that the cluster does not know.
///
/// `deleted` says whether the metadata log recorded that a topic was deleted, or that a partition moved to
/// other brokers. Only then is its data removed.
/// Folders that are not ours are left alone.
pub fn sweep(
    store: &Arc<Store>,
    root: &Path,
    known: impl Fn(&TopicPartition) -> bool,
    deleted: impl Fn(TopicId, &TopicPartition) -> bool,
) -> LogResult<()> {
    for name in store.disk.list(root)? {
        let folder = Folder { store: store.clone(), path: root.join(&name) };
        if is_marked_for_deletion(&name) {
            store.disk.remove_dir_all(&folder.path)?;
        } else if let Some(partition) = TopicPartition::from_folder_name(&name)
            && let Ok(listing) = folder.list()
        {
            if folder.read_topic_id().is_ok_and(|id| deleted(id, &partition)) {
                folder.delete()?;
            } else if !known(&partition) && listing.0.iter().any(|name| name == TOPIC_ID_FILE) {
                folder.set_aside()?;
            }
        }
    }
    Ok(())
}

/// Whether this is exactly a name that [`Folder::delete`] gives.
fn is_marked_for_deletion(name: &str) -> bool {
    name.strip_suffix(DELETE).and_then(|name| name.rsplit_once('.')).is_some_and(|(partition, unique)| {
        let is_unique = unique.len() == 32 && unique.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_unique && TopicPartition::from_folder_name(partition).is_some()
    })
}

/// Removes the folder of an unwanted partition whose log could not be opened, if it is surely that.
pub fn delete_unopened(store: &Arc<Store>, path: PathBuf, topic_id: TopicId) -> LogResult<()> {
    let folder = Folder { store: store.clone(), path };
    if folder.read_topic_id().is_ok_and(|found| found == topic_id) {
        folder.delete()
    } else {
        folder.set_aside()
    }
}

/// Makes way for a new copy of a damaged log.
pub fn set_aside_damaged(store: &Arc<Store>, path: PathBuf) -> LogResult<Doomed> {
    let folder = Folder { store: store.clone(), path };
    let path = folder.rename_with(DAMAGED)?;
    tracing::warn!(
        "{} is copied from its leader again, and until then is kept as {}",
        folder.path.display(),
        path.display()
    );
    Ok(Doomed(Folder { path, ..folder }))
}
