//! A broker's log directories: which one holds each replica, and whether each works.
//!
//! Each directory has its own journal, its own gate for a full disk, and its share of the open files. The controller
//! knows nothing of them. A failed directory shows to it as offline replicas, like any other failed log.
//!
//! - [`discovery`] finds the replicas at a start, and [`placement`] chooses the directory of a new one.
//! - [`health`] notices that a directory has failed, or works again.
//! - [`moves`] moves replicas between directories.

mod discovery;
mod health;
mod moves;
mod placement;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

pub(super) use self::health::watch_log_dirs;
use self::moves::Moves;
use self::placement::Placements;
use super::journal_sync::JournalQueue;
use super::{DiskGate, Partition};
use crate::platform::{Disk, DiskSpace, Limit, sys};
use crate::storage::{self, DataDir, DirCondition, DirList, Log, LogError, LogResult, LogStore};

/// One directory, as the node has found it at its start.
#[derive(Debug, Clone)]
pub struct LogDirSetup {
    pub path: PathBuf,
    /// The position and the text of the entry in `log.dirs`. `None` for a node's own directory that is not listed there.
    pub listed_as: Option<(usize, PathBuf)>,
    pub disk: Arc<dyn Disk>,
    /// The disk's free space. Without it, no record is refused for lack of space.
    pub space: Option<Arc<DiskSpace>>,
    pub condition: DirCondition,
    /// `None` on a simulated disk, and for a directory that is absent.
    pub lock: Option<Arc<DataDir>>,
}

/// All of a node's directories at its start.
#[derive(Debug, Clone)]
pub struct LogDirsSetup {
    /// The node's own directory, and then the further ones.
    pub dirs: Vec<LogDirSetup>,
    pub list: Option<DirList>,
}

impl LogDirsSetup {
    /// A single directory, without a lock or a count of its free space.
    #[cfg(any(test, fuzzing))]
    pub fn single(disk: Arc<dyn Disk>, path: PathBuf) -> Self {
        let listed_as = Some((0, path.clone()));
        let own =
            LogDirSetup { path, listed_as, disk, space: None, condition: DirCondition::Current, lock: None };
        Self { dirs: vec![own], list: None }
    }

    /// Whether some replica may lack records that it had at the last clean shutdown.
    pub fn may_have_lost_records(&self) -> bool {
        self.list.as_ref().is_some_and(|list| list.has_lost_replicas)
    }
}

/// One of a running broker's directories.
#[derive(Debug)]
pub struct LogDir {
    pub path: PathBuf,
    pub listed_as: Option<(usize, PathBuf)>,
    pub gate: DiskGate,
    pub(super) store: Arc<LogStore>,
    pub(super) journal_queue: JournalQueue,
    lock: Option<Arc<DataDir>>,
    /// Whether it could not be used at the start. It then stays offline until the next.
    is_absent: AtomicBool,
    is_outdated: bool,
    /// Why it is offline, if it is.
    failure: Mutex<Option<String>>,
    /// Whether something other than a log has met an error here, so that the directory should be probed.
    is_suspect: AtomicBool,
}

/// A running broker's directories.
#[derive(Debug)]
pub struct LogDirs {
    /// The node's own directory is the first.
    all: Vec<Arc<LogDir>>,
    placements: Mutex<Placements>,
    moves: Moves,
}

impl LogDir {
    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    pub fn is_online(&self) -> bool {
        self.failure.lock().is_none()
    }

    /// The size of the file system and the space that is left on it, unless they cannot be read. It waits for the disk.
    pub fn total_and_usable_bytes(&self) -> Option<(u64, u64)> {
        self.gate.space().filter(|_| self.is_online()).and_then(|_| sys::disk_space(&self.path).ok())
    }

    /// Whether `path` is how DescribeLogDirs or `log.dirs` names this directory.
    pub fn is_named(&self, path: &Path) -> bool {
        self.listed_as.as_ref().is_some_and(|(_, listed)| {
            self.path.as_os_str() == path.as_os_str()
                || (listed.is_absolute() && listed.as_os_str() == path.as_os_str())
        })
    }

    fn is_absent(&self) -> bool {
        self.is_absent.load(Ordering::Relaxed)
    }

    fn set_absent(&self, why: String) {
        tracing::error!(
            "the log directory {} is offline, and so are its replicas, because {why}; mount or mend its disk, and \
             restart the node; if the disk has been replaced, first create an empty file named `replaced` there",
            self.path.display()
        );
        self.is_absent.store(true, Ordering::Relaxed);
        *self.failure.lock() = Some(why);
    }

    fn suspect(&self) {
        self.is_suspect.store(true, Ordering::Relaxed);
    }
}

impl LogDirs {
    /// Replays each directory's journal. Blocks on the disk. Fails only for the node's own directory.
    pub fn open(setup: LogDirsSetup, max_open_files: usize, producer_limit: &Limit) -> LogResult<Arc<Self>> {
        let max_open_files = max_open_files / setup.dirs.len();
        let mut all = Vec::<Arc<LogDir>>::new();
        for dir in setup.dirs {
            let store = LogStore::new(dir.disk, max_open_files, producer_limit.clone());
            dir.space.iter().for_each(|space| _ = store.space.set(space.clone()));
            let failure = match &dir.condition {
                DirCondition::Absent(why) => Some(why.clone()),
                _ if all.is_empty() => store.open_data_dir(&dir.path).map(|()| None)?,
                _ => store.open_data_dir(&dir.path).err().map(|error| error.to_string()),
            };
            all.push(Arc::new(LogDir {
                path: dir.path,
                listed_as: dir.listed_as,
                gate: DiskGate::new(dir.space),
                store,
                journal_queue: JournalQueue::default(),
                lock: dir.lock,
                is_absent: AtomicBool::new(false),
                is_outdated: dir.condition == DirCondition::Outdated,
                failure: Mutex::default(),
                is_suspect: AtomicBool::new(false),
            }));
            all.last().zip(failure).into_iter().for_each(|(dir, why)| dir.set_absent(why));
        }
        Ok(Arc::new(Self { all, placements: Placements::new(setup.list).into(), moves: Moves::default() }))
    }

    /// The node's own directory, and then the further ones.
    pub fn all(&self) -> &[Arc<LogDir>] {
        &self.all
    }

    /// The directories that were there at the start.
    pub(super) fn present(&self) -> impl Iterator<Item = &Arc<LogDir>> {
        self.all.iter().filter(|dir| !dir.is_absent())
    }

    /// Takes the result of a step of the start in `dir`. An error makes a further directory absent, and is passed on only
    /// for the node's own.
    pub(super) fn at_start<T>(&self, dir: &LogDir, result: LogResult<T>) -> LogResult<Option<T>> {
        if self.position_of(dir) == 0 {
            return result.map(Some);
        }
        Ok(result.map_err(|error| dir.set_absent(error.to_string())).ok())
    }

    /// The directory that `log` is in.
    pub(super) fn of(&self, log: &Log) -> &Arc<LogDir> {
        // A search can miss a log that moves meanwhile.
        self.all.iter().cycle().find(|dir| log.is_in(&dir.store)).expect("the search does not end")
    }

    /// The size and the free space of the disk with the smallest share free. It waits for the disks.
    pub fn fullest_disk(&self) -> Option<(u64, u64)> {
        let disks = self.all.iter().filter_map(|dir| dir.total_and_usable_bytes());
        disks.min_by_key(|(total, usable)| (u128::from(*usable) << 32) / u128::from(*total).max(1))
    }

    pub fn is_any_full(&self) -> bool {
        self.all.iter().any(|dir| dir.is_online() && dir.gate.is_full())
    }

    /// Calls `work` for each directory, with the logs of those `partitions` that are in it. Returns the failures that
    /// `work` reports, each with the partition's position in `partitions`.
    pub(super) fn for_logs_by_dir(
        &self,
        partitions: &[&Arc<Partition>],
        work: impl Fn(&LogStore, &[&Log]) -> Vec<(usize, LogError)>,
    ) -> Vec<(usize, LogError)> {
        let dirs: Vec<_> = partitions.iter().map(|partition| self.of(&partition.log)).collect();
        let mut failures = Vec::new();
        for dir in self.present() {
            let positions: Vec<_> =
                (0..partitions.len()).filter(|position| Arc::ptr_eq(dirs[*position], dir)).collect();
            let logs: Vec<_> = positions.iter().map(|position| &partitions[*position].log).collect();
            failures.extend(
                work(&dir.store, &logs).into_iter().map(|(failed, error)| (positions[failed], error)),
            );
        }
        failures
    }

    /// Records a clean shutdown in the further directories. One that lacks the record makes the next start count as
    /// one after a crash.
    pub fn write_clean_shutdown_markers(&self, broker_epoch: i64) {
        for dir in self.all[1..].iter().filter(|dir| dir.is_online()) {
            if let Err(error) =
                storage::write_clean_shutdown_marker(&*dir.store.disk, &dir.path, broker_epoch)
            {
                tracing::warn!("the next start will count as one after a crash: {error}");
            }
        }
    }
}

impl Partition {
    /// The directory that this replica is in.
    pub fn log_dir(&self) -> &Arc<LogDir> {
        self.context.log_dirs.of(&self.log)
    }
}
