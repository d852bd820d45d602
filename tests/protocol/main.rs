//! Tests Kafka's behaviour where brokers tend to get it wrong, request by request over TCP. This file holds
//! the helpers that start a broker and build requests.

mod admin;
mod authentication;
mod commands;
mod connection;
mod dynamic_settings;
mod fetch;
mod fixtures;
mod groups;
mod health;
#[path = "../support/http.rs"]
mod http;
mod lifecycle;
mod limits;
mod metrics;
mod offsets;
mod produce;
mod securing;
mod settings;
mod tls;
mod transactions;
#[path = "../support/wire.rs"]
mod wire;

use std::time::{Duration, Instant, SystemTime};

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use ottla::Broker;
use wire::{Connection, Record, batch, frame, spans, text};

const TOPIC: &str = "topic";
/// The producer id, epoch and base sequence of a batch that is not idempotent.
const NO_PRODUCER: (i64, i16, i32) = (-1, -1, -1);
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

fn start(settings: &[(&str, &str)]) -> (Broker, Connection) {
    let small = [("offsets.topic.num.partitions", "1"), ("transaction.state.log.num.partitions", "1")];
    let broker = small
        .iter()
        .chain(settings)
        .fold(Broker::builder(), |builder, (name, value)| builder.set(name, value))
        .start()
        .unwrap();
    let connection = Connection::open(broker.address()).unwrap();
    (broker, connection)
}

/// Starts a broker, and creates [`TOPIC`] with three partitions and these topic settings.
fn with_topic(config: &[(&str, &str)]) -> (Broker, Connection) {
    let (broker, mut connection) = start(&[]);
    assert_eq!(connection.create_topic(topic(TOPIC, 3, config)).error_code, 0);
    (broker, connection)
}

fn topic(name: &str, partitions: i32, config: &[(&str, &str)]) -> CreatableTopic {
    let config = config.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
        .with_configs(config.collect())
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A batch with one keyed record for each timestamp.
fn at(timestamps: &[i64]) -> Vec<u8> {
    batch(0, NO_PRODUCER, &timestamps.iter().map(|timestamp| record(*timestamp)).collect::<Vec<_>>())
}

fn record(timestamp: i64) -> Record<'static> {
    (timestamp, Some(b"key"), Some(b"value"))
}

fn produce_request(acks: i16, batches: Vec<(i32, Vec<u8>)>) -> ProduceRequest {
    let data = batches.into_iter().map(|(index, bytes)| {
        PartitionProduceData::default().with_index(index).with_records(Some(bytes.into()))
    });
    let topic = TopicProduceData::default().with_name(text(TOPIC)).with_partition_data(data.collect());
    ProduceRequest::default().with_acks(acks).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// Builds a Fetch for each pair of a partition and an offset, with no wait.
fn fetch_request(offsets: &[(i32, i64)]) -> FetchRequest {
    let partition = |(index, offset): &(i32, i64)| {
        FetchPartition::default()
            .with_partition(*index)
            .with_fetch_offset(*offset)
            .with_partition_max_bytes(1 << 20)
    };
    FetchRequest::default().with_topics(vec![
        FetchTopic::default()
            .with_topic(text(TOPIC))
            .with_partitions(offsets.iter().map(partition).collect()),
    ])
}

fn list_offsets_request_at(timestamp: i64) -> ListOffsetsRequest {
    let topic = ListOffsetsTopic::default()
        .with_name(text(TOPIC))
        .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(timestamp)]);
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
}

/// Returns the base offset and the next offset of each batch that was fetched from a partition.
fn spans_of(partition: &PartitionData) -> Vec<(i64, i64)> {
    spans(partition.records.as_ref().expect("records are never null"))
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Connection {
    fn create_topic(&mut self, topic: CreatableTopic) -> create_topics_response::CreatableTopicResult {
        self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic])).topics.remove(0)
    }

    fn delete_topic(&mut self) -> i16 {
        self.call(5, &DeleteTopicsRequest::default().with_topic_names(vec![text(TOPIC)])).responses[0]
            .error_code
    }

    /// Produces one batch with `acks=all`. Returns its base offset, or the error code.
    fn produce(&mut self, partition: i32, batch: Vec<u8>) -> Result<i64, i16> {
        let response =
            &self.call(9, &produce_request(-1, vec![(partition, batch)])).responses[0].partition_responses[0];
        assert!(response.error_code == 0 || response.base_offset == -1);
        if response.error_code == 0 { Ok(response.base_offset) } else { Err(response.error_code) }
    }

    fn fetch(&mut self, request: &FetchRequest) -> Vec<PartitionData> {
        self.call(12, request).responses.into_iter().flat_map(|topic| topic.partitions).collect()
    }

    /// Sends ListOffsets for `timestamp` in partition 0, and returns the offset and the timestamp found.
    fn list_offsets(&mut self, timestamp: i64) -> (i64, i64) {
        let response = &self.call(9, &list_offsets_request_at(timestamp)).topics[0].partitions[0];
        assert_eq!(response.error_code, 0);
        (response.offset, response.timestamp)
    }

    /// Sends FindCoordinator, which creates the internal topic. `key_type` is 0 for groups and 1 for
    /// transactions.
    fn find_coordinator(&mut self, key_type: i8) {
        assert_eq!(
            self.call(3, &FindCoordinatorRequest::default().with_key(text("any")).with_key_type(key_type))
                .error_code,
            0
        );
    }
}
