//! Tests of importing and repairing a stopped log, on real files.

use std::fs;
use std::path::PathBuf;

use super::*;
use crate::platform::{Limit, OsDisk};

fn store() -> Arc<LogStore> {
    LogStore::new(Arc::new(OsDisk), 16, Limit::unlimited())
}

fn open_at(path: &Path) -> LogResult<Log> {
    let log = Log::open(&store(), path.into(), IdGenerator::seeded(1).next_id(), Arc::new(small()))?;
    log.raise_high_watermark(log.offsets()?.log_end_offset);
    Ok(log)
}

/// A closed log with twelve plain batches, an aborted and a committed transaction, and an idempotent batch.
/// Returns the temporary directory, the log's path and its contents.
fn stopped() -> (tempfile::TempDir, PathBuf, String) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("topic-0");
    let log = open_at(&path).unwrap();
    (0..12).for_each(|n| _ = put(&log, &[(n, "key", &format!("v{n:02}"))]));
    for (id, outcome) in [(1, TransactionResult::Abort), (2, TransactionResult::Commit)] {
        append(
            &log,
            &batch(
                BatchHeader::transactional(ProducerIdAndEpoch::new(id, 0), 0),
                &[(20, "key", &format!("{outcome:?}"))],
            ),
        );
        append(&log, &marker(id, 0, outcome));
    }
    append(&log, &last_batch());
    let contents = contents(&log);
    log.close().unwrap();
    (dir, path, contents)
}

fn last_batch() -> RecordBatch {
    batch(idempotent(3, 0, 0), &[(30, "key", "last")])
}

/// The segment file that holds the batch at `offset`, and the batch's byte range in it.
fn find(dir: &Path, offset: i64) -> (PathBuf, std::ops::Range<usize>) {
    let (_, path) = segments_in(dir).unwrap().into_iter().rfind(|(base, _)| base.0 <= offset).unwrap();
    let mut walk = SegmentReader::open(&path).unwrap();
    loop {
        let start = walk.position as usize;
        if walk.next_batch().unwrap().unwrap().header.base_offset.0 == offset {
            return (path, start..walk.position as usize);
        }
    }
}

fn change(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn copy(from: &Path, killed_after: Option<i64>) -> LogResult<(Vec<String>, Log)> {
    let foreign = KafkaPartitionDir {
        path: from.into(),
        topic_id: IdGenerator::seeded(1).next_id(),
        config: Arc::new(small()),
        leader_epoch: LeaderEpoch(0),
        log_start_offset: Offset(0),
        high_watermark: Offset(0),
        first_dirty_offset: Offset(0),
        recovery_point: Offset(killed_after.unwrap_or(17)),
        has_stopped_cleanly: killed_after.is_none(),
    };
    let to = from.with_file_name("copy-0");
    let _ = fs::remove_dir_all(&to);
    Ok((foreign.import_into(&store(), to.clone(), &Default::default())?, open_at(&to)?))
}

#[test]
fn an_import_hides_aborted_records_and_knows_its_producers() {
    let (_dir, path, before) = stopped();
    assert!(before.ends_with("11:key=v11 14:key=Commit 16:key=last"), "{before}");
    let (notes, log) = copy(&path, None).unwrap();
    assert_eq!((notes, contents(&log)), (vec![], before));
    assert_eq!(append(&log, &last_batch()), 16);
    assert_eq!(put(&log, &[(40, "key", "new")]), 17);
}

#[test]
fn an_import_leaves_out_a_torn_end_only_where_nothing_was_synced() {
    let (_dir, path, before) = stopped();
    let (file, bytes) = find(&path, 16);
    change(&file, |it| it.truncate(bytes.start + 20));
    for killed_after in [None, Some(17)] {
        assert!(matches!(copy(&path, killed_after), Err(LogError::Damaged { .. })));
    }
    let (notes, log) = copy(&path, Some(16)).unwrap();
    assert_eq!(notes, ["ended in 20 bytes of an unfinished write, which are left out"]);
    assert_eq!(contents(&log) + " 16:key=last", before);
}

#[test]
fn an_import_refuses_a_wrong_checksum() {
    let (_dir, path, _) = stopped();
    let (file, bytes) = find(&path, 6);
    change(&file, |it| it[bytes.end - 2] ^= 1);
    let why = copy(&path, Some(0)).unwrap_err().to_string();
    assert!(why.contains(&format!("at byte {}, where offset 6 is next", bytes.start)), "{why}");
}

#[test]
fn a_repair_drops_only_the_damaged_batch_and_keeps_its_bytes() {
    // Flip a bit in the base offset, the length or the record, of batches at the start, the middle and the
    // end of a segment and of the log.
    for (offset, harm) in
        [0, 4, 5, 6, 16].into_iter().flat_map(|offset| [7, 11, 70].map(|harm| (offset, harm)))
    {
        let (_dir, path, before) = stopped();
        let survey = || PartitionSurvey::run(&store(), path.clone(), &mut |_| ()).unwrap();
        let (file, bytes) = find(&path, offset);
        change(&file, |it| it[bytes.start + harm] ^= 2);
        let harmed = fs::read(&file).unwrap()[bytes.clone()].to_vec();

        let found = survey();
        let stretches: Vec<_> =
            found.damage.iter().map(|it| (it.bytes.clone(), it.offsets.clone())).collect();
        let expected = (bytes.start as u64..bytes.end as u64, Offset(offset)..Offset(offset + 1));
        assert_eq!(stretches, [expected], "{offset} {harm}");
        let kept = fs::read_dir(found.repair().unwrap()).unwrap();
        assert_eq!(kept.map(|it| fs::read(it.unwrap().path()).unwrap()).collect::<Vec<_>>(), [harmed]);
        assert!(survey().damage.is_empty(), "{offset} {harm}");

        let log = open_at(&path).unwrap();
        assert_eq!(put(&log, &[(40, "key", "new")]), 17);
        let others = before.split(' ').filter(|it| !it.starts_with(&format!("{offset}:")));
        assert_eq!(contents(&log), others.chain(["17:key=new"]).collect::<Vec<_>>().join(" "));
    }
}

#[test]
fn an_import_notices_missing_segments_and_a_renumbered_end() {
    let (_dir, path, _) = stopped();
    fs::remove_file(find(&path, 6).0).unwrap();
    assert!(copy(&path, None).unwrap().0[0].starts_with("has no records from offset 5 up to 10"));
    let (file, bytes) = find(&path, 16);
    change(&file, |it| it[bytes.start + 5] ^= 1);
    assert!(copy(&path, None).unwrap_err().to_string().contains("it ends at offset 65553"));
    for (_, file) in segments_in(&path).unwrap().iter().rev() {
        fs::remove_file(file).unwrap();
        assert!(copy(&path, Some(17)).unwrap_err().to_string().contains("had synced up to 17"));
    }
}

#[test]
fn a_repair_keeps_the_outcome_of_a_transaction_whose_marker_it_drops() {
    let abort = TransactionResult::Abort;
    let commit = TransactionResult::Commit;
    for outcomes in [[abort, commit], [commit, abort], [abort, abort], [commit, commit]] {
        for offset in [1, 3] {
            let dir = tempfile::tempdir().unwrap();
            let path = dir.path().join("topic-0");
            let log = open_at(&path).unwrap();
            for (sequence, outcome) in (0..).zip(outcomes) {
                append(
                    &log,
                    &batch(
                        BatchHeader::transactional(ProducerIdAndEpoch::new(1, 0), sequence),
                        &[(0, "key", "v")],
                    ),
                );
                append(&log, &marker(1, 0, outcome));
            }
            put(&log, &[(0, "key", "last")]);
            let before = contents(&log);
            log.close().unwrap();
            let (file, bytes) = find(&path, offset);
            change(&file, |it| it[bytes.end - 1] ^= 1);

            let survey = PartitionSurvey::run(&store(), path.clone(), &mut |_| ()).unwrap();
            assert_eq!((survey.damage.len(), survey.undecided_txns.len()), (1, 0));
            survey.repair().unwrap();
            assert_eq!(contents(&open_at(&path).unwrap()), before, "{outcomes:?} {offset}");
        }
    }
}
