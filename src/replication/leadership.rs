//! What a leader knows about its followers, and what it concludes from that: the high watermark, and the ISR
//! changes that it sends to the controller in AlterPartition requests (KIP-497, KIP-903, KIP-966). It does no
//! I/O, and is given the time.
//!
//! A leader has at most one ISR change pending. The change names the partition epoch in which it was
//! proposed, and the controller raises that epoch whether it accepts the change or not. So the change is
//! pending until the metadata shows a new partition epoch, and no late copy of the request can take effect
//! after that.

use std::time::{Duration, Instant};

use super::follower_state::{FollowerProgress, FollowerState};
use crate::metadata::PartitionState;
use crate::protocol::message;
use crate::storage::LogOffsets;
use crate::types::{LeaderEpoch, NodeId, Offset};

message! {
    /// One partition's part of an AlterPartition request. It expands the ISR, shrinks it, or only releases
    /// the ELR.
    #[derive(PartialEq, Eq)]
    pub struct IsrChange {
        pub leader_epoch: LeaderEpoch,
        pub partition_epoch: i32,
        /// The followers to add to the ISR, each with the broker epoch under which it caught up.
        pub joining: Vec<(NodeId, i64)>,
        /// The followers to remove from the ISR.
        pub leaving: Vec<NodeId>,
        /// Whether to clear the ELR and the last known ELR, because the new ISR keeps the records safe
        /// without them.
        pub releases_elr: bool,
    }
}

/// How long a follower may hold up a commit without any progress.
#[derive(Debug, Clone, Copy)]
pub(super) struct StallTimeout {
    /// The time before this does not count.
    pub counted_from: Instant,
    pub timeout: Duration,
}

/// The state of a partition's leader, for one leader epoch.
#[derive(Debug)]
pub(super) struct Leadership {
    /// The partition's state as the controller last committed it, without the pending ISR change.
    pub state: PartitionState,
    /// The effective `min.insync.replicas`.
    pub min_isr: usize,
    /// The log end offset when this leader epoch began. Earlier leaders may have committed any record below
    /// it.
    pub epoch_start_offset: Offset,
    /// The ISR change that has been proposed, until the metadata shows the controller's decision.
    pub pending_isr_change: Option<IsrChange>,
    /// Every assigned replica but the leader, whether it is in the ISR or not.
    pub followers: Vec<FollowerState>,
    /// Whether the partition is on the list of the broker's watch for stalled followers.
    pub is_watched: bool,
    /// The log end offset when the leader became the only member of the ISR. `None` while the ISR has other
    /// members.
    sole_isr_member_since: Option<Offset>,
}

impl Leadership {
    /// The state of a replica that has just become the leader, with its log ending at `log_end_offset`.
    pub fn new(state: &PartitionState, min_isr: usize, log_end_offset: Offset, now: Instant) -> Self {
        let mut leadership = Self {
            state: state.clone(),
            min_isr,
            epoch_start_offset: log_end_offset,
            pending_isr_change: None,
            followers: Vec::with_capacity(state.replicas.len().saturating_sub(1)),
            is_watched: false,
            sole_isr_member_since: None,
        };
        leadership.update(state, min_isr, log_end_offset, now);
        leadership
    }

    /// Takes over a partition state of the same leader epoch. A new partition epoch ends the pending ISR
    /// change.
    pub fn update(&mut self, state: &PartitionState, min_isr: usize, log_end_offset: Offset, now: Instant) {
        debug_assert!(state.isr.contains(&state.leader), "the leader is not in the ISR: {state}");
        debug_assert_eq!(
            (state.leader, state.leader_epoch),
            (self.state.leader, self.state.leader_epoch),
            "a new leader epoch needs a new leader state"
        );
        debug_assert!(state.partition_epoch >= self.state.partition_epoch, "the partition epoch fell");
        debug_assert!(
            log_end_offset >= self.epoch_start_offset,
            "the leader's log was truncated within its leader epoch"
        );
        self.pending_isr_change.take_if(|change| change.partition_epoch != state.partition_epoch);
        self.followers.retain(|follower| state.replicas.contains(&follower.node));
        for node in state.replicas.iter().copied().filter(|node| *node != state.leader) {
            let has_joined_isr = state.isr.contains(&node) && !self.state.isr.contains(&node);
            match self.followers.iter_mut().find(|follower| follower.node == node) {
                None => self.followers.push(FollowerState::new(node, now)),
                Some(follower) if has_joined_isr => follower.note_joined_isr(now),
                Some(_) => {}
            }
        }
        self.sole_isr_member_since =
            (state.isr.len() == 1).then(|| self.sole_isr_member_since.unwrap_or(log_end_offset));
        self.state = state.clone();
        self.min_isr = min_isr;
    }

    /// Whether the leader is the only member of the ISR.
    pub fn is_sole_isr_member(&self) -> bool {
        self.sole_isr_member_since.is_some()
    }

    /// Whether the ISR has at least `min.insync.replicas` members.
    pub fn has_min_isr(&self) -> bool {
        self.state.isr.len() >= self.min_isr
    }

    /// The offset that the high watermark may rise to, if the leader holds every record below
    /// `leader_offset`. It is the lowest of that offset and the log end offsets of the followers in the ISR.
    ///
    /// Returns `None` if the high watermark must stand still: the ISR is smaller than `min.insync.replicas`,
    /// the ELR or the last known ELR has a member, or a follower in the ISR has not fetched in this leader
    /// epoch.
    pub fn high_watermark_candidate(&self, leader_offset: Offset) -> Option<Offset> {
        if !self.has_min_isr() || self.state.awaits_elr_release() {
            return None;
        }
        self.maximal_isr_followers()
            .try_fold(leader_offset, |lowest, node| Some(lowest.min(self.progress_of(node)?.log_end_offset)))
    }

    /// The lowest log start offset in the maximal ISR. A follower that has not fetched in this leader epoch
    /// counts as 0.
    pub fn low_watermark(&self, leader_log_start_offset: Offset) -> Offset {
        self.maximal_isr_followers()
            .map(|node| self.progress_of(node).map_or(Offset(0), |progress| progress.log_start_offset))
            .fold(leader_log_start_offset, Offset::min)
    }

    /// The followers in the ISR, and those that the pending change adds, because the controller may have put
    /// them in the ISR already. Kafka calls this set the maximal ISR.
    fn maximal_isr_followers(&self) -> impl Iterator<Item = NodeId> {
        let joining =
            self.pending_isr_change.iter().flat_map(|change| &change.joining).map(|(node, _)| *node);
        self.state.isr.iter().copied().chain(joining).filter(|node| *node != self.state.leader)
    }

    /// Whether a follower that is below the high watermark has fetched within `max_lag`.
    pub fn has_follower_catching_up(&self, offsets: LogOffsets, max_lag: Duration, now: Instant) -> bool {
        let mut fetches = self.followers.iter().filter_map(|follower| self.last_fetch_of(follower.node, now));
        fetches
            .any(|(progress, silence)| progress.log_end_offset < offsets.high_watermark && silence <= max_lag)
    }

    /// Whether a follower in the ISR has not fetched for longer than `max_silence`.
    pub fn has_silent_isr_follower(&self, max_silence: Duration, now: Instant) -> bool {
        self.isr_followers().any(|follower| {
            let silent_since = follower.heard_at().unwrap_or_else(|| follower.caught_up_at());
            now.saturating_duration_since(silent_since) > max_silence
        })
    }

    /// Whether a follower in the ISR lacks records, or has not fetched in this leader epoch. No other
    /// follower can have to leave the ISR.
    pub fn waits_for_isr_follower(&self) -> bool {
        self.isr_followers().any(|follower| follower.waiting_since.is_some() || follower.progress().is_none())
    }

    fn isr_followers(&self) -> impl Iterator<Item = &FollowerState> {
        self.followers.iter().filter(|follower| self.state.isr.contains(&follower.node))
    }

    /// How far the follower `node` has come, and the time since its latest fetch. `None` if it has not
    /// fetched in this leader epoch.
    pub fn last_fetch_of(&self, node: NodeId, now: Instant) -> Option<(FollowerProgress, Duration)> {
        let follower = self.followers.iter().find(|follower| follower.node == node)?;
        Some((follower.progress()?, now.saturating_duration_since(follower.heard_at()?)))
    }

    /// What the latest fetch from `node` showed. `None` if it has not fetched in this leader epoch.
    fn progress_of(&self, node: NodeId) -> Option<FollowerProgress> {
        self.followers.iter().find(|follower| follower.node == node)?.progress()
    }

    pub fn follower_mut(&mut self, node: NodeId) -> Option<&mut FollowerState> {
        self.followers.iter_mut().find(|follower| follower.node == node)
    }

    /// Tells each follower's state the leader's offsets. Call this after any change to them or to the ISR,
    /// and after a fetch. Returns whether the partition must now be added to the watch for stalled followers.
    pub fn note_offsets_for_followers(
        &mut self,
        offsets: LogOffsets,
        now: impl Fn() -> Instant + Copy,
    ) -> bool {
        for follower in &mut self.followers {
            let mut joining = self.pending_isr_change.iter().flat_map(|change| &change.joining);
            let is_in_maximal_isr =
                self.state.isr.contains(&follower.node) || joining.any(|(node, _)| *node == follower.node);
            follower.note_leader_offsets(offsets, is_in_maximal_isr, now);
        }
        let must_be_added = !self.is_watched && self.waits_for_isr_follower();
        self.is_watched |= must_be_added;
        must_be_added
    }

    /// Records a follower's fetch, and proposes to expand the ISR if the follower has caught up. Returns
    /// whether an ISR change was proposed. The follower's log must be known not to have diverged from the
    /// leader's.
    pub fn update_follower_fetch_state(
        &mut self,
        progress: FollowerProgress,
        offsets: LogOffsets,
        now: Instant,
    ) -> bool {
        debug_assert!(
            progress.log_end_offset <= offsets.log_end_offset,
            "a follower is past the leader's log end offset: {progress:?}"
        );
        let Some(follower) = self.follower_mut(progress.node) else { return false };
        follower.record_fetch(progress, offsets.log_end_offset, now);
        // The high watermark may not have moved on since a stalled follower left the ISR. If that let it back
        // in, it would stop the writes again.
        !follower.is_stalled && self.maybe_expand_isr(progress, offsets)
    }

    /// Proposes to add a follower to the ISR, if its broker is unfenced, it has every committed record,
    /// and it would serve no record that the leader has deleted. Returns whether an ISR change was proposed.
    fn maybe_expand_isr(&mut self, progress: FollowerProgress, offsets: LogOffsets) -> bool {
        // A new leader's high watermark can be below the previous leader's, so the follower must have reached
        // the start of this leader epoch as well.
        let is_caught_up = progress.log_end_offset >= offsets.high_watermark.max(self.epoch_start_offset);
        progress.is_unfenced
            && is_caught_up
            && progress.log_start_offset >= offsets.local_log_start_offset
            && !self.state.isr.contains(&progress.node)
            && self.propose_isr_change(vec![(progress.node, progress.broker_epoch)], Vec::new(), offsets)
    }

    /// Proposes to shrink the ISR by each follower that is not known to be at the log end offset, and has not
    /// caught up for longer than `max_lag`. Returns whether an ISR change was proposed.
    pub fn maybe_shrink_isr(&mut self, offsets: LogOffsets, max_lag: Duration, now: Instant) -> bool {
        let is_out_of_sync = |follower: &&FollowerState| {
            follower.progress().is_none_or(|progress| progress.log_end_offset < offsets.log_end_offset)
                && now.saturating_duration_since(follower.caught_up_at()) > max_lag
        };
        let leaving: Vec<_> =
            self.isr_followers().filter(is_out_of_sync).map(|follower| follower.node).collect();
        !leaving.is_empty() && self.propose_isr_change(Vec::new(), leaving, offsets)
    }

    /// Proposes to shrink the ISR by each follower that has lacked records, without any progress, for longer
    /// than `stall_timeout` allows it. Returns those followers. Nothing is proposed unless `min.insync.replicas`
    /// members are well within their time. If that is the leader alone, it must have synced a record that waits.
    pub fn maybe_remove_stalled_followers(
        &mut self,
        offsets: LogOffsets,
        stall_timeout: impl Fn(NodeId) -> StallTimeout,
        now: Instant,
    ) -> Vec<NodeId> {
        let (stalled, keeping_up) = self.find_stalled_followers(stall_timeout, now);
        if stalled.is_empty()
            || keeping_up < self.min_isr
            || (keeping_up == 1 && offsets.synced_offset <= offsets.high_watermark)
            || !self.propose_isr_change(Vec::new(), stalled.clone(), offsets)
        {
            return Vec::new();
        }
        for follower in &mut self.followers {
            follower.is_stalled |= stalled.contains(&follower.node);
        }
        stalled
    }

    /// Whether a removal of stalled followers may soon leave the leader as the only member of the ISR.
    pub fn may_be_left_alone(&self, stall_timeout: impl Fn(NodeId) -> StallTimeout, now: Instant) -> bool {
        self.min_isr == 1 && self.find_stalled_followers(stall_timeout, now).1 == 1
    }

    /// The followers whose time is up, and how many members of the ISR have used less than half of theirs.
    fn find_stalled_followers(
        &self,
        stall_timeout: impl Fn(NodeId) -> StallTimeout,
        now: Instant,
    ) -> (Vec<NodeId>, usize) {
        let mut stalled = Vec::new();
        let mut keeping_up = self.state.isr.len();
        for follower in self.isr_followers() {
            let Some(waiting_since) = follower.waiting_since else { continue };
            let StallTimeout { counted_from, timeout } = stall_timeout(follower.node);
            // Before its first fetch in a leader epoch, a follower may have thousands of logs to open.
            let timeout = if follower.progress().is_some() { timeout } else { timeout * 3 };
            let waited = now.saturating_duration_since(waiting_since.max(counted_from));
            keeping_up -= usize::from(waited >= timeout / 2);
            if waited >= timeout {
                stalled.push(follower.node);
            }
        }
        (stalled, keeping_up)
    }

    /// Proposes to release the ELR and the last known ELR, if they have a member and the ISR can do without
    /// them. Returns whether an ISR change was proposed.
    pub fn maybe_release_elr(&mut self, offsets: LogOffsets) -> bool {
        self.state.awaits_elr_release()
            && self.can_release_elr(self.state.isr.len(), offsets)
            && self.propose_isr_change(Vec::new(), Vec::new(), offsets)
    }

    /// Whether an ISR of `isr_size` meets `min.insync.replicas`, and would keep every committed record
    /// through a power cut on one machine without the ELR's help. For that, a leader that is the only member
    /// must have synced all that it had when the others left.
    fn can_release_elr(&self, isr_size: usize, offsets: LogOffsets) -> bool {
        isr_size >= self.min_isr
            && (isr_size > 1
                || self.sole_isr_member_since.is_some_and(|offset| offsets.synced_offset >= offset))
    }

    /// Makes this the pending ISR change, which also releases the ELR if the new ISR allows that. Returns
    /// false, and does nothing, if another change is pending.
    fn propose_isr_change(
        &mut self,
        joining: Vec<(NodeId, i64)>,
        leaving: Vec<NodeId>,
        offsets: LogOffsets,
    ) -> bool {
        if self.pending_isr_change.is_some() {
            return false;
        }
        let isr = &self.state.isr;
        debug_assert!(
            joining.iter().all(|(node, _)| !isr.contains(node)),
            "a replica would join the ISR twice"
        );
        debug_assert!(
            joining.iter().all(|(node, _)| self.state.replicas.contains(node)),
            "only an assigned replica can join the ISR"
        );
        debug_assert!(
            leaving.iter().all(|node| isr.contains(node) && *node != self.state.leader),
            "only a follower in the ISR can leave it"
        );
        let releases_elr = self.can_release_elr(isr.len() + joining.len() - leaving.len(), offsets);
        let PartitionState { leader_epoch, partition_epoch, .. } = self.state;
        self.pending_isr_change =
            Some(IsrChange { leader_epoch, partition_epoch, joining, leaving, releases_elr });
        true
    }
}
