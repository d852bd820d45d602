//! Runs the periodic work on this broker's logs: checkpoints, retention, compaction, producer expiry,
//! shrinking the ISR, refilling the disk's ballast file, reopening offline logs, the search for damaged
//! batches, and giving free memory back to the system.
//!
//! Each task has one timer for all partitions. So a long compaction delays no other task, and an idle
//! partition causes no wake-up of its own.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::log_dirs::watch_log_dirs;
use super::{LogDir, Partition, ReplicaManager, damaged_replicas, offline_replicas};
use crate::config::BrokerConfig;
use crate::platform::{Now, blocking, sys};
use crate::storage::{LogError, LogResult, LogStore};

/// The shortest interval of any task. Some of the settings allow zero, which must not make a busy loop.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// How often the ballast file is refilled.
const BALLAST_INTERVAL: Duration = Duration::from_secs(10);
/// How long after a large change of the metadata the free memory is given back. By then the fetchers have
/// caught up with the change too.
const MEMORY_RETURN_DELAY: Duration = Duration::from_secs(5);

/// Runs all the periodic tasks, until it is dropped.
pub async fn run_periodic_tasks(manager: Arc<ReplicaManager>) {
    let config = &manager.config.broker;
    let retention = run_for_all_partitions(
        &manager,
        config.retention_check_interval,
        "apply retention to",
        |partition| partition.apply_retention(Now::wall_ms()),
    );
    tokio::join!(
        write_checkpoints(&manager),
        join_all(manager.log_dirs().present().map(|dir| run_for_directory(&manager, dir))),
        watch_log_dirs(&manager),
        retention,
        expire_producers(&manager),
        run_cleaner(&manager),
        manager.context.stall_watch.run(&manager.config, &manager.metadata_cache),
        offline_replicas::reopen_offline_replicas(&manager),
        damaged_replicas::scrub(&manager),
        return_memory_after_large_changes(&manager),
    );
}

/// Runs the tasks that each log directory has for itself.
async fn run_for_directory(manager: &Arc<ReplicaManager>, dir: &LogDir) {
    let ballast = async {
        while let Some(space) = dir.gate.space() {
            if dir.is_online() {
                blocking(move || space.refill_ballast()).await;
            }
            tokio::time::sleep(BALLAST_INTERVAL).await;
        }
    };
    tokio::join!(
        manager.retire_journal_files(dir),
        ballast,
        damaged_replicas::examine_suspects(manager, dir)
    );
}

/// The broker settings as they are now, with the dynamic ones applied.
fn current_config(manager: &ReplicaManager) -> BrokerConfig {
    manager.metadata_cache.view().image.config_layers(&manager.config).broker_config()
}

async fn write_checkpoints(manager: &ReplicaManager) {
    loop {
        tokio::time::sleep(manager.config.broker.checkpoint_interval.max(MIN_INTERVAL)).await;
        let dirs = manager.log_dirs().clone();
        let view = manager.metadata_cache.view();
        blocking(move || {
            let partitions: Vec<_> = view.open_partitions().collect();
            for (position, error) in dirs.for_logs_by_dir(&partitions, LogStore::checkpoint_all) {
                log_failure("checkpoint", partitions[position], &error);
            }
            dirs.present().for_each(|dir| dir.store.resume_or_remove_journal());
        })
        .await;
    }
}

async fn expire_producers(manager: &ReplicaManager) {
    loop {
        tokio::time::sleep(manager.config.broker.producer_expiration_interval.max(MIN_INTERVAL)).await;
        let expiration_ms = current_config(manager).producer_expiration_ms;
        run_round(manager, "expire producers of", move |partition| {
            partition.log.expire_producers(Now::wall_ms() - expiration_ms);
            Ok(())
        })
        .await;
    }
}

async fn run_cleaner(manager: &ReplicaManager) {
    if !manager.config.broker.cleaner_enabled {
        return;
    }
    let max_lag = manager.config.broker.replica_lag_time;
    let max_memory_bytes = (sys::memory_limit() / 8) as usize;
    loop {
        await_cleaner_backoff(manager).await;
        let memory_bytes = current_config(manager).cleaner_memory_bytes.min(max_memory_bytes);
        let view = manager.metadata_cache.view();
        blocking(move || {
            for partition in
                view.compacted_partitions().filter(|it| !it.context.log_dirs.is_copying(&it.name))
            {
                let compacted = compact(partition, max_lag, memory_bytes);
                compacted.unwrap_or_else(|error| log_failure("compact", partition, &error));
            }
        })
        .await;
    }
}

/// During a failover of many partitions, a node holds several images and views at once. The allocator would
/// keep that memory for good.
async fn return_memory_after_large_changes(manager: &ReplicaManager) {
    loop {
        manager.large_change_applied.notified().await;
        tokio::time::sleep(MEMORY_RETURN_DELAY).await;
        blocking(sys::return_free_memory).await;
    }
}

/// Waits for `log.cleaner.backoff.ms`. A new value applies to the wait in progress too.
async fn await_cleaner_backoff(manager: &ReplicaManager) {
    let began = Instant::now();
    let mut changes = manager.metadata_cache.changes();
    loop {
        let ends = began + current_config(manager).cleaner_backoff.max(MIN_INTERVAL);
        if Instant::now() >= ends || tokio::time::timeout_at(ends, changes.changed()).await.is_err() {
            return;
        }
    }
}

fn compact(partition: &Partition, max_lag: Duration, memory_bytes: usize) -> LogResult<()> {
    // Purge no tombstones while a follower is catching up. Each purge makes a follower that is below the
    // purge offset copy the log again from its start, so that follower might never finish.
    partition.log.set_purges_paused(partition.has_follower_catching_up(max_lag, Now::read().instant));
    let now_ms = Now::wall_ms();
    let log_end_offset = partition.log.offsets()?.log_end_offset;
    // A pass that fills the cleaner's offset map is followed by another. Stop at the present log end offset,
    // or the passes over a busy partition would never end.
    while partition
        .log
        .compact(now_ms, memory_bytes)?
        .is_some_and(|pass| pass.filled_offset_map && pass.cleaned_to < log_end_offset)
    {}
    Ok(())
}

/// Runs rounds of `task` again and again, with a pause of `interval` before each.
async fn run_for_all_partitions(
    manager: &ReplicaManager,
    interval: Duration,
    verb: &'static str,
    task: impl Fn(&Partition) -> LogResult<()> + Clone + Send + 'static,
) {
    loop {
        tokio::time::sleep(interval.max(MIN_INTERVAL)).await;
        run_round(manager, verb, task.clone()).await;
    }
}

/// Calls `task` on a blocking thread for each open partition. An error is logged as "cannot `verb` the
/// partition".
async fn run_round(
    manager: &ReplicaManager,
    verb: &'static str,
    task: impl Fn(&Partition) -> LogResult<()> + Send + 'static,
) {
    let view = manager.metadata_cache.view();
    blocking(move || {
        for partition in view.open_partitions() {
            task(partition).unwrap_or_else(|error| log_failure(verb, partition, &error));
        }
    })
    .await;
}

fn log_failure(verb: &str, partition: &Partition, error: &LogError) {
    // A log that is closed or offline needs no task, and one that has changed under the task is left to the
    // next round.
    if !matches!(error, LogError::Closed | LogError::Offline | LogError::Replaced) {
        tracing::error!("cannot {verb} {}: {error}", partition.name);
    }
}
