//! The plans for particular clusters.

use super::{Availability, Cluster, Goal, MIB, NodeId, Plan, range_of};

#[test]
fn a_fourth_broker_gets_a_quarter_of_every_topic() {
    let mut cluster = Cluster::new("----");
    cluster.add_striped_topics(3, 3);
    for partition in &mut cluster.partitions {
        partition.bytes = (100 * MIB) << (partition.topic % 5);
    }
    let after = cluster.after(Goal::Balance);
    assert_eq!(cluster.copies_to(&after), 90);
    assert_eq!(after.replica_counts(), [90; 4]);
    assert_eq!(after.leader_counts(), [30; 4]);
    assert!(range_of(&after.bytes()) <= after.bytes()[0] / 10);
    for topic in 0..10 {
        assert!(range_of(&after.topic(topic).replica_counts()) <= 2, "topic {topic}");
        assert!(range_of(&after.topic(topic).leader_counts()) <= 2, "topic {topic}");
    }
}

#[test]
fn an_even_cluster_is_left_alone() {
    let mut cluster = Cluster::new("abcabc");
    cluster.add_striped_topics(6, 3);
    assert_eq!(cluster.plan(Goal::Balance), Plan::default());
}

#[test]
fn growing_from_one_broker_to_three_spreads_each_topics_leaders() {
    let mut cluster = Cluster::new("---");
    cluster.add_striped_topics(1, 1);
    for partition in &mut cluster.partitions {
        partition.replication_factor = 3;
    }
    let after = cluster.after(Goal::Repair);
    assert_eq!(after.replica_counts(), [120; 3]);
    for topic in 0..10 {
        assert_eq!(after.topic(topic).leader_counts(), [4; 3], "topic {topic}");
    }
}

#[test]
fn a_leaving_brokers_replicas_go_to_the_emptiest_broker() {
    let mut cluster = Cluster::new("-----");
    cluster.add_striped_topics(4, 2);
    cluster.brokers[0].availability = Availability::Leaving;
    let after = cluster.after(Goal::Repair);
    assert_eq!(cluster.copies_to(&after), 60);
    assert_eq!(after.replica_counts(), [0, 60, 60, 60, 60]);
}

#[test]
fn leaders_are_spread_without_copying() {
    let mut cluster = Cluster::new("---");
    for topic in 0..30 {
        cluster.add(topic, &[0, 1, 2], 100 * MIB);
    }
    assert_eq!(cluster.plan(Goal::Balance).moves.len(), 20);
    assert_eq!(cluster.after(Goal::Balance).leader_counts(), [10; 3]);
    assert_eq!(cluster.plan(Goal::Repair), Plan::default());
}

#[test]
fn leadership_is_passed_along_a_chain_of_brokers() {
    let mut cluster = Cluster::new("---");
    cluster.add(0, &[0, 1], 0);
    cluster.add(1, &[0, 2], 0).is_pinned = true;
    cluster.add(2, &[1, 2], 0);
    let after = cluster.after(Goal::Balance);
    assert_eq!(after.leader_counts(), [1; 3]);
    assert_eq!(cluster.copies_to(&after), 0);
}

#[test]
fn topics_that_each_have_one_leader_trade_leaderships() {
    let mut cluster = Cluster::new("--");
    for _ in 0..4 {
        cluster.add(0, &[0, 1], 0);
        cluster.add(1, &[1, 0], 0);
    }
    let after = cluster.after(Goal::Balance);
    assert_eq!(after.topic(0).leader_counts(), [2, 2]);
    assert_eq!(after.topic(1).leader_counts(), [2, 2]);
}

/// Two brokers with 20 replicas each, whose sizes on each broker are all the same.
fn two_brokers(first_bytes: u64, second_bytes: u64) -> Cluster {
    let mut cluster = Cluster::new("--");
    for _ in 0..20 {
        cluster.add(0, &[0], first_bytes);
        cluster.add(0, &[1], second_bytes);
    }
    cluster
}

#[test]
fn bytes_are_spread_by_swaps_that_keep_the_counts() {
    let cluster = two_brokers(1000 * MIB, 10 * MIB);
    let after = cluster.after(Goal::Balance);
    assert_eq!(after.replica_counts(), [20, 20]);
    assert_eq!(range_of(&after.bytes()), 0);
    assert_eq!(cluster.copies_to(&after), 20);
}

#[test]
fn nothing_is_copied_for_a_small_gain() {
    assert_eq!(two_brokers(MIB, 0).plan(Goal::Balance), Plan::default());
    assert_eq!(two_brokers(1000 * MIB, 950 * MIB).plan(Goal::Balance), Plan::default());

    let mut with_giant = two_brokers(20 * MIB, 10 * MIB);
    with_giant.partitions[0].bytes = 1_000_000 * MIB;
    assert_eq!(with_giant.plan(Goal::Balance), Plan::default());
}

#[test]
fn only_balance_mends_the_rack_rule() {
    let mut cluster = Cluster::new("aaab");
    cluster.add(0, &[0, 1], 0);
    assert_eq!(cluster.plan(Goal::Repair), Plan::default());
    assert_eq!(cluster.after(Goal::Balance).replicas_of(0), [0, 3]);
}

#[test]
fn the_rack_rule_comes_before_even_counts() {
    let mut cluster = Cluster::new("aaab");
    cluster.add_striped_topics(3, 2);
    assert_eq!(cluster.after(Goal::Balance).replica_counts(), [40, 40, 40, 120]);
}

#[test]
fn a_lower_factor_drops_leaving_then_out_of_sync_then_paused_then_loaded_replicas() {
    let mut cluster = Cluster::new("-----");
    cluster.brokers[4].availability = Availability::Leaving;
    cluster.brokers[2].availability = Availability::Paused;
    cluster.add(0, &[0, 1, 2, 3, 4], 0).out_of_sync = vec![NodeId(3)];
    cluster.add(1, &[1], 0);
    for factor in 1..5 {
        cluster.partitions[0].replication_factor = factor;
        let mut kept = cluster.after(Goal::Repair).replicas_of(0);
        kept.sort_unstable();
        assert_eq!(kept, [0, 1, 2, 3][..factor]);
    }
}

#[test]
fn a_lower_factor_keeps_the_racks() {
    let mut cluster = Cluster::new("aab");
    cluster.add(0, &[0, 1, 2], 0).replication_factor = 2;
    cluster.add(1, &[2], 0);
    assert_eq!(cluster.after(Goal::Repair).replicas_of(0), [0, 2]);
}

#[test]
fn a_partition_that_too_few_brokers_can_take_is_reported_and_unchanged() {
    let mut cluster = Cluster::new("---");
    cluster.brokers[2].availability = Availability::Paused;
    cluster.add(0, &[0, 1, 99], 0);
    cluster.add(0, &[0, 2, 99], 0);
    cluster.add(0, &[0], 0).replication_factor = 0;
    cluster.add(0, &[0], 0).replication_factor = usize::MAX;
    let plan = cluster.plan(Goal::Balance);
    assert_eq!(plan.unplaceable, [0, 2, 3]);
    assert_eq!(plan.moves.len(), 1);
    assert_eq!(plan.moves[0].partition, 1);

    cluster.brokers.clear();
    assert_eq!(cluster.plan(Goal::Balance), Plan { moves: Vec::new(), unplaceable: vec![0, 1, 2, 3] });
}

#[test]
fn absurd_sizes_do_not_overflow() {
    let after = two_brokers(u64::MAX, 0).after(Goal::Balance);
    let large = after.sum_by_broker(|load, id| u64::from(load.bytes > 0 && load.replicas == [id]));
    assert_eq!(large, [10, 10]);
}
