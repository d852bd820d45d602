//! Stamps the data directory and reports each stamp to the controller, so that the cluster can tell the
//! directory from an older copy of it.
//!
//! A node stamps at its start, at its shutdown, and periodically in between. A restored copy is noticed if it
//! is older than the last recorded stamp. A younger copy looks like the directory of a node that lost power,
//! and is treated with the same care.

use std::sync::Arc;
use std::time::Duration;

use super::{LifecycleManager, REQUEST_TIMEOUT};
use crate::controller::ReportStamp;
use crate::platform::{DiskResult, blocking};
use crate::types::ClusterLevel;

/// The time between stamps. It is long because each stamp is a record in the metadata log, which an idle
/// cluster should not fill.
const STAMP_INTERVAL: Duration = Duration::from_secs(600);

impl LifecycleManager {
    /// Whether the settings list any controllers. A node that runs alone keeps the metadata log in the very
    /// directory that it would stamp, so a copy would restore both and a stamp would show nothing.
    fn is_clustered(&self) -> bool {
        !self.config.cluster.bootstrap_controllers.is_empty()
    }

    /// Stamps the directory as soon as the cluster level allows stamps, and then at each interval until the
    /// shutdown.
    pub(super) async fn keep_stamping(self: Arc<Self>) {
        if !self.is_clustered() {
            return;
        }
        self.metadata_cache.view_where(|view| view.image.cluster_level() >= ClusterLevel::STAMPS).await;
        while !self.shutting_down.is_raised() {
            if let Err(error) = self.stamp().await {
                tracing::warn!("cannot stamp the data directory: {error}");
            }
            self.first_stamp_done.raise();
            tokio::time::sleep(STAMP_INTERVAL).await;
        }
    }

    /// Resolves once this process's first stamp is recorded, or has failed with a warning. From then on the
    /// cluster can tell this directory from a copy made before this start. Resolves at once if the node does
    /// not stamp.
    pub async fn await_first_stamp(&self) {
        if self.is_clustered() && self.metadata_cache.view().image.cluster_level() >= ClusterLevel::STAMPS {
            self.first_stamp_done.raised().await;
        }
    }

    /// Writes a new stamp to disk, and resolves once the controller has recorded it. It is safe to cancel.
    pub(super) async fn stamp(self: &Arc<Self>) -> DiskResult<()> {
        let guard = self.stamping.clone().lock_owned().await;
        let identity = self.locator.identity.clone();
        // Report the current stamp first, if the metadata lacks it. A directory that got two stamps ahead of
        // the metadata would be classified as diverged.
        let recorded = self.metadata_cache.view().image.lineages.get(&identity.node).map(|it| it.stamp);
        if recorded != Some(identity.stamp()) && identity.stamp().count > 0 {
            self.request_with_retries(ReportStamp {}, REQUEST_TIMEOUT).await;
        }
        // The guard goes with the write, so that the lock stays held even if this future is dropped
        // meanwhile.
        let _guard = blocking(move || identity.advance_stamp().map(|()| guard)).await?;
        self.request_with_retries(ReportStamp {}, REQUEST_TIMEOUT).await;
        Ok(())
    }
}
