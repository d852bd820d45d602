//! TxnOffsetCommit commits a group's offsets as part of a transaction.
//!
//! v3 names the member (KIP-447), and v4 adds the error TRANSACTION_ABORTABLE. v5 adds the group to the
//! transaction by itself (KIP-890). v6 names topics by id, and tells a stale member epoch and an unknown group
//! from a wrong generation.

use kafka_protocol::messages::TxnOffsetCommitRequest;
use kafka_protocol::messages::txn_offset_commit_response::*;

use crate::api::group::{commit_error_codes, member, offsets_by_topic_id, results_by_topic_id};
use crate::api::prelude::*;
use crate::broker::operations::{OffsetToCommit, TopicRef, TransactionalCommit};
use crate::group::MemberIdentity;
use crate::protocol::declared::newest::{TxnOffsetCommitRequestV6, TxnOffsetCommitResponseV6};
use crate::types::{LeaderEpoch, Offset, ProducerIdAndEpoch};

pub const VERSIONS: Versions = 0..=6;
pub const SHAPE: Shape = shape!(
    transactional_id: STRING,
    group_id: STRING,
    producer_id: I64,
    producer_epoch: I16,
    generation: I32 since 3,
    member_id: STRING since 3,
    instance_id: STRING since 3,
    topics: [
        name: STRING,
        partitions: [index: I32, offset: I64, leader_epoch: I32 since 2, metadata: STRING],
    ],
);

pub async fn handle(call: &Call, request: TxnOffsetCommitRequest) -> ResponseAction {
    let mut offsets = Vec::new();
    for topic in &request.topics {
        offsets.extend(topic.partitions.iter().map(|partition| OffsetToCommit {
            topic: TopicRef::Name(&topic.name),
            index: partition.partition_index,
            offset: Offset(partition.committed_offset),
            leader_epoch: LeaderEpoch(partition.committed_leader_epoch),
            metadata: partition.committed_metadata.as_deref().unwrap_or_default(),
        }));
    }
    let member = member(&request.member_id, &request.group_instance_id, request.generation_id);
    let transaction = TransactionalCommit {
        transactional_id: &request.transactional_id,
        producer: ProducerIdAndEpoch::new(request.producer_id.0, request.producer_epoch),
        adds_group_to_txn: call.version >= 5,
    };
    let mut results =
        call.context.commit_offsets_in_transaction(&request.group_id, member, transaction, &offsets).await;
    for code in results.iter_mut().filter_map(|result| result.as_mut().err()) {
        *code = match *code {
            ErrorCode::TransactionAbortable if call.version < 4 => ErrorCode::InvalidTxnState,
            ErrorCode::StaleMemberEpoch | ErrorCode::GroupIdNotFound => ErrorCode::IllegalGeneration,
            code => code,
        };
    }
    drop(offsets);

    let requested = request.topics.into_iter().map(|topic| {
        (topic.name, topic.partitions.iter().map(|partition| partition.partition_index).collect())
    });
    let topics = commit_error_codes(requested, results).into_iter().map(|(name, codes)| {
        let partitions = codes.into_iter().map(|(index, code)| {
            TxnOffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default().with_name(name).with_partitions(partitions.collect())
    });
    call.reply(TxnOffsetCommitResponse::default().with_topics(topics.collect()))
}

pub async fn handle_newest(call: &Call, request: TxnOffsetCommitRequestV6) -> ResponseAction {
    let member = MemberIdentity {
        member_id: request.member_id,
        instance_id: request.group_instance_id,
        generation_or_epoch: request.generation_id_or_member_epoch,
    };
    let transaction = TransactionalCommit {
        transactional_id: &request.transactional_id,
        producer: ProducerIdAndEpoch::new(request.producer_id, request.producer_epoch),
        adds_group_to_txn: true,
    };
    let offsets = offsets_by_topic_id(&request.topics);
    let results =
        call.context.commit_offsets_in_transaction(&request.group_id, member, transaction, &offsets).await;
    let topics = results_by_topic_id(&request.topics, results);
    call.reply(TxnOffsetCommitResponseV6 { topics, ..Default::default() })
}
