//! Works out each node's state, from its registration and from whether it has responded itself.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::DescribeLogDirsResult;

use super::survey::{BrokerResponse, Survey, broker_address};
use crate::config::Address;
use crate::membership::{DiskUse, NodeProblem, NodeReport};
use crate::metadata::{BrokerState, Release};
use crate::types::NodeId;

pub(super) type Nodes = BTreeMap<NodeId, Node>;

/// A broker, a controller, or both.
#[derive(Debug, Default)]
pub(super) struct Node {
    pub state: NodeState,
    pub is_broker: bool,
    pub is_controller: bool,
    /// The broker's address on the listener that the command came in on.
    pub address: Option<Address>,
    pub rack: Option<String>,
    pub release: Option<Release>,
    /// Why the node has not responded, if it was asked.
    pub silence: Option<String>,
    pub report: Option<NodeReport>,
    pub disk: Option<DiskUse>,
    pub log_bytes: Option<u64>,
    pub is_drained: bool,
    pub is_being_removed: bool,
    pub replicas: usize,
    pub leaders: usize,
    pub offline_replicas: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum NodeState {
    Up,
    Starting,
    Fenced,
    ShutDown,
    /// Not fenced, but silent.
    Unreachable,
    /// Partitions have replicas on it, but it has no registration.
    Unregistered,
    /// A controller that is no broker, while no active controller can say whether it responds.
    #[default]
    Unknown,
}

impl Node {
    pub fn is_up(&self) -> bool {
        self.state == NodeState::Up
    }

    /// The state's name. That a node is down says more than that it is drained.
    pub fn state_name(&self) -> &'static str {
        match self.state {
            NodeState::Up if self.is_being_removed => "being removed",
            NodeState::Up if self.is_drained => "drained",
            NodeState::Up => "up",
            NodeState::Starting => "starting",
            NodeState::Fenced => "fenced",
            NodeState::ShutDown => "shut down",
            NodeState::Unreachable => "unreachable",
            NodeState::Unregistered => "unregistered",
            NodeState::Unknown => "unknown",
        }
    }

    /// What the node itself says is wrong with it.
    pub fn problem(&self) -> Option<&NodeProblem> {
        self.report.as_ref()?.problem.as_ref()
    }

    pub fn is_disk_full(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.is_disk_full)
    }

    fn take_response(&mut self, response: &BrokerResponse) {
        if let Some(report) = &response.description.report {
            self.is_controller = report.is_controller;
            self.release = Some(report.release.clone());
            self.disk = report.disk;
            self.log_bytes = Some(report.log_bytes);
            self.report = Some(report.clone());
        } else if let Ok(log_dirs) = &response.log_dirs {
            let partitions = log_dirs.iter().flat_map(|dir| &dir.topics).flat_map(|topic| &topic.partitions);
            self.log_bytes = Some(partitions.map(|partition| partition.partition_size.max(0) as u64).sum());
            self.disk = fullest_disk(log_dirs);
        }
    }
}

/// Every broker that is registered or has replicas. The caller adds the controllers and the counts.
pub(super) fn list_brokers(survey: &Survey) -> Nodes {
    let source = &survey.source.description;
    let mut nodes = Nodes::new();
    for broker in &source.cluster.brokers {
        let node = Node {
            state: if broker.is_fenced { NodeState::Fenced } else { NodeState::Up },
            address: Some(broker_address(broker)),
            rack: broker.rack.as_ref().map(|rack| rack.to_string()),
            ..Node::default()
        };
        nodes.insert(NodeId(broker.broker_id.0), node);
    }
    for (id, registered) in source.report.iter().flat_map(|report| &report.brokers) {
        let node = nodes.entry(*id).or_default();
        node.release = registered.release.clone();
        node.state = match registered.state {
            BrokerState::Starting => NodeState::Starting,
            BrokerState::Unfenced => NodeState::Up,
            BrokerState::Fenced => NodeState::Fenced,
            BrokerState::ShutDown => NodeState::ShutDown,
        };
    }
    for (id, node) in &mut nodes {
        match survey.brokers.get(id) {
            Some(Ok(response)) => node.take_response(response),
            Some(Err(error)) => node.silence = Some(error.to_string()),
            None => node.silence = Some("it has no listener of the name that this command came in on".into()),
        }
        if node.is_up() && node.silence.is_some() {
            node.state = NodeState::Unreachable;
        }
    }
    let partitions = survey.metadata.topics.iter().flat_map(|topic| &topic.partitions);
    let hosts: BTreeSet<i32> = partitions.flat_map(|it| &it.replica_nodes).map(|id| id.0).collect();
    let state = if source.lists_fenced_brokers { NodeState::Unregistered } else { NodeState::Fenced };
    for id in hosts {
        nodes.entry(NodeId(id)).or_insert_with(|| Node { state, ..Node::default() });
    }
    for node in nodes.values_mut() {
        node.is_broker = true;
    }
    nodes
}

/// The one of a Kafka broker's log directories that has the least share of its disk left.
fn fullest_disk(log_dirs: &[DescribeLogDirsResult]) -> Option<DiskUse> {
    let sized = log_dirs.iter().filter(|dir| dir.total_bytes > 0);
    let disks = sized.map(|dir| DiskUse {
        size_bytes: dir.total_bytes as u64,
        available_bytes: dir.usable_bytes.max(0) as u64,
    });
    disks.min_by_key(|disk| percent_free(*disk))
}

/// The share of a disk that is free, rounded down.
pub(super) fn percent_free(disk: DiskUse) -> u64 {
    (u128::from(disk.available_bytes) * 100 / u128::from(disk.size_bytes.max(1))).min(100) as u64
}
