//! Keeps the partitions on this broker in step with the metadata: it opens, deletes and reconfigures their
//! logs, and makes each replica a leader or a follower.
//!
//! The manager publishes a new view only after it has done all that the new metadata asks for.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::mending::{self, Mend};
use super::shared::Shared;
use super::view::{Hosted, Replica, Slot};
use super::{DiskGate, MetadataCache, Partition, Proposal, View};
use crate::config::{Config, Side};
use crate::metadata::{Image, PartitionState, Resource};
use crate::platform::{Meter, Now, blocking, in_parallel, spawn};
use crate::storage::{self, Doomed, Log, LogError, LogResult, Store};
use crate::types::{Id, NodeId, TopicId, TopicName, TopicPartition};

/// Owns the life cycle of this broker's replicas.
#[derive(Debug)]
pub struct ReplicaManager {
    pub(super) config: Arc<Config>,
    pub(super) store: Arc<Store>,
    pub(super) metadata_cache: Arc<MetadataCache>,
    pub(super) disk_gate: DiskGate,
    data_dir: PathBuf,
    /// This process's incarnation id, which tells its registration from those of earlier processes.
    incarnation: Id,
    /// The directories of damaged logs. Each is kept until the new copy of its partition is in the ISR.
    replaced: Mutex<Vec<(TopicPartition, Doomed)>>,
    shared: Arc<Shared>,
    /// Held while metadata is applied. The value is true once the logs are closed, and nothing is applied any
    /// more.
    applying: Mutex<bool>,
}

impl ReplicaManager {
    /// The manager hosts nothing until the first [`ReplicaManager::apply_image`].
    pub fn new(
        config: Arc<Config>,
        store: Arc<Store>,
        data_dir: PathBuf,
        incarnation_id: Id,
        metadata_cache: Arc<MetadataCache>,
        disk_gate: DiskGate,
        meter: &Meter,
    ) -> Arc<Self> {
        Arc::new(Self {
            shared: Shared::new(config.broker.node_id, meter),
            config,
            store,
            metadata_cache,
            disk_gate,
            data_dir,
            incarnation: incarnation_id,
            replaced: Mutex::default(),
            applying: Mutex::new(false),
        })
    }

    /// Waits until a leader on this broker has a pending ISR change, and returns all such changes by topic id
    /// and partition index, for an AlterPartition request. Later calls return a change again, until the
    /// metadata shows a new partition epoch.
    pub async fn proposals(&self) -> Vec<((TopicId, i32), Proposal)> {
        loop {
            // Take the entries out of the queue, because no partition may be locked while the queue's lock is
            // held.
            let mut listed = std::mem::take(&mut *self.shared.proposing.lock());
            let mut changes = Vec::new();
            listed.retain(|key, partition| {
                let change = partition.upgrade().and_then(|partition| partition.proposal());
                change.map(|change| changes.push((*key, change))).is_some()
            });
            if !changes.is_empty() {
                // Put back the partitions whose changes are still pending. An entry that was added in the
                // meantime wins.
                let mut queue = self.shared.proposing.lock();
                listed.append(&mut queue);
                *queue = listed;
                return changes;
            }
            self.shared.proposed.notified().await;
        }
    }

    /// Deletes the partition directories that `image` shows to be deleted or reassigned away, and sets aside
    /// those of partitions that it does not know. Call this only before the first [`Self::apply_image`], and
    /// with an image that is no older than this process's registration.
    pub fn sweep(&self, image: &Image) -> LogResult<()> {
        let is_known = |name: &TopicPartition| image.topic_with(&name.topic, name.partition).is_some();
        let removed: HashSet<_> = image.removed.iter().collect();
        let is_deleted = |id, name: &TopicPartition| {
            let state = image
                .topic_by_id(id)
                .filter(|topic| topic.name == name.topic)
                .and(image.partition(&name.topic, name.partition));
            removed.contains(&id) || state.is_some_and(|state| !state.is_hosted_by(self.shared.node))
        };
        storage::sweep(&self.store, &self.data_dir, is_known, is_deleted)
    }

    /// Deletes, opens and reconfigures logs to match `image`, makes each replica a leader or a follower, and
    /// then publishes the new view. This is the work of Kafka's `ReplicaManager.applyDelta`. Blocks on the
    /// disk.
    pub fn apply(&self, image: Arc<Image>) {
        let is_closed = self.applying.lock();
        if !*is_closed {
            self.apply_in_turn(image, BTreeSet::new());
        }
    }

    /// Applies the current image again to the topics that have a failed replica to act on. Call this when a
    /// log has turned out to be damaged, or disk space may have returned. Blocks on the disk.
    pub(super) fn apply_again(&self) {
        let is_closed = self.applying.lock();
        if !*is_closed {
            let view = self.metadata_cache.view();
            let failed = view.topics.iter().filter(|(_, hosted)| self.needs_mending(hosted));
            self.apply_in_turn(view.image.clone(), failed.map(|(name, _)| name.clone()).collect());
        }
    }

    /// Applies `image` to the topics that differ from the current view's image, and to the topics in `names`.
    /// The caller must hold `apply_lock`.
    fn apply_in_turn(&self, image: Arc<Image>, mut names: BTreeSet<TopicName>) {
        let old = self.metadata_cache.view();
        let node = self.shared.node;
        let registration =
            image.brokers.get(&node).filter(|broker| broker.process.incarnation == self.incarnation);
        let broker_epoch = registration.map(|broker| broker.epoch);
        let layers = image.layers(&self.config);
        let old_layers = old.image.layers(&self.config);
        let mut affects_fetchers = !names.is_empty() || image.brokers != old.image.brokers;
        names.append(&mut image.changed_topics(&old.image));
        // The broker's dynamic settings are every topic's defaults, and every role depends on its
        // registration.
        if layers.broker != old_layers.broker
            || layers.all_brokers != old_layers.all_brokers
            || broker_epoch.is_some() != old.broker_epoch.is_some()
        {
            names.extend(image.topics.keys().cloned());
        }

        let is_kept = |replica: &Replica<'_>| {
            let topic = image.topic_by_id(replica.topic.id);
            let state = topic.and_then(|topic| topic.partitions.get(replica.index as usize));
            state.is_some_and(|state| state.is_hosted_by(node))
        };
        let hosted_before =
            names.iter().filter_map(|name| old.topics.get(name)).flat_map(|hosted| hosted.replicas());
        let deleted: Vec<_> = hosted_before.filter(|replica| !is_kept(replica)).collect();
        self.delete_all(&deleted, &image);

        let mut topics = old.topics.clone();
        let mut changed = Vec::new();
        for name in &names {
            let before = topics.remove(name);
            let Some(topic) = image.topics.get(name) else {
                affects_fetchers = true;
                continue;
            };
            // A topic that was deleted and created again under the same name keeps nothing of the old one.
            let before = before.filter(|before| before.topic.id == topic.id);
            let overrides = image.config(&Resource::Topic(name.clone()));
            let config = Arc::new(layers.topic(overrides));
            affects_fetchers |= before.as_ref().is_none_or(|before| {
                before.topic != *topic
                    || before.config.durability != config.durability
                    || self.needs_mending(before)
            });
            changed.push(Hosted {
                topic: topic.clone(),
                config,
                min_in_sync: layers.min_in_sync(overrides),
                slots: before.as_ref().map(|hosted| hosted.slots.clone()).unwrap_or_default(),
                traffic: before.map(|hosted| hosted.traffic.clone()).unwrap_or_default(),
            });
        }
        self.open_missing(&mut changed);
        changed.iter().for_each(|hosted| assign(hosted, broker_epoch.is_some()));

        let needs_replica_report = changed
            .iter()
            .flat_map(Hosted::replicas)
            .any(|replica| replica.partition.is_none() || replica.state.leader == NodeId::NONE);
        topics.extend(changed.into_iter().map(|hosted| (hosted.topic.name.clone(), Arc::new(hosted))));
        let throttle_rates = [Side::Leader, Side::Follower].map(|side| layers.throttle(side));
        let view = View {
            image,
            node,
            broker_epoch,
            brings_trouble: needs_replica_report,
            following_version: old.following_version + u64::from(affects_fetchers),
            throttles: throttle_rates,
            topics,
        };
        // Fail the requests that wait on a deleted replica only once the new view is in place, so that their
        // retries see the new view.
        self.metadata_cache.publish(view, || {
            deleted.iter().filter_map(|replica| replica.partition).for_each(|partition| partition.abandon())
        });
    }

    /// Deletes the logs of `replicas`. Also deletes each damaged log that was set aside, once `image` shows
    /// that its new copy is in the ISR, or that this broker no longer hosts the partition. The space is freed
    /// in the background.
    fn delete_all(&self, replicas: &[Replica<'_>], image: &Image) {
        let node = self.shared.node;
        let mut dirs: Vec<_> =
            in_parallel(replicas, |replica| self.delete(replica)).into_iter().flatten().collect();
        let is_still_copying = |name: &TopicPartition| {
            image
                .partition(&name.topic, name.partition)
                .is_some_and(|state| state.is_hosted_by(node) && !state.in_sync.contains(&node))
        };
        dirs.extend(
            self.replaced.lock().extract_if(.., |(name, _)| !is_still_copying(name)).map(|(_, dir)| dir),
        );
        if !dirs.is_empty() {
            // Unlinking a large log takes long, and a failover must not wait for it.
            spawn(blocking(move || {
                let errors = dirs.into_iter().filter_map(|dir| dir.remove().err());
                errors.for_each(|error| {
                    tracing::error!("cannot free the space of a deleted partition: {error}")
                });
            }));
        }
    }

    /// Deletes one replica's log, and logs any failure. Returns the renamed directory, if its files are yet
    /// to be removed.
    fn delete(&self, replica: &Replica<'_>) -> Option<Doomed> {
        let name = TopicPartition { topic: replica.topic.name.clone(), partition: replica.index };
        let deleted = match replica.partition {
            Some(partition) => partition.log.delete().map(Some),
            None => {
                storage::delete_unopened(&self.store, self.data_dir.join(name.to_string()), replica.topic.id)
                    .map(|()| None)
            }
        };
        deleted.inspect_err(|error| tracing::error!("cannot delete {name}: {error}")).ok()?
    }

    /// Gives each of `topics` an entry for every partition, acts on its failed replicas, and opens in
    /// parallel the logs that this broker should have and does not.
    fn open_missing(&self, topics: &mut [Hosted]) {
        // Each log to open, as a position in `topics` and a partition index.
        let mut missing = Vec::new();
        for (position, Hosted { topic, slots: partitions, .. }) in topics.iter_mut().enumerate() {
            partitions.resize(topic.partitions.len(), Slot::Elsewhere);
            for (index, (hosted, state)) in partitions.iter_mut().zip(&topic.partitions).enumerate() {
                if !self.config.cluster.is_broker || !state.is_hosted_by(self.shared.node) {
                    *hosted = Slot::Elsewhere;
                    continue;
                }
                if let Some(action) = mending::next_step(hosted, state, self.shared.node, &self.disk_gate) {
                    let name = TopicPartition { topic: topic.name.clone(), partition: index as i32 };
                    *hosted = self.mend(action, hosted, name, state);
                }
                if matches!(hosted, Slot::Elsewhere) {
                    missing.push((position, index));
                }
            }
        }
        let opened = in_parallel(&missing, |(position, index)| self.open(&topics[*position], *index as i32));
        for ((position, index), hosted) in missing.into_iter().zip(opened) {
            topics[position].slots[index] = hosted;
        }
    }

    /// Whether an action is due for any failed replica of the topic.
    fn needs_mending(&self, hosted: &Hosted) -> bool {
        let mut replicas = hosted.slots.iter().zip(&hosted.topic.partitions);
        replicas.any(|(replica, state)| {
            mending::next_step(replica, state, self.shared.node, &self.disk_gate).is_some()
        })
    }

    /// Carries out `action`, and returns the replica's new entry. `NotHosted` tells the caller to open the
    /// log.
    fn mend(&self, action: Mend, hosted: &Slot, name: TopicPartition, state: &PartitionState) -> Slot {
        debug_assert_eq!(
            matches!(hosted, Slot::Open(_)),
            matches!(action, Mend::Withdraw),
            "{name} must go offline before it is replaced or reopened"
        );
        if let Slot::Open(partition) = hosted {
            tracing::warn!("{name} is damaged, and leaves the ISR to be copied again");
            // Close the log cleanly, which syncs it. If it were reopened without that, recovery could take
            // the damage for a torn write, and drop every record after it. The log reports a failure itself.
            drop(partition.log.close());
            partition.abandon();
        }
        let set_aside = || storage::set_aside_damaged(&self.store, self.data_dir.join(name.to_string()));
        match action {
            Mend::Withdraw => Slot::Damaged(state.leader_epoch),
            Mend::Reopen => Slot::Elsewhere,
            Mend::Replace => match set_aside() {
                Ok(dir) => {
                    self.replaced.lock().push((name, dir));
                    Slot::Elsewhere
                }
                Err(error) => {
                    tracing::error!("{name} is offline, because it cannot be set aside: {error}");
                    Slot::Broken { lacked_space: error.is_out_of_space() }
                }
            },
        }
    }

    /// Opens and recovers one partition's log, or starts an empty one. A failure takes only this replica
    /// offline.
    fn open(&self, hosted: &Hosted, partition: i32) -> Slot {
        let name = TopicPartition { topic: hosted.topic.name.clone(), partition };
        let id = hosted.topic.id;
        match Log::open(&self.store, self.data_dir.join(name.to_string()), id, hosted.config.clone()) {
            Ok(log) => Slot::Open(Partition::new(name, id, log, self.shared.clone())),
            Err(error) => {
                tracing::error!("{name} is offline, and its segments are left as they are: {error}");
                let epoch = hosted.topic.partitions[partition as usize].leader_epoch;
                if matches!(error, LogError::Damaged { .. }) {
                    Slot::Damaged(epoch)
                } else {
                    Slot::Broken { lacked_space: error.is_out_of_space() }
                }
            }
        }
    }

    /// Syncs and closes every log, and returns how many could not be synced. No metadata is applied
    /// afterwards.
    pub fn close(&self) -> usize {
        *self.applying.lock() = true;
        let view = self.metadata_cache.view();
        let closed = in_parallel(&view.partitions().collect::<Vec<_>>(), |partition| {
            let closed = partition.log.close();
            partition.abandon();
            closed.inspect_err(|error| tracing::error!("cannot sync {}: {error}", partition.name)).is_ok()
        });
        closed.iter().filter(|closed| !**closed).count()
    }
}

/// Gives each open replica of the topic its settings and its partition state, by which it becomes a leader or
/// a follower. No replica takes a role unless this process is registered.
fn assign(hosted: &Hosted, is_registered: bool) {
    let now = Now::read().instant;
    for (replica, state) in hosted.slots.iter().zip(&hosted.topic.partitions) {
        if let Slot::Open(partition) = replica {
            partition.log.reconfigure(hosted.config.clone());
            partition.assign(Some(state).filter(|_| is_registered), hosted.min_in_sync, now);
        }
    }
}
