//! Finding damaged replicas, and replacing each with a new copy of its leader's log.
//!
//! A damaged replica goes out of service if another is in sync, and reports the leader epoch that it last took part in.
//! The controller then begins a later one. Only in that epoch, in which no fetch or proposal can still vouch for the old
//! log, is that set aside. It is kept until the new copy is in sync.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::view::Slot;
use super::{DiskGate, Partition, ReplicaManager};
use crate::metadata::PartitionState;
use crate::platform::blocking;
use crate::storage::LogError;
use crate::types::{NodeId, Offset};

/// How much the scrub reads between two rests.
const SCRUB_STEP_BYTES: u64 = 1 << 20;

/// What is to become of a replica.
pub(super) enum Mend {
    Withdraw,
    Replace,
    Reopen,
}

pub(super) fn next_step(
    slot: &Slot,
    state: &PartitionState,
    node: NodeId,
    disk_gate: &DiskGate,
) -> Option<Mend> {
    match slot {
        Slot::Open(partition)
            if state.in_sync.iter().any(|other| *other != node) && partition.log.is_damaged() =>
        {
            Some(Mend::Withdraw)
        }
        Slot::Damaged(last_epoch) if state.leader_epoch <= *last_epoch => None,
        // All in sync may have withdrawn at once, and a damaged log serves more than none.
        Slot::Damaged(_) if state.leader == NodeId::NONE => Some(Mend::Reopen),
        Slot::Damaged(_) if !state.in_sync.contains(&node) && !state.eligible.contains(&node) => {
            Some(Mend::Replace)
        }
        Slot::Broken { lacked_space: true } if !disk_gate.is_full() => Some(Mend::Reopen),
        _ => None,
    }
}

/// Runs until it is dropped.
pub(super) async fn examine_suspects(manager: &Arc<ReplicaManager>) {
    loop {
        manager.store.suspected.notified().await;
        let manager = manager.clone();
        blocking(move || {
            // A log that is out of service has nothing to examine.
            manager
                .metadata_cache
                .view()
                .partitions()
                .for_each(|partition| drop(partition.log.examine_suspects()));
            manager.apply_again();
        })
        .await;
    }
}

/// Checks every stored batch now and then, since a follower's are never read otherwise.
pub(super) async fn scrub(manager: &ReplicaManager) {
    let config = &manager.config.broker;
    let rest = Duration::from_secs_f64(SCRUB_STEP_BYTES as f64 / config.scrub_bytes_per_second as f64);
    manager.metadata_cache.view_where(|view| view.is_active()).await;
    tokio::time::sleep(config.scrub_delay).await;
    loop {
        let mut left: Vec<_> = manager
            .metadata_cache
            .view()
            .partitions()
            .filter_map(|it| Some((it.clone(), Offset(0)..it.log.bounds().ok()?.end)))
            .collect();
        while !left.is_empty() {
            left = blocking(move || scrub_some(left)).await;
            tokio::time::sleep(rest).await;
        }
        tokio::time::sleep(config.scrub_interval).await;
    }
}

/// What is appended during a pass is left to the next, or a busy log would never be finished.
fn scrub_some(mut left: Vec<(Arc<Partition>, Range<Offset>)>) -> Vec<(Arc<Partition>, Range<Offset>)> {
    let mut done = 0;
    while done < SCRUB_STEP_BYTES
        && let Some((partition, Range { start, end })) = left.pop()
    {
        match partition.log.scrub(start, SCRUB_STEP_BYTES - done) {
            Ok((bytes, next)) => {
                done += bytes;
                left.extend(next.filter(|next| *next < end).map(|next| (partition, next..end)));
            }
            Err(LogError::Closed | LogError::Failed) => {}
            Err(error) => tracing::error!("cannot check {}: {error}", partition.name),
        }
    }
    left
}
