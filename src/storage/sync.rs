//! Syncing logs in place, which means in their own files: one log by itself, or many with one bulk sync.
//!
//! The other way to make records durable is the [journal](super::journal). It must keep them until they have
//! been synced in place, so each sync here tells it what it may let go of.

use std::sync::Arc;

use super::LogResult;
use super::files::{LazyFile, LogStore};
use super::log::Log;
use super::state::{DirectoryState, LogPosition, LogState};
use crate::platform::in_parallel;
use crate::types::Offset;

/// What a sync must cover to make a log durable as it was at one moment.
pub(super) struct SyncPlan {
    end: LogPosition,
    truncation_count: u64,
    /// The segment files that may be dirty, each with its count of changes.
    files: Vec<(Arc<LazyFile>, u64)>,
    is_directory_dirty: bool,
    is_topic_id_unsynced: bool,
    updates_synced_offset_file: bool,
    /// The journal's files below this number hold nothing of the log that lies past `end`.
    journal_file: u64,
}

impl Log {
    /// Syncs everything appended so far to disk, so that it survives a power cut. Returns the new synced
    /// offset. A failure takes the log offline, because an fsync cannot safely be retried.
    pub fn sync(&self) -> LogResult<Offset> {
        let _syncing = self.syncing.lock();
        let plan = self.plan_sync(&*self.lock()?);
        self.fail_on_error(plan.files.iter().try_for_each(|(file, _)| file.sync()))?;
        if plan.is_topic_id_unsynced {
            self.fail_on_error(self.dir.sync_topic_id(self.topic_id).and_then(|()| self.dir.sync_parent()))?;
        }
        if plan.is_directory_dirty {
            self.fail_on_error(self.dir.sync())?;
        }
        self.store_synced_offset(&plan)?;
        self.finish_sync(&plan).map(|()| plan.end.offset)
    }

    /// `state` is this log's, and locked.
    pub(super) fn plan_sync(&self, state: &LogState) -> SyncPlan {
        let end = state.end_position();
        let synced = state.offsets().synced_in_place();
        let unsynced = state.segments().starting_at(synced.segment_base_offset);
        SyncPlan {
            end,
            truncation_count: state.offsets().truncation_count(),
            files: unsynced.iter().map(|it| (it.log_file.clone(), it.log_file.change_count())).collect(),
            is_directory_dirty: state.segments().is_directory_dirty(),
            is_topic_id_unsynced: state.directory() == DirectoryState::YoungUnsynced,
            // Recovery stops at a gap that no checkpoint covers, and would report damage if the
            // `synced-offset` file claimed more.
            updates_synced_offset_file: end.offset > synced.offset
                && !state.offsets().has_uncheckpointed_gap(),
            journal_file: self.dir.store.journal.get().map_or(0, |journal| journal.current_file()),
        }
    }

    /// The caller must hold the `syncing` lock, and know that the log was not truncated since `plan` was made.
    fn store_synced_offset(&self, plan: &SyncPlan) -> LogResult<()> {
        if plan.updates_synced_offset_file {
            self.fail_on_error(self.dir.write_synced_offset(plan.end.offset))?;
        }
        Ok(())
    }

    /// Records that `plan` has been carried out. The log must not have been truncated since it was made.
    pub(super) fn finish_sync(&self, plan: &SyncPlan) -> LogResult<()> {
        let mut state = self.lock()?;
        debug_assert_eq!(state.offsets().truncation_count(), plan.truncation_count);
        state.finish_sync(plan.end, plan.is_directory_dirty, plan.is_topic_id_unsynced);
        if let Some(journal) = self.dir.store.journal.get() {
            journal.note_synced_in_place(self.dir.name(), plan.end.offset, plan.journal_file);
        }
        Ok(())
    }

    /// Completes `plan` after a bulk sync, which ran without any of this log's locks. Returns `false` if the
    /// log must be synced by itself after all.
    fn finish_bulk_sync(&self, plan: &SyncPlan) -> bool {
        let _syncing = self.syncing.lock();
        let is_current = |state: &LogState| state.offsets().truncation_count() == plan.truncation_count;
        self.lock().is_ok_and(|state| is_current(&state))
            && plan.mark_files_synced()
            && self.store_synced_offset(plan).and_then(|()| self.finish_sync(plan)).is_ok()
    }
}

impl SyncPlan {
    /// Tells the files that a bulk sync has covered them. Returns `false` if one of them has been lost.
    pub fn mark_files_synced(&self) -> bool {
        self.files.iter().all(|(file, changes)| file.mark_synced_in_bulk(*changes))
    }
}

impl LogStore {
    /// Call this for logs that have just been opened. A killed process may have left changes to their files that
    /// are not durable, so each log's first sync must be one in place. If there are many, one bulk sync does that
    /// for all of them now.
    pub fn sync_opened<'a>(&self, logs: impl Iterator<Item = &'a Log>) {
        let is_due = |log: &&Log| log.lock().is_ok_and(|state| state.segments().is_directory_dirty());
        let logs: Vec<_> = logs.filter(is_due).collect();
        if self.is_journal_enabled() && self.bulk_sync_for(logs.len()).is_some() {
            self.sync_all(&logs);
        }
    }

    /// Syncs each of `logs` in place. A log that fails goes offline, and reports that itself.
    pub(super) fn sync_all(&self, logs: &[&Log]) {
        let sync_one = |log: &&Log| drop(log.sync());
        let Some(bulk) = self.bulk_sync_for(logs.len()) else { return drop(in_parallel(logs, sync_one)) };
        // A log that has just moved to another directory was synced there.
        let plan = |log: &Log| log.lock().ok().filter(|_| log.is_in(self)).map(|state| log.plan_sync(&state));
        let plans: Vec<_> = logs.iter().filter_map(|log| Some((*log, plan(log)?))).collect();
        let is_synced = bulk.sync();
        let left: Vec<_> = plans
            .iter()
            .filter(|(log, plan)| !(is_synced && log.finish_bulk_sync(plan)))
            .map(|it| it.0)
            .collect();
        in_parallel(&left, sync_one);
    }
}
