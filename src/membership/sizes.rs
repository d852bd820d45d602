//! Tells the controller how large this broker's partitions are, so that `auto.balance.enable` can spread
//! bytes as well as replicas. Nothing is sent while that setting is off.

use std::sync::Arc;

use super::{LifecycleManager, REQUEST_TIMEOUT};
use crate::controller::{HEARTBEATS_PER_SIZE_REPORT, ReportSizes};
use crate::platform::blocking;
use crate::replication::PartitionView;
use crate::types::ClusterLevel;

impl LifecycleManager {
    /// Reports the partitions that this broker leads, at an interval, for as long as the node runs.
    pub(super) async fn keep_reporting_sizes(self: Arc<Self>) {
        let is_wanted = |view: &PartitionView| {
            view.is_unfenced()
                && view.image.cluster_level() >= ClusterLevel::STAMPS
                && view.image.config_layers(&self.config).topology().auto_balance.is_some()
        };
        loop {
            let view = self.metadata_cache.view_where(is_wanted).await;
            let sizes = blocking(move || {
                let led = view.replicas().filter(|replica| replica.state.leader == view.node);
                led.filter_map(|it| Some(((it.topic.id, it.index), it.partition?.size_bytes()))).collect()
            });
            let request = ReportSizes { node: self.config.broker.node_id, sizes: sizes.await };
            self.request_with_retries(request, REQUEST_TIMEOUT).await;
            tokio::time::sleep(self.config.broker.heartbeat_interval * HEARTBEATS_PER_SIZE_REPORT).await;
        }
    }
}
