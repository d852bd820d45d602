//! Tests that damage to synced batches is found and reported, and is neither served nor truncated.

use super::recovery::{filled, overwrite};
use super::*;

/// The positions within a batch to corrupt: a byte of its base offset, of its length, and of its record.
const DAMAGE_POSITIONS: [u64; 3] = [7, 11, 70];

fn first_size(disk: &SimDisk, path: &Path) -> u64 {
    BatchHeader::parse(&disk.read(path).unwrap().unwrap()).unwrap().size() as u64
}

fn flip(disk: &SimDisk, path: &Path, position: u64) {
    overwrite(disk, path, position, &[disk.read(path).unwrap().unwrap()[position as usize] ^ 2]);
}

#[test]
fn a_synced_batch_past_the_recovery_point_is_not_taken_for_a_torn_one() {
    for position in DAMAGE_POSITIONS {
        let disk = SimDisk::new();
        let log = open(&disk, &small());
        (0..2).for_each(|n| _ = put(&log, &[(n, "key", "value")]));
        log.sync().unwrap();
        let disk = disk.after_kill();
        let path = &files(&disk, ".log")[0];
        let size = first_size(&disk, path);
        flip(&disk, path, size + position);
        let why = try_open(&disk, &small()).unwrap_err().to_string();
        assert!(
            why.contains(&format!(
                "0.log is damaged: there is no sound batch at byte {size}, where offset 1 is next"
            )),
            "{why}"
        );
        assert_eq!(disk.size(path).unwrap(), 2 * size);
    }
}

#[test]
fn a_read_serves_what_comes_before_the_damage_and_a_scrub_finds_it_too() {
    for (position, scrubs) in
        DAMAGE_POSITIONS.into_iter().flat_map(|position| [(position, false), (position, true)])
    {
        let disk = SimDisk::new();
        filled(&disk).0.close().unwrap();
        let path = &files(&disk, ".log")[1];
        let first = BatchHeader::parse(&disk.read(path).unwrap().unwrap()).unwrap().base_offset;
        flip(&disk, path, first_size(&disk, path) + position);
        let log = open(&disk, &small());
        let before = disk.read(path).unwrap();
        let read = |offset| {
            log.read(offset, limits(Isolation::ReadUncommitted, 1000), Wait::Allowed)
                .map(|it| batches(&it).len())
        };
        if scrubs {
            assert!(
                std::iter::successors(Some(Offset(0)), |from| log.scrub(*from, 100).unwrap().1).count() > 5
            );
        } else {
            assert_eq!(read(first).unwrap(), 1);
            assert!(matches!(read(first + 1), Err(LogError::Damaged { .. })), "{position}");
        }
        log.examine_suspects().unwrap();
        assert!(log.is_damaged() && read(Offset(30)).is_ok(), "{position}");
        assert_eq!(disk.read(path).unwrap(), before);
    }
}

#[test]
fn what_comes_back_from_the_disk_is_checked_even_if_no_read_has_refused_to_wait_for_it() {
    let disk = SimDisk::new();
    let log = open(&disk, &small());
    (0..2).for_each(|n| _ = put(&log, &[(n, "key", "value")]));
    let path = &files(&disk, ".log")[0];
    flip(&disk, path, first_size(&disk, path) + 70);
    disk.drop_caches();
    let read = |offset| log.read(Offset(offset), limits(Isolation::ReadUncommitted, 1000), Wait::Allowed);
    assert_eq!(batches(&read(0).unwrap()).len(), 1);
    assert!(matches!(read(1), Err(LogError::Damaged { .. })));
}

#[test]
fn an_intact_log_is_never_declared_damaged() {
    let disk = SimDisk::new();
    let log = filled(&disk).0;
    log.state.lock().segments().iter().for_each(|segment| segment.log_file.mark_suspect());
    log.examine_suspects().unwrap();
    assert!(!log.is_damaged());
}
