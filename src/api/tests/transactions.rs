//! Tests a transaction over two partitions and a group's offset, with a crash at each of its disk operations.

use std::time::{Duration, Instant};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::*;

use super::*;
use crate::types::ProducerIdAndEpoch;

const NOT_ENOUGH_REPLICAS: i16 = 19;

fn ok(code: i16) -> Option<()> {
    (code == 0).then_some(())
}

impl SimBroker {
    fn init_producer_id(&self) -> Result<ProducerIdAndEpoch, i16> {
        let response = self.call(
            4,
            InitProducerIdRequest::default()
                .with_transactional_id(Some(text("id")))
                .with_transaction_timeout_ms(60_000),
        );
        ok(response.error_code)
            .map(|()| ProducerIdAndEpoch::new(response.producer_id.0, response.producer_epoch))
            .ok_or(response.error_code)
    }

    /// Writes to both partitions and commits the group's offset in one transaction, but does not end it. `v2`
    /// picks transaction version 2, under which the client adds no partitions itself. Returns `None` if any
    /// request failed.
    fn write_transaction(&self, producer: ProducerIdAndEpoch, v2: bool) -> Option<()> {
        let id = producer.id.0.into();
        let epoch = producer.epoch.0;
        if !v2 {
            let topic = AddPartitionsToTxnTopic::default().with_name(text(TOPIC)).with_partitions(vec![0, 1]);
            let add = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text("id"))
                .with_v3_and_below_topics(vec![topic]);
            let added =
                self.call(3, add.with_v3_and_below_producer_id(id).with_v3_and_below_producer_epoch(epoch));
            ok(added.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)?;
            let add = AddOffsetsToTxnRequest::default()
                .with_transactional_id(text("id"))
                .with_group_id(text(GROUP));
            ok(self.call(3, add.with_producer_id(id).with_producer_epoch(epoch)).error_code)?;
        }
        // Alternate the order with the epoch, so that a record and an offset are each tested as a
        // transaction's first write.
        let offset_first = epoch % 2 == 1;
        if offset_first {
            self.send_offset(producer, v2)?;
        }
        for partition in [0, 1] {
            ok(self.produce(
                if v2 { 12 } else { 11 },
                -1,
                partition,
                BatchHeader::transactional(producer, 0),
            ))?;
        }
        if offset_first { Some(()) } else { self.send_offset(producer, v2) }
    }

    fn send_offset(&self, producer: ProducerIdAndEpoch, v2: bool) -> Option<()> {
        let id = producer.id.0.into();
        let epoch = producer.epoch.0;
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(42);
        let topic =
            TxnOffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
        let commit = TxnOffsetCommitRequest::default()
            .with_transactional_id(text("id"))
            .with_group_id(text(GROUP))
            .with_topics(vec![topic]);
        let response =
            self.call(if v2 { 5 } else { 3 }, commit.with_producer_id(id).with_producer_epoch(epoch));
        ok(response.topics[0].partitions[0].error_code)
    }

    fn end_txn(&self, producer: ProducerIdAndEpoch, v2: bool, committed: bool) -> Option<()> {
        let end = EndTxnRequest::default().with_transactional_id(text("id")).with_committed(committed);
        let end = end.with_producer_id(producer.id.0.into()).with_producer_epoch(producer.epoch.0);
        ok(self.call(if v2 { 5 } else { 3 }, end).error_code)
    }

    /// Runs the broker's tasks until `done` returns true.
    fn run_until(&self, done: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !done() {
            assert!(Instant::now() < deadline, "the broker is stuck");
            self.runtime.block_on(tokio::task::yield_now());
        }
    }

    /// Whether a `read_committed` consumer sees each of the two records, and whether the offset is committed.
    /// Panics if any of the three is still in an open transaction.
    fn visible_writes(&self) -> [bool; 3] {
        let [first, second] = [0, 1].map(|partition| {
            let (response, batches) = self.fetch(partition);
            assert_eq!(response.last_stable_offset, response.high_watermark, "a transaction hangs");
            batches.iter().any(|batch| !batch.header.is_control())
                && response.aborted_transactions.unwrap().is_empty()
        });
        [first, second, self.committed_offset().expect("an offset hangs") == 42]
    }

    /// The name of the transaction's state at this moment. It is read from the shard, because a request would
    /// first wait for the markers.
    fn transaction_state(&self) -> &'static str {
        let shard = || self.server.inspect_transactions().coordinator.shard_for("id");
        let state = async { shard()?.run(|shard, _| shard.get("id").unwrap().state.name()).await };
        self.runtime.block_on(state).unwrap_or("unavailable")
    }

    fn is_complete(&self) -> bool {
        self.transaction_state().starts_with("Complete")
    }
}

#[test]
fn a_crash_at_any_step_leaves_a_transaction_whole_or_absent() {
    for (v2, commits) in [(false, true), (true, true), (false, false), (true, false)] {
        // How many restarts found the transaction absent, and how many found it whole.
        let mut outcomes = [0, 0];
        let mut states = std::collections::BTreeSet::new();
        // `budget` is the number of disk operations that succeed before the crash.
        for budget in 0.. {
            let broker = SimBroker::start(SimDisk::new(), &[]);
            let producer = broker.init_producer_id().unwrap();
            let before = broker.disk.operations();
            broker.disk.fail_after(budget);
            let acknowledged = broker
                .write_transaction(producer, v2)
                .and_then(|()| broker.end_txn(producer, v2, commits))
                .is_some();
            let crashed = || broker.disk.operations() == before + budget;
            broker.run_until(|| crashed() || broker.is_complete());

            for disk in [
                broker.disk.after_kill(),
                broker.disk.after_power_cut(0),
                broker.disk.after_power_cut(budget + 1),
            ] {
                let restarted = SimBroker::start(disk, &[]);
                let state = restarted.transaction_state();
                // The coordinator completes a prepared transaction by itself. An ongoing one stays open until
                // a new producer with the same transactional id aborts it.
                if state == "Ongoing" {
                    assert!(!acknowledged, "an acknowledged decision was lost at {budget}");
                    restarted.run_until(|| restarted.init_producer_id().is_ok());
                    assert!(
                        restarted.end_txn(producer, v2, true).is_none(),
                        "the fenced producer can still commit"
                    );
                }
                restarted.run_until(|| !restarted.transaction_state().starts_with("Prepare"));
                let visible = restarted.visible_writes();
                assert!(visible == [visible[0]; 3], "v2 {v2}, cut at {budget}: {visible:?}");
                assert!(visible[0] == commits || !acknowledged && !visible[0], "v2 {v2}, cut at {budget}");
                outcomes[usize::from(visible[0])] += 1;
                states.insert(state);
            }
            if !crashed() {
                break;
            }
        }
        assert!(
            outcomes[0] > 50 && (outcomes[1] > 10) == commits && states.len() == 4,
            "{outcomes:?} {states:?}"
        );
    }
}

#[test]
fn markers_are_durable_before_completion_even_under_buffered() {
    let settings = [("log.durability", "buffered")];
    let broker = SimBroker::start(SimDisk::new(), &settings);
    let producer = broker.init_producer_id().unwrap();
    broker.write_transaction(producer, true).and_then(|()| broker.end_txn(producer, true, true)).unwrap();
    broker.run_until(|| broker.is_complete());
    assert_eq!(SimBroker::start(broker.disk.after_power_cut(0), &settings).visible_writes(), [true; 3]);
}

#[test]
fn a_version_2_producer_need_not_wait_for_its_last_transactions_markers() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let first = broker.init_producer_id().unwrap();
    for epoch in 0..10 {
        let producer = ProducerIdAndEpoch::new(first.id.0, epoch);
        assert!(
            broker
                .write_transaction(producer, true)
                .and_then(|()| broker.end_txn(producer, true, true))
                .is_some(),
            "{epoch}"
        );
    }
}

#[test]
fn a_write_that_cannot_be_verified_gets_an_error_that_every_producer_retries() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let producer = broker.init_producer_id().unwrap();
    broker.disk.fail_after(0);
    assert!(broker.init_producer_id().is_err());
    broker.disk.stop_failing();
    assert_eq!(
        [11, 12].map(|version| broker.produce(version, -1, 0, BatchHeader::transactional(producer, 0))),
        [NOT_ENOUGH_REPLICAS; 2]
    );
}
