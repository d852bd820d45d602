//! The limits on what a broker's groups may hold, and what one group counts for against them.
//!
//! An operation checks a limit before it adds anything. Loading a log is counted but never refused, so a
//! broker that takes over a shard may be above its limits.

use crate::platform::Limit;

/// The limits that all of a broker's group shards share. Each shard has its own clone, which counts that
/// shard's part and gives the part back when the shard is dropped.
#[derive(Debug, Clone)]
pub struct GroupLimits {
    pub groups: Limit,
    pub members: Limit,
    pub member_bytes: Limit,
    pub offset_bytes: Limit,
}

/// What one group counts for against the [`GroupLimits`].
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct GroupUsage {
    pub members: usize,
    pub member_bytes: usize,
    pub offset_bytes: usize,
}

impl GroupLimits {
    /// Limits that refuse nothing.
    pub fn unlimited() -> Self {
        Self {
            groups: Limit::unlimited(),
            members: Limit::unlimited(),
            member_bytes: Limit::unlimited(),
            offset_bytes: Limit::unlimited(),
        }
    }

    /// Records that one group's usage has changed from `before` to `after`.
    pub(super) fn update_usage(&mut self, before: GroupUsage, after: GroupUsage) {
        self.members.record_resize(before.members, after.members);
        self.member_bytes.record_resize(before.member_bytes, after.member_bytes);
        self.offset_bytes.record_resize(before.offset_bytes, after.offset_bytes);
    }
}
