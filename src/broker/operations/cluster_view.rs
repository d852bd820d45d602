//! Describes what any client may learn of the cluster: its id, its feature levels, and the addresses of its
//! nodes.
//!
//! A client is given each broker's address on the listener that it came in on, as in Kafka.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::broker::context::RequestContext;
use crate::broker::required_acls::DESCRIBE_CLUSTER;
use crate::broker::server::BrokerServer;
use crate::config::Address;
use crate::network::ClientConnection;
use crate::replication::PartitionView;
use crate::types::{ClusterLevel, NodeId};

/// Where a client can reach a node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    pub node: NodeId,
    pub address: Address,
    pub rack: Option<String>,
    /// Always false for a controller.
    pub is_fenced: bool,
}

/// The cluster at one moment, as one client sees it.
pub struct ClusterView<'a> {
    server: &'a BrokerServer,
    client: &'a ClientConnection,
    pub(super) view: Arc<PartitionView>,
}

impl RequestContext {
    /// The cluster as of the latest metadata image. It needs no ACL.
    pub fn describe_cluster(&self) -> ClusterView<'_> {
        let (server, []) = self.begin(DESCRIBE_CLUSTER);
        ClusterView { server, client: &self.client, view: server.view() }
    }
}

impl ClusterView<'_> {
    /// The id that clients are told. It is `cluster.id`, if that was set when the cluster formed.
    pub fn cluster_id(&self) -> &str {
        &self.view.image.cluster_name
    }

    /// The finalized level of each feature that is above 0 (KIP-584).
    pub fn finalized_features(&self) -> &BTreeMap<String, i16> {
        &self.view.image.features
    }

    /// Whether an operator has asked for any client's metrics (KIP-714).
    pub fn has_telemetry_subscriptions(&self) -> bool {
        self.view.image.telemetry_subscriptions().next().is_some()
    }

    pub fn level(&self) -> ClusterLevel {
        self.view.image.cluster_level()
    }

    /// A number that rises with every change to the metadata.
    pub fn metadata_index(&self) -> u64 {
        self.view.image.index
    }

    /// Returns `None` if the broker is not registered, or does not have the client's listener.
    pub fn broker(&self, node: NodeId) -> Option<Endpoint> {
        let brokers = &self.view.image.brokers;
        let broker = brokers.get(&node)?;
        // In a cluster of several brokers, all must report the same address for a broker, so the registered
        // one is used. A lone broker can report the address that is advertised to this particular connection.
        let is_lone = node == self.view.node && brokers.len() == 1;
        let address =
            if is_lone { &self.client.advertised } else { broker.endpoint(&self.client.listener)? };
        let rack = broker.process.rack.clone();
        Some(Endpoint { node, address: address.clone(), rack, is_fenced: !broker.is_unfenced() })
    }

    /// The registered brokers that have the client's listener, fenced ones included.
    pub fn brokers(&self) -> impl Iterator<Item = Endpoint> {
        self.view.image.brokers.keys().filter_map(|node| self.broker(*node))
    }

    /// The broker that clients should send requests for the controller to. Every broker forwards those, so
    /// this broker names itself unless it is fenced.
    pub fn controller_for_clients(&self) -> NodeId {
        let mut nodes = [self.view.node].into_iter().chain(self.view.image.brokers.keys().copied());
        nodes.find(|node| self.view.image.unfenced_broker(*node).is_some()).unwrap_or(NodeId::NONE)
    }

    /// The quorum's leader and its voters. Returns `None` unless the client came in on the controller
    /// listener.
    pub fn controllers(&self) -> Option<(NodeId, Vec<Endpoint>)> {
        let is_on_controller_listener =
            self.server.config.cluster.is_controller_listener(&self.client.listener);
        let quorum =
            &self.server.membership.controller.as_ref().filter(|_| is_on_controller_listener)?.quorum;
        let voters = quorum.progress().into_iter().filter(|member| member.is_voter).filter_map(|voter| {
            Some(Endpoint {
                node: voter.member.node,
                address: voter.info.endpoint(&self.client.listener)?.clone(),
                rack: None,
                is_fenced: false,
            })
        });
        Some((quorum.leader().map_or(NodeId::NONE, |leader| leader.node), voters.collect()))
    }

    /// Notes that a response names this broker as a leader or a coordinator that the client has asked about.
    /// If the client keeps asking and never sends anything else, a warning says that the advertised address
    /// may be wrong.
    pub fn note_referral(&self) {
        if self.server.referrals.note_referral(self.client, Instant::now())
            && let Some(Endpoint { address, .. }) = self.broker(self.view.node)
        {
            tracing::warn!(
                "a client at {} keeps asking where to go and never comes: it may be unable to reach \
                 host {}, port {}, which listener {:?} advertises; give --advertise or \
                 advertised.listeners an address that it can",
                self.client.peer.ip().to_canonical(),
                address.host,
                address.port,
                self.client.listener
            );
        }
    }
}
