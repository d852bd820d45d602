//! CreateTopics creates topics, or only validates the request.
//!
//! v4 lets the broker's defaults decide the partition count and the replication factor. v5 returns each
//! topic's settings, v6 adds the error THROTTLING_QUOTA_EXCEEDED, and v7 returns its id.

use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::create_topics_response::*;

use crate::api::prelude::*;
use crate::broker::operations::{OverMutationQuota, named_twice};
use crate::controller::{CreatedTopic, NewTopic};

pub const VERSIONS: Versions = 2..=7;
pub const SHAPE: Shape = shape!(
    topics: [
        name: STRING,
        partitions: I32,
        replication_factor: I16,
        assignments: [index: I32, brokers: I32S],
        configs: [name: STRING, value: STRING],
    ],
    timeout_ms: I32,
    validate_only: BOOL,
);

/// The response lists every setting of each topic, so for more topics than this it is built off the async
/// workers.
const MAX_INLINE_TOPICS: usize = 100;

pub async fn handle(call: &Call, mut request: CreateTopicsRequest) -> ResponseAction {
    let repeated = duplicates(request.topics.iter().map(|topic| topic.name.clone()));
    request.topics.retain(|topic| !repeated.contains(&topic.name));
    let topics = request.topics.iter().map(new_topic).collect();
    let when_over = OverMutationQuota::refuse_if(call.version >= 6);
    let results = call.context.create_topics(topics, request.validate_only, when_over).await;

    // Kafka lists the topics that it has tried to create, then those that are named twice, then the forbidden
    // ones.
    let mut results: Vec<_> = request.topics.into_iter().map(|topic| topic.name).zip(results).collect();
    let is_forbidden = |(_, result): &mut (_, Result<_, ApiError>)| {
        result.code() == ErrorCode::TopicAuthorizationFailed.code()
    };
    let forbidden: Vec<_> = results.extract_if(.., is_forbidden).collect();
    let is_large = results.len() > MAX_INLINE_TOPICS;
    let results = results
        .into_iter()
        .chain(repeated.into_iter().map(|name| (name, Err(named_twice()))))
        .chain(forbidden);
    let topics = results.map(|(name, result)| {
        let topic = match &result {
            Ok(created) if call.version >= 5 => describe(call, &name, created),
            _ => CreatableTopicResult::default(),
        };
        topic.with_name(name).with_error_code(result.code()).with_error_message(result.message())
    });
    let respond = async { call.reply(CreateTopicsResponse::default().with_topics(topics.collect())) };
    if is_large { call.context.run_listing(respond).await } else { respond.await }
}

fn new_topic(topic: &CreatableTopic) -> NewTopic {
    let assignments = topic
        .assignments
        .iter()
        .map(|partition| (partition.partition_index, node_ids(&partition.broker_ids)));
    NewTopic {
        name: topic.name.to_string(),
        partitions: topic.num_partitions,
        replication_factor: topic.replication_factor,
        assignments: assignments.collect(),
        config: topic.configs.iter().map(|config| (config.name.to_string(), owned(&config.value))).collect(),
    }
}

fn describe(call: &Call, name: &str, created: &CreatedTopic) -> CreatableTopicResult {
    let topic = CreatableTopicResult::default().with_topic_id(created.id.0);
    let settings = match call.context.describe_created_topic(name, created) {
        Ok(settings) => settings,
        Err(code) => return topic.with_topic_config_error_code(code.code()),
    };
    let configs = settings.into_iter().map(|described| {
        CreatableTopicConfigs::default()
            .with_name(described.setting.name.into())
            .with_config_source(described.source() as i8)
            .with_value(described.value.map(Into::into))
    });
    topic
        .with_num_partitions(created.partitions)
        .with_replication_factor(created.replication_factor)
        .with_configs(Some(configs.collect()))
}
