//! The offsets of one partition that a share group has in flight, and the state of each.
//!
//! The window runs from the oldest unfinished offset to the last one that has been delivered. Neighbours in the same
//! state form one run, so the work for an acknowledgement is in step with its ranges, and not with its records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use super::{DeliveryRules, ShareSnapshot, StoredState};
use crate::types::Offset;

/// The memory that one run is assumed to take, with its part of the map.
const RUN_BYTES: usize = 96;

/// The share session that holds a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Holder(pub u64);

/// Why a record gets a dead letter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeadLetterCause {
    Rejected,
    /// The record has been delivered `share.delivery.count.limit` times.
    Exhausted,
}

/// A record that waits for its dead letter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeadLetter {
    pub offset: Offset,
    pub cause: DeadLetterCause,
    pub delivery_count: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RecordState {
    Available,
    Acquired {
        holder: Holder,
        until: Instant,
    },
    /// Kafka's "archiving": the record is delivered no more, and is finished once its dead letter has committed.
    AwaitingDeadLetter(DeadLetterCause),
    /// Kafka's "acknowledged" and "archived", which need not be told apart.
    Finished,
}

/// What the offsets of one run have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Delivery {
    pub state: RecordState,
    /// How many deliveries have begun.
    pub count: u8,
    /// How many offsets were first delivered together. Late deliveries are fractions of that.
    pub first_size: u32,
}

impl Delivery {
    pub const FINISHED: Self = Self { state: RecordState::Finished, count: 0, first_size: 0 };

    pub fn is_held_by(&self, wanted: Holder) -> bool {
        matches!(self.state, RecordState::Acquired { holder, .. } if holder == wanted)
    }

    /// The state after a delivery that has not been accepted or rejected.
    pub fn released(self, rules: &DeliveryRules) -> Self {
        match self.count < rules.delivery_count_limit {
            true => Self { state: RecordState::Available, ..self },
            false => self.given_up(DeadLetterCause::Exhausted, rules),
        }
    }

    pub fn given_up(self, cause: DeadLetterCause, rules: &DeliveryRules) -> Self {
        match rules.has_dead_letters {
            true => Self { state: RecordState::AwaitingDeadLetter(cause), ..self },
            false => Self::FINISHED,
        }
    }
}

#[derive(Debug, Clone, Copy)]
struct Run {
    /// The offset after the run's last.
    end: i64,
    delivery: Delivery,
}

/// One share group's records in flight in one partition.
#[derive(Debug)]
pub struct Window {
    /// The oldest unfinished offset.
    pub(super) start: i64,
    /// The first offset that has never been delivered.
    pub(super) end: i64,
    /// Covers `start..end` without gaps. The key is a run's first offset.
    runs: BTreeMap<i64, Run>,
    /// No lock expires before this time. It may be earlier than any lock that is left.
    next_expiry: Option<Instant>,
    /// False only if no run is available.
    pub(super) may_have_available: bool,
    /// False only if no run waits for a dead letter.
    may_have_dead_letters: bool,
    /// Rises with each change that must be stored.
    pub(super) changes: u64,
    pub(super) redeliveries: u64,
    dead_letters: u64,
    dropped: u64,
}

impl Window {
    pub fn new(snapshot: &ShareSnapshot) -> Self {
        let mut window = Self {
            start: snapshot.start_offset.0,
            end: snapshot.start_offset.0,
            runs: BTreeMap::new(),
            next_expiry: None,
            may_have_available: false,
            may_have_dead_letters: false,
            changes: 0,
            redeliveries: snapshot.redeliveries,
            dead_letters: snapshot.dead_letters,
            dropped: snapshot.dropped,
        };
        for (range, run) in snapshot.ranges() {
            let first_size = u32::try_from(run.len).unwrap_or(u32::MAX);
            let with_state = |state| Delivery { state, count: run.delivery_count, first_size };
            let delivery = match run.state {
                StoredState::Available => with_state(RecordState::Available),
                StoredState::Finished => Delivery::FINISHED,
                StoredState::Rejected => {
                    with_state(RecordState::AwaitingDeadLetter(DeadLetterCause::Rejected))
                }
                StoredState::Exhausted => {
                    with_state(RecordState::AwaitingDeadLetter(DeadLetterCause::Exhausted))
                }
            };
            window.extend_to(range.end, delivery);
        }
        window
    }

    /// What a new leader needs. A delivery that is under way is not counted in it, as in Kafka.
    pub fn snapshot(&self) -> ShareSnapshot {
        let mut snapshot = ShareSnapshot {
            start_offset: Offset(self.start),
            runs: Vec::new(),
            redeliveries: self.redeliveries,
            dead_letters: self.dead_letters,
            dropped: self.dropped,
        };
        for (range, Delivery { state, count, .. }) in self.runs_in(self.start..self.end) {
            let (state, count) = match state {
                RecordState::Available => (StoredState::Available, count),
                RecordState::Acquired { .. } => (StoredState::Available, count - 1),
                RecordState::AwaitingDeadLetter(DeadLetterCause::Rejected) => (StoredState::Rejected, count),
                RecordState::AwaitingDeadLetter(DeadLetterCause::Exhausted) => {
                    (StoredState::Exhausted, count)
                }
                RecordState::Finished => (StoredState::Finished, 0),
            };
            snapshot.push(range.end - range.start, state, count);
        }
        snapshot.runs.pop_if(|last| last.state == StoredState::Available && last.delivery_count == 0);
        snapshot
    }

    /// A number that rises whenever [`Self::snapshot`] changes in a way that must be stored.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn memory_bytes(&self) -> usize {
        self.runs.len() * RUN_BYTES
    }

    /// When [`Self::expire_locks`] must next be called.
    pub fn next_expiry(&self) -> Option<Instant> {
        self.next_expiry
    }

    /// Releases the records whose locks have run out.
    pub fn expire_locks(&mut self, now: Instant, rules: &DeliveryRules) {
        if self.next_expiry.take_if(|expiry| *expiry <= now).is_some() {
            let is_expired = |delivery: &Delivery| matches!(delivery.state, RecordState::Acquired { until, .. } if until <= now);
            self.release_where(is_expired, rules);
        }
    }

    /// Releases every record that a session holds, because the session has ended.
    pub fn release_all(&mut self, holder: Holder, rules: &DeliveryRules) {
        self.release_where(|delivery| delivery.is_held_by(holder), rules);
    }

    /// Counts the records that are about to be released for the last time, and will get no dead letter.
    pub(super) fn count_dropped(
        &mut self,
        offsets: Range<i64>,
        is_due: impl Fn(&Delivery) -> bool,
        rules: &DeliveryRules,
    ) {
        let dropped =
            self.runs_in(offsets).filter(|(_, it)| is_due(it) && it.released(rules) == Delivery::FINISHED);
        self.dropped += dropped.map(|(range, _)| (range.end - range.start) as u64).sum::<u64>();
    }

    fn release_where(&mut self, is_due: impl Fn(&Delivery) -> bool, rules: &DeliveryRules) {
        self.count_dropped(self.start..self.end, &is_due, rules);
        let mut has_released = false;
        self.update(self.start..self.end, |delivery| {
            has_released |= is_due(&delivery);
            if is_due(&delivery) { delivery.released(rules) } else { delivery }
        });
        self.changes += u64::from(has_released);
    }

    pub fn is_any_held_by(&self, holder: Holder) -> bool {
        self.runs.values().any(|run| run.delivery.is_held_by(holder))
    }

    /// Whether [`Self::due_dead_letters`] may find any.
    pub fn may_have_dead_letters(&self) -> bool {
        self.may_have_dead_letters
    }

    /// The first `max` records that wait for their dead letters.
    pub fn due_dead_letters(&mut self, max: usize) -> Vec<DeadLetter> {
        let waiting = self.runs_in(self.start..self.end).filter_map(|(range, delivery)| {
            let RecordState::AwaitingDeadLetter(cause) = delivery.state else { return None };
            Some(range.map(move |offset| DeadLetter {
                offset: Offset(offset),
                cause,
                delivery_count: delivery.count,
            }))
        });
        let due: Vec<_> = waiting.flatten().take(max).collect();
        self.may_have_dead_letters = !due.is_empty();
        due
    }

    /// Finishes records that [`Self::due_dead_letters`] has named. `written` of them have got a dead letter.
    pub fn finish_dead_letters(&mut self, done: &[DeadLetter], written: usize) {
        for letters in done.chunk_by(|one, next| one.offset + 1 == next.offset) {
            let first = letters[0].offset.0;
            self.update(first..first + letters.len() as i64, |_| Delivery::FINISHED);
        }
        self.dead_letters += written as u64;
        self.changes += 1;
    }

    /// The parts of the runs that lie in `offsets`, in order.
    pub(super) fn runs_in(&self, offsets: Range<i64>) -> impl Iterator<Item = (Range<i64>, Delivery)> {
        let first = self.runs.range(..=offsets.start).next_back().map_or(offsets.start, |(first, _)| *first);
        let runs = self.runs.range(first..offsets.end.max(first));
        let parts =
            runs.map(move |(first, run)| (offsets.start.max(*first)..offsets.end.min(run.end), run.delivery));
        parts.filter(|(range, _)| !range.is_empty())
    }

    /// Adds the offsets from the window's end up to `end`, if there are any.
    pub(super) fn extend_to(&mut self, end: i64, delivery: Delivery) {
        if end > self.end {
            let first = std::mem::replace(&mut self.end, end);
            self.insert(first..end, delivery);
            self.drop_finished();
        }
    }

    /// Replaces the state of those of `offsets` that are in the window. Every change to a run goes through here.
    pub(super) fn update(&mut self, offsets: Range<i64>, mut change: impl FnMut(Delivery) -> Delivery) {
        let parts: Vec<_> = self.runs_in(offsets).collect();
        for (range, before) in parts {
            let after = change(before);
            if after == before {
                self.note(after);
                continue;
            }
            self.split_at(range.start);
            self.split_at(range.end);
            self.insert(range, after);
        }
        self.drop_finished();
    }

    fn split_at(&mut self, offset: i64) {
        if let Some((_, run)) = self.runs.range_mut(..offset).next_back().filter(|(_, run)| run.end > offset)
        {
            let rest = Run { end: std::mem::replace(&mut run.end, offset), delivery: run.delivery };
            self.runs.insert(offset, rest);
        }
    }

    /// Stores a run in place of the one with the same offsets, if any, and joins it to equal neighbours.
    fn insert(&mut self, Range { start, mut end }: Range<i64>, delivery: Delivery) {
        self.note(delivery);
        if let Some(next) = self.runs.get(&end).filter(|next| next.delivery == delivery).copied() {
            self.runs.remove(&end);
            end = next.end;
        }
        match self.runs.range_mut(..start).next_back() {
            Some((_, previous)) if previous.delivery == delivery => {
                previous.end = end;
                self.runs.remove(&start);
            }
            _ => drop(self.runs.insert(start, Run { end, delivery })),
        }
    }

    /// Keeps the hints true for a run in this state.
    fn note(&mut self, delivery: Delivery) {
        match delivery.state {
            RecordState::Available => self.may_have_available = true,
            RecordState::Acquired { until, .. } => {
                self.next_expiry = Some(self.next_expiry.map_or(until, |next| next.min(until)));
            }
            RecordState::AwaitingDeadLetter(_) => self.may_have_dead_letters = true,
            RecordState::Finished => {}
        }
    }

    fn drop_finished(&mut self) {
        while let Some(first) =
            self.runs.first_entry().filter(|first| first.get().delivery == Delivery::FINISHED)
        {
            self.start = first.remove().end;
        }
        debug_assert_eq!(self.runs.first_key_value().map_or(self.end, |(first, _)| *first), self.start);
        debug_assert_eq!(self.runs.last_key_value().map_or(self.start, |(_, last)| last.end), self.end);
    }
}
