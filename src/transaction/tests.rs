//! Tests of the transaction shard as a state machine, with a fake clock and a log in memory.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::*;
use crate::config::Config;
use crate::coordinator::{CoordinatorStep, Shard, replay_batch};
use crate::metadata::{Feature, MetadataImage};
use crate::platform::Now;
use crate::protocol::ErrorCode::{self, *};
use crate::records::RecordBatch;
use crate::types::TransactionResult::{self, Abort, Commit};
use crate::types::{LeaderEpoch, ProducerId, ProducerIdAndEpoch, TopicName, TopicPartition};

const ID: &str = "id";
const TIMEOUT_MS: i32 = 1000;

/// One shard with a clock and a log of its own. Its records commit at once.
struct TransactionFixture {
    shard: TransactionShard,
    prepared_ids: mpsc::UnboundedReceiver<String>,
    image: MetadataImage,
    now: Now,
    log: Vec<RecordBatch>,
    last_id: i64,
}

fn partition(partition: i32) -> TopicPartition {
    TopicPartition { topic: TopicName::new("topic").unwrap(), partition }
}

impl TransactionFixture {
    /// A fixture whose cluster has the feature `transaction.version` at `level`.
    fn new(level: i16) -> Self {
        let mut image = MetadataImage::default();
        image.features.insert(Feature::TRANSACTION.name.into(), level);
        Self::load(image, Now::read(), Vec::new(), 0)
    }

    fn load(image: MetadataImage, now: Now, log: Vec<RecordBatch>, last_id: i64) -> Self {
        let (sender, prepared_ids) = mpsc::unbounded_channel();
        let mut shard = TransactionShard::new(
            Arc::new(Config::with(&[])),
            super::TransactionLimits {
                ids: crate::platform::Limit::unlimited(),
                bytes: crate::platform::Limit::unlimited(),
            },
            LeaderEpoch(3),
            sender,
        );
        log.iter().for_each(|batch| replay_batch(&mut shard, batch).unwrap());
        let mut fixture = Self { shard, prepared_ids, image, now, log, last_id };
        fixture.run(TransactionShard::on_loaded);
        fixture
    }

    fn restart(self) -> Self {
        Self::load(self.image, self.now, self.log, self.last_id)
    }

    fn run<T>(&mut self, operation: impl FnOnce(&mut TransactionShard, &mut CoordinatorStep<'_>) -> T) -> T {
        let mut step = CoordinatorStep::new(self.now, &self.image);
        let result = operation(&mut self.shard, &mut step);
        let (batches, effects) = step.finish();
        self.log.extend(batches);
        effects.into_iter().for_each(|effect| (effect.run)());
        result
    }

    fn advance_clock(&mut self, ms: u64) {
        self.now = self.now + Duration::from_millis(ms);
        if self.shard.next_deadline().is_some_and(|deadline| deadline <= self.now.instant) {
            self.run(TransactionShard::on_deadline);
        }
    }

    fn fresh_id(&mut self) -> ProducerId {
        self.last_id += 1;
        ProducerId(self.last_id)
    }

    fn init(&mut self, current: Option<ProducerIdAndEpoch>) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let fresh_id = self.fresh_id();
        self.run(|shard, step| shard.init_producer_id(step, ID, TIMEOUT_MS, current, fresh_id))
    }

    fn add(&mut self, producer: ProducerIdAndEpoch) -> Result<(), ErrorCode> {
        self.run(|shard, step| shard.add_partitions(step, ID, producer, &[partition(0)], 0))
    }

    fn end_v1(&mut self, producer: ProducerIdAndEpoch, outcome: TransactionResult) -> Result<(), ErrorCode> {
        self.run(|shard, step| shard.end_txn_v1(step, ID, producer, outcome))
    }

    fn end_v2(
        &mut self,
        producer: ProducerIdAndEpoch,
        outcome: TransactionResult,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let fresh_id = producer.is_at_last_epoch().then(|| self.fresh_id());
        self.run(|shard, step| shard.end_txn_v2(step, ID, producer, outcome, fresh_id))
    }

    /// Completes the decided transaction, and returns its markers' producer and outcome.
    fn complete(&mut self) -> (ProducerIdAndEpoch, TransactionResult) {
        let prepared = self.shard.prepared_transaction(&self.prepared_ids.try_recv().unwrap()).unwrap();
        assert_eq!(prepared.marker.coordinator_epoch, 3);
        self.run(|shard, step| shard.complete(step, &prepared));
        (prepared.marker.producer, prepared.marker.outcome)
    }

    /// Puts a producer at its last usable epoch into the log, whatever state the transactional id was in.
    fn at_last_epoch(&mut self) -> ProducerIdAndEpoch {
        let producer = ProducerIdAndEpoch::new(self.fresh_id().0, i16::MAX - 1);
        let key = super::state::encode_key(ID);
        let value = TransactionMetadata {
            updated_ms: self.now.wall_ms,
            ..TransactionMetadata::new(producer, TIMEOUT_MS)
        }
        .encode();
        self.run(|shard, step| {
            step.write(&key, Some(&value));
            shard.replay(&key, Some(&value), None).unwrap();
        });
        producer
    }
}

#[test]
fn a_successor_aborts_the_open_transaction_and_waits_for_its_markers() {
    let mut fixture = TransactionFixture::new(2);
    let old = fixture.init(None).unwrap();
    fixture.add(old).unwrap();
    assert_eq!([fixture.init(None), fixture.init(None)], [Err(ConcurrentTransactions); 2]);
    assert_eq!(fixture.complete(), (ProducerIdAndEpoch::new(1, 1), Abort));
    assert_eq!(fixture.init(None), Ok(ProducerIdAndEpoch::new(1, 2)));
    assert_eq!(
        [fixture.add(old), fixture.end_v1(old, Commit), fixture.init(Some(old)).map(drop)],
        [Err(ProducerFenced); 3]
    );
}

#[test]
fn a_transaction_times_out_from_its_start_also_across_a_restart() {
    for (level, recovers) in [(1, Err(ProducerFenced)), (2, Ok(ProducerIdAndEpoch::new(1, 1)))] {
        let mut fixture = TransactionFixture::new(level);
        let producer = fixture.init(None).unwrap();
        fixture.add(producer).unwrap();
        fixture.advance_clock(600);
        fixture = fixture.restart();
        fixture.advance_clock(399);
        assert_eq!(fixture.shard.get(ID).unwrap().state, TransactionState::Ongoing);
        fixture.advance_clock(1);
        assert_eq!(fixture.complete(), (ProducerIdAndEpoch::new(1, 1), Abort));
        assert_eq!(fixture.end_v1(producer, Commit), Err(ProducerFenced));
        assert_eq!(fixture.init(Some(producer)), recovers);
    }
}

#[test]
fn a_retried_epoch_raise_gets_the_same_epoch_also_after_a_restart() {
    let mut fixture = TransactionFixture::new(2);
    let first = fixture.init(None).unwrap();
    let second = fixture.init(Some(first)).unwrap();
    fixture = fixture.restart();
    assert_eq!(fixture.init(Some(first)), Ok(second));
    assert_eq!(fixture.init(Some(second)), Ok(ProducerIdAndEpoch::new(1, 2)));
    assert_eq!(
        [fixture.init(Some(first)), fixture.init(Some(ProducerIdAndEpoch::new(9, 2)))],
        [Err(ProducerFenced); 2]
    );
}

#[test]
fn the_last_epoch_moves_to_a_new_producer_id() {
    let mut fixture = TransactionFixture::new(2);
    let last = fixture.at_last_epoch();
    assert_eq!([fixture.init(Some(last)), fixture.init(Some(last))], [Ok(ProducerIdAndEpoch::new(2, 0)); 2]);

    let last = fixture.at_last_epoch();
    fixture.add(last).unwrap();
    let next = fixture.end_v2(last, Commit).unwrap();
    let early =
        [fixture.add(next), fixture.end_v2(next, Abort).map(drop), fixture.init(Some(next)).map(drop)];
    assert_eq!(early, [Err(ConcurrentTransactions); 3]);
    fixture = fixture.restart();
    assert_eq!(fixture.complete(), (ProducerIdAndEpoch::new(last.id.0, i16::MAX), Commit));
    assert_eq!((next.epoch.0, fixture.end_v2(last, Commit), fixture.add(next)), (0, Ok(next), Ok(())));

    let last = fixture.at_last_epoch();
    fixture.add(last).unwrap();
    fixture.advance_clock(1000);
    assert_eq!(fixture.complete(), (ProducerIdAndEpoch::new(last.id.0, i16::MAX), Abort));
    assert_eq!(fixture.init(Some(last)).unwrap().epoch.0, 0);
}

#[test]
fn a_repeated_end_succeeds_and_the_opposite_one_does_not() {
    let mut fixture = TransactionFixture::new(1);
    let producer = fixture.init(None).unwrap();
    assert_eq!(fixture.end_v1(producer, Abort), Err(InvalidTxnState));
    fixture.add(producer).and_then(|()| fixture.end_v1(producer, Commit)).unwrap();
    assert_eq!([fixture.end_v1(producer, Commit), fixture.add(producer)], [Err(ConcurrentTransactions); 2]);
    assert_eq!(fixture.end_v1(producer, Abort), Err(InvalidTxnState));
    assert_eq!(fixture.complete(), (producer, Commit));
    assert_eq!(
        [fixture.end_v1(producer, Commit), fixture.end_v1(producer, Abort)],
        [Ok(()), Err(InvalidTxnState)]
    );
}

#[test]
fn under_version_2_a_late_end_cannot_touch_the_next_transaction() {
    let mut fixture = TransactionFixture::new(2);
    let first = fixture.init(None).unwrap();
    assert_eq!(fixture.end_v2(first, Commit), Err(InvalidTxnState));
    let second = fixture.end_v2(first, Abort).unwrap();
    assert_eq!(fixture.complete(), (second, Abort));
    assert_eq!(
        [fixture.end_v2(first, Abort), fixture.end_v2(first, Commit)],
        [Ok(second), Err(InvalidTxnState)]
    );
    fixture.add(second).unwrap();
    assert_eq!(fixture.end_v2(first, Abort), Err(ProducerFenced));
    assert_eq!(
        [0, 1].map(|index| fixture.shard.verify_partition(ID, second, &partition(index))),
        [Ok(()), Err(TransactionAbortable)]
    );
}

#[test]
fn an_idle_id_expires_for_good() {
    let mut fixture = TransactionFixture::new(2);
    let producer = fixture.init(None).unwrap();
    fixture.advance_clock(6 * 86_400_000);
    assert!(fixture.shard.get(ID).is_some());
    fixture.advance_clock(86_400_000);
    assert_eq!(fixture.restart().add(producer), Err(InvalidProducerIdMapping));
}
