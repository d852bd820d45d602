//! Fetches the committed metadata from the active controller, and hands each new [`MetadataImage`] to the
//! replica manager. This is the work of Kafka's `MetadataLoader` and `BrokerMetadataPublisher`.
//!
//! The image only moves forward. A broker stores no metadata, so it starts from an empty image, and it
//! applies no image to its logs until one holds this process's registration.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Membership, TIMEOUT};
use crate::controller::{LogEnd, News, Observe, Report};
use crate::metadata::Image;
use crate::platform::blocking;
use crate::protocol::wire::Malformed;
use crate::quorum::QuorumError;
use crate::replication::View;
use crate::types::{Level, NodeId};

impl Membership {
    /// Fetches and applies each [`MetadataDelta`], and keeps the replica report for the heartbeats up to
    /// date. Returns only after an error that stops the node.
    pub(super) async fn follow_metadata(self: Arc<Self>) {
        let node = self.config.broker.node_id;
        let wait = self.config.broker.heartbeat_interval;
        let mut image = Arc::<Image>::default();
        let mut is_publishing = !self.config.cluster.is_broker;
        let mut examined_at = Instant::now();
        loop {
            let request = Observe { node, after: image.index, max_wait_ms: wait.as_millis() as u64 };
            let delta = self.insist(request, wait + TIMEOUT).await;
            let is_empty = matches!(&delta, News::Changes(batches) if batches.is_empty());
            if !is_empty {
                let membership = self.clone();
                match blocking(move || membership.act_on(image, delta, is_publishing)).await {
                    Ok(applied) => (image, is_publishing) = applied,
                    Err(error) => return self.contacts.fail(error),
                }
            }
            let view = self.metadata_cache.view();
            // Building a report looks at every replica, which is too costly for each metadata change. So
            // while all is well it is done once in each heartbeat interval, which is how soon a failed log is
            // noticed.
            let was_healthy = self.report.borrow().as_ref().is_some_and(|it| *it == Report::default());
            let is_due = is_empty || examined_at.elapsed() >= wait || !view.is_active();
            if view.broker_epoch.is_some() && (is_due || !was_healthy || view.brings_trouble) {
                examined_at = Instant::now();
                let report = Some(report(&view));
                // A fenced broker sends even an unchanged report, because the heartbeat that follows asks for
                // unfencing.
                self.report
                    .send_if_modified(|old| std::mem::replace(old, report) != *old || !view.is_active());
            }
        }
    }

    /// Applies `delta` to `image`. Returns the new image, and whether images are being published to the
    /// replica manager. It waits for the disk.
    ///
    /// A broker begins to publish with the first image that holds this process's registration. An earlier
    /// image may be older than the logs on disk, and acting on it could delete or truncate logs wrongly.
    fn act_on(
        &self,
        image: Arc<Image>,
        delta: News,
        was_publishing: bool,
    ) -> Result<(Arc<Image>, bool), QuorumError> {
        let image = advance(image, delta).map_err(QuorumError::Unreadable)?;
        let registration = image.brokers.get(&self.config.broker.node_id);
        let is_publishing = was_publishing
            || registration.is_some_and(|registration| {
                registration.process.incarnation == self.contacts.identity.incarnation
            });
        if image.cluster_level() > Level::NEWEST {
            return Err(QuorumError::NewerLevel(image.cluster_level()));
        }
        if is_publishing {
            self.contacts.identity.raise_format(image.cluster_level())?;
        }
        if is_publishing && !was_publishing {
            self.replica_manager.sweep(&image).map_err(QuorumError::Sweep)?;
        }
        if is_publishing {
            self.replica_manager.apply(image.clone());
        }
        Ok((image, is_publishing))
    }
}

/// Returns the image that `delta` leads to. An older snapshot, or a batch that was decided on another image,
/// is ignored.
fn advance(mut image: Arc<Image>, delta: News) -> Result<Arc<Image>, Malformed> {
    match delta {
        News::Image(later) if later.index > image.index => return Ok(later),
        News::Image(_) => {}
        News::Changes(batches) => {
            for (index, batch) in batches {
                if batch.base == image.index {
                    Arc::make_mut(&mut image).advance(index, &batch)?;
                }
            }
        }
    }
    Ok(image)
}

/// Lists this broker's offline and damaged replicas, and the log ends of its leaderless partitions. A
/// partition that no other broker hosts is left out, because the controller could elect no other leader for
/// it.
fn report(view: &View) -> Report {
    let mut report = Report::default();
    for replica in view.replicas().filter(|it| it.state.has_other_than(view.node)) {
        let key = (replica.topic.id, replica.index);
        let state = replica.state;
        report.damaged.extend(replica.damaged_in.map(|epoch| (key, epoch)));
        match replica.partition.and_then(|partition| partition.last_epoch_and_end_offset().ok()) {
            None => _ = report.offline.insert(key),
            Some((last_epoch, end)) if state.leader == NodeId::NONE => {
                report.ends.insert(key, LogEnd { leader_epoch: state.leader_epoch, last_epoch, end });
            }
            Some(_) => {}
        }
    }
    report
}
