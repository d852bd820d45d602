//! Delivery semantics: what a consumer loses or repeats after a failure, depending on when it commits, and
//! how a group rewinds.

use std::collections::HashMap;

use super::*;

/// A consumer processes 100 records in lots of 20, and fails halfway through its third lot. The broker
/// crashes too, and then another consumer takes over. Returns how often each record was processed.
fn process_through_a_failure(commits_first: bool) -> Vec<usize> {
    let mut server = Server::start(&[]);
    let mut processed = vec![0; 100];
    server.produce(0..100);
    let worker = server.member("group", &[]);
    for handled in [20, 20, 10] {
        let lot = take(&worker, 20);
        if commits_first {
            commit(&worker);
        }
        lot[..handled].iter().for_each(|message| processed[number(message) as usize] += 1);
        if !commits_first && handled == lot.len() {
            commit(&worker);
        }
    }
    drop(worker);
    server.restart(Signal::KILL);

    // Add one more record to each partition, so that the successor can tell when it has read the whole
    // partition.
    server.produce(100..104);
    let successor = server.member("group", &[]);
    let mut ended = 0;
    while ended < PARTITIONS {
        match processed.get_mut(number(&take(&successor, 1)[0]) as usize) {
            Some(count) => *count += 1,
            None => ended += 1,
        }
    }
    processed
}

/// Returns how many records were processed zero times, once and twice.
fn count_by_times_processed(processed: &[usize]) -> [usize; 3] {
    [0, 1, 2].map(|times| processed.iter().filter(|count| **count == times).count())
}

#[test]
fn commit_then_process_loses_but_never_repeats() {
    assert_eq!(count_by_times_processed(&process_through_a_failure(true)), [10, 90, 0]);
}

#[test]
fn process_then_commit_repeats_but_never_loses() {
    assert_eq!(count_by_times_processed(&process_through_a_failure(false)), [0, 90, 10]);
}

#[test]
fn a_consumer_that_stores_its_own_offsets_gets_each_record_once() {
    let mut server = Server::start(&[]);
    server.produce(0..100);
    let mut results = Vec::new();
    let mut offsets = HashMap::new();
    for kept in [30, 30, 40] {
        let reader = server.reader(|partition| Offset::Offset(offsets.get(&partition).copied().unwrap_or(0)));
        // Only the first `kept` records are stored with their offsets. The rest are lost, as if the consumer
        // had crashed.
        for message in take(&reader, 40).into_iter().take(kept) {
            offsets.insert(message.partition(), message.offset() + 1);
            results.push(message);
        }
        server.restart(Signal::KILL);
    }
    assert_eq!(sorted_numbers(&results), (0..100).collect::<Vec<_>>());
}

#[test]
fn a_group_rewinds_by_offset_and_by_time() {
    const START_MS: i64 = 1_700_000_000_000;
    let mut server = Server::start(&["log.roll.ms=20000"]);
    let producer = server.producer(&[("batch.num.messages", "7"), ("compression.type", "lz4")]);
    for number in 0..100 {
        producer
            .send(
                BaseRecord::<(), _>::to(TOPIC)
                    .partition(0)
                    .timestamp(START_MS + 1000 * number)
                    .payload(&number.to_string()),
            )
            .unwrap();
    }
    acknowledged(&producer);
    let consumer = server.member("group", &[]);
    take(&consumer, 100);
    commit(&consumer);
    server.restart(Signal::KILL);

    consumer.seek(TOPIC, 0, Offset::Offset(17), TIMEOUT).unwrap();
    assert_eq!(take(&consumer, 83).iter().map(number).collect::<Vec<_>>(), (17..100).collect::<Vec<_>>());

    let found = retry(|| consumer.offsets_for_timestamp(START_MS + 59_500, TIMEOUT).ok());
    let mut rewound = TopicPartitionList::new();
    rewound.add_partition_offset(TOPIC, 0, found.find_partition(TOPIC, 0).unwrap().offset()).unwrap();
    retry(|| consumer.commit(&rewound, CommitMode::Sync).ok());
    // librdkafka cannot close while a list still refers to its partitions.
    drop((found, rewound, consumer));
    server.restart(Signal::KILL);
    assert_eq!(
        take(&server.member("group", &[]), 40).iter().map(number).collect::<Vec<_>>(),
        (60..100).collect::<Vec<_>>()
    );
}
