//! Decompression takes time and memory out of all proportion to a request's size, so the larger jobs take turns.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::platform::blocking;
use crate::records::{self, Batch, BatchError, Header, Rules};
use crate::storage::{LogError, LogResult};

/// A batch that decompresses to more than this is checked away from the async workers.
const INLINE_BYTES: usize = 2 << 20;
/// Beyond this, one at a time. A zstd window or a snappy block can then be as large as the limit.
const MODEST_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Decompression {
    modest: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Decompression {
    fn default() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self { modest: Semaphore::new(processors).into(), large: Semaphore::new(1).into() }
    }
}

impl Decompression {
    pub async fn validate(&self, records: Bytes, header: &Header, rules: Rules) -> Result<Batch, BatchError> {
        let recompresses = rules.codec.is_some_and(|codec| header.codec() != Some(codec));
        let within = |bytes: usize| Rules {
            max_decompressed_bytes: rules.max_decompressed_bytes.min(bytes),
            ..rules.clone()
        };
        let is_settled = |result: &Result<_, _>| !matches!(result, Err(BatchError::DecompressesTooLarge(_)));
        if let Some(result) =
            (!recompresses).then(|| records::validate(&records, &within(INLINE_BYTES))).filter(is_settled)
        {
            return result;
        }
        let (modest, copy) = (within(MODEST_BYTES), records.clone());
        match in_turn(&self.modest, move || records::validate(&copy, &modest)).await {
            result if is_settled(&result) => result,
            _ => in_turn(&self.large, move || records::validate(&records, &rules)).await,
        }
    }

    /// For a search that opens stored batches. It is given the most that it may decompress of one.
    pub async fn search<T: Send + 'static>(
        &self,
        search: impl Fn(usize) -> LogResult<T> + Clone + Send + 'static,
    ) -> LogResult<T> {
        let modest = search.clone();
        match in_turn(&self.modest, move || modest(MODEST_BYTES)).await {
            Err(LogError::TooLarge) => in_turn(&self.large, move || search(i32::MAX as usize)).await,
            found => found,
        }
    }
}

async fn in_turn<T: Send + 'static>(turns: &Arc<Semaphore>, work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = turns.clone().acquire_owned().await;
    blocking(move || (work(), turn).0).await
}
