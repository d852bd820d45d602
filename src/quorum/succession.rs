//! Tells a cluster that `ottla recover` has made from the cluster that it replaces.
//!
//! A recovered cluster gets a new cluster id, so its nodes and the old ones refuse each other. The id keeps the
//! first twelve bytes of the old id, counts the recoveries in the next two, and ends in two random ones. Any
//! node can therefore see from two ids alone which cluster must give way, and two survivors that were
//! recovered separately are still different clusters.

use std::time::Duration;

use tokio::time::Instant;

use crate::types::Id;

const KEPT_BYTES: usize = 12;
/// How long a node that has been running must be without an active controller before it gives way. An ordinary
/// election is over sooner, so recovering one node of a healthy cluster by mistake does not stop the others.
const PATIENCE: Duration = Duration::from_secs(5);

fn recoveries(cluster: Id) -> u16 {
    (cluster.0.as_u128() >> 16) as u16
}

/// The id of a cluster that is recovered from `cluster`.
pub(super) fn successor_of(cluster: Id, random: Id) -> Id {
    let kept = cluster.0.as_u128() >> 32 << 32;
    let count = u128::from(recoveries(cluster).wrapping_add(1)) << 16;
    Id(uuid::Uuid::from_u128(kept | count | (random.0.as_u128() & 0xffff)))
}

/// Whether `later` has come from `earlier` by one or more recoveries.
pub(super) fn supersedes(later: Id, earlier: Id) -> bool {
    later.0.as_bytes()[..KEPT_BYTES] == earlier.0.as_bytes()[..KEPT_BYTES]
        && recoveries(later).wrapping_sub(recoveries(earlier)) as i16 > 0
}

/// Decides when a node that finds no active controller, but a successor of its cluster, must stop.
#[derive(Debug)]
pub(super) struct SuccessorWatch {
    started_at: Instant,
    /// The first and the last time in the current run of searches that found a successor.
    sightings: Option<(Instant, Instant)>,
}

impl SuccessorWatch {
    pub fn new() -> Self {
        Self { started_at: Instant::now(), sightings: None }
    }

    /// Notes such a search, and returns whether to stop. A node that has only just started stops at once,
    /// before it can form a majority with another old node.
    pub fn must_give_way(&mut self) -> bool {
        let now = Instant::now();
        let run = self.sightings.filter(|(_, last)| now - *last < PATIENCE / 2);
        let first = run.map_or(now, |(first, _)| first);
        self.sightings = Some((first, now));
        now - self.started_at < PATIENCE || now - first >= PATIENCE
    }
}

#[test]
fn only_a_later_recovery_of_the_same_cluster_supersedes() {
    let mut ids = crate::platform::IdGenerator::seeded(1);
    for cluster in [ids.next_id(), Id(uuid::Uuid::from_u128(u128::MAX))] {
        let [first, sibling] = [(); 2].map(|()| successor_of(cluster, ids.next_id()));
        let second = successor_of(first, ids.next_id());
        assert!(supersedes(first, cluster) && supersedes(second, cluster) && supersedes(second, first));
        assert_ne!(first, sibling);
        for (later, earlier) in [(cluster, first), (first, first), (first, sibling), (ids.next_id(), cluster)]
        {
            assert!(!supersedes(later, earlier));
        }
    }
}
