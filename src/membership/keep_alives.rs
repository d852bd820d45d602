//! A broker's keep-alives, by which the controller notices within seconds that the broker is sick.
//!
//! A keep-alive that gets no response also makes the broker look for another active controller. Its other
//! requests, such as the long poll for metadata, then leave the frozen one too.

use std::sync::Arc;
use std::time::Duration;

use super::LifecycleManager;
use crate::controller::KeepAlive;
use crate::types::ClusterLevel;

/// The longest wait for a keep-alive's response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);

impl LifecycleManager {
    /// Sends keep-alives under `broker_epoch` until it is dropped. It sends none, and runs no timer, at
    /// cluster level 1 or while this node is the active controller.
    pub(super) async fn send_keep_alives(self: &Arc<Self>, broker_epoch: i64) {
        self.metadata_cache.view_where(|view| view.image.cluster_level() >= ClusterLevel::KEEP_ALIVES).await;
        let interval = self.config.keep_alive_interval();
        let timeout = self.config.keep_alive_timeout();
        let mut own_term = self.controller.as_ref().map(|controller| controller.quorum.term.subscribe());
        loop {
            if let Some(own_term) = &mut own_term {
                let _ = own_term.wait_for(Option::is_none).await;
            }
            let keep_alive = KeepAlive {
                node: self.config.broker.node_id,
                broker_epoch,
                timeout_ms: timeout.as_millis() as u64,
                is_disk_hung: self.is_disk_hung(),
            };
            if self.try_request(keep_alive, RESPONSE_TIMEOUT.min(timeout / 2)).await.is_some() {
                tokio::time::sleep(interval).await;
            }
        }
    }
}
