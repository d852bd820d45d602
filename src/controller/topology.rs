//! Carries out what an operator has asked for in the [topology settings](crate::config::TopologyConfig): it
//! drains nodes, removes them, and lifts the throttle when the last reassignment has ended.
//!
//! The wish is in the metadata, and each round works out the next step from the image alone. So the work goes
//! on when the command that asked for it is interrupted, and when another controller takes over.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::auto_balance::AutoBalancer;
use super::balancer::Goal;
use super::moves::MoveRequest;
use super::{Controller, Decider};
use crate::config::{DRAINED_NODES, REASSIGNMENT_RATE, REMOVING_NODES, TopologyConfig, split_list};
use crate::metadata::{ConfigResource, MetadataImage, MetadataRecord, PartitionState};
use crate::platform::blocking;
use crate::protocol::ApiError;
use crate::types::{ClusterLevel, Id, NodeId};

/// The pause between two rounds, for as long as any of the settings is in use.
const ROUND_INTERVAL: Duration = Duration::from_millis(500);
/// How long the throttle stays while no reassignment is in progress. A command sets the throttle first, and
/// then starts its reassignments in several requests.
const THROTTLE_LINGER: Duration = Duration::from_secs(10);

/// What one pass over all partitions has found. It is kept until the image changes.
#[derive(Debug, Default)]
pub(super) struct PartitionCensus {
    /// The index of the image.
    index: u64,
    pub has_reassignments: bool,
    has_drained_leader_to_replace: bool,
    /// The brokers that keep a log of any partition.
    hosts: BTreeSet<NodeId>,
    /// The brokers that will have a replica once the reassignments in progress have ended.
    pub targets: BTreeSet<NodeId>,
}

impl PartitionCensus {
    fn of(image: &MetadataImage, drained: &BTreeSet<NodeId>) -> Self {
        let mut census = Self { index: image.index, ..Self::default() };
        for state in image.topics.values().flat_map(|topic| &topic.partitions) {
            let PartitionState { replicas, elr, last_known_elr, removing_replicas, .. } = state;
            census.has_reassignments |= state.is_reassigning();
            census.has_drained_leader_to_replace |= state.successor_of_drained_leader(drained).is_some();
            census.hosts.extend([replicas, elr, last_known_elr].into_iter().flatten());
            census.targets.extend(replicas.iter().filter(|node| !removing_replicas.contains(node)));
        }
        census
    }
}

/// What the active controller remembers from one round to the next.
#[derive(Debug, Default)]
struct TopologyState {
    census: PartitionCensus,
    /// Since when the throttle has been set without any reassignment in progress.
    throttle_unused_since: Option<Instant>,
    /// The last reason that was logged for a removal that cannot go on.
    obstacle: Option<String>,
    auto_balancer: AutoBalancer,
}

fn has_throttle(image: &MetadataImage) -> bool {
    image.config(&ConfigResource::AllBrokers).contains_key(REASSIGNMENT_RATE)
}

impl Controller {
    /// Runs until it is dropped. While none of the settings is in use, it only waits for one to be set.
    pub(super) async fn manage_topology(self: &Arc<Self>) {
        let topology_of = |image: &MetadataImage| image.config_layers(&self.config).topology();
        let is_in_use = |image: &Arc<MetadataImage>| {
            image.cluster_level() >= ClusterLevel::STAMPS
                && (has_throttle(image) || topology_of(image) != TopologyConfig::default())
        };
        if topology_of(&self.quorum.image()).auto_balance.is_some()
            && self.quorum.image().index > 0
            && self.quorum.image().cluster_level() < ClusterLevel::STAMPS
        {
            tracing::warn!("auto.balance.enable has no effect before `ottla cluster upgrade --execute`");
        }
        let mut images = self.quorum.images();
        while images.wait_for(is_in_use).await.is_ok() {
            let mut state = TopologyState::default();
            while let Some(image) = Some(self.quorum.image()).filter(is_in_use) {
                // An error means that this node is no longer the active controller, which ends this task.
                let _ = self.run_round(&mut state, topology_of(&image), image).await;
                tokio::time::sleep(ROUND_INTERVAL).await;
            }
        }
    }

    async fn run_round(
        self: &Arc<Self>,
        state: &mut TopologyState,
        topology: TopologyConfig,
        image: Arc<MetadataImage>,
    ) -> Result<(), ApiError> {
        let has_changed = state.census.index != image.index;
        if has_changed {
            let image = image.clone();
            let drained = topology.drained.clone();
            state.census = blocking(move || PartitionCensus::of(&image, &drained)).await;
        }
        if state.census.has_drained_leader_to_replace {
            self.decide(|decider| decider.move_leaders_off_drained_nodes()).await?;
        }
        if topology.drained.contains(&self.quorum.member.node) {
            self.quorum.transfer_leadership_avoiding(&topology.drained).await;
        }
        if has_changed && !topology.removing.is_disjoint(&state.census.targets) {
            self.empty_leaving_brokers(state).await?;
        }
        for node in topology.removing.difference(&state.census.hosts) {
            if let Err(error) = self.finish_removal(*node).await {
                warn_once(&mut state.obstacle, format!("node {node} is not removed yet. {}", error.message));
            }
        }
        state.auto_balancer.run_round(self, &image, &topology, &state.census).await?;

        let is_throttle_unused =
            has_throttle(&image) && !state.census.has_reassignments && topology.removing.is_empty();
        let unused_since = state.throttle_unused_since.take().unwrap_or_else(Instant::now);
        state.throttle_unused_since = is_throttle_unused.then_some(unused_since);
        if is_throttle_unused && unused_since.elapsed() >= THROTTLE_LINGER {
            self.decide(|decider| decider.lift_unused_throttle()).await?;
        }
        Ok(())
    }

    /// Starts the moves of the replicas that are still assigned to a node in `removing.nodes`.
    async fn empty_leaving_brokers(self: &Arc<Self>, state: &mut TopologyState) -> Result<(), ApiError> {
        let sizes = self.reported_sizes.merged();
        let request = MoveRequest { goal: Goal::Repair, dead: BTreeSet::new(), sizes, throttled_rate: None };
        let moves = self.start_moves(request).await?;
        if moves.started > 0 {
            tracing::info!(
                "{} partition(s) are being moved off the nodes that are to be removed",
                moves.started
            );
        }
        if moves.unplaceable > 0 {
            let why = "a node cannot be removed yet, because too few other brokers run to take its replicas; \
                       start or add a broker, lower the replication factor with `ottla topic alter`, or cancel \
                       the removal with `ottla cluster resume`";
            warn_once(&mut state.obstacle, why.into());
        }
        Ok(())
    }

    /// Takes the vote of a node that hosts no replica any more, and then takes the node out of the cluster.
    async fn finish_removal(self: &Arc<Self>, node: NodeId) -> Result<(), ApiError> {
        let members: Vec<_> =
            self.quorum.progress().into_iter().filter(|it| it.member.node == node).collect();
        for voter in members.iter().filter(|it| it.is_voter) {
            self.quorum.remove_voter(voter.member).await?;
        }
        if node == self.quorum.member.node {
            // Losing its vote makes this node step down, and its successor finishes the removal.
            return Ok(());
        }
        let directories = members.iter().map(|it| it.member.directory).collect();
        if self.decide(move |decider| decider.remove_node(node, directories)).await? {
            self.quorum.forget_observers_of(node).await;
            tracing::info!(
                "node {node} is removed from the cluster, and its data directory is refused from now on"
            );
        }
        Ok(())
    }
}

fn warn_once(last: &mut Option<String>, warning: String) {
    if last.as_ref() != Some(&warning) {
        tracing::warn!("{warning}");
        *last = Some(warning);
    }
}

impl Decider<'_> {
    /// Unregisters `node`, records its data directories as removed, and deletes its dynamic settings.
    /// `directories` are those with which it has been in the quorum. Returns false, and changes nothing, if
    /// the removal has been cancelled or the node has been given a replica again.
    pub(super) fn remove_node(&mut self, node: NodeId, mut directories: BTreeSet<Id>) -> bool {
        let mut partitions = self.image.topics.values().flat_map(|topic| &topic.partitions);
        if !self.topology.removing.contains(&node) || partitions.any(|state| state.is_hosted_by(node)) {
            return false;
        }
        if let Some(broker) = self.image.brokers.get(&node) {
            directories.insert(broker.process.directory_id);
            self.add_record(MetadataRecord::UnregisterBroker(node));
        }
        for directory in directories {
            self.add_record(MetadataRecord::RemovedDirectory(node, directory));
        }
        self.add_record(MetadataRecord::Config(ConfigResource::Broker(node), Default::default()));
        for name in [DRAINED_NODES, REMOVING_NODES] {
            let list = self.image.config(&ConfigResource::AllBrokers).get(name).cloned().unwrap_or_default();
            let others: Vec<_> = split_list(&list).filter(|id| id.parse() != Ok(node.0)).collect();
            self.set_cluster_default(name, (!others.is_empty()).then(|| others.join(",")));
        }
        true
    }

    fn lift_unused_throttle(&mut self) {
        let mut partitions = self.image.topics.values().flat_map(|topic| &topic.partitions);
        if !partitions.any(PartitionState::is_reassigning) {
            tracing::info!("no reassignment is in progress, so {REASSIGNMENT_RATE} is deleted");
            self.set_cluster_default(REASSIGNMENT_RATE, None);
        }
    }
}
