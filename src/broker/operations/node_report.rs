//! A node's report on itself, from which `ottla cluster status` and `ottla cluster check` are made.

use std::collections::BTreeSet;

use crate::broker::context::RequestContext;
use crate::broker::required_acls::INSPECT_CLUSTER;
use crate::broker::server::BrokerServer;
use crate::config::{DRAINED_NODES, REASSIGNMENT_RATE, REMOVING_NODES, split_list};
use crate::membership::{DiskUse, NodeReport, RegisteredBroker, ReportedMove, TieringReport};
use crate::metadata::{ConfigResource, MetadataImage, Release};
use crate::platform::{blocking, off_workers_if};
use crate::replication::LocalReplica;
use crate::types::NodeId;

/// With more partitions than this, a report takes too long to make on an async worker.
const MAX_INLINE_PARTITIONS: usize = 2000;

impl RequestContext {
    /// Returns `None` unless the principal may describe the cluster. That is not logged as a denial, because
    /// the report is only an addition to a request that needs no ACL.
    pub async fn describe_node(&self, with_moves: bool) -> Option<NodeReport> {
        let (server, [describe]) = self.begin(INSPECT_CLUSTER);
        if !self.is_authorized_on_cluster(describe) {
            return None;
        }
        let log_dirs = server.replica_manager.log_dirs().clone();
        let space = blocking(move || log_dirs.fullest_disk()).await;
        let disk = space
            .map(|(size_bytes, available_bytes)| DiskUse { size_bytes, available_bytes })
            .filter(|disk| disk.size_bytes > 0);
        let is_long = server.view().image.user_partitions > MAX_INLINE_PARTITIONS;
        Some(off_workers_if(is_long, || {
            let catalog = self.describe_topics();
            let hidden_topics = catalog.cluster.view.image.topics.len() - catalog.list_from("").count();
            build_report(server, disk, hidden_topics as u64, with_moves)
        }))
    }
}

fn build_report(
    server: &BrokerServer,
    disk: Option<DiskUse>,
    hidden_topics: u64,
    with_moves: bool,
) -> NodeReport {
    let view = server.view();
    let image = &view.image;
    let health = &server.monitor.health;
    let settings = image.config(&ConfigResource::AllBrokers);
    let listed_nodes = |setting: &str| -> BTreeSet<NodeId> {
        let list = settings.get(setting).map_or("", String::as_str);
        split_list(list).filter_map(|id| id.parse().ok()).map(NodeId).collect()
    };
    let brokers = image.brokers.iter().map(|(node, broker)| {
        (*node, RegisteredBroker { state: broker.state, release: broker.process.release.clone() })
    });
    let voters = match &server.membership.controller {
        Some(controller) => {
            let members = controller.quorum.progress();
            members.iter().filter(|it| it.is_voter).map(|voter| voter.member.node).collect()
        }
        None => server.config.cluster.voters.keys().copied().collect(),
    };
    let log_dirs = server.replica_manager.log_dirs();
    let offline = view.replicas().filter(LocalReplica::is_offline);
    NodeReport {
        node: server.config.broker.node_id,
        release: Release::current(),
        is_controller: server.config.cluster.is_controller,
        problem: health.problem(),
        disk,
        is_disk_full: log_dirs.is_any_full(),
        offline_log_dirs: log_dirs
            .all()
            .iter()
            .filter_map(|dir| Some((dir.path.display().to_string(), dir.failure()?)))
            .collect(),
        log_bytes: view.open_partitions().map(|partition| partition.size_bytes()).sum(),
        offline_replicas: offline.map(|replica| (replica.topic.id, replica.index)).collect(),
        damaged_replicas: view.replicas().filter(LocalReplica::is_damaged).count() as u64,
        has_controller: health.has_controller(),
        metadata_index: image.index,
        cluster_level: image.cluster_level(),
        brokers: brokers.collect(),
        voters,
        voter_timeout_ms: 2 * server.config.broker.election_timeout.as_millis() as u64,
        drained_nodes: listed_nodes(DRAINED_NODES),
        removing_nodes: listed_nodes(REMOVING_NODES),
        reassignment_rate: settings.get(REASSIGNMENT_RATE).and_then(|rate| rate.parse().ok()),
        hidden_topics,
        moves: with_moves.then(|| list_moves(image)),
        tiering: match &server.tiering {
            Some(tiering) => tiering.report(),
            None => TieringReport {
                failure: view.tiered_partitions().find(|it| it.config().is_tiered).map(|partition| {
                    format!("{} is tiered, and remote.log.storage.system.enable is not set", partition.name)
                }),
                ..TieringReport::default()
            },
        },
    }
}

fn list_moves(image: &MetadataImage) -> Vec<(String, Vec<ReportedMove>)> {
    let mut by_topic = Vec::new();
    for topic in image.topics.values() {
        let mut moves = Vec::new();
        for (partition, state) in (0..).zip(&topic.partitions) {
            if state.is_reassigning() {
                moves.push(ReportedMove { partition, adding_replicas: state.adding_replicas.to_vec() });
            }
        }
        if !moves.is_empty() {
            by_topic.push((topic.name.to_string(), moves));
        }
    }
    by_topic
}
