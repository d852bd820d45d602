//! Replication throttles (KIP-73): limits on the bytes a second that this broker sends as a leader, and
//! receives as a follower, for replicas that are not in the ISR.

use std::time::Instant;

use parking_lot::Mutex;

/// The broker's two replication throttles. Each is shared by all throttled partitions.
#[derive(Debug, Default)]
pub struct ReplicationThrottles {
    /// Counts what this broker sends as a leader, against `leader.replication.throttled.rate`.
    pub(super) leader: Throttle,
    /// Counts what this broker receives as a follower, against `follower.replication.throttled.rate`.
    pub(super) follower: Throttle,
}

/// A token bucket that holds at most one second's bytes. A transfer may overdraw it, and nothing more is
/// allowed until the debt has been made up.
#[derive(Debug, Default)]
pub(super) struct Throttle(Mutex<ThrottleBucket>);

#[derive(Debug, Default)]
struct ThrottleBucket {
    /// Negative while the bucket is overdrawn.
    bytes: f64,
    /// `None` until the first use, which fills the bucket.
    filled_at: Option<Instant>,
}

impl Throttle {
    /// Refills the bucket at `rate` bytes a second, and returns how many bytes may be transferred now.
    pub fn allowance(&self, rate: u64, now: Instant) -> usize {
        let mut bucket = self.0.lock();
        let seconds = bucket
            .filled_at
            .replace(now)
            .map_or(1.0, |then| now.saturating_duration_since(then).as_secs_f64());
        bucket.bytes = (bucket.bytes + seconds * rate as f64).min(rate as f64);
        bucket.bytes as usize
    }

    /// Takes bytes that have been transferred out of the bucket.
    pub fn spend(&self, bytes: usize) {
        self.0.lock().bytes -= bytes as f64;
    }
}
