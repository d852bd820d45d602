//! A layer over a simulated disk that can make it run out of space.
//!
//! Only creating and writing the files of partitions can fail. Syncs, renames and removals go on, and so do
//! the files in the root of the data directory. On a real node the ballast file provides the space for those.
//! The metadata log also waits for space by blocking its thread, which would stop the whole simulation.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::log_dirs::LOG_DIRS;
use crate::platform::{Disk, DiskFile, DiskResult, FileSystem, SimDisk, Wait, WithPath};

/// The free space of one machine. It outlives the machine's processes, and is unlimited at first.
#[derive(Debug, Clone, Default)]
pub struct SpaceLimit(Arc<Mutex<WriteBudget>>);

#[derive(Debug, Default)]
struct WriteBudget {
    /// `None` if there is no limit.
    writes_left: Option<u64>,
    refused_writes: usize,
}

impl SpaceLimit {
    /// Returns `disk` with this limit applied.
    pub fn apply_to(&self, disk: SimDisk) -> Arc<dyn Disk> {
        Arc::new(LimitedDisk { disk, limit: self.clone() })
    }

    /// Lets `writes` more writes succeed, so that the space can run out in the middle of an operation.
    pub fn fill_after(&self, writes: u64) {
        self.0.lock().writes_left = Some(writes);
    }

    pub fn free_space(&self) {
        self.0.lock().writes_left = None;
    }

    /// How many writes have failed for lack of space.
    pub fn refused_writes(&self) -> usize {
        self.0.lock().refused_writes
    }

    fn admit_write(&self) -> io::Result<()> {
        let mut budget = self.0.lock();
        if budget.writes_left == Some(0) {
            budget.refused_writes += 1;
            return Err(ErrorKind::StorageFull.into());
        }
        budget.writes_left = budget.writes_left.map(|left| left - 1);
        Ok(())
    }
}

#[derive(Debug)]
struct LimitedDisk {
    disk: SimDisk,
    limit: SpaceLimit,
}

#[derive(Debug)]
struct LimitedFile {
    file: Arc<dyn DiskFile>,
    limit: SpaceLimit,
}

fn is_partition_file(path: &Path) -> bool {
    LOG_DIRS.iter().all(|dir| path.parent() != Some(Path::new(dir)))
}

impl LimitedDisk {
    fn limit_file(&self, path: &Path, file: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        if !is_partition_file(path) {
            return file;
        }
        Arc::new(LimitedFile { file, limit: self.limit.clone() })
    }
}

impl Disk for LimitedDisk {
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(self.limit_file(path, self.disk.open(path)?))
    }

    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        if is_partition_file(path) {
            self.limit.admit_write().at(path)?;
        }
        Ok(self.limit_file(path, self.disk.create(path)?))
    }

    fn list(&self, dir: &Path) -> DiskResult<Vec<String>> {
        self.disk.list(dir)
    }

    fn size(&self, path: &Path) -> DiskResult<u64> {
        self.disk.size(path)
    }

    fn modified_ms(&self, path: &Path) -> DiskResult<i64> {
        self.disk.modified_ms(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        self.disk.remove(path)
    }

    fn create_dir(&self, dir: &Path) -> DiskResult<()> {
        self.disk.create_dir(dir)
    }

    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()> {
        self.disk.remove_dir_all(dir)
    }

    fn sync_dir(&self, dir: &Path) -> DiskResult<()> {
        self.disk.sync_dir(dir)
    }

    fn file_system(&self, dir: &Path) -> Option<Arc<dyn FileSystem>> {
        self.disk.file_system(dir)
    }
}

impl DiskFile for LimitedFile {
    fn read_at(&self, buffer: &mut [u8], position: u64, wait: Wait) -> io::Result<()> {
        self.file.read_at(buffer, position, wait)
    }

    fn write_at(&self, head: &[u8], tail: &[u8], position: u64) -> io::Result<()> {
        self.limit.admit_write()?;
        self.file.write_at(head, tail, position)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn set_modified_ms(&self, time_ms: i64) -> io::Result<()> {
        self.file.set_modified_ms(time_ms)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn start_write_back(&self, range: Range<u64>) {
        self.file.start_write_back(range);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.descriptor()
    }
}
