//! A small request cannot ask for unbounded memory, nor hold a connection for ever.

use std::io::Write;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

use super::groups::{GROUP, commit, fetch_offsets};
use super::*;

#[test]
fn the_settings_in_one_answer_are_bounded() {
    let (_broker, mut connection) = start(&[("request.max.decoded.bytes", "65536")]);
    let broker = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("1"))
        .with_configuration_keys(None);
    let results =
        connection.call(4, &DescribeConfigsRequest::default().with_resources(vec![broker; 200])).results;
    assert_eq!((results[0].error_code, results[199].error_code), (0, 42));
    assert!(results.iter().map(|result| result.configs.len()).sum::<usize>() < 500);
}

#[test]
fn the_bad_records_in_one_answer_are_bounded() {
    let (_broker, mut connection) = with_topic(&[]);
    let answers = connection
        .call(9, &produce_request(1, vec![(0, at(&[i64::MAX; 600])); 3]))
        .responses
        .remove(0)
        .partition_responses;
    assert_eq!(
        answers.iter().map(|it| (it.error_code, it.record_errors.len())).collect::<Vec<_>>(),
        [(32, 600), (32, 400), (32, 0)]
    );
}

#[test]
fn what_is_asked_for_twice_is_answered_once() {
    let (_broker, mut connection) = with_topic(&[]);
    connection.find_coordinator(0);
    assert_eq!(connection.call(7, &fetch_offsets(vec![0; 9])).topics[0].partitions.len(), 1);
    assert_eq!(
        connection.call(5, &DescribeGroupsRequest::default().with_groups(vec![text(GROUP); 9])).groups.len(),
        1
    );
}

#[test]
fn a_group_with_a_huge_id_cannot_outgrow_a_segment() {
    let (_broker, mut connection) = start(&[("offsets.topic.segment.bytes", "1048576")]);
    connection.create(topic(TOPIC, 40, &[]));
    connection.find_coordinator(0);
    let id = "g".repeat(32_000);
    let mut commit_each = |partitions: std::ops::Range<i32>| {
        let request =
            commit(&partitions.map(|index| (index, 1, "")).collect::<Vec<_>>()).with_group_id(text(&id));
        connection.call(8, &request).topics[0].partitions[0].error_code
    };
    assert_eq!([0..40, 0..10, 10..20, 20..30, 30..40].map(&mut commit_each), [28, 0, 0, 0, 0]);
    // Its tombstones do not fit one batch.
    assert_eq!(
        connection.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text(&id)])).results[0]
            .error_code,
        0
    );
}

#[test]
fn a_client_that_leaves_behind_a_waiting_fetch_frees_its_place() {
    let (broker, mut first) = start(&[("max.connections", "1"), ("connections.max.idle.ms", "3000")]);
    first.create(topic(TOPIC, 1, &[]));
    let fetch = frame(12, 0, &fetch_request(&[(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    first.stream.write_all(&[fetch, frame(0, 1, &ApiVersionsRequest::default())].concat()).unwrap();
    drop(first);
    assert_eq!(Connection::open(broker.address()).unwrap().list(LATEST).0, 0);
}

#[test]
fn settings_that_would_conflict_or_outgrow_the_wire_are_refused() {
    let (_broker, mut connection) = with_topic(&[]);
    assert_eq!(connection.set(4, "1", "log.cleaner.max.compaction.lag.ms", "5"), 0);
    assert_eq!(connection.set(4, "", "log.cleaner.min.compaction.lag.ms", "10"), 42);

    use incremental_alter_configs_request::*;
    let codes = [1, 2].map(|broker| {
        let replicas: Vec<_> = (0..3000).map(|partition| format!("{partition}:{broker}")).collect();
        let config = AlterableConfig::default()
            .with_name(text("leader.replication.throttled.replicas"))
            .with_config_operation(2);
        let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(TOPIC));
        let resource = resource.with_configs(vec![config.with_value(Some(text(&replicas.join(","))))]);
        connection
            .call(1, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource]))
            .responses[0]
            .error_code
    });
    assert_eq!(codes, [0, 40]);
}
