//! Keeps the partitions on this broker in step with the metadata: it opens, deletes and reconfigures their
//! logs, and makes each replica a leader or a follower.
//!
//! The manager publishes a new view only after it has done all that the new metadata asks for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::damaged_replicas::{self, FailedReplicaAction};
use super::partition_context::PartitionContext;
use super::partition_view::{HostedPartition, HostedTopic, LocalReplica};
use super::removed_replicas::{RemovedReplicas, remove_in_background};
use super::tiered::apply_tiered_states;
use super::topic_updates::{TopicUpdate, TopicUpdates};
use super::{IsrChange, LogDirs, MetadataCache, Partition, PartitionView};
use crate::config::{Config, ThrottleSide};
use crate::metadata::{MetadataImage, PartitionState};
use crate::platform::{Meter, in_parallel};
use crate::remote::RemoteReader;
use crate::storage::{self, DirPendingDeletion, Log, LogError, LogStore};
use crate::types::{ClusterLevel, Id, NodeId, TopicId, TopicName, TopicPartition};

/// The offline replicas that are to be tried again now, by topic id and partition index.
type DueReplicas = BTreeSet<(TopicId, i32)>;

/// An image that concerns this many partitions counts as a large change.
const LARGE_CHANGE_PARTITIONS: usize = 1000;

/// Owns the life cycle of this broker's replicas.
#[derive(Debug)]
pub struct ReplicaManager {
    pub(super) config: Arc<Config>,
    pub(super) metadata_cache: Arc<MetadataCache>,
    /// This process's incarnation id, which tells its registration from those of earlier processes.
    incarnation_id: Id,
    /// The directories of damaged logs. Each is kept until the new copy of its partition is in the ISR.
    damaged_dirs: Mutex<Vec<(TopicPartition, DirPendingDeletion)>>,
    pub(super) context: Arc<PartitionContext>,
    /// Held while metadata is applied. The value is true once the logs are closed, and nothing is applied any
    /// more.
    apply_lock: Mutex<bool>,
    /// How many views have changed this broker's registration, or a replica that is offline or has no leader.
    faulty_views: AtomicU64,
    /// Notified after each large change.
    pub(super) large_change_applied: Notify,
}

impl ReplicaManager {
    /// The manager hosts nothing until the first [`ReplicaManager::apply_image`].
    pub fn new(
        config: Arc<Config>,
        log_dirs: Arc<LogDirs>,
        incarnation_id: Id,
        metadata_cache: Arc<MetadataCache>,
        remote: Option<Arc<RemoteReader>>,
        meter: &Meter,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: PartitionContext::new(config.broker.node_id, log_dirs, remote, meter),
            config,
            metadata_cache,
            incarnation_id,
            damaged_dirs: Mutex::default(),
            apply_lock: Mutex::new(false),
            faulty_views: AtomicU64::new(0),
            large_change_applied: Notify::new(),
        })
    }

    /// A number that rises whenever a replica here may have gone offline or lost its leader, and when this
    /// broker's registration changes. Read it before the view. A caller that then finds every replica healthy
    /// need not look again until the number has risen.
    pub fn fault_count(&self) -> u64 {
        let failures = self.log_dirs().all().iter().map(|dir| dir.store.failure_count.load(Ordering::SeqCst));
        failures.sum::<u64>() + self.faulty_views.load(Ordering::SeqCst)
    }

    pub fn log_dirs(&self) -> &Arc<LogDirs> {
        &self.context.log_dirs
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

    /// Deletes, opens and reconfigures logs to match `image`, makes each replica a leader or a follower, and
    /// then publishes the new view. This is the work of Kafka's `ReplicaManager.applyDelta`. Blocks on the
    /// disk.
    pub fn apply_image(&self, image: Arc<MetadataImage>) {
        let is_closed = self.apply_lock.lock();
        if !*is_closed {
            for dir in self.log_dirs().present() {
                if image.cluster_level() >= ClusterLevel::JOURNAL && !dir.store.is_journal_enabled() {
                    dir.store.enable_journal(self.max_journal_bytes(dir));
                }
            }
            self.apply_to_topics(image, BTreeSet::new(), &DueReplicas::new());
            self.log_dirs().note_if_none_is_lost();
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

    /// Applies `image` to the partitions that differ from the current view's image, and to all partitions of
    /// the topics in `forced`. The caller must hold `apply_lock`.
    fn apply_to_topics(&self, image: Arc<MetadataImage>, forced: BTreeSet<TopicName>, due: &DueReplicas) {
        let old = self.metadata_cache.view();
        let node = self.context.node;
        let registration = image.brokers.get(&node);
        let has_new_registration = registration != old.image.brokers.get(&node);
        let own_registration = registration.filter(|it| it.process.incarnation_id == self.incarnation_id);
        let broker_epoch = own_registration.map(|broker| broker.epoch);
        let layers = image.config_layers(&self.config);

        let mut updates = TopicUpdates::between(&old, &image, layers, broker_epoch.is_some(), &forced);
        RemovedReplicas::log_hosted(&updates.deleted_replicas, &image);
        self.delete_logs(&updates.deleted_replicas, &image);
        self.open_missing_logs(&mut updates.changed, due, &image);
        let mut topics = old.topics.clone();
        for name in &updates.removed {
            topics.remove(name);
        }
        updates.changed.iter().for_each(|update| update.apply_settings(&image));
        apply_tiered_states(&old, &image, &updates, broker_epoch.is_some());
        for update in &updates.changed {
            update.apply_partition_states(broker_epoch.is_some());
            topics.insert(update.hosted.topic.name.clone(), Arc::new(update.hosted.clone()));
        }

        // The replica report says whether every log directory is cordoned.
        let has_new_settings = layers.broker != old.image.config_layers(&self.config).broker;
        let verifies_transactions = layers.verifies_transactions();
        let throttle_rates = [ThrottleSide::Leader, ThrottleSide::Follower].map(|side| layers.throttle(side));
        let reassignment_rate = layers.reassignment_rate();
        let changed_replicas = updates.replicas().chain(updates.deleted_replicas.iter().copied());
        let replica_changes = old.replica_changes.followed_by(changed_replicas);
        let view = PartitionView {
            image,
            node,
            broker_epoch,
            replica_changes,
            throttle_rates,
            reassignment_rate,
            verifies_transactions,
            topics,
        };
        self.metadata_cache.publish(view, || {
            // Fail the requests that wait on a deleted replica only once the new view is in place, so that
            // their retries see the new view.
            let deleted = updates.deleted_replicas.iter().filter_map(|replica| replica.partition);
            deleted.for_each(|partition| partition.take_out_of_service());
            // Look for trouble only now too. A new log may have failed, and raised the count, while it was in
            // no view.
            let is_troubled = |it: LocalReplica<'_>| it.state.leader == NodeId::NONE || it.is_offline();
            if has_new_registration || has_new_settings || updates.replicas().any(is_troubled) {
                self.faulty_views.fetch_add(1, Ordering::SeqCst);
            }
        });
        if updates.partition_count() >= LARGE_CHANGE_PARTITIONS {
            self.large_change_applied.notify_one();
        }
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
        remove_in_background(dirs);
    }

    /// Deletes one replica's log, and logs any failure. Returns the renamed directory, if its files are yet
    /// to be removed.
    fn delete_log(&self, replica: &LocalReplica<'_>) -> Option<DirPendingDeletion> {
        let name = TopicPartition { topic: replica.topic.name.clone(), partition: replica.index };
        let dirs = self.log_dirs();
        // What a failure leaves of the copy is removed at the next start.
        drop(dirs.cancel_move(&name));
        let dir = dirs.dir_of(&name);
        let is_out_of_reach = dirs.is_missing_and_lost(&name).is_some() || !dir.is_online();
        dirs.forget(&name);
        let deleted = match replica.partition {
            // The start that finds the directory working again removes the log.
            _ if is_out_of_reach => Ok(replica.partition.and_then(|partition| {
                partition.log.stop();
                None
            })),
            Some(partition) => partition.log.delete().map(Some),
            None => storage::delete_unopened(&dir.store, dir.path.join(name.to_string()), replica.topic.id)
                .map(|()| None),
        };
        deleted.inspect_err(|error| tracing::error!("cannot delete {name}: {error}")).ok()?
    }

    /// Acts on the failed replicas among the partitions that `updates` concern, and opens in parallel the
    /// logs that this broker should have and does not.
    fn open_missing_logs(&self, updates: &mut [TopicUpdate], due: &DueReplicas, image: &MetadataImage) {
        // Each log to open, as a position in `updates` and a partition index.
        let mut missing = Vec::new();
        let mut names = Vec::new();
        for (position, update) in updates.iter_mut().enumerate() {
            let topic = update.hosted.topic.clone();
            for index in update.indexes.clone() {
                let state = &topic.partitions[index];
                let hosted = &update.hosted.partitions[index];
                if !self.config.cluster.is_broker || !state.is_hosted_by(self.context.node) {
                    if !matches!(hosted, HostedPartition::NotHosted) {
                        update.set_entry(index, HostedPartition::NotHosted);
                    }
                    continue;
                }
                let name = || TopicPartition { topic: topic.name.clone(), partition: index as i32 };
                if matches!(hosted, HostedPartition::NotHosted)
                    && let Some(is_lost) = self.log_dirs().is_missing_and_lost(&name())
                {
                    update.set_entry(index, HostedPartition::Missing { is_lost });
                }
                let hosted = &update.hosted.partitions[index];
                let is_due = due.contains(&(topic.id, index as i32));
                if let Some(action) = damaged_replicas::next_action(hosted, state, self.context.node, is_due)
                {
                    let entry = self.handle_failed_replica(action, hosted, name(), state);
                    update.set_entry(index, entry);
                }
                if matches!(update.hosted.partitions[index], HostedPartition::NotHosted) {
                    missing.push((position, index));
                    names.push(name());
                }
            }
        }
        self.log_dirs().place(&names, image.cluster_level(), image.config_layers(&self.config));
        let mut opened = in_parallel(&missing, |(position, index)| {
            self.open_log(&updates[*position].hosted, *index as i32)
        });
        self.sync_recovered_logs(&mut opened);
        for ((position, index), entry) in missing.into_iter().zip(opened) {
            updates[position].set_entry(index, entry);
        }
    }

    /// Whether an action is due for any failed replica of the topic.
    fn has_failed_replica_to_handle(&self, hosted: &HostedTopic, due: &DueReplicas) -> bool {
        let mut replicas = (0..).zip(hosted.partitions.iter()).zip(&hosted.topic.partitions);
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
        let dir = self.log_dirs().dir_of(&name);
        let set_aside = || storage::set_aside_damaged(&dir.store, dir.path.join(name.to_string()));
        match action {
            FailedReplicaAction::TakeOffline => HostedPartition::Damaged(state.leader_epoch),
            FailedReplicaAction::AwaitNewEpoch => HostedPartition::Reopening(state.leader_epoch),
            FailedReplicaAction::Reopen => {
                tracing::info!("{name} was offline, and is opened again");
                HostedPartition::NotHosted
            }
            FailedReplicaAction::BeginAgain => {
                if !state.is_hosted_by_other_than(self.context.node) {
                    tracing::warn!(
                        "the only replica of {name} was in a directory that is given up, so it begins again empty"
                    );
                }
                self.log_dirs().forget(&name);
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

    /// Syncs what recovery has kept of the logs in `opened`. A replica for which that fails goes offline.
    fn sync_recovered_logs(&self, opened: &mut [HostedPartition]) {
        let unsynced = |(position, entry): (usize, &HostedPartition)| match entry {
            HostedPartition::Open(partition) if partition.log.needs_recovery_checkpoint() => {
                Some((position, partition.clone()))
            }
            _ => None,
        };
        let recovered: Vec<_> = opened.iter().enumerate().filter_map(unsynced).collect();
        let partitions: Vec<_> = recovered.iter().map(|(_, partition)| partition).collect();
        for (failed, error) in self.log_dirs().for_logs_by_dir(&partitions, LogStore::checkpoint_all) {
            let (position, partition) = &recovered[failed];
            tracing::error!("{} is offline, and its segments are left as they are: {error}", partition.name);
            partition.log.stop();
            opened[*position] = self.open_failed(&partition.name);
        }
        for dir in self.log_dirs().present() {
            dir.store.sync_opened(opened.iter().filter_map(|entry| match entry {
                HostedPartition::Open(partition) if partition.log.is_in(&dir.store) => Some(&partition.log),
                _ => None,
            }));
        }
    }

    /// Opens and recovers one partition's log, or starts an empty one. A failure takes only this replica
    /// offline.
    fn open_log(&self, hosted: &HostedTopic, partition: i32) -> HostedPartition {
        let name = TopicPartition { topic: hosted.topic.name.clone(), partition };
        let id = hosted.topic.id;
        let dir = self.log_dirs().dir_of(&name);
        match Log::open_unsynced(&dir.store, dir.path.join(name.to_string()), id, hosted.config.clone()) {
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
        let dir = self.log_dirs().dir_of(name);
        let had_records = storage::may_hold_records(&dir.store, dir.path.join(name.to_string()));
        HostedPartition::OpenFailed { had_records }
    }

    /// Syncs and closes every log, and returns how many could not be synced. No metadata is applied
    /// afterwards.
    pub fn close(&self) -> usize {
        *self.apply_lock.lock() = true;
        let view = self.metadata_cache.view();
        let partitions: Vec<_> = view.open_partitions().collect();
        self.log_dirs().stop_moves();
        let mut failures = self.log_dirs().for_logs_by_dir(&partitions, LogStore::close_all);
        // A directory's failure has been reported when it went offline.
        failures.retain(|(position, _)| partitions[*position].log_dir().is_online());
        for (position, error) in &failures {
            tracing::error!("cannot sync {}: {error}", partitions[*position].name);
        }
        partitions.iter().for_each(|partition| partition.take_out_of_service());
        failures.len()
    }
}
