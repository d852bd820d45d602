//! The free space of the data directory's file system.
//!
//! Records are refused while less than a reserve is free, which leaves room for commits, deletions and a restart.
//! Another program can take that room too. So some is held in a file, the ballast, and given up as writes need it.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::{Disk, DiskError, DiskFile, DiskResult, OsDisk, Wait, sys};

pub const SETTING: &str = "log.disk.reserve.bytes";
const BALLAST_FILE: &str = "ballast";
const BALLAST_BYTES: Range<u64> = 4 << 20..32 << 20;
const BALLAST_PIECE_BYTES: u64 = 256 << 10;
/// Others write too, so a measurement is believed for this long.
const MEASURE_MS: u64 = 100;

#[derive(Debug)]
pub struct Space {
    root: PathBuf,
    reserve: u64,
    /// What was free above the reserve at the last measurement, less what has been admitted since.
    headroom: AtomicI64,
    /// The size of what was refused first. There must be room for it before anything is admitted again.
    wanted: AtomicI64,
    is_full: AtomicBool,
    started: Instant,
    measure_at_ms: AtomicU64,
    resizing: Mutex<()>,
}

impl Space {
    pub fn new(root: &Path, reserve: Option<u64>) -> Arc<Self> {
        let total = sys::disk_space(root).map_or(0, |(total, _)| total);
        let (headroom, wanted, is_full, measure_at_ms, resizing) = Default::default();
        let reserve = reserve.unwrap_or((total / 20).clamp(8 << 20, 1 << 30));
        Arc::new(Self {
            root: root.into(),
            reserve,
            headroom,
            wanted,
            is_full,
            started: Instant::now(),
            measure_at_ms,
            resizing,
        })
    }

    /// A file system that cannot tell counts as endless, and its writes show when it is full.
    fn available(&self) -> u64 {
        sys::disk_space(&self.root)
            .ok()
            .filter(|(total, _)| *total > 0)
            .map_or(u64::MAX >> 2, |(_, available)| available)
    }

    /// Whether `bytes` of records may be written. If so, they are counted.
    pub fn admits(&self, bytes: usize) -> bool {
        let bytes = bytes as i64;
        if self.is_full() {
            return false;
        }
        if self.headroom.fetch_sub(bytes, Relaxed) >= bytes {
            return true;
        }
        self.wanted.store(bytes, Relaxed);
        !self.measure() && self.headroom.fetch_sub(bytes, Relaxed) >= bytes
    }

    pub fn is_full(&self) -> bool {
        let (now_ms, due_ms) = (self.started.elapsed().as_millis() as u64, self.measure_at_ms.load(Relaxed));
        let is_due = now_ms >= due_ms
            && self.measure_at_ms.compare_exchange(due_ms, now_ms + MEASURE_MS, Relaxed, Relaxed).is_ok();
        if is_due { self.measure() } else { self.is_full.load(Relaxed) }
    }

    /// Compaction may use half the reserve, since it can free more than it takes.
    pub fn is_too_full_to_compact(&self) -> bool {
        self.is_full() && self.headroom.load(Relaxed) < -(self.reserve as i64 / 2)
    }

    fn measure(&self) -> bool {
        let available = self.available();
        let headroom = (available as i64).saturating_sub(self.reserve as i64);
        let is_full = headroom < self.wanted.load(Relaxed);
        self.headroom.store(headroom, Relaxed);
        if !is_full {
            self.wanted.store(0, Relaxed);
        }
        match (self.is_full.swap(is_full, Relaxed), is_full) {
            (false, true) => tracing::warn!(
                "records are refused until space returns: {available} bytes are free, and {SETTING} is {}",
                self.reserve
            ),
            (true, false) => tracing::info!("there is disk space again, and records are accepted"),
            _ => {}
        }
        is_full
    }

    /// Makes the ballast whole, if there is room for it beside the reserve.
    pub fn take_on_ballast(&self) {
        let (_resizing, path) = (self.resizing.lock(), self.root.join(BALLAST_FILE));
        let size = (self.reserve / 8).clamp(BALLAST_BYTES.start, BALLAST_BYTES.end);
        let missing = size.saturating_sub(OsDisk.size(&path).unwrap_or(0));
        if missing > 0 && self.available() > self.reserve.saturating_add(missing) {
            let file = File::options().write(true).create(true).truncate(false).open(&path);
            let allocate =
                |file| Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, size)?);
            if let Err(error) = file.and_then(allocate) {
                tracing::debug!("cannot allocate {}: {error}", path.display());
            }
        }
    }

    /// Returns whether there was any left.
    fn drop_ballast(&self) -> bool {
        let _resizing = self.resizing.lock();
        let shrink = |file: File| {
            let size = file.metadata()?.len();
            file.set_len(size.saturating_sub(BALLAST_PIECE_BYTES)).map(|()| size > 0)
        };
        let was_left =
            File::options().write(true).open(self.root.join(BALLAST_FILE)).and_then(shrink).unwrap_or(false);
        self.measure();
        was_left
    }

    /// Repeats a change that found no space, for as long as the ballast lasts. A sync is never repeated.
    fn insist<T, E>(&self, cause: fn(&E) -> &io::Error, change: impl Fn() -> Result<T, E>) -> Result<T, E> {
        loop {
            match change() {
                Err(error) if is_out_of_space(cause(&error)) && self.drop_ballast() => {}
                changed => return changed,
            }
        }
    }

    pub fn disk(self: &Arc<Self>) -> Arc<dyn Disk> {
        Arc::new(Ballasted(self.clone(), OsDisk))
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// The disk, or one of its files.
#[derive(Debug)]
struct Ballasted<T>(Arc<Space>, T);

impl Ballasted<OsDisk> {
    fn insist<T>(&self, change: impl Fn() -> DiskResult<T>) -> DiskResult<T> {
        self.0.insist(|error: &DiskError| &error.source, change)
    }
}

impl Disk for Ballasted<OsDisk> {
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(Arc::new(Ballasted(self.0.clone(), self.1.open(path)?)))
    }

    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(Arc::new(Ballasted(self.0.clone(), self.insist(|| self.1.create(path))?)))
    }

    fn create_private(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(Arc::new(Ballasted(self.0.clone(), self.insist(|| self.1.create_private(path))?)))
    }

    fn list(&self, dir: &Path) -> DiskResult<Vec<String>> {
        self.1.list(dir)
    }

    fn size(&self, path: &Path) -> DiskResult<u64> {
        self.1.size(path)
    }

    fn modified_ms(&self, path: &Path) -> DiskResult<i64> {
        self.1.modified_ms(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()> {
        self.insist(|| self.1.rename(from, to))
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        self.insist(|| self.1.remove(path))
    }

    fn create_dir(&self, dir: &Path) -> DiskResult<()> {
        self.insist(|| self.1.create_dir(dir))
    }

    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()> {
        self.insist(|| self.1.remove_dir_all(dir))
    }

    fn sync_dir(&self, dir: &Path) -> DiskResult<()> {
        self.1.sync_dir(dir)
    }
}

impl DiskFile for Ballasted<Arc<dyn DiskFile>> {
    fn read_at(&self, buffer: &mut [u8], position: u64, wait: Wait) -> io::Result<()> {
        self.1.read_at(buffer, position, wait)
    }

    fn write_at(&self, head: &[u8], tail: &[u8], position: u64) -> io::Result<()> {
        self.0.insist(|error| error, || self.1.write_at(head, tail, position))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.1.truncate(size)
    }

    fn set_modified_ms(&self, time_ms: i64) -> io::Result<()> {
        self.1.set_modified_ms(time_ms)
    }

    fn sync(&self) -> io::Result<()> {
        self.1.sync()
    }

    fn start_write_back(&self, range: Range<u64>) {
        self.1.start_write_back(range);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.1.descriptor()
    }

    fn is_removed(&self) -> bool {
        self.1.is_removed()
    }
}
