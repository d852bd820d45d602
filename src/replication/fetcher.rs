//! The tasks that copy partitions from their leaders: one request at a time, for all that a leader has.
//!
//! Partitions that sync before each fetch have a task of their own, so that they hold up no others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::fetch_wire::{self, Answer, Asked, Key, Request};
use super::{DiskGate, MetadataCache, Partition, ReplicationThrottles, View};
use crate::config::{Address, Config, Side, is_internal_topic};
use crate::network::{Peers, Sender};
use crate::platform::spawn;
use crate::types::{LeaderEpoch, NodeId, Offset};

const FIRST_REST: Duration = Duration::from_millis(10);
/// Beyond the wait that a fetch asks for. A leader that is fenced is given up sooner.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A truncation or a first write takes several syncs, which are quicker together.
const TAKES_AT_ONCE: usize = 32;
/// Errors are usual for a moment, while two brokers have different images.
const COMPLAIN_AFTER_FAILURES: u32 = 10;

#[derive(Debug, Clone)]
struct Assignment {
    address: Address,
    broker_epoch: i64,
    partitions: BTreeMap<Key, (Arc<Partition>, LeaderEpoch)>,
}

impl PartialEq for Assignment {
    fn eq(&self, other: &Self) -> bool {
        let epochs =
            |it: &Self| it.partitions.iter().map(|(key, (_, epoch))| (*key, *epoch)).collect::<Vec<_>>();
        (&self.address, self.broker_epoch, epochs(self))
            == (&other.address, other.broker_epoch, epochs(other))
    }
}

/// What all of a broker's replica fetchers share. Kafka's counterpart is `ReplicaFetcherManager`.
#[derive(Debug)]
pub struct ReplicaFetchers {
    pub config: Arc<Config>,
    pub metadata_cache: Arc<MetadataCache>,
    pub throttles: Arc<ReplicationThrottles>,
    pub disk_gate: DiskGate,
    pub peers: Arc<Peers>,
    /// How this process names itself to leaders.
    pub sender: Sender,
}

impl ReplicaFetchers {
    /// Starts, updates and stops the fetchers as the metadata changes. Runs until it is dropped.
    pub async fn run(self) {
        let shared = Arc::new(self);
        let mut changes = shared.metadata_cache.changes();
        let mut fetchers = BTreeMap::<_, watch::Sender<Assignment>>::new();
        let mut version = 0;
        loop {
            let view = shared.metadata_cache.view();
            let is_alone = fetchers.is_empty() && view.image.brokers.len() < 2;
            if std::mem::replace(&mut version, view.following_version) == version || is_alone {
                drop(view);
                changes.changed().await.expect("the metadata cache has the sender");
                continue;
            }
            let wanted = assignments(&view);
            fetchers.retain(|key, _| wanted.contains_key(key));
            for (key @ (_, syncs), assignment) in wanted {
                let updates = fetchers.entry(key).or_insert_with(|| {
                    let (updates, assignment) = watch::channel(assignment.clone());
                    spawn(Fetcher { shared: shared.clone(), syncs, queue: Vec::new() }.run(assignment));
                    updates
                });
                updates.send_if_modified(|old| std::mem::replace(old, assignment) != *old);
            }
        }
    }
}

/// By leader, and by whether the partitions sync.
fn assignments(view: &View) -> BTreeMap<(NodeId, bool), Assignment> {
    let mut lanes = BTreeMap::new();
    for replica in
        view.replicas().filter(|it| it.state.leader != view.node && it.state.replicas.contains(&view.node))
    {
        let address = view.image.active_broker(replica.state.leader).and_then(|leader| leader.peer_address());
        if let (Some(address), Some(broker_epoch), Some(partition)) =
            (address, view.broker_epoch, replica.partition)
        {
            let new = || Assignment { address: address.clone(), broker_epoch, partitions: BTreeMap::new() };
            let lane = lanes.entry((replica.state.leader, partition.follows_synced())).or_insert_with(new);
            lane.partitions
                .insert((replica.topic.id, replica.index), (partition.clone(), replica.state.leader_epoch));
        }
    }
    lanes
}

struct Fetcher {
    shared: Arc<ReplicaFetchers>,
    syncs: bool,
    /// Partitions that got records move to the back, so that busy ones cannot starve the rest.
    queue: Vec<Followed>,
}

struct Followed {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    failures: u32,
    resumes_at: Instant,
    got_records: bool,
}

/// A partition in a request: its place in the queue, and whether it counts against the throttle.
type Pending = (usize, Asked, bool);

impl Fetcher {
    async fn run(mut self, mut assignments: watch::Receiver<Assignment>) {
        loop {
            let assignment = assignments.borrow_and_update().clone();
            let follow = |(partition, epoch): &(Arc<Partition>, LeaderEpoch)| Followed {
                partition: partition.clone(),
                epoch: *epoch,
                failures: 0,
                resumes_at: Instant::now(),
                got_records: false,
            };
            self.queue = assignment.partitions.values().map(follow).collect();
            loop {
                // Only the fetch is given up for a new assignment, and never a write.
                let (pending, answers) = tokio::select! {
                    biased;
                    changed = assignments.changed() => if changed.is_ok() { break } else { return },
                    fetched = self.fetch(&assignment) => fetched,
                };
                self.take_all(pending, answers).await;
            }
        }
    }

    async fn fetch(&self, assignment: &Assignment) -> (Vec<Pending>, Result<BTreeMap<Key, Answer>, String>) {
        if self.syncs {
            let everything = Offset(i64::MAX);
            // A failure takes the log offline, which keeps it out of the request.
            join_all(self.queue.iter().map(|followed| followed.partition.synced(everything))).await;
        }
        let (config, (pending, wait)) = (&self.shared.config.broker, self.choose());
        if pending.is_empty() {
            tokio::time::sleep(wait).await;
            return (pending, Ok(BTreeMap::new()));
        }
        let request = Request {
            sender: self.shared.sender,
            broker_epoch: assignment.broker_epoch,
            max_wait_ms: wait.as_millis() as i32,
            max_bytes: config.replica_fetch_response_max_bytes,
            partitions: pending.iter().map(|(_, asked, _)| *asked).collect(),
        };
        let answers =
            match self.shared.peers.exchange(&assignment.address, request.encode(), wait + TIMEOUT).await {
                Ok(frame) => fetch_wire::decode(&frame).map_err(|why| why.to_string()),
                Err(error) => Err(format!("{}: {error}", assignment.address)),
            };
        (pending, answers)
    }

    /// The partitions to ask for now, and how long the others can wait.
    fn choose(&self) -> (Vec<Pending>, Duration) {
        let (config, view, now) =
            (&self.shared.config.broker, self.shared.metadata_cache.view(), Instant::now());
        let (mut pending, mut wait, mut allowance) = (Vec::new(), config.replica_fetch_wait, None);
        let is_full = self.shared.disk_gate.is_full();
        for (place, followed) in self.queue.iter().enumerate() {
            if followed.resumes_at > now {
                wait = wait.min(followed.resumes_at - now).max(Duration::from_millis(1));
                continue;
            }
            if is_full && !is_internal_topic(&followed.partition.name.topic) {
                continue;
            }
            let mut max_bytes = config.replica_fetch_max_bytes as usize;
            let rate = view.throttle(Side::Follower, &followed.partition, view.node);
            if let Some(rate) = rate {
                let left = allowance
                    .get_or_insert_with(|| self.shared.throttles.follower.allowance(rate, now.into_std()));
                if *left == 0 {
                    wait = wait.min(10 * FIRST_REST);
                    continue;
                }
                max_bytes = max_bytes.min(*left);
                *left -= max_bytes;
            }
            let asked = followed.partition.ask(followed.epoch, max_bytes as i32).ok();
            let is_shown = |asked: &Asked| {
                !self.syncs || followed.partition.log.bounds().is_ok_and(|it| it.synced >= asked.end)
            };
            pending.extend(asked.filter(is_shown).map(|asked| (place, asked, rate.is_some())));
        }
        (pending, wait)
    }

    async fn take_all(&mut self, pending: Vec<Pending>, mut answers: Result<BTreeMap<Key, Answer>, String>) {
        let mut takes = Vec::with_capacity(pending.len());
        for (place, asked, is_throttled) in pending {
            let answer = answers.as_mut().map_err(|why| why.clone()).and_then(|all| {
                all.remove(&(asked.topic_id, asked.index)).ok_or_else(|| "the leader left it out".to_owned())
            });
            let (followed, bytes) =
                (&mut self.queue[place], answer.as_ref().map_or(0, |it| it.records.len()));
            // A throttled partition that got its turn and had nothing must not keep the others out.
            followed.got_records = is_throttled || bytes > 0;
            // They have come, so they are written, and only the next fetch can be left out.
            self.shared.disk_gate.admit(bytes);
            if is_throttled {
                self.shared.throttles.follower.spend(bytes);
            }
            let partition = followed.partition.clone();
            takes.push(async move {
                (place, async { partition.take(asked, answer?).await.map_err(|it| it.to_string()) }.await)
            });
        }
        let (longest_rest, mut complaint) =
            (self.shared.config.broker.replica_fetch_backoff.max(FIRST_REST), None);
        let mut outcomes = futures_util::stream::iter(takes).buffer_unordered(TAKES_AT_ONCE);
        while let Some((place, outcome)) = outcomes.next().await {
            let followed = &mut self.queue[place];
            followed.failures = if outcome.is_ok() { 0 } else { followed.failures.saturating_add(1) };
            if let Err(why) = outcome {
                followed.resumes_at =
                    Instant::now() + longest_rest.min(FIRST_REST * (1 << followed.failures.min(16)) / 2);
                if followed.failures == COMPLAIN_AFTER_FAILURES {
                    complaint.get_or_insert_with(|| format!("{}: {why}", followed.partition.name));
                }
            }
        }
        if let Some(complaint) = complaint {
            tracing::warn!("cannot follow the leader of {complaint}");
        }
        self.queue.sort_by_key(|followed| followed.got_records);
        self.queue.iter_mut().for_each(|followed| followed.got_records = false);
    }
}
