//! OffsetForLeaderEpoch returns the offset at which a leader epoch ends. With it a consumer checks that the
//! log was not truncated behind its position (KIP-320).

use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_response::*;

use crate::api::prelude::*;
use crate::types::LeaderEpoch;

pub const VERSIONS: Versions = 2..=4;
pub const SHAPE: Shape = shape!(
    replica_id: I32 since 3,
    topics: [topic: STRING, partitions: [partition: I32, current_leader_epoch: I32, leader_epoch: I32]],
);

pub async fn handle(call: &Call, request: OffsetForLeaderEpochRequest) -> ResponseAction {
    let mut allowed = Vec::new();
    let mut forbidden = Vec::new();
    for topic in request.topics {
        let epochs = call.context.topic_epochs(&topic.topic);
        let partitions = topic.partitions.iter().map(|requested| {
            let end = epochs.as_ref().map_err(|code| *code).and_then(|epochs| {
                let current_leader_epoch = LeaderEpoch(requested.current_leader_epoch);
                epochs.end_offset_for_epoch(
                    requested.partition,
                    LeaderEpoch(requested.leader_epoch),
                    current_leader_epoch,
                )
            });
            let partition =
                EpochEndOffset::default().with_partition(requested.partition).with_error_code(end.code());
            match end {
                Ok(Some((epoch, offset))) => partition.with_leader_epoch(epoch.0).with_end_offset(offset.0),
                _ => partition,
            }
        });
        let response = OffsetForLeaderTopicResult::default().with_partitions(partitions.collect());
        let list = if epochs.is_ok() { &mut allowed } else { &mut forbidden };
        list.push(response.with_topic(topic.topic));
    }
    // Kafka lists the topics that the principal may not describe last.
    allowed.append(&mut forbidden);
    call.reply(OffsetForLeaderEpochResponse::default().with_topics(allowed))
}
