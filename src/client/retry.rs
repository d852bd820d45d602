//! The retry loop, and how long it may go on.

use std::time::Duration;

use tokio::time::Instant;

use super::{ClientError, ClientResult, ClusterClient};
use crate::protocol::ErrorCode;

const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// How long UNKNOWN_TOPIC_OR_PARTITION is retried. A new topic takes a moment to reach every broker's
/// metadata, but a misspelt name should not have to wait for the full timeout.
const UNKNOWN_TOPIC_TIMEOUT: Duration = Duration::from_millis(700);
/// The time that an attempt gets even if it begins just before the timeout.
const MIN_ATTEMPT_TIME: Duration = Duration::from_secs(1);

impl ClusterClient {
    /// Repeats `attempt` while it fails with a retriable error, until the timeout. Then returns the last
    /// error. An attempt that begins late is dropped at the timeout.
    pub async fn retry<T>(&self, attempt: impl AsyncFnMut() -> ClientResult<T>) -> ClientResult<T> {
        repeat(self.timeout, true, attempt).await
    }

    /// As [`Self::retry`], but no attempt is dropped. This is for one that must record what it has sent, or
    /// that may rightly take longer than the timeout.
    pub(super) async fn retry_whole_attempts<T>(
        &self,
        attempt: impl AsyncFnMut() -> ClientResult<T>,
    ) -> ClientResult<T> {
        repeat(self.timeout, false, attempt).await
    }
}

async fn repeat<T>(
    timeout: Duration,
    drops_late_attempts: bool,
    mut attempt: impl AsyncFnMut() -> ClientResult<T>,
) -> ClientResult<T> {
    let began = Instant::now();
    let mut last_error: Option<ClientError> = None;
    loop {
        // An early attempt is left to its own timeout, whose error says what the broker is doing.
        let is_late = drops_late_attempts && began.elapsed() > timeout / 5;
        let outcome = match last_error.filter(|_| is_late) {
            Some(error) => {
                let time_left = timeout.saturating_sub(began.elapsed()).max(MIN_ATTEMPT_TIME);
                let finished = tokio::time::timeout(time_left, attempt()).await;
                finished.map_err(|_| error.with_unanswered_retry())?
            }
            None => attempt().await,
        };
        let error = match outcome {
            Err(error) if error.is_retriable => error,
            outcome => return outcome,
        };
        let is_unknown = error.code == Some(ErrorCode::UnknownTopicOrPartition);
        if began.elapsed() >= if is_unknown { UNKNOWN_TOPIC_TIMEOUT } else { timeout } {
            return Err(error);
        }
        last_error = Some(error);
        tokio::time::sleep(RETRY_BACKOFF).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn fail_slowly() -> ClientResult<()> {
        tokio::time::sleep(Duration::from_secs(12)).await;
        Err(ClientError::retriable("no controller"))
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_attempt_ends_at_the_timeout_unless_it_must_finish() {
        for (drops_late_attempts, seconds) in [(true, 15), (false, 24)] {
            let began = Instant::now();
            let outcome = repeat(Duration::from_secs(15), drops_late_attempts, fail_slowly).await;
            assert!(outcome.unwrap_err().to_string().starts_with("no controller"));
            assert_eq!(began.elapsed().as_secs(), seconds);
        }
    }
}
