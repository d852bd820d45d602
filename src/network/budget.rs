//! The memory that all connections share: `queued.max.request.bytes`.
//!
//! It has three pools, so that huge frames cannot crowd out ordinary ones, and so that whoever holds memory in one
//! never waits for those that wait for it. A full pool lets one holder at a time overdraw, so some request always
//! completes. Whoever holds memory that others wait for must keep up a pace, or is evicted.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::config::BrokerConfig;
use crate::platform::sys;

pub const SETTING: &str = "queued.max.request.bytes";
const DEFAULT_BYTES: u64 = 256 << 20;
const EXPRESS_BYTES: usize = 1100 << 10;
/// A connection must move this much in each period.
const PACE_BYTES: usize = 256 << 10;
const PACE_PERIOD: Duration = Duration::from_secs(1);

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
        Arc::new(Self { small: Pool::new(total / 4), large: Pool::new(large), work: Pool::new(total / 4) })
    }
}

#[derive(Debug)]
pub struct Pool {
    kibibytes: Semaphore,
    overdraft: Semaphore,
    /// Lets ordinary requests pass those that wait for much.
    express: Semaphore,
    waiting: AtomicUsize,
}

impl Pool {
    fn new(bytes: usize) -> Self {
        let [kibibytes, express] = [bytes - bytes / 4, bytes / 4]
            .map(|bytes| Semaphore::new((bytes >> 10).min(Semaphore::MAX_PERMITS)));
        Self { kibibytes, express, overdraft: Semaphore::new(1), waiting: AtomicUsize::new(0) }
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
    overdraft: Option<SemaphorePermit<'a>>,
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
        tokio::select! {
            biased;
            Ok(permit) = pool.kibibytes.acquire_many(self.missing(bytes)) => self.add(permit),
            Ok(permit) = pool.express.acquire_many(self.missing(bytes)), if is_final && self.express.is_none() && bytes <= EXPRESS_BYTES => self.express = Some(permit),
            Ok(permit) = pool.overdraft.acquire() => self.overdraft = Some(permit),
        }
    }

    pub(super) fn is_wanted(&self) -> bool {
        [&self.paid, &self.express, &self.overdraft].iter().any(|it| it.is_some()) && self.pool.is_wanted()
    }

    /// Resolves once this has been held for a period, and others wait for it.
    pub async fn overstayed(&self) {
        Pace::default().lapsed(|| self.is_wanted()).await;
    }
}

/// How a transfer is getting on.
#[derive(Debug, Default)]
pub(super) struct Pace {
    due: Option<Instant>,
    bytes: usize,
}

impl Pace {
    pub fn advance(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes >= PACE_BYTES {
            *self = Self::default();
        }
    }

    /// Resolves after a period of too little progress, at whose end `matters` holds. It keeps its place when cancelled.
    pub async fn lapsed(&mut self, matters: impl Fn() -> bool) {
        loop {
            tokio::time::sleep_until(*self.due.get_or_insert_with(|| Instant::now() + PACE_PERIOD)).await;
            if matters() {
                return;
            }
            *self = Self::default();
        }
    }
}
