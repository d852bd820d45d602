//! Checks a seeded run against the guarantees in `docs/delivery.md` and `docs/storage.md`.
//!
//! The audit reads the replicas' logs directly, and compares them with each other and with the clients'
//! [`History`]. This file checks that the replicas agree, and that they keep what was committed. The other
//! files each check one feature.

mod compaction;
mod follower_reads;
mod groups;
mod queue;
mod replica;
mod retention;
mod tiering;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::replica::RecordsByOffset;
pub use self::replica::committed_records;
use super::cluster::SimCluster;
use super::history::{History, UNIQUE_KEY_PREFIX};
use super::progress::Progress;
use super::topics::{COMPACTED, DEAD_LETTERS, EXPIRING, PartitionId, TOPICS, partitions_of};
use crate::config::REASSIGNMENT_RATE;
use crate::replication::Partition;
use crate::types::{Id, Offset};

/// Begins the message of each failure that shows a broken guarantee. The tests with a planted bug look for
/// it, so that a timeout or an unrelated panic does not count as catching the bug.
pub const BROKEN_GUARANTEE: &str = "a guarantee is broken";

/// What the audit has learned during one run.
#[derive(Default)]
pub struct Audit {
    /// Every record that any replica was ever seen to hold below its high watermark.
    committed: BTreeMap<PartitionId, RecordsByOffset>,
    /// The offset up to which each replica has been compared with `committed`. The key holds the incarnation
    /// id of the replica's process, so that a log is read again from its start after each restart.
    compared_to: BTreeMap<(Id, PartitionId), Offset>,
    progress: Progress,
}

/// The log of one replica at the end of a run.
struct FinalReplica {
    partition: PartitionId,
    node: i32,
    log_start_offset: Offset,
    records: RecordsByOffset,
}

impl Audit {
    /// Checks what must hold at every moment, whatever faults are in effect.
    pub fn check_invariants(&mut self, cluster: &SimCluster, history: &History) {
        for id in cluster.node_ids() {
            let offline_logs = cluster.offline_logs(id);
            assert!(offline_logs == 0 || cluster.has_disk_fault(id), "node {id} has a log offline");
            self.progress.count("a log was offline after a disk fault", offline_logs);
        }
        // Only the balancer sets this throttle in a seeded run.
        let is_balancing = cluster.cluster_default(REASSIGNMENT_RATE).is_some();
        let image = cluster.latest_image();
        let partitions = image.topics.values().flat_map(|topic| &topic.partitions);
        let moving = partitions.filter(|state| is_balancing && state.is_reassigning()).count();
        self.progress.count("a partition was moving while the balancer was at work", moving);
        self.check_agreement(cluster);
        self.check_uploads(cluster);
        for view in cluster.node_ids().into_iter().filter_map(|id| cluster.view(id)) {
            let has_moved = |it: &&Arc<Partition>| it.log().move_count() > 0;
            self.progress.count(
                "a replica had moved to another directory",
                view.open_partitions().filter(has_moved).count(),
            );
        }
        retention::check_log_start_offsets(cluster, history);
    }

    /// Checks everything else, once the clients have finished and the cluster has settled. Returns what the
    /// run has exercised.
    pub fn check_final_state(mut self, cluster: &SimCluster, history: &History) -> Progress {
        self.compared_to.clear();
        self.check_invariants(cluster, history);
        for partition in partitions_of(&TOPICS) {
            let committed = self.committed.entry(partition).or_default();
            for replica in final_replicas(cluster, partition) {
                check_acknowledged_records(&replica, history);
                if partition.topic == COMPACTED {
                    compaction::check_latest_values(&replica, committed, history, &mut self.progress);
                } else {
                    check_committed_records(&replica, committed);
                }
                if partition.topic == EXPIRING {
                    retention::count_progress(&replica, history, &mut self.progress);
                } else {
                    check_exactly_once(&replica, history);
                }
            }
        }
        assert_eq!(history.fatal_produce_errors, [], "a producer got an error that it cannot retry");
        transactions::check_atomicity(&self.committed, history, &mut self.progress);
        follower_reads::check_fetches(&self.committed, history, &mut self.progress);
        for (protocol, group) in &history.groups {
            groups::check_group(*protocol, group, &self.committed, &mut self.progress);
        }
        for letters in final_replicas(cluster, DEAD_LETTERS) {
            queue::check_queue(&self.committed, &letters.records, history, &mut self.progress);
        }
        tiering::count_progress(cluster, &mut self.progress);
        let refused_writes: usize = cluster.space_limits.values().map(|limit| limit.refused_writes()).sum();
        self.progress.count("a full disk refused a write", refused_writes);
        self.progress
    }

    /// No two replicas, now or earlier, differ below their high watermarks.
    fn check_agreement(&mut self, cluster: &SimCluster) {
        for (id, process) in cluster.node_ids().into_iter().filter_map(|id| Some((id, cluster.process(id)?)))
        {
            let view = process.view();
            for partition in partitions_of(&TOPICS) {
                let Ok(replica) = view.local_partition(partition.topic, partition.index) else { continue };
                let committed = self.committed.entry(partition).or_default();
                let compared_to = self.compared_to.entry((process.incarnation_id(), partition)).or_default();
                for (offset, record) in committed_records(replica, *compared_to) {
                    let known = committed.entry(offset).or_insert_with(|| record.clone());
                    assert_eq!(
                        *known, record,
                        "{BROKEN_GUARANTEE}: node {id} differs in {partition} at {offset}"
                    );
                    *compared_to = offset + 1;
                }
            }
        }
    }
}

/// Reads every replica of a partition, with the tiered records that it has dropped from its disk. The cluster must have settled.
fn final_replicas(cluster: &SimCluster, partition: PartitionId) -> Vec<FinalReplica> {
    let image = cluster.latest_image();
    let tiered = tiering::tiered_records(cluster, &image, partition);
    let tiered =
        tiered.unwrap_or_else(|| panic!("{BROKEN_GUARANTEE}: the store lacks an object of {partition}"));
    let mut replicas = Vec::new();
    for node in &image.partition(partition.topic, partition.index).unwrap().replicas {
        let view = cluster.view(node.0).unwrap();
        let replica = view.local_partition(partition.topic, partition.index).unwrap();
        let offsets = replica.offsets().unwrap();
        let mut records = committed_records(replica, Offset(0));
        let off_disk = offsets.log_start_offset..offsets.local_log_start_offset.max(offsets.log_start_offset);
        records.extend(tiered.range(off_disk).map(|(offset, record)| (*offset, record.clone())));
        replicas.push(FinalReplica {
            partition,
            node: node.0,
            log_start_offset: offsets.log_start_offset,
            records,
        });
    }
    replicas
}

impl FinalReplica {
    /// Whether retention or DeleteRecords has removed `offset`. The `retention` module checks that they were
    /// right to.
    fn has_deleted(&self, offset: Offset) -> bool {
        self.partition.topic == EXPIRING && offset < self.log_start_offset
    }
}

/// The replica holds every record that was ever committed, and so could have been consumed.
fn check_committed_records(replica: &FinalReplica, committed: &RecordsByOffset) {
    let FinalReplica { partition, node, records, .. } = replica;
    for (offset, record) in committed.iter().filter(|(offset, _)| !replica.has_deleted(**offset)) {
        assert_eq!(
            records.get(offset),
            Some(record),
            "{BROKEN_GUARANTEE}: node {node} has lost {partition} at {offset}"
        );
    }
}

/// The replica holds every acknowledged record at the offset that the acknowledgement named. The `compaction`
/// module checks which records a compacted partition may lack.
fn check_acknowledged_records(replica: &FinalReplica, history: &History) {
    let FinalReplica { partition, node, records, .. } = replica;
    for acknowledged in history.acknowledged_in(*partition) {
        let offset = acknowledged.offset;
        let found = records.get(&offset).map(|record| &record.contents);
        let may_be_gone = partition.topic == COMPACTED || replica.has_deleted(offset);
        assert!(
            found.map_or(may_be_gone, |contents| *contents == acknowledged.contents),
            "{BROKEN_GUARANTEE}: node {node} holds {found:?} in {partition} in place of {acknowledged:?}"
        );
    }
}

/// The replica holds the idempotent producer's records once each, and in the order of sending.
fn check_exactly_once(replica: &FinalReplica, history: &History) {
    let FinalReplica { partition, node, records, .. } = replica;
    let is_unique = |(_, key): &(Offset, &str)| key.starts_with(UNIQUE_KEY_PREFIX);
    let acknowledged =
        history.acknowledged_in(*partition).iter().map(|it| (it.offset, it.contents.key.as_str()));
    let acknowledged: Vec<_> = acknowledged.filter(is_unique).collect();
    let stored = records.values().map(|it| (it.offset, it.contents.key.as_str()));
    let stored: Vec<_> = stored.filter(is_unique).collect();
    for position in 0..acknowledged.len().max(stored.len()) {
        assert_eq!(
            stored.get(position),
            acknowledged.get(position),
            "{BROKEN_GUARANTEE}: node {node} does not hold {partition} as it was acknowledged"
        );
    }
}
