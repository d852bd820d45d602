//! ElectLeaders. v1 adds unclean elections.

use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::*;

use crate::api::prelude::*;
use crate::controller::{Decider, Election};

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape =
    shape!(election_type: I8 since 1, topics: [name: STRING, partitions: I32S], timeout_ms: I32);

pub async fn handle(call: &Call, request: ElectLeadersRequest, alter: Right) -> Reply {
    let (asked, named) = (request.topic_partitions.clone(), request.topic_partitions);
    let results = match request.election_type {
        _ if let Err(code) = call.check_cluster(alter) => Err(code.into()),
        _ if named.as_ref().is_some_and(Vec::is_empty) => Ok(Vec::new()),
        0 => call.decide(|decider| elect(decider, asked, Election::Preferred)).await,
        1 => call.decide(|decider| elect(decider, asked, Election::Unclean)).await,
        _ => Err(Refusal::new(ErrorCode::InvalidRequest, "The election type is unknown.")),
    };
    let code = if call.version() >= 1 { results.code() } else { 0 };
    let results = results.unwrap_or_else(|refusal| {
        named.iter().flatten().map(|topic| answer(topic, |_| Err(refusal.code))).collect()
    });
    call.reply(ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results))
}

/// With no topics named, it is every partition, and those that need no election are left out.
fn elect(
    decider: &mut Decider<'_>,
    named: Option<Vec<TopicPartitions>>,
    election: Election,
) -> Vec<ReplicaElectionResult> {
    let is_all = named.is_none();
    let topics = named.unwrap_or_else(|| {
        let topics = decider.image.topics.values();
        topics
            .map(|it| {
                TopicPartitions::default()
                    .with_topic(text(&it.name))
                    .with_partitions((0..it.partitions.len() as i32).collect())
            })
            .collect()
    });
    let elect = |topic: &TopicPartitions| {
        let mut result = answer(topic, |index| decider.hold_election(&topic.topic, index, election));
        result.partition_result.retain(|it| !is_all || it.error_code != ErrorCode::ElectionNotNeeded.code());
        result
    };
    topics.iter().map(elect).collect()
}

fn answer(
    topic: &TopicPartitions,
    mut outcome: impl FnMut(i32) -> Result<(), ErrorCode>,
) -> ReplicaElectionResult {
    let partitions = topic.partitions.iter().map(|index| {
        let outcome = outcome(*index);
        PartitionResult::default()
            .with_partition_id(*index)
            .with_error_code(outcome.code())
            .with_error_message(outcome.message())
    });
    ReplicaElectionResult::default()
        .with_topic(topic.topic.clone())
        .with_partition_result(partitions.collect())
}
