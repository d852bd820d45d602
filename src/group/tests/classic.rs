//! Tests of the classic protocol: joining, syncing, timeouts and static members.

use super::*;

fn error(response: &mut Receiver<JoinGroupResult>) -> Option<ErrorCode> {
    response.try_recv().unwrap().error
}

fn speaking(names: &[&str]) -> JoinGroupParams {
    JoinGroupParams {
        protocol_type: "custom".into(),
        protocols: names.iter().map(|name| (name.to_string(), Bytes::from(format!("for {name}")))).collect(),
        ..join("")
    }
}

fn instance(instance_id: &str) -> JoinGroupParams {
    JoinGroupParams { instance_id: Some(instance_id.into()), requires_known_member_id: true, ..join("") }
}

#[test]
fn a_new_member_is_told_its_id_which_lapses_after_one_session() {
    let mut fixture = GroupFixture::new(&[]);
    let [prompt, late] = [(); 2].map(|()| {
        fixture.join(JoinGroupParams { requires_known_member_id: true, ..join("") }).try_recv().unwrap()
    });
    assert!(prompt.error == Some(MemberIdRequired) && prompt.member_id.starts_with("client-"));
    fixture.advance_seconds(9);
    assert_eq!(error(&mut fixture.join(join(&prompt.member_id))), None);
    fixture.advance_seconds(1);
    assert_eq!(error(&mut fixture.join(join(&late.member_id))), Some(UnknownMemberId));
}

#[test]
fn members_vote_among_shared_protocols_and_only_the_leader_sees_their_metadata() {
    let mut fixture = GroupFixture::new(&[("group.initial.rebalance.delay.ms", "1000")]);
    let mut responses =
        [&["x", "y", "z"][..], &["z", "y", "x"], &["y", "x"]].map(|names| fixture.join(speaking(names)));
    assert_eq!(error(&mut fixture.join(speaking(&["z"]))), Some(InconsistentGroupProtocol));
    assert_eq!(
        error(&mut fixture.join(JoinGroupParams { protocol_type: "other".into(), ..speaking(&["x"]) })),
        Some(InconsistentGroupProtocol)
    );
    fixture.advance_seconds(2);
    let joined = responses.each_mut().map(|response| response.try_recv().unwrap());
    assert_eq!(
        joined.each_ref().map(|joined| (joined.protocol.as_deref(), joined.members.len())),
        [(Some("y"), 3), (Some("y"), 0), (Some("y"), 0)]
    );
    assert!(joined[0].members.iter().all(|(_, _, metadata)| metadata == "for y"));
}

#[test]
fn the_initial_delay_is_extended_while_members_arrive_up_to_the_rebalance_timeout() {
    let mut fixture = GroupFixture::new(&[("group.initial.rebalance.delay.ms", "3000")]);
    let mut first = fixture.join(join(""));
    for _ in 0..14 {
        fixture.advance_seconds(2);
        fixture.join(join(""));
    }
    assert!(first.try_recv().is_err(), "a waiting member outlives its session");
    fixture.advance_seconds(2);
    assert_eq!(first.try_recv().unwrap().members.len(), 15);
}

#[test]
fn a_dynamic_member_that_misses_the_rebalance_is_removed_and_a_static_one_is_kept() {
    let mut fixture = GroupFixture::new(&[]);
    let members = fixture.stable_classic_group(&[join(""), instance("kept")]);
    let mut newcomer = fixture.join(join(""));
    for _ in 0..6 {
        members.iter().for_each(|caller| assert_eq!(fixture.heartbeat(caller), Err(RebalanceInProgress)));
        fixture.advance_seconds(5);
    }
    let joined = newcomer.try_recv().unwrap();
    assert_eq!((&joined.leader, joined.members.len()), (&joined.member_id, 2));
    assert_eq!(
        [0, 1].map(|index| fixture.heartbeat(&members[index])),
        [Err(UnknownMemberId), Err(IllegalGeneration)]
    );
    assert_eq!(
        fixture.heartbeat(&caller(&joined)),
        Ok(()),
        "a heartbeat succeeds while the assignment is awaited"
    );
}

#[test]
fn a_newcomer_waits_five_minutes_at_most() {
    let mut fixture = GroupFixture::new(&[]);
    let slow = Duration::from_secs(1000);
    fixture.stable_classic_group(&[JoinGroupParams {
        session_timeout: slow,
        rebalance_timeout: slow,
        ..join("")
    }]);
    let mut newcomer = fixture.join(join(""));
    fixture.advance_seconds(299);
    assert!(newcomer.try_recv().is_err());
    fixture.advance_seconds(1);
    assert_eq!(error(&mut newcomer), Some(UnknownMemberId));
}

#[test]
fn a_silent_member_expires_and_a_restart_gives_it_a_whole_session() {
    let mut fixture = GroupFixture::new(&[]);
    let members = fixture.stable_classic_group(&[join(""), join("")]);
    fixture.advance_seconds(9);
    fixture.restart(false);
    fixture.advance_seconds(9);
    assert_eq!(fixture.heartbeat(&members[0]), Ok(()));
    assert_eq!(
        fixture.sync(members[0].clone(), Vec::new()).try_recv().unwrap().unwrap().assignment,
        share(0)
    );
    fixture.advance_seconds(1);
    assert_eq!(fixture.heartbeat(&members[0]), Err(RebalanceInProgress));
}

#[test]
fn only_the_leader_or_changed_metadata_rebalances_a_stable_group() {
    let changed = vec![("range".to_owned(), subscription(&["a", "b"], &Vec::new()))];
    for (index, protocols, state) in [
        (1, join("").protocols, "Stable"),
        (0, join("").protocols, "PreparingRebalance"),
        (1, changed, "PreparingRebalance"),
    ] {
        let mut fixture = GroupFixture::new(&[]);
        let members = fixture.stable_classic_group(&[join(""), join("")]);
        let response =
            fixture.join(JoinGroupParams { protocols, ..join(&members[index].member_id) }).try_recv();
        assert_eq!(
            (fixture.state(), response.ok().map(|joined| joined.generation)),
            (state, (state == "Stable").then_some(members[0].generation_or_epoch))
        );
    }
}

/// A group of three that awaits its assignment.
fn syncing() -> (GroupFixture, [MemberIdentity; 3]) {
    let mut fixture = GroupFixture::new(&[("group.initial.rebalance.delay.ms", "1000")]);
    let responses = [(); 3].map(|()| fixture.join(join("")));
    fixture.advance_seconds(2);
    (fixture, responses.map(|mut response| caller(&response.try_recv().unwrap())))
}

#[test]
fn syncs_get_responses_in_any_order_and_a_forgotten_member_gets_nothing() {
    let (mut fixture, [leader, early, late]) = syncing();
    let mut waiting = fixture.sync(early, Vec::new());
    assert!(waiting.try_recv().is_err());
    assert_eq!(fixture.commit(&leader, ("a", 0), 1), Err(RebalanceInProgress));
    fixture.sync(leader, vec![(late.member_id.clone(), share(2))]);
    assert_eq!(waiting.try_recv().unwrap().unwrap().assignment, Bytes::new());
    assert_eq!(fixture.sync(late, Vec::new()).try_recv().unwrap().unwrap().assignment, share(2));
}

#[test]
fn a_leader_that_never_assigns_is_removed_at_the_sync_deadline() {
    let (mut fixture, [leader, follower, _]) = syncing();
    fixture.sync(member("stranger", 1), Vec::new());
    let others = fixture
        .shard
        .describe_classic(GROUP)
        .unwrap()
        .members
        .into_iter()
        .filter(|other| other.id != leader.member_id);
    let mut waiting: Vec<_> = others
        .map(|other| fixture.sync(member(&other.id, follower.generation_or_epoch), Vec::new()))
        .collect();
    for _ in 0..6 {
        assert_eq!(fixture.heartbeat(&leader), Ok(()));
        fixture.advance_seconds(5);
    }
    waiting
        .iter_mut()
        .for_each(|response| assert_eq!(response.try_recv().unwrap().unwrap_err(), RebalanceInProgress));
    assert_eq!(
        [fixture.heartbeat(&leader), fixture.heartbeat(&follower)],
        [Err(UnknownMemberId), Err(RebalanceInProgress)]
    );
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_old_id() {
    for can_skip_assignment in [true, false] {
        let mut fixture = GroupFixture::new(&[]);
        let old = fixture.stable_classic_group(&[instance("one"), instance("two")]).remove(0);
        let joined =
            fixture.join(JoinGroupParams { can_skip_assignment, ..instance("one") }).try_recv().unwrap();
        assert_eq!(
            (joined.generation, joined.skip_assignment),
            (old.generation_or_epoch, can_skip_assignment)
        );
        assert_eq!(joined.leader, *if can_skip_assignment { &joined.member_id } else { &old.member_id });

        fixture.restart(true);
        assert_eq!(
            fixture.sync(caller(&joined), Vec::new()).try_recv().unwrap().unwrap().assignment,
            share(0)
        );
        assert_eq!((fixture.heartbeat(&old), fixture.state()), (Err(FencedInstanceId), "Stable"));
    }
}

#[test]
fn a_static_member_that_restarts_while_syncing_rebalances() {
    let mut fixture = GroupFixture::new(&[]);
    let first = fixture.join(instance("one")).try_recv().unwrap();
    assert_eq!(fixture.join(instance("one")).try_recv().unwrap().generation, first.generation + 1);
}

#[test]
fn a_full_group_refuses_newcomers() {
    let mut fixture = GroupFixture::new(&[("group.max.size", "2")]);
    fixture.stable_classic_group(&[join(""), instance("two")]);
    assert_eq!(
        [join(""), instance("two")].map(|join| error(&mut fixture.join(join))),
        [Some(GroupMaxSizeReached), None]
    );
}
