//! Fetches the committed metadata from the active controller, and hands each new [`MetadataImage`] to the
//! replica manager. This is the work of Kafka's `MetadataLoader` and `BrokerMetadataPublisher`.
//!
//! The image only moves forward. A broker stores no metadata, so it starts from an empty image, and it
//! applies no image to its logs until one holds this process's registration.

use std::sync::Arc;

use super::{LifecycleManager, REQUEST_TIMEOUT};
use crate::config::Config;
use crate::controller::{FetchMetadata, MetadataDelta, ReplicaLogEnd, ReplicaReport};
use crate::metadata::MetadataImage;
use crate::platform::{blocking, off_workers_if};
use crate::protocol::wire::Malformed;
use crate::quorum::QuorumError;
use crate::replication::{LocalReplica, PartitionView};
use crate::types::{ClusterLevel, NodeId};

/// In a cluster with more partitions than this, the replica report is built off the async workers.
const MAX_INLINE_PARTITIONS: usize = 5000;

impl LifecycleManager {
    /// Fetches and applies each [`MetadataDelta`], and keeps the replica report for the heartbeats up to
    /// date. Returns only after an error that stops the node.
    pub(super) async fn follow_metadata(self: Arc<Self>) {
        let node = self.config.broker.node_id;
        let wait = self.config.broker.heartbeat_interval;
        let mut image = Arc::<MetadataImage>::default();
        let mut is_publishing = !self.config.cluster.is_broker;
        // The replica manager's trouble count when the last report was built.
        let mut reported_fault_count = None;
        loop {
            let request =
                FetchMetadata { node, after_index: image.index, max_wait_ms: wait.as_millis() as u64 };
            let delta = self.request_with_retries(request, wait + REQUEST_TIMEOUT).await;
            let is_empty = matches!(&delta, MetadataDelta::Batches(batches) if batches.is_empty());
            if !is_empty {
                let membership = self.clone();
                match blocking(move || membership.apply_delta(image, delta, is_publishing)).await {
                    Ok(applied) => (image, is_publishing) = applied,
                    Err(error) => return self.locator.fail(error),
                }
            }
            // Building a report looks at every replica. So while all is well, it is done only if the replica
            // manager has counted a fault. A failed log is noticed within one heartbeat interval.
            let fault_count = Some(self.replica_manager.fault_count());
            let view = self.metadata_cache.view();
            let was_healthy = self.report.borrow().as_ref().is_some_and(ReplicaReport::is_all_well);
            let is_due = fault_count != reported_fault_count || !was_healthy || !view.is_unfenced();
            if view.broker_epoch.is_some() && is_due {
                reported_fault_count = fault_count;
                let is_long = view.image.user_partitions > MAX_INLINE_PARTITIONS;
                let report = Some(off_workers_if(is_long, || build_replica_report(&view, &self.config)));
                // A fenced broker sends even an unchanged report, because the heartbeat that follows asks for
                // unfencing.
                self.report
                    .send_if_modified(|old| std::mem::replace(old, report) != *old || !view.is_unfenced());
            }
        }
    }

    /// Applies `delta` to `image`. Returns the new image, and whether images are being published to the
    /// replica manager. It waits for the disk.
    ///
    /// A broker begins to publish with the first image that holds this process's registration. An earlier
    /// image may be older than the logs on disk, and acting on it could delete or truncate logs wrongly.
    fn apply_delta(
        &self,
        image: Arc<MetadataImage>,
        delta: MetadataDelta,
        was_publishing: bool,
    ) -> Result<(Arc<MetadataImage>, bool), QuorumError> {
        let image = next_image(image, delta).map_err(QuorumError::Unreadable)?;
        let registration = image.brokers.get(&self.config.broker.node_id);
        let is_publishing = was_publishing
            || registration.is_some_and(|registration| {
                registration.process.incarnation_id == self.locator.identity.incarnation_id
            });
        if image.cluster_level() > ClusterLevel::NEWEST {
            return Err(QuorumError::NewerLevel(image.cluster_level()));
        }
        if is_publishing {
            self.locator.identity.raise_format(image.cluster_level())?;
        }
        if is_publishing && !was_publishing {
            self.replica_manager.apply_first_image(image.clone()).map_err(QuorumError::Sweep)?;
        } else if is_publishing {
            self.replica_manager.apply_image(image.clone());
        }
        Ok((image, is_publishing))
    }
}

/// Returns the image that `delta` leads to. An older snapshot, or a batch that was decided on another image,
/// is ignored.
fn next_image(mut image: Arc<MetadataImage>, delta: MetadataDelta) -> Result<Arc<MetadataImage>, Malformed> {
    match delta {
        MetadataDelta::Snapshot(later) if later.index > image.index => return Ok(later),
        MetadataDelta::Snapshot(_) => {}
        MetadataDelta::Batches(batches) => {
            for (index, batch) in batches {
                if batch.base_index == image.index {
                    Arc::make_mut(&mut image).replay_batch(index, &batch)?;
                }
            }
        }
    }
    Ok(image)
}

/// Lists this broker's offline and damaged replicas, and the log ends of its leaderless partitions. A
/// partition that no other broker hosts is left out, because the controller could elect no other leader for
/// it, unless its log is being opened again and so needs an election of its own.
fn build_replica_report(view: &PartitionView, config: &Config) -> ReplicaReport {
    let is_cordoned = view.image.config_layers(config).are_all_log_dirs_cordoned();
    let mut report = ReplicaReport { is_cordoned, ..ReplicaReport::default() };
    let is_unfenced = view.is_unfenced();
    let is_reported = |replica: &LocalReplica<'_>| {
        replica.state.is_hosted_by_other_than(view.node)
            || replica.reopening_after_epoch.is_some()
            || (is_unfenced && replica.state.leader == NodeId::NONE)
    };
    for replica in view.replicas().filter(is_reported) {
        let key = (replica.topic.id, replica.index);
        let state = replica.state;
        report.damaged.extend(replica.damaged_in_epoch.map(|epoch| (key, epoch)));
        report.lost.extend(replica.is_lost.then_some(key));
        report.reopening.extend(replica.reopening_after_epoch.map(|epoch| (key, epoch)));
        match replica.partition.and_then(|partition| partition.last_epoch_and_end_offset().ok()) {
            None => _ = report.offline.insert(key),
            Some((last_epoch, log_end_offset)) if state.leader == NodeId::NONE => {
                report.log_ends.insert(
                    key,
                    ReplicaLogEnd { leader_epoch: state.leader_epoch, last_epoch, log_end_offset },
                );
            }
            Some(_) => {}
        }
    }
    report
}
