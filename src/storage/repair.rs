//! Surveying and repairing a partition of a stopped node.
//!
//! A repair drops only the damaged stretches, and leaves gaps in the offsets as compaction does. The log goes on from
//! where it had ended, so no offset is used twice. Each step can be repeated after a crash.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::folder::{DAMAGED, Folder, LOG};
use super::log::Point;
use super::walk::{self, Walk};
use super::{LogError, LogResult, Store};
use crate::platform::{DiskResult, WithPath};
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
        let (batches, records, bytes, damage, torn) = Default::default();
        let (mut survey, mut covered_bytes) =
            (Self { folder, checkpoint, batches, records, bytes, damage, torn, end }, 0);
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
        if survey.end < synced && !is_told {
            let size = size?;
            survey.damage.push(Damage {
                file,
                bytes: size..size,
                offsets: survey.end..synced,
                why: "it ends before what was synced",
            });
        } else if let Some(it) =
            survey.checkpoint.as_ref().filter(|it| covered_bytes < it.total_bytes && survey.damage.is_empty())
        {
            let (file, offsets) = (survey.folder.path.clone(), it.first_segment..point.offset);
            survey.damage.push(Damage {
                file,
                bytes: 0..0,
                offsets,
                why: "a segment is missing or too short",
            });
        }
        survey.end = survey.end.max(synced);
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
                walk.position += header.size() as u64;
                (self.batches, self.records, self.end) = (
                    self.batches + 1,
                    self.records + header.record_count.max(0) as u64,
                    header.next_offset(),
                );
            } else {
                let resumes =
                    if walk.skip_damage(self.end..next)? { walk.header_at(walk.position)? } else { None };
                let until = resumes
                    .map_or(if next.0 == i64::MAX { synced.max(self.end) } else { next }, |header| {
                        header.base_offset
                    });
                let stretch = Damage {
                    file: walk.path.clone(),
                    bytes: start..walk.position,
                    offsets: self.end..until,
                    why: "there is no sound batch",
                };
                if is_covered || self.end < synced { &mut self.damage } else { &mut self.torn }.push(stretch);
            }
            self.bytes += walk.position - start;
            progress(walk.position - start);
        }
        Ok(())
    }

    /// Returns the folder in which the dropped bytes are kept. The next start rebuilds the indexes.
    pub fn repair(&self) -> LogResult<PathBuf> {
        let (folder, disk) = (&self.folder, self.folder.disk());
        let mut stretches: Vec<_> =
            self.damage.iter().chain(&self.torn).filter(|it| !it.bytes.is_empty()).collect();
        stretches.sort_by_key(|it| (&it.file, it.bytes.start));
        let kept = folder.sibling(DAMAGED);
        disk.create_dir(&kept)?;
        for Damage { file, bytes, .. } in &stretches {
            let name = file.with_added_extension(bytes.start.to_string());
            extract(
                file,
                std::slice::from_ref(bytes),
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
            let ends = same_file.iter().map(|it| it.bytes.clone()).chain(std::iter::once(u64::MAX..u64::MAX));
            let sound: Vec<_> = ends.map(|bad| std::mem::replace(&mut from, bad.end)..bad.start).collect();
            let temporary = file.with_added_extension("tmp");
            extract(file, &sound, &temporary)?;
            disk.rename(&temporary, file)?;
        }
        folder.sync().map(|()| kept)
    }
}

/// Writes parts of one file to another, and syncs that. It keeps the first one's time, by which retention may go.
fn extract(from: &Path, parts: &[Range<u64>], to: &Path) -> DiskResult<()> {
    let (mut source, mut target) = (File::open(from).at(from)?, File::create(to).at(to)?);
    for part in parts {
        source.seek(SeekFrom::Start(part.start)).at(from)?;
        io::copy(&mut (&source).take(part.end - part.start), &mut target).at(to)?;
    }
    source
        .metadata()
        .and_then(|it| it.modified())
        .and_then(|time| target.set_modified(time))
        .and_then(|()| target.sync_all())
        .at(to)
}
