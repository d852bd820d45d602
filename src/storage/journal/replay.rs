//! Replay: writing the journal's batches to their places in the segments again.
//!
//! It runs for all logs at startup, and for one log when that is reopened after a disk error. Afterwards the
//! segments are as if each sync through the journal had been one in place, so recovery need not know of the
//! journal. Replay can be repeated any number of times.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Journal;
use super::format::BatchesPlace;
use super::ledger::Ledger;
use super::scan::{JournalScan, list_files};
use crate::platform::{DiskFile, WithPath, in_parallel};
use crate::storage::checkpoint::{self, Checkpoint};
use crate::storage::files::LogStore;
use crate::storage::partition_dir::{LOG, PartitionDir};
use crate::storage::{LogError, LogResult};
use crate::types::Offset;

/// A scan by a running node, which is kept for the other logs that the same disk error has taken offline.
#[derive(Debug)]
pub struct LastScan {
    scan: JournalScan,
    /// The value of [`Ledger::entry_count`] when the scan began.
    entry_count: u64,
}

impl Journal {
    /// Replays the files that an earlier process left, and removes them unless some log's replay has failed.
    pub(super) fn replay_all(&self, store: &Arc<LogStore>, root: &Path) -> LogResult<()> {
        let files = list_files(&*self.disk, &self.dir)?;
        if files.is_empty() {
            return Ok(());
        }
        // A process that was killed may have left changes that are not durable, and replay relies on them. A
        // file's sync may report a failed write-back of that process. The scan then finds what the disk has.
        self.disk.sync_dir(&self.dir)?;
        let mut is_disk_sound = true;
        for name in &files {
            is_disk_sound &= self.disk.open(&self.dir.join(name.to_string()))?.sync().is_ok();
        }
        let scan = JournalScan::of_stopped_node(&*self.disk, root)?;
        if !is_disk_sound || scan.files.iter().any(|file| file.unreadable_at.is_some()) {
            // While the disk fails, an error says nothing about what the file holds.
            let probe = self.dir.join("probe");
            self.disk.write(&probe, b"probe").and_then(|()| self.disk.remove(&probe))?;
        }

        let mut ledger = Ledger::of_files(files);
        for file in &scan.files {
            if let Some(problem) = file.problem() {
                tracing::error!("{problem}. The rest is replayed, and the file is kept until you delete it");
                ledger.mark_damaged(file.name);
            }
        }
        if !scan.by_dir.is_empty() {
            tracing::info!(
                "the node did not stop cleanly, and writes the journal's records to {} partition(s)",
                scan.by_dir.len()
            );
        }
        let paths: Vec<_> = scan.by_dir.keys().map(|name| root.join(&**name)).collect();
        for ((name, entries), result) in scan.by_dir.iter().zip(scan.replay_all(store, &paths)) {
            for (file, _) in [&entries[0], &entries[entries.len() - 1]] {
                ledger.add_batches(name, scan.files[*file as usize].name.number, Offset(i64::MAX));
            }
            match result {
                Ok(()) => ledger.mark_unneeded(name),
                Err(error) => tracing::error!("cannot write the journal's records to {name}: {error}"),
            }
        }
        self.change_files(|old| *old = ledger);
        drop(scan);
        self.remove_if_unneeded();
        Ok(())
    }

    /// Replays the entries of `dir` if its own files may lack any. The directory's log must not be open.
    pub fn replay(&self, dir: &PartitionDir) -> LogResult<()> {
        let replayed = self.with_scan_if_needed(dir, |scan| scan.replay(dir))?;
        let mut ledger = self.ledger.lock();
        replayed.inspect(|()| ledger.mark_unneeded(dir.name()));
        let has_new_entries = ledger.has_entries_of_this_process(dir.name());
        drop(ledger);
        // The frames of a round that failed are not replayed here, but the next start would find them. By then the
        // log may have other batches in their place.
        if has_new_entries { Ok(self.forget(dir.name())?) } else { Ok(()) }
    }

    /// Whether a replay is due for `dir`, and has all of `bytes` of the segment at `base_offset`.
    pub fn will_replay(&self, dir: &PartitionDir, base_offset: Offset, bytes: Range<u64>) -> LogResult<bool> {
        let mut covered_to = bytes.start;
        self.with_scan_if_needed(dir, |scan| {
            scan.read(scan.entries_of(dir.name()), |place, batches| {
                if place.segment_base_offset == base_offset && place.position <= covered_to {
                    covered_to = covered_to.max(place.position + batches.len() as u64);
                }
                Ok(())
            })
        })?;
        Ok(covered_to >= bytes.end)
    }

    /// Calls `work` with a scan that has every entry of `dir`, unless the directory's log needs none.
    fn with_scan_if_needed<T>(
        &self,
        dir: &PartitionDir,
        work: impl FnOnce(&JournalScan) -> LogResult<T>,
    ) -> LogResult<Option<T>> {
        let Some(last_entry) = self.ledger.lock().last_needed_entry(dir.name()) else { return Ok(None) };
        let mut last_scan = self.retiring.lock();
        let scanned = match last_scan.take().filter(|scanned| scanned.entry_count >= last_entry) {
            Some(scanned) => scanned,
            None => self.scan_synced_frames()?,
        };
        work(&last_scan.insert(scanned).scan).map(Some)
    }

    /// The caller must hold `retiring`, so that no file is used again meanwhile.
    fn scan_synced_frames(&self) -> LogResult<LastScan> {
        // Wait for a round that is under way, so that every entry which is counted has been synced or has failed.
        let writer = self.writer.lock();
        let ledger = self.ledger.lock();
        let files: Vec<_> = ledger.files().map(|file| (file.name, file.synced_bytes)).collect();
        let known_damage: Vec<_> =
            ledger.files().filter(|file| file.is_damaged).map(|file| file.name).collect();
        let entry_count = ledger.entry_count();
        drop(ledger);
        drop(writer);
        let scan = JournalScan::of_files(&*self.disk, &self.dir, files.into_iter())?;
        match scan.files.iter().find(|file| file.problem().is_some() && !known_damage.contains(&file.name)) {
            // This is no `Damaged`, because the disk may yet recover. A restart replays what can be read.
            Some(file) => {
                Ok(Err(std::io::Error::other("its synced frames cannot be read back")).at(&file.path)?)
            }
            None => Ok(LastScan { scan, entry_count }),
        }
    }
}

impl JournalScan {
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
        self.read(self.entries_of(dir.name()), |place, batches| target.write(place, batches))?;
        Ok(target)
    }
}

/// Records how far replay has made a log durable, so that recovery takes a bad batch below that for damage.
fn raise_synced_offset(dir: &PartitionDir, end_offset: Option<Offset>) -> LogResult<()> {
    end_offset.map_or(Ok(()), |offset| dir.write_synced_offset(offset))
}

/// The partition directory that entries are written to.
struct ReplayTarget<'a> {
    dir: &'a PartitionDir,
    checkpoint: Option<Checkpoint>,
    /// The log is known to have been synced in place up to here.
    synced_offset: Offset,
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
            synced_offset: dir.read_synced_offset()?,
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
        if !is_wanted || place.end_offset <= self.synced_offset {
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
            let file = match self.written.entry(base) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(disk.open(&path)?),
            };
            file.write_at(batches, &[], place.position).at(&path)?;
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
