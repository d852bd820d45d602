//! One replica whose log is open on this broker: its role as leader or follower, and its high watermark.
//!
//! The role changes under the partition's lock, and the log checks each write against the role and the leader
//! epoch. So a deposed leader appends nothing, and a delayed produce is completed only in the leader epoch in
//! which it was appended.
//!
//! Sibling files add the other methods: `fsync.rs` syncs the log to disk, `follower.rs` processes the
//! leader's fetch responses, and `queries.rs` reads the log for other modules.

use std::cmp::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc::WeakUnboundedSender;

use super::fetcher_assignment::AssignmentChange;
use super::follower_session::{FollowerSession, SessionLink};
use super::follower_state::{FollowerProgress, FollowerState};
use super::fsync::SyncState;
use super::leadership::{IsrChange, Leadership, StallTimeout};
use super::log_error_code;
use super::partition_context::PartitionContext;
use super::purgatory::{PendingCommit, Purgatory};
use super::tiered::TieredReplica;
use crate::config::{Durability, TopicConfig};
use crate::metadata::PartitionState;
#[cfg(test)]
use crate::platform::sim;
use crate::platform::{Now, Wait, blocking};
use crate::protocol::ErrorCode;
use crate::records::RecordBatch;
use crate::storage::{AppendError, AppendOrigin, Log, LogAppendInfo, LogError, LogOffsets, LogResult};
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId, TopicPartition};

/// This broker's replica of one partition. It may be shared between threads.
#[derive(Debug)]
pub struct Partition {
    pub name: TopicPartition,
    pub topic_id: TopicId,
    /// Private to `replication`, so that no other module can write without the checks of role and leader
    /// epoch.
    pub(super) log: Log,
    pub(super) context: Arc<PartitionContext>,
    this: Weak<Self>,
    /// `None` unless the partition is tiered. This lock is taken before the log's.
    pub(super) tiered: Mutex<Option<Arc<TieredReplica>>>,
    /// Held while a follower processes a fetch response from its leader.
    pub(super) fetch_response_lock: tokio::sync::Mutex<()>,
    /// The partition's lock. A thread that needs the log's state lock as well must take this lock first.
    pub(super) inner: Mutex<PartitionInner>,
}

/// The state that the partition's lock guards.
#[derive(Debug, Default)]
pub(super) struct PartitionInner {
    role: ReplicaRole,
    pub purgatory: Purgatory,
    pub sync: SyncState,
    /// Set for good once the log is out of service. A request that would have to wait gets this error
    /// instead.
    failure: Option<ErrorCode>,
    /// The leader epoch, and that leader's count of purges, at which this follower last discarded its log to
    /// copy it again. While both stay the same, the copy can have missed no tombstone, and need not start
    /// over.
    pub full_copy_started_at: Option<(LeaderEpoch, u64)>,
    /// The fetcher that last copied this replica in a session. It ignores a partition that it no longer has.
    pub fetcher: Option<WeakUnboundedSender<AssignmentChange>>,
}

/// What this replica does for its partition.
#[derive(Debug, Default)]
enum ReplicaRole {
    /// Neither leader nor follower: the partition has no leader, this broker is not registered, or the
    /// replica has been taken out of service.
    #[default]
    Idle,
    Leader(Box<Leadership>),
    /// A follower of the leader of this leader epoch.
    Follower(LeaderEpoch),
}

/// What must hold before an append can be acknowledged. Pass it to [`Partition::delay_until_committed`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CommitCondition {
    /// The leader epoch of the append. This broker must still be the leader in that epoch.
    pub leader_epoch: LeaderEpoch,
    /// The offset after the last appended record. The high watermark must reach it.
    pub required_offset: Offset,
    /// Whether the leader must also have synced the records to disk, whatever the durability mode.
    pub needs_sync: bool,
}

impl PartitionInner {
    /// The leader's state. Fails with `NOT_LEADER_OR_FOLLOWER` if this replica is not the leader.
    pub fn leadership(&mut self) -> Result<&mut Leadership, ErrorCode> {
        if let ReplicaRole::Leader(leadership) = &mut self.role {
            Ok(leadership)
        } else {
            Err(ErrorCode::NotLeaderOrFollower)
        }
    }

    /// The leader epoch in which this replica leads or follows. `None` if it does neither.
    pub fn role_epoch(&self) -> Option<LeaderEpoch> {
        match &self.role {
            ReplicaRole::Idle => None,
            ReplicaRole::Leader(leadership) => Some(leadership.state.leader_epoch),
            ReplicaRole::Follower(leader_epoch) => Some(*leader_epoch),
        }
    }

    /// Like [`Self::leadership`], but also fails if the current leader epoch is not `leader_epoch`.
    fn leadership_in(&mut self, leader_epoch: LeaderEpoch) -> Result<&mut Leadership, ErrorCode> {
        self.leadership()
            .ok()
            .filter(|leadership| leadership.state.leader_epoch == leader_epoch)
            .ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Whether a record in this replica's log counts towards the high watermark only once it is synced to
    /// disk.
    pub fn commits_only_synced(&self, config: &TopicConfig) -> bool {
        match config.durability {
            Durability::Auto => {
                matches!(&self.role, ReplicaRole::Leader(leadership) if leadership.is_sole_isr_member())
            }
            Durability::Fsync => true,
            Durability::Buffered => false,
        }
    }
}

impl Partition {
    /// The replica has no role until [`Self::apply_partition_state`] gives it one.
    pub(super) fn new(
        name: TopicPartition,
        topic_id: TopicId,
        log: Log,
        context: Arc<PartitionContext>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            name,
            topic_id,
            log,
            context,
            this: this.clone(),
            tiered: Mutex::default(),
            fetch_response_lock: Default::default(),
            inner: Mutex::default(),
        })
    }

    /// Brings this replica in line with the partition's metadata. A new leader epoch makes it become the
    /// leader or a follower. Within a leader epoch, the leader takes over the new ISR and ELR.
    ///
    /// `state` is `None` while this broker is not registered, and the replica then has no role.
    /// `configured_min_isr` is the topic's `min.insync.replicas`, if that is set.
    pub(super) fn apply_partition_state(
        self: &Arc<Self>,
        state: Option<&PartitionState>,
        configured_min_isr: Option<usize>,
        now: Instant,
    ) {
        let mut inner = self.inner.lock();
        let Ok(offsets) = self.log.offsets() else {
            // The log is offline, so there is no high watermark to raise and nothing to sync.
            return self.change_role(&mut inner, state, configured_min_isr, now);
        };
        match (state, &mut inner.role) {
            (Some(state), ReplicaRole::Leader(leadership))
                if leadership.state.leader_epoch == state.leader_epoch =>
            {
                leadership.update(state, state.min_isr(configured_min_isr), offsets.log_end_offset, now)
            }
            (Some(state), ReplicaRole::Follower(leader_epoch)) if *leader_epoch == state.leader_epoch => {
                return;
            }
            _ => self.change_role(&mut inner, state, configured_min_isr, now),
        }
        // A leader that has become the only member of the ISR syncs at once, in every durability mode. It may
        // not release the ELR before that sync, and the high watermark stands still until it does.
        let must_sync_to_release_elr = inner
            .leadership()
            .is_ok_and(|leadership| leadership.is_sole_isr_member() && leadership.state.awaits_elr_release());
        if must_sync_to_release_elr || inner.commits_only_synced(&self.log.config()) {
            self.request_sync(
                &mut inner,
                self.log.offsets().map_or(offsets.log_end_offset, |latest| latest.log_end_offset),
            );
        }
        self.maybe_increment_high_watermark(&mut inner, true);
    }

    /// Ends the current role, and begins the one that `state` gives this broker. Each delayed produce fails
    /// with `NOT_LEADER_OR_FOLLOWER`, because a new leader may not have its records. Each delayed fetch is
    /// woken.
    fn change_role(
        &self,
        inner: &mut PartitionInner,
        state: Option<&PartitionState>,
        configured_min_isr: Option<usize>,
        now: Instant,
    ) {
        inner.purgatory.fail_all(ErrorCode::NotLeaderOrFollower);
        match state {
            Some(state) if state.leader == self.context.node => {
                self.become_leader(inner, state, state.min_isr(configured_min_isr), now)
            }
            Some(state) if state.leader != NodeId::NONE => self.become_follower(inner, state.leader_epoch),
            _ => self.become_idle(inner),
        }
    }

    /// Makes this replica the leader, like Kafka's `Partition.makeLeader`. The new leader epoch starts at the
    /// log end offset. The high watermark cannot rise until every follower in the ISR has fetched in that
    /// epoch.
    fn become_leader(
        &self,
        inner: &mut PartitionInner,
        state: &PartitionState,
        min_isr: usize,
        now: Instant,
    ) {
        let log_end_offset = self.log.become_leader(state.leader_epoch);
        inner.role = ReplicaRole::Leader(Box::new(Leadership::new(state, min_isr, log_end_offset, now)));
    }

    /// Makes this replica a follower, like Kafka's `Partition.makeFollower`. The log is not truncated here,
    /// but when the new leader responds to a fetch with a diverging epoch.
    fn become_follower(&self, inner: &mut PartitionInner, leader_epoch: LeaderEpoch) {
        self.log.become_follower(leader_epoch);
        #[cfg(test)]
        self.plant_truncation_bug(leader_epoch);
        inner.role = ReplicaRole::Follower(leader_epoch);
    }

    /// Leaves this replica without a role. Its log accepts no append and no truncation until it has one
    /// again.
    fn become_idle(&self, inner: &mut PartitionInner) {
        self.log.resign();
        inner.role = ReplicaRole::Idle;
    }

    /// The current leader epoch. Fails with `NOT_LEADER_OR_FOLLOWER` if this replica is not the leader.
    pub fn leader_epoch(&self) -> Result<LeaderEpoch, ErrorCode> {
        Ok(self.inner.lock().leadership()?.state.leader_epoch)
    }

    /// Checks the leader epoch in a request against this leader's (KIP-320), and returns this leader's. A
    /// request with [`LeaderEpoch::NONE`] passes.
    pub fn check_leader_epoch(&self, requested: LeaderEpoch) -> Result<LeaderEpoch, ErrorCode> {
        let current = self.leader_epoch()?;
        match requested.cmp(&current) {
            Ordering::Less if requested != LeaderEpoch::NONE => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(current),
        }
    }

    /// Like [`Self::leader_epoch`], but fails with `NOT_ENOUGH_REPLICAS` if the ISR is smaller than
    /// `min.insync.replicas`, because an append could not commit.
    pub fn leader_epoch_if_min_isr(&self) -> Result<LeaderEpoch, ErrorCode> {
        let mut inner = self.inner.lock();
        let leadership = inner.leadership()?;
        leadership.has_min_isr().then_some(leadership.state.leader_epoch).ok_or(ErrorCode::NotEnoughReplicas)
    }

    /// Whether this replica is the leader, and the high watermark in `offsets` has reached the start of its
    /// leader epoch. Until then, an earlier leader may have shown clients a higher high watermark (KIP-207).
    pub fn is_high_watermark_current(&self, offsets: LogOffsets) -> bool {
        self.inner
            .lock()
            .leadership()
            .is_ok_and(|leadership| offsets.high_watermark >= leadership.epoch_start_offset)
    }

    /// The lowest log start offset in the ISR, which DeleteRecords waits for. Only the leader knows it.
    pub fn low_watermark(&self) -> Result<Offset, ErrorCode> {
        let log_start_offset =
            self.log.offsets().map_err(|error| log_error_code(&error))?.local_log_start_offset;
        Ok(self.inner.lock().leadership()?.low_watermark(log_start_offset))
    }

    /// Appends a batch, if this replica is still the leader in `leader_epoch`. Returns where the batch went,
    /// and what must hold before it can be acknowledged.
    ///
    /// The write happens on the caller's thread, unless a file must first be created or opened.
    pub async fn append_as_leader(
        self: &Arc<Self>,
        leader_epoch: LeaderEpoch,
        batch: &RecordBatch,
        origin: AppendOrigin,
        now_ms: i64,
    ) -> Result<(LogAppendInfo, CommitCondition), AppendError> {
        let attempt = move |partition: &Arc<Self>, batch: &RecordBatch, wait| {
            let appended = partition.log.append_as_leader(leader_epoch, batch, origin, now_ms, wait)?;
            let is_flush_due = partition.after_append(appended.next_offset, appended.wants_write_back);
            // A transaction marker is synced in every durability mode. The coordinator completes a
            // transaction once its markers are acknowledged, so nothing would ever write a lost marker again.
            let needs_sync = is_flush_due || batch.header.is_control();
            Ok((
                appended,
                CommitCondition { leader_epoch, required_offset: appended.next_offset, needs_sync },
            ))
        };
        match attempt(self, batch, Wait::Never) {
            Err(AppendError::Log(LogError::WouldBlock)) => {
                let partition = self.clone();
                let batch = batch.clone();
                blocking(move || attempt(&partition, &batch, Wait::Allowed)).await
            }
            result => result,
        }
    }

    /// Does the work that follows a leader's or a follower's append, whose records end before `next_offset`.
    /// It wakes the followers' delayed fetches, raises the high watermark if it can, and starts a sync if one
    /// is due. Returns whether `flush.messages` calls for a sync.
    pub(super) fn after_append(self: &Arc<Self>, next_offset: Offset, wants_write_back: bool) -> bool {
        if wants_write_back {
            self.context.write_back.request(self);
        }
        let config = self.log.config();
        let mut inner = self.inner.lock();
        inner.purgatory.wake_followers();
        let Some(offsets) = self.maybe_increment_high_watermark(&mut inner, false) else { return false };
        self.sync_after_append(&mut inner, &config, offsets, next_offset)
    }

    /// Records a follower's fetch, which may expand the ISR or raise the high watermark. It has no effect
    /// unless this replica is the leader in `leader_epoch`. The caller must have checked that the follower's
    /// log has not diverged from the leader's.
    ///
    /// `link` holds the follower's position if it fetches in a session. The position stays parked here until
    /// there is news for it.
    pub(super) fn update_follower_fetch_state(
        &self,
        leader_epoch: LeaderEpoch,
        progress: FollowerProgress,
        link: Option<SessionLink>,
        now: Instant,
    ) {
        let mut inner = self.inner.lock();
        if let Ok(leadership) = inner.leadership_in(leader_epoch)
            && let Ok(offsets) = self.log.offsets()
            && let Some(follower) = leadership.follower_mut(progress.node)
        {
            follower.set_link(link);
            if let Some(waited) = follower.end_wait(progress, now) {
                self.context.stall_watch.note_progress(progress.node, &self.name.topic, waited, now);
            }
            self.queue_alter_partition_if(leadership.update_follower_fetch_state(progress, offsets, now));
            self.maybe_increment_high_watermark(&mut inner, false);
        }
    }

    /// If this replica is the leader, calls `change` with the follower that fetches it in `session`.
    pub(super) fn with_follower_in(
        &self,
        session: &Arc<FollowerSession>,
        change: impl FnOnce(&mut FollowerState),
    ) {
        let mut inner = self.inner.lock();
        if let Ok(leadership) = inner.leadership()
            && let Some(follower) = leadership.followers.iter_mut().find(|it| it.is_in_session(session))
        {
            change(follower);
        }
    }

    /// Removes the segments that have outlived the topic's retention. Blocks on the disk.
    pub fn apply_retention(&self, now_ms: i64) -> LogResult<()> {
        let before = self.log.offsets()?.local_log_start_offset;
        let applied = self.log.enforce_retention(now_ms);
        if self.log.offsets()?.local_log_start_offset != before {
            self.announce_log_start_offset();
        }
        applied
    }

    /// Tells a leader's followers, or a follower's leader, of a new log start offset. Call this after
    /// whatever has raised it, because in a session nobody asks.
    pub(super) fn announce_log_start_offset(&self) {
        let mut inner = self.inner.lock();
        if inner.leadership().is_ok() {
            self.maybe_increment_high_watermark(&mut inner, false);
        } else if let Some(fetcher) = inner.fetcher.as_ref().and_then(WeakUnboundedSender::upgrade) {
            let moved = vec![(self.topic_id, self.name.partition)];
            // A fetcher that has ended has no position to correct.
            let _ = fetcher.send(AssignmentChange { moved, ..AssignmentChange::default() });
        }
    }

    /// Proposes to shrink the ISR by the followers that have not caught up for `max_lag` or, with `stall_timeout`,
    /// by those that have stalled. Returns the stalled ones. Returns `None` if the leader waits for no
    /// follower in the ISR, and the caller must then take the partition off its watch.
    pub(super) fn maybe_shrink_isr(
        self: &Arc<Self>,
        max_lag: Duration,
        stall_timeout: Option<impl Fn(NodeId) -> StallTimeout>,
        now: Instant,
    ) -> Option<Vec<NodeId>> {
        let mut inner = self.inner.lock();
        let leadership = inner.leadership().ok()?;
        leadership.is_watched = leadership.waits_for_isr_follower();
        let offsets = self.log.offsets().ok().filter(|_| leadership.is_watched)?;
        let has_lagging = leadership.maybe_shrink_isr(offsets, max_lag, now);
        let must_sync = stall_timeout
            .as_ref()
            .is_some_and(|stall_timeout| leadership.may_be_left_alone(stall_timeout, now));
        let stalled = stall_timeout
            .map(|stall_timeout| leadership.maybe_remove_stalled_followers(offsets, stall_timeout, now));
        let stalled = stalled.unwrap_or_default();
        self.queue_alter_partition_if(has_lagging || !stalled.is_empty());
        if must_sync {
            self.request_sync(&mut inner, offsets.log_end_offset);
        }
        Some(stalled)
    }

    /// Whether this replica is the leader, and a follower that lacks committed records has fetched within
    /// `max_lag`.
    pub(super) fn has_follower_catching_up(&self, max_lag: Duration, now: Instant) -> bool {
        let Ok(offsets) = self.log.offsets() else { return false };
        let mut inner = self.inner.lock();
        inner.leadership().is_ok_and(|leadership| leadership.has_follower_catching_up(offsets, max_lag, now))
    }

    /// Fails with `NOT_LEADER_OR_FOLLOWER` if this leader may have been deposed without knowing it. The sign
    /// is that a follower in the ISR has not fetched for a second longer than `fetch_wait`, which is
    /// `replica.fetch.wait.max.ms`, or for 1.5 s if that is less.
    ///
    /// Call this before telling a client that its offset or its sequence number is out of range. The client
    /// may have got that number from the new leader, and would reset its position or give up.
    pub fn check_still_leader(&self, fetch_wait: Duration) -> Result<(), ErrorCode> {
        // By default the controller fences a broker after two seconds, and the doubt must begin before that.
        let max_silence = fetch_wait.min(Duration::from_millis(500)) + Duration::from_secs(1);
        let now = Now::read().instant;
        let may_be_deposed = self
            .inner
            .lock()
            .leadership()
            .is_ok_and(|leadership| leadership.has_silent_isr_follower(max_silence, now));
        if may_be_deposed { Err(ErrorCode::NotLeaderOrFollower) } else { Ok(()) }
    }

    /// The log start offset that the follower `node` has last sent to this leader.
    #[cfg(test)]
    pub fn follower_log_start_offset(&self, node: NodeId) -> Option<Offset> {
        let mut inner = self.inner.lock();
        let (progress, _) = inner.leadership().ok()?.last_fetch_of(node, Now::read().instant)?;
        Some(progress.log_start_offset)
    }

    /// The ISR change that this leader has proposed, until the metadata shows the controller's decision.
    pub(super) fn pending_isr_change(&self) -> Option<IsrChange> {
        self.inner.lock().leadership().ok()?.pending_isr_change.clone()
    }

    /// If `has_proposed`, lists this partition for the broker's next AlterPartition request.
    fn queue_alter_partition_if(&self, has_proposed: bool) {
        if has_proposed {
            self.context
                .alter_partition_queue
                .lock()
                .insert((self.topic_id, self.name.partition), self.this.clone());
            self.context.alter_partition_queued.notify_one();
        }
    }

    /// On a leader, raises the high watermark as far as the ISR allows, and proposes to release the ELR once
    /// that is safe. It also passes the followers' parked positions to their sessions if there is news for
    /// them. Returns the log's offsets afterwards, or `None` if the log is offline.
    ///
    /// If the high watermark rises, the consumers' delayed fetches are woken, and each delayed produce that
    /// is satisfied is completed. `recheck_delayed` asks for that completion in any case, for when the synced
    /// offset may have risen.
    pub(super) fn maybe_increment_high_watermark(
        &self,
        inner: &mut PartitionInner,
        recheck_delayed: bool,
    ) -> Option<LogOffsets> {
        let mut offsets = self
            .log
            .offsets()
            .inspect_err(|error| Self::fail_delayed_requests(inner, log_error_code(error)))
            .ok()?;
        let leader_offset = if inner.commits_only_synced(&self.log.config()) {
            offsets.synced_offset
        } else {
            offsets.log_end_offset
        };
        let mut has_risen = false;
        if let ReplicaRole::Leader(leadership) = &mut inner.role {
            self.queue_alter_partition_if(leadership.maybe_release_elr(offsets));
            let candidate = leadership.high_watermark_candidate(leader_offset);
            #[cfg(test)]
            let candidate = candidate.map(|offset| {
                if sim::is_planted(sim::Bug::AcknowledgeBeforeReplication) { leader_offset } else { offset }
            });
            if let Some(high_watermark) = candidate.filter(|offset| *offset > offsets.high_watermark) {
                debug_assert!(
                    high_watermark <= offsets.log_end_offset,
                    "{} commits beyond its log end offset",
                    self.name
                );
                has_risen = self.log.raise_high_watermark(high_watermark);
                offsets.high_watermark = high_watermark;
                inner.purgatory.wake_consumers();
            }
            if leadership.note_offsets_for_followers(offsets, || Now::read().instant) {
                self.context.stall_watch.add(self.this.clone());
            }
            if !leadership.has_min_isr() {
                inner
                    .purgatory
                    .fail_uncommitted(offsets.high_watermark, ErrorCode::NotEnoughReplicasAfterAppend);
            }
        }
        if has_risen || recheck_delayed {
            inner.purgatory.complete_satisfied(offsets);
        }
        Some(offsets)
    }

    /// Starts a delayed produce, which resolves once `commit` holds and the append can be acknowledged.
    /// Returns `Ok(None)` if `commit` holds already.
    ///
    /// Fails, now or later, with `NOT_LEADER_OR_FOLLOWER` if the leader epoch has ended, and with
    /// `NOT_ENOUGH_REPLICAS_AFTER_APPEND` if the ISR shrinks below `min.insync.replicas` before the records
    /// commit. The caller sets the timeout.
    pub fn delay_until_committed(
        self: &Arc<Self>,
        commit: CommitCondition,
    ) -> Result<Option<PendingCommit>, ErrorCode> {
        let mut inner = self.inner.lock();
        let has_min_isr = inner.leadership_in(commit.leader_epoch)?.has_min_isr();
        let offsets = self.log.offsets().map_err(|error| log_error_code(&error))?;
        if !has_min_isr && offsets.high_watermark < commit.required_offset {
            return Err(ErrorCode::NotEnoughReplicasAfterAppend);
        }
        self.delay_until(
            &mut inner,
            offsets,
            commit.required_offset,
            if commit.needs_sync { commit.required_offset } else { Offset::NONE },
        )
    }

    /// Returns a future that resolves once the high watermark and the synced offset have reached the required
    /// values, or `None` if they have in `offsets`. [`Offset::NONE`] requires nothing. Starts a sync if one
    /// is needed.
    pub(super) fn delay_until(
        self: &Arc<Self>,
        inner: &mut PartitionInner,
        offsets: LogOffsets,
        required_high_watermark: Offset,
        required_synced_offset: Offset,
    ) -> Result<Option<PendingCommit>, ErrorCode> {
        if required_high_watermark <= offsets.high_watermark
            && required_synced_offset <= offsets.synced_offset
        {
            return Ok(None);
        }
        inner.failure.map_or(Ok(()), Err)?;
        let pending = inner.purgatory.add_delayed_produce(required_high_watermark, required_synced_offset);
        self.request_sync(inner, required_synced_offset);
        Ok(Some(pending))
    }

    /// Ends this replica's role once its log is closed or deleted. Every request that waits on the partition,
    /// now or later, fails with `NOT_LEADER_OR_FOLLOWER`.
    pub(super) fn take_out_of_service(&self) {
        let mut inner = self.inner.lock();
        inner.role = ReplicaRole::Idle;
        Self::fail_delayed_requests(&mut inner, ErrorCode::NotLeaderOrFollower);
    }

    /// Fails each delayed produce, present or future, with `code`. Each delayed fetch is woken, and each
    /// parked position is queued, so that its next read finds the error.
    pub(super) fn fail_delayed_requests(inner: &mut PartitionInner, code: ErrorCode) {
        inner.failure = Some(code);
        if let Ok(leadership) = inner.leadership() {
            leadership.followers.iter_mut().for_each(|follower| follower.set_link(None));
        }
        inner.purgatory.fail_all(code);
    }
}
