//! Tests a window against examples from Kafka, and against a model that keeps one entry for each offset.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::AcknowledgeType::{Accept, Reject, Release, Renew};
use super::AcquireMode::{BatchOptimized, RecordLimit};
use super::*;
use crate::protocol::{ErrorCode, Wire};
use crate::types::Offset;

const LOCK: Duration = Duration::from_secs(30);
const A: Holder = Holder(1);
const B: Holder = Holder(2);

/// A window over a log in memory.
struct Queue {
    window: Window,
    rules: DeliveryRules,
    now: Instant,
    log: Range<i64>,
    batches: Vec<LogBatch>,
}

impl Queue {
    fn of(batches: impl IntoIterator<Item = (i64, i64)>) -> Self {
        let batches: Vec<_> = batches
            .into_iter()
            .map(|(first, end)| LogBatch { offsets: first..end, is_deliverable: true })
            .collect();
        Self {
            window: Window::new(&ShareSnapshot::default()),
            rules: DeliveryRules {
                lock_duration: LOCK,
                delivery_count_limit: 5,
                max_record_locks: 100,
                allows_renewal: true,
                has_dead_letters: false,
            },
            now: Instant::now(),
            log: 0..batches.last().map_or(0, |last| last.offsets.end),
            batches,
        }
    }

    /// The first offset, the end and the delivery count of each range that the member gets.
    fn fetch(&mut self, holder: Holder, max_records: i64, mode: AcquireMode) -> Vec<(i64, i64, u8)> {
        self.window.expire_locks(self.now, &self.rules);
        let log = Offset(self.log.start)..Offset(self.log.end);
        while let Some(wanted) = self.window.plan_read(log.clone(), max_records, &self.rules) {
            let rest: Vec<_> =
                self.batches.iter().filter(|batch| batch.offsets.end > wanted.start.0).collect();
            let count = rest
                .iter()
                .position(|batch| batch.offsets.end >= wanted.end.0)
                .map_or(rest.len(), |at| at + 1);
            let read = LogRead {
                from: wanted.start,
                empty_until: rest
                    .first()
                    .map_or(log.end, |first| Offset(first.offsets.start).max(wanted.start)),
                batches: rest[..count].iter().copied().cloned().collect(),
            };
            let ranges = self.window.acquire(holder, &read, (max_records, mode), self.now, &self.rules);
            if !ranges.is_empty() {
                return ranges
                    .iter()
                    .map(|it| (it.offsets.start, it.offsets.end, it.delivery_count))
                    .collect();
            }
        }
        Vec::new()
    }

    fn acknowledge(
        &mut self,
        holder: Holder,
        offsets: Range<i64>,
        kind: AcknowledgeType,
    ) -> Result<(), ErrorCode> {
        let acknowledgements = [Acknowledgement { offsets, kind }];
        self.window.acknowledge(holder, &acknowledgements, self.now, &self.rules).map_err(|error| error.code)
    }

    /// Replaces the window with the one that a new leader would load.
    fn fail_over(&mut self) {
        self.window = Window::new(&ShareSnapshot::from_wire(&self.window.snapshot().to_wire()).unwrap());
    }

    fn lag(&self) -> i64 {
        self.window.snapshot().unfinished_in(Offset(self.log.start)..Offset(self.log.end))
    }
}

#[test]
fn only_the_record_limit_mode_stops_inside_a_batch() {
    let mut queue = Queue::of([(0, 30), (30, 60)]);
    assert_eq!(queue.fetch(A, 10, RecordLimit), [(0, 10, 1)]);
    assert_eq!(queue.fetch(B, 10, BatchOptimized), [(10, 30, 1)]);
}

#[test]
fn one_held_record_stops_the_window_after_its_limit_but_not_redeliveries() {
    let mut queue = Queue::of([(0, 10), (10, 90), (90, 110), (110, 120)]);
    queue.fetch(A, 1, BatchOptimized);
    assert_eq!(queue.fetch(B, 500, BatchOptimized), [(10, 110, 1)]);
    queue.acknowledge(B, 10..109, Accept).unwrap();
    queue.acknowledge(B, 109..110, Release).unwrap();
    assert_eq!(queue.fetch(B, 500, BatchOptimized), [(109, 110, 2)]);
    assert_eq!(queue.fetch(B, 500, BatchOptimized), []);
    assert_eq!(queue.lag(), 21);
    queue.acknowledge(A, 0..10, Accept).unwrap();
    assert_eq!(queue.fetch(B, 500, BatchOptimized), [(110, 120, 1)]);
}

#[test]
fn a_huge_batch_overruns_the_window_by_a_bounded_amount() {
    assert_eq!(Queue::of([(0, 1_000_000)]).fetch(A, 1, BatchOptimized), [(0, 10_100, 1)]);
}

#[test]
fn late_deliveries_shrink_until_each_record_comes_alone() {
    let mut queue = Queue::of([(0, 8)]);
    let mut sizes = Vec::new();
    while let [(first, end, count)] = queue.fetch(A, 500, BatchOptimized)[..] {
        sizes.push((count, end - first));
        queue.acknowledge(A, first..end, Release).unwrap();
    }
    sizes.sort_unstable();
    assert_eq!(sizes, [[(1, 8), (2, 8), (3, 8), (4, 4), (4, 4)].as_slice(), &[(5, 1); 8]].concat());
    assert_eq!(queue.lag(), 0);
}

#[test]
fn a_lock_expires_unless_it_is_renewed() {
    let mut queue = Queue::of([(0, 2)]);
    queue.fetch(A, 2, RecordLimit);
    queue.now += LOCK / 2;
    queue.acknowledge(A, 1..2, Renew).unwrap();
    queue.now += LOCK / 2;
    assert_eq!(queue.acknowledge(A, 0..2, Accept), Err(ErrorCode::InvalidRecordState));
    assert_eq!(queue.fetch(B, 2, RecordLimit), [(0, 1, 2)]);
    queue.now += LOCK / 2;
    assert_eq!(queue.fetch(B, 2, RecordLimit), [(1, 2, 2)]);
}

#[test]
fn compaction_retention_and_aborted_batches_do_not_stop_the_window() {
    let mut queue = Queue::of([(0, 5), (1000, 1005), (1005, 1010), (5000, 5001)]);
    queue.batches[1].is_deliverable = false;
    queue.log.end = 9000;
    queue.fetch(A, 1, BatchOptimized);
    queue.acknowledge(A, 0..5, Release).unwrap();
    queue.log.start = 500;
    for (first, end) in [(1005, 1010), (5000, 5001)] {
        assert_eq!(queue.fetch(A, 1, BatchOptimized), [(first, end, 1)]);
        queue.acknowledge(A, first..end, Accept).unwrap();
    }
    assert_eq!(queue.fetch(A, 1, BatchOptimized), []);
    assert_eq!(queue.window.snapshot().start_offset, Offset(9000));
}

#[test]
fn a_rejected_record_is_finished_only_after_its_dead_letter_even_on_a_new_leader() {
    let mut queue = Queue::of([(0, 1)]);
    queue.rules.has_dead_letters = true;
    queue.fetch(A, 1, RecordLimit);
    queue.acknowledge(A, 0..1, Reject).unwrap();
    queue.fail_over();
    assert_eq!(queue.fetch(B, 1, RecordLimit), []);
    assert_eq!(queue.lag(), 1);
    let due = queue.window.due_dead_letters(10);
    assert_eq!(due, [DeadLetter { offset: Offset(0), cause: DeadLetterCause::Rejected, delivery_count: 1 }]);
    queue.window.finish_dead_letters(&due, 1);
    assert_eq!(queue.lag(), 0);
}

#[test]
fn a_snapshot_forgets_what_a_truncated_log_has_lost() {
    let mut snapshot = ShareSnapshot::default().reset_to(Offset(10));
    snapshot.push(5, StoredState::Available, 1);
    snapshot.push(5, StoredState::Finished, 0);
    assert_eq!(snapshot.truncated(Offset(17)).unfinished_in(Offset(0)..Offset(20)), 8);
    assert_eq!(snapshot.truncated(Offset(4)).start_offset, Offset(4));
}

#[test]
fn random_workers_finish_every_record_and_never_hold_one_together() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut next = 0;
        let mut queue = Queue::of((0..40).map(|_| {
            let first = next + if rng.u8(..5) == 0 { rng.i64(0..200) } else { 0 };
            next = first + rng.i64(1..12);
            (first, next)
        }));
        queue.rules.has_dead_letters = true;
        let mut unfinished: BTreeMap<i64, Option<(Holder, Instant)>> = queue
            .batches
            .iter()
            .flat_map(|batch| batch.offsets.clone())
            .map(|offset| (offset, None))
            .collect();
        for _ in 0..100_000 {
            let holder = Holder(rng.u64(..3));
            queue.now += Duration::from_millis(rng.u64(..2000));
            let now = queue.now;
            unfinished.values_mut().for_each(|lock| _ = lock.take_if(|(_, until)| *until <= now));
            if rng.u8(..50) == 0 {
                queue.fail_over();
                unfinished.values_mut().for_each(|lock| *lock = None);
            }
            let mode = if rng.bool() { RecordLimit } else { BatchOptimized };
            for offset in
                queue.fetch(holder, rng.i64(1..20), mode).into_iter().flat_map(|(first, end, _)| first..end)
            {
                let lock =
                    unfinished.get_mut(&offset).unwrap_or_else(|| panic!("seed {seed}: {offset} came back"));
                assert_eq!(lock.replace((holder, now + LOCK)), None, "seed {seed}: {offset} is held twice");
            }
            for (offset, lock) in
                unfinished.clone().into_iter().take(60).filter(|_| rng.bool()).collect::<Vec<_>>()
            {
                let kind = [Accept, Accept, Release, Reject, Renew][rng.usize(..5)];
                let is_held = lock.is_some_and(|(owner, _)| owner == holder);
                assert_eq!(
                    queue.acknowledge(holder, offset..offset + 1, kind).is_ok(),
                    is_held,
                    "seed {seed}"
                );
                match kind {
                    _ if !is_held => {}
                    Accept => drop(unfinished.remove(&offset)),
                    _ => drop(unfinished.insert(offset, (kind == Renew).then_some((holder, now + LOCK)))),
                }
            }
            let letters = queue.window.due_dead_letters(usize::MAX);
            letters.iter().for_each(|letter| {
                assert_eq!(unfinished.remove(&letter.offset.0), Some(None), "seed {seed}")
            });
            queue.window.finish_dead_letters(&letters, letters.len());
            if unfinished.is_empty() {
                break;
            }
        }
        assert_eq!((unfinished.len(), queue.lag()), (0, 0), "seed {seed}");
    }
}
