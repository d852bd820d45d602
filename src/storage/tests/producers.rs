//! Tests of idempotent and transactional producers, as one partition sees them.

use super::*;
use crate::types::ProducerId;

fn send(log: &Log, header: BatchHeader, count: usize) -> Result<(i64, bool), ProducerError> {
    match try_append(log, &batch(header, &vec![(500, "key", "value"); count])) {
        Ok(appended) => Ok((appended.base_offset.0, appended.is_duplicate)),
        Err(AppendError::Producer(error)) => Err(error),
        Err(error) => panic!("{error}"),
    }
}

fn transactional(id: i64, sequence: i32) -> BatchHeader {
    BatchHeader::transactional(ProducerIdAndEpoch::new(id, 0), sequence)
}

#[test]
fn the_last_five_batches_are_recognised_through_restarts_and_deletion() {
    let disk = SimDisk::new();
    let config = TopicConfig { retention_ms: 0, ..small() };
    let log = open(&disk, &config);
    (0..6).for_each(|n| _ = send(&log, idempotent(1, 0, 2 * n), 2).unwrap());
    let replayed = open(&disk.after_kill(), &config);
    log.delete_records_before(Offset(12)).unwrap();
    let after_delete_records = open(&disk.after_power_cut(0), &config);
    log.enforce_retention(1000).unwrap();
    assert_eq!(log.size_bytes(), 0);
    let from_snapshot = open(&disk.after_power_cut(0), &config);

    for log in [&log, &replayed, &after_delete_records, &from_snapshot] {
        (1..6).for_each(|n| assert_eq!(send(log, idempotent(1, 0, 2 * n), 2), Ok((2 * i64::from(n), true))));
        assert_eq!(
            send(log, idempotent(1, 0, 0), 2),
            Err(ProducerError::OutOfOrderSequence { sent: 0, expected: 12 })
        );
        assert_eq!(send(log, idempotent(1, 0, 12), 1), Ok((12, false)));
    }
}

#[test]
fn sequences_wrap_inside_a_batch() {
    let log = open(&SimDisk::new(), &small());
    put(&log, &[(0, "a", "1")]);
    send(&log, idempotent(1, 0, i32::MAX - 1), 3).unwrap();
    assert_eq!(send(&log, idempotent(1, 0, i32::MAX - 1), 3), Ok((1, true)));
    assert_eq!(send(&log, idempotent(1, 0, 1), 1), Ok((4, false)));
}

#[test]
fn a_producer_expires_by_its_last_timestamp_unless_in_a_transaction() {
    let log = open(&SimDisk::new(), &small());
    send(&log, idempotent(1, 0, 0), 1).unwrap();
    send(&log, transactional(2, 0), 1).unwrap();
    let left_at = |cutoff_ms| {
        log.expire_producers(cutoff_ms);
        log.active_producers().iter().map(|(id, _)| id.0).collect::<Vec<_>>()
    };
    assert_eq!([499, 500].map(left_at), [vec![1, 2], vec![2]]);
    assert_eq!(send(&log, idempotent(1, 0, 77), 1), Ok((2, false)));
}

#[test]
fn the_last_stable_offset_waits_for_the_marker_to_commit() {
    let log = open(&SimDisk::new(), &small());
    put(&log, &[(0, "a", "1")]);
    send(&log, transactional(1, 0), 2).unwrap();
    put(&log, &[(0, "b", "2")]);
    let origin = AppendOrigin::Coordinator(TxnVerification::NotRequired);
    log.append_now(&marker(1, 0, TransactionResult::Commit), origin, 0, Wait::Allowed).unwrap();
    assert_eq!(log.offsets().unwrap().last_stable_offset, Offset(1));
    log.raise_high_watermark(Offset(5));
    assert_eq!(log.offsets().unwrap().last_stable_offset, Offset(5));
}

#[test]
fn a_read_lists_the_aborted_transactions_that_overlap_it_and_no_ended_one() {
    let log = open(&SimDisk::new(), &small());
    for (sequence, outcome) in
        (0..).zip([TransactionResult::Abort, TransactionResult::Commit, TransactionResult::Abort])
    {
        send(&log, transactional(1, 2 * sequence), 1)
            .and_then(|_| send(&log, transactional(1, 2 * sequence + 1), 1))
            .unwrap();
        roll(&log);
        append(&log, &marker(1, 0, outcome));
    }
    let listed = |offset| {
        let aborted = log
            .read(Offset(offset), limits(Isolation::ReadCommitted, 1 << 20), Wait::Allowed)
            .unwrap()
            .aborted_txns;
        aborted.unwrap().iter().map(|it| (it.producer_id, it.first_offset.0)).collect::<Vec<_>>()
    };
    assert_eq!([1, 3, 5].map(listed), [vec![(ProducerId(1), 0)], vec![], vec![(ProducerId(1), 6)]]);
}

#[test]
fn a_marker_outdates_a_verification_that_was_under_way() {
    let log = open(&SimDisk::new(), &small());
    let late = batch(transactional(1, 0), &[(0, "a", "1")]);
    let attempt = |verified| match log.append_now(&late, AppendOrigin::Client(verified), 0, Wait::Allowed) {
        Err(AppendError::Producer(error)) => error,
        other => panic!("{other:?}"),
    };
    let ProducerError::Unverified { since } = attempt(TxnVerification::Unverified) else {
        panic!("it needs no verification")
    };
    append(&log, &marker(1, 0, TransactionResult::Abort));
    assert_eq!(
        attempt(TxnVerification::Verified { since, bumps_epochs: false }),
        ProducerError::TransactionEnded
    );
    // Under transaction version 2 the marker was the previous transaction's, so the batch only needs
    // verifying again.
    assert_eq!(
        attempt(TxnVerification::Verified { since, bumps_epochs: true }),
        ProducerError::Unverified { since: Offset(1) }
    );
}

#[test]
fn a_batch_cannot_overtake_a_first_one_whose_verification_failed() {
    let log = open(&SimDisk::new(), &small());
    put(&log, &[(0, "a", "1")]);
    let attempt = |sequence, verified| {
        log.append_now(
            &batch(transactional(1, sequence), &[(0, "a", "1")]),
            AppendOrigin::Client(verified),
            0,
            Wait::Allowed,
        )
    };
    let verified = TxnVerification::Verified { since: Offset(1), bumps_epochs: false };
    assert!(
        attempt(0, TxnVerification::Unverified).is_err() && attempt(1, TxnVerification::Unverified).is_err()
    );
    assert!(matches!(
        attempt(1, verified),
        Err(AppendError::Producer(ProducerError::OutOfOrderSequence { sent: 1, expected: 0 }))
    ));
    assert!(attempt(0, verified).is_ok());
}

#[test]
fn a_late_duplicate_of_an_epoch_bumping_marker_does_not_end_the_next_transaction() {
    let log = open(&SimDisk::new(), &small());
    let write = |epoch| {
        append(
            &log,
            &batch(BatchHeader::transactional(ProducerIdAndEpoch::new(1, epoch), 0), &[(0, "k", "v")]),
        )
    };
    let commit = || {
        log.append_now(
            &marker(1, 1, TransactionResult::Commit),
            AppendOrigin::EpochBumpingMarker,
            0,
            Wait::Allowed,
        )
    };
    write(0);
    commit().and_then(|_| commit()).unwrap();
    let next = write(1);
    assert!(matches!(commit(), Err(AppendError::Producer(ProducerError::InvalidProducerEpoch { .. }))));
    assert_eq!(log.offsets().unwrap().last_stable_offset, Offset(next));
}
