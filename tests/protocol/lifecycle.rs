//! Tests the work that the broker does in the background: retention, compaction and producer expiry.

use super::groups::{commit, fetch_offsets};
use super::*;

#[test]
fn retention_is_first_checked_one_interval_after_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let start_checking =
        |ms| start(&[("log.dirs", dir.path().to_str().unwrap()), ("log.retention.check.interval.ms", ms)]);
    let (broker, mut connection) = start_checking("3600000");
    connection.create_topic(topic(TOPIC, 1, &[]));
    connection.produce(0, at(&[1, 2])).unwrap();
    drop(broker);
    // A short run deletes nothing. That gives an operator time to correct a setting that would delete
    // everything.
    drop(start_checking("3600000"));
    assert_eq!(start_checking("3600000").1.list_offsets(EARLIEST).0, 0);

    let (_broker, mut connection) = start_checking("10");
    eventually(|| connection.list_offsets(EARLIEST).0 == 2);
    assert_eq!(connection.produce(0, at(&[now_ms()])), Ok(2));
}

#[test]
fn a_fetch_crosses_the_gaps_that_compaction_leaves_and_only_null_is_a_tombstone() {
    let (_broker, mut connection) = start(&[("log.cleaner.backoff.ms", "10")]);
    let config = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "1"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    connection.create_topic(topic(TOPIC, 1, &config));
    let records: [(&[u8], Option<&[u8]>); 6] = [
        (b"a", Some(b"1")),
        (b"b", Some(b"1")),
        (b"a", None),
        (b"b", Some(b"")),
        (b"c", Some(b"1")),
        (b"d", None),
    ];
    for (timestamp, (key, value)) in (0..).step_by(10).zip(records) {
        connection.produce(0, batch(0, NO_PRODUCER, &[(timestamp, Some(key), value)])).unwrap();
    }
    eventually(|| spans_of(&connection.fetch(&fetch_request(&[(0, 0)]))[0]) == [(3, 4), (4, 5)]);
}

#[test]
fn a_topics_codec_is_what_is_stored() {
    let (_broker, mut connection) = with_topic(&[("compression.type", "zstd")]);
    connection.produce(0, at(&[7; 100])).unwrap();
    let stored = connection.fetch(&fetch_request(&[(0, 0)])).remove(0).records.unwrap();
    assert_eq!((stored[22] & 7, spans(&stored), connection.list_offsets(7)), (4, vec![(0, 100)], (0, 7)));
}

#[test]
fn a_silent_producer_is_forgotten() {
    let (_broker, mut connection) =
        start(&[("producer.id.expiration.ms", "1"), ("producer.id.expiration.check.interval.ms", "10")]);
    connection.create_topic(topic(TOPIC, 1, &[]));
    connection.produce(0, batch(0, (1, 0, 0), &[record(now_ms())])).unwrap();
    connection.produce(0, batch(0, (2, 0, 0), &[record(now_ms() + 600_000)])).unwrap();
    eventually(|| connection.produce(0, batch(0, (1, 0, 50), &[record(1)])) == Ok(2));
    assert_eq!(
        connection.produce(0, batch(0, (2, 0, 50), &[record(1)])),
        Err(45),
        "a recent one is remembered"
    );
}

#[test]
fn the_offsets_topic_is_compacted_and_loads_to_the_same_offsets() {
    let dir = tempfile::tempdir().unwrap();
    let settings = [
        ("log.dirs", dir.path().to_str().unwrap()),
        ("offsets.topic.segment.bytes", "1048576"),
        ("log.cleaner.backoff.ms", "10"),
    ];
    let (broker, mut connection) = start(&settings);
    connection.create_topic(topic(TOPIC, 3, &[]));
    connection.find_coordinator(0);
    let metadata = "x".repeat(4000);
    connection.call(8, &commit(&[(0, 7, "")]));
    (0..30).for_each(|offset| _ = connection.call(8, &commit(&[(1, offset, &*metadata); 50])));
    eventually(|| {
        let topics =
            connection.call(4, &DescribeLogDirsRequest::default().with_topics(None)).results.remove(0).topics;
        topics.iter().find(|topic| topic.name.as_str() == "__consumer_offsets").unwrap().partitions[0]
            .partition_size
            < 1_100_000
    });
    drop(broker);
    let partitions = start(&settings).1.call(7, &fetch_offsets(vec![0, 1])).topics.remove(0).partitions;
    assert_eq!([partitions[0].committed_offset, partitions[1].committed_offset], [7, 29]);
}

#[test]
fn only_its_owner_can_read_the_metadata_that_holds_scram_keys() {
    use std::os::unix::fs::MetadataExt;

    let dir = tempfile::tempdir().unwrap();
    let _broker = start(&[("log.dirs", dir.path().to_str().unwrap())]);
    assert_eq!(dir.path().join("ottla-metadata.log").metadata().unwrap().mode() & 0o077, 0);
}
