//! Deciding a transaction, and completing it.
//!
//! Under version 1 the epoch stays, so a late EndTxn can end the next transaction; that flaw is the
//! protocol's. Under version 2 each end raises the epoch, so a retry is known by its lower one.

use std::collections::BTreeSet;

use super::producer::{LAST_USABLE_EPOCH, raised};
use super::{Decided, State, Transaction, TransactionShard};
use crate::coordinator::Step;
use crate::metadata::Feature;
use crate::protocol::ErrorCode;
use crate::types::{Outcome, Producer, ProducerEpoch, ProducerId};

impl TransactionShard {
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
            State::Complete(done) if done == outcome => {}
            State::Prepare(decided) if decided == outcome => return Err(ErrorCode::ConcurrentTransactions),
            _ => return Err(ErrorCode::InvalidTxnState),
        }
        Ok(())
    }

    /// Returns who the producer is from now on. `fresh_id` is needed at the last usable epoch.
    pub fn end_v2(
        &mut self,
        step: &mut Step<'_>,
        id: &str,
        producer: Producer,
        outcome: Outcome,
        fresh_id: Option<ProducerId>,
    ) -> Result<Producer, ErrorCode> {
        let old = self.get_for(id, producer.id)?.ok_or(ErrorCode::InvalidProducerIdMapping)?;
        let changed_id = producer == Producer { id: old.previous_id, epoch: LAST_USABLE_EPOCH }
            && old.producer.epoch.0 == 0;
        if producer.id != old.producer.id && !changed_id {
            return Err(ErrorCode::InvalidProducerIdMapping);
        }
        let (is_current, is_retry) =
            (producer == old.producer, changed_id || raised(producer) == old.producer);
        match old.state {
            State::Prepare(decided) if is_retry && decided == outcome => {
                Err(ErrorCode::ConcurrentTransactions)
            }
            // A fence has used the last epoch, and the producer must ask for a new id.
            State::Complete(_) if old.producer.epoch > LAST_USABLE_EPOCH => Err(ErrorCode::ProducerFenced),
            State::Complete(done) if is_retry && done == outcome => Ok(old.producer),
            State::Prepare(_) | State::Complete(_) if is_retry => Err(ErrorCode::InvalidTxnState),
            State::Prepare(_) => Err(ErrorCode::ProducerFenced),
            _ if !is_current => Err(ErrorCode::ProducerFenced),
            // A client cannot know whether a failed write began a transaction, so it may always abort.
            State::Empty | State::Complete(_) if outcome == Outcome::Commit => {
                Err(ErrorCode::InvalidTxnState)
            }
            State::Ongoing | State::Empty | State::Complete(_) => {
                let decided = Transaction {
                    producer: raised(producer),
                    state: State::Prepare(outcome),
                    started_ms: if old.state == State::Ongoing { old.started_ms } else { step.now.wall_ms },
                    previous_epoch: producer.epoch,
                    next_id: fresh_id.unwrap_or(ProducerId::NONE),
                    version: 2,
                    ..old.clone()
                };
                self.store(step, id, decided);
                Ok(fresh_id.map_or(raised(producer), |fresh_id| Producer::new(fresh_id.0, 0)))
            }
        }
    }

    /// Aborts an open transaction under a higher epoch, which its markers carry to the partitions.
    pub(super) fn fence_and_abort(&mut self, step: &mut Step<'_>, id: &str) {
        let Some(old) = self.get(id).filter(|old| old.state == State::Ongoing) else { return };
        // From version 2, a producer that only timed out can recover. A successor's start forgets this epoch.
        let recoverable = step.image.level(Feature::TRANSACTION) >= 2;
        let previous_epoch = if recoverable { old.producer.epoch } else { ProducerEpoch::NONE };
        let state = State::Prepare(Outcome::Abort);
        self.store(
            step,
            id,
            Transaction { producer: raised(old.producer), state, previous_epoch, ..old.clone() },
        );
    }

    /// Logs that every marker of `decided` is durable.
    pub fn complete(&mut self, step: &mut Step<'_>, decided: &Decided) {
        let (id, outcome) = (&decided.id, decided.marker.outcome);
        let is_pending = |old: &&Transaction| {
            old.state == State::Prepare(outcome) && old.producer == decided.marker.producer
        };
        let Some(old) = self.get(id).filter(is_pending) else { return };
        let (producer, previous_id) = match old.next_id {
            ProducerId::NONE => (old.producer, old.previous_id),
            next_id => (Producer::new(next_id.0, 0), old.producer.id),
        };
        let (state, partitions, next_id) = (State::Complete(outcome), BTreeSet::new(), ProducerId::NONE);
        self.store(step, id, Transaction { producer, previous_id, next_id, state, partitions, ..*old });
    }
}

impl Producer {
    /// Whether ending a version 2 transaction leaves this producer id with no epoch to go on with.
    pub fn is_at_last_epoch(self) -> bool {
        self.epoch >= LAST_USABLE_EPOCH
    }
}
