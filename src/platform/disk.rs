//! The file operations that storage is built from, real or simulated.
//!
//! Nothing survives a power cut until it is synced: a file's bytes by [`DiskFile::sync`], and its
//! name, like every other change to a folder, by [`Disk::sync_dir`].

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A failed disk operation, with the file that it concerned.
#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct DiskError {
    pub path: PathBuf,
    pub source: io::Error,
}

pub type DiskResult<T> = Result<T, DiskError>;

pub trait WithPath<T> {
    fn at(self, path: &Path) -> DiskResult<T>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> DiskResult<T> {
        self.map_err(|source| DiskError { path: path.to_owned(), source })
    }
}

/// Whether the calling thread may wait for the device. An async worker may not: it gets
/// `WouldBlock`, and tries again on a thread that may.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Never,
    Allowed,
    /// As `Allowed`, for a read that is no reason to keep its file open. Closing another for it could take a sync.
    InPassing,
}

pub trait Disk: Debug + Send + Sync {
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>>;
    /// Makes an empty file, in place of any that has the name.
    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>>;
    /// The same, for a file that only its owner may read.
    fn create_private(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        self.create(path)
    }
    /// The names in a folder, sorted.
    fn list(&self, dir: &Path) -> DiskResult<Vec<String>>;
    fn size(&self, path: &Path) -> DiskResult<u64>;
    fn modified_ms(&self, path: &Path) -> DiskResult<i64>;
    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()>;
    /// Succeeds if the file is already gone.
    fn remove(&self, path: &Path) -> DiskResult<()>;
    /// Succeeds if the folder is already there.
    fn create_dir(&self, dir: &Path) -> DiskResult<()>;
    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()>;
    fn sync_dir(&self, dir: &Path) -> DiskResult<()>;

    /// The whole file, or `None` if there is none.
    fn read(&self, path: &Path) -> DiskResult<Option<Vec<u8>>> {
        let file = match self.open(path) {
            Err(error) if error.source.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut bytes = vec![0; self.size(path)? as usize];
        file.read_at(&mut bytes, 0, Wait::Allowed).at(path)?;
        Ok(Some(bytes))
    }

    /// Writes a file and syncs its bytes, but not its name.
    fn write(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        fill(&*self.create(path)?, bytes).at(path)
    }

    /// Durably replaces a file. A crash leaves the old content or the new, never a mix.
    fn replace(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        replace(self, Self::create, path, bytes)
    }

    /// The same, for a file that holds secrets.
    fn replace_private(&self, path: &Path, bytes: &[u8]) -> DiskResult<()> {
        replace(self, Self::create_private, path, bytes)
    }
}

fn fill(file: &dyn DiskFile, bytes: &[u8]) -> io::Result<()> {
    file.write_at(bytes, &[], 0).and_then(|()| file.sync())
}

fn replace<D: Disk + ?Sized>(
    disk: &D,
    create: impl Fn(&D, &Path) -> DiskResult<Arc<dyn DiskFile>>,
    path: &Path,
    bytes: &[u8],
) -> DiskResult<()> {
    let temporary = path.with_added_extension("tmp");
    fill(&*create(disk, &temporary)?, bytes).at(&temporary)?;
    disk.rename(&temporary, path)?;
    disk.sync_dir(path.parent().expect("a file has a folder"))
}

pub trait DiskFile: Debug + Send + Sync {
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, buffer: &mut [u8], position: u64, wait: Wait) -> io::Result<()>;
    /// Writes `head` and then `tail` in one call.
    fn write_at(&self, head: &[u8], tail: &[u8], position: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn set_modified_ms(&self, time_ms: i64) -> io::Result<()>;
    /// Must not be tried again after a failure: Linux may drop the pages and then report success.
    fn sync(&self) -> io::Result<()>;
    /// Asks for dirty pages to be written soon. Promises nothing.
    fn start_write_back(&self, range: Range<u64>);
    /// The descriptor for `sendfile`, if this is a real file.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
    /// Whether the file has no name any more.
    fn is_removed(&self) -> bool {
        false
    }
}

/// A file that is open only while it is needed.
pub trait FileSource: Debug + Send + Sync {
    /// Fails if the file has been closed since, and replaced. The handle must not be held while waiting for a client.
    fn open(self: Arc<Self>, wait: Wait) -> io::Result<Arc<dyn DiskFile>>;
}

/// Bytes in a file. It holds no file handle, so a response may have any number of them.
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
