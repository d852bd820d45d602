//! The memory that all connections share: `queued.max.request.bytes`.
//!
//! It has three pools, so that huge frames cannot crowd out ordinary ones, and so that whoever holds memory in one
//! never waits for those that wait for it. A full pool lets one holder at a time overdraw, so some request always
//! completes. Whoever holds memory that others wait for must keep up a pace, or is evicted.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::overdraft::{Overdraft, Turn};
use crate::config::BrokerConfig;
use crate::platform::sys;

pub const SETTING: &str = "queued.max.request.bytes";
const DEFAULT_BYTES: u64 = 256 << 20;
const EXPRESS_BYTES: usize = 1100 << 10;
/// A connection must move this much in each period.
const PACE_BYTES: usize = 256 << 10;
const PACE_PERIOD: Duration = Duration::from_secs(1);
/// How long a frame may wait for memory behind clients that stall. Most that wait so long have stalled themselves.
const QUEUE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Budget {
    /// Frames of up to [`Budget::SMALL_BYTES`].
    pub(super) small: Pool,
    pub(super) large: Pool,
    /// Decoded requests, and answers that are not sent yet.
    pub(super) work: Pool,
}

impl Budget {
    pub(super) const SMALL_BYTES: usize = 4 << 20;

    pub fn new(config: &BrokerConfig) -> Arc<Self> {
        let set = config.queued_bytes.and_then(|bytes| u64::try_from(bytes).ok()).filter(|bytes| *bytes > 0);
        let total = set.unwrap_or_else(|| DEFAULT_BYTES.min(sys::memory_limit() / 4)) as usize;
        // The frame that overdraws is part of the plan.
        let large = (total / 2).saturating_sub(config.request_max_bytes);
        let demand = Arc::<Notify>::default();
        let [small, large, work] =
            [total / 4, large, total / 4].map(|bytes| Pool::new(bytes, demand.clone()));
        Arc::new(Self { small, large, work })
    }
}

#[derive(Debug)]
pub struct Pool {
    kibibytes: Semaphore,
    overdraft: Overdraft,
    /// Lets ordinary requests pass those that wait for much.
    express: Semaphore,
    waiting: AtomicUsize,
    /// Told when anyone begins to wait, in this pool or in another of the budget.
    demand: Arc<Notify>,
    /// The bytes of unsent responses that the pool had no room for.
    debt: AtomicUsize,
    /// Large work waits while the debt is above this, or else it would add more.
    most_debt: usize,
    repaid: Notify,
}

/// A response's part of a pool's debt, until this is dropped.
pub(super) struct Debt<'a>(&'a Pool, usize);

impl Drop for Debt<'_> {
    fn drop(&mut self) {
        self.0.debt.fetch_sub(self.1, Ordering::SeqCst);
        self.0.repaid.notify_waiters();
    }
}

impl Pool {
    fn new(bytes: usize, demand: Arc<Notify>) -> Self {
        let [kibibytes, express] = [bytes - bytes / 4, bytes / 4]
            .map(|bytes| Semaphore::new((bytes >> 10).min(Semaphore::MAX_PERMITS)));
        Self {
            kibibytes,
            express,
            overdraft: Overdraft::default(),
            waiting: AtomicUsize::new(0),
            demand,
            debt: AtomicUsize::new(0),
            most_debt: bytes / 4,
            repaid: Notify::new(),
        }
    }

    pub(super) fn owe(&self, bytes: usize) -> Debt<'_> {
        self.debt.fetch_add(bytes, Ordering::SeqCst);
        Debt(self, bytes)
    }

    /// Waits until the responses that found no room have been read, or their clients evicted.
    pub(super) async fn solvent(&self) {
        loop {
            let repaid = self.repaid.notified();
            if self.debt.load(Ordering::SeqCst) <= self.most_debt {
                return;
            }
            repaid.await;
        }
    }

    pub(super) fn note_eviction(&self) {
        self.overdraft.note_eviction();
    }

    /// Resolves if a wait for this pool has gone on for long, and its turns still go to clients that have stalled.
    pub(super) async fn is_hopeless(&self) {
        tokio::time::sleep(QUEUE_PATIENCE).await;
        while !self.overdraft.is_crowded() {
            tokio::time::sleep(PACE_PERIOD).await;
        }
    }

    pub fn charge(&self) -> Charge<'_> {
        Charge { pool: self, paid: None, express: None, overdraft: None }
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }
}

/// Memory that is held, until this is dropped.
#[derive(Debug)]
pub struct Charge<'a> {
    pub(super) pool: &'a Pool,
    paid: Option<SemaphorePermit<'a>>,
    express: Option<SemaphorePermit<'a>>,
    /// Nothing more is charged after this.
    overdraft: Option<Turn>,
}

impl<'a> Charge<'a> {
    fn missing(&self, bytes: usize) -> u32 {
        let paid = self.paid.iter().chain(&self.express).map(SemaphorePermit::num_permits).sum();
        if self.overdraft.is_some() {
            0
        } else {
            bytes.div_ceil(1 << 10).saturating_sub(paid).min(u32::MAX as usize) as u32
        }
    }

    fn add(&mut self, permit: SemaphorePermit<'a>) {
        match &mut self.paid {
            Some(paid) => paid.merge(permit),
            paid => *paid = Some(permit),
        }
    }

    /// Raises the charge to `bytes`, if the pool has that much.
    pub(super) fn try_raise(&mut self, bytes: usize) -> bool {
        self.pool.kibibytes.try_acquire_many(self.missing(bytes)).map(|permit| self.add(permit)).is_ok()
    }

    /// `is_final` if it will not be raised again.
    pub async fn raise(&mut self, bytes: usize, is_final: bool) {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        if self.try_raise(bytes) {
            return;
        }
        let pool = self.pool;
        pool.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&pool.waiting);
        pool.demand.notify_waiters();
        tokio::select! {
            biased;
            Ok(permit) = pool.kibibytes.acquire_many(self.missing(bytes)) => self.add(permit),
            Ok(permit) = pool.express.acquire_many(self.missing(bytes)), if is_final && self.express.is_none() && bytes <= EXPRESS_BYTES => self.express = Some(permit),
            turn = pool.overdraft.take() => self.overdraft = Some(turn),
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        (self.paid.is_some() || self.express.is_some() || self.overdraft.is_some()) && self.pool.is_wanted()
    }

    /// Resolves once this has been held for a period, and others wait for it.
    pub async fn overstayed(&self) {
        Pace::default().lapsed(self.pool, || self.is_wanted()).await;
    }
}

/// How a transfer is getting on.
#[derive(Debug, Default)]
pub(super) struct Pace {
    due: Option<Instant>,
    bytes: usize,
}

impl Pace {
    /// Returns whether the transfer has now kept the pace, and so begins a new period.
    pub fn advance(&mut self, bytes: usize) -> bool {
        self.bytes += bytes;
        let has_kept_pace = self.bytes >= PACE_BYTES;
        if has_kept_pace {
            *self = Self::default();
        }
        has_kept_pace
    }

    /// Resolves once a period has passed with too little progress, and `matters` holds. That is asked again whenever
    /// someone begins to wait for memory of `pool`'s budget. It keeps its place when cancelled.
    pub async fn lapsed(&mut self, pool: &Pool, matters: impl Fn() -> bool) {
        tokio::time::sleep_until(*self.due.get_or_insert_with(|| Instant::now() + PACE_PERIOD)).await;
        loop {
            let demand = pool.demand.notified();
            if matters() {
                return;
            }
            demand.await;
        }
    }
}
