//! Checkpointing many logs at once, for the periodic checkpoints and for a shutdown.
//!
//! One log's checkpoint takes about eight syncs. Here a group of logs goes through the same steps together,
//! and one bulk sync stands between each step and the next. A log that fails a step drops out, and is then
//! checkpointed by itself. That path decides what the failure means.

use std::path::PathBuf;

use parking_lot::MutexGuard;

use super::bulk_sync::BulkSync;
use super::checkpoint::{self, CheckpointPlan, StoredCheckpoint};
use super::files::LogStore;
use super::log::Log;
use super::partition_dir::SNAPSHOT;
use super::sync::SyncPlan;
use super::{LogError, LogResult, leader_epochs};
use crate::platform::in_parallel;

/// The most logs in a group. A log's truncation, DeleteRecords or retention waits until its group is done.
const GROUP_SIZE: usize = 2000;

/// One log of a group.
struct Member<'a> {
    log: &'a Log,
    sync: SyncPlan,
    plan: CheckpointPlan,
}

impl LogStore {
    /// Checkpoints each of `logs` that has changed, as [`Log::checkpoint`] does. Returns the failures, each
    /// with the log's position in `logs`.
    pub fn checkpoint_all(&self, logs: &[&Log]) -> Vec<(usize, LogError)> {
        let changed: Vec<_> =
            (0..logs.len()).filter(|position| logs[*position].may_need_checkpoint()).collect();
        let mut failures = Vec::new();
        for group in changed.chunks(GROUP_SIZE) {
            let mut remaining = group.to_vec();
            // The first sync may have much to write, so it runs before any log is locked.
            if let Some(bulk) = self.bulk_sync_for(group.len()).filter(|bulk| bulk.sync()) {
                checkpoint_group(
                    self,
                    bulk,
                    group.iter().map(|position| (*position, logs[*position])),
                    &mut remaining,
                );
            }
            let results = in_parallel(&remaining, |position| logs[*position].checkpoint());
            failures.extend(
                remaining.into_iter().zip(results).filter_map(|(at, result)| Some((at, result.err()?))),
            );
        }
        failures
    }

    /// Closes each of `logs`, as [`Log::close`] does. Returns the failures as [`Self::checkpoint_all`] does.
    pub fn close_all(&self, logs: &[&Log]) -> Vec<(usize, LogError)> {
        logs.iter().for_each(|log| log.prepare_to_close());
        let failures = self.checkpoint_all(logs);
        logs.iter().for_each(|log| log.stop());
        if let Some(journal) = self.journal.get() {
            journal.remove_if_unneeded();
        }
        failures
    }
}

/// Checkpoints the logs of `group` together, and removes the positions of those that succeed from `remaining`.
fn checkpoint_group<'a>(
    store: &LogStore,
    bulk: &BulkSync,
    group: impl Iterator<Item = (usize, &'a Log)>,
    remaining: &mut Vec<usize>,
) {
    let mut locks: Vec<(usize, MutexGuard<'a, StoredCheckpoint>)> = Vec::new();
    let mut members = Vec::new();
    for (position, log) in group {
        // A log whose lock is taken is busy with the disk, and the others must not wait for it.
        if let Some(saved) = log.stored_checkpoint.try_lock()
            && log.is_in(store)
            && let Ok(state) = log.lock()
            && saved.is_outdated(&state)
        {
            let plan = CheckpointPlan::new(&state, &saved, None);
            members.push(Member { log, sync: log.plan_sync(&state), plan });
            locks.push((position, saved));
        }
    }
    let mut has_succeeded: Vec<_> = vec![true; members.len()];
    let mut sync_and_then = |step: fn(&Member<'_>) -> LogResult<()>, is_needed: bool| {
        if is_needed {
            let is_synced = bulk.sync();
            let entries: Vec<_> = members.iter().zip(has_succeeded.iter().copied()).collect();
            has_succeeded = in_parallel(&entries, |(member, has_succeeded)| {
                is_synced && *has_succeeded && step(member).is_ok()
            });
        }
    };
    sync_and_then(|member| member.write_files(), true);
    sync_and_then(|member| member.replace_epochs(), members.iter().any(|member| member.plan.has_new_epochs));
    sync_and_then(|member| member.replace(checkpoint::FILE), true);
    sync_and_then(|member| member.plan.remove_old_snapshots(&member.log.dir), true);

    let mut done = Vec::new();
    for ((member, (position, mut saved)), is_done) in members.into_iter().zip(locks).zip(has_succeeded) {
        if is_done {
            member.log.finish_checkpoint(&mut saved, member.plan);
            done.push(position);
        } else {
            saved.abandon(&member.plan);
        }
    }
    remaining.retain(|position| done.binary_search(position).is_err());
}

impl Member<'_> {
    /// With the batches synced, writes every other file. Those that replace a file get a temporary name.
    fn write_files(&self) -> LogResult<()> {
        let dir = &self.log.dir;
        let disk = dir.disk();
        if !self.sync.mark_files_synced() {
            return Err(LogError::Offline);
        }
        self.log.finish_sync(&self.sync)?;
        for (_, writes) in &self.plan.index_writes {
            writes.write_for_bulk_sync(self.plan.creates_indexes)?;
        }
        if let Some(bytes) = &self.plan.producers {
            disk.write_unsynced(&dir.file_path(self.plan.offset(), SNAPSHOT), bytes)?;
        }
        if self.plan.has_new_epochs {
            disk.write_unsynced(&self.temporary(leader_epochs::FILE), self.plan.epochs.encode().as_bytes())?;
        }
        Ok(disk.write_unsynced(&self.temporary(checkpoint::FILE), &self.plan.checkpoint.encode())?)
    }

    fn replace_epochs(&self) -> LogResult<()> {
        if self.plan.has_new_epochs { self.replace(leader_epochs::FILE) } else { Ok(()) }
    }

    fn replace(&self, name: &str) -> LogResult<()> {
        Ok(self.log.dir.disk().rename(&self.temporary(name), &self.log.dir.path.join(name))?)
    }

    fn temporary(&self, name: &str) -> PathBuf {
        self.log.dir.path.join(name).with_added_extension("tmp")
    }
}
