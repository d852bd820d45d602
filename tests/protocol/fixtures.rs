//! Tests that a data directory which an earlier release wrote opens with all of its content.
//! `compat-tests/upgrade/README.md` describes the fixtures.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use serde_json::{Value, json};

use super::*;

fn list(value: &Value) -> &Vec<Value> {
    value.as_array().unwrap()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn format_1_opens_whole_and_stays_at_format_1() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    let expected: Value =
        serde_json::from_slice(&std::fs::read(fixture.join("expected.json")).unwrap()).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let data = scratch.path().join("data");
    assert!(
        Command::new("cp").arg("-R").args([fixture.join("data"), data.clone()]).status().unwrap().success()
    );
    list(&expected["empty_folders"])
        .iter()
        .for_each(|name| std::fs::create_dir(data.join(string(name))).unwrap());

    // The second start reads what the first has written.
    for _ in 0..2 {
        let settings = expected["settings"].as_object().unwrap().iter();
        let builder =
            settings.fold(Broker::builder(), |builder, (name, value)| builder.set(name, string(value)));
        let broker = builder.data_dir(&data).start().unwrap();
        let mut connection = Connection::open(broker.address()).unwrap();
        let contents = &expected["contents"];
        check_metadata(&mut connection, contents);
        check_access(&mut connection, contents);
        list(&contents["groups"]).iter().for_each(|group| check_group(&mut connection, group));
        list(&contents["transactions"]).iter().for_each(|it| check_transaction(&mut connection, it));
        list(&contents["partitions"]).iter().for_each(|it| check_partition(&broker, &mut connection, it));
        broker.stop().unwrap();
    }
    let identity = |root: &Path| std::fs::read_to_string(root.join("meta.properties")).unwrap();
    assert_eq!(identity(&data), identity(&fixture.join("data")));
}

/// Returns the settings that were set on this resource itself, without inherited values and defaults.
fn own_settings(connection: &mut Connection, kind: i8, name: &str) -> Value {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(None)]);
    let settings = connection.call(4, &request).results.remove(0).configs.into_iter();
    let own = settings.filter(|it| [1, 2, 3, 8].contains(&it.config_source));
    let own = own.filter(|it| kind != 2 || it.config_source == 1);
    json!(own.map(|it| (it.name.to_string(), it.value.unwrap().to_string())).collect::<BTreeMap<_, _>>())
}

fn check_metadata(connection: &mut Connection, contents: &Value) {
    let metadata = connection.call(12, &MetadataRequest::default().with_topics(None));
    assert_eq!(metadata.cluster_id.as_deref(), contents["cluster_id"].as_str());
    let topics: Vec<_> = metadata.topics.iter().filter(|topic| !topic.is_internal).collect();
    assert_eq!(topics.len(), list(&contents["topics"]).len());
    for (topic, expected) in topics.into_iter().zip(list(&contents["topics"])) {
        let name = topic.name.as_ref().unwrap().as_str();
        let id = base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, topic.topic_id.as_bytes());
        let settings = own_settings(connection, 2, name);
        assert_eq!(
            json!({"name": name, "id": id, "partitions": topic.partitions.len(), "settings": settings}),
            *expected
        );
    }
    assert_eq!(own_settings(connection, 4, "1"), contents["broker_settings"]);
}

fn check_access(connection: &mut Connection, contents: &Value) {
    let any = DescribeAclsRequest::default()
        .with_resource_type_filter(1)
        .with_pattern_type_filter(1)
        .with_operation(1)
        .with_permission_type(1)
        .with_resource_name_filter(None)
        .with_principal_filter(None)
        .with_host_filter(None);
    let resources = connection.call(3, &any).resources;
    let acls = resources.iter().flat_map(|resource| {
        resource
            .acls
            .iter()
            .map(|acl| [&resource.resource_name, &acl.principal, &acl.host].map(|it| it.as_str()))
    });
    let mut acls: Vec<_> = acls.collect();
    acls.sort_by_key(|[_, principal, _]| *principal);
    let expected =
        list(&contents["acls"]).iter().map(|acl| ["name", "principal", "host"].map(|key| string(&acl[key])));
    assert_eq!(acls, expected.collect::<Vec<_>>());

    let users = connection.call(0, &DescribeUserScramCredentialsRequest::default().with_users(None)).results;
    let users = users.iter().map(|it| (it.user.as_str(), it.credential_infos.len()));
    let expected = list(&contents["users"])
        .iter()
        .map(|it| (string(&it["name"]), it["iterations"].as_object().unwrap().len()));
    assert_eq!(users.collect::<Vec<_>>(), expected.collect::<Vec<_>>());

    let quotas = connection.call(1, &DescribeClientQuotasRequest::default()).entries.unwrap();
    let limits: Vec<_> =
        quotas.iter().map(|it| json!({it.values[0].key.as_str(): it.values[0].value})).collect();
    assert_eq!(limits.len(), list(&contents["quotas"]).len());
    assert!(list(&contents["quotas"]).iter().all(|quota| limits.contains(&quota["limits"])), "{limits:?}");
}

fn check_group(connection: &mut Connection, group: &Value) {
    let name = string(&group["name"]);
    let request = OffsetFetchRequest::default().with_group_id(text(name)).with_topics(None);
    eventually(|| connection.call(7, &request).error_code == 0);
    let topics = connection.call(7, &request).topics;
    let offsets = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            // The client that wrote the fixture ends its metadata with a NUL, and drops that when it reads.
            let topic = topic.name.as_str();
            let metadata = it.metadata.as_deref().unwrap().trim_end_matches('\0');
            json!({
                "topic": topic,
                "partition": it.partition_index,
                "offset": it.committed_offset,
                "metadata": metadata,
            })
        })
    });
    assert_eq!(offsets.collect::<Value>(), group["offsets"]);
    let members: Value = if group["type"] == "consumer" {
        let described =
            connection.call(1, &ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(name)]));
        described.groups[0].members.iter().map(|member| member.member_id.to_string()).collect()
    } else {
        let described = connection.call(5, &DescribeGroupsRequest::default().with_groups(vec![text(name)]));
        described.groups[0].members.iter().map(|member| member.member_id.to_string()).collect()
    };
    assert_eq!(members, group["members"]);
    assert_eq!(own_settings(connection, 32, name), group["settings"]);
}

fn check_transaction(connection: &mut Connection, expected: &Value) {
    let id = string(&expected["transactional_id"]);
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(id)]);
    eventually(|| connection.call(0, &request).transaction_states[0].error_code == 0);
    let found = connection.call(0, &request).transaction_states.remove(0);
    let partitions = found
        .topics
        .iter()
        .flat_map(|it| it.partitions.iter().map(|index| format!("{}-{index}", it.topic.as_str())));
    let found = json!({
        "transactional_id": id,
        "state": found.transaction_state.as_str(),
        "producer_id": found.producer_id.0,
        "producer_epoch": found.producer_epoch,
        "partitions": partitions.collect::<Value>(),
    });
    assert_eq!(found, *expected);
}

fn check_partition(broker: &Broker, connection: &mut Connection, expected: &Value) {
    let topic = string(&expected["topic"]);
    let index = expected["partition"].as_i64().unwrap() as i32;
    let mut request = fetch_request(&[(index, expected["start"].as_i64().unwrap())]);
    request.topics[0].topic = text(topic);
    let data = connection.fetch(&request).remove(0);
    let bounds = [data.log_start_offset, data.last_stable_offset, data.high_watermark];
    assert_eq!(bounds, ["start", "last_stable", "end"].map(|key| expected[key].as_i64().unwrap()), "{topic}");

    let topic_request = describe_producers_request::TopicRequest::default().with_name(text(topic));
    let request = DescribeProducersRequest::default()
        .with_topics(vec![topic_request.with_partition_indexes(vec![index])]);
    let mut producers = connection.call(0, &request).topics.remove(0).partitions.remove(0).active_producers;
    producers.sort_by_key(|it| it.producer_id);
    let producers = producers.iter().map(|it| {
        let id = it.producer_id.0;
        let start = it.current_txn_start_offset;
        json!({
            "id": id,
            "epoch": it.producer_epoch,
            "last_sequence": it.last_sequence,
            "transaction_start": start,
        })
    });
    assert_eq!(producers.collect::<Value>(), expected["producers"], "{topic}");

    for isolation in ["read_committed", "read_uncommitted"] {
        assert_eq!(consume(broker, (topic, index), isolation), expected[isolation], "{topic}");
    }
}

/// Reads with librdkafka, which knows every codec and leaves out aborted records.
fn consume(broker: &Broker, (topic, index): (&str, i32), isolation: &str) -> Value {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    use rdkafka::error::KafkaError;
    use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker.address().to_string())
        .set("group.id", "reader")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "1")
        .set("isolation.level", isolation)
        .create()
        .unwrap();
    let mut assignment = TopicPartitionList::new();
    assignment.add_partition_offset(topic, index, Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    let next = || match consumer.poll(Duration::from_secs(60)).expect("the end never came") {
        Err(KafkaError::PartitionEOF(_)) => None,
        record => {
            let record = record.unwrap();
            let [key, value] = [record.key(), record.payload()].map(|it| it.map(String::from_utf8_lossy));
            Some(json!({"offset": record.offset(), "key": key, "value": value}))
        }
    };
    std::iter::from_fn(next).collect()
}
