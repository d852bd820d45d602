//! Owns the memory budget that all connections share, `queued.max.request.bytes`.
//!
//! The budget has three pools, so that huge frames cannot crowd out ordinary ones, and so that a request that
//! holds memory in one pool never waits for requests that are waiting for that same memory. A full pool lets
//! one holder at a time overdraw it, so some request always completes. A connection that holds memory which
//! others wait for must keep transferring bytes at a minimum pace, or it is evicted, which means closed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::overdraft::{Overdraft, OverdraftPermit};
use crate::config::BrokerConfig;
use crate::platform::sys;

pub const BUDGET_SETTING: &str = "queued.max.request.bytes";
/// The upper bound of the default budget.
const DEFAULT_BYTES: u64 = 256 << 20;
/// The largest charge that may use a pool's express share. A request with one default-sized batch fits.
const EXPRESS_BYTES: usize = 1100 << 10;
/// The bytes that a connection must send or receive in each `PACE_PERIOD` while others wait for its memory.
const PACE_BYTES: usize = 256 << 10;
const PACE_PERIOD: Duration = Duration::from_secs(1);
/// How long a frame may wait for memory behind stalled clients before its own connection is closed. A client
/// whose frame has waited so long has usually stalled too.
const MAX_QUEUE_WAIT: Duration = Duration::from_secs(10);

/// The memory for requests and unsent responses, split into pools.
#[derive(Debug)]
pub struct MemoryBudget {
    /// The pool for request frames of up to [`MemoryBudget::SMALL_FRAME_BYTES`].
    pub(super) small: MemoryPool,
    /// The pool for larger request frames.
    pub(super) large: MemoryPool,
    /// The pool for decoded requests, and for responses that have not been sent yet.
    pub(super) work: MemoryPool,
}

impl MemoryBudget {
    pub(super) const SMALL_FRAME_BYTES: usize = 4 << 20;

    pub fn new(config: &BrokerConfig) -> Arc<Self> {
        let set = config.queued_bytes.and_then(|bytes| u64::try_from(bytes).ok()).filter(|bytes| *bytes > 0);
        let total = set.unwrap_or_else(|| DEFAULT_BYTES.min(sys::memory_limit() / 4)) as usize;
        // One frame of the maximum size may overdraw the large pool, so the pool leaves room for that frame.
        let large = (total / 2).saturating_sub(config.request_max_bytes);
        let demand = Arc::<Notify>::default();
        let pool = |bytes| MemoryPool::new(bytes, demand.clone());
        Arc::new(Self { small: pool(total / 4), large: pool(large), work: pool(total / 4) })
    }
}

/// One part of the budget. Memory is counted in semaphore permits of one KiB each.
#[derive(Debug)]
pub struct MemoryPool {
    /// Three quarters of the pool, granted in order of arrival.
    kibibytes: Semaphore,
    overdraft: Overdraft,
    /// The other quarter, which is kept for small charges so that they need not queue behind large ones.
    express: Semaphore,
    /// The number of charges that are waiting for this pool's memory.
    waiting: AtomicUsize,
    /// Notified when a charge begins to wait, in this pool or in any other pool of the budget.
    waiter_arrived: Arc<Notify>,
    /// The bytes of unsent responses that the pool had no room for.
    debt: AtomicUsize,
    /// Requests with large responses wait while the debt is above this, because they would add to it.
    max_debt: usize,
    /// Notified whenever the debt falls.
    repaid: Notify,
}

/// One unsent response's share of a pool's debt. Dropping this value repays the share.
pub(super) struct ResponseDebt<'a>(&'a MemoryPool, usize);

impl Drop for ResponseDebt<'_> {
    fn drop(&mut self) {
        self.0.debt.fetch_sub(self.1, Ordering::SeqCst);
        self.0.repaid.notify_waiters();
    }
}

impl MemoryPool {
    fn new(bytes: usize, waiter_arrived: Arc<Notify>) -> Self {
        let semaphore = |bytes: usize| Semaphore::new((bytes >> 10).min(Semaphore::MAX_PERMITS));
        Self {
            kibibytes: semaphore(bytes - bytes / 4),
            express: semaphore(bytes / 4),
            overdraft: Overdraft::default(),
            waiting: AtomicUsize::new(0),
            waiter_arrived,
            debt: AtomicUsize::new(0),
            max_debt: bytes / 4,
            repaid: Notify::new(),
        }
    }

    /// Records that a response holds `bytes` which the pool had no room for.
    pub(super) fn add_debt(&self, bytes: usize) -> ResponseDebt<'_> {
        self.debt.fetch_add(bytes, Ordering::SeqCst);
        ResponseDebt(self, bytes)
    }

    /// Waits until the debt is within its limit. The debt falls as clients read the responses that found no
    /// room, or are evicted.
    pub(super) async fn await_debt_repaid(&self) {
        loop {
            let repaid = self.repaid.notified();
            if self.debt.load(Ordering::SeqCst) <= self.max_debt {
                return;
            }
            repaid.await;
        }
    }

    /// Records that a stalled client was disconnected to free memory of this pool.
    pub(super) fn note_eviction(&self) {
        self.overdraft.note_eviction();
    }

    /// Resolves once the caller has waited for `MAX_QUEUE_WAIT` and the pool is still evicting stalled
    /// clients. The caller should then stop waiting for memory and close its connection.
    pub(super) async fn await_stalled_queue(&self) {
        tokio::time::sleep(MAX_QUEUE_WAIT).await;
        while !self.overdraft.has_recent_eviction() {
            tokio::time::sleep(PACE_PERIOD).await;
        }
    }

    /// Returns a charge of zero bytes, which the caller grows as it needs memory.
    pub fn empty_charge(&self) -> MemoryCharge<'_> {
        MemoryCharge { pool: self, permits: None, express: None, overdraft: None }
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

/// Memory that one holder has reserved in a pool. Dropping the charge gives the memory back.
#[derive(Debug)]
pub struct MemoryCharge<'a> {
    pub(super) pool: &'a MemoryPool,
    permits: Option<SemaphorePermit<'a>>,
    express: Option<SemaphorePermit<'a>>,
    /// A charge that holds the overdraft permit may grow to any size without taking more from the pool.
    overdraft: Option<OverdraftPermit>,
}

impl<'a> MemoryCharge<'a> {
    /// Returns the KiB that the charge must still acquire in order to cover `bytes`.
    fn missing_kibibytes(&self, bytes: usize) -> u32 {
        let paid = self.permits.iter().chain(&self.express).map(SemaphorePermit::num_permits).sum();
        if self.overdraft.is_some() {
            0
        } else {
            bytes.div_ceil(1 << 10).saturating_sub(paid).min(u32::MAX as usize) as u32
        }
    }

    fn add(&mut self, permit: SemaphorePermit<'a>) {
        match &mut self.permits {
            Some(paid) => paid.merge(permit),
            paid => *paid = Some(permit),
        }
    }

    /// Grows the charge to `bytes` if the pool has that much free now, and returns whether it did.
    pub(super) fn try_grow_to(&mut self, bytes: usize) -> bool {
        self.pool
            .kibibytes
            .try_acquire_many(self.missing_kibibytes(bytes))
            .map(|permit| self.add(permit))
            .is_ok()
    }

    /// Grows the charge to `bytes`, waiting for free memory or for the overdraft permit. `is_final` promises
    /// that the charge will not grow again, which lets a small charge use the express share.
    pub async fn grow_to(&mut self, bytes: usize, is_final: bool) {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        if self.try_grow_to(bytes) {
            return;
        }
        let pool = self.pool;
        pool.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&pool.waiting);
        pool.waiter_arrived.notify_waiters();
        let may_use_express = is_final && self.express.is_none() && bytes <= EXPRESS_BYTES;
        tokio::select! {
            biased;
            Ok(permit) = pool.kibibytes.acquire_many(self.missing_kibibytes(bytes)) => self.add(permit),
            Ok(permit) = pool.express.acquire_many(self.missing_kibibytes(bytes)), if may_use_express => {
                self.express = Some(permit);
            }
            permit = pool.overdraft.acquire() => self.overdraft = Some(permit),
        }
    }

    /// Whether this charge holds memory while other charges wait for the same pool.
    pub(super) fn blocks_others(&self) -> bool {
        (self.permits.is_some() || self.express.is_some() || self.overdraft.is_some())
            && self.pool.has_waiters()
    }

    /// Resolves once a `PACE_PERIOD` has passed and other charges are waiting for the memory that this one
    /// holds.
    pub async fn await_held_too_long(&self) {
        TransferPace::default().await_too_slow(self.pool, || self.blocks_others()).await;
    }
}

/// Tracks whether a connection moves at least `PACE_BYTES` in each `PACE_PERIOD`.
#[derive(Debug, Default)]
pub(super) struct TransferPace {
    /// The end of the current period, which begins when the connection first has to wait.
    period_end: Option<Instant>,
    /// The bytes moved in the current period.
    bytes: usize,
}

impl TransferPace {
    /// Counts transferred bytes. Returns whether they complete this period's minimum, in which case a new
    /// period begins.
    pub fn advance(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        let has_kept_pace = self.bytes >= PACE_BYTES;
        if has_kept_pace {
            *self = Self::default();
        }
        has_kept_pace
    }

    /// Resolves once the period has ended with too few bytes moved and `blocks_others` returns true. That
    /// condition is checked again whenever a charge begins to wait in any pool of `pool`'s budget. Cancelling
    /// the future does not restart the period.
    pub async fn await_too_slow(&mut self, pool: &MemoryPool, blocks_others: impl Fn() -> bool) {
        tokio::time::sleep_until(*self.period_end.get_or_insert_with(|| Instant::now() + PACE_PERIOD)).await;
        loop {
            let demand = pool.waiter_arrived.notified();
            if blocks_others() {
                return;
            }
            demand.await;
        }
    }
}
