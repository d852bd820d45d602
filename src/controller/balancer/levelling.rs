//! Evens out a count over the active brokers, one unit at a time. Replicas and preferred leaders both use it.
//!
//! The broker with the most gives to the broker with the fewest that can take from it. Where no such broker
//! can, the unit is passed along a chain of brokers, like an augmenting path in a flow network. When no chain
//! is left either, no assignment is more even, whichever units were chosen on the way.

use std::cmp::Reverse;

/// Something that brokers have a number of, and can pass to each other.
pub(super) trait Transfers {
    fn count(&self, broker: usize) -> i32;

    /// Whether `from` has a unit that `to` can take. This must take constant time.
    fn can_transfer(&self, from: usize, to: usize) -> bool;

    /// Passes the most suitable unit. Returns false if there is none.
    fn transfer(&mut self, from: usize, to: usize) -> bool;
}

/// Evens out the counts of the first `broker_count` brokers.
pub(super) fn level(units: &mut impl Transfers, broker_count: usize) {
    let mut unsettled: Vec<usize> = (0..broker_count).collect();
    while let Some(donor) = unsettled.iter().copied().min_by_key(|&broker| Reverse(units.count(broker))) {
        // A transfer to a broker with only one fewer would just swap the two counts.
        let low_count = units.count(donor) - 2;
        let low = unsettled.iter().copied().filter(|&broker| units.count(broker) <= low_count);
        let direct = low.filter(|&to| units.can_transfer(donor, to)).min_by_key(|&to| units.count(to));
        let is_transferred = match direct {
            Some(to) => units.transfer(donor, to),
            None => match search_chain(&*units, donor, low_count, &unsettled) {
                Search::Chain(links) => links.into_iter().all(|(from, to)| units.transfer(from, to)),
                Search::Unreached(others) => {
                    unsettled = others;
                    continue;
                }
            },
        };
        debug_assert!(is_transferred, "a transfer that was possible found no unit");
        if !is_transferred {
            return;
        }
    }
}

enum Search {
    /// The transfers of a shortest chain, last first. Since the chain has no shortcut, making one of them
    /// leaves the others possible.
    Chain(Vec<(usize, usize)>),
    /// There is no chain, and these are the brokers that the donor cannot reach. All the others are within
    /// one of the donor and can pass units only among themselves, so they are settled.
    Unreached(Vec<usize>),
}

/// Searches breadth first for a chain from `donor` to a broker that has at most `low_count`.
fn search_chain(units: &impl Transfers, donor: usize, low_count: i32, unsettled: &[usize]) -> Search {
    let mut unreached: Vec<usize> = unsettled.iter().copied().filter(|&broker| broker != donor).collect();
    // Each entry is a broker, and the position in this list of the broker that gives to it.
    let mut reached: Vec<(usize, usize)> = vec![(donor, 0)];
    let mut position = 0;
    while let Some(&(broker, _)) = reached.get(position) {
        if units.count(broker) <= low_count {
            let mut links = Vec::new();
            while position > 0 {
                let (to, previous) = reached[position];
                links.push((reached[previous].0, to));
                position = previous;
            }
            return Search::Chain(links);
        }
        let next = unreached.extract_if(.., |to| units.can_transfer(broker, *to));
        reached.extend(next.map(|to| (to, position)));
        position += 1;
    }
    Search::Unreached(unreached)
}

/// The partitions among which a transfer chooses.
#[derive(Clone, Default)]
pub(super) struct Pool {
    pub partitions: Vec<usize>,
    /// Each choice goes on where the last one stopped, so that all partitions get their turn.
    cursor: usize,
}

impl Pool {
    /// Removes and returns the cheapest of the next `sample_size` partitions. `cost` returns `None` for one
    /// that cannot be chosen. If the whole sample is like that, the search goes on to the first that can.
    pub fn take<Cost: Ord>(
        &mut self,
        sample_size: usize,
        cost: impl Fn(usize) -> Option<Cost>,
    ) -> Option<usize> {
        let mut best: Option<(Cost, usize)> = None;
        for seen in 0..self.partitions.len() {
            if seen >= sample_size && best.is_some() {
                break;
            }
            self.cursor += 1;
            if self.cursor >= self.partitions.len() {
                self.cursor = 0;
            }
            if let Some(found) = cost(self.partitions[self.cursor])
                && best.as_ref().is_none_or(|(lowest, _)| found < *lowest)
            {
                best = Some((found, self.cursor));
            }
        }
        best.map(|(_, position)| self.partitions.swap_remove(position))
    }
}

/// How many partitions a transfer compares. A small cluster can afford a careful choice, and in a large one
/// the many choices make up for each other.
pub(super) fn sample_size(partition_count: usize) -> usize {
    (700_000 / partition_count.max(1)).clamp(8, 256)
}
