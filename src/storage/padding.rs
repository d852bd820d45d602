//! Padding: the zeros that a busy log writes ahead of its batches, to make small appends cheap.
//!
//! Linux sizes a piece of the page cache, a folio, by the write that first touches it. Small appends therefore get
//! small folios, and most of their cost is the kernel's work for each folio. One aligned write of zeros gets a large
//! folio, which the following appends only fill. That more than halves the cost of appending batches of 16 KiB.
//!
//! Only the active segment has padding. A roll and a clean stop cut it off, and after a crash recovery does.

use std::sync::{Arc, LazyLock};

use super::files::LazyFile;
use super::log::Log;
use super::state::LogState;
use super::{LogError, LogResult};
use crate::platform::Wait;

/// A padded file ends at a multiple of this size. A larger one saves little more, and shows in the latency of a request
/// whose partitions grow in step, because they all write their zeros at once.
pub(super) const PADDING_BYTES: u64 = if cfg!(test) { 256 } else { 64 << 10 };
/// A larger batch gets large folios by itself.
const MAX_BATCH_BYTES: u64 = if cfg!(test) { 512 } else { 128 << 10 };
/// A log is padded once it has grown by this much since its last sync in place. A sync writes the zeros to the disk
/// too, so a log that is synced often, or is hardly written to, does better without them.
const MIN_UNSYNCED_BYTES: u64 = if cfg!(test) { 100 } else { 512 << 10 };
/// The disk's accounting does not know of padding, so there is none unless this much is free above the reserve.
const MIN_HEADROOM_BYTES: u64 = 1 << 30;

static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; (PADDING_BYTES + MAX_BATCH_BYTES) as usize]);

impl Log {
    /// Pads the active segment past a batch of `batch_bytes` that is about to be appended, if that is worthwhile.
    /// Fails as the batch's own write would.
    pub(super) fn pad_for_batch(&self, state: &mut LogState, batch_bytes: u64) -> LogResult<()> {
        let store = &self.dir.store;
        let active = state.active_segment();
        let start = active.size.max(state.segments().padded_size());
        let synced = state.offsets().synced_in_place();
        let synced_bytes = if synced.segment_base_offset == active.base_offset { synced.position } else { 0 };
        let is_worthwhile = active.size + batch_bytes > start
            && batch_bytes <= MAX_BATCH_BYTES
            && active.size - synced_bytes >= MIN_UNSYNCED_BYTES
            // The first release would take padding for a torn write.
            && store.is_journal_enabled()
            && store.space.get().is_none_or(|space| space.had_headroom(MIN_HEADROOM_BYTES));
        if !is_worthwhile {
            return Ok(());
        }
        let end = (active.size + batch_bytes).next_multiple_of(PADDING_BYTES);
        let written = active.log_file.write_at(&ZEROS[..(end - start) as usize], &[], start, Wait::Never);
        // A write that has failed may have left some of the zeros.
        if !matches!(written, Err(LogError::WouldBlock)) {
            state.segments_mut().set_padded_size(end);
        }
        written
    }

    /// Cuts the active segment's padding off. The segment's next sync makes that durable. The caller must hold the
    /// `rolling` lock, and see to it that nothing is appended meanwhile.
    pub(super) fn remove_padding(&self) -> LogResult<()> {
        let state = self.lock()?;
        let active = state.active_segment();
        if state.segments().padded_size() <= active.size {
            return Ok(());
        }
        let file = active.log_file.clone();
        let size = active.size;
        drop(state);
        self.fail_on_error(file.truncate_unused_tail(size))?;
        self.state.lock().segments_mut().set_padded_size(0);
        Ok(())
    }
}

/// Whether the bytes from `start` to the end of a segment file of `size` bytes have the extent of padding.
pub(super) fn may_be_padding(start: u64, size: u64) -> bool {
    size.is_multiple_of(PADDING_BYTES) && size - start < PADDING_BYTES
}

/// Whether `file`, which has `size` bytes, holds only padding from `start` on.
pub(super) fn is_padding(file: &Arc<LazyFile>, start: u64, size: u64) -> LogResult<bool> {
    if !may_be_padding(start, size) {
        return Ok(false);
    }
    let mut bytes = vec![0; (size - start) as usize];
    file.read_at(&mut bytes, start, Wait::Allowed)?;
    Ok(bytes.iter().all(|byte| *byte == 0))
}
