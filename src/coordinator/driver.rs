//! The task that owns one shard: it loads the shard, runs its operations one at a time, and appends their
//! records.
//!
//! The driver releases responses and other effects in the order of their operations, and each only after
//! every record that was written before it has committed. That includes the records that were loaded.
//! Whenever the shard may differ from the log, the driver discards the shard and loads it again.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::step::DeferredEffect;
use super::{CoordinatorStep, Responder, Shard, ShardFactory, replay_batch};
use crate::platform::{Now, blocking};
use crate::protocol::ErrorCode;
use crate::records::RecordBatch;
use crate::replication::{CommitCondition, MetadataCache, Partition, append_api_error};
use crate::storage::{AppendError, AppendOrigin, LogError, LogResult, TxnVerification};
use crate::types::{LeaderEpoch, Offset};

/// How long the driver waits before it loads a shard again after an error.
const RELOAD_BACKOFF: Duration = Duration::from_secs(1);

type ShardOperation<S> = Box<dyn FnOnce(&mut S, &mut CoordinatorStep<'_>) + Send>;
type DecideBatch<S> = Box<dyn FnOnce(&S) -> Result<RecordBatch, ErrorCode> + Send>;

/// A request from a [`super::ShardHandle`] to its driver.
pub(super) enum ShardMessage<S> {
    /// An operation that changes the shard first and has its records appended afterwards.
    Operate(ShardOperation<S>),
    /// A producer's batch, which is appended first and replayed only if the log accepts it.
    Append(DecideBatch<S>, AppendOrigin, Responder<Result<(), ErrorCode>>),
}

/// Why a shard's state can no longer be used.
enum StopReason {
    /// An append or a read failed, so the shard may not match the log. The log is still in service, and the
    /// shard is loaded again.
    Reload(AppendError),
    /// The ISR is too small for the shard's records to commit. The shard is loaded again once the ISR has
    /// grown.
    NotEnoughReplicas,
    /// The log cannot be read or replayed. The shard stays unavailable for this leader epoch.
    Damaged(LogError),
    /// The log is gone or has another leader, or the broker is stopping.
    Unload,
}

impl From<LogError> for StopReason {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Closed | LogError::Offline | LogError::Fenced => Self::Unload,
            LogError::Damaged { .. } => Self::Damaged(error),
            _ => Self::Reload(error.into()),
        }
    }
}

impl From<ErrorCode> for StopReason {
    fn from(code: ErrorCode) -> Self {
        if code == ErrorCode::NotEnoughReplicasAfterAppend { Self::NotEnoughReplicas } else { Self::Unload }
    }
}

/// One loaded shard, and the effects that wait for its records to commit.
pub(super) struct ShardDriver<'a, S> {
    shard: S,
    metadata_cache: &'a MetadataCache,
    commit_timeout: Duration,
    partition: &'a Arc<Partition>,
    leader_epoch: LeaderEpoch,
    /// The effects that wait for a commit, oldest first, each list with the append that must commit before it
    /// runs.
    deferred: VecDeque<(CommitCondition, Vec<DeferredEffect>)>,
    /// The latest append, until it is known to have committed. New effects wait for it.
    last_uncommitted: Option<CommitCondition>,
}

impl<S: Shard> ShardDriver<'_, S> {
    /// Loads and serves the shard, again after each error, until the leader epoch ends, the log goes offline
    /// or is found damaged, or the broker stops.
    pub async fn run(
        metadata_cache: Arc<MetadataCache>,
        commit_timeout: Duration,
        partition: Arc<Partition>,
        leader_epoch: LeaderEpoch,
        new_shard: Arc<ShardFactory<S>>,
        mut messages: mpsc::Receiver<ShardMessage<S>>,
    ) {
        let mut changes = metadata_cache.changes();
        loop {
            let shard = new_shard(leader_epoch);
            let source = partition.clone();
            let stop = match blocking(move || load(shard, &source)).await {
                Err(error) => error.into(),
                Ok((shard, required_offset)) => {
                    // An earlier leader, or a failed step, may have left records that have not committed.
                    let last_uncommitted = Some(CommitCondition {
                        leader_epoch,
                        required_offset,
                        needs_sync: S::TOPIC.always_syncs,
                    });
                    let mut driver = ShardDriver {
                        shard,
                        metadata_cache: &metadata_cache,
                        commit_timeout,
                        partition: &partition,
                        leader_epoch,
                        deferred: VecDeque::new(),
                        last_uncommitted,
                    };
                    let Err(stop) = driver.serve(&mut messages, &mut changes).await;
                    stop
                }
            };
            match stop {
                StopReason::Unload => return,
                StopReason::Damaged(error) => {
                    return tracing::error!("{} stays unavailable: {error}", partition.name);
                }
                StopReason::Reload(error) => {
                    tracing::error!("{} is loaded again after an error: {error}", partition.name);
                    tokio::time::sleep(RELOAD_BACKOFF).await;
                }
                StopReason::NotEnoughReplicas => {}
            }
            while partition.leader_epoch_if_min_isr() != Ok(leader_epoch) {
                // While the ISR is too small, drop each message that arrives. Its client gets NOT_COORDINATOR
                // and looks for the coordinator again.
                let is_running = tokio::select! {
                    biased;
                    changed = changes.changed(), if partition.leader_epoch() == Ok(leader_epoch) => {
                        changed.is_ok()
                    }
                    message = messages.recv() => message.is_some(),
                };
                if !is_running || partition.leader_epoch() != Ok(leader_epoch) {
                    return;
                }
            }
        }
    }

    /// Handles commits, metadata changes, timers and messages, in that order of priority, until the shard
    /// must stop.
    async fn serve(
        &mut self,
        messages: &mut mpsc::Receiver<ShardMessage<S>>,
        changes: &mut watch::Receiver<()>,
    ) -> Result<Infallible, StopReason> {
        self.step(S::on_loaded).await?;
        let mut commit = None;
        let timeout = self.commit_timeout;
        let mut overdue_at = Instant::now();
        loop {
            while commit.is_none()
                && let Some((oldest, _)) = self.deferred.front()
            {
                match self.partition.delay_until_committed(*oldest)? {
                    Some(waiting) => {
                        commit = Some(Box::pin(waiting));
                        overdue_at = Instant::now() + timeout;
                    }
                    None => self.release_oldest(),
                }
            }
            let deadline = self.shard.next_deadline();
            tokio::select! {
                biased;
                committed = async { commit.as_mut().expect("the guard checks it").await },
                    if commit.is_some() =>
                {
                    committed?;
                    commit = None;
                    self.release_oldest();
                }
                () = async { tokio::time::sleep_until(overdue_at).await }, if commit.is_some() => {
                    overdue_at = Instant::now() + timeout;
                    self.drop_responses();
                }
                changed = changes.changed() => {
                    changed.map_err(|_| StopReason::Unload)?;
                    if self.partition.leader_epoch() != Ok(self.leader_epoch) {
                        return Err(StopReason::Unload);
                    }
                    self.step(S::on_metadata_update).await?;
                }
                () = async { tokio::time::sleep_until(deadline.expect("the guard checks it").into()).await },
                    if deadline.is_some() =>
                {
                    self.step(S::on_deadline).await?;
                }
                message = messages.recv() => match message.ok_or(StopReason::Unload)? {
                    ShardMessage::Operate(operation) => self.step(operation).await?,
                    ShardMessage::Append(decide, origin, responder) => {
                        self.append_and_replay(decide, origin, responder).await?
                    }
                },
            }
        }
    }

    /// Runs one operation, appends its records, and holds its effects until they commit.
    async fn step(
        &mut self,
        operation: impl FnOnce(&mut S, &mut CoordinatorStep<'_>),
    ) -> Result<(), StopReason> {
        let view = self.metadata_cache.view();
        let mut step = CoordinatorStep::new(Now::read(), &view.image);
        operation(&mut self.shard, &mut step);
        let (batches, effects) = step.finish();
        for batch in &batches {
            match self.append(batch, AppendOrigin::Coordinator(TxnVerification::NotRequired)).await {
                Ok(()) => {}
                Err(AppendError::Log(error)) => return Err(error.into()),
                Err(error) => return Err(StopReason::Reload(error)),
            }
        }
        self.defer(effects);
        Ok(())
    }

    async fn append_and_replay(
        &mut self,
        decide: DecideBatch<S>,
        origin: AppendOrigin,
        responder: Responder<Result<(), ErrorCode>>,
    ) -> Result<(), StopReason> {
        let outcome = match decide(&self.shard) {
            Err(code) => Err(code),
            Ok(batch) => match self.append(&batch, origin).await {
                Ok(()) => {
                    replay_batch(&mut self.shard, &batch).expect("a shard can read its own records");
                    Ok(())
                }
                Err(AppendError::Log(error)) => return Err(error.into()),
                Err(error) => Err(append_api_error(&error).code),
            },
        };
        self.defer(vec![DeferredEffect::response(responder, outcome)]);
        Ok(())
    }

    async fn append(&mut self, batch: &RecordBatch, origin: AppendOrigin) -> Result<(), AppendError> {
        let (_, commit) =
            self.partition.append_as_leader(self.leader_epoch, batch, origin, Now::wall_ms()).await?;
        debug_assert!(
            self.last_uncommitted.is_none_or(|pending| pending.required_offset <= commit.required_offset),
            "an append ends after every earlier append of the same leader epoch"
        );
        let needs_sync = S::TOPIC.always_syncs
            || commit.needs_sync
            || self.last_uncommitted.is_some_and(|pending| pending.needs_sync);
        self.last_uncommitted = Some(CommitCondition { needs_sync, ..commit });
        Ok(())
    }

    /// Queues effects behind the latest append, or runs them at once if everything has committed.
    fn defer(&mut self, effects: Vec<DeferredEffect>) {
        debug_assert!(
            self.deferred.back().is_none_or(|(last, _)| self
                .last_uncommitted
                .is_some_and(|pending| last.required_offset <= pending.required_offset)),
            "a response never overtakes one that is still held"
        );
        match (self.last_uncommitted, self.deferred.back_mut()) {
            (None, _) => effects.into_iter().for_each(|effect| (effect.run)()),
            (Some(commit), Some((last, held))) if *last == commit => held.extend(effects),
            (Some(commit), _) => self.deferred.push_back((commit, effects)),
        }
    }

    /// Drops every held response after a commit has timed out, so that the clients retry. The records may
    /// still commit, so the other effects go on waiting.
    fn drop_responses(&mut self) {
        self.deferred.iter_mut().for_each(|(_, effects)| effects.retain(|effect| !effect.is_response));
        let awaited = self.deferred.front().map(|(commit, _)| *commit);
        self.deferred.retain(|(commit, effects)| {
            !effects.is_empty() || [awaited, self.last_uncommitted].contains(&Some(*commit))
        });
    }

    /// Runs the oldest held effects. The caller must know that their records have committed.
    fn release_oldest(&mut self) {
        let (commit, effects) = self.deferred.pop_front().expect("a commit is awaited only for held effects");
        debug_assert!(
            !self.is_known_uncommitted(commit),
            "a response is released only after its records commit"
        );
        self.last_uncommitted.take_if(|pending| *pending == commit);
        effects.into_iter().for_each(|effect| (effect.run)());
    }

    /// Whether this broker still leads the partition, and the high watermark has not reached `commit`.
    fn is_known_uncommitted(&self, commit: CommitCondition) -> bool {
        // Read the high watermark first: it can fall only after this broker has lost the leadership.
        let is_behind =
            self.partition.offsets().is_ok_and(|offsets| offsets.high_watermark < commit.required_offset);
        is_behind && self.partition.leader_epoch() == Ok(self.leader_epoch)
    }
}

/// Replays the whole log into `shard`, and returns the shard and the log end offset. This blocks on the disk.
fn load<S: Shard>(mut shard: S, partition: &Partition) -> LogResult<(S, Offset)> {
    let end = partition.offsets()?.log_end_offset;
    partition.scan(Offset(0), |batch| {
        replay_batch(&mut shard, batch).map(|()| true).map_err(|why| LogError::Damaged {
            path: partition.name.to_string().into(),
            why: format!("{why}, at offset {}", batch.header.base_offset),
        })
    })?;
    Ok((shard, end))
}
