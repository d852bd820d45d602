//! Files that are opened on first use, under a broker-wide cap on how many are open.
//!
//! A dirty file is synced before its handle is closed. Linux reports a failed write-back only to handles that
//! were open at the time, so closing a dirty file could hide a loss of data.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::bulk_sync::BulkSync;
use super::journal::Journal;
use super::partition_dir::numbered_path;
use super::trust::SegmentHealth;
use super::{LogError, LogResult};
use crate::platform::{Disk, DiskFile, DiskSpace, FileSource, Limit, Wait, WithPath};
use crate::types::Offset;

/// How many of the files that are to be closed next one bulk sync serves.
const MAX_FILES_SYNCED_AHEAD: usize = 1024;

/// What all logs on one disk share: the disk itself, the journal, the cap on open files, and the limit on producer ids.
#[derive(Debug)]
pub struct LogStore {
    pub disk: Arc<dyn Disk>,
    /// The monitor of the disk's free space. It is not set for a simulated disk.
    pub space: OnceLock<Arc<DiskSpace>>,
    /// These two are set by [`Self::open_data_dir`]. Without them, each file is synced by itself.
    pub(super) journal: OnceLock<Journal>,
    bulk_sync: OnceLock<BulkSync>,
    /// The limit `max.producer.ids`. Each log holds a share of it for the producers that it remembers.
    pub(super) producer_limit: Limit,
    /// Notified when a read meets a bad batch, so that a background task examines the suspect segments.
    pub damage_suspected: Notify,
    /// How many logs have gone offline. While it stays the same, nobody needs to look for offline logs.
    pub failure_count: AtomicU64,
    max_open_files: usize,
    /// The open files, in the order in which a second-chance (clock) policy considers them for closing.
    open: Mutex<VecDeque<Weak<LazyFile>>>,
    /// Held during a bulk sync of open files, so that other threads share it.
    evicting: Mutex<()>,
}

impl LogStore {
    pub fn new(disk: Arc<dyn Disk>, max_open_files: usize, producer_limit: Limit) -> Arc<Self> {
        Arc::new(Self {
            disk,
            space: OnceLock::new(),
            journal: OnceLock::new(),
            bulk_sync: OnceLock::new(),
            producer_limit,
            damage_suspected: Notify::new(),
            failure_count: AtomicU64::new(0),
            max_open_files: max_open_files.max(1),
            open: Mutex::default(),
            evicting: Mutex::default(),
        })
    }

    pub(super) fn use_file_system_of(&self, root: &Path) {
        self.disk.file_system(root).inspect(|it| _ = self.bulk_sync.set(BulkSync::new(it.clone())));
    }

    /// The bulk sync, if `count` files or logs should be synced with it.
    pub(super) fn bulk_sync_for(&self, count: usize) -> Option<&BulkSync> {
        self.bulk_sync.get().filter(|bulk| bulk.is_worthwhile_for(count))
    }

    /// See [`BulkSync::check_covers`].
    pub(super) fn check_bulk_sync_covers(&self, dir: &Path) {
        self.bulk_sync.get().inspect(|bulk| bulk.check_covers(dir));
    }

    /// A handle for a segment's file in `dir`, which is neither created nor opened yet.
    pub(super) fn file(
        self: &Arc<Self>,
        dir: Arc<Path>,
        base: Offset,
        extension: &'static str,
    ) -> Arc<LazyFile> {
        let slot =
            FileState { extension, handle: None, writes: 0, synced_writes: 0, used: false, retired: false };
        Arc::new(LazyFile {
            store: self.clone(),
            dir,
            base,
            state: Mutex::new(slot),
            sync_failed: Mutex::new(false),
            health: Mutex::default(),
            check_lock: Mutex::new(()),
        })
    }

    /// Closes idle files until there is room for one more. If every file is in use, the cap is exceeded for
    /// the time being.
    fn make_room(&self) {
        let turns = 2 * self.open.lock().len();
        for _ in 0..turns {
            let mut open = self.open.lock();
            if open.len() < self.max_open_files {
                return;
            }
            let oldest = open.pop_front().and_then(|file| file.upgrade());
            drop(open);
            if let Some(file) = oldest.filter(|file| !file.close_if_idle()) {
                self.open.lock().push_back(Arc::downgrade(&file));
            }
        }
    }

    /// Syncs the files that are to be closed next all at once, if many of them are dirty. Returns whether
    /// it did, in which case every earlier change to any file is durable.
    fn sync_open_files_in_bulk(&self) -> bool {
        let _evicting = self.evicting.lock();
        let files: Vec<_> =
            self.open.lock().iter().take(MAX_FILES_SYNCED_AHEAD).filter_map(Weak::upgrade).collect();
        let dirty: Vec<_> =
            files.iter().filter(|file| file.is_dirty()).map(|file| (file, file.change_count())).collect();
        let is_synced = self.bulk_sync_for(dirty.len()).is_some_and(BulkSync::sync);
        if is_synced {
            dirty.into_iter().for_each(|(file, changes)| _ = file.mark_synced_in_bulk(changes));
        }
        is_synced
    }
}

/// A file that is opened when it is needed, and may be closed again whenever it is idle and synced.
#[derive(Debug)]
pub(super) struct LazyFile {
    store: Arc<LogStore>,
    /// The parts of the path, which take less memory than the path itself.
    dir: Arc<Path>,
    base: Offset,
    state: Mutex<FileState>,
    /// Whether an fsync has failed, after which every later one fails too. It is locked during an fsync, so
    /// that one fsync cannot report success while another is about to report a loss.
    sync_failed: Mutex<bool>,
    health: Mutex<SegmentHealth>,
    /// Held while a fetch checks batches of this file, which may wait for the disk.
    pub check_lock: Mutex<()>,
}

#[derive(Debug)]
struct FileState {
    extension: &'static str,
    handle: Option<Arc<dyn DiskFile>>,
    /// How many changes have been made. The file is dirty while this differs from `synced_writes`.
    writes: u64,
    synced_writes: u64,
    /// Whether the file has been used since it was last considered for closing.
    used: bool,
    /// Whether the path may no longer be opened, because it is about to name another file or none.
    retired: bool,
}

impl LazyFile {
    pub fn path(&self) -> PathBuf {
        self.path_with(self.state.lock().extension)
    }

    fn path_with(&self, extension: &str) -> PathBuf {
        numbered_path(&self.dir, self.base, extension)
    }

    pub fn health(&self) -> MutexGuard<'_, SegmentHealth> {
        self.health.lock()
    }

    /// Marks the file as suspect, and wakes the task that examines such files.
    pub fn mark_suspect(&self) {
        let mut health = self.health();
        if !std::mem::replace(&mut health.is_suspect, true) && !health.is_damaged {
            self.store.damage_suspected.notify_one();
        }
    }

    /// Attaches this file's path to an error, at no cost when there is none.
    pub fn with_path<T>(&self, result: io::Result<T>) -> LogResult<T> {
        result.or_else(|error| Ok(Err(error).at(&self.path())?))
    }

    /// The open file. If it is closed, `Wait::Never` fails with `WouldBlock`, and otherwise a retired file
    /// fails with `Replaced`.
    pub fn handle(self: &Arc<Self>, wait: Wait) -> LogResult<Arc<dyn DiskFile>> {
        match wait {
            Wait::AllowedUncached => self.temporary_handle(),
            Wait::Never | Wait::Allowed => self.with_handle(wait, |_, handle| Ok(handle.clone())),
        }
    }

    /// The open file, or else a temporary handle that does not count towards the cap and so closes no other
    /// file.
    fn temporary_handle(&self) -> LogResult<Arc<dyn DiskFile>> {
        let mut slot = self.state.lock();
        if let Some(handle) = &slot.handle {
            return Ok(handle.clone());
        }
        let extension = slot.extension;
        let opened = MutexGuard::unlocked(&mut slot, || self.store.disk.open(&self.path_with(extension)));
        if slot.retired || slot.extension != extension { Err(LogError::Replaced) } else { Ok(opened?) }
    }

    pub fn read_at(self: &Arc<Self>, buffer: &mut [u8], position: u64, wait: Wait) -> LogResult<()> {
        self.with_path(self.handle(wait)?.read_at(buffer, position, wait))
    }

    pub fn write_at(self: &Arc<Self>, head: &[u8], tail: &[u8], position: u64, wait: Wait) -> LogResult<()> {
        self.change(wait, |handle| handle.write_at(head, tail, position))
    }

    pub fn truncate(self: &Arc<Self>, size: u64) -> LogResult<()> {
        self.change(Wait::Allowed, |handle| handle.truncate(size))
    }

    /// Like [`Self::truncate`], for bytes that nobody reads or writes. Readers of the rest do not wait for the disk.
    pub fn truncate_unused_tail(self: &Arc<Self>, size: u64) -> LogResult<()> {
        let truncated = self.with_path(self.handle(Wait::Allowed)?.truncate(size));
        truncated.and(self.assume_dirty())
    }

    pub fn modified_ms(&self) -> LogResult<i64> {
        let slot = self.state.lock();
        if slot.retired {
            Err(LogError::Replaced)
        } else {
            Ok(self.store.disk.modified_ms(&self.path_with(slot.extension))?)
        }
    }

    pub fn set_modified_ms(self: &Arc<Self>, time_ms: i64) -> LogResult<()> {
        self.change(Wait::Allowed, |handle| handle.set_modified_ms(time_ms))
    }

    /// Marks the file as dirty, so that the next sync includes it. An earlier process, or the file's
    /// creation, may have left changes that are not on disk.
    pub fn assume_dirty(self: &Arc<Self>) -> LogResult<()> {
        self.change(Wait::Allowed, |_| Ok(()))
    }

    /// Creates the file, or empties it if it exists. The file is not kept open.
    pub fn create(&self) -> LogResult<()> {
        Ok(self.store.disk.create(&self.path()).map(drop)?)
    }

    /// Creates the file, and keeps it open.
    pub fn create_and_open(self: &Arc<Self>) -> LogResult<()> {
        self.store.make_room();
        let handle = self.store.disk.create(&self.path())?;
        if self.state.lock().handle.replace(handle).is_none() {
            self.store.open.lock().push_back(Arc::downgrade(self));
        }
        Ok(())
    }

    /// Writes through a handle of its own, after creating the file if `is_new`. This closes no other file,
    /// and does not mark this one as dirty, so only a bulk sync makes the write durable.
    pub fn write_for_bulk_sync(&self, bytes: &[u8], position: u64, is_new: bool) -> LogResult<()> {
        let path = self.path();
        let handle = if is_new { self.store.disk.create(&path) } else { self.store.disk.open(&path) }?;
        if bytes.is_empty() { Ok(()) } else { Ok(handle.write_at(bytes, &[], position).at(&path)?) }
    }

    /// How many changes have been made to the file.
    pub fn change_count(&self) -> u64 {
        self.state.lock().writes
    }

    fn is_dirty(&self) -> bool {
        let slot = self.state.lock();
        slot.writes != slot.synced_writes
    }

    /// Notes that a bulk sync has covered the first `changes` changes. Returns `false` if the file's data is
    /// lost all the same, which [`Self::sync`] then reports.
    pub fn mark_synced_in_bulk(&self, changes: u64) -> bool {
        let failed = self.sync_failed.lock();
        let handle = self.state.lock().handle.clone();
        if *failed || handle.is_some_and(|handle| self.is_lost(&*handle)) {
            return false;
        }
        let mut slot = self.state.lock();
        slot.synced_writes = slot.synced_writes.max(changes);
        true
    }

    /// Whether someone has removed the file. An fsync succeeds even then, but no later start would find the data.
    fn is_lost(&self, handle: &dyn DiskFile) -> bool {
        handle.is_removed() && !self.state.lock().retired
    }

    /// Syncs the file to disk if it is dirty. After one failure this always fails, because the kernel may
    /// have dropped the dirty pages, and a retry would report a false success.
    pub fn sync(&self) -> LogResult<()> {
        let mut failed = self.sync_failed.lock();
        if *failed {
            return Err(LogError::Offline);
        }
        let slot = self.state.lock();
        let Some(handle) = slot.handle.clone().filter(|_| slot.writes != slot.synced_writes) else {
            return Ok(());
        };
        let writes = slot.writes;
        drop(slot);
        let removed = || io::Error::new(io::ErrorKind::NotFound, "it was removed while the node ran");
        let synced =
            handle.sync().and_then(|()| if self.is_lost(&*handle) { Err(removed()) } else { Ok(()) });
        self.with_path(synced).inspect_err(|_| *failed = true)?;
        self.state.lock().synced_writes = writes;
        Ok(())
    }

    /// Renames the file to have another extension.
    pub fn rename(&self, extension: &'static str) -> LogResult<()> {
        let mut slot = self.state.lock();
        self.store.disk.rename(&self.path_with(slot.extension), &self.path_with(extension))?;
        slot.extension = extension;
        Ok(())
    }

    /// Forbids opening the file again, because its path is about to name another file or none. A handle that
    /// is already open stays usable.
    pub fn retire(&self) {
        self.state.lock().retired = true;
    }

    /// Runs `change` on the open file, and marks the file as dirty.
    fn change(
        self: &Arc<Self>,
        wait: Wait,
        change: impl FnOnce(&dyn DiskFile) -> io::Result<()>,
    ) -> LogResult<()> {
        self.with_handle(wait, |slot, handle| {
            slot.writes += 1;
            change(&**handle).or_else(|error| Ok(Err(error).at(&self.path_with(slot.extension))?))
        })
    }

    fn with_handle<T>(
        self: &Arc<Self>,
        wait: Wait,
        work: impl FnOnce(&mut FileState, &Arc<dyn DiskFile>) -> LogResult<T>,
    ) -> LogResult<T> {
        let mut slot = self.state.lock();
        let handle = loop {
            match &slot.handle {
                Some(handle) => break handle.clone(),
                None if wait == Wait::Never => return Err(LogError::WouldBlock),
                None if slot.retired => return Err(LogError::Replaced),
                None => {}
            }
            // Release the lock while opening the file, because async workers take it and must not wait for
            // the disk.
            let extension = slot.extension;
            let opened = MutexGuard::unlocked(&mut slot, || {
                self.store.make_room();
                self.store.disk.open(&self.path_with(extension))
            });
            if slot.handle.is_none() && !slot.retired && slot.extension == extension {
                slot.handle = Some(opened?);
                self.store.open.lock().push_back(Arc::downgrade(self));
            }
        };
        slot.used = true;
        work(&mut slot, &handle)
    }

    /// Syncs and closes the file, unless it has been used since the last call. Returns whether it is closed.
    fn close_if_idle(&self) -> bool {
        if std::mem::take(&mut self.state.lock().used) {
            return false;
        }
        if self.is_dirty() && self.store.bulk_sync.get().is_some() {
            let changes = self.change_count();
            if self.store.sync_open_files_in_bulk() {
                self.mark_synced_in_bulk(changes);
            }
        }
        // After a failed fsync the file stays dirty and open. Its log sees the failure at its own next sync,
        // and goes offline then.
        if let Err(LogError::Disk(error)) = self.sync() {
            tracing::error!("cannot sync {error}");
        }
        let mut slot = self.state.lock();
        let clean = slot.writes == slot.synced_writes;
        if clean {
            slot.handle = None;
        }
        clean
    }
}

impl FileSource for LazyFile {
    fn open(self: Arc<Self>, wait: Wait) -> io::Result<Arc<dyn DiskFile>> {
        self.handle(if wait == Wait::Never { wait } else { Wait::AllowedUncached }).map_err(|error| {
            match error {
                LogError::WouldBlock => io::ErrorKind::WouldBlock.into(),
                error => io::Error::other(error),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::OsDisk;

    #[test]
    fn a_read_in_passing_closes_no_other_file() {
        let dir = tempfile::tempdir().unwrap();
        let store = LogStore::new(Arc::new(OsDisk), 1, crate::platform::Limit::unlimited());
        let [cold, busy] = ["cold", "busy"].map(|name| {
            let file = store.file(dir.path().into(), Offset(0), name);
            file.create().and_then(|()| file.write_at(name.as_bytes(), &[], 0, Wait::Allowed)).unwrap();
            file
        });
        let mut read = [0; 4];
        cold.read_at(&mut read, 0, Wait::AllowedUncached).unwrap();
        assert_eq!(&read, b"cold");
        assert_eq!([&cold, &busy].map(|file| file.handle(Wait::Never).is_ok()), [false, true]);
        cold.retire();
        assert!(matches!(cold.handle(Wait::AllowedUncached), Err(LogError::Replaced)));
    }
}
