//! One partition's log: its locks, and how it is opened, given a role, closed and deleted.
//!
//! The sibling files add the other operations: appending, reading, following, checkpoints, retention and
//! compaction.
//!
//! The `state` lock is held only for work in memory and for the one write of an append, so async workers may
//! take it. Work that waits for the disk holds one of the other locks, and takes `state` only briefly. Locks
//! are taken in the order in which [`Log`] declares them.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::checkpoint::StoredCheckpoint;
use super::files::LogStore;
use super::partition_dir::{CurrentDir, DirPendingDeletion, PartitionDir};
use super::producer_state::ProducerStateEntry;
use super::segment::Segment;
use super::state::{LogOffsets, LogState, LogWriter};
use super::{LogError, LogResult, recovery};
use crate::config::TopicConfig;
use crate::types::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, TopicId};

/// The log of one replica of a partition. It may be shared between threads.
#[derive(Debug)]
pub struct Log {
    pub(super) dir: CurrentDir,
    pub(super) topic_id: TopicId,
    /// Held for a whole pass of compaction, and by a truncation that may reach what a pass rewrites.
    pub(super) cleaning: Mutex<()>,
    /// Held while a segment is rolled or the log is truncated.
    pub(super) rolling: Mutex<()>,
    /// What the checkpoint files hold. Locked while the index files, the checkpoint or the set of inactive
    /// segments change.
    pub(super) stored_checkpoint: Mutex<StoredCheckpoint>,
    /// Held during an fsync, so that the log is not truncated before the synced offset is recorded.
    pub(super) syncing: Mutex<()>,
    pub(super) state: Mutex<LogState>,
    /// The base offset of the segment whose future timestamp was last reported as holding up retention.
    pub(super) reported_future_segment: Mutex<Offset>,
}

impl Log {
    /// Opens the log in the directory `path`, or starts an empty one. Whatever the directory holds is
    /// recovered and synced to disk first. The log accepts no append until it is given a role.
    pub fn open(
        store: &Arc<LogStore>,
        path: PathBuf,
        topic_id: TopicId,
        config: Arc<TopicConfig>,
    ) -> LogResult<Self> {
        let log = Self::open_unsynced(store, path, topic_id, config)?;
        if log.needs_recovery_checkpoint() { log.checkpoint().map(|()| log) } else { Ok(log) }
    }

    /// Like [`Self::open`], but may leave the syncs to the log's next checkpoint, so that many logs can share
    /// them in [`LogStore::checkpoint_all`]. The log must get no role until that checkpoint has succeeded.
    pub fn open_unsynced(
        store: &Arc<LogStore>,
        path: PathBuf,
        topic_id: TopicId,
        config: Arc<TopicConfig>,
    ) -> LogResult<Self> {
        let dir = PartitionDir::new(store, path);
        dir.replay_journal()?;
        let mut recovered = recovery::recover(&dir, topic_id, config)?;
        if recovered.needs_checkpoint {
            recovered.stored_checkpoint.demand_checkpoint();
        }
        Ok(Self::from_parts(dir, topic_id, recovered.state, recovered.stored_checkpoint))
    }

    /// Whether the log comes from [`Self::open_unsynced`], and still needs that checkpoint.
    pub fn needs_recovery_checkpoint(&self) -> bool {
        self.stored_checkpoint.lock().is_checkpoint_demanded()
    }

    pub(super) fn from_parts(
        dir: PartitionDir,
        topic_id: TopicId,
        state: LogState,
        saved: StoredCheckpoint,
    ) -> Self {
        Self {
            dir: CurrentDir::new(dir),
            topic_id,
            cleaning: Mutex::new(()),
            rolling: Mutex::new(()),
            stored_checkpoint: Mutex::new(saved),
            syncing: Mutex::new(()),
            state: Mutex::new(state),
            reported_future_segment: Mutex::new(Offset::NONE),
        }
    }

    /// Whether the log is in the data directory of `store`. A move can change that, unless one of the log's locks is held.
    pub fn is_in(&self, store: &LogStore) -> bool {
        std::ptr::eq(&*self.dir.store, store)
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.state.lock().config().clone()
    }

    pub fn reconfigure(&self, config: Arc<TopicConfig>) {
        self.state.lock().reconfigure(config);
    }

    /// The log's current offsets. Fails if the log is offline or closed.
    pub fn offsets(&self) -> LogResult<LogOffsets> {
        Ok(self.lock()?.log_offsets())
    }

    /// The total size of the segments' `.log` files.
    pub fn size_bytes(&self) -> u64 {
        self.state.lock().segments().size_bytes()
    }

    /// Raises the high watermark to `offset`, and returns whether it moved. Panics if `offset` is past the
    /// log end offset.
    pub fn raise_high_watermark(&self, offset: Offset) -> bool {
        self.state.lock().raise_high_watermark(offset)
    }

    /// Makes this the leader's log, which accepts only appends in the leader epoch `epoch`. Returns the log
    /// end offset, which is the epoch's start offset.
    pub fn become_leader(&self, epoch: LeaderEpoch) -> Offset {
        self.state.lock().become_leader(epoch)
    }

    /// Takes away the log's role. It accepts no append or truncation until it is given another.
    pub fn resign(&self) {
        self.state.lock().resign();
    }

    /// The leader epoch in which `offset` was written, if the leader epoch cache reaches back that far.
    pub fn leader_epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.lock().epochs().epoch_at(offset)
    }

    /// The largest known leader epoch that is not above `epoch`, and its end offset, as OffsetsForLeaderEpoch
    /// reports them (KIP-101, KIP-279). `None` if `epoch` is undefined or above all known epochs.
    pub fn end_offset_for_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.state.lock();
        state.epochs().end_offset_for(epoch, state.log_end_offset())
    }

    /// The state of each producer that the log remembers, for DescribeProducers.
    pub fn active_producers(&self) -> Vec<(ProducerId, ProducerStateEntry)> {
        self.state.lock().producers().by_id.iter().map(|(id, state)| (*id, state.clone())).collect()
    }

    /// The last sequence number that `producer` has written to this log in its current producer epoch.
    pub fn last_sequence(&self, producer: ProducerIdAndEpoch) -> Option<i32> {
        let state = self.state.lock();
        let known =
            state.producers().by_id.get(&producer.id).filter(|entry| entry.epoch == producer.epoch)?;
        Some(known.last_sequence()).filter(|sequence| *sequence >= 0)
    }

    /// Forgets producers that last wrote at or before `cutoff_ms` and have no open transaction.
    pub fn expire_producers(&self, cutoff_ms: i64) {
        self.state.lock().expire_producers(cutoff_ms);
    }

    /// Shuts the log down cleanly: syncs and checkpoints it, so that the next start has nothing to scan. The
    /// log refuses all further work, even if this fails.
    pub fn close(&self) -> LogResult<()> {
        self.prepare_to_close();
        let result = self.checkpoint();
        self.stop();
        result
    }

    /// Takes the role away, so that nothing is appended after the final checkpoint.
    pub(super) fn prepare_to_close(&self) {
        // Holding `rolling` waits for any truncation that is under way.
        let _rolling = self.rolling.lock();
        let mut state = self.state.lock();
        state.resign();
        state.segments_mut().index_max_timestamp();
        drop(state);
        // A failure takes the log offline, and the final checkpoint reports that.
        drop(self.remove_padding());
    }

    /// Stops the log and renames its directory for deletion. The caller frees the space through the returned
    /// value. A fetch response that is being sent keeps its bytes for as long as their file stays open.
    pub fn delete(&self) -> LogResult<DirPendingDeletion> {
        self.stop();
        self.dir.rename_for_deletion()
    }

    /// Closes the log without syncing it. Returns once no other thread will touch the partition directory.
    pub fn stop(&self) {
        self.state.lock().close();
        // Taking every lock waits for the disk work that is under way.
        let _cleaning = self.cleaning.lock();
        let _rolling = self.rolling.lock();
        let _saved = self.stored_checkpoint.lock();
        let _syncing = self.syncing.lock();
        self.state.lock().segments().iter().for_each(Segment::retire);
    }

    /// Takes the log offline, because it must not serve after `error`.
    pub fn take_offline(&self, error: &LogError) {
        self.state.lock().status_mut().fail(&self.dir, error);
    }

    /// Takes the log offline, and leaves it to the caller to log why.
    pub fn take_offline_quietly(&self) {
        self.state.lock().status_mut().fail_quietly(&self.dir);
    }

    /// Locks the state. Fails if the log is offline or closed.
    pub(super) fn lock(&self) -> LogResult<MutexGuard<'_, LogState>> {
        let state = self.state.lock();
        state.status().check_in_service()?;
        Ok(state)
    }

    /// Like [`Self::lock`], but also fails unless `writer` is the log's current role and leader epoch.
    pub(super) fn lock_as(&self, writer: LogWriter) -> LogResult<MutexGuard<'_, LogState>> {
        Some(self.lock()?).filter(|state| state.status().writer() == writer).ok_or(LogError::Fenced)
    }

    /// Passes on the result of a write or an fsync, and takes the log offline if it is an error. What is on
    /// disk is then unknown, and only recovery can find out. The caller must not hold the `state` lock.
    pub(super) fn fail_on_error<T>(&self, result: LogResult<T>) -> LogResult<T> {
        result.inspect_err(|error| self.state.lock().status_mut().fail(&self.dir, error))
    }

    /// Like [`Self::fail_on_error`], but a full disk leaves the log in service. Use it only for work that can
    /// be repeated once there is space, which a failed fsync of a segment never can.
    pub(super) fn fail_on_error_unless_disk_full<T>(&self, result: LogResult<T>) -> LogResult<T> {
        if result.as_ref().is_err_and(LogError::is_out_of_space) {
            result
        } else {
            self.fail_on_error(result)
        }
    }
}
