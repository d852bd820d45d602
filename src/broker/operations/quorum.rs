//! Describing the controller quorum, and adding and removing its voters (KIP-853).

use std::time::Duration;

use crate::broker::context::RequestContext;
use crate::broker::required_acls::{ALTER_CLUSTER, INSPECT_CLUSTER};
use crate::broker::server::BrokerServer;
use crate::platform::AuditEvent;
use crate::protocol::{ApiError, CONTROLLER_ID_NOT_REGISTERED, ErrorCode};
use crate::quorum::{MemberProgress, Quorum, QuorumMember};
use crate::types::{Id, NodeId};

/// The quorum as the active controller sees it.
#[derive(Debug)]
pub struct QuorumDescription {
    pub leader: NodeId,
    /// The Raft term.
    pub leader_epoch: u64,
    /// The index after the last committed entry of the metadata log.
    pub high_watermark: u64,
    pub voters: Vec<MemberProgress>,
    /// The controllers that do not vote, and then the brokers that are not controllers.
    pub observers: Vec<MemberProgress>,
}

/// A voter, as a request names it.
#[derive(Debug, Clone, Copy)]
pub struct VoterRef<'a> {
    /// If it is given, it must be this cluster's id.
    pub cluster_id: Option<&'a str>,
    pub node: NodeId,
    pub directory: Id,
}

impl RequestContext {
    /// Returns `None` if this node is not the active controller.
    pub fn describe_quorum(&self) -> Result<Option<QuorumDescription>, ErrorCode> {
        let (server, [describe]) = self.begin(INSPECT_CLUSTER);
        self.authorize_on_cluster(describe)?;
        let Ok(controller) = server.controller.active() else { return Ok(None) };
        let quorum = &controller.quorum;
        let high_watermark = quorum.high_watermark();
        let controllers = quorum.progress();
        let mut brokers = controller.observers();
        brokers.retain(|broker| {
            controllers.iter().all(|controller| controller.member.node != broker.member.node)
        });
        let (voters, mut observers): (Vec<_>, Vec<_>) =
            controllers.into_iter().partition(|member| member.is_voter);
        observers.append(&mut brokers);
        let leader_epoch = quorum.term.borrow().unwrap_or(0);
        Ok(Some(QuorumDescription {
            leader: quorum.member.node,
            leader_epoch,
            high_watermark,
            voters,
            observers,
        }))
    }

    /// Makes a running controller a voter, after waiting up to `timeout` for it to catch up. `validation` is
    /// the result of the front end's own checks.
    pub async fn add_voter(
        &self,
        voter: VoterRef<'_>,
        validation: Result<(), ApiError>,
        timeout: Duration,
    ) -> Result<(), ApiError> {
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        self.authorize_on_cluster(alter)?;
        let (quorum, member) = check_voter(server, voter)?;
        validation?;
        let result = quorum.add_voter(member, timeout).await;
        self.audit(voter_event("AddVoter", voter), &result);
        result
    }

    /// Takes a controller's vote away. It stays an observer for as long as it runs.
    pub async fn remove_voter(&self, voter: VoterRef<'_>) -> Result<(), ApiError> {
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        self.authorize_on_cluster(alter)?;
        let (quorum, member) = check_voter(server, voter)?;
        let result = quorum.remove_voter(member).await;
        self.audit(voter_event("RemoveVoter", voter), &result);
        result
    }

    /// Takes a controller that has no vote out of the quorum's members. One that still runs joins again. As in
    /// Kafka, the request succeeds for a voter, and leaves it a voter.
    pub async fn unregister_controller(&self, node: NodeId) -> Result<(), ApiError> {
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        self.authorize_on_cluster(alter)?;
        let quorum = &server.controller.active()?.quorum;
        let mut members = quorum.progress();
        members.retain(|progress| progress.member.node == node);
        let result = if members.is_empty() {
            Err(ApiError::new(CONTROLLER_ID_NOT_REGISTERED, format!("No controller has the id {node}.")))
        } else if node == quorum.member.node {
            Err(ApiError::new(ErrorCode::InvalidRequest, "The active controller cannot unregister itself."))
        } else {
            quorum.forget_observers_of(node).await;
            Ok(())
        };
        self.audit(AuditEvent::new("UnregisterController", "Controller", node), &result);
        result
    }
}

fn voter_event(action: &'static str, voter: VoterRef<'_>) -> AuditEvent {
    AuditEvent::new(action, "Controller", voter.node).with(format_args!("directory={}", voter.directory))
}

/// Checks the ids that a request gives, and returns the active controller's quorum and the member that they
/// name.
fn check_voter<'s>(
    server: &'s BrokerServer,
    voter: VoterRef<'_>,
) -> Result<(&'s Quorum, QuorumMember), ApiError> {
    let quorum = &server.controller.active()?.quorum;
    if voter.cluster_id.is_some_and(|id| id != quorum.image().cluster_name) {
        return Err(ApiError::new(ErrorCode::InconsistentClusterId, "The request is for another cluster."));
    }
    if voter.node.0 < 0 || voter.directory == Id::NONE {
        return Err(ApiError::new(ErrorCode::InvalidRequest, "A voter needs a node id and a directory id."));
    }
    Ok((quorum, QuorumMember { node: voter.node, directory: voter.directory }))
}
