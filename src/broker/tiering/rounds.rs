//! Looks at every tiered replica at each interval. A round deletes uploaded segments from the disk, closes quiet
//! segments, applies the retention that needs no store, and starts a [`Copier`] for each partition that needs one.

use std::sync::Arc;
use std::time::Duration;

use super::copier::Copier;
use super::plan::Plan;
use super::progress::Progress;
use super::state::Tiering;
use crate::controller::{TieredLogChange, TieredLogEdit};
use crate::metadata::TieredLog;
use crate::platform::{Now, blocking, spawn, sys};
use crate::replication::{Partition, PartitionView};
use crate::storage::{LogError, LogResult};
use crate::types::LeaderEpoch;

const BUFFER_IDLE_TIME: Duration = Duration::from_secs(60);

impl Tiering {
    /// Runs a round at each interval, and whenever the access to the store changes.
    pub(super) async fn run_rounds(self: Arc<Self>) {
        let mut access = self.access.subscribe();
        loop {
            let _ = tokio::time::timeout(self.interval(), access.changed()).await;
            let tiering = self.clone();
            blocking(move || tiering.run_round()).await;
        }
    }

    /// Blocks on the disk.
    fn run_round(self: &Arc<Self>) {
        let view = self.metadata_cache.view();
        self.partitions.lock().retain(|(topic_id, index), progress| {
            progress.is_busy || view.leader_partition_by_id(*topic_id, *index).is_ok()
        });
        for partition in view.tiered_partitions() {
            match self.visit(&view, partition) {
                Ok(()) | Err(LogError::Closed | LogError::Offline | LogError::Replaced) => {}
                Err(error) => tracing::error!("cannot apply retention to {}: {error}", partition.name),
            }
        }
        if self.reader.free_idle() | self.uploads.free_idle_buffers(BUFFER_IDLE_TIME) {
            sys::return_free_memory();
        }
    }

    fn visit(self: &Arc<Self>, view: &PartitionView, partition: &Arc<Partition>) -> LogResult<()> {
        let tiered = partition.tiered_log();
        if tiered.is_some() {
            partition.apply_retention(Now::wall_ms())?;
        }
        let Ok(leader_epoch) = partition.leader_epoch() else { return Ok(()) };
        let key = (partition.topic_id, partition.name.partition);
        let plan = tiered
            .as_ref()
            .map(|log| Plan::make(partition, log, self.circumstances(partition)))
            .transpose()?;

        let mut partitions = self.partitions.lock();
        let progress = partitions.entry(key).or_insert_with(|| Progress::new(leader_epoch, false, false));
        if progress.leader_epoch != leader_epoch || progress.is_tiered != tiered.is_some() {
            *progress = Progress::new(leader_epoch, tiered.is_some(), progress.is_busy);
        }
        let active_for = plan.as_ref().zip(tiered.as_ref()).map(|(plan, log)| progress.note(plan, log));
        if let Some(access) = self.access().filter(|_| !progress.is_busy) {
            // A partition that has never been written has no objects, and is not worth a request.
            let may_have_objects = view.image.tiered_logs.contains_key(&key) || partition.size_bytes() > 0;
            let sweeps = may_have_objects && progress.begin_sweep(&access.deletable, self.interval());
            if let Some(copier) = (sweeps || plan.as_ref().is_some_and(Plan::needs_store))
                .then(|| Copier::new(self, view, partition, leader_epoch))
                .flatten()
            {
                progress.is_busy = true;
                spawn(copier.run(sweeps));
            }
        }
        drop(partitions);

        if let (Some(plan), Some(log), Some(active_for)) = (plan, tiered, active_for) {
            self.roll_if_due(partition, &plan, active_for)?;
            self.expire_without_store(partition, leader_epoch, &plan, &log)?;
        }
        Ok(())
    }

    /// Closes the active segment if its records have waited long enough, or should leave the disk.
    fn roll_if_due(&self, partition: &Partition, plan: &Plan, active_for: Duration) -> LogResult<()> {
        let config = partition.config();
        // While older segments wait for their upload, one more would gain nothing.
        if plan.untiered.active_bytes == 0 || config.is_copy_disabled || plan.due_until.is_some() {
            return Ok(());
        }
        let kept_from = partition.retained_from(
            config.time_limits().local,
            config.byte_limits().local,
            Now::wall_ms(),
        )?;
        let is_due = active_for >= self.config.remote.upload_delay
            || kept_from > plan.untiered.active_base_offset
            || partition.log_dir().gate.is_full();
        if is_due { partition.roll_segment(plan.untiered.active_base_offset) } else { Ok(()) }
    }

    /// Raises the log start offset if retention reaches into the disk's segments, and so takes everything in the store
    /// with it. That frees the disk also while the store is down.
    fn expire_without_store(
        &self,
        partition: &Partition,
        leader_epoch: LeaderEpoch,
        plan: &Plan,
        log: &TieredLog,
    ) -> LogResult<()> {
        let is_store_expired = log.first_and_all().is_none_or(|(_, all)| plan.retention.is_too_old(&all));
        let retention_ms = if is_store_expired { plan.retention.ms } else { -1 };
        let kept_from = partition.retained_from(retention_ms, plan.retention.bytes, Now::wall_ms())?;
        if kept_from > plan.offsets.local_log_start_offset.max(log.end_offset) && !plan.has_gap {
            let edit = TieredLogEdit::RaiseStart(kept_from);
            let change = TieredLogChange {
                partition: (partition.topic_id, partition.name.partition),
                leader_epoch,
                edit,
            };
            // If the queue is full, the next round tries again.
            let _ = self.changes.try_send((change, None));
        }
        Ok(())
    }
}
