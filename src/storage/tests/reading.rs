//! Tests of reading by offset and by timestamp, of rolling segments, and of retention.

use std::collections::BTreeSet;

use super::*;

#[test]
fn nothing_at_or_past_the_high_watermark_is_read() {
    let log = open(&SimDisk::new(), &TopicConfig::default());
    put(&log, &[(0, "a", "1")]);
    log.append_now(&batch(BatchHeader::PLAIN, &[(0, "b", "2")]), CLIENT, 0, Wait::Allowed).unwrap();
    let read = |offset| log.read(Offset(offset), limits(Isolation::ReadUncommitted, 1 << 20), Wait::Allowed);
    assert_eq!([0, 1, 2].map(|offset| batches(&read(offset).unwrap()).len()), [1, 0, 0]);
    assert!(matches!((read(3), read(-1)), (Err(LogError::OutOfRange), Err(LogError::OutOfRange))));
}

#[test]
fn every_offset_and_time_is_found_through_an_index_on_disk() {
    let disk = SimDisk::new();
    let config = TopicConfig { index_interval_bytes: 0, ..TopicConfig::default() };
    let log = open(&disk, &config);
    (0..1500).for_each(|n| _ = put(&log, &[(2 * n + 1, "a", "1"), (2 * n, "b", "2")]));
    log.close().unwrap();
    let log = open(&disk, &config);
    for offset in 0..3000 {
        let read = log.read(Offset(offset), limits(Isolation::ReadUncommitted, 1), Wait::Allowed).unwrap();
        assert_eq!(batches(&read)[0].header.base_offset.0, offset / 2 * 2);
        assert_eq!(
            log.offset_for_timestamp(offset, usize::MAX >> 1).unwrap().unwrap().offset.0,
            offset / 2 * 2
        );
    }
    assert_eq!(log.offset_for_timestamp(3000, usize::MAX >> 1).unwrap(), None);
    assert_eq!(log.offset_of_max_timestamp(usize::MAX >> 1).unwrap().unwrap().offset, Offset(2998));
}

#[test]
fn a_response_keeps_its_bytes_when_the_log_is_deleted() {
    let log = open(&SimDisk::new(), &small());
    put(&log, &[(0, "a", "1")]);
    let read = log.read(Offset(0), limits(Isolation::ReadUncommitted, 1), Wait::Allowed).unwrap();
    log.delete().unwrap();
    assert_eq!(batches(&read).len(), 1);
}

#[test]
fn a_segment_rolls_when_its_timestamps_span_segment_ms() {
    let disk = SimDisk::new();
    let log = open(&disk, &TopicConfig { segment_ms: 100, ..TopicConfig::default() });
    let segments_after = [1000, 1100, 1101, 1201].map(|timestamp| {
        put(&log, &[(timestamp, "a", "1")]);
        files(&disk, ".log").len()
    });
    assert_eq!(segments_after, [1, 1, 2, 2]);
}

#[test]
fn jitter_and_a_full_index_roll_a_segment_early() {
    let lengths = |config: TopicConfig| {
        let log = open(&SimDisk::new(), &config);
        (0..400).for_each(|timestamp| _ = put(&log, &[(timestamp, "a", "1")]));
        let state = log.state.lock();
        state
            .segments()
            .windows(2)
            .map(|pair| pair[1].base_offset - pair[0].base_offset)
            .collect::<BTreeSet<_>>()
    };
    let jittered = lengths(TopicConfig { segment_ms: 40, segment_jitter_ms: 20, ..TopicConfig::default() });
    assert!(jittered.len() > 1 && jittered.iter().all(|records| (21..=41).contains(records)), "{jittered:?}");
    // Ten time index entries fit, of which one is reserved for the entry that a roll adds.
    assert_eq!(
        lengths(TopicConfig { segment_index_bytes: 120, index_interval_bytes: 0, ..TopicConfig::default() }),
        [10].into()
    );
}

#[test]
fn retention_goes_by_the_newest_timestamp_and_offsets_continue() {
    let disk = SimDisk::new();
    let config = TopicConfig { retention_ms: 100, ..small() };
    let log = open(&disk, &config);
    put(&log, &[(50, "a", "1"), (10, "b", "2")]);
    roll(&log);
    put(&log, &[(70, "c", "3")]);
    let start_at =
        |now_ms| log.enforce_retention(now_ms).and_then(|()| log.offsets()).unwrap().log_start_offset.0;
    assert_eq!([150, 151, 170, 171].map(start_at), [0, 2, 2, 3]);

    let log = open(&disk.after_power_cut(0), &config);
    assert_eq!(put(&log, &[(200, "d", "4")]), 3);
    assert_eq!(contents(&log), "3:d=4");
}

#[test]
fn retention_never_passes_the_high_watermark() {
    let log = open(&SimDisk::new(), &TopicConfig { retention_ms: 0, retention_bytes: 0, ..small() });
    put(&log, &[(0, "a", "1")]);
    log.append_now(&batch(BatchHeader::PLAIN, &[(0, "b", "2")]), CLIENT, 0, Wait::Allowed).unwrap();
    log.enforce_retention(1000).unwrap();
    assert_eq!(contents(&log), "0:a=1");
    assert!(matches!(log.delete_records_before(Offset(2)), Err(LogError::OutOfRange)));
}

#[test]
fn retention_by_size_leaves_at_least_that_size() {
    let disk = SimDisk::new();
    let log = open(&disk, &TopicConfig { retention_bytes: 1000, ..small() });
    (0..50).for_each(|_| _ = put(&log, &[(0, "a", "1")]));
    log.enforce_retention(0).unwrap();
    let on_disk: u64 = files(&disk, ".log").iter().map(|path| disk.size(path).unwrap()).sum();
    assert!((1000..1400).contains(&on_disk), "{on_disk}");
}
