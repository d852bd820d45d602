//! Tests Produce: batch validation, timestamps, and the sequence and epoch checks of idempotent producers.

use super::*;

/// Builds an idempotent producer's batch of `count` records.
fn idempotent_batch(producer: i64, epoch: i16, sequence: i32, count: usize) -> Vec<u8> {
    batch(0, (producer, epoch, sequence), &vec![record(now_ms()); count])
}

#[test]
fn a_partition_takes_exactly_one_sound_batch_and_the_others_proceed() {
    let (_broker, mut connection) = with_topic(&[("max.message.bytes", "200")]);
    let changed = |at_byte: usize, byte| {
        let mut bytes = at(&[1]);
        bytes[at_byte] = byte;
        bytes
    };
    let cases = [
        (Vec::new(), 87),
        ([at(&[1]), at(&[2])].concat(), 87),
        (changed(16, 1), 87),
        (changed(7, 5), 87),
        (batch(0x20, NO_PRODUCER, &[record(1)]), 87),
        (changed(70, b'!'), 2),
        (at(&[1; 20]), 10),
        (at(&[1, now_ms() + 7_200_000]), 32),
    ];
    for (offset, (bad, code)) in (0..).zip(cases) {
        let responses = connection
            .call(9, &produce_request(-1, vec![(1, bad), (0, at(&[-1]))]))
            .responses
            .remove(0)
            .partition_responses;
        assert_eq!(
            responses.iter().map(|it| (it.error_code, it.base_offset)).collect::<Vec<_>>(),
            [(code, -1), (0, offset)]
        );
    }
    let zstd = produce_request(-1, vec![(0, batch(4, NO_PRODUCER, &[record(1)]))]);
    assert_eq!(connection.call(6, &zstd).responses[0].partition_responses[0].error_code, 76);
}

#[test]
fn one_record_without_a_key_fails_its_whole_batch_on_a_compacted_topic() {
    let (_broker, mut connection) = with_topic(&[("cleanup.policy", "compact")]);
    let request = produce_request(-1, vec![(0, batch(0, NO_PRODUCER, &[record(1), (1, None, None)]))]);
    let response = connection.call(9, &request).responses.remove(0).partition_responses.remove(0);
    assert_eq!(
        (response.error_code, response.record_errors[0].batch_index, connection.list_offsets(LATEST).0),
        (87, 1, 0)
    );
}

#[test]
fn log_append_time_replaces_the_producers_timestamps() {
    let (_broker, mut connection) = with_topic(&[("message.timestamp.type", "LogAppendTime")]);
    let before = now_ms();
    let stamped = connection.call(9, &produce_request(-1, vec![(0, at(&[1, i64::MAX]))])).responses[0]
        .partition_responses[0]
        .log_append_time_ms;
    assert!((before..=now_ms()).contains(&stamped));
    assert_eq!((connection.list_offsets(2), connection.list_offsets(stamped + 1)), ((0, stamped), (-1, -1)));
    assert_eq!(connection.produce(0, batch(0x08, NO_PRODUCER, &[record(1)])), Err(32));
}

#[test]
fn a_retry_gets_its_original_offset_and_a_gap_or_an_old_epoch_is_refused() {
    let (_broker, mut connection) = with_topic(&[]);

    (0..6).for_each(|n| {
        assert_eq!(connection.produce(0, idempotent_batch(1, 1, 2 * n, 2)), Ok(2 * i64::from(n)))
    });
    let attempts = [
        idempotent_batch(1, 1, 2, 2),
        idempotent_batch(1, 1, 0, 2),
        idempotent_batch(1, 1, 13, 1),
        idempotent_batch(1, 0, 12, 1),
        idempotent_batch(1, 2, 12, 1),
        idempotent_batch(1, 2, 0, 1),
        idempotent_batch(2, 0, 99, 1),
    ];
    assert_eq!(
        attempts.map(|batch| connection.produce(0, batch)),
        [Ok(2), Err(45), Err(45), Err(47), Err(45), Ok(12), Ok(13)]
    );
}

#[test]
fn producer_state_dies_with_its_topic_and_every_plain_producer_gets_a_new_id() {
    let (_broker, mut connection) = with_topic(&[]);
    connection.produce(0, idempotent_batch(1, 5, 0, 3)).unwrap();
    assert_eq!((connection.delete_topic(), connection.create_topic(topic(TOPIC, 1, &[])).error_code), (0, 0));
    assert_eq!(
        connection.produce(0, idempotent_batch(1, 0, 3, 1)),
        Ok(0),
        "a producer goes on from any sequence"
    );

    let first = connection.call(4, &InitProducerIdRequest::default().with_transactional_id(None));
    let again = InitProducerIdRequest::default()
        .with_transactional_id(None)
        .with_producer_id(first.producer_id)
        .with_producer_epoch(0);
    let second = connection.call(4, &again);
    assert!(
        first.producer_id != second.producer_id && (first.producer_epoch, second.producer_epoch) == (0, 0)
    );
}

#[test]
fn batches_behind_a_refused_one_get_its_error_and_do_not_overtake_it() {
    let (_broker, mut connection) = start(&[("auto.create.topics.enable", "false")]);
    assert_eq!(connection.produce(0, idempotent_batch(1, 0, 0, 2)), Err(3));
    connection.create_topic(topic(TOPIC, 1, &[]));
    let attempts = [
        idempotent_batch(1, 0, 2, 2),
        idempotent_batch(1, 0, 4, 2),
        idempotent_batch(1, 0, 0, 2),
        idempotent_batch(1, 0, 2, 2),
        idempotent_batch(1, 0, 4, 2),
    ];
    assert_eq!(attempts.map(|batch| connection.produce(0, batch)), [Err(3), Err(3), Ok(0), Ok(2), Ok(4)]);
}

#[test]
fn no_batch_overtakes_a_first_one_that_was_too_large() {
    let (_broker, mut connection) = with_topic(&[("max.message.bytes", "200")]);
    let attempts = [
        idempotent_batch(1, 0, 0, 10),
        idempotent_batch(1, 0, 10, 1),
        idempotent_batch(1, 0, 11, 1),
        idempotent_batch(1, 0, 0, 5),
        idempotent_batch(1, 0, 5, 5),
        idempotent_batch(1, 0, 10, 1),
    ];
    assert_eq!(
        attempts.map(|batch| connection.produce(0, batch)),
        [Err(10), Err(45), Err(45), Ok(0), Ok(5), Ok(10)]
    );
}
