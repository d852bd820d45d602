//! Tests the resource limits. A small request must not claim unbounded memory or hold a connection for ever,
//! and a refusal names the setting that caused it.

use std::io::Write;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

use super::groups::{GROUP, commit, fetch_offsets};
use super::*;

#[test]
fn the_settings_in_one_response_are_bounded() {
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
fn the_bad_records_in_one_response_are_bounded() {
    let (_broker, mut connection) = with_topic(&[]);
    let responses = connection
        .call(9, &produce_request(1, vec![(0, at(&[i64::MAX; 600])); 3]))
        .responses
        .remove(0)
        .partition_responses;
    assert_eq!(
        responses.iter().map(|it| (it.error_code, it.record_errors.len())).collect::<Vec<_>>(),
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
    connection.create_topic(topic(TOPIC, 40, &[]));
    connection.find_coordinator(0);
    let id = "g".repeat(32_000);
    let mut commit_each = |partitions: std::ops::Range<i32>| {
        let request =
            commit(&partitions.map(|index| (index, 1, "")).collect::<Vec<_>>()).with_group_id(text(&id));
        connection.call(8, &request).topics[0].partitions[0].error_code
    };
    assert_eq!([0..40, 0..10, 10..20, 20..30, 30..40].map(&mut commit_each), [28, 0, 0, 0, 0]);
    // Deleting the group must succeed although its tombstones do not fit in one batch.
    assert_eq!(
        connection.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text(&id)])).results[0]
            .error_code,
        0
    );
}

#[test]
fn a_client_that_leaves_behind_a_waiting_fetch_frees_its_place() {
    let (broker, mut first) = start(&[("max.connections", "1"), ("connections.max.idle.ms", "3000")]);
    first.create_topic(topic(TOPIC, 1, &[]));
    let fetch = frame(12, 0, &fetch_request(&[(0, 0)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    first.stream.write_all(&[fetch, frame(0, 1, &ApiVersionsRequest::default())].concat()).unwrap();
    drop(first);
    assert!(!Connection::open(broker.address()).unwrap().is_served());
    eventually(|| Connection::open(broker.address()).unwrap().is_served());
}

#[test]
fn settings_that_would_conflict_or_outgrow_the_wire_are_refused() {
    let (_broker, mut connection) = with_topic(&[]);
    assert_eq!(connection.set_config(4, "1", "log.cleaner.max.compaction.lag.ms", "5"), 0);
    assert_eq!(connection.set_config(4, "", "log.cleaner.min.compaction.lag.ms", "10"), 42);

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

/// Reads from `/metrics` how many refusals the setting `limit` has caused.
fn refusals(broker: &Broker, limit: &str) -> u64 {
    let page = http::get(broker.http_address(), "/metrics");
    let series = format!("ottla_limit_refusals_total{{limit=\"{limit}\"}} ");
    page.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).unwrap_or(0)
}

#[test]
fn an_address_gets_its_own_number_of_connections() {
    let (broker, mut first) =
        start(&[("max.connections.per.ip", "1"), ("max.connections.per.ip.overrides", "127.0.0.1:2")]);
    let [mut second, mut third] = [(); 2].map(|()| Connection::open(broker.address()).unwrap());
    assert_eq!([first.is_served(), second.is_served(), third.is_served()], [true, true, false]);
    assert_eq!(refusals(&broker, "max.connections.per.ip"), 1);
}

#[test]
fn partitions_are_limited_apart_from_the_internal_ones() {
    let (_broker, mut connection) = start(&[("max.partitions", "3")]);
    connection.find_coordinator(0);
    assert_eq!(connection.create_topic(topic(TOPIC, 2, &[])).error_code, 0);
    let refusal = connection.create_topic(topic("more", 2, &[]));
    assert!(refusal.error_code == 44 && refusal.error_message.unwrap().contains("max.partitions"));
    let grow = create_partitions_request::CreatePartitionsTopic::default()
        .with_name(text(TOPIC))
        .with_assignments(None);
    let codes = [4, 3].map(|count| {
        connection
            .call(3, &CreatePartitionsRequest::default().with_topics(vec![grow.clone().with_count(count)]))
            .results[0]
            .error_code
    });
    assert_eq!(codes, [44, 0]);
}

#[test]
fn groups_and_members_are_limited_across_coordinators_and_a_deletion_makes_room() {
    let (broker, mut connection) =
        start(&[("offsets.topic.num.partitions", "5"), ("max.groups", "2"), ("max.group.members", "1")]);
    connection.create_topic(topic(TOPIC, 1, &[]));
    connection.find_coordinator(0);
    let commit_as = |connection: &mut Connection, id| {
        connection.call(8, &commit(&[(0, 1, "")]).with_group_id(text(id))).topics[0].partitions[0].error_code
    };
    assert_eq!(["a", "b", "c", "a"].map(|id| commit_as(&mut connection, id)), [0, 0, 44, 0]);
    connection.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![text("b")]));
    assert_eq!(commit_as(&mut connection, "c"), 0);
    let mut beat = |id, member_epoch| {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(id))
            .with_member_id(text("one"))
            .with_member_epoch(member_epoch);
        let request = request
            .with_rebalance_timeout_ms(1)
            .with_subscribed_topic_names(Some(Vec::new()))
            .with_topic_partitions(Some(Vec::new()));
        connection.call(1, &request).error_code
    };
    assert_eq!([beat("d", 0), beat("a", 0), beat("c", 0), beat("a", -1), beat("c", 0)], [81, 0, 81, 0, 0]);
    assert_eq!(["max.groups", "max.group.members"].map(|limit| refusals(&broker, limit)), [2, 1]);
}

#[test]
fn new_producers_are_limited_and_known_ones_go_on() {
    let (broker, mut connection) = start(&[("max.producer.ids", "2"), ("max.transactional.ids", "1")]);
    connection.create_topic(topic(TOPIC, 2, &[]));
    let mut write =
        |partition, id, sequence| connection.produce(partition, batch(0, (id, 0, sequence), &[record(0)]));
    assert_eq!(
        [write(0, 1, 0), write(1, 1, 0), write(0, 2, 0), write(0, 1, 1)],
        [Ok(0), Ok(0), Err(44), Ok(1)]
    );
    connection.find_coordinator(1);
    let init = |id| {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id)))
            .with_transaction_timeout_ms(1000)
    };
    assert_eq!(["a", "b", "a"].map(|id| connection.call(4, &init(id)).error_code), [0, 44, 0]);
    assert_eq!(["max.producer.ids", "max.transactional.ids"].map(|limit| refusals(&broker, limit)), [1, 1]);
}

#[test]
fn what_clients_store_is_limited_in_bytes() {
    let limits =
        ["max.group.member.bytes", "max.group.offset.bytes", "max.transaction.bytes", "max.metadata.bytes"];
    let (broker, mut connection) = start(&limits.map(|limit| (limit, "3000")));
    connection.create_topic(topic(TOPIC, 1, &[]));
    [0, 1].into_iter().for_each(|key_type| connection.find_coordinator(key_type));
    let short = "1".to_owned();
    let long = "1".repeat(4000);
    let codes = [&long, &short].map(|value| {
        let protocol = join_group_request::JoinGroupRequestProtocol::default().with_name(text("any"));
        let join = JoinGroupRequest::default()
            .with_group_id(text("joined"))
            .with_session_timeout_ms(6000)
            .with_protocol_type(text("any"))
            .with_protocols(vec![protocol.with_metadata(value.clone().into())]);
        let init = InitProducerIdRequest::default().with_transactional_id(Some(text(value)));
        let replicas = (0..value.len()).map(|index| format!("{index}:1")).collect::<Vec<_>>();
        [
            connection.call(1, &join).error_code,
            connection.call(8, &commit(&[(0, 1, value)])).topics[0].partitions[0].error_code,
            connection.call(4, &init.with_transaction_timeout_ms(1000)).error_code,
            connection.set_config(2, TOPIC, "leader.replication.throttled.replicas", &replicas.join(",")),
        ]
    });
    assert!(codes[0].iter().all(|code| *code != 0) && codes[1] == [0; 4], "{codes:?}");
    assert!(limits[..3].iter().all(|limit| refusals(&broker, limit) == 1));
}

#[test]
fn a_stalled_frame_gives_way_and_one_larger_than_the_budget_gets_through() {
    let (broker, mut connection) =
        start(&[("queued.max.request.bytes", "65536"), ("message.max.bytes", "9000000")]);
    connection.create_topic(topic(TOPIC, 1, &[]));
    for len in [500_000, 6_000_000] {
        let records = batch(0, NO_PRODUCER, &[(0, None, Some(&vec![7; len]))]);
        let mut stalled = Connection::open(broker.address()).unwrap();
        let before = refusals(&broker, "queued.max.request.bytes");
        stalled
            .stream
            .write_all(&frame(9, 0, &produce_request(1, vec![(0, records.clone())]))[..50_000])
            .unwrap();
        eventually(|| {
            connection.produce(0, records.clone()).is_ok()
                && refusals(&broker, "queued.max.request.bytes") > before
        });
        assert!(stalled.next_frame().is_none());
    }
}

#[test]
fn records_are_refused_below_the_reserve_and_commits_are_not() {
    let (broker, mut connection) = start(&[("log.disk.reserve.bytes", &i64::MAX.to_string())]);
    connection.create_topic(topic(TOPIC, 1, &[]));
    connection.find_coordinator(0);
    assert_eq!(connection.produce(0, at(&[1])), Err(56));
    assert_eq!(connection.call(8, &commit(&[(0, 0, "")])).topics[0].partitions[0].error_code, 0);
    assert_eq!(refusals(&broker, "log.disk.reserve.bytes"), 1);
}

#[test]
fn stalled_http_connections_keep_no_health_check_out() {
    let (broker, _) = start(&[]);
    let mut stalled: Vec<_> = (0..40).map(|_| Connection::open(broker.http_address()).unwrap()).collect();
    assert!(http::get(broker.http_address(), "/healthz").ends_with("ok\n"));
    assert!(stalled[0].next_frame().is_none());
}
