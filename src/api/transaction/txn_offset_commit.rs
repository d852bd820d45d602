//! TxnOffsetCommit. v3 names the member (KIP-447); v4 knows TRANSACTION_ABORTABLE; v5 adds the group to
//! the transaction by itself.

use kafka_protocol::messages::TxnOffsetCommitRequest;
use kafka_protocol::messages::txn_offset_commit_response::*;

use super::Enrolment;
use crate::api::group::{caller, commit_codes};
use crate::api::prelude::*;
use crate::group::{Commit, NewOffset};
use crate::platform::Now;
use crate::storage::{Origin, Verified};
use crate::transaction::Enrol;
use crate::types::Producer;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(
    transactional_id: STRING,
    group_id: STRING,
    producer_id: I64,
    producer_epoch: I16,
    generation: I32 since 3,
    member_id: STRING since 3,
    instance_id: STRING since 3,
    topics: [name: STRING, partitions: [index: I32, offset: I64, leader_epoch: I32 since 2, metadata: STRING]],
);

pub async fn handle(
    call: &Call,
    request: TxnOffsetCommitRequest,
    write: Right,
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
    let whole = match call
        .check(write, &request.transactional_id)
        .and_then(|()| call.check(read_group, &request.group_id))
    {
        Ok(()) => commit(call, &request, checked.iter().flatten().cloned().collect()).await,
        refused => refused,
    };

    let asked = request
        .topics
        .into_iter()
        .map(|it| (it.name, it.partitions.iter().map(|it| it.partition_index).collect()));
    let topics = commit_codes(asked, &checked, whole).into_iter().map(|(name, codes)| {
        let answer = |(index, code)| {
            TxnOffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code)
        };
        TxnOffsetCommitResponseTopic::default()
            .with_name(name)
            .with_partitions(codes.into_iter().map(answer).collect())
    });
    call.reply(TxnOffsetCommitResponse::default().with_topics(topics.collect()))
}

async fn commit(
    call: &Call,
    request: &TxnOffsetCommitRequest,
    offsets: Vec<NewOffset>,
) -> Result<(), ErrorCode> {
    let (shard, group_id) = call.named_group(&request.group_id)?;
    if offsets.is_empty() {
        return Ok(());
    }
    let producer = Producer::new(request.producer_id.0, request.producer_epoch);
    let enrol = |partitions, how| {
        call.enrol(Enrolment { id: request.transactional_id.to_string(), producer, partitions, how })
    };
    let refusal = |code| match code {
        ErrorCode::TransactionAbortable if call.version() < 4 => ErrorCode::InvalidTxnState,
        // These would send the client looking for the wrong coordinator.
        ErrorCode::ConcurrentTransactions | ErrorCode::NotCoordinator => ErrorCode::CoordinatorNotAvailable,
        code => code,
    };
    // The last transaction's marker must be in the log first, or it would outdate the enrolment.
    enrol(Vec::new(), Enrol::Settle).await.map_err(refusal)?;
    let since = shard.partition.log.bounds().map_err(|_| ErrorCode::NotCoordinator)?.end;
    let how = if call.version() >= 5 { Enrol::Add } else { Enrol::Verify };
    enrol(vec![shard.partition.name.clone()], how).await.map_err(refusal)?;

    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
    let commit = Commit { caller, knows_member_epochs: true, retention_ms: None, offsets };
    let origin = Origin::Coordinator(Verified::Yes { since, bumps_epochs: how == Enrol::Add });
    shard
        .append(origin, move |shard| shard.transactional_commit(&group_id, commit, producer, Now::wall_ms()))
        .await
}
