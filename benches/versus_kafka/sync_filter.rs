//! The seccomp filter of the slow disk. It stops each system call that waits for the disk to make data
//! durable, and lets all others pass at full speed. It works on any program, also a statically linked one.
//!
//! A filter sees only a call's arguments, so it cannot know that a file was opened with `O_DSYNC`. It
//! therefore stops such an open too. The supervisor gives that file one of a few high descriptors, and the
//! filter stops the writes to those.

use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{BPF_JEQ, BPF_JGE, BPF_JSET, c_long, c_ulong, seccomp_data, sock_filter};
use rustix::process::{Resource, getrlimit};

/// The call waits until the supervisor has responded.
const STOP: u32 = libc::SECCOMP_RET_USER_NOTIF;
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;

/// A condition on a system call: the index of an argument, a comparison, and the value to compare with.
type Condition = (usize, u32, u32);

/// Returns the descriptors that are kept for files opened with `O_DSYNC` or `O_SYNC`.
pub fn synced_descriptors() -> Range<u32> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 16) as u32;
    limit - limit / 8..limit
}

/// Applies the filter to the calling thread and to all that it starts. Returns the descriptor through which a
/// supervisor receives the stopped calls.
pub fn install() -> OwnedFd {
    let mut instructions = instructions();
    let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    let on: c_ulong = 1;
    let unused: c_ulong = 0;
    // SAFETY: the call takes only numbers.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused) }, 0);
    let operation = c_ulong::from(libc::SECCOMP_SET_MODE_FILTER);
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the call copies the program and its instructions, which both outlive it.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) };
    assert!(listener >= 0, "the slow disk needs seccomp: {}", std::io::Error::last_os_error());
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(listener as i32) }
}

fn instructions() -> Vec<sock_filter> {
    let is_synced = |argument: usize| (argument, BPF_JGE, synced_descriptors().start);
    let has_bit = |argument: usize, bits: i32| (argument, BPF_JSET, bits as u32);
    let waits = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    let mut program = Program(Vec::new());

    program.add(&[libc::SYS_fsync, libc::SYS_fdatasync, libc::SYS_syncfs, libc::SYS_sync], &[], STOP);
    program.add(&[libc::SYS_sync_file_range], &[(3, BPF_JSET, waits)], STOP);
    program.add(&[libc::SYS_msync], &[has_bit(2, libc::MS_SYNC)], STOP);
    program.add(&[libc::SYS_pwritev2], &[has_bit(5, libc::RWF_DSYNC | libc::RWF_SYNC)], STOP);

    // `O_SYNC` includes the bit of `O_DSYNC`.
    program.add(&[libc::SYS_openat], &[has_bit(2, libc::O_DSYNC)], STOP);
    #[cfg(target_arch = "x86_64")]
    program.add(&[libc::SYS_open], &[has_bit(1, libc::O_DSYNC)], STOP);
    program.add(&[libc::SYS_write, libc::SYS_writev, libc::SYS_sendfile], &[is_synced(0)], STOP);
    program.add(&[libc::SYS_pwrite64, libc::SYS_pwritev, libc::SYS_pwritev2], &[is_synced(0)], STOP);
    program.add(&[libc::SYS_splice, libc::SYS_copy_file_range], &[is_synced(2)], STOP);

    // These calls would let a program sync unseen, so they fail as they do on a kernel that lacks them.
    program.add(&[libc::SYS_io_uring_setup, libc::SYS_io_setup, libc::SYS_openat2], &[], REFUSE);
    program.add(&[libc::SYS_dup, libc::SYS_dup3], &[is_synced(0)], REFUSE);
    #[cfg(target_arch = "x86_64")]
    program.add(&[libc::SYS_dup2], &[is_synced(0)], REFUSE);
    for command in [libc::F_DUPFD, libc::F_DUPFD_CLOEXEC] {
        program.add(&[libc::SYS_fcntl], &[is_synced(0), (1, BPF_JEQ, command as u32)], REFUSE);
    }

    program.push(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0);
    program.0
}

/// A classic BPF program: a list of rules, of which the first that matches decides.
struct Program(Vec<sock_filter>);

impl Program {
    /// Adds the rule that each of `calls` gets `action` if all the conditions hold.
    fn add(&mut self, calls: &[c_long], conditions: &[Condition], action: u32) {
        for call in calls {
            let mut tests = vec![(offset_of!(seccomp_data, nr), BPF_JEQ, *call as u32)];
            for (argument, comparison, value) in conditions {
                // On a little-endian machine, the low half of an argument comes first.
                tests.push((offset_of!(seccomp_data, args) + 8 * argument, *comparison, *value));
            }
            for (index, (offset, comparison, value)) in tests.iter().enumerate() {
                let rest_of_rule = 2 * (tests.len() - index) - 1;
                self.push(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, *offset as u32, 0);
                self.push(libc::BPF_JMP | comparison, *value, rest_of_rule as u8);
            }
            self.push(libc::BPF_RET, action, 0);
        }
    }

    fn push(&mut self, code: u32, value: u32, skip_if_false: u8) {
        self.0.push(sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k: value });
    }
}
