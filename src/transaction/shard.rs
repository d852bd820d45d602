//! The transactional ids of one partition of `__transaction_state`: storing them, and their timeouts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::state::{self, State, Transaction};
use crate::config::Config;
use crate::coordinator::{Responder, Shard, Step, Timers};
use crate::platform::Limit;
use crate::protocol::ErrorCode;
use crate::protocol::wire::Malformed;
use crate::records::Marker;
use crate::types::{LeaderEpoch, ProducerId, TRANSACTION_STATE, TopicPartition};

/// A transaction whose decision is durable. Its markers must be written, and it must then be completed.
#[derive(Debug, Clone)]
pub struct Decided {
    pub id: String,
    pub marker: Marker,
    /// The marker's epoch is above that of the transaction's records.
    pub raises_epoch: bool,
    pub partitions: Vec<TopicPartition>,
}

/// What a node's shards may hold between them.
#[derive(Debug, Clone)]
pub struct Limits {
    pub ids: Limit,
    pub bytes: Limit,
}

/// What each partition of a transaction counts for, beside its topic's name.
const PARTITION_BYTES: usize = 48;

pub(super) fn partition_bytes<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> usize {
    partitions.into_iter().map(|name| PARTITION_BYTES + name.topic.len()).sum()
}

#[derive(Debug)]
pub struct TransactionShard {
    pub(super) transactions: BTreeMap<String, Transaction>,
    config: Arc<Config>,
    pub(super) limits: Limits,
    coordinator_epoch: LeaderEpoch,
    /// The ids whose decisions have committed.
    decided: mpsc::UnboundedSender<String>,
    awaiting_completion: HashMap<String, Vec<Responder<()>>>,
    timeouts: Timers,
    next_expiry_check: Option<Instant>,
}

impl TransactionShard {
    pub fn new(
        config: Arc<Config>,
        limits: Limits,
        coordinator_epoch: LeaderEpoch,
        decided: mpsc::UnboundedSender<String>,
    ) -> Self {
        let (transactions, awaiting_completion, timeouts) = Default::default();
        Self {
            transactions,
            config,
            limits,
            coordinator_epoch,
            decided,
            awaiting_completion,
            timeouts,
            next_expiry_check: None,
        }
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.transactions.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.transactions.iter()
    }

    /// The id's transaction, if its markers are still to be written.
    pub fn decided(&self, id: &str) -> Option<Decided> {
        let Transaction { state: State::Prepare(outcome), producer, partitions, version, .. } =
            self.get(id)?
        else {
            return None;
        };
        let marker =
            Marker { producer: *producer, outcome: *outcome, coordinator_epoch: self.coordinator_epoch.0 };
        Some(Decided {
            id: id.into(),
            marker,
            raises_epoch: *version >= 2,
            partitions: partitions.iter().cloned().collect(),
        })
    }

    /// The id's state, unless the producer has been given a new id that it cannot use until completion.
    pub(super) fn get_for(
        &self,
        id: &str,
        producer_id: ProducerId,
    ) -> Result<Option<&Transaction>, ErrorCode> {
        match self.get(id) {
            Some(it) if it.next_id == producer_id && producer_id != ProducerId::NONE => {
                Err(ErrorCode::ConcurrentTransactions)
            }
            found => Ok(found),
        }
    }

    /// If the id's markers are being written, something that resolves when they have been.
    pub(super) fn completion(&mut self, id: &str) -> Option<oneshot::Receiver<()>> {
        self.get(id).filter(|transaction| matches!(transaction.state, State::Prepare(_)))?;
        let (responder, completion) = oneshot::channel();
        let waiting = self.awaiting_completion.entry(id.into()).or_default();
        waiting.retain(|responder| !responder.is_closed());
        waiting.push(responder);
        Some(completion)
    }

    /// The one way that an id's state changes.
    pub(super) fn store(&mut self, step: &mut Step<'_>, id: &str, transaction: Transaction) {
        transaction.debug_assert_may_follow(self.get(id));
        let (key, value) =
            (state::encode_key(id), Transaction { updated_ms: step.now.wall_ms, ..transaction }.encode());
        step.write(&key, Some(&value));
        self.replay(&key, Some(&value), None).expect("a shard can read its own records");
        self.follow_up(step, id);
    }

    /// Writes the id's state as it is, or that it has none.
    pub(super) fn restate(&self, step: &mut Step<'_>, id: &str) {
        step.write(&state::encode_key(id), self.get(id).map(Transaction::encode).as_deref());
    }

    /// Sets in motion what an id's state calls for.
    fn follow_up(&mut self, step: &mut Step<'_>, id: &str) {
        let transaction = &self.transactions[id];
        match transaction.state {
            State::Ongoing => {
                // The wall clock may have been set back, and that must not make a transaction last longer.
                let timeout_ms = i64::from(transaction.timeout_ms);
                let left_ms = (transaction.started_ms + timeout_ms - step.now.wall_ms).min(timeout_ms).max(0);
                self.timeouts.no_later_than(id, step.now.instant + Duration::from_millis(left_ms as u64));
            }
            State::Prepare(_) => {
                self.timeouts.cancel(id);
                let (queue, id) = (self.decided.clone(), id.to_owned());
                step.after_commit(move || drop(queue.send(id)));
            }
            // Whatever these go on to ask is held until the completion has committed.
            State::Empty | State::Complete(_) => drop(self.awaiting_completion.remove(id)),
        }
    }

    fn expire_idle_ids(&mut self, step: &mut Step<'_>) {
        let cutoff_ms = step.now.wall_ms - self.config.broker.transactional_id_expiration_ms;
        let is_idle = |it: &Transaction| {
            matches!(it.state, State::Empty | State::Complete(_)) && it.updated_ms <= cutoff_ms
        };
        for (id, expired) in self.transactions.extract_if(.., |_, transaction| is_idle(transaction)) {
            step.write(&state::encode_key(&id), None);
            self.limits.bytes.exchange(id.len() + partition_bytes(&expired.partitions), 0);
        }
        self.limits.ids.hold(self.transactions.len());
    }
}

impl Shard for TransactionShard {
    const TOPIC: &str = TRANSACTION_STATE;
    /// A power cut that took back a decision, or a partition's enrolment, would leave a transaction half
    /// committed or open for ever. That is worse than the loss that `buffered` allows.
    const ALWAYS_SYNCS: bool = true;

    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        _transaction: Option<ProducerId>,
    ) -> Result<(), Malformed> {
        let id = state::decode_key(key)?;
        let before = match value {
            Some(value) => self.transactions.insert(id.into(), Transaction::decode(value)?),
            None => self.transactions.remove(id),
        };
        let bytes = |it: Option<&Transaction>| it.map_or(0, |it| id.len() + partition_bytes(&it.partitions));
        self.limits.bytes.exchange(bytes(before.as_ref()), bytes(self.transactions.get(id)));
        self.limits.ids.hold(self.transactions.len());
        Ok(())
    }

    fn on_loaded(&mut self, step: &mut Step<'_>) {
        self.next_expiry_check =
            Some(step.now.instant + self.config.broker.transactional_id_expiration_interval);
        self.transactions.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.follow_up(step, id));
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timeouts.next().into_iter().chain(self.next_expiry_check).min()
    }

    fn on_deadline(&mut self, step: &mut Step<'_>) {
        for id in self.timeouts.take_due(step.now.instant) {
            tracing::info!("transaction {id:?} has timed out, and is aborted");
            self.fence_and_abort(step, &id);
        }
        if self.next_expiry_check.is_some_and(|check| check <= step.now.instant) {
            self.next_expiry_check =
                Some(step.now.instant + self.config.broker.transactional_id_expiration_interval);
            self.expire_idle_ids(step);
        }
    }
}
