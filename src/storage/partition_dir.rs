//! A partition directory: the names of its files, and how it is deleted or set aside.
//!
//! `partition.metadata` says which topic id a directory belongs to, and is durable before any record counts as
//! synced in place. A directory that has no segment, and whose checkpoint claims no record, is an empty log,
//! whatever else a crash left in it.
//!
//! Where the journal is enabled, a log's first append creates only `partition.metadata` and the segment, and
//! syncs nothing. Such a log is *young* until its first checkpoint, which comes before its second segment.
//!
//! A directory is removed only after a durable rename, so a crash never leaves part of a log under the
//! partition's name. A directory that is not known to be a deleted partition's is renamed and kept.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::files::{LazyFile, LogStore};
use super::{LogError, LogResult, checkpoint, leader_epochs, synced_offset};
use crate::platform::{Disk, DiskFile, DiskResult, IdGenerator, WithPath, is_out_of_space};
use crate::types::{Id, Offset, TopicId};

pub(super) const LOG: &str = "log";
pub(super) const INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
pub(super) const TXN_INDEX: &str = "txnindex";
pub(super) const SNAPSHOT: &str = "snapshot";
pub(super) const SEGMENT_FILES: [&str; 4] = [LOG, INDEX, TIME_INDEX, TXN_INDEX];
/// The extensions of compaction's output files, in the order of `SEGMENT_FILES`.
pub(super) const CLEANED_FILES: [&str; 4] =
    ["log.cleaned", "index.cleaned", "timeindex.cleaned", "txnindex.cleaned"];
/// The suffix after the extension of compaction's output files, until they are swapped in.
pub(super) const CLEANED: &str = "cleaned";

pub(super) const TOPIC_ID_FILE: &str = "partition.metadata";
/// Counts how often the replica has been moved between the node's directories.
pub(super) const MOVE_COUNT_FILE: &str = "move-count";
/// The suffix of a directory that is being deleted.
pub(super) const DELETE: &str = "-delete";
/// The suffix of a directory that holds a damaged replica, or the bytes that a repair dropped.
pub(super) const DAMAGED: &str = "-damaged";
/// The suffix of a directory that belongs to no known topic.
const STRAY: &str = "-stray";
/// The suffix of a directory that holds committed records which a truncation removed.
pub(super) const TRUNCATED: &str = "-truncated";

/// The directory of one partition.
#[derive(Debug)]
pub(super) struct PartitionDir {
    pub store: Arc<LogStore>,
    pub path: Arc<Path>,
}

/// The directory in which an open log is now. It reads as that [`PartitionDir`].
///
/// A move adds to a chain, so that the log's many uses of its directory need no lock. Whatever writes there holds one
/// of the log's locks, and a move holds all of them.
#[derive(Debug)]
pub(super) struct CurrentDir {
    dir: PartitionDir,
    next: OnceLock<Box<Self>>,
}

impl CurrentDir {
    pub fn new(dir: PartitionDir) -> Self {
        Self { dir, next: OnceLock::new() }
    }

    fn last(&self) -> &Self {
        std::iter::successors(Some(self), |link| link.next.get().map(|next| &**next)).last().unwrap_or(self)
    }

    pub fn move_to(&self, dir: PartitionDir) {
        self.last().next.set(Box::new(Self::new(dir))).expect("a log is moved by one thread at a time");
    }
}

impl Deref for CurrentDir {
    type Target = PartitionDir;

    fn deref(&self) -> &PartitionDir {
        &self.last().dir
    }
}

/// The path of the file in `dir` that is named after `offset`, in 20 digits as in Kafka.
pub(super) fn numbered_path(dir: &Path, offset: Offset, extension: &str) -> PathBuf {
    dir.join(format!("{:020}.{extension}", offset.0))
}

impl PartitionDir {
    pub fn new(store: &Arc<LogStore>, path: PathBuf) -> Self {
        Self { store: store.clone(), path: path.into() }
    }

    /// The directory's name, which for a log is `topic-partition`.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).expect("a partition's name is ASCII")
    }

    pub fn disk(&self) -> &dyn Disk {
        &*self.store.disk
    }

    pub fn file_path(&self, offset: Offset, extension: &str) -> PathBuf {
        numbered_path(&self.path, offset, extension)
    }

    pub fn file(&self, offset: Offset, extension: &'static str) -> Arc<LazyFile> {
        self.store.file(self.path.clone(), offset, extension)
    }

    pub fn list(&self) -> LogResult<DirListing> {
        Ok(DirListing(self.disk().list(&self.path)?))
    }

    /// Syncs the directory, which makes the names of its files durable.
    pub fn sync(&self) -> LogResult<()> {
        Ok(self.disk().sync_dir(&self.path)?)
    }

    /// Syncs the parent directory, which makes this directory's own name durable.
    pub fn sync_parent(&self) -> LogResult<()> {
        Ok(self.disk().sync_dir(self.path.parent().expect("a partition lies in a data directory"))?)
    }

    /// Removes a segment's files, without an fsync. The `.log` goes last, so that recovery still finds the
    /// segment if a crash interrupts this.
    pub fn remove_segment(&self, base: Offset) -> LogResult<()> {
        Ok(SEGMENT_FILES
            .iter()
            .rev()
            .try_for_each(|extension| self.disk().remove(&self.file_path(base, extension)))?)
    }

    pub fn write_topic_id(&self, topic_id: TopicId) -> LogResult<()> {
        Ok(self.disk().write(&self.path.join(TOPIC_ID_FILE), topic_id_text(topic_id).as_bytes())?)
    }

    /// Makes the bytes of `partition.metadata` durable. They are written again, because their write-back may
    /// have failed while the file was closed.
    pub fn sync_topic_id(&self, topic_id: TopicId) -> LogResult<()> {
        Ok(self.write_topic_id_unsynced(topic_id)?.sync().at(&self.path.join(TOPIC_ID_FILE))?)
    }

    /// Like [`Self::write_topic_id`], but syncs nothing. An existing file is not emptied first, so a kill leaves
    /// it whole.
    pub fn write_topic_id_unsynced(&self, topic_id: TopicId) -> LogResult<Arc<dyn DiskFile>> {
        let path = self.path.join(TOPIC_ID_FILE);
        let file = self.open_or_create(&path)?;
        match file.write_at(topic_id_text(topic_id).as_bytes(), &[], 0) {
            // Some file systems need space even to overwrite. The bytes that are there will do then.
            Err(error) if is_out_of_space(&error) && self.read_topic_id().is_ok_and(|id| id == topic_id) => {}
            written => written.at(&path)?,
        }
        Ok(file)
    }

    pub fn open_or_create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        match self.disk().open(path) {
            Err(error) if error.is_not_found() => self.disk().create(path),
            opened => opened,
        }
    }

    pub fn read_topic_id(&self) -> LogResult<TopicId> {
        let path = self.path.join(TOPIC_ID_FILE);
        let text =
            self.disk().read(&path)?.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default();
        let id = text.strip_prefix("version: 0\ntopic_id: ").and_then(|id| Id::parse(id.trim_end()));
        id.ok_or_else(|| LogError::damaged(path, "it is missing or names no topic id"))
    }

    /// Writes to the log's files whatever only the journal holds of it. The log must not be open.
    pub fn replay_journal(&self) -> LogResult<()> {
        self.store.journal.get().map_or(Ok(()), |journal| journal.replay(self))
    }

    /// Deletes the directory: first durably renames it, and then removes its files.
    pub fn delete(&self) -> LogResult<()> {
        self.rename_for_deletion()?.remove()
    }

    /// Durably renames the directory for deletion, which frees its name. The caller frees the space later.
    pub fn rename_for_deletion(&self) -> LogResult<DirPendingDeletion> {
        self.rename_with_suffix(DELETE).map(|path| DirPendingDeletion(Self::new(&self.store, path)))
    }

    /// Renames the directory to end in `-stray`, and keeps it for the operator to look at.
    pub fn set_aside(&self) -> LogResult<()> {
        let stray = self.set_aside_quietly()?;
        tracing::warn!(
            "{} belongs to no known topic, and is kept as {}",
            self.path.display(),
            stray.display()
        );
        Ok(())
    }

    /// Like [`Self::set_aside`], but leaves it to the caller to log why. Returns the new path.
    pub fn set_aside_quietly(&self) -> LogResult<PathBuf> {
        self.replay_journal()?;
        self.rename_with_suffix(STRAY)
    }

    /// Durably renames the directory to a unique name that ends in `suffix`, and returns the new path.
    pub fn rename_with_suffix(&self, suffix: &str) -> LogResult<PathBuf> {
        // A deletion must work on a full disk, so go on if this fails. A crash may then bring back the log's
        // first records, until the next start removes them again. A new log of this name insists on the entry.
        drop(self.store.forget_in_journal(self.name()));
        let renamed = self.unique_sibling_path(suffix);
        self.disk().rename(&self.path, &renamed)?;
        self.sync_parent().map(|()| renamed)
    }

    /// A unique path beside this directory, of the form `<topic>-<partition>.<random id><suffix>`.
    pub fn unique_sibling_path(&self, suffix: &str) -> PathBuf {
        let (topic, partition) = self.name().rsplit_once('-').expect("a partition's name ends in its number");
        // Shorten the topic name, because a file name may have at most 255 bytes.
        let topic = &topic[..topic.len().min(200)];
        let unique = IdGenerator::from_os().next_id().0.simple();
        self.path.with_file_name(format!("{topic}-{partition}.{unique}{suffix}"))
    }
}

fn topic_id_text(topic_id: TopicId) -> String {
    format!("version: 0\ntopic_id: {topic_id}")
}

/// A partition directory that has been renamed, and whose files still take up space. If its name ends in
/// `-delete` and it is not removed, the next start removes it.
#[derive(Debug)]
pub struct DirPendingDeletion(pub(super) PartitionDir);

impl DirPendingDeletion {
    pub fn remove(self) -> LogResult<()> {
        Ok(self.0.disk().remove_dir_all(&self.0.path)?)
    }
}

/// The file names in a partition directory, sorted.
#[derive(Default)]
pub(super) struct DirListing(pub Vec<String>);

impl DirListing {
    /// The offsets that name files with this extension, in rising order.
    pub fn offsets(&self, extension: &str) -> Vec<Offset> {
        self.numbered().filter(|(_, found)| *found == extension).map(|(offset, _)| offset).collect()
    }

    /// Whether the directory holds a file that no log would have created.
    pub fn has_foreign_files(&self) -> bool {
        let ours = self.0.iter().filter(|name| {
            [TOPIC_ID_FILE, checkpoint::FILE, leader_epochs::FILE, synced_offset::FILE, MOVE_COUNT_FILE]
                .contains(&name.as_str())
        });
        ours.count() + self.numbered().count() < self.0.len()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|listed| listed == name)
    }

    /// Whether this is a log that has a segment and has never been checkpointed.
    pub fn is_young(&self) -> bool {
        !self.contains(checkpoint::FILE) && self.offsets(LOG) == [Offset(0)]
    }

    /// Whether this is a young log that may never have been synced, because it has only its first two files.
    pub fn may_never_have_been_synced(&self) -> bool {
        self.is_young() && self.0.len() == 1 + usize::from(self.contains(TOPIC_ID_FILE))
    }

    pub fn has(&self, offset: Offset, extension: &str) -> bool {
        self.0.binary_search(&format!("{:020}.{extension}", offset.0)).is_ok()
    }

    /// The offset and the extension of each file that is named after an offset.
    pub fn numbered(&self) -> impl Iterator<Item = (Offset, &str)> {
        self.0.iter().filter_map(|name| {
            let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
            Some((Offset(digits.parse().ok()?), extension))
        })
    }
}

/// Deletes the directory of an unwanted partition whose log could not be opened. If the directory does not
/// name `topic_id`, it is set aside instead.
pub fn delete_unopened(store: &Arc<LogStore>, path: PathBuf, topic_id: TopicId) -> LogResult<()> {
    let dir = PartitionDir::new(store, path);
    if dir.read_topic_id().is_ok_and(|found| found == topic_id) { dir.delete() } else { dir.set_aside() }
}

/// Renames a damaged replica's directory, so that the partition can be replicated again from its leader. The
/// caller removes the old directory once it is no longer needed.
pub fn set_aside_damaged(store: &Arc<LogStore>, path: PathBuf) -> LogResult<DirPendingDeletion> {
    let dir = PartitionDir::new(store, path);
    let path = dir.rename_with_suffix(DAMAGED)?;
    tracing::warn!(
        "{} is copied from its leader again, and until then is kept as {}",
        dir.path.display(),
        path.display()
    );
    Ok(DirPendingDeletion(PartitionDir::new(store, path)))
}

/// Sets aside another copy of a replica that is also in the directory `current`.
pub fn set_aside_duplicate(store: &Arc<LogStore>, path: PathBuf, current: &Path) -> LogResult<()> {
    let kept = PartitionDir::new(store, path).set_aside_quietly()?;
    tracing::warn!(
        "another copy of {} is kept as {}; look whether it has records that you need, before you delete it",
        current.display(),
        kept.display()
    );
    Ok(())
}
