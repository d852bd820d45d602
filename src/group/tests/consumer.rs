use super::*;

const NONE: &Partitions = &Partitions::new();

/// Joins, and returns the epoch and the partitions.
fn enter(bench: &mut Bench, heartbeat: Heartbeat) -> (i32, Partitions) {
    bench.beat(heartbeat).map(|beat| (beat.epoch, beat.assignment.unwrap())).unwrap()
}

fn bare(member_id: &str, epoch: i32) -> Heartbeat {
    Heartbeat { caller: member(member_id, epoch), ..Heartbeat::default() }
}

fn of_instance(mut heartbeat: Heartbeat) -> Heartbeat {
    heartbeat.caller.instance_id = Some("instance".into());
    heartbeat
}

#[test]
fn the_assignment_is_sent_on_joining_on_a_change_and_for_a_full_request() {
    let mut bench = Bench::new(&[]);
    let (epoch, owned) = enter(&mut bench, full("one", 0, &["a"], NONE));
    assert_eq!((owned.len(), bench.beat(bare("one", epoch)).unwrap().assignment), (4, None));
    assert_eq!(enter(&mut bench, full("one", epoch, &["a"], &owned)), (epoch, owned));
    bench.grow_topic("a", 5);
    assert_eq!(enter(&mut bench, bare("one", epoch)).1.len(), 5);
}

#[test]
fn a_partition_is_withheld_until_its_owner_has_let_go() {
    let mut bench = Bench::new(&[]);
    let (epoch, all) = enter(&mut bench, full("one", 0, &["a"], NONE));
    assert_eq!(enter(&mut bench, full("two", 0, &["a"], NONE)), (epoch + 1, Partitions::new()));
    let (same_epoch, kept) = enter(&mut bench, full("one", epoch, &["a"], &all));
    assert_eq!((same_epoch, kept.len()), (epoch, 2));
    bench.restart(true);
    assert!(enter(&mut bench, full("two", epoch + 1, &["a"], NONE)).1.is_empty());

    assert_eq!(enter(&mut bench, full("one", epoch, &["a"], &kept)).0, epoch + 1);
    assert_eq!(enter(&mut bench, bare("two", epoch + 1)).1, &all - &kept);
    assert_eq!(bench.state(), "Stable");

    // The answer with the new epoch may have been lost.
    assert_eq!(bench.beat(full("one", epoch, &["a"], &kept)).unwrap().epoch, epoch + 1);
    for wrong in [full("one", epoch, &["a"], &all), bare("one", epoch + 2), bare("one", epoch - 1)] {
        assert_eq!(bench.beat(wrong).unwrap_err(), FencedMemberEpoch);
    }
    let (own, moved) = (kept.first().unwrap().1, (&all - &kept).first().unwrap().1);
    assert_eq!(
        [own, moved].map(|index| bench.commit(&member("one", epoch), ("a", index), 1)),
        [Ok(()), Err(StaleMemberEpoch)]
    );
    assert_eq!(
        bench.shard.fetch_offsets(&bench.image, GROUP, Some(&member("one", epoch)), None, false).unwrap_err(),
        StaleMemberEpoch
    );
    let stale = bench.new_commit(&member("one", epoch), ("a", moved), 1);
    assert_eq!(
        bench.shard.transactional_commit(GROUP, stale, crate::types::Producer::new(1, 0), 0).unwrap_err(),
        IllegalGeneration
    );
}

#[test]
fn a_member_that_unsubscribes_while_letting_go_is_told_to_drop_that_topic_too() {
    let mut bench = Bench::new(&[]);
    let (epoch, all) = enter(&mut bench, full("one", 0, &["a", "b"], NONE));
    enter(&mut bench, full("two", 0, &["a"], NONE));
    assert!(enter(&mut bench, full("one", epoch, &["a", "b"], &all)).1.contains(&(bench.topic("b"), 0)));
    let (same_epoch, left) = enter(&mut bench, full("one", epoch, &["a"], &all));
    assert!(same_epoch == epoch && left.iter().all(|(topic, _)| *topic == bench.topic("a")));
}

#[test]
fn an_owner_that_never_lets_go_is_removed_at_its_rebalance_timeout() {
    let mut bench = Bench::new(&[]);
    let (epoch, all) = enter(&mut bench, full("one", 0, &["a"], NONE));
    enter(&mut bench, full("two", 0, &["a"], NONE));
    for _ in 0..3 {
        bench.beat(full("one", epoch, &["a"], &all)).unwrap();
        bench.pass_seconds(10);
    }
    assert_eq!(bench.beat(bare("one", epoch)).unwrap_err(), UnknownMemberId);
    assert_eq!(enter(&mut bench, bare("two", epoch + 1)).1, all);
}

#[test]
fn an_instance_id_passes_on_only_after_a_pause_and_then_without_a_rebalance() {
    let mut bench = Bench::new(&[]);
    let before = enter(&mut bench, of_instance(full("old", 0, &["a"], NONE)));
    assert_eq!(bench.beat(of_instance(full("new", 0, &["a"], NONE))).unwrap_err(), UnreleasedInstanceId);
    bench.beat(of_instance(bare("old", -2))).unwrap();
    assert_eq!(enter(&mut bench, of_instance(full("new", 0, &["a"], NONE))), before);
    assert_eq!(bench.beat(of_instance(bare("old", before.0))).unwrap_err(), FencedInstanceId);
}

#[test]
fn a_pattern_follows_topics_as_they_come_and_go() {
    let mut bench = Bench::new(&[]);
    let (epoch, owned) =
        enter(&mut bench, Heartbeat { pattern: Some("b|\\Qc.\\E.*".into()), ..full("one", 0, &[], NONE) });
    assert_eq!(owned.len(), 2);
    ["c.new", "cx", "bb"].iter().for_each(|name| bench.grow_topic(name, 1));
    let (epoch, owned) = enter(&mut bench, bare("one", epoch));
    assert_eq!(owned.len(), 3);
    bench.change(Record::RemoveTopic(bench.topic("b")));
    assert_eq!(enter(&mut bench, bare("one", epoch)).1, Partitions::from([(bench.topic("c.new"), 0)]));
    assert!(
        ["(", "a)|(b", "(?=a)"]
            .iter()
            .all(|pattern| crate::group::Pattern::compile(pattern, 1 << 20).is_err())
    );
}

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back() {
    let mut bench = Bench::new(&[]);
    let classic = bench.stable(&[join("")]).remove(0);
    bench.commit(&classic, ("a", 0), 7).unwrap();
    let (epoch, owned) = enter(&mut bench, full("new", 0, &["a"], NONE));
    assert!(!owned.contains(&(bench.topic("a"), 0)), "the classic member still holds this");
    bench.restart(true);
    assert_eq!(
        (bench.shard.list()[0].group_type, bench.heartbeat(&classic)),
        ("consumer", Err(RebalanceInProgress))
    );
    let joined = bench.join(join(&classic.member_id)).try_recv().unwrap();
    let assignment = bench.sync(caller(&joined), Vec::new()).try_recv().unwrap().unwrap().assignment;
    assert_eq!((joined.generation, embedded::read_assignment(&assignment).unwrap()[0].1.len()), (epoch, 2));

    bench.beat(bare("new", -1)).unwrap();
    bench.restart(true);
    assert_eq!(
        (bench.shard.list()[0].group_type, bench.heartbeat(&caller(&joined))),
        ("classic", Err(RebalanceInProgress))
    );
    assert_eq!(bench.shard.fetch_offsets(&bench.image, GROUP, None, None, false).unwrap().len(), 1);
}

#[test]
fn a_move_during_a_rebalance_assigns_every_partition_even_with_no_new_member() {
    let mut bench = Bench::new(&[]);
    bench.join(Join { instance_id: Some("instance".into()), ..join("") });
    assert_eq!(bench.state(), "CompletingRebalance");
    assert_eq!(enter(&mut bench, of_instance(full("successor", 0, &["a"], NONE))).1.len(), 4);
}

#[test]
fn the_migration_policy_can_forbid_the_move() {
    let mut bench = Bench::new(&[("group.consumer.migration.policy", "disabled")]);
    let classic = bench.stable(&[join("")]).remove(0);
    assert_eq!(bench.beat(full("new", 0, &["a"], NONE)).unwrap_err(), GroupIdNotFound);
    assert_eq!(bench.heartbeat(&classic), Ok(()));
}
