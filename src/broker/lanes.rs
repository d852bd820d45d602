//! Where requests run whose work is too long for the async workers, which every other client needs.
//!
//! Such work takes turns, so that neither its threads nor the memory that it builds grow with the connections.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;

use crate::config::BrokerConfig;
use crate::group::{Pattern, PatternError};
use crate::network::Client;
use crate::platform::{Meter, as_long_work, off_workers};

const LONG_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct Lanes {
    /// For requests that are large themselves. The memory budget has already admitted them.
    large: Semaphore,
    /// For short requests whose responses grow with what the broker holds.
    listings: Semaphore,
    /// The same for Metadata, which clients need most when coordinators are slow.
    metadata: Semaphore,
    patterns: Semaphore,
}

impl Default for Lanes {
    fn default() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            large: Semaphore::new(processors),
            listings: Semaphore::new(processors.div_ceil(2).min(4)),
            metadata: Semaphore::new(processors.div_ceil(2).min(4)),
            patterns: Semaphore::new(1),
        }
    }
}

impl Lanes {
    /// Runs the handler of a large request. It has a turn only while it works, since it may wait for minutes.
    pub async fn run_large<T>(&self, handler: impl Future<Output = T>) -> T {
        let mut handler = pin!(as_long_work(handler));
        loop {
            let turn = self.large.acquire().await;
            if let Poll::Ready(done) = poll_off_workers(handler.as_mut()).await {
                return done;
            }
            drop(turn);
            next_wake().await;
        }
    }

    /// Runs work that lists what the broker holds, for a response to `client`.
    pub async fn run_listing<T>(&self, client: &Client, listing: impl Future<Output = T>) -> T {
        Self::list_in(&self.listings, client, listing).await
    }

    pub async fn run_metadata_listing<T>(&self, client: &Client, listing: impl Future<Output = T>) -> T {
        Self::list_in(&self.metadata, client, listing).await
    }

    /// A listing keeps its turn while it waits, since its response grows until the end. But a coordinator that has to load
    /// or to commit can take seconds, and other listings need not wait for that.
    async fn list_in<T>(lane: &Semaphore, client: &Client, listing: impl Future<Output = T>) -> T {
        let (mut listing, mut turn) = (pin!(as_long_work(listing)), None);
        let mut needs_turn = true;
        loop {
            if needs_turn && turn.is_none() {
                turn = Some(lane.acquire().await);
                client.await_room_for_responses().await;
            }
            if let Poll::Ready(done) = poll_off_workers(listing.as_mut()).await {
                return done;
            }
            // The timer's wake may hide the listing's own, so the listing is polled once more after it.
            needs_turn = tokio::select! {
                biased;
                () = tokio::time::sleep(LONG_WAIT), if turn.is_some() => false,
                () = next_wake() => true,
            };
            turn.take_if(|_| !needs_turn);
        }
    }

    /// Compiles a regular expression from `client`. One that needs more than `max.regex.bytes` is refused.
    pub async fn compile_pattern(
        &self,
        text: &str,
        config: &BrokerConfig,
        meter: &Meter,
        client: &Client,
    ) -> Result<Pattern, PatternError> {
        /// Ordinary patterns fit this, within milliseconds, and so never wait behind costly ones.
        const MODEST_BYTES: usize = 64 << 10;

        let max_bytes = config.max_regex_bytes;
        match off_workers(|| Pattern::compile(text, MODEST_BYTES.min(max_bytes))) {
            Err(PatternError::TooComplex) => {}
            compiled => return compiled,
        }
        let _turn = self.patterns.acquire().await;
        off_workers(|| Pattern::compile(text, max_bytes)).inspect_err(|_| {
            meter.refuse("max.regex.bytes", format_args!("a pattern from {}", client.peer));
        })
    }
}

/// Runs `ask` for each group or transactional id that a request names, and returns the results in that order.
///
/// Many are in flight together, because a long handler hands over its worker every time that it is woken.
pub async fn query_each<T, F: Future>(items: Vec<T>, ask: impl FnMut(T) -> F) -> Vec<F::Output> {
    const IN_FLIGHT: usize = 128;

    stream::iter(items).map(ask).buffered(IN_FLIGHT).collect().await
}

async fn poll_off_workers<T>(mut work: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
    poll_fn(|context| Poll::Ready(off_workers(|| work.as_mut().poll(context)))).await
}

/// Work that is pending has this task's waker, so the next poll of the task is its cue.
async fn next_wake() {
    let mut is_woken = false;
    poll_fn(|_| if std::mem::replace(&mut is_woken, true) { Poll::Ready(()) } else { Poll::Pending }).await
}
