//! What the machine provides: clocks, randomness, files, sockets and metrics.
//!
//! Everything above takes time and disk from here, so that tests can supply their own.

mod clock;
mod disk;
mod meter;
mod os_disk;
mod random;
mod signal;
#[cfg(test)]
mod sim_disk;
pub mod sys;

pub use clock::Now;
pub use disk::{Disk, DiskError, DiskFile, DiskResult, FileSlice, Wait, WithPath};
pub use meter::Meter;
pub use os_disk::OsDisk;
pub use random::Ids;
pub use signal::Signal;
#[cfg(test)]
pub use sim_disk::SimDisk;

/// Runs work that waits for the disk, or computes for long, away from the async workers.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the calling task as well.
        Err(_) => std::future::pending().await,
    }
}

/// Maps `items` on up to 16 threads, in order. Syncs of different files share journal commits
/// when they are issued together, which makes them many times faster than one after another.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() <= 1 {
        return items.iter().map(work).collect();
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = items
            .chunks(items.len().div_ceil(16))
            .map(|chunk| scope.spawn(|| chunk.iter().map(&work).collect::<Vec<_>>()))
            .collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
