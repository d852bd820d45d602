//! The cluster's level, which says which records, files and requests between nodes may be used.

use std::fmt;

/// A cluster stays at its level until an operator raises it, so that it can go back to an earlier release.
///
/// A data directory's format is the highest level that its node has seen.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(pub i16);

impl Level {
    /// The level of a release that reports none.
    pub const FIRST: Self = Self(1);
    /// Every node says which process it is, data directories are stamped, and the cluster remembers a deleted
    /// topic until every broker has removed it.
    pub const STAMPS: Self = Self(2);
    /// The highest level that this release supports, and the one at which a new cluster begins.
    pub const NEWEST: Self = Self::STAMPS;
}

impl Default for Level {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
