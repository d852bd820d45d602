//! Limits how many batches are decompressed at the same time.
//!
//! A small request can decompress to a great deal of work and memory. The decompressed size is not known
//! beforehand, so a job is tried under a low limit first, and repeated under the next limit if it exceeds
//! that. Small jobs run on the async worker, medium jobs run on blocking threads with at most one for each
//! processor, and large jobs run one at a time.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::platform::blocking;
use crate::records::{self, BatchError, BatchHeader, RecordBatch, ValidationRules};
use crate::storage::{LogError, LogResult};

/// A batch that decompresses to more than this is checked away from the async workers.
const MAX_INLINE_BYTES: usize = 2 << 20;
/// Batches that decompress to more than this are handled one at a time. A single zstd window or snappy block
/// in such a batch can take as much memory as the whole limit on decompression.
const MAX_MEDIUM_BYTES: usize = 16 << 20;

/// The node's permits for medium and large decompression jobs. Clones share them.
#[derive(Debug, Clone)]
pub(super) struct Decompression {
    medium_jobs: Arc<Semaphore>,
    large_jobs: Arc<Semaphore>,
}

impl Default for Decompression {
    fn default() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self { medium_jobs: Semaphore::new(processors).into(), large_jobs: Semaphore::new(1).into() }
    }
}

impl Decompression {
    /// Validates a producer's batch, whose header is `header`, and returns the batch to append. A batch that
    /// must be recompressed with the topic's codec is never handled on the async worker.
    pub async fn validate(
        &self,
        records: Bytes,
        header: &BatchHeader,
        rules: ValidationRules,
    ) -> Result<RecordBatch, BatchError> {
        let recompresses = rules.codec.is_some_and(|codec| header.codec() != Some(codec));
        let rules_limited_to = |bytes: usize| ValidationRules {
            max_decompressed_bytes: rules.max_decompressed_bytes.min(bytes),
            ..rules.clone()
        };
        let is_within_limit =
            |result: &Result<_, _>| !matches!(result, Err(BatchError::DecompressesTooLarge(_)));
        if let Some(result) = (!recompresses)
            .then(|| records::validate(&records, &rules_limited_to(MAX_INLINE_BYTES)))
            .filter(is_within_limit)
        {
            return result;
        }
        let medium_rules = rules_limited_to(MAX_MEDIUM_BYTES);
        let shared_records = records.clone();
        match run_with_permit(&self.medium_jobs, move || records::validate(&shared_records, &medium_rules))
            .await
        {
            result if is_within_limit(&result) => result,
            _ => run_with_permit(&self.large_jobs, move || records::validate(&records, &rules)).await,
        }
    }

    /// Runs a search that decompresses stored batches, such as a lookup by timestamp, on a blocking thread.
    /// The argument of `search` is the most bytes that it may decompress of one batch. If it fails with
    /// `TooLarge`, it is run again as a large job.
    pub async fn search<T: Send + 'static>(
        &self,
        search: impl Fn(usize) -> LogResult<T> + Clone + Send + 'static,
    ) -> LogResult<T> {
        let first_attempt = search.clone();
        match run_with_permit(&self.medium_jobs, move || first_attempt(MAX_MEDIUM_BYTES)).await {
            Err(LogError::TooLarge) => {
                run_with_permit(&self.large_jobs, move || search(i32::MAX as usize)).await
            }
            found => found,
        }
    }
}

/// Runs `work` on a blocking thread under one of `permits`. The permit moves to that thread, so it is held
/// until the work ends even if the caller is cancelled.
async fn run_with_permit<T: Send + 'static>(
    permits: &Arc<Semaphore>,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let permit = permits.clone().acquire_owned().await;
    blocking(move || {
        let _permit = permit;
        work()
    })
    .await
}
