//! What a backup must know of a partition's compaction, and may ask of it.

use super::Partition;
use crate::storage::Purges;
use crate::types::Offset;

impl Partition {
    /// How far compaction has purged tombstones and transaction markers.
    pub fn purges(&self) -> Purges {
        self.log.purges()
    }

    /// The offset after the last record that the cleaner has used to remove others, since the log was opened.
    pub fn cleaner_reach(&self) -> Offset {
        self.log.cleaner_reach()
    }

    /// Keeps the passes of compaction that begin before the wall-clock time `until_ms` from purging.
    pub fn pause_purges_until(&self, until_ms: i64) {
        self.log.pause_purges_until(until_ms);
    }
}
