//! The replica fetchers: the tasks that copy this broker's follower replicas from their leaders.
//!
//! A fetcher serves the partitions that one broker leads. It has one Fetch request in flight at a time,
//! without a fetch session, and processes the whole response before it sends the next request. The partitions
//! that must be synced to disk before each fetch get a second fetcher for the same leader, so that their
//! syncs do not delay the other partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::fetch_wire::{
    self, ReplicaFetchRequest, ReplicaPartitionRequest, ReplicaPartitionResponse, TopicIdAndIndex,
};
use super::{DiskGate, MetadataCache, Partition, PartitionView, ReplicationThrottles};
use crate::config::{Address, Config, ThrottleSide, is_internal_topic};
use crate::network::{NodeClient, SenderIdentity};
use crate::platform::spawn;
use crate::types::{LeaderEpoch, NodeId, Offset};

/// How long a partition is left out of fetches after its first error. Each further error in a row doubles the
/// time, up to `replica.fetch.backoff.ms`.
const INITIAL_BACKOFF: Duration = Duration::from_millis(10);
/// How soon a fetcher tries again a partition that it left out because the throttle had no bytes left.
const THROTTLED_BACKOFF: Duration = Duration::from_millis(100);
/// How long a fetch may take beyond its `max_wait_ms`. A fetch from a leader that is fenced ends sooner,
/// because the fetcher's assignment changes.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How many partitions of one response are processed at once. A truncation or a log's first append takes
/// several syncs, and the disk gets through those sooner in parallel.
const PARALLEL_PARTITIONS: usize = 32;
/// How many errors in a row a partition has before a warning is logged. A few are normal while the leader and
/// the follower have different metadata.
const WARN_AFTER_FAILURES: u32 = 10;

/// Identifies one fetcher.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FetcherId {
    leader: NodeId,
    /// Whether this fetcher's partitions are synced to disk before each fetch.
    syncs_before_fetch: bool,
}

/// What one fetcher is to fetch, and from where.
#[derive(Debug, Clone)]
struct FetcherAssignment {
    /// The leader's inter-broker address.
    leader_address: Address,
    /// This broker's own broker epoch, which each fetch carries (KIP-903).
    broker_epoch: i64,
    /// Each partition, with the leader epoch in which it is followed.
    partitions: BTreeMap<TopicIdAndIndex, (Arc<Partition>, LeaderEpoch)>,
}

impl PartialEq for FetcherAssignment {
    fn eq(&self, other: &Self) -> bool {
        let leader_epochs = |assignment: &Self| {
            assignment.partitions.iter().map(|(key, (_, epoch))| (*key, *epoch)).collect::<Vec<_>>()
        };
        self.leader_address == other.leader_address
            && self.broker_epoch == other.broker_epoch
            && leader_epochs(self) == leader_epochs(other)
    }
}

/// Starts and stops a broker's replica fetchers, and holds what they share.
#[derive(Debug)]
pub struct ReplicaFetcherManager {
    pub config: Arc<Config>,
    pub metadata_cache: Arc<MetadataCache>,
    pub throttles: Arc<ReplicationThrottles>,
    pub disk_gate: DiskGate,
    pub node_client: Arc<NodeClient>,
    /// How this process identifies itself to leaders.
    pub sender: SenderIdentity,
}

impl ReplicaFetcherManager {
    /// Starts, updates and stops the fetchers as the metadata changes. Runs until it is dropped.
    pub async fn run(self) {
        let manager = Arc::new(self);
        let mut changes = manager.metadata_cache.changes();
        // A fetcher stops when its sender is dropped from this map.
        let mut fetchers = BTreeMap::<FetcherId, watch::Sender<FetcherAssignment>>::new();
        let mut seen_version = 0;
        loop {
            let view = manager.metadata_cache.view();
            let is_unchanged = view.fetcher_assignment_version == seen_version;
            seen_version = view.fetcher_assignment_version;
            let is_only_broker = fetchers.is_empty() && view.image.brokers.len() < 2;
            if is_unchanged || is_only_broker {
                drop(view);
                changes.changed().await.expect("the metadata cache has the sender");
                continue;
            }
            let new_assignments = assign_to_fetchers(&view);
            fetchers.retain(|id, _| new_assignments.contains_key(id));
            for (id, assignment) in new_assignments {
                let updates = fetchers.entry(id).or_insert_with(|| {
                    let (updates, receiver) = watch::channel(assignment.clone());
                    let fetcher = ReplicaFetcher {
                        manager: manager.clone(),
                        syncs_before_fetch: id.syncs_before_fetch,
                        queue: Vec::new(),
                    };
                    spawn(fetcher.run(receiver));
                    updates
                });
                updates.send_if_modified(|current| std::mem::replace(current, assignment) != *current);
            }
        }
    }
}

/// Shares out this broker's follower replicas among fetchers. A replica is left out if its log is not open,
/// or if its partition has no unfenced leader.
fn assign_to_fetchers(view: &PartitionView) -> BTreeMap<FetcherId, FetcherAssignment> {
    let mut by_fetcher = BTreeMap::new();
    let followers = view
        .replicas()
        .filter(|replica| replica.state.leader != view.node && replica.state.replicas.contains(&view.node));
    for replica in followers {
        let leader = replica.state.leader;
        if let Some(address) =
            view.image.unfenced_broker(leader).and_then(|broker| broker.inter_broker_address())
            && let Some(broker_epoch) = view.broker_epoch
            && let Some(partition) = replica.partition
        {
            let id = FetcherId { leader, syncs_before_fetch: partition.syncs_before_fetch() };
            let empty = || FetcherAssignment {
                leader_address: address.clone(),
                broker_epoch,
                partitions: BTreeMap::new(),
            };
            let assignment = by_fetcher.entry(id).or_insert_with(empty);
            assignment
                .partitions
                .insert((replica.topic.id, replica.index), (partition.clone(), replica.state.leader_epoch));
        }
    }
    by_fetcher
}

/// The task that fetches from one leader, like Kafka's `ReplicaFetcherThread`.
struct ReplicaFetcher {
    manager: Arc<ReplicaFetcherManager>,
    /// Whether the partitions are synced to disk before each fetch.
    syncs_before_fetch: bool,
    /// The partitions, in the order in which they are requested. The leader fills its response from the
    /// front, so a partition that got records moves to the back, and busy partitions cannot starve the rest.
    queue: Vec<PartitionFetchState>,
}

/// A fetcher's state for one partition.
struct PartitionFetchState {
    partition: Arc<Partition>,
    leader_epoch: LeaderEpoch,
    /// How many fetches in a row have failed for this partition.
    failures: u32,
    /// After an error, the partition is left out of fetches until this time.
    backoff_until: Instant,
    /// Set while a response is processed, if the partition is then to move to the back of the queue.
    moves_to_back: bool,
}

/// One partition of the Fetch request that is in flight.
struct InFlightPartition {
    /// The partition's position in the fetcher's queue.
    position: usize,
    request: ReplicaPartitionRequest,
    /// Whether the records count against `follower.replication.throttled.rate`.
    is_throttled: bool,
}

/// The response for each partition, or the reason why the whole fetch failed.
type ReplicaFetchResult = Result<BTreeMap<TopicIdAndIndex, ReplicaPartitionResponse>, String>;

impl ReplicaFetcher {
    /// Fetches until the sender of `assignments` is dropped.
    async fn run(mut self, mut assignments: watch::Receiver<FetcherAssignment>) {
        loop {
            let assignment = assignments.borrow_and_update().clone();
            let initial_state =
                |(partition, leader_epoch): &(Arc<Partition>, LeaderEpoch)| PartitionFetchState {
                    partition: partition.clone(),
                    leader_epoch: *leader_epoch,
                    failures: 0,
                    backoff_until: Instant::now(),
                    moves_to_back: false,
                };
            self.queue = assignment.partitions.values().map(initial_state).collect();
            loop {
                // A new assignment cancels the fetch in flight. The response is processed outside the
                // `select!`, so that no append or truncation is ever abandoned halfway.
                let (in_flight, result) = tokio::select! {
                    biased;
                    changed = assignments.changed() => if changed.is_ok() { break } else { return },
                    fetched = self.fetch(&assignment) => fetched,
                };
                self.process_response(in_flight, result).await;
            }
        }
    }

    /// Sends one Fetch request, and returns its partitions and its result. If no partition can be fetched
    /// now, it only waits for a while, and returns no partitions.
    async fn fetch(&self, assignment: &FetcherAssignment) -> (Vec<InFlightPartition>, ReplicaFetchResult) {
        if self.syncs_before_fetch {
            let whole_log = Offset(i64::MAX);
            // Errors can be ignored here, because a partition that is not synced is left out of the request.
            join_all(self.queue.iter().map(|state| state.partition.await_synced(whole_log))).await;
        }
        let (in_flight, max_wait) = self.build_fetch();
        if in_flight.is_empty() {
            tokio::time::sleep(max_wait).await;
            return (in_flight, Ok(BTreeMap::new()));
        }
        let request = ReplicaFetchRequest {
            sender: self.manager.sender,
            broker_epoch: assignment.broker_epoch,
            max_wait_ms: max_wait.as_millis() as i32,
            max_bytes: self.manager.config.broker.replica_fetch_response_max_bytes,
            partitions: in_flight.iter().map(|partition| partition.request).collect(),
        };
        let result = match self
            .manager
            .node_client
            .exchange(&assignment.leader_address, request.encode(), max_wait + REQUEST_TIMEOUT)
            .await
        {
            Ok(frame) => fetch_wire::decode_response(&frame).map_err(|error| error.to_string()),
            Err(error) => Err(format!("{}: {error}", assignment.leader_address)),
        };
        (in_flight, result)
    }

    /// Returns the partitions for the next Fetch request, and the longest that the request may wait. That
    /// wait is shortened if a partition that is backing off or throttled is due sooner.
    fn build_fetch(&self) -> (Vec<InFlightPartition>, Duration) {
        let config = &self.manager.config.broker;
        let view = self.manager.metadata_cache.view();
        let now = Instant::now();
        let is_disk_full = self.manager.disk_gate.is_full();
        let mut in_flight = Vec::new();
        let mut max_wait = config.replica_fetch_wait;
        // The bytes that the throttle still allows in this request. It is read for the first throttled
        // partition.
        let mut allowance = None;
        for (position, state) in self.queue.iter().enumerate() {
            let partition = &state.partition;
            if state.backoff_until > now {
                max_wait = max_wait.min(state.backoff_until - now).max(Duration::from_millis(1));
                continue;
            }
            // The internal topics may use the disk's reserve, so that offsets and transactions still commit.
            if is_disk_full && !is_internal_topic(&partition.name.topic) {
                continue;
            }
            let mut max_bytes = config.replica_fetch_max_bytes as usize;
            let rate = view.throttle_rate(ThrottleSide::Follower, partition, view.node);
            if let Some(rate) = rate {
                let bytes_left = allowance
                    .get_or_insert_with(|| self.manager.throttles.follower.allowance(rate, now.into_std()));
                if *bytes_left == 0 {
                    max_wait = max_wait.min(THROTTLED_BACKOFF);
                    continue;
                }
                max_bytes = max_bytes.min(*bytes_left);
                *bytes_left -= max_bytes;
            }
            let Ok(request) = partition.build_fetch_request(state.leader_epoch, max_bytes as i32) else {
                continue;
            };
            // The leader takes the fetch offset as proof that this replica holds everything below it. For a
            // fetcher that syncs, that must be true of the disk.
            if !self.syncs_before_fetch
                || partition.log.offsets().is_ok_and(|offsets| offsets.synced_offset >= request.fetch_offset)
            {
                in_flight.push(InFlightPartition { position, request, is_throttled: rate.is_some() });
            }
        }
        (in_flight, max_wait)
    }

    /// Hands each partition its part of the response, and makes those that fail back off.
    async fn process_response(&mut self, in_flight: Vec<InFlightPartition>, mut result: ReplicaFetchResult) {
        let mut work = Vec::with_capacity(in_flight.len());
        for InFlightPartition { position, request, is_throttled } in in_flight {
            let response = result.as_mut().map_err(|reason| reason.clone()).and_then(|responses| {
                responses
                    .remove(&(request.topic_id, request.index))
                    .ok_or_else(|| "the leader's response lacks the partition".to_owned())
            });
            let bytes = response.as_ref().map_or(0, |response| response.records.len());
            let state = &mut self.queue[position];
            // A throttled partition moves to the back even if it got no records. At the front it would take
            // the throttle's allowance every time, and keep the other throttled partitions out of the
            // request.
            state.moves_to_back = is_throttled || bytes > 0;
            // Records that have arrived are appended even if the gate refuses them. The call counts them
            // against the free space, and a full disk then keeps the partition out of the next fetch.
            self.manager.disk_gate.admit(bytes);
            if is_throttled {
                self.manager.throttles.follower.spend(bytes);
            }
            let partition = state.partition.clone();
            work.push(async move {
                let outcome = match response {
                    Ok(response) => partition
                        .process_fetch_response(request, response)
                        .await
                        .map_err(|error| error.to_string()),
                    Err(reason) => Err(reason),
                };
                (position, outcome)
            });
        }
        let max_backoff = self.manager.config.broker.replica_fetch_backoff.max(INITIAL_BACKOFF);
        // One warning stands for all partitions, because they usually fail for the same reason.
        let mut warning = None;
        let mut outcomes = futures_util::stream::iter(work).buffer_unordered(PARALLEL_PARTITIONS);
        while let Some((position, outcome)) = outcomes.next().await {
            let state = &mut self.queue[position];
            state.failures = if outcome.is_ok() { 0 } else { state.failures.saturating_add(1) };
            if let Err(reason) = outcome {
                state.backoff_until =
                    Instant::now() + max_backoff.min(INITIAL_BACKOFF * (1 << state.failures.min(16)) / 2);
                if state.failures == WARN_AFTER_FAILURES {
                    warning.get_or_insert_with(|| format!("{}: {reason}", state.partition.name));
                }
            }
        }
        if let Some(warning) = warning {
            tracing::warn!("cannot follow the leader of {warning}");
        }
        self.queue.sort_by_key(|state| state.moves_to_back);
        self.queue.iter_mut().for_each(|state| state.moves_to_back = false);
    }
}
