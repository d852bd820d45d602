//! A minimal Kafka client on the simulated network. It finds leaders and coordinators, and retries the errors
//! that a real client would retry.
//!
//! A request that times out or loses its connection fails with `NETWORK_EXCEPTION`. Such a request may still
//! take effect, even after later requests of the same client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use tokio::time::sleep;

use super::batches::{DecodedRecord, decode_records, single_record_batch};
use super::network::{CLIENT_PORT, SimTransport};
use super::topics::PartitionId;
use crate::config::Address;
use crate::network::NodeClient;
use crate::protocol::{ErrorCode, text, wire};
use crate::records::{BatchHeader, RecordBatch};
use crate::types::Offset;

const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// The transactional id in every Produce request. Brokers ignore it unless the batch is transactional.
pub const TRANSACTIONAL_ID: &str = "id";

/// One client application, with its own connections.
pub struct SimClient {
    node_client: NodeClient,
    /// The bootstrap servers. Each request that any broker can serve goes to a random one.
    bootstrap_servers: Vec<i32>,
    /// How long to wait for a response. Produce and DeleteRecords give the broker half of this time.
    pub timeout: Duration,
    /// The broker that last served each partition. The client asks for metadata only after an error, so it
    /// stays with a leader that has been replaced for as long as that leader accepts its requests.
    leaders: BTreeMap<PartitionId, i32>,
}

/// What FindCoordinator looks up.
#[derive(Debug, Clone, Copy)]
pub enum CoordinatorKey<'a> {
    Group(&'a str),
    Transaction(&'a str),
}

/// Where the partitions of a new topic go.
#[derive(Debug, Clone, Copy)]
pub enum Placement<'a> {
    /// The controller chooses the brokers, with the default replication factor.
    ByController { partitions: i32 },
    /// The replicas of each partition, with the preferred leader first.
    Manual(&'a [Vec<i32>]),
}

/// Turns the `error_code` field of a response into a `Result`.
pub fn to_result(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

fn broker_ids(nodes: &[i32]) -> Vec<BrokerId> {
    nodes.iter().map(|id| BrokerId(*id)).collect()
}

impl SimClient {
    pub fn new(dialer: SimTransport, bootstrap_servers: Vec<i32>) -> Self {
        Self {
            node_client: NodeClient::new(Arc::new(dialer)),
            bootstrap_servers,
            timeout: Duration::from_secs(1),
            leaders: BTreeMap::new(),
        }
    }

    fn random_bootstrap_server(&self) -> i32 {
        self.bootstrap_servers[fastrand::usize(..self.bootstrap_servers.len())]
    }

    /// Sends one request to `node`. The caller must check the error codes inside the response.
    pub async fn call<R: Request>(
        &self,
        node: i32,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ErrorCode> {
        self.call_with_timeout(node, version, request, self.timeout).await
    }

    /// Like [`Self::call`], for a request that the broker may hold for longer than the usual timeout.
    pub async fn call_with_timeout<R: Request>(
        &self,
        node: i32,
        version: i16,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, ErrorCode> {
        let mut frame = wire::encode(R::header_version(version) >= 2, |header| {
            _ = header.i16(R::KEY).i16(version).i32(0).i16(-1).tags(&[])
        });
        request.encode(&mut frame, version).unwrap();
        let address = Address { host: format!("n{node}"), port: CLIENT_PORT };
        let mut response = self
            .node_client
            .exchange(&address, frame.into(), timeout)
            .await
            .map_err(|_| ErrorCode::NetworkException)?;
        // Skip the response header: the correlation id and, in header version 1, an empty list of tags.
        response.advance(4 + R::Response::header_version(version) as usize);
        Ok(R::Response::decode(&mut response, version).unwrap())
    }

    /// Repeats an attempt until it succeeds, or fails with an error that a client would not retry.
    pub async fn retry<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        loop {
            match attempt(self).await {
                Err(code) if code.is_retriable() || code == ErrorCode::ConcurrentTransactions => {
                    sleep(RETRY_BACKOFF).await
                }
                result => return result,
            }
        }
    }

    /// Sends one Produce request to the partition's leader. Returns the batch's base offset.
    pub async fn produce(
        &mut self,
        partition: PartitionId,
        batch: &RecordBatch,
        acks: i16,
    ) -> Result<i64, ErrorCode> {
        let leader = self.take_leader(partition).await?;
        let base_offset = self.produce_at(leader, partition, batch, acks).await?;
        self.leaders.insert(partition, leader);
        Ok(base_offset)
    }

    /// Sends one Produce request to `node`, whether or not it leads. Returns the batch's base offset.
    pub async fn produce_at(
        &self,
        node: i32,
        partition: PartitionId,
        batch: &RecordBatch,
        acks: i16,
    ) -> Result<i64, ErrorCode> {
        let data =
            PartitionProduceData::default().with_index(partition.index).with_records(Some(batch.to_bytes()));
        let topic =
            TopicProduceData::default().with_name(text(partition.topic)).with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_transactional_id(Some(text(TRANSACTIONAL_ID)))
            .with_acks(acks)
            .with_timeout_ms(self.timeout.as_millis() as i32 / 2)
            .with_topic_data(vec![topic]);
        let response = self.call(node, 12, &request).await?;
        let result = &response.responses[0].partition_responses[0];
        to_result(result.error_code).map(|()| result.base_offset)
    }

    /// Produces one record to partition 0 with `acks=all`, and retries until it is acknowledged. Returns its
    /// offset. The record's key is the same as its value.
    pub async fn produce_value(&mut self, topic: &'static str, value: &str) -> i64 {
        let partition = PartitionId { topic, index: 0 };
        let batch = single_record_batch(BatchHeader::PLAIN, value, value);
        self.retry(async |client| client.produce(partition, &batch, -1).await).await.unwrap()
    }

    /// Sends one `read_uncommitted` Fetch request to the partition's leader, without waiting for new records.
    /// Returns the records from `offset` on, transaction markers included.
    pub async fn fetch(
        &mut self,
        partition: PartitionId,
        offset: Offset,
    ) -> Result<Vec<DecodedRecord>, ErrorCode> {
        let leader = self.take_leader(partition).await?;
        let fetch_partition = FetchPartition::default()
            .with_partition(partition.index)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(1 << 20);
        let topic =
            FetchTopic::default().with_topic(text(partition.topic)).with_partitions(vec![fetch_partition]);
        let response = self.call(leader, 12, &FetchRequest::default().with_topics(vec![topic])).await?;
        let result = &response.responses[0].partitions[0];
        to_result(result.error_code)?;
        self.leaders.insert(partition, leader);

        let mut bytes = result.records.clone().unwrap_or_default();
        let mut records = Vec::new();
        while let Some(batch) = RecordBatch::take(&mut bytes) {
            records.extend(decode_records(&batch));
        }
        records.retain(|record| record.offset >= offset);
        Ok(records)
    }

    /// Sends one DeleteRecords request to `node`, for the records below `offset`. Returns the low watermark.
    pub async fn delete_records_at(
        &self,
        node: i32,
        partition: PartitionId,
        offset: Offset,
    ) -> Result<Offset, ErrorCode> {
        let deletion =
            DeleteRecordsPartition::default().with_partition_index(partition.index).with_offset(offset.0);
        let topic =
            DeleteRecordsTopic::default().with_name(text(partition.topic)).with_partitions(vec![deletion]);
        let request = DeleteRecordsRequest::default()
            .with_timeout_ms(self.timeout.as_millis() as i32 / 2)
            .with_topics(vec![topic]);
        let response = self.call(node, 2, &request).await?;
        let result = &response.topics[0].partitions[0];
        to_result(result.error_code).map(|()| Offset(result.low_watermark))
    }

    /// Takes the partition's leader out of the cache, or looks it up. The caller puts it back after a
    /// success.
    async fn take_leader(&mut self, partition: PartitionId) -> Result<i32, ErrorCode> {
        match self.leaders.remove(&partition) {
            Some(leader) => Ok(leader),
            None => self.find_leader(partition).await,
        }
    }

    /// Sends one Metadata request to a random broker, whose metadata may be out of date.
    pub async fn find_leader(&self, partition: PartitionId) -> Result<i32, ErrorCode> {
        let topics = Some(vec![MetadataRequestTopic::default().with_name(Some(text(partition.topic)))]);
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let response = self.call(self.random_bootstrap_server(), 9, &request).await?;
        let topic = &response.topics[0];
        to_result(topic.error_code)?;
        let found = topic.partitions.iter().find(|it| it.partition_index == partition.index).unwrap();
        to_result(found.error_code).map(|()| found.leader_id.0)
    }

    /// Sends one FindCoordinator request to a random broker, whose metadata may be out of date.
    pub async fn find_coordinator(&self, key: CoordinatorKey<'_>) -> Result<i32, ErrorCode> {
        let (key_type, key) = match key {
            CoordinatorKey::Group(group_id) => (0, group_id),
            CoordinatorKey::Transaction(transactional_id) => (1, transactional_id),
        };
        let request = FindCoordinatorRequest::default().with_key_type(key_type).with_key(text(key));
        let response = self.call(self.random_bootstrap_server(), 3, &request).await?;
        to_result(response.error_code).map(|()| response.node_id.0)
    }

    /// Looks up the coordinator of `key`, and sends it one request.
    pub async fn find_coordinator_and_call<R: Request>(
        &self,
        key: CoordinatorKey<'_>,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ErrorCode> {
        let coordinator = self.find_coordinator(key).await?;
        self.call(coordinator, version, request).await
    }

    /// Creates a topic of one partition. If `replicas` is empty, the controller chooses them.
    pub async fn create_topic(&mut self, name: &str, replicas: &[i32], settings: &[(&str, &str)]) {
        let assignments = [replicas.to_vec()];
        let placement = match replicas {
            [] => Placement::ByController { partitions: 1 },
            _ => Placement::Manual(&assignments),
        };
        self.create_topic_with(name, placement, settings).await;
    }

    /// Creates a topic, and retries until it exists.
    pub async fn create_topic_with(
        &mut self,
        name: &str,
        placement: Placement<'_>,
        settings: &[(&str, &str)],
    ) {
        let config = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let mut topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_configs(settings.iter().map(config).collect());
        match placement {
            Placement::ByController { partitions } => topic.num_partitions = partitions,
            Placement::Manual(assignments) => {
                for (index, replicas) in assignments.iter().enumerate() {
                    let assignment = CreatableReplicaAssignment::default()
                        .with_partition_index(index as i32)
                        .with_broker_ids(broker_ids(replicas));
                    topic.assignments.push(assignment);
                }
            }
        }
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let created = self.retry(async |client| {
            to_result(client.call(client.random_bootstrap_server(), 7, &request).await?.topics[0].error_code)
        });
        assert!(matches!(created.await, Ok(()) | Err(ErrorCode::TopicAlreadyExists)));
    }

    /// Sets or deletes a dynamic default for all brokers, and retries until that has succeeded.
    pub async fn set_cluster_default(&mut self, name: &str, value: Option<&str>) {
        self.alter_config(AlterConfigsResource::default().with_resource_type(4), name, value).await;
    }

    pub async fn set_group_setting(&mut self, group_id: &str, name: &str, value: &str) {
        let group = AlterConfigsResource::default().with_resource_type(32).with_resource_name(text(group_id));
        self.alter_config(group, name, Some(value)).await;
    }

    async fn alter_config(&mut self, resource: AlterConfigsResource, name: &str, value: Option<&str>) {
        let change = AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(value.is_none().into())
            .with_value(value.map(text));
        let resource = resource.with_configs(vec![change]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let altered = self.retry(async |client| {
            to_result(
                client.call(client.random_bootstrap_server(), 1, &request).await?.responses[0].error_code,
            )
        });
        altered.await.unwrap();
    }

    /// Sends one AlterPartitionReassignments request. `None` cancels the reassignment in progress.
    pub async fn reassign(&self, partition: PartitionId, replicas: Option<&[i32]>) -> Result<(), ErrorCode> {
        let reassignment = ReassignablePartition::default()
            .with_partition_index(partition.index)
            .with_replicas(replicas.map(broker_ids));
        let topic =
            ReassignableTopic::default().with_name(text(partition.topic)).with_partitions(vec![reassignment]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        let response = self.call(self.random_bootstrap_server(), 1, &request).await?;
        to_result(response.error_code)
            .and_then(|()| to_result(response.responses[0].partitions[0].error_code))
    }
}
