//! The replica fetchers: the tasks that copy this broker's follower replicas from their leaders.
//!
//! A fetcher serves the partitions that one broker leads. It has one Fetch request in flight at a time,
//! without a fetch session, and processes the whole response before it sends the next request. The partitions
//! that must be synced to disk before each fetch get a second fetcher for the same leader, so that their
//! syncs do not delay the other partitions. Throttled partitions have fetchers of their own too, which pause
//! as a whole, and which serve first the partition that is nearest to catching up. Partitions thereby join the
//! ISR one after another, and from then on their traffic no longer counts against the throttle.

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
use super::leader_links::{LeaderLink, LeaderLinks};
use super::{DiskGate, MetadataCache, Partition, PartitionView, ReplicationThrottles};
use crate::config::{Address, Config, ThrottleSide, is_internal_topic};
use crate::network::{NodeClient, SenderIdentity};
use crate::platform::spawn;
use crate::types::{LeaderEpoch, NodeId, Offset};

/// How long a partition is left out of fetches after its first error. Each further error in a row doubles the
/// time, up to `replica.fetch.backoff.ms`.
const INITIAL_BACKOFF: Duration = Duration::from_millis(10);
/// How long a throttled fetcher pauses when the throttle has too few bytes left.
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
    /// The follower's throttle on this fetcher's partitions, in bytes a second.
    throttle_rate: Option<u64>,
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
    pub leader_links: Arc<LeaderLinks>,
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
                        link: manager.leader_links.open(id.leader),
                        id,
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
        if let Some(address) = view.image.inter_broker_route(view.node, leader)
            && let Some(broker_epoch) = view.broker_epoch
            && let Some(partition) = replica.partition
        {
            let throttle_rate = view.throttle_rate(ThrottleSide::Follower, partition, view.node);
            let id = FetcherId { leader, syncs_before_fetch: partition.syncs_before_fetch(), throttle_rate };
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
    id: FetcherId,
    link: Arc<LeaderLink>,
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
    /// How many offsets the partition was behind the leader's high watermark after its last response.
    lag: i64,
}

/// One partition of the Fetch request that is in flight.
struct InFlightPartition {
    /// The partition's position in the fetcher's queue.
    position: usize,
    request: ReplicaPartitionRequest,
}

/// The response for each partition, or the reason why the whole fetch failed.
type ReplicaFetchResult = Result<BTreeMap<TopicIdAndIndex, ReplicaPartitionResponse>, String>;

impl ReplicaFetcher {
    /// Fetches until the sender of `assignments` is dropped.
    async fn run(mut self, mut assignments: watch::Receiver<FetcherAssignment>) {
        loop {
            let assignment = assignments.borrow_and_update().clone();
            let lags: BTreeMap<_, _> = self
                .queue
                .iter()
                .map(|it| ((it.partition.topic_id, it.partition.name.partition), it.lag))
                .collect();
            let states =
                assignment.partitions.iter().map(|(key, (partition, leader_epoch))| PartitionFetchState {
                    partition: partition.clone(),
                    leader_epoch: *leader_epoch,
                    failures: 0,
                    backoff_until: Instant::now(),
                    moves_to_back: false,
                    lag: lags.get(key).copied().unwrap_or(0),
                });
            self.queue = states.collect();
            self.sort_queue();
            loop {
                // A new assignment cancels the fetch in flight. The response is processed outside the
                // `select!`, so that no append or truncation is ever abandoned halfway. A throttled fetcher's
                // assignment changes whenever a partition catches up, and the leader has already counted the
                // response against its throttle, so that fetch is given a moment to finish.
                let grace = self.id.throttle_rate.map(|_| self.manager.config.broker.replica_fetch_wait);
                let mut watcher = assignments.clone();
                let replaced = async {
                    if let (Ok(()), Some(grace)) = (watcher.changed().await, grace) {
                        tokio::time::sleep(grace).await;
                    }
                };
                let fetched = tokio::select! {
                    biased;
                    () = replaced => None,
                    fetched = self.fetch(&assignment) => Some(fetched),
                };
                if let Some((in_flight, result)) = fetched {
                    self.process_response(in_flight, result).await;
                }
                match assignments.has_changed() {
                    Ok(false) => {}
                    Ok(true) => break,
                    Err(_) => return,
                }
            }
        }
    }

    /// Sends one Fetch request, and returns its partitions and its result. If no partition can be fetched
    /// now, it only waits for a while, and returns no partitions.
    async fn fetch(&self, assignment: &FetcherAssignment) -> (Vec<InFlightPartition>, ReplicaFetchResult) {
        let max_bytes = self.await_allowance().await;
        if self.id.syncs_before_fetch {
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
            max_bytes,
            partitions: in_flight.iter().map(|partition| partition.request).collect(),
        };
        let result = match self
            .manager
            .node_client
            .exchange(&assignment.leader_address, request.encode(), max_wait + REQUEST_TIMEOUT)
            .await
            .inspect_err(|error| self.link.note_error(error))
        {
            Ok(frame) => fetch_wire::decode_response(&frame).map_err(|error| error.to_string()),
            Err(error) => Err(format!("{}: {error}", assignment.leader_address)),
        };
        (in_flight, result.inspect(|partitions| self.link.note_response(partitions)))
    }

    /// Waits until the throttle, if there is one, allows a fetch. Returns the most bytes to ask for.
    async fn await_allowance(&self) -> i32 {
        let max_bytes = self.manager.config.broker.replica_fetch_response_max_bytes;
        let Some(rate) = self.id.throttle_rate else { return max_bytes };
        loop {
            // Take only half of what is allowed, so that a second fetch follows at once. A follower joins the
            // ISR by fetching from the high watermark, and after a pause it would be behind again.
            let allowance = self.manager.throttles.follower.allowance(rate, Instant::now().into_std());
            if allowance as u64 > rate / 50 {
                return allowance.div_ceil(2).min(max_bytes as usize) as i32;
            }
            tokio::time::sleep(THROTTLED_BACKOFF).await;
        }
    }

    /// Returns the partitions for the next Fetch request, and the longest that the request may wait. That
    /// wait is shortened if a partition that is backing off is due sooner.
    fn build_fetch(&self) -> (Vec<InFlightPartition>, Duration) {
        let config = &self.manager.config.broker;
        let now = Instant::now();
        let is_disk_full = self.manager.disk_gate.is_full();
        let mut in_flight = Vec::new();
        let mut max_wait = config.replica_fetch_wait;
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
            let Ok(request) =
                partition.build_fetch_request(state.leader_epoch, config.replica_fetch_max_bytes)
            else {
                continue;
            };
            // The leader takes the fetch offset as proof that this replica holds everything below it. For a
            // fetcher that syncs, that must be true of the disk.
            if !self.id.syncs_before_fetch
                || partition.log.offsets().is_ok_and(|offsets| offsets.synced_offset >= request.fetch_offset)
            {
                in_flight.push(InFlightPartition { position, request });
            }
        }
        (in_flight, max_wait)
    }

    /// Hands each partition its part of the response, and makes those that fail back off.
    async fn process_response(&mut self, in_flight: Vec<InFlightPartition>, mut result: ReplicaFetchResult) {
        let mut work = Vec::with_capacity(in_flight.len());
        for InFlightPartition { position, request } in in_flight {
            let response = result.as_mut().map_err(|reason| reason.clone()).and_then(|responses| {
                responses
                    .remove(&(request.topic_id, request.index))
                    .ok_or_else(|| "the leader's response lacks the partition".to_owned())
            });
            let bytes = response.as_ref().map_or(0, |response| response.records.len());
            let state = &mut self.queue[position];
            state.moves_to_back = bytes > 0;
            let high_watermark = response.as_ref().map_or(Offset(0), |response| response.high_watermark);
            // Records that have arrived are appended even if the gate refuses them. The call counts them
            // against the free space, and a full disk then keeps the partition out of the next fetch.
            self.manager.disk_gate.admit(bytes);
            if self.id.throttle_rate.is_some() {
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
                (position, high_watermark, outcome)
            });
        }
        let max_backoff = self.manager.config.broker.replica_fetch_backoff.max(INITIAL_BACKOFF);
        // One warning stands for all partitions, because they usually fail for the same reason.
        let mut warning = None;
        let mut outcomes = futures_util::stream::iter(work).buffer_unordered(PARALLEL_PARTITIONS);
        while let Some((position, high_watermark, outcome)) = outcomes.next().await {
            let state = &mut self.queue[position];
            state.lag = state.partition.offsets().map_or(0, |it| (high_watermark - it.log_end_offset).max(0));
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
        self.sort_queue();
    }

    fn sort_queue(&mut self) {
        let is_throttled = self.id.throttle_rate.is_some();
        self.queue.sort_by_key(|state| (if is_throttled { state.lag } else { 0 }, state.moves_to_back));
        self.queue.iter_mut().for_each(|state| state.moves_to_back = false);
    }
}
