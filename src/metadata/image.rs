//! The cluster at one point of its metadata log. A published image never changes; the next is a copy
//! that shares all that stayed the same, so neither making it nor comparing the two costs more with more topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, Vector};

use super::{Acls, Broker, Change, Credential, Lineage, PartitionState, QuotaEntity, QuotaValues, Record};
use crate::config::{Config, Layers, Values};
use crate::protocol::Wire;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::types::{Id, Level, NodeId, ProducerId, Scram, TopicId, TopicName, is_internal_topic};

/// An image remembers at least this many removed topics, and at the first level no more.
pub const REMEMBERED_REMOVALS: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Image {
    /// The index of the last entry whose records it includes.
    pub index: u64,
    /// Always random, so that two clusters that were given one name cannot mix.
    pub cluster_id: Id,
    /// What clients are told is the cluster's id: its first `cluster.id`, or else the random one.
    pub cluster_name: String,
    /// Finalized feature levels. Level 0 is absent.
    pub features: BTreeMap<String, i16>,
    pub brokers: BTreeMap<NodeId, Broker>,
    pub lineages: OrdMap<NodeId, Lineage>,
    pub topics: OrdMap<TopicName, Arc<Topic>>,
    names: OrdMap<TopicId, TopicName>,
    by_collision_key: OrdMap<String, TopicName>,
    /// The partitions of all but the internal topics.
    pub user_partitions: usize,
    /// The size of the ACLs, the credentials, the quotas and the settings.
    pub chosen_bytes: usize,
    /// No entry is empty.
    pub configs: OrdMap<Resource, Arc<Values>>,
    pub next_producer_id: ProducerId,
    /// The latest topics to be removed, oldest first. A broker that was away deletes only the folders that these name.
    pub removed: Vector<TopicId>,
    pub acls: Arc<Acls>,
    /// By the user's name.
    pub credentials: OrdMap<(String, Scram), Credential>,
    /// No entry is empty.
    pub quotas: OrdMap<QuotaEntity, QuotaValues>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topic {
    pub name: TopicName,
    pub id: TopicId,
    pub partitions: Vec<PartitionState>,
}

/// Something that has settings.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Topic(TopicName),
    Broker(NodeId),
    AllBrokers,
    Group(String),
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
    /// The Kafka release whose behaviour we follow, 4.4, by the number that its tools know it by.
    pub const METADATA: Self = Self { name: "metadata.version", min: 33, max: 33 };
    /// The cluster's [`Level`]. It can only rise.
    pub const CLUSTER: Self = Self { name: "ottla.level", min: Level::FIRST.0, max: Level::NEWEST.0 };
    pub const ALL: [Self; 4] = [Self::GROUP, Self::METADATA, Self::CLUSTER, Self::TRANSACTION];
}

impl Image {
    pub fn level(&self, feature: Feature) -> i16 {
        self.features.get(feature.name).copied().unwrap_or(0)
    }

    pub fn cluster_level(&self) -> Level {
        Level(self.level(Feature::CLUSTER)).max(Level::FIRST)
    }

    /// The names of the topics that were created, deleted or changed since `before`, or whose settings were.
    pub fn changed_topics(&self, before: &Self) -> BTreeSet<TopicName> {
        let configured = changed_keys(&before.configs, &self.configs).filter_map(|resource| match resource {
            Resource::Topic(name) => Some(name),
            _ => None,
        });
        changed_keys(&before.topics, &self.topics).chain(configured).cloned().collect()
    }

    /// A topic whose name differs from `name` at most in `.` and `_`.
    pub fn colliding_topic(&self, name: &TopicName) -> Option<&TopicName> {
        self.by_collision_key.get(&name.collision_key()?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(self.names.get(&id)?)
    }

    /// The topic, if it has this partition.
    pub fn topic_with(&self, name: &str, partition: i32) -> Option<&Arc<Topic>> {
        self.topics.get(name).filter(|topic| (0..topic.partitions.len() as i32).contains(&partition))
    }

    pub fn partition(&self, topic: &str, index: i32) -> Option<&PartitionState> {
        self.topics.get(TopicName::clip(topic))?.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn active_broker(&self, node: NodeId) -> Option<&Broker> {
        self.brokers.get(&node).filter(|broker| broker.is_active())
    }

    pub fn config(&self, resource: &Resource) -> &Values {
        static NONE: Values = Values::new();
        self.configs.get(resource).map_or(&NONE, |values| values)
    }

    /// What topics and groups fall back on, on the broker that started with `start`.
    pub fn layers<'a>(&'a self, start: &'a Config) -> Layers<'a> {
        let broker = self.config(&Resource::Broker(start.broker.node_id));
        Layers { broker, all_brokers: self.config(&Resource::AllBrokers), start }
    }

    /// Takes in the log's entry `index`, which must have been decided on this image.
    pub fn advance(&mut self, index: u64, change: &Change) -> Result<(), Malformed> {
        self.index = index;
        Vec::from_wire(&change.records)?.into_iter().try_for_each(|record| self.replay(record))
    }

    /// The one way that an image changes, whether live or while loading.
    pub fn replay(&mut self, record: Record) -> Result<(), Malformed> {
        const UNKNOWN_TOPIC: Malformed = Malformed("a record names a topic that does not exist");
        self.chosen_bytes = self.chosen_bytes_after(&record);
        match record {
            Record::Cluster { id, name } => (self.cluster_id, self.cluster_name) = (id, name),
            Record::Feature { name, level: 0 } => drop(self.features.remove(&name)),
            Record::Feature { name, level } => drop(self.features.insert(name, level)),
            Record::Broker(id, broker) => drop(self.brokers.insert(id, broker)),
            Record::RemoveBroker(id) => drop(self.brokers.remove(&id)),
            Record::Lineage(node, lineage) => set(&mut self.lineages, node, Some(lineage)),
            Record::Topic { name, id } => {
                self.names.insert(id, name.clone());
                self.by_collision_key.extend(name.collision_key().map(|key| (key, name.clone())));
                self.topics.insert(name.clone(), Arc::new(Topic { name, id, partitions: Vec::new() }));
            }
            Record::Partition { topic_id, index, state } => {
                let topic = self.names.get(&topic_id).and_then(|name| self.topics.get_mut(name));
                let Topic { name, partitions, .. } = Arc::make_mut(topic.ok_or(UNKNOWN_TOPIC)?);
                if index as usize == partitions.len() {
                    self.user_partitions += usize::from(!is_internal_topic(name));
                    partitions.push(state);
                } else {
                    *partitions.get_mut(index as usize).ok_or(Malformed("a record skips a partition"))? =
                        state;
                }
            }
            Record::RemoveTopic(id) => self.remove_topic(id),
            Record::ForgetRemovals(count) => {
                self.removed = self.removed.skip((count as usize).min(self.removed.len()))
            }
            Record::Config(resource, values) if values.is_empty() => drop(self.configs.remove(&resource)),
            Record::Config(resource, values) => drop(self.configs.insert(resource, Arc::new(values))),
            Record::ProducerIds { next } => self.next_producer_id = next,
            Record::Acl(acl, exists) => Arc::make_mut(&mut self.acls).set(acl, exists),
            Record::Credential(user, scram, credential) => {
                set(&mut self.credentials, (user, scram), credential)
            }
            Record::Quotas(entity, values) => {
                set(&mut self.quotas, entity, Some(values).filter(|it| !it.is_empty()))
            }
        }
        Ok(())
    }

    fn remove_topic(&mut self, id: TopicId) {
        if let Some(name) = self.names.remove(&id) {
            if let Some(topic) = self.topics.remove(&name).filter(|_| !is_internal_topic(&name)) {
                self.user_partitions -= topic.partitions.len();
            }
            if let Some(key) = name.collision_key() {
                self.by_collision_key.remove(&key);
            }
            self.configs.remove(&Resource::Topic(name));
        }
        if self.removed.len() == REMEMBERED_REMOVALS && self.cluster_level() < Level::STAMPS {
            self.removed.pop_front();
        }
        self.removed.push_back(id);
    }

    /// Records that replay into this image.
    fn to_records(&self) -> Vec<Record> {
        let mut records = vec![
            Record::Cluster { id: self.cluster_id, name: self.cluster_name.clone() },
            Record::ProducerIds { next: self.next_producer_id },
        ];
        records.extend(
            self.features.iter().map(|(name, level)| Record::Feature { name: name.clone(), level: *level }),
        );
        records.extend(self.brokers.iter().map(|(id, broker)| Record::Broker(*id, broker.clone())));
        records.extend(self.lineages.iter().map(|(node, lineage)| Record::Lineage(*node, lineage.clone())));
        records.extend(self.removed.iter().copied().map(Record::RemoveTopic));
        for topic in self.topics.values() {
            records.push(Record::Topic { name: topic.name.clone(), id: topic.id });
            let states = (0..).zip(topic.partitions.iter().cloned());
            records.extend(states.map(|(index, state)| Record::Partition {
                topic_id: topic.id,
                index,
                state,
            }));
        }
        let configs = self.configs.iter();
        records.extend(
            configs.map(|(resource, values)| Record::Config(resource.clone(), Values::clone(values))),
        );
        records.extend(self.acls.all().map(|acl| Record::Acl(acl.clone(), true)));
        let credentials = self.credentials.iter();
        records.extend(
            credentials.map(|((user, scram), it)| Record::Credential(user.clone(), *scram, Some(it.clone()))),
        );
        records.extend(
            self.quotas.iter().map(|(entity, values)| Record::Quotas(entity.clone(), values.clone())),
        );
        records
    }
}

/// The keys that only one of the maps has, or that have different values. What the maps share is skipped unread.
pub fn changed_keys<'a, K: Ord, V: PartialEq>(
    before: &'a OrdMap<K, V>,
    after: &'a OrdMap<K, V>,
) -> impl Iterator<Item = &'a K> {
    before.diff(after).map(|difference| match difference {
        DiffItem::Add(key, _) | DiffItem::Remove(key, _) | DiffItem::Update { new: (key, _), .. } => key,
    })
}

fn set<K: Ord + Clone, V: Clone>(map: &mut OrdMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// A snapshot: the index, and records.
impl Wire for Arc<Image> {
    fn put(&self, writer: &mut Writer<'_>) {
        (self.index, self.to_records()).put(writer);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (index, records): (u64, Vec<Record>) = Wire::get(reader)?;
        let mut image = Image { index, ..Image::default() };
        records.into_iter().try_for_each(|record| image.replay(record))?;
        Ok(Arc::new(image))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::Ids;

    #[test]
    fn the_changed_topics_are_exactly_those_that_differ() {
        let (mut rng, mut ids) = (fastrand::Rng::with_seed(1), Ids::seeded(1));
        let names: Vec<_> = (0..1500).map(|number| TopicName::new(&format!("t.{number}")).unwrap()).collect();
        let mut image = Image::default();
        for _ in 0..150 {
            let before = image.clone();
            for _ in 0..[1, 3, 200][rng.usize(..3)] {
                let name = names[rng.usize(..names.len())].clone();
                let record = match (image.topics.get(&name), rng.u8(..3)) {
                    (None, _) => Record::Topic { name, id: ids.draw() },
                    (Some(topic), 0) => Record::RemoveTopic(topic.id),
                    (Some(_), 1) => {
                        Record::Config(Resource::Topic(name), [("a".into(), rng.u8(..).to_string())].into())
                    }
                    (Some(topic), _) => Record::Partition {
                        topic_id: topic.id,
                        index: topic.partitions.len() as i32,
                        state: PartitionState::new(vec![NodeId(1)], vec![NodeId(1)]),
                    },
                };
                image.replay(record).unwrap();
            }
            let differs = |name: &&TopicName| {
                let resource = Resource::Topic((*name).clone());
                image.topics.get(*name) != before.topics.get(*name)
                    || image.config(&resource) != before.config(&resource)
            };
            assert_eq!(image.changed_topics(&before), names.iter().filter(differs).cloned().collect());
        }
        // What is derived from the records must not depend on the way to them.
        assert_eq!(*Arc::<Image>::from_wire(&Arc::new(image.clone()).to_wire()).unwrap(), image);
    }
}
