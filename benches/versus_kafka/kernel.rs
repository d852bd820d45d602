//! Measures the CPU time that the kernel's own threads spend on a workload, above all to write dirty pages
//! back. No process is charged for that time, so without it a broker that leaves write-back to the kernel
//! looks cheaper than one that starts it itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::broker::clock_seconds;

/// The bit of a task's flags that marks a kernel thread.
const PF_KTHREAD: u64 = 0x0020_0000;

/// Runs `work`, and then writes every dirty page to the disk. Returns the result of `work`, and the CPU
/// seconds of all kernel threads and of that last sync.
pub fn with_kernel_seconds<T>(work: impl FnOnce() -> T) -> (T, f64) {
    rustix::fs::sync();
    let before = thread_nanoseconds();
    assert!(!before.is_empty(), "the kernel's threads are hidden: run the benchmark outside a container");
    let value = work();
    let before_sync = clock_seconds(libc::CLOCK_THREAD_CPUTIME_ID);
    rustix::fs::sync();
    let syncing = clock_seconds(libc::CLOCK_THREAD_CPUTIME_ID) - before_sync;
    // A worker thread that ends meanwhile has been idle for minutes, so no time is lost with it.
    let mut nanoseconds = 0;
    for (thread, after) in thread_nanoseconds() {
        nanoseconds += after.saturating_sub(before.get(&thread).copied().unwrap_or(0));
    }
    (value, syncing + nanoseconds as f64 / 1e9)
}

/// Returns how many bytes the calling thread has read from the disk.
pub fn bytes_read_by_this_thread() -> f64 {
    let counters = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    counters.lines().find_map(|line| line.strip_prefix("read_bytes: ")).unwrap().parse().unwrap()
}

/// Returns the CPU time of each kernel thread, by its directory in `/proc`.
fn thread_nanoseconds() -> BTreeMap<PathBuf, u64> {
    let dirs = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    dirs.filter_map(|dir| nanoseconds_if_kernel_thread(&dir).map(|time| (dir, time))).collect()
}

fn nanoseconds_if_kernel_thread(dir: &Path) -> Option<u64> {
    let stat = std::fs::read_to_string(dir.join("stat")).ok()?;
    // The flags are the seventh field after the name, which is in parentheses and may hold spaces.
    let flags: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(6)?.parse().ok()?;
    // DAMON's thread looks for unused memory on a schedule of its own, whatever the brokers do.
    if flags & PF_KTHREAD == 0 || stat.contains("(kdamond") {
        return None;
    }
    std::fs::read_to_string(dir.join("schedstat")).ok()?.split(' ').next()?.parse().ok()
}
