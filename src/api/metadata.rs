//! Metadata. v1 tells no topics from all; v4 can forbid creation; v8 has authorized operations;
//! v10 has topic ids, and v12 can ask by them.
//!
//! A topic that is created here is described at once. Kafka would answer that it is unknown, and have
//! the client ask again.

use std::collections::HashMap;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::*;

use super::endpoints::{Endpoint, broker_ids};
use super::prelude::*;
use crate::metadata::{CLUSTER_NAME, ResourceKind, Topic};
use crate::replication::View;
use crate::types::{Id, NodeId, TopicName, is_internal_topic};

pub const VERSIONS: Versions = 0..=13;
pub const SHAPE: Shape = shape!(
    topics: [topic_id: UUID since 10, name: STRING],
    allow_auto_topic_creation: BOOL since 4,
    include_cluster_operations: BOOL since 8 until 10,
    include_topic_operations: BOOL since 8,
);

/// A response with more partitions than this takes too long for an async worker.
const QUICK_PARTITIONS: usize = 2000;

pub async fn handle(
    call: &Call,
    request: MetadataRequest,
    see: Right,
    create: Right,
    create_any: Right,
) -> Reply {
    let mut wanted = request.topics.filter(|topics| !topics.is_empty() || call.version() > 0);
    let by_id = wanted.iter().flatten().any(|topic| !topic.topic_id.is_nil());
    if let Some(topics) = &mut wanted {
        if (by_id && call.version() < 12) || (!by_id && topics.iter().any(|topic| topic.name.is_none())) {
            let refused = topics.iter().map(|topic| {
                failed(topic, ErrorCode::InvalidRequest).with_name(topic.name.clone().or(Some(text(""))))
            });
            let response = MetadataResponse::default().with_error_code(ErrorCode::InvalidRequest.code());
            return call.reply(response.with_topics(refused.collect()));
        }
        topics.retain(|topic| by_id != topic.topic_id.is_nil());
        keep_first(topics, |topic| (topic.topic_id, topic.name.clone().filter(|_| !by_id)));
    }
    let creates = request.allow_auto_topic_creation && call.config.broker.auto_create_topics && !by_id;
    let visible =
        wanted.iter().flatten().filter(|_| creates).filter_map(|topic| Some(topic.name.as_ref()?.as_str()));
    let may_create =
        |name: &str| if call.may_cluster(create_any) { Ok(()) } else { call.check(create, name) };
    let failures =
        create_missing(call, visible.filter(|name| call.may(see, name)).collect(), may_create).await;

    let view = call.replicas.view();
    let operations = |name: &str| {
        call.operations_if(request.include_topic_authorized_operations, ResourceKind::Topic, name)
    };
    let refused = |asked: &MetadataRequestTopic| failed(asked, see.refusal()).with_is_internal(false);
    let look_up = |asked: &MetadataRequestTopic| match asked.name.as_ref().filter(|_| !by_id) {
        None => match view.image.topic_by_id(Id(asked.topic_id)) {
            Some(topic) if call.check(see, &topic.name).is_err() => refused(asked).with_name(None),
            Some(topic) => {
                describe(call, &view, topic).with_topic_authorized_operations(operations(&topic.name))
            }
            None => failed(asked, ErrorCode::UnknownTopicId).with_name(None),
        },
        Some(name) if call.check(see, name).is_err() => refused(asked),
        Some(name) if failures.get(name.as_str()) == Some(&create.refusal()) => {
            failed(asked, create.refusal())
        }
        Some(name) => match view.image.topics.get(name.as_str()) {
            Some(topic) => describe(call, &view, topic),
            None if TopicName::new(name).is_err() => failed(asked, ErrorCode::InvalidTopicException),
            None => failed(
                asked,
                failures.get(name.as_str()).copied().unwrap_or(ErrorCode::UnknownTopicOrPartition),
            ),
        }
        .with_topic_authorized_operations(operations(name)),
    };
    let partitions = match &wanted {
        Some(wanted) => {
            let find = |asked: &MetadataRequestTopic| match &asked.name {
                Some(name) if !by_id => view.image.topics.get(name.as_str()),
                _ => view.image.topic_by_id(Id(asked.topic_id)),
            };
            wanted.iter().filter_map(find).map(|topic| topic.partitions.len()).sum()
        }
        None => view.image.user_partitions,
    };
    let respond = async {
        let topics: Vec<_> = match &wanted {
            Some(wanted) => wanted.iter().map(look_up).collect(),
            None => view
                .image
                .topics
                .values()
                .filter(|topic| call.may(see, &topic.name))
                .map(|topic| {
                    describe(call, &view, topic).with_topic_authorized_operations(operations(&topic.name))
                })
                .collect(),
        };
        if wanted.is_some()
            && topics.iter().flat_map(|topic| &topic.partitions).any(|it| it.leader_id == view.node.0)
        {
            call.note_referral();
        }
        let brokers = call.active_endpoints(&view).into_iter().map(|Endpoint { id, host, port, rack }| {
            MetadataResponseBroker::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
        });
        call.reply(
            MetadataResponse::default()
                .with_brokers(brokers.collect())
                .with_cluster_id(Some(text(&view.image.cluster_name)))
                .with_controller_id(call.controller_id(&view))
                .with_topics(topics)
                .with_cluster_authorized_operations(call.operations_if(
                    request.include_cluster_authorized_operations,
                    ResourceKind::Cluster,
                    CLUSTER_NAME,
                )),
        )
    };
    if partitions > QUICK_PARTITIONS { call.run_metadata_listing(respond).await } else { respond.await }
}

/// Returns why some could not be created.
async fn create_missing<'a>(
    call: &Call,
    mut names: Vec<&'a str>,
    may_create: impl Fn(&str) -> Result<(), ErrorCode>,
) -> HashMap<&'a str, ErrorCode> {
    let image = call.replicas.view().image.clone();
    names.retain(|name| !image.topics.contains_key(*name));
    let mut failures: HashMap<_, _> =
        names.iter().filter_map(|name| Some((*name, may_create(name).err()?))).collect();
    names.retain(|name| !failures.contains_key(name) && TopicName::new(name).is_ok());
    if !names.is_empty() {
        let results = call.services.create_automatically(&names).await;
        failures.extend(
            names.into_iter().zip(results).filter_map(|(name, result)| Some((name, result.err()?.code))),
        );
    }
    failures
}

fn failed(asked: &MetadataRequestTopic, code: ErrorCode) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(code.code())
        .with_name(asked.name.clone())
        .with_topic_id(asked.topic_id)
        .with_is_internal(asked.name.as_ref().is_some_and(|name| is_internal_topic(name)))
}

fn describe(call: &Call, view: &View, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        let (leader, offline) = call.availability(view, topic, index);
        MetadataResponsePartition::default()
            .with_error_code(leader.ok_or(ErrorCode::LeaderNotAvailable).code())
            .with_partition_index(index)
            .with_leader_id(leader.unwrap_or(NodeId::NONE).0.into())
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(broker_ids(&state.replicas))
            .with_isr_nodes(broker_ids(&state.in_sync))
            .with_offline_replicas(offline)
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
}
