//! An in-memory disk for tests, which can fail at a chosen operation and can lose power.
//!
//! It behaves as badly as POSIX allows. After a power cut, each unsynced write may be intact, missing, or
//! torn: any of its sectors may survive, with zeros or junk in the gaps. Each unsynced change to a directory
//! survives or is lost independently of the others.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Disk, DiskFile, DiskResult, FileSystem, Wait, WithPath};

/// Far smaller than a real sector, so that small batches tear too.
const SECTOR: usize = 32;

/// A handle to a simulated disk. Clones share the same disk.
#[derive(Debug, Clone)]
pub struct SimDisk(Arc<Mutex<DiskState>>);

#[derive(Debug, Default)]
struct DiskState {
    /// Every file and directory ever created. Index 0 is the root directory.
    inodes: Vec<Inode>,
    /// How many changes and syncs have been made.
    operations: u64,
    /// The operation count from which every change and sync fails.
    fails_at: Option<u64>,
    /// How many syncs of a file, of a directory or of everything have been asked for.
    syncs: u64,
    bytes_read: u64,
    open_files: usize,
}

/// A file or a directory: what a reader sees (`live`), what is durable (`synced`), and the changes that lead
/// from the durable content to the live content (`unsynced`).
#[derive(Debug, Default, Clone)]
struct Inode {
    live: InodeContent,
    synced: InodeContent,
    unsynced: Vec<DiskChange>,
    /// The disk has no clock, so only `set_modified_ms` changes this time.
    modified_ms: i64,
    /// Whether the file is absent from the page cache. One blocking read brings the whole file back in.
    is_cold: bool,
}

/// A file's bytes, or a directory's entries with the index of each entry's inode.
#[derive(Debug, Default, Clone)]
struct InodeContent {
    bytes: Vec<u8>,
    names: BTreeMap<String, usize>,
}

#[derive(Debug, Clone)]
enum DiskChange {
    Write { position: usize, bytes: Vec<u8> },
    Resize(usize),
    DirEntry { remove: Option<String>, add: Option<(String, usize)> },
}

impl Inode {
    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.synced.apply(&change));
    }
}

impl InodeContent {
    fn apply(&mut self, change: &DiskChange) {
        match change {
            DiskChange::Write { position, bytes } => {
                let end = position + bytes.len();
                self.bytes.resize(self.bytes.len().max(end), 0);
                self.bytes[*position..end].copy_from_slice(bytes);
            }
            DiskChange::Resize(size) => self.bytes.resize(*size, 0),
            DiskChange::DirEntry { remove, add } => {
                if let Some(name) = remove {
                    self.names.remove(name);
                }
                self.names.extend(add.clone());
            }
        }
    }

    /// Applies a write of which some sectors are lost or, beyond the end of the file, replaced by junk.
    fn apply_torn(&mut self, position: usize, bytes: &[u8], rng: &mut fastrand::Rng) {
        for (index, sector) in bytes.chunks(SECTOR).enumerate() {
            let position = position + index * SECTOR;
            let bytes = match rng.u8(..8) {
                0 => continue,
                1 if position >= self.bytes.len() => sector.iter().map(|_| rng.u8(..)).collect(),
                _ => sector.to_vec(),
            };
            self.apply(&DiskChange::Write { position, bytes });
        }
    }
}

impl SimDisk {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(DiskState { inodes: vec![Inode::default()], ..DiskState::default() })))
    }

    /// Lets `operations` more changes and syncs succeed, and fails everything after them.
    pub fn fail_after(&self, operations: u64) {
        let mut state = self.0.lock();
        state.fails_at = Some(state.operations + operations);
    }

    /// Whether the operations that [`Self::fail_after`] allowed are used up.
    pub fn has_failed(&self) -> bool {
        let state = self.0.lock();
        state.fails_at.is_some_and(|limit| state.operations >= limit)
    }

    /// Cancels [`Self::fail_after`].
    pub fn stop_failing(&self) {
        self.0.lock().fails_at = None;
    }

    /// Makes every change so far durable, as the kernel does in time.
    pub fn sync_all(&self) {
        let mut state = self.0.lock();
        state.inodes.iter_mut().for_each(Inode::sync);
    }

    /// Evicts every file from the page cache, so that a read with [`Wait::Never`] fails with `WouldBlock`.
    pub fn drop_caches(&self) {
        self.0.lock().inodes.iter_mut().for_each(|node| node.is_cold = true);
    }

    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    pub fn syncs(&self) -> u64 {
        self.0.lock().syncs
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    pub fn open_files(&self) -> usize {
        self.0.lock().open_files
    }

    /// Returns a copy of the disk as the next process finds it after this process is killed. Unsynced changes
    /// are kept, because the page cache outlives a process.
    pub fn after_kill(&self) -> Self {
        Self(Arc::new(Mutex::new(DiskState { inodes: self.0.lock().inodes.clone(), ..DiskState::default() })))
    }

    /// Returns a copy of the disk as it is found after a power cut. `seed` decides which unsynced changes
    /// survive, and seed 0 drops them all.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let disk = self.after_kill();
        for node in &mut disk.0.lock().inodes {
            for change in std::mem::take(&mut node.unsynced) {
                match (&change, if seed == 0 { 0 } else { rng.u8(..4) }) {
                    (_, 0) => {}
                    (DiskChange::Write { position, bytes }, 1) => {
                        node.synced.apply_torn(*position, bytes, &mut rng)
                    }
                    _ => node.synced.apply(&change),
                }
            }
            node.live = node.synced.clone();
        }
        disk
    }

    /// Counts one change or sync and returns the locked state, or fails if the disk has been set to fail.
    fn begin_operation(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.0.lock();
        if state.fails_at.is_some_and(|limit| state.operations >= limit) {
            return Err(io::Error::other("the simulated disk has failed"));
        }
        state.operations += 1;
        Ok(state)
    }

    fn handle(&self, state: &mut DiskState, inode: usize) -> Arc<dyn DiskFile> {
        state.open_files += 1;
        Arc::new(SimFile { disk: self.clone(), inode })
    }
}

impl DiskState {
    fn find(&self, path: &Path) -> DiskResult<usize> {
        let mut names = path.iter().filter(|name| *name != "/");
        let found = names.try_fold(0, |node, name| self.inodes[node].live.names.get(name.to_str()?).copied());
        found.ok_or(ErrorKind::NotFound.into()).at(path)
    }

    fn change(&mut self, node: usize, change: DiskChange) {
        self.inodes[node].live.apply(&change);
        self.inodes[node].unsynced.push(change);
    }

    fn sync(&mut self, node: usize) {
        self.syncs += 1;
        self.inodes[node].sync();
    }

    fn add(&mut self, path: &Path) -> DiskResult<usize> {
        let (dir, name) = split(path);
        let dir = self.find(&dir)?;
        let node = self.inodes.len();
        self.inodes.push(Inode::default());
        self.change(dir, DiskChange::DirEntry { remove: None, add: Some((name, node)) });
        Ok(node)
    }
}

fn split(path: &Path) -> (PathBuf, String) {
    (path.parent().unwrap().to_owned(), path.file_name().unwrap().to_str().unwrap().to_owned())
}

impl Disk for SimDisk {
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        let mut state = self.0.lock();
        let node = state.find(path)?;
        Ok(self.handle(&mut state, node))
    }

    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        let mut state = self.begin_operation().at(path)?;
        let node = match state.find(path) {
            Ok(node) => {
                state.change(node, DiskChange::Resize(0));
                node
            }
            Err(_) => state.add(path)?,
        };
        Ok(self.handle(&mut state, node))
    }

    fn list(&self, dir: &Path) -> DiskResult<Vec<String>> {
        let state = self.0.lock();
        Ok(state.inodes[state.find(dir)?].live.names.keys().cloned().collect())
    }

    fn size(&self, path: &Path) -> DiskResult<u64> {
        let state = self.0.lock();
        Ok(state.inodes[state.find(path)?].live.bytes.len() as u64)
    }

    fn modified_ms(&self, path: &Path) -> DiskResult<i64> {
        let state = self.0.lock();
        Ok(state.inodes[state.find(path)?].modified_ms)
    }

    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()> {
        let mut state = self.begin_operation().at(from)?;
        let (dir, old) = split(from);
        let (new_dir, new) = split(to);
        assert_eq!(dir, new_dir, "renames stay within a directory");
        let dir = state.find(&dir)?;
        let node = state.find(from)?;
        state.change(dir, DiskChange::DirEntry { remove: Some(old), add: Some((new, node)) });
        Ok(())
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        let mut state = self.begin_operation().at(path)?;
        let (dir, name) = split(path);
        let dir = state.find(&dir)?;
        state.change(dir, DiskChange::DirEntry { remove: Some(name), add: None });
        Ok(())
    }

    fn create_dir(&self, dir: &Path) -> DiskResult<()> {
        let mut state = self.begin_operation().at(dir)?;
        state.find(dir).or_else(|_| state.add(dir)).map(drop)
    }

    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()> {
        self.remove(dir)
    }

    fn sync_dir(&self, dir: &Path) -> DiskResult<()> {
        let mut state = self.begin_operation().at(dir)?;
        let node = state.find(dir)?;
        state.sync(node);
        Ok(())
    }

    fn file_system(&self, _dir: &Path) -> Option<Arc<dyn FileSystem>> {
        Some(Arc::new(self.clone()))
    }
}

impl FileSystem for SimDisk {
    fn sync(&self) -> io::Result<()> {
        drop(self.begin_operation()?);
        self.0.lock().syncs += 1;
        self.sync_all();
        Ok(())
    }

    fn contains(&self, _dir: &Path) -> bool {
        true
    }
}

#[derive(Debug)]
struct SimFile {
    disk: SimDisk,
    inode: usize,
}

impl DiskFile for SimFile {
    fn read_at(&self, buffer: &mut [u8], position: u64, wait: Wait) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        if state.inodes[self.inode].is_cold && wait == Wait::Never {
            return Err(ErrorKind::WouldBlock.into());
        }
        state.inodes[self.inode].is_cold = false;
        state.bytes_read += buffer.len() as u64;
        let range = position as usize..position as usize + buffer.len();
        buffer
            .copy_from_slice(state.inodes[self.inode].live.bytes.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, head: &[u8], tail: &[u8], position: u64) -> io::Result<()> {
        let change = DiskChange::Write { position: position as usize, bytes: [head, tail].concat() };
        self.disk.begin_operation().map(|mut state| state.change(self.inode, change))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk
            .begin_operation()
            .map(|mut state| state.change(self.inode, DiskChange::Resize(size as usize)))
    }

    fn set_modified_ms(&self, time_ms: i64) -> io::Result<()> {
        self.disk.begin_operation().map(|mut state| state.inodes[self.inode].modified_ms = time_ms)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.begin_operation().map(|mut state| state.sync(self.inode))
    }

    fn start_write_back(&self, _range: Range<u64>) {}

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.disk.0.lock().open_files -= 1;
    }
}
