//! Holds a stream of transfers to a rate in bytes a second.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A rate limit that tasks can share. It saves up no allowance while it is idle.
#[derive(Debug, Default)]
pub struct Pacer {
    /// When the bytes so far will have been paid for.
    paid_at: Mutex<Option<Instant>>,
}

impl Pacer {
    /// Waits until `bytes`, which were asked for at `asked_at`, are within `bytes_per_second`.
    pub async fn pay(&self, bytes: usize, bytes_per_second: u64, asked_at: Instant) {
        let cost = Duration::from_secs_f64(bytes as f64 / bytes_per_second.max(1) as f64);
        let paid_at = {
            let mut paid_at = self.paid_at.lock();
            let from = paid_at.map_or(asked_at, |at| at.max(asked_at));
            *paid_at.insert(from + cost)
        };
        if paid_at > Instant::now() {
            sleep_until(paid_at).await;
        }
    }
}
