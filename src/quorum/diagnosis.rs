//! Works out why a node hears nothing from an active controller, by probing every controller that it knows.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use futures_util::future::join_all;

use super::locator::{ControllerLocator, ProbeResponse};
use super::members::MemberProgress;
use crate::config::Address;
use crate::network::{RpcError, describe_refusal};
use crate::types::NodeId;

/// What one round of probes has found.
#[derive(Debug, Default)]
pub struct ControllerDiagnosis {
    /// The cause, which names each controller that is missing or refuses this node.
    pub text: String,
    /// Whether a controller runs and refuses this node.
    pub is_refusal: bool,
    /// The controllers that this node cannot reach. They may be dead, or this node may be the one that is cut off.
    pub dead_nodes: BTreeSet<NodeId>,
}

impl ControllerLocator {
    /// Probes the controllers, and says what is wrong with each. `members` is this node's own record of the
    /// quorum, which gives the addresses their node ids. It must run on the quorum's runtime.
    ///
    /// If a controller turns out to be active, the requests that wait for its predecessor turn to it.
    pub async fn diagnose(&self, members: &[MemberProgress]) -> ControllerDiagnosis {
        let addresses = self.known_addresses();
        let probes: Vec<_> = addresses.iter().map(|address| self.probe(address)).collect();
        let outcomes = join_all(probes).await;
        let mut diagnosis = ControllerDiagnosis::default();
        let mut details = String::new();
        for (address, outcome) in addresses.iter().zip(outcomes) {
            let node = self.node_at(address, members);
            let name = match node {
                Some(node) => format!("voter {node} at {address}"),
                None => format!("the controller at {address}"),
            };
            let fault = match outcome {
                Ok(response) if self.learn(address, &response) => {
                    let text = format!(
                        "{name} is the active controller, but does not serve this node's requests; \
                         see its log"
                    );
                    return ControllerDiagnosis { text, ..ControllerDiagnosis::default() };
                }
                Ok(response) => {
                    let disagreement = self.disagreement(&response);
                    diagnosis.is_refusal |= disagreement.is_some();
                    disagreement
                }
                Err(RpcError::Io(error)) => {
                    let refusal = describe_refusal(&error);
                    diagnosis.is_refusal |= refusal.is_some();
                    diagnosis.dead_nodes.extend(node.filter(|_| refusal.is_none()));
                    Some(refusal.unwrap_or_else(|| match error.kind() {
                        ErrorKind::ConnectionRefused => "is not listening".into(),
                        ErrorKind::TimedOut => "does not respond".into(),
                        _ => format!("cannot be reached ({error})"),
                    }))
                }
                Err(error) => Some(format!("does not answer as a controller does ({error})")),
            };
            if let Some(fault) = fault {
                details += &format!("; {name} {fault}");
            }
        }
        diagnosis.dead_nodes.remove(&self.identity.node);
        let summary = match self.identity.cluster() {
            _ if diagnosis.is_refusal => "this node cannot work with the controllers",
            Some(_) => {
                "no controller is active within this node's reach, and one needs a majority of the voters"
            }
            None => {
                "no controller is active within this node's reach, and a new cluster needs all that \
                 are listed"
            }
        };
        diagnosis.text = format!("{summary}{details}");
        diagnosis
    }

    fn node_at(&self, address: &Address, members: &[MemberProgress]) -> Option<NodeId> {
        let listed = self.config.cluster.voters.iter().find(|(_, listed)| *listed == address);
        let stored = members.iter().find(|member| self.address_in(&member.info) == Some(address));
        listed.map(|(node, _)| *node).or(stored.map(|stored| stored.member.node))
    }

    /// Says why a controller that responds cannot be in one cluster with this node, if it cannot.
    fn disagreement(&self, response: &ProbeResponse) -> Option<String> {
        let listed = self.config.cluster.bootstrap_controllers.len() as u64;
        match (self.identity.cluster(), response.cluster) {
            (Some(own), Some(other)) if own != other => Some(format!(
                "is in another cluster, {other}, so check the controller.quorum settings and data \
                 directories of both"
            )),
            (None, None) if response.origin != self.identity.import_id => Some(
                "and this node were not imported from the same metadata snapshot, or one of them was \
                 restored from a backup and must first run by itself"
                    .into(),
            ),
            // A broker takes no part in forming the cluster, so it may list only some of the controllers.
            (None, None) if self.config.cluster.is_controller && response.listed_controllers != listed => {
                Some(format!("lists {} controllers, and this node {listed}", response.listed_controllers))
            }
            _ => None,
        }
    }
}
