//! Tasks and blocking work. Everything is started from here, so that a simulation can own it.

use std::cell::Cell;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinHandle;

/// Work of more steps than this is long by their number, and leaving the workers would cost more than each step.
const LONG_STEPS: u32 = 1000;

tokio::task_local! {
    static LONG_STEPS_LEFT: Cell<u32>;
}

pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    spawn_on(&Handle::current(), future)
}

pub fn spawn_on<T: Send + 'static>(
    runtime: &Handle,
    future: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    #[cfg(test)]
    if let Some(host) = super::sim::Host::current() {
        return host.spawn(future);
    }
    runtime.spawn(future)
}

/// The result of a task, which goes on even if this is dropped.
pub async fn finished<T>(task: impl Future<Output = Result<T, tokio::task::JoinError>>) -> T {
    match task.await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the calling task as well.
        Err(_) => std::future::pending().await,
    }
}

/// A task that ends when this is dropped.
#[derive(Debug)]
pub struct Scoped<T>(pub JoinHandle<T>);

impl<T> Drop for Scoped<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs a future on another runtime, for as long as its result is awaited.
pub async fn run_on<T: Send + 'static>(
    runtime: &Handle,
    future: impl Future<Output = T> + Send + 'static,
) -> T {
    finished(&mut Scoped(spawn_on(runtime, future)).0).await
}

/// Runs work that waits for the disk, or computes for long, away from the async workers.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(test)]
    if let Some(host) = super::sim::Host::current() {
        return finished(host.spawn(super::sim::slowly(work))).await;
    }
    finished(tokio::task::spawn_blocking(work)).await
}

/// Does long work on this thread, and has another thread take over the async worker's other tasks meanwhile.
///
/// Unlike [`blocking`], the work may borrow. Handing over costs tens of microseconds, so short work should not.
pub fn off_workers<T>(work: impl FnOnce() -> T) -> T {
    let has_workers = Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_workers { tokio::task::block_in_place(work) } else { work() }
}

/// The same if `is_long`, and otherwise the work is simply done.
pub fn off_workers_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { off_workers(work) } else { work() }
}

/// Marks `work` as long, so that the steps which it hands to other tasks are taken for long too.
pub async fn as_long_work<T>(work: impl Future<Output = T>) -> T {
    LONG_STEPS_LEFT.scope(Cell::new(LONG_STEPS), work).await
}

/// Whether a step that the caller is about to hand to another task should run off the workers there.
pub fn take_long_step() -> bool {
    LONG_STEPS_LEFT.try_with(|left| left.replace(left.get().saturating_sub(1)) > 0).unwrap_or(false)
}

/// Maps `items` on up to 16 threads, in order. Syncs of different files share journal commits
/// when they are issued together, which makes them many times faster than one after another.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let alone = items.len() <= 1;
    #[cfg(test)]
    let alone = alone || super::sim::is_running();
    if alone {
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
