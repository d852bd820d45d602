//! Clients that write, commit offsets and run transactions, and keep a history of what they were told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::*;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::audit::VERDICT;
use super::client::{Client, TRANSACTIONAL_ID, batch, outcome};
use super::cluster::Cluster;
use crate::platform::{Signal, sim};
use crate::protocol::{ErrorCode, text};
use crate::records::Header;
use crate::types::Producer;

pub const TOPICS: [&str; 3] = ["three", "two", COMPACTED];
pub const COMPACTED: &str = "compacted";
/// The key of records that no one waits for. Compaction removes them, which leaves gaps.
pub const FILLER: &str = "filler";
const GROUP: &str = "group";

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct History {
    /// The topic, the offset and the value, and when that was acknowledged.
    pub acknowledged: Vec<(&'static str, i64, String, Duration)>,
    /// What ended an idempotent producer.
    pub refused: Vec<(String, ErrorCode)>,
    /// Each is one value in two topics. `Some(true)` is committed, `Some(false)` never was, and `None` is unknown.
    pub transactions: BTreeMap<String, Option<bool>>,
}

#[derive(Default)]
struct Shared {
    history: Mutex<History>,
    ending: Signal,
}

pub struct Workload {
    shared: Arc<Shared>,
    clients: JoinHandle<()>,
}

impl Workload {
    pub async fn start(cluster: &Cluster) -> Self {
        let mut admin = cluster.client();
        admin.create_topic(TOPICS[0], &[], &[]).await;
        admin.create_topic(TOPICS[1], &[2, 4], &[]).await;
        admin.create_topic(COMPACTED, &[], &[("cleanup.policy", "compact")]).await;

        let (shared, mut clients) =
            (Arc::<Shared>::default(), Vec::from_iter((0..8).map(|_| cluster.client())));
        let running = shared.clone();
        let all = async move {
            let mut client = || clients.pop().unwrap();
            let writers = join_all(TOPICS.map(|topic| running.write(client(), topic)));
            let fillers = join_all(TOPICS.map(|topic| running.fill(client(), topic)));
            futures_util::future::join4(
                writers,
                fillers,
                running.commit_offsets(client()),
                running.transact(client()),
            )
            .await;
        };
        Self { shared, clients: tokio::task::spawn_local(all) }
    }

    /// Each client has to succeed once more.
    pub async fn finish(self) -> History {
        self.shared.ending.raise();
        tokio::time::timeout(Duration::from_secs(60), self.clients)
            .await
            .expect("a client is stuck")
            .unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic()));
        self.shared.history.lock().clone()
    }
}

async fn rest(longest_ms: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest_ms))).await;
}

async fn init_producer(client: &mut Client, is_transactional: bool) -> Producer {
    let request = InitProducerIdRequest::default()
        .with_transactional_id(is_transactional.then(|| text(TRANSACTIONAL_ID)));
    let request = request.with_transaction_timeout_ms(5000);
    let init = client.retrying(async |client| {
        let response = client.coordinated((1, TRANSACTIONAL_ID), 4, &request).await?;
        outcome(response.error_code).map(|()| Producer::new(response.producer_id.0, response.producer_epoch))
    });
    init.await.unwrap()
}

impl Shared {
    async fn write(&self, mut client: Client, topic: &'static str) {
        let producer = init_producer(&mut client, false).await;
        for base_sequence in 0.. {
            let (is_last, value) = (self.ending.is_raised(), format!("{topic}-{base_sequence}"));
            let batch = batch(Header { producer, base_sequence, ..Header::PLAIN }, &value, &value);
            let attempt = async |client: &mut Client| match (
                self.ending.is_raised(),
                client.produce(topic, &batch, -1).await,
            ) {
                // A leader that has been replaced, and does not know it, lacks the earlier batches.
                (false, Err(ErrorCode::OutOfOrderSequenceNumber)) => Err(ErrorCode::NotLeaderOrFollower),
                (_, outcome) => outcome,
            };
            let offset = match client.retrying(attempt).await {
                Ok(offset) => offset,
                Err(code) => return self.history.lock().refused.push((value, code)),
            };
            self.history.lock().acknowledged.push((topic, offset, value, sim::elapsed().unwrap()));
            if is_last {
                return;
            }
            rest(200).await;
        }
    }

    /// With `acks=1` it goes on at a leader that is cut off, whose log then diverges.
    async fn fill(&self, mut client: Client, topic: &str) {
        while !self.ending.is_raised() {
            let _may_fail =
                client.produce(topic, &batch(Header::PLAIN, FILLER, &fastrand::u64(..).to_string()), 1).await;
            rest(400).await;
        }
    }

    async fn commit_offsets(&self, mut client: Client) {
        for offset in 0.. {
            let (is_last, partition) = (
                self.ending.is_raised(),
                OffsetCommitRequestPartition::default().with_committed_offset(offset),
            );
            // A late copy of an earlier commit would take this one back, so each has a group of its own.
            let group = |offset| format!("{GROUP}-{offset}");
            let topic = OffsetCommitRequestTopic::default()
                .with_name(text(TOPICS[0]))
                .with_partitions(vec![partition]);
            let commit =
                OffsetCommitRequest::default().with_group_id(text(&group(offset))).with_topics(vec![topic]);
            let committed = client.retrying(async |client| {
                outcome(client.coordinated((0, GROUP), 8, &commit).await?.topics[0].partitions[0].error_code)
            });
            committed.await.unwrap();
            rest(1000).await;

            for earlier in if is_last { 0 } else { offset }..=offset {
                let topic = OffsetFetchRequestTopic::default()
                    .with_name(text(TOPICS[0]))
                    .with_partition_indexes(vec![0]);
                let fetch = OffsetFetchRequest::default()
                    .with_group_id(text(&group(earlier)))
                    .with_topics(Some(vec![topic]));
                let found = client.retrying(async |client| {
                    let response = client.coordinated((0, GROUP), 7, &fetch).await?;
                    outcome(response.error_code).map(|()| response.topics[0].partitions[0].committed_offset)
                });
                // A coordinator that has been replaced, and does not know it, answers from what it had.
                let found = found.await.unwrap();
                assert!(
                    found == earlier || (found == -1 && !is_last),
                    "{VERDICT}: the commit of offset {earlier} is gone"
                );
            }
            if is_last {
                return;
            }
        }
    }

    async fn transact(&self, mut client: Client) {
        let mut producer = init_producer(&mut client, true).await;
        for number in 0.. {
            let (is_last, value) = (self.ending.is_raised(), format!("transaction-{number}"));
            match self.transaction(&mut client, producer, &value).await {
                Ok(_) if is_last => return,
                Ok(next) => producer = next,
                Err(
                    ErrorCode::InvalidProducerEpoch | ErrorCode::ProducerFenced | ErrorCode::InvalidTxnState,
                ) => producer = init_producer(&mut client, true).await,
                Err(code) => panic!("{value} is refused with {code}"),
            }
            rest(600).await;
        }
    }

    /// Returns who the producer is afterwards.
    async fn transaction(
        &self,
        client: &mut Client,
        producer: Producer,
        value: &str,
    ) -> Result<Producer, ErrorCode> {
        let note = |outcome| self.history.lock().transactions.insert(value.into(), outcome);
        note(Some(false));
        for topic in &TOPICS[..2] {
            let batch = batch(Header::transactional(producer, 0), value, value);
            client.retrying(async |client| client.produce(topic, &batch, -1).await).await?;
        }
        let commits = fastrand::u8(..4) != 0;
        let request = EndTxnRequest::default()
            .with_transactional_id(text(TRANSACTIONAL_ID))
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch.0)
            .with_committed(commits);
        note((!commits).then_some(false));
        let ended = client.retrying(async |client| {
            let response = client.coordinated((1, TRANSACTIONAL_ID), 5, &request).await?;
            outcome(response.error_code)
                .map(|()| Producer::new(response.producer_id.0, response.producer_epoch))
        });
        ended.await.inspect(|_| _ = note(Some(commits)))
    }
}
