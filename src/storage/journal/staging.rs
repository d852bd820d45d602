//! Syncing logs through the journal: which logs qualify, and the round that serves many of them with one sync.
//!
//! The batches are read back from the page cache when a sync is asked for. So an append costs nothing extra, and
//! a log that is never synced, as most replicated ones are not, never touches the journal.

use std::sync::atomic::Ordering::Relaxed;

use super::Journal;
use super::format::BatchesPlace;
use super::writer::JournalWriter;
use crate::platform::Wait;
use crate::records::{BatchHeader, HEADER_LEN};
use crate::storage::files::LogStore;
use crate::storage::log::Log;
use crate::storage::state::{DirectoryState, LogPosition, LogState};
use crate::types::Offset;

/// The most unsynced bytes of a log that go through the journal. A sync in place takes about three operations
/// of the disk, and a cloud disk writes about this much in the time of three.
const MAX_ENTRY_BYTES: u64 = 128 << 10;
/// A round takes no further log once it has this many bytes, which bounds the wait of its first.
const MAX_ROUND_BYTES: u64 = 32 << 20;

/// What a round of the journal has done for one log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JournalOutcome {
    /// Everything that the log held when the round began is durable.
    Synced,
    /// The round was full, and the log should take part in another.
    Postponed,
    /// The log must be synced in place, which also reports any error.
    NeedsSyncInPlace,
}

/// A log whose batches up to `end` are in the round.
struct StagedLog {
    /// The log's position in the round's list.
    position: usize,
    end: LogPosition,
    truncation_count: u64,
}

impl LogStore {
    /// Makes the unsynced batches of `logs` durable with one sync. Blocks on the disk.
    pub fn sync_through_journal(&self, logs: &[&Log]) -> Vec<JournalOutcome> {
        let mut outcomes = vec![JournalOutcome::NeedsSyncInPlace; logs.len()];
        let Some(journal) = self.journal.get() else { return outcomes };
        let mut writer = journal.writer.lock();
        if !journal.takes_batches() {
            return outcomes;
        }
        let limit = journal.max_file_bytes.load(Relaxed).min(writer.position() + MAX_ROUND_BYTES);
        let mut staged = Vec::with_capacity(logs.len());
        let written = journal.write(&mut writer, |writer| {
            for (position, log) in logs.iter().enumerate() {
                if position > 0 && writer.position() >= limit {
                    outcomes[position..].fill(JournalOutcome::Postponed);
                    break;
                }
                staged.extend(log.stage(journal, writer, position));
                writer.write_if_full()?;
            }
            Ok(())
        });
        for StagedLog { position, end, truncation_count } in staged.into_iter().filter(|_| written.is_ok()) {
            if let Ok(mut state) = logs[position].lock()
                && state.offsets().truncation_count() == truncation_count
            {
                state.offsets_mut().mark_synced(end);
                outcomes[position] = JournalOutcome::Synced;
            }
        }
        outcomes
    }
}

impl Log {
    /// Whether the log's next sync should go through the journal, as things stand.
    pub fn fits_journal(&self) -> bool {
        let store = &self.dir.store;
        store.journal.get().is_some_and(Journal::takes_batches)
            && self.lock().is_ok_and(|state| state.fits_journal())
            && !store.space.get().is_some_and(|space| space.was_full())
    }

    /// Whether some of the log's batches are durable only in the journal.
    pub(super) fn relies_on_journal(&self) -> bool {
        self.lock().is_ok_and(|state| state.offsets().synced_in_place() != state.offsets().synced())
    }

    /// Adds the log's unsynced batches to the writer's frame. Returns `None` if they cannot go there.
    fn stage(&self, journal: &Journal, writer: &mut JournalWriter, position: usize) -> Option<StagedLog> {
        // The log may have moved to another directory since it asked for this round.
        let is_own = || self.dir.store.journal.get().is_some_and(|own| std::ptr::eq(own, journal));
        let state = self.lock().ok().filter(|state| state.fits_journal() && is_own())?;
        let start = state.offsets().synced();
        let end = state.end_position();
        let staged = StagedLog { position, end, truncation_count: state.offsets().truncation_count() };
        if start == end {
            return Some(staged);
        }
        // Do this under the log's lock, so that whoever truncates or deletes the log next knows of the entry.
        let name = self.dir.name();
        let mut ledger = journal.ledger.lock();
        let current_file = ledger.current_file();
        ledger.add_batches(name, current_file, end.offset);
        drop(ledger);
        let file = state.active_segment().log_file.clone();
        drop(state);

        let place = BatchesPlace {
            topic_id: self.topic_id,
            segment_base_offset: end.segment_base_offset,
            position: start.position,
            end_offset: end.offset,
        };
        // If the segment has been removed, no later start would find the log. If its write-back has failed,
        // the read may give other bytes than were appended. A sync in place reports either.
        let handle = file.handle(Wait::AllowedUncached).ok().filter(|handle| !handle.is_removed())?;
        let is_added =
            writer.frame.add_batches(name, place, (end.position - start.position) as usize, |bytes| {
                handle.read_at(bytes, start.position, Wait::Allowed).is_ok()
                    && end_of_batches(bytes, start.offset) == Some(end.offset)
            });
        is_added.then_some(staged)
    }
}

impl LogState {
    /// Whether replay could restore the unsynced batches, and they are few enough.
    fn fits_journal(&self) -> bool {
        let start = self.offsets().synced();
        let end = self.end_position();
        // Replay creates no segment but a young log's. The name of any other must be durable, and so must be
        // whatever an earlier process did to the files.
        let has_segment =
            !self.segments().is_directory_dirty() || self.directory() == DirectoryState::YoungUnsynced;
        has_segment
            && start.segment_base_offset == end.segment_base_offset
            && end.position - start.position <= MAX_ENTRY_BYTES
            && !self.offsets().has_uncheckpointed_gap()
    }
}

/// The offset after the batches in `bytes`, if they are intact and follow one another from `offset` on.
fn end_of_batches(mut bytes: &[u8], mut offset: Offset) -> Option<Offset> {
    while !bytes.is_empty() {
        let header = BatchHeader::parse(bytes).filter(|header| header.base_offset == offset)?;
        let batch = bytes.split_off(..header.size())?;
        offset = (header.crc == header.checksum(&batch[HEADER_LEN..])).then(|| header.next_offset())?;
    }
    Some(offset)
}
