//! A partition's producer state, for idempotent and transactional producers (KIP-98, KIP-890).
//!
//! It is enough to recognise a retried batch, to fence an old producer epoch, and to find the last stable
//! offset. A producer snapshot and a replay of the batches after it rebuild the state after a restart.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::AbortedTxn;
use crate::records::{BatchHeader, EndTxnMarker};
use crate::types::{Offset, ProducerEpoch, ProducerId, ProducerIdAndEpoch, TransactionResult};

/// How many of a producer's latest batches are remembered. An idempotent producer has at most this many
/// requests in flight, so a retry always repeats one of them.
const REMEMBERED_BATCHES: usize = 5;

/// Where a batch comes from, which decides the checks that it must pass.
#[derive(Debug, Clone, Copy)]
pub enum AppendOrigin {
    /// A Produce request.
    Client(TxnVerification),
    /// A coordinator's records or transaction markers. These batches have no sequence numbers to check.
    Coordinator(TxnVerification),
    /// A transaction marker that bumps the producer epoch, as under transaction version 2 (KIP-890). If such
    /// a marker finds an open transaction in its own epoch, it is a late duplicate of the previous
    /// transaction's marker, and is rejected so that it cannot end the new one.
    EpochBumpingMarker,
}

/// Whether the transaction coordinator has confirmed that this partition is in the producer's transaction
/// (KIP-890).
#[derive(Debug, Clone, Copy)]
pub enum TxnVerification {
    /// The coordinator has not been asked. The append succeeds only if the transaction is already open here.
    Unverified,
    /// The coordinator has confirmed it.
    Verified {
        /// The log end offset before the request to the coordinator. A marker of this producer at or after
        /// this offset makes the confirmation stale.
        since: Offset,
        /// Whether the producer uses transaction version 2, in which every marker bumps the producer epoch.
        bumps_epochs: bool,
    },
    /// The append needs no verification.
    NotRequired,
}

/// Why the producer state rejects a batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProducerError {
    #[error("The producer's epoch is {sent}, and this partition has seen {current}.")]
    InvalidProducerEpoch { sent: ProducerEpoch, current: ProducerEpoch },
    #[error("The batch begins at sequence {sent}, and {expected} is next.")]
    OutOfOrderSequence { sent: i32, expected: i32 },
    #[error("The producer has an open transaction here, and the batch is not transactional.")]
    InsideTransaction,
    #[error("The transaction ended before the batch arrived.")]
    TransactionEnded,
    #[error("A newer transaction coordinator has written to this partition.")]
    CoordinatorFenced,
    #[error("The broker has reached max.producer.ids.")]
    TooManyProducers,
    /// The caller must verify the partition with the transaction coordinator, and then append again with
    /// [`TxnVerification::Verified`] and this `since`.
    #[error("The partition is not known to be in the producer's transaction.")]
    Unverified { since: Offset },
}

/// What is remembered of a batch, to recognise its retry and repeat the original response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BatchMetadata {
    pub last_sequence: i32,
    pub last_offset: Offset,
    pub offset_delta: i32,
    pub timestamp: i64,
}

/// What a partition remembers of one producer id.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProducerStateEntry {
    pub epoch: ProducerEpoch,
    pub last_timestamp: i64,
    /// The epoch of the transaction coordinator that wrote the producer's last marker, or -1.
    pub coordinator_epoch: i32,
    /// The first offset of the producer's open transaction, if it has one.
    pub current_txn_first_offset: Option<Offset>,
    /// The latest batches in the current producer epoch, oldest first.
    pub(super) batches: VecDeque<BatchMetadata>,
    /// The offset of the producer's last marker. It is not in the snapshot, since no verification outlives a
    /// restart.
    last_marker_offset: Offset,
}

impl ProducerStateEntry {
    pub(super) fn new(epoch: ProducerEpoch) -> Self {
        Self {
            epoch,
            last_timestamp: -1,
            coordinator_epoch: -1,
            current_txn_first_offset: None,
            batches: VecDeque::new(),
            last_marker_offset: Offset::NONE,
        }
    }

    /// The last sequence number in the current producer epoch, or -1.
    pub fn last_sequence(&self) -> i32 {
        self.batches.back().map_or(-1, |batch| batch.last_sequence)
    }
}

/// The lowest sequence number that was sent by a producer which has no state here yet and is being verified.
#[derive(Debug, Clone, Copy)]
struct PendingVerification {
    epoch: ProducerEpoch,
    sequence: i32,
    at_ms: i64,
}

/// The state of all of a partition's producers.
#[derive(Debug, Default)]
pub(super) struct ProducerStateManager {
    pub by_id: BTreeMap<ProducerId, ProducerStateEntry>,
    /// The first offsets of open transactions.
    ongoing_txns: BTreeSet<Offset>,
    /// The first offset and the marker offset of each transaction whose marker is not below the high
    /// watermark yet. Such a transaction still holds back the last stable offset.
    unreplicated_txns: VecDeque<(Offset, Offset)>,
    /// The new producers that are being verified. If the verification of a producer's first batch fails, a
    /// later batch must not be accepted ahead of the first one's retry.
    pending_verifications: BTreeMap<ProducerId, PendingVerification>,
}

impl ProducerStateManager {
    pub fn from_states(by_id: BTreeMap<ProducerId, ProducerStateEntry>) -> Self {
        let ongoing_txns = by_id.values().filter_map(|state| state.current_txn_first_offset).collect();
        Self { by_id, ongoing_txns, ..Self::default() }
    }

    /// The state without what it remembers of the batches from `offset` on. A replay of those batches on top of it
    /// gives this state again.
    pub fn before(&self, offset: Offset) -> Self {
        let mut by_id = self.by_id.clone();
        for state in by_id.values_mut() {
            state.batches.retain(|batch| batch.last_offset < offset);
            state.current_txn_first_offset.take_if(|first| *first >= offset);
        }
        Self::from_states(by_id)
    }

    /// How many entries count towards `max.producer.ids`.
    pub fn count(&self) -> usize {
        self.by_id.len() + self.pending_verifications.len()
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.by_id.contains_key(&id) || self.pending_verifications.contains_key(&id)
    }

    /// Decides whether a batch, which already has its offsets, may be appended. If the batch is a retry,
    /// returns the original, and the batch must not be written again.
    pub fn check(
        &mut self,
        header: &BatchHeader,
        marker: Option<EndTxnMarker>,
        origin: AppendOrigin,
        now_ms: i64,
    ) -> Result<Option<BatchMetadata>, ProducerError> {
        let (from_client, verified) = match origin {
            AppendOrigin::Client(verified) => (true, verified),
            AppendOrigin::Coordinator(verified) => (false, verified),
            AppendOrigin::EpochBumpingMarker => (false, TxnVerification::NotRequired),
        };
        if header.is_transactional() && marker.is_none() {
            self.check_verified(header, verified, now_ms)?;
        }
        let Some(state) = self.by_id.get(&header.producer.id) else {
            return if from_client {
                self.check_first_sequence(header, verified).map(|()| None)
            } else {
                Ok(None)
            };
        };
        let is_late_marker =
            matches!(origin, AppendOrigin::EpochBumpingMarker) && state.current_txn_first_offset.is_some();
        if header.producer.epoch < state.epoch || (header.producer.epoch == state.epoch && is_late_marker) {
            return Err(ProducerError::InvalidProducerEpoch {
                sent: header.producer.epoch,
                current: state.epoch,
            });
        }
        if marker.is_some_and(|marker| marker.coordinator_epoch < state.coordinator_epoch) {
            return Err(ProducerError::CoordinatorFenced);
        }
        if from_client {
            let same_epoch = header.producer.epoch == state.epoch;
            let span = (header.last_sequence(), header.last_offset_delta);
            let original =
                state.batches.iter().find(|batch| (batch.last_sequence, batch.offset_delta) == span);
            if same_epoch && original.is_some() {
                return Ok(original.copied());
            }
            let expected = if same_epoch { state.last_sequence().wrapping_add(1) & i32::MAX } else { 0 };
            if header.base_sequence != expected {
                return Err(ProducerError::OutOfOrderSequence { sent: header.base_sequence, expected });
            }
        }
        if state.current_txn_first_offset.is_some() && !header.is_transactional() {
            return Err(ProducerError::InsideTransaction);
        }
        Ok(None)
    }

    /// Checks that a transactional batch continues an open transaction, or that the coordinator has confirmed
    /// a new one.
    fn check_verified(
        &mut self,
        header: &BatchHeader,
        verified: TxnVerification,
        now_ms: i64,
    ) -> Result<(), ProducerError> {
        let ProducerIdAndEpoch { id, epoch } = header.producer;
        let state = self.by_id.get(&id);
        match (state, verified) {
            (Some(state), _) if state.epoch == epoch && state.current_txn_first_offset.is_some() => Ok(()),
            (Some(state), TxnVerification::Verified { since, bumps_epochs })
                if epoch >= state.epoch && state.last_marker_offset >= since =>
            {
                // A marker was appended during the verification. Under transaction version 1, it may have
                // ended this very transaction. Under version 2, this transaction's marker would have a higher
                // epoch, so the marker ended the previous one: a producer goes on before those markers are
                // written. Verify again in that case.
                Err(if bumps_epochs {
                    ProducerError::Unverified { since: header.base_offset }
                } else {
                    ProducerError::TransactionEnded
                })
            }
            (_, TxnVerification::Verified { .. } | TxnVerification::NotRequired) => Ok(()),
            (_, TxnVerification::Unverified) => {
                if state.is_none() {
                    let seen = PendingVerification { epoch, sequence: header.base_sequence, at_ms: now_ms };
                    let first = self.pending_verifications.entry(id).or_insert(seen);
                    if epoch > first.epoch || (epoch == first.epoch && seen.sequence < first.sequence) {
                        *first = seen;
                    }
                }
                Err(ProducerError::Unverified { since: header.base_offset })
            }
        }
    }

    /// Checks the sequence number of a producer that has no state here. Its state may have expired, so it may
    /// usually start at any number. The exceptions are a producer on transaction version 2, which must start
    /// at 0, and one that has already sent a lower number.
    fn check_first_sequence(
        &self,
        header: &BatchHeader,
        verified: TxnVerification,
    ) -> Result<(), ProducerError> {
        // Even an empty log accepts any first sequence number, because the topic may have been deleted and
        // created again while the producer ran.
        let must_start_at_zero = matches!(verified, TxnVerification::Verified { bumps_epochs: true, .. });
        let lowest_seen = self.pending_verifications.get(&header.producer.id).map(|first| first.sequence);
        match if must_start_at_zero { Some(0) } else { lowest_seen } {
            Some(expected) if header.base_sequence > expected => {
                Err(ProducerError::OutOfOrderSequence { sent: header.base_sequence, expected })
            }
            _ => Ok(()),
        }
    }

    /// Updates the state for a batch that is in the log. If the batch is a marker that aborts a transaction,
    /// returns the entry for the transaction index.
    pub fn apply(&mut self, header: &BatchHeader, marker: Option<EndTxnMarker>) -> Option<AbortedTxn> {
        let ProducerIdAndEpoch { id, epoch } = header.producer;
        self.pending_verifications.remove(&id);
        let state = self.by_id.entry(id).or_insert_with(|| ProducerStateEntry::new(epoch));
        if state.epoch != epoch {
            state.epoch = epoch;
            state.batches.clear();
        }
        state.last_timestamp = header.max_timestamp;
        if !header.is_control() {
            if state.batches.len() == REMEMBERED_BATCHES {
                state.batches.pop_front();
            }
            state.batches.push_back(BatchMetadata {
                last_sequence: header.last_sequence(),
                last_offset: header.last_offset(),
                offset_delta: header.last_offset_delta,
                timestamp: header.max_timestamp,
            });
            if header.is_transactional() && state.current_txn_first_offset.is_none() {
                state.current_txn_first_offset = Some(header.base_offset);
                self.ongoing_txns.insert(header.base_offset);
            }
            return None;
        }
        // Compaction may have emptied the control batch, but only after its transaction's data was gone.
        let marker = marker?;
        state.coordinator_epoch = marker.coordinator_epoch;
        state.last_marker_offset = header.base_offset;
        let first_offset = state.current_txn_first_offset.take()?;
        self.ongoing_txns.remove(&first_offset);
        self.unreplicated_txns.push_back((first_offset, header.base_offset));
        (marker.outcome == TransactionResult::Abort).then(|| AbortedTxn {
            producer_id: id,
            first_offset,
            marker_offset: header.base_offset,
            last_stable_offset: self.ongoing_txns.first().copied().unwrap_or(header.next_offset()),
        })
    }

    /// The first offset of the oldest transaction that is open, or whose marker is not committed yet.
    pub fn first_unstable_offset(&self) -> Option<Offset> {
        self.unreplicated_txns.iter().map(|(first, _)| *first).chain(self.ongoing_txns.first().copied()).min()
    }

    /// Stops tracking the transactions whose markers are below the high watermark.
    pub fn on_high_watermark(&mut self, high_watermark: Offset) {
        while self.unreplicated_txns.pop_front_if(|(_, marker)| *marker < high_watermark).is_some() {}
    }

    /// Forgets the producers whose last timestamp is at or before `cutoff_ms`, except those with an open
    /// transaction.
    pub fn expire(&mut self, cutoff_ms: i64) {
        self.by_id
            .retain(|_, state| state.current_txn_first_offset.is_some() || state.last_timestamp > cutoff_ms);
        self.pending_verifications.retain(|_, first| first.at_ms > cutoff_ms);
    }
}
