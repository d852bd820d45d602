//! Tests API version negotiation, framing, and the order of requests and responses on one connection.

use std::collections::HashMap;
use std::io::Write;

use super::*;

fn advertised(connection: &mut Connection) -> HashMap<ApiKey, (i16, i16)> {
    let apis = connection.call(
        3,
        &ApiVersionsRequest::default()
            .with_client_software_name(text("a"))
            .with_client_software_version(text("1")),
    );
    apis.api_keys
        .iter()
        .filter_map(|api| Some((ApiKey::try_from(api.api_key).ok()?, (api.min_version, api.max_version))))
        .collect()
}

#[test]
fn an_unknown_api_versions_version_gets_our_range_in_the_oldest_layout() {
    let (_broker, mut connection) = start(&[]);
    connection.stream.write_all(b"\0\0\0\x0e\0\x12\0\x63\0\0\0\x07\xff\xffjunk").unwrap();
    let (correlation_id, response) = connection.receive::<ApiVersionsRequest>(0);
    assert_eq!((correlation_id, response.error_code), (7, 35));
    assert_eq!(
        response
            .api_keys
            .iter()
            .map(|api| (api.api_key, api.min_version, api.max_version))
            .collect::<Vec<_>>(),
        [(18, 0, 5)]
    );
    // The connection stays open. The next request is flexible, with a null client id, and its response has no
    // tagged fields in the header.
    assert!(!advertised(&mut connection).is_empty());
}

#[test]
fn the_versions_that_clients_depend_on_are_advertised() {
    use ApiKey::*;

    let apis = advertised(&mut start(&[]).1);
    let oldest = [
        (Produce, 0),
        (Fetch, 4),
        (ListOffsets, 1),
        (Metadata, 0),
        (OffsetCommit, 2),
        (OffsetFetch, 1),
        (FindCoordinator, 0),
        (JoinGroup, 0),
        (SyncGroup, 0),
        (Heartbeat, 0),
        (LeaveGroup, 0),
        (InitProducerId, 0),
        (OffsetForLeaderEpoch, 2),
        (CreateTopics, 2),
        (DeleteTopics, 1),
        (DescribeConfigs, 1),
        (DescribeLogDirs, 1),
        (DescribeAcls, 1),
        (AddPartitionsToTxn, 0),
        (AddOffsetsToTxn, 0),
        (EndTxn, 0),
    ];
    oldest.iter().for_each(|(api, version)| assert_eq!(apis[api].0, *version, "{api:?}"));
    // Topic ids in Produce and Fetch need them in Metadata, and kafka-python 2.0 probes for DescribeAcls v2.
    let newest = [
        (Produce, 13),
        (Fetch, 13),
        (Metadata, 10),
        (InitProducerId, 4),
        (DescribeAcls, 2),
        (ConsumerGroupHeartbeat, 1),
    ];
    newest.iter().for_each(|(api, version)| assert!(apis[api].1 >= *version, "{api:?}"));
    assert!(!apis.contains_key(&GetTelemetrySubscriptions));
}

#[test]
fn metadata_v0_is_served_behind_a_probe_as_kafka_python_sends_it() {
    let (_broker, mut connection) = with_topic(&[]);
    let metadata = MetadataRequest::default().with_topics(Some(Vec::new()));
    connection
        .stream
        .write_all(&[frame(0, 1, &ApiVersionsRequest::default()), frame(0, 2, &metadata)].concat())
        .unwrap();
    assert_eq!(connection.receive::<ApiVersionsRequest>(0).0, 1);
    assert_eq!(connection.receive::<MetadataRequest>(0).1.topics.len(), 1);
}

#[test]
fn a_bad_frame_closes_its_connection_after_earlier_requests_are_answered() {
    let (broker, _) = with_topic(&[]);
    let mut produce_v2 = frame(3, 0, &produce_request(1, Vec::new()));
    produce_v2[7] = 2;
    let bad: [&[u8]; 7] = [
        &produce_v2,
        b"\0\0\0\x0a\x03\xe7\0\0\0\0\0\0\xff\xff",
        // Metadata that claims two billion topics.
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\0\xff\xff\x7f\xff\xff\xff",
        b"\0\0\0\x0b\0\x03\0\x01\0\0\0\0\xff\xff\0",
        b"\0\0\0\0",
        b"\x06\x40\0\x01",
        b"\xff\xff\xff\xff",
    ];
    for (offset, bytes) in (0..).zip(bad) {
        let mut connection = Connection::open(broker.address()).unwrap();
        connection
            .stream
            .write_all(&[&frame(9, 0, &produce_request(-1, vec![(0, at(&[1]))])), bytes].concat())
            .unwrap();
        assert_eq!(
            connection.receive::<ProduceRequest>(9).1.responses[0].partition_responses[0].base_offset,
            offset
        );
        assert_eq!(connection.next_frame(), None, "{bytes:?}");
    }
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let (_broker, mut connection) = with_topic(&[]);
    let produce = |id: i32| frame(9, id, &produce_request([-1, 1][id as usize % 2], vec![(0, at(&[1]))]));
    let waiting_fetch = frame(12, 300, &fetch_request(&[(0, 300)]).with_min_bytes(1).with_max_wait_ms(50));
    let frames: Vec<_> = (0..300).map(produce).chain([waiting_fetch, produce(301)]).collect();
    // Send the frames in pieces that split length prefixes and headers.
    frames.concat().chunks(1001).for_each(|chunk| connection.stream.write_all(chunk).unwrap());
    for id in 0..300 {
        let (correlation_id, response) = connection.receive::<ProduceRequest>(9);
        assert_eq!(
            (correlation_id, response.responses[0].partition_responses[0].base_offset),
            (id, id.into())
        );
    }
    let (correlation_id, response) = connection.receive::<FetchRequest>(12);
    assert_eq!((correlation_id, response.responses[0].partitions[0].high_watermark), (300, 300));
    assert_eq!(connection.receive::<ProduceRequest>(9).0, 301);
}

#[test]
fn acks_0_is_never_answered_and_closes_the_connection_on_failure() {
    let (_broker, mut connection) = with_topic(&[]);
    connection.stream.write_all(&frame(9, 0, &produce_request(0, vec![(0, at(&[1]))]))).unwrap();
    assert_eq!(connection.list_offsets(LATEST).0, 1);
    assert_eq!(
        connection.call(9, &produce_request(2, vec![(0, at(&[1]))])).responses[0].partition_responses[0]
            .error_code,
        21
    );
    connection.stream.write_all(&frame(9, 0, &produce_request(0, vec![(9, at(&[1]))]))).unwrap();
    assert_eq!(connection.next_frame(), None);
}

#[test]
fn a_stop_answers_the_requests_that_are_waiting() {
    let (broker, mut connection) = with_topic(&[]);
    let fetch = frame(12, 1, &fetch_request(&[(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    connection.stream.write_all(&[frame(0, 0, &ApiVersionsRequest::default()), fetch].concat()).unwrap();
    connection.receive::<ApiVersionsRequest>(0);
    broker.stop().unwrap();
    assert_eq!(connection.receive::<FetchRequest>(12).1.responses[0].partitions[0].error_code, 0);
    assert_eq!(connection.next_frame(), None);
}

#[test]
fn an_idle_connection_is_closed() {
    assert_eq!(start(&[("connections.max.idle.ms", "20")]).1.next_frame(), None);
}

#[test]
fn clients_are_sent_to_the_advertised_address_or_back_to_the_one_they_used() {
    let endpoint = |connection: &mut Connection| {
        let broker = connection.call(12, &MetadataRequest::default()).brokers.remove(0);
        format!("{}:{}", broker.host, broker.port)
    };
    let (broker, mut connection) = start(&[]);
    assert_eq!(endpoint(&mut connection), broker.address().to_string());
    assert_eq!(
        endpoint(&mut start(&[("advertised.listeners", "PLAINTEXT://kafka.example:19092")]).1),
        "kafka.example:19092"
    );

    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    assert_eq!(
        Connection::open((std::net::Ipv6Addr::LOCALHOST, broker.address().port()).into()).is_ok(),
        has_ipv6
    );
}
