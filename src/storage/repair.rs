//! Verifying and repairing a partition of a stopped node, for `ottla log verify` and `ottla log repair`.
//!
//! A repair drops only the damaged byte ranges, which leaves gaps in the offsets as compaction does. The log
//! end offset stays where it was, so no offset is used twice. Each step can be repeated after a crash.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::folder::{DAMAGED, Folder, LOG};
use super::lost_markers::Transactions;
use super::state::Point;
use super::walk::{self, Walk};
use super::{LogError, LogResult, Store};
use crate::platform::{DiskResult, WithPath};
use crate::records::Batch;
use crate::types::Offset;

/// The findings from reading every batch of one partition, and the plan for its repair.
#[derive(Debug)]
pub struct Survey {
    folder: Folder,
    checkpoint: Option<Checkpoint>,
    pub batches: u64,
    pub records: u64,
    pub bytes: u64,
    /// The damage to data that had been synced.
    pub damage: Vec<Damage>,
    /// Torn writes past the synced offset. They are not damage, and the next start truncates them.
    pub torn: Vec<Damage>,
    /// The last offset of each transaction whose marker may have been in a damaged range, and cannot be
    /// restored.
    pub undecided: Vec<Offset>,
    transactions: Transactions,
    /// The offset after the last valid batch so far. Once the survey is complete, the log end offset to keep.
    end: Offset,
}

/// A range of a segment file that holds no valid batch.
#[derive(Debug, Clone)]
pub struct Damage {
    pub file: PathBuf,
    /// The byte positions in the file. The range is empty if the damage is that bytes are missing.
    pub bytes: Range<u64>,
    /// The offsets that the lost records may have had.
    pub offsets: Range<Offset>,
    pub why: &'static str,
    /// The transaction markers that a repair writes in place of the damaged bytes.
    pub markers: Vec<Batch>,
}

impl Survey {
    /// Reads every batch in the partition directory `path`, and changes nothing. `progress` is called with
    /// the size of each batch or damaged range.
    pub fn take(store: &Arc<Store>, path: PathBuf, progress: &mut dyn FnMut(u64)) -> LogResult<Self> {
        let dir = Folder { store: store.clone(), path };
        let checkpoint = Checkpoint::read(&dir)?;
        let mut segments = walk::segments_in(&dir.path)?;
        if checkpoint.as_ref().is_some_and(|checkpoint| !checkpoint.swap.is_empty())
            && !walk::numbered_in(&dir.path, "log.cleaned")?.is_empty()
        {
            return Err(LogError::damaged(
                dir.path,
                "a crash interrupted its compaction, which the next start finishes",
            ));
        }
        if !segments.is_empty() {
            dir.read_topic_id()?;
        }
        segments.retain(|(base, _)| {
            checkpoint.as_ref().is_none_or(|checkpoint| *base >= checkpoint.first_segment)
        });
        let last = segments.last().map_or(Offset(0), |(base, _)| *base);
        let point = checkpoint
            .as_ref()
            .map_or(Point { offset: last, segment: last, position: 0 }, |checkpoint| checkpoint.point);
        let synced = if checkpoint.is_some() { point.offset.max(dir.read_synced()?) } else { last };
        let end = checkpoint.as_ref().map_or(Offset(0), |checkpoint| checkpoint.first_segment);
        let mut survey = Self {
            folder: dir,
            checkpoint,
            batches: 0,
            records: 0,
            bytes: 0,
            damage: Vec::new(),
            torn: Vec::new(),
            undecided: Vec::new(),
            transactions: Transactions::default(),
            end,
        };
        // How many bytes the segment files hold below the recovery point.
        let mut covered_bytes = 0;
        for (index, (base, path)) in segments.iter().enumerate() {
            let mut reader = Walk::open(path)?;
            let next = segments.get(index + 1).map_or(Offset(i64::MAX), |(next, _)| *next);
            survey.end = survey.end.max(*base);
            survey.walk(&mut reader, *base, next, point, synced, progress)?;
            covered_bytes += if *base < point.segment {
                reader.size
            } else {
                reader.size.min(point.position) * u64::from(*base == point.segment)
            };
        }
        let is_end_reported = survey.damage.last().is_some_and(|last| last.offsets.end >= synced);
        let (file, size) = match segments.last() {
            Some((_, path)) => (path.clone(), survey.folder.disk().size(path)?),
            None => (survey.folder.path.clone(), 0),
        };
        if survey.end < synced && !is_end_reported {
            survey.transactions.meet_damage(survey.damage.len());
            survey.damage.push(Damage {
                file,
                bytes: size..size,
                offsets: survey.end..synced,
                why: "it ends before what was synced",
                markers: Vec::new(),
            });
        }
        let missing_tail_bytes = if last == point.segment { point.position.saturating_sub(size) } else { 0 };
        if let Some(checkpoint) = survey
            .checkpoint
            .as_ref()
            .filter(|checkpoint| covered_bytes + missing_tail_bytes < checkpoint.total_bytes)
        {
            let file = survey.folder.path.clone();
            let offsets = checkpoint.first_segment..point.offset;
            survey.damage.push(Damage {
                file,
                bytes: 0..0,
                offsets,
                why: "a segment is missing or too short",
                markers: Vec::new(),
            });
        }
        survey.end = survey.end.max(synced);
        survey.undecided = std::mem::take(&mut survey.transactions).restore(
            &survey.folder,
            point.offset,
            &mut survey.damage,
        )?;
        Ok(survey)
    }

    /// Surveys the segment at `base`. `next` is the next segment's base offset, `point` the recovery point,
    /// and `synced` the offset below which a bad batch is damage and not a torn write.
    fn walk(
        &mut self,
        reader: &mut Walk,
        base: Offset,
        next: Offset,
        point: Point,
        synced: Offset,
        progress: &mut dyn FnMut(u64),
    ) -> LogResult<()> {
        let mut follows_bad_range = false;
        while !reader.is_at_end() {
            // The CRC does not cover a batch's base offset, so a gap before a batch may mean that its offset
            // is damaged. Accept a gap only after a bad range, or where compaction can have left it: below
            // the recovery point, and with no overlap with the next batch.
            let start = reader.position;
            let is_covered = (base, start) < (point.segment, point.position);
            let limit = if is_covered { next.min(point.offset) } else { next };
            let mut header = reader.peek(self.end..limit)?.map(|(header, _)| header);
            if let Some(found) = header.filter(|header| header.base_offset > self.end && !follows_bad_range) {
                let after = reader.header_at(start + found.size() as u64)?;
                header = header.filter(|_| {
                    is_covered && after.is_none_or(|after| after.base_offset >= found.next_offset())
                });
            }
            follows_bad_range = header.is_none();
            if let Some(header) = header {
                let marker = if header.is_control() {
                    reader.next_batch()?.and_then(|batch| batch.marker())
                } else {
                    None
                };
                self.transactions.pass(&header, marker);
                reader.position = start + header.size() as u64;
                self.batches += 1;
                self.records += header.record_count.max(0) as u64;
                self.end = header.next_offset();
            } else {
                let next_valid =
                    if reader.skip_damage(self.end..next.min(Offset(base.0.saturating_add(1 << 31))))? {
                        reader.header_at(reader.position)?
                    } else {
                        None
                    };
                let until = next_valid
                    .map_or(if next.0 == i64::MAX { synced.max(self.end) } else { next }, |header| {
                        header.base_offset
                    });
                let bad_range = Damage {
                    file: reader.path.clone(),
                    bytes: start..reader.position,
                    offsets: self.end..until,
                    why: "there is no sound batch",
                    markers: Vec::new(),
                };
                if is_covered || self.end < synced {
                    self.transactions.meet_damage(self.damage.len());
                    self.damage.push(bad_range);
                } else {
                    self.torn.push(bad_range);
                }
            }
            self.bytes += reader.position - start;
            progress(reader.position - start);
        }
        Ok(())
    }

    /// Rewrites the segments without their damaged and torn ranges, and with the restored markers. The
    /// dropped bytes are first copied to a new directory, whose path is returned. The next start rebuilds the
    /// indexes.
    pub fn repair(&self) -> LogResult<PathBuf> {
        let dir = &self.folder;
        let disk = dir.disk();
        let mut bad_ranges: Vec<_> = self
            .damage
            .iter()
            .chain(&self.torn)
            .filter(|range| !range.bytes.is_empty() || !range.markers.is_empty())
            .collect();
        bad_ranges.sort_by_key(|range| (&range.file, range.bytes.start));
        let backup_path = dir.sibling(DAMAGED);
        disk.create_dir(&backup_path)?;
        for Damage { file, bytes, .. } in &bad_ranges {
            let name = file.with_added_extension(bytes.start.to_string());
            extract(
                file,
                &[(bytes.clone(), &[])],
                &backup_path.join(name.file_name().expect("a segment has a name")),
            )?;
        }
        disk.sync_dir(&backup_path)?;
        dir.sync_name()?;

        let first = walk::segments_in(&dir.path)?.first().map_or(self.end, |(base, _)| *base);
        let before = self.checkpoint.clone().unwrap_or(Checkpoint {
            log_start: first,
            first_segment: first,
            ..Checkpoint::default()
        });
        if disk.size(&dir.numbered(self.end, LOG)).is_err() {
            disk.write(&dir.numbered(self.end, LOG), &[])?;
        }
        dir.sync()?;
        let point = Point { offset: self.end, segment: self.end, position: 0 };
        Checkpoint { point, total_bytes: 0, swap: Range::default(), rebuilding: true, ..before }
            .write(dir)?;
        for same_file in bad_ranges.chunk_by(|a, b| a.file == b.file) {
            let file = &same_file[0].file;
            let mut from = 0;
            let ends = same_file
                .iter()
                .map(|range| (range.bytes.clone(), &range.markers[..]))
                .chain([(u64::MAX..u64::MAX, &[][..])]);
            let valid_parts: Vec<_> = ends
                .map(|(bad, markers)| (std::mem::replace(&mut from, bad.end)..bad.start, markers))
                .collect();
            let temporary = file.with_added_extension("tmp");
            extract(file, &valid_parts, &temporary)?;
            disk.rename(&temporary, file)?;
        }
        dir.sync().map(|()| backup_path)
    }
}

/// Copies byte ranges of the file `from` to a new file `to`, each range followed by its batches, and syncs
/// the new file. The modification time is kept, because retention uses it for records without timestamps.
fn extract(from: &Path, parts: &[(Range<u64>, &[Batch])], to: &Path) -> DiskResult<()> {
    let mut source = File::open(from).at(from)?;
    let mut target = File::create(to).at(to)?;
    for (part, batches) in parts {
        source.seek(SeekFrom::Start(part.start)).at(from)?;
        io::copy(&mut (&source).take(part.end - part.start), &mut target).at(to)?;
        batches.iter().try_for_each(|batch| target.write_all(&batch.to_bytes())).at(to)?;
    }
    source
        .metadata()
        .and_then(|metadata| metadata.modified())
        .and_then(|time| target.set_modified(time))
        .and_then(|()| target.sync_all())
        .at(to)
}
