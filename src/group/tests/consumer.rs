//! Tests of the consumer protocol (KIP-848), and of migration between the two protocols.

use super::*;

const NONE: &PartitionSet = &PartitionSet::new();

/// Sends a heartbeat whose response must carry an assignment, and returns the member epoch and that
/// assignment.
fn heartbeat_for_assignment(
    fixture: &mut GroupFixture,
    heartbeat: ConsumerHeartbeatParams,
) -> (i32, PartitionSet) {
    fixture.consumer_heartbeat(heartbeat).map(|beat| (beat.member_epoch, beat.assignment.unwrap())).unwrap()
}

/// A heartbeat that reports no change.
fn empty_heartbeat(member_id: &str, epoch: i32) -> ConsumerHeartbeatParams {
    ConsumerHeartbeatParams { member: member(member_id, epoch), ..ConsumerHeartbeatParams::default() }
}

fn of_instance(mut heartbeat: ConsumerHeartbeatParams) -> ConsumerHeartbeatParams {
    heartbeat.member.instance_id = Some("instance".into());
    heartbeat
}

#[test]
fn the_assignment_is_sent_on_joining_on_a_change_and_for_a_full_request() {
    let mut fixture = GroupFixture::new(&[]);
    let (epoch, owned) = heartbeat_for_assignment(&mut fixture, full_heartbeat("one", 0, &["a"], NONE));
    assert_eq!(
        (owned.len(), fixture.consumer_heartbeat(empty_heartbeat("one", epoch)).unwrap().assignment),
        (4, None)
    );
    assert_eq!(
        heartbeat_for_assignment(&mut fixture, full_heartbeat("one", epoch, &["a"], &owned)),
        (epoch, owned)
    );
    fixture.grow_topic("a", 5);
    assert_eq!(heartbeat_for_assignment(&mut fixture, empty_heartbeat("one", epoch)).1.len(), 5);
}

#[test]
fn a_partition_is_withheld_until_its_owner_has_let_go() {
    let mut fixture = GroupFixture::new(&[]);
    let (epoch, all) = heartbeat_for_assignment(&mut fixture, full_heartbeat("one", 0, &["a"], NONE));
    assert_eq!(
        heartbeat_for_assignment(&mut fixture, full_heartbeat("two", 0, &["a"], NONE)),
        (epoch + 1, PartitionSet::new())
    );
    let (same_epoch, kept) =
        heartbeat_for_assignment(&mut fixture, full_heartbeat("one", epoch, &["a"], &all));
    assert_eq!((same_epoch, kept.len()), (epoch, 2));
    fixture.restart(true);
    assert!(
        heartbeat_for_assignment(&mut fixture, full_heartbeat("two", epoch + 1, &["a"], NONE)).1.is_empty()
    );

    assert_eq!(
        heartbeat_for_assignment(&mut fixture, full_heartbeat("one", epoch, &["a"], &kept)).0,
        epoch + 1
    );
    assert_eq!(heartbeat_for_assignment(&mut fixture, empty_heartbeat("two", epoch + 1)).1, &all - &kept);
    assert_eq!(fixture.state(), "Stable");

    // The previous epoch is accepted, because the response with the new epoch may have been lost.
    assert_eq!(
        fixture.consumer_heartbeat(full_heartbeat("one", epoch, &["a"], &kept)).unwrap().member_epoch,
        epoch + 1
    );
    for wrong in [
        full_heartbeat("one", epoch, &["a"], &all),
        empty_heartbeat("one", epoch + 2),
        empty_heartbeat("one", epoch - 1),
    ] {
        assert_eq!(fixture.consumer_heartbeat(wrong).unwrap_err(), FencedMemberEpoch);
    }
    let own = kept.first().unwrap().1;
    let moved = (&all - &kept).first().unwrap().1;
    assert_eq!(
        [own, moved].map(|index| fixture.commit(&member("one", epoch), ("a", index), 1)),
        [Ok(()), Err(StaleMemberEpoch)]
    );
    assert_eq!(
        fixture
            .shard
            .fetch_offsets(&fixture.image, GROUP, Some(&member("one", epoch)), None, false)
            .unwrap_err(),
        StaleMemberEpoch
    );
    let stale = fixture.new_commit(&member("one", epoch), ("a", moved), 1);
    assert_eq!(
        fixture
            .shard
            .commit_transactional_offsets(GROUP, stale, crate::types::ProducerIdAndEpoch::new(1, 0), 0)
            .unwrap_err(),
        StaleMemberEpoch
    );
}

#[test]
fn a_member_that_unsubscribes_while_letting_go_is_told_to_drop_that_topic_too() {
    let mut fixture = GroupFixture::new(&[]);
    let (epoch, all) = heartbeat_for_assignment(&mut fixture, full_heartbeat("one", 0, &["a", "b"], NONE));
    heartbeat_for_assignment(&mut fixture, full_heartbeat("two", 0, &["a"], NONE));
    assert!(
        heartbeat_for_assignment(&mut fixture, full_heartbeat("one", epoch, &["a", "b"], &all))
            .1
            .contains(&(fixture.topic("b"), 0))
    );
    let (same_epoch, left) =
        heartbeat_for_assignment(&mut fixture, full_heartbeat("one", epoch, &["a"], &all));
    assert!(same_epoch == epoch && left.iter().all(|(topic, _)| *topic == fixture.topic("a")));
}

#[test]
fn an_owner_that_never_lets_go_is_removed_at_its_rebalance_timeout() {
    let mut fixture = GroupFixture::new(&[]);
    let (epoch, all) = heartbeat_for_assignment(&mut fixture, full_heartbeat("one", 0, &["a"], NONE));
    heartbeat_for_assignment(&mut fixture, full_heartbeat("two", 0, &["a"], NONE));
    for _ in 0..3 {
        fixture.consumer_heartbeat(full_heartbeat("one", epoch, &["a"], &all)).unwrap();
        fixture.advance_seconds(10);
    }
    assert_eq!(fixture.consumer_heartbeat(empty_heartbeat("one", epoch)).unwrap_err(), UnknownMemberId);
    assert_eq!(heartbeat_for_assignment(&mut fixture, empty_heartbeat("two", epoch + 1)).1, all);
}

#[test]
fn an_instance_id_passes_on_only_after_a_pause_and_then_without_a_rebalance() {
    let mut fixture = GroupFixture::new(&[]);
    let before = heartbeat_for_assignment(&mut fixture, of_instance(full_heartbeat("old", 0, &["a"], NONE)));
    assert_eq!(
        fixture.consumer_heartbeat(of_instance(full_heartbeat("new", 0, &["a"], NONE))).unwrap_err(),
        UnreleasedInstanceId
    );
    fixture.consumer_heartbeat(of_instance(empty_heartbeat("old", -2))).unwrap();
    assert_eq!(
        heartbeat_for_assignment(&mut fixture, of_instance(full_heartbeat("new", 0, &["a"], NONE))),
        before
    );
    assert_eq!(
        fixture.consumer_heartbeat(of_instance(empty_heartbeat("old", before.0))).unwrap_err(),
        FencedInstanceId
    );
}

#[test]
fn a_pattern_follows_topics_as_they_come_and_go() {
    let mut fixture = GroupFixture::new(&[]);
    let (epoch, owned) = heartbeat_for_assignment(
        &mut fixture,
        ConsumerHeartbeatParams { regex: Some("b|\\Qc.\\E.*".into()), ..full_heartbeat("one", 0, &[], NONE) },
    );
    assert_eq!(owned.len(), 2);
    ["c.new", "cx", "bb"].iter().for_each(|name| fixture.grow_topic(name, 1));
    let (epoch, owned) = heartbeat_for_assignment(&mut fixture, empty_heartbeat("one", epoch));
    assert_eq!(owned.len(), 3);
    fixture.replay_metadata(MetadataRecord::RemoveTopic(fixture.topic("b")));
    assert_eq!(
        heartbeat_for_assignment(&mut fixture, empty_heartbeat("one", epoch)).1,
        PartitionSet::from([(fixture.topic("c.new"), 0)])
    );
    assert!(
        ["(", "a)|(b", "(?=a)"]
            .iter()
            .all(|pattern| crate::group::CompiledRegex::compile(pattern, 1 << 20).is_err())
    );
}

#[test]
fn a_live_group_moves_to_the_consumer_protocol_and_back() {
    let mut fixture = GroupFixture::new(&[]);
    let classic = fixture.stable_classic_group(&[join("")]).remove(0);
    fixture.commit(&classic, ("a", 0), 7).unwrap();
    let (epoch, owned) = heartbeat_for_assignment(&mut fixture, full_heartbeat("new", 0, &["a"], NONE));
    assert!(!owned.contains(&(fixture.topic("a"), 0)), "the classic member still holds this");
    fixture.restart(true);
    assert_eq!(
        (fixture.shard.list_groups()[0].group_type, fixture.heartbeat(&classic)),
        ("consumer", Err(RebalanceInProgress))
    );
    let joined = fixture.join(join(&classic.member_id)).try_recv().unwrap();
    let assignment = fixture.sync(caller(&joined), Vec::new()).try_recv().unwrap().unwrap().assignment;
    assert_eq!((joined.generation, embedded::read_assignment(&assignment).unwrap()[0].1.len()), (epoch, 2));

    fixture.consumer_heartbeat(empty_heartbeat("new", -1)).unwrap();
    fixture.restart(true);
    assert_eq!(
        (fixture.shard.list_groups()[0].group_type, fixture.heartbeat(&caller(&joined))),
        ("classic", Err(RebalanceInProgress))
    );
    assert_eq!(fixture.shard.fetch_offsets(&fixture.image, GROUP, None, None, false).unwrap().len(), 1);
}

#[test]
fn a_move_during_a_rebalance_assigns_every_partition_even_with_no_new_member() {
    let mut fixture = GroupFixture::new(&[]);
    fixture.join(JoinGroupParams { instance_id: Some("instance".into()), ..join("") });
    assert_eq!(fixture.state(), "CompletingRebalance");
    assert_eq!(
        heartbeat_for_assignment(&mut fixture, of_instance(full_heartbeat("successor", 0, &["a"], NONE)))
            .1
            .len(),
        4
    );
}

#[test]
fn the_migration_policy_can_forbid_the_move() {
    let mut fixture = GroupFixture::new(&[("group.consumer.migration.policy", "disabled")]);
    let classic = fixture.stable_classic_group(&[join("")]).remove(0);
    assert_eq!(
        fixture.consumer_heartbeat(full_heartbeat("new", 0, &["a"], NONE)).unwrap_err(),
        GroupIdNotFound
    );
    assert_eq!(fixture.heartbeat(&classic), Ok(()));
}
