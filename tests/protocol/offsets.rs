//! Tests ListOffsets and DeleteRecords.

use kafka_protocol::messages::delete_records_request::*;

use super::*;

/// Sends DeleteRecords for partition 0. Returns the new log start offset, or the error code.
fn delete_before(connection: &mut Connection, offset: i64) -> Result<i64, i16> {
    let topic = DeleteRecordsTopic::default()
        .with_name(text(TOPIC))
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
    let response = &connection.call(2, &DeleteRecordsRequest::default().with_topics(vec![topic])).topics[0]
        .partitions[0];
    if response.error_code == 0 { Ok(response.low_watermark) } else { Err(response.error_code) }
}

#[test]
fn a_time_finds_the_first_record_in_offset_order_from_the_logs_start() {
    let (_broker, mut connection) = with_topic(&[]);
    [&[10, 50, 20][..], &[90, 30, 90], &[40]]
        .iter()
        .for_each(|timestamps| _ = connection.produce(0, at(timestamps)).unwrap());
    assert_eq!(
        [0, 20, 51, 91].map(|time| connection.list_offsets(time)),
        [(0, 10), (1, 50), (3, 90), (-1, -1)]
    );
    assert_eq!(
        [LATEST, EARLIEST, -3, -4, -5].map(|special| connection.list_offsets(special)),
        [(7, -1), (0, -1), (3, 90), (0, -1), (-1, -1)]
    );
    assert_eq!(delete_before(&mut connection, 2), Ok(2));
    assert_eq!([EARLIEST, 0, 21].map(|time| connection.list_offsets(time)), [(2, -1), (2, 20), (3, 90)]);
}

#[test]
fn a_special_timestamp_needs_its_version_and_a_partition_is_listed_once() {
    let (_broker, mut connection) = with_topic(&[]);
    let mut code = |version, request: ListOffsetsRequest| {
        connection.call(version, &request).topics[0].partitions[0].error_code
    };
    assert_eq!(
        [(6, -3), (7, -4), (8, -5), (10, -9)]
            .map(|(version, special)| code(version, list_offsets_request_at(special))),
        [35; 4]
    );
    let mut twice = list_offsets_request_at(LATEST);
    twice.topics[0].partitions.extend_from_within(..);
    assert_eq!(code(9, twice), 42);
}

#[test]
fn records_are_deleted_up_to_the_high_watermark_unless_the_topic_only_compacts() {
    let (_broker, mut connection) = with_topic(&[]);
    connection.produce(0, at(&[1, 2, 3])).unwrap();
    assert_eq!(
        [4, 2, 1, -1].map(|offset| delete_before(&mut connection, offset)),
        [Err(1), Ok(2), Ok(2), Ok(3)]
    );
    assert_eq!(
        (connection.fetch(&fetch_request(&[(0, 2)]))[0].error_code, connection.produce(0, at(&[4]))),
        (1, Ok(3))
    );
    assert_eq!(delete_before(&mut with_topic(&[("cleanup.policy", "compact")]).1, 0), Err(44));
}
