//! What a backup needs of a file system, beyond what a broker's logs need.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use crate::platform::{Disk, DiskFile, DiskResult, OsDisk, WithPath};

/// Who may use a backup at the same time: one writer, or any number of readers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// The file system that holds a backup. The defaults suit a simulated disk.
pub trait Medium: Disk {
    /// Opens a file that may be on a read-only file system.
    fn open_to_read(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        self.open(path)
    }

    /// Creates a directory that only its owner may enter. Succeeds if the directory exists.
    fn create_private_dir(&self, path: &Path) -> DiskResult<()> {
        self.create_dir(path)
    }

    /// Locks the file at `path` until the result is dropped. Fails with `WouldBlock` if another process has a
    /// lock that conflicts.
    fn lock(&self, _path: &Path, _access: Access) -> DiskResult<Option<File>> {
        Ok(None)
    }

    /// Whether this is a store, which has no directories to create, and in which each write waits for the network.
    fn is_remote(&self) -> bool {
        false
    }

    /// Syncs every file and directory of the file system that holds `path`. Returns false if it cannot.
    fn sync_file_system(&self, _path: &Path) -> DiskResult<bool> {
        Ok(false)
    }
}

impl Medium for OsDisk {
    fn open_to_read(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        Ok(Arc::new(File::open(path).at(path)?))
    }

    fn create_private_dir(&self, path: &Path) -> DiskResult<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
    }

    fn lock(&self, path: &Path, access: Access) -> DiskResult<Option<File>> {
        let opened = match access {
            Access::Read => File::open(path),
            Access::Write => File::options().write(true).create(true).truncate(false).mode(0o600).open(path),
        };
        let file = match opened {
            // A backup that was copied elsewhere may lack the file. No run has written to that copy.
            Err(error) if access == Access::Read && error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.at(path)?,
        };
        let locked: Result<(), TryLockError> =
            if access == Access::Read { file.try_lock_shared() } else { file.try_lock() };
        locked.map_err(std::io::Error::from).at(path)?;
        Ok(Some(file))
    }

    #[cfg(target_os = "linux")]
    fn sync_file_system(&self, path: &Path) -> DiskResult<bool> {
        let dir = File::open(path).at(path)?;
        rustix::fs::syncfs(&dir).map_err(std::io::Error::from).at(path)?;
        Ok(true)
    }
}

#[cfg(test)]
impl Medium for crate::platform::SimDisk {}
