//! CreateTopics. v4 allows the defaults; v5 returns the settings; v7 returns the id.

use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::create_topics_response::*;

use super::named_twice;
use crate::api::prelude::*;
use crate::controller::{Created, NewTopic};
use crate::types::NodeId;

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

pub async fn handle(call: &Call, mut request: CreateTopicsRequest) -> Reply {
    let repeated = repeated(request.topics.iter().map(|topic| topic.name.clone()));
    request.topics.retain(|topic| !repeated.contains(&topic.name));
    let (topics, validate_only): (Vec<_>, _) =
        (request.topics.iter().map(new_topic).collect(), request.validate_only);
    if let Ok(controller) = call.controller() {
        controller.let_brokers_gather().await;
    }
    let created = call.decide(move |decider| {
        let created = decider.create_topics(&topics);
        if validate_only {
            decider.discard();
        }
        created
    });
    let created = each(created.await, request.topics.len());
    let results = request
        .topics
        .into_iter()
        .map(|topic| topic.name)
        .zip(created)
        .chain(repeated.into_iter().map(|name| (name, Err(named_twice()))));
    let answers = results.map(|(name, result)| {
        let answer = result.as_ref().map(|created| describe(call, created)).unwrap_or_default();
        answer.with_name(name).with_error_code(result.code()).with_error_message(result.message())
    });
    call.reply(CreateTopicsResponse::default().with_topics(answers.collect()))
}

fn new_topic(topic: &CreatableTopic) -> NewTopic {
    let replicas = |it: &CreatableReplicaAssignment| {
        (it.partition_index, it.broker_ids.iter().map(|id| NodeId(id.0)).collect())
    };
    NewTopic {
        name: topic.name.to_string(),
        partitions: topic.num_partitions,
        replication_factor: topic.replication_factor,
        assignments: topic.assignments.iter().map(replicas).collect(),
        config: topic.configs.iter().map(|config| (config.name.to_string(), owned(&config.value))).collect(),
    }
}

fn describe(call: &Call, created: &Created) -> CreatableTopicResult {
    let settings = call
        .replicas
        .view()
        .image
        .layers(&call.config)
        .describe_topic(&created.config, created.default_min_in_sync);
    let configs = settings.into_iter().map(|described| {
        let config = CreatableTopicConfigs::default()
            .with_name(described.setting.name.into())
            .with_config_source(described.source() as i8);
        config.with_value(described.value.map(Into::into))
    });
    CreatableTopicResult::default()
        .with_topic_id(created.id.0)
        .with_num_partitions(created.partitions)
        .with_replication_factor(created.replication_factor)
        .with_configs(Some(configs.collect()))
}
