//! Audits the log start offsets of the topic with retention: none is too high, and no leader's is too low.
//!
//! These checks run throughout the faults, because by the end of a run retention would hide either mistake.

use super::replica::log_start_offset;
use super::{BROKEN_GUARANTEE, FinalReplica};
use crate::platform::Now;
use crate::simulation::cluster::SimCluster;
use crate::simulation::history::History;
use crate::simulation::progress::Progress;
use crate::simulation::topics::{
    DELETE_RECORDS_PARTITION, EXPIRING, PartitionId, RETENTION_MS, partitions_of,
};
use crate::types::{LeaderEpoch, NodeId, Offset};

pub(super) fn check_log_start_offsets(cluster: &SimCluster, history: &History) {
    for node in cluster.node_ids() {
        let Some(view) = cluster.view(node) else { continue };
        for partition in partitions_of(&[EXPIRING]) {
            let Ok(replica) = view.local_partition(partition.topic, partition.index) else { continue };
            let Some(log_start) = log_start_offset(replica) else { continue };
            // A follower of a tiered topic leaves it to its leader to refuse any other offset.
            let tiered = replica.tiered_log().filter(|_| replica.leader_epoch().is_err());
            let refused_below = tiered.map_or(log_start, |log| log.start_offset);
            check_nothing_deleted_early(node, partition, refused_below, history);

            let state = view.image.partition(partition.topic, partition.index).unwrap();
            if partition == DELETE_RECORDS_PARTITION && state.leader == NodeId(node) {
                check_deletions_hold(node, state.leader_epoch, log_start, history);
            }
        }
    }
}

/// Each acknowledged record below the log start offset has expired, or a client has asked to delete it.
fn check_nothing_deleted_early(node: i32, partition: PartitionId, log_start: Offset, history: &History) {
    let now_ms = Now::wall_ms();
    for record in history.acknowledged_in(partition).iter().filter(|record| record.offset < log_start) {
        let is_requested =
            partition == DELETE_RECORDS_PARTITION && record.offset < history.highest_delete_offset;
        let has_expired = now_ms - record.timestamp_ms > RETENTION_MS;
        assert!(
            is_requested || has_expired,
            "{BROKEN_GUARANTEE}: node {node} has deleted {partition} below {log_start}, with {record:?}"
        );
    }
}

/// A leader serves no record that was deleted on every replica in its own epoch or an earlier one.
fn check_deletions_hold(node: i32, leader_epoch: LeaderEpoch, log_start: Offset, history: &History) {
    for deletion in history.deletions.iter().filter(|deletion| deletion.leader_epoch <= leader_epoch) {
        assert!(
            log_start >= deletion.low_watermark,
            "{BROKEN_GUARANTEE}: node {node} leads with the log start offset {log_start} after {deletion:?}"
        );
    }
}

pub(super) fn count_progress(replica: &FinalReplica, history: &History, progress: &mut Progress) {
    if replica.partition == DELETE_RECORDS_PARTITION {
        progress.count("DeleteRecords reached every replica", history.deletions.len());
    } else {
        progress.count("retention removed a segment", usize::from(replica.log_start_offset > Offset(0)));
    }
}
