//! Requests about brokers, leaders, reassignments and the quorum.

pub mod add_raft_voter;
pub mod alter_partition_reassignments;
pub mod describe_cluster;
pub mod describe_quorum;
pub mod elect_leaders;
pub mod list_partition_reassignments;
pub mod remove_raft_voter;
pub mod unregister_broker;

use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::prelude::*;
use crate::quorum::{Member, Quorum};
use crate::types::{Id, NodeId};

impl Call {
    /// Checks how a request names a voter.
    fn voter(
        &self,
        cluster_id: &Option<StrBytes>,
        node: i32,
        directory: Uuid,
    ) -> Result<(&Quorum, Member), Refusal> {
        let quorum = &self.controller()?.quorum;
        if cluster_id.as_ref().is_some_and(|id| id.as_str() != quorum.image().cluster_name) {
            return Err(Refusal::new(
                ErrorCode::InconsistentClusterId,
                "The request is for another cluster.",
            ));
        }
        if node < 0 || directory.is_nil() {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                "A voter needs a node id and a directory id.",
            ));
        }
        Ok((quorum, Member { node: NodeId(node), directory: Id(directory) }))
    }

    /// The name by which tools pick out a controller's address.
    fn controller_listener_name(&self) -> StrBytes {
        text(self.config.cluster.listener.as_ref().map_or("CONTROLLER", |listener| &listener.name))
    }
}
