//! The simulation's runtime: simulated processes on one thread, with a clock that jumps to the next timer.
//!
//! During [`run`], this thread's clocks, its random ids and the timing of blocking work all follow from the
//! seed, so one seed replays the run of a whole cluster.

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
    static WITHOUT_SESSIONS: Cell<bool> = const { Cell::new(false) };
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
    static HOST: RefCell<Option<Arc<SimHost>>> = const { RefCell::new(None) };
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

/// A bug that a test switches on deliberately, to prove that the simulation's audit catches it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// A follower truncates its log to the high watermark, as Kafka did before KIP-101.
    TruncateToHighWatermark,
    /// A leader acknowledges a write before the ISR has it.
    AcknowledgeBeforeReplication,
    /// The controller treats a replica that crashed as if it had shut down cleanly.
    TrustUncleanReplicas,
    /// A coordinator goes on writing markers while a backup takes its cut.
    IgnoreMarkerHold,
    /// A follower serves a consumer up to its log end offset.
    ReadPastFollowerHighWatermark,
    /// A coordinator lets a partition's earlier leader write a share group's progress.
    AcceptShareStateFromAnyLeader,
    /// A replica of a tiered topic applies its local retention to segments that have not been uploaded.
    DeleteBeforeUpload,
}

/// Whether the current run has this bug switched on.
pub fn is_planted(bug: Bug) -> bool {
    PLANTED.get() == Some(bug)
}

/// Makes followers fetch as they do at cluster level 1, for the rest of the current run.
pub fn fetch_without_sessions() {
    WITHOUT_SESSIONS.set(true);
}

pub fn fetches_without_sessions() -> bool {
    is_running() && WITHOUT_SESSIONS.get()
}

/// Runs `main` in a simulation with this seed. A panic in any host's task ends the run with a panic. `main`
/// may use `spawn_local`.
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
    WITHOUT_SESSIONS.set(false);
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

/// Returns the id of the host whose task is running, or 0 outside any host.
pub fn host_id() -> i32 {
    SimHost::current().map_or(0, |host| host.id)
}

pub fn is_running() -> bool {
    BEGAN.get().is_some()
}

/// Returns the simulated time since the run began, or `None` outside a simulation.
pub fn elapsed() -> Option<Duration> {
    BEGAN.get().map(|began| began.elapsed())
}

pub(super) fn wall_ms() -> Option<i64> {
    elapsed().map(|elapsed| FIRST_WALL_MS + elapsed.as_millis() as i64)
}

/// Stands in for a blocking thread. Sleeps for a random time before and after `work`, so that other tasks
/// interleave with it. One call in 50 is delayed by up to 200 ms, as on a stalled disk.
pub(super) async fn run_with_random_delay<T>(work: impl FnOnce() -> T) -> T {
    let longest_ms = if fastrand::u8(..50) == 0 { 200 } else { 3 };
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest_ms))).await;
    let result = work();
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..2))).await;
    result
}

/// One simulated process. A task that is spawned by one of its tasks belongs to the same host, so the whole
/// process can be killed or frozen.
#[derive(Debug)]
pub struct SimHost {
    tasks: Mutex<HostTasks>,
    id: i32,
}

#[derive(Debug, Default)]
struct HostTasks {
    all: Vec<AbortHandle>,
    killed: bool,
    /// `Some` while the host is frozen. Holds the wakers of the tasks that were polled during the freeze.
    frozen: Option<Vec<Waker>>,
}

impl SimHost {
    /// Creates a host. `id` identifies it in log lines.
    pub fn new(id: i32) -> Arc<Self> {
        Arc::new(Self { tasks: Mutex::default(), id })
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        HOST.with_borrow(Clone::clone)
    }

    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        future: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let host = self.clone();
        let future = Box::pin(future);
        let task = tokio::spawn(async move {
            let mut future = pin!(future);
            poll_fn(|context| {
                if let Some(waiting) = &mut host.tasks.lock().frozen {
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
        let mut tasks = self.tasks.lock();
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

    /// Aborts all of the host's tasks, and any that it spawns later, like SIGKILL.
    pub fn kill(&self) {
        let mut tasks = self.tasks.lock();
        tasks.killed = true;
        tasks.all.drain(..).for_each(|task| task.abort());
    }

    /// Keeps the host's tasks from running until [`Self::thaw`], like SIGSTOP.
    pub fn freeze(&self) {
        self.tasks.lock().frozen.get_or_insert_default();
    }

    pub fn thaw(&self) {
        let waiting = self.tasks.lock().frozen.take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}
