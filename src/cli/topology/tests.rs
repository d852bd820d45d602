//! Tests the plans, refusals and progress of the topology commands on made-up layouts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use clap::Parser;

use super::drain::Dependents;
use super::layout::{Broker, Layout, Partition};
use super::plan::BrokerLoad;
use super::replication_factor::min_isr_risk;
use super::report::some_of;
use super::tracker::{METADATA_LAG, MoveStatus, MoveTracker, Targets};
use super::voter::{observer_to_add, voter_to_remove};
use super::{balance, elect, moves, remove, replication_factor, throttle};
use crate::cli::Arguments;
use crate::client::{QuorumRoster, RosterEntry};
use crate::controller::ElectionType;
use crate::types::Id;

/// A partition of 1000 bytes whose replicas are all in sync, and whose first replica leads.
fn partition(topic: &str, index: i32, replicas: &[i32]) -> Partition {
    Partition {
        key: (topic.into(), index),
        leader: Some(replicas[0]),
        replicas: replicas.to_vec(),
        isr: replicas.to_vec(),
        sizes: vec![(replicas[0], 1000)],
        ..Partition::default()
    }
}

fn moving(partition: Partition, target: &[i32]) -> Partition {
    Partition { moving_to: Some(target.to_vec()), ..partition }
}

fn leaderless(partition: Partition) -> Partition {
    Partition { leader: None, isr: Vec::new(), ..partition }
}

/// `partitions` must be in the order of their keys.
fn layout(up: &[i32], down: &[i32], partitions: Vec<Partition>) -> Layout {
    let brokers = up.iter().chain(down).map(|id| (*id, Broker { rack: None, is_up: up.contains(id) }));
    Layout {
        is_managed: true,
        lists_fenced: true,
        brokers: brokers.collect(),
        partitions,
        ..Layout::default()
    }
}

fn roster(up: &[i32], down: &[i32], observers: &[i32]) -> QuorumRoster {
    let entry = |id: &i32, is_up| RosterEntry { id: *id, directory: Id(uuid::Uuid::from_u128(7)), is_up };
    QuorumRoster {
        leader: up[0],
        voters: up.iter().chain(down).map(|id| entry(id, up.contains(id))).collect(),
        observers: observers.iter().map(|id| entry(id, true)).collect(),
    }
}

fn key(topic: &str, index: i32) -> (String, i32) {
    (topic.into(), index)
}

#[test]
fn balance_fills_a_new_broker_and_leaves_moving_and_leaderless_partitions_alone() {
    let mut partitions: Vec<_> = (0..6).map(|index| partition("a", index, &[1])).collect();
    partitions.push(moving(partition("b", 0, &[1]), &[2]));
    partitions.push(leaderless(partition("c", 0, &[3])));
    let layout = layout(&[1, 2], &[3], partitions);
    let plan = balance::plan(&layout);
    assert!(!plan.moves.is_empty());
    assert!(plan.moves.iter().all(|it| it.partition.topic() == "a" && it.target == [2]), "{:?}", plan.moves);
    assert_eq!(plan.targets()[&key("b", 0)], [2]);

    let loads = plan.broker_loads();
    assert_eq!(loads[&1][0], BrokerLoad { replicas: 7, bytes: 7000, leaders: 7 });
    assert_eq!(loads[&2][1].replicas, plan.moves.len() + 1);
    assert_eq!(loads[&1][1].leaders + loads[&2][1].leaders, 7);
    let warnings = balance::warnings(&plan).join("\n");
    assert!(warnings.contains("down, and keep their replicas: 3."), "{warnings}");
    assert!(warnings.contains("no leader, and cannot move: c-0."), "{warnings}");
    assert!(warnings.contains("`ottla topic alter --all --replication-factor 2`"), "{warnings}");
}

#[test]
fn a_new_replication_factor_changes_only_the_named_topic() {
    let layout = layout(&[1, 2, 3], &[], vec![partition("a", 0, &[1]), partition("b", 0, &[1])]);
    let targets = replication_factor::plan(&layout, Some("b"), 3).unwrap().targets();
    assert_eq!(Vec::from_iter(targets.iter().map(|(key, it)| (key.0.as_str(), it.len()))), [("b", 3)]);
    assert_eq!(replication_factor::plan(&layout, None, 3).unwrap().moves.len(), 2);
}

#[test]
fn a_replication_factor_is_refused_unless_every_partition_can_get_it() {
    let partitions = vec![
        partition("a", 0, &[1]),
        moving(partition("b", 0, &[1]), &[1, 2]),
        leaderless(partition("c", 0, &[3])),
    ];
    let layout = layout(&[1, 2], &[3], partitions);
    let refusal = |topic, factor| replication_factor::plan(&layout, Some(topic), factor).unwrap_err();
    assert!(refusal("a", 3).contains("only 2 brokers can take replicas, too few for a-0; start or resume"));
    assert!(refusal("b", 1).contains("are moving: b-0"));
    assert!(refusal("c", 2).contains("no leader: c-0"));
    let repeated = replication_factor::plan(&layout, Some("b"), 2).unwrap();
    assert_eq!((repeated.moves.len(), repeated.followed.len()), (0, 1));
}

#[test]
fn a_weak_or_unmeetable_min_isr_is_named() {
    assert!(min_isr_risk(3, false, 2).unwrap().contains("which 2 replicas cannot meet"));
    assert!(min_isr_risk(2, false, 2).unwrap().contains("one stopped broker blocks"));
    assert!(min_isr_risk(1, false, 3).unwrap().contains("min.insync.replicas=2"));
    assert!(min_isr_risk(2, true, 2).unwrap().contains("falls from 2 to 1"));
    assert_eq!(
        [min_isr_risk(1, true, 3), min_isr_risk(2, false, 3), min_isr_risk(1, false, 1)],
        [None, None, None]
    );
}

#[test]
fn a_removal_redirects_a_move_to_the_node_and_follows_a_move_from_it() {
    let partitions = vec![
        moving(partition("a", 0, &[1]), &[3]),
        moving(partition("a", 1, &[3]), &[1]),
        partition("a", 2, &[1, 3]),
        partition("a", 3, &[1]),
    ];
    let mut layout = layout(&[1, 2, 3], &[], partitions);
    layout.removing.insert(3);
    let plan = remove::plan(&layout, 3).unwrap();
    let targets = plan.targets();
    assert_eq!(Vec::from_iter(targets.keys().map(|key| key.1)), [0, 1, 2]);
    assert!(targets.values().all(|target| !target.contains(&3)), "{targets:?}");
    assert_eq!(some_of(&plan.followed), "a-1");
}

#[test]
fn a_removal_is_refused_for_an_unknown_node_and_where_too_few_brokers_remain() {
    let mut layout = layout(&[1, 2], &[3], vec![partition("a", 0, &[1, 2, 3])]);
    let roster = roster(&[9], &[], &[1, 2]);
    assert!(remove::check_known(&layout, &roster, 7).unwrap_err().ends_with("its nodes are 1, 2, 3, 9"));
    assert_eq!([3, 9].map(|id| remove::check_known(&layout, &roster, id)), [Ok(()), Ok(())]);
    layout.removing.insert(3);
    assert!(remove::plan(&layout, 3).unwrap_err().starts_with("a replication factor of 3 cannot be met"));
    layout.removing.extend([1, 2]);
    assert!(remove::plan(&layout, 2).unwrap_err().starts_with("no broker would remain"));
}

#[test]
fn a_stopped_node_that_kafka_still_lists_as_an_observer_is_unknown() {
    let layout = Layout { is_managed: false, ..layout(&[1], &[], Vec::new()) };
    let mut roster = roster(&[1], &[], &[2]);
    assert_eq!(remove::check_known(&layout, &roster, 2), Ok(()));
    roster.observers[0].is_up = false;
    assert!(remove::check_known(&layout, &roster, 2).unwrap_err().ends_with("its nodes are 1"));
}

#[test]
fn a_vote_is_removed_only_if_a_running_majority_remains() {
    assert!(voter_to_remove(&roster(&[1], &[], &[]), 1).unwrap_err().contains("the last voter"));
    let degraded = roster(&[1, 2], &[3], &[4]);
    assert!(voter_to_remove(&degraded, 2).unwrap_err().contains("these voters are down: 3"));
    assert_eq!(voter_to_remove(&degraded, 3).unwrap().map(|it| it.id), Some(3));
    assert!(voter_to_remove(&degraded, 4).unwrap().is_none());
}

#[test]
fn only_a_running_observer_of_a_dynamic_quorum_gets_a_vote() {
    let mut roster = roster(&[1, 2], &[3], &[3, 4]);
    assert_eq!(observer_to_add(&roster, 4).unwrap().map(|it| it.id), Some(4));
    assert!(observer_to_add(&roster, 2).unwrap().is_none());
    assert!(observer_to_add(&roster, 3).unwrap_err().contains("`ottla cluster voter remove 3`"));
    assert!(observer_to_add(&roster, 5).unwrap_err().starts_with("no node 5"));
    roster.voters[0].directory = Id::NONE;
    assert!(observer_to_add(&roster, 4).unwrap_err().contains("fixed by controller.quorum.voters"));
}

#[test]
fn a_drain_names_what_depends_on_the_node() {
    let partitions = vec![
        partition("a", 0, &[1, 2, 3]),
        Partition { isr: vec![2, 1], ..partition("a", 1, &[2, 1, 3]) },
        partition("b", 0, &[1]),
        partition("b", 1, &[1, 3]),
    ];
    let mut layout = layout(&[1, 2, 3], &[], partitions);
    layout.drained.insert(3);
    let dependents = Dependents::of(&layout, 1, &BTreeMap::from([("a".to_owned(), 2)]));
    assert_eq!(some_of(dependents.transferable), "a-0");
    assert_eq!(some_of(dependents.irreplaceable), "b-0, b-1");
    assert_eq!(some_of(dependents.below_min_isr), "a-1");
}

#[test]
fn elections_skip_replicas_that_are_drained_down_or_out_of_sync() {
    let partitions = vec![
        Partition { leader: Some(2), ..partition("a", 0, &[1, 2]) },
        Partition { leader: Some(1), ..partition("a", 1, &[2, 1]) },
        moving(leaderless(partition("b", 0, &[3])), &[1]),
        leaderless(partition("b", 1, &[3])),
    ];
    let mut layout = layout(&[1, 2], &[3], partitions);
    layout.drained.insert(2);
    let names = |election| {
        let (electable, skipped) = elect::plan(&layout, election);
        [some_of(electable), some_of(skipped)]
    };
    assert_eq!(names(ElectionType::Preferred), ["a-0", "a-1, b-0, b-1"]);
    assert_eq!(names(ElectionType::Unclean), ["b-0", "b-1"]);
}

#[test]
fn cancelling_some_moves_ends_only_the_removals_that_they_serve() {
    let mut layout = layout(&[1, 2, 3], &[], vec![moving(partition("a", 0, &[2]), &[1])]);
    layout.removing.extend([2, 3]);
    assert_eq!(some_of(moves::removals_to_cancel(&layout, false)), "2");
    assert_eq!(some_of(moves::removals_to_cancel(&layout, true)), "2, 3");
}

#[test]
fn kafkas_throttle_lists_name_the_senders_and_the_receivers_unless_they_are_too_long() {
    let small = partition("a", 4, &[1, 2]);
    let reordered = partition("b", 0, &[1, 2]);
    let large: Vec<_> = (0..10_000).map(|index| partition("c", index, &[1])).collect();
    let mut moves = vec![(&small, [2, 3].as_slice()), (&reordered, [2, 1].as_slice())];
    moves.extend(large.iter().map(|it| (it, [2].as_slice())));
    let lists = throttle::replica_lists(&moves);
    assert_eq!(lists["a"], ["4:1,4:2", "4:3"]);
    assert!(!lists.contains_key("b"));
    assert_eq!(lists["c"], ["*", "*"]);
}

/// A layout in which `a-0` is moving from broker 1 to broker 2, which has `copied` of its 1000 bytes.
fn copying(copied: u64) -> Layout {
    let partition = Partition { sizes: vec![(1, 1000), (2, copied)], ..partition("a", 0, &[1]) };
    layout(&[1, 2], &[], vec![moving(partition, &[2])])
}

#[test]
fn progress_gives_the_bytes_and_the_time_left_and_notices_a_stall() {
    let began = Instant::now();
    let after = |seconds| began + Duration::from_secs(seconds);
    let mut tracker = MoveTracker::new(&Targets::from([(key("a", 0), vec![2])]));
    assert_eq!(tracker.observe(&copying(0), after(0)), None);
    assert_eq!(tracker.observe(&copying(250), after(10)), None);
    let summary = tracker.summary();
    assert!(summary.starts_with("0 of 1 move done, 250 B of 1.0 "), "{summary}");
    assert!(summary.ends_with("about 30s left"), "{summary}");
    assert!(tracker.observe(&copying(250), after(45)).unwrap().contains("--throttle"));
    tracker.observe(&layout(&[1, 2], &[], vec![partition("a", 0, &[2])]), after(50));
    assert!(tracker.is_done() && tracker.cancelled.is_empty());
}

#[test]
fn a_move_counts_as_cancelled_only_once_the_metadata_has_had_time_to_arrive() {
    let began = Instant::now();
    let mut tracker =
        MoveTracker::new(&Targets::from([(key("a", 0), vec![2]), (key("deleted", 0), vec![2])]));
    let reverted = layout(&[1, 2], &[], vec![partition("a", 0, &[1])]);
    tracker.observe(&reverted, began);
    assert!(!tracker.is_done());
    tracker.observe(&reverted, began + METADATA_LAG);
    assert!(tracker.is_done());
    assert_eq!(tracker.cancelled, [key("a", 0)]);
}

#[test]
fn a_move_that_cannot_go_on_says_why() {
    let partitions = vec![
        moving(leaderless(partition("a", 0, &[3])), &[1]),
        moving(partition("a", 1, &[1]), &[3]),
        moving(Partition { offline: vec![2], ..partition("a", 2, &[1]) }, &[2]),
        moving(Partition { isr: vec![1], offline: vec![3], ..partition("a", 3, &[1, 3]) }, &[1, 2, 3]),
    ];
    let layout = layout(&[1, 2], &[3], partitions);
    let obstacle = |index: usize| MoveStatus::of(&layout, &layout.partitions[index]).obstacle;
    assert!(obstacle(0).unwrap().starts_with("it has no leader"));
    assert!(obstacle(1).unwrap().starts_with("broker 3 is down"));
    assert!(obstacle(2).unwrap().starts_with("its replica on broker 2 is offline"));
    assert_eq!(obstacle(3), None);
}

#[test]
fn options_that_would_be_ignored_are_refused() {
    let parses = |line: &str| Arguments::try_parse_from(format!("ottla {line}").split(' ')).is_ok();
    assert!(parses("topic alter --all --replication-factor 3 --throttle 1MB --wait --execute"));
    assert!(parses("topic alter a --partitions 3"));
    for line in [
        "topic alter --replication-factor 3",
        "topic alter a --all --replication-factor 3",
        "topic alter --all --partitions 3",
        "topic alter a --partitions 3 --replication-factor 3",
        "topic alter a --partitions 3 --wait",
        "topic alter a --replication-factor 0",
        "cluster moves --cancel --throttle 1MB",
        "cluster balance --throttle 0",
        "cluster voter add 4 --endpoint host:9093",
    ] {
        assert!(!parses(line), "{line}");
    }
}
