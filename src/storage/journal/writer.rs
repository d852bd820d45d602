//! Writes frames to the journal's current file, and syncs them.
//!
//! A sync that only overwrites blocks of a file changes none of the file system's metadata, and so is the
//! cheapest that a disk offers. For that reason a retired file is used again, and a new one is filled with
//! zeros ahead of its frames.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use super::format::FrameBuilder;
use super::{Journal, SPARE_FILE};
use crate::platform::{DiskFile, DiskResult, IdGenerator, WithPath};

/// A frame is written once it has this size, while it is still in the processor's cache.
const FULL_FRAME_BYTES: usize = 256 << 10;
/// A file grows by its own size at a time, within these bounds. Frames of the smaller size or more get no
/// zeros after them, because writing their blocks twice would cost more than the metadata does.
const MIN_GROWTH_BYTES: u64 = if cfg!(test) { 8 << 10 } else { 64 << 10 };
const MAX_GROWTH_BYTES: u64 = 1 << 20;

/// The state that only the thread which writes may use.
#[derive(Debug, Default)]
pub struct JournalWriter {
    file: Option<CurrentFile>,
    pub frame: FrameBuilder,
}

#[derive(Debug)]
struct CurrentFile {
    handle: Arc<dyn DiskFile>,
    path: PathBuf,
    salt: u64,
    /// Where the next frame goes.
    position: u64,
    synced_bytes: u64,
    size: u64,
}

impl JournalWriter {
    /// How many bytes the current file has taken, with the frame that is being built.
    pub fn position(&self) -> u64 {
        self.file.as_ref().map_or(0, |file| file.position) + self.frame.len() as u64
    }

    /// Makes sure that there is a current file.
    pub fn open(&mut self, journal: &Journal) -> DiskResult<()> {
        if self.file.is_some() {
            return Ok(());
        }
        let disk = &journal.disk;
        let salt = IdGenerator::from_os().next_id().0.as_u64_pair().1;
        let path = journal.dir.join(journal.ledger.lock().begin_file(salt).to_string());
        disk.create_dir(&journal.dir)?;
        let handle = match disk.rename(&journal.dir.join(SPARE_FILE), &path) {
            Err(error) if error.source.kind() == ErrorKind::NotFound => {
                disk.sync_dir(journal.dir.parent().expect("the journal lies in a data directory"))?;
                disk.create(&path)?
            }
            renamed => renamed.and_then(|()| disk.open(&path))?,
        };
        disk.sync_dir(&journal.dir)?;
        let size = disk.size(&path)?;
        self.file = Some(CurrentFile { handle, path, salt, position: 0, synced_bytes: 0, size });
        Ok(())
    }

    /// Writes the frame if it should take no further entry.
    pub fn write_if_full(&mut self) -> DiskResult<()> {
        if self.frame.len() < FULL_FRAME_BYTES { Ok(()) } else { self.write() }
    }

    fn write(&mut self) -> DiskResult<()> {
        let file = self.file.as_mut().expect("a file is opened before its first frame");
        let frame = self.frame.finish(file.salt, file.synced_bytes);
        let end = file.position + frame.len() as u64;
        let needs_zeros = end > file.size && (frame.len() as u64) < MIN_GROWTH_BYTES;
        let zeros =
            vec![0; if needs_zeros { end.clamp(MIN_GROWTH_BYTES, MAX_GROWTH_BYTES) as usize } else { 0 }];
        file.handle.write_at(frame, &zeros, file.position).at(&file.path)?;
        file.size = file.size.max(end + zeros.len() as u64);
        file.position = end;
        self.frame.clear();
        Ok(())
    }

    /// Makes every entry so far durable.
    pub fn sync(&mut self, journal: &Journal) -> DiskResult<()> {
        if self.frame.len() > 0 {
            self.write()?;
        }
        let Some(file) = self.file.as_mut().filter(|file| file.synced_bytes < file.position) else {
            return Ok(());
        };
        file.handle.sync().at(&file.path)?;
        // A sync succeeds even if the data directory has been removed or renamed, but no later start would find
        // the frames.
        journal.disk.open(&file.path)?;
        journal.ledger.lock().mark_synced(file.position);
        file.synced_bytes = file.position;
        Ok(())
    }

    /// Gives up the current file, and whatever was not written to it.
    pub fn close(&mut self) {
        *self = Self::default();
    }
}
