//! The root of the data directory: its lock file and its format version.
//!
//! `ottla.version` holds the format's number, which is the highest cluster level that the node has seen. It
//! is the first file that ottla writes, so a directory that has `meta.properties` without it is Kafka's.
//! During an import or a restore it holds the word `importing` or `restoring` in place of the number. A
//! directory that this release must not use is refused before anything in it changes.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::dir_list::LIST_FILE;
use super::identity;
use crate::config::LOG_DIR_MARKER;
use crate::platform::{Disk, DiskError, OsDisk, WithPath};
use crate::types::{ClusterLevel, NodeId, TopicPartition};

pub(super) const VERSION_FILE: &str = "ottla.version";
const IMPORTING: &str = "importing";
const RESTORING: &str = "restoring";
const LOCK_FILE: &str = ".lock";
/// The files that an import or a restore writes beside the partitions' directories.
const FILLED_FILES: [&str; 8] = [
    VERSION_FILE,
    identity::FILE,
    "ottla-import",
    "ottla-metadata.log",
    "ottla-clean-stop",
    "ottla-stamp",
    LOG_DIR_MARKER,
    LIST_FILE,
];

/// Why a data directory cannot be used. Each message tells the operator what to do.
#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("cannot use {0}; check that it can be written, or choose another directory with --data-dir")]
    Disk(#[from] DiskError),
    #[error(
        "{} is in use by another process; stop that one, or choose another directory with --data-dir",
        .0.display()
    )]
    Locked(PathBuf),
    #[error(
        "{} has format {found}, and this release reads up to {}; run a newer ottla",
        path.display(),
        ClusterLevel::NEWEST
    )]
    Newer { path: PathBuf, found: u32 },
    #[error(
        "{} was written by Apache Kafka and is left as it is; choose an empty directory with --data-dir, \
         into which `ottla import` can copy it",
        .0.display()
    )]
    Kafka(PathBuf),
    #[error("{} holds an import that did not finish; run `ottla import` again", .0.display())]
    HalfImported(PathBuf),
    #[error("{} holds a restore that did not finish; run `ottla restore` again", .0.display())]
    HalfRestored(PathBuf),
    #[error("{} is not empty; choose an empty directory with --data-dir", .0.display())]
    NotEmpty(PathBuf),
    #[error(
        "{} is not from the unfinished import or restore in that directory, which must be cleared; move it \
         elsewhere, or choose an empty directory with --data-dir",
        .0.display()
    )]
    Foreign(PathBuf),
    #[error("{} holds no data of ottla's; name a node's directory with --data-dir", .0.display())]
    Absent(PathBuf),
    #[error("{} cannot be read; restore it from a backup", .0.display())]
    Unreadable(PathBuf),
    #[error(
        "{} belongs to node {found}; set node.id={found}, or choose another directory with --data-dir",
        path.display()
    )]
    OtherNode { path: PathBuf, found: NodeId },
    #[error(
        "{} was removed, renamed or unmounted while the node ran; put it back, or in a cluster start with \
         an empty one",
        .0.display()
    )]
    Gone(PathBuf),
    #[error(
        "{} is one of a node's several directories, and not its own; name all of them in log.dirs",
        .0.display()
    )]
    NotOwn(PathBuf),
    #[error(
        "{} is another node's, or this node's own directory has been lost or is not mounted; mount that, or remove \
         this one from log.dirs, or empty it",
        .0.display()
    )]
    OfAnotherNode(PathBuf),
    #[error(
        "{} and {} are the same directory, copies of one, or one inside the other; correct log.dirs",
        .0.display(),
        .1.display()
    )]
    Overlapping(PathBuf, PathBuf),
    #[error(
        "{} holds replicas, and is no longer in log.dirs; put it back and move them with kafka-reassign-partitions, \
         or to give them up, remove or rename the directory",
        .0.display()
    )]
    Dropped(PathBuf),
    #[error(
        "{} is gone from log.dirs, and {} is new and empty; check that path and its mount, or if it is a new disk in \
         place of a lost one, create an empty file named `replaced` there",
        .0.display(),
        .1.display()
    )]
    Swapped(PathBuf, PathBuf),
}

/// A data directory that this process has to itself until the value is dropped.
#[derive(Debug)]
pub struct DataDir {
    pub path: PathBuf,
    _lock: File,
    /// The device and the inode that `path` led to when it was locked.
    locked_inode: (u64, u64),
    /// The file without which the directory has been emptied.
    identity_file: &'static str,
}

impl DataDir {
    /// Locks the data directory at `path`. A new one is created and given its format version.
    pub fn open(path: &Path) -> Result<Self, DataDirError> {
        create_durably(path)?;
        let path = fs::canonicalize(path).at(path)?;
        let is_new = check_format(&path)?;
        if is_new && let Some(kafkas) = kafka_directory_in(&path) {
            return Err(DataDirError::Kafka(kafkas));
        }
        let dir = Self::lock(path)?;
        if is_new {
            dir.write_format(ClusterLevel::FIRST)?;
        }
        Ok(dir)
    }

    /// Locks one of a node's further directories, and creates it if it is missing.
    pub fn open_further(path: &Path) -> Result<Self, DataDirError> {
        create_durably(path)?;
        Ok(Self { identity_file: LOG_DIR_MARKER, ..Self::lock(fs::canonicalize(path).at(path)?)? })
    }

    /// Fails if two of `paths` are the same directory, or if one lies inside another. They need not exist.
    pub fn check_apart(paths: &[PathBuf]) -> Result<(), DataDirError> {
        let resolve = |path: &PathBuf| {
            let path = std::path::absolute(path).unwrap_or_default();
            let existing = path
                .ancestors()
                .find_map(|it| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?)));
            existing.unwrap_or(path)
        };
        let resolved: Vec<_> = paths.iter().map(resolve).collect();
        for (position, path) in resolved.iter().enumerate() {
            if let Some(other) =
                resolved[..position].iter().position(|it| it.starts_with(path) || path.starts_with(it))
            {
                return Err(DataDirError::Overlapping(paths[other].clone(), paths[position].clone()));
            }
        }
        Ok(())
    }

    /// Like [`Self::open`], but fails unless the directory already holds a node's data.
    pub fn open_existing(path: &Path) -> Result<Self, DataDirError> {
        if check_format(path)? { Err(DataDirError::Absent(path.into())) } else { Self::lock(path.into()) }
    }

    /// Checks that the directory is missing, is empty or holds an unfinished import. Returns how many bytes
    /// clearing it would free.
    pub fn room_for_import(path: &Path) -> Result<u64, DataDirError> {
        let names = leftovers_of(IMPORTING, path)?;
        let files = names.iter().filter_map(|name| fs::read_dir(path.join(name)).ok()).flatten().flatten();
        Ok(files.filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum())
    }

    /// Locks the directory for an import, and clears what an unfinished import left. No node can start on the
    /// directory until [`DataDir::finish_import`].
    pub fn begin_import(path: &Path) -> Result<Self, DataDirError> {
        Self::begin_filling(IMPORTING, path)
    }

    /// As [`Self::begin_import`], for a restore from a backup.
    pub fn begin_restore(path: &Path) -> Result<Self, DataDirError> {
        Self::begin_filling(RESTORING, path)
    }

    /// `activity` is what `ottla.version` holds until the directory is complete.
    fn begin_filling(activity: &str, path: &Path) -> Result<Self, DataDirError> {
        // Check before locking too, so that a directory that is refused does not get a lock file.
        leftovers_of(activity, path)?;
        create_durably(path)?;
        let dir = Self::lock(path.into())?;
        leftovers_of(activity, path)?;
        dir.write_format(activity)?;
        for left in contents(path)?.iter().filter(|name| *name != VERSION_FILE).map(|name| path.join(name)) {
            if left.is_dir() { OsDisk.remove_dir_all(&left) } else { OsDisk.remove(&left) }?;
        }
        Ok(dir)
    }

    /// Durably marks the import or the restore as complete. Everything that it wrote must be synced.
    pub fn finish_import(&self) -> Result<(), DataDirError> {
        self.write_format(ClusterLevel::FIRST)
    }

    /// As [`Self::finish_import`], for a further directory. The node's own must have been finished, and the node's
    /// start does this if it is left undone.
    pub fn finish_further_import(&self) -> Result<(), DataDirError> {
        self.write_format(ClusterLevel::LOG_DIRS)
    }

    /// Fails if the directory is no longer at its path, or has been emptied. Open files can still be written
    /// and synced then, but no later start would find them.
    pub fn check_present(&self) -> Result<(), DataDirError> {
        let is_present = device_and_inode(&self.path).and_then(|place| {
            Ok(place == self.locked_inode && self.path.join(self.identity_file).try_exists()?)
        });
        match is_present {
            Ok(false) => Err(DataDirError::Gone(self.path.clone())),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(DataDirError::Gone(self.path.clone())),
            // Ignore any other disk error here, because the next write will report it.
            Ok(true) | Err(_) => Ok(()),
        }
    }

    fn write_format(&self, format: impl std::fmt::Display) -> Result<(), DataDirError> {
        Ok(OsDisk.replace(&self.path.join(VERSION_FILE), format!("{format}\n").as_bytes())?)
    }

    fn lock(path: PathBuf) -> Result<Self, DataDirError> {
        let lock_path = path.join(LOCK_FILE);
        let lock =
            File::options().write(true).create(true).truncate(false).open(&lock_path).at(&lock_path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(DataDirError::Locked(path)),
            locked => locked.map_err(Into::into).at(&lock_path)?,
        }
        Ok(Self {
            locked_inode: device_and_inode(&path).at(&path)?,
            path,
            _lock: lock,
            identity_file: identity::FILE,
        })
    }
}

fn device_and_inode(path: &Path) -> io::Result<(u64, u64)> {
    fs::metadata(path).map(|metadata| (metadata.dev(), metadata.ino()))
}

/// The names in the directory, without those that an otherwise empty data directory may have.
fn contents(path: &Path) -> Result<Vec<String>, DiskError> {
    let mut names = OsDisk.list(path)?;
    names.retain(|name| ![LOCK_FILE, "lost+found", &format!("{VERSION_FILE}.tmp")].contains(&&**name));
    Ok(names)
}

/// The names in a directory that is missing, is empty or holds an unfinished `activity`. Others are refused.
fn leftovers_of(activity: &str, path: &Path) -> Result<Vec<String>, DataDirError> {
    let names = if path.exists() { contents(path)? } else { Vec::new() };
    let format = OsDisk.read(&path.join(VERSION_FILE)).ok().flatten().unwrap_or_default();
    if !names.is_empty() && format.trim_ascii() != activity.as_bytes() {
        return Err(DataDirError::NotEmpty(path.into()));
    }
    match names.iter().find(|name| !is_leftover(path, name)) {
        Some(foreign) => Err(DataDirError::Foreign(path.join(foreign))),
        None => Ok(names),
    }
}

/// Whether an import or a restore can have written the entry `name` of the directory `root`.
fn is_leftover(root: &Path, name: &str) -> bool {
    let Ok(entries) = fs::read_dir(root.join(name)) else {
        return FILLED_FILES.contains(&name.trim_end_matches(".tmp"));
    };
    TopicPartition::from_dir_name(name).is_some() && entries.flatten().all(|entry| !entry.path().is_dir())
}

/// Debezium's image keeps Kafka's data in a directory of the volume that is named after the node id. Starting
/// beside that data would look as if it had been lost.
fn kafka_directory_in(root: &Path) -> Option<PathBuf> {
    let numbered = OsDisk.list(root).ok()?.into_iter().filter(|name| name.parse::<u32>().is_ok());
    numbered
        .map(|name| root.join(name))
        .find(|path| matches!(check_format(path), Err(DataDirError::Kafka(_))))
}

/// Creates the directory and any missing parents, and syncs the name of each.
fn create_durably(path: &Path) -> Result<(), DiskError> {
    let path = std::path::absolute(path).at(path)?;
    let Some(parent) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    create_durably(parent)?;
    OsDisk.create_dir(&path)?;
    OsDisk.sync_dir(parent)
}

/// Fails unless this release may use the directory. Returns whether the directory is new, and has no format
/// version yet.
fn check_format(path: &Path) -> Result<bool, DataDirError> {
    let file = path.join(VERSION_FILE);
    let text = OsDisk.read(&file)?.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    match text.as_deref().map(str::parse) {
        _ if text.as_deref() == Some(IMPORTING) => Err(DataDirError::HalfImported(path.to_owned())),
        _ if text.as_deref() == Some(RESTORING) => Err(DataDirError::HalfRestored(path.to_owned())),
        None if path.join(identity::FILE).exists() => Err(DataDirError::Kafka(path.to_owned())),
        None => Ok(true),
        Some(Ok(found @ 1..)) if found <= ClusterLevel::NEWEST.0 as u32 => Ok(false),
        Some(Ok(found @ 1..)) => Err(DataDirError::Newer { path: path.to_owned(), found }),
        Some(_) => Err(DataDirError::Unreadable(file)),
    }
}

#[test]
fn a_repeated_restore_clears_only_what_a_restore_writes() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    drop(DataDir::begin_restore(root).unwrap());
    fs::create_dir(root.join("orders-0")).unwrap();
    fs::write(root.join("orders-0/00000000000000000000.log"), "records").unwrap();
    for foreign in ["notes.txt", "photos/cat.png", "backup-1/partitions/segment.log"] {
        let path = root.join(foreign);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "precious").unwrap();
        let top = root.join(foreign.split('/').next().unwrap());
        assert!(matches!(DataDir::begin_restore(root), Err(DataDirError::Foreign(named)) if named == top));
        assert!(path.exists() && root.join("orders-0").exists());
        if top.is_dir() { fs::remove_dir_all(top) } else { fs::remove_file(top) }.unwrap();
    }
    drop(DataDir::begin_restore(root).unwrap());
    assert_eq!(contents(root).unwrap(), [VERSION_FILE]);
}
