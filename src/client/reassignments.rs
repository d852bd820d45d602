//! Requests that move replicas and leaders: listing, starting and cancelling reassignments (KIP-455), leader
//! elections (KIP-460), and the sizes of replicas.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, DescribeLogDirsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::{ClientError, ClientResult, ClusterClient, PartitionKey, check_error_code, group_by_topic};
use crate::controller::ElectionType;
use crate::protocol::ErrorCode;

/// The most partitions that one request changes. The controller decides a request as a whole, and does
/// nothing else meanwhile. Kafka's refuses one that writes more than 10,000 records.
const PARTITIONS_PER_REQUEST: usize = 1000;

/// A reassignment in progress.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OngoingMove {
    /// The replicas from before the move.
    pub source: Vec<i32>,
    /// The replicas that the partition has after the move, with the preferred leader first.
    pub target: Vec<i32>,
}

impl ClusterClient {
    /// Returns every reassignment in progress, as the active controller knows them.
    pub async fn ongoing_moves(&self) -> ClientResult<BTreeMap<PartitionKey, OngoingMove>> {
        let request = ListPartitionReassignmentsRequest::default().with_topics(None);
        let response = self
            .send_admin_request(&request, "listing the moves", |response| {
                vec![(response.error_code, &response.error_message)]
            })
            .await?;
        let mut moves = BTreeMap::new();
        for topic in &response.topics {
            for partition in &topic.partitions {
                let replicas_without = |unwanted: &[BrokerId]| -> Vec<i32> {
                    partition.replicas.iter().filter(|id| !unwanted.contains(id)).map(|id| id.0).collect()
                };
                let source = replicas_without(&partition.adding_replicas);
                let target = replicas_without(&partition.removing_replicas);
                let key = (topic.name.to_string(), partition.partition_index);
                moves.insert(key, OngoingMove { source, target });
            }
        }
        Ok(moves)
    }

    /// Starts a move to the given replicas for each partition, or cancels its move for `None`. Earlier
    /// partitions are sent first. Returns the errors of the partitions that the controller refuses. A
    /// partition that has been deleted, or has no move to cancel, is not among them.
    pub async fn submit_moves(
        &self,
        moves: &[(&PartitionKey, Option<&[i32]>)],
    ) -> ClientResult<Vec<ClientError>> {
        let mut refusals = Vec::new();
        for batch in moves.chunks(PARTITIONS_PER_REQUEST) {
            let topics = group_by_topic(
                batch.iter().copied(),
                |index, target: Option<&[i32]>| {
                    let replicas = target.map(|ids| ids.iter().copied().map(BrokerId).collect());
                    ReassignablePartition::default().with_partition_index(index).with_replicas(replicas)
                },
                |name, partitions| ReassignableTopic::default().with_name(name).with_partitions(partitions),
            );
            let request = AlterPartitionReassignmentsRequest::default().with_topics(topics);
            let response = self
                .send_admin_request(&request, "changing the moves", |response| {
                    vec![(response.error_code, &response.error_message)]
                })
                .await?;
            for topic in &response.responses {
                refusals.extend(topic.partitions.iter().filter_map(|it| {
                    refusal(&topic.name, it.partition_index, it.error_code, it.error_message.as_ref())
                }));
            }
        }
        Ok(refusals)
    }

    /// Holds an election for each partition. Returns the errors of the partitions that got no new leader
    /// although they need one.
    pub async fn hold_elections(
        &self,
        election: ElectionType,
        partitions: &[&PartitionKey],
    ) -> ClientResult<Vec<ClientError>> {
        let mut refusals = Vec::new();
        for batch in partitions.chunks(PARTITIONS_PER_REQUEST) {
            let topics = group_by_topic(
                batch.iter().map(|key| (*key, ())),
                |index, ()| index,
                |name, indexes| TopicPartitions::default().with_topic(name).with_partitions(indexes),
            );
            let request = ElectLeadersRequest::default()
                .with_election_type(i8::from(election == ElectionType::Unclean))
                .with_topic_partitions(Some(topics));
            let response = self
                .send_admin_request(&request, "electing leaders", |response| {
                    vec![(response.error_code, &None)]
                })
                .await?;
            for topic in &response.replica_election_results {
                refusals.extend(topic.partition_result.iter().filter_map(|it| {
                    refusal(&topic.topic, it.partition_id, it.error_code, it.error_message.as_ref())
                }));
            }
        }
        Ok(refusals)
    }

    /// Returns the sizes in bytes of one broker's replicas of `partitions`, or of all its replicas for
    /// `None`, in one attempt.
    pub async fn replica_sizes(
        &self,
        broker: i32,
        partitions: Option<&[&PartitionKey]>,
    ) -> ClientResult<Vec<(PartitionKey, u64)>> {
        let topics = partitions.map(|keys| {
            group_by_topic(
                keys.iter().map(|key| (*key, ())),
                |index, ()| index,
                |name, indexes| DescribableLogDirTopic::default().with_topic(name).with_partitions(indexes),
            )
        });
        let request = DescribeLogDirsRequest::default().with_topics(topics);
        let response = self.call_broker(broker, &request).await?;
        check_error_code(response.error_code, None, "reading the sizes of replicas")?;
        let mut sizes = Vec::new();
        for topic in response.results.iter().flat_map(|directory| &directory.topics) {
            // A future replica is Kafka's copy of a replica on its way to another directory of that broker.
            for partition in topic.partitions.iter().filter(|it| !it.is_future_key) {
                let key = (topic.name.to_string(), partition.partition_index);
                sizes.push((key, partition.partition_size.max(0) as u64));
            }
        }
        Ok(sizes)
    }
}

/// Returns the error of one partition, unless it has none or only says that there was nothing to do.
fn refusal(topic: &str, index: i32, code: i16, message: Option<&StrBytes>) -> Option<ClientError> {
    let harmless = [
        ErrorCode::UnknownTopicOrPartition,
        ErrorCode::NoReassignmentInProgress,
        ErrorCode::ElectionNotNeeded,
    ];
    let error = check_error_code(code, message, format_args!("{topic}-{index}")).err()?;
    error.code.is_none_or(|code| !harmless.contains(&code)).then_some(error)
}
