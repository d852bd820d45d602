//! The [`MetadataImage`]: the whole cluster's metadata at one index of the metadata log.
//!
//! A published image never changes. The next image is a copy that shares everything that stayed the same, so
//! the cost of making it, and of comparing the two, follows the size of the change and not the number of
//! topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, Vector};

use super::{
    Acls, BrokerRegistration, DelegationToken, DirectoryLineage, MetadataRecord, PartitionState,
    PartitionStates, QuotaEntity, QuotaValues, ScramCredential, StoreOwnership, TieredLog,
};
use crate::config::{
    CONSUMER_OFFSETS, Config, ConfigLayers, ConfigValues, GroupConfig, ReplicationDefaults, is_internal_topic,
};
use crate::protocol::wire::Malformed;
use crate::types::{ClusterLevel, Id, NodeId, ProducerId, ScramMechanism, TopicId, TopicName};

/// How many of the latest deleted topics an image remembers at least. At the first cluster level it remembers
/// no more than this. At later levels the controller forgets older ones once every broker has acted on them.
pub const REMEMBERED_TOPIC_REMOVALS: usize = 1000;

/// A config of `__consumer_offsets` that only an import can set. While it is there, Kafka's share groups and streams
/// groups are still to be taken over. Without it, their records in that topic mean nothing.
pub const GROUP_IMPORT_MARK: &str = "ottla.imported.groups";

/// The result of replaying the metadata log up to `index`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct MetadataImage {
    /// The index of the last log entry whose records this image includes. It stands for Kafka's metadata
    /// offset, but counts entries, each of which holds a batch of records.
    pub index: u64,
    /// The id that nodes compare with each other. It is always random, so that two clusters with the same
    /// `cluster.id` cannot mix.
    pub cluster_id: Id,
    /// The cluster id that clients are told: the imported cluster's id, or `cluster.id` as it was set when
    /// the cluster formed, or else the text of `cluster_id`.
    pub cluster_name: String,
    /// The finalized feature levels, by name. A feature at level 0 has no entry.
    pub features: BTreeMap<String, i16>,
    pub brokers: BTreeMap<NodeId, BrokerRegistration>,
    /// The recorded history of each node's data directory.
    pub lineages: OrdMap<NodeId, DirectoryLineage>,
    /// The data directories of the nodes that have been removed from the cluster.
    pub removed_directories: BTreeSet<(NodeId, Id)>,
    pub topics: OrdMap<TopicName, Arc<TopicImage>>,
    topic_names_by_id: OrdMap<TopicId, TopicName>,
    /// The topics whose names have a [`TopicName::collision_key`], by that key.
    by_collision_key: OrdMap<String, TopicName>,
    /// How many partitions there are outside the internal topics. `max.partitions` limits this number.
    pub user_partitions: usize,
    /// The approximate size of the ACLs, SCRAM credentials, quotas and dynamic configs. `max.metadata.bytes`
    /// limits it.
    pub client_metadata_bytes: usize,
    /// The dynamic configs. A resource without any has no entry.
    pub configs: OrdMap<ConfigResource, Arc<ConfigValues>>,
    /// The first producer id of the next block that AllocateProducerIds will hand out.
    pub next_producer_id: ProducerId,
    /// The ids of the latest deleted topics, oldest first. A broker that was down deletes the directory of an
    /// unknown topic only if the topic's id is listed here.
    pub removed_topics: Vector<TopicId>,
    pub acls: Arc<Acls>,
    /// The SCRAM credentials, by user name and mechanism.
    pub credentials: OrdMap<(String, ScramMechanism), ScramCredential>,
    /// The client quotas. An entity without any has no entry.
    pub quotas: OrdMap<QuotaEntity, QuotaValues>,
    /// The delegation tokens, by token id.
    pub tokens: OrdMap<String, DelegationToken>,
    /// The tiered state of each partition that has or has had any, by topic id and partition index.
    pub tiered_logs: OrdMap<(TopicId, i32), Arc<TieredLog>>,
    /// `None` until a broker has reached a store.
    pub store_ownership: Option<Arc<StoreOwnership>>,
}

/// A topic, with the state of each partition in the order of the partition indexes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicImage {
    pub name: TopicName,
    pub id: TopicId,
    pub partitions: PartitionStates,
}

/// Something that has dynamic configs.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConfigResource {
    Topic(TopicName),
    Broker(NodeId),
    /// The cluster-wide defaults, which Kafka's requests name as the broker with an empty name.
    AllBrokers,
    Group(String),
    /// A subscription to clients' metrics (KIP-714).
    ClientMetrics(String),
}

/// A feature whose level clients can see, and operators can change (KIP-584).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Feature {
    pub name: &'static str,
    pub min: i16,
    pub max: i16,
}

impl Feature {
    /// Level 1 allows the consumer protocol (KIP-848).
    pub const GROUP: Self = Self { name: "group.version", min: 0, max: 1 };
    /// Level 2 raises the producer's epoch with each transaction (KIP-890).
    pub const TRANSACTION: Self = Self { name: "transaction.version", min: 0, max: 2 };
    /// The `metadata.version` of Kafka 4.4, whose behaviour ottla follows. It is reported for Kafka's tools.
    /// What gates our own formats is the cluster level.
    pub const METADATA: Self = Self { name: "metadata.version", min: 33, max: 33 };
    /// The [`ClusterLevel`]. It can only rise.
    pub const CLUSTER_LEVEL: Self =
        Self { name: "ottla.level", min: ClusterLevel::FIRST.0, max: ClusterLevel::NEWEST.0 };
    /// Level 1 allows share groups (KIP-932), and level 2 their dead letters (KIP-1191).
    pub const SHARE: Self = Self { name: "share.version", min: 0, max: 2 };
    /// Level 1 allows streams groups (KIP-1071).
    pub const STREAMS: Self = Self { name: "streams.version", min: 0, max: 1 };
    pub const ALL: [Self; 6] =
        [Self::GROUP, Self::METADATA, Self::CLUSTER_LEVEL, Self::SHARE, Self::STREAMS, Self::TRANSACTION];
    /// The features that need [`ClusterLevel::NEW_GROUP_TYPES`]. They come on when a cluster reaches it.
    pub const NEW_GROUP_TYPES: [Self; 2] = [Self::SHARE, Self::STREAMS];
}

impl MetadataImage {
    /// An empty image, into which the records of a snapshot at `index` are replayed.
    pub(super) fn at_index(index: u64) -> Self {
        Self { index, ..Self::default() }
    }

    /// The finalized level of `feature`, or 0 if it has none.
    pub fn feature_level(&self, feature: Feature) -> i16 {
        self.features.get(feature.name).copied().unwrap_or(0)
    }

    /// The cluster level. A cluster that the first release formed has recorded none, and is at the first
    /// level.
    pub fn cluster_level(&self) -> ClusterLevel {
        ClusterLevel(self.feature_level(Feature::CLUSTER_LEVEL)).max(ClusterLevel::FIRST)
    }

    /// The names of the topics that were created, deleted, changed or reconfigured since the image `before`.
    /// This answers what Kafka's `TopicsDelta` does, by comparing two images.
    pub fn changed_topics(&self, before: &Self) -> BTreeSet<TopicName> {
        let configured = changed_keys(&before.configs, &self.configs).filter_map(|resource| match resource {
            ConfigResource::Topic(name) => Some(name),
            _ => None,
        });
        changed_keys(&before.topics, &self.topics).chain(configured).cloned().collect()
    }

    /// The name of an existing topic that differs from `name` at most in `.` and `_`.
    pub fn colliding_topic(&self, name: &TopicName) -> Option<&TopicName> {
        self.by_collision_key.get(&name.collision_key()?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<TopicImage>> {
        self.topics.get(self.topic_names_by_id.get(&id)?)
    }

    /// The topic called `name`, if it exists and has the partition `partition`.
    pub fn topic_with_partition(&self, name: &str, partition: i32) -> Option<&Arc<TopicImage>> {
        self.topics.get(name).filter(|topic| (0..topic.partitions.len() as i32).contains(&partition))
    }

    pub fn partition(&self, topic: &str, index: i32) -> Option<&PartitionState> {
        self.topics.get(TopicName::truncate_if_too_long(topic))?.partitions.get(usize::try_from(index).ok()?)
    }

    /// The registration of `node`, if that broker is registered and unfenced.
    pub fn unfenced_broker(&self, node: NodeId) -> Option<&BrokerRegistration> {
        self.brokers.get(&node).filter(|broker| broker.is_unfenced())
    }

    /// The dynamic configs of `resource`, which are empty if none is set.
    pub fn config(&self, resource: &ConfigResource) -> &ConfigValues {
        static NONE: ConfigValues = ConfigValues::new();
        self.configs.get(resource).map_or(&NONE, |values| values)
    }

    /// The name and the settings of each subscription to clients' metrics.
    pub fn telemetry_subscriptions(&self) -> impl Iterator<Item = (&str, &ConfigValues)> {
        let from_first = self.configs.range(ConfigResource::ClientMetrics(String::new())..);
        from_first.map_while(|(resource, values)| match resource {
            ConfigResource::ClientMetrics(name) => Some((name.as_str(), &**values)),
            _ => None,
        })
    }

    /// Whether Kafka's share groups and streams groups are still to be read out of the logs of an import.
    pub fn has_groups_to_import(&self) -> bool {
        let topic = self.topics.get(CONSUMER_OFFSETS);
        topic.is_some_and(|topic| {
            self.config(&ConfigResource::Topic(topic.name.clone())).contains_key(GROUP_IMPORT_MARK)
        })
    }

    /// The settings in force for a group.
    pub fn group_config(&self, static_config: &Config, group_id: &str) -> GroupConfig {
        self.config_layers(static_config).group(self.config(&ConfigResource::Group(group_id.into())))
    }

    /// A share group's `share.record.lock.duration.ms`. It is far cheaper than [`Self::group_config`].
    pub fn record_lock_duration(&self, static_config: &Config, group_id: &str) -> Duration {
        self.config_layers(static_config)
            .record_lock_duration(self.config(&ConfigResource::Group(group_id.into())))
    }

    /// The broker configs from which topics and groups take their defaults: the dynamic configs of this
    /// broker and of all brokers, and the static configuration `start`.
    pub fn config_layers<'a>(&'a self, static_config: &'a Config) -> ConfigLayers<'a> {
        let broker = self.config(&ConfigResource::Broker(static_config.broker.node_id));
        ConfigLayers { broker, all_brokers: self.config(&ConfigResource::AllBrokers), static_config }
    }

    /// The defaults of a new topic's replication, which depend on the number of registered brokers.
    pub fn replication_defaults(&self) -> ReplicationDefaults {
        ReplicationDefaults {
            factor: self.brokers.len().clamp(1, 3),
            min_isr: PartitionState::default_min_isr,
        }
    }

    /// Applies one record. Every change to an image goes through here, whether from the log, from a snapshot
    /// or in a decision of the controller. Fails if a partition record names an unknown topic or skips a
    /// partition index.
    pub fn replay(&mut self, record: MetadataRecord) -> Result<(), Malformed> {
        const UNKNOWN_TOPIC: Malformed = Malformed("a record names a topic that does not exist");
        self.client_metadata_bytes = self.client_metadata_bytes_after(&record);
        match record {
            MetadataRecord::Cluster { id, name } => {
                self.cluster_id = id;
                self.cluster_name = name;
            }
            MetadataRecord::Feature { name, level: 0 } => drop(self.features.remove(&name)),
            MetadataRecord::Feature { name, level } => drop(self.features.insert(name, level)),
            MetadataRecord::Broker(id, broker) => drop(self.brokers.insert(id, broker)),
            MetadataRecord::UnregisterBroker(id) => drop(self.brokers.remove(&id)),
            MetadataRecord::Lineage(node, lineage) => set(&mut self.lineages, node, Some(lineage)),
            MetadataRecord::RemovedDirectory(node, id) => drop(self.removed_directories.insert((node, id))),
            MetadataRecord::Topic { name, id } => {
                self.topic_names_by_id.insert(id, name.clone());
                self.by_collision_key.extend(name.collision_key().map(|key| (key, name.clone())));
                let partitions = PartitionStates::default();
                self.topics.insert(name.clone(), Arc::new(TopicImage { name, id, partitions }));
            }
            MetadataRecord::Partition { topic_id, index, state } => {
                let topic = self.topic_names_by_id.get(&topic_id).and_then(|name| self.topics.get_mut(name));
                let TopicImage { name, partitions, .. } = Arc::make_mut(topic.ok_or(UNKNOWN_TOPIC)?);
                if index as usize == partitions.len() {
                    self.user_partitions += usize::from(!is_internal_topic(name));
                    partitions.push(state);
                } else {
                    *partitions.get_mut(index as usize).ok_or(Malformed("a record skips a partition"))? =
                        state;
                }
            }
            MetadataRecord::RemoveTopic(id) => self.remove_topic(id),
            MetadataRecord::ForgetTopicRemovals(count) => {
                self.removed_topics =
                    self.removed_topics.skip((count as usize).min(self.removed_topics.len()))
            }
            MetadataRecord::Config(resource, values) if values.is_empty() => {
                drop(self.configs.remove(&resource))
            }
            MetadataRecord::Config(resource, values) => drop(self.configs.insert(resource, Arc::new(values))),
            MetadataRecord::ProducerIds { next } => self.next_producer_id = next,
            MetadataRecord::Acl(acl, exists) => Arc::make_mut(&mut self.acls).set(acl, exists),
            MetadataRecord::Credential(user, scram, credential) => {
                set(&mut self.credentials, (user, scram), credential)
            }
            MetadataRecord::Quotas(entity, values) => {
                set(&mut self.quotas, entity, Some(values).filter(|it| !it.is_empty()))
            }
            MetadataRecord::DelegationToken(id, token) => set(&mut self.tokens, id, token),
            MetadataRecord::TieredLog(partition, log) => drop(self.tiered_logs.insert(partition, log.into())),
            MetadataRecord::StoreOwnership(ownership) => self.store_ownership = Some(ownership.into()),
            MetadataRecord::Compressed { .. } => {
                return Err(Malformed("compressed records are not directly in a batch"));
            }
        }
        Ok(())
    }

    /// The tiered state of each partition of the topic `id` that has any.
    pub fn tiered_logs_of(&self, id: TopicId) -> impl Iterator<Item = (&(TopicId, i32), &Arc<TieredLog>)> {
        self.tiered_logs.range((id, 0)..=(id, i32::MAX))
    }

    fn remove_topic(&mut self, id: TopicId) {
        let tiered: Vec<_> = self.tiered_logs_of(id).map(|(partition, _)| *partition).collect();
        tiered.iter().for_each(|partition| drop(self.tiered_logs.remove(partition)));
        if let Some(name) = self.topic_names_by_id.remove(&id) {
            if let Some(topic) = self.topics.remove(&name).filter(|_| !is_internal_topic(&name)) {
                self.user_partitions -= topic.partitions.len();
            }
            if let Some(key) = name.collision_key() {
                self.by_collision_key.remove(&key);
            }
            self.configs.remove(&ConfigResource::Topic(name));
        }
        if self.removed_topics.len() == REMEMBERED_TOPIC_REMOVALS
            && self.cluster_level() < ClusterLevel::STAMPS
        {
            self.removed_topics.pop_front();
        }
        self.removed_topics.push_back(id);
    }
}

/// Returns the keys that only one of the maps has, or whose values differ. The parts that the two maps share
/// in memory are skipped unread.
pub fn changed_keys<'a, K: Ord, V: PartialEq>(
    before: &'a OrdMap<K, V>,
    after: &'a OrdMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    before.diff(after).map(|difference| match difference {
        DiffItem::Add(key, _) | DiffItem::Remove(key, _) | DiffItem::Update { new: (key, _), .. } => key,
    })
}

/// Inserts `value`, or removes the entry if `value` is `None`.
fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::IdGenerator;
    use crate::protocol::Wire;

    #[test]
    fn the_changed_topics_are_exactly_those_that_differ() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut ids = IdGenerator::seeded(1);
        let names: Vec<_> = (0..1500).map(|number| TopicName::new(&format!("t.{number}")).unwrap()).collect();
        let mut image = MetadataImage::default();
        for _ in 0..150 {
            let before = image.clone();
            for _ in 0..[1, 3, 200][rng.usize(..3)] {
                let name = names[rng.usize(..names.len())].clone();
                let record = match (image.topics.get(&name), rng.u8(..3)) {
                    (None, _) => MetadataRecord::Topic { name, id: ids.next_id() },
                    (Some(topic), 0) => MetadataRecord::RemoveTopic(topic.id),
                    (Some(_), 1) => MetadataRecord::Config(
                        ConfigResource::Topic(name),
                        [("a".into(), rng.u8(..).to_string())].into(),
                    ),
                    (Some(topic), _) => MetadataRecord::Partition {
                        topic_id: topic.id,
                        index: topic.partitions.len() as i32,
                        state: PartitionState::new(vec![NodeId(1)], vec![NodeId(1)]),
                    },
                };
                image.replay(record).unwrap();
            }
            let differs = |name: &&TopicName| {
                let resource = ConfigResource::Topic((*name).clone());
                image.topics.get(*name) != before.topics.get(*name)
                    || image.config(&resource) != before.config(&resource)
            };
            assert_eq!(image.changed_topics(&before), names.iter().filter(differs).cloned().collect());
        }
        // The derived fields must be the same whether an image was built from the log or from a snapshot.
        assert_eq!(*Arc::<MetadataImage>::from_wire(&Arc::new(image.clone()).to_wire()).unwrap(), image);
    }
}
