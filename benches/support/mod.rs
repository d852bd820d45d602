//! Helpers for the benchmarks that measure whole broker processes: waiting, threads, statistics and common
//! options.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod batches;
pub mod broker;
pub mod group;
pub mod link;
pub mod load;
pub mod reader;
mod release;
pub mod topic;
#[path = "../../tests/support/wire.rs"]
pub mod wire;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

/// How long a benchmark waits for a broker before it fails.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// Creates a temporary directory under `target`, because the system's temporary directory may be in memory.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200).max(began.elapsed() / 200));
    }
}

/// Calls `attempt` every 20 ms until it returns a value. Unlike [`wait_until`], it leaves the processors to
/// the brokers, and so suits an attempt that costs them much.
pub fn retry<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Raises the limit on open files as far as allowed, for this process and the brokers that it starts.
pub fn allow_all_files() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

/// Gives each item a thread, and returns their results in order.
pub fn on_threads<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Returns the median, the minimum and the maximum.
pub fn spread(values: &[f64]) -> [f64; 3] {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [sorted[last / 2].midpoint(sorted[last.div_ceil(2)]), sorted[0], sorted[last]]
}

/// Returns the delay that `share` of the sorted delays do not exceed, in milliseconds.
pub fn percentile_ms(sorted: &[Duration], share: f64) -> f64 {
    sorted[((sorted.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3
}

/// Formats a target with its outcome, which is `None` if the run did not measure all that the target needs.
pub fn verdict(target: &str, is_met: Option<bool>) -> String {
    match is_met {
        Some(true) => format!("{target}: met"),
        Some(false) => format!("{target}: **missed**"),
        None => format!("{target}: not measured"),
    }
}

/// Formats a value with up to three decimals, so that it shows three digits, or its whole integer part if
/// that is longer.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|bound| value < **bound).count();
    format!("{value:.decimals$}")
}

/// A table's cell: the median and the range.
pub fn cell(values: &[f64]) -> String {
    let [median, least, greatest] = spread(values).map(figure);
    format!("{median} ({least}-{greatest})")
}

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The program to measure. Default: the result of `cargo build --release`, which is run first.
    #[arg(long)]
    ottla: Option<PathBuf>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub rounds: u8,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    /// Returns the path of the program to measure, after building it if the user has named none.
    pub fn program(&self) -> PathBuf {
        self.ottla.clone().unwrap_or_else(release::build)
    }
}
