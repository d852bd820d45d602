//! Hands a window's records to a member: first those that have been released, and then new ones.
//!
//! It takes two steps, because the log is read in between without the window's lock. Offsets that hold nothing to
//! deliver are finished here, so that neither compaction, retention nor an aborted transaction can stop the window.

use std::ops::Range;
use std::time::Instant;

use super::window::{Delivery, RecordState};
use super::{DeliveryRules, Holder, Window};
use crate::types::Offset;

/// How many offsets one large batch may add to a window beyond `share.partition.max.record.locks`. Each can become
/// a run of its own. The rest of the batch is delivered later.
const MAX_OVERRUN: i64 = 10_000;

/// How strictly a member's limit on records holds (KIP-1206).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AcquireMode {
    /// The member also gets the rest of the batch in which the limit is reached.
    BatchOptimized,
    RecordLimit,
}

/// One batch of the log.
#[derive(Debug, Clone)]
pub struct LogBatch {
    pub offsets: Range<i64>,
    /// False if compaction has emptied the batch, or if it is of an aborted transaction that the group skips.
    pub is_deliverable: bool,
}

/// What the log holds from the offset `from` on.
#[derive(Debug)]
pub struct LogRead {
    pub from: Offset,
    /// No record lies from `from` up to this offset.
    pub empty_until: Offset,
    /// The next batches, in order. No record lies between them.
    pub batches: Vec<LogBatch>,
}

/// Offsets that a member has been given.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AcquiredRange {
    pub offsets: Range<i64>,
    /// 1 for the first delivery.
    pub delivery_count: u8,
}

/// One call of [`Window::acquire`] in progress.
struct Acquisition {
    state: RecordState,
    mode: AcquireMode,
    /// How many more offsets the member wants.
    wanted: i64,
    ranges: Vec<AcquiredRange>,
}

impl Acquisition {
    /// How many of the next `len` offsets of the current batch the member takes.
    fn share_of(&self, len: i64) -> i64 {
        if self.mode == AcquireMode::RecordLimit { len.min(self.wanted) } else { len }
    }

    fn add(&mut self, offsets: Range<i64>, delivery_count: u8) {
        self.wanted -= offsets.end - offsets.start;
        match self.ranges.last_mut() {
            Some(last) if last.offsets.end == offsets.start && last.delivery_count == delivery_count => {
                last.offsets.end = offsets.end;
            }
            _ if offsets.is_empty() => {}
            _ => self.ranges.push(AcquiredRange { offsets, delivery_count }),
        }
    }
}

impl Window {
    /// The offsets to read for a member who wants `max_records`, or `None` if there is nothing to deliver. `log` is
    /// the offsets that the group may see. What lies before them is finished first.
    pub fn plan_read(
        &mut self,
        log: Range<Offset>,
        max_records: i64,
        rules: &DeliveryRules,
    ) -> Option<Range<Offset>> {
        self.skip(self.start..log.start.0);
        let mut planned: Option<Range<i64>> = None;
        let mut wanted = max_records;
        let mut add = |range: Range<i64>| {
            let len = wanted.min(range.end - range.start);
            planned.get_or_insert(range.clone()).end = range.start + len;
            wanted -= len;
            wanted > 0
        };
        let mut has_available = false;
        let searched = if self.may_have_available { self.start..self.end } else { 0..0 };
        let mut available =
            self.runs_in(searched).filter(|(_, delivery)| delivery.state == RecordState::Available);
        let wants_more = available.all(|(range, _)| {
            has_available = true;
            add(range)
        });
        drop(available);
        if wants_more && self.room(rules) > 0 {
            add(self.end..self.end + self.room(rules));
        }
        self.may_have_available = has_available;
        planned.filter(|range| range.start < log.end.0).map(|range| Offset(range.start)..Offset(range.end))
    }

    /// Locks records of `read`, which must start where [`Self::plan_read`] has said, and returns their offsets. They
    /// may be none, if other members have been quicker.
    pub fn acquire(
        &mut self,
        holder: Holder,
        read: &LogRead,
        (max_records, mode): (i64, AcquireMode),
        now: Instant,
        rules: &DeliveryRules,
    ) -> Vec<AcquiredRange> {
        let state = RecordState::Acquired { holder, until: now + rules.lock_duration };
        let mut acquisition = Acquisition { state, mode, wanted: max_records, ranges: Vec::new() };
        self.skip(read.from.0..read.empty_until.0);
        let mut read_up_to = read.empty_until.0;
        for LogBatch { offsets, is_deliverable } in &read.batches {
            self.skip(read_up_to..if *is_deliverable { offsets.start } else { offsets.end });
            read_up_to = offsets.end;
            let goes_on = !is_deliverable
                || (self.acquire_released(offsets.clone(), &mut acquisition, rules)
                    && self.acquire_new(offsets.end, &mut acquisition, rules));
            if !goes_on || acquisition.wanted <= 0 {
                break;
            }
        }
        for range in acquisition.ranges.iter().filter(|range| range.delivery_count == 1) {
            let first_size = (range.offsets.end - range.offsets.start) as u32;
            self.update(range.offsets.clone(), |delivery| Delivery { first_size, ..delivery });
        }
        acquisition.ranges
    }

    /// Whether a member still has the locks on all that it has acquired.
    pub fn holds(&self, holder: Holder, ranges: &[AcquiredRange]) -> bool {
        ranges.iter().all(|range| {
            let held =
                self.runs_in(range.offsets.clone()).filter(|(_, delivery)| delivery.is_held_by(holder));
            held.map(|(run, _)| run.end - run.start).sum::<i64>() == range.offsets.end - range.offsets.start
        })
    }

    /// Takes back records that a member has acquired but will not be sent. That delivery is not counted.
    pub fn undo(&mut self, holder: Holder, ranges: &[AcquiredRange]) {
        for range in ranges {
            self.update(range.offsets.clone(), |delivery| match delivery.is_held_by(holder) {
                true => Delivery { state: RecordState::Available, count: delivery.count - 1, ..delivery },
                false => delivery,
            });
        }
    }

    /// Acquires the available offsets of one batch. Returns whether the acquisition may go on.
    fn acquire_released(
        &mut self,
        batch: Range<i64>,
        acquisition: &mut Acquisition,
        rules: &DeliveryRules,
    ) -> bool {
        let available = self.runs_in(batch).filter(|(_, delivery)| delivery.state == RecordState::Available);
        for (range, delivery) in available.collect::<Vec<_>>() {
            let late_limit = late_delivery_limit(delivery, rules);
            if late_limit.is_some() && !acquisition.ranges.is_empty() {
                return false;
            }
            let len = acquisition.share_of(range.end - range.start).min(late_limit.unwrap_or(i64::MAX));
            let count = delivery.count.saturating_add(1);
            self.update(range.start..range.start + len, |_| Delivery {
                state: acquisition.state,
                count,
                ..delivery
            });
            acquisition.add(range.start..range.start + len, count);
            self.redeliveries += if count > 1 { len as u64 } else { 0 };
            if late_limit.is_some() {
                return false;
            }
        }
        true
    }

    /// Acquires the offsets of one batch that have never been delivered. Returns whether the window now has them
    /// all.
    fn acquire_new(&mut self, batch_end: i64, acquisition: &mut Acquisition, rules: &DeliveryRules) -> bool {
        let room = match (self.room(rules), acquisition.mode) {
            (room @ 1.., AcquireMode::BatchOptimized) => room + MAX_OVERRUN,
            (room, _) => room,
        };
        let first = self.end;
        let len = acquisition.share_of((batch_end - first).min(room)).max(0);
        self.extend_to(first + len, Delivery { state: acquisition.state, count: 1, first_size: 0 });
        acquisition.add(first..first + len, 1);
        self.end >= batch_end
    }

    /// Whether a member might get a record, if the group may see the log up to `visible_end`.
    pub fn may_deliver(&self, visible_end: Offset, rules: &DeliveryRules) -> bool {
        self.may_have_available || (self.room(rules) > 0 && self.end < visible_end.0)
    }

    /// Whether a record may have been released, and not acquired again.
    pub fn may_have_available(&self) -> bool {
        self.may_have_available
    }

    /// By how many offsets the window may still grow.
    pub fn room(&self, rules: &DeliveryRules) -> i64 {
        rules.max_record_locks - (self.end - self.start)
    }

    /// Finishes offsets that hold nothing to deliver. One that a member holds is left to that member.
    fn skip(&mut self, offsets: Range<i64>) {
        if offsets.is_empty() {
            return;
        }
        debug_assert!(offsets.start <= self.end, "no record is skipped unseen");
        let mut has_changed = offsets.end > self.end;
        self.update(offsets.clone(), |delivery| {
            let is_available = delivery.state == RecordState::Available;
            has_changed |= is_available;
            if is_available { Delivery::FINISHED } else { delivery }
        });
        self.extend_to(offsets.end, Delivery::FINISHED);
        self.changes += u64::from(has_changed);
    }
}

/// The most offsets of a run that its next delivery may have, if that is a late one. From half of the limit on, each
/// delivery is half as large as the one before, and the last has one record. So a record that crashes its workers
/// does not use up the deliveries of its neighbours.
fn late_delivery_limit(delivery: Delivery, rules: &DeliveryRules) -> Option<i64> {
    let threshold = rules.delivery_count_limit.div_ceil(2).max(2);
    let halvings = delivery.count.checked_sub(threshold)? + 1;
    let is_last = delivery.count + 1 >= rules.delivery_count_limit;
    Some(if is_last { 1 } else { delivery.first_size.unbounded_shr(halvings.into()).max(1).into() })
}
