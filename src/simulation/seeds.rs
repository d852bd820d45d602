//! Runs seeds on all processors, and ties each failure to its seed and to its first cause.
//!
//! When a task of a node panics, tokio ends the run with a second panic that names neither. A panic hook
//! therefore records the first one. The hook also writes the seed past the test harness's capture of output,
//! so that the seed is known even if a panic during unwinding aborts the process.

use std::cell::Cell;
use std::io::Write;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::thread;

use parking_lot::Mutex;

thread_local! {
    /// The seed that runs on this thread, until its first panic.
    static RUNNING_SEED: Cell<Option<u64>> = const { Cell::new(None) };
    static FIRST_PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

/// Runs `test` once for each seed, and returns the results in no particular order. A seed runs wholly on one
/// thread, so its outcome does not depend on the others. The calling thread is one of those threads, and runs
/// a lone seed itself, where its log subscriber sees it.
pub fn run_seeds<T: Send>(seeds: Range<u64>, test: impl Fn(u64) -> T + Sync) -> Vec<Result<T, String>> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(seeds.clone().count());
    let seeds = Mutex::new(seeds);
    let work = || {
        let next_seed = || seeds.lock().next();
        std::iter::from_fn(next_seed).map(|seed| run_seed(seed, || test(seed))).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
        let mut results = work();
        results.extend(others.into_iter().flat_map(|other| other.join().expect("a seed's panic is caught")));
        results
    })
}

/// Runs `test`. If it panics, the error names `seed`, and the place and the message of the first panic.
pub fn run_seed<T>(seed: u64, test: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_panic_hook);

    RUNNING_SEED.set(Some(seed));
    let result = panic::catch_unwind(AssertUnwindSafe(test));
    RUNNING_SEED.set(None);
    let first_panic = FIRST_PANIC.take().unwrap_or_default();
    result.map_err(|_| format!("seed {seed} {first_panic}"))
}

/// The hook is shared by all tests of the process. It changes nothing on a thread that runs no seed.
fn install_panic_hook() {
    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if let Some(seed) = RUNNING_SEED.take() {
            let _ = writeln!(std::io::stderr(), "seed {seed} failed");
            FIRST_PANIC.set(Some(info.to_string()));
        }
        previous_hook(info);
    }));
}
