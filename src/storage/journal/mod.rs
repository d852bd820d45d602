//! The journal: a write-ahead file that all logs of a data directory share, so that one sync serves many.
//!
//! An append always goes to its log's own segment, and every read comes from there. To make a few batches
//! durable, the journal takes a copy of them with their place in the segment, and only the journal is synced.
//! After a crash, [replay](replay) writes the copies to their places again, before recovery looks at the log.
//! A log with many unsynced bytes is synced in place, because writing them twice would cost more than a sync.
//!
//! - **A file is retired only when every log has synced in place what the file holds.** Until then the next file
//!   takes the entries. If that one fills up too, the logs are synced in place.
//! - **Replay must not bring back what a log has given up.** It skips what lies below the log's recovery point,
//!   which covers retention and compaction. A truncation, a log that is reopened after a disk error, and a new log
//!   in a directory of the same name, wait until a forget entry is durable.
//! - **A failed sync of the journal loses nothing.** The file is sealed, because what it holds is unknown, and the
//!   logs are synced in place for a while. Only a log that needs a forget entry can fail because of it.
//!
//! `writer` is locked before a log's `state`, and `ledger` after it.

mod format;
mod ledger;
mod replay;
mod scan;
mod staging;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::ledger::Ledger;
use self::replay::LastScan;
pub use self::scan::JournalScan;
pub use self::staging::JournalOutcome;
use self::writer::JournalWriter;
use super::LogResult;
use super::files::LogStore;
use super::log::Log;
use crate::platform::{Disk, DiskError};
use crate::types::Offset;

/// The journal's directory in the data directory.
const DIR: &str = "ottla-journal";
/// A retired file that waits to be used again. Recovery ignores it.
const SPARE_FILE: &str = "spare";
/// A position in a file must fit 32 bits.
const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(Debug)]
pub(super) struct Journal {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    /// A file is sealed at this size. It is 0 until the journal is enabled.
    max_file_bytes: AtomicU64,
    /// Set by a failure, until the next call of [`LogStore::resume_or_remove_journal`].
    is_suspended: AtomicBool,
    /// A copy of [`Ledger::has_room`], which each request for a sync reads.
    has_room: AtomicBool,
    writer: Mutex<JournalWriter>,
    ledger: Mutex<Ledger>,
    /// Held while files are retired or scanned. It keeps the last scan, for the other logs that need replay.
    retiring: Mutex<Option<LastScan>>,
    /// What [`Ledger::entry_count`] was at the last call of [`LogStore::resume_or_remove_journal`].
    entry_count_at_last_check: AtomicU64,
    sealed: Notify,
}

impl LogStore {
    /// Makes this the store of the data directory `root`, and replays the journal that a crash has left there.
    /// Call it before any log is opened, read or removed.
    ///
    /// Fails only if the journal cannot be read. A log whose replay fails gets the error from [`Log::open`].
    pub fn open_data_dir(self: &Arc<Self>, root: &Path) -> LogResult<()> {
        self.use_file_system_of(root);
        let journal = self.journal.get_or_init(|| Journal {
            disk: self.disk.clone(),
            dir: root.join(DIR),
            max_file_bytes: AtomicU64::new(0),
            is_suspended: AtomicBool::new(false),
            has_room: AtomicBool::new(true),
            writer: Mutex::default(),
            ledger: Mutex::default(),
            retiring: Mutex::default(),
            entry_count_at_last_check: AtomicU64::new(0),
            sealed: Notify::new(),
        });
        journal.replay_all(self, root)
    }

    /// Lets logs use the journal, whose files then take up to about `max_bytes`. This also lets a new log do
    /// without a checkpoint at first. The first release can recover neither, so the directory's format must
    /// already be a later one.
    pub fn enable_journal(&self, max_bytes: u64) {
        self.journal
            .get()
            .inspect(|journal| journal.max_file_bytes.store((max_bytes / 2).min(MAX_FILE_BYTES), Relaxed));
    }

    pub fn is_journal_enabled(&self) -> bool {
        self.journal.get().is_some_and(|journal| journal.max_file_bytes.load(Relaxed) > 0)
    }

    /// Resolves once [`Self::retire_journal_files`] has work to do.
    pub async fn await_sealed_journal_file(&self) {
        let Some(journal) = self.journal.get() else { return std::future::pending().await };
        while !journal.ledger.lock().has_sealed_file() {
            journal.sealed.notified().await;
        }
    }

    /// Syncs in place those of `logs` that need a sealed file of the journal, and retires the files that no log
    /// needs. Returns `false` if it could retire none, as when a log that needs the oldest is offline.
    pub fn retire_journal_files<'a>(&self, logs: impl Iterator<Item = &'a Log>) -> bool {
        let Some(journal) = self.journal.get() else { return false };
        let is_due =
            |log: &&Log| log.relies_on_journal() && journal.ledger.lock().holds_up_retirement(log.dir.name());
        self.sync_all(&logs.filter(is_due).collect::<Vec<_>>());
        journal.retire_unneeded()
    }

    /// Call this after each round of checkpoints. It lets a journal that has failed try again, and frees the
    /// space of one that has been idle since the last call.
    pub fn resume_or_remove_journal(&self) {
        let Some(journal) = self.journal.get() else { return };
        journal.is_suspended.store(false, Relaxed);
        let entry_count = journal.ledger.lock().entry_count();
        if journal.entry_count_at_last_check.swap(entry_count, Relaxed) == entry_count {
            journal.remove_if_unneeded();
        }
    }

    /// Durably voids the journal's entries for the directory `name`, if it has any. The caller must have synced
    /// in place whatever the log is to keep, and must not hold the log's `state` lock.
    ///
    /// Even after a failure the entries no longer keep their files from being retired.
    pub(super) fn forget_in_journal(&self, name: &str) -> LogResult<()> {
        self.journal.get().map_or(Ok(()), |journal| Ok(journal.forget(name)?))
    }
}

impl Journal {
    pub fn current_file(&self) -> u64 {
        self.ledger.lock().current_file()
    }

    /// See [`Ledger::note_synced_in_place`].
    pub fn note_synced_in_place(&self, dir: &str, end_offset: Offset, file: u64) {
        self.ledger.lock().note_synced_in_place(dir, end_offset, file);
    }

    fn takes_batches(&self) -> bool {
        self.max_file_bytes.load(Relaxed) > 0
            && self.has_room.load(Relaxed)
            && !self.is_suspended.load(Relaxed)
    }

    fn forget(&self, dir: &str) -> Result<(), DiskError> {
        let mut ledger = self.ledger.lock();
        if !ledger.has_entries(dir) {
            return Ok(());
        }
        ledger.mark_unneeded(dir);
        ledger.forgets.insert(dir.into());
        drop(ledger);

        // Whoever gets the writer first writes the forget entries of all who wait, so they share one sync.
        let mut writer = self.writer.lock();
        let mut ledger = self.ledger.lock();
        ledger.forgets.remove(dir);
        if !ledger.has_entries(dir) {
            return Ok(());
        }
        let mut dirs = std::mem::take(&mut ledger.forgets);
        drop(ledger);
        dirs.insert(dir.into());
        self.write(&mut writer, |writer| {
            dirs.iter().try_for_each(|dir| {
                writer.frame.add_forget(dir);
                writer.write_if_full()
            })
        })?;
        let mut ledger = self.ledger.lock();
        dirs.iter().for_each(|dir| ledger.remove_log(dir));
        Ok(())
    }

    /// Lets `add_entries` add to the current file, and syncs it. Seals the file if it is full or has failed.
    fn write(
        &self,
        writer: &mut JournalWriter,
        add_entries: impl FnOnce(&mut JournalWriter) -> Result<(), DiskError>,
    ) -> Result<(), DiskError> {
        let written = writer.open(self).and_then(|()| add_entries(writer)).and_then(|()| writer.sync(self));
        if let Err(error) = &written
            && !self.is_suspended.swap(true, Relaxed)
        {
            tracing::warn!(
                "the journal cannot be written, so for a while each partition is synced by itself, which is \
                 slower and loses nothing: {error}"
            );
        }
        if written.is_err() || writer.position() >= self.max_file_bytes.load(Relaxed) {
            self.seal(writer);
        }
        written
    }

    fn seal(&self, writer: &mut JournalWriter) {
        writer.close();
        self.change_files(Ledger::seal);
        self.sealed.notify_one();
    }

    fn change_files(&self, change: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.ledger.lock();
        change(&mut ledger);
        self.has_room.store(ledger.has_room(), Relaxed);
    }

    /// Retires the sealed files that no log needs, and returns whether there were any.
    fn retire_unneeded(&self) -> bool {
        let mut last_scan = self.retiring.lock();
        let mut has_retired = false;
        while let Some(file) = { self.ledger.lock().file_to_retire() } {
            let path = self.dir.join(file.name.to_string());
            let retired = if file.is_damaged {
                path.with_added_extension("damaged")
            } else {
                self.dir.join(SPARE_FILE)
            };
            // A file may be missing because its creation has failed, or because an earlier attempt got this far.
            let renamed = self.disk.rename(&path, &retired).or_else(|_| self.disk.remove(&path));
            match renamed.and_then(|()| self.disk.sync_dir(&self.dir)) {
                Err(error) if !error.is_not_found() => {
                    tracing::debug!("cannot retire a file of the journal: {error}");
                    break;
                }
                _ => self.change_files(Ledger::retire_oldest),
            }
            *last_scan = None;
            has_retired = true;
        }
        has_retired
    }

    /// Removes the journal's files if no log needs any of them.
    pub fn remove_if_unneeded(&self) {
        let mut writer = self.writer.lock();
        if self.ledger.lock().is_needed() {
            return;
        }
        self.seal(&mut writer);
        drop(writer);
        self.retire_unneeded();
        // The spare file holds nothing, so a failure here costs only space.
        drop(self.disk.remove(&self.dir.join(SPARE_FILE)));
    }
}
