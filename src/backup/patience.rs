//! Decides when a step of a backup has failed too often.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::client::{ClientError, ClientResult};

const BACKOFF: Duration = Duration::from_millis(200);

/// Counts failures. It runs out once they have gone on for the timeout, and there have been enough of them:
/// a single attempt may take the whole timeout, or longer.
#[derive(Debug)]
pub struct Patience {
    timeout: Duration,
    min_failures: u32,
    failures: u32,
    first_failure: Option<Instant>,
}

impl Patience {
    pub fn new(timeout: Duration, min_failures: u32) -> Self {
        Self { timeout, min_failures, failures: 0, first_failure: None }
    }

    /// Waits for a moment if the step should be tried again. Otherwise returns `error`.
    pub async fn bear(&mut self, error: ClientError) -> ClientResult<()> {
        self.failures += 1;
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if !error.is_retriable || (self.failures >= self.min_failures && failing_for >= self.timeout) {
            return Err(error);
        }
        sleep(BACKOFF).await;
        Ok(())
    }

    /// Forgets the failures so far.
    pub fn renew(&mut self) {
        *self = Self::new(self.timeout, self.min_failures);
    }
}

/// Repeats `attempt` until it succeeds or patience runs out.
pub async fn retry<T>(
    timeout: Duration,
    mut attempt: impl AsyncFnMut() -> ClientResult<T>,
) -> ClientResult<T> {
    let mut patience = Patience::new(timeout, 2);
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => patience.bear(error).await?,
        }
    }
}
