//! The monotonic clock and the wall clock.
//!
//! [`Now`] reads both together. State machines take it as an argument and never read a clock themselves, so
//! that a test can supply the time.

use std::ops::Add;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// One reading of both clocks. Deadlines use `instant`, which never goes back. Stored times use `wall_ms`,
/// which is in milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub wall_ms: i64,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: tokio::time::Instant::now().into_std(), wall_ms: Self::wall_ms() }
    }

    /// Reads the wall clock, in milliseconds since the Unix epoch. A simulation supplies its own time.
    pub fn wall_ms() -> i64 {
        #[cfg(test)]
        if let Some(simulated) = super::sim::wall_ms() {
            return simulated;
        }
        epoch_ms(SystemTime::now())
    }
}

pub(super) fn epoch_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self { instant: self.instant + later, wall_ms: self.wall_ms + later.as_millis() as i64 }
    }
}
