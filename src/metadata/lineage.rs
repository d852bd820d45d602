//! What the metadata log records about each node's data directory, so that the cluster notices a directory
//! that was restored from a copy. Such a directory has the node's ids, but lacks records and votes that the
//! cluster relies on. Kafka has no counterpart.

use crate::protocol::message;
use crate::types::{DirectoryStamp, Id};

/// How many of a directory's writers are remembered. A copy that is older than this many starts of its node
/// is classified as diverged and not as outdated, because its writer is no longer known.
const REMEMBERED_WRITERS: usize = 64;

message! {
    /// The history of one node's data directory, as far as the node has reported it.
    #[derive(PartialEq, Eq)]
    pub struct DirectoryLineage {
        pub directory: Id,
        /// The latest stamp that the node has reported. The node writes a stamp to disk before it reports the
        /// stamp.
        pub stamp: DirectoryStamp,
        /// The incarnation ids of the processes that stamped the directory, oldest first.
        writers: Vec<Id>,
    }
}

/// How the directory that a process runs on compares with the lineage that the cluster has recorded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DirectoryStatus {
    /// The directory is in its latest state, or is a new directory with another id.
    Current,
    /// The directory is an older copy, so it lacks records and votes that the cluster relies on.
    Outdated,
    /// The directory has stamps that this cluster never recorded, as when it has run in a copy of the
    /// cluster. Its logs may hold other records at the same offsets and leader epochs.
    Diverged,
}

impl DirectoryLineage {
    /// Returns the lineage that follows `before` once the node has reported `stamp`. A new directory id
    /// begins a new lineage.
    pub fn after_stamp(before: Option<&Self>, directory: Id, stamp: DirectoryStamp) -> Self {
        let same_directory = before.filter(|lineage| lineage.directory == directory);
        let mut writers = same_directory.map(|lineage| lineage.writers.clone()).unwrap_or_default();
        if writers.last() != Some(&stamp.writer) {
            writers.push(stamp.writer);
        }
        writers.drain(..writers.len().saturating_sub(REMEMBERED_WRITERS));
        Self { directory, stamp, writers }
    }

    /// Classifies the directory of the process with the id `incarnation`, which says that its stamp is
    /// `stamp`.
    ///
    /// If `stamp` has a higher count than this lineage, the caller may trust `Diverged` only if this lineage
    /// is known to be the latest. An older lineage may simply have missed the stamps in between.
    pub fn classify(&self, directory: Id, incarnation: Id, stamp: DirectoryStamp) -> DirectoryStatus {
        // A node may crash between writing a stamp and reporting it. It reports that stamp before it writes
        // another, so a directory is at most one stamp ahead.
        let is_unreported = stamp == self.stamp.next(stamp.writer);
        if directory != self.directory
            || incarnation == self.stamp.writer
            || stamp == self.stamp
            || is_unreported
        {
            DirectoryStatus::Current
        } else if stamp.count == 0 || (stamp.count < self.stamp.count && self.writers.contains(&stamp.writer))
        {
            DirectoryStatus::Outdated
        } else {
            DirectoryStatus::Diverged
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::IdGenerator;

    #[test]
    fn only_the_latest_stamp_and_its_successor_are_current() {
        let mut ids = IdGenerator::seeded(1);
        let [directory, first, second, elsewhere, requester] = [(); 5].map(|()| ids.next_id());
        let old = DirectoryStamp::default().next(first);
        let latest = old.next(second);
        let lineage = DirectoryLineage::after_stamp(
            Some(&DirectoryLineage::after_stamp(None, directory, old)),
            directory,
            latest,
        );
        let judge = |stamp| lineage.classify(directory, requester, stamp);
        assert_eq!(
            [latest, latest.next(second), latest.next(requester)].map(judge),
            [DirectoryStatus::Current; 3]
        );
        assert_eq!([DirectoryStamp::default(), old].map(judge), [DirectoryStatus::Outdated; 2]);
        let forked = old.next(elsewhere);
        assert_eq!([forked, forked.next(elsewhere)].map(judge), [DirectoryStatus::Diverged; 2]);
        // A request may be older than the stamp that its own process has reported since.
        assert_eq!(lineage.classify(directory, second, old), DirectoryStatus::Current);
        assert_eq!(
            lineage.classify(ids.next_id(), requester, DirectoryStamp::default()),
            DirectoryStatus::Current
        );
    }
}
