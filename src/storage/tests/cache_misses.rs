//! Tests that a batch is checked after each trip from the disk, and only once for each.

use super::recovery::overwrite;
use super::*;

const BATCHES: i64 = 200;
const FETCH_BYTES: usize = 100_000;

/// A log of one segment, with one record in each batch. The batches have the same size, which is returned.
fn evicted_log(disk: &SimDisk, value_bytes: usize, count: i64) -> (Log, u64) {
    let log = open(disk, &TopicConfig::default());
    let value = "v".repeat(value_bytes);
    (0..count).for_each(|timestamp| _ = put(&log, &[(timestamp, "key", &value)]));
    disk.drop_caches();
    let batch_bytes = log.size_bytes() / count as u64;
    (log, batch_bytes)
}

/// Plans a fetch without reading its records, and returns their size.
fn fetch(log: &Log, offset: i64, max_bytes: usize, wait: Wait) -> LogResult<u64> {
    let read = log.read(Offset(offset), limits(Isolation::ReadUncommitted, max_bytes), wait)?;
    Ok(read.records.unwrap().len as u64)
}

/// Damages the batch at `offset` on the disk, and evicts the log.
fn damage(disk: &SimDisk, offset: i64, batch_bytes: u64) {
    overwrite(disk, &files(disk, ".log")[0], offset as u64 * batch_bytes + 100, b"x");
    disk.drop_caches();
}

#[test]
fn consumers_of_an_evicted_log_share_one_check_of_each_batch() {
    for (value_bytes, count, max_bytes) in [(10_000, BATCHES, FETCH_BYTES), (300_000, 30, 400_000)] {
        let disk = SimDisk::new();
        let (log, batch_bytes) = evicted_log(&disk, value_bytes, count);
        let before = disk.bytes_read();
        let mut offset = 0;
        while offset < count {
            let lengths = [(); 3].map(|()| fetch(&log, offset, max_bytes, Wait::Allowed).unwrap());
            assert_eq!(lengths, [lengths[0]; 3]);
            offset += (lengths[0] / batch_bytes) as i64;
        }
        let read = disk.bytes_read() - before;
        let size = log.size_bytes();
        assert!((size * 99 / 100..size * 5 / 4).contains(&read), "{read} bytes were read to check {size}");
    }
}

#[test]
fn the_fetches_that_follow_a_check_need_not_wait() {
    let disk = SimDisk::new();
    let (log, _) = evicted_log(&disk, 10_000, BATCHES);
    let is_served_at_once = |offset| fetch(&log, offset, FETCH_BYTES, Wait::Never).is_ok();
    assert!(!is_served_at_once(0));
    fetch(&log, 0, FETCH_BYTES, Wait::Allowed).unwrap();
    assert_eq!([0, 9, 27, 45].map(is_served_at_once), [true, true, true, false]);
}

#[test]
fn a_miss_does_not_make_a_consumer_behind_it_check_again() {
    let disk = SimDisk::new();
    let (log, _) = evicted_log(&disk, 10_000, BATCHES);
    fetch(&log, 0, FETCH_BYTES, Wait::Allowed).unwrap();
    disk.drop_caches();
    fetch(&log, 100, FETCH_BYTES, Wait::Allowed).unwrap();
    assert_eq!(fetch(&log, 0, FETCH_BYTES, Wait::Never).unwrap(), FETCH_BYTES as u64);
}

#[test]
fn a_checked_batch_is_checked_again_whoever_brings_it_back_from_the_disk() {
    let loaders: [fn(&Log); 3] = [
        |log| _ = fetch(log, 0, 1, Wait::Allowed).unwrap(),
        |log| _ = log.offset_for_timestamp(0, usize::MAX >> 1).unwrap(),
        |log| _ = log.scrub(Offset(0), 1).unwrap(),
    ];
    for load in loaders {
        let disk = SimDisk::new();
        let (log, batch_bytes) = evicted_log(&disk, 10_000, BATCHES);
        assert_eq!(fetch(&log, 0, usize::MAX, Wait::Allowed).unwrap(), log.size_bytes());
        damage(&disk, 150, batch_bytes);
        load(&log);
        assert_eq!(fetch(&log, 148, FETCH_BYTES, Wait::Allowed).unwrap(), 2 * batch_bytes);
        assert!(matches!(fetch(&log, 150, FETCH_BYTES, Wait::Allowed), Err(LogError::Damaged { .. })));
    }
}

#[test]
fn what_is_appended_after_a_miss_is_served_without_a_check() {
    let disk = SimDisk::new();
    let (log, _) = evicted_log(&disk, 10_000, BATCHES);
    fetch(&log, 0, 1, Wait::Allowed).unwrap();
    let appended = put(&log, &[(0, "key", "value")]);
    fetch(&log, BATCHES - 5, 1, Wait::Allowed).unwrap();
    assert!(fetch(&log, appended, FETCH_BYTES, Wait::Never).is_ok());
}

#[test]
fn a_miss_makes_a_checked_batch_in_the_same_page_need_a_new_check() {
    let disk = SimDisk::new();
    let (log, batch_bytes) = evicted_log(&disk, 10_000, BATCHES);
    fetch(&log, 1, 1, Wait::Allowed).unwrap();
    damage(&disk, 1, batch_bytes);
    fetch(&log, 3, 1, Wait::Allowed).unwrap();
    assert!(matches!(fetch(&log, 1, 1, Wait::Allowed), Err(LogError::Damaged { .. })));
}

#[test]
fn a_consumer_that_waits_for_the_disk_holds_up_no_follower_and_no_distant_consumer() {
    let disk = SimDisk::new();
    let (log, batch_bytes) = evicted_log(&disk, 100_000, 60);
    fetch(&log, 0, 1, Wait::Allowed).unwrap();
    let file = log.state.lock().active_segment().log_file.clone();
    // This stands for a check at the start of the segment that has not ended.
    let _checking = file.check_lock.lock();
    let follower = log.read(Offset(1), limits(Isolation::Replica, 1), Wait::Allowed).unwrap();
    assert_eq!(batches(&follower).len(), 1);
    assert_eq!(fetch(&log, 59, 1, Wait::Allowed).unwrap(), batch_bytes);
}
