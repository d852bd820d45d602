//! Watches the partitions that wait for a follower in their ISR, and has the ISR shrunk by one that lags or
//! has stalled. No other partition is looked at, so an idle one costs nothing.
//!
//! A follower lags if it has not caught up for `replica.lag.time.max.ms`. If the user has set that, or the cluster is
//! at level 1, it alone decides. Otherwise a follower has also stalled once it has held up a commit for two seconds
//! without any progress, as one does whose disk is full or hung, or which is frozen or cut off. Four rules keep a
//! healthy follower from counting as stalled:
//!
//! - Time during which this broker did not run is not counted.
//! - A follower that is seen to finish slow steps in other partitions is working through a backlog, and its
//!   time starts again with each of them.
//! - The followers that keep up must be enough for `min.insync.replicas`. Otherwise no commit would gain.
//! - A leader that would be left alone must first sync the records that wait. If its own disk hangs, that may be
//!   why the follower gets nothing, and the follower must stay eligible to take over.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::leadership::StallTimeout;
use super::{MetadataCache, Partition};
use crate::config::{Config, is_internal_topic};
use crate::platform::Now;
use crate::types::{ClusterLevel, NodeId};

const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// `replica.lag.time.max.ms` may be tiny, which must not make a busy loop.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// The timeout after a follower has stalled in one partition. That partition alone may be slow, so the others get enough
/// time for a sync or a first write.
const SECOND_STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// Both the timeout and the interval for a follower that has stalled in two partitions. Without it, each partition
/// that was idle until now would stop its writes for the whole timeout again.
const REPEATED_STALL_TIMEOUT: Duration = Duration::from_millis(20);
/// For how long after a follower's last removal the checks stay frequent, and no new warning is logged.
const INCIDENT_DURATION: Duration = Duration::from_secs(60);
/// Progress that took at least this long shows that the follower has a backlog, and gets through it.
const SLOW_STEP: Duration = Duration::from_secs(1);
/// A check that comes this much too late shows that this broker did not run.
const MAX_LATENESS: Duration = Duration::from_millis(400);

/// Watches the partitions whose commits wait for a follower. Partitions call it while they hold their own
/// lock, so no partition may be locked while one of its locks is held.
#[derive(Debug, Default)]
pub(super) struct StallWatch {
    added: Mutex<Vec<Weak<Partition>>>,
    has_added: Notify,
    followers: Mutex<BTreeMap<NodeId, FollowerRecord>>,
}

/// What one broker has shown as a follower, over all partitions.
#[derive(Debug, Default, Clone, Copy)]
struct FollowerRecord {
    last_slow_step_at: Option<Instant>,
    last_removed_at: Option<Instant>,
    /// The internal topics do not count here or below, because they may go on in the reserve of a full disk.
    last_progress_at: Option<Instant>,
    /// From how many ISRs the broker was removed while it made no progress in any partition, since it last made some.
    stalled_partitions: u32,
}

impl FollowerRecord {
    fn stall_timeout(&self, running_since: Instant, is_internal_topic: bool, now: Instant) -> StallTimeout {
        let timeout = match self.stalled_partitions {
            _ if is_internal_topic || !self.is_in_incident(now) => STALL_TIMEOUT,
            0 => STALL_TIMEOUT,
            1 => SECOND_STALL_TIMEOUT,
            2.. => REPEATED_STALL_TIMEOUT,
        };
        StallTimeout {
            counted_from: self.last_slow_step_at.map_or(running_since, |step| step.max(running_since)),
            timeout,
        }
    }

    fn is_known_to_stall(&self, now: Instant) -> bool {
        self.stalled_partitions >= 2 && self.is_in_incident(now)
    }

    fn note_progress(&mut self, now: Instant) {
        self.last_progress_at = Some(now);
        self.stalled_partitions = 0;
    }

    fn note_removal(&mut self, is_internal_topic: bool, now: Instant) {
        if !self.is_in_incident(now) {
            self.stalled_partitions = 0;
        }
        self.last_removed_at = Some(now);
        let is_moving = self.last_progress_at.is_some_and(|then| now < then + STALL_TIMEOUT / 2);
        self.stalled_partitions =
            self.stalled_partitions.saturating_add(u32::from(!is_moving && !is_internal_topic));
    }

    fn is_in_incident(&self, now: Instant) -> bool {
        self.last_removed_at.is_some_and(|then| now.saturating_duration_since(then) < INCIDENT_DURATION)
    }
}

impl StallWatch {
    /// Watches `partition` until it no longer waits for a follower in its ISR.
    pub fn add(&self, partition: Weak<Partition>) {
        self.added.lock().push(partition);
        self.has_added.notify_one();
    }

    /// Notes that `node` has moved on in a partition of `topic`, after lacking records there for `waited`.
    pub fn note_progress(&self, node: NodeId, topic: &str, waited: Duration, now: Instant) {
        let mut followers = self.followers.lock();
        let follower = followers.entry(node).or_default();
        if !is_internal_topic(topic) {
            follower.note_progress(now);
        }
        if waited >= SLOW_STEP {
            follower.last_slow_step_at = Some(now);
        }
    }

    /// Checks the watched partitions, until it is dropped.
    pub async fn run(&self, config: &Config, metadata_cache: &MetadataCache) {
        let max_lag = config.broker.replica_lag_time;
        let is_max_lag_set = config.values.contains_key("replica.lag.time.max.ms");
        // A follower of the first release holds up all its partitions while it works on one.
        let detects_stalls =
            || !is_max_lag_set && metadata_cache.view().image.cluster_level() >= ClusterLevel::FETCH_SESSIONS;
        loop {
            self.has_added.notified().await;
            self.watch_until_none_waits(max_lag, detects_stalls).await;
        }
    }

    async fn watch_until_none_waits(&self, max_lag: Duration, detects_stalls: impl Fn() -> bool) {
        let mut watched = Vec::<Weak<Partition>>::new();
        let mut checked_at = Now::read().instant;
        let mut running_since = checked_at;
        loop {
            let detects_stalls = detects_stalls();
            let usual_interval =
                if detects_stalls { CHECK_INTERVAL } else { (max_lag / 4).max(MIN_INTERVAL) };
            let has_stalled_follower =
                self.followers.lock().values().any(|it| it.is_known_to_stall(checked_at));
            let interval = if has_stalled_follower { REPEATED_STALL_TIMEOUT } else { usual_interval };
            tokio::time::sleep(interval).await;
            let now = Now::read().instant;
            if now > checked_at + interval + MAX_LATENESS {
                running_since = now;
            }
            checked_at = now;
            watched.append(&mut self.added.lock());
            self.check(&mut watched, max_lag, detects_stalls.then_some(running_since), now);
            if watched.is_empty() {
                return;
            }
        }
    }

    /// Has the ISRs shrunk, and keeps in `watched` the partitions that still wait. A stall is counted from
    /// `running_since` at the earliest, and not at all if that is `None`.
    fn check(
        &self,
        watched: &mut Vec<Weak<Partition>>,
        max_lag: Duration,
        running_since: Option<Instant>,
        now: Instant,
    ) {
        let records = self.followers.lock().clone();
        let followers = &records;
        watched.retain(|partition| {
            let Some(partition) = partition.upgrade() else { return false };
            let is_internal = is_internal_topic(&partition.name.topic);
            let stall_timeout = running_since.map(|running_since| {
                move |node: NodeId| {
                    followers.get(&node).copied().unwrap_or_default().stall_timeout(
                        running_since,
                        is_internal,
                        now,
                    )
                }
            });
            let Some(removed) = partition.maybe_shrink_isr(max_lag, stall_timeout, now) else { return false };
            removed.into_iter().for_each(|node| self.note_removal(node, &partition, now));
            true
        });
    }

    fn note_removal(&self, node: NodeId, partition: &Partition, now: Instant) {
        let mut followers = self.followers.lock();
        let follower = followers.entry(node).or_default();
        let is_new_incident = !follower.is_in_incident(now);
        follower.note_removal(is_internal_topic(&partition.name.topic), now);
        drop(followers);
        if is_new_incident {
            tracing::warn!(
                "broker {node} has held up writes to {} for {} s without progress, and leaves the ISR of \
                 each partition that waits for it until it has caught up. Check whether its disk is full or \
                 hung, and whether it runs and can reach this broker; to wait longer for a follower, set \
                 replica.lag.time.max.ms",
                partition.name,
                STALL_TIMEOUT.as_secs()
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_timeout_takes_two_stalled_partitions_and_no_progress_in_any_other() {
        let start = Instant::now();
        let at = |seconds: u64| start + Duration::from_secs(seconds);
        let timeout =
            |follower: &FollowerRecord, seconds| follower.stall_timeout(start, false, at(seconds)).timeout;
        let mut follower = FollowerRecord::default();
        follower.note_progress(at(2));
        (0..5).for_each(|_| follower.note_removal(false, at(2)));
        assert_eq!(timeout(&follower, 2), STALL_TIMEOUT, "the follower moves on in another partition");

        follower.note_removal(false, at(4));
        follower.note_removal(true, at(4));
        assert_eq!(timeout(&follower, 4), SECOND_STALL_TIMEOUT);
        follower.note_removal(false, at(6));
        assert_eq!(timeout(&follower, 6), REPEATED_STALL_TIMEOUT);
        assert_eq!(follower.stall_timeout(start, true, at(6)).timeout, STALL_TIMEOUT);
        assert_eq!(timeout(&follower, 66), STALL_TIMEOUT, "the incident is over");

        follower.note_progress(at(7));
        assert_eq!(timeout(&follower, 7), STALL_TIMEOUT);
    }
}
