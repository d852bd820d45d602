//! The stamp that tells a data directory from an older copy of itself.

use super::Id;

/// A node writes a new stamp into its directory from time to time, and only then tells the cluster. So a directory
/// whose stamp is older than the one that the cluster knows was put back from a copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Stamp {
    /// Rises by one with each stamp, from 1. A directory that was never stamped has 0.
    pub count: u64,
    /// The incarnation id of the process that wrote this stamp.
    pub writer: Id,
    /// The incarnation id of the process that wrote the stamp before.
    pub previous_writer: Id,
}

impl Stamp {
    pub fn next(self, writer: Id) -> Self {
        Self { count: self.count + 1, writer, previous_writer: self.writer }
    }
}
