//! What the cluster knows of each node's data directory, by which it notices one that was put back from a copy.

use crate::protocol::message;
use crate::types::{Id, Stamp};

/// A copy from before this many starts of its node cannot be told from one that has run elsewhere.
const REMEMBERED_WRITERS: usize = 64;

message! {
    #[derive(PartialEq, Eq)]
    pub struct Lineage {
        pub directory: Id,
        /// The latest stamp that the node has reported. The directory had it first.
        pub stamp: Stamp,
        /// The incarnation ids of the processes that stamped the directory, oldest first.
        writers: Vec<Id>,
    }
}

/// How a directory relates to the one that the cluster knows under the same id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Descent {
    Current,
    /// It is an earlier state of that directory, so it lacks records and votes that the cluster relies on.
    Outdated,
    /// It has run in a copy of the cluster, so its logs may hold other records at the same offsets and epochs.
    Diverged,
}

impl Lineage {
    /// The lineage after `directory` has reported `stamp`.
    pub fn after(before: Option<&Self>, directory: Id, stamp: Stamp) -> Self {
        let mut writers =
            before.filter(|it| it.directory == directory).map(|it| it.writers.clone()).unwrap_or_default();
        if writers.last() != Some(&stamp.writer) {
            writers.push(stamp.writer);
        }
        writers.drain(..writers.len().saturating_sub(REMEMBERED_WRITERS));
        Self { directory, stamp, writers }
    }

    /// Judges the directory of the process `incarnation`. Only the latest lineage can show that a directory with a
    /// higher count has diverged, because an older lineage may simply have missed its stamps.
    pub fn judge(&self, directory: Id, incarnation: Id, stamp: Stamp) -> Descent {
        // A node may crash between writing a stamp and reporting it. It reports that one before it writes another.
        let is_unreported = stamp == self.stamp.next(stamp.writer);
        if directory != self.directory
            || incarnation == self.stamp.writer
            || stamp == self.stamp
            || is_unreported
        {
            Descent::Current
        } else if stamp.count == 0 || (stamp.count < self.stamp.count && self.writers.contains(&stamp.writer))
        {
            Descent::Outdated
        } else {
            Descent::Diverged
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::Ids;

    #[test]
    fn only_the_latest_stamp_and_its_successor_are_current() {
        let mut ids = Ids::seeded(1);
        let [directory, first, second, elsewhere, asking] = [(); 5].map(|()| ids.draw());
        let old = Stamp::default().next(first);
        let latest = old.next(second);
        let lineage = Lineage::after(Some(&Lineage::after(None, directory, old)), directory, latest);
        let judge = |stamp| lineage.judge(directory, asking, stamp);
        assert_eq!([latest, latest.next(second), latest.next(asking)].map(judge), [Descent::Current; 3]);
        assert_eq!([Stamp::default(), old].map(judge), [Descent::Outdated; 2]);
        let forked = old.next(elsewhere);
        assert_eq!([forked, forked.next(elsewhere)].map(judge), [Descent::Diverged; 2]);
        // A request may be older than the stamp that its own process has reported since.
        assert_eq!(lineage.judge(directory, second, old), Descent::Current);
        assert_eq!(lineage.judge(ids.draw(), asking, Stamp::default()), Descent::Current);
    }
}
