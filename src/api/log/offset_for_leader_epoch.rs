//! OffsetForLeaderEpoch, with which a consumer checks that the log was not cut behind it (KIP-320).

use kafka_protocol::messages::OffsetForLeaderEpochRequest;
use kafka_protocol::messages::offset_for_leader_epoch_response::*;

use crate::api::prelude::*;
use crate::types::LeaderEpoch;

pub const VERSIONS: Versions = 2..=4;
pub const SHAPE: Shape = shape!(
    replica_id: I32 since 3,
    topics: [topic: STRING, partitions: [partition: I32, current_leader_epoch: I32, leader_epoch: I32]],
);

pub async fn handle(
    call: &Call,
    mut request: OffsetForLeaderEpochRequest,
    describe: Right,
    act_as_node: Right,
) -> Reply {
    let (view, is_node) = (call.replicas.view(), call.may_cluster(act_as_node));
    let allowed = |topic: &str| if is_node { Ok(()) } else { call.check(describe, topic) };
    request.topics.sort_by_cached_key(|topic| allowed(&topic.topic).is_err());
    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().map(|asked| {
            let end = allowed(&topic.topic)
                .and_then(|()| view.partition(&topic.topic, asked.partition))
                .and_then(|partition| {
                    partition.check_epoch(LeaderEpoch(asked.current_leader_epoch))?;
                    if LeaderEpoch(asked.leader_epoch) > partition.leader_epoch()? {
                        partition.check_undisputed(call.config.broker.replica_fetch_wait)?;
                    }
                    Ok(partition.log.end_of_epoch(LeaderEpoch(asked.leader_epoch)))
                });
            let answer =
                EpochEndOffset::default().with_partition(asked.partition).with_error_code(end.code());
            match end {
                Ok(Some((epoch, offset))) => answer.with_leader_epoch(epoch.0).with_end_offset(offset.0),
                _ => answer,
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(answers.collect()).with_topic(topic.topic)
    });
    call.reply(OffsetForLeaderEpochResponse::default().with_topics(topics.collect()))
}
