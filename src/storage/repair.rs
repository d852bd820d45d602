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
use super::lost_markers::LostMarkerFinder;
use super::partition_dir::{DAMAGED, LOG, PartitionDir};
use super::segment_reader::{self, SegmentReader};
use super::state::LogPosition;
use super::{LogError, LogResult, LogStore};
use crate::platform::{DiskResult, WithPath};
use crate::records::RecordBatch;
use crate::types::Offset;

/// The findings from reading every batch of one partition, and the plan for its repair.
#[derive(Debug)]
pub struct PartitionSurvey {
    dir: PartitionDir,
    checkpoint: Option<Checkpoint>,
    pub batches: u64,
    pub records: u64,
    pub bytes: u64,
    /// The damage to data that had been synced.
    pub damage: Vec<DamagedRange>,
    /// Torn writes past the synced offset. They are not damage, and the next start truncates them.
    pub torn_writes: Vec<DamagedRange>,
    /// The padding that a crash has left, which is worth no report.
    padding: Vec<DamagedRange>,
    /// The last offset of each transaction whose marker may have been in a damaged range, and cannot be
    /// restored.
    pub undecided_txns: Vec<Offset>,
    transactions: LostMarkerFinder,
    /// The offset after the last valid batch so far. Once the survey is complete, the log end offset to keep.
    log_end_offset: Offset,
}

/// A range of a segment file that holds no valid batch.
#[derive(Debug, Clone)]
pub struct DamagedRange {
    pub file: PathBuf,
    /// The byte positions in the file. The range is empty if the damage is that bytes are missing.
    pub bytes: Range<u64>,
    /// The offsets that the lost records may have had.
    pub offsets: Range<Offset>,
    pub why: &'static str,
    /// The transaction markers that a repair writes in place of the damaged bytes.
    pub markers: Vec<RecordBatch>,
}

impl PartitionSurvey {
    /// Reads every batch in the partition directory `path`, and changes nothing. `progress` is called with
    /// the size of each batch or damaged range.
    pub fn run(store: &Arc<LogStore>, path: PathBuf, progress: &mut dyn FnMut(u64)) -> LogResult<Self> {
        let dir = PartitionDir::new(store, path);
        let checkpoint = Checkpoint::read(&dir)?;
        let mut segments = segment_reader::segments_in(&dir.path)?;
        if checkpoint.as_ref().is_some_and(|checkpoint| !checkpoint.swap.is_empty())
            && !segment_reader::numbered_files_in(&dir.path, "log.cleaned")?.is_empty()
        {
            return Err(LogError::damaged(
                &*dir.path,
                "a crash interrupted its compaction, which the next start finishes",
            ));
        }
        let listing = dir.list()?;
        if !segments.is_empty() && !listing.may_never_have_been_synced() {
            dir.read_topic_id()?;
        }
        segments.retain(|(base, _)| {
            checkpoint.as_ref().is_none_or(|checkpoint| *base >= checkpoint.first_base_offset)
        });
        let last = segments.last().map_or(Offset(0), |(base, _)| *base);
        let point = checkpoint
            .as_ref()
            .map_or(LogPosition { offset: last, segment_base_offset: last, position: 0 }, |checkpoint| {
                checkpoint.recovery_point
            });
        let trusts_synced_offset = checkpoint.is_some() || listing.is_young();
        let synced = if trusts_synced_offset { point.offset.max(dir.read_synced_offset()?) } else { last };
        let log_end_offset = checkpoint.as_ref().map_or(Offset(0), |checkpoint| checkpoint.first_base_offset);
        let mut survey = Self {
            dir,
            checkpoint,
            batches: 0,
            records: 0,
            bytes: 0,
            damage: Vec::new(),
            torn_writes: Vec::new(),
            padding: Vec::new(),
            undecided_txns: Vec::new(),
            transactions: LostMarkerFinder::default(),
            log_end_offset,
        };
        // How many bytes the segment files hold below the recovery point.
        let mut covered_bytes = 0;
        for (index, (base, path)) in segments.iter().enumerate() {
            let mut reader = SegmentReader::open(path)?;
            let next = segments.get(index + 1).map_or(Offset(i64::MAX), |(next, _)| *next);
            survey.log_end_offset = survey.log_end_offset.max(*base);
            survey.survey_segment(&mut reader, *base, next, point, synced, progress)?;
            covered_bytes += if *base < point.segment_base_offset {
                reader.size
            } else {
                reader.size.min(point.position) * u64::from(*base == point.segment_base_offset)
            };
        }
        let is_end_reported = survey.damage.last().is_some_and(|last| last.offsets.end >= synced);
        let (file, size) = match segments.last() {
            Some((_, path)) => (path.clone(), survey.dir.disk().size(path)?),
            None => (survey.dir.path.to_path_buf(), 0),
        };
        if survey.log_end_offset < synced && !is_end_reported {
            survey.transactions.note_damage(survey.damage.len());
            survey.damage.push(DamagedRange {
                file,
                bytes: size..size,
                offsets: survey.log_end_offset..synced,
                why: "it ends before what was synced",
                markers: Vec::new(),
            });
        }
        let missing_tail_bytes =
            if last == point.segment_base_offset { point.position.saturating_sub(size) } else { 0 };
        if let Some(checkpoint) = survey
            .checkpoint
            .as_ref()
            .filter(|checkpoint| covered_bytes + missing_tail_bytes < checkpoint.total_bytes)
        {
            let file = survey.dir.path.to_path_buf();
            let offsets = checkpoint.first_base_offset..point.offset;
            survey.damage.push(DamagedRange {
                file,
                bytes: 0..0,
                offsets,
                why: "a segment is missing or too short",
                markers: Vec::new(),
            });
        }
        survey.log_end_offset = survey.log_end_offset.max(synced);
        survey.undecided_txns = std::mem::take(&mut survey.transactions).restore(
            &survey.dir,
            point.offset,
            &mut survey.damage,
        )?;
        Ok(survey)
    }

    /// Surveys the segment at `base`. `next` is the next segment's base offset, `point` the recovery point,
    /// and `synced` the offset below which a bad batch is damage and not a torn write.
    fn survey_segment(
        &mut self,
        reader: &mut SegmentReader,
        base: Offset,
        next: Offset,
        point: LogPosition,
        synced: Offset,
        progress: &mut dyn FnMut(u64),
    ) -> LogResult<()> {
        let mut follows_bad_range = false;
        while !reader.is_at_end() {
            // The CRC does not cover a batch's base offset, so a gap before a batch may mean that its offset
            // is damaged. Accept a gap only after a bad range, or where compaction can have left it: below
            // the recovery point, and with no overlap with the next batch.
            let start = reader.position;
            let is_covered = (base, start) < (point.segment_base_offset, point.position);
            let limit = if is_covered { next.min(point.offset) } else { next };
            let mut header = reader.peek(self.log_end_offset..limit)?.map(|(header, _)| header);
            if let Some(found) =
                header.filter(|header| header.base_offset > self.log_end_offset && !follows_bad_range)
            {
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
                self.transactions.note_batch(&header, marker);
                reader.position = start + header.size() as u64;
                self.batches += 1;
                self.records += header.record_count.max(0) as u64;
                self.log_end_offset = header.next_offset();
            } else {
                let is_padding = reader.is_at_padding()?;
                let next_valid = if reader
                    .skip_damage(self.log_end_offset..next.min(Offset(base.0.saturating_add(1 << 31))))?
                {
                    reader.header_at(reader.position)?
                } else {
                    None
                };
                let until = next_valid.map_or(
                    if next.0 == i64::MAX { synced.max(self.log_end_offset) } else { next },
                    |header| header.base_offset,
                );
                let bad_range = DamagedRange {
                    file: reader.path.clone(),
                    bytes: start..reader.position,
                    offsets: self.log_end_offset..until,
                    why: "there is no sound batch",
                    markers: Vec::new(),
                };
                let lacks_synced_records = self.log_end_offset < synced.min(next);
                if is_padding && !is_covered && !lacks_synced_records {
                    self.padding.push(bad_range);
                } else if is_covered || self.log_end_offset < synced {
                    self.transactions.note_damage(self.damage.len());
                    self.damage.push(bad_range);
                } else {
                    self.torn_writes.push(bad_range);
                }
            }
            let is_padding = self.padding.last().is_some_and(|it| it.file == reader.path);
            self.bytes += if is_padding { 0 } else { reader.position - start };
            progress(reader.position - start);
        }
        Ok(())
    }

    /// Rewrites the segments without their damaged and torn ranges, and with the restored markers. The
    /// dropped bytes are first copied to a new directory, whose path is returned. The next start rebuilds the
    /// indexes.
    pub fn repair(&self) -> LogResult<PathBuf> {
        let dir = &self.dir;
        let disk = dir.disk();
        let mut bad_ranges: Vec<_> = self
            .damage
            .iter()
            .chain(&self.torn_writes)
            .chain(&self.padding)
            .filter(|range| !range.bytes.is_empty() || !range.markers.is_empty())
            .collect();
        bad_ranges.sort_by_key(|range| (&range.file, range.bytes.start));
        let backup_path = dir.unique_sibling_path(DAMAGED);
        disk.create_dir(&backup_path)?;
        for DamagedRange { file, bytes, .. } in &bad_ranges {
            let name = file.with_added_extension(bytes.start.to_string());
            copy_ranges(
                file,
                &[(bytes.clone(), &[])],
                &backup_path.join(name.file_name().expect("a segment has a name")),
            )?;
        }
        disk.sync_dir(&backup_path)?;
        dir.sync_parent()?;

        let first =
            segment_reader::segments_in(&dir.path)?.first().map_or(self.log_end_offset, |(base, _)| *base);
        let before = self.checkpoint.clone().unwrap_or(Checkpoint {
            log_start_offset: first,
            first_base_offset: first,
            ..Checkpoint::default()
        });
        if disk.size(&dir.file_path(self.log_end_offset, LOG)).is_err() {
            disk.write(&dir.file_path(self.log_end_offset, LOG), &[])?;
        }
        dir.sync()?;
        let recovery_point = LogPosition {
            offset: self.log_end_offset,
            segment_base_offset: self.log_end_offset,
            position: 0,
        };
        Checkpoint { recovery_point, total_bytes: 0, swap: Range::default(), rebuilding: true, ..before }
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
            copy_ranges(file, &valid_parts, &temporary)?;
            disk.rename(&temporary, file)?;
        }
        dir.sync().map(|()| backup_path)
    }
}

/// Copies byte ranges of the file `from` to a new file `to`, each range followed by its batches, and syncs
/// the new file. The modification time is kept, because retention uses it for records without timestamps.
fn copy_ranges(from: &Path, parts: &[(Range<u64>, &[RecordBatch])], to: &Path) -> DiskResult<()> {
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
