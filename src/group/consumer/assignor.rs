//! The server-side assignors `range` and `uniform` (KIP-848). Each gives every partition of every subscribed
//! topic to exactly one of the topic's subscribers.
//!
//! Members with the same subscription form a subscription class, and are handled together. So the work grows
//! with the number of members plus the number of partitions, and not with members times topics.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::PartitionSet;
use crate::types::TopicId;

/// What an assignor knows of one member. The members come in the order of their member ids, and the assignor
/// returns their targets in the same order.
#[derive(Debug, Clone)]
pub(super) struct AssignorMember {
    /// The member's topics, each with its number of partitions. Members that share this `Arc` are in one
    /// subscription class.
    pub topics: Arc<BTreeMap<TopicId, i32>>,
    pub instance_id: Option<String>,
    /// The member's previous target, of which the uniform assignor keeps as much as it can.
    pub previous: PartitionSet,
}

/// The members, grouped by subscription. Members and classes are both named by their indexes.
struct SubscriptionClasses {
    /// Each class's members.
    members: Vec<Vec<usize>>,
    /// Each topic's number of partitions, and the classes that subscribe to the topic.
    by_topic: BTreeMap<TopicId, (i32, Vec<usize>)>,
}

impl SubscriptionClasses {
    fn of(candidates: &[AssignorMember]) -> Self {
        let mut classes = Self { members: Vec::new(), by_topic: BTreeMap::new() };
        let mut class_by_topics = HashMap::new();
        for (member, candidate) in candidates.iter().enumerate() {
            let class =
                *class_by_topics.entry(Arc::as_ptr(&candidate.topics)).or_insert(classes.members.len());
            if class == classes.members.len() {
                classes.members.push(Vec::new());
                for (topic, size) in &*candidate.topics {
                    classes.by_topic.entry(*topic).or_insert((*size, Vec::new())).1.push(class);
                }
            }
            classes.members[class].push(member);
        }
        classes
    }
}

/// The range assignor. Each subscriber gets consecutive partitions of each topic, so topics with the same
/// subscribers and partition count are split in the same way, as stream joins need.
pub(super) fn range(members: &[AssignorMember]) -> Vec<PartitionSet> {
    let classes = SubscriptionClasses::of(members);
    let mut targets = vec![PartitionSet::new(); members.len()];
    let mut topics_by_classes = BTreeMap::<_, Vec<_>>::new();
    for (topic, (size, subscribing)) in &classes.by_topic {
        topics_by_classes.entry(subscribing).or_default().push((*topic, *size));
    }
    for (subscribing, topics) in topics_by_classes {
        let mut subscribers: Vec<_> =
            subscribing.iter().flat_map(|class| &classes.members[*class]).copied().collect();
        // Sort by instance id first, so that a static member keeps its partitions when its member id changes.
        subscribers.sort_by_key(|member| {
            (members[*member].instance_id.is_none(), &members[*member].instance_id, *member)
        });
        for (topic, size) in topics {
            let share = size as usize / subscribers.len();
            let extra = size as usize % subscribers.len();
            let mut partitions = 0..size;
            for (rank, member) in subscribers.iter().enumerate().take(size as usize) {
                targets[*member].extend(
                    partitions.by_ref().take(share + usize::from(rank < extra)).map(|index| (topic, index)),
                );
            }
        }
    }
    targets
}

/// The uniform assignor. It balances the members' partition counts as far as their subscriptions allow, and
/// moves a partition from its previous member only to improve that balance.
pub(super) fn uniform(members: &[AssignorMember]) -> Vec<PartitionSet> {
    let mut taken = BTreeSet::new();
    let keep = |candidate: &AssignorMember| {
        let valid = candidate
            .previous
            .iter()
            .filter(|(topic, index)| candidate.topics.get(topic).is_some_and(|size| index < size));
        valid.copied().filter(|partition| taken.insert(*partition)).collect()
    };
    let targets: Vec<PartitionSet> = members.iter().map(keep).collect();
    let classes = SubscriptionClasses::of(members);
    let by_load = classes
        .members
        .iter()
        .map(|class| class.iter().map(|member| (targets[*member].len(), *member)).collect())
        .collect();
    let mut loads = MemberLoads { targets, by_load };
    // Assign the topics with the fewest subscribers first, because they leave the least choice.
    let mut topics: Vec<_> = classes.by_topic.iter().collect();
    topics.sort_by_cached_key(|(_, (_, subscribing))| {
        subscribing.iter().map(|class| classes.members[*class].len()).sum::<usize>()
    });
    for (topic, (size, subscribing)) in &topics {
        let mut lightest: BTreeSet<_> = subscribing.iter().map(|class| loads.least_loaded(*class)).collect();
        for partition in
            (0..*size).map(|index| (**topic, index)).filter(|partition| !taken.contains(partition))
        {
            let taker = lightest.pop_first().expect("a topic here has a subscriber");
            loads.change(taker, |target| target.insert(partition));
            lightest.insert(loads.least_loaded(taker.class));
        }
    }
    // Each round moves at most one partition of each topic, which spreads the moves over the topics. Every
    // move lowers the sum of the squared loads, so the loop ends.
    while topics.iter().filter(|(topic, (_, subscribing))| loads.move_one(**topic, subscribing)).count() > 0 {
    }
    loads.targets
}

/// The members' targets while the uniform assignor works. A member's load is the number of partitions in its
/// target.
struct MemberLoads {
    targets: Vec<PartitionSet>,
    /// For each class, its members as pairs of load and member index, least loaded first.
    by_load: Vec<BTreeSet<(usize, usize)>>,
}

/// One member, in an order that puts the least loaded first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RankedMember {
    load: usize,
    member: usize,
    class: usize,
}

impl MemberLoads {
    fn least_loaded(&self, class: usize) -> RankedMember {
        let (load, member) = *self.by_load[class].first().expect("a class has a member");
        RankedMember { load, member, class }
    }

    /// Changes one member's target, and moves the member to its new place in the order of loads.
    fn change(
        &mut self,
        RankedMember { load, member, class }: RankedMember,
        change: impl FnOnce(&mut PartitionSet) -> bool,
    ) {
        change(&mut self.targets[member]);
        self.by_load[class].remove(&(load, member));
        self.by_load[class].insert((self.targets[member].len(), member));
    }

    /// Moves one partition of `topic` from its most loaded owner to its least loaded subscriber, if their
    /// loads differ by at least two. Returns whether it moved a partition.
    fn move_one(&mut self, topic: TopicId, subscribing: &[usize]) -> bool {
        let taker = subscribing
            .iter()
            .map(|class| self.least_loaded(*class))
            .min()
            .expect("a topic here has a subscriber");
        let heaviest_holder = |class: &usize| {
            let mut heavier = self.by_load[*class].range((taker.load + 2, 0)..).rev();
            heavier.find_map(|&(load, member)| {
                let partition = self.targets[member].range((topic, 0)..=(topic, i32::MAX)).next_back()?;
                Some((RankedMember { load, member, class: *class }, *partition))
            })
        };
        let Some((giver, partition)) = subscribing.iter().filter_map(heaviest_holder).max() else {
            return false;
        };
        self.change(giver, |target| target.remove(&partition));
        self.change(taker, |target| target.insert(partition));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::IdGenerator;

    fn candidates(count: usize, topics: &BTreeMap<TopicId, i32>) -> Vec<AssignorMember> {
        vec![
            AssignorMember {
                topics: Arc::new(topics.clone()),
                instance_id: None,
                previous: PartitionSet::new()
            };
            count
        ]
    }

    #[test]
    fn every_partition_goes_to_one_subscriber() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut ids = IdGenerator::seeded(seed);
            let topics: BTreeMap<_, _> =
                (0..rng.usize(1..5)).map(|_| (ids.next_id(), rng.i32(1..12))).collect();
            let mut members = candidates(rng.usize(1..7), &topics);
            for member in &mut members {
                member.previous = topics.keys().map(|topic| (*topic, rng.i32(0..14))).collect();
                if rng.bool() {
                    Arc::make_mut(&mut member.topics).retain(|_, _| rng.u8(..4) > 0);
                }
            }
            let subscribed = SubscriptionClasses::of(&members).by_topic;
            let expected: Vec<_> =
                subscribed.iter().flat_map(|(id, (size, _))| (0..*size).map(|index| (*id, index))).collect();
            for targets in [range(&members), uniform(&members)] {
                let mut all: Vec<_> = targets.iter().flatten().copied().collect();
                all.sort();
                assert_eq!(all, expected, "seed {seed}");
                assert!(
                    members
                        .iter()
                        .zip(&targets)
                        .all(|(m, t)| t.iter().all(|(id, _)| m.topics.contains_key(id)))
                );
            }
        }
    }

    #[test]
    fn uniform_moves_only_a_newcomers_share() {
        let mut ids = IdGenerator::seeded(1);
        let topics = BTreeMap::from([(ids.next_id(), 7), (ids.next_id(), 9), (ids.next_id(), 4)]);
        let mut members = candidates(3, &topics);
        let before = uniform(&members);
        members.iter_mut().zip(&before).for_each(|(member, target)| member.previous = target.clone());
        members.extend(candidates(1, &topics));

        let after = uniform(&members);
        assert_eq!(after.iter().map(BTreeSet::len).collect::<Vec<_>>(), [5; 4]);
        assert!(after.iter().zip(&before).all(|(after, before)| after.is_subset(before)));
    }

    #[test]
    fn range_splits_topics_of_one_size_alike_with_static_members_first() {
        let mut ids = IdGenerator::seeded(1);
        let a = ids.next_id();
        let b = ids.next_id();
        let mut members = candidates(2, &BTreeMap::from([(a, 3), (b, 3)]));
        members[1].instance_id = Some("static".into());
        assert_eq!(
            range(&members),
            [PartitionSet::from([(a, 2), (b, 2)]), PartitionSet::from([(a, 0), (a, 1), (b, 0), (b, 1)])]
        );
    }
}
