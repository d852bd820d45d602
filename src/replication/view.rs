//! An image, and the partitions that it gives this broker.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use imbl::HashMap;

use super::Partition;
use crate::config::{Side, TopicConfig};
use crate::metadata::{Image, PartitionState, Topic};
use crate::protocol::ErrorCode;
use crate::types::{LeaderEpoch, NodeId, TopicId, TopicName};

/// A partition that it says this broker leads can be written at once.
#[derive(Debug, Default)]
pub struct View {
    pub image: Arc<Image>,
    pub node: NodeId,
    /// `None` unless the image has this very process's registration. Only then does it take any role.
    pub broker_epoch: Option<i64>,
    /// The change that led to this view left a replica here without a leader or without a log.
    pub brings_trouble: bool,
    /// Rises with each change that may affect which partitions are followed, from where, or how.
    pub(super) following_version: u64,
    /// In bytes a second, as a leader and as a follower.
    pub(super) throttles: [Option<u64>; 2],
    pub(super) topics: HashMap<TopicName, Arc<Hosted>>,
}

#[derive(Debug)]
pub(super) struct Hosted {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    pub min_in_sync: Option<usize>,
    pub slots: Vec<Slot>,
    pub traffic: Arc<Traffic>,
}

/// What clients have written to a topic on this broker, and read from it.
#[derive(Debug, Default)]
pub struct Traffic {
    pub received_bytes: AtomicU64,
    pub received_records: AtomicU64,
    pub sent_bytes: AtomicU64,
}

#[derive(Debug, Clone)]
pub(super) enum Slot {
    Elsewhere,
    /// The log could not be opened.
    Broken {
        lacked_space: bool,
    },
    /// Its files are damaged. It took no part in any leader epoch after this one.
    Damaged(LeaderEpoch),
    Open(Arc<Partition>),
}

/// One replica on this broker.
#[derive(Debug, Clone, Copy)]
pub struct Replica<'a> {
    pub topic: &'a Topic,
    pub index: i32,
    pub state: &'a PartitionState,
    /// `None` if the log could not be opened.
    pub partition: Option<&'a Arc<Partition>>,
    /// The last leader epoch of one that waits to be replaced.
    pub damaged_in: Option<LeaderEpoch>,
}

impl Hosted {
    pub fn replicas(&self) -> impl Iterator<Item = Replica<'_>> {
        let Self { topic, slots, .. } = self;
        (0..).zip(slots).zip(&topic.partitions).filter_map(|((index, slot), state)| {
            let (partition, damaged_in) = match slot {
                Slot::Elsewhere => return None,
                Slot::Broken { .. } => (None, None),
                Slot::Damaged(epoch) => (None, Some(*epoch)),
                Slot::Open(partition) => (Some(partition), None),
            };
            Some(Replica { topic, index, state, partition, damaged_in })
        })
    }
}

impl Replica<'_> {
    pub fn is_offline(&self) -> bool {
        self.partition.is_none_or(|partition| !partition.is_online())
    }
}

impl View {
    /// A partition that this broker leads.
    pub fn partition(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        match self.slot(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)? {
            (state, _) if state.leader != self.node || self.broker_epoch.is_none() => {
                Err(ErrorCode::NotLeaderOrFollower)
            }
            (_, Slot::Open(partition)) => Ok(partition),
            _ => Err(ErrorCode::KafkaStorageError),
        }
    }

    pub fn partition_by_id(&self, topic_id: TopicId, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        self.partition(&self.image.topic_by_id(topic_id).ok_or(ErrorCode::UnknownTopicId)?.name, index)
    }

    /// A partition that this broker holds, as its leader or not.
    pub fn replica(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        match self.slot(topic, index).ok_or(ErrorCode::UnknownTopicOrPartition)?.1 {
            Slot::Elsewhere => Err(ErrorCode::NotLeaderOrFollower),
            Slot::Broken { .. } | Slot::Damaged(_) => Err(ErrorCode::KafkaStorageError),
            Slot::Open(partition) => Ok(partition),
        }
    }

    fn slot(&self, topic: &str, index: i32) -> Option<(&PartitionState, &Slot)> {
        // A client's name may be long, and is looked up once for each partition.
        let (hosted, index) = (self.topics.get(TopicName::clip(topic))?, usize::try_from(index).ok()?);
        Some((hosted.topic.partitions.get(index)?, &hosted.slots[index]))
    }

    /// The broker to send clients to. `None` if there is no leader, or it is this one and its log is offline.
    pub fn leader(&self, topic: &str, index: i32) -> Option<NodeId> {
        let leader = self.slot(topic, index)?.0.leader;
        let is_online = || self.partition(topic, index).is_ok_and(|partition| partition.is_online());
        Some(leader).filter(|leader| *leader != NodeId::NONE && (*leader != self.node || is_online()))
    }

    /// The partition's leader and leader epoch, if `code` says that the client has come to the wrong broker or has
    /// an old leader epoch. The response carries them, so that the client need not ask for metadata first (KIP-951).
    pub fn leader_hint(&self, topic: &str, index: i32, code: ErrorCode) -> Option<(NodeId, LeaderEpoch)> {
        let state = self.image.partition(topic, index)?;
        let is_misdirected = matches!(code, ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch);
        (is_misdirected && state.leader != NodeId::NONE).then_some((state.leader, state.leader_epoch))
    }

    /// In the order of their names.
    pub fn replicas(&self) -> impl Iterator<Item = Replica<'_>> {
        self.image.topics.keys().flat_map(|name| self.topics[name].replicas())
    }

    /// Those whose logs could be opened.
    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.replicas().filter_map(|replica| replica.partition)
    }

    /// How many replicas there are, and how many of them are out of service.
    pub fn health(&self) -> (usize, usize) {
        (self.replicas().count(), self.replicas().filter(Replica::is_offline).count())
    }

    pub fn traffic(&self, topic: &TopicName) -> Option<&Traffic> {
        self.topics.get(topic).map(|hosted| &*hosted.traffic)
    }

    pub fn min_in_sync(&self, replica: &Replica<'_>) -> usize {
        replica.state.min_in_sync(self.topics[&replica.topic.name].min_in_sync)
    }

    pub fn is_active(&self) -> bool {
        self.broker_epoch.is_some() && self.image.active_broker(self.node).is_some()
    }

    /// Whether this broker is in sync wherever it can be, not counting replicas that are being added.
    pub fn is_in_sync(&self) -> bool {
        self.replicas().all(|replica| {
            let PartitionState { leader, replicas, in_sync, adding, .. } = replica.state;
            let is_expected =
                *leader != NodeId::NONE && replicas.contains(&self.node) && !adding.contains(&self.node);
            !is_expected || in_sync.contains(&self.node) || replica.is_offline()
        })
    }

    /// The rate that holds on this side for `follower`'s copy of a partition, unless it is in sync.
    pub fn throttle(&self, side: Side, partition: &Partition, follower: NodeId) -> Option<u64> {
        let rate = self.throttles[side as usize]?;
        let (hosted, index) = (self.topics.get(&partition.name.topic)?, partition.name.partition);
        let is_in_sync = hosted.topic.partitions.get(index as usize)?.in_sync.contains(&follower);
        (!is_in_sync && hosted.config.throttles(side, index, self.node)).then_some(rate)
    }
}
