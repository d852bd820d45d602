//! Keeps the partitions on this broker in step with the metadata: it opens, deletes and reconfigures their logs,
//! and makes each replica a leader or a follower.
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
    /// Held while metadata is applied. The value is true once the logs are closed, and nothing is applied any more.
    applying: Mutex<bool>,
}

impl ReplicaManager {
    /// The manager hosts nothing until the first [`ReplicaManager::apply`].
    pub fn new(
        config: Arc<Config>,
        store: Arc<Store>,
        data_dir: PathBuf,
        incarnation: Id,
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
            incarnation,
            replaced: Mutex::default(),
            applying: Mutex::new(false),
        })
    }

    /// Waits until leaders have something to ask of the controller. A proposal stays until its state changes.
    pub async fn proposals(&self) -> Vec<((TopicId, i32), Proposal)> {
        loop {
            // A partition's lock comes before the list's.
            let mut listed = std::mem::take(&mut *self.shared.proposing.lock());
            let mut open = Vec::new();
            listed.retain(|key, partition| {
                let proposal = partition.upgrade().and_then(|partition| partition.proposal());
                proposal.map(|proposal| open.push((*key, proposal))).is_some()
            });
            if !open.is_empty() {
                let mut proposing = self.shared.proposing.lock();
                listed.append(&mut proposing);
                *proposing = listed;
                return open;
            }
            self.shared.proposed.notified().await;
        }
    }

    /// Clears the data directory of what `image` does not account for. Only before the first view, and with
    /// an image that is no older than this process's registration.
    pub fn sweep(&self, image: &Image) -> LogResult<()> {
        let known = |name: &TopicPartition| image.topic_with(&name.topic, name.partition).is_some();
        let removed: HashSet<_> = image.removed.iter().collect();
        let unwanted = |id, name: &TopicPartition| {
            let state = image
                .topic_by_id(id)
                .filter(|topic| topic.name == name.topic)
                .and(image.partition(&name.topic, name.partition));
            removed.contains(&id) || state.is_some_and(|state| !state.is_hosted_by(self.shared.node))
        };
        storage::sweep(&self.store, &self.data_dir, known, unwanted)
    }

    /// Deletes, opens and reconfigures logs, gives each its role, and then publishes the new view. Waits for the disk.
    pub fn apply(&self, image: Arc<Image>) {
        let is_closed = self.applying.lock();
        if !*is_closed {
            self.apply_in_turn(image, BTreeSet::new());
        }
    }

    /// For when a log has turned out to be damaged, or space has returned.
    pub(super) fn apply_again(&self) {
        let is_closed = self.applying.lock();
        if !*is_closed {
            let view = self.metadata_cache.view();
            let ailing = view.topics.iter().filter(|(_, hosted)| self.needs_mending(hosted));
            self.apply_in_turn(view.image.clone(), ailing.map(|(name, _)| name.clone()).collect());
        }
    }

    /// Works only on the topics that have changed, and on those in `names`.
    fn apply_in_turn(&self, image: Arc<Image>, mut names: BTreeSet<TopicName>) {
        let (old, node) = (self.metadata_cache.view(), self.shared.node);
        let registration = image.brokers.get(&node).filter(|it| it.process.incarnation == self.incarnation);
        let broker_epoch = registration.map(|broker| broker.epoch);
        let (layers, old_layers) = (image.layers(&self.config), old.image.layers(&self.config));
        let mut affects_following = !names.is_empty() || image.brokers != old.image.brokers;
        names.append(&mut image.changed_topics(&old.image));
        if (layers.broker, layers.all_brokers, broker_epoch.is_some())
            != (old_layers.broker, old_layers.all_brokers, old.broker_epoch.is_some())
        {
            names.extend(image.topics.keys().cloned());
        }
        let is_kept = |replica: &Replica<'_>| {
            let topic = image.topic_by_id(replica.topic.id);
            let state = topic.and_then(|topic| topic.partitions.get(replica.index as usize));
            state.is_some_and(|state| state.is_hosted_by(node))
        };
        let hosted_before = names.iter().filter_map(|name| old.topics.get(name)).flat_map(|it| it.replicas());
        let gone: Vec<_> = hosted_before.filter(|replica| !is_kept(replica)).collect();
        self.delete_all(&gone, &image);

        let (mut topics, mut changed) = (old.topics.clone(), Vec::new());
        for name in &names {
            let before = topics.remove(name);
            let Some(topic) = image.topics.get(name) else {
                affects_following = true;
                continue;
            };
            let before = before.filter(|it| it.topic.id == topic.id);
            let own = image.config(&Resource::Topic(name.clone()));
            let config = Arc::new(layers.topic(own));
            affects_following |= before.as_ref().is_none_or(|it| {
                it.topic != *topic || it.config.durability != config.durability || self.needs_mending(it)
            });
            changed.push(Hosted {
                topic: topic.clone(),
                config,
                min_in_sync: layers.min_in_sync(own),
                slots: before.as_ref().map(|hosted| hosted.slots.clone()).unwrap_or_default(),
                traffic: before.map(|hosted| hosted.traffic.clone()).unwrap_or_default(),
            });
        }
        self.open_missing(&mut changed);
        changed.iter().for_each(|hosted| assign(hosted, broker_epoch.is_some()));
        let brings_trouble = changed
            .iter()
            .flat_map(Hosted::replicas)
            .any(|replica| replica.partition.is_none() || replica.state.leader == NodeId::NONE);
        topics.extend(changed.into_iter().map(|hosted| (hosted.topic.name.clone(), Arc::new(hosted))));
        let throttles = [Side::Leader, Side::Follower].map(|side| layers.throttle(side));
        let following_version = old.following_version + u64::from(affects_following);
        let view = View { image, node, broker_epoch, brings_trouble, following_version, throttles, topics };
        // Requests that wait on a deleted replica are failed after the new view is in place, so that their retries see it.
        self.metadata_cache.publish(view, || {
            gone.iter().filter_map(|replica| replica.partition).for_each(|partition| partition.abandon())
        });
    }

    /// Deletes the logs of `gone`, and the damaged ones whose new copies are in sync in `image`.
    fn delete_all(&self, gone: &[Replica<'_>], image: &Image) {
        let node = self.shared.node;
        let mut doomed: Vec<_> =
            in_parallel(gone, |replica| self.delete(replica)).into_iter().flatten().collect();
        let is_needed = |name: &TopicPartition| {
            image
                .partition(&name.topic, name.partition)
                .is_some_and(|it| it.is_hosted_by(node) && !it.in_sync.contains(&node))
        };
        doomed.extend(
            self.replaced.lock().extract_if(.., |(name, _)| !is_needed(name)).map(|(_, folder)| folder),
        );
        if !doomed.is_empty() {
            // Unlinking a large log takes long, and a failover must not wait for it.
            spawn(blocking(move || {
                let errors = doomed.into_iter().filter_map(|folder| folder.remove().err());
                errors.for_each(|error| {
                    tracing::error!("cannot free the space of a deleted partition: {error}")
                });
            }));
        }
    }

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

    fn open_missing(&self, topics: &mut [Hosted]) {
        let mut missing = Vec::new();
        for (place, Hosted { topic, slots, .. }) in topics.iter_mut().enumerate() {
            slots.resize(topic.partitions.len(), Slot::Elsewhere);
            for (index, (slot, state)) in slots.iter_mut().zip(&topic.partitions).enumerate() {
                if !self.config.cluster.is_broker || !state.is_hosted_by(self.shared.node) {
                    *slot = Slot::Elsewhere;
                    continue;
                }
                if let Some(step) = mending::next_step(slot, state, self.shared.node, &self.disk_gate) {
                    *slot = self.mend(
                        step,
                        slot,
                        TopicPartition { topic: topic.name.clone(), partition: index as i32 },
                        state,
                    );
                }
                if matches!(slot, Slot::Elsewhere) {
                    missing.push((place, index));
                }
            }
        }
        let opened = in_parallel(&missing, |(place, index)| self.open(&topics[*place], *index as i32));
        missing.into_iter().zip(opened).for_each(|((place, index), slot)| topics[place].slots[index] = slot);
    }

    fn needs_mending(&self, hosted: &Hosted) -> bool {
        let mut replicas = hosted.slots.iter().zip(&hosted.topic.partitions);
        replicas
            .any(|(slot, state)| mending::next_step(slot, state, self.shared.node, &self.disk_gate).is_some())
    }

    fn mend(&self, step: Mend, slot: &Slot, name: TopicPartition, state: &PartitionState) -> Slot {
        if let Slot::Open(partition) = slot {
            tracing::warn!("{name} is damaged, and leaves the in-sync replicas to be copied again");
            // Were it opened again unsynced, the damage would pass for a torn write. A failure is logged.
            drop(partition.log.close());
            partition.abandon();
        }
        let set_aside = || storage::set_aside_damaged(&self.store, self.data_dir.join(name.to_string()));
        match step {
            Mend::Withdraw => Slot::Damaged(state.leader_epoch),
            Mend::Reopen => Slot::Elsewhere,
            Mend::Replace => match set_aside() {
                Ok(folder) => {
                    self.replaced.lock().push((name, folder));
                    Slot::Elsewhere
                }
                Err(error) => {
                    tracing::error!("{name} is offline, because it cannot be set aside: {error}");
                    Slot::Broken { lacked_space: error.is_out_of_space() }
                }
            },
        }
    }

    fn open(&self, hosted: &Hosted, partition: i32) -> Slot {
        let (name, id) = (TopicPartition { topic: hosted.topic.name.clone(), partition }, hosted.topic.id);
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

    /// Syncs and closes every log. Returns how many could not be synced.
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

fn assign(hosted: &Hosted, is_registered: bool) {
    let now = Now::read().instant;
    for (slot, state) in hosted.slots.iter().zip(&hosted.topic.partitions) {
        if let Slot::Open(partition) = slot {
            partition.log.reconfigure(hosted.config.clone());
            partition.assign(Some(state).filter(|_| is_registered), hosted.min_in_sync, now);
        }
    }
}
