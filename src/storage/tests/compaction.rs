//! Tests of compaction: which records, tombstones and markers a pass keeps, when a pass is due, and its
//! memory.

use super::*;
use crate::types::Codec;

const MEMORY: usize = 1 << 20;

fn clean(log: &Log, now_ms: i64) -> bool {
    roll(log);
    log.compact(now_ms, MEMORY).unwrap().is_some()
}

fn headers(log: &Log) -> Vec<BatchHeader> {
    let mut headers = Vec::new();
    let collect = |batch: &RecordBatch| {
        headers.push(batch.header);
        Ok(true)
    };
    log.scan(Offset(0), collect).unwrap();
    headers
}

/// Each batch's first offset and record count.
fn outline(log: &Log) -> Vec<(i64, i32)> {
    headers(log).iter().map(|header| (header.base_offset.0, header.record_count)).collect()
}

#[test]
fn a_thinned_batch_keeps_its_span_producer_and_codec() {
    for codec in Codec::ALL {
        let log = open(&SimDisk::new(), &compacted());
        append(
            &log,
            &batch(idempotent(4, 2, 0).with_codec(codec), &[(1, "a", "1"), (2, "b", "2"), (3, "c", "3")]),
        );
        put(&log, &[(4, "a", "4"), (5, "c", "5")]);
        let before = headers(&log)[0];
        clean(&log, 0);

        assert_eq!(contents(&log), "1:b=2 3:a=4 4:c=5");
        let kept = |it: BatchHeader| {
            (it.base_offset, it.last_offset(), it.producer, it.base_sequence, it.codec(), it.leader_epoch)
        };
        assert_eq!(kept(headers(&log)[0]), kept(before));
    }
}

#[test]
fn an_emptied_batch_stays_only_for_a_live_producer_or_at_the_end() {
    let log = open(&SimDisk::new(), &compacted());
    put(&log, &[(0, "a", "1")]);
    append(&log, &batch(idempotent(4, 0, 0), &[(0, "a", "2")]));
    append(&log, &batch(idempotent(4, 0, 1), &[(0, "a", "3")]));
    put(&log, &[(0, "a", "")]);
    clean(&log, 0);
    clean(&log, 100);
    assert_eq!(outline(&log), [(2, 0), (3, 0)]);
}

#[test]
fn a_tombstones_delay_runs_from_the_first_pass_that_keeps_it() {
    let disk = SimDisk::new();
    let log = open(&disk, &compacted());
    put(&log, &[(5, "a", "1"), (6, "a", ""), (7, "b", "2")]);
    clean(&log, 9000);
    assert_eq!(headers(&log)[0].delete_horizon(), Some(9100));
    assert_eq!(consume_from(&log, Offset(0), Isolation::ReadCommitted, 1)[0].timestamp, 6);

    let log = open(&disk.after_power_cut(0), &compacted());
    assert!(!clean(&log, 9099));
    assert_eq!(contents(&log), "1:a= 2:b=2");
    assert!(clean(&log, 9100));
    assert_eq!(contents(&log), "2:b=2");
}

#[test]
fn aborted_records_supersede_nothing_and_markers_outlive_their_data() {
    let log = open(&SimDisk::new(), &compacted());
    let write = |sequence, key| {
        append(
            &log,
            &batch(BatchHeader::transactional(ProducerIdAndEpoch::new(1, 0), sequence), &[(0, key, "t")]),
        )
    };
    put(&log, &[(0, "a", "1")]);
    write(0, "a");
    append(&log, &marker(1, 0, TransactionResult::Abort));
    write(1, "b");
    append(&log, &marker(1, 0, TransactionResult::Commit));
    clean(&log, 0);
    assert_eq!(contents(&log), "0:a=1 3:b=t");
    assert_eq!(outline(&log), [(0, 1), (2, 1), (3, 1), (4, 1)]);

    put(&log, &[(0, "c", "1")]);
    clean(&log, 1000);
    assert_eq!(outline(&log), [(0, 1), (2, 1), (3, 1), (4, 1), (5, 1)]);
    clean(&log, 1100);
    assert_eq!(outline(&log), [(0, 1), (3, 1), (4, 1), (5, 1)]);
}

#[test]
fn markers_do_not_supersede_each_other() {
    let log = open(&SimDisk::new(), &compacted());
    for (sequence, key) in (0..).zip(["a", "b"]) {
        append(
            &log,
            &batch(BatchHeader::transactional(ProducerIdAndEpoch::new(1, 0), sequence), &[(0, key, "t")]),
        );
        append(&log, &marker(1, 0, TransactionResult::Commit));
    }
    clean(&log, 0);
    assert_eq!(outline(&log), [(0, 1), (1, 1), (2, 1), (3, 1)]);
}

#[test]
fn the_active_segment_and_unstable_records_are_left_alone() {
    let log = open(&SimDisk::new(), &compacted());
    put(&log, &[(0, "a", "1"), (0, "a", "2")]);
    assert!(log.compact(0, MEMORY).unwrap().is_none());
    roll(&log);
    append(
        &log,
        &batch(BatchHeader::transactional(ProducerIdAndEpoch::new(1, 0), 0), &[(0, "a", "3"), (0, "a", "4")]),
    );
    clean(&log, 0);
    assert_eq!(outline(&log), [(0, 1), (2, 2)]);
}

#[test]
fn a_log_start_inside_the_active_segment_does_not_bring_it_into_a_pass() {
    let log = open(&SimDisk::new(), &compacted());
    put(&log, &[(0, "a", "")]);
    clean(&log, 0);
    (0..3).for_each(|_| _ = put(&log, &[(0, "b", "1")]));
    log.delete_records_before(Offset(3)).unwrap();
    let active = || log.state.lock().active_segment().log_file.clone();
    let before = active();
    assert!(log.compact(100, MEMORY).unwrap().is_some());
    assert!(Arc::ptr_eq(&before, &active()), "appends during the pass would have been lost");
}

#[test]
fn records_without_timestamps_are_as_old_as_their_file_also_after_a_pass() {
    let mut config = TopicConfig { min_compaction_lag_ms: 100, retention_ms: 500, ..compacted() };
    config.cleanup_policy.delete = true;
    let disk = SimDisk::new();
    let log = open(&disk, &config);
    put(&log, &[(-1, "a", "1"), (-1, "a", "2")]);
    disk.open(&files(&disk, ".log")[0]).unwrap().set_modified_ms(1000).unwrap();
    assert_eq!([1099, 1100].map(|now_ms| clean(&log, now_ms)), [false, true]);
    let after_retention = |now_ms| log.enforce_retention(now_ms).map(|()| contents(&log)).unwrap();
    assert_eq!([1500, 1501].map(after_retention), ["1:a=2", ""]);
}

#[test]
fn the_lag_settings_delay_and_force_a_pass() {
    let config = TopicConfig {
        min_compaction_lag_ms: 100,
        max_compaction_lag_ms: 500,
        min_cleanable_dirty_ratio: 1.0,
        ..compacted()
    };
    let log = open(&SimDisk::new(), &config);
    put(&log, &[(1000, "a", "1"), (1000, "a", "2")]);
    assert!(log.compact(1500, MEMORY).unwrap().is_none());
    assert!(log.compact(1501, MEMORY).unwrap().is_some(), "even the active segment is overdue");

    log.reconfigure(Arc::new(TopicConfig { min_cleanable_dirty_ratio: 0.0, ..config }));
    put(&log, &[(2000, "a", "3")]);
    assert!(!clean(&log, 2099));
    assert!(clean(&log, 2100));
    assert_eq!(contents(&log), "2:a=3");
}

/// Counts the bytes that each thread has allocated, and their peak.
mod heap {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::cell::Cell;

    thread_local! {
        static USED_AND_PEAK: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
    }

    struct Counting;

    #[global_allocator]
    static ALLOCATOR: Counting = Counting;

    fn count(bytes: isize) {
        let (used, peak) = USED_AND_PEAK.get();
        USED_AND_PEAK.set((used + bytes, peak.max(used + bytes)));
    }

    // SAFETY: every call is passed on to the system's allocator unchanged.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            count(layout.size() as isize);
            // SAFETY: the caller's promises are the same.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
            count(-(layout.size() as isize));
            // SAFETY: the caller's promises are the same.
            unsafe { System.dealloc(pointer, layout) }
        }
    }

    pub fn peak_of(work: impl FnOnce()) -> usize {
        USED_AND_PEAK.set((0, 0));
        work();
        USED_AND_PEAK.get().1 as usize
    }
}

#[test]
fn ten_times_more_keys_than_fit_are_compacted_within_the_cleaners_memory() {
    const KEYS: usize = 50_000;
    const MEMORY: usize = KEYS / 10 * 26;
    /// The scanner's buffer, which is briefly held twice while it is refilled.
    const BUFFERS: usize = 2 * scanner::BULK_READ_BYTES + (32 << 10);

    // Use real files, because the simulated disk's contents would count as heap memory.
    let dir = tempfile::tempdir().unwrap();
    let config = Arc::new(TopicConfig { segment_bytes: 1 << 20, index_interval_bytes: 4096, ..compacted() });
    let log = Log::open(
        &LogStore::new(Arc::new(crate::platform::OsDisk), 100, crate::platform::Limit::unlimited()),
        dir.path().join("t-0"),
        IdGenerator::seeded(1).next_id(),
        config,
    )
    .unwrap();
    let keys: Vec<_> = (0..KEYS).map(|n| format!("{n:x}")).collect();
    for value in ["old", "new"] {
        keys.chunks(100)
            .for_each(|keys| _ = put(&log, &keys.iter().map(|key| (0, &**key, value)).collect::<Vec<_>>()));
    }
    roll(&log);

    let mut passes = 0;
    let peak = heap::peak_of(|| {
        while log.compact(0, MEMORY).unwrap().is_some() {
            passes += 1;
        }
    });
    assert!(passes >= 20, "{passes} passes");
    assert!(peak <= MEMORY + BUFFERS, "{peak} bytes, where all keys would take {}", KEYS * 24);
    let left = consume_from(&log, Offset(0), Isolation::ReadCommitted, 1 << 20);
    assert!(left.iter().map(|seen| (&seen.key, &*seen.value)).eq(keys.iter().map(|key| (key, "new"))));
}
