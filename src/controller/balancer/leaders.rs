//! Evens out the preferred leaders over the active brokers, first in total and then within each topic. It
//! changes only the order of replicas, which copies nothing.
//!
//! A paused broker keeps the preferred leaderships that it has. It gets another only if the partition has
//! lost its preferred leader and has no replica on an active broker.

use super::Goal;
use super::grid::{Grid, TopicCounts};
use super::layout::Layout;
use super::levelling::{Pool, Transfers, level, sample_size};

pub(super) fn spread(layout: &mut Layout, goal: Goal) {
    let active_count = layout.active_count;
    let partition_count = layout.partitions.len();
    let mut leaders = Leaders {
        sample_size: sample_size(partition_count),
        counts: vec![0; layout.brokers.len()],
        topic_counts: TopicCounts::new(layout.topic_rows, layout.brokers.len()),
        candidate_counts: Grid::new(active_count, active_count),
        candidates: Grid::new(active_count, active_count),
        layout,
    };
    leaders.choose_initial_leaders();
    for partition in 0..partition_count {
        let layout = &*leaders.layout;
        let may_change = !layout.partitions[partition].is_fixed
            && layout.is_active(leaders.leader_of(partition))
            && (goal == Goal::Balance || layout.has_changed_brokers(partition));
        if may_change {
            leaders.count_candidate(partition, 1);
        }
    }
    level(&mut leaders, active_count);
    leaders.spread_topics();
}

struct Leaders<'a> {
    layout: &'a mut Layout,
    sample_size: usize,
    counts: Vec<i32>,
    topic_counts: TopicCounts,
    /// By leader and follower: how many partitions the one could hand to the other.
    candidate_counts: Grid<i32>,
    /// Those partitions. An entry stays when its partition gets another leader, so a reader checks for that.
    candidates: Grid<Pool>,
}

impl Leaders<'_> {
    /// Keeps each preferred leader that still has its replica, and then chooses the missing ones.
    fn choose_initial_leaders(&mut self) {
        let mut leaderless = Vec::new();
        for partition in 0..self.layout.partitions.len() {
            let state = &self.layout.partitions[partition];
            match state.original_leader {
                Some(leader) if self.layout.replicas(partition).contains(&leader) => {
                    self.set_leader(partition, leader);
                }
                _ if state.is_fixed => {}
                _ => leaderless.push(partition),
            }
        }
        for partition in leaderless {
            let topic = self.layout.partitions[partition].topic;
            let best = self.layout.replicas(partition).iter().copied().min_by_key(|&broker| {
                (!self.layout.is_active(broker), self.topic_counts.get(topic, broker), self.counts[broker])
            });
            self.set_leader(partition, best.expect("a partition that is not fixed has a replica"));
        }
    }

    /// Spreads each topic's leaders, while the totals stay as even as they are. Every change spreads one
    /// topic better and none worse, so the work ends.
    fn spread_topics(&mut self) {
        let active_count = self.layout.active_count;
        let mut has_changed = true;
        while has_changed {
            has_changed = false;
            for from in 0..active_count {
                for to in 0..active_count {
                    has_changed |= self.spread_topics_between(from, to);
                }
            }
        }
    }

    /// Hands `to` leaderships of the topics that `from` leads too much of. Returns whether there were any.
    fn spread_topics_between(&mut self, from: usize, to: usize) -> bool {
        let offers = self.candidates[(from, to)].partitions.clone();
        let mut returns = self.candidates[(to, from)].partitions.clone().into_iter();
        let mut has_changed = false;
        for offer in offers {
            if self.leader_of(offer) != from || self.topic_surplus(offer, from, to) < 2 {
                continue;
            }
            if self.counts[from] <= self.counts[to] {
                let harmless = returns
                    .find(|&other| self.leader_of(other) == to && self.topic_surplus(other, to, from) > 0);
                let Some(returned) = harmless else { break };
                self.hand_over(returned, from);
            }
            self.hand_over(offer, to);
            has_changed = true;
        }
        has_changed
    }

    fn hand_over(&mut self, partition: usize, to: usize) {
        let from = self.leader_of(partition);
        self.count_candidate(partition, -1);
        self.counts[from] -= 1;
        self.topic_counts.add(self.layout.partitions[partition].topic, from, -1);
        self.set_leader(partition, to);
        self.count_candidate(partition, 1);
    }

    fn set_leader(&mut self, partition: usize, leader: usize) {
        self.layout.set_preferred_leader(partition, leader);
        self.counts[leader] += 1;
        self.topic_counts.add(self.layout.partitions[partition].topic, leader, 1);
    }

    /// Makes a partition a candidate for its active followers if `change` is 1, and ends that if it is -1.
    fn count_candidate(&mut self, partition: usize, change: i32) {
        let leader = self.leader_of(partition);
        for &follower in &self.layout.replicas(partition)[1..] {
            if self.layout.is_active(follower) {
                self.candidate_counts[(leader, follower)] += change;
                if change > 0 {
                    self.candidates[(leader, follower)].partitions.push(partition);
                }
            }
        }
    }

    fn leader_of(&self, partition: usize) -> usize {
        self.layout.replicas(partition)[0]
    }

    fn topic_surplus(&self, partition: usize, from: usize, to: usize) -> i32 {
        self.topic_counts.surplus(self.layout.partitions[partition].topic, from, to)
    }
}

impl Transfers for Leaders<'_> {
    fn count(&self, broker: usize) -> i32 {
        self.counts[broker]
    }

    fn can_transfer(&self, from: usize, to: usize) -> bool {
        self.candidate_counts[(from, to)] > 0
    }

    /// Prefers a partition that the plan changes anyway, and then one whose topic gains most.
    fn transfer(&mut self, from: usize, to: usize) -> bool {
        let layout = &*self.layout;
        let topic_counts = &self.topic_counts;
        let chosen = self.candidates[(from, to)].take(self.sample_size, |partition| {
            if layout.replicas(partition)[0] != from {
                return None;
            }
            let state = &layout.partitions[partition];
            let added_moves = match state.original_leader {
                _ if layout.has_changed_brokers(partition) => 0,
                Some(leader) if leader == from => 1,
                Some(leader) if leader == to => -1,
                _ => 0,
            };
            Some((added_moves, -topic_counts.surplus(state.topic, from, to)))
        });
        let Some(partition) = chosen else { return false };
        self.hand_over(partition, to);
        true
    }
}
