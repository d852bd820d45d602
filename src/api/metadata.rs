//! Metadata returns the brokers, and the leader and the replicas of each partition. It may create missing
//! topics.
//!
//! From v1 on, an empty list asks for no topics and a null list for all. v4 can forbid the creation of
//! topics, and v8 adds the authorized operations. v10 returns topic ids, and v12 can ask by them.
//!
//! As in Kafka, a topic that the request creates is reported as unknown, and the client asks again. Some
//! clients, such as kafka-go, allow creation even in a request that checks whether a deleted topic is gone.

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::*;

use super::prelude::*;
use crate::broker::operations::{TopicCatalog, TopicRef};
use crate::config::is_internal_topic;
use crate::metadata::{CLUSTER_NAME, ResourceType, TopicImage};
use crate::types::{Id, NodeId};

pub const VERSIONS: Versions = 0..=13;
pub const SHAPE: Shape = shape!(
    topics: [topic_id: UUID since 10, name: STRING],
    allow_auto_topic_creation: BOOL since 4,
    include_cluster_operations: BOOL since 8 until 10,
    include_topic_operations: BOOL since 8,
);

/// A response with more partitions than this takes too long to build on an async worker.
const MAX_INLINE_PARTITIONS: usize = 2000;

pub async fn handle(call: &Call, request: MetadataRequest) -> ResponseAction {
    // `None` asks for all topics. In v0 an empty list means that too.
    let mut requested = request.topics.filter(|topics| !topics.is_empty() || call.version > 0);
    let by_id = requested.iter().flatten().any(|topic| !topic.topic_id.is_nil());
    if let Some(topics) = &mut requested {
        if (by_id && call.version < 12) || (!by_id && topics.iter().any(|topic| topic.name.is_none())) {
            let invalid = topics.iter().map(|topic| {
                failed(topic, ErrorCode::InvalidRequest).with_name(topic.name.clone().or(Some(text(""))))
            });
            return call.reply(
                MetadataResponse::with_only_error(ErrorCode::InvalidRequest).with_topics(invalid.collect()),
            );
        }
        // If any topic is named by its id, Kafka ignores all names.
        topics.retain(|topic| by_id != topic.topic_id.is_nil());
        keep_first(topics, |topic| (topic.topic_id, topic.name.clone().filter(|_| !by_id)));
    }
    let creatable = requested.iter().flatten().filter(|_| request.allow_auto_topic_creation && !by_id);
    let creatable = creatable.filter_map(|topic| Some(topic.name.as_ref()?.as_str())).collect();
    let creation_errors = call.context.auto_create_topics(creatable).await;

    let catalog = call.context.describe_topics();
    let find = |topic| match topic_ref(topic) {
        TopicRef::Name(name) if creation_errors.contains_key(name) => Err(ErrorCode::UnknownTopicOrPartition),
        named_by => catalog.get(named_by),
    };
    let found: Option<Vec<_>> =
        requested.as_ref().map(|topics| topics.iter().map(|topic| (topic, find(topic))).collect());
    let partitions = match &found {
        Some(found) => found.iter().filter_map(|(_, topic)| Some(topic.ok()?.partitions.len())).sum(),
        None => catalog.user_partition_count(),
    };
    let with_operations = |response: MetadataResponseTopic, name: &str| {
        let is_requested = request.include_topic_authorized_operations;
        response.with_topic_authorized_operations(call.authorized_operations(
            is_requested,
            ResourceType::Topic,
            name,
        ))
    };
    let describe_requested =
        |&(requested, found): &(&MetadataRequestTopic, Result<&TopicImage, ErrorCode>)| {
            let named_by = topic_ref(requested);
            match (named_by, found) {
                (_, Ok(topic)) => with_operations(describe(&catalog, topic, call.version), &topic.name),
                (TopicRef::Id(_), Err(code @ ErrorCode::TopicAuthorizationFailed)) => {
                    failed(requested, code).with_is_internal(false).with_name(None)
                }
                (TopicRef::Id(_), Err(code)) => failed(requested, code).with_name(None),
                (_, Err(code @ ErrorCode::TopicAuthorizationFailed)) => {
                    failed(requested, code).with_is_internal(false)
                }
                (TopicRef::Name(name), Err(code)) => match creation_errors.get(name).copied().unwrap_or(code)
                {
                    code @ ErrorCode::TopicAuthorizationFailed => failed(requested, code),
                    code => with_operations(failed(requested, code), name),
                },
            }
        };
    let respond = async {
        let topics: Vec<_> = match &found {
            Some(found) => found.iter().map(describe_requested).collect(),
            None => catalog
                .list_from("")
                .map(|topic| with_operations(describe(&catalog, topic, call.version), &topic.name))
                .collect(),
        };
        let cluster = &catalog.cluster;
        let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let this_node = call.context.config().broker.node_id;
        if found.is_some() && partitions.any(|partition| partition.leader_id == this_node.0) {
            cluster.note_referral();
        }
        let brokers = cluster.brokers().filter(|broker| !broker.is_fenced).map(|broker| {
            MetadataResponseBroker::default()
                .with_node_id(broker.node.0.into())
                .with_host(text(&broker.address.host))
                .with_port(broker.address.port.into())
                .with_rack(broker.rack.map(Into::into))
        });
        let is_requested = request.include_cluster_authorized_operations;
        call.reply(
            MetadataResponse::default()
                .with_brokers(brokers.collect())
                .with_cluster_id(Some(text(cluster.cluster_id())))
                .with_controller_id(cluster.controller_for_clients().0.into())
                .with_topics(topics)
                .with_cluster_authorized_operations(call.authorized_operations(
                    is_requested,
                    ResourceType::Cluster,
                    CLUSTER_NAME,
                )),
        )
    };
    if partitions > MAX_INLINE_PARTITIONS {
        call.context.run_metadata_listing(respond).await
    } else {
        respond.await
    }
}

fn topic_ref(topic: &MetadataRequestTopic) -> TopicRef<'_> {
    match &topic.name {
        Some(name) if topic.topic_id.is_nil() => TopicRef::Name(name),
        _ => TopicRef::Id(Id(topic.topic_id)),
    }
}

fn failed(requested: &MetadataRequestTopic, code: ErrorCode) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_error_code(code.code())
        .with_name(requested.name.clone())
        .with_topic_id(requested.topic_id)
        .with_is_internal(requested.name.as_ref().is_some_and(|name| is_internal_topic(name)))
}

fn describe(catalog: &TopicCatalog<'_>, topic: &TopicImage, version: i16) -> MetadataResponseTopic {
    let partitions = (0..).zip(&topic.partitions).map(|(index, state)| {
        let availability = catalog.availability(topic, index);
        let mut partition = MetadataResponsePartition::default()
            .with_error_code(availability.leader.ok_or(ErrorCode::LeaderNotAvailable).code())
            .with_partition_index(index)
            .with_leader_id(availability.leader.unwrap_or(NodeId::NONE).0.into())
            .with_leader_epoch(state.leader_epoch.0)
            .with_replica_nodes(broker_ids(&state.replicas))
            .with_isr_nodes(broker_ids(&state.isr))
            .with_offline_replicas(broker_ids(&availability.offline_replicas));
        if version == 0 {
            omit_offline_replicas(&mut partition);
        }
        partition
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name)))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal_topic(&topic.name))
        .with_partitions(partitions.collect())
}

/// A v0 client expects an address for every replica. So Kafka leaves out the replicas that are offline, and says that it
/// has done so with REPLICA_NOT_AVAILABLE.
fn omit_offline_replicas(partition: &mut MetadataResponsePartition) {
    let offline = std::mem::take(&mut partition.offline_replicas);
    partition.replica_nodes.retain(|node| !offline.contains(node));
    partition.isr_nodes.retain(|node| !offline.contains(node));
    if !offline.is_empty() && partition.error_code == 0 {
        partition.error_code = ErrorCode::ReplicaNotAvailable.code();
    }
}
