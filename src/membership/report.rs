//! What a node says about itself to the command line: its release, its health, its disk, and what its
//! metadata holds about the other nodes.
//!
//! A DescribeCluster request asks for the report with an empty tagged field, and the response carries it
//! under the same tag. Kafka and the first release ignore the tag.

use std::collections::{BTreeMap, BTreeSet};

use crate::metadata::{BrokerState, Release};
use crate::protocol::message;
use crate::types::{ClusterLevel, Id, NodeId, TopicId};

/// The tag of a [`NodeReport`] in DescribeCluster.
pub const NODE_REPORT_TAG: i32 = 10_010;
/// The tag by which a request also asks for [`NodeReport::moves`], which can be long.
pub const WITH_MOVES_TAG: i32 = 10_011;

message! {
    /// One node's account of itself.
    #[derive(Default)]
    pub struct NodeReport {
        pub node: NodeId,
        pub release: Release,
        pub is_controller: bool,
        /// What `/healthz` names. Without one the node is ready.
        pub problem: Option<NodeProblem>,
        /// The fullest of the node's disks. `None` if the file system does not tell its size.
        pub disk: Option<DiskUse>,
        /// Whether records are refused for lack of space.
        pub is_disk_full: bool,
        /// The size of the node's logs.
        pub log_bytes: u64,
        /// The node's replicas that are out of service. The metadata does not show all of them.
        pub offline_replicas: Vec<(TopicId, i32)>,
        pub damaged_replicas: u64,
        /// Whether the node is the active controller, or has heard from it lately. If not, the fields that
        /// follow may be out of date.
        pub has_controller: bool,
        /// The index of the metadata image from which the fields that follow come.
        pub metadata_index: u64,
        pub cluster_level: ClusterLevel,
        pub brokers: BTreeMap<NodeId, RegisteredBroker>,
        /// The voters in the node's own metadata log, or else those in its settings.
        pub voters: BTreeSet<NodeId>,
        /// How long a voter may be silent and still count as responding, as it does in the metrics.
        pub voter_timeout_ms: u64,
        pub drained_nodes: BTreeSet<NodeId>,
        pub removing_nodes: BTreeSet<NodeId>,
        /// The throttle of the reassignments in progress, in bytes a second.
        pub reassignment_rate: Option<u64>,
        /// How many topics the principal that asked may not describe.
        pub hidden_topics: u64,
        /// The reassignments in progress, by topic, if the request has asked for them. Unlike
        /// ListPartitionReassignments, this needs no controller.
        pub moves: Option<Vec<(String, Vec<ReportedMove>)>>,
        pub tiering: TieringReport,
        /// The path of each log directory that is offline, and the reason.
        pub offline_log_dirs: Vec<(String, String)>,
    }

    /// How tiered storage fares on a broker. It is the default while that is off, or all is well.
    #[derive(Default)]
    pub struct TieringReport {
        /// Why the store, or an object in it, cannot be used.
        pub failure: Option<String>,
        /// The other clusters that refer to objects of this one, by their owner ids.
        pub sharers: Vec<Id>,
        /// How many partitions have waited long for an upload, and the longest of those waits.
        pub partitions_behind: u64,
        pub longest_wait_ms: u64,
    }

    /// A partition that is being reassigned.
    pub struct ReportedMove {
        pub partition: i32,
        pub adding_replicas: Vec<NodeId>,
    }

    /// Why a node is not well.
    #[derive(PartialEq, Eq)]
    pub struct NodeProblem {
        /// A stable name for the kind of problem. A later release may add more.
        pub code: String,
        /// The cause, for people.
        pub text: String,
        /// Whether `/readyz` succeeds all the same.
        pub is_ready: bool,
    }

    /// The file system that holds a node's data.
    #[derive(Copy)]
    pub struct DiskUse {
        pub size_bytes: u64,
        pub available_bytes: u64,
    }

    /// What a broker's registration says beyond Kafka's fields of DescribeCluster.
    pub struct RegisteredBroker {
        pub state: BrokerState,
        pub release: Option<Release>,
    }
}

impl NodeProblem {
    /// The node is on its way to being ready for the first time.
    pub const STARTING: &str = "starting";
    pub const STOPPING: &str = "stopping";
    pub const NO_CONTROLLER: &str = "no_controller";
    pub const FENCED: &str = "fenced";
    pub const REFUSED_BY_CONTROLLERS: &str = "refused_by_controllers";
    pub const REFUSED_BY_LEADERS: &str = "refused_by_leaders";

    /// A problem that makes `/readyz` fail.
    pub fn not_ready(code: &str, text: impl Into<String>) -> Self {
        Self { code: code.into(), text: text.into(), is_ready: false }
    }

    /// Whether other nodes refuse this one.
    pub fn is_refusal(&self) -> bool {
        [Self::REFUSED_BY_CONTROLLERS, Self::REFUSED_BY_LEADERS].contains(&self.code.as_str())
    }
}
