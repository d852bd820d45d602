//! Tests Fetch: size limits, long polling, fetch sessions (KIP-227), topic ids and leader epochs.

use std::io::Write;

use super::*;

/// Starts a broker whose topic has two batches of three records in partition 0, and one each in partitions 1
/// and 2.
fn filled() -> (Broker, Connection) {
    let (broker, mut connection) = with_topic(&[]);
    for partition in [0, 0, 1, 2] {
        connection.produce(partition, at(&[1, 2, 3])).unwrap();
    }
    (broker, connection)
}

#[test]
fn every_partition_is_listed_with_empty_records_and_no_false_zero() {
    let (_broker, mut connection) = filled();
    let responses =
        connection.fetch(&fetch_request(&[(0, 6), (1, 4), (2, -1), (7, 0)]).with_isolation_level(1));
    let fields = responses
        .iter()
        .map(|it| (it.error_code, it.high_watermark, it.last_stable_offset, it.preferred_read_replica.0));
    assert_eq!(
        fields.collect::<Vec<_>>(),
        [(0, 6, 6, -1), (1, -1, -1, -1), (1, -1, -1, -1), (3, -1, -1, -1)]
    );
    assert!(responses.iter().all(|response| spans_of(response).is_empty()));
}

#[test]
fn an_offset_inside_a_batch_gets_that_whole_batch() {
    assert_eq!(spans_of(&filled().1.fetch(&fetch_request(&[(0, 4)]))[0]), [(3, 6)]);
}

#[test]
fn only_the_first_partition_with_records_may_exceed_the_limits() {
    let (_broker, mut connection) = filled();
    let responses = connection.fetch(&fetch_request(&[(0, 6), (2, 0), (1, 0)]).with_max_bytes(1));
    let fields = responses.iter().map(|it| (it.partition_index, it.error_code, spans_of(it)));
    assert_eq!(fields.collect::<Vec<_>>(), [(0, 0, vec![]), (2, 0, vec![(0, 3)]), (1, 0, vec![])]);
}

#[test]
fn each_partitions_limit_and_the_brokers_own_cap_the_response() {
    let (_broker, mut connection) = start(&[("fetch.max.bytes", "1024")]);
    connection.create_topic(topic(TOPIC, 2, &[]));
    (0..40).for_each(|n| _ = connection.produce(n % 2, at(&[1])).unwrap());
    let mut request = fetch_request(&[(0, 0), (1, 0)]);
    request.topics[0].partitions[0].partition_max_bytes = 200;
    assert_eq!(
        connection.fetch(&request).iter().map(|it| it.records.as_ref().unwrap().len()).collect::<Vec<_>>(),
        [200, 824]
    );
}

#[test]
fn a_session_reports_a_new_high_watermark_even_without_records() {
    let (_broker, mut connection) = with_topic(&[]);
    let id = connection.call(12, &fetch_request(&[(0, 0), (1, 0), (2, 0)]).with_session_epoch(0)).session_id;
    [0, 2].into_iter().for_each(|partition| _ = connection.produce(partition, at(&[1])).unwrap());
    let responses =
        connection.fetch(&fetch_request(&[]).with_session_id(id).with_session_epoch(1).with_max_bytes(1));
    assert_eq!(
        responses
            .iter()
            .map(|it| (it.partition_index, it.high_watermark, spans_of(it).len()))
            .collect::<Vec<_>>(),
        [(0, 1, 1), (2, 1, 0)]
    );
}

#[test]
fn large_batches_arrive_intact_from_several_files_in_one_response() {
    let (_broker, mut connection) = with_topic(&[]);
    let sent = [1u8, 2, 3].map(|byte| batch(0, NO_PRODUCER, &[(1, None, Some(&vec![byte; 900_000]))]));
    (0..).zip(&sent).for_each(|(partition, batch)| _ = connection.produce(partition, batch.clone()).unwrap());
    let responses = connection.fetch(&fetch_request(&[(0, 0), (1, 0), (2, 0)]));
    assert!(
        responses
            .iter()
            .map(|response| response.records.as_deref().unwrap())
            .eq(sent.iter().map(|batch| &batch[..]))
    );
}

#[test]
fn a_waiting_fetch_is_woken_once_its_partitions_have_enough_between_them() {
    ["auto", "buffered"].into_iter().for_each(wait_and_wake);
}

fn wait_and_wake(durability: &str) {
    let (broker, mut producer) = with_topic(&[("durability", durability)]);
    let mut consumer = Connection::open(broker.address()).unwrap();
    let waiting =
        |offsets| fetch_request(offsets).with_max_wait_ms(i32::MAX).with_min_bytes(at(&[1]).len() as i32 + 1);
    consumer.stream.write_all(&frame(12, 0, &waiting(&[(0, 0), (1, 0)]))).unwrap();
    [0, 2, 1].into_iter().for_each(|partition| _ = producer.produce(partition, at(&[1])).unwrap());
    assert_eq!(
        consumer.receive::<FetchRequest>(12).1.responses[0]
            .partitions
            .iter()
            .map(spans_of)
            .collect::<Vec<_>>(),
        [[(0, 1)]; 2]
    );

    // A fetch returns at once if a partition has an error, if it names no partition, or if it has reached its
    // `max_bytes`.
    assert_eq!(consumer.fetch(&waiting(&[(0, 1), (1, 9)]))[1].error_code, 1);
    assert!(consumer.fetch(&waiting(&[])).is_empty());
    assert_eq!(spans_of(&consumer.fetch(&waiting(&[(0, 0)]).with_max_bytes(10))[0]), [(0, 1)]);

    // Pipeline the fetch behind ApiVersions. Once that response arrives, the broker has moved on to the
    // fetch.
    consumer
        .stream
        .write_all(&[frame(0, 0, &ApiVersionsRequest::default()), frame(12, 0, &waiting(&[(0, 1)]))].concat())
        .unwrap();
    consumer.receive::<ApiVersionsRequest>(0);
    producer.delete_topic();
    let code = consumer.receive::<FetchRequest>(12).1.responses[0].partitions[0].error_code;
    assert!([3, 6].contains(&code), "the Java consumer does not survive error {code}");
}

#[test]
fn a_session_sends_only_changes_and_takes_busy_partitions_in_turn() {
    let (_broker, mut connection) = filled();
    let id = connection
        .call(12, &fetch_request(&[(0, 0), (1, 0), (2, 0)]).with_session_epoch(0).with_max_bytes(1))
        .session_id;
    let next = |epoch, offsets| {
        fetch_request(offsets).with_session_id(id).with_session_epoch(epoch).with_max_bytes(1)
    };
    let mut served =
        |request| connection.fetch(&request).iter().map(|it| it.partition_index).collect::<Vec<_>>();
    assert_eq!([1, 2, 3].map(|epoch| served(next(epoch, &[]))), [[1], [2], [0]]);
    assert_eq!(served(next(4, &[(0, 6), (1, 3), (2, 3)])), [0; 0]);

    assert_eq!(connection.call(12, &next(4, &[])).error_code, 71);
    assert_eq!(connection.call(13, &next(5, &[])).error_code, 106);
    assert_eq!(connection.call(12, &next(5, &[]).with_session_id(id ^ 1)).error_code, 70);
}

#[test]
fn a_session_that_does_not_fit_the_cache_is_declined() {
    let (_broker, mut connection) = start(&[("max.incremental.fetch.session.cache.bytes", "300")]);
    connection.create_topic(topic(TOPIC, 3, &[]));
    let mut open = |offsets| {
        let response = connection.call(12, &fetch_request(offsets).with_session_epoch(0));
        (response.session_id != 0, response.responses[0].partitions.len())
    };
    assert_eq!(
        [open(&[(0, 0), (1, 0), (2, 0)]), open(&[(0, 0), (1, 0)]), open(&[(0, 0)])],
        [(false, 3), (true, 2), (false, 1)]
    );
}

#[test]
fn a_recreated_topic_has_a_new_id_and_the_old_one_is_unknown() {
    let (_broker, mut connection) = start(&[]);
    let old = connection.create_topic(topic(TOPIC, 1, &[])).topic_id;
    connection.delete_topic();
    let new = connection.create_topic(topic(TOPIC, 1, &[])).topic_id;
    let codes = [old, new].map(|id| {
        let mut request = fetch_request(&[(0, 0)]);
        request.topics[0].topic_id = id;
        connection.call(16, &request).responses[0].partitions[0].error_code
    });
    assert_eq!(codes, [100, 0]);
}

#[test]
fn leader_epochs_are_checked_and_rise_with_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let settings = [("log.dirs", dir.path().to_str().unwrap())];
    let (broker, mut connection) = start(&settings);
    connection.create_topic(topic(TOPIC, 1, &[]));
    connection.produce(0, at(&[1, 2])).unwrap();
    broker.stop().unwrap();
    let (_broker, mut connection) = start(&settings);
    connection.produce(0, at(&[3])).unwrap();

    let mut fetch = |current, last_fetched| {
        let mut request = fetch_request(&[(0, 3)]);
        let partition = &mut request.topics[0].partitions[0];
        partition.current_leader_epoch = current;
        partition.last_fetched_epoch = last_fetched;
        let response = connection.fetch(&request).remove(0);
        (response.error_code, response.diverging_epoch.end_offset)
    };
    // The partition had no leader in epoch 1, as with Kafka.
    assert_eq!(
        [fetch(-1, -1), fetch(1, -1), fetch(2, 2), fetch(3, -1), fetch(2, 0)],
        [(0, -1), (74, -1), (0, -1), (75, -1), (0, 2)]
    );
    assert_eq!(
        [EARLIEST, LATEST, 3]
            .map(|at| connection.call(9, &list_offsets_request_at(at)).topics[0].partitions[0].leader_epoch),
        [0, 2, 2]
    );

    use offset_for_leader_epoch_request::*;
    let topic = OffsetForLeaderTopic::default()
        .with_topic(text(TOPIC))
        .with_partitions(vec![OffsetForLeaderPartition::default()]);
    assert_eq!(
        connection.call(2, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic])).topics[0]
            .partitions[0]
            .end_offset,
        2
    );
}
