//! Tests a leader's decisions about the ISR and the high watermark, and the replication throttle, on a fake
//! clock.

use std::time::{Duration, Instant};

use super::leadership::{Fetched, Leadership};
use super::throttle::Throttle;
use crate::metadata::PartitionState;
use crate::storage::Bounds;
use crate::types::{NodeId, Offset};

const LAG: Duration = Duration::from_secs(30);

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

/// A partition on brokers 1, 2 and 3, led by the first member of `isr`.
fn state(isr: &[i32], elr: &[i32], partition_epoch: i32) -> PartitionState {
    PartitionState {
        eligible: nodes(elr),
        partition_epoch,
        ..PartitionState::new(nodes(&[1, 2, 3]), nodes(isr))
    }
}

fn bounds(high_watermark: i64, synced_offset: i64, log_end_offset: i64) -> Bounds {
    let high_watermark = Offset(high_watermark);
    Bounds {
        start: Offset(0),
        last_stable: high_watermark,
        high_watermark,
        synced: Offset(synced_offset),
        end: Offset(log_end_offset),
    }
}

fn fetched(node: i32, fetch_offset: i64) -> Fetched {
    Fetched {
        node: NodeId(node),
        broker_epoch: 7,
        is_active: true,
        start: Offset(0),
        end: Offset(fetch_offset),
    }
}

#[test]
fn a_pending_isr_expansion_holds_the_high_watermark_until_the_controller_has_decided() {
    let now = Instant::now();
    let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 2, Offset(10), now);
    assert_eq!(leader.committed(Offset(20)), None);
    leader.on_fetch(fetched(2, 20), bounds(5, 0, 20), now);
    // Follower 3 has reached the high watermark, but not the start of the leader epoch. An earlier leader may
    // have committed up to there, so it may not join the ISR yet.
    assert!(!leader.on_fetch(fetched(3, 9), bounds(5, 0, 20), now));
    assert!(!leader.on_fetch(Fetched { is_active: false, ..fetched(3, 10) }, bounds(5, 0, 20), now));
    assert_eq!(leader.committed(Offset(20)), Some(Offset(20)));
    assert!(leader.on_fetch(fetched(3, 10), bounds(5, 0, 20), now));
    assert_eq!(leader.proposal.as_ref().unwrap().joining, [(NodeId(3), 7)]);
    assert_eq!(leader.committed(Offset(20)), Some(Offset(10)));
    leader.update(&state(&[1, 2], &[], 1), 2, Offset(20), now);
    assert_eq!(leader.committed(Offset(20)), Some(Offset(20)));
}

#[test]
fn the_isr_shrinks_only_by_a_lagging_follower_which_holds_the_high_watermark_until_it_is_out() {
    let start = Instant::now();
    let mut leader = Leadership::new(&state(&[1, 2, 3], &[], 0), 2, Offset(0), start);
    leader.on_fetch(fetched(3, 0), bounds(0, 0, 0), start);
    assert!(!leader.drop_laggards(bounds(0, 0, 0), 2 * LAG, start + LAG));
    for second in 1..=31 {
        let now = start + Duration::from_secs(second as u64);
        leader.on_fetch(fetched(2, second - 1), bounds(0, 0, second), now);
        assert_eq!(leader.drop_laggards(bounds(0, 0, second), LAG, now), second == 31);
    }
    let change = leader.proposal.clone().unwrap();
    assert_eq!((change.leaving, change.releases), (nodes(&[3]), true));
    assert_eq!(leader.committed(Offset(31)), Some(Offset(0)));
}

#[test]
fn the_sole_isr_member_commits_nothing_until_it_has_synced_and_released_the_elr() {
    let now = Instant::now();
    let mut leader = Leadership::new(&state(&[1, 2], &[], 0), 1, Offset(0), now);
    leader.update(&state(&[1], &[2], 1), 1, Offset(10), now);
    assert!(!leader.release_if_safe(bounds(8, 9, 12)));
    assert!(leader.release_if_safe(bounds(8, 10, 12)));
    assert_eq!(leader.committed(Offset(10)), None);
    leader.update(&state(&[1], &[], 2), 1, Offset(12), now);
    assert_eq!(leader.committed(Offset(10)), Some(Offset(10)));

    leader.update(&state(&[1], &[2], 3), 2, Offset(12), now);
    assert!(!leader.release_if_safe(bounds(10, 12, 12)));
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
