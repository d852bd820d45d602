//! Tests a backup's copies and files without a cluster. The simulation tests whole runs.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::directory::{BackupDir, segment_name};
use super::goal::Target;
use super::manifest::{Manifest, TopicCopy};
use super::partition_copy::{PartitionCopy, Restart};
use super::verify::read_partition;
use super::{ByteProgress, RestorePlan, verify};
use crate::broker::backup_requests::LogStatus;
use crate::config::{Config, ConfigValues};
use crate::metadata::{MetadataImage, MetadataRecord};
use crate::platform::{Disk, IdGenerator, Limit, SimDisk};
use crate::protocol::Wire;
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels};
use crate::storage::{Log, LogStore};
use crate::types::{Id, LeaderEpoch, NodeId, Offset, ProducerIdAndEpoch, TopicName};

const NO_LIMIT: Offset = Offset(i64::MAX);
const ROOT: &str = "/backup";

fn id() -> Id {
    IdGenerator::seeded(1).next_id()
}

/// A compacted log of leader epoch 1 that ends at offset 100.
fn log() -> LogStatus {
    LogStatus {
        leader_epoch: LeaderEpoch(1),
        last_stable_offset: Offset(100),
        high_watermark: Offset(100),
        log_end_offset: Offset(100),
        is_compacted: true,
        ..LogStatus::default()
    }
}

/// A batch of two records at each of `offsets`.
fn batches_like(template: BatchHeader, offsets: &[i64]) -> Bytes {
    let mut bytes = Vec::new();
    for offset in offsets {
        let header = BatchHeader { base_offset: Offset(*offset), leader_epoch: LeaderEpoch(1), ..template };
        let mut builder = BatchBuilder::new(header);
        builder.add(1000, Some(b"key"), Some(b"first"));
        builder.add(1000, Some(b"key"), Some(b"second"));
        bytes.extend_from_slice(&builder.finish(CompressionLevels::default()).to_bytes());
    }
    bytes.into()
}

fn batches(offsets: &[i64]) -> Bytes {
    batches_like(BatchHeader::PLAIN, offsets)
}

fn copy_of(log: &LogStatus, offsets: &[i64]) -> PartitionCopy {
    let mut copy = PartitionCopy::empty(1);
    assert_eq!(copy.reconcile(None, log, 1), None);
    copy.accept(&batches(offsets), NO_LIMIT).unwrap();
    copy
}

#[test]
fn a_copy_takes_whole_batches_up_to_the_limit() {
    let mut copy = copy_of(&log(), &[0]);
    let records = batches(&[2, 4, 6]);
    let size = records.len() / 3;
    let write = copy.accept(&records.slice(..2 * size - 1), NO_LIMIT).unwrap().unwrap();
    assert_eq!((write.position, write.bytes), (size as u64, records.slice(..size)));
    let write = copy.accept(&records.slice(size..), Offset(6)).unwrap().unwrap();
    assert_eq!(write.bytes.len(), size);
    assert_eq!((copy.end_offset, copy.bytes()), (Offset(6), 3 * size as u64));
}

#[test]
fn a_copy_refuses_batches_that_are_damaged_or_out_of_place() {
    let mut copy = copy_of(&log(), &[0, 2]);
    let before = copy.clone();
    let mut flipped = batches(&[4, 6]).to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    assert_eq!(copy.accept(&flipped.into(), NO_LIMIT).unwrap_err(), Offset(6));
    assert_eq!(copy.accept(&batches(&[3]), NO_LIMIT).unwrap_err(), Offset(4));
    assert_eq!(copy, before);
}

#[test]
fn a_copy_begins_again_only_after_a_purge_that_it_may_have_missed() {
    let purged_to = |offset, purge_count| LogStatus { purged_to: Offset(offset), purge_count, ..log() };
    let mut passed = copy_of(&log(), &[0, 2]);
    assert_eq!(passed.reconcile(None, &purged_to(4, 1), 2), None);
    assert_eq!(passed.reconcile(None, &purged_to(5, 2), 2), Some(Restart::Purged));
    assert_eq!((passed.generation, passed.end_offset, passed.bytes()), (2, Offset(0), 0));

    // This purge came before the copy began. Another replica's purges may have come at any time.
    let mut fresh = copy_of(&purged_to(50, 1), &[0, 2]);
    assert_eq!(fresh.reconcile(None, &purged_to(50, 1), 2), None);
    let other_leader = LogStatus { leader_epoch: LeaderEpoch(2), ..purged_to(50, 1) };
    assert_eq!(fresh.reconcile(None, &other_leader, 2), Some(Restart::Purged));

    // The purge may have come while the copy was passing it.
    let mut passing = copy_of(&log(), &[0]);
    let compared = passing.clone();
    passing.accept(&batches(&[10]), NO_LIMIT).unwrap();
    assert_eq!(passing.reconcile(Some(compared), &purged_to(5, 1), 2), Some(Restart::Purged));
}

#[test]
fn what_a_replaced_leader_sent_of_a_compacted_log_is_fetched_again() {
    for (is_compacted, end_offset) in [(true, 2), (false, 4)] {
        let log = LogStatus { is_compacted, ..log() };
        let mut copy = copy_of(&log, &[0]);
        let compared = copy.clone();
        copy.accept(&batches(&[2]), NO_LIMIT).unwrap();
        let next_leader = LogStatus { leader_epoch: LeaderEpoch(2), ..log };
        assert_eq!(copy.reconcile(Some(compared), &next_leader, 2), None);
        assert_eq!(copy.end_offset, Offset(end_offset));
        assert!(!copy.has_reached(Offset(2), LeaderEpoch(2)), "the new leader has yet to confirm the copy");
    }
}

#[test]
fn a_copy_follows_the_log_start_offset_and_notices_a_shorter_log() {
    let starting_at = |offset| LogStatus { log_start_offset: Offset(offset), ..log() };
    let mut copy = copy_of(&log(), &[0, 2]);
    assert_eq!(copy.reconcile(None, &starting_at(1), 2), None);
    assert_eq!(copy.accept(&batches(&[4]), NO_LIMIT).unwrap().unwrap().position, 0);
    assert_eq!(copy.reconcile(None, &starting_at(4), 2), None);
    assert_eq!(Vec::from_iter(copy.segments.iter().map(|it| it.base_offset)), [Offset(4)]);
    let shorter = LogStatus { high_watermark: Offset(5), ..starting_at(4) };
    assert_eq!(copy.clone().reconcile(None, &shorter, 2), Some(Restart::Diverged));
    assert_eq!(copy.reconcile(None, &starting_at(7), 2), Some(Restart::Expired));
    assert_eq!(copy.end_offset, Offset(7));
}

#[test]
fn a_cut_is_spoilt_once_the_cleaner_passes_its_last_stable_offset() {
    let target = Target::of(&LogStatus { last_stable_offset: Offset(60), ..log() });
    let copy = copy_of(&log(), &[0]);
    assert!(target.is_intact(&copy, &LogStatus { cleaner_reach: Offset(60), ..log() }));
    assert!(!target.is_intact(&copy, &LogStatus { cleaner_reach: Offset(61), ..log() }));
    assert!(!target.is_intact(&copy, &LogStatus { leader_epoch: LeaderEpoch(2), ..log() }));
}

/// Runs the file steps of a backup of one partition: it appends `records`, after beginning the copy again if
/// `restarts`. A copy that already has them is only saved.
fn write_backup(disk: &SimDisk, log: &LogStatus, records: &Bytes, restarts: bool) -> Result<(), String> {
    let (dir, mut manifest) = BackupDir::open_to_write(Arc::new(disk.clone()), Path::new(ROOT), id())?;
    manifest.settings = Vec::<MetadataRecord>::new().to_wire().into();
    let generation = manifest.next_generation();
    let partitions = vec![PartitionCopy::empty(generation)];
    let topic = TopicCopy { name: TopicName::new("orders").unwrap(), partitions };
    let copy = &mut manifest.topics.entry(id()).or_insert(topic).partitions[0];
    if restarts {
        *copy = PartitionCopy::empty(generation);
    }
    copy.reconcile(None, log, generation);
    if let Ok(Some(write)) = copy.accept(records, NO_LIMIT) {
        let partition_dir = dir.partition_dir(id(), 0, copy.generation);
        dir.write(&partition_dir, &write).map_err(|error| error.to_string())?;
    }
    dir.save_progress(&mut manifest)?;
    dir.save_finished(&mut manifest)
}

fn open(disk: &SimDisk) -> (BackupDir, Manifest) {
    BackupDir::open_to_read(Arc::new(disk.clone()), Path::new(ROOT)).unwrap()
}

/// The base offsets in the finished backup, or what is wrong with it.
fn offsets_in(disk: &SimDisk) -> Result<Vec<i64>, String> {
    let (dir, manifest) = open(disk);
    let partition = manifest.partitions().next().unwrap();
    let mut offsets = Vec::new();
    read_partition(&dir, &partition, &ByteProgress::default(), |batch| {
        offsets.push(batch.header.base_offset.0);
        Ok(())
    })?;
    Ok(offsets)
}

#[test]
fn a_power_cut_at_any_step_leaves_the_old_backup_or_the_new() {
    let first = SimDisk::new();
    write_backup(&first, &log(), &batches(&[0, 2]), false).unwrap();
    for (restarts, added, expected) in [(false, vec![4], vec![0, 2, 4]), (true, vec![2, 6], vec![2, 6])] {
        let mut has_finished = false;
        for steps in 0.. {
            if has_finished {
                assert!(steps > 10);
                break;
            }
            let disk = first.after_power_cut(0);
            disk.fail_after(steps);
            has_finished = write_backup(&disk, &log(), &batches(&added), restarts).is_ok();
            for seed in 0..8 {
                let disk = disk.after_power_cut(seed);
                let found = offsets_in(&disk).unwrap();
                assert!(found == expected || (found == [0, 2] && !has_finished), "step {steps}: {found:?}");
                write_backup(&disk, &log(), &batches(&added), restarts).unwrap();
                assert_eq!(offsets_in(&disk.after_power_cut(0)).unwrap(), expected, "step {steps}");
                assert_eq!(disk.list(&Path::new(ROOT).join("partitions")).unwrap().len(), 1);
            }
        }
    }
}

#[test]
fn a_change_to_any_byte_of_a_segment_is_found() {
    let disk = SimDisk::new();
    let records = batches(&[0, 4, 8]);
    write_backup(&disk, &log(), &records, false).unwrap();
    let path = open(&disk).0.partition_dir(id(), 0, 1).join(segment_name(Offset(0)));
    let problems =
        || verify(Arc::new(disk.clone()), Path::new(ROOT), &ByteProgress::default()).unwrap().problems;
    assert_eq!(problems(), [""; 0]);
    for position in 0..records.len() {
        let mut changed = records.to_vec();
        changed[position] ^= 1;
        disk.write(&path, &changed).unwrap();
        assert!(offsets_in(&disk).is_err(), "byte {position}");
    }
    disk.write(&path, &records[1..]).unwrap();
    assert!(problems()[0].contains("the copy of orders-0 is damaged"));
}

#[test]
fn a_directory_with_other_files_or_another_cluster_is_refused() {
    let disk = SimDisk::new();
    write_backup(&disk, &log(), &batches(&[0]), false).unwrap();
    let refusal = |path: &str| {
        let other_cluster = IdGenerator::seeded(2).next_id();
        BackupDir::open_to_write(Arc::new(disk.clone()), Path::new(path), other_cluster).unwrap_err()
    };
    assert!(refusal(ROOT).contains("a backup of another cluster"));
    assert!(refusal("/").contains("is not empty"));
    assert_eq!(offsets_in(&disk), Ok(vec![0]));
}

#[test]
fn a_restored_log_keeps_its_offsets_and_aborts_the_open_transaction() {
    let disk = SimDisk::new();
    let log = LogStatus { log_start_offset: Offset(11), ..log() };
    let open_transaction = batches_like(BatchHeader::transactional(ProducerIdAndEpoch::new(7, 3), 0), &[20]);
    write_backup(&disk, &log, &[batches(&[10]), open_transaction].concat().into(), false).unwrap();
    let prepare = |pattern: &str| {
        RestorePlan::prepare(Arc::new(disk.clone()), Path::new(ROOT), &[pattern.into()], NodeId(1))
    };
    assert!(prepare("order").unwrap_err().contains("no topic in the backup matches"));

    let target = SimDisk::new();
    let written: Arc<dyn Disk> = Arc::new(target.clone());
    let report = prepare("order?").unwrap().write_node(&written, Path::new("/"), &ByteProgress::default());
    assert_eq!(report.unwrap().abort_markers, 1);

    let store = LogStore::new(Arc::new(target.after_power_cut(0)), 16, Limit::unlimited());
    let config = MetadataImage::default().config_layers(&Config::with(&[])).topic(&ConfigValues::new());
    let restored = Log::open(&store, "/orders-0".into(), id(), Arc::new(config)).unwrap();
    let offsets = restored.offsets().unwrap();
    assert_eq!(offsets.log_start_offset, Offset(11));
    assert_eq!([offsets.last_stable_offset, offsets.log_end_offset], [Offset(23); 2]);
}
