//! Tests what each `log.durability` mode promises, by killing the broker, cutting its power and failing its
//! disk.

use kafka_protocol::messages::offset_commit_request::*;

use super::*;
use crate::platform::Disk;

const KAFKA_STORAGE_ERROR: i16 = 56;

impl SimBroker {
    /// Commits the group's offset in partition 0, and returns the error code.
    fn commit_offset(&self, offset: i64) -> i16 {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic =
            OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(text(GROUP)).with_topics(vec![topic]);
        self.call(8, request).topics[0].partitions[0].error_code
    }

    fn high_watermark(&self) -> i64 {
        self.server.inspect_view().leader_partition(TOPIC, 0).unwrap().offsets().unwrap().high_watermark.0
    }
}

#[test]
fn acknowledged_records_and_offsets_survive_what_their_mode_promises() {
    for (mode, survives_power_cut) in [("auto", true), ("fsync", true), ("buffered", false)] {
        let settings = [("log.durability", mode)];
        let broker = SimBroker::start(SimDisk::new(), &settings);
        assert_eq!((broker.produce(9, -1, 0, BatchHeader::PLAIN), broker.commit_offset(1)), (0, 0));

        let killed = SimBroker::start(broker.disk.after_kill(), &settings);
        assert_eq!((killed.high_watermark(), killed.committed_offset()), (1, Ok(1)), "{mode}");
        let cut = SimBroker::start(broker.disk.after_power_cut(0), &settings);
        assert_eq!(
            (cut.high_watermark(), cut.committed_offset()),
            if survives_power_cut { (1, Ok(1)) } else { (0, Ok(-1)) },
            "{mode}"
        );
        // Recovery syncs what it keeps, so a later power cut cannot take back records that the broker has
        // served.
        assert_eq!(SimBroker::start(killed.disk.after_power_cut(0), &settings).high_watermark(), 1, "{mode}");
    }
}

#[test]
fn under_auto_no_one_sees_a_record_before_it_is_synced_whatever_its_acks() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    broker.produce(9, -1, 0, BatchHeader::PLAIN);
    // The write succeeds, and the sync after it does not.
    broker.disk.fail_after(1);
    assert_eq!(broker.produce(9, 1, 0, BatchHeader::PLAIN), 0);
    let (response, batches) = broker.fetch(0);
    assert_eq!((response.error_code, batches.len()), (KAFKA_STORAGE_ERROR, 0));

    let broker = SimBroker::start(broker.disk.after_power_cut(0), &[]);
    assert_eq!(broker.produce(9, 1, 0, BatchHeader::PLAIN), 0);
    assert_eq!(broker.fetch(0).1.len(), 2);
    assert_eq!(SimBroker::start(broker.disk.after_power_cut(0), &[]).high_watermark(), 2);
}

#[test]
fn a_failed_sync_is_not_acknowledged_and_other_partitions_serve_on() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    broker.produce(9, -1, 0, BatchHeader::PLAIN);
    broker.disk.fail_after(1);
    assert_eq!(broker.produce(9, -1, 0, BatchHeader::PLAIN), KAFKA_STORAGE_ERROR);
    broker.disk.stop_failing();
    assert_eq!(
        [0, 1].map(|partition| broker.produce(9, -1, partition, BatchHeader::PLAIN)),
        [KAFKA_STORAGE_ERROR, 0]
    );
    assert_eq!(broker.server.inspect_view().replica_counts(), (4, 1));
}

#[test]
fn a_retry_waits_for_its_originals_sync() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let header = |base_sequence| BatchHeader {
        producer: crate::types::ProducerIdAndEpoch::new(1, 0),
        base_sequence,
        ..BatchHeader::PLAIN
    };
    broker.produce(9, -1, 0, header(0));
    broker.disk.fail_after(1);
    assert_eq!([1, -1].map(|acks| broker.produce(9, acks, 0, header(1))), [0, KAFKA_STORAGE_ERROR]);
}

#[test]
fn appends_that_wait_together_share_one_sync() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    broker.produce(9, -1, 0, BatchHeader::PLAIN);
    let before = broker.disk.syncs();
    // The broker has one thread and acks=1 does not wait, so no sync runs before the last call.
    (0..9).for_each(|_| _ = broker.produce(9, 1, 0, BatchHeader::PLAIN));
    broker.produce(9, -1, 0, BatchHeader::PLAIN);
    assert_eq!(broker.disk.syncs() - before, 1);
}

#[test]
fn flush_messages_bounds_what_buffered_can_lose() {
    let settings = [("log.durability", "buffered"), ("log.flush.interval.messages", "3")];
    let broker = SimBroker::start(SimDisk::new(), &settings);
    (0..5).for_each(|_| _ = broker.produce(9, -1, 0, BatchHeader::PLAIN));
    assert_eq!(SimBroker::start(broker.disk.after_power_cut(0), &settings).high_watermark(), 3);
}

#[test]
fn flush_ms_syncs_without_a_further_append() {
    let broker =
        SimBroker::start(SimDisk::new(), &[("log.durability", "buffered"), ("log.flush.interval.ms", "1")]);
    broker.produce(9, -1, 0, BatchHeader::PLAIN);
    let partition = broker.server.inspect_view().leader_partition(TOPIC, 0).unwrap().clone();
    let synced = async {
        while partition.offsets().unwrap().synced_offset.0 == 0 {
            tokio::task::yield_now().await;
        }
    };
    broker
        .runtime
        .block_on(async { tokio::time::timeout(std::time::Duration::from_secs(30), synced).await })
        .unwrap();
}

#[test]
fn each_start_raises_the_leader_epoch_and_hands_out_new_producer_ids() {
    let mut broker = SimBroker::start(SimDisk::new(), &[]);
    let mut ids = Vec::new();
    for _ in 0..3 {
        broker.produce(9, -1, 0, BatchHeader::PLAIN);
        ids.push(broker.call(4, InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0);
        broker = SimBroker::start(broker.disk.after_power_cut(0), &[]);
    }
    assert_eq!(
        broker.fetch(0).1.iter().map(|batch| batch.header.leader_epoch.0).collect::<Vec<_>>(),
        [0, 2, 4]
    );
    assert!(ids.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_damaged_last_metadata_entry_does_not_hand_out_a_producer_id_again() {
    let init = |broker: &SimBroker| {
        broker.call(4, InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0
    };
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let path = Path::new("/ottla-metadata.log");
    let first = init(&broker);
    let disk = broker.disk.after_kill();
    disk.open(path).unwrap().write_at(b"!", &[], disk.size(path).unwrap() - 1).unwrap();
    assert!(init(&SimBroker::start(disk, &[])) > first);
}

#[test]
fn a_damaged_partition_is_offline_alone_until_its_topic_is_deleted() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    broker.produce(9, -1, 0, BatchHeader::PLAIN);
    // Until a start has replayed the journal, that would write the topic id again.
    let broker = SimBroker::start(broker.disk.after_kill(), &[]);
    broker.disk.write(Path::new("/topic-0/partition.metadata"), b"rot").unwrap();
    let broker = SimBroker::start(broker.disk.after_kill(), &[]);
    assert_eq!(
        [0, 1].map(|partition| broker.produce(9, -1, partition, BatchHeader::PLAIN)),
        [KAFKA_STORAGE_ERROR, 0]
    );
    broker.call(5, DeleteTopicsRequest::default().with_topic_names(vec![text(TOPIC)]));
    assert_eq!(SimBroker::start(broker.disk.after_kill(), &[]).produce(9, -1, 0, BatchHeader::PLAIN), 0);
}

#[test]
fn a_produce_that_waits_for_its_commit_holds_no_part_of_its_frame() {
    let broker = SimBroker::start(SimDisk::new(), &[]);
    let client = super_user_connection();
    // A sync can finish before the handler looks, so send requests until one of them has to wait.
    let has_waited = |_| {
        let frame = frame(9, &produce_request(-1, 0, BatchHeader::PLAIN));
        let action = broker.runtime.block_on(broker.apis.handle(&client, frame.clone()));
        assert!(frame.is_unique(), "the connection could not reuse its buffer");
        matches!(action, ResponseAction::Deferred(_))
    };
    assert!((0..1000).any(has_waited));
}
