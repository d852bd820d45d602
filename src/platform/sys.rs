//! System calls and `/proc` readers. Everything that is specific to Linux is here, and has a fallback for
//! other Unix systems.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use portable::*;

/// How many files and sockets this process may have open.
pub fn open_file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Lifts the soft limit on open files to the hard one, as the JVM does for Kafka.
pub fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // macOS refuses an unlimited value. The soft limit then stays, and the file cache fits itself to it.
    let _ = rustix::process::setrlimit(Resource::Nofile, limit);
}

/// Whether this process ignores SIGHUP, as it does under `nohup`.
pub fn is_hangup_ignored() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only reads the present one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns the effective user id and group id of this process.
pub fn user_and_group() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

/// The resources that this process uses.
#[derive(Debug)]
pub struct ProcessUsage {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub open_files: usize,
}

/// Reads this process's resource usage. Returns `None` without Linux's `/proc`.
pub fn process_usage() -> Option<ProcessUsage> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The second field is the process's name in parentheses, and may contain spaces, so split after it.
    // `field` takes the field numbers of proc(5), in which the first field after the name is number 3.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(ProcessUsage {
        cpu_seconds: (field(14)? + field(15)?) as f64 / rustix::param::clock_ticks_per_second() as f64,
        resident_bytes: field(24)? * rustix::param::page_size() as u64,
        open_files: std::fs::read_dir("/proc/self/fd").ok()?.count(),
    })
}

/// Returns the bytes of memory that this process may use: the smallest of the machine's memory and the limits
/// of the process's control group and of its ancestors. Returns `u64::MAX` if none can be read.
pub fn memory_limit() -> u64 {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let machine =
        read("/proc/meminfo".as_ref()).split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok());
    let groups = read("/proc/self/cgroup".as_ref());
    let limits = groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => Some(("/sys/fs/cgroup", group, "memory.max")),
        ("memory", group) => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let limits = limits.flat_map(|(root, group, file)| {
        Path::new(group)
            .ancestors()
            .filter_map(move |group| read(&Path::new(root).join(group).join(file)).trim().parse().ok())
    });
    limits.chain(machine.map(|kib| kib << 10)).min().unwrap_or(u64::MAX)
}

/// Whether `address` is the gateway of a default route. Always false without Linux's `/proc`.
pub fn is_gateway(address: Ipv4Addr) -> bool {
    let gateway = format!("{:08X}", u32::from_ne_bytes(address.octets()));
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    routes.lines().any(|route| route.split_whitespace().skip(1).take(2).eq(["00000000", &gateway]))
}

/// Returns the mount points that this process sees. The list is empty without Linux's `/proc`.
pub fn mount_points() -> Vec<PathBuf> {
    let mounts = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&mounts)
        .lines()
        .filter_map(|mount| Some(mount.split(' ').nth(4)?.into()))
        .collect()
}

/// Whether another process holds an `fcntl` lock on the file, which is the kind that Java's `FileLock` takes.
/// This only tests for a lock, and takes none.
pub fn is_locked(path: &Path) -> bool {
    let write_lock = rustix::process::FlockType::WriteLock.into();
    std::fs::File::open(path)
        .is_ok_and(|file| matches!(rustix::process::fcntl_getlk(&file, &write_lock), Ok(Some(_))))
}

/// The total and the usable bytes of the file system that holds `path`.
pub fn disk_space(path: &Path) -> io::Result<(u64, u64)> {
    let stat = rustix::fs::statvfs(path)?;
    Ok((stat.f_blocks * stat.f_frsize, stat.f_bavail * stat.f_frsize))
}

/// The fallback for [`send_file`]: copies up to 64 KiB through memory, and returns how much the socket took.
fn copy_to_socket(
    socket: BorrowedFd<'_>,
    file: BorrowedFd<'_>,
    position: u64,
    len: usize,
) -> io::Result<usize> {
    let mut buffer = vec![0; len.min(64 << 10)];
    let read = rustix::io::pread(file, &mut buffer[..], position)?;
    send(socket, &buffer[..read], false)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::{self, ErrorKind, IoSliceMut};
    use std::ops::Range;
    use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
    use std::os::unix::fs::FileExt;

    use rustix::io::{Errno, ReadWriteFlags};
    use rustix::net::SendFlags;

    /// Tunes glibc's allocator to keep less free memory. Call this at startup, before a second thread exists.
    ///
    /// Buffers of 4 MiB or more go back to the system when they are freed, whereas glibc would raise that
    /// threshold to 32 MiB by itself. Each arena also keeps megabytes of free memory, so the arenas are
    /// limited to one for each 128 MiB of memory, and to two for each processor.
    pub fn return_large_buffers() {
        #[cfg(target_env = "gnu")]
        for (parameter, value) in [
            (libc::M_MMAP_THRESHOLD, 4 << 20),
            (libc::M_TRIM_THRESHOLD, 8 << 20),
            (libc::M_ARENA_MAX, arenas()),
        ] {
            // SAFETY: the call takes no pointers, and no other thread exists that could be allocating.
            unsafe { libc::mallopt(parameter, value) };
        }
    }

    /// Tunes glibc's allocator for a command that passes data through buffers of up to 4 MiB. It keeps the
    /// freed buffers, so that their pages are not faulted in again. Call this before a second thread exists.
    pub fn reuse_large_buffers() {
        #[cfg(target_env = "gnu")]
        for (parameter, value) in [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 48 << 20)] {
            // SAFETY: the call takes no pointers, and no other thread exists that could be allocating.
            unsafe { libc::mallopt(parameter, value) };
        }
    }

    #[cfg(target_env = "gnu")]
    fn arenas() -> i32 {
        let processors = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        (super::memory_limit() >> 27).clamp(1, 2 * processors) as i32
    }

    /// Makes the calling thread give way to the others. On Linux, a priority belongs to one thread.
    pub fn lower_thread_priority() {
        // A thread that keeps its priority still works.
        let _ = rustix::process::setpriority_process(None, 10);
    }

    /// Lets the calling thread run only on a processor that would otherwise be idle. It cannot be undone.
    pub fn use_only_spare_time() {
        // SAFETY: all zeros are a valid `sched_param`, which the call only reads. If it fails, the thread still works.
        let _ = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
    }

    /// Gives freed memory back to the system. glibc would keep what each thread has freed for that thread.
    pub fn return_free_memory() {
        // SAFETY: the call takes no pointers, and locks each arena that it changes.
        #[cfg(target_env = "gnu")]
        let _ = unsafe { libc::malloc_trim(0) };
    }

    /// Fills `buffer` from the page cache, or fails with `WouldBlock`.
    pub fn read_cached_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let wanted = buffer.len();
        match rustix::io::preadv2(file, &mut [IoSliceMut::new(buffer)], position, ReadWriteFlags::NOWAIT) {
            Ok(read) if read == wanted => Ok(()),
            Ok(_) | Err(Errno::INTR) => Err(ErrorKind::WouldBlock.into()),
            // The file system lacks the flag, as overlayfs and tmpfs do.
            Err(Errno::OPNOTSUPP | Errno::NOSYS) if is_cached(file, position, wanted) => {
                file.read_exact_at(buffer, position)
            }
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => Err(ErrorKind::WouldBlock.into()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether the whole range is in the page cache. Asks `mincore` about a temporary mapping, without
    /// touching any page. A range that cannot be mapped counts as not cached.
    fn is_cached(file: &File, position: u64, len: usize) -> bool {
        let page = rustix::param::page_size();
        let start = position - position % page as u64;
        let len = len.max(1) + (position - start) as usize;
        let mut residency = vec![0u8; len.div_ceil(page)];
        // SAFETY: the kernel picks the mapping's address, nothing reads it, and it is removed before the
        // block ends. `residency` has a byte for each of its pages.
        let is_known = unsafe {
            let mapping = libc::mmap(
                std::ptr::null_mut(),
                len,
                libc::PROT_READ,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                start as libc::off_t,
            );
            if mapping == libc::MAP_FAILED {
                return false;
            }
            let is_known = libc::mincore(mapping, len, residency.as_mut_ptr()) == 0;
            libc::munmap(mapping, len);
            is_known
        };
        is_known && residency.iter().all(|page| page & 1 == 1)
    }

    /// Returns how many bytes in a socket's send queue the peer has not acknowledged. Returns 0 if the
    /// descriptor is not a socket.
    pub fn undelivered_bytes(socket: RawFd) -> usize {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the request writes one int, and changes nothing about whatever `socket` names.
        unsafe { libc::ioctl(socket, libc::TIOCOUTQ, &mut bytes) };
        bytes.max(0) as usize
    }

    /// Starts writing the dirty pages in `range` to the device, without waiting for them.
    pub fn start_write_back(file: &File, range: Range<u64>) {
        let start = range.start as i64;
        let len = (range.end - range.start) as i64;
        // SAFETY: the call takes no pointers, and `file` keeps the descriptor open. Without a wait
        // flag it consumes no write-back error, so the next sync still reports any.
        unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) };
    }

    /// How many names the file has. The call asks for no timestamp, because since Linux 6.13 the next write
    /// would then have to store a more exact one.
    pub fn link_count(file: &File) -> io::Result<u64> {
        use rustix::fs::{AtFlags, StatxFlags, fstat, statx};
        match statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::NLINK) {
            Err(Errno::NOSYS) => Ok(fstat(file)?.st_nlink as _),
            status => Ok(status?.stx_nlink.into()),
        }
    }

    /// Keeps reads through this handle from updating the file's access time. Even under `relatime`, the first read
    /// after each write would change the inode. Only the file's owner may ask for this, and others just pay that cost.
    pub fn skip_access_times(file: &File) {
        let _ = rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::NOATIME);
    }

    /// Asks the kernel to evict the file's clean pages from the page cache.
    pub fn drop_cache(file: &File) {
        let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    }

    /// Sends part of a file without copying it. Returns how much the socket took.
    pub fn send_file(
        socket: BorrowedFd<'_>,
        file: BorrowedFd<'_>,
        mut position: u64,
        len: usize,
    ) -> io::Result<usize> {
        match rustix::fs::sendfile(socket, file, Some(&mut position), len) {
            // The file system, or a sandbox, does not allow the call.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP | Errno::PERM) => {
                super::copy_to_socket(socket, file, position, len)
            }
            sent => Ok(sent?),
        }
    }

    /// Sends bytes, and returns how many the socket took. With `more`, the kernel holds them back to share a
    /// packet with the next send.
    pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], more: bool) -> io::Result<usize> {
        let flags = if more { SendFlags::MORE } else { SendFlags::empty() };
        Ok(rustix::net::send(socket, bytes, flags | SendFlags::NOSIGNAL)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod portable {
    use std::fs::File;
    use std::io;
    use std::ops::Range;
    use std::os::fd::BorrowedFd;
    use std::os::unix::fs::FileExt;

    pub fn read_cached_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<()> {
        file.read_exact_at(buffer, position)
    }

    pub fn return_large_buffers() {}

    pub fn reuse_large_buffers() {}

    pub fn return_free_memory() {}

    pub fn lower_thread_priority() {}

    pub fn use_only_spare_time() {}

    pub fn link_count(file: &File) -> io::Result<u64> {
        Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?))
    }

    pub fn skip_access_times(_file: &File) {}

    pub fn drop_cache(_file: &File) {}

    pub fn start_write_back(_file: &File, _range: Range<u64>) {}

    pub fn send_file(
        socket: BorrowedFd<'_>,
        file: BorrowedFd<'_>,
        position: u64,
        len: usize,
    ) -> io::Result<usize> {
        super::copy_to_socket(socket, file, position, len)
    }

    pub fn undelivered_bytes(_socket: std::os::fd::RawFd) -> usize {
        0
    }

    pub fn send(socket: BorrowedFd<'_>, bytes: &[u8], _more: bool) -> io::Result<usize> {
        Ok(rustix::io::write(socket, bytes)?)
    }
}
