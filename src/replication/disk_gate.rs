//! Decides whether the disk has room for more records.
//!
//! Producers and followers stop at the gate before the disk is really full. The reserve that is left lets
//! the broker go on committing offsets, deleting old segments and changing the metadata.

use std::sync::Arc;

use crate::platform::DiskSpace;

/// The gate in front of the data directory's disk. Without a [`DiskSpace`], as on a simulated disk, it is
/// always open.
#[derive(Debug, Clone)]
pub struct DiskGate {
    space: Option<Arc<DiskSpace>>,
}

impl DiskGate {
    pub fn new(space: Option<Arc<DiskSpace>>) -> Self {
        Self { space }
    }

    /// Whether records of this size may be written. The call counts them against the free space.
    pub fn admit(&self, bytes: usize) -> bool {
        self.space.as_ref().is_none_or(|space| space.admits(bytes))
    }

    /// Whether this much more could be written without closing the gate. It is not counted against the free space.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        self.space.as_ref().is_none_or(|space| !space.is_full() && space.had_headroom(bytes))
    }

    /// Whether records are being refused for lack of space.
    pub fn is_full(&self) -> bool {
        self.space.as_ref().is_some_and(|space| space.is_full())
    }

    pub fn space(&self) -> Option<Arc<DiskSpace>> {
        self.space.clone()
    }
}
