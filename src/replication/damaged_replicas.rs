//! Finds damaged replicas, and decides when each can be replaced with a new copy of its leader's log.
//!
//! 1. If the ISR has another member, the damaged replica goes offline. The broker's heartbeat reports the
//!    last leader epoch in which the replica took part.
//! 2. The controller takes the replica out of the ISR, and begins a later leader epoch.
//! 3. Only in that later epoch is the damaged log set aside, and an empty log opened in its place. Until
//!    then, a fetch or an AlterPartition request from the time of the old log could still put the replica in
//!    the ISR, although the new log lacks the records.
//! 4. The damaged log is deleted once the new copy has joined the ISR.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::partition_view::HostedPartition;
use super::{LogDir, Partition, ReplicaManager};
use crate::metadata::PartitionState;
use crate::platform::blocking;
use crate::storage::LogError;
use crate::types::{NodeId, Offset};

/// How many bytes the scrub reads between two pauses.
const SCRUB_STEP_BYTES: u64 = 1 << 20;

/// What the replica manager is to do with a replica that is damaged, offline after a disk error, or lost.
pub(super) enum FailedReplicaAction {
    /// Close the damaged log, so that the replica leaves the ISR.
    TakeOffline,
    /// Set the damaged log aside, and start an empty one that copies the leader's.
    Replace,
    /// Give up the log that a disk error has taken offline, and ask the controller for a new leader epoch.
    AwaitNewEpoch,
    /// Try again to open the log as it is.
    Reopen,
    /// Start an empty log in place of one whose directory has been given up.
    BeginAgain,
}

/// The action that is due for the replica on `node`. `None` if the replica is healthy, or must wait.
/// `is_attempt_due` says that [`super::offline_replicas`] wants to bring the replica back now.
pub(super) fn next_action(
    hosted: &HostedPartition,
    state: &PartitionState,
    node: NodeId,
    is_attempt_due: bool,
) -> Option<FailedReplicaAction> {
    let is_trusted = state.isr.contains(&node) || state.elr.contains(&node);
    match hosted {
        HostedPartition::Open(partition)
            if state.isr.iter().any(|other| *other != node) && partition.log.is_damaged() =>
        {
            Some(FailedReplicaAction::TakeOffline)
        }
        HostedPartition::Damaged(last_epoch) if state.leader_epoch <= *last_epoch => None,
        // The partition has no leader to copy from, as when every member of the ISR finds damage at the same
        // time. A damaged log still serves its intact records, which is better than no log.
        HostedPartition::Damaged(_) if state.leader == NodeId::NONE => Some(FailedReplicaAction::Reopen),
        HostedPartition::Damaged(_) if !is_trusted => Some(FailedReplicaAction::Replace),
        HostedPartition::Open(partition) if is_attempt_due && !partition.is_online() => {
            Some(FailedReplicaAction::AwaitNewEpoch)
        }
        HostedPartition::Reopening(last_epoch) if state.leader_epoch > *last_epoch && !is_trusted => {
            Some(FailedReplicaAction::Reopen)
        }
        // Until the controller has forgotten the replica, an empty log could be elected in its name.
        HostedPartition::Missing { is_lost: true }
            if !state.is_hosted_by_other_than(node)
                || !(is_trusted || state.last_known_elr.contains(&node)) =>
        {
            Some(FailedReplicaAction::BeginAgain)
        }
        HostedPartition::OpenFailed { .. } if is_attempt_due => Some(FailedReplicaAction::Reopen),
        _ => None,
    }
}

/// Whenever a read or the scrub meets a bad batch, checks the suspect segments in full, and has the replica
/// manager act on any damage that is confirmed. Runs until it is dropped.
pub(super) async fn examine_suspects(manager: &Arc<ReplicaManager>, dir: &LogDir) {
    loop {
        dir.store.damage_suspected.notified().await;
        let manager = manager.clone();
        blocking(move || {
            // Errors are ignored, because a log that is out of service has nothing to examine.
            manager
                .metadata_cache
                .view()
                .open_partitions()
                .for_each(|partition| drop(partition.log.examine_suspects()));
            manager.reapply_image(&BTreeSet::new());
        })
        .await;
    }
}

/// The scrub: reads and checks every stored batch at a limited rate, again and again, until it is dropped. Few
/// fetches read a follower's log, so damage there could otherwise go unnoticed until a failover.
pub(super) async fn scrub(manager: &ReplicaManager) {
    let config = &manager.config.broker;
    let pause = Duration::from_secs_f64(SCRUB_STEP_BYTES as f64 / config.scrub_bytes_per_second as f64);
    manager.metadata_cache.view_where(|view| view.is_unfenced()).await;
    tokio::time::sleep(config.scrub_delay).await;
    loop {
        // A pass ends at the present log end offsets, or it would never finish a busy log. The next pass
        // checks what is appended in the meantime.
        let mut remaining: Vec<_> = manager
            .metadata_cache
            .view()
            .open_partitions()
            .filter_map(|partition| {
                Some((partition.clone(), Offset(0)..partition.log.offsets().ok()?.log_end_offset))
            })
            .collect();
        while !remaining.is_empty() {
            remaining = blocking(move || scrub_some(remaining)).await;
            tokio::time::sleep(pause).await;
        }
        tokio::time::sleep(config.scrub_interval).await;
    }
}

/// Checks about [`SCRUB_STEP_BYTES`] of the offset ranges in `remaining`, and returns the ranges that are
/// left. Blocks on the disk.
fn scrub_some(mut remaining: Vec<(Arc<Partition>, Range<Offset>)>) -> Vec<(Arc<Partition>, Range<Offset>)> {
    let mut checked_bytes = 0;
    while checked_bytes < SCRUB_STEP_BYTES
        && let Some((partition, Range { start, end })) = remaining.pop()
    {
        match partition.log.scrub(start, SCRUB_STEP_BYTES - checked_bytes) {
            Ok((bytes, next)) => {
                checked_bytes += bytes;
                remaining.extend(next.filter(|next| *next < end).map(|next| (partition, next..end)));
            }
            Err(LogError::Closed | LogError::Offline) => {}
            Err(error) => tracing::error!("cannot check {}: {error}", partition.name),
        }
    }
    remaining
}
