//! Tracks the free space of the data directory's file system, and keeps the node from filling it.
//!
//! Produced records are refused while less than `log.disk.reserve.bytes` is free. The reserve leaves room for
//! offset commits, deletions and a restart. Another program could still use up the reserve, so the node also
//! keeps a preallocated file, the ballast, and shrinks it whenever a write fails for lack of space.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::{Disk, DiskActivity, DiskFile, OsDisk, sys};

pub const SETTING: &str = "log.disk.reserve.bytes";
const BALLAST_FILE: &str = "ballast";
const PROBE_FILE: &str = "disk-probe";
/// The smallest and the largest default size of the ballast. Within these bounds it is an eighth of the reserve.
const BALLAST_BYTES: Range<u64> = 4 << 20..32 << 20;
/// How much of the ballast is released after each write that fails for lack of space.
const BALLAST_PIECE_BYTES: u64 = 256 << 10;
/// How long a measurement of the free space is trusted. It expires because other programs write too.
const MEASURE_MS: u64 = 100;

/// The free-space accounting of one data directory.
#[derive(Debug)]
pub struct DiskSpace {
    root: PathBuf,
    reserve: u64,
    ballast_bytes: u64,
    /// The bytes that were free above the reserve at the last measurement, less those admitted since. May be
    /// negative.
    headroom: AtomicI64,
    /// The size of the first append that did not fit. The disk counts as full until there is room for that
    /// append, so that smaller appends are not admitted ahead of it.
    first_refused_bytes: AtomicI64,
    is_full: AtomicBool,
    started: Instant,
    /// When the next measurement is due, in milliseconds since `started`.
    measure_at_ms: AtomicU64,
    /// Held while the ballast file grows or shrinks.
    resizing: Mutex<()>,
    /// The writes and syncs that go through [`Self::disk`].
    pub activity: Arc<DiskActivity>,
}

impl DiskSpace {
    /// Without a configured `reserve`, 5% of the file system is reserved, but at least 8 MiB and at most 1
    /// GiB.
    pub fn new(root: &Path, reserve: Option<u64>, ballast_bytes: Option<u64>) -> Arc<Self> {
        let total = sys::disk_space(root).map_or(0, |(total, _)| total);
        let reserve = reserve.unwrap_or((total / 20).clamp(8 << 20, 1 << 30));
        Arc::new(Self {
            root: root.into(),
            reserve,
            ballast_bytes: ballast_bytes
                .unwrap_or((reserve / 8).clamp(BALLAST_BYTES.start, BALLAST_BYTES.end)),
            headroom: AtomicI64::new(0),
            first_refused_bytes: AtomicI64::new(0),
            is_full: AtomicBool::new(false),
            started: Instant::now(),
            measure_at_ms: AtomicU64::new(0),
            resizing: Mutex::new(()),
            activity: Arc::default(),
        })
    }

    /// Returns the free bytes. A file system that does not report its size counts as unlimited, so only a
    /// failing write shows that it is full.
    fn available(&self) -> u64 {
        sys::disk_space(&self.root)
            .ok()
            .filter(|(total, _)| *total > 0)
            .map_or(u64::MAX >> 2, |(_, available)| available)
    }

    /// Whether `bytes` of records may be appended. Admitted bytes are subtracted from the headroom.
    pub fn admits(&self, bytes: usize) -> bool {
        let bytes = bytes as i64;
        if self.is_full() {
            return false;
        }
        if self.headroom.fetch_sub(bytes, Relaxed) >= bytes {
            return true;
        }
        self.first_refused_bytes.store(bytes, Relaxed);
        !self.measure() && self.headroom.fetch_sub(bytes, Relaxed) >= bytes
    }

    /// Whether records are being refused. Measures the free space again if the last measurement has expired.
    pub fn is_full(&self) -> bool {
        let now_ms = self.started.elapsed().as_millis() as u64;
        let due_ms = self.measure_at_ms.load(Relaxed);
        let is_due = now_ms >= due_ms
            && self.measure_at_ms.compare_exchange(due_ms, now_ms + MEASURE_MS, Relaxed, Relaxed).is_ok();
        if is_due { self.measure() } else { self.is_full.load(Relaxed) }
    }

    /// Whether less than twice the reserve is free.
    pub fn is_nearly_full(&self) -> bool {
        self.is_full() || !self.had_headroom(self.reserve)
    }

    /// What [`Self::is_full`] last found.
    pub fn was_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Whether at least `bytes` are free above the reserve, going by the last measurement.
    pub fn had_headroom(&self, bytes: u64) -> bool {
        self.headroom.load(Relaxed) >= bytes as i64
    }

    /// The size of the file system, unless it does not report one.
    pub fn total_bytes(&self) -> Option<u64> {
        sys::disk_space(&self.root).ok().map(|(total, _)| total).filter(|total| *total > 0)
    }

    /// Whether less than half of the reserve is free. Compaction may use the first half, because it can free
    /// more space than it takes.
    pub fn is_too_full_to_compact(&self) -> bool {
        self.is_full() && self.headroom.load(Relaxed) < -(self.reserve as i64 / 2)
    }

    /// Measures the free space, resets the headroom, and returns whether the disk counts as full.
    fn measure(&self) -> bool {
        let available = self.available();
        let headroom = (available as i64).saturating_sub(self.reserve as i64);
        let is_full = headroom < self.first_refused_bytes.load(Relaxed);
        self.headroom.store(headroom, Relaxed);
        if !is_full {
            self.first_refused_bytes.store(0, Relaxed);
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

    /// Grows the ballast to its full size, if that leaves the reserve free.
    pub fn refill_ballast(&self) {
        let _resizing = self.resizing.lock();
        let path = self.root.join(BALLAST_FILE);
        let size = self.ballast_bytes;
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

    /// Releases one piece of the ballast. Returns false if there was nothing left to release.
    fn shrink_ballast(&self) -> bool {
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

    /// Runs `change`, and repeats it after each out-of-space error for as long as ballast can be released.
    /// Never pass a sync: a failed sync must not be retried.
    pub(super) fn retry_with_ballast<T, E>(
        &self,
        cause: fn(&E) -> &io::Error,
        change: impl Fn() -> Result<T, E>,
    ) -> Result<T, E> {
        let _running = self.activity.writes.begin();
        loop {
            match change() {
                Err(error) if is_out_of_space(cause(&error)) && self.shrink_ballast() => {}
                changed => return changed,
            }
        }
    }

    /// Writes and syncs a small file, to see whether the disk responds. An error is a response too. The file
    /// is unlinked first, so that it does not outlast the call.
    pub async fn probe(self: Arc<Self>) {
        let write_and_sync = move || {
            let path = self.root.join(PROBE_FILE);
            let file = File::create(&path)?;
            std::fs::remove_file(&path)?;
            DiskFile::write_at(&file, &[0], &[], 0)?;
            file.sync_data()
        };
        let _: io::Result<()> = super::blocking(write_and_sync).await;
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}
