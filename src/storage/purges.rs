//! How far compaction has purged, which means removed, tombstones and transaction markers.
//!
//! A follower may hold a record, and be away while the leader appends and later purges the tombstone or the
//! abort marker for it. That follower would serve the deleted or aborted record for ever, and cannot tell
//! from the gap in the offsets that it missed anything. So the leader reports its purge offset to a follower
//! that fetches from below it, and the follower replicates the log again from the log start offset.

use super::log::Log;
use crate::types::Offset;

/// What compaction has purged from one log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Purges {
    /// The purge offset: the offset after the last tombstone or transaction marker that was removed.
    pub purged_to: Offset,
    /// The number of purges since the log was opened. If it changes while a follower is still below the purge
    /// offset, that follower may have missed another tombstone, and must start again.
    pub count: u64,
    /// Whether purging is paused, because a follower is catching up.
    pub(super) is_paused: bool,
    /// The wall-clock time until which purging is paused, because a backup is catching up.
    pub(super) paused_until_ms: i64,
}

impl Purges {
    pub(super) fn is_paused_at(self, now_ms: i64) -> bool {
        self.is_paused || now_ms < self.paused_until_ms
    }
}

impl Log {
    /// The log's purges so far. Call this after a read, so that it covers every purge that could have
    /// affected the read.
    pub fn purges(&self) -> Purges {
        self.state.lock().compaction().purges()
    }

    /// Pauses or resumes purging. While it is paused, new passes of compaction keep every tombstone and
    /// marker.
    pub fn set_purges_paused(&self, is_paused: bool) {
        self.state.lock().compaction_mut().set_purges_paused(is_paused);
    }

    /// As [`Self::set_purges_paused`], for the passes that begin before the wall-clock time `until_ms`.
    pub fn pause_purges_until(&self, until_ms: i64) {
        self.state.lock().compaction_mut().pause_purges_until(until_ms);
    }

    /// The end of the furthest offset map that the cleaner has applied since the log was opened.
    pub fn cleaner_reach(&self) -> Offset {
        self.state.lock().compaction().reach()
    }

    /// Takes over the leader's purge offset, because a follower's log lacks whatever its leader had purged.
    pub fn inherit_purges(&self, purged_to: Offset) {
        self.state.lock().compaction_mut().record_purge(purged_to);
    }
}
