//! The runtime that the group coordinator and the transaction coordinator share, like Kafka's
//! `CoordinatorRuntime`. It loads each shard from its log, runs operations on it, appends their records, and
//! sends their responses once the records commit.
//!
//! Each partition of an internal topic has one [`Shard`], a synchronous state machine that one task owns. An
//! operation changes the shard and lists its records and responses in a [`CoordinatorStep`]. Those responses,
//! and the responses of every later operation, are held until the records commit, so no client hears of state
//! that a crash could undo. If an append fails, the shard is discarded and loaded again from the log.
//!
//! A shard belongs to one leader epoch of its partition. It loads when this broker becomes the leader, and it
//! serves requests only while the ISR is large enough for records to commit.

mod driver;
mod step;
mod timers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use self::driver::{ShardDriver, ShardMessage};
pub use self::step::{CoordinatorStep, Responder};
pub use self::timers::ShardTimers;
use crate::config::InternalTopic;
use crate::platform::{off_workers_if, spawn, take_long_step};
use crate::protocol::ErrorCode;
use crate::protocol::wire::Malformed;
use crate::records::{EndTxnMarker, RecordBatch};
use crate::replication::{MetadataCache, Partition};
use crate::storage::AppendOrigin;
use crate::types::{LeaderEpoch, ProducerId};

/// How many messages may wait for one shard. When the mailbox is full, each further connection waits for room
/// with its one request.
const MAILBOX_CAPACITY: usize = 256;

/// The state of one partition of an internal topic, like Kafka's `CoordinatorShard`. A shard does no I/O and
/// reads no clock: the [`CoordinatorStep`] gives it the time and takes its records.
pub trait Shard: Send + Sized + 'static {
    /// The internal topic whose partitions hold this kind of shard.
    const TOPIC: InternalTopic;

    /// Applies one record that is in the log. A `value` of `None` is a tombstone. If `transaction` names a
    /// producer, the record takes effect only when that producer's commit marker is replayed.
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        transaction: Option<ProducerId>,
    ) -> Result<(), Malformed>;
    /// Applies the marker that commits or aborts a producer's transaction in this partition.
    fn replay_marker(&mut self, _marker: EndTxnMarker) {}
    /// Runs once, after the whole log has been replayed and before the first operation.
    fn on_loaded(&mut self, step: &mut CoordinatorStep<'_>);
    /// Runs when the cluster's metadata may have changed.
    fn on_metadata_update(&mut self, _step: &mut CoordinatorStep<'_>) {}
    /// When the driver must next call [`Shard::on_deadline`]. The driver asks again after every step.
    fn next_deadline(&self) -> Option<Instant>;
    /// Acts on every timer that is due.
    fn on_deadline(&mut self, step: &mut CoordinatorStep<'_>);
}

/// Replays every record of a batch from a coordinator's log, or its marker if it is a control batch.
pub fn replay_batch(shard: &mut impl Shard, batch: &RecordBatch) -> Result<(), Malformed> {
    if batch.header.is_control() {
        batch.marker().into_iter().for_each(|marker| shard.replay_marker(marker));
        return Ok(());
    }
    let transaction = batch.header.is_transactional().then_some(batch.header.producer.id);
    for_each_record(batch, |key, value| shard.replay(key, value, transaction))
}

/// Calls `visit` with the key and the value of each record in a batch from a coordinator's log.
pub fn for_each_record(
    batch: &RecordBatch,
    mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    const UNREADABLE: Malformed = Malformed("a batch cannot be read");
    batch.decompress_stored().map_err(|_| UNREADABLE)?.records().try_for_each(|record| {
        let record = record.map_err(|_| UNREADABLE)?;
        visit(record.key.ok_or(Malformed("a record has no key"))?, record.value)
    })
}

/// The partition that holds the state of a group id or a transactional id. It is chosen by Java's
/// `String.hashCode`, as in Kafka, because tools and imported logs depend on that choice.
pub fn partition_for(id: &str, partitions: usize) -> i32 {
    let hash = id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions as i32
}

/// Makes an empty shard for a leader epoch.
type ShardFactory<S> = dyn Fn(LeaderEpoch) -> S + Send + Sync;

/// All the shards of one internal topic that this broker leads.
pub struct Coordinator<S> {
    metadata_cache: Arc<MetadataCache>,
    /// `offsets.commit.timeout.ms`: how long a response waits for its records to commit.
    commit_timeout: Duration,
    new_shard: Arc<ShardFactory<S>>,
    /// The shards whose drivers have been started, by partition index.
    running: Mutex<BTreeMap<i32, ShardHandle<S>>>,
}

/// Sends operations to one shard, for one leader epoch of its partition.
pub struct ShardHandle<S> {
    pub partition: Arc<Partition>,
    epoch: LeaderEpoch,
    mailbox: mpsc::Sender<ShardMessage<S>>,
}

impl<S> Clone for ShardHandle<S> {
    fn clone(&self) -> Self {
        Self { partition: self.partition.clone(), epoch: self.epoch, mailbox: self.mailbox.clone() }
    }
}

impl<S: Shard> Coordinator<S> {
    /// Starts a task that loads each non-empty partition as soon as this broker leads it. Requests for a
    /// shard wait until it has loaded. The shard of an empty partition starts with its first request.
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
        let loading = coordinator.clone();
        let mut changes = coordinator.metadata_cache.changes();
        spawn(async move {
            while changes.changed().await.is_ok() {
                loading.running.lock().retain(|_, handle| handle.is_current());
                drop(loading.active_shards());
            }
        });
        coordinator
    }

    /// The shard that holds a group id or a transactional id. It fails as [`Self::shard`] does.
    pub fn shard_for(&self, id: &str) -> Result<ShardHandle<S>, ErrorCode> {
        let partitions =
            self.metadata_cache.view().image.topics.get(S::TOPIC.name).map(|topic| topic.partitions.len());
        self.shard(partition_for(id, partitions.ok_or(ErrorCode::NotCoordinator)?))
    }

    /// The shard of one partition, which is started if it is not running. Fails with
    /// COORDINATOR_NOT_AVAILABLE if the ISR is too small to commit, and with NOT_COORDINATOR if this broker
    /// does not lead the partition or its log is offline.
    pub fn shard(&self, index: i32) -> Result<ShardHandle<S>, ErrorCode> {
        let mut running = self.running.lock();
        let view = self.metadata_cache.view();
        let partition =
            view.leader_partition(S::TOPIC.name, index).ok().filter(|partition| partition.is_online());
        let partition = partition.ok_or(ErrorCode::NotCoordinator)?;
        let epoch = partition.leader_epoch_if_min_isr().map_err(|code| match code {
            ErrorCode::NotEnoughReplicas => ErrorCode::CoordinatorNotAvailable,
            _ => ErrorCode::NotCoordinator,
        })?;
        let is_for_this_epoch =
            |handle: &&ShardHandle<S>| Arc::ptr_eq(&handle.partition, partition) && handle.epoch == epoch;
        if let Some(handle) = running.get(&index).filter(is_for_this_epoch) {
            return Ok(handle.clone());
        }
        let (mailbox, messages) = mpsc::channel(MAILBOX_CAPACITY);
        spawn(ShardDriver::run(
            self.metadata_cache.clone(),
            self.commit_timeout,
            partition.clone(),
            epoch,
            self.new_shard.clone(),
            messages,
        ));
        let handle = ShardHandle { partition: partition.clone(), epoch, mailbox };
        running.insert(index, handle.clone());
        Ok(handle)
    }

    /// Each shard of this broker that has records or is running, and an error for each that is unavailable. A
    /// shard that has records is started if it is not running.
    pub fn active_shards(&self) -> Vec<Result<ShardHandle<S>, ErrorCode>> {
        let view = self.metadata_cache.view();
        let indexes =
            0..view.image.topics.get(S::TOPIC.name).map_or(0, |topic| topic.partitions.len() as i32);
        let used = |index: &i32| match view.leader_partition(S::TOPIC.name, *index) {
            Ok(partition) => partition.size_bytes() > 0 || self.running.lock().contains_key(index),
            Err(code) => code != ErrorCode::NotLeaderOrFollower,
        };
        indexes.filter(used).map(|index| self.shard(index)).collect()
    }
}

impl<S: Shard> ShardHandle<S> {
    /// Whether this broker still leads the partition in the shard's epoch.
    pub fn is_current(&self) -> bool {
        self.partition.leader_epoch() == Ok(self.epoch)
    }

    /// Runs an operation on the shard, and returns its result once every record that the shard has written so
    /// far has committed. After an error, the operation's records may or may not commit.
    pub async fn run<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut S, &mut CoordinatorStep<'_>) -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        self.run_with_responder(|shard, step, responder| {
            let response = operation(shard, step);
            step.respond(responder, response);
        })
        .await
    }

    /// Runs an operation that may keep its responder and respond in a later step, as JoinGroup does. If the
    /// responder is dropped, the result is NOT_COORDINATOR.
    pub async fn run_with_responder<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut S, &mut CoordinatorStep<'_>, Responder<T>) + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let (responder, response) = oneshot::channel();
        // If the request is too large to handle on an async worker, its operation must also run off the
        // workers in the shard's task.
        let is_long = take_long_step();
        let operate = move |shard: &mut S, step: &mut CoordinatorStep<'_>| {
            off_workers_if(is_long, || operation(shard, step, responder))
        };
        self.send(ShardMessage::Operate(Box::new(operate)), response).await
    }

    /// Appends the batch that `decide` builds for a producer, such as a transactional offset commit or a
    /// marker, and returns once the batch has committed. The log may refuse the batch because of the
    /// producer's epoch or transaction, so the shard replays the batch only after the append has succeeded.
    pub async fn append(
        &self,
        origin: AppendOrigin,
        decide: impl FnOnce(&S) -> Result<RecordBatch, ErrorCode> + Send + 'static,
    ) -> Result<(), ErrorCode> {
        let (responder, response) = oneshot::channel();
        let is_long = take_long_step();
        let decide = move |shard: &S| off_workers_if(is_long, || decide(shard));
        self.send(ShardMessage::Append(Box::new(decide), origin, responder), response).await?
    }

    async fn send<T>(
        &self,
        message: ShardMessage<S>,
        response: oneshot::Receiver<T>,
    ) -> Result<T, ErrorCode> {
        self.mailbox.send(message).await.map_err(|_| ErrorCode::CoordinatorNotAvailable)?;
        response.await.map_err(|_| ErrorCode::NotCoordinator)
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
