//! Tests of the zeros that a busy log writes ahead of its batches: when there are any, and that none stay behind.

use super::journal::Node;
use super::*;
use crate::platform::{CapturedLog, Limit, OsDisk};
use crate::storage::padding::PADDING_BYTES;

/// After a batch with this value, a log has enough unsynced bytes for the next batch to be padded.
const FIRST: &str = "the first value, which is the longer of the two";

/// The bytes by which the segment files are longer than their batches.
fn padding_bytes(node: &Node) -> u64 {
    let on_disk: u64 = files(&node.disk, ".log").iter().map(|path| node.disk.size(path).unwrap()).sum();
    on_disk - node.logs[0].size_bytes()
}

/// A checkpointed log of two batches, with padding that is durable.
fn padded_node() -> Node {
    let node = Node::start(SimDisk::new(), &[1]).unwrap();
    [FIRST, "second"].into_iter().for_each(|value| node.append(0, value).unwrap());
    node.logs[0].checkpoint().unwrap();
    assert_eq!(node.logs[0].size_bytes() + padding_bytes(&node), PADDING_BYTES);
    node
}

#[test]
fn a_log_has_no_padding_without_the_journal_or_while_each_batch_is_synced() {
    let plain = Node::start(SimDisk::new(), &[1]).unwrap();
    plain.store.enable_journal(0);
    let synced = Node::start(SimDisk::new(), &[1]).unwrap();
    for _ in 0..10 {
        plain.append(0, "value").unwrap();
        synced.append(0, "value").and_then(|()| synced.logs[0].sync()).unwrap();
        assert_eq!([padding_bytes(&plain), padding_bytes(&synced)], [0, 0]);
    }
}

#[test]
fn a_roll_a_clean_stop_and_a_recovery_each_cut_the_padding_off_without_a_warning() {
    let log = CapturedLog::start();
    let rolled = padded_node();
    roll(&rolled.logs[0]);
    let closed = padded_node();
    closed.logs[0].close().unwrap();
    let killed = Node::start(padded_node().disk.after_kill(), &[1]).unwrap();
    assert_eq!([&rolled, &closed, &killed].map(padding_bytes), [0, 0, 0]);
    assert_eq!(killed.values(0), [FIRST, "second"]);
    assert_eq!(log.take_messages(), [] as [String; 0]);
}

#[test]
fn padding_that_an_earlier_process_has_cut_off_does_not_come_back_below_the_recovery_point() {
    for rolls_before_the_restart in [true, false] {
        let node = padded_node();
        if rolls_before_the_restart {
            roll(&node.logs[0]);
        } else {
            node.logs[0].close().unwrap();
        }
        let node = Node::start(node.disk.after_kill(), &[1]).unwrap();
        roll(&node.logs[0]);
        node.append(0, "third").and_then(|()| node.logs[0].checkpoint()).unwrap();
        let node = Node::start(node.disk.after_power_cut(0), &[1]).unwrap();
        assert_eq!(node.values(0), [FIRST, "second", "third"]);
    }
}

#[test]
fn zeros_in_place_of_synced_batches_are_damage() {
    let node = Node::start(SimDisk::new(), &[1]).unwrap();
    node.append(0, FIRST).unwrap();
    let second_at = node.logs[0].size_bytes();
    node.append(0, "second").and_then(|()| node.logs[0].sync()).unwrap();
    let path = &files(&node.disk, ".log")[0];
    let zeros = vec![0; (PADDING_BYTES - second_at) as usize];
    node.disk.open(path).unwrap().write_at(&zeros, &[], second_at).unwrap();
    let disk = node.disk.after_kill();
    assert!(matches!(Node::start(disk.clone(), &[1]), Err(LogError::Damaged { .. })));
    assert_eq!(disk.size(path).unwrap(), PADDING_BYTES);
}

#[test]
fn a_survey_does_not_report_padding_and_a_repair_keeps_the_batch_before_it() {
    // The first byte is in the first batch's records. The second makes that batch's length reach past the next batch.
    [70, 10].into_iter().for_each(survey_and_repair_padded_log);
}

fn survey_and_repair_padded_log(damaged_byte: usize) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("topic-0");
    let store = || LogStore::new(Arc::new(OsDisk), 16, Limit::unlimited());
    let open = |store: &Arc<LogStore>| {
        Log::open(store, path.clone(), IdGenerator::seeded(1).next_id(), Arc::new(small())).unwrap()
    };
    let running = store();
    running.open_data_dir(dir.path()).unwrap();
    running.enable_journal(1 << 20);
    let log = open(&running);
    [FIRST, "second"].into_iter().for_each(|value| _ = put(&log, &[(0, "key", value)]));
    log.checkpoint().unwrap();
    log.stop();

    let segment = &segments_in(&path).unwrap()[0].1;
    let mut bytes = std::fs::read(segment).unwrap();
    assert_eq!(bytes.len() as u64, PADDING_BYTES);
    let survey = || PartitionSurvey::run(&store(), path.clone(), &mut |_| ()).unwrap();
    assert_eq!((survey().damage.len(), survey().torn_writes.len(), survey().bytes), (0, 0, log.size_bytes()));

    bytes[damaged_byte] ^= 1;
    std::fs::write(segment, bytes).unwrap();
    survey().repair().unwrap();
    let log = open(&store());
    log.raise_high_watermark(Offset(2));
    assert_eq!(contents(&log), "1:key=second");
}
