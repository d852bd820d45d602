//! A store of objects, with the threads on which its requests run and the record of how they fare.
//!
//! The threads are apart from the broker's and have a lower priority. So a store that hangs takes no thread from a
//! client, and uploads give way to clients when the processors are busy.

use std::fmt::{self, Debug};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use metrics::{Counter, Histogram};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::time::Instant;

use crate::config::RemoteConfig;
use crate::platform::{Meter, blocking, run_on, spawn_on, sys};
use crate::types::Id;

/// The most requests that wait for the store at once. Each takes a thread.
const MAX_THREADS: usize = 96;

/// Why a request to the store failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The store has no object of this name.
    #[error("the object {0} is missing")]
    Missing(String),
    /// The object of this name is not what was written.
    #[error("the object {0} is damaged: {1}")]
    Damaged(String, &'static str),
    /// The request may succeed later. It may also have taken effect, or still do so.
    #[error("{0}")]
    Unavailable(String),
}

pub type StoreResult<T> = Result<T, StoreError>;

/// How much of the processors' time a request may take from clients.
#[derive(Debug, Clone, Copy)]
pub enum Priority {
    /// A small share, even while the processors are busy.
    Low,
    /// None. The request hardly advances while they are busy.
    SpareTime,
}

/// What lies directly below one name in the store.
#[derive(Debug, Default)]
pub struct Listing {
    /// The name and the size of each object.
    pub objects: Vec<(String, u64)>,
    /// The names below which there are further objects.
    pub dirs: Vec<String>,
}

/// The requests that a real or a simulated store serves. A key is a path with `/` between its parts.
pub trait Backend: Debug + Send + Sync {
    /// Stores an object durably and whole, or not at all.
    fn put(&self, key: String, bytes: Bytes) -> BoxFuture<'_, StoreResult<()>>;
    fn get(&self, key: String, range: Option<Range<u64>>) -> BoxFuture<'_, StoreResult<Bytes>>;
    fn list(&self, dir: String) -> BoxFuture<'_, StoreResult<Listing>>;
    /// Succeeds also for objects that are gone already.
    fn delete(&self, keys: Vec<String>) -> BoxFuture<'_, StoreResult<()>>;
    /// Deletes every object below `dir`.
    fn delete_dir(&self, dir: String) -> BoxFuture<'_, StoreResult<()>>;
}

#[derive(Debug, Clone, Copy)]
enum Operation {
    Put,
    Get,
    List,
    Delete,
}

/// The names of the operations in the metrics, in their order.
const OPERATIONS: [&str; 4] = ["put", "get", "list", "delete"];

/// How one kind of request has fared.
#[derive(Debug)]
struct Outcomes {
    succeeded: Counter,
    failed: Counter,
    seconds: Histogram,
    /// The error of the last request, if that has failed.
    failure: Mutex<Option<String>>,
}

/// A store. It may be shared between threads, and used from any runtime.
pub struct Store {
    backend: Arc<dyn Backend>,
    url: String,
    /// For each [`Priority`].
    runtimes: [Handle; 2],
    /// `None` for a simulated store, which runs on the simulation's thread.
    threads: Option<[Runtime; 2]>,
    outcomes: [Outcomes; 4],
    uploaded_bytes: Counter,
    downloaded_bytes: Counter,
}

impl Store {
    /// Prepares to use the store that `config` names, and sends no request. The error says what is wrong with the
    /// settings.
    pub fn open(config: &RemoteConfig, meter: &Meter) -> Result<Arc<Self>, String> {
        let url = config.url.as_deref().unwrap_or_default();
        let backend = open_backend(url, config)?;
        let start = |name, set_priority: fn()| {
            tokio::runtime::Builder::new_multi_thread()
                .enable_all()
                .thread_name(name)
                .worker_threads(1)
                .max_blocking_threads(MAX_THREADS)
                .on_thread_start(set_priority)
                .build()
                .map_err(|error| format!("cannot start the threads for {url}: {error}"))
        };
        let threads = [
            start("ottla-remote", sys::lower_thread_priority)?,
            start("ottla-upload", sys::use_only_spare_time)?,
        ];
        Ok(Self::new(backend, url, Some(threads), meter))
    }

    /// Whether `place` is meant as the URL of a store, and not as a path.
    pub fn is_url(place: &str) -> bool {
        place.contains("://")
    }

    pub(super) fn new(
        backend: Arc<dyn Backend>,
        url: &str,
        threads: Option<[Runtime; 2]>,
        meter: &Meter,
    ) -> Arc<Self> {
        let outcomes = OPERATIONS.map(|operation| {
            let counter = |outcome| {
                let labels = [("operation", operation), ("outcome", outcome)];
                meter.counter(
                    "ottla_remote_requests_total",
                    "Requests to the store, each with its retries.",
                    &labels,
                )
            };
            let help = "Time that a request to the store takes, with its retries.";
            Outcomes {
                succeeded: counter("ok"),
                failed: counter("failed"),
                seconds: meter.duration_histogram(
                    "ottla_remote_request_duration_seconds",
                    help,
                    &[("operation", operation)],
                ),
                failure: Mutex::default(),
            }
        });
        Arc::new(Self {
            backend,
            url: url.into(),
            runtimes: [0, 1]
                .map(|at| threads.as_ref().map_or_else(Handle::current, |it| it[at].handle().clone())),
            threads,
            outcomes,
            uploaded_bytes: meter.counter(
                "ottla_remote_uploaded_bytes_total",
                "Bytes put into the store.",
                &[],
            ),
            downloaded_bytes: meter.counter(
                "ottla_remote_downloaded_bytes_total",
                "Bytes read from the store.",
                &[],
            ),
        })
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtimes[Priority::Low as usize]
    }

    /// Runs long work, such as checksums, on the store's threads.
    pub async fn compute<T: Send + 'static>(
        &self,
        priority: Priority,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        run_on(&self.runtimes[priority as usize], blocking(work)).await
    }

    /// Runs `work` on the store's threads, and blocks the calling thread until it has ended. It is for commands.
    pub fn wait_for<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, receiver) = std::sync::mpsc::channel();
        spawn_on(self.runtime(), async move { drop(sender.send(work.await)) });
        receiver.recv().expect("the store's threads run for as long as the store exists")
    }

    /// The error of some kind of request whose last one has failed.
    pub fn failure(&self) -> Option<String> {
        self.outcomes.iter().find_map(|outcomes| outcomes.failure.lock().clone())
    }

    pub async fn put(&self, key: String, bytes: Bytes) -> StoreResult<()> {
        self.put_with(Priority::Low, key, bytes).await
    }

    pub async fn put_with(&self, priority: Priority, key: String, bytes: Bytes) -> StoreResult<()> {
        let size = bytes.len() as u64;
        self.send(Operation::Put, priority, move |backend| backend.put(key, bytes)).await?;
        self.uploaded_bytes.increment(size);
        Ok(())
    }

    pub async fn get(&self, key: String, range: Option<Range<u64>>) -> StoreResult<Bytes> {
        let bytes = self.send(Operation::Get, Priority::Low, move |backend| backend.get(key, range)).await?;
        self.downloaded_bytes.increment(bytes.len() as u64);
        Ok(bytes)
    }

    pub async fn list(&self, dir: String) -> StoreResult<Listing> {
        self.send(Operation::List, Priority::Low, move |backend| backend.list(dir)).await
    }

    pub async fn delete(&self, keys: Vec<String>) -> StoreResult<()> {
        if keys.is_empty() {
            return Ok(());
        }
        self.send(Operation::Delete, Priority::Low, move |backend| backend.delete(keys)).await
    }

    pub async fn delete_dir(&self, dir: String) -> StoreResult<()> {
        self.send(Operation::Delete, Priority::Low, move |backend| backend.delete_dir(dir)).await
    }

    /// Writes, reads, lists and deletes a small object. Nobody else may use the same `id` at the same time.
    pub async fn check(&self, id: Id) -> StoreResult<()> {
        const CONTENT: Bytes =
            Bytes::from_static(b"ottla checks that this store works, and deletes this again.\n");
        let dir = format!("ottla-check.{id}");
        let key = format!("{dir}/check");
        self.put(key.clone(), CONTENT).await?;
        let read = self.get(key.clone(), None).await;
        let listed = self.list(dir).await;
        self.delete(vec![key.clone()]).await?;
        if read? != CONTENT {
            return Err(StoreError::Damaged(key, "it was read back with other bytes"));
        }
        if listed?.objects.is_empty() { Err(StoreError::Missing(key)) } else { Ok(()) }
    }

    async fn send<T: Send + 'static>(
        &self,
        operation: Operation,
        priority: Priority,
        request: impl for<'a> FnOnce(&'a dyn Backend) -> BoxFuture<'a, StoreResult<T>> + Send + 'static,
    ) -> StoreResult<T> {
        let began = Instant::now();
        let backend = self.backend.clone();
        let result = run_on(&self.runtimes[priority as usize], async move { request(&*backend).await }).await;
        let outcomes = &self.outcomes[operation as usize];
        outcomes.seconds.record(began.elapsed());
        let failure = match &result {
            Err(StoreError::Unavailable(why)) => Some(why.clone()),
            _ => None,
        };
        if failure.is_some() { &outcomes.failed } else { &outcomes.succeeded }.increment(1);
        *outcomes.failure.lock() = failure;
        result
    }
}

#[cfg(feature = "remote")]
use super::backend::open as open_backend;

#[cfg(not(feature = "remote"))]
fn open_backend(url: &str, _: &RemoteConfig) -> Result<Arc<dyn Backend>, String> {
    Err(format!("{url} cannot be used, because this ottla was built without the Cargo feature `remote`"))
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

impl Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

impl Drop for Store {
    /// Does not wait for the requests in flight, so a store that hangs cannot hold up a shutdown.
    fn drop(&mut self) {
        self.threads.take().into_iter().flatten().for_each(Runtime::shutdown_background);
    }
}
