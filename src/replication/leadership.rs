//! What a leader knows of its followers, and what follows from it: the high watermark, and the changes to the
//! in-sync replicas that it asks the controller for (KIP-497, KIP-903, KIP-966). It does no I/O.
//!
//! A proposal names the partition epoch that it was made in, and the controller raises that epoch whether it
//! agrees or not. So a proposal is open until the state changes, and no late copy of it can take effect.

use std::time::{Duration, Instant};

use crate::metadata::PartitionState;
use crate::protocol::message;
use crate::storage::Bounds;
use crate::types::{LeaderEpoch, NodeId, Offset};

message! {
    #[derive(PartialEq, Eq)]
    pub struct Proposal {
        pub leader_epoch: LeaderEpoch,
        pub partition_epoch: i32,
        /// Each with the broker epoch under which it caught up.
        pub joining: Vec<(NodeId, i64)>,
        pub leaving: Vec<NodeId>,
        /// The in-sync replicas are enough, so those outside are no longer electable.
        pub releases: bool,
    }
}

/// What a follower's fetch shows.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fetched {
    pub node: NodeId,
    pub broker_epoch: i64,
    /// Under that epoch. Only then may it join.
    pub is_active: bool,
    pub start: Offset,
    pub end: Offset,
}

#[derive(Debug)]
pub(super) struct Leadership {
    pub state: PartitionState,
    pub min_in_sync: usize,
    /// Earlier leaders may have committed anything below this.
    pub epoch_start: Offset,
    pub proposal: Option<Proposal>,
    followers: Vec<Follower>,
    /// Where the log ended when the leader was left alone in the in-sync replicas.
    alone_since: Option<Offset>,
}

#[derive(Debug)]
struct Follower {
    node: NodeId,
    /// The last fetch, when it came, and where the leader's log ended then.
    fetched: Option<(Fetched, Instant, Offset)>,
    caught_up_at: Instant,
}

impl Leadership {
    pub fn new(state: &PartitionState, min_in_sync: usize, end: Offset, now: Instant) -> Self {
        let (proposal, followers, alone_since) = Default::default();
        let mut new =
            Self { state: state.clone(), min_in_sync, epoch_start: end, proposal, followers, alone_since };
        new.update(state, min_in_sync, end, now);
        new
    }

    /// Takes a later state of the same leader epoch.
    pub fn update(&mut self, state: &PartitionState, min_in_sync: usize, end: Offset, now: Instant) {
        debug_assert!(state.in_sync.contains(&state.leader), "the leader is not in the ISR: {state}");
        debug_assert_eq!(
            (state.leader, state.leader_epoch),
            (self.state.leader, self.state.leader_epoch),
            "a new leader epoch needs a new leader state"
        );
        debug_assert!(state.partition_epoch >= self.state.partition_epoch, "the partition epoch fell");
        debug_assert!(end >= self.epoch_start, "the leader's log was truncated within its leader epoch");
        self.proposal.take_if(|proposal| proposal.partition_epoch != state.partition_epoch);
        self.followers.retain(|follower| state.replicas.contains(&follower.node));
        for node in state.replicas.iter().copied().filter(|node| *node != state.leader) {
            match self.followers.iter_mut().find(|follower| follower.node == node) {
                None => self.followers.push(Follower { node, fetched: None, caught_up_at: now }),
                // One that has just joined gets the full time to reach the end.
                Some(it) if state.in_sync.contains(&node) && !self.state.in_sync.contains(&node) => {
                    it.caught_up_at = now
                }
                Some(_) => {}
            }
        }
        self.alone_since = (state.in_sync.len() == 1).then(|| self.alone_since.unwrap_or(end));
        (self.state, self.min_in_sync) = (state.clone(), min_in_sync);
    }

    pub fn is_alone(&self) -> bool {
        self.alone_since.is_some()
    }

    pub fn has_enough_in_sync(&self) -> bool {
        self.state.in_sync.len() >= self.min_in_sync
    }

    /// The offset that is committed if the leader holds `own`. `None` while the high watermark stands still.
    pub fn committed(&self, own: Offset) -> Option<Offset> {
        if !self.has_enough_in_sync() || self.state.awaits_release() {
            return None;
        }
        // The controller may have let a joining follower in already.
        let joining = self.proposal.iter().flat_map(|proposal| &proposal.joining).map(|(node, _)| *node);
        let mut awaited =
            self.state.in_sync.iter().copied().chain(joining).filter(|node| *node != self.state.leader);
        awaited.try_fold(own, |lowest, node| Some(lowest.min(self.last_fetch(node)?.end)))
    }

    /// The lowest log start of the in-sync replicas.
    pub fn low_watermark(&self, own: Offset) -> Offset {
        let followers = self.state.in_sync.iter().filter(|node| **node != self.state.leader);
        followers.map(|node| self.last_fetch(*node).map_or(Offset(0), |it| it.start)).fold(own, Offset::min)
    }

    pub fn has_follower_catching_up(&self, bounds: Bounds, max_lag: Duration, now: Instant) -> bool {
        let mut fetches = self.followers.iter().filter_map(|follower| follower.fetched);
        fetches.any(|(fetched, at, _)| {
            fetched.end < bounds.high_watermark && now.saturating_duration_since(at) <= max_lag
        })
    }

    pub fn has_silent_in_sync_follower(&self, silence: Duration, now: Instant) -> bool {
        self.followers.iter().filter(|follower| self.state.in_sync.contains(&follower.node)).any(|follower| {
            let heard_at = follower.fetched.map_or(follower.caught_up_at, |(_, at, _)| at);
            now.saturating_duration_since(heard_at) > silence
        })
    }

    fn last_fetch(&self, node: NodeId) -> Option<&Fetched> {
        let follower = self.followers.iter().find(|follower| follower.node == node)?;
        follower.fetched.as_ref().map(|(fetched, ..)| fetched)
    }

    /// The follower's log must be known to match the leader's up to its end. Returns whether it has proposed.
    pub fn on_fetch(&mut self, fetched: Fetched, bounds: Bounds, now: Instant) -> bool {
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.node == fetched.node) else {
            return false;
        };
        match follower.fetched.replace((fetched, now, bounds.end)) {
            _ if fetched.end >= bounds.end => follower.caught_up_at = now,
            // Under steady writes a follower is never at the end, only where the end was.
            Some((_, then, end_then)) if fetched.end >= end_then => {
                follower.caught_up_at = follower.caught_up_at.max(then)
            }
            _ => {}
        }
        let may_join = fetched.is_active && fetched.end >= bounds.high_watermark.max(self.epoch_start);
        may_join
            && !self.state.in_sync.contains(&fetched.node)
            && self.propose(vec![(fetched.node, fetched.broker_epoch)], Vec::new(), bounds)
    }

    /// Returns whether it has proposed.
    pub fn drop_laggards(&mut self, bounds: Bounds, max_lag: Duration, now: Instant) -> bool {
        let lags = |it: &&Follower| {
            self.state.in_sync.contains(&it.node)
                && it.fetched.is_none_or(|(fetched, ..)| fetched.end < bounds.end)
                && now.saturating_duration_since(it.caught_up_at) > max_lag
        };
        let leaving: Vec<_> = self.followers.iter().filter(lags).map(|follower| follower.node).collect();
        !leaving.is_empty() && self.propose(Vec::new(), leaving, bounds)
    }

    /// Returns whether it has proposed.
    pub fn release_if_safe(&mut self, bounds: Bounds) -> bool {
        self.state.awaits_release()
            && self.is_enough(self.state.in_sync.len(), bounds)
            && self.propose(Vec::new(), Vec::new(), bounds)
    }

    /// Whether that many in-sync replicas need no one else to survive a power cut on one machine.
    fn is_enough(&self, in_sync: usize, bounds: Bounds) -> bool {
        in_sync >= self.min_in_sync
            && (in_sync > 1 || self.alone_since.is_some_and(|since| bounds.synced >= since))
    }

    fn propose(&mut self, joining: Vec<(NodeId, i64)>, leaving: Vec<NodeId>, bounds: Bounds) -> bool {
        if self.proposal.is_some() {
            return false;
        }
        let isr = &self.state.in_sync;
        debug_assert!(
            joining.iter().all(|(node, _)| !isr.contains(node)),
            "a replica would join the ISR twice"
        );
        debug_assert!(
            leaving.iter().all(|node| isr.contains(node) && *node != self.state.leader),
            "only a follower in the ISR can leave it"
        );
        let releases = self.is_enough(self.state.in_sync.len() + joining.len() - leaving.len(), bounds);
        let PartitionState { leader_epoch, partition_epoch, .. } = self.state;
        self.proposal = Some(Proposal { leader_epoch, partition_epoch, joining, leaving, releases });
        true
    }
}
