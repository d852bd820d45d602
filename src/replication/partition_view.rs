//! An immutable snapshot of the cluster's metadata, together with the replicas that it assigns to this
//! broker.
//!
//! A request looks its partitions up in one snapshot, without a lock, so the metadata and the open logs that
//! it sees always agree.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use imbl::HashMap;

use super::Partition;
use super::replica_changes::ReplicaChanges;
use crate::config::{ThrottleSide, TopicConfig};
use crate::metadata::{MetadataImage, PartitionState, TopicImage};
use crate::protocol::ErrorCode;
use crate::types::{LeaderEpoch, NodeId, TopicId, TopicName};

/// One metadata image and this broker's replicas under it. The replicas have taken their roles before the
/// view is published, so a partition that the view shows as led by this broker can be written at once.
#[derive(Debug, Default)]
pub struct PartitionView {
    pub image: Arc<MetadataImage>,
    /// This broker's id.
    pub node: NodeId,
    /// This broker's epoch. It is `None` unless the image holds the registration of this very process, and
    /// without that no replica here leads or follows.
    pub broker_epoch: Option<i64>,
    /// The replicas that this view and the ones before it have changed.
    pub(super) replica_changes: ReplicaChanges,
    /// The leader's and the follower's replication throttle in bytes a second, indexed by [`ThrottleSide`].
    pub(super) throttle_rates: [Option<u64>; 2],
    /// `reassignment.throttled.rate`.
    pub(super) reassignment_rate: Option<u64>,
    /// The effective `transaction.partition.verification.enable`.
    pub verifies_transactions: bool,
    /// Every topic in the image, whether it has a replica here or not.
    pub(super) topics: HashMap<TopicName, Arc<HostedTopic>>,
}

/// One topic, with this broker's replicas of it.
#[derive(Debug, Clone)]
pub(super) struct HostedTopic {
    pub topic: Arc<TopicImage>,
    pub config: Arc<TopicConfig>,
    /// `min.insync.replicas`, if it is set for the topic or the broker.
    pub min_isr: Option<usize>,
    /// One entry for each of the topic's partitions, by index. Views share the entries until one changes.
    pub partitions: Arc<[HostedPartition]>,
    pub traffic: Arc<TopicTraffic>,
}

/// Counts what clients have produced to a topic on this broker, and consumed from it. Replication is not
/// counted.
#[derive(Debug, Default)]
pub struct TopicTraffic {
    pub received_bytes: AtomicU64,
    pub received_records: AtomicU64,
    pub sent_bytes: AtomicU64,
}

/// What this broker has of one partition.
#[derive(Debug, Clone)]
pub(super) enum HostedPartition {
    /// This broker has no replica of the partition. While metadata is applied, it also marks a log that is
    /// yet to be opened.
    NotHosted,
    /// The log could not be opened because of a disk error, and is tried again later. `had_records` says
    /// whether its directory had any then.
    OpenFailed { had_records: bool },
    /// The start has not found the log. It may be in a directory that is absent or, if `is_lost`, was in one that has
    /// been given up.
    Missing { is_lost: bool },
    /// A disk error took the log offline, and the disk works again. The log is opened in a leader epoch after
    /// the one given.
    Reopening(LeaderEpoch),
    /// The log is damaged, and waits to be replaced. The replica has taken part in no leader epoch after the
    /// one given.
    Damaged(LeaderEpoch),
    /// The log has been opened. A disk error may have taken it offline since, which [`Partition::is_online`]
    /// shows.
    Open(Arc<Partition>),
}

/// One replica on this broker.
#[derive(Debug, Clone, Copy)]
pub struct LocalReplica<'a> {
    pub topic: &'a TopicImage,
    pub index: i32,
    pub state: &'a PartitionState,
    /// `None` if the log could not be opened, or has been closed because it is damaged.
    pub partition: Option<&'a Arc<Partition>>,
    /// If the replica is damaged and waits to be replaced, the last leader epoch in which it took part.
    pub damaged_in_epoch: Option<LeaderEpoch>,
    /// If the log is about to be opened again after a disk error, the last leader epoch in which it took part.
    pub reopening_after_epoch: Option<LeaderEpoch>,
    /// Whether the log was in a directory that has been given up.
    pub is_lost: bool,
}

impl HostedTopic {
    /// This broker's replicas of the topic.
    pub fn replicas(&self) -> impl Iterator<Item = LocalReplica<'_>> {
        let Self { topic, partitions, .. } = self;
        debug_assert_eq!(
            partitions.len(),
            topic.partitions.len(),
            "{} lacks a partition's entry",
            topic.name
        );
        (0..partitions.len()).filter_map(|index| self.replica(index))
    }

    /// This broker's replica of the partition `index`, if it has one.
    pub fn replica(&self, index: usize) -> Option<LocalReplica<'_>> {
        let hosted = self.partitions.get(index)?;
        let mut replica = LocalReplica {
            topic: &self.topic,
            index: index as i32,
            state: &self.topic.partitions[index],
            partition: None,
            damaged_in_epoch: None,
            reopening_after_epoch: None,
            is_lost: false,
        };
        match hosted {
            HostedPartition::NotHosted => return None,
            HostedPartition::OpenFailed { .. } => {}
            HostedPartition::Missing { is_lost } => replica.is_lost = *is_lost,
            HostedPartition::Reopening(epoch) => replica.reopening_after_epoch = Some(*epoch),
            HostedPartition::Damaged(epoch) => replica.damaged_in_epoch = Some(*epoch),
            HostedPartition::Open(partition) => replica.partition = Some(partition),
        }
        Some(replica)
    }
}

impl LocalReplica<'_> {
    /// Whether the log is not open, or has gone out of service since it was opened.
    pub fn is_offline(&self) -> bool {
        self.partition.is_none_or(|partition| !partition.is_online())
    }

    /// Whether damage has been found in the log.
    pub fn is_damaged(&self) -> bool {
        self.damaged_in_epoch.is_some() || self.partition.is_some_and(|partition| partition.is_damaged())
    }
}

impl PartitionView {
    /// The partition, if this broker leads it and its log is open. Otherwise the error code for the client.
    pub fn leader_partition(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        match self.hosted_partition(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)? {
            (state, _) if state.leader != self.node || self.broker_epoch.is_none() => {
                Err(ErrorCode::NotLeaderOrFollower)
            }
            (_, HostedPartition::Open(partition)) => Ok(partition),
            _ => Err(ErrorCode::KafkaStorageError),
        }
    }

    /// Like [`Self::leader_partition`], for a topic that is named by its id.
    pub fn leader_partition_by_id(
        &self,
        topic_id: TopicId,
        index: i32,
    ) -> Result<&Arc<Partition>, ErrorCode> {
        self.leader_partition(&self.image.topic_by_id(topic_id).ok_or(ErrorCode::UnknownTopicId)?.name, index)
    }

    /// The partition, if this broker has an open log for it, whether as the leader or not.
    pub fn local_partition(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        match self.hosted_partition(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)?.1 {
            HostedPartition::NotHosted => Err(ErrorCode::NotLeaderOrFollower),
            HostedPartition::OpenFailed { .. }
            | HostedPartition::Missing { .. }
            | HostedPartition::Reopening(_)
            | HostedPartition::Damaged(_) => Err(ErrorCode::KafkaStorageError),
            HostedPartition::Open(partition) => Ok(partition),
        }
    }

    pub(super) fn hosted_partition(
        &self,
        topic: &str,
        index: i32,
    ) -> Option<(&PartitionState, &HostedPartition)> {
        // A client can send a very long topic name, and it is hashed once for each partition, so shorten it
        // first.
        let hosted = self.topics.get(TopicName::truncate_if_too_long(topic))?;
        let index = usize::try_from(index).ok()?;
        Some((hosted.topic.partitions.get(index)?, &hosted.partitions[index]))
    }

    /// The leader to name to clients. `None` if the partition has no leader, or if the leader is this broker
    /// and cannot serve it.
    pub fn leader(&self, topic: &str, index: i32) -> Option<NodeId> {
        let leader = self.hosted_partition(topic, index)?.0.leader;
        let is_online = || self.leader_partition(topic, index).is_ok_and(|partition| partition.is_online());
        Some(leader).filter(|leader| *leader != NodeId::NONE && (*leader != self.node || is_online()))
    }

    /// The partition's leader and leader epoch, if `code` says that the client has come to the wrong broker
    /// or has an old leader epoch. The response carries them, so that the client need not ask for metadata
    /// first (KIP-951).
    pub fn leader_hint(&self, topic: &str, index: i32, code: ErrorCode) -> Option<(NodeId, LeaderEpoch)> {
        let state = self.image.partition(topic, index)?;
        let is_misdirected = matches!(code, ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch);
        (is_misdirected && state.leader != NodeId::NONE).then_some((state.leader, state.leader_epoch))
    }

    /// Every replica on this broker, ordered by topic name and then by partition index.
    pub fn replicas(&self) -> impl Iterator<Item = LocalReplica<'_>> {
        self.image.topics.keys().flat_map(|name| self.topics[name].replicas())
    }

    /// The replicas on this broker whose logs are open.
    pub fn open_partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.replicas().filter_map(|replica| replica.partition)
    }

    /// Like [`Self::open_partitions`], for the topics that are compacted. It looks at no other partition.
    pub(super) fn compacted_partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        // A broker's default can make a tiered topic compacted, but what has been uploaded must not change.
        self.partitions_where(|hosted| hosted.config.cleanup_policy.compact && !hosted.config.is_tiered)
    }

    /// Like [`Self::compacted_partitions`], for the topics that are tiered, or have been.
    pub fn tiered_partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.partitions_where(|hosted| {
            hosted.config.is_tiered || self.image.tiered_logs_of(hosted.topic.id).next().is_some()
        })
    }

    fn partitions_where(
        &self,
        is_wanted: impl Fn(&HostedTopic) -> bool,
    ) -> impl Iterator<Item = &Arc<Partition>> {
        let mut wanted: Vec<_> = self.topics.values().filter(|hosted| is_wanted(hosted)).collect();
        wanted.sort_unstable_by(|one, other| one.topic.name.cmp(&other.topic.name));
        wanted.into_iter().flat_map(|hosted| hosted.replicas()).filter_map(|replica| replica.partition)
    }

    /// How many replicas this broker has, and how many of them are offline.
    pub fn replica_counts(&self) -> (usize, usize) {
        (self.replicas().count(), self.replicas().filter(LocalReplica::is_offline).count())
    }

    pub fn traffic(&self, topic: &TopicName) -> Option<&TopicTraffic> {
        self.topics.get(topic).map(|hosted| &*hosted.traffic)
    }

    /// The effective `min.insync.replicas` of the replica's partition. The replica must come from this view.
    pub fn min_isr(&self, replica: &LocalReplica<'_>) -> usize {
        replica.state.min_isr(self.topics[&replica.topic.name].min_isr)
    }

    /// Whether this process is registered as a broker, and is not fenced.
    pub fn is_unfenced(&self) -> bool {
        self.broker_epoch.is_some() && self.image.unfenced_broker(self.node).is_some()
    }

    /// Whether this broker is in the ISR of every partition that is assigned to it. Partitions without a
    /// leader, offline replicas, and replicas that a reassignment is still adding do not count.
    pub fn is_in_every_isr(&self) -> bool {
        self.replicas_catching_up().next().is_none()
    }

    /// The replicas that keep [`Self::is_in_every_isr`] from being true.
    pub fn replicas_catching_up(&self) -> impl Iterator<Item = LocalReplica<'_>> {
        self.replicas().filter(|replica| {
            let state = replica.state;
            let belongs_in_isr = state.leader != NodeId::NONE
                && state.replicas.contains(&self.node)
                && !state.adding_replicas.contains(&self.node);
            belongs_in_isr && !state.isr.contains(&self.node) && !replica.is_offline()
        })
    }

    /// The rate, in bytes a second, to which this broker must throttle the replication of `partition` to
    /// `follower`. It is the lower of this side's rate, if the topic lists this broker's replica as throttled,
    /// and the reassignments' rate, if `follower` is being added. A follower in the ISR is never throttled.
    pub fn throttle_rate(&self, side: ThrottleSide, partition: &Partition, follower: NodeId) -> Option<u64> {
        let listed_rate = self.throttle_rates[side as usize];
        listed_rate.or(self.reassignment_rate)?;
        let hosted = self.topics.get(&partition.name.topic)?;
        let index = partition.name.partition;
        let state = hosted.topic.partitions.get(index as usize).filter(|it| !it.isr.contains(&follower))?;
        let listed_rate = listed_rate.filter(|_| hosted.config.is_throttled(side, index, self.node));
        let reassignment_rate = self.reassignment_rate.filter(|_| state.adding_replicas.contains(&follower));
        listed_rate.into_iter().chain(reassignment_rate).min()
    }
}
