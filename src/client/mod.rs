//! A small Kafka client for the command line. It works against Apache Kafka as well as against ottla.
//!
//! This file owns bootstrapping, API version negotiation, metadata lookups and the retry loop. The `call`
//! methods make one attempt, and callers wrap them in [`ClusterClient::retry`].

mod error;
pub mod fetch;
mod groups;
mod member;
mod offsets;
mod producer;
mod topics;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::{Decodable, HeaderVersion};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::error::{ClientError, ClientResult, check_error_code};
pub use self::member::GroupMembership;
pub use self::offsets::{OffsetSpec, Offsets};
pub use self::producer::{ProducerRecord, TopicProducer};
use self::versions::ClientRequest;
use crate::config::Address;
use crate::network::{NodeClient, TcpTransport};
use crate::platform::Meter;
use crate::protocol::wire::{self, Malformed, Reader};
use crate::protocol::{ErrorCode, text};
use crate::security::ClientSecurity;

/// A topic's name and a partition's number.
pub type PartitionKey = (String, i32);

/// The lowest and highest version that a broker supports, by API key.
type ApiVersionRanges = BTreeMap<i16, (i16, i16)>;

const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// How long UNKNOWN_TOPIC_OR_PARTITION is retried. A new topic takes a moment to reach every broker's
/// metadata, but a misspelt name should not have to wait for the full timeout.
const UNKNOWN_TOPIC_TIMEOUT: Duration = Duration::from_millis(700);

/// A client of one Kafka cluster.
#[derive(Debug)]
pub struct ClusterClient {
    node_client: NodeClient,
    /// Where requests go that any broker can serve. At first this is the bootstrap server that responded.
    preferred_broker: Mutex<Address>,
    /// Each broker's address by its id, from the latest Metadata response.
    brokers: Mutex<BTreeMap<i32, Address>>,
    versions: Mutex<BTreeMap<Address, Arc<ApiVersionRanges>>>,
    /// How long to wait for one response, and also how long to keep retrying.
    pub timeout: Duration,
}

impl ClusterClient {
    /// Tries `servers` in order until one responds, and otherwise returns the last one's error. `servers`
    /// must not be empty.
    pub async fn connect(
        servers: &[Address],
        credentials: ClientSecurity,
        timeout: Duration,
    ) -> ClientResult<Self> {
        let node_client = NodeClient::new(TcpTransport::new(credentials, Arc::new(Meter::new())));
        let preferred_broker = Mutex::new(servers[0].clone());
        let cluster = Self {
            node_client,
            preferred_broker,
            brokers: Mutex::default(),
            versions: Mutex::default(),
            timeout,
        };
        let mut outcome = Ok(());
        for server in servers {
            // Probe with Metadata. A SASL listener serves ApiVersions before authentication, so that request
            // would not reveal that the security settings are missing.
            let probe = MetadataRequest::default().with_topics(Some(Vec::new()));
            outcome = cluster.call(server, &probe).await.map(|response| cluster.update_brokers(&response));
            if outcome.is_ok() {
                *cluster.preferred_broker.lock() = server.clone();
                break;
            }
        }
        outcome.map(|()| cluster)
    }

    /// Repeats `attempt` while it fails with a retriable error, until the timeout. Then returns the last
    /// error.
    pub async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> ClientResult<T>) -> ClientResult<T> {
        let began = Instant::now();
        loop {
            let error = match attempt().await {
                Err(error) if error.is_retriable => error,
                outcome => return outcome,
            };
            let is_unknown = error.code == Some(ErrorCode::UnknownTopicOrPartition);
            if began.elapsed() >= if is_unknown { UNKNOWN_TOPIC_TIMEOUT } else { self.timeout } {
                return Err(error);
            }
            tokio::time::sleep(RETRY_BACKOFF).await;
        }
    }

    /// Sends a request that any broker can serve, in one attempt. After a retriable error, the next call goes
    /// to the next known broker.
    pub async fn call_any<R: ClientRequest>(&self, request: &R) -> ClientResult<R::Response> {
        let entry = self.preferred_broker.lock().clone();
        self.call(&entry, request).await.inspect_err(|error| {
            let brokers = self.brokers.lock();
            let next = brokers.values().skip_while(|it| **it != entry).nth(1).or(brokers.values().next());
            next.filter(|_| error.is_retriable)
                .inspect(|next| *self.preferred_broker.lock() = Address::clone(next));
        })
    }

    /// Sends a request to the broker with this id, in one attempt. An unknown id, such as the -1 of a
    /// partition without a leader, gives a retriable error.
    pub async fn call_broker<R: ClientRequest>(&self, broker: i32, request: &R) -> ClientResult<R::Response> {
        let address = self.brokers.lock().get(&broker).cloned();
        let absent = || ClientError::retriable("a partition has no leader; see `ottla cluster status`");
        self.call(&address.ok_or_else(absent)?, request).await
    }

    /// Sends a request to `address`, in one attempt, at the highest version that both sides support.
    pub async fn call<R: ClientRequest>(&self, address: &Address, request: &R) -> ClientResult<R::Response> {
        self.call_with_timeout(address, request, self.timeout).await
    }

    async fn call_with_timeout<R: ClientRequest>(
        &self,
        address: &Address,
        request: &R,
        timeout: Duration,
    ) -> ClientResult<R::Response> {
        let name = R::NAME.trim_end_matches("Request");
        let range = self.versions_of(address).await?.get(&R::KEY).copied();
        let version = range
            .and_then(|(min, max)| R::CLIENT_VERSIONS.rev().find(|version| (min..=max).contains(version)));
        let version = version.ok_or_else(|| {
            let unsupported = ClientError::new(format!(
                "{address} has no version of {name} that this command speaks; use a newer broker"
            ));
            unsupported.with_code(ErrorCode::UnsupportedVersion)
        })?;
        let mut frame = request_header(R::KEY, version, R::header_version(version) >= 2);
        request
            .encode(&mut frame, version)
            .map_err(|_| ClientError::new(format!("a name or a value is too long for {name}; shorten it")))?;
        let mut response = self.exchange(address, frame, timeout).await?;
        let header_bytes = 4 + usize::from(R::Response::header_version(version) >= 1);
        response.advance(header_bytes.min(response.len()));
        R::Response::decode(&mut response, version).map_err(|_| not_kafka(address))
    }

    async fn exchange(&self, address: &Address, frame: Vec<u8>, timeout: Duration) -> ClientResult<Bytes> {
        let is_first = self.brokers.lock().is_empty();
        let exchanged = self.node_client.exchange(address, frame.into(), timeout).await;
        exchanged.map_err(|error| ClientError::from_connection_error(address, &error, is_first))
    }

    /// Returns a broker's API versions, and caches them. The ApiVersions v0 response is parsed by hand:
    /// whatever listens at `address` may not be Kafka, and `kafka-protocol` allocates for any array length
    /// that it reads.
    async fn versions_of(&self, address: &Address) -> ClientResult<Arc<ApiVersionRanges>> {
        if let Some(known) = self.versions.lock().get(address) {
            return Ok(known.clone());
        }
        let response = self.exchange(address, request_header(18, 0, false), self.timeout).await?;
        let read = |reader: &mut Reader<'_>| -> Result<ApiVersionRanges, Malformed> {
            reader.take(6).and_then(|_| reader.array(|api| Ok((api.i16()?, (api.i16()?, api.i16()?)))))
        };
        let versions = Arc::new(read(&mut Reader::new(&response)).map_err(|_| not_kafka(address))?);
        self.versions.lock().insert(address.clone(), versions.clone());
        Ok(versions)
    }

    fn update_brokers(&self, metadata: &MetadataResponse) {
        let brokers = metadata
            .brokers
            .iter()
            .map(|it| (it.node_id.0, Address { host: it.host.to_string(), port: it.port as u16 }));
        *self.brokers.lock() = brokers.collect();
    }

    /// Requests the metadata of `topics`, or of all topics for `None`, in one attempt. Topics and partitions
    /// are returned sorted. The caller must check each topic's error code.
    pub async fn metadata(
        &self,
        topics: Option<&[&str]>,
        auto_create: bool,
    ) -> ClientResult<MetadataResponse> {
        let topics = topics.map(|names| {
            names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name)))).collect()
        });
        let request =
            MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(auto_create);
        let mut metadata = self.call_any(&request).await.inspect(|response| self.update_brokers(response))?;
        metadata.topics.sort_by(|a, b| a.name.cmp(&b.name));
        metadata.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|it| it.partition_index));
        Ok(metadata)
    }

    pub async fn all_metadata(&self) -> ClientResult<MetadataResponse> {
        self.retry(async || self.metadata(None, false).await).await
    }

    /// Requests one topic's metadata, in one attempt, and fails if the topic has an error code.
    async fn topic_metadata_once(
        &self,
        name: &str,
        auto_create: bool,
    ) -> ClientResult<MetadataResponseTopic> {
        let topic = self.metadata(Some(&[name]), auto_create).await?.topics.pop().unwrap_or_default();
        check_error_code(topic.error_code, None, format_args!("topic {name:?}")).map(|()| topic)
    }

    /// Returns one topic's metadata, with retries. Never creates the topic.
    pub async fn topic_metadata(&self, name: &str) -> ClientResult<MetadataResponseTopic> {
        self.retry(async || self.topic_metadata_once(name, false).await).await
    }

    /// Groups `partitions` by their leader's broker id, using fresh metadata. Those without a leader are
    /// under -1.
    async fn group_by_leader<'a>(
        &self,
        partitions: impl Iterator<Item = &'a PartitionKey>,
    ) -> ClientResult<BTreeMap<i32, Vec<&'a PartitionKey>>> {
        let mut topics = BTreeMap::new();
        let mut leaders = BTreeMap::<_, Vec<_>>::new();
        for partition @ (name, index) in partitions {
            if !topics.contains_key(name) {
                topics.insert(name, self.topic_metadata_once(name, false).await?.partitions);
            }
            let state = usize::try_from(*index).ok().and_then(|index| topics[name].get(index));
            leaders
                .entry(state.ok_or_else(|| no_such_partition(name, *index))?.leader_id.0)
                .or_default()
                .push(partition);
        }
        Ok(leaders)
    }
}

pub fn topic_name(topic: &MetadataResponseTopic) -> &str {
    topic.name.as_ref().map_or("", |name| name)
}

/// Encodes a request header with correlation id 0 and the client id `ottla`.
fn request_header(key: i16, version: i16, is_flexible: bool) -> Vec<u8> {
    wire::encode(false, |writer| {
        _ = writer.i16(key).i16(version).i32(0).str("ottla").raw(&[0][..is_flexible.into()])
    })
}

fn not_kafka(address: &Address) -> ClientError {
    ClientError::new(format!("{address} does not answer as a Kafka broker does; check --bootstrap-server"))
}

fn no_such_partition(topic: &str, index: i32) -> ClientError {
    ClientError::new(format!("topic {topic:?} has no partition {index}; see `ottla topic describe`"))
}

/// Nests partitions under their topics, as Kafka's requests do. `partition` builds the entry of one
/// partition, and `topic` builds the entry of one topic from those.
fn group_by_topic<'a, T: 'a, P, R>(
    items: impl IntoIterator<Item = (&'a PartitionKey, T)>,
    partition: impl Fn(i32, T) -> P,
    topic: impl Fn(kafka_protocol::messages::TopicName, Vec<P>) -> R,
) -> Vec<R> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    items
        .into_iter()
        .for_each(|((name, index), item)| topics.entry(name).or_default().push(partition(*index, item)));
    topics.into_iter().map(|(name, partitions)| topic(text(name), partitions)).collect()
}
