//! What a Prometheus scrape and the health probes read from the node's state.
//!
//! A series that is labelled by topic, partition or group is computed at each scrape and not kept. So it
//! disappears as soon as its topic or group does.

mod coordinators;
mod health;
mod health_log;
mod lag;
mod node;
mod partition_health;
mod partitions;
mod queues;

use std::sync::Arc;
use std::time::Instant;

pub use self::health::NodeHealth;
pub(super) use self::lag::{LagMeter, MeasureLag};
pub use self::partition_health::PartitionHealth;
use super::telemetry::ClientTelemetry;
use super::tiering::Tiering;
use crate::controller::Controller;
use crate::coordinator::Coordinator;
use crate::group::GroupShard;
use crate::platform::{Meter, MetricsPage, blocking};
use crate::replication::{LogDirs, MetadataCache};
use crate::transaction::TransactionCoordinator;

/// The parts of a node that a scrape reads. It changes none of them.
pub struct Monitor {
    pub health: Arc<NodeHealth>,
    pub(super) meter: Arc<Meter>,
    pub(super) log_dirs: Arc<LogDirs>,
    pub(super) metadata_cache: Arc<MetadataCache>,
    /// `None` unless this node has the controller role.
    pub(super) controller: Option<Arc<Controller>>,
    pub(super) groups: Arc<Coordinator<GroupShard>>,
    pub(super) transactions: Arc<TransactionCoordinator>,
    pub(super) lag: LagMeter,
    pub(super) telemetry: ClientTelemetry,
    pub(super) tiering: Option<Arc<Tiering>>,
}

impl Monitor {
    /// Every metric of this node, in Prometheus's text format.
    pub async fn scrape(self: Arc<Self>) -> String {
        let (mut groups, open_since_ms) = tokio::join!(
            coordinators::group_metrics(&self.groups),
            coordinators::open_transaction_start_times(&self.transactions)
        );
        let queues = queues::take_queues(&mut groups, &self.metadata_cache.view().image);
        let mut positions: Vec<_> = groups.iter().flat_map(|group| &group.offsets).collect();
        positions.extend(queues.iter().map(|queue| &queue.position));
        let lags = self.lag.measure(positions).await;
        blocking(move || {
            let mut page = MetricsPage::from(self.meter.render());
            page.gauge("ottla_ready", "Whether /readyz succeeds.", u8::from(self.health.is_ready()));
            node::write_process_and_disk(&mut page, &self.log_dirs);
            self.controller.iter().for_each(|controller| node::write_quorum(&mut page, controller));
            partitions::write(&mut page, &self.metadata_cache.view(), &self.health.dead_nodes());
            coordinators::write(&mut page, &groups, &open_since_ms);
            lag::write(&mut page, &groups, &lags);
            queues::write(&mut page, &queues, &lags);
            self.tiering.iter().for_each(|tiering| tiering.write_metrics(&mut page));
            self.telemetry.write(&mut page, Instant::now());
            page.into()
        })
        .await
    }
}
