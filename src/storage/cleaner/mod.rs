//! Compaction: keeping only each key's latest record.
//!
//! A pass maps the keys of the dirty part, as far as its memory reaches, and then rewrites the log up
//! to there, one group of segments at a time and oldest first. So a tombstone never goes before the
//! values that it hides. Each group's output is synced, a checkpoint commits the swap, and only then
//! are files renamed. Only synced, stable records outside the active segment are touched.

mod filter;

use std::ops::Range;
use std::sync::Arc;

use self::filter::Filter;
use super::files::LazyFile;
use super::folder::SEGMENT_FILES;
use super::key_map::KeyMap;
use super::log::Log;
use super::scanner::{BULK_BYTES, HOP_BYTES, Scanner};
use super::segment::Segment;
use super::state::State;
use super::{Aborted, LogError, LogResult};
use crate::platform::Wait;
use crate::types::Offset;

/// What a pass achieved.
#[derive(Debug, Clone, Copy)]
pub struct Pass {
    pub cleaned_to: Offset,
    /// Memory ended before the dirty part did, and the log is due for another pass.
    pub ran_out: bool,
}

/// Neighbouring segments that become one.
struct Group {
    offsets: Range<Offset>,
    files: Vec<(Arc<LazyFile>, u64)>,
    aborted: Vec<Aborted>,
}

impl Log {
    /// Runs one pass if the topic's settings call for it, with at most `memory_bytes` for keys.
    /// Fails with `Replaced` if retention takes segments away meanwhile.
    pub fn compact(&self, now_ms: i64, memory_bytes: usize) -> LogResult<Option<Pass>> {
        let _cleaning = self.cleaning.lock();
        let Some(dirty) = self.due(now_ms)? else { return Ok(None) };
        self.checkpoint()?;
        self.run_pass(dirty, now_ms, memory_bytes).map(Some)
    }

    /// The offsets to map, if a pass is due.
    fn due(&self, now_ms: i64) -> LogResult<Option<Range<Offset>>> {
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

        let limit = self.cleanable_end(now_ms, config.min_compaction_lag_ms)?;
        let state = self.lock()?;
        let from = state.first_dirty();
        let first = state.segments().index_of(from);
        let end = state.segments().index_of(limit).max(first);
        let bytes = |segments: &[Segment]| segments.iter().map(|segment| segment.size).sum::<u64>() as f64;
        let (clean_bytes, dirty_bytes) =
            (bytes(&state.segments()[..first]), bytes(&state.segments()[first..end]));
        let dirty = from..state.segments()[end].base.max(from);
        if dirty_bytes > config.min_cleanable_dirty_ratio * (clean_bytes + dirty_bytes)
            || (now_ms >= state.compaction().next_delete_horizon_ms()
                && !state.compaction().purges().are_held)
            || (state.compaction().has_unfinished_pass() && first < end)
        {
            return Ok(Some(dirty));
        }
        if dirty_bytes == 0.0 || config.max_compaction_lag_ms == i64::MAX {
            return Ok(None);
        }
        let (file, size) = (state.segments()[first].log.clone(), state.segments()[first].size);
        drop(state);
        let oldest = Scanner::new(&file, 0..size, HOP_BYTES, Wait::Allowed)?.peek()?;
        Ok(oldest.is_none_or(|header| overdue(header.max_timestamp)).then_some(dirty))
    }

    /// Where the first dirty segment begins that is active, unstable or younger than `lag_ms`.
    fn cleanable_end(&self, now_ms: i64, lag_ms: i64) -> LogResult<Offset> {
        let state = self.lock()?;
        let (first, last_stable) =
            (state.segments().index_of(state.first_dirty()), state.bounds().last_stable);
        let sealed = (first..state.segments().len() - 1).map(|index| state.age_of_segment(index));
        let stable: Vec<_> = sealed.take_while(|age| age.end <= last_stable).collect();
        let mut end = state.segments()[first].base;
        drop(state);
        for age in stable {
            if lag_ms > 0 && age.newest_ms()? > now_ms.saturating_sub(lag_ms) {
                break;
            }
            end = age.end;
        }
        Ok(end)
    }

    fn run_pass(&self, dirty: Range<Offset>, now_ms: i64, memory_bytes: usize) -> LogResult<Pass> {
        let keys = KeyMap::new((dirty.end - dirty.start) as usize, memory_bytes);
        let mut filter = Filter::new(&*self.lock()?, keys, dirty.end, now_ms);
        self.scan(dirty.start, |batch| {
            drop(self.lock()?);
            filter.map(batch, dirty.start).map_err(|why| LogError::damaged(&self.folder.path, why))
        })?;

        let groups = self.lock()?.groups_below(filter.end);
        for group in groups {
            let cleaned = Segment::new_cleaned(&self.folder, group.offsets.start);
            match self.rewrite(&group, cleaned, &mut filter) {
                Ok(cleaned) => self.swap(&group, cleaned, filter.purged_to.take())?,
                Err(error) => return self.discard(&group).and(Err(error)),
            }
        }
        let pass = Pass { cleaned_to: filter.end, ran_out: filter.end < dirty.end };
        self.lock()?.compaction_mut().finish_pass(
            pass.cleaned_to,
            filter.next_delete_horizon_ms,
            pass.ran_out,
        );
        self.checkpoint().map(|()| pass)
    }

    fn rewrite(&self, group: &Group, mut cleaned: Segment, filter: &mut Filter) -> LogResult<Segment> {
        let mut aborted = group.aborted.iter().peekable();
        cleaned.create()?;
        for (file, size) in &group.files {
            let mut scanner = Scanner::new(file, 0..*size, BULK_BYTES, Wait::Allowed)?;
            while let Some(batch) = scanner.next_batch()? {
                // This is also where a closing log stops the pass.
                let interval = self.lock()?.config().index_interval_bytes;
                let entry = aborted.next_if(|entry| entry.marker_offset == batch.header.base_offset);
                if let Some(kept) = filter.retain(batch).map_err(|why| LogError::damaged(file.path(), why))? {
                    if self.folder.store.space.get().is_some_and(|space| space.is_too_full_to_compact()) {
                        return cleaned.log.check(Err(std::io::ErrorKind::StorageFull.into()));
                    }
                    cleaned.append(&kept, interval, Wait::Allowed)?;
                    // Consumers end an aborted range at its marker, so the entry must go with it.
                    cleaned.aborted.extend(entry.filter(|_| kept.header.record_count > 0));
                }
            }
        }
        cleaned.index_newest();
        // Even an empty `.txnindex` is needed, to replace the old one.
        if !group.aborted.is_empty() {
            cleaned.aborted_file.create()?;
            cleaned.aborted_file.assume_dirty()?;
        }
        cleaned.store_indexes()?;
        // Records without timestamps are as old as their file.
        let (newest, _) = group.files.last().expect("a group has a segment");
        cleaned.log.set_modified_ms(newest.modified_ms()?)?;
        cleaned.files()[..3].iter().try_for_each(|file| file.assume_dirty())?;
        cleaned.files().iter().try_for_each(|file| file.sync())?;
        Ok(cleaned)
    }

    fn discard(&self, group: &Group) -> LogResult<()> {
        let cleaned = Segment::new_cleaned(&self.folder, group.offsets.start);
        Ok(cleaned.files().iter().try_for_each(|file| self.folder.disk().remove(&file.path()))?)
    }

    fn swap(&self, group: &Group, cleaned: Segment, purged_to: Option<Offset>) -> LogResult<()> {
        let mut saved = self.saved.lock();
        let mut state = self.lock()?;
        let (base, first) = (cleaned.base, state.segments().index_of(cleaned.base));
        if !Arc::ptr_eq(&state.segments()[first].log, &group.files[0].0) {
            drop(state);
            return self.discard(group).and(Err(LogError::Replaced));
        }
        if let Some(end) = purged_to {
            state.compaction_mut().record_purge(end);
        }
        let new_files = cleaned.files().map(Arc::clone);
        let replaced = state.segments_mut().replace_with_cleaned(first..first + group.files.len(), cleaned);
        drop(state);

        self.save(&mut saved, Some(group.offsets.clone()))?;
        self.or_fail((|| {
            replaced.iter().for_each(Segment::retire);
            let has_aborted_file = !group.aborted.is_empty();
            for (file, extension) in
                new_files.iter().zip(SEGMENT_FILES).take(3 + usize::from(has_aborted_file))
            {
                file.rename(&self.folder.numbered(base, extension))?;
            }
            replaced[1..].iter().try_for_each(|segment| self.folder.remove_segment(segment.base))
        })())?;
        // Otherwise a later pass's unfinished files could be taken for this one's.
        self.save(&mut saved, None)
    }
}

impl State {
    /// The log's start may lie inside the active segment, which a pass must never replace.
    fn first_dirty(&self) -> Offset {
        self.compaction().first_dirty_offset().max(self.log_start_offset()).min(self.active().base)
    }

    fn groups_below(&self, end: Offset) -> Vec<Group> {
        assert!(end <= self.active().base, "the active segment is never compacted");
        let mut groups: Vec<Group> = Vec::new();
        for (index, segment) in
            self.segments().iter().enumerate().take_while(|(_, segment)| segment.base < end)
        {
            let segment_end = self.end_of_segment(index);
            let fits = groups.last().is_some_and(|group| {
                let size: u64 = group.files.iter().map(|(_, size)| size).sum();
                size + segment.size <= self.config().segment_bytes
                    && segment_end - group.offsets.start <= i32::MAX.into()
            });
            if !fits {
                groups.push(Group {
                    offsets: segment.base..segment_end,
                    files: Vec::new(),
                    aborted: Vec::new(),
                });
            }
            let group = groups.last_mut().expect("one was just pushed");
            group.offsets.end = segment_end;
            group.files.push((segment.log.clone(), segment.size));
            group.aborted.extend(&segment.aborted);
        }
        groups
    }
}
