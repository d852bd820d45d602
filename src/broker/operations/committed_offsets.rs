//! Committing, fetching and deleting a group's offsets. A commit is acknowledged once it has committed in
//! `__consumer_offsets`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::group_membership::named_group_shard;
use super::topic_ref::{PartitionRef, TopicRef};
use crate::broker::add_partitions::AddPartitionsToTxn;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{
    COMMIT_OFFSETS, COMMIT_OFFSETS_IN_TRANSACTION, DELETE_OFFSETS, FETCH_OFFSETS,
};
use crate::broker::server::BrokerServer;
use crate::group::{MemberIdentity, OffsetAndMetadata, OffsetCommitParams, PartitionCommit};
use crate::metadata::MetadataImage;
use crate::platform::{AuditEvent, AuditOutcome, Now};
use crate::protocol::ErrorCode;
use crate::security::AclAction;
use crate::storage::{AppendOrigin, TxnVerification};
use crate::transaction::AddPartitionsMode;
use crate::types::{LeaderEpoch, Offset, ProducerIdAndEpoch, TopicId, TopicName, TopicPartition};

/// How many offsets of a commit by a non-member are named for its audit line, which has room for no more.
const MAX_AUDITED_OFFSETS: usize = 200;

/// One partition's part of a commit.
#[derive(Debug, Clone, Copy)]
pub struct OffsetToCommit<'a> {
    pub topic: TopicRef<'a>,
    pub index: i32,
    /// The next offset that the group is to read.
    pub offset: Offset,
    /// The leader epoch of the last record that was read, or -1.
    pub leader_epoch: LeaderEpoch,
    pub metadata: &'a str,
}

/// The transaction that a commit is part of.
#[derive(Debug, Clone, Copy)]
pub struct TransactionalCommit<'a> {
    pub transactional_id: &'a str,
    pub producer: ProducerIdAndEpoch,
    /// Whether the commit adds the group to the transaction by itself, as under transaction version 2
    /// (KIP-890).
    pub adds_group_to_txn: bool,
}

/// The offsets that were fetched for one group. Only those of topics that the principal may describe can be
/// read.
pub struct CommittedOffsets<'a> {
    context: &'a RequestContext,
    describe_topic: AclAction,
    image: Arc<MetadataImage>,
    offsets: BTreeMap<TopicPartition, Result<Option<OffsetAndMetadata>, ErrorCode>>,
}

impl CommittedOffsets<'_> {
    /// Returns `None` if the group has no offset for the partition.
    pub fn get(&self, topic: TopicRef<'_>, index: i32) -> Result<Option<&OffsetAndMetadata>, ErrorCode> {
        let partition = PartitionRef { topic: topic.name_in(&self.image)?, index };
        self.context.authorize(self.describe_topic, partition.topic)?;
        match legal_name(partition).and_then(|name| self.offsets.get(&name)) {
            Some(fetched) => fetched.as_ref().map(Option::as_ref).map_err(|code| *code),
            None => Ok(None),
        }
    }

    /// It is false for an unknown topic id.
    pub fn may_describe(&self, topic: TopicRef<'_>) -> bool {
        topic.name_in(&self.image).is_ok_and(|name| self.context.is_authorized(self.describe_topic, name))
    }

    /// The id of a topic in [`Self::partitions`], unless the topic has been deleted.
    pub fn topic_id(&self, name: &str) -> Option<TopicId> {
        self.image.topics.get(name).map(|topic| topic.id)
    }

    /// The fetched partitions whose topics the principal may describe, in order.
    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.offsets.keys().filter(|name| self.may_describe(TopicRef::Name(&name.topic)))
    }
}

impl RequestContext {
    /// Commits offsets for `member`, and returns one result for each, in order. `supports_member_epoch` is
    /// false for a client that is too old for the consumer protocol. `retention_ms` overrides
    /// `offsets.retention.minutes`.
    pub async fn commit_offsets(
        &self,
        group_id: &str,
        member: MemberIdentity,
        supports_member_epoch: bool,
        retention_ms: Option<i64>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), ErrorCode>> {
        let (server, [read_group, read_topic]) = self.begin(COMMIT_OFFSETS);
        if let Err(code) = self.authorize(read_group, group_id) {
            return vec![Err(code); offsets.len()];
        }
        let (checks, offsets) = self.check_offsets(server, read_topic, offsets);
        // A commit by a non-member is how a tool resets offsets. Consumers that assign partitions to
        // themselves commit in the same way and all the time, so its audit line is limited.
        let is_audited = member.generation_or_epoch < 0 && !offsets.is_empty();
        let event = is_audited.then(|| commit_event(group_id, &offsets));
        let commit = OffsetCommitParams { member, supports_member_epoch, retention_ms, offsets };
        let committed = async {
            let shard = server.groups.shard_for(group_id)?;
            let group_id = group_id.to_owned();
            shard.run(move |shard, step| shard.commit_offsets(step, &group_id, commit)).await?
        };
        let committed: Result<(), ErrorCode> = committed.await;
        if let Some(event) = event.filter(|_| committed.is_ok()) {
            self.audit_limited(&event, AuditOutcome::Ok);
        }
        commit_results(checks, committed)
    }

    /// Commits offsets as part of a transaction. They count only once the transaction has committed
    /// (KIP-447).
    pub async fn commit_offsets_in_transaction(
        &self,
        group_id: &str,
        member: MemberIdentity,
        transaction: TransactionalCommit<'_>,
        offsets: &[OffsetToCommit<'_>],
    ) -> Vec<Result<(), ErrorCode>> {
        let (server, [write, read_group, read_topic]) = self.begin(COMMIT_OFFSETS_IN_TRANSACTION);
        let authorized = self.authorize(write, transaction.transactional_id);
        if let Err(code) = authorized.and_then(|()| self.authorize(read_group, group_id)) {
            return vec![Err(code); offsets.len()];
        }
        let (checks, offsets) = self.check_offsets(server, read_topic, offsets);
        let commit = OffsetCommitParams { member, supports_member_epoch: true, retention_ms: None, offsets };
        commit_results(checks, commit_in_transaction(server, group_id, transaction, commit).await)
    }

    /// Checks each partition's part of a commit. Returns the result of each check, and the offsets that have
    /// passed.
    fn check_offsets(
        &self,
        server: &BrokerServer,
        read_topic: AclAction,
        offsets: &[OffsetToCommit<'_>],
    ) -> (Vec<Result<(), ErrorCode>>, Vec<PartitionCommit>) {
        let image = &server.view().image;
        let mut passed = Vec::new();
        let check = |&OffsetToCommit { topic, index, offset, leader_epoch, metadata }: &OffsetToCommit<
            '_,
        >| {
            let partition = PartitionRef { topic: topic.name_in(image)?, index };
            self.authorize(read_topic, partition.topic)?;
            let topic = image
                .topic_with_partition(partition.topic, partition.index)
                .ok_or(ErrorCode::UnknownTopicOrPartition)?;
            // Kafka measures the metadata as a Java string, in UTF-16 code units.
            if metadata.encode_utf16().count() > server.config.broker.offset_metadata_max_bytes {
                return Err(ErrorCode::OffsetMetadataTooLarge);
            }
            let topic_partition = TopicPartition { topic: topic.name.clone(), partition: partition.index };
            passed.push(PartitionCommit {
                topic_partition,
                topic_id: topic.id,
                offset,
                leader_epoch,
                metadata: metadata.into(),
            });
            Ok(())
        };
        (offsets.iter().map(check).collect(), passed)
    }

    /// Fetches a group's offsets for `partitions`, or all of its offsets for `None`. With `require_stable`, a
    /// partition with an offset in an open transaction gets UNSTABLE_OFFSET_COMMIT. A `member` has its epoch
    /// checked.
    pub async fn fetch_offsets(
        &self,
        group_id: &str,
        member: Option<MemberIdentity>,
        partitions: Option<Vec<(TopicRef<'_>, i32)>>,
        require_stable: bool,
    ) -> Result<CommittedOffsets<'_>, ErrorCode> {
        let (server, [describe_group, describe_topic]) = self.begin(FETCH_OFFSETS);
        self.authorize(describe_group, group_id)?;
        // Each offset may carry kilobytes of metadata, so none is fetched twice.
        let image = server.view().image.clone();
        let name_of = |(topic, index): (TopicRef<'_>, i32)| {
            legal_name(PartitionRef { topic: topic.name_in(&image).ok()?, index })
        };
        let wanted =
            partitions.map(|all| Vec::from_iter(BTreeSet::from_iter(all.into_iter().filter_map(name_of))));
        let shard = server.groups.shard_for(group_id)?;
        let group_id = group_id.to_owned();
        let fetched = shard.run(move |shard, step| {
            shard.fetch_offsets(step.image, &group_id, member.as_ref(), wanted, require_stable)
        });
        let offsets = fetched.await??.into_iter().collect();
        Ok(CommittedOffsets { context: self, describe_topic, image, offsets })
    }

    /// Deletes a group's offsets for partitions that it is not subscribed to (KIP-496). Returns one result
    /// for each, in order.
    pub async fn delete_offsets(
        &self,
        group_id: &str,
        partitions: &[PartitionRef<'_>],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let (server, [delete, read_topic]) = self.begin(DELETE_OFFSETS);
        self.authorize(delete, group_id)?;
        let image = server.view().image.clone();
        let mut known = Vec::new();
        let check = |partition: &PartitionRef<'_>| {
            self.authorize(read_topic, partition.topic)?;
            partition.resolve(&image).map(|name| known.push(name))
        };
        let checks: Vec<_> = partitions.iter().map(check).collect();
        let shard = named_group_shard(server, group_id)?;
        let mut event = AuditEvent::new("DeleteOffsets", "Group", group_id);
        let group_id = group_id.to_owned();
        let deleted =
            shard.run(move |shard, step| shard.delete_offsets(step, &group_id, &known)).await.flatten();
        if deleted.is_err() {
            self.audit(event.clone(), &deleted);
        }
        let mut deleted = deleted?.into_iter();
        let results: Vec<Result<(), ErrorCode>> =
            checks.into_iter().map(|check| check.and_then(|()| deleted.next().unwrap_or(Ok(())))).collect();
        for (partition, _) in partitions.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
            event.add(format_args!("{}-{}", partition.topic, partition.index));
        }
        if let Some(done) = results.iter().find(|result| result.is_ok()) {
            self.audit(event, done);
        }
        Ok(results)
    }
}

fn commit_event(group_id: &str, offsets: &[PartitionCommit]) -> AuditEvent {
    let mut event = AuditEvent::new("SetOffsets", "Group", group_id);
    event.add(format_args!("partitions={}", offsets.len()));
    for commit in offsets.iter().take(MAX_AUDITED_OFFSETS) {
        event.add(format_args!("{}={}", commit.topic_partition, commit.offset));
    }
    event
}

/// The partition's checked name, or `None` if its topic's name is illegal. The topic need not exist.
fn legal_name(partition: PartitionRef<'_>) -> Option<TopicPartition> {
    Some(TopicPartition { topic: TopicName::new(partition.topic).ok()?, partition: partition.index })
}

/// Combines each partition's own check with the result of the whole commit. As in Kafka, a partition that is
/// unknown or forbidden keeps that error even if the coordinator has refused the commit.
fn commit_results(
    checks: Vec<Result<(), ErrorCode>>,
    committed: Result<(), ErrorCode>,
) -> Vec<Result<(), ErrorCode>> {
    let combine = |check| match check {
        Err(
            ErrorCode::UnknownTopicOrPartition
            | ErrorCode::UnknownTopicId
            | ErrorCode::TopicAuthorizationFailed,
        ) => check,
        _ => committed.and(check),
    };
    checks.into_iter().map(combine).collect()
}

/// Has the transaction coordinator verify or add the group's partition of `__consumer_offsets`, and then
/// appends the offsets to it.
async fn commit_in_transaction(
    server: &BrokerServer,
    group_id: &str,
    transaction: TransactionalCommit<'_>,
    commit: OffsetCommitParams,
) -> Result<(), ErrorCode> {
    let TransactionalCommit { transactional_id, producer, adds_group_to_txn } = transaction;
    let shard = named_group_shard(server, group_id)?;
    if commit.offsets.is_empty() {
        return Ok(());
    }
    let send_to_txn_coordinator = async |partitions, mode| {
        let request =
            AddPartitionsToTxn { transactional_id: transactional_id.into(), producer, partitions, mode };
        server.add_partitions.send(request).await.map_err(|code| match code {
            // The client would take these errors for the group coordinator's own, and look for another one.
            ErrorCode::ConcurrentTransactions | ErrorCode::NotCoordinator => {
                ErrorCode::CoordinatorNotAvailable
            }
            code => code,
        })
    };
    // The log refuses the commit if a marker of this producer arrives after the verification below. So first
    // wait until the marker of the producer's previous transaction is in the log.
    send_to_txn_coordinator(Vec::new(), AddPartitionsMode::AwaitMarkers).await?;
    let since = shard.partition.offsets().map_err(|_| ErrorCode::NotCoordinator)?.log_end_offset;
    let mode = if adds_group_to_txn { AddPartitionsMode::Add } else { AddPartitionsMode::Verify };
    send_to_txn_coordinator(vec![shard.partition.name.clone()], mode).await?;

    let origin =
        AppendOrigin::Coordinator(TxnVerification::Verified { since, bumps_epochs: adds_group_to_txn });
    let group_id = group_id.to_owned();
    shard
        .append(origin, move |shard| {
            shard.commit_transactional_offsets(&group_id, commit, producer, Now::wall_ms())
        })
        .await
}
