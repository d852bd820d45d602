//! Helpers for the benchmarks that measure whole broker processes: waiting, threads, statistics and common
//! options.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod batches;
pub mod broker;
pub mod link;
pub mod load;
pub mod topic;
#[path = "../../tests/support/wire.rs"]
pub mod wire;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Creates a temporary directory under `target`, because the system's temporary directory may be in memory.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < 180, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_micros(200).max(began.elapsed() / 200));
    }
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
    /// The program to measure.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_ottla"))]
    pub ottla: PathBuf,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    pub rounds: u8,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}
