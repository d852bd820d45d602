//! `recovery-point`: the one file that says what in a partition's folder can be trusted.
//!
//! Everything below its point is synced: batches, index entries, the producer snapshot and the leader
//! epochs. Recovery scans only what follows. Replacing the file is also the moment at which retention
//! and compaction take effect; the unlinks and renames that follow can be repeated after a crash.
//!
//! The file is `version i16 = 1, CRC-32C u32`, then the fields of [`Checkpoint`] in order: the id, and each
//! other as an i64. The first release neither writes nor reads the last field.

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

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(super) struct Checkpoint {
    /// `partition.metadata` has it too, but no checksum.
    pub topic_id: TopicId,
    pub point: Point,
    /// How far the indexes of the point's segment reach, and its largest timestamp with its offset.
    pub offset_entries: usize,
    pub time_entries: usize,
    pub newest: (i64, i32),
    pub log_start: Offset,
    pub high_watermark: Offset,
    /// A second producer snapshot is kept here, at or below the high watermark, for a truncation to replay from.
    pub producers_floor: Offset,
    /// Older segments are left-overs of retention.
    pub first_segment: Offset,
    /// Totals below the point, which show whether a file has gone missing. The sum of the segments'
    /// largest timestamps guards retention against a damaged time index.
    pub total_bytes: u64,
    pub total_aborted: usize,
    pub total_newest: i64,
    pub cleaned_to: Offset,
    pub next_delete_horizon_ms: i64,
    /// The `.cleaned` files at the start of this range replace all segments in it. Empty if none do.
    pub swap: Range<Offset>,
    /// A rebuild of the indexes has begun, so they cannot be trusted until it ends.
    pub rebuilding: bool,
    /// The offset after the last tombstone or marker that compaction has removed.
    pub purged_to: Offset,
}

/// What is on the disk.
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
    /// Moves the recovery point to the end of the log, unless nothing has changed.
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

    /// Makes a blank log's folder durable, before its first segment.
    pub(super) fn save_first(&self) -> LogResult<()> {
        let mut saved = self.saved.lock();
        saved.checkpoint = Checkpoint { topic_id: self.topic_id, ..Checkpoint::of(&*self.lock()?) };
        self.folder.write_topic_id(self.topic_id)?;
        let start = saved.checkpoint.point.offset;
        // Recovery takes a folder for blank only if it begins at zero.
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

    pub(super) fn save(&self, saved: &mut Saved, swap: Option<Range<Offset>>) -> LogResult<()> {
        self.or_fail(self.try_save(saved, swap))
    }

    /// On a full disk, the last checkpoint stays in force and the log in service.
    pub(super) fn try_save(&self, saved: &mut Saved, swap: Option<Range<Offset>>) -> LogResult<()> {
        let state = self.lock()?;
        let checkpoint =
            Checkpoint { swap: swap.unwrap_or_default(), ..Checkpoint::after(&state, &saved.checkpoint) };
        let (offset, old_offset) = (checkpoint.point.offset, saved.checkpoint.point.offset);
        let producers = (offset != old_offset || saved.checkpoint.rebuilding)
            .then(|| snapshot::encode(state.producers()));
        let (spills, epochs) = (unstored(&state, saved), state.epochs().clone());
        drop(state);

        self.or_fail_unless_full((|| {
            let disk = self.folder.disk();
            self.write_spills(&spills)?;
            self.sync()?;
            spills.iter().try_for_each(|(_, spills)| spills.sync())?;
            if let Some(bytes) = &producers {
                disk.write(&self.folder.numbered(offset, SNAPSHOT), bytes)?;
            }
            // Either way the folder is synced, so the new names are durable before they are relied on.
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

    /// Moves index entries from memory to their files, without a sync.
    pub(super) fn store_indexes(&self, saved: &Saved) -> LogResult<()> {
        let spills = unstored(&*self.lock()?, saved);
        self.or_fail_unless_full(self.write_spills(&spills))
    }

    fn write_spills(&self, spills: &[(Offset, Spills)]) -> LogResult<()> {
        for (base, spills) in spills {
            spills.write()?;
            self.lock()?.segments_mut().mark_indexes_stored(*base, spills);
        }
        Ok(())
    }
}

/// What the index files lack, for each segment that may have changed since the checkpoint.
fn unstored(state: &State, saved: &Saved) -> Vec<(Offset, Spills)> {
    let from = if saved.checkpoint.rebuilding {
        0
    } else {
        state.segments().index_of(saved.checkpoint.point.segment)
    };
    state.segments()[from..].iter().map(|segment| (segment.base, segment.unstored())).collect()
}

impl Checkpoint {
    /// The one to follow `previous`, whose snapshots are the others that the floor can be at.
    pub fn after(state: &State, previous: &Self) -> Self {
        let snapshots = [state.log_end_offset(), previous.point.offset, previous.producers_floor];
        let floor = snapshots.into_iter().find(|offset| *offset <= state.high_watermark());
        Self { topic_id: previous.topic_id, producers_floor: floor.unwrap_or_default(), ..Self::of(state) }
    }

    pub fn needs_snapshot(&self, offset: Offset) -> bool {
        offset == self.point.offset || offset == self.producers_floor
    }

    pub fn remove_snapshots_of(&self, previous: &Self, folder: &Folder) -> LogResult<()> {
        let snapshots = BTreeSet::from([previous.point.offset, previous.producers_floor]);
        let mut unneeded = snapshots.into_iter().filter(|offset| !self.needs_snapshot(*offset));
        Ok(unneeded.try_for_each(|offset| folder.disk().remove(&folder.numbered(offset, SNAPSHOT)))?)
    }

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

    pub fn write(&self, folder: &Folder) -> LogResult<()> {
        Ok(folder.disk().replace(&folder.path.join(FILE), &self.encode())?)
    }

    /// `None` if the file is missing or its checksum is wrong.
    pub fn read(folder: &Folder) -> LogResult<Option<Self>> {
        let path = folder.path.join(FILE);
        let bytes = folder.disk().read(&path)?.unwrap_or_default();
        match wire::unseal(&bytes) {
            Ok((VERSION, mut body)) => {
                Self::decode(&mut body).map(Some).map_err(|why| LogError::damaged(path, why))
            }
            // A file of zeros has a right checksum for its empty body.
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
        // Without the field, anything that was compacted may have been purged.
        let purged_to = if reader.rest().is_empty() { checkpoint.cleaned_to } else { Offset(reader.i64()?) };
        Ok(Self { purged_to, ..checkpoint })
    }
}
