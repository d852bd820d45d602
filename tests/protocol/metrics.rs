//! Tests what `/metrics` shows after known requests.

use kafka_protocol::messages::offset_commit_request::*;

use super::*;

const LAG: &str = r#"{group="group",topic="topic",partition="0"}"#;

pub fn metric(broker: &Broker, series: &str) -> Option<f64> {
    let page = http::get(broker.http_address(), "/metrics");
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// Returns the lag of the group `group` in partition 0, in records and in seconds.
pub fn lag(broker: &Broker) -> Option<(f64, f64)> {
    let read = |unit| metric(broker, &format!("ottla_consumer_lag_{unit}{LAG}"));
    read("records").zip(read("seconds"))
}

impl Connection {
    pub fn commit_offset(&mut self, group: &str, offset: i64) {
        self.find_coordinator(0);
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
        assert_eq!(self.call(8, &request).topics[0].partitions[0].error_code, 0);
    }
}

#[test]
fn lag_counts_from_the_oldest_unread_record_also_inside_a_batch() {
    let (broker, mut connection) = with_topic(&[]);
    let hours_ago = |hours: i64| now_ms() - hours * 3_600_000;
    connection.produce(0, at(&[hours_ago(5), hours_ago(4), hours_ago(3)])).unwrap();
    connection.produce(0, at(&[hours_ago(2)])).unwrap();
    assert_eq!(lag(&broker), None);
    let lags = [0, 1, 3, 4, 9].map(|offset| {
        connection.commit_offset("group", offset);
        lag(&broker).map(|(records, seconds)| (records as i64, seconds as i64 / 3600)).unwrap()
    });
    assert_eq!(lags, [(4, 5), (3, 4), (1, 2), (0, 0), (0, 0)]);
}

#[test]
fn traffic_offsets_and_each_partitions_error_are_counted() {
    let (broker, mut connection) = with_topic(&[]);
    let batch = at(&[1, 2]);
    connection.produce(1, batch.clone()).unwrap();
    connection.fetch(&fetch_request(&[(1, 0), (7, 0), (8, 0)]));
    assert_eq!(connection.produce(9, batch.clone()), Err(3));
    let size = batch.len() as f64;
    for (series, expected) in [
        (r#"ottla_topic_received_bytes_total{topic="topic"}"#, size),
        (r#"ottla_topic_received_records_total{topic="topic"}"#, 2.0),
        (r#"ottla_topic_sent_bytes_total{topic="topic"}"#, size),
        (r#"ottla_partition_high_watermark{topic="topic",partition="1"}"#, 2.0),
        (r#"ottla_partition_size_bytes{topic="topic",partition="1"}"#, size),
        (r#"ottla_request_errors_total{api="Fetch",error="UNKNOWN_TOPIC_OR_PARTITION"}"#, 2.0),
        (r#"ottla_request_errors_total{api="Produce",error="UNKNOWN_TOPIC_OR_PARTITION"}"#, 1.0),
        ("ottla_under_replicated_partitions", 0.0),
        ("ottla_quorum_answering_voters", 1.0),
    ] {
        assert_eq!(metric(&broker, series), Some(expected), "{series}");
    }
}

#[test]
fn any_group_name_is_one_label_and_series_go_with_their_group_or_topic() {
    let (broker, mut connection) = with_topic(&[]);
    let name = "a\\\"} 1\nb\\\\";
    let label = r#"{group="a\\\"} 1\nb\\\\"}"#;
    [name, "group"].iter().for_each(|group| connection.commit_offset(group, 0));
    assert_eq!(metric(&broker, &format!("ottla_group_members{label}")), Some(0.0));

    let page = || http::get(broker.http_address(), "/metrics");
    connection.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text(name)]));
    assert!(!page().contains("group=\"a") && page().contains(LAG));
    assert_eq!(connection.delete_topic(), 0);
    assert!(!page().contains("topic=\"topic\""));
}

#[test]
fn a_batch_that_is_too_large_to_open_lends_its_first_timestamp() {
    let (broker, mut connection) = with_topic(&[("max.message.bytes", "9000000")]);
    let large = vec![0; 5 << 20];
    let records = [(now_ms() - 7_200_000, None, Some(&large[..])), record(now_ms())];
    connection.produce(0, batch(0, NO_PRODUCER, &records)).unwrap();
    connection.commit_offset("group", 1);
    assert_eq!(lag(&broker).map(|(records, seconds)| (records, seconds as i64 / 3600)), Some((1.0, 2)));
}

#[test]
fn lag_goes_by_the_brokers_clock_where_the_topic_does() {
    let (broker, mut connection) = with_topic(&[("message.timestamp.type", "LogAppendTime")]);
    connection.produce(0, at(&[1, 2])).unwrap();
    connection.commit_offset("group", 1);
    assert_eq!(lag(&broker).map(|(records, seconds)| (records, seconds as i64 / 3600)), Some((1.0, 0)));
}
