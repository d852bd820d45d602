//! The asynchronous entry to the transaction coordinator, which finds a transactional id's shard and runs an
//! operation there.
//!
//! It adds two guarantees to each operation. A request that arrives while markers are being written waits
//! briefly for them before it is told to retry. And an error that would end a producer is returned only by a
//! coordinator that can still commit to its log.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::{TransactionLimits, TransactionShard};
use crate::config::Config;
use crate::coordinator::{Coordinator, CoordinatorStep};
use crate::protocol::{ErrorCode, variants};
use crate::replication::MetadataCache;
use crate::types::{ProducerIdAndEpoch, TopicPartition};

/// How long a request waits for the markers of the id's previous transaction. Markers take a few
/// milliseconds, and a client that is told to retry backs off for far longer than that.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(1);

/// The errors that end a producer or its transaction. A coordinator that has been replaced without knowing it
/// could return them wrongly, so each waits for a write that only the real coordinator can commit.
const FATAL_ERRORS: [ErrorCode; 5] = [
    ErrorCode::InvalidProducerIdMapping,
    ErrorCode::ProducerFenced,
    ErrorCode::InvalidProducerEpoch,
    ErrorCode::InvalidTxnState,
    ErrorCode::TransactionAbortable,
];

/// What a partition's leader asks of the transaction coordinator before it accepts a transactional write
/// (KIP-890).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddPartitionsMode {
    /// Transaction version 1: check that the client has already added the partitions with AddPartitionsToTxn.
    Verify,
    /// Transaction version 2: add the partitions to the transaction, because the client does not.
    Add,
    /// Add nothing, and succeed once no marker of the id's previous transaction is still to be written.
    AwaitMarkers,
}

variants!(AddPartitionsMode { 0 => Verify, 1 => Add, 2 => AwaitMarkers });

/// This broker's transaction coordinator.
pub struct TransactionCoordinator {
    pub coordinator: Arc<Coordinator<TransactionShard>>,
}

impl TransactionCoordinator {
    /// Starts the coordinator. The receiver yields the transactional id of each transaction whose markers the
    /// caller must write. It yields an id again if its shard is loaded again before the transaction
    /// completes.
    pub fn start(
        metadata_cache: Arc<MetadataCache>,
        config: Arc<Config>,
        limits: TransactionLimits,
    ) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (sender, prepared_ids) = mpsc::unbounded_channel();
        let commit_timeout = config.broker.commit_timeout;
        let new_shard =
            move |epoch| TransactionShard::new(config.clone(), limits.clone(), epoch, sender.clone());
        (Self { coordinator: Coordinator::start(metadata_cache, commit_timeout, new_shard) }, prepared_ids)
    }

    /// Runs an operation on a transactional id's shard, and returns its result once its records have
    /// committed. If the id's markers are being written, it first waits up to `COMPLETION_TIMEOUT` for them.
    pub async fn run<T: Send + 'static, F>(&self, id: &str, operation: F) -> Result<T, ErrorCode>
    where
        F: FnOnce(&mut TransactionShard, &mut CoordinatorStep<'_>, &str) -> Result<T, ErrorCode>
            + Send
            + 'static,
    {
        if id.is_empty() {
            return Err(ErrorCode::InvalidRequest);
        }
        let shard = self.coordinator.shard_for(id)?;
        let id = id.to_owned();
        let operation = |shard: &mut TransactionShard, step: &mut CoordinatorStep<'_>, id: &str| {
            let result = operation(shard, step, id);
            if result.as_ref().is_err_and(|code| FATAL_ERRORS.contains(code)) {
                shard.rewrite_unchanged(step, id);
            }
            result
        };
        let first_try = shard.run(move |shard, step| match shard.await_completion(&id) {
            None => Ok(operation(shard, step, &id)),
            Some(completion) => Err((completion, operation, id)),
        });
        match first_try.await? {
            Ok(result) => result,
            Err((completion, operation, id)) => {
                let _ = tokio::time::timeout(COMPLETION_TIMEOUT, completion).await;
                shard.run(move |shard, step| operation(shard, step, &id)).await?
            }
        }
    }

    /// Adds partitions to the producer's transaction, or verifies that they are in it, before the producer
    /// writes to them.
    pub async fn add_partitions_to_txn(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: Vec<TopicPartition>,
        mode: AddPartitionsMode,
    ) -> Result<(), ErrorCode> {
        let added = self.run(id, move |shard, step, id| match mode {
            AddPartitionsMode::Verify => {
                partitions.iter().try_for_each(|partition| shard.verify_partition(id, producer, partition))
            }
            AddPartitionsMode::Add => shard.add_partitions(step, id, producer, &partitions, 2),
            AddPartitionsMode::AwaitMarkers => {
                shard.prepared_transaction(id).map_or(Ok(()), |_| Err(ErrorCode::ConcurrentTransactions))
            }
        });
        // Clients do not expect PRODUCER_FENCED in the response to a write.
        added.await.map_err(|code| {
            if code == ErrorCode::ProducerFenced { ErrorCode::InvalidProducerEpoch } else { code }
        })
    }
}
