//! [`Disk`] and [`DiskFile`] on the real file system.
//!
//! Running out of file descriptors is never reported as a disk error: the operation waits and retries.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustix::io::Errno;

use super::{Disk, DiskFile, DiskResult, FileSystem, Wait, WithPath, clock, file_system, sys};

/// The operating system's file system.
#[derive(Debug)]
pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        open_for_writing(&mut File::options(), path)
    }

    fn create(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        create(path, 0o666)
    }

    fn create_private(&self, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
        // Remove any existing file first, because truncating it would keep its old permissions.
        self.remove(path)?;
        create(path, 0o600)
    }

    fn list(&self, dir: &Path) -> DiskResult<Vec<String>> {
        let mut names = Vec::new();
        for entry in retry_while_out_of_descriptors(dir, || fs::read_dir(dir))? {
            // Skip names that are not UTF-8: ottla never creates such a file.
            names.extend(entry.at(dir)?.file_name().into_string());
        }
        names.sort();
        Ok(names)
    }

    fn size(&self, path: &Path) -> DiskResult<u64> {
        Ok(fs::metadata(path).at(path)?.len())
    }

    fn modified_ms(&self, path: &Path) -> DiskResult<i64> {
        fs::metadata(path).and_then(|metadata| metadata.modified()).map(clock::epoch_ms).at(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> DiskResult<()> {
        fs::rename(from, to).at(from)
    }

    fn remove(&self, path: &Path) -> DiskResult<()> {
        ignore_error(ErrorKind::NotFound, fs::remove_file(path)).at(path)
    }

    fn create_dir(&self, dir: &Path) -> DiskResult<()> {
        ignore_error(ErrorKind::AlreadyExists, fs::create_dir(dir)).at(dir)
    }

    fn remove_dir_all(&self, dir: &Path) -> DiskResult<()> {
        retry_while_out_of_descriptors(dir, || fs::remove_dir_all(dir))
    }

    fn sync_dir(&self, dir: &Path) -> DiskResult<()> {
        open(File::options().read(true), dir)?.sync_all().at(dir)
    }

    fn file_system(&self, dir: &Path) -> Option<Arc<dyn FileSystem>> {
        file_system::open(dir)
    }
}

fn create(path: &Path, mode: u32) -> DiskResult<Arc<dyn DiskFile>> {
    open_for_writing(File::options().create(true).truncate(true).mode(mode), path)
}

fn open_for_writing(options: &mut OpenOptions, path: &Path) -> DiskResult<Arc<dyn DiskFile>> {
    let file = open(options.read(true).write(true), path)?;
    sys::skip_access_times(&file);
    Ok(Arc::new(file))
}

fn open(options: &OpenOptions, path: &Path) -> DiskResult<File> {
    retry_while_out_of_descriptors(path, || options.open(path))
}

/// Repeats `attempt` for as long as it fails for lack of file descriptors, and warns after five seconds. Such
/// a failure says nothing about the disk, and returning it would take a healthy log offline.
fn retry_while_out_of_descriptors<T>(path: &Path, attempt: impl Fn() -> io::Result<T>) -> DiskResult<T> {
    let mut attempts = 0;
    loop {
        match attempt() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => {
                attempts += 1;
                if attempts == 250 {
                    tracing::warn!(
                        "{} waits for a file handle; raise the limit on open files",
                        path.display()
                    );
                }
                std::thread::sleep(Duration::from_millis(20));
            }
            outcome => return outcome.at(path),
        }
    }
}

/// Treats an error of the kind `harmless` as success.
fn ignore_error(harmless: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}

impl DiskFile for File {
    fn read_at(&self, buffer: &mut [u8], position: u64, wait: Wait) -> io::Result<()> {
        match wait {
            Wait::Never => sys::read_cached_at(self, buffer, position),
            Wait::Allowed | Wait::AllowedUncached => self.read_exact_at(buffer, position),
        }
    }

    fn write_at(&self, head: &[u8], tail: &[u8], position: u64) -> io::Result<()> {
        let parts = [IoSlice::new(head), IoSlice::new(tail)];
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(self, &parts, position))?;
        // A short write usually means a full disk, and writing the rest reports that.
        let head_written = written.min(head.len());
        self.write_all_at(&head[head_written..], position + head_written as u64)?;
        let tail_written = written - head_written;
        self.write_all_at(&tail[tail_written..], position + (head.len() + tail_written) as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn set_modified_ms(&self, time_ms: i64) -> io::Result<()> {
        self.set_modified(UNIX_EPOCH + Duration::from_millis(time_ms.max(0) as u64))
    }

    fn sync(&self) -> io::Result<()> {
        // After a failed sync Linux keeps the unwritten pages in the page cache, marked as clean. Drop them,
        // so that recovery at the next start reads what is really on the disk.
        self.sync_data().inspect_err(|_| sys::drop_cache(self))
    }

    fn start_write_back(&self, range: Range<u64>) {
        sys::start_write_back(self, range);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn is_removed(&self) -> bool {
        sys::link_count(self).is_ok_and(|count| count == 0)
    }
}
