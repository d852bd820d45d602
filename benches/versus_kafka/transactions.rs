//! A transactional producer that sends what the Java producer of Kafka 4 sends under transaction version 2
//! (KIP-890). The leader adds the partition to the transaction, and each commit gives the producer a new
//! epoch.

use std::time::Duration;

use kafka_protocol::error::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{EndTxnRequest, InitProducerIdRequest, ProduceRequest, TransactionalId};

use crate::support::batches::{Producer, VARIANTS};
use crate::support::broker::Cluster;
use crate::support::group::{KeyType, find_coordinator};
use crate::support::link::Link;
use crate::support::retry;
use crate::support::topic::Topic;
use crate::support::wire::text;

/// The Java producer's `retry.backoff.ms` and `retry.backoff.max.ms`.
const BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: usize = 60;
/// The errors that are retried. A leader reports a coordinator that is not ready as `NotEnoughReplicas`.
const RETRIABLE: [ResponseError; 4] = [
    ResponseError::ConcurrentTransactions,
    ResponseError::CoordinatorLoadInProgress,
    ResponseError::CoordinatorNotAvailable,
    ResponseError::NotEnoughReplicas,
];

pub struct TransactionalProducer<'a> {
    transactional_id: TransactionalId,
    producer: Producer,
    coordinator: Link,
    topic: &'a Topic,
    /// In the order of the topic's leaders.
    leaders: Vec<Link>,
    /// Chooses the next partition and batch.
    turn: usize,
}

impl<'a> TransactionalProducer<'a> {
    pub fn init(cluster: &Cluster, topic: &'a Topic, number: usize) -> Self {
        let name = format!("producer-{number}");
        let transactional_id: TransactionalId = text(&name);
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(transactional_id.clone()))
            .with_transaction_timeout_ms(60_000);
        let (coordinator, response) = retry("a producer id is given", || {
            let mut coordinator = find_coordinator(cluster, KeyType::Transaction, &name)?;
            let response = coordinator.call(5, &request);
            (response.error_code == 0).then_some((coordinator, response))
        });
        let producer =
            Producer { id: response.producer_id.0, epoch: response.producer_epoch, is_transactional: true };
        let leaders = topic.leaders.iter().map(|(address, _)| Link::open(*address)).collect();
        Self { transactional_id, producer, coordinator, topic, leaders, turn: number }
    }

    /// Writes one batch to the next partition, and commits it.
    pub fn transact(&mut self) {
        self.produce();
        self.commit();
        self.turn += 1;
    }

    fn produce(&mut self) {
        let topic = self.topic;
        let leader = self.turn % topic.leaders.len();
        let partitions = &topic.leaders[leader].1;
        let partition = partitions[self.turn / topic.leaders.len() % partitions.len()];
        let variant = self.turn % VARIANTS;
        let mut batch = topic.batches.variants[variant].to_vec();
        // Sequence numbers start again with each epoch.
        self.producer.stamp(&mut batch, 0);
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.into()));
        let data = TopicProduceData::default().with_name(text(&topic.name)).with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_transactional_id(Some(self.transactional_id.clone()))
            .with_acks(-1)
            .with_timeout_ms(30_000)
            .with_topic_data(vec![data]);
        let link = &mut self.leaders[leader];
        send_with_retries(MAX_BACKOFF, || {
            link.call(12, &request).responses[0].partition_responses[0].error_code
        });
        topic.acknowledged()[partition as usize][variant] += 1;
    }

    fn commit(&mut self) {
        let before = self.producer;
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactional_id.clone())
            .with_producer_id(before.id.into())
            .with_producer_epoch(before.epoch)
            .with_committed(true);
        // The Java producer's back-off grows only for Produce requests.
        send_with_retries(BACKOFF, || {
            let response = self.coordinator.call(5, &request);
            self.producer = Producer { id: response.producer_id.0, epoch: response.producer_epoch, ..before };
            response.error_code
        });
        assert_ne!(self.producer, before, "the broker does not use transaction version 2");
    }
}

/// Calls `send` until it returns the error code 0. The wait between two attempts doubles up to `max_backoff`.
fn send_with_retries(max_backoff: Duration, mut send: impl FnMut() -> i16) {
    let mut backoff = BACKOFF;
    for _ in 0..MAX_ATTEMPTS {
        let Some(error) = ResponseError::try_from_code(send()) else { return };
        assert!(RETRIABLE.contains(&error), "a transaction has failed: {error:?}");
        std::thread::sleep(backoff);
        backoff = max_backoff.min(backoff * 2);
    }
    panic!("a transaction has failed {MAX_ATTEMPTS} times");
}
