//! CreatePartitions.

use kafka_protocol::messages::create_partitions_request::*;
use kafka_protocol::messages::create_partitions_response::*;

use super::named_twice;
use crate::api::prelude::*;
use crate::types::NodeId;

pub const VERSIONS: Versions = 0..=3;
pub const SHAPE: Shape = shape!(topics: [name: STRING, count: I32, assignments: [brokers: I32S]], timeout_ms: I32, validate_only: BOOL);

pub async fn handle(call: &Call, mut request: CreatePartitionsRequest, alter: Right) -> Reply {
    let repeated = repeated(request.topics.iter().map(|topic| topic.name.clone()));
    keep_first(&mut request.topics, |topic| topic.name.clone());
    request
        .topics
        .sort_by_cached_key(|topic| call.may(alter, &topic.name) && !repeated.contains(&topic.name));
    let parts = request.topics.iter().map(|topic| {
        if repeated.contains(&topic.name) {
            Err(named_twice())
        } else {
            Ok(call.check(alter, &topic.name).map(|()| topic.clone())?)
        }
    });
    let (parts, validate_only): (Vec<_>, _) = (parts.collect(), request.validate_only);
    // One decision, because `max.new.partitions` counts for the whole request.
    let results = call.decide(move |decider| {
        let grow = |part: Result<CreatePartitionsTopic, Refusal>| {
            let replicas =
                |it: &CreatePartitionsAssignment| it.broker_ids.iter().map(|id| NodeId(id.0)).collect();
            let topic = part?;
            decider.grow_topic(
                &topic.name,
                topic.count,
                topic.assignments.map(|all| all.iter().map(replicas).collect()),
            )
        };
        let results = parts.into_iter().map(grow).collect();
        if validate_only {
            decider.discard();
        }
        results
    });
    let answers =
        each(results.await, request.topics.len()).into_iter().zip(request.topics).map(|(result, topic)| {
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(result.code())
                .with_error_message(result.message())
        });
    call.reply(CreatePartitionsResponse::default().with_results(answers.collect()))
}
