//! A follower's log: copying the leader's batches as they are, and cutting back what the leader lacks.
//!
//! No leader lacks a committed record, unless it was elected uncleanly or its disk was put back from a copy. So a cut
//! below the high watermark is reported as an error, and the bytes are kept in a folder beside the log's.

use std::path::Path;

use super::checkpoint::{Checkpoint, Saved};
use super::folder::{Folder, LOG, SNAPSHOT, TRUNCATED};
use super::log::Log;
use super::producers::Producers;
use super::scanner::{BULK_BYTES, HOP_BYTES, Scanner};
use super::segment::Segment;
use super::state::Writer;
use super::{LogError, LogResult, aborted, snapshot};
use crate::platform::{Wait, WithPath};
use crate::records::{Batch, Header};
use crate::types::{LeaderEpoch, Offset};

/// For hopping over every header in a long stretch.
const REPLAY_BYTES: usize = 32 << 10;

/// What copying a batch leaves to do.
#[derive(Debug, Clone, Copy, Default)]
pub struct Copied {
    pub wants_write_back: bool,
    /// Compaction left a gap before the batch. Recovery takes one for a torn write, so the batch is
    /// not safe even from a process crash until the next checkpoint.
    pub needs_checkpoint: bool,
}

impl Log {
    /// From now on, only the leader of `epoch` is copied.
    pub fn follow(&self, epoch: LeaderEpoch) {
        self.state.lock().become_follower(epoch);
    }

    /// The epoch of the last batch, and the offset after it.
    pub fn last_position(&self) -> LogResult<(LeaderEpoch, Offset)> {
        let state = self.lock()?;
        Ok((
            state.epochs().at(state.log_end_offset() + -1).unwrap_or(LeaderEpoch::NONE),
            state.log_end_offset(),
        ))
    }

    /// Takes the leader's word for what is committed, as far as this log reaches.
    pub fn copy_high_watermark(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<Offset> {
        let mut state = self.lock_as(Writer::Follower(epoch))?;
        let end = state.log_end_offset();
        state.raise_high_watermark(offset.min(end));
        Ok(state.high_watermark())
    }

    /// Appends a batch that has its offset and epoch. Fails with `OutOfRange` unless it can follow the last.
    pub fn copy(&self, epoch: LeaderEpoch, batch: &Batch, now_ms: i64, wait: Wait) -> LogResult<Copied> {
        let (header, marker, mut needs_checkpoint) = (&batch.header, batch.marker(), false);
        loop {
            let mut state = self.lock_as(Writer::Follower(epoch))?;
            // The epoch is outside the checksum, and `sendfile` can race the leader's own truncation.
            let epochs = state.epochs().at(state.log_end_offset() + -1).unwrap_or(LeaderEpoch(0))..=epoch;
            if header.base_offset < state.log_end_offset()
                || header.last_offset_delta < 0
                || !epochs.contains(&header.leader_epoch)
            {
                return Err(LogError::OutOfRange);
            }
            if header.base_offset > state.log_end_offset() {
                if wait == Wait::Never {
                    return Err(LogError::WouldBlock);
                }
                if state.status().accepts_appends() {
                    state.skip_gap_before(header);
                    needs_checkpoint = true;
                }
            }
            match self.write(&mut state, batch, marker, now_ms) {
                Err(LogError::WouldBlock) if wait == Wait::Allowed => {
                    drop(state);
                    self.make_writable(header, now_ms)?;
                }
                written => return Ok(Copied { wants_write_back: written?, needs_checkpoint }),
            }
        }
    }

    /// Durably throws everything away, and goes on from `offset`. A crash leaves the old log or an empty one.
    pub fn restart_at(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<()> {
        let bounds = self.bounds()?;
        self.replace_with_empty(epoch, offset, bounds.high_watermark > offset.max(bounds.start))
    }

    /// The same, where the leader has all that this log has, and so nothing needs to be kept.
    pub fn copy_again_from(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<()> {
        self.replace_with_empty(epoch, offset, false)
    }

    fn replace_with_empty(&self, epoch: LeaderEpoch, offset: Offset, keeps: bool) -> LogResult<()> {
        {
            let (_cleaning, _rolling) = (self.cleaning.lock(), self.rolling.lock());
            let (mut saved, _syncing) = (self.saved.lock(), self.syncing.lock());
            let mut state = self.lock_as(Writer::Follower(epoch))?;
            let old = state.reset_to(&self.folder, offset);
            drop(state);
            old.segments().iter().for_each(Segment::retire);
            *saved = Saved::default();
            let freed = match keeps {
                true => self
                    .folder
                    .rename_with(TRUNCATED)
                    .map(|kept| self.report_loss(offset, old.high_watermark(), &kept)),
                false => self.folder.delete(),
            };
            self.or_fail(freed.and_then(|()| Ok(self.folder.disk().create_dir(&self.folder.path)?)))?;
        }
        self.roll_if(|_| false)
    }

    /// Durably removes every batch that reaches `offset` or beyond.
    ///
    /// A checkpoint at the new end comes first. A crash after it leaves a tail, which recovery takes back in
    /// as far as it is whole, and which the leader then has cut again.
    pub fn truncate(&self, epoch: LeaderEpoch, offset: Offset) -> LogResult<()> {
        let bounds = self.lock_as(Writer::Follower(epoch))?.bounds();
        if offset >= bounds.end {
            return Ok(());
        }
        if offset <= bounds.start {
            return self.restart_at(epoch, offset);
        }
        // Compaction stays below the high watermark, which only an unclean election cuts into.
        let _cleaning = (offset < bounds.high_watermark).then(|| self.cleaning.lock());
        let (_rolling, mut saved) = (self.rolling.lock(), self.saved.lock());
        self.lock_as(Writer::Follower(epoch))?.status_mut().pause_appends();
        let cut = self.save(&mut saved, None).and_then(|()| self.cut(&mut saved, epoch, offset));
        let mut state = self.state.lock();
        match &cut {
            Ok(()) | Err(LogError::OtherWriter) => state.status_mut().resume_appends(),
            Err(error) => state.status_mut().fail(&self.folder, error),
        }
        cut
    }

    /// Everything is synced and checkpointed, and nothing is being appended.
    fn cut(&self, saved: &mut Saved, epoch: LeaderEpoch, offset: Offset) -> LogResult<()> {
        let (kept, end) = self.segment_before(offset)?;
        if end < self.bounds()?.high_watermark {
            self.keep_tail(&kept, end)?;
        }
        let producers = self.producers_at(saved.checkpoint().producers_floor, end)?;
        let snapshot = snapshot::encode(&producers);

        let _syncing = self.syncing.lock();
        self.folder.forget_synced()?;
        let mut state = self.lock_as(Writer::Follower(epoch))?;
        let files = kept.files().map(Clone::clone);
        let sizes = kept.file_sizes();
        let index = state.segments().index_of(kept.base);
        let had_aborted = !state.segments()[index].aborted.is_empty();
        let removed = state.truncate_to(end, kept, producers);
        let old = saved.checkpoint();
        let checkpoint = Checkpoint::after(&state, old);
        drop(state);

        if end != old.producers_floor {
            self.folder.disk().write(&self.folder.numbered(end, SNAPSHOT), &snapshot)?;
            self.folder.sync()?;
        }
        checkpoint.write(&self.folder)?;
        checkpoint.remove_snapshots_of(old, &self.folder)?;
        saved.replace_checkpoint(checkpoint);
        for segment in removed.iter().rev() {
            segment.retire();
            self.folder.remove_segment(segment.base)?;
        }
        self.folder.sync()?;
        for (file, size) in files.iter().zip(sizes).take(3 + usize::from(had_aborted)) {
            file.truncate(size).and_then(|()| file.sync())?;
        }
        Ok(())
    }

    /// Copies all that follows `kept`, from offset `end` on, into a new folder.
    fn keep_tail(&self, kept: &Segment, end: Offset) -> LogResult<()> {
        let state = self.lock()?;
        let segments = state.segments().starting_at(kept.base);
        let files: Vec<_> = segments.iter().map(|it| (it.base, it.log.clone(), it.size)).collect();
        let committed = state.high_watermark();
        drop(state);
        let aside = Folder { store: self.folder.store.clone(), path: self.folder.sibling(TRUNCATED) };
        aside.disk().create_dir(&aside.path)?;
        let mut buffer = vec![0; BULK_BYTES];
        for (base, file, size) in files {
            let (path, from) =
                (aside.numbered(base.max(end), LOG), if base == kept.base { kept.size } else { 0 });
            let copy = aside.disk().create(&path)?;
            for position in (from..size).step_by(BULK_BYTES) {
                let piece = &mut buffer[..BULK_BYTES.min((size - position) as usize)];
                file.read_at(piece, position, Wait::Allowed)?;
                copy.write_at(piece, &[], position - from).at(&path)?;
            }
            copy.sync().at(&path)?;
        }
        aside.sync().and_then(|()| aside.sync_name())?;
        self.report_loss(end, committed, &aside.path);
        Ok(())
    }

    fn report_loss(&self, from: Offset, committed: Offset, kept: &Path) {
        tracing::error!(
            "{} had committed the records from offset {from} up to {committed}, and its leader does not have them all. That \
             leader was elected uncleanly, or runs on an old copy of its disk, or compaction has removed them there. The \
             records are cut from the log, and kept in {} until you delete it",
            self.folder.path.display(),
            kept.display()
        );
    }

    /// What is left of the segment that holds `offset`, and where the log then ends.
    fn segment_before(&self, offset: Offset) -> LogResult<(Segment, Offset)> {
        let state = self.lock()?;
        let (seek, mut kept) =
            (state.seek(offset), state.segments()[state.segments().index_of(offset)].clone());
        drop(state);
        let (scanner, first_cut) = seek.finish(HOP_BYTES, Wait::Allowed)?;
        let end = first_cut.map_or(offset, |header| header.base_offset.min(offset));
        let (size, relative_end) = (scanner.position(), end - kept.base);

        kept.offsets.keep_while(|entry| u64::from(entry.position) < size)?;
        kept.times.keep_while(|entry| i64::from(entry.offset) < relative_end)?;
        kept.aborted.retain(|aborted| aborted.marker_offset < end);
        (kept.size, kept.aborted_stored) = (size, kept.aborted.len());
        // The time index knows the largest timestamp up to the last indexed batch.
        kept.newest = kept.times.last().unwrap_or(Segment::NO_NEWEST);
        let indexed = kept.offsets.last().map_or(0, |entry| entry.position.into());
        let mut scanner = Scanner::new(&kept.log, indexed..size, HOP_BYTES, Wait::Allowed)?;
        while let Some(header) = scanner.peek()? {
            kept.note_timestamp(&header);
            scanner.skip(&header);
        }
        Ok((kept, end))
    }

    /// Replays up to `end`, from the snapshot at `floor` if all that followed it is still there.
    fn producers_at(&self, floor: Offset, end: Offset) -> LogResult<Producers> {
        let state = self.lock()?;
        let (first, cleaned_to) =
            (state.segments().first_base_offset(), state.compaction().first_dirty_offset());
        drop(state);
        let stored = self.folder.disk().read(&self.folder.numbered(floor, SNAPSHOT))?;
        let stored = stored.filter(|_| (first.max(cleaned_to)..=end).contains(&floor));
        let (mut producers, mut offset) = match stored.and_then(|bytes| snapshot::decode(&bytes).ok()) {
            Some(producers) => (producers, floor),
            None => (Producers::default(), first),
        };
        while offset < end {
            let seek = self.lock()?.seek(offset);
            offset = seek.end;
            let (mut scanner, _) = seek.finish(REPLAY_BYTES, Wait::Allowed)?;
            while let Some(header) = scanner.peek()?.filter(|header| header.base_offset < end) {
                replay(&mut producers, &mut scanner, &header)?;
            }
        }
        Ok(producers)
    }
}

fn replay(producers: &mut Producers, scanner: &mut Scanner, header: &Header) -> LogResult<()> {
    if header.is_control() {
        producers.apply(header, scanner.read(header)?.ok_or_else(|| scanner.damaged())?.marker());
    } else if header.producer.is_some() {
        producers.apply(header, None);
    }
    scanner.skip(header);
    Ok(())
}

impl Segment {
    /// In the order of [`Segment::files`], for a segment whose indexes are all stored.
    fn file_sizes(&self) -> [u64; 4] {
        let aborted_bytes = (self.aborted.len() * aborted::ENTRY_LEN) as u64;
        [self.size, self.offsets.stored_bytes(), self.times.stored_bytes(), aborted_bytes]
    }
}
