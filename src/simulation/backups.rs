//! Takes one backup after another of a cluster under load, while nodes fail and backups are cut short. Each
//! backup is then restored, started as a node, and audited against what the clients were told.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::OffsetFetchRequest;
use tokio::time::{sleep, timeout};

use super::audit::{BROKEN_GUARANTEE, committed_records};
use super::batches::DecodedRecord;
use super::client::to_result;
use super::cluster::{SimCluster, print_logs};
use super::history::{GroupProtocol, History};
use super::network::{CLIENT_MACHINE, CLIENT_PORT, SimTransport};
use super::progress::Progress;
use super::seeds::run_seeds;
use super::topics::{APPEND_ONLY_TOPICS, COMPACTED, PartitionId, TOPICS, partitions_of};
use super::workload::Workload;
use super::{FAULT_PHASE, SETTINGS, assert_caught};
use crate::backup::{BackupOptions, ByteProgress, RestorePlan, back_up, verify};
use crate::client::ClusterClient;
use crate::config::Address;
use crate::platform::{Disk, SimDisk, sim};
use crate::protocol::text;
use crate::storage::LogOffsets;
use crate::types::{NodeId, Offset, TransactionResult};

const DEFAULT_SEED_COUNT: u64 = 6;
const ROOT: &str = "/backup";

/// A backup's disk at one moment, and what the last run that had finished by then has promised.
#[derive(Clone)]
struct Snapshot {
    disk: SimDisk,
    began_at: Duration,
    /// The transactions that had been acknowledged as committed when that run began, by their numbers.
    committed_transactions: BTreeSet<usize>,
}

/// One partition of a restored node.
struct RestoredPartition {
    offsets: LogOffsets,
    records: BTreeMap<Offset, DecodedRecord>,
}

type RestoredPartitions = BTreeMap<PartitionId, RestoredPartition>;

#[test]
fn backups_restore_to_what_they_promise() {
    let _log = std::env::var_os("OTTLA_TEST_LOG").map(|_| print_logs());
    let seeds = crate::testing::seeds(0..DEFAULT_SEED_COUNT);
    let mut progress = Progress::default();
    let mut failures = Vec::new();
    for result in run_seeds(seeds.clone(), |seed| sim::run(seed, None, run())) {
        match result {
            Ok(of_seed) => progress.merge(&of_seed),
            Err(failure) => failures.push(failure),
        }
    }
    eprintln!("{progress:#?}");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    if seeds.end - seeds.start >= DEFAULT_SEED_COUNT {
        assert_eq!(progress.missing(), [""; 0], "this happened in no seed");
    }
}

#[test]
fn a_cut_that_splits_a_transaction_is_caught() {
    assert_caught(sim::Bug::IgnoreMarkerHold, |seed, bug| sim::run(seed, bug, run()));
}

async fn run() -> Progress {
    let mut progress = Progress::default();
    let mut cluster = SimCluster::new(3, 1, SETTINGS);
    cluster.start_all().await;
    let workload = Workload::start(&cluster).await;
    let transport =
        SimTransport { network: cluster.network.clone(), from: CLIENT_MACHINE, ended: Arc::default() };
    let ends_at = now() + FAULT_PHASE;
    let ((), snapshots) = tokio::join!(
        inject_faults(&mut cluster, ends_at),
        take_backups(&transport, &workload, ends_at, &mut progress)
    );
    let history = workload.finish().await;
    drop(cluster);
    for snapshot in &snapshots {
        restore_and_audit(snapshot, &history, &mut progress).await;
    }
    progress
}

fn now() -> Duration {
    sim::elapsed().expect("a simulation is running")
}

async fn pause_up_to(longest_ms: u64) {
    sleep(Duration::from_millis(fastrand::u64(..longest_ms))).await;
}

/// Disturbs one node at a time, and leaves room between the faults for backups to finish.
async fn inject_faults(cluster: &mut SimCluster, ends_at: Duration) {
    while now() < ends_at {
        // Slow messages keep a transaction half marked for longer.
        cluster.network.lock().jitter_ms = [0, 300][fastrand::usize(..2)];
        pause_up_to(6000).await;
        let node = fastrand::i32(1..=4);
        match fastrand::u8(..5) {
            0 => cluster.kill(node),
            1 => cluster.cut_power(node, fastrand::u64(..)),
            2 => cluster.shut_down(node).await,
            3 => cluster.freeze(node),
            _ => cluster.isolate(node),
        }
        pause_up_to(5000).await;
        cluster.recover().await;
    }
}

/// Backs up into one directory again and again. The backup's machine loses power after each run.
async fn take_backups(
    transport: &SimTransport,
    workload: &Workload,
    ends_at: Duration,
    progress: &mut Progress,
) -> Vec<Snapshot> {
    let addresses = Vec::from_iter((1..=4).map(|id| Address { host: format!("n{id}"), port: CLIENT_PORT }));
    let mut disk = SimDisk::new();
    let mut snapshots: Vec<Snapshot> = Vec::new();
    let mut last_finished: Option<Snapshot> = None;
    loop {
        // The last run is left alone, and goes on until the cluster has recovered.
        let is_last = now() >= ends_at;
        let began_at = now();
        let committed_transactions = committed_so_far(&workload.history());
        let mut patience = Duration::from_secs(if is_last { 600 } else { 8 });
        let mut rate = None;
        match if is_last { 0 } else { fastrand::u8(..8) } {
            1 => patience = Duration::from_millis(fastrand::u64(..200)),
            2 => disk.fail_after(fastrand::u64(..60)),
            3 | 4 => rate = Some(fastrand::u64(5_000..40_000)),
            _ => {}
        }
        let request_timeout = Duration::from_secs(if is_last { 30 } else { 2 });
        let client = ClusterClient::over(Arc::new(transport.clone()), addresses.clone(), request_timeout);
        let copied = ByteProgress::default();
        let options = BackupOptions { rate, accepts_loss: false };
        let running = back_up(&client, Arc::new(disk.clone()), Path::new(ROOT), options, &copied);
        let outcome = timeout(patience, running).await.unwrap_or_else(|_| Err("it was interrupted".into()));
        tracing::info!("--- backup: {outcome:?}");
        disk = disk.after_power_cut(fastrand::u64(..3));
        progress.count("a backup finished", usize::from(outcome.is_ok()));
        progress.count("a backup was cut short", usize::from(outcome.is_err()));
        match outcome {
            Ok(report) => {
                progress.count("a partition was copied again", report.notes.len());
                last_finished = Some(Snapshot { disk: disk.clone(), began_at, committed_transactions });
            }
            Err(why) => assert!(!is_last && !why.contains("--accept-loss"), "the backup failed: {why}"),
        }
        snapshots.extend(last_finished.clone().map(|last| Snapshot { disk: disk.after_kill(), ..last }));
        if is_last {
            return snapshots;
        }
        // After a long pause, compaction has purged tombstones that the backup never got.
        pause_up_to(if fastrand::u8(..10) == 0 { 15_000 } else { 1000 }).await;
    }
}

fn committed_so_far(history: &History) -> BTreeSet<usize> {
    let attempts = history.transactions.iter().enumerate();
    attempts.filter(|(_, attempt)| attempt.is_committed == Some(true)).map(|(number, _)| number).collect()
}

async fn restore_and_audit(snapshot: &Snapshot, history: &History, progress: &mut Progress) {
    let root = Path::new(ROOT);
    let verified = verify(Arc::new(snapshot.disk.clone()), root, &ByteProgress::default()).unwrap();
    assert_eq!(verified.problems, [""; 0], "{BROKEN_GUARANTEE}");
    let target = SimDisk::new();
    let written: Arc<dyn Disk> = Arc::new(target.clone());
    let plan = RestorePlan::prepare(Arc::new(snapshot.disk.clone()), root, &[], NodeId(1)).unwrap();
    let report = plan.write_node(&written, Path::new("/"), &ByteProgress::default()).unwrap();
    progress.count("a restore aborted a transaction", report.abort_markers);

    let mut restored = SimCluster::new(1, 0, &[]);
    restored.nodes.get_mut(&1).unwrap().disk = target.after_power_cut(0);
    restored.start_all().await;
    restored.wait_until("every restored record is stable", SimCluster::is_settled).await;
    let view = restored.view(1).unwrap();
    let mut partitions = RestoredPartitions::new();
    for partition in partitions_of(&TOPICS) {
        let replica = view.local_partition(partition.topic, partition.index).unwrap();
        let offsets = replica.offsets().unwrap();
        partitions
            .insert(partition, RestoredPartition { offsets, records: committed_records(replica, Offset(0)) });
    }
    for (partition, found) in &partitions {
        check_records(*partition, found, snapshot, history);
    }
    check_transactions(&partitions, snapshot, history);
    check_group_offsets(&restored, &partitions, snapshot, history, progress).await;
}

/// The partition reaches past all that was acknowledged before the backup. Up to its end it has every record,
/// or under compaction the latest of each key.
fn check_records(partition: PartitionId, found: &RestoredPartition, snapshot: &Snapshot, history: &History) {
    // The restore's abort marker has the offset of whatever the original wrote next.
    let last = found.records.values().next_back();
    let ends_in_abort = last.is_some_and(|record| record.marker == Some(TransactionResult::Abort));
    let end_offset = found.offsets.log_end_offset + -i64::from(ends_in_abort);
    let mut expected = BTreeMap::new();
    for record in history.acknowledged_in(partition) {
        assert!(
            record.offset < end_offset || record.acknowledged_at >= snapshot.began_at,
            "{BROKEN_GUARANTEE}: {partition} ends at {end_offset}, before {record:?}"
        );
        if (found.offsets.log_start_offset..end_offset).contains(&record.offset) {
            expected.insert(record.contents.key.as_str(), record);
        }
    }
    let latest: BTreeMap<&str, &DecodedRecord> =
        found.records.values().map(|record| (record.contents.key.as_str(), record)).collect();
    for (key, record) in expected {
        let is_purged =
            partition.topic == COMPACTED && record.contents.value.is_none() && !latest.contains_key(key);
        let stored = found.records.get(&record.offset).map(|stored| &stored.contents);
        assert!(
            is_purged || stored == Some(&record.contents),
            "{BROKEN_GUARANTEE}: {partition} has {:?} in place of {record:?}",
            latest.get(key)
        );
    }
}

fn check_transactions(partitions: &RestoredPartitions, snapshot: &Snapshot, history: &History) {
    // A run has one transactional producer, so each marker ends all open records before it.
    let mut visible = BTreeSet::new();
    for (partition, found) in partitions {
        let mut open = Vec::new();
        for record in found.records.values().filter(|record| record.is_transactional) {
            match record.marker {
                None => open.push((*partition, record.contents.key.clone())),
                Some(TransactionResult::Abort) => open.clear(),
                Some(TransactionResult::Commit) => visible.extend(std::mem::take(&mut open)),
            }
        }
    }
    for (number, attempt) in history.transactions.iter().enumerate() {
        let count = attempt.records.iter().filter(|record| visible.contains(*record)).count();
        let may_be_whole = attempt.is_committed != Some(false);
        let may_be_absent = !snapshot.committed_transactions.contains(&number);
        assert!(
            (count == attempt.records.len() && may_be_whole) || (count == 0 && may_be_absent),
            "{BROKEN_GUARANTEE}: {count} records are visible of {attempt:?}"
        );
    }
}

/// A group has an offset wherever it had committed one before the backup. That is an offset which it really
/// committed, and so was not lowered to fit the records.
async fn check_group_offsets(
    restored: &SimCluster,
    partitions: &RestoredPartitions,
    snapshot: &Snapshot,
    history: &History,
    progress: &mut Progress,
) {
    for protocol in GroupProtocol::ALL {
        let Some(group) = history.groups.get(&protocol) else { continue };
        let promised =
            || group.commits.iter().filter(|commit| commit.is_acknowledged_before(snapshot.began_at));
        if promised().next().is_none() {
            continue;
        }
        let request =
            OffsetFetchRequest::default().with_group_id(text(protocol.group_id())).with_topics(None);
        let mut client = restored.client();
        let fetching = client.retry(async |client| {
            let response = client.call(1, 7, &request).await?;
            to_result(response.error_code).map(|()| response)
        });
        let response = fetching.await.unwrap();
        for partition in partitions_of(&APPEND_ONLY_TOPICS) {
            let topics = response.topics.iter().filter(|topic| topic.name.as_str() == partition.topic);
            let found =
                topics.flat_map(|topic| &topic.partitions).find(|it| it.partition_index == partition.index);
            let Some(found) = found else {
                let is_promised = promised().any(|commit| commit.offsets.contains_key(&partition));
                assert!(!is_promised, "{BROKEN_GUARANTEE}: {protocol:?} has no offset for {partition}");
                continue;
            };
            let number: usize = found.metadata.as_ref().unwrap().as_str().parse().unwrap();
            let offset = Offset(found.committed_offset);
            assert_eq!(offset, group.commits[number].offsets[&partition], "{BROKEN_GUARANTEE}");
            assert!(offset <= partitions[&partition].offsets.log_end_offset, "{BROKEN_GUARANTEE}");
            progress.count("a group offset was restored", 1);
        }
    }
}
