//! Runs long request work without blocking the async workers, which all other clients need.
//!
//! A lane is a semaphore for one kind of long work. The work runs off the async workers, and only while it
//! holds one of the lane's permits. So neither the threads that such work occupies nor the memory that it
//! builds up grow with the number of connections, and one kind of work cannot starve another.
//!
//! A listing is a short request whose response grows with what the broker holds, such as ListGroups.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

use crate::config::BrokerConfig;
use crate::group::{CompiledRegex, RegexError};
use crate::network::ClientConnection;
use crate::platform::{Meter, as_long_work, off_workers};

/// How long a listing may keep its permit while it is waiting and not working.
const MAX_IDLE_PERMIT_TIME: Duration = Duration::from_millis(100);

/// The node's lanes, one for each kind of long work.
#[derive(Debug)]
pub(super) struct Lanes {
    /// The lane for large requests. The memory budget has already admitted them, so it only limits threads.
    large_requests: Semaphore,
    /// The lane for listings.
    listings: Semaphore,
    /// The lane for large Metadata responses. It is separate because other listings can be held up by slow
    /// coordinators, and clients then need Metadata more than ever.
    metadata: Semaphore,
    /// The lane for compiling costly regular expressions.
    regexes: Semaphore,
}

impl Default for Lanes {
    fn default() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            large_requests: Semaphore::new(processors),
            listings: Semaphore::new(processors.div_ceil(2).min(4)),
            metadata: Semaphore::new(processors.div_ceil(2).min(4)),
            regexes: Semaphore::new(1),
        }
    }
}

impl Lanes {
    /// Runs the handler of a large request. The handler holds a permit only while it is being polled, because
    /// it may wait for minutes in between, as a JoinGroup does.
    pub async fn run_large<T>(&self, handler: impl Future<Output = T>) -> T {
        let mut handler = pin!(as_long_work(handler));
        loop {
            let permit = self.large_requests.acquire().await;
            if let Poll::Ready(output) = poll_off_workers(handler.as_mut()).await {
                return output;
            }
            drop(permit);
            next_wake().await;
        }
    }

    /// Runs a listing whose response is for `client`.
    pub async fn run_listing<T>(&self, client: &ClientConnection, listing: impl Future<Output = T>) -> T {
        Self::run_listing_in(&self.listings, client, listing).await
    }

    /// As [`Self::run_listing`], but in Metadata's own lane.
    pub async fn run_metadata_listing<T>(
        &self,
        client: &ClientConnection,
        listing: impl Future<Output = T>,
    ) -> T {
        Self::run_listing_in(&self.metadata, client, listing).await
    }

    /// Polls `listing` off the async workers, under a permit of `lane`.
    ///
    /// A listing keeps its permit through short waits, because its half-built response takes memory all the
    /// while. But a coordinator that has to load or to commit can take seconds, and other listings should not
    /// wait for that. So a listing that has been idle for [`MAX_IDLE_PERMIT_TIME`] releases its permit, and
    /// takes a new one when it is woken.
    async fn run_listing_in<T>(
        lane: &Semaphore,
        client: &ClientConnection,
        listing: impl Future<Output = T>,
    ) -> T {
        let mut listing = pin!(as_long_work(listing));
        let mut permit = None;
        let mut needs_permit = true;
        loop {
            if needs_permit && permit.is_none() {
                permit = Some(lane.acquire().await);
                client.await_room_for_responses().await;
            }
            if let Poll::Ready(output) = poll_off_workers(listing.as_mut()).await {
                return output;
            }
            // If the timer fires, the listing may have been woken at the same moment, and the two wake-ups
            // cannot be told apart. So the listing is polled once more, without a permit.
            needs_permit = tokio::select! {
                biased;
                () = tokio::time::sleep(MAX_IDLE_PERMIT_TIME), if permit.is_some() => false,
                () = next_wake() => true,
            };
            permit.take_if(|_| !needs_permit);
        }
    }

    /// Compiles a regular expression that `client` has sent. An expression that needs more memory than
    /// `max.regex.bytes` is refused.
    pub async fn compile_regex(
        &self,
        text: &str,
        config: &BrokerConfig,
        meter: &Meter,
        client: &ClientConnection,
    ) -> Result<CompiledRegex, RegexError> {
        /// Ordinary expressions compile within this much memory, in milliseconds. They take no permit, and so
        /// never wait behind costly expressions.
        const ORDINARY_REGEX_BYTES: usize = 64 << 10;

        let max_bytes = config.max_regex_bytes;
        match off_workers(|| CompiledRegex::compile(text, ORDINARY_REGEX_BYTES.min(max_bytes))) {
            Err(RegexError::TooComplex) => {}
            compiled => return compiled,
        }
        let _permit = self.regexes.acquire().await;
        off_workers(|| CompiledRegex::compile(text, max_bytes)).inspect_err(|_| {
            meter.record_refusal("max.regex.bytes", format_args!("a pattern from {}", client.peer));
        })
    }
}

/// Runs `query` for each group or transactional id that a request names, and returns the results in that
/// order.
///
/// Many queries are in flight together. A handler that runs in a lane pays for a thread handover each time
/// that it is woken, so it should collect many results with each wake-up.
pub async fn query_each<T, F: Future>(items: Vec<T>, query: impl FnMut(T) -> F) -> Vec<F::Output> {
    const IN_FLIGHT: usize = 128;

    stream::iter(items).map(query).buffered(IN_FLIGHT).collect().await
}

/// Polls `work` once, off the async workers, with the current task's waker.
async fn poll_off_workers<T>(mut work: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
    poll_fn(|context| Poll::Ready(off_workers(|| work.as_mut().poll(context)))).await
}

/// Resolves the next time that the current task is woken. Pending work holds this task's waker, so that is
/// when the work should be polled again.
async fn next_wake() {
    let mut is_woken = false;
    poll_fn(|_| if std::mem::replace(&mut is_woken, true) { Poll::Ready(()) } else { Poll::Pending }).await
}
