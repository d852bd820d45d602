//! Evens out the bytes on the active brokers. A heavy broker gives a large replica to a light one and takes a
//! small one back, or none if it has one replica more. So the counts stay as even as they are.
//!
//! Each exchange narrows the gap between its two brokers, so the work ends. Whether an exchange is found
//! depends only on the current assignment, and not on the original one, so a second plan finds none.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::grid::Grid;
use super::layout::{Layout, Scope};

/// Two brokers are even enough if they differ by at most the heavier one's bytes divided by this.
const TOLERANCE_DIVISOR: i64 = 10;
/// Two brokers that differ by at most this are even enough, however little they hold.
const MIN_TOLERANCE_BYTES: i64 = 32 << 20;
/// An exchange must lower the heavier of its two brokers by at least this.
const MIN_GAIN_BYTES: i64 = 1 << 20;
/// It must also lower it by at least that broker's average replica divided by this.
const MIN_GAIN_DIVISOR: i64 = 4;
/// An exchange may copy at most this many bytes for each byte that it gains.
const MAX_COPIED_PER_GAIN: i64 = 8;
/// How many replicas of about the right size are compared, to choose the one that is taken back.
const RETURN_CHOICES: usize = 8;

pub(super) fn spread(layout: &mut Layout, scope: Scope) {
    let mut movable = vec![Vec::new(); layout.active_count];
    for (partition, state) in layout.partitions.iter().enumerate() {
        for &broker in layout.replicas(partition) {
            if layout.is_movable(partition, broker, scope) {
                movable[broker].push(Replica { bytes: state.bytes, partition });
            }
        }
    }
    let movable = movable.into_iter().map(BTreeSet::from_iter).collect();
    let mut sizes = Sizes { layout, scope, movable };
    // Once there is work, it goes on to half the tolerance, so that a little growth does not cause more.
    let mut has_exchanged = sizes.run_round(1);
    while has_exchanged {
        has_exchanged = sizes.run_round(2);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Replica {
    bytes: i64,
    partition: usize,
}

struct Sizes<'a> {
    layout: &'a mut Layout,
    scope: Scope,
    /// The movable replicas of each active broker, smallest first.
    movable: Vec<BTreeSet<Replica>>,
}

/// Two brokers that exchange replicas.
#[derive(Clone, Copy)]
struct Pair {
    heavy: usize,
    light: usize,
    min_gain: i64,
}

impl Sizes<'_> {
    /// Tries each pair of brokers that differ by more than the tolerance divided by `strictness`, the
    /// heaviest and lightest first. Returns whether any replica moved.
    fn run_round(&mut self, strictness: i64) -> bool {
        let active_count = self.layout.active_count;
        let mut donors: Vec<usize> = (0..active_count).collect();
        let mut is_stuck = Grid::<bool>::new(active_count, active_count);
        let mut has_exchanged = false;
        while let Some(heavy) = donors.iter().copied().min_by_key(|&broker| Reverse(self.bytes(broker))) {
            let tolerance = (self.bytes(heavy) / TOLERANCE_DIVISOR).max(MIN_TOLERANCE_BYTES) / strictness;
            let limit = self.bytes(heavy) - tolerance;
            let partners = donors.iter().copied().filter(|&broker| !is_stuck[(heavy, broker)]);
            let lightest = partners.min_by_key(|&broker| self.bytes(broker));
            let Some(light) = lightest.filter(|&broker| self.bytes(broker) < limit) else {
                donors.retain(|&broker| broker != heavy);
                continue;
            };
            if self.narrow_gap(heavy, light) {
                has_exchanged = true;
            } else {
                is_stuck[(heavy, light)] = true;
            }
        }
        has_exchanged
    }

    /// Narrows the gap between two brokers by about an eighth, and returns whether any replica moved. Closing
    /// it at once would push one of them past the other brokers, and more would have to move to undo that.
    fn narrow_gap(&mut self, heavy: usize, light: usize) -> bool {
        let average_bytes = self.bytes(heavy) / i64::from(self.layout.brokers[heavy].replica_count);
        let pair = Pair { heavy, light, min_gain: (average_bytes / MIN_GAIN_DIVISOR).max(MIN_GAIN_BYTES) };
        let target_gap = self.gap(pair) - self.gap(pair) / 8;
        let smallest = self.movable[light].iter().copied().take(self.search_limit(light));
        let mut returns: VecDeque<Replica> =
            smallest.filter(|replica| self.layout.can_move(replica.partition, light, heavy)).collect();
        let offers = self.offers(pair, &returns);
        let mut has_exchanged = false;
        // The first pass leaves out the replicas whose topics would be spread worse.
        for min_surplus in [1, i32::MIN] {
            for &offer in &offers {
                if self.gap(pair) <= target_gap {
                    return has_exchanged;
                }
                let topic = self.layout.partitions[offer.partition].topic;
                let is_still_there = self.layout.replicas(offer.partition).contains(&heavy);
                if is_still_there && self.layout.topic_replicas.surplus(topic, heavy, light) >= min_surplus {
                    has_exchanged |= self.exchange(pair, offer, &mut returns);
                }
            }
        }
        has_exchanged
    }

    /// Lists the large replicas that the heavy broker could give, the most useful first.
    fn offers(&self, pair: Pair, returns: &VecDeque<Replica>) -> Vec<Replica> {
        let min_bytes = match returns.front() {
            _ if self.can_give_freely(pair) => pair.min_gain,
            Some(smallest) => pair.min_gain + smallest.bytes,
            None => return Vec::new(),
        };
        // No exchange gains more than half the gap.
        let max_gain = self.gap(pair) / 2;
        let too_large = Replica { bytes: max_gain * MAX_COPIED_PER_GAIN + 1, partition: 0 };
        let largest = self.movable[pair.heavy].range(..too_large).rev().copied();
        let mut offers: Vec<Replica> = largest
            .take_while(|replica| replica.bytes >= min_bytes)
            .take(self.search_limit(pair.heavy))
            .filter(|replica| self.layout.can_move(replica.partition, pair.heavy, pair.light))
            .collect();
        // A replica that is too large is worse than one that is too small by as much: it is more to copy.
        offers.sort_by_key(|replica| (max_gain - replica.bytes).max(2 * (replica.bytes - max_gain)));
        offers
    }

    /// Gives `offer` to the light broker, for one of `returns` if the counts need that. Does nothing, and
    /// returns false, if the gain is not worth the copying.
    fn exchange(&mut self, pair: Pair, offer: Replica, returns: &mut VecDeque<Replica>) -> bool {
        let gap = self.gap(pair);
        let is_worthwhile = |returned_bytes: i64| {
            let shifted = offer.bytes - returned_bytes;
            let gain = shifted.min(gap - shifted);
            gain >= pair.min_gain && gain * MAX_COPIED_PER_GAIN >= offer.bytes + returned_bytes
        };
        if !(self.can_give_freely(pair) && is_worthwhile(0)) {
            let ideal = returns.partition_point(|replica| replica.bytes < offer.bytes - gap / 2);
            let choices = ideal.saturating_sub(1)..returns.len().min(ideal + RETURN_CHOICES);
            let best =
                choices.filter(|&position| is_worthwhile(returns[position].bytes)).min_by_key(|&position| {
                    self.layout.move_cost(returns[position].partition, pair.light, pair.heavy)
                });
            let Some(returned) = best.and_then(|position| returns.remove(position)) else { return false };
            self.move_replica(returned, pair.light, pair.heavy);
        }
        self.move_replica(offer, pair.heavy, pair.light);
        true
    }

    fn move_replica(&mut self, replica: Replica, from: usize, to: usize) {
        self.layout.move_replica(replica.partition, from, to);
        self.movable[from].remove(&replica);
        if self.layout.is_movable(replica.partition, to, self.scope) {
            self.movable[to].insert(replica);
        }
    }

    /// Whether the counts stay as even if the heavy broker gives a replica and takes none back.
    fn can_give_freely(&self, pair: Pair) -> bool {
        self.layout.brokers[pair.heavy].replica_count > self.layout.brokers[pair.light].replica_count
    }

    /// How many of a broker's replicas one pair looks at. The share shrinks as the pairs become more, so a
    /// round in which every pair is stuck still looks at each replica only a few times.
    fn search_limit(&self, broker: usize) -> usize {
        (4 * self.movable[broker].len() / self.layout.active_count).max(64)
    }

    fn gap(&self, pair: Pair) -> i64 {
        self.bytes(pair.heavy) - self.bytes(pair.light)
    }

    fn bytes(&self, broker: usize) -> i64 {
        self.layout.brokers[broker].bytes
    }
}
