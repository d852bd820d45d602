//! One partition's log: its state, its locks and its life. The other files here add its operations.
//!
//! `state` is held only for work in memory and for the one write of an append. Work that waits for
//! the disk takes one of the other locks, in the order of their fields, and `state` only briefly.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::checkpoint::Saved;
use super::files::Store;
use super::folder::{Doomed, Folder};
use super::producers::ProducerState;
use super::segment::Segment;
use super::state::{Bounds, State, Writer};
use super::{LogError, LogResult, recovery};
use crate::config::TopicConfig;
use crate::types::{LeaderEpoch, Offset, Producer, ProducerId, TopicId};

#[derive(Debug)]
pub struct Log {
    pub(super) folder: Folder,
    pub(super) topic_id: TopicId,
    pub(super) cleaning: Mutex<()>,
    pub(super) rolling: Mutex<()>,
    /// Held while index files, the checkpoint or the set of older segments change.
    pub(super) saved: Mutex<Saved>,
    pub(super) syncing: Mutex<()>,
    pub(super) state: Mutex<State>,
}

impl Log {
    /// Opens the log in `path`, or begins one. What it holds is recovered and synced.
    pub fn open(
        store: &Arc<Store>,
        path: PathBuf,
        topic_id: TopicId,
        config: Arc<TopicConfig>,
    ) -> LogResult<Self> {
        let folder = Folder { store: store.clone(), path };
        let recovered = recovery::recover(&folder, topic_id, config)?;
        let log = Self::assemble(folder, topic_id, recovered.state, recovered.saved);
        if recovered.repaired {
            log.save(&mut log.saved.lock(), None)?;
        }
        Ok(log)
    }

    pub(super) fn assemble(folder: Folder, topic_id: TopicId, state: State, saved: Saved) -> Self {
        let (cleaning, rolling, syncing) = Default::default();
        Self { folder, topic_id, cleaning, rolling, saved: saved.into(), syncing, state: state.into() }
    }

    pub fn config(&self) -> Arc<TopicConfig> {
        self.state.lock().config().clone()
    }

    pub fn reconfigure(&self, config: Arc<TopicConfig>) {
        self.state.lock().reconfigure(config);
    }

    pub fn bounds(&self) -> LogResult<Bounds> {
        Ok(self.lock()?.bounds())
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.lock().segments().size_bytes()
    }

    /// Lets consumers see everything below `offset`. Returns whether that is more than before.
    pub fn raise_high_watermark(&self, offset: Offset) -> bool {
        self.state.lock().raise_high_watermark(offset)
    }

    /// From now on, only appends in `epoch` are taken. Returns the offset at which it begins.
    pub fn lead(&self, epoch: LeaderEpoch) -> Offset {
        self.state.lock().become_leader(epoch)
    }

    /// From now on, nothing is appended, copied or cut.
    pub fn resign(&self) {
        self.state.lock().resign();
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.lock().epochs().at(offset)
    }

    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.state.lock();
        state.epochs().end_of(epoch, state.log_end_offset())
    }

    pub fn producers(&self) -> Vec<(ProducerId, ProducerState)> {
        self.state.lock().producers().by_id.iter().map(|(id, state)| (*id, state.clone())).collect()
    }

    /// The sequence of the last batch that `producer` has written here in its epoch.
    pub fn last_sequence(&self, producer: Producer) -> Option<i32> {
        let state = self.state.lock();
        let known = state.producers().by_id.get(&producer.id).filter(|it| it.epoch == producer.epoch)?;
        Some(known.last_sequence()).filter(|sequence| *sequence >= 0)
    }

    pub fn expire_producers(&self, cutoff_ms: i64) {
        self.state.lock().expire_producers(cutoff_ms);
    }

    /// Syncs everything, so that the next start has nothing to scan, and refuses further work.
    pub fn close(&self) -> LogResult<()> {
        {
            // Nothing may be written behind the last sync, and a truncation must have ended.
            let (_rolling, mut state) = (self.rolling.lock(), self.state.lock());
            state.resign();
            state.segments_mut().index_max_timestamp();
        }
        let result = self.checkpoint();
        self.stop();
        result
    }

    /// Removes the log from the disk. A response that is being sent keeps its bytes while their file stays open.
    pub fn delete(&self) -> LogResult<Doomed> {
        self.stop();
        self.folder.doom()
    }

    /// Returns once no other thread will touch the folder. Nothing is synced.
    pub fn stop(&self) {
        self.state.lock().close();
        let _idle = (self.cleaning.lock(), self.rolling.lock(), self.saved.lock(), self.syncing.lock());
        self.state.lock().segments().iter().for_each(Segment::retire);
    }

    /// The state of a log that is in service.
    pub(super) fn lock(&self) -> LogResult<MutexGuard<'_, State>> {
        let state = self.state.lock();
        state.status().check_in_service()?;
        Ok(state)
    }

    pub(super) fn lock_as(&self, writer: Writer) -> LogResult<MutexGuard<'_, State>> {
        Some(self.lock()?).filter(|state| state.status().writer() == writer).ok_or(LogError::OtherWriter)
    }

    /// Takes the log out of service if a write or a sync failed. What is on the disk is then unknown,
    /// and only recovery can find out.
    pub(super) fn or_fail<T>(&self, result: LogResult<T>) -> LogResult<T> {
        result.inspect_err(|error| self.state.lock().status_mut().fail(&self.folder, error))
    }

    /// The same, for work that can be done again once there is space. A failed sync of a segment never can.
    pub(super) fn or_fail_unless_full<T>(&self, result: LogResult<T>) -> LogResult<T> {
        if result.as_ref().is_err_and(LogError::is_out_of_space) { result } else { self.or_fail(result) }
    }
}
