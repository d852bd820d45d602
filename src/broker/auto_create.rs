//! Creates the topics that no client has sent CreateTopics for: a missing topic on its first use, the
//! internal topics, those that `create.topics` declares, those of streams groups, and dead-letter topics.
//!
//! Unless the caller gives settings, they get this broker's defaults. They are created under the node's own authority. On the active
//! controller that is a function call. Any other node sends it a CreateTopics request, as a Kafka broker
//! does. Either way, the audit line names the client whose request has caused the creation.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::{Decodable, Encodable, Request};

use super::audit;
use super::controller_gateway::{ControllerGateway, ControllerResponse};
use crate::config::{Config, InternalTopic};
use crate::controller::NewTopic;
use crate::platform::{Actor, Meter};
use crate::protocol::{ApiError, ClientId, ErrorCode, text, wire};
use crate::replication::MetadataCache;
use crate::security::Principal;

/// How long a creation may take. After that, a client that asked for metadata is better served by a retriable
/// error.
const CREATION_TIMEOUT: Duration = Duration::from_secs(5);
/// The last version without tagged fields. Its response does not list each topic's settings, and so is small.
const CREATE_TOPICS_VERSION: i16 = 4;
const DECLARED_RETRY_BACKOFF: Duration = Duration::from_millis(500);
/// While a declared topic cannot be created, one in this many attempts logs a warning.
const ATTEMPTS_PER_WARNING: u64 = 20;
/// How often the log repeats that a replication factor cannot be met, while clients keep asking for the
/// topic.
const FACTOR_WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// How much of a client's id is passed on to the audit log.
const MAX_CLIENT_ID_BYTES: usize = 255;

/// On whose account topics are created.
struct Requester {
    /// The name and the address of whoever has caused the creation, with the node's own authority.
    principal: Principal,
    /// The client id of the creation, which tells it from a client's own CreateTopics in the audit log.
    client_id: Vec<u8>,
}

impl Requester {
    fn client(client: &Principal, client_id: &ClientId) -> Self {
        let mut principal = Principal::node();
        principal.user.clone_from(&client.user);
        principal.host = client.host;
        let client_id = client_id.as_bytes();
        let client_id = &client_id[..client_id.len().min(MAX_CLIENT_ID_BYTES)];
        Self { principal, client_id: [b"auto-create:".as_slice(), client_id].concat() }
    }

    /// The node itself, because of the setting `cause`.
    fn node(config: &Config, cause: &str) -> Self {
        let mut principal = Principal::node();
        principal.user = format!("node-{}", config.broker.node_id);
        Self { principal, client_id: cause.into() }
    }

    fn actor(&self) -> Actor {
        Actor::new(Some(&self.principal.user), self.principal.host, &self.client_id)
    }
}

/// Creates topics on this node's own behalf, with no ACL check.
#[derive(Debug, Clone)]
pub(super) struct AutoTopicCreator {
    pub config: Arc<Config>,
    pub metadata_cache: Arc<MetadataCache>,
    pub controller: Arc<ControllerGateway>,
    pub meter: Arc<Meter>,
}

impl AutoTopicCreator {
    /// Resolves once every declared topic exists. The brokers that are to hold its replicas may have to start
    /// first.
    pub async fn await_declared(&self) {
        for attempt in 1.. {
            let Some(why) = self.create_declared().await else { return };
            if attempt % ATTEMPTS_PER_WARNING == 0 {
                tracing::warn!("not ready, because a topic in create.topics cannot be created: {why}");
            }
            tokio::time::sleep(DECLARED_RETRY_BACKOFF).await;
        }
    }

    /// Tries once to create the declared topics that are missing. If one is still missing, returns the
    /// reason.
    pub async fn create_declared(&self) -> Option<String> {
        let image = self.metadata_cache.view().image.clone();
        let declared = self.config.declared_topics.iter().filter(|_| self.config.cluster.is_broker);
        let missing: Vec<_> =
            declared.map(|topic| &*topic.name).filter(|name| !image.topics.contains_key(*name)).collect();
        if missing.is_empty() {
            return None;
        }
        let requester = Requester::node(&self.config, "create.topics");
        let mut results = self.create_for(&requester, &missing).await.into_iter().zip(missing);
        results.find_map(|(result, name)| Some(format!("{name}: {}", result.err()?.message)))
    }

    /// Creates topics that a client needs, whose names must be legal and distinct, and returns one result for
    /// each. A topic that someone else has created meanwhile counts as created.
    pub async fn create(
        &self,
        names: &[&str],
        principal: &Principal,
        client_id: &ClientId,
    ) -> Vec<Result<(), ApiError>> {
        let results = self.create_for(&Requester::client(principal, client_id), names).await;
        for (name, result) in names.iter().zip(&results) {
            if let Err(error) = result {
                self.warn_of_refusal(name, error);
            }
        }
        results
    }

    /// As [`Self::create`], for topics whose settings a client has given. The caller must have checked its rights.
    pub async fn create_as_given(
        &self,
        topics: Vec<NewTopic>,
        principal: &Principal,
        client_id: &ClientId,
    ) -> Vec<Result<(), ApiError>> {
        self.create_topics(&Requester::client(principal, client_id), topics).await
    }

    /// Creates a topic that takes dead letters.
    pub async fn create_dead_letter_topic(&self, name: &str) -> Result<(), ApiError> {
        let mut topic = default_topic(name, &self.config);
        topic.config.push(("errors.deadletterqueue.group.enable".into(), Some("true".into())));
        let requester = Requester::node(&self.config, "errors.deadletterqueue.auto.create.topics.enable");
        self.create_topics(&requester, vec![topic]).await.remove(0)
    }

    /// Logs a refusal that only an operator can end. A Metadata response has no field for the reason, and
    /// most clients retry FindCoordinator in silence.
    fn warn_of_refusal(&self, name: &str, error: &ApiError) {
        let why = &error.message;
        match error.code {
            ErrorCode::PolicyViolation if self.meter.may_log("automatic creation") => {
                tracing::warn!("a topic cannot be created on first use. {why}");
            }
            ErrorCode::InvalidReplicationFactor
                if self.meter.may_log_every(FACTOR_WARNING_INTERVAL, factor_setting(name, &self.config)) =>
            {
                tracing::warn!(
                    "{name} cannot be created on first use, so the clients that need it wait. {why}"
                );
            }
            _ => {}
        }
    }

    /// Words the controller's refusal in terms of this node's setting, if that asks for more replicas than
    /// there are brokers. The controller knows only the number.
    fn explain_factor(&self, name: &str, refusal: ApiError) -> ApiError {
        let brokers = self.metadata_cache.view().image.brokers.len();
        let factor = default_topic(name, &self.config).replication_factor;
        let missing = usize::try_from(factor).unwrap_or(0).saturating_sub(brokers);
        if missing == 0 {
            return refusal;
        }
        let setting = factor_setting(name, &self.config);
        let why = format!(
            "{setting} asks for {factor} replicas, and the cluster has {brokers} broker(s). Start {missing} \
             more, or lower or unset it on every broker and restart them."
        );
        ApiError::new(refusal.code, why)
    }

    /// Creates topics with this broker's defaults.
    async fn create_for(&self, requester: &Requester, names: &[&str]) -> Vec<Result<(), ApiError>> {
        if names.len() > self.config.broker.max_new_partitions {
            // The controller would refuse them all, and must not spend a decision on each name.
            let why = "One request names more missing topics than max.new.partitions allows.";
            return vec![Err(ApiError::new(ErrorCode::PolicyViolation, why)); names.len()];
        }
        let topics = names.iter().map(|name| default_topic(name, &self.config)).collect();
        let results = names.iter().zip(self.create_topics(requester, topics).await);
        let explain = |name: &str, error: ApiError| match error.code {
            ErrorCode::InvalidReplicationFactor => self.explain_factor(name, error),
            _ => error,
        };
        results.map(|(name, result)| result.map_err(|error| explain(name, error))).collect()
    }

    async fn create_topics(&self, requester: &Requester, topics: Vec<NewTopic>) -> Vec<Result<(), ApiError>> {
        let creation = self.create_at_controller(requester, &topics);
        let created = tokio::time::timeout(CREATION_TIMEOUT, creation).await;
        if created.is_err() {
            // The decision may still commit, and nobody may be left to write its line.
            let events = topics.iter().map(audit::topic_creation);
            let changes = events.map(|event| (event, ErrorCode::RequestTimedOut.code()));
            audit::record_all(&self.meter.audit, &requester.actor(), topics.len(), changes);
        }
        let mut results = created.ok().flatten().unwrap_or_default().into_iter();
        let outcome = |_| -> Result<(), ApiError> {
            let Err(error) = results.next().ok_or(ErrorCode::LeaderNotAvailable)? else { return Ok(()) };
            match error.code {
                ErrorCode::TopicAlreadyExists => Ok(()),
                ErrorCode::NotController | ErrorCode::RequestTimedOut => {
                    Err(ErrorCode::LeaderNotAvailable.into())
                }
                _ => Err(error),
            }
        };
        topics.iter().map(outcome).collect()
    }

    /// Returns one result for each topic, or `None` if the controller's response is missing or malformed.
    async fn create_at_controller(
        &self,
        requester: &Requester,
        topics: &[NewTopic],
    ) -> Option<Vec<Result<(), ApiError>>> {
        let topics = || topics.iter().cloned();
        let local = async {
            let topics: Vec<_> = topics().collect();
            let events: Vec<_> = topics.iter().map(audit::topic_creation).collect();
            let results = self.controller.create_topics(topics, false).await;
            audit::record_topic_creations(&self.meter.audit, &requester.actor(), events, &results);
            results
        };
        let frame = || encode_request(topics(), &requester.client_id);
        match self.controller.route(&requester.principal, frame, local).await {
            ControllerResponse::Local(results) => {
                Some(results.into_iter().map(|result| result.map(drop)).collect())
            }
            ControllerResponse::Forwarded(frame) => decode_response(frame),
            ControllerResponse::Rejected => None,
        }
    }
}

/// The topic that is created for `name`. A declared topic gets its declared layout, even if a client's
/// request is the first to need it.
fn default_topic(name: &str, config: &Config) -> NewTopic {
    let new_topic = |partitions, replication_factor: Option<i16>, settings: &[(&str, Option<String>)]| {
        let given = settings.iter().filter(|(_, value)| value.is_some());
        NewTopic {
            name: name.into(),
            partitions,
            replication_factor: replication_factor.unwrap_or(-1),
            assignments: Vec::new(),
            config: given.map(|(setting, value)| (setting.to_string(), value.clone())).collect(),
        }
    };
    if let Some(internal) = InternalTopic::named(name) {
        let layout = (internal.layout)(&config.broker);
        let settings = [
            ("cleanup.policy", Some("compact".into())),
            ("compression.type", Some(internal.compression.into())),
            ("segment.bytes", Some(layout.segment_bytes.to_string())),
            ("min.insync.replicas", layout.min_isr.map(|count| count.to_string())),
        ];
        return new_topic(layout.partitions, layout.replication_factor, &settings);
    }
    let declared = config.declared_topics.iter().find(|topic| *topic.name == *name);
    new_topic(
        declared.and_then(|topic| topic.partitions).unwrap_or(config.broker.num_partitions),
        declared.and_then(|topic| topic.replicas).or(config.broker.default_replication_factor),
        &[("cleanup.policy", declared.and_then(|topic| topic.cleanup_policy).map(Into::into))],
    )
}

/// The setting from which [`default_topic`] takes the topic's replication factor.
fn factor_setting(name: &str, config: &Config) -> &'static str {
    let is_declared =
        config.declared_topics.iter().any(|topic| *topic.name == *name && topic.replicas.is_some());
    match InternalTopic::named(name) {
        Some(internal) => internal.replication_factor_setting,
        None if is_declared => "create.topics",
        None => "default.replication.factor",
    }
}

/// A CreateTopics request for a controller on another node.
fn encode_request(topics: impl Iterator<Item = NewTopic>, client_id: &[u8]) -> Bytes {
    let topics = topics.map(|topic| {
        let configs = topic.config.into_iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(value.map(Into::into))
        });
        CreatableTopic::default()
            .with_name(text(&topic.name))
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replication_factor)
            .with_configs(configs.collect())
    });
    // The header has correlation id 0, and ends with the client id.
    let mut frame = wire::encode(false, |header| {
        header.i16(CreateTopicsRequest::KEY).i16(CREATE_TOPICS_VERSION).i32(0).i16(client_id.len() as i16);
    });
    frame.extend_from_slice(client_id);
    let request = CreateTopicsRequest::default().with_topics(topics.collect());
    request
        .encode(&mut frame, CREATE_TOPICS_VERSION)
        .expect("each string has come from a request or a setting, and so fits one");
    frame.into()
}

/// The result for each topic in the response to [`encode_request`], or `None` if the frame is malformed.
fn decode_response(mut frame: Bytes) -> Option<Vec<Result<(), ApiError>>> {
    // Skip the frame's length and the correlation id.
    frame.try_get_u64().ok()?;
    let response = CreateTopicsResponse::decode(&mut frame, CREATE_TOPICS_VERSION).ok()?;
    let results = response.topics.into_iter().map(|topic| match ErrorCode::try_from_code(topic.error_code) {
        None => Ok(()),
        Some(code) => Err(ApiError::new(code, topic.error_message.unwrap_or_default().to_string())),
    });
    Some(results.collect())
}
