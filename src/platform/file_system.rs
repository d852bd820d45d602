//! Syncing a whole file system with one call, which is far cheaper than a sync of each of many small files.
//!
//! `syncfs` is used only where it is as good as `fsync`. Linux reports write-back errors through it since
//! version 5.8, and network and FUSE file systems do not pass it on to their servers.

use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

/// The file system that holds a directory.
pub trait FileSystem: Debug + Send + Sync {
    /// Makes every earlier change to every file and directory durable. Fails if any write-back on the file
    /// system has failed since this value was created, but reports each failure only once.
    fn sync(&self) -> io::Result<()>;
    /// Whether the directory `dir` is on this file system, and not a link or a mount that leads elsewhere.
    fn contains(&self, dir: &Path) -> bool;
}

/// The file system of `dir`, if one call can be trusted to sync all of it.
#[cfg(target_os = "linux")]
pub(super) fn open(dir: &Path) -> Option<Arc<dyn FileSystem>> {
    linux::LinuxFileSystem::open(dir).map(|it| Arc::new(it) as _)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn open(_dir: &Path) -> Option<Arc<dyn FileSystem>> {
    None
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    /// The magic numbers of ext4, XFS, Btrfs and tmpfs.
    const TRUSTED_TYPES: [u32; 4] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994];
    const FIRST_KERNEL: [u32; 2] = [5, 8];

    #[derive(Debug)]
    pub struct LinuxFileSystem {
        /// It stays open, because the kernel tracks for each open file which errors it has reported.
        dir: File,
        device: u64,
    }

    impl LinuxFileSystem {
        pub fn open(dir: &Path) -> Option<Self> {
            let dir = File::open(dir).ok()?;
            let system = rustix::system::uname();
            let release = system.release().to_str().ok()?.split(|c: char| !c.is_ascii_digit());
            let is_recent = release.map_while(|number| number.parse::<u32>().ok()).ge(FIRST_KERNEL);
            let is_trusted = TRUSTED_TYPES.contains(&(rustix::fs::fstatfs(&dir).ok()?.f_type as u32));
            let device = dir.metadata().ok()?.dev();
            (is_recent && is_trusted).then_some(Self { dir, device })
        }
    }

    impl FileSystem for LinuxFileSystem {
        fn sync(&self) -> io::Result<()> {
            rustix::fs::syncfs(&self.dir)?;
            // On ext4 without a journal, `syncfs` writes some metadata after it has flushed the device's
            // cache. An fsync flushes that cache again. It also reports a file system that has failed as a whole,
            // which `syncfs` does only since Linux 5.17.
            self.dir.sync_all()
        }

        fn contains(&self, dir: &Path) -> bool {
            std::fs::metadata(dir).is_ok_and(|it| it.dev() == self.device)
        }
    }
}
