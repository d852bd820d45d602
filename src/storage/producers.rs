//! What a partition knows of its producers: enough to drop a retried batch, to fence an old
//! incarnation, and to tell where open transactions begin (KIP-98, KIP-890).

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::Aborted;
use crate::records::{Header, Marker};
use crate::types::{Offset, Outcome, Producer, ProducerEpoch, ProducerId};

/// A producer has at most this many requests in flight, so a retry is one of these.
const REMEMBERED_BATCHES: usize = 5;

/// Who wrote a batch, which decides the checks that it gets.
#[derive(Debug, Clone, Copy)]
pub enum Origin {
    Client(Verified),
    /// Its batches carry no sequences.
    Coordinator(Verified),
    /// A marker whose epoch is above its transaction's (KIP-890). One that meets a transaction in its own
    /// epoch is a late copy, and must not end it.
    RaisingMarker,
}

/// Whether the transaction coordinator has said that this partition is in the producer's transaction.
#[derive(Debug, Clone, Copy)]
pub enum Verified {
    No,
    /// It was asked when the log ended at `since`. A marker from there on outdates its answer.
    Yes {
        since: Offset,
        bumps_epochs: bool,
    },
    NotRequired,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProducerError {
    #[error("The producer's epoch is {sent}, and this partition has seen {current}.")]
    StaleEpoch { sent: ProducerEpoch, current: ProducerEpoch },
    #[error("The batch begins at sequence {sent}, and {expected} is next.")]
    OutOfOrder { sent: i32, expected: i32 },
    #[error("The producer has an open transaction here, and the batch is not transactional.")]
    InsideTransaction,
    #[error("The transaction ended before the batch arrived.")]
    TransactionEnded,
    #[error("A newer transaction coordinator has written to this partition.")]
    StaleCoordinator,
    #[error("The broker has reached max.producer.ids.")]
    TooMany,
    /// Ask the coordinator, and append again with [`Verified::Yes`].
    #[error("The partition is not known to be in the producer's transaction.")]
    Unverified { since: Offset },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct BatchSummary {
    pub last_sequence: i32,
    pub last_offset: Offset,
    pub offset_delta: i32,
    pub timestamp: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProducerState {
    pub epoch: ProducerEpoch,
    pub last_timestamp: i64,
    pub coordinator_epoch: i32,
    pub transaction_start: Option<Offset>,
    pub(super) batches: VecDeque<BatchSummary>,
    last_marker: Offset,
}

impl ProducerState {
    pub(super) fn new(epoch: ProducerEpoch) -> Self {
        let (batches, last_marker) = (VecDeque::new(), Offset::NONE);
        Self {
            epoch,
            last_timestamp: -1,
            coordinator_epoch: -1,
            transaction_start: None,
            batches,
            last_marker,
        }
    }

    pub fn last_sequence(&self) -> i32 {
        self.batches.back().map_or(-1, |batch| batch.last_sequence)
    }
}

/// The first batch seen from a producer that has no state here and is being verified.
#[derive(Debug, Clone, Copy)]
struct FirstSeen {
    epoch: ProducerEpoch,
    sequence: i32,
    at_ms: i64,
}

#[derive(Debug, Default)]
pub(super) struct Producers {
    pub by_id: BTreeMap<ProducerId, ProducerState>,
    /// The first offsets of open transactions.
    open: BTreeSet<Offset>,
    /// The first and marker offsets of transactions whose marker is not below the high watermark yet.
    ending: VecDeque<(Offset, Offset)>,
    /// If a first batch's verification fails, a later batch must not overtake its retry.
    first_seen: BTreeMap<ProducerId, FirstSeen>,
}

impl Producers {
    pub fn from_states(by_id: BTreeMap<ProducerId, ProducerState>) -> Self {
        let open = by_id.values().filter_map(|state| state.transaction_start).collect();
        Self { by_id, open, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.by_id.len() + self.first_seen.len()
    }

    pub fn knows(&self, id: ProducerId) -> bool {
        self.by_id.contains_key(&id) || self.first_seen.contains_key(&id)
    }

    /// Decides whether a batch, already given its offset, may be appended. A retry gets its original.
    pub fn check(
        &mut self,
        header: &Header,
        marker: Option<Marker>,
        origin: Origin,
        now_ms: i64,
    ) -> Result<Option<BatchSummary>, ProducerError> {
        let (from_client, verified) = match origin {
            Origin::Client(verified) => (true, verified),
            Origin::Coordinator(verified) => (false, verified),
            Origin::RaisingMarker => (false, Verified::NotRequired),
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
        let is_late = matches!(origin, Origin::RaisingMarker) && state.transaction_start.is_some();
        if header.producer.epoch < state.epoch || (header.producer.epoch == state.epoch && is_late) {
            return Err(ProducerError::StaleEpoch { sent: header.producer.epoch, current: state.epoch });
        }
        if marker.is_some_and(|marker| marker.coordinator_epoch < state.coordinator_epoch) {
            return Err(ProducerError::StaleCoordinator);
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
                return Err(ProducerError::OutOfOrder { sent: header.base_sequence, expected });
            }
        }
        if state.transaction_start.is_some() && !header.is_transactional() {
            return Err(ProducerError::InsideTransaction);
        }
        Ok(None)
    }

    fn check_verified(
        &mut self,
        header: &Header,
        verified: Verified,
        now_ms: i64,
    ) -> Result<(), ProducerError> {
        let Producer { id, epoch } = header.producer;
        let state = self.by_id.get(&id);
        match (state, verified) {
            (Some(state), _) if state.epoch == epoch && state.transaction_start.is_some() => Ok(()),
            (Some(state), Verified::Yes { since, bumps_epochs })
                if epoch >= state.epoch && state.last_marker >= since =>
            {
                // Under version 2 a producer goes on before its last transaction's markers are written.
                // This transaction's own marker would have had a higher epoch.
                Err(if bumps_epochs {
                    ProducerError::Unverified { since: header.base_offset }
                } else {
                    ProducerError::TransactionEnded
                })
            }
            (_, Verified::Yes { .. } | Verified::NotRequired) => Ok(()),
            (_, Verified::No) => {
                if state.is_none() {
                    let seen = FirstSeen { epoch, sequence: header.base_sequence, at_ms: now_ms };
                    let first = self.first_seen.entry(id).or_insert(seen);
                    if epoch > first.epoch || (epoch == first.epoch && seen.sequence < first.sequence) {
                        *first = seen;
                    }
                }
                Err(ProducerError::Unverified { since: header.base_offset })
            }
        }
    }

    /// State may have expired, so an unknown producer may usually begin anywhere.
    fn check_first_sequence(&self, header: &Header, verified: Verified) -> Result<(), ProducerError> {
        // That holds for an empty log too: its topic may have been deleted and created again under a running producer.
        let must_begin = matches!(verified, Verified::Yes { bumps_epochs: true, .. });
        let lowest_seen = self.first_seen.get(&header.producer.id).map(|first| first.sequence);
        match if must_begin { Some(0) } else { lowest_seen } {
            Some(expected) if header.base_sequence > expected => {
                Err(ProducerError::OutOfOrder { sent: header.base_sequence, expected })
            }
            _ => Ok(()),
        }
    }

    /// Takes account of a batch that is in the log, and returns the transaction that it aborts.
    pub fn apply(&mut self, header: &Header, marker: Option<Marker>) -> Option<Aborted> {
        let Producer { id, epoch } = header.producer;
        self.first_seen.remove(&id);
        let state = self.by_id.entry(id).or_insert_with(|| ProducerState::new(epoch));
        if state.epoch != epoch {
            state.epoch = epoch;
            state.batches.clear();
        }
        state.last_timestamp = header.max_timestamp;
        if !header.is_control() {
            if state.batches.len() == REMEMBERED_BATCHES {
                state.batches.pop_front();
            }
            state.batches.push_back(BatchSummary {
                last_sequence: header.last_sequence(),
                last_offset: header.last_offset(),
                offset_delta: header.last_offset_delta,
                timestamp: header.max_timestamp,
            });
            if header.is_transactional() && state.transaction_start.is_none() {
                state.transaction_start = Some(header.base_offset);
                self.open.insert(header.base_offset);
            }
            return None;
        }
        // Compaction may have emptied the control batch, but only after its transaction's data was gone.
        let marker = marker?;
        state.coordinator_epoch = marker.coordinator_epoch;
        state.last_marker = header.base_offset;
        let first_offset = state.transaction_start.take()?;
        self.open.remove(&first_offset);
        self.ending.push_back((first_offset, header.base_offset));
        (marker.outcome == Outcome::Abort).then(|| Aborted {
            producer_id: id,
            first_offset,
            marker_offset: header.base_offset,
            last_stable_offset: self.open.first().copied().unwrap_or(header.next_offset()),
        })
    }

    /// Where the oldest transaction begins that is open, or whose marker could still be lost.
    pub fn first_unstable_offset(&self) -> Option<Offset> {
        self.ending.iter().map(|(first, _)| *first).chain(self.open.first().copied()).min()
    }

    pub fn on_high_watermark(&mut self, high_watermark: Offset) {
        while self.ending.pop_front_if(|(_, marker)| *marker < high_watermark).is_some() {}
    }

    /// Forgets producers that were last heard of at or before `cutoff_ms`, unless in a transaction.
    pub fn expire(&mut self, cutoff_ms: i64) {
        self.by_id.retain(|_, state| state.transaction_start.is_some() || state.last_timestamp > cutoff_ms);
        self.first_seen.retain(|_, first| first.at_ms > cutoff_ms);
    }
}
