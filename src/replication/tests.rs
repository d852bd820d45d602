//! Tests a leader's decisions about the ISR and the high watermark, and the replication throttle, on a fake
//! clock.

use std::time::{Duration, Instant};

use super::leadership::{FollowerProgress, Leadership};
use super::throttle::Throttle;
use crate::metadata::PartitionState;
use crate::storage::LogOffsets;
use crate::types::{NodeId, Offset};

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
    let offsets = LogOffsets { log_start_offset: Offset(7), ..log_offsets(10, 10, 10) };
    let starting_at = |offset| FollowerProgress { log_start_offset: Offset(offset), ..progress(2, 10) };
    assert!(!leader.update_follower_fetch_state(starting_at(5), offsets, now));
    assert_eq!(leader.low_watermark(Offset(7)), Offset(7));
    assert!(leader.update_follower_fetch_state(starting_at(7), offsets, now));
    assert_eq!(leader.low_watermark(Offset(9)), Offset(7));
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
