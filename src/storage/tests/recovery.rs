//! Tests of opening a log after a clean shutdown, a crash, or the loss of some of its files.

use super::*;
use crate::types::{LeaderEpoch, TopicPartition};

/// A log of thirty records over several segments, after one aborted transaction. Also returns its contents.
pub(super) fn filled(disk: &SimDisk) -> (Log, String) {
    let log = open(disk, &small());
    append(
        &log,
        &batch(BatchHeader::transactional(ProducerIdAndEpoch::new(7, 0), 0), &[(0, "aborted", "x")]),
    );
    append(&log, &marker(7, 0, TransactionResult::Abort));
    (0..30).for_each(|n| _ = put(&log, &[(n, "key", &format!("value {n}"))]));
    let contents = contents(&log);
    (log, contents)
}

pub(super) fn overwrite(disk: &SimDisk, path: &Path, position: u64, bytes: &[u8]) {
    disk.open(path).unwrap().write_at(bytes, &[], position).unwrap();
}

#[test]
fn a_start_scans_only_what_follows_the_checkpoint() {
    let disk = SimDisk::new();
    let config = TopicConfig { segment_bytes: 1 << 20, ..TopicConfig::default() };
    let log = open(&disk, &config);
    let large = "x".repeat(10_000);
    (0..500).for_each(|_| _ = put(&log, &[(0, "key", &large)]));
    log.checkpoint().unwrap();
    put(&log, &[(0, "key", &large)]);

    let killed = disk.after_kill();
    assert_eq!(open(&killed, &config).offsets().unwrap().log_end_offset, Offset(501));
    assert!(killed.bytes_read() < 15_000, "{} of 5 MB were read", killed.bytes_read());
}

#[test]
fn a_start_after_a_clean_stop_writes_nothing_and_holds_no_file() {
    let disk = SimDisk::new();
    filled(&disk).0.close().unwrap();
    let disk = disk.after_power_cut(0);
    let _log = open(&disk, &small());
    assert_eq!(
        (disk.operations(), disk.open_files()),
        (1, 0),
        "the one operation is asking for the directory"
    );
}

#[test]
fn a_torn_write_is_truncated_and_its_offsets_are_used_again() {
    let disk = SimDisk::new();
    let log = open(&disk, &TopicConfig::default());
    put(&log, &[(0, "a", "whole")]);
    put(&log, &[(0, "b", "torn")]);
    let path = &files(&disk, ".log")[0];
    disk.open(path).unwrap().truncate(disk.size(path).unwrap() - 3).unwrap();

    let log = open(&disk.after_kill(), &TopicConfig::default());
    put(&log, &[(0, "c", "new")]);
    assert_eq!(contents(&log), "0:a=whole 1:c=new");
}

#[test]
fn any_missing_index_or_checkpoint_is_rebuilt() {
    let original = SimDisk::new();
    let (log, expected) = filled(&original);
    log.close().unwrap();
    let derived =
        [".index", ".timeindex", ".txnindex", ".snapshot", "recovery-point", "leader-epoch-checkpoint"];
    for path in derived.iter().flat_map(|extension| files(&original, extension)) {
        let disk = original.after_kill();
        disk.remove(&path).unwrap();
        let log = open(&disk, &small());
        assert_eq!(contents(&log), expected, "{path:?}");
        assert_eq!(log.offset_for_timestamp(17, usize::MAX >> 1).unwrap().unwrap().offset, Offset(19));
        assert_eq!(log.active_producers().len(), 1);
        log.close().unwrap();
        let rebuilt = disk.read(&path).unwrap().unwrap();
        assert!(
            path.ends_with("recovery-point") || Some(rebuilt) == original.read(&path).unwrap(),
            "{path:?}"
        );
    }
}

#[test]
fn a_wrong_index_entry_skips_no_record() {
    let disk = SimDisk::new();
    let (log, _) = filled(&disk);
    log.close().unwrap();
    // The first entry now says that the segment's first offset lies where a later batch does.
    overwrite(&disk, &files(&disk, ".index")[1], 0, &[0; 4]);
    let log = open(&disk, &small());
    for offset in 2..32 {
        assert_eq!(consume_from(&log, Offset(offset), Isolation::ReadUncommitted, 1)[0].offset, offset);
    }
}

#[test]
fn damage_to_synced_records_is_reported_and_nothing_is_truncated() {
    let original = SimDisk::new();
    filled(&original).0.close().unwrap();
    let logs = files(&original, ".log");
    let shorten = |disk: &SimDisk, path: &Path| disk.open(path).unwrap().truncate(70).unwrap();
    let damages: [&dyn Fn(&SimDisk); 6] = [
        &|disk| shorten(disk, logs.last().unwrap()),
        &|disk| shorten(disk, &logs[1]),
        &|disk| disk.open(&logs[1]).unwrap().truncate(0).unwrap(),
        &|disk| disk.remove(&logs[0]).unwrap(),
        &|disk| disk.remove(logs.last().unwrap()).unwrap(),
        &|disk| overwrite(disk, &files(disk, "partition.metadata")[0], 0, b"rot"),
    ];
    for damage in damages {
        let disk = original.after_kill();
        damage(&disk);
        let contents =
            || files(&disk, ".log").iter().map(|path| disk.read(path).unwrap()).collect::<Vec<_>>();
        let before = contents();
        assert!(matches!(try_open(&disk, &small()), Err(LogError::Damaged { .. })));
        assert_eq!(contents(), before);
    }
}

#[test]
fn removing_the_recovery_point_accepts_the_loss_of_a_segment() {
    let disk = SimDisk::new();
    let (log, before) = filled(&disk);
    log.close().unwrap();
    [".log", "recovery-point"].iter().for_each(|name| disk.remove(&files(&disk, name)[0]).unwrap());
    let after = contents(&open(&disk, &small()));
    assert!(before.ends_with(&after) && after.len() > before.len() / 2, "{after}");
}

#[test]
fn a_failed_sync_is_never_tried_again() {
    let disk = SimDisk::new();
    let log = open(&disk, &small());
    put(&log, &[(0, "a", "1")]);
    disk.fail_after(0);
    assert!(matches!(log.sync(), Err(LogError::Disk(_))));
    disk.stop_failing();
    assert!(matches!(log.sync(), Err(LogError::Offline)));
    assert!(matches!(
        try_append(&log, &batch(BatchHeader::PLAIN, &[(0, "b", "2")])),
        Err(AppendError::Log(LogError::Offline))
    ));
}

#[test]
fn open_files_are_capped_and_synced_before_they_close() {
    let disk = SimDisk::new();
    let store = LogStore::new(Arc::new(disk.clone()), 4, crate::platform::Limit::unlimited());
    let open = |store, n| {
        Log::open(store, format!("/topic-{n}").into(), IdGenerator::seeded(1).next_id(), Arc::new(small()))
            .unwrap()
    };
    let logs: Vec<_> = (0..20).map(|n| open(&store, n)).collect();
    for log in &logs {
        put(log, &[(0, "a", "1")]);
        assert!(disk.open_files() <= 4);
    }
    // The first log's file has been closed, so this syncs no data. Its record is durable only if closing the
    // file synced it.
    logs[0].sync().unwrap();
    let store = LogStore::new(Arc::new(disk.after_power_cut(0)), 4, crate::platform::Limit::unlimited());
    assert_eq!(open(&store, 0).offsets().unwrap().log_end_offset, Offset(1));
}

#[test]
fn leader_epochs_survive_with_or_without_a_checkpoint() {
    let disk = SimDisk::new();
    let log = open(&disk, &small());
    for epoch in [0, 2, 3, 5] {
        log.become_leader(LeaderEpoch(epoch));
        (0..if epoch == 3 { 0 } else { 2 }).for_each(|_| _ = put(&log, &[(0, "a", "1")]));
        (epoch == 2).then(|| log.checkpoint().unwrap());
    }
    let log = open(&disk.after_kill(), &small());
    let ends = [0, 1, 2, 3, 5, 6]
        .map(|epoch| log.end_offset_for_epoch(LeaderEpoch(epoch)).map(|(epoch, end)| (epoch.0, end.0)));
    assert_eq!(ends, [Some((0, 2)), Some((0, 2)), Some((2, 4)), Some((2, 4)), Some((5, 6)), None]);
}

#[test]
fn another_topics_directory_is_set_aside_and_only_a_deleted_ones_is_removed() {
    let disk = SimDisk::new();
    filled(&disk).0.close().unwrap();
    let names = |disk: &SimDisk| disk.list(Path::new("/")).unwrap();

    let recreated = disk.after_kill();
    let store = LogStore::new(Arc::new(recreated.clone()), 4, crate::platform::Limit::unlimited());
    let log =
        Log::open(&store, PARTITION_DIR.into(), IdGenerator::seeded(2).next_id(), Arc::new(small())).unwrap();
    assert_eq!(log.offsets().unwrap().log_end_offset, Offset(0));
    assert!(matches!(&names(&recreated)[..], [_, stray] if stray.ends_with("-stray")));

    for (deleted, left) in [(false, 1), (true, 0)] {
        let disk = disk.after_kill();
        let store = LogStore::new(Arc::new(disk.clone()), 4, crate::platform::Limit::unlimited());
        let clean_up =
            || clean_up_data_dir(&store, Path::new("/"), |_: &TopicPartition| false, |_, _| deleted).unwrap();
        // A start that ends before it has removed a directory leaves that to the next.
        assert_eq!(clean_up().len(), usize::from(deleted));
        clean_up().into_iter().for_each(|dir| dir.remove().unwrap());
        assert_eq!(names(&disk).iter().filter(|name| name.ends_with("-stray")).count(), left);
        assert_eq!(names(&disk).len(), left);
    }
}

#[test]
fn directories_that_are_not_ours_are_never_deleted() {
    let disk = SimDisk::new();
    for dir in ["/photos-2024", "/to-delete", "/notes-1.abc-delete", PARTITION_DIR] {
        disk.create_dir(Path::new(dir))
            .and_then(|()| disk.write(&Path::new(dir).join("precious"), b""))
            .unwrap();
    }
    let root = Path::new("/");
    let before = disk.list(root).unwrap();
    let pending = clean_up_data_dir(
        &LogStore::new(Arc::new(disk.clone()), 4, crate::platform::Limit::unlimited()),
        root,
        |_| false,
        |_, _| true,
    )
    .unwrap();
    assert!(pending.is_empty());
    assert_eq!(disk.list(root).unwrap(), before);

    open(&disk, &small()).delete().and_then(DirPendingDeletion::remove).unwrap();
    assert!(
        disk.list(root)
            .unwrap()
            .iter()
            .map(|name| disk.list(&root.join(name)).unwrap())
            .eq([["precious"]; 4])
    );
}

#[test]
fn a_damaged_time_index_does_not_make_a_segment_look_old() {
    let disk = SimDisk::new();
    let config = TopicConfig { retention_ms: 100, ..small() };
    let log = open(&disk, &config);
    put(&log, &[(1000, "a", "1")]);
    roll(&log);
    log.close().unwrap();
    overwrite(&disk, &files(&disk, ".timeindex")[0], 0, &[0; 12]);
    let log = open(&disk, &config);
    log.enforce_retention(1000).unwrap();
    assert_eq!(contents(&log), "0:a=1");
}
