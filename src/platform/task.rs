//! Starts tasks, and moves blocking or long work off the async workers.
//!
//! Other modules start their tasks through these functions and not through tokio, so that the simulation
//! knows which simulated process owns each task.

use std::cell::Cell;
use std::pin::Pin;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinHandle;

/// How many steps of one piece of long work run off the async workers. Work with more steps than this is long
/// because of their number, and moving each one off the workers would cost more than the step itself.
const LONG_STEPS: u32 = 1000;

tokio::task_local! {
    static LONG_STEPS_LEFT: Cell<u32>;
}

/// Spawns a task on the current runtime.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    spawn_on(&Handle::current(), future)
}

/// Spawns a task on `runtime` or, in a simulation, on the calling task's simulated host.
pub fn spawn_on<T: Send + 'static>(
    runtime: &Handle,
    future: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    #[cfg(test)]
    if let Some(host) = super::sim::SimHost::current() {
        return host.spawn(future);
    }
    // Tokio's code for a task is compiled again for each type of future. Boxes keep the program small.
    let future: Pin<Box<dyn Future<Output = T> + Send>> = Box::pin(future);
    runtime.spawn(future)
}

/// Waits for a task and returns its result, or resumes its panic. Never returns if the task was cancelled.
/// Dropping this future does not stop the task.
pub async fn join_task<T>(task: impl Future<Output = Result<T, tokio::task::JoinError>>) -> T {
    match task.await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the calling task as well.
        Err(_) => std::future::pending().await,
    }
}

/// A handle that aborts its task when it is dropped.
#[derive(Debug)]
pub struct AbortOnDrop<T>(pub JoinHandle<T>);

impl<T> Drop for AbortOnDrop<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs a future on another runtime and returns its result. Dropping the returned future aborts the work.
pub async fn run_on<T: Send + 'static>(
    runtime: &Handle,
    future: impl Future<Output = T> + Send + 'static,
) -> T {
    join_task(&mut AbortOnDrop(spawn_on(runtime, future)).0).await
}

/// Runs work that waits for the disk, or computes for long, away from the async workers.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(test)]
    if let Some(host) = super::sim::SimHost::current() {
        return join_task(host.spawn(super::sim::run_with_random_delay(work))).await;
    }
    let work: Box<dyn FnOnce() -> T + Send> = Box::new(work);
    join_task(tokio::task::spawn_blocking(work)).await
}

/// Runs long work on this thread, after handing the async worker's other tasks to another thread.
///
/// Unlike with [`blocking`], the work may borrow. The handover costs tens of microseconds, so do not use this
/// for short work.
pub fn off_workers<T>(work: impl FnOnce() -> T) -> T {
    let has_workers = Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_workers { tokio::task::block_in_place(work) } else { work() }
}

/// Runs `work` through [`off_workers`] if `is_long`, and directly otherwise.
pub fn off_workers_if<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long { off_workers(work) } else { work() }
}

/// Runs `work` with its task marked as doing long work. The steps that it hands to other tasks, such as
/// operations on a coordinator shard, then count as long too: see [`take_long_step`].
pub async fn as_long_work<T>(work: impl Future<Output = T>) -> T {
    LONG_STEPS_LEFT.scope(Cell::new(LONG_STEPS), work).await
}

/// Whether a step that the caller is about to hand to another task should run off the async workers there.
/// True for the first `LONG_STEPS` calls inside [`as_long_work`], and false otherwise.
pub fn take_long_step() -> bool {
    LONG_STEPS_LEFT.try_with(|left| left.replace(left.get().saturating_sub(1)) > 0).unwrap_or(false)
}

/// Maps `items` on up to 16 threads, in order. Syncs of different files share commits of the file system's journal
/// when they are issued together, which makes them many times faster than one after another.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let is_sequential = items.len() <= 1;
    #[cfg(test)]
    let is_sequential = is_sequential || super::sim::is_running();
    if is_sequential {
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
