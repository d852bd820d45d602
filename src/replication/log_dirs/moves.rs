//! Runs the moves of replicas between a broker's directories. [`LogCopy`] does the copying, and says what survives a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{LogDir, LogDirs};
use crate::platform::{Pacer, blocking, spawn};
use crate::replication::removed_replicas::remove_in_background;
use crate::replication::{Partition, ReplicaManager};
use crate::storage::{FutureDir, LogCopy, LogError, LogResult};
use crate::types::{Offset, TopicPartition};

/// How many replicas are copied at once. The others wait their turn.
const PARALLEL_MOVES: usize = 4;
/// The most bytes of one step. Below this, the running moves share a second's worth of the rate.
const MAX_STEP_BYTES: u64 = if cfg!(test) { 4 << 10 } else { 8 << 20 };
/// How soon a move that could copy nothing tries again, as with a rate of 0.
const PAUSE_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A broker's moves.
#[derive(Debug)]
pub(super) struct Moves {
    by_name: Mutex<BTreeMap<TopicPartition, Arc<Move>>>,
    /// Held while a request begins or cancels a move.
    changing: Mutex<()>,
    turns: Semaphore,
    pacer: Pacer,
    /// Set at the shutdown, after which a move that fails leaves its directory for the next start.
    is_stopped: AtomicBool,
}

#[derive(Debug)]
struct Move {
    partition: Arc<Partition>,
    target: Arc<LogDir>,
    /// Locked during a step. `None` once the move has ended.
    copy: Mutex<Option<LogCopy>>,
    has_begun: AtomicBool,
    copied_bytes: AtomicU64,
    end_offset: AtomicI64,
}

/// A replica's copy in the directory that it is moving to.
#[derive(Debug)]
pub struct FutureReplica {
    pub name: TopicPartition,
    pub dir: Arc<LogDir>,
    pub size_bytes: u64,
    /// About how many offsets are yet to be copied.
    pub offset_lag: i64,
}

/// Why a move has ended without success.
#[derive(Debug, thiserror::Error)]
enum MoveError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("that directory's disk has too little room, or has failed")]
    NoRoom,
}

impl Default for Moves {
    fn default() -> Self {
        Self {
            by_name: Mutex::default(),
            changing: Mutex::default(),
            turns: Semaphore::new(PARALLEL_MOVES),
            pacer: Pacer::default(),
            is_stopped: AtomicBool::new(false),
        }
    }
}

impl LogDirs {
    pub fn future_replicas(&self) -> Vec<FutureReplica> {
        let moves: Vec<_> = self.moves.by_name.lock().values().cloned().collect();
        let describe = |it: &Arc<Move>| {
            let offsets =
                it.partition.offsets().ok().filter(|_| !Arc::ptr_eq(it.partition.log_dir(), &it.target))?;
            Some(FutureReplica {
                name: it.partition.name.clone(),
                dir: it.target.clone(),
                size_bytes: it.copied_bytes.load(Relaxed),
                offset_lag: (offsets.log_end_offset - Offset(it.end_offset.load(Relaxed))).max(0),
            })
        };
        moves.iter().filter_map(describe).collect()
    }

    /// Whether the replica is being copied. Compaction waits meanwhile, or the copy might never catch up.
    pub(in crate::replication) fn is_copying(&self, name: &TopicPartition) -> bool {
        self.moves.by_name.lock().get(name).is_some_and(|it| it.has_begun.load(Relaxed))
    }

    /// Lets no move take a further step, and waits for those that are in one.
    pub(in crate::replication) fn stop_moves(&self) {
        self.moves.is_stopped.store(true, Relaxed);
        let moves: Vec<_> = self.moves.by_name.lock().values().cloned().collect();
        moves.iter().for_each(|it| drop(it.copy.lock().take()));
    }

    /// Ends the replica's move, if it has one, and removes its copy. Blocks on the disk.
    pub(in crate::replication) fn cancel_move(&self, name: &TopicPartition) -> LogResult<()> {
        let Some(cancelled) = self.moves.by_name.lock().get(name).cloned() else { return Ok(()) };
        let copy = cancelled.copy.lock().take();
        self.moves.forget(&cancelled);
        copy.map_or(Ok(()), LogCopy::discard)
    }
}

impl Moves {
    fn forget(&self, ended: &Arc<Move>) {
        let mut by_name = self.by_name.lock();
        if by_name.get(&ended.partition.name).is_some_and(|it| Arc::ptr_eq(it, ended)) {
            by_name.remove(&ended.partition.name);
        }
    }
}

impl ReplicaManager {
    /// Durably begins to move `partition` to `target`, in place of any move to elsewhere. Blocks on the disk.
    pub fn move_replica(self: &Arc<Self>, partition: &Arc<Partition>, target: &Arc<LogDir>) -> LogResult<()> {
        let dirs = self.log_dirs();
        let _changing = dirs.moves.changing.lock();
        let is_this =
            |it: &Arc<Move>| Arc::ptr_eq(&it.target, target) && Arc::ptr_eq(&it.partition, partition);
        if dirs.moves.by_name.lock().get(&partition.name).is_some_and(is_this) {
            return Ok(());
        }
        if let Err(error) = dirs.cancel_move(&partition.name) {
            tracing::warn!("cannot remove the unfinished copy of {}: {error}", partition.name);
        }
        if !Arc::ptr_eq(partition.log_dir(), target) {
            let future =
                FutureDir::create(&target.store, &target.path, partition.name.clone(), partition.topic_id);
            self.start_move(partition, target, future.inspect_err(|_| target.suspect())?);
        }
        Ok(())
    }

    pub(in crate::replication) fn start_move(
        self: &Arc<Self>,
        partition: &Arc<Partition>,
        target: &Arc<LogDir>,
        future: FutureDir,
    ) {
        let started = Arc::new(Move {
            partition: partition.clone(),
            target: target.clone(),
            copy: Mutex::new(Some(LogCopy::new(future))),
            has_begun: AtomicBool::new(false),
            copied_bytes: AtomicU64::new(0),
            end_offset: AtomicI64::new(0),
        });
        self.log_dirs().moves.by_name.lock().insert(partition.name.clone(), started.clone());
        spawn(self.clone().run_move(started));
    }

    async fn run_move(self: Arc<Self>, running: Arc<Move>) {
        let moves = &self.log_dirs().moves;
        let _turn = moves.turns.acquire().await;
        running.has_begun.store(true, Relaxed);
        loop {
            let rate = self.metadata_cache.view().image.config_layers(&self.config).move_rate();
            let max_bytes = rate.div_ceil(PARALLEL_MOVES as u64).min(MAX_STEP_BYTES);
            let began = Instant::now();
            let manager = self.clone();
            let stepping = running.clone();
            match blocking(move || stepping.step(manager.log_dirs(), max_bytes)).await {
                None => return moves.forget(&running),
                Some(0) => tokio::time::sleep(PAUSE_POLL_INTERVAL).await,
                Some(bytes) => moves.pacer.pay(bytes as usize, rate, began).await,
            }
        }
    }
}

impl Move {
    /// Copies up to `max_bytes`, and finishes the move if that was all. Returns how many bytes it has copied, or `None`
    /// once the move has ended. Blocks on the disk.
    fn step(&self, dirs: &LogDirs, max_bytes: u64) -> Option<u64> {
        let mut slot = self.copy.lock();
        let copy = slot.as_mut().filter(|_| !dirs.moves.is_stopped.load(Relaxed))?;
        let name = &self.partition.name;
        let target = self.target.path.display();
        match self.try_step(copy, max_bytes) {
            Ok(Some(bytes)) => return Some(bytes),
            Ok(None) => {
                *slot = None;
                dirs.note_moved(name, &self.target);
                tracing::info!("{name} has moved to {target}");
            }
            Err(error) => {
                self.target.suspect();
                if !matches!(error, MoveError::Log(LogError::Closed)) {
                    tracing::warn!(
                        "{name} is not moved to {target}; mend the cause, and ask for the move again: {error}"
                    );
                }
                // What cannot be removed now makes the next start try the move again.
                drop(slot.take()?.discard());
            }
        }
        None
    }

    fn try_step(&self, copy: &mut LogCopy, max_bytes: u64) -> Result<Option<u64>, MoveError> {
        let log = &self.partition.log;
        if !self.target.is_online()
            || !self.target.gate.has_room_for(log.size_bytes().saturating_sub(copy.size_bytes()))
        {
            return Err(MoveError::NoRoom);
        }
        let (bytes, has_caught_up) = copy.copy_some(log, max_bytes)?;
        self.copied_bytes.store(copy.size_bytes(), Relaxed);
        self.end_offset.store(copy.end_offset.0, Relaxed);
        let old_dir = if has_caught_up { log.finish_move(copy, MAX_STEP_BYTES)? } else { None };
        let has_moved = old_dir.is_some();
        remove_in_background(old_dir.into_iter().collect());
        Ok((!has_moved).then_some(bytes))
    }
}
