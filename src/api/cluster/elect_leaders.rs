//! ElectLeaders moves partitions' leadership to their preferred replicas (KIP-183).
//!
//! v1 adds unclean elections (KIP-460).

use kafka_protocol::messages::ElectLeadersRequest;
use kafka_protocol::messages::elect_leaders_response::*;

use crate::api::prelude::*;
use crate::broker::operations::ElectionResults;
use crate::controller::ElectionType;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape =
    shape!(election_type: I8 since 1, topics: [name: STRING, partitions: I32S], timeout_ms: I32);

pub async fn handle(call: &Call, request: ElectLeadersRequest) -> ResponseAction {
    let election = match request.election_type {
        0 => Ok(ElectionType::Preferred),
        1 => Ok(ElectionType::Unclean),
        _ => Err(ApiError::new(ErrorCode::InvalidRequest, "The election type is unknown.")),
    };
    let requested = request.topic_partitions;
    let topics = requested
        .as_ref()
        .map(|all| all.iter().map(|topic| (topic.topic.to_string(), topic.partitions.clone())).collect());
    let results = call.context.elect_leaders(election, topics).await;
    let error_code = if call.version >= 1 { results.code() } else { 0 };
    // If the request has failed as a whole, each partition that it names gets that error.
    let results = results.unwrap_or_else(|error| {
        let failed = requested.into_iter().flatten().map(|topic| ElectionResults {
            topic: topic.topic.to_string(),
            partitions: topic.partitions.into_iter().map(|index| (index, Err(error.code))).collect(),
        });
        failed.collect()
    });
    let topics = results.into_iter().map(|ElectionResults { topic, partitions }| {
        let partitions = partitions.into_iter().map(|(index, result)| {
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(result.code())
                .with_error_message(result.message())
        });
        ReplicaElectionResult::default().with_topic(text(&topic)).with_partition_result(partitions.collect())
    });
    call.reply(
        ElectLeadersResponse::default()
            .with_error_code(error_code)
            .with_replica_election_results(topics.collect()),
    )
}
