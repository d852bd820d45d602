//! The periodic work on logs: checkpoints, retention, compaction, producer expiry, followers that lag,
//! the ballast and the search for damage.
//!
//! Each chore has its own timer for all partitions, so a long compaction delays nothing else, and an
//! idle partition causes no wake-up of its own.

use std::sync::Arc;
use std::time::Duration;

use super::{Partition, ReplicaManager, mending};
use crate::platform::{Now, blocking, sys};
use crate::storage::{LogError, LogResult};

/// Some intervals may be set to zero, which must not make a busy loop.
const MIN_REST: Duration = Duration::from_millis(10);
const BALLAST_INTERVAL: Duration = Duration::from_secs(10);

/// Runs until it is dropped. Each chore first runs one interval after the start.
pub async fn keep_house(manager: Arc<ReplicaManager>) {
    let config = &manager.config.broker;
    let (expiration_ms, memory_bytes) =
        (config.producer_expiration_ms, config.cleaner_memory_bytes.min((sys::memory_limit() / 8) as usize));
    let checkpoints =
        every(&manager, config.checkpoint_interval, "checkpoint", |partition| partition.log.checkpoint());
    let retention = every(&manager, config.retention_check_interval, "apply retention to", |partition| {
        partition.log.enforce_retention(Now::wall_ms())
    });
    let expiry =
        every(&manager, config.producer_expiration_interval, "expire producers of", move |partition| {
            partition.log.expire_producers(Now::wall_ms() - expiration_ms);
            Ok(())
        });
    let max_lag = config.replica_lag_time;
    let compaction = every(&manager, config.cleaner_backoff, "compact", move |partition| {
        // Each purge makes a follower that is behind it begin again, so it might never finish.
        partition.log.hold_purges(partition.has_follower_catching_up(max_lag, Now::read().instant));
        // Passes continue while memory is the limit, but not for ever on a partition that is being written.
        let (now_ms, end) = (Now::wall_ms(), partition.log.bounds()?.end);
        while partition
            .log
            .compact(now_ms, memory_bytes)?
            .is_some_and(|pass| pass.ran_out && pass.cleaned_to < end)
        {}
        Ok(())
    });
    let compaction = async {
        if config.cleaner_enabled {
            compaction.await;
        }
    };

    let laggards = every(&manager, max_lag / 4, "check the followers of", move |partition| {
        partition.drop_laggards(max_lag, Now::read().instant);
        Ok(())
    });
    let ballast = async {
        while let Some(space) = manager.disk_gate.space() {
            let manager = manager.clone();
            blocking(move || {
                space.take_on_ballast();
                if manager.metadata_cache.view().replicas().any(|replica| replica.partition.is_none()) {
                    manager.apply_again();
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
        laggards,
        ballast,
        mending::scrub(&manager),
        mending::examine_suspects(&manager)
    );
}

async fn every(
    manager: &ReplicaManager,
    interval: Duration,
    verb: &'static str,
    chore: impl Fn(&Partition) -> LogResult<()> + Clone + Send + 'static,
) {
    loop {
        tokio::time::sleep(interval.max(MIN_REST)).await;
        let (view, chore) = (manager.metadata_cache.view(), chore.clone());
        blocking(move || {
            for partition in view.partitions() {
                match chore(partition) {
                    Ok(()) | Err(LogError::Closed | LogError::Failed | LogError::Replaced) => {}
                    Err(error) => tracing::error!("cannot {verb} {}: {error}", partition.name),
                }
            }
        })
        .await;
    }
}
