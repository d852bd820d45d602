//! Feeds a fuzzer's bytes to the decoders, and to the handlers of a whole broker that has no sockets.

mod script;

use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, JoinGroupResponse};
use kafka_protocol::protocol::Decodable;
use tokio::runtime::Runtime;
use tokio::time::timeout;

use self::script::RequestScript;
use super::KafkaApis;
use super::table::{APIS, Api};
use crate::broker::{BrokerServer, Environment, RequestContext};
use crate::config::{Address, CONSUMER_OFFSETS, Config, TRANSACTION_STATE};
use crate::network::{ClientConnection, NodeConnection, RequestHandler, ResponseAction, Transport};
use crate::platform::{IdGenerator, Meter, OsDisk, Wait};
use crate::protocol::{RequestHeader, shape, wire};
use crate::security::{AuthorizationPolicy, Principal};

/// One broker serves about this many requests before it is replaced, because a start costs far more than a
/// request. So reproducing a failure may take the earlier inputs too.
const REQUESTS_PER_BROKER: usize = 3000;
const SETTINGS: &[(&str, &str)] = &[
    ("num.partitions", "2"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1"),
    ("log.cleaner.backoff.ms", "100"),
    ("log.retention.check.interval.ms", "100"),
    ("max.partitions", "40"),
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("allow.everyone.if.no.acl.found", "true"),
];
/// The strings that scripts pick from, separated by single spaces, so the double space is the empty string.
/// The first word is replaced by the member id that the broker last gave out.
const WORDS: &str = "member topic topic group group id  consumer other __consumer_offsets \
    __transaction_state __cluster_metadata range uniform t.* * 1 100 -1 true compact zstd User:ANONYMOUS \
    kafka-cluster user client-id producer_byte_rate request_percentage cleanup.policy compression.type \
    retention.ms segment.ms min.insync.replicas log.retention.ms consumer.session.timeout.ms \
    transaction.version group.version ottla.level Ongoing Stable PLAIN";

thread_local! {
    static BROKER: RefCell<Option<FuzzedBroker>> = const { RefCell::new(None) };
}

/// Maps two arbitrary bytes to an API in the table, and to one of its versions.
fn pick_api_version(api: u8, version: u8) -> (&'static Api, i16) {
    let api = &APIS[usize::from(api) % APIS.len()];
    (api, api.info.versions.start() + i16::from(version) % api.info.versions.len() as i16)
}

/// Checks that the decoder consumes exactly as many bytes as the shape check has accepted. The first two
/// bytes pick an API and a version, and the rest is the request's frame.
pub fn decode_request(bytes: &[u8]) {
    let Some((&[api, version], rest)) = bytes.split_first_chunk() else { return };
    let (api, version) = pick_api_version(api, version);
    let mut frame = Bytes::copy_from_slice(rest);
    let flexible = (api.is_flexible)(version);
    if RequestHeader::take(&mut frame)
        .is_ok_and(|header| header.client_id.to_text().len() <= i16::MAX as usize)
        && (!flexible || RequestHeader::take_tags(&mut frame).is_ok())
        && let Ok(checked) = shape::check(api.codec(version).shape, &frame, version, flexible, 1 << 20)
    {
        let body_len = frame.len();
        if (api.codec(version).decodes)(&mut frame, version) {
            assert_eq!(body_len - frame.len(), checked.len, "{} v{version}", api.info.name);
        }
    }
}

/// Makes up to eight requests from `bytes`, and sends them to this thread's broker. Each response must be
/// encodable. When the broker is replaced, it must be able to start again on whatever the requests have
/// stored.
pub fn handle_requests(mut bytes: &[u8]) {
    let mut broker = BROKER.take().unwrap_or_else(FuzzedBroker::new);
    for _ in 0..8 {
        let image = broker.server.inspect_view().image.clone();
        let ids: Vec<_> = image.topics.values().map(|topic| *topic.id.0.as_bytes()).collect();
        let mut script = RequestScript { bytes, words: &broker.words, topic_ids: &ids };
        let (api, version) = pick_api_version(script.byte(), script.byte());
        let is_subject_to_acls = script.byte() % 4 == 3;
        let flexible = (api.is_flexible)(version);
        let frame = wire::encode(flexible, |writer| {
            writer.i16(api.info.key).i16(version).i32(0).i16(-1).tags(&[]).raw(&script.body(
                api.codec(version).shape,
                version,
                flexible,
            ));
        });
        bytes = &bytes[bytes.len() - script.bytes.len()..];
        if let Some(mut response) = broker.send_request(frame.into(), is_subject_to_acls)
            && api.info.key == ApiKey::JoinGroup as i16
        {
            // Skip the frame's length, the correlation id and the header's tagged fields.
            let mut body = response.split_off(8 + usize::from(flexible));
            broker.words[0] = JoinGroupResponse::decode(&mut body, version).unwrap().member_id.to_string();
        }
        if bytes.is_empty() {
            break;
        }
    }
    assert!(broker.server.inspect_membership().locator.fatal.borrow().is_none(), "the node has given up");
    // A request may have unregistered the broker, which is then replaced early.
    if broker.requests < REQUESTS_PER_BROKER && broker.server.inspect_view().is_unfenced() {
        return BROKER.set(Some(broker));
    }
    let root = broker.stop();
    std::fs::remove_dir_all(FuzzedBroker::start(root).stop()).unwrap();
}

/// Stops this thread's broker, if it has one, and deletes its data.
#[cfg(test)]
pub fn stop_broker() {
    BROKER.take().into_iter().for_each(|broker| std::fs::remove_dir_all(broker.stop()).unwrap());
}

/// A transport that refuses every connection. A fuzzed request may name any host, and none must be dialled.
#[derive(Debug)]
struct NoNetwork;

impl Transport for NoNetwork {
    fn connect<'a>(&'a self, _address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn NodeConnection>>> {
        Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) })
    }
}

fn client(principal: Principal) -> Arc<ClientConnection> {
    let advertised = Address { host: "localhost".into(), port: 9092 };
    Arc::new(ClientConnection::new((principal.host, 1).into(), "PLAINTEXT", advertised, principal))
}

/// A broker in a temporary directory, with a single-threaded runtime of its own.
struct FuzzedBroker {
    data_dir: PathBuf,
    server: Arc<BrokerServer>,
    apis: Arc<KafkaApis>,
    runtime: Runtime,
    /// The current [`WORDS`].
    words: Vec<String>,
    /// How many requests the broker has been sent.
    requests: usize,
}

impl FuzzedBroker {
    /// Starts a broker in a new directory, with one ordinary topic and both internal topics.
    fn new() -> Self {
        let root = std::env::temp_dir().join(format!("ottla-fuzz-{}", IdGenerator::from_os().next_id().0));
        std::fs::create_dir(&root).unwrap();
        let broker = Self::start(root);
        let context = RequestContext::new(broker.server.clone(), client(Principal::node()));
        let errors = broker.runtime.block_on(context.auto_create_topics(vec![
            "topic",
            CONSUMER_OFFSETS,
            TRANSACTION_STATE,
        ]));
        assert!(
            errors.values().all(|code| *code == crate::protocol::ErrorCode::UnknownTopicOrPartition),
            "{errors:?}"
        );
        broker
    }

    fn start(data_dir: PathBuf) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let environment = Environment {
            log_dirs: crate::replication::LogDirsSetup::single(Arc::new(OsDisk), data_dir.clone()),
            max_open_files: 100,
            to_brokers: Arc::new(NoNetwork),
            to_controllers: Arc::new(NoNetwork),
            node_users: Default::default(),
            control_runtime: runtime.handle().clone(),
            meter: Arc::new(Meter::new()),
            remote_store: None,
        };
        let server = runtime.block_on(async {
            let server = BrokerServer::start(Arc::new(Config::with(SETTINGS)), environment).unwrap();
            timeout(Duration::from_secs(60), server.await_ready())
                .await
                .expect("the broker never became ready");
            server
        });
        assert_eq!(server.inspect_view().replica_counts().1, 0, "a log cannot be opened");
        Self {
            data_dir,
            apis: KafkaApis::new(server.clone()),
            server,
            runtime,
            words: WORDS.split(' ').map(Into::into).collect(),
            requests: 0,
        }
    }

    /// Closes the broker, and returns its data directory.
    fn stop(self) -> PathBuf {
        assert_eq!(self.runtime.block_on(self.server.close()), 0);
        self.data_dir
    }

    /// Sends one request, and returns its response without any fetched records, or `None` if there is no
    /// response.
    ///
    /// A request that takes over 2 ms is told to stop waiting, which ends a wait for records or for members.
    /// A request that still does not end, such as AddRaftVoter, is dropped.
    fn send_request(&mut self, frame: Bytes, is_subject_to_acls: bool) -> Option<Bytes> {
        self.requests += 1;
        let node = Principal::node();
        let principal = if is_subject_to_acls {
            AuthorizationPolicy::new(&self.server.config().broker).principal(&node.user, node.host)
        } else {
            node
        };
        let client = client(principal);
        let mut handling = std::pin::pin!(async {
            let mut reply = self.apis.handle(&client, frame).await;
            loop {
                match reply {
                    ResponseAction::Ready(response) | ResponseAction::RespondAndClose(response, _) => {
                        return Some(response);
                    }
                    ResponseAction::Deferred(deferred) => reply = deferred.await,
                    ResponseAction::Close(why) if why.contains("cannot be encoded") => panic!("{why}"),
                    ResponseAction::NoResponse | ResponseAction::Close(_) => return None,
                }
            }
        });
        let response = self.runtime.block_on(async {
            if let Ok(response) = timeout(Duration::from_millis(2), &mut handling).await {
                return response;
            }
            client.stop_waiting.raise();
            timeout(Duration::from_millis(50), handling).await.ok().flatten()
        })?;
        // Read the records as the network layer would. An error is ignored, because a deletion that another
        // request began may take the file away.
        response.slices.iter().for_each(|(_, slice)| drop(slice.to_vec(Wait::Allowed)));
        Some(response.bytes.into())
    }
}
