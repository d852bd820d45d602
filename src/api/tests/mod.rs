//! Tests a whole broker on a simulated disk, without its sockets. Requests go to the handlers as Kafka
//! frames.

mod audit;
mod durability;
mod table;
mod transactions;

use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use tokio::runtime::Runtime;

use super::KafkaApis;
use crate::broker::{BrokerServer, Environment};
use crate::config::{Address, Config};
use crate::network::{ClientConnection, RequestHandler, ResponseAction, TcpTransport};
use crate::platform::{Meter, Now, SimDisk, Wait};
use crate::protocol::text;
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels, RecordBatch};

const TOPIC: &str = "topic";
const GROUP: &str = "group";

/// A broker whose tasks run only while a test is waiting in one of its calls.
struct SimBroker {
    disk: SimDisk,
    server: Arc<BrokerServer>,
    apis: Arc<KafkaApis>,
    runtime: Runtime,
}

impl SimBroker {
    /// Starts on `disk`, with a topic of two partitions and both internal topics.
    fn start(disk: SimDisk, settings: &[(&str, &str)]) -> Self {
        let small = [
            ("num.partitions", "2"),
            ("offsets.topic.num.partitions", "1"),
            ("transaction.state.log.num.partitions", "1"),
        ];
        let config = Arc::new(Config::with(&[&small, settings].concat()));
        // With `event_interval(1)`, a call returns as soon as it has its response, and the broker's other
        // tasks get no further. So a test can crash the broker with background work still undone.
        let runtime =
            tokio::runtime::Builder::new_current_thread().event_interval(1).enable_time().build().unwrap();
        let _runtime_guard = runtime.enter();
        let environment = Environment {
            log_dirs: crate::replication::LogDirsSetup::single(Arc::new(disk.clone()), "/".into()),
            max_open_files: 100,
            to_brokers: TcpTransport::plain(),
            to_controllers: TcpTransport::plain(),
            node_users: Default::default(),
            control_runtime: runtime.handle().clone(),
            meter: Arc::new(Meter::new()),
            remote_store: None,
        };
        let server = BrokerServer::start(config, environment).unwrap();
        let broker = Self { disk, apis: KafkaApis::new(server.clone()), server, runtime };
        broker.runtime.block_on(broker.server.await_ready());
        let topics = [TOPIC, "__consumer_offsets", "__transaction_state"];
        let topics =
            topics.map(|name| metadata_request::MetadataRequestTopic::default().with_name(Some(text(name))));
        broker.call(4, MetadataRequest::default().with_topics(Some(topics.into())));
        broker
    }

    /// Sends a request, and waits for its response.
    fn call<R: Request>(&self, version: i16, request: R) -> R::Response {
        let frame = frame(version, &request);
        let client = super_user_connection();
        let mut response = self.runtime.block_on(async {
            let mut reply = self.apis.handle(&client, frame).await;
            loop {
                match reply {
                    ResponseAction::Ready(response) => return response,
                    ResponseAction::Deferred(deferred) => reply = deferred.await,
                    ResponseAction::NoResponse
                    | ResponseAction::Close(_)
                    | ResponseAction::RespondAndClose(..) => {
                        panic!("the request got no response")
                    }
                }
            }
        });
        // Put the fetched records into the frame, from the back so that the positions stay valid.
        for (at, slice) in response.slices.iter().rev() {
            response.bytes.splice(at..at, slice.to_vec(Wait::Allowed).unwrap());
        }
        let mut bytes = Bytes::from(response.bytes);
        bytes.advance(8 + R::Response::header_version(version) as usize);
        R::Response::decode(&mut bytes, version).unwrap()
    }

    /// Produces one record in a batch with this header, and returns the error code.
    fn produce(&self, version: i16, acks: i16, partition: i32, header: BatchHeader) -> i16 {
        self.call(version, produce_request(acks, partition, header)).responses[0].partition_responses[0]
            .error_code
    }

    /// Reads a partition from its start, under `read_committed`.
    fn fetch(&self, partition: i32) -> (fetch_response::PartitionData, Vec<RecordBatch>) {
        let partition = FetchPartition::default().with_partition(partition).with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(text(TOPIC)).with_partitions(vec![partition]);
        let mut response =
            self.call(12, FetchRequest::default().with_isolation_level(1).with_topics(vec![topic]));
        let data = response.responses.remove(0).partitions.remove(0);
        let mut bytes = data.records.clone().unwrap();
        (data, std::iter::from_fn(|| RecordBatch::take(&mut bytes)).collect())
    }

    /// The group's offset in partition 0, or the error code.
    fn committed_offset(&self) -> Result<i64, i16> {
        let topic = OffsetFetchRequestTopic::default().with_name(text(TOPIC)).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(text(GROUP))
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let response = &self.call(7, request).topics[0].partitions[0];
        if response.error_code == 0 { Ok(response.committed_offset) } else { Err(response.error_code) }
    }
}

/// A request's frame, without its length.
fn frame<R: Request>(version: i16, request: &R) -> Bytes {
    let mut frame = BytesMut::new();
    // The header: the API key, the version, correlation id 0 in two halves, and a client id of four bytes.
    [R::KEY, version, 0, 0, 4].into_iter().for_each(|field| frame.put_i16(field));
    frame.put_slice(b"test");
    frame.put_bytes(0, usize::from(R::header_version(version) >= 2));
    request.encode(&mut frame, version).unwrap();
    frame.freeze()
}

/// A connection whose principal may do anything.
fn super_user_connection() -> Arc<ClientConnection> {
    let advertised = Address { host: "localhost".into(), port: 9092 };
    Arc::new(ClientConnection::new(
        ([127, 0, 0, 1], 1).into(),
        "PLAINTEXT",
        advertised,
        crate::security::Principal::node(),
    ))
}

/// A request to produce one record, in a batch with this header.
fn produce_request(acks: i16, partition: i32, header: BatchHeader) -> ProduceRequest {
    let mut builder = BatchBuilder::new(header);
    builder.add(Now::wall_ms(), Some(b"key"), Some(b"value"));
    let records = builder.finish(CompressionLevels::default()).to_bytes();
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(records));
    let topic = TopicProduceData::default().with_name(text(TOPIC)).with_partition_data(vec![data]);
    ProduceRequest::default()
        .with_transactional_id(Some(text("id")))
        .with_acks(acks)
        .with_topic_data(vec![topic])
}
