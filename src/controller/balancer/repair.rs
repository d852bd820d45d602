//! The changes that single partitions need, whatever the load: reaching the replication factor, which also
//! replaces the replicas of leaving brokers, and mending the rack rule.

use std::cmp::Reverse;

use super::PartitionLoad;
use super::layout::Layout;

/// Drops or adds replicas until each partition that is not fixed has its replication factor.
pub(super) fn reach_replication_factors(layout: &mut Layout, loads: &[PartitionLoad]) {
    let mut pending: Vec<usize> = (0..layout.partitions.len()).collect();
    pending.retain(|&partition| {
        let state = &layout.partitions[partition];
        !state.is_fixed && layout.replicas(partition).len() != loads[state.input].replication_factor
    });
    // The largest go first, so that the small ones can fill the gaps that they leave.
    pending.sort_by_key(|&partition| Reverse(layout.partitions[partition].bytes));
    for partition in pending {
        let load = &loads[layout.partitions[partition].input];
        while layout.replicas(partition).len() > load.replication_factor {
            let broker = replica_to_drop(layout, partition, load);
            layout.drop_replica(partition, broker);
        }
        while layout.replicas(partition).len() < load.replication_factor {
            let broker = best_destination(layout, partition).expect("the partition is placeable");
            layout.add_replica(partition, broker);
        }
    }
}

/// Moves replicas out of crowded racks, until no partition could be spread over the racks more evenly.
pub(super) fn mend_racks(layout: &mut Layout, loads: &[PartitionLoad]) {
    if layout.rack_count < 2 {
        return;
    }
    for partition in 0..layout.partitions.len() {
        if layout.partitions[partition].is_fixed {
            continue;
        }
        let load = &loads[layout.partitions[partition].input];
        while let Some((from, to)) = mending_move(layout, partition, load) {
            layout.move_replica(partition, from, to);
        }
    }
}

/// Returns the brokers between which a replica should move to spread the partition over the racks better.
fn mending_move(layout: &Layout, partition: usize, load: &PartitionLoad) -> Option<(usize, usize)> {
    let in_rack = |broker: usize| layout.replicas_in_rack(partition, broker);
    let replicas = layout.replicas(partition).iter().copied();
    let crowded = replicas.filter(|&broker| layout.is_active(broker) && in_rack(broker) > 1);
    let from = crowded.max_by_key(|&broker| {
        let is_out_of_sync = load.out_of_sync.contains(&layout.brokers[broker].id);
        let is_follower = layout.partitions[partition].original_leader != Some(broker);
        (in_rack(broker), is_out_of_sync, layout.brokers[broker].replica_count, is_follower)
    })?;
    let to = best_destination(layout, partition)?;
    (in_rack(to) + 2 <= in_rack(from)).then_some((from, to))
}

/// Chooses the replica that is missed least. One that is out of sync goes first even if it is alone in its
/// rack, because keeping it in the place of one in the ISR would leave fewer copies of the newest records.
fn replica_to_drop(layout: &Layout, partition: usize, load: &PartitionLoad) -> usize {
    let state = &layout.partitions[partition];
    let chosen = layout.replicas(partition).iter().copied().max_by_key(|&broker| {
        let is_paused = !layout.is_active(broker);
        let is_follower = state.original_leader != Some(broker);
        (
            load.out_of_sync.contains(&layout.brokers[broker].id),
            layout.replicas_in_rack(partition, broker),
            is_paused,
            is_paused && is_follower,
            layout.brokers[broker].replica_count,
            layout.topic_replicas.get(state.topic, broker),
            is_follower,
        )
    });
    chosen.expect("the partition has more replicas than its replication factor")
}

/// Chooses the active broker for a new replica. The topic's spread comes before the load, because a later
/// step evens out the load by moving the new replicas again, which costs nothing.
fn best_destination(layout: &Layout, partition: usize) -> Option<usize> {
    let replicas = layout.replicas(partition);
    let topic = layout.partitions[partition].topic;
    (0..layout.active_count).filter(|broker| !replicas.contains(broker)).min_by_key(|&broker| {
        (
            layout.replicas_in_rack(partition, broker),
            layout.topic_replicas.get(topic, broker),
            layout.brokers[broker].replica_count,
            layout.brokers[broker].bytes,
        )
    })
}
