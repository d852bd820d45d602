//! Limits how many uploads or downloads a broker runs at once, and their rate. Both limits can change while it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::platform::Pacer;

/// The transfers in one direction. None may begin until [`Self::set_limits`] has been called.
#[derive(Debug)]
pub struct Transfers {
    turns: Semaphore,
    /// How many turns exist, and how many should.
    counts: Mutex<(usize, usize)>,
    bytes_per_second: AtomicU64,
    pacer: Pacer,
    /// The buffers of finished transfers, and when the last was given back. Mapping and unmapping such large ones would
    /// hold up every thread of the process.
    spare_buffers: Mutex<(Vec<BytesMut>, Option<Instant>)>,
}

/// The right to run one transfer, until it is dropped.
#[derive(Debug)]
pub(super) struct Turn(Arc<Transfers>);

impl Transfers {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            turns: Semaphore::new(0),
            counts: Mutex::default(),
            bytes_per_second: AtomicU64::new(u64::MAX),
            pacer: Pacer::default(),
            spare_buffers: Mutex::default(),
        })
    }

    pub fn set_limits(&self, at_once: usize, bytes_per_second: u64) {
        self.bytes_per_second.store(bytes_per_second, Relaxed);
        let (existing, wanted) = &mut *self.counts.lock();
        *wanted = at_once.min(u16::MAX.into());
        self.turns.add_permits(wanted.saturating_sub(*existing));
        *existing = (*existing).max(*wanted);
        *existing -= self.turns.forget_permits(*existing - *wanted);
    }

    /// Frees the buffers if none has been used for `time`. Returns whether there were any.
    pub fn free_idle_buffers(&self, time: Duration) -> bool {
        let (buffers, used_at) = &mut *self.spare_buffers.lock();
        used_at.take_if(|at| at.elapsed() >= time).is_some() && !std::mem::take(buffers).is_empty()
    }

    /// Waits until a transfer of `bytes` may begin.
    pub(super) async fn begin(self: &Arc<Self>, bytes: usize) -> Turn {
        self.turns.acquire().await.expect("the semaphore is never closed").forget();
        let turn = Turn(self.clone());
        self.pacer.pay(bytes, self.bytes_per_second.load(Relaxed), Instant::now()).await;
        turn
    }
}

impl Turn {
    /// A buffer of any length and content.
    pub fn take_buffer(&self) -> BytesMut {
        self.0.spare_buffers.lock().0.pop().unwrap_or_default()
    }

    /// Ends the transfer, and keeps its buffer for a later one.
    pub fn finish(self, buffer: Bytes) {
        let (buffers, used_at) = &mut *self.0.spare_buffers.lock();
        buffers.extend(buffer.try_into_mut());
        *used_at = Some(Instant::now());
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (existing, wanted) = &mut *self.0.counts.lock();
        if existing > wanted { *existing -= 1 } else { self.0.turns.add_permits(1) }
    }
}
