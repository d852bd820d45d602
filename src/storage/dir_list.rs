//! Which further log directories a node has, and whether each is there, is its own, and is up to date.
//!
//! The node's own directory has the file `ottla-log-dirs`, a [`DirList`]. Each further one has `ottla-log-dir`, a
//! [`Marker`], and a clean shutdown marker. Both files are `version i16 = 1, CRC-32C u32`, and then their fields. A node
//! with a single directory has neither.
//!
//! A listed directory that is missing or empty is not made anew, because its disk may only be unmounted. The operator
//! gives it up by removing it from `log.dirs`, or by putting a file named `replaced` into the new one.

use std::path::{Path, PathBuf};

use super::data_dir::{DataDirError, VERSION_FILE};
use super::identity::{self, read_clean_shutdown_marker, write_clean_shutdown_marker};
use crate::config::LOG_DIR_MARKER;
use crate::platform::{Disk, DiskResult, IdGenerator};
use crate::protocol::{Wire, message, wire};
use crate::types::{ClusterLevel, Id, TopicPartition};

pub(super) const LIST_FILE: &str = "ottla-log-dirs";
const REPLACED_FILE: &str = "replaced";
const VERSION: i16 = 1;

message! {
    /// A node's further directories.
    #[derive(Default)]
    pub struct DirList {
        /// Random, and the same in all of the node's directories.
        set_id: Id,
        /// Rises with each start.
        run: u64,
        /// Each directory's id and path.
        dirs: Vec<(Id, String)>,
        /// Whether a directory has been given up or was outdated, and some replicas that it may have lost have not
        /// been begun again.
        pub has_lost_replicas: bool,
    }

    #[derive(Copy)]
    struct Marker {
        set_id: Id,
        id: Id,
        /// The last start that found this directory.
        run: u64,
    }
}

/// What a start has found at the path of a further directory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DirCondition {
    New,
    Current,
    /// It was absent at the last start, or has been put back from a copy. Its replicas may lack records.
    Outdated,
    /// It cannot be used, for this reason. It may hold replicas.
    Absent(String),
}

/// The directories that a start has found. Nothing has been written yet.
#[derive(Debug)]
pub struct DirSurvey {
    own: PathBuf,
    /// `None` for a node that has only ever had one directory.
    list: Option<DirList>,
    /// Each further directory, with its id.
    pub dirs: Vec<(PathBuf, Id, DirCondition)>,
    /// Whether a listed directory is gone for good.
    has_given_up: bool,
    /// The broker epoch of the node's last clean shutdown.
    clean_shutdown: Option<i64>,
}

impl DirSurvey {
    /// Looks at the node's `own` directory and at the `others`, whose paths must be absolute.
    pub fn take(disk: &dyn Disk, own: &Path, others: &[PathBuf]) -> Result<Self, DataDirError> {
        if disk.size(&own.join(LOG_DIR_MARKER)).is_ok() {
            return Err(DataDirError::NotOwn(own.into()));
        }
        // The directory cannot be used at all then, and opening it says why.
        let list = if disk.list(own).is_ok() { DirList::read(disk, own)? } else { None };
        let known = list.clone().unwrap_or_default();
        let clean_shutdown = read_clean_shutdown_marker(disk, own).ok().flatten();
        let mut ids = IdGenerator::from_os();
        let mut dirs: Vec<(PathBuf, Id, DirCondition)> = Vec::new();
        for path in others {
            let listed = known.dirs.iter().find(|(_, listed)| Path::new(listed) == path).map(|(id, _)| *id);
            let has = |file: &str| disk.size(&path.join(file)).is_ok();
            let (id, condition) = match (read_sealed::<Marker>(disk, &path.join(LOG_DIR_MARKER)), listed) {
                (Ok(Some(marker)), _) if marker.set_id != known.set_id => {
                    return Err(DataDirError::OfAnotherNode(path.clone()));
                }
                (Ok(Some(marker)), _) => {
                    let is_current = marker.run == known.run
                        && read_clean_shutdown_marker(disk, path).is_ok_and(|it| it == clean_shutdown);
                    (marker.id, if is_current { DirCondition::Current } else { DirCondition::Outdated })
                }
                (Ok(None), _) if has(identity::FILE) && has(VERSION_FILE) => {
                    return Err(DataDirError::OfAnotherNode(path.clone()));
                }
                (Ok(None), _) if has(identity::FILE) => return Err(DataDirError::Kafka(path.clone())),
                (Ok(None), Some(id)) if !has(REPLACED_FILE) => {
                    (id, DirCondition::Absent("it is missing or empty".into()))
                }
                (Ok(None), _) if holds_replicas(disk, path) => {
                    return Err(DataDirError::OfAnotherNode(path.clone()));
                }
                (Ok(None), _) => (ids.next_id(), DirCondition::New),
                (Err(DataDirError::Disk(error)), Some(id)) => (id, DirCondition::Absent(error.to_string())),
                (Err(_), Some(id)) => (id, DirCondition::Absent(format!("its {LOG_DIR_MARKER} is damaged"))),
                (Err(error), None) => return Err(error),
            };
            dirs.push((path.clone(), id, condition));
        }
        let mut has_given_up = false;
        for (position, (path, id, _)) in dirs.iter().enumerate() {
            if let Some((first, ..)) = dirs[..position].iter().find(|(_, other, _)| other == id) {
                return Err(DataDirError::Overlapping(first.clone(), path.clone()));
            }
        }
        // It may be the mistyped or unmounted new path of a directory that seems to be gone.
        let unconfirmed = dirs
            .iter()
            .find(|(path, _, it)| *it == DirCondition::New && disk.size(&path.join(REPLACED_FILE)).is_err());
        for (id, path) in known.dirs.iter().filter(|(id, _)| dirs.iter().all(|(_, found, _)| found != id)) {
            let path = Path::new(path);
            match read_sealed::<Marker>(disk, &path.join(LOG_DIR_MARKER)) {
                Ok(Some(marker)) if marker.id == *id && holds_replicas(disk, path) => {
                    return Err(DataDirError::Dropped(path.into()));
                }
                Ok(Some(marker)) if marker.id == *id => {}
                _ if let Some((new, ..)) = unconfirmed => {
                    return Err(DataDirError::Swapped(path.into(), new.clone()));
                }
                _ => {
                    tracing::warn!(
                        "the log directory {} is given up, with the replicas that it held",
                        path.display()
                    );
                    has_given_up = true;
                }
            }
        }
        Ok(Self { own: own.into(), list, dirs, has_given_up, clean_shutdown })
    }

    /// Durably records this start in every directory, each of which must exist by now unless it is absent. A directory
    /// that takes no write becomes absent. Returns the new list, or `None` for a node with only ever one directory.
    pub fn record(&mut self, disk: &dyn Disk) -> DiskResult<Option<DirList>> {
        let mut list = match self.list.take() {
            Some(list) => list,
            None if self.dirs.is_empty() => return Ok(None),
            None => {
                let list = DirList { set_id: IdGenerator::from_os().next_id(), ..DirList::default() };
                list.write(disk, &self.own).map(|()| list)?
            }
        };
        list.run += 1;
        list.has_lost_replicas |=
            self.has_given_up || self.dirs.iter().any(|(.., it)| *it == DirCondition::Outdated);
        list.dirs =
            self.dirs.iter().map(|(path, id, _)| (*id, path.to_string_lossy().into_owned())).collect();
        for (path, id, condition) in
            self.dirs.iter_mut().filter(|(.., it)| !matches!(it, DirCondition::Absent(_)))
        {
            if let Some(broker_epoch) = self.clean_shutdown.filter(|_| *condition == DirCondition::New) {
                write_clean_shutdown_marker(disk, path, broker_epoch)?;
            }
            let marker = Marker { set_id: list.set_id, id: *id, run: list.run };
            let written = write_sealed(disk, &path.join(LOG_DIR_MARKER), &marker)
                .and_then(|()| finish_directory(disk, path));
            match written {
                Err(error) if *condition == DirCondition::New => return Err(error),
                // A full disk must start, so that it can be emptied. It counts as outdated at the next start.
                Err(error) if crate::platform::is_out_of_space(&error.source) => {}
                Err(error) => *condition = DirCondition::Absent(error.to_string()),
                Ok(()) => {}
            }
        }
        list.write(disk, &self.own).map(|()| Some(list))
    }
}

/// Gives a further directory its format, which keeps the first release from starting on it.
fn finish_directory(disk: &dyn Disk, path: &Path) -> DiskResult<()> {
    let format = format!("{}\n", ClusterLevel::LOG_DIRS);
    if disk.read(&path.join(VERSION_FILE))?.as_deref() != Some(format.as_bytes()) {
        disk.replace(&path.join(VERSION_FILE), format.as_bytes())?;
    }
    disk.remove(&path.join(REPLACED_FILE))
}

impl DirList {
    /// The list in the node's `own` directory, if it has one.
    pub fn read(disk: &dyn Disk, own: &Path) -> Result<Option<Self>, DataDirError> {
        read_sealed(disk, &own.join(LIST_FILE))
    }

    pub fn write(&self, disk: &dyn Disk, own: &Path) -> DiskResult<()> {
        write_sealed(disk, &own.join(LIST_FILE), self)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.dirs.iter().map(|(_, path)| Path::new(path))
    }

    /// Makes `others`, which an import is filling, the further directories of the node in `own`. They count as
    /// shut down cleanly in `broker_epoch`.
    pub fn create(disk: &dyn Disk, own: &Path, others: &[PathBuf], broker_epoch: i64) -> DiskResult<()> {
        let mut ids = IdGenerator::from_os();
        let mut list = Self { set_id: ids.next_id(), ..Self::default() };
        for path in others {
            let marker = Marker { set_id: list.set_id, id: ids.next_id(), run: list.run };
            write_sealed(disk, &path.join(LOG_DIR_MARKER), &marker)?;
            write_clean_shutdown_marker(disk, path, broker_epoch)?;
            list.dirs.push((marker.id, path.to_string_lossy().into_owned()));
        }
        if others.is_empty() { Ok(()) } else { list.write(disk, own) }
    }
}

fn holds_replicas(disk: &dyn Disk, path: &Path) -> bool {
    disk.list(path).is_ok_and(|names| names.iter().any(|name| TopicPartition::from_dir_name(name).is_some()))
}

fn read_sealed<T: Wire>(disk: &dyn Disk, path: &Path) -> Result<Option<T>, DataDirError> {
    let unseal = |bytes: Vec<u8>| match wire::read_checksum_header(&bytes) {
        Ok((VERSION, body)) => T::from_wire(body.rest()).ok(),
        _ => None,
    };
    disk.read(path)?
        .map(|bytes| unseal(bytes).ok_or_else(|| DataDirError::Unreadable(path.into())))
        .transpose()
}

fn write_sealed(disk: &dyn Disk, path: &Path, value: &impl Wire) -> DiskResult<()> {
    disk.replace(path, &wire::add_checksum_header(VERSION, &value.to_wire()))
}
