//! CreateTopics. v4 allows the defaults; v5 returns the settings; v7 returns the id.

use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::create_topics_response::*;

use super::named_twice;
use crate::api::prelude::*;
use crate::controller::{Created, NewTopic, RESERVED_NAME};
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

/// The response lists every setting of each topic, so for more topics than this it is large.
const QUICK_TOPICS: usize = 100;

pub async fn handle(
    call: &Call,
    mut request: CreateTopicsRequest,
    create: Right,
    create_any: Right,
    see_settings: Right,
) -> Reply {
    let repeated = repeated(request.topics.iter().map(|topic| topic.name.clone()));
    request.topics.retain(|topic| !repeated.contains(&topic.name));
    let is_forbidden = |name: &str| {
        name != RESERVED_NAME && !call.may_cluster(create_any) && call.check(create, name).is_err()
    };
    let forbidden: Vec<_> = request.topics.extract_if(.., |topic| is_forbidden(&topic.name)).collect();
    let (topics, validate_only): (Vec<_>, _) =
        (request.topics.iter().map(new_topic).collect(), request.validate_only);
    if let Some(controller) = call.controller().ok().filter(|_| !topics.is_empty()) {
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
    let count = created.len();
    let results = request
        .topics
        .into_iter()
        .map(|topic| topic.name)
        .zip(created)
        .chain(repeated.into_iter().map(|name| (name, Err(named_twice()))))
        .chain(forbidden.into_iter().map(|topic| (topic.name, Err(create.refusal().into()))));
    let answers = results.map(|(name, result)| {
        let answer = match &result {
            // Earlier versions have no place for any of it.
            Ok(_) if call.version() < 5 => CreatableTopicResult::default(),
            Ok(created) if call.may(see_settings, &name) => describe(call, created),
            Ok(created) => CreatableTopicResult::default()
                .with_topic_id(created.id.0)
                .with_topic_config_error_code(see_settings.refusal().code()),
            Err(_) => CreatableTopicResult::default(),
        };
        answer.with_name(name).with_error_code(result.code()).with_error_message(result.message())
    });
    let respond = async { call.reply(CreateTopicsResponse::default().with_topics(answers.collect())) };
    if count > QUICK_TOPICS { call.run_listing(respond).await } else { respond.await }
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
