//! Gives a broker a slow disk: each sync waits 5 ms before the real one begins, and at most 500 begin in a
//! second. A supervisor holds the system calls that [`crate::sync_filter`] stops.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{IoSlice, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use libc::{seccomp_notif, seccomp_notif_resp};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, ReadWriteFlags};

use crate::support::scratch;
use crate::sync_filter;

const SYNC_TIME: Duration = Duration::from_millis(5);
/// The least time between the starts of two syncs.
const SYNC_GAP: Duration = Duration::from_millis(2);

#[derive(Debug, Default)]
pub struct SlowDisk {
    syncs: Arc<AtomicUsize>,
}

impl SlowDisk {
    /// Runs `start` on a thread of its own. The processes that it starts have the slow disk for good.
    pub fn start<T: Send>(&self, start: impl FnOnce() -> T + Send) -> T {
        let (sender, receiver) = mpsc::channel();
        let syncs = self.syncs.clone();
        std::thread::spawn(move || supervise(&receiver.recv().unwrap(), &syncs));
        let filtered = move || {
            sender.send(sync_filter::install()).unwrap();
            self.check();
            start()
        };
        std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
    }

    /// Returns how many syncs have been held so far.
    pub fn syncs(&self) -> usize {
        self.syncs.load(Ordering::Relaxed)
    }

    /// Checks that each way to sync is slow for the calling thread, and that a plain write is not held.
    fn check(&self) {
        let dir = scratch();
        let path = dir.path().join("file");
        let file = File::create(&path).unwrap();
        let synced = File::options().write(true).custom_flags(libc::O_DSYNC).open(&path).unwrap();
        let expect_syncs = |name: &str, count: u32, call: &dyn Fn() -> bool| {
            let before = self.syncs();
            let began = Instant::now();
            assert!(call(), "{name} has failed on the slow disk");
            assert_eq!(self.syncs() - before, count as usize, "the slow disk has miscounted {name}");
            assert!(began.elapsed() >= SYNC_TIME * count, "the slow disk has not held {name}");
        };
        expect_syncs("a plain write", 0, &|| (&file).write_all(b"data").is_ok());
        expect_syncs("fsync", 1, &|| file.sync_all().is_ok());
        expect_syncs("fdatasync", 1, &|| file.sync_data().is_ok());
        expect_syncs("syncfs", 1, &|| rustix::fs::syncfs(&file).is_ok());
        expect_syncs("a write with O_DSYNC", 1, &|| synced.write_all_at(b"data", 0).is_ok());
        expect_syncs("a write with RWF_DSYNC", 1, &|| {
            rustix::io::pwritev2(&file, &[IoSlice::new(b"data")], 0, ReadWriteFlags::DSYNC).is_ok()
        });
        for (flags, count) in [(libc::SYNC_FILE_RANGE_WRITE, 0), (libc::SYNC_FILE_RANGE_WAIT_AFTER, 1)] {
            expect_syncs("sync_file_range", count, &|| {
                // SAFETY: the call takes only numbers, and the file outlives it.
                unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) == 0 }
            });
        }
    }
}

/// Serves the stopped calls until no process has the filter any more.
fn supervise(listener: &OwnedFd, syncs: &AtomicUsize) {
    // The syncs end in the order in which they came, so one thread can wait for each in turn.
    let (held, to_release) = mpsc::channel::<(u64, Instant)>();
    std::thread::scope(move |scope| {
        scope.spawn(move || {
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            for (id, due) in to_release {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                respond(listener, seccomp_notif_resp { id, val: 0, error: 0, flags });
            }
        });
        let mut next_start = Instant::now();
        while let Some(call) = receive(listener) {
            if let Some(arguments) = openat_arguments(&call) {
                let opened = open_for(listener, &call, arguments);
                let error = opened.err().map_or(0, |error| -error.raw_os_error());
                let val = i64::from(opened.unwrap_or(0));
                respond(listener, seccomp_notif_resp { id: call.id, val, error, flags: 0 });
            } else {
                let start = next_start.max(Instant::now());
                next_start = start + SYNC_GAP;
                syncs.fetch_add(1, Ordering::Relaxed);
                held.send((call.id, start + SYNC_TIME)).unwrap();
            }
        }
    });
}

/// Waits for the next stopped call. Returns `None` once no process has the filter.
fn receive(listener: &OwnedFd) -> Option<seccomp_notif> {
    loop {
        let mut events = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call writes to one `pollfd`, which outlives it.
        unsafe { libc::poll(&raw mut events, 1, -1) };
        if events.revents & libc::POLLHUP != 0 {
            return None;
        }
        // SAFETY: the struct holds only numbers, and the kernel wants them to be zero.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`, to a place that outlives it.
        let status =
            unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) };
        if status == 0 {
            return Some(call);
        }
    }
}

/// Lets a stopped call go on. That fails only if its caller was interrupted or killed, and so waits no more.
fn respond(listener: &OwnedFd, mut response: seccomp_notif_resp) {
    // SAFETY: the request reads one `seccomp_notif_resp`, which outlives it.
    unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
}

/// If the call opens a file, returns the directory, the address of the path, the flags and the mode.
fn openat_arguments(call: &seccomp_notif) -> Option<[u64; 4]> {
    let number = libc::c_long::from(call.data.nr);
    let [first, second, third, fourth, ..] = call.data.args;
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_open {
        return Some([libc::AT_FDCWD as u64, first, second, third]);
    }
    (number == libc::SYS_openat).then_some([first, second, third, fourth])
}

/// Opens a file for the caller, and gives it one of the descriptors whose writes the filter stops.
fn open_for(listener: &OwnedFd, call: &seccomp_notif, arguments: [u64; 4]) -> Result<u32, Errno> {
    let [directory, path_address, flags, mode] = arguments;
    let caller = Path::new("/proc").join(call.pid.to_string());
    let mut path = [0_u8; 4096];
    let memory = File::open(caller.join("mem")).map_err(|_| Errno::ACCESS)?;
    memory.read_at(&mut path, path_address).map_err(|_| Errno::FAULT)?;
    let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::NAMETOOLONG)?;
    let directory = match directory as i32 {
        libc::AT_FDCWD => caller.join("cwd"),
        descriptor => caller.join(format!("fd/{descriptor}")),
    };
    let path = directory.join(OsStr::from_bytes(path.to_bytes()));
    let file =
        rustix::fs::open(path, OFlags::from_bits_retain(flags as u32), Mode::from_bits_retain(mode as u32))?;

    let is_free = |descriptor: &u32| !caller.join(format!("fd/{descriptor}")).is_symlink();
    let descriptor = sync_filter::synced_descriptors().find(is_free).ok_or(Errno::MFILE)?;
    let request = libc::seccomp_notif_addfd {
        id: call.id,
        flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
        srcfd: file.as_raw_fd() as u32,
        newfd: descriptor,
        newfd_flags: flags as u32 & libc::O_CLOEXEC as u32,
    };
    // SAFETY: the request reads one `seccomp_notif_addfd`, which outlives it.
    let status =
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request) };
    if status < 0 { Err(Errno::IO) } else { Ok(descriptor) }
}
