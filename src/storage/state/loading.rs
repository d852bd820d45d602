//! How recovery and import build a log's state from files, before any other thread can see the log.
//!
//! They start from a blank state, add segments and batches, and end with `finish_recovery` or
//! `finish_import`. Until then the segment list may be empty and the offsets need not be in order.

use super::LogState;
use super::compaction::CompactionProgress;
use crate::records::{BatchHeader, EndTxnMarker};
use crate::storage::LogResult;
use crate::storage::checkpoint::Checkpoint;
use crate::storage::leader_epochs::LeaderEpochCache;
use crate::storage::producer_state::ProducerStateManager;
use crate::storage::segment::Segment;
use crate::types::Offset;

impl LogState {
    /// Forgets all segments, so that the caller can load them from the first one on.
    pub fn unload_segments(&mut self) {
        debug_assert!(self.status.is_blank(), "only a log that is being loaded may forget its segments");
        self.segments.clear();
    }

    /// Adds `segment` as the active segment. The log end offset stays as it is.
    pub fn load_segment(&mut self, segment: Segment) {
        self.segments.push_loaded(segment);
    }

    /// Completes the indexes of the last loaded segment, if there is one, and writes them without an fsync.
    pub fn store_loaded_indexes(&mut self) -> LogResult<()> {
        if self.segments.is_empty() {
            return Ok(());
        }
        self.segments.index_max_timestamp();
        self.segments.active_mut().store_indexes()
    }

    pub fn load_log_end_offset(&mut self, offset: Offset) {
        debug_assert!(self.status.is_blank(), "only a log that is being loaded may set its log end offset");
        self.offsets.load_log_end_offset(offset);
    }

    /// Replaces the producer state with that from a snapshot.
    pub fn load_producers(&mut self, producers: ProducerStateManager) {
        self.producers = producers;
    }

    /// Replaces the leader epoch cache with that from a `leader-epoch-checkpoint` file.
    pub fn load_epochs(&mut self, epochs: LeaderEpochCache) {
        self.epochs = epochs;
    }

    /// Indexes the next batch of the active segment's file, and advances the log over it.
    pub fn load_batch(&mut self, header: &BatchHeader, marker: Option<EndTxnMarker>) {
        self.segments.active_mut().index_batch(header, self.config.index_interval_bytes);
        self.load_log_end_offset(header.next_offset());
        self.track_epoch_and_producer(header, marker);
    }

    /// Like [`Self::load_batch`], for an import. An import serves no fetch and so needs no last stable
    /// offset. It forgets each transaction at its marker, so that memory does not grow with the log.
    pub fn import_batch(&mut self, header: &BatchHeader, marker: Option<EndTxnMarker>) {
        self.load_batch(header, marker);
        self.producers.on_high_watermark(header.next_offset());
    }

    /// Takes the remaining offsets from `checkpoint`, and opens the log. `active_since_ms` is the time from
    /// which `segment.ms` is counted, or `None` if the active segment is empty.
    pub fn finish_recovery(&mut self, checkpoint: &Checkpoint, active_since_ms: Option<i64>) {
        let log_start_offset = checkpoint.log_start_offset.max(self.segments.first_base_offset());
        self.offsets.load_recovery_point(checkpoint.recovery_point);
        self.segments.resume_active(active_since_ms);
        self.compaction = CompactionProgress::loaded(
            checkpoint.first_dirty_offset,
            checkpoint.next_delete_horizon_ms,
            checkpoint.purged_to,
        );
        self.update_producer_limit();
        self.open_loaded(log_start_offset, checkpoint.high_watermark.max(log_start_offset));
    }

    /// Takes the offsets from Kafka's checkpoint files, limited to what was copied, and opens the log.
    pub fn finish_import(&mut self, log_start_offset: Offset, high_watermark: Offset, cleaned_to: Offset) {
        let log_end_offset = self.log_end_offset();
        let log_start_offset = log_start_offset.clamp(self.segments.first_base_offset(), log_end_offset);
        let cleaned_to = cleaned_to.min(log_end_offset);
        // Kafka does not record how far it has purged tombstones, so assume that it purged all that it
        // cleaned.
        self.compaction = CompactionProgress::loaded(cleaned_to, i64::MAX, cleaned_to);
        self.epochs.truncate_from_end(log_end_offset);
        self.open_loaded(log_start_offset, high_watermark.clamp(log_start_offset, log_end_offset));
    }

    fn open_loaded(&mut self, log_start_offset: Offset, high_watermark: Offset) {
        self.offsets.load_log_start_offset(log_start_offset);
        self.raise_high_watermark(high_watermark);
        self.offsets.debug_assert_ordered();
        if !self.config.is_tiered {
            self.epochs.truncate_from_start(log_start_offset);
        }
        // Neither an import nor a process that was killed has necessarily synced its segments' file names.
        self.segments.mark_directory_dirty();
        self.status.open();
    }
}
