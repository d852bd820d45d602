//! The task that owns one shard and performs its effects.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::step::Effect;
use super::{NewShard, Responder, Shard, Step, replay_batch};
use crate::platform::{Now, blocking};
use crate::protocol::ErrorCode;
use crate::records::Batch;
use crate::replication::{Commit, MetadataCache, Partition, append_refusal};
use crate::storage::{AppendError, LogError, LogResult, Origin, Verified};
use crate::types::{LeaderEpoch, Offset};

const RELOAD_AFTER: Duration = Duration::from_secs(1);

type Operation<S> = Box<dyn FnOnce(&mut S, &mut Step<'_>) + Send>;
type DecideBatch<S> = Box<dyn FnOnce(&S) -> Result<Batch, ErrorCode> + Send>;

pub(super) enum Message<S> {
    Operate(Operation<S>),
    Append(DecideBatch<S>, Origin, Responder<Result<(), ErrorCode>>),
}

/// Why a shard's state can no longer be used.
enum Stop {
    /// It may be ahead of the log, which is still in service.
    Reload(AppendError),
    /// Too few replicas are in sync for what it has written to commit.
    Stalled,
    Damaged(LogError),
    /// The log is gone or has another leader, or the broker is stopping.
    Retire,
}

impl From<LogError> for Stop {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Closed | LogError::Failed | LogError::OtherWriter => Self::Retire,
            LogError::Damaged { .. } => Self::Damaged(error),
            _ => Self::Reload(error.into()),
        }
    }
}

impl From<ErrorCode> for Stop {
    fn from(code: ErrorCode) -> Self {
        if code == ErrorCode::NotEnoughReplicasAfterAppend { Self::Stalled } else { Self::Retire }
    }
}

pub(super) struct Driver<'a, S> {
    shard: S,
    metadata_cache: &'a MetadataCache,
    commit_timeout: Duration,
    partition: &'a Arc<Partition>,
    epoch: LeaderEpoch,
    /// Effects, oldest first, each with what must commit before it.
    held: VecDeque<(Commit, Vec<Effect>)>,
    /// What the next effects must wait for, if it has not committed yet.
    pending: Option<Commit>,
}

impl<S: Shard> Driver<'_, S> {
    pub async fn run(
        metadata_cache: Arc<MetadataCache>,
        commit_timeout: Duration,
        partition: Arc<Partition>,
        epoch: LeaderEpoch,
        new_shard: Arc<NewShard<S>>,
        mut messages: mpsc::Receiver<Message<S>>,
    ) {
        let mut changes = metadata_cache.changes();
        loop {
            let (shard, source) = (new_shard(epoch), partition.clone());
            let stop = match blocking(move || load(shard, &source)).await {
                Err(error) => error.into(),
                Ok((shard, end)) => {
                    // An earlier leader, or a failed step, may have left records that have not committed.
                    let pending = Some(Commit { epoch, end, needs_sync: S::ALWAYS_SYNCS });
                    let (metadata_cache, partition, held) = (&*metadata_cache, &partition, VecDeque::new());
                    let mut driver =
                        Driver { shard, metadata_cache, commit_timeout, partition, epoch, held, pending };
                    let Err(stop) = driver.serve(&mut messages, &mut changes).await;
                    stop
                }
            };
            match stop {
                Stop::Retire => return,
                Stop::Damaged(error) => {
                    return tracing::error!("{} stays unavailable: {error}", partition.name);
                }
                Stop::Reload(error) => {
                    tracing::error!("{} is loaded again after an error: {error}", partition.name);
                    tokio::time::sleep(RELOAD_AFTER).await;
                }
                Stop::Stalled => {}
            }
            while partition.committing_epoch() != Ok(epoch) {
                // Dropping a message sends its client to find the coordinator again.
                let goes_on = tokio::select! {
                    biased;
                    changed = changes.changed(), if partition.leader_epoch() == Ok(epoch) => changed.is_ok(),
                    message = messages.recv() => message.is_some(),
                };
                if !goes_on || partition.leader_epoch() != Ok(epoch) {
                    return;
                }
            }
        }
    }

    async fn serve(
        &mut self,
        messages: &mut mpsc::Receiver<Message<S>>,
        changes: &mut watch::Receiver<()>,
    ) -> Result<Infallible, Stop> {
        self.step(S::on_loaded).await?;
        let (mut commit, timeout) = (None, self.commit_timeout);
        let mut overdue_at = Instant::now();
        loop {
            while commit.is_none()
                && let Some((oldest, _)) = self.held.front()
            {
                match self.partition.committed(*oldest)? {
                    Some(waiting) => {
                        (commit, overdue_at) = (Some(Box::pin(waiting)), Instant::now() + timeout)
                    }
                    None => self.release_oldest(),
                }
            }
            let deadline = self.shard.next_deadline();
            tokio::select! {
                biased;
                committed = async { commit.as_mut().expect("it is checked below").await }, if commit.is_some() => {
                    committed?;
                    commit = None;
                    self.release_oldest();
                }
                () = async { tokio::time::sleep_until(overdue_at).await }, if commit.is_some() => {
                    overdue_at = Instant::now() + timeout;
                    self.drop_replies();
                }
                changed = changes.changed() => {
                    changed.map_err(|_| Stop::Retire)?;
                    self.partition.leader_epoch().ok().filter(|epoch| *epoch == self.epoch).ok_or(Stop::Retire)?;
                    self.step(S::on_metadata).await?;
                }
                () = async { tokio::time::sleep_until(deadline.expect("it is checked below").into()).await }, if deadline.is_some() => {
                    self.step(S::on_deadline).await?;
                }
                message = messages.recv() => match message.ok_or(Stop::Retire)? {
                    Message::Operate(operation) => self.step(operation).await?,
                    Message::Append(decide, origin, responder) => self.append_and_replay(decide, origin, responder).await?,
                },
            }
        }
    }

    async fn step(&mut self, operation: impl FnOnce(&mut S, &mut Step<'_>)) -> Result<(), Stop> {
        let view = self.metadata_cache.view();
        let mut step = Step::new(Now::read(), &view.image);
        operation(&mut self.shard, &mut step);
        let (batches, effects) = step.finish();
        for batch in &batches {
            match self.append(batch, Origin::Coordinator(Verified::NotRequired)).await {
                Ok(()) => {}
                Err(AppendError::Log(error)) => return Err(error.into()),
                Err(error) => return Err(Stop::Reload(error)),
            }
        }
        self.hold(effects);
        Ok(())
    }

    async fn append_and_replay(
        &mut self,
        decide: DecideBatch<S>,
        origin: Origin,
        responder: Responder<Result<(), ErrorCode>>,
    ) -> Result<(), Stop> {
        let outcome = match decide(&self.shard) {
            Err(code) => Err(code),
            Ok(batch) => match self.append(&batch, origin).await {
                Ok(()) => {
                    replay_batch(&mut self.shard, &batch).expect("a shard can read its own records");
                    Ok(())
                }
                Err(AppendError::Log(error)) => return Err(error.into()),
                Err(error) => Err(append_refusal(&error).code),
            },
        };
        self.hold(vec![Effect::reply(responder, outcome)]);
        Ok(())
    }

    async fn append(&mut self, batch: &Batch, origin: Origin) -> Result<(), AppendError> {
        let (_, commit) = self.partition.append(self.epoch, batch, origin, Now::wall_ms()).await?;
        let needs_sync = S::ALWAYS_SYNCS || commit.needs_sync || self.pending.is_some_and(|it| it.needs_sync);
        self.pending = Some(Commit { needs_sync, ..commit });
        Ok(())
    }

    fn hold(&mut self, effects: Vec<Effect>) {
        match (self.pending, self.held.back_mut()) {
            (None, _) => effects.into_iter().for_each(|effect| (effect.run)()),
            (Some(commit), Some((last, held))) if *last == commit => held.extend(effects),
            (Some(commit), _) => self.held.push_back((commit, effects)),
        }
    }

    /// Their clients ask again. The records may still commit, so all else goes on waiting.
    fn drop_replies(&mut self) {
        self.held.iter_mut().for_each(|(_, effects)| effects.retain(|effect| !effect.is_reply));
        let awaited = self.held.front().map(|(commit, _)| *commit);
        self.held.retain(|(commit, effects)| {
            !effects.is_empty() || [awaited, self.pending].contains(&Some(*commit))
        });
    }

    fn release_oldest(&mut self) {
        let (commit, effects) = self.held.pop_front().expect("a commit is awaited only for held effects");
        self.pending.take_if(|pending| *pending == commit);
        effects.into_iter().for_each(|effect| (effect.run)());
    }
}

/// Also returns the offset after the last record.
fn load<S: Shard>(mut shard: S, partition: &Partition) -> LogResult<(S, Offset)> {
    let end = partition.offsets()?.end;
    partition.scan(Offset(0), |batch| {
        replay_batch(&mut shard, batch).map(|()| true).map_err(|why| LogError::Damaged {
            path: partition.name.to_string().into(),
            why: format!("{why}, at offset {}", batch.header.base_offset),
        })
    })?;
    Ok((shard, end))
}
