//! Works out whether a controller is active, and which voters respond.

use std::time::Duration;

use kafka_protocol::messages::describe_quorum_response::{PartitionData as QuorumData, ReplicaState};

use super::nodes::{NodeState, Nodes};
use super::survey::{Survey, silence};
use crate::protocol::ErrorCode;
use crate::types::NodeId;

/// A broker is heard from only at each heartbeat, so an observer has the default session timeout to respond.
const OBSERVER_TIMEOUT: Duration = Duration::from_secs(9);

#[derive(Debug)]
pub(super) struct QuorumStatus {
    pub controller: Controller,
    pub voters: Vec<Member>,
    pub observers: Vec<Member>,
}

#[derive(Debug)]
pub(super) enum Controller {
    Active(NodeId),
    Missing,
    /// The text says why the command cannot tell.
    Unknown(String),
}

/// A voter or an observer.
#[derive(Debug)]
pub(super) struct Member {
    pub id: NodeId,
    /// How many entries of the metadata log it lacks. Only an active controller can tell.
    pub lag: Option<i64>,
    /// Whether it responds to the active controller or, if there is none, to this command.
    pub is_responding: Option<bool>,
}

impl QuorumStatus {
    pub fn new(survey: &Survey, brokers: &Nodes) -> Self {
        let error = match &survey.quorum {
            Ok(quorum) => return Self::from_leader(quorum, survey.source.voter_timeout(), brokers),
            Err(error) => error,
        };
        let known_voters = survey.source.description.report.iter().flat_map(|report| &report.voters);
        let voters = known_voters.map(|id| {
            let asked = brokers.get(id).filter(|broker| broker.address.is_some());
            Member { id: *id, lag: None, is_responding: asked.map(|broker| broker.silence.is_none()) }
        });
        let mut status =
            Self { controller: Controller::Missing, voters: voters.collect(), observers: Vec::new() };
        if matches!(error.code, Some(ErrorCode::ClusterAuthorizationFailed | ErrorCode::UnsupportedVersion)) {
            status.controller = Controller::Unknown(error.to_string());
        } else if survey.is_controller_slow && (status.voters.is_empty() || status.spare_voters().is_some()) {
            let why = format!("{error}, although a controller is active; raise --timeout");
            status.controller = Controller::Unknown(why);
        }
        status
    }

    fn from_leader(quorum: &QuorumData, voter_timeout: Duration, brokers: &Nodes) -> Self {
        let member = |state: &ReplicaState, timeout: Duration| Member {
            id: NodeId(state.replica_id.0),
            lag: Some((quorum.high_watermark - state.log_end_offset).max(0)),
            is_responding: silence(quorum, state.last_fetch_timestamp).map(|silence| silence < timeout),
        };
        let voters = quorum.current_voters.iter().map(|state| {
            // A voter that is silent towards this command too needs less proof.
            let is_silent = brokers.get(&NodeId(state.replica_id.0)).is_some_and(|it| it.silence.is_some());
            member(state, if is_silent { voter_timeout / 2 } else { voter_timeout })
        });
        let mut status = Self {
            controller: Controller::Active(NodeId(quorum.leader_id.0)),
            voters: voters.collect(),
            observers: quorum.observers.iter().map(|state| member(state, OBSERVER_TIMEOUT)).collect(),
        };
        status.voters.sort_by_key(|voter| voter.id);
        status.observers.sort_by_key(|observer| observer.id);
        // A leader that has lost its majority takes a few seconds to notice, and can commit nothing
        // meanwhile.
        if quorum.leader_id.0 < 0 || status.spare_voters().is_none() {
            status.controller = Controller::Missing;
        }
        status
    }

    pub fn leader(&self) -> Option<NodeId> {
        if let Controller::Active(leader) = self.controller { Some(leader) } else { None }
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.controller, Controller::Missing)
    }

    pub fn is_voter(&self, id: NodeId) -> bool {
        self.voters.iter().any(|voter| voter.id == id)
    }

    pub fn silent_voters(&self) -> Vec<NodeId> {
        self.voters.iter().filter(|voter| voter.is_responding == Some(false)).map(|voter| voter.id).collect()
    }

    /// How many more voters can fail before the majority is lost, or `None` if it is lost already.
    pub fn spare_voters(&self) -> Option<usize> {
        (self.voters.len() - self.silent_voters().len()).checked_sub(self.voters.len() / 2 + 1)
    }

    /// Gives the voters their role, and adds the controllers that are not brokers. Kafka goes on listing a
    /// broker as an observer after it has gone, so an observer is added only if `trusts_observers`.
    pub fn add_controllers(&self, nodes: &mut Nodes, trusts_observers: bool) {
        let observers = self.observers.iter().filter(|_| trusts_observers);
        for member in self.voters.iter().chain(observers) {
            let node = nodes.entry(member.id).or_default();
            node.is_controller |= !node.is_broker || self.is_voter(member.id);
            if !node.is_broker {
                node.state = match member.is_responding {
                    Some(true) => NodeState::Up,
                    Some(false) => NodeState::Unreachable,
                    None => NodeState::Unknown,
                };
            }
        }
    }
}
