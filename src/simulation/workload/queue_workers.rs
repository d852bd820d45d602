//! The workers of one share group. Each fetches from one partition, and accepts, releases, rejects or abandons
//! what it gets. The group writes dead letters, so every record that is not accepted must end up as one.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ShareGroupHeartbeatRequest;
use tokio::time::sleep;

use super::{WorkloadState, now, pause_up_to};
use crate::protocol::declared::Int8s;
use crate::protocol::declared::share::{
    AcknowledgedPartition, AcknowledgedTopic, AcknowledgementBatch, DescribeShareGroupOffsetsRequest,
    OffsetsOfGroup, ShareAcknowledgeRequest, ShareFetchRequest,
};
use crate::protocol::{ErrorCode, text};
use crate::records::RecordBatch;
use crate::share::AcknowledgeType;
use crate::simulation::batches::decode_records;
use crate::simulation::client::{CoordinatorKey, Placement, SimClient, to_result};
use crate::simulation::history::{QueueAcknowledgement, QueueDelivery};
use crate::simulation::topics::{DEAD_LETTERS, PartitionId, QUEUE_PARTITIONS};
use crate::types::Offset;

pub const WORKERS_PER_PARTITION: usize = 2;
const GROUP_ID: &str = "share-group";
const COORDINATOR: CoordinatorKey<'_> = CoordinatorKey::Group(GROUP_ID);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Creates the dead-letter topic, and gives the group its settings.
pub(super) async fn prepare(client: &mut SimClient) {
    let takes_letters = [("errors.deadletterqueue.group.enable", "true")];
    client
        .create_topic_with(DEAD_LETTERS.topic, Placement::ByController { partitions: 1 }, &takes_letters)
        .await;
    let settings = [
        ("share.auto.offset.reset", "earliest"),
        ("share.record.lock.duration.ms", "1500"),
        ("share.delivery.count.limit", "3"),
        ("share.partition.max.record.locks", "100"),
        ("errors.deadletterqueue.topic.name", DEAD_LETTERS.topic),
    ];
    for (name, value) in settings {
        client.set_group_setting(GROUP_ID, name, value).await;
    }
}

struct Worker {
    state: Arc<WorkloadState>,
    client: SimClient,
    partition: PartitionId,
    member_id: String,
    /// The broker that has this worker's session, and the session's next epoch. Like a real client, the worker stays
    /// with a leader that has been replaced for as long as that leader serves it.
    session: Option<(i32, i32)>,
}

/// Works until the task is aborted.
pub(super) async fn run(state: Arc<WorkloadState>, client: SimClient, partition: PartitionId, number: usize) {
    let mut worker =
        Worker { state, client, partition, member_id: format!("{partition}-{number}"), session: None };
    let mut next_heartbeat_at = Duration::ZERO;
    loop {
        if now() >= next_heartbeat_at && worker.join().await.is_ok() {
            next_heartbeat_at = now() + HEARTBEAT_INTERVAL;
        }
        let _ = worker.fetch_and_acknowledge().await;
        pause_up_to(if worker.state.ending.is_raised() { 50 } else { 400 }).await;
    }
}

impl Worker {
    async fn join(&self) -> Result<(), ErrorCode> {
        let request = ShareGroupHeartbeatRequest::default()
            .with_group_id(text(GROUP_ID))
            .with_member_id(text(&self.member_id))
            .with_subscribed_topic_names(Some(vec![text(self.partition.topic)]));
        to_result(self.client.find_coordinator_and_call(COORDINATOR, 1, &request).await?.error_code)
    }

    fn topics(&self, acknowledgement_batches: Vec<AcknowledgementBatch>) -> Vec<AcknowledgedTopic> {
        let partitions =
            vec![AcknowledgedPartition { partition_index: self.partition.index, acknowledgement_batches }];
        vec![AcknowledgedTopic { topic_id: self.state.topic_ids[self.partition.topic], partitions }]
    }

    async fn fetch_and_acknowledge(&mut self) -> Result<(), ErrorCode> {
        let (leader, epoch) = match self.session.take() {
            Some(session) => session,
            None => (self.client.find_leader(self.partition).await?, 0),
        };
        let deliveries = self.fetch(leader, epoch).await?;
        self.session = Some((leader, epoch + 1));
        // A worker that is slow loses its locks.
        let is_slow = !deliveries.is_empty() && !self.state.ending.is_raised() && fastrand::u8(..20) == 0;
        if !deliveries.is_empty() {
            pause_up_to(if is_slow { 2500 } else { 100 }).await;
        }
        self.acknowledge(deliveries).await
    }

    async fn fetch(&self, leader: i32, epoch: i32) -> Result<Vec<QueueDelivery>, ErrorCode> {
        let request = ShareFetchRequest {
            group_id: Some(GROUP_ID.into()),
            member_id: Some(self.member_id.clone()),
            share_session_epoch: epoch,
            max_wait_ms: 300,
            min_bytes: 1,
            max_records: fastrand::i32(1..30),
            share_acquire_mode: fastrand::i8(0..=1),
            topics: self.topics(Vec::new()),
            ..Default::default()
        };
        let requested_at = now();
        let response = self.client.call(leader, 2, &request).await?;
        to_result(response.error_code)?;
        let mut deliveries = Vec::new();
        for result in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            to_result(result.error_code)?;
            let mut bytes = result.records.bytes;
            let batches = std::iter::from_fn(|| RecordBatch::take(&mut bytes));
            let records: Vec<_> = batches.flat_map(|batch| decode_records(&batch)).collect();
            for range in result.acquired_records {
                deliveries.extend((range.first_offset..=range.last_offset).map(|offset| QueueDelivery {
                    partition: self.partition,
                    offset: Offset(offset),
                    record: records.iter().find(|it| it.offset.0 == offset && it.marker.is_none()).cloned(),
                    delivery_count: range.delivery_count,
                    requested_at,
                    received_at: now(),
                    acknowledgement: QueueAcknowledgement::UNSENT,
                }));
            }
        }
        Ok(deliveries)
    }

    /// Chooses an outcome for each delivery, sends them in one request that is never retried, and notes the result.
    async fn acknowledge(&mut self, mut deliveries: Vec<QueueDelivery>) -> Result<(), ErrorCode> {
        let Some((leader, epoch)) = self.session.take_if(|_| !deliveries.is_empty()) else { return Ok(()) };
        let mut batches = Vec::new();
        for delivery in &mut deliveries {
            let kind = match fastrand::u8(..20) {
                _ if delivery.record.is_none() => AcknowledgeType::Gap,
                0 => AcknowledgeType::Reject,
                1 | 2 => AcknowledgeType::Release,
                _ => AcknowledgeType::Accept,
            };
            delivery.acknowledgement = QueueAcknowledgement { kind, sent_at: now(), confirmed_at: None };
            let offset = delivery.offset.0;
            batches.push(AcknowledgementBatch {
                first_offset: offset,
                last_offset: offset,
                acknowledge_types: Int8s(vec![kind as u8]),
            });
        }
        let noted = {
            let all = &mut self.state.history.lock().queue_deliveries;
            let first = all.len();
            all.append(&mut deliveries);
            first..all.len()
        };
        let closes = fastrand::u8(..10) == 0;
        let request = ShareAcknowledgeRequest {
            group_id: Some(GROUP_ID.into()),
            member_id: Some(self.member_id.clone()),
            share_session_epoch: if closes { -1 } else { epoch },
            is_renew_ack: false,
            topics: self.topics(batches),
        };
        let response = self.client.call(leader, 2, &request).await?;
        to_result(response.error_code)?;
        to_result(response.responses[0].partitions[0].error_code)?;
        self.session = (!closes).then_some((leader, epoch + 1));
        for delivery in &mut self.state.history.lock().queue_deliveries[noted] {
            delivery.acknowledgement.confirmed_at = Some(now());
        }
        Ok(())
    }
}

/// Waits until the group has finished every record of its partitions. Nothing may be produced any more.
pub(super) async fn await_drained(client: &SimClient) {
    let groups = vec![OffsetsOfGroup { group_id: GROUP_ID.into(), topics: None }];
    let request = DescribeShareGroupOffsetsRequest { groups };
    loop {
        if let Ok(response) = client.find_coordinator_and_call(COORDINATOR, 1, &request).await {
            let partitions =
                response.groups.iter().flat_map(|group| &group.topics).flat_map(|it| &it.partitions);
            if partitions.filter(|it| it.lag == 0).count() == QUEUE_PARTITIONS.len() {
                return;
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}
