//! Everything that a log keeps in memory, behind its `state` lock.
//!
//! The fields are private, and are grouped by the invariants that tie them together:
//!
//! - [`LogStatus`]: whether the log is in service, and which leader epoch and role may write to it.
//! - [`OffsetTracker`]: the log start offset, high watermark, log end offset and synced offset.
//! - [`LogSegments`]: the segments, and how much of them has been handed to the disk.
//! - [`CompactionProgress`]: how far the log is compacted, and how far tombstones have been purged.
//!
//! A change that concerns one group is a method of that group. A change that must keep several groups, the
//! leader epoch cache and the producer state in step is a method of [`LogState`].

mod compaction;
mod loading;
mod offsets;
mod segments;
mod status;

use std::ops::Range;
use std::sync::Arc;

pub use offsets::LogOffsets;
pub(super) use offsets::LogPosition;
pub(super) use status::{DirectoryState, LogWriter};

use self::compaction::CompactionProgress;
use self::offsets::OffsetTracker;
use self::segments::LogSegments;
use self::status::LogStatus;
use super::leader_epochs::LeaderEpochCache;
use super::partition_dir::PartitionDir;
use super::producer_state::{AppendOrigin, BatchMetadata, ProducerError, ProducerStateManager};
use super::segment::{Segment, SegmentAge};
use super::tiering::LogHistory;
use crate::config::TopicConfig;
use crate::platform::Limit;
use crate::records::{BatchHeader, EndTxnMarker};
use crate::types::{LeaderEpoch, Offset};

/// The in-memory state of one partition's log.
#[derive(Debug)]
pub(super) struct LogState {
    config: Arc<TopicConfig>,
    status: LogStatus,
    directory: DirectoryState,
    offsets: OffsetTracker,
    segments: LogSegments,
    compaction: CompactionProgress,
    epochs: LeaderEpochCache,
    producers: ProducerStateManager,
    /// This log's share of the broker-wide `max.producer.ids`.
    producer_limit: Limit,
    /// The offsets that the metadata shows in tiered storage, which may be none. `None` unless the log is tiered.
    tiered: Option<Range<Offset>>,
}

impl LogState {
    /// The state of an empty log that has no files yet, and whose first record will get `start_offset`.
    pub fn blank(dir: &PartitionDir, config: Arc<TopicConfig>, start_offset: Offset) -> Self {
        Self {
            config,
            status: LogStatus::blank(LogWriter::Nobody),
            directory: DirectoryState::Complete,
            offsets: OffsetTracker::empty_at(start_offset),
            segments: LogSegments::new(Segment::new(dir, start_offset)),
            compaction: CompactionProgress::new(),
            epochs: LeaderEpochCache::default(),
            producers: ProducerStateManager::default(),
            producer_limit: dir.store.producer_limit.clone(),
            tiered: None,
        }
    }

    pub fn config(&self) -> &Arc<TopicConfig> {
        &self.config
    }

    pub fn reconfigure(&mut self, config: Arc<TopicConfig>) {
        self.config = config;
    }

    pub fn status(&self) -> &LogStatus {
        &self.status
    }

    pub fn status_mut(&mut self) -> &mut LogStatus {
        &mut self.status
    }

    pub fn directory(&self) -> DirectoryState {
        self.directory
    }

    pub fn set_directory(&mut self, directory: DirectoryState) {
        self.directory = directory;
    }

    /// Notes that the log's own files have been synced up to `end`, with its directory and its topic id
    /// if the flags say so.
    pub fn finish_sync(&mut self, end: LogPosition, with_directory: bool, with_topic_id: bool) {
        self.offsets.mark_synced_in_place(end);
        if with_directory {
            self.segments.mark_directory_synced(end.segment_base_offset);
        }
        if with_topic_id && self.directory == DirectoryState::YoungUnsynced {
            self.directory = DirectoryState::YoungSynced;
        }
    }

    pub fn offsets(&self) -> &OffsetTracker {
        &self.offsets
    }

    pub fn offsets_mut(&mut self) -> &mut OffsetTracker {
        &mut self.offsets
    }

    pub fn segments(&self) -> &LogSegments {
        &self.segments
    }

    pub fn segments_mut(&mut self) -> &mut LogSegments {
        &mut self.segments
    }

    pub fn compaction(&self) -> &CompactionProgress {
        &self.compaction
    }

    pub fn compaction_mut(&mut self) -> &mut CompactionProgress {
        &mut self.compaction
    }

    pub fn epochs(&self) -> &LeaderEpochCache {
        &self.epochs
    }

    pub fn producers(&self) -> &ProducerStateManager {
        &self.producers
    }

    pub fn log_start_offset(&self) -> Offset {
        self.offsets.log_start_offset()
    }

    pub fn high_watermark(&self) -> Offset {
        self.offsets.high_watermark()
    }

    pub fn log_end_offset(&self) -> Offset {
        self.offsets.log_end_offset()
    }

    /// The active segment, which is the one that takes appends.
    pub fn active_segment(&self) -> &Segment {
        self.segments.active()
    }

    /// All of the log's offsets, including the last stable offset, which the open transactions decide.
    pub fn log_offsets(&self) -> LogOffsets {
        self.offsets.snapshot(self.producers.first_unstable_offset(), self.start_of_both_tiers())
    }

    pub fn tiered(&self) -> Option<&Range<Offset>> {
        self.tiered.as_ref()
    }

    pub fn set_tiered(&mut self, tiered: Option<Range<Offset>>) {
        self.tiered = tiered;
        self.forget_old_epochs();
    }

    /// Drops the leader epochs below the log start offset. A tiered log goes by the metadata alone, because a
    /// follower can hear of its leader's local log start offset before it hears of the upload behind that.
    fn forget_old_epochs(&mut self) {
        let start = self.tiered.as_ref().map_or(self.log_start_offset(), |tiered| tiered.start);
        self.epochs.truncate_from_start(start.min(self.high_watermark()));
    }

    /// The log start offset that clients see.
    pub fn start_of_both_tiers(&self) -> Offset {
        match &self.tiered {
            None => self.log_start_offset(),
            Some(tiered) if tiered.is_empty() => {
                tiered.start.min(self.high_watermark()).max(self.log_start_offset())
            }
            Some(tiered) => tiered.start.min(self.high_watermark()),
        }
    }

    /// The log end offset, with the place in the active segment at which the next batch will be written.
    pub fn end_position(&self) -> LogPosition {
        LogPosition {
            offset: self.log_end_offset(),
            segment_base_offset: self.active_segment().base_offset,
            position: self.active_segment().size,
        }
    }

    /// The first offset after the segment at `index`: the next segment's base offset, or the log end offset.
    pub fn segment_end_offset(&self, index: usize) -> Offset {
        self.segments.get(index + 1).map_or(self.log_end_offset(), |next| next.base_offset)
    }

    pub fn segment_age(&self, index: usize) -> SegmentAge {
        self.segments[index].age(self.segment_end_offset(index))
    }

    /// Accepts only the leader's appends in `epoch` from here on. Returns the log end offset, at which the
    /// epoch starts.
    pub fn become_leader(&mut self, epoch: LeaderEpoch) -> Offset {
        let log_end_offset = self.log_end_offset();
        self.epochs.assign(epoch, log_end_offset);
        // After an unclean election, this log may end before the purge offset that its old leader reported.
        self.compaction.cap_purges_at(log_end_offset);
        self.status.set_writer(LogWriter::Leader(epoch));
        log_end_offset
    }

    /// Accepts only a follower's changes in `epoch` from here on. A leader epoch in which this replica led
    /// and wrote nothing is forgotten, because the new leader may have other records at that offset.
    pub fn become_follower(&mut self, epoch: LeaderEpoch) {
        self.epochs.truncate_from_end(self.offsets.log_end_offset());
        self.status.set_writer(LogWriter::Follower(epoch));
    }

    /// Accepts no append or truncation until the log is given a role again.
    pub fn resign(&mut self) {
        self.status.set_writer(LogWriter::Nobody);
    }

    /// Takes the log out of service for good, and gives back its share of `max.producer.ids`.
    pub fn close(&mut self) {
        self.status.close();
        self.producer_limit.set_held(0);
    }

    /// Raises the high watermark to `offset`, which must not exceed the log end offset. Returns whether the
    /// high watermark moved.
    pub fn raise_high_watermark(&mut self, offset: Offset) -> bool {
        let has_risen = self.offsets.raise_high_watermark(offset);
        if has_risen {
            self.producers.on_high_watermark(offset);
        }
        has_risen
    }

    /// Raises the log start offset to `offset`, which must not exceed the high watermark.
    pub fn raise_log_start_offset(&mut self, offset: Offset) {
        self.offsets.raise_log_start_offset(offset);
        self.forget_old_epochs();
    }

    /// Decides whether a batch that has a producer id may be appended. If the batch is a retry, returns the
    /// original, and the batch must not be written again.
    pub fn check_producer(
        &mut self,
        header: &BatchHeader,
        marker: Option<EndTxnMarker>,
        origin: AppendOrigin,
        now_ms: i64,
    ) -> Result<Option<BatchMetadata>, ProducerError> {
        let is_new = matches!(origin, AppendOrigin::Client(_)) && !self.producers.knows(header.producer.id);
        if is_new && !self.producer_limit.admits_one("a new producer") {
            return Err(ProducerError::TooManyProducers);
        }
        let checked = self.producers.check(header, marker, origin, now_ms);
        self.update_producer_limit();
        checked
    }

    /// Forgets producers that last wrote at or before `cutoff_ms` and have no open transaction.
    pub fn expire_producers(&mut self, cutoff_ms: i64) {
        self.producers.expire(cutoff_ms);
        self.update_producer_limit();
    }

    /// Advances the log over a batch that [`LogSegments::write_to_active`] has just written. If the batch is
    /// the segment's first, `segment.ms` is counted from `timestamp_ms`.
    pub fn finish_append(&mut self, header: &BatchHeader, marker: Option<EndTxnMarker>, timestamp_ms: i64) {
        debug_assert!(self.status.accepts_appends(), "an append overlaps a roll or a truncation");
        debug_assert!(
            match self.status.writer() {
                LogWriter::Leader(epoch) => header.leader_epoch == epoch,
                LogWriter::Follower(epoch) => header.leader_epoch <= epoch,
                LogWriter::Nobody => false,
            },
            "{:?} may not append a batch of leader epoch {}",
            self.status.writer(),
            header.leader_epoch
        );
        debug_assert!(
            header.last_offset() - self.active_segment().base_offset <= i64::from(i32::MAX),
            "the segment should have rolled: its indexes cannot hold offset {}",
            header.last_offset()
        );
        self.offsets.advance_over(header);
        self.track_epoch_and_producer(header, marker);
        self.segments.start_roll_timer(timestamp_ms);
    }

    /// Moves a follower's log end offset over a gap that compaction left in the leader's log, up to the
    /// batch with the header `next`.
    pub fn skip_gap_before(&mut self, next: &BatchHeader) {
        debug_assert!(self.status.is_follower(), "only a follower may skip offsets");
        // The batch's leader epoch may have started anywhere in the gap, so take the start of the gap. A
        // start that is too early only makes a follower fetch some records again. One that is too late would
        // let a follower keep records that were never committed.
        self.epochs.assign(next.leader_epoch, self.offsets.log_end_offset());
        self.offsets.skip_gap_to(next.base_offset);
    }

    /// Makes `segment`, whose files exist, the active segment, and lets appends go on.
    pub fn finish_roll(&mut self, segment: Segment) {
        debug_assert!(!self.status.accepts_appends(), "appends must wait while a segment is created");
        debug_assert_eq!(
            segment.base_offset,
            self.log_end_offset(),
            "a new segment must start at the log end offset, so that it overlaps no other"
        );
        if self.status.is_blank() {
            // The only segment of a blank log is a placeholder without files.
            self.segments.clear();
        } else {
            self.segments.index_max_timestamp();
        }
        self.segments.push_rolled(segment);
        self.status.open();
    }

    /// Truncates the log in memory so that it ends at `end_offset`. `kept` is what remains of the segment
    /// that becomes active, and must be synced. `producers` is the producer state at `end_offset`.
    ///
    /// Returns the later segments, whose files the caller must remove.
    pub fn truncate_to(
        &mut self,
        end_offset: Offset,
        kept: Segment,
        producers: ProducerStateManager,
    ) -> Vec<Segment> {
        debug_assert!(self.status.is_follower(), "only a follower may truncate and lower its high watermark");
        debug_assert!(!self.status.accepts_appends(), "appends must wait while the log is truncated");
        self.offsets.truncate_to(LogPosition {
            offset: end_offset,
            segment_base_offset: kept.base_offset,
            position: kept.size,
        });
        self.compaction.truncate_to(end_offset);
        self.epochs.truncate_from_end(end_offset);
        self.producers = producers;
        self.producers.on_high_watermark(self.offsets.high_watermark());
        self.update_producer_limit();
        self.segments.truncate_to(kept)
    }

    /// Makes the segments use their copies in `dir`, which must be complete and synced.
    pub fn move_to(&mut self, dir: &PartitionDir) {
        self.segments.move_to(dir);
        self.offsets.note_move();
    }

    /// Makes this the state of a blank log that starts at `start_offset`, after `history`, and has the same writer.
    /// Returns the old state, whose files the caller must remove.
    pub fn reset_to(&mut self, dir: &PartitionDir, start_offset: Offset, history: LogHistory) -> Self {
        debug_assert!(self.status.is_follower(), "only a follower may discard its log");
        let blank = Self {
            status: LogStatus::blank(self.status.writer()),
            offsets: self.offsets.after_reset_to(start_offset),
            tiered: self.tiered.clone(),
            epochs: history.epochs,
            producers: history.producers,
            ..Self::blank(dir, self.config.clone(), start_offset)
        };
        let old = std::mem::replace(self, blank);
        self.update_producer_limit();
        old
    }

    /// Updates the leader epoch cache, the producer state and the transaction index for the batch that the
    /// active segment ends with. Appends, recovery and import all take this path.
    fn track_epoch_and_producer(&mut self, header: &BatchHeader, marker: Option<EndTxnMarker>) {
        self.epochs.assign(header.leader_epoch, header.base_offset);
        if header.producer.is_some() {
            let aborted = self.producers.apply(header, marker);
            self.segments.active_mut().aborted_txns.extend(aborted);
            self.update_producer_limit();
        }
    }

    fn update_producer_limit(&mut self) {
        self.producer_limit.set_held(self.producers.count());
    }
}
