//! EndTxn: deciding a transaction's outcome, and completing the transaction after its markers are written.
//!
//! Under transaction version 1 the producer epoch stays the same, so a delayed EndTxn can end the producer's
//! next transaction. That flaw is in the protocol. Under version 2 (KIP-890) each EndTxn bumps the epoch, so
//! a retry or a delayed request is recognised by its lower epoch.

use std::collections::BTreeSet;

use super::producer::{LAST_USABLE_EPOCH, bump_epoch};
use super::{PreparedTransaction, TransactionMetadata, TransactionShard, TransactionState};
use crate::coordinator::CoordinatorStep;
use crate::metadata::Feature;
use crate::protocol::ErrorCode;
use crate::types::{ProducerEpoch, ProducerId, ProducerIdAndEpoch, TransactionResult};

impl TransactionShard {
    /// Handles EndTxn under transaction version 1. A retry succeeds once the transaction has completed with
    /// the same outcome.
    pub fn end_txn_v1(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        id: &str,
        producer: ProducerIdAndEpoch,
        outcome: TransactionResult,
    ) -> Result<(), ErrorCode> {
        let old = self
            .get(id)
            .filter(|old| old.producer.id == producer.id)
            .ok_or(ErrorCode::InvalidProducerIdMapping)?;
        match old.state {
            _ if old.producer != producer => return Err(ErrorCode::ProducerFenced),
            TransactionState::Ongoing => self.store(
                step,
                id,
                TransactionMetadata {
                    state: TransactionState::Prepare(outcome),
                    transaction_version: 0,
                    ..old.clone()
                },
            ),
            TransactionState::Complete(completed) if completed == outcome => {}
            TransactionState::Prepare(prepared) if prepared == outcome => {
                return Err(ErrorCode::ConcurrentTransactions);
            }
            _ => return Err(ErrorCode::InvalidTxnState),
        }
        Ok(())
    }

    /// Handles EndTxn under transaction version 2, and returns the producer id and epoch for the next
    /// transaction. The caller must pass an unused producer id as `fresh_id` if the producer is at its last
    /// usable epoch.
    pub fn end_txn_v2(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        id: &str,
        producer: ProducerIdAndEpoch,
        outcome: TransactionResult,
        fresh_id: Option<ProducerId>,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let old = self.get_for_producer(id, producer.id)?.ok_or(ErrorCode::InvalidProducerIdMapping)?;
        // A retry of the EndTxn that used up the last epoch still carries the previous producer id.
        let has_previous_id = producer
            == ProducerIdAndEpoch { id: old.previous_producer_id, epoch: LAST_USABLE_EPOCH }
            && old.producer.epoch.0 == 0;
        if producer.id != old.producer.id && !has_previous_id {
            return Err(ErrorCode::InvalidProducerIdMapping);
        }
        let is_current = producer == old.producer;
        let is_retry = has_previous_id || bump_epoch(producer) == old.producer;
        match old.state {
            TransactionState::Prepare(prepared) if is_retry && prepared == outcome => {
                Err(ErrorCode::ConcurrentTransactions)
            }
            // Fencing the producer has used up the last epoch, so the producer must get a new id from
            // InitProducerId.
            TransactionState::Complete(_) if old.producer.epoch > LAST_USABLE_EPOCH => {
                Err(ErrorCode::ProducerFenced)
            }
            TransactionState::Complete(completed) if is_retry && completed == outcome => Ok(old.producer),
            TransactionState::Prepare(_) | TransactionState::Complete(_) if is_retry => {
                Err(ErrorCode::InvalidTxnState)
            }
            TransactionState::Prepare(_) => Err(ErrorCode::ProducerFenced),
            _ if !is_current => Err(ErrorCode::ProducerFenced),
            // A client cannot know whether a failed write began a transaction, so it may always abort.
            TransactionState::Empty | TransactionState::Complete(_)
                if outcome == TransactionResult::Commit =>
            {
                Err(ErrorCode::InvalidTxnState)
            }
            TransactionState::Ongoing | TransactionState::Empty | TransactionState::Complete(_) => {
                let prepared = TransactionMetadata {
                    producer: bump_epoch(producer),
                    state: TransactionState::Prepare(outcome),
                    started_ms: if old.state == TransactionState::Ongoing {
                        old.started_ms
                    } else {
                        step.now.wall_ms
                    },
                    last_producer_epoch: producer.epoch,
                    next_producer_id: fresh_id.unwrap_or(ProducerId::NONE),
                    transaction_version: 2,
                    ..old.clone()
                };
                self.store(step, id, prepared);
                Ok(fresh_id.map_or(bump_epoch(producer), |fresh_id| ProducerIdAndEpoch::new(fresh_id.0, 0)))
            }
        }
    }

    /// Aborts the id's ongoing transaction, if it has one, under a bumped producer epoch. The markers carry
    /// that epoch to the partitions, which then refuse the old producer.
    pub(super) fn fence_and_abort(&mut self, step: &mut CoordinatorStep<'_>, id: &str) {
        let Some(old) = self.get(id).filter(|old| old.state == TransactionState::Ongoing) else { return };
        // From transaction version 2, a producer whose transaction only timed out can recover with its old
        // epoch. If a new producer calls InitProducerId, that epoch is forgotten and the old producer stays
        // fenced.
        let recoverable = step.image.feature_level(Feature::TRANSACTION) >= 2;
        let last_producer_epoch = if recoverable { old.producer.epoch } else { ProducerEpoch::NONE };
        let state = TransactionState::Prepare(TransactionResult::Abort);
        self.store(
            step,
            id,
            TransactionMetadata {
                producer: bump_epoch(old.producer),
                state,
                last_producer_epoch,
                ..old.clone()
            },
        );
    }

    /// Logs CompleteCommit or CompleteAbort. The caller must have made every marker of the transaction
    /// durable. It does nothing if the transaction has already been completed.
    pub fn complete(&mut self, step: &mut CoordinatorStep<'_>, prepared: &PreparedTransaction) {
        let id = &prepared.transactional_id;
        let outcome = prepared.marker.outcome;
        let is_pending = |old: &&TransactionMetadata| {
            old.state == TransactionState::Prepare(outcome) && old.producer == prepared.marker.producer
        };
        let Some(old) = self.get(id).filter(is_pending) else { return };
        let (producer, previous_producer_id) = match old.next_producer_id {
            ProducerId::NONE => (old.producer, old.previous_producer_id),
            next_id => (ProducerIdAndEpoch::new(next_id.0, 0), old.producer.id),
        };
        let completed = TransactionMetadata {
            producer,
            previous_producer_id,
            next_producer_id: ProducerId::NONE,
            state: TransactionState::Complete(outcome),
            partitions: BTreeSet::new(),
            ..*old
        };
        self.store(step, id, completed);
    }
}

impl ProducerIdAndEpoch {
    /// Whether ending a version 2 transaction leaves this producer id with no epoch to go on with.
    pub fn is_at_last_epoch(self) -> bool {
        self.epoch >= LAST_USABLE_EPOCH
    }
}
