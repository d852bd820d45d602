//! How far compaction has removed tombstones and transaction markers.
//!
//! A replica that lacks one of those, and has the records that it acted on, would serve a deleted or an aborted record
//! for ever. It cannot tell from the gap that it missed one. So the leader tells a follower that fetches from below
//! the last purge, and the follower copies the log again from its start.

use super::log::Log;
use crate::types::Offset;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Purges {
    /// The offset after the last tombstone or marker that this log lacks.
    pub end: Offset,
    /// Rises with each purge since the log was opened. A copy that one has overtaken must begin again.
    pub count: u64,
    /// A follower is catching up, so no more are removed for now.
    pub(super) are_held: bool,
}

impl Log {
    /// Taken after a read, this covers every purge that the read could have met.
    pub fn purges(&self) -> Purges {
        self.state.lock().compaction().purges()
    }

    /// Decides whether the next passes of compaction keep every tombstone and marker.
    pub fn hold_purges(&self, are_held: bool) {
        self.state.lock().compaction_mut().set_purges_paused(are_held);
    }

    /// A follower's copy lacks whatever its leader had purged.
    pub fn inherit_purges(&self, end: Offset) {
        self.state.lock().compaction_mut().record_purge(end);
    }
}
