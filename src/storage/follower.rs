//! A follower's log: appending the leader's batches as they are, and truncating where it has diverged from
//! the leader's.
//!
//! A leader has every committed record, unless it was elected uncleanly or its disk was restored from a copy.
//! So a truncation below the high watermark is logged as an error, and the removed bytes are kept in a
//! directory beside the partition's, whose name ends in `-truncated`.

use std::path::Path;

use super::checkpoint::{Checkpoint, StoredCheckpoint};
use super::log::Log;
use super::partition_dir::{LOG, PartitionDir, SNAPSHOT, TRUNCATED};
use super::producer_state::ProducerStateManager;
use super::scanner::{BULK_READ_BYTES, BatchScanner, HEADER_READ_BYTES};
use super::segment::Segment;
use super::state::LogWriter;
use super::tiering::LogHistory;
use super::{LogError, LogResult, producer_snapshot};
use crate::platform::{Wait, WithPath};
use crate::records::{BatchHeader, RecordBatch};
use crate::types::{LeaderEpoch, Offset};

/// The read size for rebuilding producer state, which reads every batch header in a long range.
const REPLAY_BYTES: usize = 32 << 10;

impl Log {
    /// Makes this a follower's log, which accepts only a follower's appends and truncations in the leader
    /// epoch `epoch`.
    pub fn become_follower(&self, epoch: LeaderEpoch) {
        self.state.lock().become_follower(epoch);
    }

    /// The leader epoch of the last batch, or `NONE` if it is unknown, and the log end offset. A follower
    /// sends the two in its Fetch request, so that the leader can detect divergence.
    pub fn last_epoch_and_end_offset(&self) -> LogResult<(LeaderEpoch, Offset)> {
        let state = self.lock()?;
        let log_end_offset = state.log_end_offset();
        let last_epoch = state.epochs().epoch_at(log_end_offset + -1).unwrap_or(LeaderEpoch::NONE);
        Ok((last_epoch, log_end_offset))
    }

    /// The log start offset that would survive a crash. A follower sends this one in its Fetch request, because the
    /// leader acknowledges DeleteRecords once every replica in the ISR has sent the new offset.
    pub fn durable_log_start_offset(&self) -> LogResult<Offset> {
        Ok(self.lock()?.offsets().durable_log_start_offset())
    }

    /// Raises the high watermark to the leader's, which is `offset`, or to the log end offset if that is
    /// lower. Returns this log's high watermark.
    pub fn follow_high_watermark(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<Offset> {
        let mut state = self.lock_as(LogWriter::Follower(epoch))?;
        let log_end_offset = state.log_end_offset();
        state.raise_high_watermark(offset.min(log_end_offset));
        Ok(state.high_watermark())
    }

    /// Appends a batch from the leader, keeping its offsets and leader epoch. The caller must have checked
    /// its CRC. Fails with `OutOfRange` if the batch starts below the log end offset, or if its leader epoch
    /// is below the last batch's or above `epoch`.
    ///
    /// Returns whether the caller should schedule a call of [`Log::write_back`]. Afterwards, even after an
    /// error, the caller must ask [`Log::has_uncheckpointed_gap`].
    pub fn append_as_follower(
        &self,
        epoch: LeaderEpoch,
        batch: &RecordBatch,
        now_ms: i64,
        wait: Wait,
    ) -> LogResult<bool> {
        let header = &batch.header;
        let marker = batch.marker();
        loop {
            let mut state = self.lock_as(LogWriter::Follower(epoch))?;
            // Check the offset and the leader epoch, which the CRC does not cover. The leader's `sendfile`
            // can also race a truncation of its own log, and then sends intact batches that do not belong
            // here.
            let valid_epochs =
                state.epochs().epoch_at(state.log_end_offset() + -1).unwrap_or(LeaderEpoch(0))..=epoch;
            if header.base_offset < state.log_end_offset()
                || header.last_offset_delta < 0
                || !valid_epochs.contains(&header.leader_epoch)
            {
                return Err(LogError::OutOfRange);
            }
            if header.base_offset > state.log_end_offset() {
                if wait == Wait::Never {
                    return Err(LogError::WouldBlock);
                }
                if state.status().accepts_appends() {
                    state.skip_gap_before(header);
                }
            }
            match self.write_batch(&mut state, batch, marker, now_ms) {
                Err(LogError::WouldBlock) if wait == Wait::Allowed => {
                    drop(state);
                    self.make_writable(header, now_ms)?;
                }
                written => return written,
            }
        }
    }

    /// Whether the log has skipped a gap that compaction left in the leader's offsets, and must now be
    /// checkpointed. Recovery takes a gap past the recovery point for a torn write, so until the checkpoint
    /// even a crash of the process would lose the batches after the gap.
    pub fn has_uncheckpointed_gap(&self) -> bool {
        self.state.lock().offsets().has_uncheckpointed_gap()
    }

    /// Durably empties the log, and makes `offset` its log start offset and log end offset. If committed
    /// records at or after `offset` are lost by that, the old directory is kept under another name. A crash
    /// leaves either the old log or an empty one.
    pub fn truncate_fully_and_start_at(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<()> {
        self.restart_after(epoch, offset, LogHistory::default())
    }

    /// Like [`Self::truncate_fully_and_start_at`], for a log whose records below `offset` are in tiered storage.
    pub fn restart_after(&self, epoch: LeaderEpoch, offset: Offset, history: LogHistory) -> LogResult<()> {
        let offsets = self.offsets()?;
        let keep_old = offsets.high_watermark > offset.max(offsets.local_log_start_offset);
        self.replace_with_empty(epoch, offset, history, keep_old)
    }

    /// Like [`Self::truncate_fully_and_start_at`], but never keeps the old directory. Use it when the leader
    /// is known to have every record that is still needed.
    pub fn discard_and_start_at(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<()> {
        self.replace_with_empty(epoch, offset, LogHistory::default(), false)
    }

    fn replace_with_empty(
        &self,
        epoch: LeaderEpoch,
        offset: Offset,
        history: LogHistory,
        keep_old: bool,
    ) -> LogResult<()> {
        if keep_old {
            // The records that are kept must not depend on the journal, which is about to forget them.
            self.sync()?;
        }
        {
            let _cleaning = self.cleaning.lock();
            let _rolling = self.rolling.lock();
            let mut saved = self.stored_checkpoint.lock();
            let _syncing = self.syncing.lock();
            let mut state = self.lock_as(LogWriter::Follower(epoch))?;
            let old = state.reset_to(&self.dir, offset, history);
            drop(state);
            old.segments().iter().for_each(Segment::retire);
            *saved = StoredCheckpoint::default();
            let freed = match keep_old {
                true => self
                    .dir
                    .rename_with_suffix(TRUNCATED)
                    .map(|kept| self.report_committed_loss(offset, old.high_watermark(), &kept)),
                false => self.dir.delete(),
            };
            self.fail_on_error(freed.and_then(|()| Ok(self.dir.disk().create_dir(&self.dir.path)?)))?;
        }
        // The log is blank, so this creates its first segment, which makes the new start offset durable.
        self.roll_if(|_| false)
    }

    /// Durably removes every batch that holds `offset` or a later one. If `offset` lies inside a batch, the
    /// log then ends at that batch's base offset.
    ///
    /// The checkpoint at the new log end offset is written before any file is shortened. After a crash in
    /// between, recovery takes back the old batches as far as they are intact. The leader then reports the
    /// divergence again, and the truncation is repeated.
    pub fn truncate_to(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<()> {
        let offsets = self.lock_as(LogWriter::Follower(epoch))?.log_offsets();
        if offset >= offsets.log_end_offset {
            return Ok(());
        }
        // Compaction stays below the high watermark, so wait for a pass only if the truncation goes below it,
        // as after an unclean election.
        let cleaning = (offset < offsets.high_watermark).then(|| self.cleaning.lock());
        let rolling = self.rolling.lock();
        let mut saved = self.stored_checkpoint.lock();
        // Look at the log start offset only now. Until this lock is held, retention can raise it past `offset`.
        if offset <= self.offsets()?.local_log_start_offset {
            drop((saved, rolling, cleaning));
            return self.truncate_fully_and_start_at(epoch, offset);
        }
        self.lock_as(LogWriter::Follower(epoch))?.status_mut().pause_appends();
        let result = self
            .write_checkpoint(&mut saved, None)
            .and_then(|()| self.truncate_checkpointed(&mut saved, epoch, offset));
        let mut state = self.state.lock();
        match &result {
            Ok(()) | Err(LogError::Fenced) => state.status_mut().resume_appends(),
            Err(error) => state.status_mut().fail(&self.dir, error),
        }
        result
    }

    /// Carries out a truncation. The caller must have paused appends, and synced and checkpointed the whole
    /// log.
    fn truncate_checkpointed(
        &self,
        saved: &mut StoredCheckpoint,
        epoch: LeaderEpoch,
        offset: Offset,
    ) -> LogResult<()> {
        let (kept, end) = self.plan_truncation(offset)?;
        if end < self.offsets()?.high_watermark {
            self.back_up_truncated_batches(&kept, end)?;
        }
        let producers = self.rebuild_producer_state(saved.checkpoint().committed_snapshot_offset, end)?;
        let snapshot = producer_snapshot::encode(&producers);

        self.dir.store.forget_in_journal(self.dir.name())?;
        let _syncing = self.syncing.lock();
        self.dir.remove_synced_offset()?;
        let mut state = self.lock_as(LogWriter::Follower(epoch))?;
        let kept_files = kept.files().map(Clone::clone);
        let sizes = kept.stored_sizes();
        let index = state.segments().index_of(kept.base_offset);
        let had_aborted = !state.segments()[index].aborted_txns.is_empty();
        let removed = state.truncate_to(end, kept, producers);
        let old = saved.checkpoint();
        let checkpoint = Checkpoint::succeeding(&state, old);
        drop(state);

        if end != old.committed_snapshot_offset {
            self.dir.disk().write(&self.dir.file_path(end, SNAPSHOT), &snapshot)?;
            self.dir.sync()?;
        }
        checkpoint.write(&self.dir)?;
        checkpoint.remove_snapshots_of(old, &self.dir)?;
        self.state.lock().offsets_mut().mark_checkpointed(end, checkpoint.log_start_offset);
        saved.replace_checkpoint(checkpoint);
        for segment in removed.iter().rev() {
            segment.retire();
            self.dir.remove_segment(segment.base_offset)?;
        }
        self.dir.sync()?;
        // The fourth file is the `.txnindex`, which exists only if the segment had aborted transactions.
        for (file, size) in kept_files.iter().zip(sizes).take(3 + usize::from(had_aborted)) {
            file.truncate(size).and_then(|()| file.sync())?;
        }
        Ok(())
    }

    /// Copies the batches that a truncation to `end` will remove into a new directory, and syncs them. `kept`
    /// is the part of the last remaining segment that stays.
    fn back_up_truncated_batches(&self, kept: &Segment, end: Offset) -> LogResult<()> {
        let state = self.lock()?;
        let segments = state.segments().starting_at(kept.base_offset);
        let files: Vec<_> = segments
            .iter()
            .map(|segment| (segment.base_offset, segment.log_file.clone(), segment.size))
            .collect();
        let high_watermark = state.high_watermark();
        drop(state);
        let backup_dir = PartitionDir::new(&self.dir.store, self.dir.unique_sibling_path(TRUNCATED));
        backup_dir.disk().create_dir(&backup_dir.path)?;
        let mut buffer = vec![0; BULK_READ_BYTES];
        for (base, file, size) in files {
            let path = backup_dir.file_path(base.max(end), LOG);
            let from = if base == kept.base_offset { kept.size } else { 0 };
            let copy = backup_dir.disk().create(&path)?;
            for position in (from..size).step_by(BULK_READ_BYTES) {
                let piece = &mut buffer[..BULK_READ_BYTES.min((size - position) as usize)];
                file.read_at(piece, position, Wait::Allowed)?;
                copy.write_at(piece, &[], position - from).at(&path)?;
            }
            copy.sync().at(&path)?;
        }
        backup_dir.sync().and_then(|()| backup_dir.sync_parent())?;
        self.report_committed_loss(end, high_watermark, &backup_dir.path);
        Ok(())
    }

    fn report_committed_loss(&self, from: Offset, committed: Offset, kept: &Path) {
        tracing::error!(
            "{} had committed the records from offset {from} up to {committed}, and its leader does not have \
             them all. That leader was elected uncleanly, or runs on an old copy of its disk, or compaction \
             has removed them there. The records are cut from the log, and kept in {} until you delete it",
            self.dir.path.display(),
            kept.display()
        );
    }

    /// Works out what a truncation to `offset` leaves of the segment that holds it, and the new log end
    /// offset. Changes neither the log nor any file.
    fn plan_truncation(&self, offset: Offset) -> LogResult<(Segment, Offset)> {
        let state = self.lock()?;
        let seek = state.plan_lookup(offset);
        let mut kept = state.segments()[state.segments().index_of(offset)].clone();
        drop(state);
        let (scanner, first_removed) = seek.finish(HEADER_READ_BYTES, Wait::Allowed)?;
        let end = first_removed.map_or(offset, |header| header.base_offset.min(offset));
        let size = scanner.position();
        let relative_end = end - kept.base_offset;

        kept.offset_index.keep_while(|entry| u64::from(entry.position) < size)?;
        kept.time_index.keep_while(|entry| i64::from(entry.offset) < relative_end)?;
        kept.aborted_txns.retain(|aborted| aborted.marker_offset < end);
        kept.size = size;
        kept.stored_txn_count = kept.aborted_txns.len();
        // Find the largest timestamp that remains. The time index has it up to the last indexed batch, and
        // the batches from there on must be read.
        kept.max_timestamp = kept.time_index.last().unwrap_or(Segment::NO_MAX_TIMESTAMP);
        let indexed = kept.offset_index.last().map_or(0, |entry| entry.position.into());
        let mut scanner = BatchScanner::new(&kept.log_file, indexed..size, HEADER_READ_BYTES, Wait::Allowed)?;
        while let Some(header) = scanner.peek()? {
            kept.update_max_timestamp(&header);
            scanner.skip(&header);
        }
        Ok((kept, end))
    }

    /// Rebuilds the producer state as it was at the offset `end`. The replay starts from the producer
    /// snapshot at `floor` if that is usable and every batch after it is still in the log, and otherwise from
    /// the first segment.
    fn rebuild_producer_state(&self, floor: Offset, end: Offset) -> LogResult<ProducerStateManager> {
        let state = self.lock()?;
        let first = state.segments().first_base_offset();
        let cleaned_to = state.compaction().first_dirty_offset();
        drop(state);
        let stored = self.dir.disk().read(&self.dir.file_path(floor, SNAPSHOT))?;
        let stored = stored.filter(|_| (first.max(cleaned_to)..=end).contains(&floor));
        let (mut producers, mut offset) =
            match stored.and_then(|bytes| producer_snapshot::decode(&bytes).ok()) {
                Some(producers) => (producers, floor),
                None => (ProducerStateManager::default(), first),
            };
        while offset < end {
            let seek = self.lock()?.plan_lookup(offset);
            offset = seek.segment_end_offset;
            let (mut scanner, _) = seek.finish(REPLAY_BYTES, Wait::Allowed)?;
            while let Some(header) = scanner.peek()?.filter(|header| header.base_offset < end) {
                replay_producer_batch(&mut producers, &mut scanner, &header)?;
            }
        }
        Ok(producers)
    }
}

/// Applies the scanner's next batch to the producer state, and moves past it. Only a control batch's body is
/// read.
fn replay_producer_batch(
    producers: &mut ProducerStateManager,
    scanner: &mut BatchScanner,
    header: &BatchHeader,
) -> LogResult<()> {
    if header.is_control() {
        producers.apply(header, scanner.read(header)?.ok_or_else(|| scanner.damaged())?.marker());
    } else if header.producer.is_some() {
        producers.apply(header, None);
    }
    scanner.skip(header);
    Ok(())
}
