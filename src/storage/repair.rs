//! Surveying and repairing a partition of a stopped node.
//!
//! A repair drops only the damaged stretches, and leaves gaps in the offsets as compaction does. The log goes on from
//! where it had ended, so no offset is used twice. Each step can be repeated after a crash.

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

#[derive(Debug)]
pub struct Survey {
    folder: Folder,
    checkpoint: Option<Checkpoint>,
    pub batches: u64,
    pub records: u64,
    pub bytes: u64,
    pub damage: Vec<Damage>,
    /// What a crash left unfinished, and the next start cuts.
    pub torn: Vec<Damage>,
    /// The last offset of each transaction whose marker may be in the damage, and cannot be restored.
    pub undecided: Vec<Offset>,
    transactions: Transactions,
    end: Offset,
}

#[derive(Debug, Clone)]
pub struct Damage {
    pub file: PathBuf,
    /// Empty where bytes are missing.
    pub bytes: Range<u64>,
    /// The records that were there have offsets among these.
    pub offsets: Range<Offset>,
    pub why: &'static str,
    /// What a repair writes in its place.
    pub markers: Vec<Batch>,
}

impl Survey {
    /// Reads every batch, and changes nothing. `progress` is told of each one's size.
    pub fn take(store: &Arc<Store>, path: PathBuf, progress: &mut dyn FnMut(u64)) -> LogResult<Self> {
        let folder = Folder { store: store.clone(), path };
        let (checkpoint, mut segments) = (Checkpoint::read(&folder)?, walk::segments_in(&folder.path)?);
        if checkpoint.as_ref().is_some_and(|it| !it.swap.is_empty())
            && !walk::numbered_in(&folder.path, "log.cleaned")?.is_empty()
        {
            return Err(LogError::damaged(
                folder.path,
                "a crash interrupted its compaction, which the next start finishes",
            ));
        }
        if !segments.is_empty() {
            folder.read_topic_id()?;
        }
        segments.retain(|(base, _)| checkpoint.as_ref().is_none_or(|it| *base >= it.first_segment));
        let last = segments.last().map_or(Offset(0), |(base, _)| *base);
        let point =
            checkpoint.as_ref().map_or(Point { offset: last, segment: last, position: 0 }, |it| it.point);
        let synced = if checkpoint.is_some() { point.offset.max(folder.read_synced()?) } else { last };
        let end = checkpoint.as_ref().map_or(Offset(0), |it| it.first_segment);
        let (batches, records, bytes, damage, torn, undecided, transactions) = Default::default();
        let (mut survey, mut covered_bytes) = (
            Self { folder, checkpoint, batches, records, bytes, damage, torn, undecided, transactions, end },
            0,
        );
        for (place, (base, path)) in segments.iter().enumerate() {
            let mut walk = Walk::open(path)?;
            let next = segments.get(place + 1).map_or(Offset(i64::MAX), |(next, _)| *next);
            survey.end = survey.end.max(*base);
            survey.walk(&mut walk, *base, next, (point, synced), progress)?;
            covered_bytes += if *base < point.segment {
                walk.size
            } else {
                walk.size.min(point.position) * u64::from(*base == point.segment)
            };
        }
        let is_told = survey.damage.last().is_some_and(|last| last.offsets.end >= synced);
        let (file, size) = segments.last().map_or((survey.folder.path.clone(), Ok(0)), |(_, path)| {
            (path.clone(), survey.folder.disk().size(path))
        });
        let size = size?;
        if survey.end < synced && !is_told {
            survey.transactions.meet_damage(survey.damage.len());
            survey.damage.push(Damage {
                file,
                bytes: size..size,
                offsets: survey.end..synced,
                why: "it ends before what was synced",
                markers: Vec::new(),
            });
        }
        let cut_bytes = if last == point.segment { point.position.saturating_sub(size) } else { 0 };
        if let Some(it) = survey.checkpoint.as_ref().filter(|it| covered_bytes + cut_bytes < it.total_bytes) {
            let (file, offsets) = (survey.folder.path.clone(), it.first_segment..point.offset);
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

    fn walk(
        &mut self,
        walk: &mut Walk,
        base: Offset,
        next: Offset,
        (point, synced): (Point, Offset),
        progress: &mut dyn FnMut(u64),
    ) -> LogResult<()> {
        let mut may_leap = false;
        while !walk.is_at_end() {
            // A batch's offset is outside its checksum. Only compaction leaves gaps, and only below the recovery point.
            let (start, is_covered) =
                (walk.position, (base, walk.position) < (point.segment, point.position));
            let limit = if is_covered { next.min(point.offset) } else { next };
            let mut header = walk.peek(self.end..limit)?.map(|(header, _)| header);
            if let Some(found) = header.filter(|it| it.base_offset > self.end && !may_leap) {
                let after = walk.header_at(start + found.size() as u64)?;
                header = header.filter(|_| {
                    is_covered && after.is_none_or(|after| after.base_offset >= found.next_offset())
                });
            }
            may_leap = header.is_none();
            if let Some(header) = header {
                let marker =
                    if header.is_control() { walk.next_batch()?.and_then(|it| it.marker()) } else { None };
                self.transactions.pass(&header, marker);
                walk.position = start + header.size() as u64;
                (self.batches, self.records, self.end) = (
                    self.batches + 1,
                    self.records + header.record_count.max(0) as u64,
                    header.next_offset(),
                );
            } else {
                let resumes =
                    if walk.skip_damage(self.end..next.min(Offset(base.0.saturating_add(1 << 31))))? {
                        walk.header_at(walk.position)?
                    } else {
                        None
                    };
                let until = resumes
                    .map_or(if next.0 == i64::MAX { synced.max(self.end) } else { next }, |header| {
                        header.base_offset
                    });
                let stretch = Damage {
                    file: walk.path.clone(),
                    bytes: start..walk.position,
                    offsets: self.end..until,
                    why: "there is no sound batch",
                    markers: Vec::new(),
                };
                if is_covered || self.end < synced {
                    self.transactions.meet_damage(self.damage.len());
                    self.damage.push(stretch);
                } else {
                    self.torn.push(stretch);
                }
            }
            self.bytes += walk.position - start;
            progress(walk.position - start);
        }
        Ok(())
    }

    /// Returns the folder in which the dropped bytes are kept. The next start rebuilds the indexes.
    pub fn repair(&self) -> LogResult<PathBuf> {
        let (folder, disk) = (&self.folder, self.folder.disk());
        let mut stretches: Vec<_> = self
            .damage
            .iter()
            .chain(&self.torn)
            .filter(|it| !it.bytes.is_empty() || !it.markers.is_empty())
            .collect();
        stretches.sort_by_key(|it| (&it.file, it.bytes.start));
        let kept = folder.sibling(DAMAGED);
        disk.create_dir(&kept)?;
        for Damage { file, bytes, .. } in &stretches {
            let name = file.with_added_extension(bytes.start.to_string());
            extract(
                file,
                &[(bytes.clone(), &[])],
                &kept.join(name.file_name().expect("a segment has a name")),
            )?;
        }
        disk.sync_dir(&kept)?;
        folder.sync_name()?;

        let first = walk::segments_in(&folder.path)?.first().map_or(self.end, |(base, _)| *base);
        let before = self.checkpoint.clone().unwrap_or(Checkpoint {
            log_start: first,
            first_segment: first,
            ..Checkpoint::default()
        });
        if disk.size(&folder.numbered(self.end, LOG)).is_err() {
            disk.write(&folder.numbered(self.end, LOG), &[])?;
        }
        folder.sync()?;
        let point = Point { offset: self.end, segment: self.end, position: 0 };
        Checkpoint { point, total_bytes: 0, swap: Range::default(), rebuilding: true, ..before }
            .write(folder)?;
        for same_file in stretches.chunk_by(|a, b| a.file == b.file) {
            let (file, mut from) = (&same_file[0].file, 0);
            let ends = same_file
                .iter()
                .map(|it| (it.bytes.clone(), &it.markers[..]))
                .chain([(u64::MAX..u64::MAX, &[][..])]);
            let sound: Vec<_> = ends
                .map(|(bad, markers)| (std::mem::replace(&mut from, bad.end)..bad.start, markers))
                .collect();
            let temporary = file.with_added_extension("tmp");
            extract(file, &sound, &temporary)?;
            disk.rename(&temporary, file)?;
        }
        folder.sync().map(|()| kept)
    }
}

/// Writes parts of one file to another, each with some batches after it, and syncs that.
/// It keeps the first one's time, by which retention may go.
fn extract(from: &Path, parts: &[(Range<u64>, &[Batch])], to: &Path) -> DiskResult<()> {
    let (mut source, mut target) = (File::open(from).at(from)?, File::create(to).at(to)?);
    for (part, batches) in parts {
        source.seek(SeekFrom::Start(part.start)).at(from)?;
        io::copy(&mut (&source).take(part.end - part.start), &mut target).at(to)?;
        batches.iter().try_for_each(|batch| target.write_all(&batch.to_bytes())).at(to)?;
    }
    source
        .metadata()
        .and_then(|it| it.modified())
        .and_then(|time| target.set_modified(time))
        .and_then(|()| target.sync_all())
        .at(to)
}
