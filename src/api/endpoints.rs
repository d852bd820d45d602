//! Where a client is sent: brokers, by the listener that it came in on, and partitions' leaders.

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::prelude::*;
use crate::metadata::Topic;
use crate::replication::View;
use crate::types::{LeaderEpoch, NodeId};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub id: BrokerId,
    pub host: StrBytes,
    pub port: i32,
    pub rack: Option<StrBytes>,
}

pub(super) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| node.0.into()).collect()
}

impl Call {
    /// `None` if the broker is not registered, or lacks the listener.
    pub(super) fn endpoint(&self, view: &View, node: NodeId) -> Option<Endpoint> {
        let broker = view.image.brokers.get(&node)?;
        // With several brokers, all must give the same answer. One alone can go by how it was reached.
        let is_only = node == view.node && view.image.brokers.len() == 1;
        let address =
            if is_only { &self.client.advertised } else { broker.endpoint(&self.client.listener)? };
        let rack = broker.process.rack.as_deref().map(text);
        Some(Endpoint { id: node.0.into(), host: text(&address.host), port: address.port.into(), rack })
    }

    pub(super) fn active_endpoints(&self, view: &View) -> Vec<Endpoint> {
        let active = view.image.brokers.iter().filter(|(_, broker)| broker.is_active());
        active.filter_map(|(node, _)| self.endpoint(view, *node)).collect()
    }

    /// Every broker passes requests on to the controller, so this one offers itself.
    pub(super) fn controller_id(&self, view: &View) -> BrokerId {
        let mut nodes = [view.node].into_iter().chain(view.image.brokers.keys().copied());
        nodes.find(|node| view.image.active_broker(*node).is_some()).unwrap_or(NodeId::NONE).0.into()
    }

    /// The leader that this client can reach, and the replicas that are offline.
    pub(super) fn availability(
        &self,
        view: &View,
        topic: &Topic,
        index: i32,
    ) -> (Option<NodeId>, Vec<BrokerId>) {
        let is_reachable = |node: NodeId| {
            view.image.active_broker(node).is_some_and(|it| it.endpoint(&self.client.listener).is_some())
        };
        let is_broken =
            || !view.replica(&topic.name, index).is_ok_and(|partition| partition.log.bounds().is_ok());
        let is_offline = |node: &&NodeId| !is_reachable(**node) || (**node == view.node && is_broken());
        let offline =
            topic.partitions[index as usize].replicas.iter().filter(is_offline).map(|node| node.0.into());
        (view.leader(&topic.name, index).filter(|leader| is_reachable(*leader)), offline.collect())
    }
}

/// Whom an error sends the client to, so that it need not ask for metadata first (KIP-951).
pub(super) fn leader_hint(
    view: &View,
    topic: &str,
    index: i32,
    code: ErrorCode,
) -> Option<(NodeId, LeaderEpoch)> {
    let state = view.image.partition(topic, index)?;
    let is_misdirected = matches!(code, ErrorCode::NotLeaderOrFollower | ErrorCode::FencedLeaderEpoch);
    (is_misdirected && state.leader != NodeId::NONE).then_some((state.leader, state.leader_epoch))
}
