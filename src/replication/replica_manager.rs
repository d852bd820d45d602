//! Keeps the partitions on this broker in step with the metadata: it opens, deletes and reconfigures their
//! logs, and makes each replica a leader or a follower.
//!
//! The manager publishes a new view only after it has done all that the new metadata asks for.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::damaged_replicas::{self, FailedReplicaAction};
use super::partition_context::PartitionContext;
use super::partition_view::{HostedPartition, HostedTopic, LocalReplica};
use super::removed_replicas::RemovedReplicas;
use super::{DiskGate, IsrChange, MetadataCache, Partition, PartitionView};
use crate::config::{Config, ThrottleSide};
use crate::metadata::{ConfigResource, MetadataImage, PartitionState};
use crate::platform::{Meter, Now, blocking, in_parallel, spawn};
use crate::storage::{self, DirPendingDeletion, Log, LogError, LogResult, LogStore};
use crate::types::{ClusterLevel, Id, NodeId, TopicId, TopicName, TopicPartition};

/// The offline replicas that are to be tried again now, by topic id and partition index.
type DueReplicas = BTreeSet<(TopicId, i32)>;

/// Owns the life cycle of this broker's replicas.
#[derive(Debug)]
pub struct ReplicaManager {
    pub(super) config: Arc<Config>,
    pub(super) store: Arc<LogStore>,
    pub(super) metadata_cache: Arc<MetadataCache>,
    pub(super) disk_gate: DiskGate,
    pub(super) data_dir: PathBuf,
    /// This process's incarnation id, which tells its registration from those of earlier processes.
    incarnation_id: Id,
    /// The directories of damaged logs. Each is kept until the new copy of its partition is in the ISR.
    damaged_dirs: Mutex<Vec<(TopicPartition, DirPendingDeletion)>>,
    context: Arc<PartitionContext>,
    /// Held while metadata is applied. The value is true once the logs are closed, and nothing is applied any
    /// more.
    apply_lock: Mutex<bool>,
}

impl ReplicaManager {
    /// The manager hosts nothing until the first [`ReplicaManager::apply_image`].
    pub fn new(
        config: Arc<Config>,
        store: Arc<LogStore>,
        data_dir: PathBuf,
        incarnation_id: Id,
        metadata_cache: Arc<MetadataCache>,
        disk_gate: DiskGate,
        meter: &Meter,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: PartitionContext::new(config.broker.node_id, store.clone(), meter),
            config,
            store,
            metadata_cache,
            disk_gate,
            data_dir,
            incarnation_id,
            damaged_dirs: Mutex::default(),
            apply_lock: Mutex::new(false),
        })
    }

    /// Waits until a leader on this broker has a pending ISR change, and returns all such changes by topic id
    /// and partition index, for an AlterPartition request. Later calls return a change again, until the
    /// metadata shows a new partition epoch.
    pub async fn pending_isr_changes(&self) -> Vec<((TopicId, i32), IsrChange)> {
        loop {
            // Take the entries out of the queue, because no partition may be locked while the queue's lock is
            // held.
            let mut listed = std::mem::take(&mut *self.context.alter_partition_queue.lock());
            let mut changes = Vec::new();
            listed.retain(|key, partition| {
                let change = partition.upgrade().and_then(|partition| partition.pending_isr_change());
                change.map(|change| changes.push((*key, change))).is_some()
            });
            if !changes.is_empty() {
                // Put back the partitions whose changes are still pending. An entry that was added in the
                // meantime wins.
                let mut queue = self.context.alter_partition_queue.lock();
                listed.append(&mut queue);
                *queue = listed;
                return changes;
            }
            self.context.alter_partition_queued.notified().await;
        }
    }

    /// Deletes the partition directories that `image` shows to be deleted or reassigned away, and sets aside
    /// those of partitions that it does not know. Call this only before the first [`Self::apply_image`], and
    /// with an image that is no older than this process's registration.
    pub fn clean_up_data_dir(&self, image: &MetadataImage) -> LogResult<()> {
        let is_known =
            |name: &TopicPartition| image.topic_with_partition(&name.topic, name.partition).is_some();
        let removed: HashSet<_> = image.removed_topics.iter().collect();
        let is_deleted = |id, name: &TopicPartition| {
            let state = image
                .topic_by_id(id)
                .filter(|topic| topic.name == name.topic)
                .and(image.partition(&name.topic, name.partition));
            removed.contains(&id) || state.is_some_and(|state| !state.is_hosted_by(self.context.node))
        };
        let deletions = RemovedReplicas::default();
        let cleaned = storage::clean_up_data_dir(&self.store, &self.data_dir, is_known, |id, name| {
            let is_deleted = is_deleted(id, name);
            if is_deleted {
                deletions.add(&name.topic, id, name.partition, None);
            }
            is_deleted
        });
        deletions.log(image);
        cleaned
    }

    /// Deletes, opens and reconfigures logs to match `image`, makes each replica a leader or a follower, and
    /// then publishes the new view. This is the work of Kafka's `ReplicaManager.applyDelta`. Blocks on the
    /// disk.
    pub fn apply_image(&self, image: Arc<MetadataImage>) {
        let is_closed = self.apply_lock.lock();
        if !*is_closed {
            if image.cluster_level() >= ClusterLevel::JOURNAL && !self.store.is_journal_enabled() {
                self.store.enable_journal(self.max_journal_bytes());
            }
            self.apply_to_topics(image, BTreeSet::new(), &DueReplicas::new());
        }
    }

    /// Applies the current image again to the topics that have a failed replica to act on. Call this when a
    /// log has turned out to be damaged, or to bring the offline replicas in `due` back. Blocks on the disk.
    pub(super) fn reapply_image(&self, due: &DueReplicas) {
        let is_closed = self.apply_lock.lock();
        if !*is_closed {
            let view = self.metadata_cache.view();
            let failed =
                view.topics.iter().filter(|(_, hosted)| self.has_failed_replica_to_handle(hosted, due));
            self.apply_to_topics(view.image.clone(), failed.map(|(name, _)| name.clone()).collect(), due);
        }
    }

    /// Applies `image` to the topics that differ from the current view's image, and to the topics in `names`.
    /// The caller must hold `apply_lock`.
    fn apply_to_topics(&self, image: Arc<MetadataImage>, mut names: BTreeSet<TopicName>, due: &DueReplicas) {
        let old = self.metadata_cache.view();
        let node = self.context.node;
        let registration =
            image.brokers.get(&node).filter(|broker| broker.process.incarnation_id == self.incarnation_id);
        let broker_epoch = registration.map(|broker| broker.epoch);
        let layers = image.config_layers(&self.config);
        let old_layers = old.image.config_layers(&self.config);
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

        let is_kept = |replica: &LocalReplica<'_>| {
            let topic = image.topic_by_id(replica.topic.id);
            let state = topic.and_then(|topic| topic.partitions.get(replica.index as usize));
            state.is_some_and(|state| state.is_hosted_by(node))
        };
        let hosted_before =
            names.iter().filter_map(|name| old.topics.get(name)).flat_map(|hosted| hosted.replicas());
        let deleted: Vec<_> = hosted_before.filter(|replica| !is_kept(replica)).collect();
        RemovedReplicas::log_hosted(&deleted, &image);
        self.delete_logs(&deleted, &image);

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
            let overrides = image.config(&ConfigResource::Topic(name.clone()));
            let config = Arc::new(layers.topic(overrides));
            affects_fetchers |= before.as_ref().is_none_or(|before| {
                before.topic != *topic
                    || before.config != config
                    || self.has_failed_replica_to_handle(before, due)
            });
            changed.push(HostedTopic {
                topic: topic.clone(),
                config,
                min_isr: layers.min_isr(overrides),
                partitions: before.as_ref().map(|hosted| hosted.partitions.clone()).unwrap_or_default(),
                traffic: before.map(|hosted| hosted.traffic.clone()).unwrap_or_default(),
            });
        }
        self.open_missing_logs(&mut changed, due);
        changed.iter().for_each(|hosted| apply_partition_states(hosted, broker_epoch.is_some()));

        let needs_replica_report = changed
            .iter()
            .flat_map(HostedTopic::replicas)
            .any(|replica| replica.partition.is_none() || replica.state.leader == NodeId::NONE);
        topics.extend(changed.into_iter().map(|hosted| (hosted.topic.name.clone(), Arc::new(hosted))));
        let verifies_transactions = layers.verifies_transactions();
        let throttle_rates = [ThrottleSide::Leader, ThrottleSide::Follower].map(|side| layers.throttle(side));
        let reassignment_rate = layers.reassignment_rate();
        affects_fetchers |=
            throttle_rates != old.throttle_rates || reassignment_rate != old.reassignment_rate;
        let view = PartitionView {
            image,
            node,
            broker_epoch,
            needs_replica_report,
            fetcher_assignment_version: old.fetcher_assignment_version + u64::from(affects_fetchers),
            throttle_rates,
            reassignment_rate,
            verifies_transactions,
            topics,
        };
        // Fail the requests that wait on a deleted replica only once the new view is in place, so that their
        // retries see the new view.
        self.metadata_cache.publish(view, || {
            deleted
                .iter()
                .filter_map(|replica| replica.partition)
                .for_each(|partition| partition.take_out_of_service())
        });
    }

    /// Deletes the logs of `replicas`. Also deletes each damaged log that was set aside, once `image` shows
    /// that its new copy is in the ISR, or that this broker no longer hosts the partition. The space is freed
    /// in the background.
    fn delete_logs(&self, replicas: &[LocalReplica<'_>], image: &MetadataImage) {
        let node = self.context.node;
        let mut dirs: Vec<_> =
            in_parallel(replicas, |replica| self.delete_log(replica)).into_iter().flatten().collect();
        let is_still_copying = |name: &TopicPartition| {
            image
                .partition(&name.topic, name.partition)
                .is_some_and(|state| state.is_hosted_by(node) && !state.isr.contains(&node))
        };
        dirs.extend(
            self.damaged_dirs.lock().extract_if(.., |(name, _)| !is_still_copying(name)).map(|(_, dir)| dir),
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
    fn delete_log(&self, replica: &LocalReplica<'_>) -> Option<DirPendingDeletion> {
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
    fn open_missing_logs(&self, topics: &mut [HostedTopic], due: &DueReplicas) {
        // Each log to open, as a position in `topics` and a partition index.
        let mut missing = Vec::new();
        for (position, HostedTopic { topic, partitions, .. }) in topics.iter_mut().enumerate() {
            partitions.resize(topic.partitions.len(), HostedPartition::NotHosted);
            for (index, (hosted, state)) in partitions.iter_mut().zip(&topic.partitions).enumerate() {
                if !self.config.cluster.is_broker || !state.is_hosted_by(self.context.node) {
                    *hosted = HostedPartition::NotHosted;
                    continue;
                }
                let is_due = due.contains(&(topic.id, index as i32));
                if let Some(action) = damaged_replicas::next_action(hosted, state, self.context.node, is_due)
                {
                    let name = TopicPartition { topic: topic.name.clone(), partition: index as i32 };
                    *hosted = self.handle_failed_replica(action, hosted, name, state);
                }
                if matches!(hosted, HostedPartition::NotHosted) {
                    missing.push((position, index));
                }
            }
        }
        let opened =
            in_parallel(&missing, |(position, index)| self.open_log(&topics[*position], *index as i32));
        for ((position, index), hosted) in missing.into_iter().zip(opened) {
            topics[position].partitions[index] = hosted;
        }
    }

    /// Whether an action is due for any failed replica of the topic.
    fn has_failed_replica_to_handle(&self, hosted: &HostedTopic, due: &DueReplicas) -> bool {
        let mut replicas = (0..).zip(&hosted.partitions).zip(&hosted.topic.partitions);
        replicas.any(|((index, replica), state)| {
            let is_due = due.contains(&(hosted.topic.id, index));
            damaged_replicas::next_action(replica, state, self.context.node, is_due).is_some()
        })
    }

    /// Carries out `action`, and returns the replica's new entry. `NotHosted` tells the caller to open the
    /// log.
    fn handle_failed_replica(
        &self,
        action: FailedReplicaAction,
        hosted: &HostedPartition,
        name: TopicPartition,
        state: &PartitionState,
    ) -> HostedPartition {
        debug_assert_eq!(
            matches!(hosted, HostedPartition::Open(_)),
            matches!(action, FailedReplicaAction::TakeOffline | FailedReplicaAction::AwaitNewEpoch),
            "{name} must go offline before it is replaced or reopened"
        );
        if let HostedPartition::Open(partition) = hosted {
            if matches!(action, FailedReplicaAction::TakeOffline) {
                tracing::warn!("{name} is damaged, and leaves the ISR to be copied again");
                // Close the log cleanly, which syncs it. If it were reopened without that, recovery could take
                // the damage for a torn write, and drop every record after it. The log reports a failure itself.
                drop(partition.log.close());
            }
            partition.take_out_of_service();
        }
        let set_aside = || storage::set_aside_damaged(&self.store, self.data_dir.join(name.to_string()));
        match action {
            FailedReplicaAction::TakeOffline => HostedPartition::Damaged(state.leader_epoch),
            FailedReplicaAction::AwaitNewEpoch => HostedPartition::Reopening(state.leader_epoch),
            FailedReplicaAction::Reopen => {
                tracing::info!("{name} was offline, and is opened again");
                HostedPartition::NotHosted
            }
            FailedReplicaAction::Replace => match set_aside() {
                Ok(dir) => {
                    self.damaged_dirs.lock().push((name, dir));
                    HostedPartition::NotHosted
                }
                Err(error) => {
                    tracing::error!("{name} is offline, because it cannot be set aside: {error}");
                    self.open_failed(&name)
                }
            },
        }
    }

    /// Opens and recovers one partition's log, or starts an empty one. A failure takes only this replica
    /// offline.
    fn open_log(&self, hosted: &HostedTopic, partition: i32) -> HostedPartition {
        let name = TopicPartition { topic: hosted.topic.name.clone(), partition };
        let id = hosted.topic.id;
        match Log::open(&self.store, self.data_dir.join(name.to_string()), id, hosted.config.clone()) {
            Ok(log) => HostedPartition::Open(Partition::new(name, id, log, self.context.clone())),
            Err(error) => {
                tracing::error!("{name} is offline, and its segments are left as they are: {error}");
                let epoch = hosted.topic.partitions[partition as usize].leader_epoch;
                if matches!(error, LogError::Damaged { .. }) {
                    HostedPartition::Damaged(epoch)
                } else {
                    self.open_failed(&name)
                }
            }
        }
    }

    fn open_failed(&self, name: &TopicPartition) -> HostedPartition {
        let had_records = storage::may_hold_records(&self.store, self.data_dir.join(name.to_string()));
        HostedPartition::OpenFailed { had_records }
    }

    /// Syncs and closes every log, and returns how many could not be synced. No metadata is applied
    /// afterwards.
    pub fn close(&self) -> usize {
        *self.apply_lock.lock() = true;
        let view = self.metadata_cache.view();
        let partitions: Vec<_> = view.open_partitions().collect();
        let failures = self.store.close_all(&partitions.iter().map(|it| &it.log).collect::<Vec<_>>());
        for (position, error) in &failures {
            tracing::error!("cannot sync {}: {error}", partitions[*position].name);
        }
        partitions.iter().for_each(|partition| partition.take_out_of_service());
        failures.len()
    }
}

/// Gives each open replica of the topic its settings and its partition state, by which it becomes a leader or
/// a follower. No replica takes a role unless this process is registered.
fn apply_partition_states(hosted: &HostedTopic, is_registered: bool) {
    let now = Now::read().instant;
    for (replica, state) in hosted.partitions.iter().zip(&hosted.topic.partitions) {
        if let HostedPartition::Open(partition) = replica {
            partition.log.reconfigure(hosted.config.clone());
            partition.apply_partition_state(Some(state).filter(|_| is_registered), hosted.min_isr, now);
        }
    }
}
