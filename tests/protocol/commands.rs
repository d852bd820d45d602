//! Runs the commands for settings, quotas, transactions and positions against a broker.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use serde_json::{Value, json};

use super::*;

/// What a command printed, and how it ended.
struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

fn run(broker: &Broker, arguments: &str) -> Outcome {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.args(arguments.split_whitespace()).arg("-b").arg(broker.address().to_string());
    let output = command.output().unwrap();
    Outcome {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn json_of(broker: &Broker, arguments: &str) -> Value {
    let outcome = run(broker, &format!("{arguments} --json"));
    assert_eq!(outcome.code, 0, "{}", outcome.stderr);
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn assert_refused(broker: &Broker, arguments: &str, saying: &str) {
    let outcome = run(broker, arguments);
    assert!(outcome.code != 0 && outcome.stderr.contains(saying), "{}", outcome.stderr);
}

/// Writes one record of a transaction to partition 0. Unless `tells_coordinator`, the transaction hangs.
fn open_transaction(connection: &mut Connection, id: &str, tells_coordinator: bool) {
    connection.find_coordinator(1);
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(text(id)))
        .with_transaction_timeout_ms(600_000);
    let producer = connection.call(4, &init);
    if tells_coordinator {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(TOPIC)).with_partitions(vec![0]);
        let add = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(id))
            .with_v3_and_below_producer_id(producer.producer_id)
            .with_v3_and_below_producer_epoch(producer.producer_epoch)
            .with_v3_and_below_topics(vec![topic]);
        connection.call(3, &add);
    }
    let records = batch(0x10, (producer.producer_id.0, producer.producer_epoch, 0), &[record(now_ms())]);
    let produce = produce_request(-1, vec![(0, records)]).with_transactional_id(Some(text(id)));
    assert_eq!(connection.call(9, &produce).responses[0].partition_responses[0].error_code, 0);
}

fn last_stable_offset(broker: &Broker) -> Value {
    json_of(broker, "topic describe topic")[0]["partitions"][0]["last_stable_offset"].clone()
}

#[test]
fn a_setting_changes_only_with_execute_and_shows_its_source() {
    let (broker, _connection) = with_topic(&[]);
    let get = |arguments: &str| {
        let rows = json_of(&broker, &format!("config get {arguments}"));
        json!([rows[0]["value"], rows[0]["source"]])
    };
    assert_eq!(json_of(&broker, "config set log.retention.ms=1d")["applied"], false);
    assert_eq!(get("log.retention.ms"), json!(["604800000", "default"]));
    json_of(&broker, "config set log.retention.ms=1d --execute");
    assert_eq!(get("--topic topic retention.ms"), json!(["86400000", "cluster"]));
    json_of(&broker, "config set --broker 1 log.retention.ms=1h --execute");
    assert_eq!(get("log.retention.ms"), json!(["86400000", "cluster"]));
    assert_eq!(json_of(&broker, "config get")[0]["differs_on_brokers"], json!({ "1": "3600000" }));
    assert_eq!(json_of(&broker, "config unset log.retention.ms --execute")["plan"][0]["to"], "604800000");
    assert_refused(&broker, "config set --topic topic retention.ms=soon", "integer");
    assert_refused(&broker, "config set log.retension.ms=1d --execute", "nearest is log.retention.ms");
    assert_refused(&broker, "config get --broker 7", "id 7");
    assert_refused(&broker, "topic alter topic --delete-config retention.msec", "nearest is retention.ms");
}

#[test]
fn a_quota_is_set_listed_and_removed() {
    let (broker, _connection) = start(&[]);
    json_of(&broker, "quota set --user ann --default-client-id producer_byte_rate=10MB/s --execute");
    let entity = json!({ "client-id": null, "user": "ann" });
    let expected = json!([{ "entity": entity, "name": "producer_byte_rate", "value": 10_000_000 }]);
    assert_eq!(json_of(&broker, "quota list --user ann"), expected);
    assert_eq!(json_of(&broker, "quota unset --user ann --execute")["applied"], false);
    json_of(&broker, "quota unset --user ann --default-client-id --execute");
    assert_eq!(json_of(&broker, "quota list"), json!([]));
}

#[test]
fn an_open_transaction_is_named_as_the_cause_of_lag_and_aborted_only_by_its_id() {
    let (broker, mut connection) = with_topic(&[]);
    open_transaction(&mut connection, "stuck", true);
    json_of(&broker, "group reset readers --topic topic --to beginning --execute");
    let causes = json_of(&broker, "group describe readers")["lag_causes"].clone();
    assert_eq!(json!([causes[0]["cause"], causes[1]["transactional_id"]]), json!(["no_members", "stuck"]));
    assert_refused(&broker, "transaction abort --topic topic --partition 0 --execute", "does not hang");
    assert_eq!(json_of(&broker, "transaction abort stuck")["applied"], false);
    assert_eq!(last_stable_offset(&broker), 0);
    json_of(&broker, "transaction abort stuck --execute");
    assert_eq!(last_stable_offset(&broker), 2);
    assert_eq!(json_of(&broker, "transaction list"), json!([]));
}

#[test]
fn a_hanging_transaction_is_listed_and_aborted_by_its_partition() {
    let (broker, mut connection) = start(&[("transaction.partition.verification.enable", "false")]);
    assert_eq!(connection.create_topic(topic(TOPIC, 1, &[])).error_code, 0);
    open_transaction(&mut connection, "lost", false);
    let listed = json_of(&broker, "transaction list");
    assert_eq!(json!([listed[0]["id"], listed[0]["state"]]), json!(["lost", "Hanging"]));
    assert_refused(&broker, "transaction abort lost --execute", "no transaction to abort");
    json_of(&broker, "transaction abort --topic topic --partition 0 --execute");
    assert_eq!(last_stable_offset(&broker), 2);
}

#[test]
fn the_age_of_the_first_unread_record_is_found_in_batches_of_any_size() {
    let (broker, mut connection) = with_topic(&[("max.message.bytes", "4000000")]);
    for (partition, bytes) in (0..).zip([10, 100_000, 2_000_000]) {
        let value = vec![0; bytes];
        let record: Record<'_> = (now_ms() - 3_600_000, None, Some(&value[..]));
        connection.produce(partition, batch(0, NO_PRODUCER, &[record])).unwrap();
    }
    json_of(&broker, "group reset readers --topic topic --to beginning --execute");
    let group = json_of(&broker, "group describe readers");
    for partition in 0..3 {
        let age = &group["offsets"][partition]["lag_seconds"];
        assert!(age.as_u64().is_some_and(|age| (3600..4000).contains(&age)), "{group}");
    }
}

#[test]
fn consume_selects_by_key_and_time_and_says_when_it_reinterprets_a_position() {
    let (broker, mut connection) = with_topic(&[]);
    let first = now_ms() - 10_000;
    let (second, third) = (first + 1000, first + 2000);
    let records: [Record<'_>; 3] =
        [(first, Some(b"a"), Some(b"1")), (second, Some(b"b"), Some(b"2")), (third, Some(b"a"), Some(b"3"))];
    connection.produce(0, batch(0, NO_PRODUCER, &records)).unwrap();
    assert_eq!(run(&broker, "consume topic --key a").stdout, "1\n3\n");
    assert_eq!(run(&broker, "consume topic --partition 0 --until 2 --follow").stdout, "1\n2\n");
    let between = run(&broker, &format!("consume topic --from {second} --until @{third}"));
    assert_eq!(between.stdout, "2\n");
    assert!(between.stderr.contains("taken as the time"), "{}", between.stderr);
    assert!(run(&broker, "consume topic --from 99").stderr.contains("beyond the end of topic-0"));
}
