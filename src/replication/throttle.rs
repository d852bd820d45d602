//! A limit on the bytes a second that go to, or come for, replicas that are catching up (KIP-73).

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

/// A bucket that holds at most a second's bytes. A transfer may overdraw it, and the next waits that off.
#[derive(Debug, Default)]
pub(super) struct Throttle(Mutex<Bucket>);

#[derive(Debug, Default)]
struct Bucket {
    bytes: f64,
    filled_at: Option<Instant>,
}

impl Throttle {
    /// How many bytes may be sent now, at `rate` bytes a second.
    pub fn allowance(&self, rate: u64, now: Instant) -> usize {
        let mut bucket = self.0.lock();
        let seconds = bucket
            .filled_at
            .replace(now)
            .map_or(1.0, |then| now.saturating_duration_since(then).as_secs_f64());
        bucket.bytes = (bucket.bytes + seconds * rate as f64).min(rate as f64);
        bucket.bytes as usize
    }

    pub fn spend(&self, bytes: usize) {
        self.0.lock().bytes -= bytes as f64;
    }
}
