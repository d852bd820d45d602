//! What holds for every plan, checked on seeded random clusters.

use fastrand::Rng;

use super::{Availability, BrokerSlot, Cluster, Goal, MIB, NodeId, PartitionLoad, range_of};

const SEEDS: u64 = 400;

/// A lopsided cluster of active brokers, in which some partitions want another replication factor.
fn healthy_cluster(random: &mut Rng) -> Cluster {
    let broker_count = random.usize(1..10);
    let rack_names = &['-', 'a', 'b', 'c', 'd'][..random.usize(1..=5)];
    let racks: String = (0..broker_count).map(|_| rack_names[random.usize(..rack_names.len())]).collect();
    let mut cluster = Cluster::new(&racks);
    let mut used: Vec<i32> = (0..random.i32(1..=broker_count as i32)).collect();
    let size_kind = random.u8(..3);
    for _ in 0..random.usize(..60) {
        random.shuffle(&mut used);
        let replicas = &used[..random.usize(1..=used.len().min(4))];
        let bytes = match size_kind {
            0 => random.u64(..1000),
            1 => random.u64(..1000 * MIB),
            _ => MIB << random.u32(..16),
        };
        let partition = cluster.add(random.usize(..5), replicas, bytes);
        if random.u8(..5) == 0 {
            partition.replication_factor = random.usize(1..=broker_count.min(4));
        }
    }
    cluster
}

/// A cluster that also has paused, leaving and unknown brokers, and pinned and lagging partitions.
fn troubled_cluster(random: &mut Rng) -> Cluster {
    let mut cluster = healthy_cluster(random);
    for broker in &mut cluster.brokers {
        broker.availability = match random.u8(..6) {
            0 => Availability::Paused,
            1 => Availability::Leaving,
            _ => Availability::Active,
        };
    }
    cluster.brokers.retain(|_| random.u8(..20) > 0);
    for partition in &mut cluster.partitions {
        partition.is_pinned = random.u8(..10) == 0;
        partition.out_of_sync = partition.replicas.iter().copied().filter(|_| random.u8(..10) == 0).collect();
    }
    cluster
}

/// Calls `check` with both goals on clusters of both kinds, and with a text that names the case.
fn for_each_case(check: impl Fn(&Cluster, Goal, &str)) {
    for seed in 0..SEEDS {
        let mut random = Rng::with_seed(seed);
        let cluster =
            if seed < SEEDS / 4 { healthy_cluster(&mut random) } else { troubled_cluster(&mut random) };
        for goal in [Goal::Repair, Goal::Balance] {
            check(&cluster, goal, &format!("seed {seed}, {goal:?}"));
        }
    }
}

fn slot(cluster: &Cluster, id: NodeId) -> Option<&BrokerSlot> {
    cluster.brokers.iter().find(|broker| broker.id == id)
}

fn availability(cluster: &Cluster, id: NodeId) -> Availability {
    slot(cluster, id).map_or(Availability::Leaving, |broker| broker.availability)
}

fn can_hold(cluster: &Cluster, partition: &PartitionLoad, id: NodeId) -> bool {
    match availability(cluster, id) {
        Availability::Active => true,
        Availability::Paused => partition.replicas.contains(&id),
        Availability::Leaving => false,
    }
}

/// Whether the replica on `from` could go to an active broker in a rack that has at least two fewer.
fn could_spread_better(cluster: &Cluster, replicas: &[NodeId], from: NodeId) -> bool {
    let rack_of = |id: NodeId| slot(cluster, id).map(|broker| broker.rack.as_deref());
    let in_rack = |id: NodeId| replicas.iter().filter(|&&other| rack_of(other) == rack_of(id)).count();
    cluster.brokers.iter().any(|to| {
        to.availability == Availability::Active
            && !replicas.contains(&to.id)
            && in_rack(to.id) + 2 <= in_rack(from)
    })
}

#[test]
fn planning_again_gives_no_moves() {
    for_each_case(|cluster, goal, case| {
        let again = cluster.after(goal).plan(goal);
        assert!(again.moves.is_empty(), "{case}: {again:?}");
        assert_eq!(again.unplaceable, cluster.plan(goal).unplaceable, "{case}");
    });
}

#[test]
fn the_order_of_the_brokers_does_not_matter() {
    for_each_case(|cluster, goal, case| {
        let mut reversed = cluster.clone();
        reversed.brokers.reverse();
        assert_eq!(reversed.plan(goal), cluster.plan(goal), "{case}");
    });
}

#[test]
fn each_partition_reaches_its_factor_on_brokers_that_can_hold_it() {
    for_each_case(|cluster, goal, case| {
        let unplaceable = cluster.plan(goal).unplaceable;
        let after = cluster.after(goal);
        for (index, old) in cluster.partitions.iter().enumerate() {
            let replicas = &after.partitions[index].replicas;
            let holders = cluster.brokers.iter().filter(|broker| can_hold(cluster, old, broker.id));
            let is_placeable = holders.clone().count() >= old.replication_factor;
            assert_eq!(unplaceable.contains(&index), !is_placeable && !old.is_pinned, "{case}");
            if old.is_pinned || !is_placeable {
                assert_eq!(*replicas, old.replicas, "{case}");
                continue;
            }
            assert_eq!(replicas.len(), old.replication_factor, "{case}");
            let holding = holders.filter(|broker| replicas.contains(&broker.id)).count();
            assert_eq!(holding, old.replication_factor, "{case}");
        }
    });
}

#[test]
fn a_paused_broker_keeps_what_it_has_and_gets_no_leadership() {
    for_each_case(|cluster, goal, case| {
        let is_paused = |id: NodeId| availability(cluster, id) == Availability::Paused;
        for planned in cluster.plan(goal).moves {
            let old = &cluster.partitions[planned.partition];
            let new = planned.replicas;
            if old.replication_factor >= old.replicas.len() {
                assert!(old.replicas.iter().all(|id| !is_paused(*id) || new.contains(id)), "{case}");
            }
            if is_paused(old.replicas[0]) && new.contains(&old.replicas[0]) {
                assert_eq!(new[0], old.replicas[0], "{case}");
            } else if is_paused(new[0]) {
                assert!(new.iter().copied().all(is_paused), "{case}");
            }
        }
    });
}

#[test]
fn new_replicas_keep_the_rack_rule_and_balance_mends_it() {
    for_each_case(|cluster, goal, case| {
        let unplaceable = cluster.plan(goal).unplaceable;
        let after = cluster.after(goal);
        for (index, old) in cluster.partitions.iter().enumerate() {
            if old.is_pinned || unplaceable.contains(&index) {
                continue;
            }
            let replicas = &after.partitions[index].replicas;
            for &id in replicas {
                let could_move = goal == Goal::Balance || !old.replicas.contains(&id);
                if could_move && availability(cluster, id) == Availability::Active {
                    assert!(!could_spread_better(cluster, replicas, id), "{case}, partition {index}");
                }
            }
        }
    });
}

#[test]
fn repair_changes_and_copies_only_what_it_must() {
    for seed in 0..SEEDS {
        let cluster = troubled_cluster(&mut Rng::with_seed(seed));
        for planned in cluster.plan(Goal::Repair).moves {
            let old = &cluster.partitions[planned.partition];
            let staying = old.replicas.iter().filter(|&&id| can_hold(&cluster, old, id)).count();
            assert!(staying != old.replicas.len() || staying != old.replication_factor, "seed {seed}");
            let copies = planned.replicas.iter().filter(|id| !old.replicas.contains(id)).count();
            assert_eq!(copies, old.replication_factor.saturating_sub(staying), "seed {seed}");
        }
    }
}

#[test]
fn brokers_in_racks_of_one_size_end_within_one_replica() {
    for seed in 0..SEEDS {
        let cluster = healthy_cluster(&mut Rng::with_seed(seed));
        let counts = cluster.after(Goal::Balance).replica_counts();
        let rack_size =
            |of: &BrokerSlot| cluster.brokers.iter().filter(|other| other.rack == of.rack).count();
        for broker in &cluster.brokers {
            let peers = cluster.brokers.iter().filter(|other| rack_size(other) == rack_size(broker));
            let peer_counts: Vec<u64> = peers.map(|peer| counts[peer.id.0 as usize]).collect();
            assert!(range_of(&peer_counts) <= 1, "seed {seed}: {counts:?}");
        }
    }
}

/// Brokers without racks, of which the last few are empty, and 200 to 300 partitions placed at random.
fn grown_cluster(random: &mut Rng, max_bytes: u64) -> Cluster {
    let mut used: Vec<i32> = (0..random.i32(3..7)).collect();
    let mut cluster = Cluster::new(&"-".repeat(used.len() + random.usize(1..4)));
    let factor = random.usize(1..=3);
    for index in 0..random.usize(200..300) {
        random.shuffle(&mut used);
        cluster.add(index / 20, &used[..factor], random.u64(..max_bytes));
    }
    cluster
}

/// The fewest copies that bring the replica counts within one of each other.
fn fewest_copies(cluster: &Cluster) -> usize {
    let counts = cluster.replica_counts();
    let total: u64 = counts.iter().sum();
    let floor = total / counts.len() as u64;
    let ceiling = total.div_ceil(counts.len() as u64);
    let lacking: u64 = counts.iter().map(|&count| floor.saturating_sub(count)).sum();
    let excess: u64 = counts.iter().map(|&count| count.saturating_sub(ceiling)).sum();
    lacking.max(excess) as usize
}

#[test]
fn new_brokers_are_filled_with_the_fewest_copies() {
    for seed in 0..SEEDS / 10 {
        let cluster = grown_cluster(&mut Rng::with_seed(seed), 1000);
        let after = cluster.after(Goal::Balance);
        assert_eq!(cluster.copies_to(&after), fewest_copies(&cluster), "seed {seed}");
        assert!(range_of(&after.replica_counts()) <= 1, "seed {seed}");
        assert!(range_of(&after.leader_counts()) <= 1, "seed {seed}");
    }
}

#[test]
fn bytes_end_within_the_tolerance_for_few_more_copies() {
    for seed in 0..SEEDS / 10 {
        let cluster = grown_cluster(&mut Rng::with_seed(seed), 1000 * MIB);
        let after = cluster.after(Goal::Balance);
        let bytes = after.bytes();
        assert!(range_of(&bytes) <= bytes.iter().max().unwrap() / 10, "seed {seed}: {bytes:?}");
        assert!(cluster.copies_to(&after) <= fewest_copies(&cluster) * 5 / 4 + 5, "seed {seed}");
    }
}
