//! Takes over the share groups and streams groups of a cluster that was imported from Kafka.
//!
//! Kafka keeps a share group's progress in a topic of its own, on other nodes than the group. So the import of one
//! node cannot convert it, and the running cluster does: the leader of the first partition of `__consumer_offsets`
//! reads each partition of both topics on its leader, and hands what it finds to the groups' coordinators. Until that
//! is done, no such group is served, so the work can be repeated after any failure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::broker_channel::BrokerChannel;
use crate::config::{CONSUMER_OFFSETS, KAFKA_SHARE_GROUP_STATE};
use crate::coordinator::{Coordinator, partition_for};
use crate::group::{GroupShard, ImportedGroupState, ImportedLog};
use crate::membership::LifecycleManager;
use crate::network::rpc;
use crate::platform::{Meter, blocking, off_workers};
use crate::protocol::{ErrorCode, message};
use crate::replication::{MetadataCache, log_error_code};
use crate::storage::LogError;
use crate::types::{Offset, TopicPartition};

/// A read scans a whole partition, which may have many gigabytes.
const READ_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const RETRY_BACKOFF: Duration = Duration::from_millis(100);
/// After this many failed attempts at one partition, the log says so, once a minute.
const QUIET_ATTEMPTS: u32 = 100;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

type GroupStates = Vec<(String, ImportedGroupState)>;

message! {
    /// Asks a partition's leader for the groups in its log.
    pub struct ReadImportedGroups {
        partition: TopicPartition,
    }

    /// Hands groups to the coordinator of one partition of `__consumer_offsets`.
    pub struct AdoptImportedGroups {
        shard: i32,
        states: GroupStates,
    }
}

rpc! {
    ReadImportedGroups: ReadImportedGroups -> Result<GroupStates, ErrorCode>;
    AdoptImportedGroups: AdoptImportedGroups -> Result<(), ErrorCode>;
}

pub(super) struct GroupImporter {
    pub metadata_cache: Arc<MetadataCache>,
    pub channel: Arc<BrokerChannel>,
    pub groups: Arc<Coordinator<GroupShard>>,
    pub membership: Arc<LifecycleManager>,
    pub meter: Arc<Meter>,
}

impl GroupImporter {
    /// Ends as soon as the metadata shows that nothing is to be taken over, which in most clusters is at once.
    pub async fn run(self: Arc<Self>) {
        let cache = &self.metadata_cache;
        let is_done = cache.view_where(|view| view.image.index > 0 && !view.image.has_groups_to_import());
        let work = async {
            let view = cache.view_where(|view| view.leader_partition(CONSUMER_OFFSETS, 0).is_ok()).await;
            let topics =
                [CONSUMER_OFFSETS, KAFKA_SHARE_GROUP_STATE].map(|name| view.image.topics.get(name).cloned());
            drop(view);
            for topic in topics.into_iter().flatten() {
                for partition in 0..topic.partitions.len() as i32 {
                    self.take_over(TopicPartition { topic: topic.name.clone(), partition }).await;
                }
            }
            self.membership.finish_group_import().await;
        };
        tokio::select! {
            biased;
            _ = is_done => {}
            () = work => {}
        }
    }

    async fn take_over(&self, partition: TopicPartition) {
        for attempt in 1.. {
            let Err(code) = self.try_take_over(&partition).await else { return };
            if attempt > QUIET_ATTEMPTS && self.meter.may_log_every(WARNING_INTERVAL, "group import") {
                tracing::warn!(
                    "share groups and streams groups wait, because the imported {partition} cannot be taken over yet \
                     ({code}); start every broker that has a replica of it or of {CONSUMER_OFFSETS}"
                );
            }
            tokio::time::sleep(RETRY_BACKOFF).await;
        }
    }

    async fn try_take_over(&self, partition: &TopicPartition) -> Result<(), ErrorCode> {
        let view = self.metadata_cache.view();
        // An operator may have deleted the topic, to give up the progress in a partition that is lost.
        if !view.image.topics.contains_key(&partition.topic) {
            return Ok(());
        }
        let request = ReadImportedGroups { partition: partition.clone() };
        let states =
            match view.leader(&partition.topic, partition.partition).ok_or(ErrorCode::LeaderNotAvailable)? {
                leader if leader == view.node => self.read(request).await?,
                leader => self
                    .channel
                    .call_within(leader, &request, READ_TIMEOUT)
                    .await
                    .ok_or(ErrorCode::NetworkException)??,
            };
        let shards =
            view.image.topics.get(CONSUMER_OFFSETS).ok_or(ErrorCode::NotCoordinator)?.partitions.len();
        let mut by_shard = BTreeMap::<i32, GroupStates>::new();
        states
            .into_iter()
            .for_each(|state| by_shard.entry(partition_for(&state.0, shards)).or_default().push(state));
        for (shard, states) in by_shard {
            let request = AdoptImportedGroups { shard, states };
            self.channel.call_leader(CONSUMER_OFFSETS, shard, request, |it| self.adopt(it)).await??;
        }
        Ok(())
    }

    pub async fn read(
        &self,
        ReadImportedGroups { partition: name }: ReadImportedGroups,
    ) -> Result<GroupStates, ErrorCode> {
        let partition = self.metadata_cache.view().leader_partition(&name.topic, name.partition)?.clone();
        let read = blocking(move || {
            let mut log = ImportedLog::default();
            let damaged = |why| LogError::Damaged { path: name.to_string().into(), why: format!("{why}") };
            partition
                .scan(Offset(0), |batch| log.replay(&name.topic, batch).map(|()| true).map_err(damaged))?;
            Ok(log.into_states())
        });
        read.await.map_err(|error| log_error_code(&error))
    }

    pub async fn adopt(
        &self,
        AdoptImportedGroups { shard, states }: AdoptImportedGroups,
    ) -> Result<(), ErrorCode> {
        let shard = self.groups.shard(shard)?;
        let adopted = shard.run(|shard, step| {
            // A late copy of this request must not bring back a group that has been deleted since.
            if step.image.has_groups_to_import() {
                off_workers(|| {
                    states
                        .into_iter()
                        .for_each(|(group_id, state)| shard.adopt_imported(step, &group_id, state))
                });
            }
        });
        adopted.await
    }
}
