//! Requests between ottla's nodes. They are served only on the controller's listener and the one for peers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::Services;
use super::forward::Forward;
use super::monitoring::MeasureLag;
use super::transaction::{Enrolment, WriteMarkers};
use crate::controller::Caller;
use crate::network::{Client, Declined, Incoming, Reply, Rpc, Sender};
use crate::platform::run_on;
use crate::protocol::RequestHeader;
use crate::quorum::Probe;
use crate::security::Right;
use crate::types::NodeId;

const TIMEOUT: Duration = Duration::from_secs(15);

impl Services {
    pub(super) async fn serve_peer(
        self: &Arc<Self>,
        client: &Arc<Client>,
        mut frame: Bytes,
    ) -> Result<Reply, String> {
        let incoming = RequestHeader::take(&mut frame).and_then(|header| Incoming::new(&header, frame));
        let incoming = incoming.map_err(|why| format!("a node's request is malformed: {why}"))?;
        if !self.admits_as_node(client, incoming.sender.as_ref(), Right::ACT_AS_NODE) {
            return Err("it is not a node, and sent a node's request".into());
        }
        let own = self.membership.contacts.identity.cluster();
        if own.is_some_and(|own| own != incoming.cluster) && !incoming.is::<Probe>() {
            return Ok(incoming.decline(Declined::OtherCluster));
        }
        let controller = self.membership.controller.as_ref().filter(|_| self.is_controller_listener(client));
        let reply = match controller {
            Some(controller) if incoming.is::<Forward>() => {
                let caller = Caller { sender: incoming.sender, connection: Some(client.clone()) };
                if let Err(why) = controller.check_forwarder(&caller).await {
                    return Ok(incoming.decline(why));
                }
                let (services, client) = (self.clone(), client.clone());
                let serve = async move {
                    incoming.answer(|request| services.serve_forwarded(&client, request)).await
                };
                Some(run_on(&self.runtime, serve).await)
            }
            Some(controller) => controller.serve(&incoming, client).await,
            None if client.listener != self.config.cluster.peer_listener => None,
            // It may be a broker of a copy of this cluster, which has this one's address in its metadata.
            None if !Sender::is_registered(incoming.sender.as_ref(), &self.replicas.view().image) => {
                Some(incoming.decline(Declined::OtherNode))
            }
            None if incoming.is::<Enrolment>() => {
                Some(incoming.answer(async |it| Ok(self.enrol_here(it).await)).await)
            }
            None if incoming.is::<WriteMarkers>() => {
                Some(incoming.answer(async |it| Ok(self.write_markers_here(&it).await)).await)
            }
            None if incoming.is::<MeasureLag>() => {
                Some(incoming.answer(async |it| Ok(self.measure_lag_here(it).await)).await)
            }
            None => None,
        };
        reply.ok_or_else(|| {
            "this listener does not serve that request of another node; check controller.quorum.voters".into()
        })
    }

    /// One attempt to have another broker answer. It is given up once that broker is fenced.
    pub(super) async fn call_broker<R: Rpc>(&self, node: NodeId, request: &R) -> Option<R::Reply> {
        let view = self.replicas.view();
        let address = view.image.active_broker(node)?.peer_address()?;
        let sender = Sender::of(&self.membership.contacts.identity);
        tokio::select! {
            biased;
            reply = self.peers.call(address, view.image.cluster_id, &sender, request, TIMEOUT) => reply.ok(),
            _ = self.replicas.view_where(|view| view.image.active_broker(node).is_none()) => None,
        }
    }
}
