//! Moves an open log to another of the node's directories (KIP-113), without a change of its role or leader epoch.
//!
//! 1. The files are copied into `NAME.TOPIC_ID-future`, while the log goes on.
//! 2. Appends wait, while the log is checkpointed and the rest is copied. The copy is renamed to end in `-ready`.
//! 3. The old directory is renamed for deletion. This is the moment at which the log has moved.
//! 4. The copy is renamed to `NAME`, and appends go on there.
//!
//! After a crash, a `-ready` copy is the log if no directory has `NAME`. Any other copy says that a move is to begin again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpoint::StoredCheckpoint;
use super::files::{LazyFile, LogStore};
use super::log::Log;
use super::partition_dir::{
    DirPendingDeletion, MOVE_COUNT_FILE, PartitionDir, SEGMENT_FILES, SNAPSHOT, TOPIC_ID_FILE,
};
use super::scanner::BULK_READ_BYTES;
use super::segment::Segment;
use super::{LogError, LogResult, checkpoint, leader_epochs, set_aside_duplicate, synced_offset};
use crate::platform::{Disk, Wait, WithPath};
use crate::types::{Id, Offset, TopicId, TopicPartition};

const FUTURE: &str = "future";
const READY: &str = "ready";

/// The directory into which a replica is being copied.
#[derive(Debug, Clone)]
pub struct FutureDir {
    store: Arc<LogStore>,
    root: PathBuf,
    pub name: TopicPartition,
    pub topic_id: TopicId,
    /// Whether it is a whole copy of the log as that was at some time.
    pub is_ready: bool,
}

/// A move in progress.
#[derive(Debug)]
pub struct LogCopy {
    future: FutureDir,
    /// The log's count of truncations when the copying began. `None` before that.
    truncation_count: Option<u64>,
    /// For each segment, its `.log` file in the source, and how much of each of its files has been copied.
    copied: BTreeMap<Offset, (Arc<LazyFile>, [u64; 4])>,
    /// Set once the old directory may have lost its name.
    may_be_the_log: bool,
    /// About the offset up to which the log has been copied.
    pub end_offset: Offset,
}

impl FutureDir {
    /// Durably creates the directory in the data directory `root`, so that the move is resumed after a restart.
    pub fn create(
        store: &Arc<LogStore>,
        root: &Path,
        name: TopicPartition,
        topic_id: TopicId,
    ) -> LogResult<Self> {
        let mut future = Self { store: store.clone(), root: root.into(), name, topic_id, is_ready: true };
        // An earlier move may have failed at its very end.
        match store.disk.list(&future.path()) {
            Ok(_) => future.set_ready(false)?,
            Err(_) => future.is_ready = false,
        }
        store.disk.create_dir(&future.path())?;
        store.disk.sync_dir(root)?;
        Ok(future)
    }

    /// The future directory that the entry `name` of the data directory `root` is, if it is one.
    pub fn parse(store: &Arc<LogStore>, root: &Path, name: &str) -> Option<Self> {
        let (name, rest) = name.rsplit_once('.')?;
        let (topic_id, state @ (FUTURE | READY)) = rest.split_once('-')? else { return None };
        Some(Self {
            store: store.clone(),
            root: root.into(),
            name: TopicPartition::from_dir_name(name)?,
            topic_id: Id(topic_id.parse().ok()?),
            is_ready: state == READY,
        })
    }

    fn path(&self) -> PathBuf {
        let state = if self.is_ready { READY } else { FUTURE };
        self.root.join(format!("{}.{}-{state}", self.name, self.topic_id.0.simple()))
    }

    fn disk(&self) -> &dyn Disk {
        &*self.store.disk
    }

    fn set_ready(&mut self, is_ready: bool) -> LogResult<()> {
        if self.is_ready != is_ready {
            let renamed = Self { is_ready, ..self.clone() };
            if !is_ready && self.disk().list(&renamed.path()).is_ok() {
                self.disk().remove_dir_all(&renamed.path())?;
            }
            self.disk().rename(&self.path(), &renamed.path())?;
            *self = renamed;
            self.disk().sync_dir(&self.root)?;
        }
        Ok(())
    }

    /// Durably makes a ready copy the partition's directory, at a start.
    pub fn adopt(self) -> LogResult<()> {
        self.promote().map(drop)
    }

    fn promote(&self) -> LogResult<PartitionDir> {
        debug_assert!(self.is_ready, "only a whole copy may become the log");
        let dir = PartitionDir::new(&self.store, self.root.join(self.name.to_string()));
        self.disk().rename(&self.path(), &dir.path)?;
        dir.sync_parent().map(|()| dir)
    }

    /// Durably ends the move, and removes what it has copied.
    pub fn discard(mut self) -> LogResult<()> {
        self.set_ready(false)?;
        if self.disk().list(&self.path()).is_ok() {
            self.disk().remove_dir_all(&self.path())?;
        }
        Ok(self.disk().sync_dir(&self.root)?)
    }
}

/// How often the replica in the partition directory `path` has been moved.
pub fn move_count(disk: &dyn Disk, path: &Path) -> u64 {
    let text =
        disk.read(&path.join(MOVE_COUNT_FILE)).ok().flatten().and_then(|bytes| String::from_utf8(bytes).ok());
    text.and_then(|text| text.strip_prefix("version=1\ncount=")?.trim_end().parse().ok()).unwrap_or(0)
}

impl LogCopy {
    pub fn new(future: FutureDir) -> Self {
        Self {
            future,
            truncation_count: None,
            may_be_the_log: false,
            copied: BTreeMap::new(),
            end_offset: Offset(0),
        }
    }

    /// The size of the batches that have been copied.
    pub fn size_bytes(&self) -> u64 {
        self.copied.values().map(|(_, sizes)| sizes[0]).sum()
    }

    /// Gives the move up. A copy that may have become the log stays, for the next start to decide.
    pub fn discard(self) -> LogResult<()> {
        if self.may_be_the_log { Ok(()) } else { self.future.discard() }
    }

    /// Copies and syncs up to `max_bytes` more of `log`. Returns how many bytes that were, and whether the copy had then
    /// caught up.
    pub fn copy_some(&mut self, log: &Log, max_bytes: u64) -> LogResult<(u64, bool)> {
        let state = log.lock()?;
        let truncation_count = state.offsets().truncation_count();
        let describe = |(index, segment): (usize, &Segment)| {
            let offsets = segment.base_offset..state.segment_end_offset(index);
            (offsets, segment.files().map(Clone::clone), segment.stored_sizes())
        };
        let segments: Vec<_> = state
            .segments()
            .iter()
            .enumerate()
            .filter(|_| !state.status().is_blank())
            .map(describe)
            .collect();
        drop(state);
        if self.truncation_count != Some(truncation_count) {
            self.begin_again(truncation_count)?;
        }
        let dir = PartitionDir::new(&self.future.store, self.future.path());
        // Retention or compaction may have removed or replaced segments.
        let sources: BTreeMap<_, _> =
            segments.iter().map(|(offsets, files, _)| (offsets.start, &files[0])).collect();
        let is_outdated = |base: &Offset, (file, _): &mut (Arc<LazyFile>, _)| {
            sources.get(base).is_none_or(|it| !Arc::ptr_eq(it, file))
        };
        self.copied.extract_if(.., is_outdated).try_for_each(|(base, _)| dir.remove_segment(base))?;

        let mut left = max_bytes;
        for (offsets, files, sizes) in &segments {
            let base = offsets.start;
            if !self.copied.contains_key(&base) {
                Segment::new(&dir, base).create()?;
            }
            let (_, copied) = self.copied.entry(base).or_insert_with(|| (files[0].clone(), [0; 4]));
            for (kind, extension) in SEGMENT_FILES.iter().enumerate() {
                let range = copied[kind]..sizes[kind].min(copied[kind].saturating_add(left));
                match copy_range(&files[kind], &dir, &dir.file_path(base, extension), range.clone()) {
                    // The log has changed under the read, and the next call sees how.
                    Err(LogError::Replaced) => return Ok((max_bytes - left, false)),
                    Err(_) if log.lock()?.offsets().truncation_count() != truncation_count => {
                        return Ok((max_bytes - left, false));
                    }
                    result => result?,
                }
                left -= range.end.saturating_sub(range.start);
                copied[kind] = copied[kind].max(range.end);
            }
            let share = if sizes[0] == 0 { 1.0 } else { copied[0] as f64 / sizes[0] as f64 };
            self.end_offset = base + ((offsets.end - base) as f64 * share) as i64;
            if copied != sizes {
                return Ok((max_bytes - left, false));
            }
        }
        Ok((max_bytes - left, true))
    }

    fn begin_again(&mut self, truncation_count: u64) -> LogResult<()> {
        self.future.set_ready(false)?;
        let path = self.future.path();
        self.future
            .disk()
            .list(&path)?
            .iter()
            .try_for_each(|name| self.future.disk().remove(&path.join(name)))?;
        self.copied.clear();
        self.truncation_count = Some(truncation_count);
        Ok(())
    }

    /// Copies what the files of the segments leave out, and makes the copy ready. The log must be checkpointed, and
    /// must not change.
    fn complete(&mut self, log: &Log) -> LogResult<()> {
        let (_, has_caught_up) = self.copy_some(log, u64::MAX)?;
        if !has_caught_up {
            return Err(LogError::Replaced);
        }
        let dir = PartitionDir::new(&self.future.store, self.future.path());
        if !self.copied.is_empty() {
            let snapshots = log
                .dir
                .list()?
                .offsets(SNAPSHOT)
                .into_iter()
                .map(|offset| log.dir.file_path(offset, SNAPSHOT));
            let others = [TOPIC_ID_FILE, checkpoint::FILE, leader_epochs::FILE, synced_offset::FILE];
            for path in snapshots.chain(others.map(|name| log.dir.path.join(name))) {
                if let Some((bytes, name)) = log.dir.disk().read(&path)?.zip(path.file_name()) {
                    dir.disk().write(&dir.path.join(name), &bytes)?;
                }
            }
            let count = move_count(log.dir.disk(), &log.dir.path) + 1;
            dir.disk()
                .write(&dir.path.join(MOVE_COUNT_FILE), format!("version=1\ncount={count}\n").as_bytes())?;
        }
        dir.sync()?;
        // A deletion that could not reach this directory may have left an earlier replica of the partition.
        let final_path = self.future.root.join(log.dir.name());
        if dir.disk().list(&final_path).is_ok() {
            set_aside_duplicate(&dir.store, final_path, &log.dir.path)?;
        }
        // Replay must write into neither the old directory nor, from an earlier stay, the new one.
        dir.store.forget_in_journal(log.dir.name())?;
        log.dir.store.forget_in_journal(log.dir.name())?;
        self.future.set_ready(true)
    }
}

/// Copies `range` of `source` to the same place in the file at `path`, and syncs that.
fn copy_range(source: &Arc<LazyFile>, dir: &PartitionDir, path: &Path, range: Range<u64>) -> LogResult<()> {
    if range.is_empty() {
        return Ok(());
    }
    let from = source.handle(Wait::AllowedUncached)?;
    // The reads may load bytes from the disk, which a fetch must then check.
    source.health().distrust(range.start, range.end);
    let to = dir.open_or_create(path)?;
    let mut buffer = vec![0; BULK_READ_BYTES.min((range.end - range.start) as usize)];
    for position in range.clone().step_by(BULK_READ_BYTES) {
        let piece = &mut buffer[..BULK_READ_BYTES.min((range.end - position) as usize)];
        source.with_path(from.read_at(piece, position, Wait::Allowed))?;
        to.write_at(piece, &[], position).at(path)?;
    }
    // Retention goes by this time if no record has a timestamp.
    to.set_modified_ms(source.modified_ms()?).at(path)?;
    Ok(to.sync().at(path)?)
}

impl Log {
    #[cfg(test)]
    pub fn move_count(&self) -> u64 {
        move_count(self.dir.disk(), &self.dir.path)
    }

    /// Makes `copy` the log, and returns the old directory for the caller to remove. Appends wait meanwhile, so the copy
    /// should have caught up. Returns `None`, and changes nothing, if it has fallen behind by more than `max_bytes`, or
    /// while the log is being compacted.
    ///
    /// An error leaves the log where it was, or takes it offline if that is in doubt.
    pub fn finish_move(&self, copy: &mut LogCopy, max_bytes: u64) -> LogResult<Option<DirPendingDeletion>> {
        let Some(_cleaning) = self.cleaning.try_lock() else { return Ok(None) };
        // Do the slow part before appends must wait.
        self.checkpoint()?;
        if !copy.copy_some(self, max_bytes)?.1 {
            return Ok(None);
        }
        let _rolling = self.rolling.lock();
        let mut saved = self.stored_checkpoint.lock();
        let mut state = self.lock()?;
        if copy.truncation_count != Some(state.offsets().truncation_count()) {
            return Ok(None);
        }
        if !state.status().is_blank() {
            state.status_mut().pause_appends();
        }
        drop(state);
        let moved = self.move_paused(copy, &mut saved);
        self.state.lock().status_mut().resume_appends();
        moved.map(Some)
    }

    fn move_paused(&self, copy: &mut LogCopy, saved: &mut StoredCheckpoint) -> LogResult<DirPendingDeletion> {
        if saved.is_outdated(&*self.lock()?) {
            self.try_write_checkpoint(saved, None)?;
        }
        let _syncing = self.syncing.lock();
        copy.complete(self)?;
        self.lock()?.segments().iter().for_each(Segment::retire);
        let old = self.dir.rename_for_deletion();
        copy.may_be_the_log = old.is_ok() || self.dir.list().is_err();
        let old = self.fail_on_error(old)?;
        let dir = self.fail_on_error(copy.future.promote())?;
        dir.store.check_bulk_sync_covers(&dir.path);
        let mut state = self.state.lock();
        state.move_to(&dir);
        self.dir.move_to(dir);
        Ok(old)
    }
}
