//! Reads the journal's files, and finds the entries of each partition directory. It changes nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::DIR;
use super::format::{BLOCK_BYTES, BatchesPlace, Entry, FileName, Frame};
use crate::platform::{Disk, DiskFile, DiskResult, Wait, WithPath};
use crate::protocol::wire::{Malformed, Reader};
use crate::storage::{LogError, LogResult};
use crate::types::{Offset, TopicPartition};

/// Where the entries of each directory are in the journal's files.
#[derive(Debug, Default)]
pub struct JournalScan {
    pub(super) files: Vec<ScannedFile>,
    /// For each directory, the entries that no forget entry has voided, in order: a position in `files`, and a
    /// range of that file's bytes.
    pub(super) by_dir: BTreeMap<Box<str>, Vec<(u32, Range<u32>)>>,
}

#[derive(Debug)]
pub(super) struct ScannedFile {
    pub name: FileName,
    pub path: PathBuf,
    handle: Arc<dyn DiskFile>,
    /// The first block that should hold a frame because a later frame says that it was synced, and does not.
    pub damaged_at: Option<u64>,
    /// The first block that could not be read. It may be damage, or part of a write that was never synced.
    pub unreadable_at: Option<u64>,
}

/// The names of the journal's files in its directory `dir`, oldest first.
pub(super) fn list_files(disk: &dyn Disk, dir: &Path) -> DiskResult<Vec<FileName>> {
    match disk.list(dir) {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        listed => Ok(listed?.iter().filter_map(|name| FileName::parse(name)).collect()),
    }
}

impl JournalScan {
    /// Scans the journal that a crash has left in the data directory `root`, if there is one.
    pub fn of_stopped_node(disk: &dyn Disk, root: &Path) -> LogResult<Self> {
        let dir = root.join(DIR);
        Self::of_files(disk, &dir, list_files(disk, &dir)?.into_iter().map(|name| (name, u64::MAX)))
    }

    /// Scans each of `files` up to the given size. A file that is missing counts as empty.
    pub(super) fn of_files(
        disk: &dyn Disk,
        dir: &Path,
        files: impl Iterator<Item = (FileName, u64)>,
    ) -> LogResult<Self> {
        let mut scan = Self::default();
        for (name, max_size) in files {
            let path = dir.join(name.to_string());
            let handle = match disk.open(&path) {
                Err(error) if error.is_not_found() => continue,
                opened => opened?,
            };
            let size = disk.size(&path)?.min(max_size);
            scan.add_file(ScannedFile { name, path, handle, damaged_at: None, unreadable_at: None }, size)?;
        }
        Ok(scan)
    }

    fn add_file(&mut self, mut file: ScannedFile, size: u64) -> LogResult<()> {
        let mut position = 0;
        let mut first_gap = None;
        let mut synced_bytes = 0;
        while position < size {
            let read = Frame::read(&*file.handle, size, file.name.salt, position);
            if let Ok(Some(frame)) = read {
                synced_bytes = self.add_frame(&frame).map_err(|why| LogError::damaged(&file.path, why))?;
                position = frame.end().next_multiple_of(BLOCK_BYTES);
            } else {
                file.unreadable_at = file.unreadable_at.or(read.is_err().then_some(position));
                first_gap.get_or_insert(position);
                position += BLOCK_BYTES;
            }
        }
        file.damaged_at = first_gap.filter(|gap| *gap < synced_bytes);
        self.files.push(file);
        Ok(())
    }

    /// Adds a frame of the file that is being scanned. Returns how much of the file was synced before it.
    fn add_frame(&mut self, frame: &Frame) -> Result<u64, Malformed> {
        let (synced_bytes, mut reader) = frame.open()?;
        let position = |reader: &Reader<'_>| (frame.end() - reader.rest().len() as u64) as u32;
        while !reader.rest().is_empty() {
            let start = position(&reader);
            let entry = Entry::decode(&mut reader)?;
            let location = (self.files.len() as u32, start..position(&reader));
            match (entry.batches, self.by_dir.get_mut(entry.dir)) {
                (None, _) => _ = self.by_dir.remove(entry.dir),
                (Some(_), Some(entries)) => entries.push(location),
                (Some(_), None) => {
                    TopicPartition::from_dir_name(entry.dir)
                        .ok_or(Malformed("an entry names no partition"))?;
                    self.by_dir.insert(entry.dir.into(), vec![location]);
                }
            }
        }
        Ok(synced_bytes)
    }

    pub(super) fn entries_of(&self, dir: &str) -> &[(u32, Range<u32>)] {
        self.by_dir.get(dir).map_or(&[], Vec::as_slice)
    }

    /// Calls `visit` with each of these entries, in order.
    pub(super) fn read(
        &self,
        entries: &[(u32, Range<u32>)],
        mut visit: impl FnMut(BatchesPlace, &[u8]) -> LogResult<()>,
    ) -> LogResult<()> {
        let mut bytes = Vec::new();
        for (file, range) in entries {
            let ScannedFile { path, handle, .. } = &self.files[*file as usize];
            bytes.resize(range.len(), 0);
            handle.read_at(&mut bytes, range.start.into(), Wait::Allowed).at(path)?;
            let entry =
                Entry::decode(&mut Reader::new(&bytes)).map_err(|why| LogError::damaged(path, why))?;
            entry.batches.map_or(Ok(()), |(place, batches)| visit(place, batches))?;
        }
        Ok(())
    }

    /// For each partition with batches in the journal, the offset after the last.
    pub fn end_offsets(&self) -> LogResult<BTreeMap<TopicPartition, Offset>> {
        let mut end_offsets = BTreeMap::new();
        for (dir, entries) in &self.by_dir {
            self.read(&entries[entries.len() - 1..], |place, _| {
                end_offsets.extend(TopicPartition::from_dir_name(dir).map(|name| (name, place.end_offset)));
                Ok(())
            })?;
        }
        Ok(end_offsets)
    }

    /// A message for each file that is damaged or cannot be read in full.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.files.iter().filter_map(ScannedFile::problem)
    }
}

impl ScannedFile {
    pub fn problem(&self) -> Option<String> {
        let path = self.path.display();
        let what = match (self.damaged_at, self.unreadable_at) {
            (Some(position), _) => format!("{path} is damaged at byte {position}"),
            (None, position) => format!("{path} cannot be read at byte {}", position?),
        };
        Some(format!(
            "{what}. If this machine has lost power or its disk has failed, partitions may lack records that were \
             acknowledged just before"
        ))
    }
}
