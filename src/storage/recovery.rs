//! Log recovery: opening a partition directory in whatever state a crash has left it.
//!
//! 1. Finish the renames and removals that the checkpoint committed, and remove the files of work that no
//!    checkpoint committed.
//! 2. Load everything below the recovery point from the indexes and the producer snapshot. If one of those
//!    files is missing or implausible, rebuild them all from the batches. A bad batch here is damage, so
//!    recovery fails and truncates nothing.
//! 3. Scan the batches past the recovery point. A bad batch below the synced offset is damage too. Any other
//!    is a torn write, and is truncated together with everything after it. [Padding](padding) is cut off too.

use std::sync::Arc;

use super::checkpoint::{self, Checkpoint, StoredCheckpoint};
use super::index::{Index, IndexEntry, TimeEntry};
use super::leader_epochs::{self, LeaderEpochCache};
use super::partition_dir::{
    CLEANED, DirListing, INDEX, LOG, PartitionDir, SEGMENT_FILES, SNAPSHOT, TIME_INDEX, TXN_INDEX,
};
use super::producer_state::ProducerStateManager;
use super::scanner::{BULK_READ_BYTES, BatchScanner, HEADER_READ_BYTES};
use super::segment::Segment;
use super::state::{DirectoryState, LogPosition, LogState};
use super::{LogError, LogResult, padding, producer_snapshot, synced_offset, transaction_index};
use crate::config::TopicConfig;
use crate::platform::Wait;
use crate::types::{Offset, TopicId};

/// What recovery found.
pub(super) struct RecoveredLog {
    pub state: LogState,
    pub stored_checkpoint: StoredCheckpoint,
    /// Whether anything was scanned, truncated or swapped in. If so, the log needs a checkpoint before it
    /// serves.
    pub needs_checkpoint: bool,
}

/// Loads the log in `dir`, creating the directory if it is missing. A directory that belongs to another topic
/// id is set aside, and the log starts empty.
pub(super) fn recover(
    dir: &PartitionDir,
    topic_id: TopicId,
    config: Arc<TopicConfig>,
) -> LogResult<RecoveredLog> {
    let mut state = LogState::blank(dir, config, Offset(0));
    dir.disk().create_dir(&dir.path)?;
    dir.store.check_bulk_sync_covers(&dir.path);
    let mut listing = dir.list()?;
    let checkpoint = Checkpoint::read(dir)?;
    let bases = listing.offsets(LOG);
    let held_nothing = |checkpoint: &Checkpoint| {
        Ok::<_, LogError>(checkpoint.recovery_point.offset.max(dir.read_synced_offset()?) == Offset(0))
    };
    if bases.is_empty() && checkpoint.is_none() && dir.read_synced_offset()? > Offset(0) {
        let why =
            format!("its segments are gone; restore them, or remove {} to do without", synced_offset::FILE);
        return Err(LogError::damaged(&*dir.path, why));
    }
    if bases.is_empty() && checkpoint.as_ref().map_or(Ok(true), held_nothing)? {
        // Set aside files that no log made, because deleting the topic would delete them too.
        if listing.has_foreign_files() {
            dir.set_aside()?;
            dir.disk().create_dir(&dir.path)?;
        }
        if listing.0.is_empty() {
            state.set_directory(DirectoryState::Empty);
        }
        return Ok(RecoveredLog {
            state,
            stored_checkpoint: StoredCheckpoint::default(),
            needs_checkpoint: false,
        });
    }
    if listing.may_never_have_been_synced() && matches!(dir.read_topic_id(), Err(LogError::Damaged { .. })) {
        if dir.disk().size(&dir.file_path(Offset(0), LOG))? == 0 {
            dir.delete()?;
            return recover(dir, topic_id, state.config().clone());
        }
        let kept = dir.set_aside_quietly()?;
        tracing::warn!(
            "{} has no topic id, as happens if the power fails before a new partition's first sync. The \
             replica starts empty, and the unsynced records are kept in {} until you delete it",
            dir.path.display(),
            kept.display()
        );
        return recover(dir, topic_id, state.config().clone());
    }
    let is_ours = checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.topic_id == topic_id);
    if !is_ours && dir.read_topic_id()? != topic_id {
        dir.set_aside()?;
        return recover(dir, topic_id, state.config().clone());
    }
    if is_ours && dir.read_topic_id()? != topic_id {
        tracing::warn!("the topic id in {} is damaged, and is written again", dir.path.display());
        dir.write_topic_id(topic_id)?;
    }
    let is_young = listing.is_young();
    let mut checkpoint = match checkpoint {
        Some(checkpoint) => checkpoint,
        None if is_young => Checkpoint::of(&state),
        None => {
            dir.remove_synced_offset()?;
            assumed_checkpoint(&bases, state.config())
        }
    };
    checkpoint.topic_id = topic_id;
    if is_young {
        state.set_directory(DirectoryState::YoungUnsynced);
    }
    if complete_file_operations(dir, &listing, &checkpoint)? {
        listing = dir.list()?;
    }

    let mut recovery = Recovery {
        dir,
        listing,
        state: &mut state,
        needs_checkpoint: is_young || !checkpoint.swap.is_empty(),
    };
    recovery.check_reaches_recovery_point(&checkpoint)?;
    let saved_epochs = recovery.read_epochs(&checkpoint)?;
    let producers = recovery.read_snapshot(checkpoint.recovery_point.offset)?;
    let loaded = !checkpoint.rebuilding
        && producers.is_some()
        && saved_epochs.is_some()
        && recovery.load(&checkpoint)?;
    if !loaded {
        tracing::warn!("{} lacks an index or a checkpoint, so all of it is read", dir.path.display());
        checkpoint.rebuilding = true;
        checkpoint.write(dir)?;
        recovery.rebuild(&checkpoint)?;
    }
    // The stored snapshot and leader epoch file may know of producers and epochs whose batches retention or
    // compaction has removed. So prefer them to what a rebuild has found.
    if let Some(producers) = producers {
        recovery.state.load_producers(producers);
    }
    if let Some(mut epochs) = saved_epochs.clone() {
        epochs.truncate_from_end(checkpoint.recovery_point.offset);
        recovery.state.load_epochs(epochs);
    }
    recovery.scan_past_recovery_point()?;
    recovery.finish(&checkpoint)?;
    let needs_checkpoint = recovery.needs_checkpoint;
    Ok(RecoveredLog {
        state,
        stored_checkpoint: StoredCheckpoint::new(
            checkpoint,
            saved_epochs.unwrap_or_else(LeaderEpochCache::unknown),
        ),
        needs_checkpoint,
    })
}

/// The checkpoint to assume when the file is missing: only the last segment may be torn, the whole log is due
/// for compaction, and compaction may have purged tombstones from every segment but the last.
fn assumed_checkpoint(bases: &[Offset], config: &TopicConfig) -> Checkpoint {
    let first = bases[0];
    let last = bases[bases.len() - 1];
    let recovery_point = LogPosition { offset: last, segment_base_offset: last, position: 0 };
    let purged_to = if config.cleanup_policy.compact { last } else { Offset(0) };
    Checkpoint {
        recovery_point,
        purged_to,
        log_start_offset: first,
        first_base_offset: first,
        rebuilding: true,
        ..Checkpoint::default()
    }
}

/// Makes the files agree with `checkpoint`. Renames the `.cleaned` files of a committed swap into place, and
/// removes other `.cleaned` files, unneeded snapshots, replaced or expired segments, and indexes without a
/// `.log`. Returns whether it changed anything.
fn complete_file_operations(
    dir: &PartitionDir,
    listing: &DirListing,
    checkpoint: &Checkpoint,
) -> LogResult<bool> {
    let mut renames = Vec::new();
    let mut removals = Vec::new();
    let swap = &checkpoint.swap;
    for (offset, extension) in listing.numbered() {
        let swapped_in = !swap.is_empty() && offset == swap.start;
        let left_over = match extension.strip_suffix(CLEANED).and_then(|kind| kind.strip_suffix('.')) {
            Some(kind) if swapped_in => {
                renames.push((dir.file_path(offset, extension), dir.file_path(offset, kind)));
                false
            }
            Some(_) => true,
            None if extension == SNAPSHOT => !checkpoint.needs_snapshot(offset),
            None if !SEGMENT_FILES.contains(&extension) || swapped_in => false,
            None => {
                offset < checkpoint.first_base_offset || swap.contains(&offset) || !listing.has(offset, LOG)
            }
        };
        if left_over {
            removals.push(dir.file_path(offset, extension));
        }
    }
    if renames.is_empty() && removals.is_empty() {
        return Ok(false);
    }
    // Sync the directory first. A killed process may not have made the checkpoint's rename durable, and these
    // changes are safe only under that checkpoint.
    dir.sync()?;
    renames.iter().try_for_each(|(from, to)| dir.disk().rename(from, to))?;
    removals.iter().try_for_each(|path| dir.disk().remove(path))?;
    dir.sync().map(|()| true)
}

/// A recovery in progress.
struct Recovery<'a> {
    dir: &'a PartitionDir,
    listing: DirListing,
    state: &'a mut LogState,
    needs_checkpoint: bool,
}

impl Recovery<'_> {
    fn log_size(&self, base: Offset) -> LogResult<u64> {
        Ok(self.dir.disk().size(&self.dir.file_path(base, LOG))?)
    }

    /// Fails with `Damaged` unless the segment files reach the recovery point.
    fn check_reaches_recovery_point(&self, checkpoint: &Checkpoint) -> LogResult<()> {
        let point = checkpoint.recovery_point;
        let path = self.dir.file_path(point.segment_base_offset, LOG);
        // A log's first checkpoint is written before its first segment is created, so a crash can lose that
        // empty segment. Create it again.
        if !self.listing.has(point.segment_base_offset, LOG) && point.offset == checkpoint.first_base_offset {
            return Ok(self.dir.disk().create(&path).map(drop)?);
        }
        if !self.listing.has(point.segment_base_offset, LOG)
            || self.log_size(point.segment_base_offset)? < point.position
        {
            return Err(LogError::damaged(
                path,
                format!("it held synced records up to offset {}", point.offset),
            ));
        }
        Ok(())
    }

    /// The base offset of each segment up to the recovery point `point`, and how many of its bytes lie below
    /// that point.
    fn segments_below(&self, point: LogPosition) -> LogResult<Vec<(Offset, u64)>> {
        let sealed = self.listing.offsets(LOG).into_iter().filter(|base| *base < point.segment_base_offset);
        sealed
            .map(|base| Ok((base, self.log_size(base)?)))
            .chain([Ok((point.segment_base_offset, point.position))])
            .collect()
    }

    /// `None` if the leader epoch file is needed, and is missing or malformed.
    fn read_epochs(&self, checkpoint: &Checkpoint) -> LogResult<Option<LeaderEpochCache>> {
        let epochs = self.dir.disk().read(&self.dir.path.join(leader_epochs::FILE))?;
        let unwritten = checkpoint.recovery_point.offset == Offset(0);
        Ok(epochs
            .and_then(|bytes| LeaderEpochCache::decode(&bytes))
            .or(unwritten.then(LeaderEpochCache::default)))
    }

    /// The producer state at `offset`, or `None` if its snapshot is missing or damaged.
    fn read_snapshot(&self, offset: Offset) -> LogResult<Option<ProducerStateManager>> {
        if offset == Offset(0) {
            return Ok(Some(ProducerStateManager::default()));
        }
        let bytes = self.dir.disk().read(&self.dir.file_path(offset, SNAPSHOT))?;
        Ok(bytes.and_then(|bytes| producer_snapshot::decode(&bytes).ok()))
    }

    /// Loads the segments below the recovery point from their index files, without reading a batch. Returns
    /// whether the files agree with the checkpoint. If they do not, the caller must rebuild.
    fn load(&mut self, checkpoint: &Checkpoint) -> LogResult<bool> {
        self.state.unload_segments();
        let mut unseen_aborts = checkpoint.total_aborted;
        for (base, size) in self.segments_below(checkpoint.recovery_point)? {
            let mut segment = Segment { size, ..Segment::new(self.dir, base) };
            segment.log_file.health().untrusted_bytes = size;
            let last = (base == checkpoint.recovery_point.segment_base_offset).then_some(checkpoint);
            if !self.load_index(
                &mut segment.offset_index,
                base,
                INDEX,
                last.map(|last| last.offset_entries),
            )? || !self.load_index(
                &mut segment.time_index,
                base,
                TIME_INDEX,
                last.map(|last| last.time_entries),
            )? || segment
                .offset_index
                .last()
                .is_some_and(|entry| !(1..size).contains(&entry.position.into()))
            {
                return Ok(false);
            }
            segment.max_timestamp = match last {
                Some(&Checkpoint { max_timestamp: (timestamp, offset), .. }) => {
                    TimeEntry { timestamp, offset }
                }
                None => segment.time_index.last().unwrap_or(segment.max_timestamp),
            };
            if self.listing.has(base, TXN_INDEX) {
                let bytes = self.dir.disk().read(&segment.txn_index_file.path())?.unwrap_or_default();
                segment.aborted_txns = transaction_index::decode_all(&bytes);
                segment.aborted_txns.truncate(unseen_aborts);
                segment.stored_txn_count = segment.aborted_txns.len();
                unseen_aborts -= segment.aborted_txns.len();
                if last.is_some() && bytes.len() > segment.aborted_txns.len() * transaction_index::ENTRY_LEN {
                    segment
                        .txn_index_file
                        .truncate((segment.aborted_txns.len() * transaction_index::ENTRY_LEN) as u64)?;
                }
            }
            self.state.load_segment(segment);
        }
        self.state.load_log_end_offset(checkpoint.recovery_point.offset);
        let found = Checkpoint::of(self.state);
        Ok(unseen_aborts == 0
            && (found.total_bytes, found.max_timestamp_sum)
                == (checkpoint.total_bytes, checkpoint.max_timestamp_sum))
    }

    /// Loads a whole index file or, if `entries` is given, that many entries, and truncates the rest. Returns
    /// `false` if the file is missing or too short.
    fn load_index<E: IndexEntry>(
        &self,
        index: &mut Index<E>,
        base: Offset,
        extension: &str,
        entries: Option<usize>,
    ) -> LogResult<bool> {
        // A young log's first checkpoint creates its indexes, and empties any that a crash has left.
        if self.state.directory().is_young() {
            return Ok(true);
        }
        if !self.listing.has(base, extension) {
            return if entries == Some(0) { index.file.create().map(|()| true) } else { Ok(false) };
        }
        let disk = self.dir.disk();
        let path = index.file.path();
        let size = disk.size(&path)? as usize;
        let count = entries.unwrap_or(size.div_ceil(E::LEN));
        if size < count * E::LEN {
            return Ok(false);
        }
        if size > count * E::LEN {
            index.file.truncate((count * E::LEN) as u64)?;
        }
        if let Some(last) = count.checked_sub(1) {
            let mut bytes = vec![0; E::LEN];
            index.file.with_path(disk.open(&path)?.read_at(
                &mut bytes,
                (last * E::LEN) as u64,
                Wait::Allowed,
            ))?;
            index.set_stored(count, Some(E::decode(&bytes)));
        }
        Ok(true)
    }

    /// Rebuilds the indexes, the producer state and the leader epoch cache from every batch below the
    /// recovery point.
    fn rebuild(&mut self, checkpoint: &Checkpoint) -> LogResult<()> {
        self.state.unload_segments();
        self.state.load_log_end_offset(Offset(0));
        for (base, size) in self.segments_below(checkpoint.recovery_point)? {
            self.begin_segment(base)?;
            // Allow gaps between offsets, which compaction leaves below the recovery point.
            let scanner = self.scan(size, |expected, found| found >= expected)?;
            if scanner.position() < size {
                return Err(scanner.damaged());
            }
        }
        if checkpoint.total_bytes > self.state.segments().size_bytes() {
            let missing = checkpoint.total_bytes - self.state.segments().size_bytes();
            let why = format!(
                "{missing} bytes of its segments are gone; restore them, or remove {} to do without",
                checkpoint::FILE
            );
            return Err(LogError::damaged(&*self.dir.path, why));
        }
        self.state.load_log_end_offset(checkpoint.recovery_point.offset);
        Ok(())
    }

    /// Scans the batches past the recovery point, truncates a torn write, and removes the segments that
    /// follow it.
    fn scan_past_recovery_point(&mut self) -> LogResult<()> {
        let mut later_bases = self.listing.offsets(LOG);
        later_bases.retain(|base| *base > self.state.active_segment().base_offset);
        later_bases.reverse();
        let synced = self.dir.read_synced_offset()?;
        loop {
            let size = self.log_size(self.state.active_segment().base_offset)?;
            if size > self.state.active_segment().size {
                self.needs_checkpoint = true;
                self.state.active_segment().log_file.assume_dirty()?;
                let valid_bytes = self.scan(size, |expected, found| found == expected)?.position();
                let file = &self.state.active_segment().log_file;
                if valid_bytes < size && padding::is_padding(file, valid_bytes, size)? {
                    // Zeros may also stand where synced batches were, and those must stay for the operator.
                    if later_bases.last() != Some(&self.state.log_end_offset()) {
                        self.check_reached_synced_offset(synced)?;
                    }
                    file.truncate(valid_bytes)?;
                } else if valid_bytes < size {
                    self.check_reached_synced_offset(synced)?;
                    let path = self.state.active_segment().log_file.path();
                    let torn_bytes = size - valid_bytes;
                    tracing::warn!(
                        "{} ends in {torn_bytes} bytes of an unfinished write, which are cut",
                        path.display()
                    );
                    self.state.active_segment().log_file.truncate(valid_bytes)?;
                    break;
                }
            }
            let end = self.state.log_end_offset();
            let Some(next) = later_bases.pop_if(|base| *base == end) else { break };
            // The roll may have cut padding off, which must be durable before a checkpoint leaves this segment.
            self.state.active_segment().log_file.assume_dirty()?;
            self.begin_segment(next)?;
        }
        self.check_reached_synced_offset(synced)?;
        for base in later_bases {
            self.needs_checkpoint = true;
            self.dir.remove_segment(base)?;
        }
        Ok(())
    }

    /// Fails with `Damaged` if the valid batches end below `synced`, the offset that is known to have been
    /// synced.
    fn check_reached_synced_offset(&self, synced: Offset) -> LogResult<()> {
        let end = self.state.log_end_offset();
        let active = self.state.active_segment();
        let why = format!(
            "there is no sound batch at byte {}, where offset {end} is next, and it was synced up to \
             {synced}",
            active.size
        );
        if end < synced { Err(LogError::damaged(active.log_file.path(), why)) } else { Ok(()) }
    }

    /// Makes an existing `.log` the active segment, with empty indexes.
    fn begin_segment(&mut self, base: Offset) -> LogResult<()> {
        self.needs_checkpoint = true;
        self.state.store_loaded_indexes()?;
        let segment = Segment::new(self.dir, base);
        for file in [&segment.offset_index.file, &segment.time_index.file] {
            file.create().and_then(|()| file.assume_dirty())?;
        }
        self.dir.disk().remove(&segment.txn_index_file.path())?;
        let log_end_offset = self.state.log_end_offset().max(base);
        self.state.load_log_end_offset(log_end_offset);
        self.state.load_segment(segment);
        Ok(())
    }

    /// Loads the active segment's batches up to the byte position `end`, and stops before the first bad one.
    /// `follows` gets the log end offset and a batch's base offset, and says whether the batch may come next.
    /// Returns the scanner, which stands where the scan stopped.
    fn scan(&mut self, end: u64, follows: fn(Offset, Offset) -> bool) -> LogResult<BatchScanner> {
        let state = &mut *self.state;
        let mut scanner = BatchScanner::new(
            &state.active_segment().log_file,
            state.active_segment().size..end,
            BULK_READ_BYTES,
            Wait::Allowed,
        )?
        .expecting(state.log_end_offset());
        while let Some(header) =
            scanner.peek_whole()?.filter(|header| follows(state.log_end_offset(), header.base_offset))
            && let Some(batch) = scanner.read(&header)?
        {
            state.load_batch(&header, batch.marker());
            scanner.skip(&header);
        }
        Ok(scanner)
    }

    fn finish(&mut self, checkpoint: &Checkpoint) -> LogResult<()> {
        let active = self.state.active_segment();
        let mut active_since_ms = None;
        if active.size > 0 {
            // Read through a temporary handle, so that a partition that stays idle holds no file descriptor.
            let file = self.dir.file(active.base_offset, LOG);
            let first = BatchScanner::new(&file, 0..active.size, HEADER_READ_BYTES, Wait::Allowed)?.peek()?;
            let timestamp = first.map(|header| header.max_timestamp).filter(|timestamp| *timestamp >= 0);
            active_since_ms = Some(timestamp.map_or_else(|| self.dir.disk().modified_ms(&file.path()), Ok)?);
        }
        self.state.finish_recovery(checkpoint, active_since_ms);
        Ok(())
    }
}
