//! The task that owns one shard and performs its effects.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::step::Effect;
use super::{NewShard, Responder, Shard, Step, replay_batch};
use crate::platform::{Now, blocking};
use crate::protocol::ErrorCode;
use crate::records::Batch;
use crate::replication::{Partition, Replicas, append_refusal};
use crate::storage::{AppendError, LogError, LogResult, Origin, Verified};
use crate::types::Offset;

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
    Damaged(LogError),
    /// The log is gone, or the broker is stopping.
    Retire,
}

impl From<LogError> for Stop {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Closed | LogError::Failed => Self::Retire,
            LogError::Damaged { .. } => Self::Damaged(error),
            _ => Self::Reload(error.into()),
        }
    }
}

pub(super) struct Driver<'a, S> {
    shard: S,
    replicas: &'a Replicas,
    partition: &'a Arc<Partition>,
    /// Effects, oldest first, each with the offset that must be synced before it.
    held: VecDeque<(Offset, Vec<Effect>)>,
    /// The offset that the next effects must wait for, if it is not synced yet.
    unsynced: Option<Offset>,
}

impl<S: Shard> Driver<'_, S> {
    pub async fn run(
        replicas: Arc<Replicas>,
        partition: Arc<Partition>,
        new_shard: Arc<NewShard<S>>,
        mut messages: mpsc::Receiver<Message<S>>,
    ) {
        let mut changes = replicas.changes();
        loop {
            let (shard, source) = (new_shard(partition.leader_epoch()), partition.clone());
            let stop = match blocking(move || load(shard, &source)).await {
                Err(error) => error.into(),
                Ok(shard) => {
                    let (replicas, partition, held) = (&*replicas, &partition, VecDeque::new());
                    let mut driver = Driver { shard, replicas, partition, held, unsynced: None };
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
                    tracing::error!("{} is loaded again after an error: {error}", partition.name)
                }
            }
            tokio::time::sleep(RELOAD_AFTER).await;
        }
    }

    async fn serve(
        &mut self,
        messages: &mut mpsc::Receiver<Message<S>>,
        changes: &mut watch::Receiver<()>,
    ) -> Result<Infallible, Stop> {
        self.step(S::on_loaded).await?;
        let mut commit = None;
        loop {
            if commit.is_none() {
                commit = self.held.front().map(|(offset, _)| Box::pin(self.partition.synced(*offset)));
            }
            let deadline = self.shard.next_deadline();
            tokio::select! {
                biased;
                synced = async { commit.as_mut().expect("it is checked below").await }, if commit.is_some() => {
                    synced.map_err(|_| Stop::Retire)?;
                    commit = None;
                    self.release_oldest();
                }
                changed = changes.changed() => {
                    changed.map_err(|_| Stop::Retire)?;
                    self.replicas.view().image.topic_by_id(self.partition.topic_id).ok_or(Stop::Retire)?;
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
        let view = self.replicas.view();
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
        self.hold(vec![Box::new(move || _ = responder.send(outcome))]);
        Ok(())
    }

    async fn append(&mut self, batch: &Batch, origin: Origin) -> Result<(), AppendError> {
        let (appended, needs_sync) = self.partition.append(batch, origin, Now::wall_ms()).await?;
        if needs_sync || S::ALWAYS_SYNCS || batch.header.is_control() {
            self.unsynced = Some(appended.next_offset);
        }
        Ok(())
    }

    fn hold(&mut self, effects: Vec<Effect>) {
        match (self.unsynced, self.held.back_mut()) {
            (None, _) => effects.into_iter().for_each(|effect| effect()),
            (Some(offset), Some((last, held))) if *last == offset => held.extend(effects),
            (Some(offset), _) => self.held.push_back((offset, effects)),
        }
    }

    fn release_oldest(&mut self) {
        let (offset, effects) = self.held.pop_front().expect("a commit is awaited only for held effects");
        self.unsynced = self.unsynced.filter(|unsynced| *unsynced > offset);
        effects.into_iter().for_each(|effect| effect());
    }
}

fn load<S: Shard>(mut shard: S, partition: &Partition) -> LogResult<S> {
    // After a failed step, the log may end in records that have not committed yet.
    partition.log.sync()?;
    partition.log.scan(Offset(0), |batch| {
        replay_batch(&mut shard, batch).map(|()| true).map_err(|why| LogError::Damaged {
            path: partition.name.to_string().into(),
            why: format!("{why}, at offset {}", batch.header.base_offset),
        })
    })?;
    Ok(shard)
}
