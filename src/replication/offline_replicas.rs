//! Brings a replica that a disk error has taken offline back into service, once the disk works again.
//!
//! Such a replica may have lost records that it had not synced, so it goes the way of a broker that crashed:
//!
//! 1. After a backoff, the log's unsynced end is written again and synced. While that fails, nothing changes.
//! 2. The broker's heartbeat reports the last leader epoch in which the replica took part. The controller
//!    moves the replica to the last known ELR, and begins a later leader epoch.
//! 3. Only in that later epoch is the log recovered. So no fetch or AlterPartition request from before the
//!    error counts for the recovered log, and no leader epoch gets two records at one offset.
//!
//! The backoff doubles each time, so a disk that keeps failing does not make leadership go to and fro.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::partition_view::HostedPartition;
use super::{LocalReplica, ReplicaManager};
use crate::platform::blocking;
use crate::storage::prepare_to_open_again;
use crate::types::{TopicId, TopicPartition};

/// The backoff doubles at most this often.
const MAX_DOUBLINGS: u32 = 6;

/// The attempts to bring one replica back. It is kept for a while after the last, so that the backoff goes on
/// growing if the replica fails again.
#[derive(Debug, Clone, Copy)]
struct Attempts {
    count: u32,
    /// When the replica was last tried, or first found offline.
    last_at: Instant,
}

/// Looks for offline replicas at each `log.reopen.backoff.ms`, and tries those that are due. Runs until it is
/// dropped.
pub(super) async fn reopen_offline_replicas(manager: &Arc<ReplicaManager>) {
    let backoff = manager.config.broker.reopen_backoff;
    let mut attempts = BTreeMap::new();
    // The trouble count at which a look last found no replica to bring back.
    let mut healthy_at_fault_count = None;
    loop {
        tokio::time::sleep(backoff).await;
        let fault_count = manager.fault_count();
        if healthy_at_fault_count == Some(fault_count) {
            continue;
        }
        let manager = manager.clone();
        let now = Instant::now();
        (attempts, healthy_at_fault_count) = blocking(move || {
            let is_healthy = !manager.metadata_cache.view().replicas().any(|it| awaits_attempt(&it));
            if !is_healthy {
                try_due_replicas(&manager, &mut attempts, backoff, now);
            }
            (attempts, is_healthy.then_some(fault_count))
        })
        .await;
    }
}

/// Blocks on the disk.
fn try_due_replicas(
    manager: &ReplicaManager,
    attempts: &mut BTreeMap<(TopicId, i32), Attempts>,
    backoff: Duration,
    now: Instant,
) {
    attempts.retain(|_, it| now - it.last_at < backoff * (4 << MAX_DOUBLINGS));
    let view = manager.metadata_cache.view();
    let mut due = BTreeSet::new();
    // One warning stands for all replicas, because they usually share the disk.
    let mut warning = None;
    for replica in view.replicas().filter(awaits_attempt) {
        let name = TopicPartition { topic: replica.topic.name.clone(), partition: replica.index };
        let dir = manager.log_dirs().dir_of(&name);
        if !dir.is_online() || dir.gate.is_full() {
            continue;
        }
        let key = (replica.topic.id, replica.index);
        let attempts = attempts.entry(key).or_insert(Attempts { count: 0, last_at: now });
        if now - attempts.last_at < backoff * (1 << attempts.count.min(MAX_DOUBLINGS)) {
            continue;
        }
        *attempts = Attempts { count: attempts.count + 1, last_at: now };
        let prepared = match view.hosted_partition(&replica.topic.name, replica.index) {
            Some((_, HostedPartition::Open(partition))) => partition.log.prepare_to_reopen(),
            Some((_, HostedPartition::OpenFailed { had_records })) => {
                prepare_to_open_again(&dir.store, dir.path.join(name.to_string()), *had_records)
            }
            _ => continue,
        };
        match prepared {
            Ok(()) => _ = due.insert(key),
            Err(error) => _ = warning.get_or_insert((&replica.topic.name, replica.index, error)),
        }
    }
    if let Some((topic, index, error)) = warning {
        tracing::warn!("{topic}-{index} stays offline, and is tried again later: {error}");
    }
    if !due.is_empty() {
        manager.reapply_image(&due);
    }
}

/// Whether the replica is offline, and not already on its way back.
fn awaits_attempt(replica: &LocalReplica<'_>) -> bool {
    replica.is_offline() && replica.damaged_in_epoch.is_none() && replica.reopening_after_epoch.is_none()
}
