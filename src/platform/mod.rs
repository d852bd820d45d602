//! What the machine provides: clocks, randomness, tasks, files, system calls and metrics.
//!
//! The other modules get the time, random ids, tasks and disk access from here, so that tests and the
//! simulation can substitute their own.

mod audit;
#[cfg(test)]
mod captured_log;
mod clock;
mod disk;
mod disk_activity;
mod disk_space;
mod file_system;
mod limit;
mod log_level;
mod meter;
mod metrics_page;
mod monitored_disk;
mod os_disk;
mod pacer;
mod random;
mod signal;
#[cfg(test)]
pub mod sim;
#[cfg(test)]
mod sim_disk;
pub mod sys;
mod task;

pub use audit::{AUDIT_TARGET, Actor, AuditEvent, AuditLog, AuditOutcome};
#[cfg(test)]
pub use captured_log::CapturedLog;
pub use clock::Now;
pub use disk::{Disk, DiskError, DiskFile, DiskResult, FileSlice, FileSource, Wait, WithPath};
pub use disk_activity::{DiskActivity, HangDetector};
pub use disk_space::{DiskSpace, SETTING as DISK_RESERVE, is_out_of_space};
pub use file_system::FileSystem;
pub use limit::Limit;
pub use log_level::LogLevel;
pub use meter::Meter;
pub use metrics_page::{MetricFamily, MetricsPage};
pub use os_disk::OsDisk;
pub use pacer::Pacer;
pub use random::IdGenerator;
pub use signal::Signal;
#[cfg(test)]
pub use sim_disk::SimDisk;
pub use task::{
    AbortOnDrop, as_long_work, blocking, in_parallel, join_task, off_workers, off_workers_if, run_on, spawn,
    spawn_on, take_long_step,
};

/// Quotes `text` as one shell word, for a command that a message suggests to the user.
pub fn shell_quote(text: &str) -> String {
    match text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
