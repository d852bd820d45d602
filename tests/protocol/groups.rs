//! Tests what differs between the versions of the group requests. The group coordinator's state machines have
//! their own tests.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::*;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;

use super::*;

pub const GROUP: &str = "a \"group\"\n";

fn with_coordinator() -> (Broker, Connection) {
    let (broker, mut connection) = with_topic(&[]);
    connection.find_coordinator(0);
    (broker, connection)
}

fn join() -> JoinGroupRequest {
    let request = JoinGroupRequest::default()
        .with_group_id(text(GROUP))
        .with_session_timeout_ms(6000)
        .with_rebalance_timeout_ms(6000);
    request
        .with_protocol_type(text("any"))
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("RoundRobinAssigner"))])
}

pub fn commit(offsets: &[(i32, i64, &str)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|(index, offset, metadata)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(*index)
            .with_committed_offset(*offset)
            .with_committed_metadata(Some(text(metadata)))
    });
    let topic =
        OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(text(GROUP)).with_topics(vec![topic])
}

pub fn fetch_offsets(partitions: Vec<i32>) -> OffsetFetchRequest {
    let topic = OffsetFetchRequestTopic::default().with_name(text(TOPIC)).with_partition_indexes(partitions);
    OffsetFetchRequest::default().with_group_id(text(GROUP)).with_topics(Some(vec![topic]))
}

#[test]
fn a_member_id_is_required_from_v4_and_an_errors_protocol_is_null_from_v7() {
    let (_broker, mut connection) = with_coordinator();
    let responses = [3, 4, 7]
        .map(|version| connection.call(version, &join()))
        .map(|it| (it.error_code, it.protocol_name.map(|name| name.to_string())));
    assert_eq!(responses, [(0, Some("RoundRobinAssigner".into())), (79, Some(String::new())), (79, None)]);
    assert_eq!(
        [5999, 1_800_001].map(|ms| connection.call(5, &join().with_session_timeout_ms(ms)).error_code),
        [26; 2]
    );
}

#[test]
fn a_commit_is_checked_partition_by_partition() {
    let (_broker, mut connection) = with_coordinator();
    let codes = |response: OffsetCommitResponse| {
        response.topics[0].partitions.iter().map(|it| it.error_code).collect::<Vec<_>>()
    };
    let from_a_member = commit(&[(0, 1, "")]).with_generation_id_or_member_epoch(1);
    assert_eq!([8, 9].map(|version| codes(connection.call(version, &from_a_member))), [[22], [69]]);
    assert_eq!(
        codes(connection.call(2, &commit(&[(9, 1, ""), (0, 5, "note"), (1, 1, &"x".repeat(4097))]))),
        [3, 0, 12]
    );

    let responses = connection.call(5, &fetch_offsets(vec![0, 1, 9])).topics.remove(0).partitions;
    let fields = responses.iter().map(|it| {
        (it.error_code, it.committed_offset, it.committed_leader_epoch, it.metadata.as_deref().unwrap())
    });
    assert_eq!(fields.collect::<Vec<_>>(), [(0, 5, -1, "note"), (0, -1, -1, ""), (0, -1, -1, "")]);
}

#[test]
fn an_unknown_group_is_dead_and_from_v6_an_error() {
    let (_broker, mut connection) = with_coordinator();
    let described = [5, 6].map(|version| {
        connection
            .call(version, &DescribeGroupsRequest::default().with_groups(vec![text(GROUP)]))
            .groups
            .remove(0)
    });
    assert_eq!(
        described.each_ref().map(|it| (it.error_code, it.group_state.as_str())),
        [(0, "Dead"), (69, "Dead")]
    );
}

#[test]
fn a_joining_heartbeat_must_be_whole() {
    let (_broker, mut connection) = with_coordinator();
    let whole = || {
        let request =
            ConsumerGroupHeartbeatRequest::default().with_group_id(text(GROUP)).with_member_id(text("me"));
        request
            .with_rebalance_timeout_ms(1000)
            .with_subscribed_topic_names(Some(vec![text(TOPIC)]))
            .with_topic_partitions(Some(Vec::new()))
    };
    let cases = [
        (whole().with_rebalance_timeout_ms(-1), 42),
        (whole().with_subscribed_topic_names(None), 42),
        (whole().with_topic_partitions(None), 42),
        (whole().with_member_id(text("")), 42),
        (whole().with_member_epoch(-2), 42),
        (whole().with_server_assignor(Some(text("sticky"))), 112),
        (whole().with_subscribed_topic_regex(Some(text("("))), 128),
    ];
    cases
        .iter()
        .for_each(|(request, code)| assert_eq!(connection.call(1, request).error_code, *code, "{request:?}"));

    assert_eq!(connection.set_config(32, GROUP, "consumer.heartbeat.interval.ms", "7000"), 0);
    let joined = connection.call(0, &whole().with_member_id(text("")));
    assert_eq!(
        (joined.heartbeat_interval_ms, joined.assignment.unwrap().topic_partitions[0].partitions.len()),
        (7000, 3)
    );
    let commit = commit(&[(0, 1, "")])
        .with_member_id(joined.member_id.unwrap())
        .with_generation_id_or_member_epoch(joined.member_epoch);
    assert_eq!(
        [8, 9].map(|version| connection.call(version, &commit).topics[0].partitions[0].error_code),
        [35, 0]
    );
}
