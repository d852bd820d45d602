//! The file operations that storage is built from, as traits with a real and a simulated implementation.
//!
//! Nothing is certain to survive a power cut until it is synced to disk. [`DiskFile::sync`] makes a file's
//! bytes durable. [`Disk::sync_dir`] makes the creation, renaming or removal of a directory's entries
//! durable.

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::FileSystem;

/// A failed disk operation, with the file that it concerned.
#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct DiskError {
    pub path: PathBuf,
    pub source: io::Error,
}

impl DiskError {
    pub fn is_not_found(&self) -> bool {
        self.source.kind() == ErrorKind::NotFound
    }
}

pub type DiskResult<T> = Result<T, DiskError>;

/// Turns an I/O error into a [`DiskError`] that names the file.
pub trait WithPath<T> {
    fn at(self, path: &Path) -> DiskResult<T>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> DiskResult<T> {
        self.map_err(|source| DiskError { path: path.to_owned(), source })
    }
}

/// Whether the calling thread may block on the storage device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// For async workers. An operation that would block fails with `WouldBlock`, and the caller repeats it on
    /// a blocking thread.
    Never,
    /// For blocking threads.
    Allowed,
    /// Like `Allowed`, but a closed file is opened for this read only and does not enter the cache of open
    /// files. Entering the cache could evict another file, which must be synced first if it is dirty.
    AllowedUncached,
}

/// A file system. Every method may block.
pub trait Disk: Debug + Send + Sync {
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>>;
    /// Creates an empty file, or truncates the existing file of that name.
    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>>;
    /// Like [`Self::create`], but only the file's owner may read it.
    fn create_private(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        self.create(path)
    }
    /// Returns the names of a directory's entries, sorted.
    fn list(&self, dir: &Path) -> DiskResult<Vec<String>>;
    fn size(&self, path: &Path) -> DiskResult<u64>;
    fn modified_ms(&self, path: &Path) -> DiskResult<i64>;
    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()>;
    /// Removes a file. Succeeds if the file is already gone.
    fn remove(&self, path: &Path) -> DiskResult<()>;
    /// Creates a directory. Succeeds if the directory already exists.
    fn create_dir(&self, dir: &Path) -> DiskResult<()>;
    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()>;
    /// Makes all earlier creations, renames and removals of entries in `dir` durable.
    fn sync_dir(&self, dir: &Path) -> DiskResult<()>;
    /// The file system that holds `dir`, or `None` if it cannot be synced as a whole.
    fn file_system(&self, dir: &Path) -> Option<Arc<dyn FileSystem>>;

    /// Reads a whole file. Returns `None` if the file does not exist.
    fn read(&self, path: &Path) -> DiskResult<Option<Vec<u8>>> {
        let file = match self.open(path) {
            Err(error) if error.is_not_found() => return Ok(None),
            opened => opened?,
        };
        let mut bytes = vec![0; self.size(path)? as usize];
        file.read_at(&mut bytes, 0, Wait::Allowed).at(path)?;
        Ok(Some(bytes))
    }

    /// Creates a file and syncs its bytes. Its name is durable only after [`Self::sync_dir`].
    fn write(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        write_and_sync(&*self.create(path)?, bytes).at(path)
    }

    /// Creates a file with these bytes, and syncs nothing.
    fn write_unsynced(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        self.create(path)?.write_at(bytes, &[], 0).at(path)
    }

    /// Durably replaces a file. A crash leaves the old content or the new, never a mix.
    fn replace(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        replace(self, Self::create, path, bytes)
    }

    /// Like [`Self::replace`], but only the file's owner may read it. For files that hold secrets.
    fn replace_private(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        replace(self, Self::create_private, path, bytes)
    }
}

fn write_and_sync(file: &dyn DiskFile, bytes: &[u8]) -> io::Result<()> {
    file.write_at(bytes, &[], 0).and_then(|()| file.sync())
}

fn replace<D: Disk + ?Sized>(
    disk: &D,
    create: impl Fn(&D, &Path) -> DiskResult<Arc<dyn DiskFile>>,
    path: &Path,
    bytes: &[u8],
) -> DiskResult<()> {
    let temporary = path.with_added_extension("tmp");
    write_and_sync(&*create(disk, &temporary)?, bytes).at(&temporary)?;
    disk.rename(&temporary, path)?;
    disk.sync_dir(path.parent().expect("a file has a parent directory"))
}

/// An open file. Reads and writes name their position, so several threads can share one handle. The defaults
/// are those of a file that can only be read.
pub trait DiskFile: Debug + Send + Sync {
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], position: u64, wait: Wait) -> io::Result<()>;
    /// Writes `head` and then `tail` in one call.
    fn write_at(&self, _head: &[u8], _tail: &[u8], _position: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
    fn truncate(&self, _size: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
    fn set_modified_ms(&self, _time_ms: i64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
    /// Syncs the file's bytes to disk. The caller must not retry after a failure: Linux may drop the dirty
    /// pages and then report success.
    fn sync(&self) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
    /// Asks the kernel to start writing the dirty pages in `range`. This guarantees no durability.
    fn start_write_back(&self, _range: Range<u64>) {}
    /// The descriptor for `sendfile`, if this is a real file.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
    /// Whether the file has been unlinked while it was open.
    fn is_removed(&self) -> bool {
        false
    }
}

/// A file that is open only while it is needed.
pub trait FileSource: Debug + Send + Sync {
    /// Returns an open handle. Fails if the file has been closed and then replaced since this source was
    /// obtained. The caller must not hold the handle while it waits for a client.
    fn open(self: Arc<Self>, wait: Wait) -> io::Result<Arc<dyn DiskFile>>;
}

/// A range of bytes in a file. A slice holds no file handle, so a fetch response may contain any number of
/// slices without using up file descriptors.
#[derive(Debug, Clone)]
pub struct FileSlice {
    pub file: Arc<dyn FileSource>,
    pub position: u64,
    pub len: usize,
}

impl FileSlice {
    pub fn read_into(&self, buffer: &mut [u8], wait: Wait) -> io::Result<()> {
        self.file.clone().open(wait)?.read_at(buffer, self.position, wait)
    }

    pub fn to_vec(&self, wait: Wait) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.read_into(&mut bytes, wait)?;
        Ok(bytes)
    }
}
