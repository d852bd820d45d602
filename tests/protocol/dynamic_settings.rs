//! Tests the broker settings that change while the broker runs. Those for TLS are in `tls/rotation.rs`.

use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};

use super::*;

const BROKER: i8 = 4;
const BROKER_LOGGER: i8 = 8;
const INVALID_REQUEST: i16 = 42;

/// A request that sets each of these settings, or deletes it if its value is `None`.
pub fn alter_request(
    kind: i8,
    name: &str,
    changes: &[(&str, Option<&str>)],
) -> IncrementalAlterConfigsRequest {
    let configs = changes.iter().map(|(setting, value)| {
        AlterableConfig::default()
            .with_name(text(setting))
            .with_config_operation(i8::from(value.is_none()))
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

fn delete(connection: &mut Connection, broker: &str, setting: &str) -> i16 {
    connection.call(1, &alter_request(BROKER, broker, &[(setting, None)])).responses[0].error_code
}

fn admits(broker: &Broker) -> bool {
    Connection::open(broker.address()).unwrap().is_served()
}

#[test]
fn a_connection_limit_applies_at_once_and_goes_back_when_it_is_deleted() {
    let (broker, mut admin) = start(&[]);
    for (resource, setting, value) in [
        ("", "max.connections", "1"),
        ("1", "max.connections.per.ip", "1"),
        ("1", "max.connections.per.ip.overrides", "127.0.0.1:1"),
        ("", "listener.name.plaintext.max.connections", "1"),
    ] {
        assert_eq!(admin.set_config(BROKER, resource, setting, value), 0, "{setting}");
        assert!(!admits(&broker), "{setting}");
        assert_eq!(delete(&mut admin, resource, setting), 0, "{setting}");
        assert!(admits(&broker), "{setting}");
    }
}

#[test]
fn an_operator_cannot_be_locked_out_for_good() {
    let dir = tempfile::tempdir().unwrap();
    let data = ("log.dirs", dir.path().to_str().unwrap());
    let (broker, mut admin) = start(&[data]);
    assert_eq!(admin.set_config(BROKER, "", "max.connections.per.ip", "0"), INVALID_REQUEST);
    assert_eq!(admin.set_config(BROKER, "", "max.connections.per.ip.overrides", "127.0.0.2:1"), 0);
    assert_eq!(admin.set_config(BROKER, "", "max.connections.per.ip", "0"), 0);
    drop(broker);
    let (broker, mut admin) = start(&[data]);
    assert!(!admin.is_served());
    drop(broker);
    let (broker, mut admin) = start(&[data, ("dynamic.listener.settings.enable", "false")]);
    assert_eq!(delete(&mut admin, "", "max.connections.per.ip"), 0);
    drop(broker);
    assert!(admits(&start(&[data]).0));
}

#[test]
fn a_shorter_cleaner_backoff_ends_the_wait_in_progress() {
    let (_broker, mut connection) = start(&[("log.cleaner.backoff.ms", "86400000")]);
    let config = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    connection.create_topic(topic(TOPIC, 1, &config));
    for timestamp in [0, 10, 20] {
        connection.produce(0, at(&[timestamp])).unwrap();
    }
    assert_eq!(connection.set_config(BROKER, "1", "log.cleaner.backoff.ms", "10"), 0);
    eventually(|| spans_of(&connection.fetch(&fetch_request(&[(0, 0)]))[0])[0].0 > 0);
}

#[test]
fn producers_expire_by_the_dynamic_setting() {
    let (_broker, mut connection) = start(&[("producer.id.expiration.check.interval.ms", "10")]);
    connection.create_topic(topic(TOPIC, 1, &[]));
    connection.produce(0, batch(0, (7, 0, 0), &[record(now_ms())])).unwrap();
    let topic = describe_producers_request::TopicRequest::default()
        .with_name(text(TOPIC))
        .with_partition_indexes(vec![0]);
    let describe = DescribeProducersRequest::default().with_topics(vec![topic]);
    let producers = |connection: &mut Connection| {
        connection.call(0, &describe).topics[0].partitions[0].active_producers.len()
    };
    assert_eq!(producers(&mut connection), 1);
    assert_eq!(connection.set_config(BROKER, "", "producer.id.expiration.ms", "1"), 0);
    eventually(|| producers(&mut connection) == 0);
}

#[test]
fn the_verification_of_transactions_can_be_switched_off() {
    let (_broker, mut connection) = with_topic(&[]);
    connection.find_coordinator(1);
    let transactional = batch(0x10, (7, 0, 0), &[record(now_ms())]);
    let request = produce_request(-1, vec![(0, transactional)]).with_transactional_id(Some(text("unknown")));
    let is_accepted = |connection: &mut Connection| {
        connection.call(9, &request).responses[0].partition_responses[0].error_code == 0
    };
    assert!(!is_accepted(&mut connection));
    assert_eq!(connection.set_config(BROKER, "", "transaction.partition.verification.enable", "false"), 0);
    assert!(is_accepted(&mut connection));
}

#[test]
fn settings_without_a_meaning_are_stored_and_described_and_secrets_are_hidden() {
    let (_broker, mut connection) = start(&[("num.io.threads", "4")]);
    for (resource, setting, value, expected) in [
        ("", "background.threads", "9", "9@3"),
        ("1", "sasl.kerberos.min.time.before.relogin", "58000", "58000@2"),
        ("1", "cleanup.policy", "delete", "null@2"),
        ("1", "listener.name.plaintext.ssl.keystore.password", "hunter2", "null@2"),
        ("1", "num.io.threads", "5", "5@2"),
    ] {
        assert_eq!(connection.set_config(BROKER, resource, setting, value), 0, "{setting}");
        let described = connection.describe_configs(BROKER, "1", Some(vec![setting]));
        assert_eq!(described, Ok(vec![format!("{setting}={expected}")]));
    }
    assert_eq!(connection.set_config(BROKER, "1", "num.io.threads", "many"), INVALID_REQUEST);
    assert_eq!(delete(&mut connection, "1", "num.io.threads"), 0);
    let described = connection.describe_configs(BROKER, "1", Some(vec!["num.io.threads"]));
    assert_eq!(described, Ok(vec!["num.io.threads=4@4".into()]));
}

#[test]
fn an_embedded_broker_leaves_the_log_level_to_its_host_and_alters_the_other_resources() {
    let (_broker, mut connection) = start(&[]);
    let mut request = alter_request(BROKER_LOGGER, "1", &[("root", Some("DEBUG"))]);
    request.resources.extend(alter_request(BROKER, "", &[("log.cleaner.threads", Some("2"))]).resources);
    request.resources.extend(alter_request(BROKER, "1", &[("logging.level", Some("debug"))]).resources);
    let responses = connection.call(1, &request).responses;
    let says_embedded: Vec<_> =
        responses.iter().map(|it| it.error_message.as_ref().map(|why| why.contains("embedded"))).collect();
    assert_eq!(says_embedded, [Some(true), None, Some(true)]);
    assert_eq!(connection.describe_configs(BROKER, "", None), Ok(vec!["log.cleaner.threads=2@3".into()]));
}

#[test]
fn the_lists_of_nodes_are_refused_as_static_settings() {
    let error = Broker::builder().set("drained.nodes", "1").start().unwrap_err().to_string();
    assert!(error.contains("ottla cluster drain"), "{error}");
}
