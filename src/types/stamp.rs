//! The stamp that tells a data directory from an older copy of itself. Kafka has no counterpart.

use super::Id;

/// A counter in a data directory, with the processes that raised it.
///
/// A node writes a new stamp into its directory from time to time, and only then reports the stamp to the
/// controller. So a directory whose stamp is older than the stamp in the metadata log was restored from a
/// copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct DirectoryStamp {
    /// Rises by one with each stamp, from 1. A directory that was never stamped has 0.
    pub count: u64,
    /// The incarnation id of the process that wrote this stamp.
    pub writer: Id,
    /// The incarnation id of the process that wrote the previous stamp.
    pub previous_writer: Id,
}

impl DirectoryStamp {
    /// The stamp that follows this one, when the process with the incarnation id `writer` writes it.
    pub fn next(self, writer: Id) -> Self {
        Self { count: self.count + 1, writer, previous_writer: self.writer }
    }
}
