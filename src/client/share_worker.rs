//! A member of a share group that takes one topic's records, for `ottla consume --share`.
//!
//! The worker has no background task, so it sends heartbeats only while its owner fetches. It asks one leader at
//! a time, and so never holds more records than its owner has asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use kafka_protocol::messages::ShareGroupHeartbeatRequest;
use tokio::time::Instant;
use uuid::Uuid;

use super::fetch::FetchedPartition;
use super::{ClientError, ClientResult, ClusterClient, check_error_code};
use crate::platform::IdGenerator;
use crate::protocol::declared::Int8s;
use crate::protocol::declared::share::{
    self, AcknowledgedPartition, AcknowledgedTopic, AcknowledgementBatch, AcquiredRecords,
    ShareAcknowledgeRequest, ShareFetchRequest, TopicPartitions,
};
use crate::protocol::{ErrorCode, text};
use crate::records::Record;
use crate::share::AcknowledgeType;
use crate::types::{Id, TopicId};

const MAX_FETCH_BYTES: i32 = 4 << 20;
/// How many records a fetch asks for, unless fewer are wanted. The broker may round it up to a whole batch.
const USUAL_RECORDS: i32 = 500;

/// This process's membership of one share group.
#[derive(Debug)]
pub struct ShareWorker<'a> {
    cluster: &'a ClusterClient,
    group: &'a str,
    topic: &'a str,
    topic_id: TopicId,
    member_id: String,
    /// It is 0 until the worker has joined.
    member_epoch: i32,
    next_heartbeat_at: Instant,
    pub assigned: BTreeSet<i32>,
    /// The assigned partitions by their leader's broker id. It is emptied to have the leaders looked up again.
    by_leader: BTreeMap<i32, BTreeSet<i32>>,
    /// The open share sessions by broker id.
    sessions: BTreeMap<i32, Session>,
    /// The broker of the last fetch.
    last_leader: i32,
}

#[derive(Debug, Default)]
struct Session {
    next_epoch: i32,
    partitions: BTreeSet<i32>,
}

/// The records that one fetch has acquired in one partition.
#[derive(Debug)]
pub struct Delivery {
    fetched: FetchedPartition,
    acquired: Vec<AcquiredRecords>,
    /// What to say of each acquired range.
    outcomes: Vec<AcknowledgementBatch>,
}

impl<'a> ShareWorker<'a> {
    pub fn new(cluster: &'a ClusterClient, group: &'a str, topic: &'a str, topic_id: Uuid) -> Self {
        Self {
            cluster,
            group,
            topic,
            topic_id: Id(topic_id),
            member_id: IdGenerator::from_os().next_id().to_string(),
            member_epoch: 0,
            next_heartbeat_at: Instant::now(),
            assigned: BTreeSet::new(),
            by_leader: BTreeMap::new(),
            sessions: BTreeMap::new(),
            last_leader: -1,
        }
    }

    /// Asks each leader in turn until one gives records, waiting briefly at each. With `max_records`, no more than
    /// that are acquired. [`Self::acknowledge`] must follow before the next fetch.
    pub async fn fetch(&mut self, max_records: Option<u64>) -> ClientResult<Vec<Delivery>> {
        let cluster = self.cluster;
        let attempt = async || {
            self.heartbeat_if_due().await?;
            self.fetch_once(max_records).await.inspect_err(|_| self.by_leader.clear())
        };
        cluster.retry(attempt).await
    }

    async fn heartbeat_if_due(&mut self) -> ClientResult<()> {
        if Instant::now() < self.next_heartbeat_at {
            return Ok(());
        }
        let request =
            self.heartbeat(self.member_epoch).with_subscribed_topic_names(Some(vec![text(self.topic)]));
        let coordinator = self.cluster.find_coordinator(self.group).await?;
        let response = self.cluster.call_listed(&coordinator, &request).await?;
        let subject = format_args!("share group {:?}", self.group);
        match ErrorCode::try_from_code(response.error_code) {
            Some(ErrorCode::GroupIdNotFound) if self.member_epoch == 0 => {
                let text = format!("{:?} is a group of another type; give --share another name", self.group);
                return Err(ClientError::new(text));
            }
            Some(ErrorCode::UnknownMemberId | ErrorCode::FencedMemberEpoch | ErrorCode::GroupIdNotFound) => {
                self.member_epoch = 0;
                return Err(ClientError::retriable(format!("{subject} has dropped this worker; try again")));
            }
            _ => check_error_code(response.error_code, response.error_message.as_ref(), subject)?,
        }
        self.member_epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter().filter(|it| it.topic_id == self.topic_id.0);
            self.assigned = topics.flat_map(|topic| topic.partitions).collect();
            self.by_leader.clear();
        }
        // Apache Kafka assigns nothing at first, so the worker asks again soon.
        let interval_ms = if self.assigned.is_empty() { 200 } else { response.heartbeat_interval_ms.max(0) };
        self.next_heartbeat_at = Instant::now() + Duration::from_millis(interval_ms as u64);
        Ok(())
    }

    fn heartbeat(&self, member_epoch: i32) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(text(self.group))
            .with_member_id(text(&self.member_id))
            .with_member_epoch(member_epoch)
    }

    async fn fetch_once(&mut self, max_records: Option<u64>) -> ClientResult<Vec<Delivery>> {
        if self.by_leader.is_empty() {
            self.find_leaders().await?;
        }
        if self.by_leader.is_empty() {
            tokio::time::sleep_until(self.next_heartbeat_at).await;
        }
        let mut leaders = Vec::from_iter(self.by_leader.keys().copied());
        leaders.sort_by_key(|leader| *leader <= self.last_leader);
        // A leader that is down must not keep the worker from the others.
        let mut outcome = Ok(Vec::new());
        for leader in leaders {
            self.last_leader = leader;
            match self.fetch_from(leader, max_records).await {
                Ok(deliveries) if deliveries.is_empty() => {}
                Ok(deliveries) => return Ok(deliveries),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn find_leaders(&mut self) -> ClientResult<()> {
        let topic = self.cluster.topic_metadata_once(self.topic, false).await?;
        if topic.topic_id != self.topic_id.0 {
            return Err(ClientError::new(format!(
                "topic {:?} was deleted and made again; run this again",
                self.topic
            )));
        }
        for partition in topic.partitions.iter().filter(|it| self.assigned.contains(&it.partition_index)) {
            self.by_leader.entry(partition.leader_id.0).or_default().insert(partition.partition_index);
        }
        Ok(())
    }

    async fn fetch_from(&mut self, leader: i32, max_records: Option<u64>) -> ClientResult<Vec<Delivery>> {
        // After any failure the session is left out, and the next fetch opens a new one.
        let session = self.sessions.remove(&leader).unwrap_or_default();
        let partitions = self.by_leader.get(&leader).cloned().unwrap_or_default();
        let added = partitions.difference(&session.partitions);
        let added =
            added.map(|index| AcknowledgedPartition { partition_index: *index, ..Default::default() });
        let forgotten = session.partitions.difference(&partitions).copied().collect();
        let record_count = max_records.map_or(USUAL_RECORDS, |count| count.min(USUAL_RECORDS as u64) as i32);
        let request = ShareFetchRequest {
            group_id: Some(self.group.into()),
            member_id: Some(self.member_id.clone()),
            share_session_epoch: session.next_epoch,
            max_wait_ms: if self.by_leader.len() > 1 { 50 } else { 300 },
            min_bytes: 1,
            max_bytes: MAX_FETCH_BYTES,
            max_records: record_count,
            batch_size: record_count,
            share_acquire_mode: max_records.is_some().into(),
            is_renew_ack: false,
            topics: vec![AcknowledgedTopic { topic_id: self.topic_id, partitions: added.collect() }],
            forgotten_topics_data: vec![TopicPartitions { topic_id: self.topic_id, partitions: forgotten }],
        };
        let response = self.cluster.call_broker(leader, &request).await?;
        let subject = format_args!("share group {:?}", self.group);
        check_error_code(response.error_code, response.error_message.as_ref(), subject)?;
        self.sessions.insert(leader, Session { next_epoch: next_epoch(session.next_epoch), partitions });
        let mut deliveries = Vec::new();
        let mut failure = Ok(());
        for partition in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let subject = format_args!("topic {:?}", self.topic);
            failure = failure.and(check_error_code(partition.error_code, None, subject));
            deliveries.extend(Delivery::new(self.topic, partition));
        }
        if deliveries.is_empty() {
            tokio::time::sleep(Duration::from_millis(response.throttle_time_ms.max(0) as u64)).await;
            failure?;
        } else if failure.is_err() {
            self.by_leader.clear();
        }
        Ok(deliveries)
    }

    /// Sends the outcomes of the last fetch's deliveries, once. After an error, their records may be delivered again.
    pub async fn acknowledge(&mut self, deliveries: Vec<Delivery>) -> ClientResult<()> {
        let mut session = self.sessions.remove(&self.last_leader).unwrap_or_default();
        let partitions = deliveries.into_iter().map(|delivery| AcknowledgedPartition {
            partition_index: delivery.partition(),
            acknowledgement_batches: delivery.outcomes,
        });
        let topics = vec![AcknowledgedTopic { topic_id: self.topic_id, partitions: partitions.collect() }];
        let request = self.acknowledgement(session.next_epoch, topics);
        let response = self.cluster.call_broker(self.last_leader, &request).await?;
        check_error_code(response.error_code, None, "the acknowledgement")?;
        session.next_epoch = next_epoch(session.next_epoch);
        self.sessions.insert(self.last_leader, session);
        let mut results = response.responses.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|it| check_error_code(it.error_code, None, "the acknowledgement"))
    }

    fn acknowledgement(&self, epoch: i32, topics: Vec<AcknowledgedTopic>) -> ShareAcknowledgeRequest {
        ShareAcknowledgeRequest {
            group_id: Some(self.group.into()),
            member_id: Some(self.member_id.clone()),
            share_session_epoch: epoch,
            is_renew_ack: false,
            topics,
        }
    }

    /// Closes the sessions and leaves the group. Errors are ignored, because both also end by themselves.
    pub async fn leave(self) {
        for broker in self.sessions.keys() {
            let _ = self.cluster.call_broker(*broker, &self.acknowledgement(-1, Vec::new())).await;
        }
        if self.member_epoch > 0
            && let Ok(coordinator) = self.cluster.find_coordinator(self.group).await
        {
            let _ = self.cluster.call_listed(&coordinator, &self.heartbeat(-1)).await;
        }
    }
}

fn next_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}

impl Delivery {
    /// Returns `None` if nothing was acquired in the partition.
    fn new(topic: &str, response: share::FetchedPartition) -> Option<Self> {
        let acquired = Some(response.acquired_records).filter(|ranges| !ranges.is_empty())?;
        let fetched =
            FetchedPartition::of_batches((topic.into(), response.partition_index), response.records.bytes);
        Some(Self { fetched, acquired, outcomes: Vec::new() })
    }

    pub fn partition(&self) -> i32 {
        self.fetched.partition.1
    }

    /// Calls `process` with each acquired record and its delivery count, and keeps the outcome that it returns. An
    /// acquired offset that has no record is acknowledged as a gap.
    pub fn process<E: From<ClientError>>(
        &mut self,
        mut process: impl FnMut(&Record<'_>, i16) -> Result<AcknowledgeType, E>,
    ) -> Result<(), E> {
        let outcomes = &mut self.outcomes;
        let mut ranges = self.acquired.iter().peekable();
        let mut next_offset = 0;
        let mut settle = |range: &AcquiredRecords, end: i64, outcome: AcknowledgeType| {
            let first_offset = range.first_offset.max(next_offset);
            next_offset = end;
            let acknowledge_types = Int8s(vec![outcome as u8]);
            match outcomes.last_mut() {
                _ if first_offset >= end => {}
                Some(last)
                    if last.last_offset + 1 == first_offset
                        && last.acknowledge_types == acknowledge_types =>
                {
                    last.last_offset = end - 1
                }
                _ => outcomes.push(AcknowledgementBatch {
                    first_offset,
                    last_offset: end - 1,
                    acknowledge_types,
                }),
            }
        };
        let _ = self.fetched.visit_records::<E>(&mut 0, i64::MAX, |_, record| {
            let offset = record.offset.0;
            while let Some(passed) = ranges.next_if(|range| range.last_offset < offset) {
                settle(passed, passed.last_offset + 1, AcknowledgeType::Gap);
            }
            if let Some(range) = ranges.peek().filter(|range| range.first_offset <= offset) {
                settle(range, offset, AcknowledgeType::Gap);
                settle(range, offset + 1, process(record, range.delivery_count)?);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        ranges.for_each(|range| settle(range, range.last_offset + 1, AcknowledgeType::Gap));
        Ok(())
    }
}
