//! Stamping the data directory, so that the cluster can tell it from an older copy of it.
//!
//! A node stamps at its start, at a stop, and now and then in between. A copy is noticed if it is older than the last
//! stamp. A younger one looks like the directory of a node that lost power, and is treated with the same care.

use std::sync::Arc;
use std::time::Duration;

use super::{Membership, TIMEOUT};
use crate::controller::ReportStamp;
use crate::platform::{DiskResult, blocking};
use crate::types::Level;

/// Each stamp is a record in the metadata log, which an idle cluster should not fill.
const INTERVAL: Duration = Duration::from_secs(600);

impl Membership {
    /// A node on its own keeps the cluster's record of its stamp in the same directory, so a stamp would show nothing.
    fn has_witnesses(&self) -> bool {
        !self.config.cluster.contacts.is_empty()
    }

    pub(super) async fn keep_stamping(self: Arc<Self>) {
        if !self.has_witnesses() {
            return;
        }
        self.metadata_cache.view_where(|view| view.image.cluster_level() >= Level::STAMPS).await;
        while !self.leaving.is_raised() {
            if let Err(error) = self.stamp().await {
                tracing::warn!("cannot stamp the data directory: {error}");
            }
            self.stamped.raise();
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Resolves once the cluster could tell this directory from a copy that was made before this start.
    pub async fn await_first_stamp(&self) {
        if self.has_witnesses() && self.metadata_cache.view().image.cluster_level() >= Level::STAMPS {
            self.stamped.raised().await;
        }
    }

    /// Resolves once the cluster has recorded a new stamp. It may be cancelled.
    pub(super) async fn stamp(self: &Arc<Self>) -> DiskResult<()> {
        let turn = self.stamping.clone().lock_owned().await;
        let identity = self.contacts.identity.clone();
        // The directory may be at most one stamp ahead of the cluster, or it would pass for one that has run elsewhere.
        let recorded = self.metadata_cache.view().image.lineages.get(&identity.node).map(|it| it.stamp);
        if recorded != Some(identity.stamp()) && identity.stamp().count > 0 {
            self.insist(ReportStamp {}, TIMEOUT).await;
        }
        let _turn = blocking(move || identity.advance_stamp().map(|()| turn)).await?;
        self.insist(ReportStamp {}, TIMEOUT).await;
        Ok(())
    }
}
