//! Spreads the partitions of a share group over its members, as Kafka's `simple` assignor does in outline.
//!
//! Every partition gets a member, and every member a partition. If the members are more than the partitions, each
//! partition gets equally many. A member keeps what it has as far as that allows.

use std::collections::{BTreeMap, BTreeSet};

use crate::group::{PartitionSet, TopicIdPartition};
use crate::metadata::MetadataImage;

/// One member's subscribed topics, and the partitions that it has.
pub(super) type AssignorMember<'a> = (&'a BTreeSet<String>, &'a PartitionSet);

/// Returns each member's partitions, in the order of `members`.
pub(super) fn assign(members: &[AssignorMember<'_>], image: &MetadataImage) -> Vec<PartitionSet> {
    let partitions_of = |name: &String| {
        let topic = image.topics.get(name.as_str());
        topic.into_iter().flat_map(|topic| (0..topic.partitions.len() as i32).map(|index| (topic.id, index)))
    };
    if let [(topics, _), others @ ..] = members
        && others.iter().all(|(other, _)| other == topics)
    {
        let previous: Vec<_> = members.iter().map(|(_, previous)| *previous).collect();
        return spread(&topics.iter().flat_map(partitions_of).collect(), &previous);
    }
    let mut subscribers = BTreeMap::<&String, Vec<usize>>::new();
    for (position, (topics, _)) in members.iter().enumerate() {
        topics.iter().for_each(|topic| subscribers.entry(topic).or_default().push(position));
    }
    let mut assignments = vec![PartitionSet::new(); members.len()];
    for (topic, positions) in subscribers {
        let previous: Vec<_> = positions.iter().map(|position| members[*position].1).collect();
        for (position, share) in positions.iter().zip(spread(&partitions_of(topic).collect(), &previous)) {
            assignments[*position].extend(share);
        }
    }
    assignments
}

/// Spreads `partitions` over members who may all have any of them. `previous` is what each member has now.
fn spread(partitions: &PartitionSet, previous: &[&PartitionSet]) -> Vec<PartitionSet> {
    let mut shares = vec![PartitionSet::new(); previous.len()];
    let (Some(first), Some(last)) = (partitions.first(), partitions.last()) else { return shares };
    let members_each = previous.len().div_ceil(partitions.len());
    let slots = members_each * partitions.len();
    let mut open: BTreeMap<TopicIdPartition, usize> =
        partitions.iter().map(|it| (*it, members_each)).collect();

    // Each member first keeps up to the lower quota. Then as many as there are slots left over keep one more.
    let quota = slots / previous.len();
    let mut spare = slots % previous.len();
    for limit in [quota, quota + 1] {
        for (share, previous) in shares.iter_mut().zip(previous) {
            for partition in previous.range(first..=last) {
                let is_full = share.len() >= limit || (share.len() == quota && spare == 0);
                if let Some(open) = open.get_mut(partition).filter(|open| **open > 0 && !is_full)
                    && share.insert(*partition)
                {
                    *open -= 1;
                    spare -= usize::from(share.len() > quota);
                }
            }
        }
    }

    let mut by_load: BTreeSet<_> = shares.iter().map(PartitionSet::len).zip(0..).collect();
    for (partition, open) in open {
        for _ in 0..open {
            let least_loaded = by_load
                .iter()
                .find(|(_, position): &&(usize, usize)| !shares[*position].contains(&partition));
            let (load, position) =
                *least_loaded.expect("a partition has no more slots than there are members");
            by_load.remove(&(load, position));
            by_load.insert((load + 1, position));
            shares[position].insert(partition);
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Id;

    #[test]
    fn every_partition_has_equally_many_members_and_no_member_is_idle() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut shares: Vec<PartitionSet> = Vec::new();
        for _ in 0..500 {
            let partitions: PartitionSet = (0..rng.i32(1..30)).map(|index| (Id::NONE, index)).collect();
            shares.resize(rng.usize(1..40), PartitionSet::new());
            rng.shuffle(&mut shares);
            shares = spread(&partitions, &shares.iter().collect::<Vec<_>>());
            for partition in &partitions {
                let members = shares.iter().filter(|share| share.contains(partition)).count();
                assert_eq!(members, shares.len().div_ceil(partitions.len()));
            }
            let sizes = || shares.iter().map(PartitionSet::len);
            assert!(
                sizes().min() >= Some(1) && sizes().max() <= sizes().min().map(|min| min + 2),
                "{shares:?}"
            );
        }
    }

    #[test]
    fn a_new_member_takes_only_its_own_share_from_the_others() {
        let partitions: PartitionSet = (0..12).map(|index| (Id::NONE, index)).collect();
        let none = PartitionSet::new();
        let before = spread(&partitions, &[&none; 3]);
        let after = spread(&partitions, &[&before[0], &none, &before[1], &before[2]]);
        assert!(
            [&after[0], &after[2], &after[3]]
                .iter()
                .zip(&before)
                .all(|(after, before)| after.is_subset(before))
        );
        assert!(after.iter().all(|share| share.len() == 3));
    }
}
