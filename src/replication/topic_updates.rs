//! Works out which of this broker's replicas a new metadata image concerns.
//!
//! A partition is concerned if its own state has changed. A whole topic is concerned only if it is new, if
//! its settings have changed, or if this broker's registration has come or gone. So the work of applying an
//! image is in step with the change, and not with the size of a topic or of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::partition_view::{HostedPartition, HostedTopic};
use super::{LocalReplica, PartitionView};
use crate::config::ConfigLayers;
use crate::metadata::{ConfigResource, MetadataImage};
use crate::platform::Now;
use crate::types::{NodeId, TopicName};

/// What must be done to get from a view to a new image.
#[derive(Debug, Default)]
pub(super) struct TopicUpdates<'a> {
    /// The topics that are new or have changed, in the order of their names.
    pub changed: Vec<TopicUpdate>,
    /// The topics that the image no longer has.
    pub removed: Vec<TopicName>,
    /// The replicas of the old view whose logs are to be deleted.
    pub deleted_replicas: Vec<LocalReplica<'a>>,
}

/// One topic under the new image.
#[derive(Debug)]
pub(super) struct TopicUpdate {
    /// It has an entry for each partition. The entries are still those of the old view, or else `NotHosted`.
    pub hosted: HostedTopic,
    /// The partitions that are concerned, in ascending order.
    pub indexes: Vec<usize>,
}

impl<'a> TopicUpdates<'a> {
    /// Compares `image`, whose broker settings are `layers`, with the view `old`. `is_registered` says
    /// whether the image holds this process's registration. Every partition of the topics in `forced` is
    /// concerned.
    pub fn between(
        old: &'a PartitionView,
        image: &MetadataImage,
        layers: ConfigLayers<'_>,
        is_registered: bool,
        forced: &BTreeSet<TopicName>,
    ) -> Self {
        let node = layers.static_config.broker.node_id;
        let old_layers = old.image.config_layers(layers.static_config);
        // The broker's dynamic settings are every topic's defaults, and every role depends on its
        // registration.
        let has_new_defaults =
            layers.broker != old_layers.broker || layers.all_brokers != old_layers.all_brokers;
        let has_new_registration = is_registered != old.broker_epoch.is_some();
        let mut names = image.changed_topics(&old.image);
        names.extend(forced.iter().cloned());
        if has_new_defaults || has_new_registration {
            names.extend(image.topics.keys().cloned());
        }

        let mut updates = Self::default();
        // Topics with the same settings share one copy of them.
        let mut configs = BTreeMap::new();
        for name in names {
            let topic = image.topics.get(&name);
            let mut before = old.topics.get(&name);
            // A topic that was deleted and created again under the same name keeps nothing of the old one.
            if let Some(deleted) = before.take_if(|before| topic.is_none_or(|it| it.id != before.topic.id)) {
                updates.deleted_replicas.extend(deleted.replicas());
            }
            let Some(topic) = topic else {
                updates.removed.push(name);
                continue;
            };
            let resource = ConfigResource::Topic(name.clone());
            let overrides = image.config(&resource);
            let with_same_settings =
                before.filter(|_| !has_new_defaults && old.image.config(&resource) == overrides);
            let config = match with_same_settings {
                Some(before) => before.config.clone(),
                None => configs.entry(overrides).or_insert_with(|| Arc::new(layers.topic(overrides))).clone(),
            };
            let count = topic.partitions.len();
            let indexes =
                match with_same_settings.filter(|_| !has_new_registration && !forced.contains(&name)) {
                    Some(before) => topic.partitions.changed_since(&before.topic.partitions).collect(),
                    None => (0..count).collect(),
                };
            let hosted = HostedTopic {
                topic: topic.clone(),
                config,
                min_isr: layers.min_isr(overrides),
                partitions: resized_entries(before.map(|before| &before.partitions), count),
                traffic: before.map(|before| before.traffic.clone()).unwrap_or_default(),
            };
            let update = TopicUpdate { hosted, indexes };
            if let Some(before) = before {
                updates.deleted_replicas.extend(update.replicas_leaving(before, node));
            }
            updates.changed.push(update);
        }
        updates
    }

    /// This broker's replicas of the partitions that are concerned.
    pub fn replicas(&self) -> impl Iterator<Item = LocalReplica<'_>> {
        self.changed.iter().flat_map(TopicUpdate::replicas)
    }

    /// How many partitions are concerned or deleted.
    pub fn partition_count(&self) -> usize {
        self.deleted_replicas.len() + self.changed.iter().map(|update| update.indexes.len()).sum::<usize>()
    }
}

impl TopicUpdate {
    fn replicas(&self) -> impl Iterator<Item = LocalReplica<'_>> {
        self.indexes.iter().filter_map(|index| self.hosted.replica(*index))
    }

    /// The replicas in `before`, this topic in the old view, that `node` no longer hosts.
    fn replicas_leaving<'a>(&self, before: &'a HostedTopic, node: NodeId) -> Vec<LocalReplica<'a>> {
        let states = &self.hosted.topic.partitions;
        let reassigned = self.indexes.iter().copied().filter(|index| !states[*index].is_hosted_by(node));
        // A topic loses partitions only if the voters have been restored from older copies.
        let vanished = states.len()..before.partitions.len();
        reassigned.chain(vanished).filter_map(|index| before.replica(index)).collect()
    }

    /// Replaces the entry of one partition. The first call copies the entries, which the old view shares.
    pub fn set_entry(&mut self, index: usize, entry: HostedPartition) {
        Arc::make_mut(&mut self.hosted.partitions)[index] = entry;
    }

    /// Gives each open replica that is concerned its settings and its tiered state.
    pub fn apply_settings(&self, image: &MetadataImage) {
        for partition in self.replicas().filter_map(|replica| replica.partition) {
            partition.log.reconfigure(self.hosted.config.clone());
            partition.apply_tiered_state(image);
        }
    }

    /// Gives each open replica that is concerned its partition state, by which it becomes a leader or a follower. No
    /// replica takes a role unless this process is registered.
    pub fn apply_partition_states(&self, is_registered: bool) {
        let now = Now::read().instant;
        for replica in self.replicas() {
            if let Some(partition) = replica.partition {
                let state = is_registered.then_some(replica.state);
                partition.apply_partition_state(state, self.hosted.min_isr, now);
            }
        }
    }
}

/// Returns `count` entries, beginning with those of `before`. They are shared if their number is the same.
fn resized_entries(before: Option<&Arc<[HostedPartition]>>, count: usize) -> Arc<[HostedPartition]> {
    if let Some(entries) = before.filter(|entries| entries.len() == count) {
        return entries.clone();
    }
    let entry = |index: usize| before.and_then(|entries| entries.get(index)).cloned();
    (0..count).map(|index| entry(index).unwrap_or(HostedPartition::NotHosted)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::metadata::{MetadataRecord, PartitionState};
    use crate::platform::IdGenerator;
    use crate::types::TopicId;

    const PARTITIONS: usize = 100;

    fn name(text: &str) -> TopicName {
        TopicName::new(text).unwrap()
    }

    fn topic_id(seed: u64) -> TopicId {
        IdGenerator::seeded(seed).next_id()
    }

    fn partition_on(node: i32, seed: u64, index: usize, partition_epoch: i32) -> MetadataRecord {
        let nodes = vec![NodeId(node)];
        let state = PartitionState { partition_epoch, ..PartitionState::new(nodes.clone(), nodes) };
        MetadataRecord::Partition { topic_id: topic_id(seed), index: index as i32, state }
    }

    fn new_topic(text: &str, seed: u64) -> Vec<MetadataRecord> {
        let mut records = vec![MetadataRecord::Topic { name: name(text), id: topic_id(seed) }];
        records.extend((0..PARTITIONS).map(|index| partition_on(1, seed, index, 0)));
        records
    }

    /// The image after `records`, and the updates that lead broker 1 to it from `old`.
    fn replay(old: &PartitionView, records: Vec<MetadataRecord>) -> (MetadataImage, TopicUpdates<'_>) {
        let mut image = MetadataImage::clone(&old.image);
        records.into_iter().for_each(|record| image.replay(record).unwrap());
        let config = Config::with(&[("node.id", "1")]);
        let updates =
            TopicUpdates::between(old, &image, image.config_layers(&config), true, &BTreeSet::new());
        (image, updates)
    }

    /// A view with the topics `a` and `b`, all of whose partitions have a replica on this broker.
    fn view() -> PartitionView {
        let empty = PartitionView::default();
        let (image, updates) = replay(&empty, [new_topic("a", 1), new_topic("b", 2)].concat());
        let mut view = PartitionView { image: Arc::new(image), broker_epoch: Some(1), ..Default::default() };
        for mut update in updates.changed {
            for index in 0..PARTITIONS {
                update.set_entry(index, HostedPartition::OpenFailed { had_records: false });
            }
            view.topics.insert(update.hosted.topic.name.clone(), Arc::new(update.hosted));
        }
        view
    }

    #[test]
    fn a_change_to_one_partition_concerns_no_other() {
        let old = view();
        let (_, updates) = replay(&old, vec![partition_on(1, 2, 70, 1)]);
        let [update] = &updates.changed[..] else { panic!("{updates:?}") };
        assert_eq!(update.indexes, [70]);
        assert!(Arc::ptr_eq(&update.hosted.partitions, &old.topics["b"].partitions));
        assert!(Arc::ptr_eq(&update.hosted.config, &old.topics["a"].config));
        assert!(updates.deleted_replicas.is_empty());
    }

    #[test]
    fn a_setting_concerns_every_partition_to_which_it_applies() {
        let old = view();
        for (resource, setting, topics) in [
            (ConfigResource::Topic(name("a")), "retention.ms", 1),
            (ConfigResource::AllBrokers, "log.retention.ms", 2),
        ] {
            let values = [(setting.to_owned(), "5".to_owned())].into();
            let (_, updates) = replay(&old, vec![MetadataRecord::Config(resource, values)]);
            assert_eq!(updates.replicas().count(), topics * PARTITIONS);
            assert!(updates.changed.iter().all(|update| update.hosted.config.retention_ms == 5));
        }
    }

    #[test]
    fn replicas_are_deleted_if_they_are_reassigned_or_their_topic_is_created_anew() {
        let old = view();
        let mut records = vec![MetadataRecord::RemoveTopic(topic_id(1)), partition_on(2, 2, 70, 1)];
        records.extend(new_topic("a", 3));
        let (_, updates) = replay(&old, records);
        let deleted = updates.deleted_replicas.iter().map(|replica| (replica.topic.id, replica.index));
        let of_a = (0..PARTITIONS as i32).map(|index| (topic_id(1), index));
        assert!(deleted.eq(of_a.chain([(topic_id(2), 70)])));
        assert_eq!(updates.changed[0].replicas().count(), 0, "the new topic has kept old replicas");
    }
}
