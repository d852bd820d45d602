//! A small Kafka client, for the command line. It works with Apache Kafka as it does with ottla.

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

pub use self::error::{ClientError, ClientResult, check};
pub use self::member::Member;
pub use self::offsets::{Offsets, Position};
pub use self::producer::{NewRecord, Producer};
use self::versions::Spoken;
use crate::config::Address;
use crate::network::{Peers, Tcp};
use crate::platform::Meter;
use crate::protocol::wire::{self, Malformed, Reader};
use crate::protocol::{ErrorCode, text};
use crate::security::Pass;

/// A topic's name and a partition's number.
pub type Partition = (String, i32);

type Versions = BTreeMap<i16, (i16, i16)>;

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A new topic is known to the other brokers only after a moment.
const UNKNOWN_TOPIC_PATIENCE: Duration = Duration::from_millis(700);

#[derive(Debug)]
pub struct Cluster {
    peers: Peers,
    /// The bootstrap server that answered.
    entry: Mutex<Address>,
    brokers: Mutex<BTreeMap<i32, Address>>,
    versions: Mutex<BTreeMap<Address, Arc<Versions>>>,
    pub timeout: Duration,
}

impl Cluster {
    pub async fn connect(servers: &[Address], pass: Pass, timeout: Duration) -> ClientResult<Self> {
        let (peers, entry) =
            (Peers::new(Tcp::new(pass, Arc::new(Meter::new()))), Mutex::new(servers[0].clone()));
        let cluster = Self { peers, entry, brokers: Mutex::default(), versions: Mutex::default(), timeout };
        let mut outcome = Ok(());
        for server in servers {
            // Only this shows that a login is needed.
            let nothing = MetadataRequest::default().with_topics(Some(Vec::new()));
            outcome = cluster.call(server, &nothing).await.map(|answer| cluster.note_brokers(&answer));
            if outcome.is_ok() {
                *cluster.entry.lock() = server.clone();
                break;
            }
        }
        outcome.map(|()| cluster)
    }

    /// Repeats an attempt that fails for a passing reason, until the timeout.
    pub async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> ClientResult<T>) -> ClientResult<T> {
        let began = Instant::now();
        loop {
            let error = match attempt().await {
                Err(error) if error.is_passing => error,
                outcome => return outcome,
            };
            let is_unknown = error.code == Some(ErrorCode::UnknownTopicOrPartition);
            if began.elapsed() >= if is_unknown { UNKNOWN_TOPIC_PATIENCE } else { self.timeout } {
                return Err(error);
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// One attempt, with any broker. After a failure the next goes to another.
    pub async fn call_any<R: Spoken>(&self, request: &R) -> ClientResult<R::Response> {
        let entry = self.entry.lock().clone();
        self.call(&entry, request).await.inspect_err(|error| {
            let brokers = self.brokers.lock();
            let next = brokers.values().skip_while(|it| **it != entry).nth(1).or(brokers.values().next());
            next.filter(|_| error.is_passing).inspect(|next| *self.entry.lock() = Address::clone(next));
        })
    }

    pub async fn call_broker<R: Spoken>(&self, broker: i32, request: &R) -> ClientResult<R::Response> {
        let address = self.brokers.lock().get(&broker).cloned();
        let absent = || ClientError::passing("a partition has no leader; see `ottla cluster status`");
        self.call(&address.ok_or_else(absent)?, request).await
    }

    pub async fn call<R: Spoken>(&self, address: &Address, request: &R) -> ClientResult<R::Response> {
        self.call_within(address, request, self.timeout).await
    }

    async fn call_within<R: Spoken>(
        &self,
        address: &Address,
        request: &R,
        timeout: Duration,
    ) -> ClientResult<R::Response> {
        let name = R::NAME.trim_end_matches("Request");
        let range = self.versions_of(address).await?.get(&R::KEY).copied();
        let version =
            range.and_then(|(min, max)| R::SPOKEN.rev().find(|version| (min..=max).contains(version)));
        let version = version.ok_or_else(|| {
            let lacking = ClientError::new(format!(
                "{address} has no version of {name} that this command speaks; use a newer broker"
            ));
            lacking.with_code(ErrorCode::UnsupportedVersion)
        })?;
        let mut frame = header(R::KEY, version, R::header_version(version) >= 2);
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
        let exchanged = self.peers.exchange(address, frame.into(), timeout).await;
        exchanged.map_err(|error| ClientError::of_connection(address, &error, is_first))
    }

    /// Read by hand, since the decoder must not meet whatever else may listen there.
    async fn versions_of(&self, address: &Address) -> ClientResult<Arc<Versions>> {
        if let Some(known) = self.versions.lock().get(address) {
            return Ok(known.clone());
        }
        let response = self.exchange(address, header(18, 0, false), self.timeout).await?;
        let read = |reader: &mut Reader<'_>| -> Result<Versions, Malformed> {
            reader.take(6).and_then(|_| reader.array(|api| Ok((api.i16()?, (api.i16()?, api.i16()?)))))
        };
        let versions = Arc::new(read(&mut Reader::new(&response)).map_err(|_| not_kafka(address))?);
        self.versions.lock().insert(address.clone(), versions.clone());
        Ok(versions)
    }

    fn note_brokers(&self, metadata: &MetadataResponse) {
        let brokers = metadata
            .brokers
            .iter()
            .map(|it| (it.node_id.0, Address { host: it.host.to_string(), port: it.port as u16 }));
        *self.brokers.lock() = brokers.collect();
    }

    /// One attempt. `None` is all topics, and no topic's error is looked at.
    pub async fn metadata(&self, topics: Option<&[&str]>, creates: bool) -> ClientResult<MetadataResponse> {
        let topics = topics.map(|names| {
            names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name)))).collect()
        });
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(creates);
        let mut metadata = self.call_any(&request).await.inspect(|answer| self.note_brokers(answer))?;
        metadata.topics.sort_by(|a, b| a.name.cmp(&b.name));
        metadata.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|it| it.partition_index));
        Ok(metadata)
    }

    pub async fn all_metadata(&self) -> ClientResult<MetadataResponse> {
        self.retry(async || self.metadata(None, false).await).await
    }

    /// One attempt.
    async fn look_up(&self, name: &str, creates: bool) -> ClientResult<MetadataResponseTopic> {
        let topic = self.metadata(Some(&[name]), creates).await?.topics.pop().unwrap_or_default();
        check(topic.error_code, None, format_args!("topic {name:?}")).map(|()| topic)
    }

    pub async fn topic(&self, name: &str) -> ClientResult<MetadataResponseTopic> {
        self.retry(async || self.look_up(name, false).await).await
    }

    /// The partitions that each broker leads now.
    async fn by_leader<'a>(
        &self,
        partitions: impl Iterator<Item = &'a Partition>,
    ) -> ClientResult<BTreeMap<i32, Vec<&'a Partition>>> {
        let (mut topics, mut leaders) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for partition @ (name, index) in partitions {
            if !topics.contains_key(name) {
                topics.insert(name, self.look_up(name, false).await?.partitions);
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

pub fn name_of(topic: &MetadataResponseTopic) -> &str {
    topic.name.as_ref().map_or("", |name| name)
}

fn header(key: i16, version: i16, is_flexible: bool) -> Vec<u8> {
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

/// Nests partitions under their topics, as requests do.
fn per_topic<'a, T: 'a, P, R>(
    items: impl IntoIterator<Item = (&'a Partition, T)>,
    partition: impl Fn(i32, T) -> P,
    topic: impl Fn(kafka_protocol::messages::TopicName, Vec<P>) -> R,
) -> Vec<R> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    items
        .into_iter()
        .for_each(|((name, index), item)| topics.entry(name).or_default().push(partition(*index, item)));
    topics.into_iter().map(|(name, partitions)| topic(text(name), partitions)).collect()
}
