//! Just enough of a Kafka client: it finds leaders and coordinators, and retries as a real one would.

use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use tokio::time::sleep;

use super::network::{CLIENT_PORT, Dialer};
use crate::config::Address;
use crate::network::Peers;
use crate::platform::Now;
use crate::protocol::{ErrorCode, text, wire};
use crate::records::{Batch, Builder, Header, Levels};

const BACKOFF: Duration = Duration::from_millis(100);
pub const TRANSACTIONAL_ID: &str = "id";

pub struct Client {
    peers: Peers,
    nodes: Vec<i32>,
    pub timeout: Duration,
    /// The node that last answered well. A client asks for no metadata until that changes.
    favourite: Option<(String, i32)>,
}

pub fn batch(header: Header, key: &str, value: &str) -> Batch {
    let mut builder = Builder::new(header);
    builder.add(Now::wall_ms(), Some(key.as_bytes()), Some(value.as_bytes()));
    builder.finish(Levels::default())
}

pub fn outcome(code: i16) -> Result<(), ErrorCode> {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

impl Client {
    pub fn new(dialer: Dialer, nodes: Vec<i32>) -> Self {
        Self { peers: Peers::new(Arc::new(dialer)), nodes, timeout: Duration::from_secs(1), favourite: None }
    }

    pub fn any_node(&self) -> i32 {
        self.nodes[fastrand::usize(..self.nodes.len())]
    }

    pub async fn call<R: Request>(
        &self,
        node: i32,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ErrorCode> {
        let mut frame = wire::encode(R::header_version(version) >= 2, |header| {
            _ = header.i16(R::KEY).i16(version).i32(0).i16(-1).tags(&[])
        });
        request.encode(&mut frame, version).unwrap();
        let address = Address { host: format!("n{node}"), port: CLIENT_PORT };
        let mut response = self
            .peers
            .exchange(&address, frame.into(), self.timeout)
            .await
            .map_err(|_| ErrorCode::NetworkException)?;
        response.advance(4 + R::Response::header_version(version) as usize);
        Ok(R::Response::decode(&mut response, version).unwrap())
    }

    /// Repeats an attempt until it succeeds, or fails in a way that a client would not retry.
    pub async fn retrying<T>(
        &mut self,
        mut attempt: impl AsyncFnMut(&mut Self) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        loop {
            match attempt(self).await {
                Err(code) if code.is_retriable() || code == ErrorCode::ConcurrentTransactions => {
                    sleep(BACKOFF).await
                }
                result => return result,
            }
        }
    }

    /// One attempt to write to a topic's only partition. Returns the offset.
    pub async fn produce(&mut self, topic: &str, batch: &Batch, acks: i16) -> Result<i64, ErrorCode> {
        let leader = match self.favourite.take().filter(|(known, _)| known == topic) {
            Some((_, leader)) => leader,
            None => self.leader(topic).await?,
        };
        let offset = self.produce_at(leader, topic, batch, acks).await?;
        self.favourite = Some((topic.into(), leader));
        Ok(offset)
    }

    pub async fn produce_at(
        &self,
        node: i32,
        topic: &str,
        batch: &Batch,
        acks: i16,
    ) -> Result<i64, ErrorCode> {
        let data = PartitionProduceData::default().with_records(Some(batch.to_bytes()));
        let request = ProduceRequest::default()
            .with_transactional_id(Some(text(TRANSACTIONAL_ID)))
            .with_acks(acks)
            .with_timeout_ms(self.timeout.as_millis() as i32 / 2)
            .with_topic_data(vec![
                TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]),
            ]);
        let answer = &self.call(node, 12, &request).await?.responses[0].partition_responses[0];
        outcome(answer.error_code).map(|()| answer.base_offset)
    }

    /// Writes one record with `acks=all`, however long that takes.
    pub async fn write(&mut self, topic: &str, value: &str) -> i64 {
        let batch = batch(Header::PLAIN, value, value);
        self.retrying(async |client| client.produce(topic, &batch, -1).await).await.unwrap()
    }

    async fn leader(&self, topic: &str) -> Result<i32, ErrorCode> {
        let topics = Some(vec![MetadataRequestTopic::default().with_name(Some(text(topic)))]);
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let topic = &self.call(self.any_node(), 9, &request).await?.topics[0];
        outcome(topic.error_code).and_then(|()| outcome(topic.partitions[0].error_code))?;
        Ok(topic.partitions[0].leader_id.0)
    }

    /// One attempt to ask the coordinator of a group, kind 0, or of a transaction, kind 1.
    pub async fn coordinated<R: Request>(
        &self,
        (kind, key): (i8, &str),
        version: i16,
        request: &R,
    ) -> Result<R::Response, ErrorCode> {
        let found = self
            .call(
                self.any_node(),
                3,
                &FindCoordinatorRequest::default().with_key_type(kind).with_key(text(key)),
            )
            .await?;
        outcome(found.error_code)?;
        self.call(found.node_id.0, version, request).await
    }

    /// A topic of one partition. With no replicas named, the controller chooses.
    pub async fn create_topic(&mut self, name: &str, replicas: &[i32], settings: &[(&str, &str)]) {
        let config = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let assignment = CreatableReplicaAssignment::default()
            .with_broker_ids(replicas.iter().map(|id| BrokerId(*id)).collect());
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(-1)
            .with_replication_factor(-1)
            .with_assignments((!replicas.is_empty()).then_some(assignment).into_iter().collect())
            .with_configs(settings.iter().map(config).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]);
        let created = self.retrying(async |client| {
            outcome(client.call(client.any_node(), 7, &request).await?.topics[0].error_code)
        });
        assert!(matches!(created.await, Ok(()) | Err(ErrorCode::TopicAlreadyExists)));
    }

    /// One attempt. `None` cancels.
    pub async fn reassign(&self, topic: &str, replicas: Option<&[i32]>) -> Result<(), ErrorCode> {
        let replicas = replicas.map(|ids| ids.iter().map(|id| BrokerId(*id)).collect());
        let topic = ReassignableTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![ReassignablePartition::default().with_replicas(replicas)]);
        let response = self
            .call(self.any_node(), 1, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]))
            .await?;
        outcome(response.error_code).and_then(|()| outcome(response.responses[0].partitions[0].error_code))
    }
}
