//! Topics that no client has asked to create: missing ones, internal ones and those that the settings declare.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::{Decodable, Encodable, Request};

use super::Services;
use super::prelude::*;
use super::table::APIS;
use crate::config::Config;
use crate::network::Client;
use crate::protocol::wire;
use crate::security::Subject;
use crate::types::{CONSUMER_OFFSETS, TRANSACTION_STATE};

/// A client that asks for metadata is better served by an error, and asking again.
const PATIENCE: Duration = Duration::from_secs(5);
/// The last version without tagged fields, which needs the least in return.
const CREATE_TOPICS_VERSION: i16 = 4;
const DECLARED_RETRY: Duration = Duration::from_millis(500);
const ATTEMPTS_PER_WARNING: u64 = 20;

impl Services {
    /// Resolves once every declared topic exists. Brokers that hold its replicas may have to start first.
    pub async fn await_declared(self: &Arc<Self>) {
        for attempt in 1.. {
            let Some(why) = self.create_declared().await else { return };
            if attempt % ATTEMPTS_PER_WARNING == 0 {
                tracing::warn!("not ready, because a topic in create.topics cannot be created: {why}");
            }
            tokio::time::sleep(DECLARED_RETRY).await;
        }
    }

    /// Tries once, and returns why one is still missing.
    pub async fn create_declared(self: &Arc<Self>) -> Option<String> {
        let image = self.replicas.view().image.clone();
        let declared = self.config.declared.iter().filter(|_| self.config.cluster.is_broker);
        let missing: Vec<_> =
            declared.map(|it| &*it.name).filter(|name| !image.topics.contains_key(*name)).collect();
        if missing.is_empty() {
            return None;
        }
        let mut results = self.create_automatically(&missing).await.into_iter().zip(missing);
        results.find_map(|(result, name)| {
            let refusal = result.err()?;
            Some(format!("{name}: {}", refusal.text().map_or(refusal.code.to_string(), |it| it.to_string())))
        })
    }

    /// Creates topics with this broker's defaults, and its own rights. One that exists by now counts as created.
    pub(super) async fn create_automatically(self: &Arc<Self>, names: &[&str]) -> Vec<Result<(), Refusal>> {
        let (listener, subject) = (&self.config.listeners[0], Subject::node());
        let client =
            &Arc::new(Client::new((subject.host, 0).into(), &listener.name, listener.bind.clone(), subject));
        let topics = names.iter().map(|name| automatic(name, &self.config));
        let created = tokio::time::timeout(
            PATIENCE,
            self.create(client, CreateTopicsRequest::default().with_topics(topics.collect())),
        );
        let mut results = created.await.ok().flatten().unwrap_or_default().topics.into_iter();
        let outcome = |_| {
            let result = results.next().ok_or(ErrorCode::LeaderNotAvailable)?;
            match ErrorCode::try_from_code(result.error_code) {
                None | Some(ErrorCode::TopicAlreadyExists) => Ok(()),
                Some(ErrorCode::NotController | ErrorCode::RequestTimedOut) => {
                    Err(ErrorCode::LeaderNotAvailable.into())
                }
                Some(code) => {
                    let why = owned(&result.error_message).unwrap_or_default();
                    // A Metadata response has no room for the reason.
                    if code == ErrorCode::PolicyViolation && self.meter.may_log("automatic creation") {
                        tracing::warn!("a topic cannot be created on first use. {why}");
                    }
                    Err(Refusal::new(code, why))
                }
            }
        };
        names.iter().map(outcome).collect()
    }

    async fn create(
        self: &Arc<Self>,
        client: &Arc<Client>,
        request: CreateTopicsRequest,
    ) -> Option<CreateTopicsResponse> {
        let mut frame = wire::encode(false, |header| {
            _ = header.i16(CreateTopicsRequest::KEY).i16(CREATE_TOPICS_VERSION).i32(0).i16(-1)
        });
        request.encode(&mut frame, CREATE_TOPICS_VERSION).ok()?;
        let frame = Bytes::from(frame);
        let (index, call, body) = self.parse(client, frame.clone()).ok()?;
        let here = self.check_and_run(&APIS[index], call, body).ok()?;
        let Reply::Ready(response) = self.at_controller(client, frame, here).await else { return None };
        let mut bytes = Bytes::from(response.bytes);
        // The length and the correlation id.
        bytes.try_get_u64().ok()?;
        CreateTopicsResponse::decode(&mut bytes, CREATE_TOPICS_VERSION).ok()
    }
}

/// A declared topic gets its declared shape, also if a client's request is the first to create it.
fn automatic(name: &str, Config { broker: config, declared, .. }: &Config) -> CreatableTopic {
    let setting = |(name, value): (&'static str, Option<String>)| {
        Some(CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value?.into())))
    };
    let internal = |compression: &str, segment_bytes: u64, min_in_sync: Option<usize>| {
        let settings = [
            ("cleanup.policy", Some("compact".into())),
            ("compression.type", Some(compression.into())),
            ("segment.bytes", Some(segment_bytes.to_string())),
            ("min.insync.replicas", min_in_sync.map(|count| count.to_string())),
        ];
        settings.into_iter().filter_map(setting).collect()
    };
    let declared = declared.iter().find(|topic| *topic.name == *name);
    let (partitions, factor, configs) = match name {
        CONSUMER_OFFSETS => (
            config.offsets_partitions,
            config.offsets_replication_factor,
            internal("producer", config.offsets_segment_bytes, None),
        ),
        TRANSACTION_STATE => (
            config.transaction_partitions,
            config.transaction_replication_factor,
            internal("uncompressed", config.transaction_segment_bytes, config.transaction_min_in_sync),
        ),
        _ => (
            declared.and_then(|it| it.partitions).unwrap_or(config.num_partitions),
            declared.and_then(|it| it.replicas).or(config.default_replication_factor),
            Vec::from_iter(setting((
                "cleanup.policy",
                declared.and_then(|it| it.cleanup_policy).map(Into::into),
            ))),
        ),
    };
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(factor.unwrap_or(-1))
        .with_configs(configs)
}
