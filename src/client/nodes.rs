//! Requests about the nodes of a cluster: the registered brokers, and the voters of the metadata quorum
//! (KIP-853).

use std::time::Duration;

use kafka_protocol::messages::add_raft_voter_request::Listener;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use kafka_protocol::messages::describe_quorum_response::{self, Node, ReplicaState};
use kafka_protocol::messages::{
    AddRaftVoterRequest, BrokerId, DescribeClusterRequest, DescribeQuorumRequest, RemoveRaftVoterRequest,
    UnregisterBrokerRequest,
};

use super::{ClientError, ClientResult, ClusterClient, check_error_code};
use crate::config::Address;
use crate::controller::CLUSTER_METADATA_TOPIC;
use crate::protocol::{ErrorCode, text};
use crate::types::Id;

/// A member of the quorum counts as down once the leader has not heard from it for this long.
const SILENCE_LIMIT_MS: i64 = 5000;
/// The longest time that the controller waits for a new voter to catch up.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(30);

/// The members of the metadata quorum, as its leader sees them.
#[derive(Debug)]
pub struct QuorumRoster {
    pub leader: i32,
    pub voters: Vec<RosterEntry>,
    /// The controllers that do not vote, and the brokers. The protocol does not tell them apart.
    pub observers: Vec<RosterEntry>,
}

/// A voter or an observer.
#[derive(Debug)]
pub struct RosterEntry {
    pub id: i32,
    /// `Id::NONE` for a voter of a static quorum of Kafka's.
    pub directory: Id,
    pub is_up: bool,
}

/// A controller's listener, at which the other controllers reach it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VoterEndpoint {
    pub listener: String,
    pub address: Address,
}

impl ClusterClient {
    /// Returns the registered brokers, the fenced ones included. Returns `None` if the cluster cannot list
    /// fenced brokers, as Kafka before 4.0 cannot (KIP-1073).
    pub async fn brokers_with_fenced(&self) -> ClientResult<Option<Vec<DescribeClusterBroker>>> {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(true);
        let described = self.send_admin_request(&request, "listing the brokers", |response| {
            vec![(response.error_code, &response.error_message)]
        });
        match described.await {
            Ok(response) => Ok(Some(response.brokers)),
            Err(error) if error.is_retriable => Err(error),
            // The request cannot be encoded in an older version. Any other lasting cause, such as a failed
            // login, also fails the caller's next request.
            Err(_) => Ok(None),
        }
    }

    /// Returns the voters and the observers.
    pub async fn quorum_roster(&self) -> ClientResult<QuorumRoster> {
        let (quorum, _) = self.describe_quorum().await?;
        // The leader reports its own clock as its last fetch, so this machine's clock plays no part.
        let now_ms = quorum.current_voters.iter().map(|it| it.last_fetch_timestamp).max().unwrap_or(0);
        let entry = |state: &ReplicaState| RosterEntry {
            id: state.replica_id.0,
            directory: Id(state.replica_directory_id),
            is_up: now_ms.saturating_sub(state.last_fetch_timestamp) < SILENCE_LIMIT_MS,
        };
        Ok(QuorumRoster {
            leader: quorum.leader_id.0,
            voters: quorum.current_voters.iter().map(entry).collect(),
            observers: quorum.observers.iter().map(entry).collect(),
        })
    }

    /// Returns the quorum's state as its leader reports it, and the voters' addresses.
    pub async fn describe_quorum(
        &self,
    ) -> ClientResult<(describe_quorum_response::PartitionData, Vec<Node>)> {
        let topic = TopicData::default()
            .with_topic_name(text(CLUSTER_METADATA_TOPIC))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let attempt = async || {
            let subject = "describing the quorum";
            let response = self.call_any(&request).await?;
            check_error_code(response.error_code, response.error_message.as_ref(), subject)?;
            let quorum = response.topics.iter().flat_map(|topic| &topic.partitions).next();
            let Some(quorum) = quorum.filter(|it| it.error_code != ErrorCode::NotLeaderOrFollower.code())
            else {
                return Err(ClientError::retriable(
                    "no active controller can be reached; see `ottla cluster status`",
                ));
            };
            check_error_code(quorum.error_code, quorum.error_message.as_ref(), subject)?;
            Ok((quorum.clone(), response.nodes.clone()))
        };
        self.retry(attempt).await
    }

    /// Makes an observer a voter, and succeeds too if it is one already. Only Kafka needs `endpoint`: an
    /// ottla controller has told the leader its address itself.
    pub async fn add_voter(&self, node: &RosterEntry, endpoint: Option<&VoterEndpoint>) -> ClientResult<()> {
        let listener = endpoint.map_or_else(Listener::default, |it| {
            Listener::default()
                .with_name(text(&it.listener))
                .with_host(text(&it.address.host))
                .with_port(it.address.port)
        });
        // The controller must give up before this client does, so that its reason arrives.
        let patience = (self.timeout / 2).min(CATCH_UP_LIMIT);
        let request = AddRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_timeout_ms(patience.as_millis() as i32)
            .with_voter_id(node.id)
            .with_voter_directory_id(node.directory.0)
            .with_listeners(vec![listener]);
        let subject = format!("a vote for node {}", node.id);
        let added = self.send_admin_request(&request, &subject, |response| {
            vec![(response.error_code, &response.error_message)]
        });
        unless_done(added.await, ErrorCode::DuplicateVoter)
    }

    /// Takes a voter's vote away, and succeeds too if it has none any more.
    pub async fn remove_voter(&self, node: &RosterEntry) -> ClientResult<()> {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(None)
            .with_voter_id(node.id)
            .with_voter_directory_id(node.directory.0);
        let subject = format!("removing the vote of node {}", node.id);
        let removed = self.send_admin_request(&request, &subject, |response| {
            vec![(response.error_code, &response.error_message)]
        });
        match removed.await {
            // A repeated request gets this code, but so does the removal of the last voter.
            Err(error) if error.code == Some(ErrorCode::VoterNotFound) => {
                let still_votes = self.quorum_roster().await?.voters.iter().any(|it| it.id == node.id);
                if still_votes { Err(error) } else { Ok(()) }
            }
            outcome => outcome.map(drop),
        }
    }

    /// Removes the registration of a stopped broker, and succeeds too if it has none.
    pub async fn unregister_broker(&self, broker: i32) -> ClientResult<()> {
        let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(broker));
        let subject = format!("unregistering broker {broker}");
        let unregistered = self.send_admin_request(&request, &subject, |response| {
            vec![(response.error_code, &response.error_message)]
        });
        unless_done(unregistered.await, ErrorCode::BrokerIdNotRegistered)
    }
}

/// Treats the error code `done` as success. A retry gets it if the response to the first attempt was lost.
fn unless_done<T>(outcome: ClientResult<T>, done: ErrorCode) -> ClientResult<()> {
    match outcome {
        Err(error) if error.code != Some(done) => Err(error),
        _ => Ok(()),
    }
}
