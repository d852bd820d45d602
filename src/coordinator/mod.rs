//! The driver that the group and the transaction coordinator share: load, decide, append, and reply
//! on commit.
//!
//! Each partition of an internal topic has one [`Shard`], a synchronous state machine owned by one
//! task. An operation changes the shard and lists its effects in a [`Step`]. Its replies, like those of
//! every later operation, are held until its records commit, so no one hears of state that a crash
//! could undo. If an append fails, the shard is thrown away and loaded again from the log.
//!
//! A shard belongs to one leader epoch of its partition. It loads when this broker becomes the leader, and serves
//! only while enough replicas are in sync to commit.

mod driver;
mod step;
mod timers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::driver::{Driver, Message};
pub use self::step::{Responder, Step};
pub use self::timers::Timers;
use crate::platform::{off_workers_if, spawn, take_long_step};
use crate::protocol::ErrorCode;
use crate::protocol::wire::Malformed;
use crate::records::{Batch, Marker};
use crate::replication::{MetadataCache, Partition};
use crate::storage::Origin;
use crate::types::{LeaderEpoch, ProducerId};

/// Connections wait for room, each with one request.
const MAILBOX_LEN: usize = 256;

pub trait Shard: Send + Sized + 'static {
    const TOPIC: &str;
    /// Whether replies wait for the leader's sync, whatever the durability mode.
    const ALWAYS_SYNCS: bool;

    /// Takes in a record from the log. One from a transaction counts only after that producer's marker.
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        transaction: Option<ProducerId>,
    ) -> Result<(), Malformed>;
    fn replay_marker(&mut self, _marker: Marker) {}
    fn on_loaded(&mut self, step: &mut Step<'_>);
    fn on_metadata(&mut self, _step: &mut Step<'_>) {}
    fn next_deadline(&self) -> Option<Instant>;
    fn on_deadline(&mut self, step: &mut Step<'_>);
}

/// Replays a whole batch of a coordinator's log.
pub fn replay_batch(shard: &mut impl Shard, batch: &Batch) -> Result<(), Malformed> {
    const UNREADABLE: Malformed = Malformed("a batch cannot be read");
    if batch.header.is_control() {
        batch.marker().into_iter().for_each(|marker| shard.replay_marker(marker));
        return Ok(());
    }
    let transaction = batch.header.is_transactional().then_some(batch.header.producer.id);
    batch.open_stored().map_err(|_| UNREADABLE)?.records().try_for_each(|record| {
        let record = record.map_err(|_| UNREADABLE)?;
        shard.replay(record.key.ok_or(Malformed("a record has no key"))?, record.value, transaction)
    })
}

/// The partition that holds an id's state: Java's hash of the string, as every Kafka tool expects.
pub fn partition_for(id: &str, partitions: usize) -> i32 {
    let hash = id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions as i32
}

type NewShard<S> = dyn Fn(LeaderEpoch) -> S + Send + Sync;

pub struct Coordinator<S> {
    metadata_cache: Arc<MetadataCache>,
    /// `offsets.commit.timeout.ms`: how long a response waits for its records to commit.
    commit_timeout: Duration,
    new_shard: Arc<NewShard<S>>,
    running: Mutex<BTreeMap<i32, Handle<S>>>,
}

/// The way to one shard.
pub struct Handle<S> {
    pub partition: Arc<Partition>,
    epoch: LeaderEpoch,
    mailbox: mpsc::Sender<Message<S>>,
}

impl<S> Clone for Handle<S> {
    fn clone(&self) -> Self {
        Self { partition: self.partition.clone(), epoch: self.epoch, mailbox: self.mailbox.clone() }
    }
}

impl<S: Shard> Coordinator<S> {
    /// Loads each shard that holds anything, now and whenever this broker comes to lead one. Requests wait
    /// for that. Others start when needed.
    pub fn start(
        metadata_cache: Arc<MetadataCache>,
        commit_timeout: Duration,
        new_shard: impl Fn(LeaderEpoch) -> S + Send + Sync + 'static,
    ) -> Arc<Self> {
        let coordinator = Arc::new(Self {
            metadata_cache,
            commit_timeout,
            new_shard: Arc::new(new_shard),
            running: Mutex::default(),
        });
        let (loading, mut changes) = (coordinator.clone(), coordinator.metadata_cache.changes());
        spawn(async move {
            while changes.changed().await.is_ok() {
                loading.running.lock().retain(|_, handle| handle.is_current());
                drop(loading.used_shards());
            }
        });
        coordinator
    }

    pub fn shard_for(&self, id: &str) -> Result<Handle<S>, ErrorCode> {
        let partitions =
            self.metadata_cache.view().image.topics.get(S::TOPIC).map(|topic| topic.partitions.len());
        self.shard(partition_for(id, partitions.ok_or(ErrorCode::NotCoordinator)?))
    }

    pub fn shard(&self, index: i32) -> Result<Handle<S>, ErrorCode> {
        let mut running = self.running.lock();
        let view = self.metadata_cache.view();
        let partition = view.partition(S::TOPIC, index).ok().filter(|partition| partition.is_online());
        let partition = partition.ok_or(ErrorCode::NotCoordinator)?;
        let epoch = partition.committing_epoch().map_err(|code| match code {
            ErrorCode::NotEnoughReplicas => ErrorCode::CoordinatorNotAvailable,
            _ => ErrorCode::NotCoordinator,
        })?;
        let is_it = |handle: &&Handle<S>| Arc::ptr_eq(&handle.partition, partition) && handle.epoch == epoch;
        if let Some(handle) = running.get(&index).filter(is_it) {
            return Ok(handle.clone());
        }
        let (mailbox, messages) = mpsc::channel(MAILBOX_LEN);
        spawn(Driver::run(
            self.metadata_cache.clone(),
            self.commit_timeout,
            partition.clone(),
            epoch,
            self.new_shard.clone(),
            messages,
        ));
        let handle = Handle { partition: partition.clone(), epoch, mailbox };
        running.insert(index, handle.clone());
        Ok(handle)
    }

    /// Each of this broker's shards that may hold something.
    pub fn used_shards(&self) -> Vec<Result<Handle<S>, ErrorCode>> {
        let view = self.metadata_cache.view();
        let indexes = 0..view.image.topics.get(S::TOPIC).map_or(0, |topic| topic.partitions.len() as i32);
        let used = |index: &i32| match view.partition(S::TOPIC, *index) {
            Ok(partition) => partition.size_bytes() > 0 || self.running.lock().contains_key(index),
            Err(code) => code != ErrorCode::NotLeaderOrFollower,
        };
        indexes.filter(used).map(|index| self.shard(index)).collect()
    }
}

impl<S: Shard> Handle<S> {
    /// Whether this broker still leads the partition in the shard's epoch.
    pub fn is_current(&self) -> bool {
        self.partition.leader_epoch() == Ok(self.epoch)
    }

    pub async fn run<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut S, &mut Step<'_>) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        self.ask(|shard, step, responder| {
            let answer = operation(shard, step);
            step.reply(responder, answer);
        })
        .await
    }

    /// Runs an operation that may keep its responder, and answer in a later step.
    pub async fn ask<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut S, &mut Step<'_>, Responder<T>) + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let (responder, answer) = oneshot::channel();
        // A request that is too large for the async workers is too large for them in the shard's task as well.
        let is_long = take_long_step();
        let operate = move |shard: &mut S, step: &mut Step<'_>| {
            off_workers_if(is_long, || operation(shard, step, responder))
        };
        self.send(Message::Operate(Box::new(operate)), answer).await
    }

    /// Appends a producer's batch, which the log may refuse, and only then replays it.
    pub async fn append(
        &self,
        origin: Origin,
        decide: impl FnOnce(&S) -> Result<Batch, ErrorCode> + Send + 'static,
    ) -> Result<(), ErrorCode> {
        let (responder, answer) = oneshot::channel();
        let is_long = take_long_step();
        let decide = move |shard: &S| off_workers_if(is_long, || decide(shard));
        self.send(Message::Append(Box::new(decide), origin, responder), answer).await?
    }

    async fn send<T>(&self, message: Message<S>, answer: oneshot::Receiver<T>) -> Result<T, ErrorCode> {
        self.mailbox.send(message).await.map_err(|_| ErrorCode::CoordinatorNotAvailable)?;
        answer.await.map_err(|_| ErrorCode::NotCoordinator)
    }
}

#[cfg(test)]
mod tests {
    use super::partition_for;

    #[test]
    fn ids_map_to_the_partitions_that_java_gives_them() {
        // Java's hashes of these are 3556498, -2147483648, -1880044555 and 1772899.
        let ids = ["test", "polygenelubricants", "my-group", "😀"];
        assert_eq!(ids.map(|id| partition_for(id, 50)), [48, 0, 12, 49]);
    }
}
