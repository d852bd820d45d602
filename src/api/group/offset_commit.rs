//! OffsetCommit. Up to v4 it may set its own retention; v6 has leader epochs; v7 static members; and
//! v9 member epochs.

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_response::*;

use super::{caller, commit_codes};
use crate::api::prelude::*;
use crate::group::Commit;

pub const VERSIONS: Versions = 2..=9;
pub const SHAPE: Shape = shape!(
    group_id: STRING,
    generation: I32,
    member_id: STRING,
    instance_id: STRING since 7,
    retention_time_ms: I64 until 4,
    topics: [name: STRING, partitions: [index: I32, offset: I64, leader_epoch: I32 since 6, metadata: STRING]],
);

pub async fn handle(
    call: &Call,
    request: OffsetCommitRequest,
    read_group: Right,
    read_topic: Right,
) -> Reply {
    let (image, mut checked) = (call.replicas.view().image.clone(), Vec::new());
    for topic in &request.topics {
        checked.extend(topic.partitions.iter().map(|it| {
            let position = (it.committed_offset, it.committed_leader_epoch);
            call.new_offset(
                (&image, read_topic),
                (&topic.name, it.partition_index),
                position,
                &it.committed_metadata,
            )
        }));
    }
    let commit = Commit {
        caller: caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch),
        knows_member_epochs: call.version() >= 9,
        retention_ms: Some(request.retention_time_ms).filter(|ms| *ms != -1),
        offsets: checked.iter().flatten().cloned().collect(),
    };
    let whole = async {
        call.check(read_group, &request.group_id)?;
        let (shard, group_id) = call.group(&request.group_id)?;
        shard.run(move |shard, step| shard.commit(step, &group_id, commit)).await?
    };
    let whole = whole.await;

    let asked = request
        .topics
        .into_iter()
        .map(|it| (it.name, it.partitions.iter().map(|it| it.partition_index).collect()));
    let topics = commit_codes(asked, &checked, whole).into_iter().map(|(name, codes)| {
        let answer = |(index, code)| {
            OffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code)
        };
        OffsetCommitResponseTopic::default()
            .with_name(name)
            .with_partitions(codes.into_iter().map(answer).collect())
    });
    call.reply(OffsetCommitResponse::default().with_topics(topics.collect()))
}
