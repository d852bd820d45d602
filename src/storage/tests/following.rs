//! Tests of a follower's log: appending, truncating and starting again at another offset, with a power cut at
//! every step.

use super::*;

const EPOCH: LeaderEpoch = LeaderEpoch(100);

/// The 40 batches of a leader's log, generated from `seed`. Histories with the same `seed` and another
/// `branch` agree before the batch with the index `diverge_at`, and differ from there on.
fn history(seed: u64, diverge_at: usize, branch: u64) -> Vec<RecordBatch> {
    let log = open(&SimDisk::new(), &small());
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut sequences = [0; 3];
    let mut epoch = 0;
    for step in 0..40 {
        if step == diverge_at {
            rng.seed(seed + branch);
            epoch += 10 * branch as i32;
        }
        epoch += i32::from(rng.u8(..8) == 0);
        log.become_leader(LeaderEpoch(epoch));
        let id = rng.usize(..3);
        let records = vec![(rng.i64(0..1000), "k", "v"); rng.usize(1..3)];
        if id > 0 && rng.u8(..3) == 0 {
            append(&log, &marker(id as i64, 0, TransactionResult::from_committed(rng.bool())));
            continue;
        }
        let header = if id == 0 {
            idempotent(0, 0, sequences[0])
        } else {
            BatchHeader::transactional(ProducerIdAndEpoch::new(id as i64, 0), sequences[id])
        };
        append(&log, &batch(header, &records));
        sequences[id] += records.len() as i32;
    }
    stored(&log)
}

fn stored(log: &Log) -> Vec<RecordBatch> {
    let mut all = Vec::new();
    log.scan(Offset(0), |batch| {
        all.push(batch.clone());
        Ok(true)
    })
    .unwrap();
    all
}

fn follower(disk: &SimDisk) -> Log {
    let log = Log::open(
        &LogStore::new(Arc::new(disk.clone()), 4, crate::platform::Limit::unlimited()),
        PARTITION_DIR.into(),
        IdGenerator::seeded(1).next_id(),
        Arc::new(small()),
    )
    .unwrap();
    log.become_follower(EPOCH);
    log
}

fn copy(log: &Log, batches: &[RecordBatch]) {
    batches.iter().for_each(|batch| _ = log.append_as_follower(EPOCH, batch, 0, Wait::Allowed).unwrap());
}

/// Everything that a client or a leader could learn from the log.
fn describe(log: &Log) -> String {
    let end = log.offsets().unwrap().log_end_offset;
    log.raise_high_watermark(end);
    let producers = log.active_producers().into_iter().map(|(id, it)| {
        (
            id,
            Vec::from_iter(it.batches.iter().map(|it| (it.last_sequence, it.last_offset))),
            it.current_txn_first_offset,
        )
    });
    let times: Vec<_> =
        (0..10).map(|step| log.offset_for_timestamp(step * 100, usize::MAX >> 1).unwrap()).collect();
    let epochs: Vec<_> = (0..end.0).map(|offset| log.leader_epoch_at(Offset(offset))).collect();
    let batches: Vec<_> =
        stored(log).iter().map(|it| (it.header.base_offset, it.header.leader_epoch, it.header.crc)).collect();
    format!(
        "{:?}",
        (
            end,
            batches,
            contents(log),
            producers.collect::<Vec<_>>(),
            times,
            log.offset_of_max_timestamp(usize::MAX >> 1).unwrap(),
            epochs
        )
    )
}

fn copy_of(batches: &[RecordBatch]) -> String {
    let log = follower(&SimDisk::new());
    copy(&log, batches);
    describe(&log)
}

#[test]
fn a_log_that_is_truncated_and_refilled_is_as_if_it_had_never_diverged() {
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let diverge_at = rng.usize(..40);
        let disk = SimDisk::new();
        let old = history(seed, diverge_at, 1);
        let new = history(seed, diverge_at, 2);
        let log = follower(&disk);
        let cut = old[diverge_at].header.base_offset;
        for batch in &old {
            copy(&log, std::slice::from_ref(batch));
            // A high watermark above the truncation offset stands for an unclean election.
            log.follow_high_watermark(EPOCH, if seed % 5 == 0 { batch.header.base_offset } else { cut })
                .unwrap();
            if rng.u8(..6) == 0 {
                log.checkpoint().unwrap();
            }
        }
        log.truncate_to(EPOCH, old[diverge_at].header.last_offset()).unwrap();
        if cut == Offset(0) {
            log.truncate_fully_and_start_at(EPOCH, cut).unwrap();
        }
        assert_eq!(describe(&follower(&disk.after_power_cut(seed))), copy_of(&old[..diverge_at]), "{seed}");
        copy(&log, &new[diverge_at..]);
        assert_eq!(describe(&log), copy_of(&new), "{seed}");
        log.checkpoint().unwrap();
        assert_eq!(describe(&follower(&disk.after_power_cut(seed))), copy_of(&new), "{seed}");
        assert!(files(&disk, "snapshot").len() <= 2);
    }
}

#[test]
fn a_power_cut_during_a_truncation_leaves_a_prefix_that_reaches_the_cut() {
    let old = history(1, 0, 1);
    for (kept, budget) in [7, 22].into_iter().flat_map(|kept| (0..90).map(move |budget| (kept, budget))) {
        let disk = SimDisk::new();
        let cut = old[kept].header.base_offset;
        let log = follower(&disk);
        copy(&log, &old[..5]);
        log.follow_high_watermark(EPOCH, cut).and_then(|_| log.checkpoint()).unwrap();
        copy(&log, &old[5..]);
        log.checkpoint().unwrap();
        disk.fail_after(budget);
        let is_done = log.truncate_to(EPOCH, cut).is_ok();
        assert!(is_done || budget < 89, "the truncation takes more steps than are tried");
        for seed in 0..4 {
            let found = follower(&disk.after_power_cut(seed));
            let count = stored(&found).len();
            assert!(if is_done { count == kept } else { count >= kept }, "{budget} {seed}");
            assert_eq!(describe(&found), copy_of(&old[..count]), "{budget} {seed}");
        }
    }
}

#[test]
fn a_truncation_replays_only_from_the_snapshot_below_the_high_watermark() {
    let disk = SimDisk::new();
    let old = history(2, 0, 1);
    let log = follower(&disk);
    copy(&log, &old[..36]);
    log.follow_high_watermark(EPOCH, old[36].header.base_offset).and_then(|_| log.checkpoint()).unwrap();
    copy(&log, &old[36..]);
    log.close().unwrap();
    // Make the first segment unreadable, so that the truncation fails if it replays from there.
    disk.open(&files(&disk, ".log")[0]).unwrap().write_at(&[0; 100], &[], 0).unwrap();
    let log = follower(&disk);
    assert_eq!(log.offsets().unwrap().high_watermark, old[36].header.base_offset);
    log.truncate_to(EPOCH, old[38].header.base_offset).unwrap();
    assert_eq!(
        log.last_epoch_and_end_offset().unwrap(),
        (old[37].header.leader_epoch, old[38].header.base_offset)
    );
}

#[test]
fn a_power_cut_during_a_full_truncation_leaves_the_old_log_or_an_empty_one() {
    let old = history(3, 0, 1);
    for budget in 0.. {
        let disk = SimDisk::new();
        let log = follower(&disk);
        copy(&log, &old);
        let old_end = log.sync().unwrap();
        disk.fail_after(budget);
        let is_done = log.truncate_fully_and_start_at(EPOCH, Offset(1000)).is_ok();
        for seed in 0..16 {
            let LogOffsets { log_start_offset, log_end_offset, .. } =
                follower(&disk.after_power_cut(seed)).offsets().unwrap();
            assert!(
                [(0, old_end.0), (0, 0), (1000, 1000)].contains(&(log_start_offset.0, log_end_offset.0)),
                "{budget} {seed}"
            );
        }
        if is_done {
            disk.stop_failing();
            let first = RecordBatch {
                header: BatchHeader { base_offset: Offset(1000), ..old[0].header },
                ..old[0].clone()
            };
            copy(&log, std::slice::from_ref(&first));
            log.sync().unwrap();
            assert_eq!(
                follower(&disk.after_power_cut(0)).offsets().unwrap().log_end_offset,
                first.header.next_offset()
            );
            break;
        }
    }
}

#[test]
fn gaps_of_any_size_are_copied_and_survive_with_a_checkpoint() {
    let disk = SimDisk::new();
    let plain = batch(BatchHeader::PLAIN, &[(0, "k", "v")]);
    let log = follower(&disk);
    let offsets = [5_000_000_000, 5_000_000_001, 5_000_000_007, 12_000_000_000];
    let gaps = offsets.map(|offset| {
        let header =
            BatchHeader { base_offset: Offset(offset), leader_epoch: LeaderEpoch(1), ..plain.header };
        log.append_as_follower(EPOCH, &RecordBatch { header, ..plain.clone() }, 0, Wait::Allowed).unwrap();
        let has_gap = log.has_uncheckpointed_gap();
        log.checkpoint().unwrap();
        has_gap
    });
    assert_eq!(gaps, [true, false, true, true]);
    let reopened = open(&disk.after_power_cut(0), &small());
    assert_eq!(contents(&reopened), offsets.map(|offset| format!("{offset}:k=v")).join(" "));
}

#[test]
fn only_the_current_writer_changes_the_log_and_epochs_never_go_back() {
    let log = follower(&SimDisk::new());
    let plain = batch(BatchHeader::PLAIN, &[(0, "k", "v")]);
    let copy = |as_of, offset, epoch| {
        let header =
            BatchHeader { base_offset: Offset(offset), leader_epoch: LeaderEpoch(epoch), ..plain.header };
        log.append_as_follower(LeaderEpoch(as_of), &RecordBatch { header, ..plain.clone() }, 0, Wait::Allowed)
    };
    copy(100, 0, 5).unwrap();
    for (offset, epoch) in [(0, 5), (1, 4), (1, 101)] {
        assert!(matches!(copy(100, offset, epoch), Err(LogError::OutOfRange)));
    }
    assert!(matches!(copy(99, 1, 5), Err(LogError::Fenced)));
    assert!(matches!(
        log.append_as_leader(EPOCH, &plain, CLIENT, 0, Wait::Allowed),
        Err(AppendError::Log(LogError::Fenced))
    ));
    log.become_leader(LeaderEpoch(101));
    assert!(matches!(log.truncate_to(EPOCH, Offset(0)), Err(LogError::Fenced)));
    assert_eq!(log.offsets().unwrap().log_end_offset, Offset(1));
}

#[test]
fn nothing_is_written_after_the_final_sync_of_a_close() {
    let old = history(4, 0, 1);
    for _ in 0..200 {
        let disk = SimDisk::new();
        let log = follower(&disk);
        copy(&log, &old[..10]);
        let copied = std::thread::scope(|scope| {
            scope.spawn(|| log.close().unwrap());
            let cut = log.truncate_to(EPOCH, old[8].header.base_offset).map_or(10, |()| 8);
            (cut..old.len())
                .find(|next| log.append_as_follower(EPOCH, &old[*next], 0, Wait::Allowed).is_err())
                .unwrap_or(old.len())
        });
        assert_eq!(stored(&follower(&disk.after_power_cut(0))).len(), copied);
    }
}

#[test]
fn an_epoch_that_began_in_a_gap_is_taken_to_begin_where_the_gap_does() {
    let log = follower(&SimDisk::new());
    let plain = batch(BatchHeader::PLAIN, &[(0, "k", "v")]);
    let at = |offset, epoch| RecordBatch {
        header: BatchHeader { base_offset: Offset(offset), leader_epoch: LeaderEpoch(epoch), ..plain.header },
        ..plain.clone()
    };
    copy(&log, &[at(99, 3), at(150, 4)]);
    assert_eq!(log.end_offset_for_epoch(LeaderEpoch(3)), Some((LeaderEpoch(3), Offset(100))));
}
