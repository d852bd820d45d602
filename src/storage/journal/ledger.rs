//! The journal's bookkeeping: which files it has, and what they hold of each log. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::format::FileName;
use crate::types::Offset;

/// The journal takes no batches while this many files are sealed and not yet retired.
const MAX_SEALED_FILES: usize = 2;

#[derive(Debug, Default)]
pub struct Ledger {
    /// The files that recovery would read, oldest first.
    files: VecDeque<JournalFile>,
    /// The number of the file that takes the next entry. Every earlier file is sealed.
    current_file: u64,
    /// The files below this number were left by an earlier process.
    first_own_file: u64,
    /// How many entries of batches this process has added.
    entry_count: u64,
    /// The logs that have entries in `files` which no forget entry has voided, by directory name.
    logs: BTreeMap<Box<str>, JournaledLog>,
    /// The directories for which the next frame is to hold a forget entry.
    pub forgets: BTreeSet<Box<str>>,
}

#[derive(Debug, Clone, Copy)]
pub struct JournalFile {
    pub name: FileName,
    /// How much of the file holds synced frames. It is `u64::MAX` for a file that an earlier process left.
    pub synced_bytes: u64,
    /// A damaged file is kept for the operator, and not used again.
    pub is_damaged: bool,
}

#[derive(Debug)]
struct JournaledLog {
    /// The first file whose entries the log's own files may lack. `None` if the log needs no entry.
    first_needed_file: Option<u64>,
    last_file: u64,
    /// The offset after the last entry's batches.
    end_offset: Offset,
    /// The value of [`Ledger::entry_count`] after the last entry.
    last_entry: u64,
}

impl Ledger {
    /// The ledger of the files that an earlier process left, which must be sorted. All of them are sealed.
    pub fn of_files(files: Vec<FileName>) -> Self {
        let current_file = files.last().map_or(0, |last| last.number + 1);
        let files =
            files.into_iter().map(|name| JournalFile { name, synced_bytes: u64::MAX, is_damaged: false });
        Self { files: files.collect(), current_file, first_own_file: current_file, ..Self::default() }
    }

    pub fn files(&self) -> impl Iterator<Item = &JournalFile> {
        self.files.iter()
    }

    pub fn mark_damaged(&mut self, name: FileName) {
        self.files.iter_mut().for_each(|file| file.is_damaged |= file.name == name);
    }

    /// Notes how much of the current file has been synced.
    pub fn mark_synced(&mut self, bytes: u64) {
        self.files.back_mut().into_iter().for_each(|file| file.synced_bytes = bytes);
    }

    pub fn current_file(&self) -> u64 {
        self.current_file
    }

    pub fn entry_count(&self) -> u64 {
        self.entry_count
    }

    pub fn has_sealed_file(&self) -> bool {
        self.sealed_count() > 0
    }

    pub fn has_room(&self) -> bool {
        self.sealed_count() < MAX_SEALED_FILES
    }

    fn sealed_count(&self) -> usize {
        self.files.partition_point(|file| file.name.number < self.current_file)
    }

    /// Notes that the current file is about to be created, with this salt.
    pub fn begin_file(&mut self, salt: u64) -> FileName {
        let name = FileName { number: self.current_file, salt };
        self.files.push_back(JournalFile { name, synced_bytes: 0, is_damaged: false });
        name
    }

    /// Makes later entries go to a new file.
    pub fn seal(&mut self) {
        self.current_file = self.files.back().map_or(self.current_file, |last| last.name.number + 1);
    }

    /// Notes that the file `number` holds, or is about to get, batches of `dir` up to `end_offset`.
    pub fn add_batches(&mut self, dir: &str, number: u64, end_offset: Offset) {
        self.entry_count += 1;
        let added = JournaledLog {
            first_needed_file: Some(number),
            last_file: number,
            end_offset,
            last_entry: self.entry_count,
        };
        match self.logs.get_mut(dir) {
            Some(log) => {
                *log = JournaledLog {
                    first_needed_file: log.first_needed_file.or(added.first_needed_file),
                    ..added
                }
            }
            None => _ = self.logs.insert(dir.into(), added),
        }
    }

    /// Notes that the log's own files are durable up to `end_offset`, which covers its entries in all files
    /// below `number`.
    pub fn note_synced_in_place(&mut self, dir: &str, end_offset: Offset, number: u64) {
        if let Some(log) = self.logs.get_mut(dir) {
            log.first_needed_file =
                log.first_needed_file.filter(|_| end_offset < log.end_offset).map(|from| from.max(number));
        }
    }

    /// Notes that the log needs none of its entries. They still count until [`Self::remove_log`].
    pub fn mark_unneeded(&mut self, dir: &str) {
        self.note_synced_in_place(dir, Offset(i64::MAX), 0);
    }

    /// Notes that a forget entry for `dir` is durable.
    pub fn remove_log(&mut self, dir: &str) {
        self.logs.remove(dir);
    }

    pub fn has_entries(&self, dir: &str) -> bool {
        self.logs.contains_key(dir)
    }

    pub fn has_entries_of_this_process(&self, dir: &str) -> bool {
        self.logs.get(dir).is_some_and(|log| log.last_file >= self.first_own_file)
    }

    /// If the log needs entries, the value of [`Self::entry_count`] after its last one.
    pub fn last_needed_entry(&self, dir: &str) -> Option<u64> {
        self.logs.get(dir).filter(|log| log.first_needed_file.is_some()).map(|log| log.last_entry)
    }

    /// Whether the log needs entries of a sealed file.
    pub fn holds_up_retirement(&self, dir: &str) -> bool {
        self.logs.get(dir).and_then(|log| log.first_needed_file).is_some_and(|from| from < self.current_file)
    }

    pub fn is_needed(&self) -> bool {
        self.logs.values().any(|log| log.first_needed_file.is_some())
    }

    /// The oldest file, if it is sealed and no log needs it. Files are retired in order, because a forget
    /// entry must outlive the entries that it voids.
    pub fn file_to_retire(&self) -> Option<JournalFile> {
        let first_needed_file =
            self.logs.values().filter_map(|log| log.first_needed_file).fold(self.current_file, u64::min);
        self.files.front().copied().filter(|oldest| oldest.name.number < first_needed_file)
    }

    /// Notes that recovery can no longer find the oldest file.
    pub fn retire_oldest(&mut self) {
        let Some(retired) = self.files.pop_front() else { return };
        self.logs.retain(|_, log| log.last_file > retired.name.number);
    }
}
