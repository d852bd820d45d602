//! The members' OffsetCommit and OffsetFetch requests, which are the same under both rebalance protocols. The
//! history gets every commit and every fetched offset, so that the audit can compare the two.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};

use super::member::GroupMember;
use crate::protocol::{ErrorCode, text};
use crate::simulation::client::{CoordinatorKey, SimClient, to_result};
use crate::simulation::history::{CommitAttempt, CommitResult, FetchedOffset, GroupProtocol};
use crate::simulation::topics::{APPEND_ONLY_TOPICS, PARTITIONS_PER_TOPIC, PartitionId, partitions_of};
use crate::simulation::workload::{WorkloadState, now};
use crate::types::Offset;

impl GroupMember<'_> {
    /// Sends one OffsetCommit request with all of the member's positions. After an error, the next heartbeat
    /// finds out whether the member still belongs to the group.
    pub(super) async fn commit_positions(&mut self) {
        if self.positions.is_empty() {
            return;
        }
        let attempt = CommitAttempt {
            epoch: self.epoch,
            offsets: self.positions.clone(),
            sent_at: now(),
            result: CommitResult::Unknown,
        };
        let number = self.update_history(|group| {
            group.commits.push(attempt);
            group.commits.len() - 1
        });
        let request = self.commit_request(&number.to_string());
        let result = match self.call_coordinator(9, &request, first_commit_error).await {
            Ok(_) => CommitResult::AcknowledgedAt(now()),
            Err(code) if code.is_retriable() => CommitResult::Unknown,
            Err(_) => CommitResult::Rejected,
        };
        self.update_history(|group| group.commits[number].result = result);
    }

    fn commit_request(&self, metadata: &str) -> OffsetCommitRequest {
        let mut topics = Vec::new();
        for topic in APPEND_ONLY_TOPICS {
            let positions = self.positions.iter().filter(|(partition, _)| partition.topic == topic);
            let partitions = positions.map(|(partition, position)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(partition.index)
                    .with_committed_offset(position.0)
                    .with_committed_metadata(Some(text(metadata)))
            });
            topics.push(
                OffsetCommitRequestTopic::default()
                    .with_name(text(topic))
                    .with_partitions(partitions.collect()),
            );
        }
        topics.retain(|topic| !topic.partitions.is_empty());
        OffsetCommitRequest::default()
            .with_group_id(text(self.protocol.group_id()))
            .with_member_id(text(&self.member_id))
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(topics)
    }

    /// Starts each newly assigned partition at its committed offset, or at 0 if it has none.
    ///
    /// Call it only straight after the response that carried the assignment. The request then goes to the
    /// same broker, which knows the earlier owners' commits even if it has been replaced as the coordinator
    /// since.
    pub(super) async fn fetch_missing_positions(&mut self) -> Result<(), ErrorCode> {
        let assigned = self.assignment.iter().copied();
        let missing: Vec<_> = assigned.filter(|partition| !self.positions.contains_key(partition)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let request = offset_fetch_request(self.protocol);
        let sent_at = now();
        let response = self.call_coordinator(7, &request, |response| response.error_code).await?;
        for partition in missing {
            let committed = committed_offset(&response, partition);
            self.positions.insert(partition, committed.map_or(Offset(0), |(offset, _)| offset));
            let fetched = FetchedOffset { partition, epoch: self.epoch, sent_at, committed };
            self.update_history(|group| group.fetched_offsets.push(fetched));
        }
        Ok(())
    }
}

/// Adds both groups' committed offsets to the history. The cluster must have recovered, so that the
/// coordinator is the current one and knows the commits of every epoch.
pub(in crate::simulation::workload) async fn fetch_final_offsets(
    state: &WorkloadState,
    client: &mut SimClient,
) {
    for protocol in GroupProtocol::ALL {
        let request = offset_fetch_request(protocol);
        let sent_at = now();
        let fetched = client.retry(async |client| {
            let response = client
                .find_coordinator_and_call(CoordinatorKey::Group(protocol.group_id()), 7, &request)
                .await?;
            to_result(response.error_code).map(|()| response)
        });
        let response = fetched.await.unwrap();
        for partition in partitions_of(&APPEND_ONLY_TOPICS) {
            let committed = committed_offset(&response, partition);
            let fetched = FetchedOffset { partition, epoch: i32::MAX, sent_at, committed };
            state.history.lock().groups.entry(protocol).or_default().fetched_offsets.push(fetched);
        }
    }
}

fn first_commit_error(response: &OffsetCommitResponse) -> i16 {
    let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
    partitions.map(|partition| partition.error_code).find(|code| *code != 0).unwrap_or(0)
}

/// A request for all subscribed partitions.
fn offset_fetch_request(protocol: GroupProtocol) -> OffsetFetchRequest {
    let topics = APPEND_ONLY_TOPICS.map(|topic| {
        OffsetFetchRequestTopic::default()
            .with_name(text(topic))
            .with_partition_indexes((0..PARTITIONS_PER_TOPIC).collect())
    });
    OffsetFetchRequest::default().with_group_id(text(protocol.group_id())).with_topics(Some(topics.to_vec()))
}

/// The partition's committed offset, and the number of the commit, which its metadata holds.
fn committed_offset(response: &OffsetFetchResponse, partition: PartitionId) -> Option<(Offset, usize)> {
    let topic = response.topics.iter().find(|topic| topic.name.as_str() == partition.topic).unwrap();
    let found = topic.partitions.iter().find(|it| it.partition_index == partition.index).unwrap();
    assert_eq!(found.error_code, 0, "OffsetFetch failed for {partition}");
    if found.committed_offset < 0 {
        return None;
    }
    let metadata = found.metadata.as_ref().expect("every commit has metadata");
    Some((Offset(found.committed_offset), metadata.as_str().parse().expect("the metadata is a number")))
}
