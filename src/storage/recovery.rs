//! Opening a folder that any crash may have left.
//!
//! 1. Finish what the checkpoint decided, and remove what it never got to mention.
//! 2. Load everything below the recovery point from the indexes and the snapshot. If one is missing
//!    or implausible, rebuild them all from the batches. A bad batch here is damage: nothing is cut.
//! 3. Scan what follows. A bad batch that is known to have been synced is damage too. Any other is a torn
//!    tail, and is cut with all that comes after it.

use std::sync::Arc;

use super::checkpoint::{self, Checkpoint, Saved};
use super::epochs::{self, Epochs};
use super::folder::{CLEANED, Folder, INDEX, LOG, Listing, SEGMENT_FILES, SNAPSHOT, TIME_INDEX, TXN_INDEX};
use super::index::{Entry, Index, TimeEntry};
use super::producers::Producers;
use super::scanner::{BULK_BYTES, HOP_BYTES, Scanner};
use super::segment::Segment;
use super::state::{Point, State};
use super::{LogError, LogResult, aborted, snapshot};
use crate::config::TopicConfig;
use crate::platform::Wait;
use crate::types::{Offset, TopicId};

pub(super) struct Recovered {
    pub state: State,
    pub saved: Saved,
    /// Something was scanned or cut, and needs a checkpoint before the log serves.
    pub repaired: bool,
}

pub(super) fn recover(folder: &Folder, topic_id: TopicId, config: Arc<TopicConfig>) -> LogResult<Recovered> {
    let mut state = State::blank(folder, config, Offset(0));
    folder.disk().create_dir(&folder.path)?;
    let (mut listing, checkpoint) = (folder.list()?, Checkpoint::read(folder)?);
    let bases = listing.offsets(LOG);
    let held_nothing =
        |it: &Checkpoint| Ok::<_, LogError>(it.point.offset.max(folder.read_synced()?) == Offset(0));
    if bases.is_empty() && checkpoint.as_ref().map_or(Ok(true), held_nothing)? {
        // Deleting the topic would take them along.
        if listing.has_foreign_files() {
            folder.set_aside()?;
            folder.disk().create_dir(&folder.path)?;
        }
        return Ok(Recovered { state, saved: Saved::default(), repaired: false });
    }
    let is_ours = checkpoint.as_ref().is_some_and(|it| it.topic_id == topic_id);
    if !is_ours && folder.read_topic_id()? != topic_id {
        folder.set_aside()?;
        return recover(folder, topic_id, state.config().clone());
    }
    if is_ours && folder.read_topic_id()? != topic_id {
        tracing::warn!("the topic id in {} is damaged, and is written again", folder.path.display());
        folder.write_topic_id(topic_id)?;
    }
    if checkpoint.is_none() {
        folder.forget_synced()?;
    }
    let mut checkpoint =
        Checkpoint { topic_id, ..checkpoint.unwrap_or_else(|| assumed_checkpoint(&bases, state.config())) };
    if tidy(folder, &listing, &checkpoint)? {
        listing = folder.list()?;
    }

    let mut recovery = Recovery { folder, listing, state: &mut state, repaired: !checkpoint.swap.is_empty() };
    recovery.check_reaches(&checkpoint)?;
    let saved_epochs = recovery.read_epochs(&checkpoint)?;
    let producers = recovery.read_snapshot(checkpoint.point.offset)?;
    let loaded = !checkpoint.rebuilding
        && producers.is_some()
        && saved_epochs.is_some()
        && recovery.load(&checkpoint)?;
    if !loaded {
        tracing::warn!("{} lacks an index or a checkpoint, so all of it is read", folder.path.display());
        checkpoint.rebuilding = true;
        checkpoint.write(folder)?;
        recovery.rebuild(&checkpoint)?;
    }
    // These may know of producers and epochs whose batches are gone, so they win over a rebuild.
    if let Some(producers) = producers {
        recovery.state.load_producers(producers);
    }
    if let Some(mut epochs) = saved_epochs.clone() {
        epochs.forget_from(checkpoint.point.offset);
        recovery.state.load_epochs(epochs);
    }
    recovery.scan_tail()?;
    recovery.finish(&checkpoint)?;
    let repaired = recovery.repaired;
    Ok(Recovered {
        state,
        saved: Saved::new(checkpoint, saved_epochs.unwrap_or_else(Epochs::unsaved)),
        repaired,
    })
}

/// With no checkpoint to go by, only the last segment may be torn, compaction is due, and it may have purged
/// tombstones from all the others.
fn assumed_checkpoint(bases: &[Offset], config: &TopicConfig) -> Checkpoint {
    let (first, last) = (bases[0], bases[bases.len() - 1]);
    let point = Point { offset: last, segment: last, position: 0 };
    let purged_to = if config.cleanup_policy.compact { last } else { Offset(0) };
    Checkpoint {
        point,
        purged_to,
        log_start: first,
        first_segment: first,
        rebuilding: true,
        ..Checkpoint::default()
    }
}

/// Returns whether it changed anything.
fn tidy(folder: &Folder, listing: &Listing, checkpoint: &Checkpoint) -> LogResult<bool> {
    let (mut renames, mut removals) = (Vec::new(), Vec::new());
    let swap = &checkpoint.swap;
    for (offset, extension) in listing.numbered() {
        let swapped_in = !swap.is_empty() && offset == swap.start;
        let left_over = match extension.strip_suffix(CLEANED).and_then(|kind| kind.strip_suffix('.')) {
            Some(kind) if swapped_in => {
                renames.push((folder.numbered(offset, extension), folder.numbered(offset, kind)));
                false
            }
            Some(_) => true,
            None if extension == SNAPSHOT => !checkpoint.needs_snapshot(offset),
            None if !SEGMENT_FILES.contains(&extension) || swapped_in => false,
            None => offset < checkpoint.first_segment || swap.contains(&offset) || !listing.has(offset, LOG),
        };
        if left_over {
            removals.push(folder.numbered(offset, extension));
        }
    }
    if renames.is_empty() && removals.is_empty() {
        return Ok(false);
    }
    // A killed process may not have synced the checkpoint's name, and all of this relies on it.
    folder.sync()?;
    renames.iter().try_for_each(|(from, to)| folder.disk().rename(from, to))?;
    removals.iter().try_for_each(|path| folder.disk().remove(path))?;
    folder.sync().map(|()| true)
}

struct Recovery<'a> {
    folder: &'a Folder,
    listing: Listing,
    state: &'a mut State,
    repaired: bool,
}

impl Recovery<'_> {
    fn log_size(&self, base: Offset) -> LogResult<u64> {
        Ok(self.folder.disk().size(&self.folder.numbered(base, LOG))?)
    }

    fn check_reaches(&self, checkpoint: &Checkpoint) -> LogResult<()> {
        let point = checkpoint.point;
        let path = self.folder.numbered(point.segment, LOG);
        // A log's first checkpoint comes before its first segment, whose name a crash can lose.
        if !self.listing.has(point.segment, LOG) && point.offset == checkpoint.first_segment {
            return Ok(self.folder.disk().create(&path).map(drop)?);
        }
        if !self.listing.has(point.segment, LOG) || self.log_size(point.segment)? < point.position {
            return Err(LogError::damaged(
                path,
                format!("it held synced records up to offset {}", point.offset),
            ));
        }
        Ok(())
    }

    /// The segments that the checkpoint covers, with how many of their bytes.
    fn covered(&self, point: Point) -> LogResult<Vec<(Offset, u64)>> {
        let sealed = self.listing.offsets(LOG).into_iter().filter(|base| *base < point.segment);
        sealed
            .map(|base| Ok((base, self.log_size(base)?)))
            .chain([Ok((point.segment, point.position))])
            .collect()
    }

    fn read_epochs(&self, checkpoint: &Checkpoint) -> LogResult<Option<Epochs>> {
        let epochs = self.folder.disk().read(&self.folder.path.join(epochs::FILE))?;
        let unwritten = checkpoint.point.offset == Offset(0);
        Ok(epochs.and_then(|bytes| Epochs::decode(&bytes)).or(unwritten.then(Epochs::default)))
    }

    fn read_snapshot(&self, offset: Offset) -> LogResult<Option<Producers>> {
        if offset == Offset(0) {
            return Ok(Some(Producers::default()));
        }
        let bytes = self.folder.disk().read(&self.folder.numbered(offset, SNAPSHOT))?;
        Ok(bytes.and_then(|bytes| snapshot::decode(&bytes).ok()))
    }

    /// Returns whether the files agree with the checkpoint.
    fn load(&mut self, checkpoint: &Checkpoint) -> LogResult<bool> {
        self.state.unload_segments();
        let mut unseen_aborts = checkpoint.total_aborted;
        for (base, size) in self.covered(checkpoint.point)? {
            let mut segment = Segment { size, ..Segment::new(self.folder, base) };
            segment.log.health().inherited = size;
            let last = (base == checkpoint.point.segment).then_some(checkpoint);
            if !self.load_index(&mut segment.offsets, base, INDEX, last.map(|last| last.offset_entries))?
                || !self.load_index(
                    &mut segment.times,
                    base,
                    TIME_INDEX,
                    last.map(|last| last.time_entries),
                )?
                || segment.offsets.last().is_some_and(|entry| !(1..size).contains(&entry.position.into()))
            {
                return Ok(false);
            }
            segment.newest = match last {
                Some(&Checkpoint { newest: (timestamp, offset), .. }) => TimeEntry { timestamp, offset },
                None => segment.times.last().unwrap_or(segment.newest),
            };
            if self.listing.has(base, TXN_INDEX) {
                let bytes = self.folder.disk().read(&segment.aborted_file.path())?.unwrap_or_default();
                segment.aborted = aborted::decode_all(&bytes);
                segment.aborted.truncate(unseen_aborts);
                segment.aborted_stored = segment.aborted.len();
                unseen_aborts -= segment.aborted.len();
                if last.is_some() && bytes.len() > segment.aborted.len() * aborted::ENTRY_LEN {
                    segment.aborted_file.truncate((segment.aborted.len() * aborted::ENTRY_LEN) as u64)?;
                }
            }
            self.state.load_segment(segment);
        }
        self.state.load_log_end_offset(checkpoint.point.offset);
        let found = Checkpoint::of(self.state);
        Ok(unseen_aborts == 0
            && (found.total_bytes, found.total_newest) == (checkpoint.total_bytes, checkpoint.total_newest))
    }

    /// Adopts a whole index file, or only its first `entries`. Returns whether it could.
    fn load_index<E: Entry>(
        &self,
        index: &mut Index<E>,
        base: Offset,
        extension: &str,
        entries: Option<usize>,
    ) -> LogResult<bool> {
        if !self.listing.has(base, extension) {
            return if entries == Some(0) { index.file.create().map(|()| true) } else { Ok(false) };
        }
        let (disk, path) = (self.folder.disk(), index.file.path());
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
            index.file.check(disk.open(&path)?.read_at(&mut bytes, (last * E::LEN) as u64, Wait::Allowed))?;
            index.adopt(count, Some(E::decode(&bytes)));
        }
        Ok(true)
    }

    fn rebuild(&mut self, checkpoint: &Checkpoint) -> LogResult<()> {
        self.state.unload_segments();
        self.state.load_log_end_offset(Offset(0));
        for (base, size) in self.covered(checkpoint.point)? {
            self.begin_segment(base)?;
            // Compaction leaves gaps between offsets.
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
            return Err(LogError::damaged(&self.folder.path, why));
        }
        self.state.load_log_end_offset(checkpoint.point.offset);
        Ok(())
    }

    fn scan_tail(&mut self) -> LogResult<()> {
        let mut later = self.listing.offsets(LOG);
        later.retain(|base| *base > self.state.active().base);
        later.reverse();
        let synced = self.folder.read_synced()?;
        loop {
            let size = self.log_size(self.state.active().base)?;
            if size > self.state.active().size {
                self.repaired = true;
                self.state.active().log.assume_dirty()?;
                let sound = self.scan(size, |expected, found| found == expected)?.position();
                if sound < size {
                    self.check_reached(synced)?;
                    let (path, cut) = (self.state.active().log.path(), size - sound);
                    tracing::warn!(
                        "{} ends in {cut} bytes of an unfinished write, which are cut",
                        path.display()
                    );
                    self.state.active().log.truncate(sound)?;
                    break;
                }
            }
            let end = self.state.log_end_offset();
            let Some(next) = later.pop_if(|base| *base == end) else { break };
            self.begin_segment(next)?;
        }
        self.check_reached(synced)?;
        for base in later {
            self.repaired = true;
            self.folder.remove_segment(base)?;
        }
        Ok(())
    }

    fn check_reached(&self, synced: Offset) -> LogResult<()> {
        let (end, active) = (self.state.log_end_offset(), self.state.active());
        let why = format!(
            "there is no sound batch at byte {}, where offset {end} is next, and it was synced up to {synced}",
            active.size
        );
        if end < synced { Err(LogError::damaged(active.log.path(), why)) } else { Ok(()) }
    }

    /// Makes an existing `.log` the active segment, with empty indexes.
    fn begin_segment(&mut self, base: Offset) -> LogResult<()> {
        self.repaired = true;
        self.state.store_loaded_indexes()?;
        let segment = Segment::new(self.folder, base);
        for file in [&segment.offsets.file, &segment.times.file] {
            file.create().and_then(|()| file.assume_dirty())?;
        }
        self.folder.disk().remove(&segment.aborted_file.path())?;
        let log_end_offset = self.state.log_end_offset().max(base);
        self.state.load_log_end_offset(log_end_offset);
        self.state.load_segment(segment);
        Ok(())
    }

    /// Takes in the active segment's batches up to byte `end`, and stops before the first bad one.
    fn scan(&mut self, end: u64, follows: fn(Offset, Offset) -> bool) -> LogResult<Scanner> {
        let state = &mut *self.state;
        let mut scanner =
            Scanner::new(&state.active().log, state.active().size..end, BULK_BYTES, Wait::Allowed)?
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
        let active = self.state.active();
        let mut active_since_ms = None;
        if active.size > 0 {
            // The handle is not kept, so that a partition that stays idle holds no descriptor.
            let file = self.folder.file(active.base, LOG);
            let first = Scanner::new(&file, 0..active.size, HOP_BYTES, Wait::Allowed)?.peek()?;
            let timestamp = first.map(|header| header.max_timestamp).filter(|timestamp| *timestamp >= 0);
            active_since_ms =
                Some(timestamp.map_or_else(|| self.folder.disk().modified_ms(&file.path()), Ok)?);
        }
        self.state.finish_recovery(checkpoint, active_since_ms);
        Ok(())
    }
}
