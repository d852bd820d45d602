//! Runs the periodic work on this broker's logs: checkpoints, retention, compaction, producer expiry,
//! shrinking the ISR, refilling the disk's ballast file, and the search for damaged batches.
//!
//! Each task has one timer for all partitions. So a long compaction delays no other task, and an idle
//! partition causes no wake-up of its own.

use std::sync::Arc;
use std::time::Duration;

use super::{Partition, ReplicaManager, damaged_replicas};
use crate::platform::{Now, blocking, sys};
use crate::storage::{LogError, LogResult};

/// The shortest interval of any task. Some of the settings allow zero, which must not make a busy loop.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// How often the ballast file is refilled, and logs that could not be opened for lack of space are tried
/// again.
const BALLAST_INTERVAL: Duration = Duration::from_secs(10);

/// Runs all the periodic tasks, until it is dropped.
pub async fn run_periodic_tasks(manager: Arc<ReplicaManager>) {
    let config = &manager.config.broker;
    let expiration_ms = config.producer_expiration_ms;
    let memory_bytes = config.cleaner_memory_bytes.min((sys::memory_limit() / 8) as usize);
    let checkpoints =
        run_for_all_partitions(&manager, config.checkpoint_interval, "checkpoint", |partition| {
            partition.log.checkpoint()
        });
    let retention = run_for_all_partitions(
        &manager,
        config.retention_check_interval,
        "apply retention to",
        |partition| partition.log.enforce_retention(Now::wall_ms()),
    );
    let expiry = run_for_all_partitions(
        &manager,
        config.producer_expiration_interval,
        "expire producers of",
        move |partition| {
            partition.log.expire_producers(Now::wall_ms() - expiration_ms);
            Ok(())
        },
    );
    let max_lag = config.replica_lag_time;
    let compaction = run_for_all_partitions(&manager, config.cleaner_backoff, "compact", move |partition| {
        // Purge no tombstones while a follower is catching up. Each purge makes a follower that is below the
        // purge offset copy the log again from its start, so that follower might never finish.
        partition.log.set_purges_paused(partition.has_follower_catching_up(max_lag, Now::read().instant));
        let now_ms = Now::wall_ms();
        let log_end_offset = partition.log.offsets()?.log_end_offset;
        // A pass that fills the cleaner's offset map is followed by another. Stop at the present log end
        // offset, or the passes over a busy partition would never end.
        while partition
            .log
            .compact(now_ms, memory_bytes)?
            .is_some_and(|pass| pass.filled_offset_map && pass.cleaned_to < log_end_offset)
        {}
        Ok(())
    });
    let compaction = async {
        if config.cleaner_enabled {
            compaction.await;
        }
    };

    let isr_shrink =
        run_for_all_partitions(&manager, max_lag / 4, "check the followers of", move |partition| {
            partition.maybe_shrink_isr(max_lag, Now::read().instant);
            Ok(())
        });
    let ballast = async {
        while let Some(space) = manager.disk_gate.space() {
            let manager = manager.clone();
            blocking(move || {
                space.refill_ballast();
                // A log that could not be opened for lack of space may open now.
                if manager.metadata_cache.view().replicas().any(|replica| replica.partition.is_none()) {
                    manager.reapply_image();
                }
            })
            .await;
            tokio::time::sleep(BALLAST_INTERVAL).await;
        }
    };
    tokio::join!(
        checkpoints,
        retention,
        expiry,
        compaction,
        isr_shrink,
        ballast,
        damaged_replicas::scrub(&manager),
        damaged_replicas::examine_suspects(&manager)
    );
}

/// Calls `task` on a blocking thread for each open partition, again and again, with a pause of `interval`
/// before each round. An error is logged as "cannot `verb` the partition".
async fn run_for_all_partitions(
    manager: &ReplicaManager,
    interval: Duration,
    verb: &'static str,
    task: impl Fn(&Partition) -> LogResult<()> + Clone + Send + 'static,
) {
    loop {
        tokio::time::sleep(interval.max(MIN_INTERVAL)).await;
        let view = manager.metadata_cache.view();
        let task = task.clone();
        blocking(move || {
            for partition in view.open_partitions() {
                match task(partition) {
                    // A log that is closed or offline needs no task, and one that has changed under the task
                    // is left to the next round.
                    Ok(()) | Err(LogError::Closed | LogError::Offline | LogError::Replaced) => {}
                    Err(error) => tracing::error!("cannot {verb} {}: {error}", partition.name),
                }
            }
        })
        .await;
    }
}
