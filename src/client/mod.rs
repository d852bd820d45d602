//! A small Kafka client for the command line. It works against Apache Kafka as well as against ottla.
//!
//! This file owns API version negotiation and metadata lookups. The `call` methods make one attempt, and
//! callers wrap them in [`ClusterClient::retry`].

mod bootstrap;
mod bulk_settings;
mod configs;
mod error;
pub mod fetch;
mod frames;
mod groups;
mod level;
mod liveness;
mod member;
mod nodes;
mod offsets;
mod open_transactions;
mod producer;
mod quotas;
mod reassignments;
mod retry;
mod share_groups;
mod share_worker;
mod streams_groups;
mod topics;
mod transactions;
mod versions;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{ApiKey, MetadataRequest, MetadataResponse};
use kafka_protocol::protocol::{Decodable, HeaderVersion};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::bootstrap::FirstContact;
pub use self::bulk_settings::{NamedSettings, SettingEdit};
pub use self::configs::{DescribedSettings, SettingsTarget};
pub use self::error::{ClientError, ClientResult, check_error_code};
pub use self::groups::GroupDescription;
pub use self::level::api_versions_request;
pub use self::liveness::NodeDescription;
pub use self::member::GroupMembership;
pub use self::nodes::{QuorumRoster, RosterEntry, VoterEndpoint};
pub use self::offsets::{OffsetSpec, Offsets};
pub use self::open_transactions::{OpenTransaction, TransactionOwner};
pub use self::producer::{ProducerRecord, TopicProducer};
pub use self::quotas::QuotaOwner;
pub use self::reassignments::OngoingMove;
pub use self::share_worker::ShareWorker;
pub use self::transactions::TransactionDescription;
use self::versions::ClientRequest;
use crate::config::Address;
use crate::network::{NodeClient, TcpTransport};
use crate::protocol::wire::{self, Malformed, Reader};
use crate::protocol::{ErrorCode, text};

/// A topic's name and a partition's number.
pub type PartitionKey = (String, i32);

/// The lowest and highest version that a broker supports, by API key.
type ApiVersionRanges = BTreeMap<i16, (i16, i16)>;

/// When one attempt at a request must end, and what to say if it has not.
#[derive(Debug, Clone, Copy)]
struct Deadline {
    at: Instant,
    timeout: Duration,
    /// The name of the request's API.
    request: &'static str,
}

/// A client of one Kafka cluster.
#[derive(Debug)]
pub struct ClusterClient {
    transport: Arc<TcpTransport>,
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
    /// The broker to which [`Self::call_any`] sends its next request.
    pub fn preferred_broker(&self) -> Address {
        self.preferred_broker.lock().clone()
    }

    /// Sends a request that any broker can serve, in one attempt. After a retriable error, the next call goes
    /// to another broker. The attempt ends early, with such an error, if its broker turns out to be frozen.
    pub async fn call_any<R: ClientRequest>(&self, request: &R) -> ClientResult<R::Response> {
        let entry = self.preferred_broker();
        let outcome = tokio::select! {
            biased;
            outcome = self.call(&entry, request) => outcome,
            replacement = self.await_replacement(&entry) => {
                *self.preferred_broker.lock() = replacement;
                let text = format!("{entry} has stopped responding; see `ottla cluster check`");
                return Err(ClientError::retriable(text));
            }
        };
        outcome.inspect_err(|error| {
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
        let absent = || match broker {
            ..0 => ClientError::retriable("a partition has no leader; see `ottla cluster check`"),
            _ => ClientError::retriable(format!(
                "broker {broker} is not among the brokers that are up; see `ottla cluster status`"
            )),
        };
        self.call_listed(&address.ok_or_else(absent)?, request).await
    }

    /// As [`Self::call`], for a broker that the cluster has named, such as a leader or a coordinator. The
    /// attempt ends early, with a retriable error, once the cluster no longer lists that broker.
    async fn call_listed<R: ClientRequest>(
        &self,
        address: &Address,
        request: &R,
    ) -> ClientResult<R::Response> {
        self.call_listed_with_timeout(address, request, self.timeout).await
    }

    async fn call_listed_with_timeout<R: ClientRequest>(
        &self,
        address: &Address,
        request: &R,
        timeout: Duration,
    ) -> ClientResult<R::Response> {
        tokio::select! {
            biased;
            outcome = self.call_with_timeout(address, request, timeout) => outcome,
            () = self.await_unlisted(address) => Err(ClientError::retriable(format!(
                "{address} has stopped responding, and is no longer among the brokers that are up; see \
                 `ottla cluster check`"
            ))),
        }
    }

    /// Sends a request to `address`, in one attempt, at the highest version that both sides support.
    pub async fn call<R: ClientRequest>(&self, address: &Address, request: &R) -> ClientResult<R::Response> {
        self.call_with_timeout(address, request, self.timeout).await
    }

    /// As [`Self::call`], with a timeout of its own. After a timeout it takes up to two seconds more to find
    /// out what the broker is doing, for the error's message.
    async fn call_with_timeout<R: ClientRequest>(
        &self,
        address: &Address,
        request: &R,
        timeout: Duration,
    ) -> ClientResult<R::Response> {
        match self.call_within(address, request, timeout).await {
            Err(error) if error.is_timeout() => {
                let explanation = self.explain_timeout(address).await;
                Err(error.explained_by(&explanation))
            }
            outcome => outcome,
        }
    }

    /// As [`Self::call`], but it returns within `timeout` whatever happens.
    pub async fn call_within<R: ClientRequest>(
        &self,
        address: &Address,
        request: &R,
        timeout: Duration,
    ) -> ClientResult<R::Response> {
        let name = R::NAME.trim_end_matches("Request");
        let deadline = Deadline { at: Instant::now() + timeout, timeout, request: name };
        let version = self.version_of::<R>(address, deadline).await?;
        let mut frame = request_header(R::KEY, version, R::header_version(version) >= 2);
        request
            .encode(&mut frame, version)
            .map_err(|error| ClientError::from_encoding_error(address, name, &error.to_string()))?;
        let mut response = self.exchange(address, frame, deadline).await?;
        let header_bytes = 4 + usize::from(R::Response::header_version(version) >= 1);
        response.advance(header_bytes.min(response.len()));
        R::Response::decode(&mut response, version).map_err(|_| not_kafka(address))
    }

    /// The highest version of `R` that both this client and the broker support.
    async fn version_of<R: ClientRequest>(&self, address: &Address, deadline: Deadline) -> ClientResult<i16> {
        let range = self.versions_of(address, deadline).await?.get(&R::KEY).copied();
        let version = range
            .and_then(|(min, max)| R::CLIENT_VERSIONS.rev().find(|version| (min..=max).contains(version)));
        version.ok_or_else(|| {
            let name = deadline.request;
            let text = match range {
                // Every broker has Metadata, and no controller listener does.
                None if R::KEY == ApiKey::Metadata as i16 => format!(
                    "{address} is a controller's listener; name a broker's listener with --bootstrap-server"
                ),
                None => format!("{address} does not offer {name}, which this command needs"),
                Some((min, max)) => format!(
                    "{address} has versions {min} to {max} of {name}, and this command speaks {:?}; upgrade \
                     the older of the two",
                    R::CLIENT_VERSIONS
                ),
            };
            ClientError::new(text).with_code(ErrorCode::UnsupportedVersion)
        })
    }

    async fn exchange(&self, address: &Address, frame: Vec<u8>, deadline: Deadline) -> ClientResult<Bytes> {
        let is_first = self.brokers.lock().is_empty();
        let time_left = deadline.at.saturating_duration_since(Instant::now());
        let exchanged = self.node_client.exchange(address, frame.into(), time_left).await;
        exchanged.map_err(|error| match error.kind() {
            ErrorKind::TimedOut if error.raw_os_error().is_none() => {
                ClientError::timed_out(address, deadline.request, deadline.timeout, is_first)
            }
            _ => ClientError::from_connection_error(address, &error, is_first),
        })
    }

    /// Returns a broker's API versions, and caches them. The ApiVersions v0 response is parsed by hand:
    /// whatever listens at `address` may not be Kafka, and `kafka-protocol` allocates for any array length
    /// that it reads.
    async fn versions_of(
        &self,
        address: &Address,
        deadline: Deadline,
    ) -> ClientResult<Arc<ApiVersionRanges>> {
        if let Some(known) = self.versions.lock().get(address) {
            return Ok(known.clone());
        }
        let response = self.exchange(address, request_header(18, 0, false), deadline).await?;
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
    pub async fn topic_metadata_once(
        &self,
        name: &str,
        auto_create: bool,
    ) -> ClientResult<MetadataResponseTopic> {
        let ask = async || {
            ClientResult::Ok(
                self.metadata(Some(&[name]), auto_create).await?.topics.pop().unwrap_or_default(),
            )
        };
        let mut topic = ask().await?;
        // The request that creates a topic reports it as unknown, and may take longer than that error is retried.
        if auto_create && topic.error_code == ErrorCode::UnknownTopicOrPartition.code() {
            topic = ask().await?;
        }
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
