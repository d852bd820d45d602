//! InitProducerId and AddPartitionsToTxn: giving a transactional id to a producer, and adding partitions to
//! its transaction.
//!
//! A transactional id has one producer at a time. A new producer gets a higher epoch, which fences the old
//! one, and it gets that epoch only after the old producer's transaction has completed.

use super::shard::partition_bytes;
use super::{TransactionMetadata, TransactionShard, TransactionState};
use crate::coordinator::CoordinatorStep;
use crate::protocol::ErrorCode;
use crate::types::{ProducerEpoch, ProducerId, ProducerIdAndEpoch, TopicPartition};

/// The highest epoch that a producer is given. The one epoch above it is reserved for the markers that end
/// this epoch's transaction and fence its producer.
pub(super) const LAST_USABLE_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX - 1);

/// The same producer id with the next epoch.
pub(super) fn bump_epoch(producer: ProducerIdAndEpoch) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch::new(producer.id.0, producer.epoch.0.saturating_add(1))
}

impl TransactionShard {
    /// Handles InitProducerId, and returns the producer id and epoch to use. If a transaction is ongoing,
    /// this aborts it and fails with CONCURRENT_TRANSACTIONS, so that the client retries.
    ///
    /// `current` is the caller's producer id and epoch if it is recovering from an error and not starting
    /// anew (KIP-360). `fresh_id` is an unused producer id, which is taken only for a new transactional id or
    /// when the epochs have run out.
    pub fn init_producer_id(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        id: &str,
        timeout_ms: i32,
        current: Option<ProducerIdAndEpoch>,
        fresh_id: ProducerId,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let fresh = ProducerIdAndEpoch::new(fresh_id.0, 0);
        let Some(old) = self.get_for_producer(id, current.unwrap_or(ProducerIdAndEpoch::NONE).id)? else {
            let what = "a new transactional id";
            // New ids may fill only half of the memory limit. Idle ids stay for days, and must not take the
            // room that established producers need for their transactions' partitions.
            if !self.limits.ids.admits_one(what) || !self.limits.bytes.admits_within_half(id.len(), what) {
                return Err(ErrorCode::PolicyViolation);
            }
            self.store(step, id, TransactionMetadata::new(fresh, timeout_ms));
            return Ok(fresh);
        };
        let is_this_ids_producer = |caller: ProducerIdAndEpoch| {
            caller.id == old.producer.id
                || (caller.id == old.previous_producer_id && caller.epoch >= LAST_USABLE_EPOCH)
        };
        match old.state {
            _ if !current.is_none_or(is_this_ids_producer) => return Err(ErrorCode::ProducerFenced),
            TransactionState::Prepare(_) => return Err(ErrorCode::ConcurrentTransactions),
            TransactionState::Ongoing => {
                self.fence_and_abort(step, id);
                return Err(ErrorCode::ConcurrentTransactions);
            }
            TransactionState::Empty | TransactionState::Complete(_) => {}
        }
        let producer = match current {
            // This is a retry of the request that bumped the epoch, so it gets the same epoch again.
            Some(current) if current.epoch == old.last_producer_epoch => old.producer,
            Some(current) if current != old.producer => return Err(ErrorCode::ProducerFenced),
            _ => bump_epoch(old.producer),
        };
        let (producer, previous_producer_id) = if producer.epoch > LAST_USABLE_EPOCH {
            (fresh, old.producer.id)
        } else {
            (producer, old.previous_producer_id)
        };
        let last_producer_epoch = current.map_or(ProducerEpoch::NONE, |current| current.epoch);
        self.store(
            step,
            id,
            TransactionMetadata {
                previous_producer_id,
                last_producer_epoch,
                ..TransactionMetadata::new(producer, timeout_ms)
            },
        );
        Ok(producer)
    }

    /// Adds partitions to the producer's transaction, and begins the transaction if none is ongoing.
    /// `version` is the client's transaction version. Nothing is written if the transaction already has every
    /// partition.
    pub fn add_partitions(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: &[TopicPartition],
        transaction_version: i16,
    ) -> Result<(), ErrorCode> {
        let old = self.get_writable(id, producer)?;
        let ongoing = old.state == TransactionState::Ongoing;
        let growth = partition_bytes(partitions.iter().filter(|name| !old.partitions.contains(name)));
        if !self.limits.bytes.admits_more(growth, "more partitions for a transaction") {
            return Err(ErrorCode::PolicyViolation);
        }
        if !ongoing || growth > 0 {
            let started_ms = if ongoing { old.started_ms } else { step.now.wall_ms };
            let partitions = old.partitions.iter().chain(partitions).cloned().collect();
            self.store(
                step,
                id,
                TransactionMetadata {
                    state: TransactionState::Ongoing,
                    started_ms,
                    partitions,
                    transaction_version,
                    ..*old
                },
            );
        }
        Ok(())
    }

    /// Checks that the partition is in the producer's transaction, so that a marker will end whatever the
    /// producer writes there (KIP-890).
    pub fn verify_partition(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partition: &TopicPartition,
    ) -> Result<(), ErrorCode> {
        if self.get_writable(id, producer)?.partitions.contains(partition) {
            Ok(())
        } else {
            Err(ErrorCode::TransactionAbortable)
        }
    }

    /// The id's metadata, if `producer` is its present producer and no markers are being written.
    fn get_writable(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
    ) -> Result<&TransactionMetadata, ErrorCode> {
        match self
            .get_for_producer(id, producer.id)?
            .filter(|transaction| transaction.producer.id == producer.id)
        {
            None => Err(ErrorCode::InvalidProducerIdMapping),
            Some(transaction) if transaction.producer != producer => Err(ErrorCode::ProducerFenced),
            Some(TransactionMetadata { state: TransactionState::Prepare(_), .. }) => {
                Err(ErrorCode::ConcurrentTransactions)
            }
            Some(transaction) => Ok(transaction),
        }
    }
}
