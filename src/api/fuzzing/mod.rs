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

use self::script::Script;
use super::KafkaApis;
use super::table::{APIS, Api};
use crate::broker::{BrokerServer, Environment, RequestContext};
use crate::config::{Address, CONSUMER_OFFSETS, Config, TRANSACTION_STATE};
use crate::network::{Client, Link, Reply, Service, Transport};
use crate::platform::{Ids, Meter, OsDisk, Wait};

use crate::protocol::{RequestHeader, shape, wire};
use crate::security::{Policy, Subject};

/// A broker serves this many requests, since a start costs far more than a request. So a fault may need earlier inputs.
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
/// The first word is replaced by the member id that the broker last gave out.
const WORDS: &str = "member topic topic group group id  consumer other __consumer_offsets __transaction_state \
    __cluster_metadata range uniform t.* * 1 100 -1 true compact zstd User:ANONYMOUS kafka-cluster user client-id \
    producer_byte_rate request_percentage cleanup.policy compression.type retention.ms segment.ms min.insync.replicas \
    log.retention.ms consumer.session.timeout.ms transaction.version group.version ottla.level Ongoing Stable PLAIN";

thread_local! {
    static BROKER: RefCell<Option<Broker>> = const { RefCell::new(None) };
}

fn pick(api: u8, version: u8) -> (&'static Api, i16) {
    let api = &APIS[usize::from(api) % APIS.len()];
    (api, api.info.versions.start() + i16::from(version) % api.info.versions.len() as i16)
}

/// Holds the decoder to the shape check. The first two bytes pick an API and a version, and the rest is the frame's.
pub fn decode_request(bytes: &[u8]) {
    let Some((&[api, version], rest)) = bytes.split_first_chunk() else { return };
    let (api, version) = pick(api, version);
    let (mut frame, flexible) = (Bytes::copy_from_slice(rest), (api.is_flexible)(version));
    if RequestHeader::take(&mut frame)
        .is_ok_and(|header| header.client_id.to_text().len() <= i16::MAX as usize)
        && (!flexible || RequestHeader::take_tags(&mut frame).is_ok())
        && let Ok(checked) = shape::check(api.shape, &frame, version, flexible, 1 << 20)
        && let (whole, true) = (frame.len(), (api.decodes)(&mut frame, version))
    {
        assert_eq!(whole - frame.len(), checked.len, "{} v{version}", api.info.name);
    }
}

/// Sends up to eight requests. Each response must be encodable, and whatever they stored must open again.
pub fn handle_requests(mut bytes: &[u8]) {
    let mut broker = BROKER.take().unwrap_or_else(Broker::new);
    for _ in 0..8 {
        let image = broker.server.inspect_view().image.clone();
        let ids: Vec<_> = image.topics.values().map(|topic| *topic.id.0.as_bytes()).collect();
        let mut script = Script { bytes, words: &broker.words, ids: &ids };
        let ((api, version), is_checked) = (pick(script.byte(), script.byte()), script.byte() % 4 == 3);
        let flexible = (api.is_flexible)(version);
        let frame = wire::encode(flexible, |writer| {
            writer
                .i16(api.info.key)
                .i16(version)
                .i32(0)
                .i16(-1)
                .tags(&[])
                .raw(&script.body(api.shape, version, flexible));
        });
        bytes = &bytes[bytes.len() - script.bytes.len()..];
        if let Some(mut response) = broker.exchange(frame.into(), is_checked)
            && api.info.key == ApiKey::JoinGroup as i16
        {
            let mut body = response.split_off(8 + usize::from(flexible));
            broker.words[0] = JoinGroupResponse::decode(&mut body, version).unwrap().member_id.to_string();
        }
        if bytes.is_empty() {
            break;
        }
    }
    assert!(broker.server.inspect_membership().contacts.fatal.borrow().is_none(), "the node has given up");
    // A request may have unregistered the broker.
    if broker.requests < REQUESTS_PER_BROKER && broker.server.inspect_view().is_active() {
        return BROKER.set(Some(broker));
    }
    let root = broker.stop();
    std::fs::remove_dir_all(Broker::start(root).stop()).unwrap();
}

/// Ends this thread's broker, if it has one.
#[cfg(test)]
pub fn end_broker() {
    BROKER.take().into_iter().for_each(|broker| std::fs::remove_dir_all(broker.stop()).unwrap());
}

/// A request may name any host, and none must be dialled.
#[derive(Debug)]
struct NoNetwork;

impl Transport for NoNetwork {
    fn connect<'a>(&'a self, _address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Link>>> {
        Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) })
    }
}

fn client(principal: Subject) -> Arc<Client> {
    let advertised = Address { host: "localhost".into(), port: 9092 };
    Arc::new(Client::new((principal.host, 1).into(), "PLAINTEXT", advertised, principal))
}

struct Broker {
    root: PathBuf,
    server: Arc<BrokerServer>,
    apis: Arc<KafkaApis>,
    runtime: Runtime,
    words: Vec<String>,
    requests: usize,
}

impl Broker {
    fn new() -> Self {
        let root = std::env::temp_dir().join(format!("ottla-fuzz-{}", Ids::from_os().draw().0));
        std::fs::create_dir(&root).unwrap();
        let broker = Self::start(root);
        let context = RequestContext::new(broker.server.clone(), client(Subject::node()));
        let errors = broker.runtime.block_on(context.auto_create_topics(vec![
            "topic",
            CONSUMER_OFFSETS,
            TRANSACTION_STATE,
        ]));
        assert!(errors.is_empty(), "{errors:?}");
        broker
    }

    fn start(root: PathBuf) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let environment = Environment {
            disk: Arc::new(OsDisk),
            space: None,
            data_dir: root.clone(),
            max_open_files: 100,
            to_brokers: Arc::new(NoNetwork),
            to_controllers: Arc::new(NoNetwork),
            node_users: Default::default(),
            control_runtime: runtime.handle().clone(),
            meter: Arc::new(Meter::new()),
        };
        let server = runtime.block_on(async {
            let server = BrokerServer::start(Arc::new(Config::with(SETTINGS)), environment).unwrap();
            timeout(Duration::from_secs(60), server.ready()).await.expect("the broker never became ready");
            server
        });
        assert_eq!(server.inspect_view().health().1, 0, "a log cannot be opened");
        Self {
            root,
            apis: KafkaApis::new(server.clone()),
            server,
            runtime,
            words: WORDS.split(' ').map(Into::into).collect(),
            requests: 0,
        }
    }

    fn stop(self) -> PathBuf {
        assert_eq!(self.runtime.block_on(self.server.close()), 0);
        self.root
    }

    /// A request that waits for records or for members is hurried. One that waits for a voter is dropped.
    fn exchange(&mut self, frame: Bytes, is_checked: bool) -> Option<Bytes> {
        self.requests += 1;
        let node = Subject::node();
        let subject = if is_checked {
            Policy::new(&self.server.config().broker).subject(&node.user, node.host)
        } else {
            node
        };
        let client = client(subject);
        let mut handling = std::pin::pin!(async {
            let mut reply = self.apis.handle(&client, frame).await;
            loop {
                match reply {
                    Reply::Ready(response) | Reply::Last(response, _) => return Some(response),
                    Reply::Later(later) => reply = later.await,
                    Reply::Close(why) if why.contains("cannot be encoded") => panic!("{why}"),
                    Reply::Silent | Reply::Close(_) => return None,
                }
            }
        });
        let response = self.runtime.block_on(async {
            if let Ok(response) = timeout(Duration::from_millis(2), &mut handling).await {
                return response;
            }
            client.hurry.raise();
            timeout(Duration::from_millis(50), handling).await.ok().flatten()
        })?;
        // A deletion that another request began may take the file away.
        response.slices.iter().for_each(|(_, slice)| drop(slice.to_vec(Wait::Allowed)));
        Some(response.bytes.into())
    }
}
