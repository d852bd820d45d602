//! Prepares a log that a disk error has taken offline for being opened again by the same process.
//!
//! After a failed fsync, Linux may keep pages in its cache that it has given up writing, and a later fsync
//! reports success for them. Recovery would read those pages, and take them for records on disk. So everything
//! past the last successful sync is first written again and synced. Where the kernel has dropped such pages,
//! ext4 fails every read of their blocks. The log is cut there, which loses no more than a power cut does:
//! what was synced through the journal is replayed when the log is opened.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::checkpoint::Checkpoint;
use super::log::Log;
use super::partition_dir::{LOG, PartitionDir};
use super::state::LogPosition;
use super::{LogError, LogResult, LogStore};
use crate::platform::{DiskFile, Wait, WithPath};
use crate::types::Offset;

/// The extension of a file that is written only to see whether the disk takes writes.
const PROBE: &str = "probe";
const REWRITE_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: u64 = 4096;

impl Log {
    /// Stops this offline log, and makes sure that what its files seem to hold is on disk. After that,
    /// [`Log::open`] may recover the directory. Blocks on the disk.
    ///
    /// Fails while the disk still fails, and if the log's files have been removed: opening the directory
    /// would then start an empty log, although the operator may yet put the files back.
    pub fn prepare_to_reopen(&self) -> LogResult<()> {
        debug_assert!(self.offsets().is_err(), "a log in service needs no reopening");
        self.stop();
        let state = self.state.lock();
        let synced = state.offsets().synced_in_place();
        let has_synced_records = state.offsets().synced().offset > state.log_start_offset();
        drop(state);
        check_disk_and_files(&self.dir, has_synced_records)?;
        rewrite_from(&self.dir, synced, true)
    }
}

/// Like [`Log::prepare_to_reopen`], for a log whose [`Log::open`] has failed. `had_records` is what
/// [`may_hold_records`] said then. Nobody knows how far the log had been synced, so nothing is cut but what
/// the journal will write again. A replay that has failed can leave such bytes unreadable.
pub fn prepare_to_open_again(store: &Arc<LogStore>, path: PathBuf, had_records: bool) -> LogResult<()> {
    let dir = PartitionDir::new(store, path);
    check_disk_and_files(&dir, had_records)?;
    rewrite_from(&dir, Checkpoint::read(&dir)?.unwrap_or_default().recovery_point, false)
}

/// Whether the partition directory at `path` has a segment, or cannot be listed to find out.
pub fn may_hold_records(store: &Arc<LogStore>, path: PathBuf) -> bool {
    match PartitionDir::new(store, path).list() {
        Ok(listing) => !listing.offsets(LOG).is_empty(),
        Err(LogError::Disk(error)) => error.source.kind() != io::ErrorKind::NotFound,
        Err(_) => true,
    }
}

/// Fails if the disk takes no write, or if a log that had records has no segment any more. Recovery notices
/// by itself if only some segments are gone.
fn check_disk_and_files(dir: &PartitionDir, had_records: bool) -> LogResult<()> {
    let disk = dir.disk();
    if !had_records {
        // The error may have come while the directory was being created, or replaced by an empty one.
        disk.create_dir(&dir.path)?;
    } else if !may_hold_records(&dir.store, dir.path.to_path_buf()) {
        let why = "its files have been removed; put them back, or restart the node to do without";
        return Err(LogError::damaged(&*dir.path, why));
    }
    let probe = dir.file_path(Offset(0), PROBE);
    let written = disk.write(&probe, b"probe");
    Ok(written.and(disk.remove(&probe))?)
}

/// Writes everything from `start` on again, and syncs it. A block that cannot be read ends the segment if
/// `may_cut` or if the journal has the rest, and is an error otherwise. The disk must be known to work, or a read error says nothing.
fn rewrite_from(dir: &PartitionDir, start: LogPosition, may_cut: bool) -> LogResult<()> {
    let disk = dir.disk();
    for base in dir.list()?.offsets(LOG).into_iter().filter(|base| *base >= start.segment_base_offset) {
        let path = dir.file_path(base, LOG);
        let file = disk.open(&path)?;
        let size = disk.size(&path)?;
        let first = if base == start.segment_base_offset { start.position.min(size) } else { 0 };
        let end = rewrite(&*file, first..size).at(&path)?;
        let is_in_journal =
            || dir.store.journal.get().map_or(Ok(false), |it| it.will_replay(dir, base, end..size));
        if end < size && !may_cut && !is_in_journal()? {
            return Err(LogError::damaged(path, format!("it cannot be read at byte {end}")));
        } else if end < size {
            let lost = size - end;
            tracing::warn!(
                "{} ends in {lost} bytes that the disk never stored, which are cut",
                path.display()
            );
            file.truncate(end).at(&path)?;
        }
        file.sync().at(&path)?;
    }
    dir.sync()
}

/// Reads `range` and writes it back, up to the first block that cannot be read. Returns where it stopped.
fn rewrite(file: &dyn DiskFile, range: Range<u64>) -> io::Result<u64> {
    let mut position = range.start;
    let mut step = REWRITE_BYTES;
    while position < range.end {
        let next = (position + 1).next_multiple_of(step).min(range.end);
        let mut bytes = vec![0; (next - position) as usize];
        match file.read_at(&mut bytes, position, Wait::Allowed) {
            Ok(()) => {
                file.write_at(&bytes, &[], position)?;
                position = next;
            }
            Err(_) if step > BLOCK_BYTES => step = BLOCK_BYTES,
            Err(_) => break,
        }
    }
    Ok(position)
}
