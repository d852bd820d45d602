//! The `recovery-point` file: the one file that says what in a partition directory can be trusted after a
//! crash.
//!
//! Everything below the recovery point is synced to disk: batches, index entries, the producer snapshot and
//! the leader epochs. Recovery scans only what follows. Replacing the file is also the moment at which
//! retention and compaction take effect. The unlinks and renames come afterwards, and recovery repeats them
//! after a crash.
//!
//! The layout is `version i16 = 1, CRC-32C u32`, and then the fields of [`Checkpoint`] in order: the topic
//! id, and every other value as an i64. The first release of ottla neither writes nor reads the last field.

use std::collections::BTreeSet;
use std::ops::Range;

use super::epochs::{self, Epochs};
use super::folder::{Folder, SNAPSHOT};
use super::index::TimeEntry;
use super::log::Log;
use super::segment::Spills;
use super::state::{Point, State};
use super::{LogError, LogResult, snapshot};
use crate::protocol::wire::{self, Malformed, Reader};
use crate::types::{Offset, TopicId};

pub(super) const FILE: &str = "recovery-point";
const VERSION: i16 = 1;

/// The content of a `recovery-point` file.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(super) struct Checkpoint {
    /// The topic id. `partition.metadata` holds it too, but that file has no checksum.
    pub topic_id: TopicId,
    /// The recovery point: the end of the log when the checkpoint was made.
    pub point: Point,
    /// How many entries the offset index of the recovery point's segment had.
    pub offset_entries: usize,
    /// How many entries the time index of that segment had.
    pub time_entries: usize,
    /// The largest timestamp of that segment, and its relative offset.
    pub newest: (i64, i32),
    pub log_start: Offset,
    pub high_watermark: Offset,
    /// The offset of a second producer snapshot, at or below the high watermark. A truncation rebuilds the
    /// producer state from there, and so need not replay the whole log.
    pub producers_floor: Offset,
    /// The base offset of the first segment. Recovery removes any older segment, which retention had not yet
    /// unlinked.
    pub first_segment: Offset,
    /// The size of all segments below the recovery point, by which recovery notices a missing or short file.
    pub total_bytes: u64,
    /// The number of aborted transactions below the recovery point, which does the same for `.txnindex`
    /// files.
    pub total_aborted: usize,
    /// The wrapping sum of the segments' largest timestamps. It reveals a damaged time index, which could
    /// otherwise make retention delete a segment early.
    pub total_newest: i64,
    /// The first dirty offset, below which the log is compacted.
    pub cleaned_to: Offset,
    /// The earliest time at which compaction may remove a tombstone or a transaction marker.
    pub next_delete_horizon_ms: i64,
    /// A swap that compaction has committed: the `.cleaned` files whose base offset is the start of this
    /// range replace all segments in the range. The range is empty if there is no swap.
    pub swap: Range<Offset>,
    /// Whether a rebuild of the indexes has begun and not finished. If so, the index files cannot be trusted.
    pub rebuilding: bool,
    /// The purge offset: the offset after the last tombstone or transaction marker that compaction has
    /// removed.
    pub purged_to: Offset,
}

/// What the `recovery-point` and `leader-epoch-checkpoint` files hold, so that an unchanged one is not
/// written again.
#[derive(Debug, Default)]
pub(super) struct Saved {
    checkpoint: Checkpoint,
    epochs: Epochs,
}

impl Saved {
    /// What recovery found on disk, or what an import starts from.
    pub fn new(checkpoint: Checkpoint, epochs: Epochs) -> Self {
        Self { checkpoint, epochs }
    }

    /// The checkpoint that recovery would start from after a crash.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Notes that a truncation has written `checkpoint`, and left the leader epoch file as it was.
    pub fn replace_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint = checkpoint;
    }
}

impl Log {
    /// Syncs the log and moves the recovery point to the log end offset. Does nothing if nothing has changed
    /// since the last checkpoint. A full disk leaves the log in service, unless a gap in the offsets depends
    /// on this checkpoint. Any other failure takes the log offline.
    pub fn checkpoint(&self) -> LogResult<()> {
        let mut saved = self.saved.lock();
        let state = self.lock()?;
        if state.status().is_blank() || Checkpoint::after(&state, &saved.checkpoint) == saved.checkpoint {
            return Ok(());
        }
        let is_needed = state.offsets().has_uncheckpointed_gap();
        drop(state);
        if is_needed { self.save(&mut saved, None) } else { self.try_save(&mut saved, None) }
    }

    /// Writes a blank log's topic id and first checkpoint, and makes its directory durable. This must come
    /// before the first segment is created.
    pub(super) fn save_first(&self) -> LogResult<()> {
        let mut saved = self.saved.lock();
        saved.checkpoint = Checkpoint { topic_id: self.topic_id, ..Checkpoint::of(&*self.lock()?) };
        self.folder.write_topic_id(self.topic_id)?;
        let start = saved.checkpoint.point.offset;
        // Recovery assumes an empty producer state and no leader epochs only for a log that starts at offset
        // 0. Any other log needs the two files.
        if start != Offset(0) {
            self.folder
                .disk()
                .write(&self.folder.numbered(start, SNAPSHOT), &snapshot::encode(&Default::default()))?;
            self.folder
                .disk()
                .write(&self.folder.path.join(epochs::FILE), saved.epochs.encode().as_bytes())?;
            self.folder.sync()?;
        }
        self.folder.disk().write(&self.folder.path.join(FILE), &saved.checkpoint.encode())?;
        self.folder.sync()?;
        self.folder.sync_name()
    }

    /// Like [`Self::try_write_checkpoint`], but any failure takes the log offline, even a full disk.
    pub(super) fn save(&self, saved: &mut Saved, swap: Option<Range<Offset>>) -> LogResult<()> {
        self.or_fail(self.try_save(saved, swap))
    }

    /// Syncs everything that a checkpoint relies on, and then replaces the checkpoint file. `swap` is the
    /// range of segments that compaction's output replaces, if any. On a full disk this fails, but the
    /// previous checkpoint stays in force and the log stays in service.
    pub(super) fn try_save(&self, saved: &mut Saved, swap: Option<Range<Offset>>) -> LogResult<()> {
        let state = self.lock()?;
        let checkpoint =
            Checkpoint { swap: swap.unwrap_or_default(), ..Checkpoint::after(&state, &saved.checkpoint) };
        let offset = checkpoint.point.offset;
        let old_offset = saved.checkpoint.point.offset;
        let producers = (offset != old_offset || saved.checkpoint.rebuilding)
            .then(|| snapshot::encode(state.producers()));
        let index_writes = unstored(&state, saved);
        let epochs = state.epochs().clone();
        drop(state);

        self.or_fail_unless_full((|| {
            let disk = self.folder.disk();
            self.write_spills(&index_writes)?;
            self.sync()?;
            index_writes.iter().try_for_each(|(_, writes)| writes.sync())?;
            if let Some(bytes) = &producers {
                disk.write(&self.folder.numbered(offset, SNAPSHOT), bytes)?;
            }
            // Both branches sync the directory, so the names of new files are durable before the checkpoint
            // relies on them.
            if epochs == saved.epochs {
                self.folder.sync()?;
            } else {
                disk.replace(&self.folder.path.join(epochs::FILE), epochs.encode().as_bytes())?;
            }
            checkpoint.write(&self.folder)?;
            checkpoint.remove_snapshots_of(&saved.checkpoint, &self.folder)
        })())
        .inspect_err(|_| {
            saved.epochs = Epochs::unsaved();
            if !saved.checkpoint.needs_snapshot(offset) && self.lock().is_ok() {
                let _ = self.folder.disk().remove(&self.folder.numbered(offset, SNAPSHOT));
            }
        })?;
        self.state.lock().offsets_mut().mark_checkpointed(offset);
        *saved = Saved { checkpoint, epochs };
        Ok(())
    }

    /// Writes pending index entries to their files, without an fsync.
    pub(super) fn store_indexes(&self, saved: &Saved) -> LogResult<()> {
        let index_writes = unstored(&*self.lock()?, saved);
        self.or_fail_unless_full(self.write_spills(&index_writes))
    }

    fn write_spills(&self, index_writes: &[(Offset, Spills)]) -> LogResult<()> {
        for (base, writes) in index_writes {
            writes.write()?;
            self.lock()?.segments_mut().mark_indexes_stored(*base, writes);
        }
        Ok(())
    }
}

/// The pending index entries of each segment that may have changed since the last checkpoint, by base offset.
fn unstored(state: &State, saved: &Saved) -> Vec<(Offset, Spills)> {
    let from = if saved.checkpoint.rebuilding {
        0
    } else {
        state.segments().index_of(saved.checkpoint.point.segment)
    };
    state.segments()[from..].iter().map(|segment| (segment.base, segment.unstored())).collect()
}

impl Checkpoint {
    /// The checkpoint of `state` that is to replace `previous`. Its second producer snapshot is the first of
    /// these that is at or below the high watermark: the new snapshot at the log end offset, or one of the
    /// two that `previous` kept.
    pub fn after(state: &State, previous: &Self) -> Self {
        let snapshots = [state.log_end_offset(), previous.point.offset, previous.producers_floor];
        let floor = snapshots.into_iter().find(|offset| *offset <= state.high_watermark());
        Self { topic_id: previous.topic_id, producers_floor: floor.unwrap_or_default(), ..Self::of(state) }
    }

    /// Whether this checkpoint relies on the producer snapshot at `offset`.
    pub fn needs_snapshot(&self, offset: Offset) -> bool {
        offset == self.point.offset || offset == self.producers_floor
    }

    /// Removes the producer snapshots that `previous` relied on and this checkpoint does not.
    pub fn remove_snapshots_of(&self, previous: &Self, dir: &Folder) -> LogResult<()> {
        let snapshots = BTreeSet::from([previous.point.offset, previous.producers_floor]);
        let mut unneeded = snapshots.into_iter().filter(|offset| !self.needs_snapshot(*offset));
        Ok(unneeded.try_for_each(|offset| dir.disk().remove(&dir.numbered(offset, SNAPSHOT)))?)
    }

    /// Describes `state` as a checkpoint, without a topic id or a second producer snapshot.
    pub fn of(state: &State) -> Self {
        let active = state.active();
        let TimeEntry { timestamp, offset } = active.newest;
        Self {
            topic_id: TopicId::NONE,
            point: state.end_point(),
            offset_entries: active.offsets.len(),
            time_entries: active.times.len(),
            newest: (timestamp, offset),
            log_start: state.log_start_offset(),
            high_watermark: state.high_watermark(),
            producers_floor: Offset(0),
            first_segment: state.segments().first_base_offset(),
            total_bytes: state.segments().size_bytes(),
            total_aborted: state.segments().iter().map(|segment| segment.aborted.len()).sum(),
            total_newest: state
                .segments()
                .iter()
                .fold(0, |sum, segment| sum.wrapping_add(segment.newest.timestamp)),
            cleaned_to: state.compaction().first_dirty_offset(),
            next_delete_horizon_ms: state.compaction().next_delete_horizon_ms(),
            swap: Range::default(),
            rebuilding: false,
            purged_to: state.compaction().purges().end,
        }
    }

    /// Replaces the file atomically and durably. Everything that the checkpoint relies on must be synced.
    pub fn write(&self, dir: &Folder) -> LogResult<()> {
        Ok(dir.disk().replace(&dir.path.join(FILE), &self.encode())?)
    }

    /// Returns `None` if the file is missing or its checksum is wrong. Fails if a newer release wrote it.
    pub fn read(dir: &Folder) -> LogResult<Option<Self>> {
        let path = dir.path.join(FILE);
        let bytes = dir.disk().read(&path)?.unwrap_or_default();
        match wire::unseal(&bytes) {
            Ok((VERSION, mut body)) => {
                Self::decode(&mut body).map(Some).map_err(|why| LogError::damaged(path, why))
            }
            // A file of zeros can pass as version 0 with an empty body and a matching checksum. Treat it like
            // a wrong checksum.
            Ok((0, _)) | Err(_) => Ok(None),
            Ok((version, _)) => {
                Err(LogError::damaged(path, format!("version {version} is from a newer release")))
            }
        }
    }

    fn encode(&self) -> Vec<u8> {
        let body = wire::encode(false, |writer| {
            writer
                .id(self.topic_id)
                .i64(self.point.offset.0)
                .i64(self.point.segment.0)
                .u64(self.point.position);
            writer.u64(self.offset_entries as u64).u64(self.time_entries as u64);
            writer.i64(self.newest.0).i64(self.newest.1.into());
            writer
                .i64(self.log_start.0)
                .i64(self.high_watermark.0)
                .i64(self.producers_floor.0)
                .i64(self.first_segment.0);
            writer.u64(self.total_bytes).u64(self.total_aborted as u64).i64(self.total_newest);
            writer.i64(self.cleaned_to.0).i64(self.next_delete_horizon_ms);
            writer.i64(self.swap.start.0).i64(self.swap.end.0).i64(self.rebuilding.into());
            writer.i64(self.purged_to.0);
        });
        wire::seal(VERSION, &body)
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let checkpoint = Self {
            topic_id: reader.id()?,
            point: Point {
                offset: Offset(reader.i64()?),
                segment: Offset(reader.i64()?),
                position: reader.u64()?,
            },
            offset_entries: reader.u64()? as usize,
            time_entries: reader.u64()? as usize,
            newest: (reader.i64()?, reader.i64()? as i32),
            log_start: Offset(reader.i64()?),
            high_watermark: Offset(reader.i64()?),
            producers_floor: Offset(reader.i64()?),
            first_segment: Offset(reader.i64()?),
            total_bytes: reader.u64()?,
            total_aborted: reader.u64()? as usize,
            total_newest: reader.i64()?,
            cleaned_to: Offset(reader.i64()?),
            next_delete_horizon_ms: reader.i64()?,
            swap: Offset(reader.i64()?)..Offset(reader.i64()?),
            rebuilding: reader.i64()? != 0,
            purged_to: Offset(0),
        };
        // The first release did not write the purge offset. For its files, assume that compaction purged as
        // far as it cleaned.
        let purged_to = if reader.rest().is_empty() { checkpoint.cleaned_to } else { Offset(reader.i64()?) };
        Ok(Self { purged_to, ..checkpoint })
    }
}
