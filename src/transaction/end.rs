//! EndTxn: deciding a transaction's outcome, and completing the transaction after its markers are written.
//!
//! Under transaction version 1 the producer epoch stays the same, so a delayed EndTxn can end the producer's
//! next transaction. That flaw is in the protocol. Under version 2 (KIP-890) each EndTxn bumps the epoch, so
//! a retry or a delayed request is recognised by its lower epoch.

use std::collections::BTreeSet;

use super::producer::{LAST_USABLE_EPOCH, raised};
use super::{Decided, State, Transaction, TransactionShard};
use crate::coordinator::Step;
use crate::metadata::Feature;
use crate::protocol::ErrorCode;
use crate::types::{Outcome, Producer, ProducerEpoch, ProducerId};

impl TransactionShard {
    /// Handles EndTxn under transaction version 1. A retry succeeds once the transaction has completed with
    /// the same outcome.
    pub fn end_v1(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        producer: Producer,
        outcome: Outcome,
    ) -> Result<(), ErrorCode> {
        let old = self
            .get(id)
            .filter(|old| old.producer.id == producer.id)
            .ok_or(ErrorCode::InvalidProducerIdMapping)?;
        match old.state {
            _ if old.producer != producer => return Err(ErrorCode::ProducerFenced),
            State::Ongoing => self.store(
                step,
                id,
                Transaction { state: State::Prepare(outcome), version: 0, ..old.clone() },
            ),
            State::Complete(completed) if completed == outcome => {}
            State::Prepare(prepared) if prepared == outcome => return Err(ErrorCode::ConcurrentTransactions),
            _ => return Err(ErrorCode::InvalidTxnState),
        }
        Ok(())
    }

    /// Handles EndTxn under transaction version 2, and returns the producer id and epoch for the next
    /// transaction. The caller must pass an unused producer id as `fresh_id` if the producer is at its last
    /// usable epoch.
    pub fn end_v2(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        producer: Producer,
        outcome: Outcome,
        fresh_id: Option<ProducerId>,
    ) -> Result<Producer, ErrorCode> {
        let old = self.get_for(id, producer.id)?.ok_or(ErrorCode::InvalidProducerIdMapping)?;
        // A retry of the EndTxn that used up the last epoch still carries the previous producer id.
        let has_previous_id = producer == Producer { id: old.previous_id, epoch: LAST_USABLE_EPOCH }
            && old.producer.epoch.0 == 0;
        if producer.id != old.producer.id && !has_previous_id {
            return Err(ErrorCode::InvalidProducerIdMapping);
        }
        let is_current = producer == old.producer;
        let is_retry = has_previous_id || raised(producer) == old.producer;
        match old.state {
            State::Prepare(prepared) if is_retry && prepared == outcome => {
                Err(ErrorCode::ConcurrentTransactions)
            }
            // Fencing the producer has used up the last epoch, so the producer must get a new id from
            // InitProducerId.
            State::Complete(_) if old.producer.epoch > LAST_USABLE_EPOCH => Err(ErrorCode::ProducerFenced),
            State::Complete(completed) if is_retry && completed == outcome => Ok(old.producer),
            State::Prepare(_) | State::Complete(_) if is_retry => Err(ErrorCode::InvalidTxnState),
            State::Prepare(_) => Err(ErrorCode::ProducerFenced),
            _ if !is_current => Err(ErrorCode::ProducerFenced),
            // A client cannot know whether a failed write began a transaction, so it may always abort.
            State::Empty | State::Complete(_) if outcome == Outcome::Commit => {
                Err(ErrorCode::InvalidTxnState)
            }
            State::Ongoing | State::Empty | State::Complete(_) => {
                let prepared = Transaction {
                    producer: raised(producer),
                    state: State::Prepare(outcome),
                    started_ms: if old.state == State::Ongoing { old.started_ms } else { step.now.wall_ms },
                    previous_epoch: producer.epoch,
                    next_id: fresh_id.unwrap_or(ProducerId::NONE),
                    version: 2,
                    ..old.clone()
                };
                self.store(step, id, prepared);
                Ok(fresh_id.map_or(raised(producer), |fresh_id| Producer::new(fresh_id.0, 0)))
            }
        }
    }

    /// Aborts the id's ongoing transaction, if it has one, under a bumped producer epoch. The markers carry
    /// that epoch to the partitions, which then refuse the old producer.
    pub(super) fn fence_and_abort(&mut self, step: &mut Step<'_>, id: &str) {
        let Some(old) = self.get(id).filter(|old| old.state == State::Ongoing) else { return };
        // From transaction version 2, a producer whose transaction only timed out can recover with its old
        // epoch. If a new producer calls InitProducerId, that epoch is forgotten and the old producer stays
        // fenced.
        let recoverable = step.image.level(Feature::TRANSACTION) >= 2;
        let previous_epoch = if recoverable { old.producer.epoch } else { ProducerEpoch::NONE };
        let state = State::Prepare(Outcome::Abort);
        self.store(
            step,
            id,
            Transaction { producer: raised(old.producer), state, previous_epoch, ..old.clone() },
        );
    }

    /// Logs CompleteCommit or CompleteAbort. The caller must have made every marker of the transaction
    /// durable. It does nothing if the transaction has already been completed.
    pub fn complete(&mut self, step: &mut Step<'_>, prepared: &Decided) {
        let id = &prepared.id;
        let outcome = prepared.marker.outcome;
        let is_pending = |old: &&Transaction| {
            old.state == State::Prepare(outcome) && old.producer == prepared.marker.producer
        };
        let Some(old) = self.get(id).filter(is_pending) else { return };
        let (producer, previous_id) = match old.next_id {
            ProducerId::NONE => (old.producer, old.previous_id),
            next_id => (Producer::new(next_id.0, 0), old.producer.id),
        };
        let completed = Transaction {
            producer,
            previous_id,
            next_id: ProducerId::NONE,
            state: State::Complete(outcome),
            partitions: BTreeSet::new(),
            ..*old
        };
        self.store(step, id, completed);
    }
}

impl Producer {
    /// Whether ending a version 2 transaction leaves this producer id with no epoch to go on with.
    pub fn is_at_last_epoch(self) -> bool {
        self.epoch >= LAST_USABLE_EPOCH
    }
}
