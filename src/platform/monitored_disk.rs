//! The disk that a node really uses: the operating system's, with two additions.
//!
//! A change that runs out of space draws on the [ballast](super::disk_space) and is tried again. Every write and
//! every sync is [counted](super::disk_activity), so that a disk which hangs is noticed.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use super::{Disk, DiskError, DiskFile, DiskResult, DiskSpace, FileSystem, OsDisk, Wait};

impl DiskSpace {
    /// Returns the disk whose changes this monitors.
    pub fn disk(self: &Arc<Self>) -> Arc<dyn Disk> {
        Arc::new(Monitored { space: self.clone(), inner: OsDisk })
    }
}

/// Wraps the disk, its file system or one of its files.
#[derive(Debug)]
struct Monitored<T> {
    space: Arc<DiskSpace>,
    inner: T,
}

impl Monitored<OsDisk> {
    fn retry_with_ballast<T>(&self, change: impl Fn() -> DiskResult<T>) -> DiskResult<T> {
        self.space.retry_with_ballast(|error: &DiskError| &error.source, change)
    }
}

impl Disk for Monitored<OsDisk> {
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(Arc::new(Monitored { space: self.space.clone(), inner: self.inner.open(path)? }))
    }

    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(Arc::new(Monitored {
            space: self.space.clone(),
            inner: self.retry_with_ballast(|| self.inner.create(path))?,
        }))
    }

    fn create_private(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(Arc::new(Monitored {
            space: self.space.clone(),
            inner: self.retry_with_ballast(|| self.inner.create_private(path))?,
        }))
    }

    fn list(&self, dir: &Path) -> DiskResult<Vec<String>> {
        self.inner.list(dir)
    }

    fn size(&self, path: &Path) -> DiskResult<u64> {
        self.inner.size(path)
    }

    fn modified_ms(&self, path: &Path) -> DiskResult<i64> {
        self.inner.modified_ms(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()> {
        self.retry_with_ballast(|| self.inner.rename(from, to))
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        self.retry_with_ballast(|| self.inner.remove(path))
    }

    fn create_dir(&self, dir: &Path) -> DiskResult<()> {
        self.retry_with_ballast(|| self.inner.create_dir(dir))
    }

    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()> {
        self.retry_with_ballast(|| self.inner.remove_dir_all(dir))
    }

    fn sync_dir(&self, dir: &Path) -> DiskResult<()> {
        let _running = self.space.activity.syncs.begin();
        self.inner.sync_dir(dir)
    }

    fn file_system(&self, dir: &Path) -> Option<Arc<dyn FileSystem>> {
        Some(Arc::new(Monitored { space: self.space.clone(), inner: self.inner.file_system(dir)? }))
    }
}

impl FileSystem for Monitored<Arc<dyn FileSystem>> {
    fn sync(&self) -> io::Result<()> {
        let _running = self.space.activity.syncs.begin();
        self.inner.sync()
    }

    fn contains(&self, dir: &Path) -> bool {
        self.inner.contains(dir)
    }
}

impl DiskFile for Monitored<Arc<dyn DiskFile>> {
    fn read_at(&self, buffer: &mut [u8], position: u64, wait: Wait) -> io::Result<()> {
        self.inner.read_at(buffer, position, wait)
    }

    fn write_at(&self, head: &[u8], tail: &[u8], position: u64) -> io::Result<()> {
        self.space.retry_with_ballast(|error| error, || self.inner.write_at(head, tail, position))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let _running = self.space.activity.writes.begin();
        self.inner.truncate(size)
    }

    fn set_modified_ms(&self, time_ms: i64) -> io::Result<()> {
        self.inner.set_modified_ms(time_ms)
    }

    fn sync(&self) -> io::Result<()> {
        let _running = self.space.activity.syncs.begin();
        self.inner.sync()
    }

    fn start_write_back(&self, range: Range<u64>) {
        self.inner.start_write_back(range);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inner.descriptor()
    }

    fn is_removed(&self) -> bool {
        self.inner.is_removed()
    }
}
