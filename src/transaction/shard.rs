//! The transactional ids of one partition of `__transaction_state`: their state, their timeouts and their
//! expiry.
//!
//! An operation changes an id's state only by writing a record and replaying it, as loading does, so the live
//! state is what a load of the log would give. Expiry writes a tombstone and removes the id directly, to the
//! same effect.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::state::{self, TransactionMetadata, TransactionState};
use crate::config::{Config, InternalTopic};
use crate::coordinator::{CoordinatorStep, Responder, Shard, ShardTimers};
use crate::platform::Limit;
use crate::protocol::ErrorCode;
use crate::protocol::wire::Malformed;
use crate::records::EndTxnMarker;
use crate::types::{LeaderEpoch, ProducerId, TopicPartition};

/// A transaction in the state PrepareCommit or PrepareAbort. Its markers must be written, and then
/// [`TransactionShard::complete`] must be called.
#[derive(Debug, Clone)]
pub struct PreparedTransaction {
    /// The transactional id.
    pub transactional_id: String,
    pub marker: EndTxnMarker,
    /// Whether the marker's producer epoch is above that of the transaction's records, as it is under
    /// transaction version 2 (KIP-890).
    pub bumps_epoch: bool,
    pub partitions: Vec<TopicPartition>,
}

/// The limits that all of a broker's transaction shards share.
#[derive(Debug, Clone)]
pub struct TransactionLimits {
    /// The number of transactional ids.
    pub ids: Limit,
    /// The memory of the ids and of their transactions' partitions.
    pub bytes: Limit,
}

/// The memory that one partition of a transaction counts for, in addition to its topic's name.
const PARTITION_BYTES: usize = 48;

pub(super) fn partition_bytes<'a>(partitions: impl IntoIterator<Item = &'a TopicPartition>) -> usize {
    partitions.into_iter().map(|name| PARTITION_BYTES + name.topic.len()).sum()
}

/// The state machine of one partition of `__transaction_state`.
#[derive(Debug)]
pub struct TransactionShard {
    pub(super) transactions: BTreeMap<String, TransactionMetadata>,
    config: Arc<Config>,
    pub(super) limits: TransactionLimits,
    coordinator_epoch: LeaderEpoch,
    /// Gets a transactional id when its PrepareCommit or PrepareAbort record has committed, so that its
    /// markers are written.
    prepared_ids: mpsc::UnboundedSender<String>,
    /// The requests that wait for each id's markers. Dropping a responder wakes its request.
    awaiting_completion: HashMap<String, Vec<Responder<()>>>,
    /// When each ongoing transaction times out.
    timeouts: ShardTimers,
    next_expiry_check: Option<Instant>,
}

impl TransactionShard {
    pub fn new(
        config: Arc<Config>,
        limits: TransactionLimits,
        coordinator_epoch: LeaderEpoch,
        prepared_ids: mpsc::UnboundedSender<String>,
    ) -> Self {
        Self {
            transactions: BTreeMap::new(),
            config,
            limits,
            coordinator_epoch,
            prepared_ids,
            awaiting_completion: HashMap::new(),
            timeouts: ShardTimers::default(),
            next_expiry_check: None,
        }
    }

    pub fn get(&self, id: &str) -> Option<&TransactionMetadata> {
        self.transactions.get(id)
    }

    /// Every transactional id with its metadata, in the order of the ids.
    pub fn all(&self) -> impl Iterator<Item = (&String, &TransactionMetadata)> {
        self.transactions.iter()
    }

    /// The id's transaction, if its markers are still to be written.
    pub fn prepared_transaction(&self, id: &str) -> Option<PreparedTransaction> {
        let TransactionMetadata {
            state: TransactionState::Prepare(outcome),
            producer,
            partitions,
            transaction_version,
            ..
        } = self.get(id)?
        else {
            return None;
        };
        let marker = EndTxnMarker {
            producer: *producer,
            outcome: *outcome,
            coordinator_epoch: self.coordinator_epoch.0,
        };
        Some(PreparedTransaction {
            transactional_id: id.into(),
            marker,
            bumps_epoch: *transaction_version >= 2,
            partitions: partitions.iter().cloned().collect(),
        })
    }

    /// The id's metadata, as seen by the producer `producer_id`. Fails with CONCURRENT_TRANSACTIONS if that
    /// is a new producer id which EndTxn has returned, and which takes over only when the transaction
    /// completes.
    pub(super) fn get_for_producer(
        &self,
        id: &str,
        producer_id: ProducerId,
    ) -> Result<Option<&TransactionMetadata>, ErrorCode> {
        match self.get(id) {
            Some(metadata) if metadata.next_producer_id == producer_id && producer_id != ProducerId::NONE => {
                Err(ErrorCode::ConcurrentTransactions)
            }
            found => Ok(found),
        }
    }

    /// If the id's markers are being written, returns a receiver that resolves once the completion has been
    /// logged.
    pub(super) fn await_completion(&mut self, id: &str) -> Option<oneshot::Receiver<()>> {
        self.get(id).filter(|transaction| matches!(transaction.state, TransactionState::Prepare(_)))?;
        let (responder, completion) = oneshot::channel();
        let waiting = self.awaiting_completion.entry(id.into()).or_default();
        waiting.retain(|responder| !responder.is_closed());
        waiting.push(responder);
        Some(completion)
    }

    /// Writes the id's new metadata and replays it. This is the one way that an operation changes an id's
    /// state.
    pub(super) fn store(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        id: &str,
        transaction: TransactionMetadata,
    ) {
        transaction.debug_assert_may_follow(self.get(id));
        let key = state::encode_key(id);
        let value = TransactionMetadata { updated_ms: step.now.wall_ms, ..transaction }.encode();
        step.write(&key, Some(&value));
        self.replay(&key, Some(&value), None).expect("a shard can read its own records");
        self.act_on_state(step, id);
    }

    /// Writes the id's metadata again unchanged, or a tombstone if it has none. Only the real coordinator can
    /// commit that record, so a response that waits for it never comes from a replaced coordinator.
    pub(super) fn rewrite_unchanged(&self, step: &mut CoordinatorStep<'_>, id: &str) {
        step.write(&state::encode_key(id), self.get(id).map(TransactionMetadata::encode).as_deref());
    }

    /// Starts what the id's state requires: the timeout of an ongoing transaction, the markers of a prepared
    /// one, or the requests that waited for a completion.
    fn act_on_state(&mut self, step: &mut CoordinatorStep<'_>, id: &str) {
        let transaction = &self.transactions[id];
        match transaction.state {
            TransactionState::Ongoing => {
                // The wall clock may have been set back, and that must not make a transaction last longer.
                let timeout_ms = i64::from(transaction.timeout_ms);
                let left_ms = (transaction.started_ms + timeout_ms - step.now.wall_ms).min(timeout_ms).max(0);
                self.timeouts
                    .schedule_no_later_than(id, step.now.instant + Duration::from_millis(left_ms as u64));
            }
            TransactionState::Prepare(_) => {
                self.timeouts.cancel(id);
                let queue = self.prepared_ids.clone();
                let id = id.to_owned();
                step.after_commit(move || drop(queue.send(id)));
            }
            // The waiting requests can be woken before the completion commits, because the driver holds their
            // responses until it has.
            TransactionState::Empty | TransactionState::Complete(_) => {
                drop(self.awaiting_completion.remove(id))
            }
        }
    }

    /// Deletes each id that has no open transaction and has not changed for `transactional.id.expiration.ms`.
    fn expire_idle_ids(&mut self, step: &mut CoordinatorStep<'_>) {
        let cutoff_ms = step.now.wall_ms - self.config.broker.transactional_id_expiration_ms;
        let is_idle = |metadata: &TransactionMetadata| {
            matches!(metadata.state, TransactionState::Empty | TransactionState::Complete(_))
                && metadata.updated_ms <= cutoff_ms
        };
        for (id, expired) in self.transactions.extract_if(.., |_, transaction| is_idle(transaction)) {
            step.write(&state::encode_key(&id), None);
            self.limits.bytes.record_resize(id.len() + partition_bytes(&expired.partitions), 0);
        }
        self.limits.ids.set_held(self.transactions.len());
    }
}

impl Shard for TransactionShard {
    const TOPIC: InternalTopic = InternalTopic::TRANSACTION_STATE;

    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        _transaction: Option<ProducerId>,
    ) -> Result<(), Malformed> {
        let id = state::decode_key(key)?;
        let before = match value {
            Some(value) => self.transactions.insert(id.into(), TransactionMetadata::decode(value)?),
            None => self.transactions.remove(id),
        };
        let bytes = |metadata: Option<&TransactionMetadata>| {
            metadata.map_or(0, |metadata| id.len() + partition_bytes(&metadata.partitions))
        };
        self.limits.bytes.record_resize(bytes(before.as_ref()), bytes(self.transactions.get(id)));
        self.limits.ids.set_held(self.transactions.len());
        Ok(())
    }

    fn on_loaded(&mut self, step: &mut CoordinatorStep<'_>) {
        self.next_expiry_check =
            Some(step.now.instant + self.config.broker.transactional_id_expiration_interval);
        self.transactions
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|id| self.act_on_state(step, id));
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.timeouts.next_deadline().into_iter().chain(self.next_expiry_check).min()
    }

    fn on_deadline(&mut self, step: &mut CoordinatorStep<'_>) {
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
