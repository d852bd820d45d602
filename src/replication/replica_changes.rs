//! Lists the replicas that the latest partition views have changed. A task that has missed a few views can
//! then catch up in time that is in step with the changes, and not with the number of replicas.

use std::collections::{BTreeSet, VecDeque};

use super::LocalReplica;
use crate::types::TopicName;

/// How many changes are remembered.
const MAX_CHANGES: usize = 1000;

/// The latest changes to this broker's replicas: to their state in the metadata, their settings or their log.
#[derive(Debug, Default, Clone)]
pub(super) struct ReplicaChanges {
    /// How many changes there have been since the process started.
    count: u64,
    /// The topic and the partition index of each, oldest first.
    latest: VecDeque<(TopicName, usize)>,
}

impl ReplicaChanges {
    /// These changes, and then one to each of `replicas`.
    pub fn followed_by<'a>(&self, replicas: impl Iterator<Item = LocalReplica<'a>>) -> Self {
        let mut changes = self.clone();
        for replica in replicas {
            changes.push(replica.topic.name.clone(), replica.index as usize);
        }
        changes
    }

    fn push(&mut self, topic: TopicName, index: usize) {
        if self.latest.len() == MAX_CHANGES {
            self.latest.pop_front();
        }
        self.latest.push_back((topic, index));
        self.count += 1;
    }

    /// The replicas that have changed since `earlier`. Returns `None` if they are too many to remember.
    pub fn since(&self, earlier: &Self) -> Option<BTreeSet<(TopicName, usize)>> {
        let first = self.latest.len().checked_sub((self.count - earlier.count) as usize)?;
        Some(self.latest.range(first..).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_changes_since_an_earlier_view_are_listed_in_full_or_not_at_all() {
        let topic = TopicName::new("t").unwrap();
        let mut changes = ReplicaChanges::default();
        changes.push(topic.clone(), 0);
        let earlier = changes.clone();
        assert_eq!(changes.since(&earlier), Some(BTreeSet::new()));
        (1..=MAX_CHANGES).for_each(|index| changes.push(topic.clone(), index));
        let indexes: Vec<_> = changes.since(&earlier).unwrap().into_iter().map(|(_, index)| index).collect();
        assert_eq!(indexes, Vec::from_iter(1..=MAX_CHANGES));
        changes.push(topic, 0);
        assert_eq!(changes.since(&earlier), None);
    }
}
