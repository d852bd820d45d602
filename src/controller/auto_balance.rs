//! Decides when `auto.balance.enable` moves replicas: after a broker has joined, and after one has been down
//! for `auto.balance.dead.broker.timeout.ms`.
//!
//! A restart of a broker moves nothing. None of this state is in the metadata log: a new active controller
//! starts the timeouts again, and takes a broker with few replicas for one that has just joined.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Controller;
use super::balancer::Goal;
use super::moves::{MoveRequest, PartitionSizes};
use super::topology::PartitionCensus;
use crate::config::TopologyConfig;
use crate::metadata::MetadataImage;
use crate::platform::blocking;
use crate::protocol::ApiError;
use crate::types::NodeId;

/// How often each broker reports the sizes of the partitions that it leads, in heartbeat intervals.
pub const HEARTBEATS_PER_SIZE_REPORT: u32 = 10;
/// How long the set of running brokers must stay the same before a balance, in heartbeat intervals. Brokers
/// that are added together then cause one plan, and not one each.
const HEARTBEATS_TO_SETTLE: u32 = 5;
/// How soon a dead broker's replicas are planned again, if some could not be moved.
const REPAIR_RETRY: Duration = Duration::from_secs(10);

/// The latest partition sizes from each broker. Brokers report them only under `auto.balance.enable`.
#[derive(Debug, Default)]
pub(super) struct ReportedSizes(Mutex<BTreeMap<NodeId, PartitionSizes>>);

impl ReportedSizes {
    pub fn insert(&self, node: NodeId, sizes: PartitionSizes) {
        self.0.lock().insert(node, sizes);
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn merged(&self) -> PartitionSizes {
        self.0.lock().values().flatten().map(|(partition, bytes)| (*partition, *bytes)).collect()
    }

    fn has_all(&self, nodes: &BTreeSet<NodeId>) -> bool {
        let reports = self.0.lock();
        nodes.iter().all(|node| reports.contains_key(node))
    }
}

/// What the automatic balancing remembers from one round to the next.
#[derive(Debug, Default)]
pub(super) struct AutoBalancer {
    /// The brokers that the last balance took into account, and that have not been replaced since. `None`
    /// before the first round.
    balanced: Option<BTreeSet<NodeId>>,
    /// The brokers that can take replicas, and since when they have been these.
    active: Option<(BTreeSet<NodeId>, Instant)>,
    down_since: BTreeMap<NodeId, Instant>,
    /// When the replicas of dead brokers were last planned, on the image with which index, and for which
    /// brokers.
    last_repair: Option<(Instant, u64, BTreeSet<NodeId>)>,
    /// The dead brokers whose replicas the log has said cannot be replaced.
    warned_about: BTreeSet<NodeId>,
}

impl AutoBalancer {
    pub async fn run_round(
        &mut self,
        controller: &Arc<Controller>,
        image: &Arc<MetadataImage>,
        topology: &TopologyConfig,
        census: &PartitionCensus,
    ) -> Result<(), ApiError> {
        let Some(config) = topology.auto_balance else {
            *self = Self::default();
            return Ok(());
        };
        // A drained broker is down for maintenance, so it neither counts as dead nor takes replicas.
        let in_service = image.brokers.keys().copied().filter(|node| !topology.drained.contains(node));
        let (active, down): (BTreeSet<_>, BTreeSet<_>) =
            in_service.partition(|node| image.unfenced_broker(*node).is_some());
        let since = |node| (node, self.down_since.get(&node).copied().unwrap_or_else(Instant::now));
        self.down_since = down.into_iter().map(since).collect();
        let is_dead = |since: &Instant| since.elapsed() >= config.dead_broker_timeout;
        let dead: BTreeSet<_> =
            self.down_since.iter().filter(|(_, since)| is_dead(since)).map(|(node, _)| *node).collect();
        let unchanged = self.active.take().filter(|(before, _)| *before == active);
        let (_, active_since) = *self.active.insert(unchanged.unwrap_or((active.clone(), Instant::now())));
        if self.balanced.is_none() {
            let image = image.clone();
            self.balanced = Some(blocking(move || brokers_with_their_share(&image)).await);
        }
        let balanced = self.balanced.get_or_insert_default();
        balanced.retain(|node| image.brokers.contains_key(node) && !dead.contains(node));

        let heartbeat = controller.config.broker.heartbeat_interval;
        let has_sizes = controller.reported_sizes.has_all(&active)
            || active_since.elapsed() >= heartbeat * 2 * HEARTBEATS_PER_SIZE_REPORT;
        let request = |goal| MoveRequest {
            goal,
            dead: dead.clone(),
            sizes: controller.reported_sizes.merged(),
            throttled_rate: Some(config.throttled_rate),
        };
        let joined = &active - balanced;
        // While a broker is down and not yet dead, a balance would load the others with its share.
        let is_settled = active_since.elapsed() >= heartbeat * HEARTBEATS_TO_SETTLE
            && self.down_since.len() == dead.len()
            && !census.has_reassignments;
        if !joined.is_empty() && is_settled && has_sizes {
            let moves = controller.start_moves(request(Goal::Balance)).await?;
            if moves.started > 0 {
                tracing::info!(
                    "auto.balance.enable changes {} partition(s), because broker(s) {} joined",
                    moves.started,
                    ids(&joined)
                );
            }
            balanced.extend(joined);
            return Ok(());
        }
        let is_repair_due = self.last_repair.as_ref().is_none_or(|(at, index, brokers)| {
            *brokers != dead || (at.elapsed() >= REPAIR_RETRY && *index != image.index)
        });
        if is_repair_due && !dead.is_disjoint(&census.targets) {
            self.last_repair = Some((Instant::now(), image.index, dead.clone()));
            let moves = controller.start_moves(request(Goal::Repair)).await?;
            if moves.started > 0 {
                tracing::warn!(
                    "auto.balance.enable replaces the replicas of {} partition(s), because broker(s) {} \
                     have been down for auto.balance.dead.broker.timeout.ms",
                    moves.started,
                    ids(&dead)
                );
            }
            if moves.unplaceable > 0 && std::mem::replace(&mut self.warned_about, dead.clone()) != dead {
                tracing::warn!(
                    "auto.balance.enable cannot replace the replicas of {} partition(s) on the dead \
                     broker(s) {}, because too few other brokers run; start or add a broker",
                    moves.unplaceable,
                    ids(&dead)
                );
            }
        }
        Ok(())
    }
}

/// The brokers that hold at least half of the mean number of replicas.
fn brokers_with_their_share(image: &MetadataImage) -> BTreeSet<NodeId> {
    let mut counts: BTreeMap<_, _> = image.brokers.keys().map(|node| (*node, 0usize)).collect();
    let partitions = image.topics.values().flat_map(|topic| &topic.partitions);
    for node in partitions.flat_map(|state| state.target_replicas()) {
        counts.entry(node).and_modify(|count| *count += 1);
    }
    let total: usize = counts.values().sum();
    counts.iter().filter(|(_, count)| 2 * *count * counts.len() >= total).map(|(node, _)| *node).collect()
}

fn ids(nodes: &BTreeSet<NodeId>) -> String {
    nodes.iter().map(NodeId::to_string).collect::<Vec<_>>().join(", ")
}
