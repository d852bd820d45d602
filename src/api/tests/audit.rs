//! Tests that requests leave their audit lines, and that a replication factor which cannot be met is
//! explained.

use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};

use super::*;
use crate::platform::CapturedLog;
use crate::protocol::ErrorCode;
use crate::security::AuthorizationPolicy;

/// The given fields of each audit line since the last call, joined by spaces.
fn audited(log: &CapturedLog, fields: &[&str]) -> Vec<String> {
    let lines = log.take().into_iter().filter(|line| line["message"] == "audit");
    lines
        .map(|line| fields.iter().map(|field| line[*field].as_str().unwrap()).collect::<Vec<_>>().join(" "))
        .collect()
}

fn create_topic(name: &str, replication_factor: i16) -> CreateTopicsRequest {
    let topic = CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(1)
        .with_replication_factor(replication_factor);
    CreateTopicsRequest::default().with_topics(vec![topic])
}

fn ask_for_topic(name: &str) -> MetadataRequest {
    MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text(name)))]))
}

#[test]
fn each_change_of_a_topic_has_one_line_and_a_validation_has_none() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let log = CapturedLog::start();
    broker.call(7, create_topic("orders", 1).with_validate_only(true));
    broker.call(7, create_topic("orders", 1));
    broker.call(7, create_topic("orders", 1));
    broker.call(7, create_topic("wide", 3));
    broker.call(5, DeleteTopicsRequest::default().with_topic_names(vec![text("orders")]));
    broker.call(4, ask_for_topic("implied"));
    assert_eq!(
        audited(&log, &["action", "outcome", "principal", "address", "client_id", "object"]),
        [
            "CreateTopic ok User:ANONYMOUS 127.0.0.1 test Topic:orders",
            "CreateTopic failed User:ANONYMOUS 127.0.0.1 test Topic:wide",
            "DeleteTopic ok User:ANONYMOUS 127.0.0.1 test Topic:orders",
            "CreateTopic ok User:ANONYMOUS 127.0.0.1 auto-create:test Topic:implied",
        ]
    );
}

#[test]
fn a_change_of_settings_shows_values_but_no_secret() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let log = CapturedLog::start();
    for (name, value) in [("retention.ms", "1000"), ("ssl.key.password", "hunter2")] {
        let change = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(text(TOPIC))
            .with_configs(vec![change]);
        broker.call(1, IncrementalAlterConfigsRequest::default().with_resources(vec![resource]));
    }
    assert_eq!(
        audited(&log, &["outcome", "detail"]),
        ["ok retention.ms=1000", "failed error=INVALID_CONFIG, ssl.key.password=[hidden]"]
    );
}

#[test]
fn deleting_records_has_a_line_only_if_it_deletes_some() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let produce = produce_request(-1, 0, BatchHeader::PLAIN).with_transactional_id(None);
    assert_eq!(broker.call(9, produce).responses[0].partition_responses[0].error_code, 0);
    let log = CapturedLog::start();
    let partition = DeleteRecordsPartition::default().with_offset(-1);
    let topic = DeleteRecordsTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]);
    broker.call(2, request.clone());
    broker.call(2, request);
    assert_eq!(
        audited(&log, &["action", "object", "detail"]),
        ["DeleteRecords Topic:topic partition 0 before offset 1"]
    );
}

#[test]
fn repeated_commits_by_a_non_member_are_counted_when_the_node_stops() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let log = CapturedLog::start();
    let commit = |offset| {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(text(GROUP)).with_topics(vec![topic]);
        broker.call(8, request).topics[0].partitions[0].error_code
    };
    // The coordinator may still be loading.
    while commit(1) == ErrorCode::CoordinatorLoadInProgress.code() {
        broker.runtime.block_on(tokio::task::yield_now());
    }
    assert_eq!(
        audited(&log, &["action", "object", "detail"]),
        ["SetOffsets Group:group partitions=1, topic-0=1"]
    );
    assert_eq!([2, 3, 4].map(commit), [0, 0, 0]);
    broker.runtime.block_on(broker.server.close());
    let mut lines = log.take();
    lines.retain(|line| line["message"] == "audit");
    assert_eq!(lines.iter().map(|line| line["count"].as_u64().unwrap()).sum::<u64>(), 3);
    assert_eq!(lines.last().unwrap()["detail"], "partitions=1, topic-0=4");
}

#[test]
fn a_denial_names_the_acl_that_is_missing() {
    let authorizer = ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer");
    let broker = SimBroker::start(SimDisk::new(), &[authorizer]);
    let log = CapturedLog::start();
    let principal =
        AuthorizationPolicy::new(&broker.server.config().broker).principal("ann", [10, 0, 0, 7].into());
    let advertised = Address { host: "localhost".into(), port: 9092 };
    let client =
        Arc::new(ClientConnection::new(([10, 0, 0, 7], 1).into(), "PLAINTEXT", advertised, principal));
    let request = frame(7, &create_topic("orders", 1));
    drop(broker.runtime.block_on(broker.apis.handle(&client, request)));
    assert_eq!(
        audited(&log, &["action", "outcome", "principal", "address", "object"]),
        ["Create denied User:ann 10.0.0.7 Topic:orders"]
    );
}

#[test]
fn a_replication_factor_that_cannot_be_met_is_explained_to_the_client_and_once_in_the_log() {
    let log = CapturedLog::start();
    // Only a node that others can join may ask for more replicas than it has brokers.
    let settings = [
        ("offsets.topic.replication.factor", "3"),
        ("listeners", "PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093"),
        ("controller.listener.names", "CONTROLLER"),
    ];
    let broker = SimBroker::start(SimDisk::new(), &settings);
    let response = broker.call(3, FindCoordinatorRequest::default().with_key(text(GROUP)));
    let why = response.error_message.unwrap().to_string();
    assert!(why.starts_with("offsets.topic.replication.factor asks for 3 replicas"), "{why}");
    assert!(why.contains("Start 2 more"), "{why}");
    assert_eq!(log.take_messages().iter().filter(|message| message.contains(&why)).count(), 1);
}
