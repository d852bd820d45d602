//! A broker's keep-alives, by which the controller notices within seconds that the broker is sick, and the
//! watch on the node's own disk.
//!
//! A keep-alive that gets no response also makes the broker look for another active controller. Its other
//! requests, such as the long poll for metadata, then leave the frozen one too.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::LifecycleManager;
use crate::controller::KeepAlive;
use crate::platform::{DiskActivity, HangDetector, spawn_on};
use crate::types::ClusterLevel;

/// The longest wait for a keep-alive's response.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
const DISK_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// After how many samples without progress the disk counts as hung. It is generous, because a disk that is
/// only saturated can take several seconds over one sync.
const HUNG_AFTER_SAMPLES: u32 = 10;

impl LifecycleManager {
    /// Sends keep-alives under `broker_epoch` until it is dropped. It sends none, and runs no timer, at
    /// cluster level 1 or while this node is the active controller.
    pub(super) async fn send_keep_alives(self: &Arc<Self>, broker_epoch: i64) {
        self.metadata_cache.view_where(|view| view.image.cluster_level() >= ClusterLevel::STAMPS).await;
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
                is_disk_hung: self.is_disk_hung.load(Ordering::Relaxed),
            };
            if self.try_request(keep_alive, RESPONSE_TIMEOUT.min(timeout / 2)).await.is_some() {
                tokio::time::sleep(interval).await;
            }
        }
    }

    /// Starts to watch the disk that `activity` describes, if the node has peers that could take over. While
    /// the disk hangs, the broker asks to be fenced, and an active controller hands the quorum to another
    /// voter.
    pub fn watch_disk(&self, activity: Arc<DiskActivity>) {
        if self.config.cluster.bootstrap_controllers.is_empty() {
            return;
        }
        let is_disk_hung = self.is_disk_hung.clone();
        let controller = self.controller.clone();
        spawn_on(&self.runtime, async move {
            let mut detector = HangDetector::default();
            loop {
                tokio::time::sleep(DISK_SAMPLE_INTERVAL).await;
                let is_hung = detector.sample(&activity) >= HUNG_AFTER_SAMPLES;
                match (is_disk_hung.swap(is_hung, Ordering::Relaxed), is_hung) {
                    (false, true) => tracing::error!(
                        "the disk hangs: a write or a sync has not returned for {} s, so this node asks the \
                         others to take over; check the disk",
                        (DISK_SAMPLE_INTERVAL * HUNG_AFTER_SAMPLES).as_secs()
                    ),
                    (true, false) => tracing::info!("the disk responds again"),
                    _ => {}
                }
                if is_hung && let Some(controller) = &controller {
                    controller.quorum.transfer_leadership().await;
                }
            }
        });
    }
}
