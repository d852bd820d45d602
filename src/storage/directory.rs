//! The root of the data directory: its lock and its format version.
//!
//! `ottla.version` holds the format's number and is written first, so a `meta.properties` without it
//! is Kafka's. A directory that is not ours to use is refused before anything in it changes.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use super::identity;
use crate::platform::{Disk, DiskError, OsDisk, WithPath};
use crate::types::NodeId;

const FORMAT: u32 = 1;
const VERSION_FILE: &str = "ottla.version";
const LOCK_FILE: &str = ".lock";

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("cannot use {0}; check that it can be written, or choose another directory with --data-dir")]
    Disk(#[from] DiskError),
    #[error("{} is in use by another process; stop that one, or choose another directory with --data-dir", .0.display())]
    Locked(PathBuf),
    #[error("{} has format {found}, and this release reads up to {FORMAT}; run a newer ottla", path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("{} was written by Apache Kafka and is left as it is; choose an empty directory with --data-dir", .0.display())]
    Kafka(PathBuf),
    #[error("{} cannot be read; restore it from a backup", .0.display())]
    Unreadable(PathBuf),
    #[error("{} belongs to node {found}; set node.id={found}, or choose another directory with --data-dir", path.display())]
    OtherNode { path: PathBuf, found: NodeId },
}

/// A data directory that this process has to itself until the value is dropped.
#[derive(Debug)]
pub struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self, DataDirError> {
        create_durably(path)?;
        let path = fs::canonicalize(path).at(path)?;
        let is_new = check_format(&path)?;
        let lock_path = path.join(LOCK_FILE);
        let lock =
            File::options().write(true).create(true).truncate(false).open(&lock_path).at(&lock_path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(DataDirError::Locked(path)),
            locked => locked.map_err(Into::into).at(&lock_path)?,
        }
        if is_new {
            OsDisk.replace(&path.join(VERSION_FILE), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(Self { path, _lock: lock })
    }
}

fn create_durably(path: &Path) -> Result<(), DiskError> {
    let path = std::path::absolute(path).at(path)?;
    let Some(parent) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    create_durably(parent)?;
    OsDisk.create_dir(&path)?;
    OsDisk.sync_dir(parent)
}

/// Returns whether the directory has no format yet.
fn check_format(path: &Path) -> Result<bool, DataDirError> {
    let file = path.join(VERSION_FILE);
    match OsDisk.read(&file)?.map(|bytes| String::from_utf8_lossy(&bytes).trim().parse()) {
        None if path.join(identity::FILE).exists() => Err(DataDirError::Kafka(path.to_owned())),
        None => Ok(true),
        Some(Ok(FORMAT)) => Ok(false),
        Some(Ok(found)) if found > FORMAT => Err(DataDirError::Newer { path: path.to_owned(), found }),
        Some(_) => Err(DataDirError::Unreadable(file)),
    }
}
