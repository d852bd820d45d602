//! The two ways to share partitions among members. Each gives every partition of every subscribed
//! topic to exactly one of its subscribers.

use std::collections::{BTreeMap, BTreeSet};

use super::Partitions;
use crate::types::TopicId;

/// A member. They come in the order of their ids, and so do the results.
#[derive(Debug, Clone)]
pub(super) struct Candidate {
    /// Its topics, each with its number of partitions.
    pub topics: BTreeMap<TopicId, i32>,
    pub instance_id: Option<String>,
    pub previous: Partitions,
}

/// Each topic's size and subscribers.
fn by_topic(members: &[Candidate]) -> BTreeMap<TopicId, (i32, Vec<usize>)> {
    let mut topics = BTreeMap::<_, (_, Vec<_>)>::new();
    for (member, candidate) in members.iter().enumerate() {
        for (topic, size) in &candidate.topics {
            topics.entry(*topic).or_insert((*size, Vec::new())).1.push(member);
        }
    }
    topics
}

/// Consecutive partitions of each topic, so that topics of one size are split alike for joins.
pub(super) fn range(members: &[Candidate]) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); members.len()];
    for (topic, (size, mut subscribers)) in by_topic(members) {
        // A static member keeps its place although its member id changes.
        subscribers
            .sort_by_key(|member| (members[*member].instance_id.is_none(), &members[*member].instance_id));
        let (share, extra) = (size as usize / subscribers.len(), size as usize % subscribers.len());
        let mut partitions = 0..size;
        for (rank, member) in subscribers.into_iter().enumerate() {
            targets[member].extend(
                partitions.by_ref().take(share + usize::from(rank < extra)).map(|index| (topic, index)),
            );
        }
    }
    targets
}

/// As even as the subscriptions allow, and moving a partition only to make it more even.
pub(super) fn uniform(members: &[Candidate]) -> Vec<Partitions> {
    let mut taken = BTreeSet::new();
    let keep = |candidate: &Candidate| {
        let valid = candidate
            .previous
            .iter()
            .filter(|(topic, index)| candidate.topics.get(topic).is_some_and(|size| index < size));
        valid.copied().filter(|partition| taken.insert(*partition)).collect()
    };
    let mut targets: Vec<Partitions> = members.iter().map(keep).collect();

    // Topics with little choice go first.
    let mut topics: Vec<_> = by_topic(members).into_iter().collect();
    topics.sort_by_key(|(_, (_, subscribers))| subscribers.len());
    for (topic, (size, subscribers)) in &topics {
        let mut by_load: BTreeSet<_> =
            subscribers.iter().map(|member| (targets[*member].len(), *member)).collect();
        for partition in
            (0..*size).map(|index| (*topic, index)).filter(|partition| !taken.contains(partition))
        {
            let (load, member) = by_load.pop_first().expect("a topic here has a subscriber");
            targets[member].insert(partition);
            by_load.insert((load + 1, member));
        }
    }
    // One move per topic and round spreads the moves over the topics. Each lowers the sum of the
    // squared loads, so this ends.
    while topics
        .iter()
        .filter(|(topic, (_, subscribers))| move_one(&mut targets, *topic, subscribers))
        .count()
        > 0
    {}
    targets
}

fn move_one(targets: &mut [Partitions], topic: TopicId, subscribers: &[usize]) -> bool {
    let last_of_topic =
        |member: usize| targets[member].range((topic, 0)..=(topic, i32::MAX)).next_back().copied();
    let load = |member: &usize| targets[*member].len();
    let taker = subscribers.iter().copied().min_by_key(load).expect("a topic here has a subscriber");
    let givers = subscribers.iter().copied().filter(|member| load(member) > load(&taker) + 1);
    let Some((giver, partition)) = givers
        .filter_map(|member| Some((member, last_of_topic(member)?)))
        .max_by_key(|(member, _)| load(member))
    else {
        return false;
    };
    targets[giver].remove(&partition);
    targets[taker].insert(partition)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::Ids;

    fn candidates(count: usize, topics: &BTreeMap<TopicId, i32>) -> Vec<Candidate> {
        vec![Candidate { topics: topics.clone(), instance_id: None, previous: Partitions::new() }; count]
    }

    #[test]
    fn every_partition_goes_to_one_subscriber() {
        for seed in 0..300 {
            let (mut rng, mut ids) = (fastrand::Rng::with_seed(seed), Ids::seeded(seed));
            let topics: BTreeMap<_, _> = (0..rng.usize(1..5)).map(|_| (ids.draw(), rng.i32(1..12))).collect();
            let mut members = candidates(rng.usize(1..7), &topics);
            for member in &mut members {
                member.previous = topics.keys().map(|topic| (*topic, rng.i32(0..14))).collect();
                member.topics.retain(|_, _| rng.u8(..4) > 0);
            }
            let subscribed = by_topic(&members);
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
        let mut ids = Ids::seeded(1);
        let topics = BTreeMap::from([(ids.draw(), 7), (ids.draw(), 9), (ids.draw(), 4)]);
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
        let mut ids = Ids::seeded(1);
        let (a, b) = (ids.draw(), ids.draw());
        let mut members = candidates(2, &BTreeMap::from([(a, 3), (b, 3)]));
        members[1].instance_id = Some("static".into());
        assert_eq!(
            range(&members),
            [Partitions::from([(a, 2), (b, 2)]), Partitions::from([(a, 0), (a, 1), (b, 0), (b, 1)])]
        );
    }
}
