//! One partition in service: its log, its role, its syncs, and its high watermark.
//!
//! At most one sync of a partition runs at a time, and it covers every append before it, so producers
//! share syncs without any delay being added. Different partitions sync in parallel.

use std::cmp::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::leadership::{Fetched, Leadership, Proposal};
use super::log_error_code;
use super::shared::Shared;
use super::waiters::{PendingCommit, Waiters};
use crate::config::{Durability, TopicConfig};
use crate::metadata::PartitionState;
#[cfg(test)]
use crate::platform::sim;
use crate::platform::{Now, Wait, blocking, spawn};
use crate::protocol::ErrorCode;
use crate::records::Batch;
use crate::storage::{AppendError, Appended, Bounds, Log, LogError, Origin};
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId, TopicPartition};

#[derive(Debug)]
pub struct Partition {
    pub name: TopicPartition,
    pub topic_id: TopicId,
    /// Private to this folder, so that every write goes through the checks of role and leader epoch here.
    pub(super) log: Log,
    shared: Arc<Shared>,
    this: Weak<Self>,
    /// Held while a follower takes in its leader's answer.
    pub(super) taking: tokio::sync::Mutex<()>,
    /// Taken before the log's own lock.
    pub(super) inner: Mutex<Inner>,
}

#[derive(Debug, Default)]
pub(super) struct Inner {
    role: Role,
    pub waiters: Waiters,
    /// A sync is due until this offset is synced.
    wanted: Offset,
    is_syncing: bool,
    flush_timer_set: bool,
    failure: Option<ErrorCode>,
    /// The leader epoch, and the count of that leader's purges, under which this follower began to copy the whole log.
    pub copying_under: Option<(LeaderEpoch, u64)>,
}

#[derive(Debug, Default)]
enum Role {
    #[default]
    Idle,
    Leader(Box<Leadership>),
    Follower(LeaderEpoch),
}

/// What must happen before an append can be acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Commit {
    pub epoch: LeaderEpoch,
    pub end: Offset,
    /// The leader must also have synced it, whatever the durability mode.
    pub needs_sync: bool,
}

impl Inner {
    fn leadership(&mut self) -> Result<&mut Leadership, ErrorCode> {
        if let Role::Leader(leadership) = &mut self.role {
            Ok(leadership)
        } else {
            Err(ErrorCode::NotLeaderOrFollower)
        }
    }

    fn leadership_in(&mut self, epoch: LeaderEpoch) -> Result<&mut Leadership, ErrorCode> {
        self.leadership()
            .ok()
            .filter(|it| it.state.leader_epoch == epoch)
            .ok_or(ErrorCode::NotLeaderOrFollower)
    }

    /// Whether this replica holds a record only once it has synced it.
    fn syncs_first(&self, config: &TopicConfig) -> bool {
        match config.durability {
            Durability::Auto => matches!(&self.role, Role::Leader(leadership) if leadership.is_alone()),
            Durability::Fsync => true,
            Durability::Buffered => false,
        }
    }
}

impl Partition {
    pub(super) fn new(name: TopicPartition, topic_id: TopicId, log: Log, shared: Arc<Shared>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            name,
            topic_id,
            log,
            shared,
            this: this.clone(),
            taking: Default::default(),
            inner: Mutex::default(),
        })
    }

    /// Takes the role that `state` gives this broker. With `None` it neither leads nor follows.
    pub(super) fn assign(
        self: &Arc<Self>,
        state: Option<&PartitionState>,
        min_in_sync: Option<usize>,
        now: Instant,
    ) {
        let mut inner = self.inner.lock();
        let Ok(bounds) = self.log.bounds() else {
            return self.take_role(&mut inner, state, min_in_sync, now);
        };
        match (state, &mut inner.role) {
            (Some(state), Role::Leader(it)) if it.state.leader_epoch == state.leader_epoch => {
                it.update(state, state.min_in_sync(min_in_sync), bounds.end, now)
            }
            (Some(state), Role::Follower(epoch)) if *epoch == state.leader_epoch => return,
            _ => self.take_role(&mut inner, state, min_in_sync, now),
        }
        // A replica that is left alone syncs at once, in every mode, since the others stay electable until then.
        let is_left_alone = inner.leadership().is_ok_and(|it| it.is_alone() && it.state.awaits_release());
        if is_left_alone || inner.syncs_first(&self.log.config()) {
            self.want_synced(&mut inner, self.log.bounds().map_or(bounds.end, |now| now.end));
        }
        self.advance(&mut inner, true);
    }

    fn take_role(
        &self,
        inner: &mut Inner,
        state: Option<&PartitionState>,
        min_in_sync: Option<usize>,
        now: Instant,
    ) {
        inner.waiters.fail_all(ErrorCode::NotLeaderOrFollower);
        inner.role = match state {
            Some(state) if state.leader == self.shared.node => {
                let end = self.log.lead(state.leader_epoch);
                Role::Leader(Box::new(Leadership::new(state, state.min_in_sync(min_in_sync), end, now)))
            }
            Some(state) if state.leader != NodeId::NONE => {
                self.log.follow(state.leader_epoch);
                #[cfg(test)]
                self.plant_truncation_bug(state.leader_epoch);
                Role::Follower(state.leader_epoch)
            }
            _ => {
                self.log.resign();
                Role::Idle
            }
        };
    }

    pub fn leader_epoch(&self) -> Result<LeaderEpoch, ErrorCode> {
        Ok(self.inner.lock().leadership()?.state.leader_epoch)
    }

    /// Checks the epoch that a client believes to be current (KIP-320), and returns the one that is.
    pub fn check_epoch(&self, believed: LeaderEpoch) -> Result<LeaderEpoch, ErrorCode> {
        let current = self.leader_epoch()?;
        match believed.cmp(&current) {
            Ordering::Less if believed != LeaderEpoch::NONE => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
            _ => Ok(current),
        }
    }

    /// The leader epoch, if enough replicas are in sync for an append to commit.
    pub fn committing_epoch(&self) -> Result<LeaderEpoch, ErrorCode> {
        let mut inner = self.inner.lock();
        let leadership = inner.leadership()?;
        leadership
            .has_enough_in_sync()
            .then_some(leadership.state.leader_epoch)
            .ok_or(ErrorCode::NotEnoughReplicas)
    }

    /// False while an earlier leader may have shown a higher high watermark than this one has.
    pub fn has_caught_up(&self, bounds: Bounds) -> bool {
        self.inner.lock().leadership().is_ok_and(|leadership| bounds.high_watermark >= leadership.epoch_start)
    }

    /// The lowest log start of the in-sync replicas.
    pub fn low_watermark(&self) -> Result<Offset, ErrorCode> {
        let start = self.log.bounds().map_err(|error| log_error_code(&error))?.start;
        Ok(self.inner.lock().leadership()?.low_watermark(start))
    }

    /// Appends a batch as the leader of `epoch`, on this thread unless a file must first be made or opened.
    pub async fn append(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        batch: &Batch,
        origin: Origin,
        now_ms: i64,
    ) -> Result<(Appended, Commit), AppendError> {
        let attempt = move |partition: &Arc<Self>, batch: &Batch, wait| {
            let appended = partition.log.append(epoch, batch, origin, now_ms, wait)?;
            let needs_sync = partition.after_write(appended.next_offset, appended.wants_write_back);
            // Nothing would ever write a lost marker again.
            Ok((
                appended,
                Commit {
                    epoch,
                    end: appended.next_offset,
                    needs_sync: needs_sync || batch.header.is_control(),
                },
            ))
        };
        match attempt(self, batch, Wait::Never) {
            Err(AppendError::Log(LogError::WouldBlock)) => {
                let (partition, batch) = (self.clone(), batch.clone());
                blocking(move || attempt(&partition, &batch, Wait::Allowed)).await
            }
            result => result,
        }
    }

    /// Returns whether `flush.messages` asks for a sync.
    pub(super) fn after_write(self: &Arc<Self>, end: Offset, wants_write_back: bool) -> bool {
        if wants_write_back {
            self.shared.write_back.request(self);
        }
        let (config, mut inner) = (self.log.config(), self.inner.lock());
        inner.waiters.wake_followers();
        let Some(bounds) = self.advance(&mut inner, false) else { return false };
        let flushes = end - bounds.synced >= config.flush_messages;
        if flushes || inner.syncs_first(&config) {
            self.want_synced(&mut inner, end);
        } else if config.flush_ms != i64::MAX && !std::mem::replace(&mut inner.flush_timer_set, true) {
            spawn(Self::flush_after(Arc::downgrade(self), Duration::from_millis(config.flush_ms as u64)));
        }
        flushes
    }

    async fn flush_after(partition: Weak<Self>, delay: Duration) {
        tokio::time::sleep(delay).await;
        let Some(partition) = partition.upgrade() else { return };
        let mut inner = partition.inner.lock();
        inner.flush_timer_set = false;
        if let Ok(bounds) = partition.log.bounds() {
            partition.want_synced(&mut inner, bounds.end);
        }
    }

    /// Notes how far a follower has come. Its log must be known to match this one's.
    pub(super) fn on_fetch(&self, epoch: LeaderEpoch, fetched: Fetched, now: Instant) {
        let mut inner = self.inner.lock();
        if let (Ok(leadership), Ok(bounds)) = (inner.leadership_in(epoch), self.log.bounds()) {
            self.propose_if(leadership.on_fetch(fetched, bounds, now));
            self.advance(&mut inner, false);
        }
    }

    pub(super) fn drop_laggards(&self, max_lag: Duration, now: Instant) {
        if let (Ok(leadership), Ok(bounds)) = (self.inner.lock().leadership(), self.log.bounds()) {
            self.propose_if(leadership.drop_laggards(bounds, max_lag, now));
        }
    }

    /// Whether this broker leads the partition, and a follower that lacks committed records has fetched lately.
    pub(super) fn has_follower_catching_up(&self, max_lag: Duration, now: Instant) -> bool {
        let Ok(bounds) = self.log.bounds() else { return false };
        self.inner.lock().leadership().is_ok_and(|it| it.has_follower_catching_up(bounds, max_lag, now))
    }

    /// Fails if this leader may have been replaced without knowing it, because an in-sync follower has stopped fetching.
    ///
    /// Such a leader must not tell a client that its offset or its sequence does not exist. The client may have it from the
    /// new leader, and would reset its position or give up.
    pub fn check_undisputed(&self, fetch_wait: Duration) -> Result<(), ErrorCode> {
        let (silence, now) = (fetch_wait + Duration::from_secs(2), Now::read().instant);
        let is_disputed =
            self.inner.lock().leadership().is_ok_and(|it| it.has_silent_in_sync_follower(silence, now));
        if is_disputed { Err(ErrorCode::NotLeaderOrFollower) } else { Ok(()) }
    }

    pub(super) fn proposal(&self) -> Option<Proposal> {
        self.inner.lock().leadership().ok()?.proposal.clone()
    }

    fn propose_if(&self, has_proposed: bool) {
        if has_proposed {
            self.shared.proposing.lock().insert((self.topic_id, self.name.partition), self.this.clone());
            self.shared.proposed.notify_one();
        }
    }

    /// Raises the high watermark as far as it can go, and tells whoever waits. `None` if the log is offline.
    fn advance(&self, inner: &mut Inner, has_other_news: bool) -> Option<Bounds> {
        let mut bounds =
            self.log.bounds().inspect_err(|error| Self::fail(inner, log_error_code(error))).ok()?;
        let own = if inner.syncs_first(&self.log.config()) { bounds.synced } else { bounds.end };
        let mut raised = false;
        if let Role::Leader(leadership) = &mut inner.role {
            self.propose_if(leadership.release_if_safe(bounds));
            let committed = leadership.committed(own);
            #[cfg(test)]
            let committed =
                committed.map(|it| if sim::has(sim::Bug::AcknowledgeBeforeReplication) { own } else { it });
            if let Some(committed) = committed.filter(|committed| *committed > bounds.high_watermark) {
                (raised, bounds.high_watermark) = (self.log.raise_high_watermark(committed), committed);
                debug_assert!(committed <= bounds.end, "{} commits beyond its log end offset", self.name);
                inner.waiters.wake_consumers();
            }
            if !leadership.has_enough_in_sync() {
                inner.waiters.fail_commits(bounds.high_watermark, ErrorCode::NotEnoughReplicasAfterAppend);
            }
        }
        if raised || has_other_news {
            inner.waiters.release(bounds);
        }
        Some(bounds)
    }

    /// Resolves once an append can be acknowledged. `Ok(None)` if it can be already.
    pub fn committed(self: &Arc<Self>, commit: Commit) -> Result<Option<PendingCommit>, ErrorCode> {
        let mut inner = self.inner.lock();
        let has_enough = inner.leadership_in(commit.epoch)?.has_enough_in_sync();
        let bounds = self.log.bounds().map_err(|error| log_error_code(&error))?;
        if !has_enough && bounds.high_watermark < commit.end {
            return Err(ErrorCode::NotEnoughReplicasAfterAppend);
        }
        self.wait(&mut inner, bounds, commit.end, if commit.needs_sync { commit.end } else { Offset::NONE })
    }

    /// Starts a sync if one is needed, and resolves once everything below `offset` is durable on this replica.
    pub(super) async fn synced(self: &Arc<Self>, offset: Offset) -> Result<(), ErrorCode> {
        let waiting = {
            let mut inner = self.inner.lock();
            let bounds = self.log.bounds().map_err(|error| log_error_code(&error))?;
            self.wait(&mut inner, bounds, Offset::NONE, offset.min(bounds.end))?
        };
        if let Some(waiting) = waiting { waiting.await } else { Ok(()) }
    }

    fn wait(
        self: &Arc<Self>,
        inner: &mut Inner,
        bounds: Bounds,
        committed: Offset,
        synced: Offset,
    ) -> Result<Option<PendingCommit>, ErrorCode> {
        if committed <= bounds.high_watermark && synced <= bounds.synced {
            return Ok(None);
        }
        inner.failure.map_or(Ok(()), Err)?;
        let pending = inner.waiters.add(committed, synced);
        self.want_synced(inner, synced);
        Ok(Some(pending))
    }

    /// Waits until what is in the log now is visible, if that takes only a sync. A client that wrote with
    /// `acks=1` then reads its own write, as it would from a Kafka broker with one replica.
    pub async fn settle(self: &Arc<Self>) -> Result<(), ErrorCode> {
        let wanted = {
            let mut inner = self.inner.lock();
            if !inner.leadership()?.is_alone() {
                return Ok(());
            }
            inner.wanted
        };
        self.synced(wanted).await?;
        // Another thread's sync may not have raised the high watermark yet.
        self.advance(&mut self.inner.lock(), false);
        Ok(())
    }

    fn want_synced(self: &Arc<Self>, inner: &mut Inner, offset: Offset) {
        inner.wanted = inner.wanted.max(offset);
        if !inner.is_syncing && self.log.bounds().is_ok_and(|bounds| offset > bounds.synced) {
            inner.is_syncing = true;
            spawn(self.clone().sync_while_wanted());
        } else if !inner.is_syncing && offset != Offset::NONE {
            // A checkpoint has synced it, and tells no one.
            self.advance(inner, true);
        }
    }

    async fn sync_while_wanted(self: Arc<Self>) {
        loop {
            let _permit = self.shared.sync_permits.acquire().await;
            let partition = self.clone();
            if !blocking(move || partition.sync_once()).await {
                return;
            }
        }
    }

    /// Returns whether more is wanted.
    fn sync_once(&self) -> bool {
        let (started, synced) = (Instant::now(), self.log.sync());
        self.shared.sync_seconds.record(started.elapsed());
        let mut inner = self.inner.lock();
        if let Err(error) = synced {
            Self::fail(&mut inner, log_error_code(&error));
        }
        let bounds = self.advance(&mut inner, true);
        // A truncation may have taken back what was wanted.
        inner.wanted = bounds.map_or(inner.wanted, |bounds| inner.wanted.min(bounds.end));
        inner.is_syncing = bounds.is_some_and(|bounds| inner.wanted > bounds.synced);
        inner.is_syncing
    }

    /// Fails every request that waits, now and later, because the log is out of service.
    pub(super) fn abandon(&self) {
        let mut inner = self.inner.lock();
        inner.role = Role::Idle;
        Self::fail(&mut inner, ErrorCode::NotLeaderOrFollower);
    }

    fn fail(inner: &mut Inner, code: ErrorCode) {
        inner.failure = Some(code);
        inner.waiters.fail_all(code);
    }
}
