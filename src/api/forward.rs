//! Any node accepts a request for the controller, and passes it on whole if it is not the active one (KIP-590).
//!
//! The answer waits until this broker has acted on the outcome, and a moment for the others. So a topic is
//! visible and writable by the time that its creation is acknowledged.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use kafka_protocol::protocol::{Decodable, Encodable, Request};
use tokio::time::Instant;

use super::Services;
use super::prelude::*;
use super::table::{APIS, Place, Running};
use crate::config::BrokerConfig;
use crate::controller::Controller;
use crate::network::{Client, Declined, rpc};
use crate::platform::run_on;
use crate::protocol::{Response, message, wire};
use crate::types::{CONSUMER_OFFSETS, NodeId, TRANSACTION_STATE};

/// How long a request waits for a controller to be elected.
const PATIENCE: Duration = Duration::from_secs(10);
/// Some requests wait for as long as their client asks.
const TIMEOUT: Duration = Duration::from_secs(120);
/// A client that asks for metadata is better served by an error, and asking again.
const AUTOMATIC_PATIENCE: Duration = Duration::from_secs(5);
/// The last version without tagged fields, which needs the least in return.
const CREATE_TOPICS_VERSION: i16 = 4;

message! {
    pub struct Forward {
        origin: NodeId,
        frame: Bytes,
    }
}

// The index of an image that includes the outcome, and the response's frame, unless the request was malformed.
rpc!(Forward: Forward -> (u64, Option<Bytes>););

impl Services {
    /// `here` is the request's handler on this node. With no controller to be found, it gives the error.
    pub(super) async fn at_controller(&self, frame: Bytes, here: Running) -> Reply {
        let (deadline, forward) =
            (Instant::now() + PATIENCE, Forward { origin: self.config.broker.node_id, frame });
        let (index, reply) = loop {
            if let Some(controller) = self.membership.active_controller() {
                break decide(controller, here).await;
            }
            if Instant::now() >= deadline {
                return here.await;
            }
            // Each takes a connection, and the controller needs its own for the quorum.
            let Ok(_turn) = tokio::time::timeout_at(deadline, self.forwarding.acquire()).await else {
                continue;
            };
            let (contacts, forward) = (self.membership.contacts.clone(), forward.clone());
            match run_on(&self.membership.runtime, async move { contacts.call(&forward, TIMEOUT).await })
                .await
            {
                Some((index, Some(frame))) => {
                    break (index, Reply::Ready(Response { bytes: frame.into(), slices: Vec::new() }));
                }
                Some((_, None)) => return Reply::Close("the controller could not answer its request".into()),
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        };
        let _ = tokio::time::timeout(3 * PATIENCE, self.membership.catch_up(index)).await;
        reply
    }

    pub(super) async fn serve_forwarded(
        self: &Arc<Self>,
        client: &Arc<Client>,
        forward: Forward,
    ) -> Result<(u64, Option<Bytes>), Declined> {
        let controller = self.membership.active_controller().ok_or(Declined::NotActive)?;
        let running = self.parse(client, forward.frame).ok().and_then(|(index, call, body)| {
            let api = Some(&APIS[index])
                .filter(|it| it.place == Place::ActiveController && it.versions.contains(&call.version()))?;
            self.check_and_run(api, Call { origin: forward.origin, ..call }, body).ok()
        });
        let Some(running) = running else { return Ok((0, None)) };
        match decide(controller, running).await {
            (index, Reply::Ready(response)) => Ok((index, Some(response.bytes.into()))),
            (index, _) => Ok((index, None)),
        }
    }
}

async fn decide(controller: &Controller, running: Running) -> (u64, Reply) {
    let (reply, index) = (running.await, controller.quorum.image().index);
    controller.let_spread(index).await;
    (index, reply)
}

impl Call {
    /// Creates topics with this broker's defaults. One that exists by now counts as created.
    pub async fn create_automatically(&self, names: &[&str]) -> Vec<Result<(), Refusal>> {
        let topics = names.iter().map(|name| automatic(name, &self.config.broker));
        let created = tokio::time::timeout(
            AUTOMATIC_PATIENCE,
            self.create(CreateTopicsRequest::default().with_topics(topics.collect())),
        );
        let mut results = created.await.ok().flatten().unwrap_or_default().topics.into_iter();
        let outcome = |_| {
            let result = results.next().ok_or(ErrorCode::LeaderNotAvailable)?;
            match ErrorCode::try_from_code(result.error_code) {
                None | Some(ErrorCode::TopicAlreadyExists) => Ok(()),
                Some(ErrorCode::NotController | ErrorCode::RequestTimedOut) => {
                    Err(ErrorCode::LeaderNotAvailable.into())
                }
                Some(code) => Err(Refusal::new(code, owned(&result.error_message).unwrap_or_default())),
            }
        };
        names.iter().map(outcome).collect()
    }

    async fn create(&self, request: CreateTopicsRequest) -> Option<CreateTopicsResponse> {
        let mut frame = wire::encode(false, |header| {
            _ = header.i16(CreateTopicsRequest::KEY).i16(CREATE_TOPICS_VERSION).i32(0).i16(-1)
        });
        request.encode(&mut frame, CREATE_TOPICS_VERSION).ok()?;
        let frame = Bytes::from(frame);
        let (index, call, body) = self.services.parse(&self.client, frame.clone()).ok()?;
        let here = self.check_and_run(&APIS[index], call, body).ok()?;
        let Reply::Ready(response) = self.at_controller(frame, here).await else { return None };
        let mut bytes = Bytes::from(response.bytes);
        // The length and the correlation id.
        bytes.try_get_u64().ok()?;
        CreateTopicsResponse::decode(&mut bytes, CREATE_TOPICS_VERSION).ok()
    }
}

/// A topic that is created because someone asked after it.
fn automatic(name: &str, config: &BrokerConfig) -> CreatableTopic {
    let internal = |compression: &str, segment_bytes: u64, min_in_sync: Option<usize>| {
        let settings = [
            ("cleanup.policy", Some("compact".into())),
            ("compression.type", Some(compression.into())),
            ("segment.bytes", Some(segment_bytes.to_string())),
            ("min.insync.replicas", min_in_sync.map(|count| count.to_string())),
        ];
        let config = |(name, value): (&'static str, Option<String>)| {
            Some(CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value?.into())))
        };
        settings.into_iter().filter_map(config).collect()
    };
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
        _ => (config.num_partitions, config.default_replication_factor, Vec::new()),
    };
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(factor.unwrap_or(-1))
        .with_configs(configs)
}
