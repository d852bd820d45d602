//! Tests a leader's decisions about the ISR and the high watermark, and the replication throttle, on a fake
//! clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::follower_session::{FollowerSession, Priority, SessionLink};
use super::follower_state::FollowerProgress;
use super::leadership::{Leadership, StallTimeout};
use super::session_wire::FetchPosition;
use super::throttle::Throttle;
use crate::metadata::PartitionState;
use crate::storage::LogOffsets;
use crate::types::{Id, LeaderEpoch, NodeId, Offset};

const MAX_LAG: Duration = Duration::from_secs(30);

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

/// A partition on brokers 1, 2 and 3, led by the first member of `isr`.
fn state(isr: &[i32], elr: &[i32], partition_epoch: i32) -> PartitionState {
    PartitionState {
        elr: nodes(elr).into(),
        partition_epoch,
        ..PartitionState::new(nodes(&[1, 2, 3]), nodes(isr))
    }
}

fn log_offsets(high_watermark: i64, synced_offset: i64, log_end_offset: i64) -> LogOffsets {
    let high_watermark = Offset(high_watermark);
    LogOffsets {
        local_log_start_offset: Offset(0),
        log_start_offset: Offset(0),
        last_stable_offset: high_watermark,
        high_watermark,
        synced_offset: Offset(synced_offset),
        log_end_offset: Offset(log_end_offset),
    }
}

fn progress(node: i32, fetch_offset: i64) -> FollowerProgress {
    FollowerProgress {
        node: NodeId(node),
        broker_epoch: 7,
        is_unfenced: true,
        log_start_offset: Offset(0),
        log_end_offset: Offset(fetch_offset),
    }
}

#[test]
fn a_pending_isr_expansion_holds_the_high_watermark_until_the_controller_has_decided() {
    let now = Instant::now();
    let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 2, Offset(10), now);
    assert_eq!(leader.high_watermark_candidate(Offset(20)), None);
    leader.update_follower_fetch_state(progress(2, 20), log_offsets(5, 0, 20), now);
    // Follower 3 has reached the high watermark, but not the start of the leader epoch. An earlier leader may
    // have committed up to there, so it may not join the ISR yet.
    assert!(!leader.update_follower_fetch_state(progress(3, 9), log_offsets(5, 0, 20), now));
    assert!(!leader.update_follower_fetch_state(
        FollowerProgress { is_unfenced: false, ..progress(3, 10) },
        log_offsets(5, 0, 20),
        now
    ));
    assert_eq!(leader.high_watermark_candidate(Offset(20)), Some(Offset(20)));
    assert!(leader.update_follower_fetch_state(progress(3, 10), log_offsets(5, 0, 20), now));
    assert_eq!(leader.pending_isr_change.as_ref().unwrap().joining, [(NodeId(3), 7)]);
    assert_eq!(leader.high_watermark_candidate(Offset(20)), Some(Offset(10)));
    leader.update(&state(&[1, 2], &[], 1), 2, Offset(20), now);
    assert_eq!(leader.high_watermark_candidate(Offset(20)), Some(Offset(20)));
}

#[test]
fn the_isr_shrinks_only_by_a_lagging_follower_which_holds_the_high_watermark_until_it_is_out() {
    let start = Instant::now();
    let mut leader = Leadership::new(&state(&[1, 2, 3], &[], 0), 2, Offset(0), start);
    leader.update_follower_fetch_state(progress(3, 0), log_offsets(0, 0, 0), start);
    assert!(!leader.maybe_shrink_isr(log_offsets(0, 0, 0), 2 * MAX_LAG, start + MAX_LAG));
    for second in 1..=31 {
        let now = start + Duration::from_secs(second as u64);
        leader.update_follower_fetch_state(progress(2, second - 1), log_offsets(0, 0, second), now);
        assert_eq!(leader.maybe_shrink_isr(log_offsets(0, 0, second), MAX_LAG, now), second == 31);
    }
    let change = leader.pending_isr_change.clone().unwrap();
    assert_eq!((change.leaving, change.releases_elr), (nodes(&[3]), true));
    assert_eq!(leader.high_watermark_candidate(Offset(31)), Some(Offset(0)));
}

#[test]
fn the_sole_isr_member_commits_nothing_until_it_has_synced_and_released_the_elr() {
    let now = Instant::now();
    let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 1, Offset(0), now);
    leader.update(&state(&[1], &[2], 1), 1, Offset(10), now);
    assert!(!leader.maybe_release_elr(log_offsets(8, 9, 12)));
    assert!(leader.maybe_release_elr(log_offsets(8, 10, 12)));
    assert_eq!(leader.high_watermark_candidate(Offset(10)), None);
    leader.update(&state(&[1], &[], 2), 1, Offset(12), now);
    assert_eq!(leader.high_watermark_candidate(Offset(10)), Some(Offset(10)));

    leader.update(&state(&[1], &[2], 3), 2, Offset(12), now);
    assert!(!leader.maybe_release_elr(log_offsets(10, 12, 12)));
}

#[test]
fn a_follower_joins_only_with_the_leaders_log_start_offset_and_then_counts_for_the_low_watermark() {
    let now = Instant::now();
    let mut leader = Leadership::new(&state(&[1], &[], 0), 1, Offset(10), now);
    let offsets = LogOffsets {
        log_start_offset: Offset(7),
        local_log_start_offset: Offset(7),
        ..log_offsets(10, 10, 10)
    };
    let starting_at = |offset| FollowerProgress { log_start_offset: Offset(offset), ..progress(2, 10) };
    assert!(!leader.update_follower_fetch_state(starting_at(5), offsets, now));
    assert_eq!(leader.low_watermark(Offset(7)), Offset(7));
    assert!(leader.update_follower_fetch_state(starting_at(7), offsets, now));
    assert_eq!(leader.low_watermark(Offset(9)), Offset(7));
}

fn position(ticket: u64, high_watermark: i64, fetch_offset: i64) -> FetchPosition {
    FetchPosition {
        topic_id: Id::NONE,
        index: 0,
        ticket,
        current_leader_epoch: LeaderEpoch(0),
        log_start_offset: Offset(0),
        high_watermark: Offset(high_watermark),
        fetch_offset: Offset(fetch_offset),
        last_fetched_epoch: LeaderEpoch(0),
    }
}

/// Does what a partition does with a position of follower 2.
fn park(
    leader: &mut Leadership,
    session: &Arc<FollowerSession>,
    position: FetchPosition,
    offsets: LogOffsets,
    now: Instant,
) {
    leader.follower_mut(NodeId(2)).unwrap().set_link(Some(SessionLink::new(session.clone(), position)));
    leader.update_follower_fetch_state(progress(2, position.fetch_offset.0), offsets, now);
    leader.note_offsets_for_followers(offsets, || now);
}

/// Empties the session's queue, and returns the tickets in it.
fn queued_tickets(session: &FollowerSession) -> Vec<u64> {
    std::iter::from_fn(|| session.take_ready(false)).map(|ready| ready.position.ticket).collect()
}

#[test]
fn a_session_vouches_for_an_idle_follower_only_until_the_next_append() {
    let start = Instant::now();
    let session = FollowerSession::new(false, start);
    let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 1, Offset(5), start);
    park(&mut leader, &session, position(1, 5, 5), log_offsets(5, 5, 5), start);
    let an_hour_later = start + Duration::from_secs(3600);
    assert!(leader.has_silent_isr_follower(MAX_LAG, an_hour_later));
    session.note_request(an_hour_later);
    assert!(!leader.has_silent_isr_follower(MAX_LAG, an_hour_later));
    assert!(queued_tickets(&session).is_empty());

    let appended = log_offsets(5, 5, 6);
    assert!(!leader.maybe_shrink_isr(appended, MAX_LAG, an_hour_later));
    leader.note_offsets_for_followers(appended, || an_hour_later);
    assert_eq!(queued_tickets(&session), [1]);
    assert!(!leader.maybe_shrink_isr(appended, MAX_LAG, an_hour_later + MAX_LAG));
    session.note_request(an_hour_later + 2 * MAX_LAG);
    assert!(leader.maybe_shrink_isr(appended, MAX_LAG, an_hour_later + 2 * MAX_LAG));
}

#[test]
fn a_position_gets_its_response_when_it_is_displaced_or_the_leader_epoch_ends() {
    let now = Instant::now();
    let current = FollowerSession::new(false, now);
    let abandoned = FollowerSession::new(false, now);
    let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 1, Offset(5), now);
    park(&mut leader, &current, position(2, 5, 5), log_offsets(5, 5, 5), now);
    park(&mut leader, &abandoned, position(1, 5, 5), log_offsets(5, 5, 5), now);
    assert_eq!(queued_tickets(&current), [2]);
    park(&mut leader, &current, position(3, 5, 5), log_offsets(5, 5, 5), now);
    assert!(queued_tickets(&current).is_empty());
    drop(leader);
    assert_eq!(queued_tickets(&current), [3]);
}

#[test]
fn a_new_high_watermark_waits_for_the_refresh_unless_consumers_read_from_followers() {
    for is_urgent in [false, true] {
        let now = Instant::now();
        let session = FollowerSession::new(is_urgent, now);
        let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 1, Offset(5), now);
        park(&mut leader, &session, position(1, 4, 5), log_offsets(5, 5, 5), now);
        assert_eq!(queued_tickets(&session).len(), usize::from(is_urgent));
        let interval = Duration::from_millis(500);
        assert_eq!(session.run_timers(interval, now + interval / 2), None);
        assert_eq!(session.run_timers(interval, now + interval).unwrap().len(), usize::from(!is_urgent));
    }
}

#[test]
fn a_session_serves_the_isr_first_and_then_whichever_partition_is_nearest_to_catching_up() {
    let session = FollowerSession::new(false, Instant::now());
    let priorities = [Priority::CatchingUp(9), Priority::CatchingUp(2), Priority::InSync, Priority::InSync];
    let fill = || (0..).zip(priorities).for_each(|(ticket, it)| session.enqueue(position(ticket, 0, 0), it));
    fill();
    assert_eq!(queued_tickets(&session), [2, 3, 1, 0]);
    fill();
    let first_of_response = || session.take_ready(true).unwrap().position.ticket;
    assert_eq!([first_of_response(), first_of_response(), first_of_response()], [1, 2, 0]);
}

#[test]
fn a_leader_that_would_be_left_alone_keeps_its_stalled_follower_until_its_own_disk_has_synced() {
    let start = Instant::now();
    let at = |seconds: u64| start + Duration::from_secs(seconds);
    let stall_timeout = |_: NodeId| StallTimeout { counted_from: start, timeout: Duration::from_secs(2) };
    let unsynced = log_offsets(5, 5, 6);
    let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 1, Offset(5), start);
    leader.update_follower_fetch_state(progress(2, 5), unsynced, start);
    leader.note_offsets_for_followers(unsynced, || start);
    assert_eq!([0, 1].map(|seconds| leader.may_be_left_alone(stall_timeout, at(seconds))), [false, true]);
    assert!(leader.maybe_remove_stalled_followers(unsynced, stall_timeout, at(9)).is_empty());
    assert_eq!(
        leader.maybe_remove_stalled_followers(log_offsets(5, 6, 6), stall_timeout, at(9)),
        nodes(&[2])
    );
}

#[test]
fn a_stalled_follower_leaves_only_if_enough_others_keep_up_and_returns_only_with_progress() {
    let start = Instant::now();
    let at = |seconds: u64| start + Duration::from_secs(seconds);
    let stall_timeout =
        |from: u64| move |_: NodeId| StallTimeout { counted_from: at(from), timeout: Duration::from_secs(2) };
    let offsets = log_offsets(5, 5, 6);
    let mut leader = Leadership::new(&state(&[1, 2, 3], &[], 0), 2, Offset(5), start);
    for node in [2, 3] {
        leader.update_follower_fetch_state(progress(node, 5), offsets, start);
    }
    assert!(leader.note_offsets_for_followers(offsets, || start));
    assert!(leader.maybe_remove_stalled_followers(offsets, stall_timeout(0), at(3)).is_empty());

    leader.update_follower_fetch_state(progress(2, 6), offsets, at(3));
    assert!(!leader.note_offsets_for_followers(offsets, || at(3)), "the partition is watched already");
    assert!(leader.maybe_remove_stalled_followers(offsets, stall_timeout(2), at(3)).is_empty());
    assert_eq!(leader.maybe_remove_stalled_followers(offsets, stall_timeout(2), at(4)), nodes(&[3]));

    leader.update(&state(&[1, 2], &[], 1), 2, Offset(6), at(4));
    for (fetch_offset, waited) in [(5, None), (6, Some(Duration::from_secs(5)))] {
        let fetch = progress(3, fetch_offset);
        assert_eq!(leader.follower_mut(NodeId(3)).unwrap().end_wait(fetch, at(5)), waited);
        assert_eq!(leader.update_follower_fetch_state(fetch, offsets, at(5)), waited.is_some());
    }
}

#[test]
fn a_throttle_lets_through_its_rate_and_one_seconds_burst() {
    let throttle = Throttle::default();
    let start = Instant::now();
    let mut sent = 0;
    for tenth in 0..100 {
        if throttle.allowance(1000, start + Duration::from_millis(100 * tenth)) > 0 {
            throttle.spend(700);
            sent += 700;
        }
    }
    assert_eq!(sent, 11_200);
}
