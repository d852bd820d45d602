//! The way in to the transaction coordinator.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::{Limits, TransactionShard};
use crate::config::Config;
use crate::coordinator::{Coordinator, Step};

use crate::protocol::{ErrorCode, variants};
use crate::replication::MetadataCache;
use crate::types::{Producer, TopicPartition};

/// Markers take a few milliseconds, and a client that is told to retry waits far longer than that.
const COMPLETION_PATIENCE: Duration = Duration::from_secs(1);

/// These end a producer or its transaction. A coordinator that has been replaced, and does not know it, would give
/// them wrongly, so each waits for a write that only the real one can commit.
const FINAL_REFUSALS: [ErrorCode; 5] = [
    ErrorCode::InvalidProducerIdMapping,
    ErrorCode::ProducerFenced,
    ErrorCode::InvalidProducerEpoch,
    ErrorCode::InvalidTxnState,
    ErrorCode::TransactionAbortable,
];

/// How a write comes to be part of a transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Enrol {
    /// Version 1: the client has added the partition, or should have.
    Verify,
    /// Version 2: the write itself adds it.
    Add,
    /// Nothing is enrolled. It succeeds once no marker of an earlier transaction is on its way.
    Settle,
}

variants!(Enrol { 0 => Verify, 1 => Add, 2 => Settle });

pub struct Transactions {
    pub coordinator: Arc<Coordinator<TransactionShard>>,
}

impl Transactions {
    /// The receiver yields the id of each transaction that needs its markers written.
    pub fn start(
        metadata_cache: Arc<MetadataCache>,
        config: Arc<Config>,
        limits: Limits,
    ) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (sender, decided) = mpsc::unbounded_channel();
        let commit_timeout = config.broker.commit_timeout;
        let new_shard =
            move |epoch| TransactionShard::new(config.clone(), limits.clone(), epoch, sender.clone());
        (Self { coordinator: Coordinator::start(metadata_cache, commit_timeout, new_shard) }, decided)
    }

    /// Runs an operation on an id, after giving any markers that are being written time to finish.
    pub async fn run<T: Send + 'static, F>(&self, id: &str, operation: F) -> Result<T, ErrorCode>
    where
        F: FnOnce(&mut TransactionShard, &mut Step<'_>, &str) -> Result<T, ErrorCode> + Send + 'static,
    {
        if id.is_empty() {
            return Err(ErrorCode::InvalidRequest);
        }
        let (shard, id) = (self.coordinator.shard_for(id)?, id.to_owned());
        let operation = |shard: &mut TransactionShard, step: &mut Step<'_>, id: &str| {
            let result = operation(shard, step, id);
            if result.as_ref().is_err_and(|code| FINAL_REFUSALS.contains(code)) {
                shard.restate(step, id);
            }
            result
        };
        let first_try = shard.run(move |shard, step| match shard.completion(&id) {
            None => Ok(operation(shard, step, &id)),
            Some(completion) => Err((completion, operation, id)),
        });
        match first_try.await? {
            Ok(result) => result,
            Err((completion, operation, id)) => {
                let _ = tokio::time::timeout(COMPLETION_PATIENCE, completion).await;
                shard.run(move |shard, step| operation(shard, step, &id)).await?
            }
        }
    }

    /// Makes sure that partitions are in the producer's transaction before they are written to.
    pub async fn enrol(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<TopicPartition>,
        how: Enrol,
    ) -> Result<(), ErrorCode> {
        let enrolled = self.run(id, move |shard, step, id| match how {
            Enrol::Verify => {
                partitions.iter().try_for_each(|partition| shard.verify(id, producer, partition))
            }
            Enrol::Add => shard.add_partitions(step, id, producer, &partitions, 2),
            Enrol::Settle => shard.decided(id).map_or(Ok(()), |_| Err(ErrorCode::ConcurrentTransactions)),
        });
        // A write's answer has no code for a fenced producer.
        enrolled.await.map_err(|code| {
            if code == ErrorCode::ProducerFenced { ErrorCode::InvalidProducerEpoch } else { code }
        })
    }
}
