//! Replay: writing the journal's batches to their places in the segments again.
//!
//! It runs for all logs at startup, and for one log when that is reopened after a disk error. Afterwards the
//! segments are as if each sync through the journal had been one in place, so recovery need not know of the
//! journal. Replay can be repeated any number of times.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Journal;
use super::format::{BLOCK_BYTES, BatchesPlace, Entry, FileName, Frame};
use super::ledger::Ledger;
use crate::platform::{DiskFile, Wait, WithPath, in_parallel};
use crate::protocol::wire::{Malformed, Reader};
use crate::storage::checkpoint::{self, Checkpoint};
use crate::storage::files::LogStore;
use crate::storage::partition_dir::{LOG, PartitionDir};
use crate::storage::{LogError, LogResult};
use crate::types::{Offset, TopicPartition};

/// Where the entries of each directory are in the journal's files.
#[derive(Debug, Default)]
pub struct ScannedEntries {
    files: Vec<(PathBuf, Arc<dyn DiskFile>)>,
    /// For each directory, its entries in order: a position in `files`, and a range of that file's bytes.
    by_dir: BTreeMap<Box<str>, Vec<(u32, Range<u32>)>>,
    /// The value of [`Ledger::additions`] during the scan.
    additions: u64,
}

impl Journal {
    /// Replays the files that an earlier process left, and removes them unless some log's replay has failed.
    pub(super) fn replay_all(&self, store: &Arc<LogStore>, root: &Path) -> LogResult<()> {
        let names = match self.disk.list(&self.dir) {
            Err(error) if error.is_not_found() => return Ok(()),
            listed => listed?,
        };
        let files: Vec<_> = names.iter().filter_map(|name| FileName::parse(name)).collect();
        if !names.is_empty() {
            // A process that was killed may have left changes that are not durable, and replay relies on them.
            self.disk.sync_dir(&self.dir)?;
        }
        let scanned = self.scan(&files)?;
        scanned.files.iter().try_for_each(|(path, file)| file.sync().at(path))?;
        let dirs: Vec<_> = scanned.by_dir.iter().collect();
        let results =
            scanned.replay_all(store, &dirs.iter().map(|(name, _)| root.join(&***name)).collect::<Vec<_>>());

        let mut ledger = Ledger::of_files(files.clone());
        for ((name, entries), result) in dirs.into_iter().zip(results) {
            for (file, _) in [&entries[0], &entries[entries.len() - 1]] {
                ledger.add_batches(name, files[*file as usize].number, Offset(i64::MAX));
            }
            match result {
                Ok(()) => ledger.release(name),
                Err(error) => tracing::error!("cannot write the journal's records to {name}: {error}"),
            }
        }
        self.change_files(|old| *old = ledger);
        drop(scanned);
        self.remove_if_unneeded();
        Ok(())
    }

    /// Replays the entries of `dir` if its own files may lack any. The directory's log must not be open.
    pub fn replay(&self, dir: &PartitionDir) -> LogResult<()> {
        let Some(last_addition) = self.ledger.lock().last_needed_addition(dir.name()) else { return Ok(()) };
        let mut last_scan = self.retiring.lock();
        let scanned = match last_scan.take().filter(|scanned| scanned.additions >= last_addition) {
            Some(scanned) => scanned,
            None => {
                let _writer = self.writer.lock();
                let ledger = self.ledger.lock();
                let files = ledger.files();
                let additions = ledger.additions();
                drop(ledger);
                ScannedEntries { additions, ..self.scan(&files)? }
            }
        };
        last_scan.insert(scanned).replay(dir)?;
        self.ledger.lock().release(dir.name());
        Ok(())
    }

    fn scan(&self, files: &[FileName]) -> LogResult<ScannedEntries> {
        let mut scanned = ScannedEntries::default();
        for name in files {
            let path = self.dir.join(name.to_string());
            // The ledger also lists a file whose creation has failed.
            match self.disk.open(&path) {
                Err(error) if error.is_not_found() => {}
                opened => scanned.add_file(opened?, self.disk.size(&path)?, name.salt, path)?,
            }
        }
        Ok(scanned)
    }
}

impl ScannedEntries {
    fn add_file(&mut self, file: Arc<dyn DiskFile>, size: u64, salt: u64, path: PathBuf) -> LogResult<()> {
        let mut position = 0;
        // Where the first block is that holds no frame, and how much of the file is known to have been synced.
        let mut first_gap = u64::MAX;
        let mut synced_bytes = 0;
        while position < size {
            let Some(frame) = Frame::read(&*file, size, salt, position).at(&path)? else {
                first_gap = first_gap.min(position);
                position += BLOCK_BYTES;
                continue;
            };
            synced_bytes = self.add_frame(&frame).map_err(|why| LogError::damaged(&path, why))?;
            position = frame.end().next_multiple_of(BLOCK_BYTES);
        }
        if first_gap < synced_bytes {
            tracing::error!(
                "{} is damaged at byte {first_gap}. If this machine has lost power, partitions may lack \
                 records that were acknowledged just before. A partition that has later records is reported \
                 as damaged",
                path.display()
            );
        }
        self.files.push((path, file));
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

    /// Replays the entries of each directory in `paths`, with one bulk sync if there are many.
    fn replay_all(&self, store: &Arc<LogStore>, paths: &[PathBuf]) -> Vec<LogResult<()>> {
        let dirs: Vec<_> = paths.iter().map(|path| PartitionDir::new(store, path.clone())).collect();
        if let Some(bulk) = store.bulk_sync_for(dirs.len()) {
            let written = in_parallel(&dirs, |dir| {
                let end_offset = self.write(dir)?.end_offset;
                Ok::<_, LogError>(end_offset.inspect(|_| bulk.check_covers(&dir.path)))
            });
            if bulk.sync() {
                return dirs.iter().zip(written).map(|(dir, end)| raise_synced_offset(dir, end?)).collect();
            }
        }
        in_parallel(&dirs, |dir| self.replay(dir))
    }

    /// Writes the entries of `dir` that lie past its recovery point, and syncs them.
    fn replay(&self, dir: &PartitionDir) -> LogResult<()> {
        let target = self.write(dir)?;
        target.sync().and_then(|()| raise_synced_offset(dir, target.end_offset))
    }

    fn write<'a>(&self, dir: &'a PartitionDir) -> LogResult<ReplayTarget<'a>> {
        let mut target = ReplayTarget::new(dir)?;
        let mut bytes = Vec::new();
        for (file, range) in self.by_dir.get(dir.name()).into_iter().flatten() {
            let (path, file) = &self.files[*file as usize];
            bytes.resize(range.len(), 0);
            file.read_at(&mut bytes, range.start.into(), Wait::Allowed).at(path)?;
            let entry =
                Entry::decode(&mut Reader::new(&bytes)).map_err(|why| LogError::damaged(path, why))?;
            entry.batches.map_or(Ok(()), |(place, batches)| target.write(place, batches))?;
        }
        Ok(target)
    }
}

/// Records how far replay has made a log durable, so that recovery takes a bad batch below that for damage.
fn raise_synced_offset(dir: &PartitionDir, end_offset: Option<Offset>) -> LogResult<()> {
    match end_offset {
        Some(offset) if offset > dir.read_synced_offset()? => dir.write_synced_offset(offset),
        _ => Ok(()),
    }
}

/// The partition directory that entries are written to.
struct ReplayTarget<'a> {
    dir: &'a PartitionDir,
    checkpoint: Option<Checkpoint>,
    /// Whether the log has never been checkpointed, so that a power cut may have taken any of its files.
    is_young: bool,
    segments: Vec<Offset>,
    /// The segments that have been written to.
    written: BTreeMap<Offset, Arc<dyn DiskFile>>,
    /// Set if the entries begin a young log, whose topic id and directory must then be synced too.
    topic_id_file: Option<Arc<dyn DiskFile>>,
    /// The offset after the last entry that was written.
    end_offset: Option<Offset>,
}

impl<'a> ReplayTarget<'a> {
    fn new(dir: &'a PartitionDir) -> LogResult<Self> {
        let listing = match dir.list() {
            Err(LogError::Disk(error)) if error.is_not_found() => Default::default(),
            listed => listed?,
        };
        let segments = listing.offsets(LOG);
        Ok(Self {
            dir,
            checkpoint: Checkpoint::read(dir)?,
            is_young: !listing.contains(checkpoint::FILE) && segments.iter().all(|base| *base == Offset(0)),
            segments,
            written: BTreeMap::new(),
            topic_id_file: None,
            end_offset: None,
        })
    }

    fn write(&mut self, place: BatchesPlace, batches: &[u8]) -> LogResult<()> {
        let base = place.segment_base_offset;
        let is_wanted = match &self.checkpoint {
            Some(it) => it.topic_id == place.topic_id && place.end_offset > it.recovery_point.offset,
            // Without a checkpoint, only the last segment is certain not to have been compacted.
            None => self.segments.last().is_none_or(|last| *last == base),
        };
        if !is_wanted {
            return Ok(());
        }
        let disk = self.dir.disk();
        let path = self.dir.file_path(base, LOG);
        if self.is_young && base == Offset(0) && place.position == 0 {
            disk.create_dir(&self.dir.path)?;
            self.topic_id_file = Some(self.dir.write_topic_id_unsynced(place.topic_id)?);
            if self.segments.is_empty() {
                disk.create(&path)?;
                self.segments.push(base);
            }
        }
        // Any other segment that is missing was removed by someone. Recovery reports that as damage, unless the
        // whole log is gone.
        self.end_offset = (!self.segments.is_empty()).then_some(place.end_offset);
        if self.segments.contains(&base) {
            if !self.written.contains_key(&base) {
                self.written.insert(base, disk.open(&path)?);
            }
            self.written[&base].write_at(batches, &[], place.position).at(&path)?;
        }
        Ok(())
    }

    fn sync(&self) -> LogResult<()> {
        for (base, file) in &self.written {
            file.sync().at(&self.dir.file_path(*base, LOG))?;
        }
        let Some(file) = &self.topic_id_file else { return Ok(()) };
        file.sync().at(&self.dir.path)?;
        self.dir.sync().and_then(|()| self.dir.sync_parent())
    }
}
