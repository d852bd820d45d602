//! The log cleaner, which compacts a log so that only each key's latest record remains.
//!
//! A pass first builds an offset map from the dirty range, as far as its memory allows. It then rewrites the
//! log up to there, one group of segments at a time and oldest first, so a tombstone is never removed before
//! the values that it deletes. Each group's output is synced, a checkpoint commits the swap, and only then
//! are files renamed. A pass touches only synced records below the last stable offset, and never the active
//! segment.

mod filter;

use std::ops::Range;
use std::sync::Arc;

use self::filter::CleanerFilter;
use super::files::LazyFile;
use super::log::Log;
use super::offset_map::OffsetMap;
use super::partition_dir::SEGMENT_FILES;
use super::scanner::{BULK_READ_BYTES, BatchScanner, HEADER_READ_BYTES};
use super::segment::Segment;
use super::state::LogState;
use super::{AbortedTxn, LogError, LogResult};
use crate::platform::Wait;
use crate::types::Offset;

/// The outcome of one pass of compaction.
#[derive(Debug, Clone, Copy)]
pub struct CleanerPass {
    /// The new first dirty offset.
    pub cleaned_to: Offset,
    /// Whether the offset map filled up before the end of the dirty range. If so, another pass is due.
    pub filled_offset_map: bool,
}

/// Adjacent segments that a pass rewrites into one.
struct SegmentGroup {
    offsets: Range<Offset>,
    /// Each segment's `.log` file and its size.
    files: Vec<(Arc<LazyFile>, u64)>,
    aborted: Vec<AbortedTxn>,
}

impl Log {
    /// Runs one pass of compaction if the topic's settings call for it, with at most `memory_bytes` for the
    /// offset map. Returns `None` if no pass was due. Fails with `Replaced` if retention removes segments in
    /// the meantime.
    pub fn compact(&self, now_ms: i64, memory_bytes: usize) -> LogResult<Option<CleanerPass>> {
        let _cleaning = self.cleaning.lock();
        let Some(dirty) = self.dirty_range_if_due(now_ms)? else { return Ok(None) };
        self.checkpoint()?;
        self.run_pass(dirty, now_ms, memory_bytes).map(Some)
    }

    /// The dirty range, if a pass is due. Rolls the active segment first if it has exceeded
    /// `max.compaction.lag.ms`.
    fn dirty_range_if_due(&self, now_ms: i64) -> LogResult<Option<Range<Offset>>> {
        let config = self.config();
        if !config.cleanup_policy.compact {
            return Ok(None);
        }
        let overdue = |timestamp: i64| {
            timestamp >= 0 && now_ms.saturating_sub(timestamp) > config.max_compaction_lag_ms
        };
        if self.lock()?.segments().active_since_ms().is_some_and(overdue) {
            self.roll_if(|state| state.segments().active_since_ms().is_some_and(overdue))?;
        }

        let limit = self.first_uncleanable_offset(now_ms, config.min_compaction_lag_ms)?;
        let state = self.lock()?;
        let from = state.first_cleanable_offset();
        let first = state.segments().index_of(from);
        let end = state.segments().index_of(limit).max(first);
        let bytes = |segments: &[Segment]| segments.iter().map(|segment| segment.size).sum::<u64>() as f64;
        let clean_bytes = bytes(&state.segments()[..first]);
        let dirty_bytes = bytes(&state.segments()[first..end]);
        let dirty = from..state.segments()[end].base_offset.max(from);
        if dirty_bytes > config.min_cleanable_dirty_ratio * (clean_bytes + dirty_bytes)
            || (now_ms >= state.compaction().next_delete_horizon_ms()
                && !state.compaction().purges().is_paused_at(now_ms))
            || (state.compaction().has_unfinished_pass() && first < end)
        {
            return Ok(Some(dirty));
        }
        if dirty_bytes == 0.0 || config.max_compaction_lag_ms == i64::MAX {
            return Ok(None);
        }
        let file = state.segments()[first].log_file.clone();
        let size = state.segments()[first].size;
        drop(state);
        let oldest = BatchScanner::new(&file, 0..size, HEADER_READ_BYTES, Wait::Allowed)?.peek()?;
        Ok(oldest.is_none_or(|header| overdue(header.max_timestamp)).then_some(dirty))
    }

    /// The first uncleanable offset: the base offset of the first dirty segment that is active, reaches past
    /// the last stable offset, or has a record younger than `lag_ms`.
    fn first_uncleanable_offset(&self, now_ms: i64, lag_ms: i64) -> LogResult<Offset> {
        let state = self.lock()?;
        let first = state.segments().index_of(state.first_cleanable_offset());
        let last_stable = state.log_offsets().last_stable_offset;
        let sealed = (first..state.segments().len() - 1).map(|index| state.segment_age(index));
        let stable: Vec<_> = sealed.take_while(|age| age.end_offset <= last_stable).collect();
        let mut end = state.segments()[first].base_offset;
        drop(state);
        for age in stable {
            if lag_ms > 0 && age.newest_ms()? > now_ms.saturating_sub(lag_ms) {
                break;
            }
            end = age.end_offset;
        }
        Ok(end)
    }

    fn run_pass(&self, dirty: Range<Offset>, now_ms: i64, memory_bytes: usize) -> LogResult<CleanerPass> {
        let keys = OffsetMap::new((dirty.end - dirty.start) as usize, memory_bytes);
        let mut filter = CleanerFilter::new(&*self.lock()?, keys, dirty.end, now_ms);
        self.scan(dirty.start, |batch| {
            // Stop the pass if the log has been closed or has gone offline.
            drop(self.lock()?);
            filter
                .add_to_offset_map(batch, dirty.start)
                .map_err(|why| LogError::damaged(&*self.dir.path, why))
        })?;

        self.lock()?.compaction_mut().extend_reach(filter.end_offset);
        let groups = self.lock()?.groups_below(filter.end_offset);
        for group in groups {
            let cleaned = Segment::new_cleaned(&self.dir, group.offsets.start);
            match self.rewrite_group(&group, cleaned, &mut filter) {
                Ok(cleaned) => self.swap_in_cleaned(&group, cleaned, filter.purged_to.take())?,
                Err(error) => return self.discard_cleaned_files(&group).and(Err(error)),
            }
        }
        let pass =
            CleanerPass { cleaned_to: filter.end_offset, filled_offset_map: filter.end_offset < dirty.end };
        self.lock()?.compaction_mut().finish_pass(
            pass.cleaned_to,
            filter.next_delete_horizon_ms,
            pass.filled_offset_map,
        );
        self.checkpoint().map(|()| pass)
    }

    /// Writes what `filter` keeps of a group's batches to the `.cleaned` files of `cleaned`, and syncs them.
    fn rewrite_group(
        &self,
        group: &SegmentGroup,
        mut cleaned: Segment,
        filter: &mut CleanerFilter,
    ) -> LogResult<Segment> {
        let mut aborted = group.aborted.iter().peekable();
        cleaned.create()?;
        for (file, size) in &group.files {
            let mut scanner = BatchScanner::new(file, 0..*size, BULK_READ_BYTES, Wait::Allowed)?;
            while let Some(batch) = scanner.next_batch()? {
                // Locking fails once the log is closed, which stops the pass.
                let interval = self.lock()?.config().index_interval_bytes;
                let entry = aborted.next_if(|entry| entry.marker_offset == batch.header.base_offset);
                if let Some(kept) = filter.retain(batch).map_err(|why| LogError::damaged(file.path(), why))? {
                    if self.dir.store.space.get().is_some_and(|space| space.is_too_full_to_compact()) {
                        return cleaned.log_file.with_path(Err(std::io::ErrorKind::StorageFull.into()));
                    }
                    cleaned.append(&kept, interval, Wait::Allowed)?;
                    // Keep a transaction index entry only as long as its marker. A consumer skips the
                    // producer's records until it meets the marker, so an entry without one would hide later
                    // transactions.
                    cleaned.aborted_txns.extend(entry.filter(|_| kept.header.record_count > 0));
                }
            }
        }
        cleaned.index_max_timestamp();
        // Create the `.txnindex` even if it stays empty, so that the swap replaces the old one.
        if !group.aborted.is_empty() {
            cleaned.txn_index_file.create()?;
            cleaned.txn_index_file.assume_dirty()?;
        }
        cleaned.store_indexes()?;
        // Keep the modification time, because retention uses it for records without timestamps.
        let (newest, _) = group.files.last().expect("a group has a segment");
        cleaned.log_file.set_modified_ms(newest.modified_ms()?)?;
        cleaned.files()[..3].iter().try_for_each(|file| file.assume_dirty())?;
        cleaned.files().iter().try_for_each(|file| file.sync())?;
        Ok(cleaned)
    }

    /// Removes a group's `.cleaned` files.
    fn discard_cleaned_files(&self, group: &SegmentGroup) -> LogResult<()> {
        let cleaned = Segment::new_cleaned(&self.dir, group.offsets.start);
        Ok(cleaned.files().iter().try_for_each(|file| self.dir.disk().remove(&file.path()))?)
    }

    /// Replaces a group's segments with `cleaned`: first in memory, then in the checkpoint, and last by
    /// renaming the files. `purged_to` is the offset after the last tombstone or marker that the rewrite
    /// removed.
    fn swap_in_cleaned(
        &self,
        group: &SegmentGroup,
        cleaned: Segment,
        purged_to: Option<Offset>,
    ) -> LogResult<()> {
        let mut saved = self.stored_checkpoint.lock();
        let mut state = self.lock()?;
        let base = cleaned.base_offset;
        let first = state.segments().index_of(base);
        if !Arc::ptr_eq(&state.segments()[first].log_file, &group.files[0].0) {
            drop(state);
            return self.discard_cleaned_files(group).and(Err(LogError::Replaced));
        }
        if let Some(end) = purged_to {
            state.compaction_mut().record_purge(end);
        }
        let new_files = cleaned.files().map(Arc::clone);
        let replaced = state.segments_mut().replace_with_cleaned(first..first + group.files.len(), cleaned);
        drop(state);

        self.write_checkpoint(&mut saved, Some(group.offsets.clone()))?;
        self.fail_on_error((|| {
            replaced.iter().for_each(Segment::retire);
            let has_aborted_file = !group.aborted.is_empty();
            for (file, extension) in
                new_files.iter().zip(SEGMENT_FILES).take(3 + usize::from(has_aborted_file))
            {
                file.rename(extension)?;
            }
            replaced[1..].iter().try_for_each(|segment| self.dir.remove_segment(segment.base_offset))
        })())?;
        // Clear the swap from the checkpoint. Otherwise recovery could take a later pass's unfinished
        // `.cleaned` files for the committed output of this one.
        self.write_checkpoint(&mut saved, None)
    }
}

impl LogState {
    /// The offset at which the next pass starts to build its offset map. It is capped at the active segment's
    /// base offset, because the log start offset may lie inside that segment, which a pass must never
    /// replace.
    fn first_cleanable_offset(&self) -> Offset {
        self.compaction()
            .first_dirty_offset()
            .max(self.log_start_offset())
            .min(self.active_segment().base_offset)
    }

    /// Groups the segments that start below `end`, so that each group's output fits `segment.bytes` and its
    /// relative offsets fit an index entry.
    fn groups_below(&self, end: Offset) -> Vec<SegmentGroup> {
        assert!(end <= self.active_segment().base_offset, "the active segment is never compacted");
        let mut groups: Vec<SegmentGroup> = Vec::new();
        for (index, segment) in
            self.segments().iter().enumerate().take_while(|(_, segment)| segment.base_offset < end)
        {
            let segment_end = self.segment_end_offset(index);
            let fits = groups.last().is_some_and(|group| {
                let size: u64 = group.files.iter().map(|(_, size)| size).sum();
                size + segment.size <= self.config().segment_bytes
                    && segment_end - group.offsets.start <= i32::MAX.into()
            });
            if !fits {
                groups.push(SegmentGroup {
                    offsets: segment.base_offset..segment_end,
                    files: Vec::new(),
                    aborted: Vec::new(),
                });
            }
            let group = groups.last_mut().expect("one was just pushed");
            group.offsets.end = segment_end;
            group.files.push((segment.log_file.clone(), segment.size));
            group.aborted.extend(&segment.aborted_txns);
        }
        groups
    }
}
