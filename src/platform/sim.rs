//! Processes on one thread and a clock that jumps, so that one seed replays a whole cluster.
//!
//! While [`run`] runs, this thread's clocks, random ids and blocking work all follow from the seed.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, RngSeed, UnhandledPanic};
use tokio::task::{AbortHandle, JoinHandle, LocalSet};
use tokio::time::Instant;

const FIRST_WALL_MS: i64 = 1_800_000_000_000;

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static HOST: RefCell<Option<Arc<Host>>> = const { RefCell::new(None) };
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

/// A fault that a test puts in on purpose, to show that the simulation notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    TruncateToHighWatermark,
    AcknowledgeBeforeReplication,
    TrustUncleanReplicas,
}

pub fn has(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

/// A panic in a host's task ends the run with a panic. `main` may use `spawn_local`.
pub fn run<T>(seed: u64, bug: Option<Bug>, main: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .rng_seed(RngSeed::from_bytes(&seed.to_be_bytes()))
        .unhandled_panic(UnhandledPanic::ShutdownRuntime)
        .build()
        .unwrap();
    fastrand::seed(seed);
    PLANTED.set(bug);
    HOST.set(None);
    let local = LocalSet::new();
    let result = local.block_on(&runtime, async {
        BEGAN.set(Some(Instant::now()));
        main.await
    });
    BEGAN.set(None);
    PLANTED.set(None);
    result
}

pub fn host_name() -> i32 {
    Host::current().map_or(0, |host| host.1)
}

pub fn is_running() -> bool {
    BEGAN.get().is_some()
}

pub fn elapsed() -> Option<Duration> {
    BEGAN.get().map(|began| began.elapsed())
}

pub(super) fn wall_ms() -> Option<i64> {
    elapsed().map(|elapsed| FIRST_WALL_MS + elapsed.as_millis() as i64)
}

/// Other tasks run both before the work and before its result is seen, now and then for long.
pub(super) async fn slowly<T>(work: impl FnOnce() -> T) -> T {
    let longest_ms = if fastrand::u8(..50) == 0 { 200 } else { 3 };
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest_ms))).await;
    let result = work();
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..2))).await;
    result
}

/// One process. The tasks that its tasks start are its own too.
#[derive(Debug)]
pub struct Host(Mutex<Tasks>, i32);

#[derive(Debug, Default)]
struct Tasks {
    all: Vec<AbortHandle>,
    killed: bool,
    /// While it is frozen, the tasks that had something to do.
    frozen: Option<Vec<Waker>>,
}

impl Host {
    /// The number names it in logs.
    pub fn new(number: i32) -> Arc<Self> {
        Arc::new(Self(Mutex::default(), number))
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        HOST.with_borrow(Clone::clone)
    }

    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        future: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let (host, future) = (self.clone(), Box::pin(future));
        let task = tokio::spawn(async move {
            let mut future = pin!(future);
            poll_fn(|context| {
                if let Some(waiting) = &mut host.0.lock().frozen {
                    waiting.push(context.waker().clone());
                    return Poll::Pending;
                }
                HOST.set(Some(host.clone()));
                let polled = future.as_mut().poll(context);
                HOST.set(None);
                polled
            })
            .await
        });
        let mut tasks = self.0.lock();
        if tasks.killed {
            task.abort();
        }
        if tasks.all.len() == tasks.all.capacity() {
            tasks.all.retain(|task| !task.is_finished());
            tasks.all.reserve(64);
        }
        tasks.all.push(task.abort_handle());
        task
    }

    pub fn kill(&self) {
        let mut tasks = self.0.lock();
        tasks.killed = true;
        tasks.all.drain(..).for_each(|task| task.abort());
    }

    pub fn freeze(&self) {
        self.0.lock().frozen.get_or_insert_default();
    }

    pub fn thaw(&self) {
        let waiting = self.0.lock().frozen.take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}
