//! One partition's log: its state, its locks and its life. The other files here add its operations.
//!
//! `state` is held only for work in memory and for the one write of an append. Work that waits for
//! the disk takes one of the other locks, in the order of their fields, and `state` only briefly.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::checkpoint::Saved;
use super::epochs::Epochs;
use super::files::Store;
use super::folder::{Doomed, Folder};
use super::producers::{ProducerState, Producers};
use super::purges::Purges;
use super::segment::{Age, Segment};
use super::{LogError, LogResult, recovery};
use crate::config::TopicConfig;
use crate::platform::Limit;
use crate::records::{Header, Marker};
use crate::types::{Isolation, LeaderEpoch, Offset, Producer, ProducerId, TopicId};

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

#[derive(Debug)]
pub(super) struct State {
    pub config: Arc<TopicConfig>,
    pub phase: Phase,
    pub writer: Writer,
    /// Never empty. The last is the active one.
    pub segments: Vec<Segment>,
    pub start: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
    /// Everything below this survives a power cut.
    pub synced: Point,
    /// Where a follower last skipped offsets. Until a checkpoint covers that, recovery would stop there.
    pub gap_at: Option<Offset>,
    /// How often the end has been cut.
    pub cuts: u64,
    /// A segment's name may not be durable yet.
    pub folder_dirty: bool,
    /// How much of the active segment the kernel was asked to write.
    pub written_back: u64,
    /// The timestamp of the active segment's first batch, or the time of its append if it has none.
    pub active_since_ms: Option<i64>,
    pub producers: Producers,
    pub producer_limit: Limit,
    pub epochs: Epochs,
    /// Below this offset, no key occurs twice.
    pub cleaned_to: Offset,
    pub purges: Purges,
    pub unfinished_pass: bool,
    /// When the next tombstone or marker may go.
    pub next_delete_horizon_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Never written: the folder holds no files, so an unused partition costs no sync.
    Blank,
    Open,
    /// Appends wait, because the next segment's files are being made or the end is being cut.
    Rolling,
    Failed,
    Closed,
}

/// Who may change the log. It is checked under the lock of each change, so a deposed leader cannot slip one in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    Nobody,
    Leader(LeaderEpoch),
    Follower(LeaderEpoch),
}

/// A place in the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct Point {
    pub offset: Offset,
    pub segment: Offset,
    pub position: u64,
}

/// The offsets that divide a log, read at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub synced: Offset,
    pub end: Offset,
}

impl Bounds {
    /// The first offset that a reader may not see.
    pub fn visible_end(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::ReadUncommitted => self.high_watermark,
            Isolation::ReadCommitted => self.last_stable,
            Isolation::Replica => self.end,
        }
    }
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
        self.state.lock().config.clone()
    }

    pub fn reconfigure(&self, config: Arc<TopicConfig>) {
        self.state.lock().config = config;
    }

    pub fn bounds(&self) -> LogResult<Bounds> {
        Ok(self.lock()?.bounds())
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.lock().size_bytes()
    }

    /// Lets consumers see everything below `offset`. Returns whether that is more than before.
    pub fn raise_high_watermark(&self, offset: Offset) -> bool {
        self.state.lock().raise_high_watermark(offset)
    }

    /// From now on, only appends in `epoch` are taken. Returns the offset at which it begins.
    pub fn lead(&self, epoch: LeaderEpoch) -> Offset {
        let mut state = self.state.lock();
        let end = state.end;
        state.epochs.begin(epoch, end);
        // After an unclean election, the log may end before the purges that it has heard of.
        state.purges.end = state.purges.end.min(end);
        state.writer = Writer::Leader(epoch);
        end
    }

    /// From now on, nothing is appended, copied or cut.
    pub fn resign(&self) {
        self.state.lock().writer = Writer::Nobody;
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.lock().epochs.at(offset)
    }

    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.state.lock();
        state.epochs.end_of(epoch, state.end)
    }

    pub fn producers(&self) -> Vec<(ProducerId, ProducerState)> {
        self.state.lock().producers.by_id.iter().map(|(id, state)| (*id, state.clone())).collect()
    }

    /// The sequence of the last batch that `producer` has written here in its epoch.
    pub fn last_sequence(&self, producer: Producer) -> Option<i32> {
        let state = self.state.lock();
        let known = state.producers.by_id.get(&producer.id).filter(|it| it.epoch == producer.epoch)?;
        Some(known.last_sequence()).filter(|sequence| *sequence >= 0)
    }

    pub fn expire_producers(&self, cutoff_ms: i64) {
        let mut state = self.state.lock();
        state.producers.expire(cutoff_ms);
        state.count_producers();
    }

    /// Syncs everything, so that the next start has nothing to scan, and refuses further work.
    pub fn close(&self) -> LogResult<()> {
        {
            // Nothing may be written behind the last sync, and a truncation must have ended.
            let (_rolling, mut state) = (self.rolling.lock(), self.state.lock());
            state.writer = Writer::Nobody;
            state.active_mut().index_newest();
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
        self.state.lock().phase = Phase::Closed;
        self.state.lock().producer_limit.hold(0);
        let _idle = (self.cleaning.lock(), self.rolling.lock(), self.saved.lock(), self.syncing.lock());
        self.state.lock().segments.iter().for_each(Segment::retire);
    }

    /// The state of a log that is in service.
    pub(super) fn lock(&self) -> LogResult<MutexGuard<'_, State>> {
        let state = self.state.lock();
        match state.phase {
            Phase::Failed => Err(LogError::Failed),
            Phase::Closed => Err(LogError::Closed),
            Phase::Blank | Phase::Open | Phase::Rolling => Ok(state),
        }
    }

    pub(super) fn lock_as(&self, writer: Writer) -> LogResult<MutexGuard<'_, State>> {
        Some(self.lock()?).filter(|state| state.writer == writer).ok_or(LogError::OtherWriter)
    }

    /// Takes the log out of service if a write or a sync failed. What is on the disk is then unknown,
    /// and only recovery can find out.
    pub(super) fn or_fail<T>(&self, result: LogResult<T>) -> LogResult<T> {
        result.inspect_err(|error| self.state.lock().fail(&self.folder, error))
    }

    /// The same, for work that can be done again once there is space. A failed sync of a segment never can.
    pub(super) fn or_fail_unless_full<T>(&self, result: LogResult<T>) -> LogResult<T> {
        if result.as_ref().is_err_and(LogError::is_out_of_space) { result } else { self.or_fail(result) }
    }
}

impl State {
    pub fn blank(folder: &Folder, config: Arc<TopicConfig>, start: Offset) -> Self {
        Self {
            config,
            phase: Phase::Blank,
            writer: Writer::Nobody,
            segments: vec![Segment::new(folder, start)],
            start,
            high_watermark: start,
            end: start,
            synced: Point { offset: start, segment: start, position: 0 },
            gap_at: None,
            cuts: 0,
            producer_limit: folder.store.producers.clone(),
            folder_dirty: false,
            written_back: 0,
            active_since_ms: None,
            producers: Producers::default(),
            epochs: Epochs::default(),
            cleaned_to: Offset(0),
            purges: Purges::default(),
            unfinished_pass: false,
            next_delete_horizon_ms: i64::MAX,
        }
    }

    pub fn fail(&mut self, folder: &Folder, error: &LogError) {
        if !matches!(self.phase, Phase::Failed | Phase::Closed) {
            tracing::error!("{} is offline until the next start: {error}", folder.path.display());
            self.phase = Phase::Failed;
        }
    }

    pub fn raise_high_watermark(&mut self, offset: Offset) -> bool {
        let raised = offset > self.high_watermark;
        if raised {
            assert!(offset <= self.end, "the high watermark cannot pass the end of the log");
            self.high_watermark = offset;
            self.producers.on_high_watermark(offset);
        }
        raised
    }

    pub fn active(&self) -> &Segment {
        self.segments.last().expect("a log has an active segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has an active segment")
    }

    pub fn end_point(&self) -> Point {
        Point { offset: self.end, segment: self.active().base, position: self.active().size }
    }

    /// The index of the segment in which `offset` would lie.
    pub fn segment_at(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    /// The first offset after a segment.
    pub fn end_of_segment(&self, index: usize) -> Offset {
        self.segments.get(index + 1).map_or(self.end, |next| next.base)
    }

    pub fn age_of_segment(&self, index: usize) -> Age {
        self.segments[index].age(self.end_of_segment(index))
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    pub fn bounds(&self) -> Bounds {
        let unstable = self.producers.first_unstable_offset().unwrap_or(self.high_watermark);
        Bounds {
            start: self.start,
            last_stable: unstable.max(self.start).min(self.high_watermark),
            high_watermark: self.high_watermark,
            synced: self.synced.offset,
            end: self.end,
        }
    }

    /// Takes account of a batch that the active segment now ends with, live or in recovery.
    pub fn absorb(&mut self, header: &Header, marker: Option<Marker>) {
        self.epochs.begin(header.leader_epoch, header.base_offset);
        self.end = header.next_offset();
        if header.producer.is_some() {
            let aborted = self.producers.apply(header, marker);
            self.active_mut().aborted.extend(aborted);
            self.count_producers();
        }
    }

    pub fn count_producers(&mut self) {
        self.producer_limit.hold(self.producers.count());
    }
}
