//! Following the committed metadata, and acting on it.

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
    pub(super) async fn follow_metadata(self: Arc<Self>) {
        let (node, wait) = (self.config.broker.node_id, self.config.broker.heartbeat_interval);
        let (mut image, mut is_acting) = (Arc::<Image>::default(), !self.config.cluster.is_broker);
        let mut examined_at = Instant::now();
        loop {
            let observe = Observe { node, after: image.index, max_wait_ms: wait.as_millis() as u64 };
            let news = self.insist(observe, wait + TIMEOUT).await;
            let is_quiet = matches!(&news, News::Changes(changes) if changes.is_empty());
            if !is_quiet {
                let membership = self.clone();
                match blocking(move || membership.act_on(image, news, is_acting)).await {
                    Ok(acted) => (image, is_acting) = acted,
                    Err(error) => return self.contacts.fail(error),
                }
            }
            let view = self.metadata_cache.view();
            // Looking at every replica must not be the price of each change. A log that fails is found within `wait`.
            let was_well = self.report.borrow().as_ref().is_some_and(|it| *it == Report::default());
            let is_due = is_quiet || examined_at.elapsed() >= wait || !view.is_active();
            if view.broker_epoch.is_some() && (is_due || !was_well || view.brings_trouble) {
                examined_at = Instant::now();
                let report = Some(report(&view));
                self.report
                    .send_if_modified(|old| std::mem::replace(old, report) != *old || !view.is_active());
            }
        }
    }

    /// An image from before this process registered may be older than the logs, so nothing is done on its word.
    fn act_on(
        &self,
        image: Arc<Image>,
        news: News,
        was_acting: bool,
    ) -> Result<(Arc<Image>, bool), QuorumError> {
        let image = advance(image, news).map_err(QuorumError::Unreadable)?;
        let own = image.brokers.get(&self.config.broker.node_id);
        let is_acting = was_acting
            || own.is_some_and(|own| own.process.incarnation == self.contacts.identity.incarnation);
        if image.cluster_level() > Level::NEWEST {
            return Err(QuorumError::NewerLevel(image.cluster_level()));
        }
        if is_acting {
            self.contacts.identity.raise_format(image.cluster_level())?;
        }
        if is_acting && !was_acting {
            self.replica_manager.sweep(&image).map_err(QuorumError::Sweep)?;
        }
        if is_acting {
            self.replica_manager.apply(image.clone());
        }
        Ok((image, is_acting))
    }
}

fn advance(mut image: Arc<Image>, news: News) -> Result<Arc<Image>, Malformed> {
    match news {
        News::Image(later) if later.index > image.index => return Ok(later),
        News::Image(_) => {}
        News::Changes(changes) => {
            for (index, change) in changes {
                if change.base == image.index {
                    Arc::make_mut(&mut image).advance(index, &change)?;
                }
            }
        }
    }
    Ok(image)
}

/// A partition with no other replica is left out, since nothing else could lead it.
fn report(view: &View) -> Report {
    let mut report = Report::default();
    for replica in view.replicas().filter(|it| it.state.has_other_than(view.node)) {
        let (key, state) = ((replica.topic.id, replica.index), replica.state);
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
