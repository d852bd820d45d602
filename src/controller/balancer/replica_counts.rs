//! Evens out the number of replicas on the active brokers, without spreading any partition worse over the
//! racks. Among the replicas that could move, it prefers one that adds no copy to the plan, then one whose
//! topic gains most, and then one whose size also evens out the bytes.

use super::grid::Grid;
use super::layout::{Layout, Scope};
use super::levelling::{Pool, Transfers, level, sample_size};

pub(super) fn spread(layout: &mut Layout, scope: Scope) {
    let active_count = layout.active_count;
    let partition_count = layout.partitions.len();
    let mut counts = ReplicaCounts {
        scope,
        sample_size: sample_size(partition_count),
        movable: vec![Pool::default(); active_count],
        barred_from_rack: Grid::new(active_count, layout.rack_count),
        already_held: Grid::new(active_count, layout.brokers.len()),
        layout,
    };
    for partition in 0..partition_count {
        counts.count_obstacles(partition, 1);
        for &broker in counts.layout.replicas(partition) {
            if counts.layout.is_movable(partition, broker, scope) {
                counts.movable[broker].partitions.push(partition);
            }
        }
    }
    level(&mut counts, active_count);
}

/// The movable replicas of each broker, with counts of those that cannot go to a given other broker. The
/// counts tell without a search whether any can.
struct ReplicaCounts<'a> {
    layout: &'a mut Layout,
    scope: Scope,
    sample_size: usize,
    movable: Vec<Pool>,
    /// By broker and rack: the movable replicas that the rack rule keeps out of that rack.
    barred_from_rack: Grid<i32>,
    /// By broker and other broker: the movable replicas that the rack rule would let go there, but whose
    /// partition already has a replica there.
    already_held: Grid<i32>,
}

impl ReplicaCounts<'_> {
    /// Adds a partition to the two tables if `change` is 1, and takes it out if it is -1.
    fn count_obstacles(&mut self, partition: usize, change: i32) {
        let layout = &*self.layout;
        let replicas = layout.replicas(partition);
        for &from in replicas {
            if !layout.is_movable(partition, from, self.scope) {
                continue;
            }
            for (position, &other) in replicas.iter().enumerate() {
                let rack = layout.brokers[other].rack;
                if layout.keeps_rack_spread(partition, from, other) {
                    self.already_held[(from, other)] += change;
                } else if replicas[..position].iter().all(|&earlier| layout.brokers[earlier].rack != rack) {
                    self.barred_from_rack[(from, rack)] += change;
                }
            }
        }
    }
}

impl Transfers for ReplicaCounts<'_> {
    fn count(&self, broker: usize) -> i32 {
        self.layout.brokers[broker].replica_count
    }

    fn can_transfer(&self, from: usize, to: usize) -> bool {
        let barred = self.barred_from_rack[(from, self.layout.brokers[to].rack)];
        self.movable[from].partitions.len() as i32 > barred + self.already_held[(from, to)]
    }

    fn transfer(&mut self, from: usize, to: usize) -> bool {
        let layout = &*self.layout;
        // Replicas of this size would close the gap in bytes together with the gap in counts.
        let byte_gap = (layout.brokers[from].bytes - layout.brokers[to].bytes).max(0);
        let ideal_bytes = byte_gap / i64::from((self.count(from) - self.count(to)).max(1));
        let chosen = self.movable[from].take(self.sample_size, |partition| {
            layout.can_move(partition, from, to).then(|| {
                let misfit = layout.partitions[partition].bytes.abs_diff(ideal_bytes);
                (layout.move_cost(partition, from, to), misfit)
            })
        });
        let Some(partition) = chosen else { return false };
        self.count_obstacles(partition, -1);
        self.layout.move_replica(partition, from, to);
        self.count_obstacles(partition, 1);
        if self.layout.is_movable(partition, to, self.scope) {
            self.movable[to].partitions.push(partition);
        }
        true
    }
}
