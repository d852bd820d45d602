//! CreatePartitions adds partitions to existing topics (KIP-195).
//!
//! v3 adds the error THROTTLING_QUOTA_EXCEEDED.

use kafka_protocol::messages::create_partitions_request::*;
use kafka_protocol::messages::create_partitions_response::*;

use crate::api::prelude::*;
use crate::broker::operations::{NewPartitions, OverMutationQuota, named_twice};

pub const VERSIONS: Versions = 0..=3;
pub const SHAPE: Shape = shape!(
    topics: [name: STRING, count: I32, assignments: [brokers: I32S]],
    timeout_ms: I32,
    validate_only: BOOL,
);

pub async fn handle(call: &Call, mut request: CreatePartitionsRequest) -> ResponseAction {
    let repeated = duplicates(request.topics.iter().map(|topic| topic.name.clone()));
    keep_first(&mut request.topics, |topic| topic.name.clone());
    let topics = request.topics.iter().map(|topic| match repeated.contains(&topic.name) {
        true => Err(named_twice()),
        false => Ok(new_partitions(topic)),
    });
    let when_over = OverMutationQuota::refuse_if(call.version >= 3);
    let results = call.context.create_partitions(topics.collect(), request.validate_only, when_over).await;
    let responses = results.into_iter().zip(request.topics).map(|(result, topic)| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(result.code())
            .with_error_message(result.message())
    });
    // Kafka lists the topics that are named twice or are forbidden first.
    let mut responses: Vec<_> = responses.collect();
    let forbidden = ErrorCode::TopicAuthorizationFailed.code();
    responses.sort_by_cached_key(|topic| topic.error_code != forbidden && !repeated.contains(&topic.name));
    call.reply(CreatePartitionsResponse::default().with_results(responses))
}

fn new_partitions(topic: &CreatePartitionsTopic) -> NewPartitions {
    let assignments = topic.assignments.as_ref();
    NewPartitions {
        topic: topic.name.to_string(),
        count: topic.count,
        assignments: assignments
            .map(|all| all.iter().map(|partition| node_ids(&partition.broker_ids)).collect()),
    }
}
