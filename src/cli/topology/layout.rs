//! A picture of the cluster, from which the topology commands plan: its brokers, where each partition is and
//! where it is moving, and the nodes that are drained or being removed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use futures_util::{StreamExt, stream};

use crate::cli::output::CliResult;
use crate::cli::topic::broker_ids;
use crate::client::{
    ClientResult, ClusterClient, NamedSettings, OngoingMove, PartitionKey, check_error_code, topic_name,
};
use crate::config::{DRAINED_NODES, REASSIGNMENT_RATE, REMOVING_NODES, split_list};
use crate::protocol::ErrorCode;
use crate::types::ClusterLevel;

/// How many brokers are sent a request at the same time.
pub const BROKERS_AT_ONCE: usize = 16;

#[derive(Debug, Default)]
pub struct Layout {
    /// Whether the controller drains and removes nodes, and ends a throttle, as ottla's does from level 2 on.
    pub is_managed: bool,
    /// Whether the cluster names its fenced brokers. If not, only those that have replicas are known.
    pub lists_fenced: bool,
    /// The registered brokers.
    pub brokers: BTreeMap<i32, Broker>,
    /// In the order of their keys.
    pub partitions: Vec<Partition>,
    /// The moves in progress in the whole cluster, also in topics that were not read.
    pub move_count: usize,
    pub drained: BTreeSet<i32>,
    pub removing: BTreeSet<i32>,
    /// The value of `reassignment.throttled.rate`.
    pub throttle: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Broker {
    pub rack: Option<String>,
    pub is_up: bool,
}

#[derive(Debug, Default)]
pub struct Partition {
    pub key: PartitionKey,
    pub leader: Option<i32>,
    /// The replicas, without those that a move is adding.
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    /// The replicas whose broker is down or whose log has failed.
    pub offline: Vec<i32>,
    /// The replicas that a move in progress ends with.
    pub moving_to: Option<Vec<i32>>,
    /// Each measured replica's broker, and its size in bytes.
    pub sizes: Vec<(i32, u64)>,
}

/// What [`Layout::measure`] could not account for.
#[derive(Debug, Default)]
pub struct Unmeasured {
    /// The brokers that are not fenced, but did not give their sizes.
    pub brokers: BTreeSet<i32>,
    /// The topics that a broker has a log of, but that the layout lacks.
    pub topics: BTreeSet<String>,
}

impl Layout {
    /// Reads the cluster, with the partitions of `topics` or of all topics. A topic that does not exist is
    /// left out.
    pub async fn read(cluster: &ClusterClient, topics: Option<&[&str]>) -> ClientResult<Self> {
        // Metadata lists a moving partition's old and new replicas together, and does not say that it moves.
        // So the moves are listed both before and after it. A move that ends or begins meanwhile would
        // otherwise look like a higher replication factor.
        let mut moves = cluster.ongoing_moves().await?;
        let is_managed = cluster.cluster_level().await? >= ClusterLevel::STAMPS;
        let registered = cluster.brokers_with_fenced().await?;
        let mut layout = Self { is_managed, lists_fenced: registered.is_some(), ..Self::default() };
        if is_managed {
            let keys = [DRAINED_NODES, REMOVING_NODES, REASSIGNMENT_RATE];
            let settings = cluster.settings_of_broker(None, &keys).await?;
            layout.drained = node_list(&settings, DRAINED_NODES);
            layout.removing = node_list(&settings, REMOVING_NODES);
            layout.throttle = settings.get(REASSIGNMENT_RATE).and_then(|rate| rate.text.parse().ok());
        }
        let metadata = cluster.retry(async || cluster.metadata(topics, false).await).await?;
        let mut latest_moves = cluster.ongoing_moves().await?;
        layout.move_count = latest_moves.len();
        moves.append(&mut latest_moves);

        for broker in registered.iter().flatten() {
            let rack = broker.rack.as_deref().map(String::from);
            layout.brokers.insert(broker.broker_id.0, Broker { rack, is_up: false });
        }
        for broker in &metadata.brokers {
            let rack = broker.rack.as_deref().map(String::from);
            layout.brokers.insert(broker.node_id.0, Broker { rack, is_up: true });
        }
        for topic in &metadata.topics {
            let name = topic_name(topic);
            if topic.error_code != ErrorCode::UnknownTopicOrPartition.code() {
                check_error_code(topic.error_code, None, format_args!("topic {name:?}"))?;
            }
            for state in &topic.partitions {
                let key = (name.to_owned(), state.partition_index);
                let (replicas, moving_to) = match moves.remove(&key) {
                    Some(OngoingMove { source, target }) => (source, Some(target)),
                    None => (broker_ids(&state.replica_nodes), None),
                };
                layout.partitions.push(Partition {
                    key,
                    leader: Some(state.leader_id.0).filter(|id| *id >= 0),
                    replicas,
                    isr: broker_ids(&state.isr_nodes),
                    offline: broker_ids(&state.offline_replicas),
                    moving_to,
                    sizes: Vec::new(),
                });
            }
        }
        layout.partitions.sort_by(|a, b| a.key.cmp(&b.key));
        layout.add_unlisted_brokers();
        Ok(layout)
    }

    /// Reads the cluster with the partitions that `--topic` options name, or with all if there are none.
    /// Fails if one of them does not exist.
    pub async fn read_selection(
        cluster: &ClusterClient,
        selection: &[(String, Vec<i32>)],
    ) -> CliResult<Self> {
        if selection.is_empty() {
            return Ok(Self::read(cluster, None).await?);
        }
        for (topic, indexes) in selection {
            let count = cluster.topic_metadata(topic).await?.partitions.len() as i32;
            if let Some(index) = indexes.iter().find(|index| !(0..count).contains(*index)) {
                return Err(
                    format!("topic {topic:?} has no partition {index}; see `ottla topic describe`").into()
                );
            }
        }
        let topics: BTreeSet<&str> = selection.iter().map(|(topic, _)| topic.as_str()).collect();
        let mut layout = Self::read(cluster, Some(&Vec::from_iter(topics))).await?;
        layout.partitions.retain(|Partition { key, .. }| {
            selection
                .iter()
                .any(|(topic, indexes)| *topic == key.0 && (indexes.is_empty() || indexes.contains(&key.1)))
        });
        Ok(layout)
    }

    /// Adds the brokers that the cluster did not list although they are, or may be, registered. They count as
    /// down, so that a plan leaves their replicas where they are. A broker that lacks the client's listener
    /// is never listed, but shows in an ISR.
    fn add_unlisted_brokers(&mut self) {
        for partition in &self.partitions {
            let registered = if self.lists_fenced { &partition.isr } else { &partition.replicas };
            for id in registered {
                self.brokers.entry(*id).or_default();
            }
        }
    }

    /// Asks each running broker once for the sizes of its replicas: of all, or only of the moving partitions.
    pub async fn measure(&mut self, cluster: &ClusterClient, only_moving: bool) -> ClientResult<Unmeasured> {
        let mut moving = BTreeMap::<i32, Vec<&PartitionKey>>::new();
        for partition in self.moving().filter(|_| only_moving) {
            for id in partition.leader.into_iter().chain(partition.added_by(partition.target())) {
                moving.entry(id).or_default().push(&partition.key);
            }
        }
        let requests =
            self.running_brokers().filter(|id| !only_moving || moving.contains_key(id)).map(|id| {
                let keys = moving.get(&id).map(Vec::as_slice);
                async move { (id, cluster.replica_sizes(id, keys).await) }
            });
        let responses: Vec<_> = stream::iter(requests).buffer_unordered(BROKERS_AT_ONCE).collect().await;

        let mut unmeasured = Unmeasured::default();
        for (id, response) in responses {
            let sizes = match response {
                Err(error) if error.is_retriable => {
                    unmeasured.brokers.insert(id);
                    continue;
                }
                response => response?,
            };
            for (key, bytes) in sizes {
                if let Ok(position) = self.partitions.binary_search_by(|it| it.key.cmp(&key)) {
                    self.partitions[position].sizes.push((id, bytes));
                } else {
                    unmeasured.topics.insert(key.0);
                }
            }
        }
        Ok(unmeasured)
    }

    pub fn partition(&self, key: &PartitionKey) -> Option<&Partition> {
        let position = self.partitions.binary_search_by(|it| it.key.cmp(key)).ok()?;
        Some(&self.partitions[position])
    }

    pub fn moving(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter().filter(|it| it.moving_to.is_some())
    }

    pub fn running_brokers(&self) -> impl Iterator<Item = i32> {
        self.brokers.iter().filter(|(_, broker)| broker.is_up).map(|(id, _)| *id)
    }

    pub fn is_up(&self, id: i32) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.is_up)
    }

    /// Whether the controller keeps leaderships off the node.
    pub fn is_drained(&self, id: i32) -> bool {
        self.drained.contains(&id) || self.removing.contains(&id)
    }

    /// Whether the broker may be given new replicas and leaderships.
    pub fn is_active(&self, id: i32) -> bool {
        self.is_up(id) && !self.is_drained(id)
    }

    /// Whether a preferred election would give the partition a new leader that may keep it.
    pub fn can_elect_preferred(&self, partition: &Partition) -> bool {
        partition.preferred_leader().is_some_and(|id| {
            partition.leader != Some(id) && partition.isr.contains(&id) && !self.is_drained(id)
        })
    }
}

impl Partition {
    pub fn topic(&self) -> &str {
        &self.key.0
    }

    /// The replicas that the partition has once any move in progress has ended.
    pub fn target(&self) -> &[i32] {
        self.moving_to.as_deref().unwrap_or(&self.replicas)
    }

    pub fn preferred_leader(&self) -> Option<i32> {
        self.target().first().copied()
    }

    /// Whether the broker has a replica, or is getting one.
    pub fn is_on(&self, id: i32) -> bool {
        self.replicas.contains(&id) || self.target().contains(&id)
    }

    /// The brokers that must copy the partition in a move to `target`.
    pub fn added_by(&self, target: &[i32]) -> Vec<i32> {
        target.iter().copied().filter(|id| !self.replicas.contains(id)).collect()
    }

    pub fn bytes_on(&self, id: i32) -> Option<u64> {
        self.sizes.iter().find(|(broker, _)| *broker == id).map(|(_, bytes)| *bytes)
    }

    /// The size of the leader's log, if there is a leader and it was measured.
    pub fn leader_bytes(&self) -> Option<u64> {
        self.bytes_on(self.leader?)
    }

    /// The size of the leader's log, or else of the largest that was measured.
    pub fn bytes(&self) -> u64 {
        let largest = self.sizes.iter().map(|(_, bytes)| *bytes).max();
        self.leader_bytes().or(largest).unwrap_or(0)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.key.0, self.key.1)
    }
}

fn node_list(settings: &NamedSettings, name: &str) -> BTreeSet<i32> {
    let list = settings.get(name).map_or("", |value| value.text.as_str());
    split_list(list).filter_map(|id| id.parse().ok()).collect()
}
