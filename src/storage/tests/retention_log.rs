//! Tests of what retention says in the broker's log.

use super::*;
use crate::platform::CapturedLog;

/// A log with one record in each segment, at these timestamps.
fn log_with_segments(config: &TopicConfig, timestamps: &[i64]) -> Log {
    let log = open(&SimDisk::new(), config);
    for timestamp in timestamps {
        put(&log, &[(*timestamp, "key", "value")]);
        roll(&log);
    }
    log
}

#[test]
fn retention_says_what_it_deletes_and_why() {
    let config = TopicConfig { retention_ms: 100, ..small() };
    let log = log_with_segments(&config, &[10, 20, 500, 500, 500]);
    let segment_bytes = log.size_bytes() / 5;
    let captured = CapturedLog::start();

    log.enforce_retention(200).unwrap();
    log.enforce_retention(200).unwrap();
    let expected = format!(
        "retention deletes 2 segment(s) of topic-0 with offsets 0 to 1 and {} bytes, because their records \
         are older than retention.ms=100; the log start offset is 2",
        2 * segment_bytes
    );
    assert_eq!(captured.take_messages(), [expected]);

    log.delete_records_before(Offset(3)).unwrap();
    log.enforce_retention(200).unwrap();
    let message = captured.take_messages().concat();
    assert!(
        message.contains("offsets 2 to 2") && message.contains("below the log start offset"),
        "{message}"
    );

    log.reconfigure(Arc::new(TopicConfig { retention_bytes: 1, ..config }));
    log.enforce_retention(200).unwrap();
    let message = captured.take_messages().concat();
    assert!(message.contains("offsets 3 to 3") && message.contains("retention.bytes=1;"), "{message}");
}

#[test]
fn a_future_timestamp_that_holds_up_retention_is_reported_once() {
    let day_ms = 86_400_000;
    let log = log_with_segments(&TopicConfig { retention_ms: 100, ..small() }, &[10, 2 * day_ms, 20]);
    let captured = CapturedLog::start();
    (0..3).for_each(|_| log.enforce_retention(day_ms).unwrap());
    let mut warnings = captured.take_messages();
    warnings.retain(|message| message.contains("in the future"));
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].contains("of topic-0 from offset 1 on"), "{warnings:?}");
    assert!(warnings[0].contains("before offset 2"), "{warnings:?}");
}

#[test]
fn a_clock_that_is_slightly_ahead_is_not_reported() {
    let log = log_with_segments(&TopicConfig { retention_ms: 100, ..small() }, &[3000]);
    let captured = CapturedLog::start();
    log.enforce_retention(1000).unwrap();
    assert!(captured.take().is_empty());
}
