//! Serves the requests that only ottla's nodes send to each other.
//!
//! Requests for the quorum and the controller are served only on the controller listeners. Those between
//! brokers are served only on this broker's inter-broker listener, or on the one that the sender has
//! registered as its own. On all of them, the connection's principal must be allowed to act as a node.

use std::sync::Arc;

use bytes::Bytes;

use super::add_partitions::AddPartitionsToTxn;
use super::context::RequestContext;
use super::controller_gateway::{Envelope, run_and_propagate};
use super::group_import::{AdoptImportedGroups, ReadImportedGroups};
use super::monitoring::MeasureLag;
use super::queues::{ChangeShareState, RecheckShareState, ResumeDeadLetters, WriteDeadLetters};
use super::required_acls::ACT_AS_NODE;
use super::server::BrokerServer;
use super::transaction_markers::WriteTxnMarkers;
use crate::controller::ControllerCaller;
use crate::network::{ClientConnection, IncomingRpc, ResponseAction, RpcRejection, SenderIdentity};
use crate::platform::run_on;
use crate::protocol::RequestHeader;
use crate::protocol::wire::Malformed;
use crate::quorum::Probe;
use crate::replication::SessionFetch;

/// Serves one request from another node. An error is the reason for closing the connection.
///
/// A forwarded request holds a client's Kafka frame, which only the caller can decode. `prepare_forwarded` is
/// given that frame and a context with the client's principal. It returns the handler, or `None` if the frame
/// is malformed.
pub async fn serve_node_request<F: Future<Output = ResponseAction> + Send + 'static>(
    server: &Arc<BrokerServer>,
    client: &Arc<ClientConnection>,
    mut frame: Bytes,
    prepare_forwarded: fn(RequestContext, Bytes) -> Option<F>,
) -> Result<ResponseAction, String> {
    let malformed = |why: Malformed| format!("a node's request is malformed: {why}");
    let header = RequestHeader::take(&mut frame).map_err(malformed)?;
    let incoming = IncomingRpc::new(&header, frame).map_err(malformed)?;
    // `ottla backup` is a client, and only borrows the framing.
    let mut context = RequestContext::new(server.clone(), client.clone());
    context.client_id = header.client_id;
    if !context.is_on_controller_listener()
        && let Some(reply) = context.serve_backup(&incoming).await
    {
        return Ok(reply);
    }
    let [cluster_action] = ACT_AS_NODE.0;
    if !server.authorizer.authorize_as_node(client, incoming.sender.as_ref(), cluster_action) {
        return Err("it is not a node, and sent a node's request".into());
    }
    let own_cluster = server.membership.locator.identity.cluster();
    if own_cluster.is_some_and(|own| own != incoming.cluster) && !incoming.is::<Probe>() {
        return Ok(incoming.reject(RpcRejection::WrongCluster));
    }
    let cluster = &server.config.cluster;
    let controller = server.membership.controller.as_ref();
    let sender = incoming.sender.as_ref();
    let reply = match controller.filter(|_| cluster.is_controller_listener(&client.listener)) {
        Some(controller) if incoming.is::<Envelope>() => {
            let caller = ControllerCaller { sender: incoming.sender, connection: Some(client.clone()) };
            if let Err(why) = controller.check_forwarder(&caller).await {
                return Ok(incoming.reject(why));
            }
            // This listener runs on the quorum's thread, which must do no work for clients.
            let runtime = &server.client_runtime;
            let server = server.clone();
            let client = client.clone();
            let serve = async move {
                incoming
                    .respond_with(|envelope| serve_envelope(&server, &client, envelope, prepare_forwarded))
                    .await
            };
            Some(run_on(runtime, serve).await)
        }
        Some(controller) => controller.serve(&incoming, client).await,
        None if server.authorizer.is_on_inter_broker_listener(client, sender) => {
            serve_broker(server, client, &incoming).await
        }
        // This broker may not have heard of the sender's registration yet. The sender then tries again.
        None if sender.is_some() && !incoming.is::<Probe>() => Some(incoming.reject(RpcRejection::WrongNode)),
        None => None,
    };
    reply.ok_or_else(|| {
        "this listener does not serve that request of another node; check controller.quorum.voters".into()
    })
}

/// Serves a request from one broker to another. Returns `None` for any other kind of request.
async fn serve_broker(
    server: &BrokerServer,
    client: &ClientConnection,
    incoming: &IncomingRpc,
) -> Option<ResponseAction> {
    // An unregistered sender may be a broker in a copy of this cluster, whose metadata still has this
    // broker's address.
    Some(if !SenderIdentity::is_registered(incoming.sender.as_ref(), &server.view().image) {
        incoming.reject(RpcRejection::WrongNode)
    } else if incoming.is::<SessionFetch>() {
        let sender = incoming.sender?;
        let serve =
            |request: SessionFetch| server.follower_sessions.serve(request, sender, &client.stop_waiting);
        incoming.respond_with_records(serve).await
    } else if incoming.is::<AddPartitionsToTxn>() {
        incoming.respond_with(async |request| Ok(server.add_partitions.serve(request).await)).await
    } else if incoming.is::<WriteTxnMarkers>() {
        incoming.respond_with(async |request| Ok(server.markers.serve(&request).await)).await
    } else if incoming.is::<MeasureLag>() {
        incoming.respond_with(async |request| Ok(server.monitor.lag.serve(request).await)).await
    } else if incoming.is::<ChangeShareState>() {
        incoming.respond_with(async |request| Ok(server.shares.state_writer.serve(request).await)).await
    } else if incoming.is::<RecheckShareState>() {
        let recheck = async |request| {
            server.shares.recheck(&request);
            Ok(())
        };
        incoming.respond_with(recheck).await
    } else if incoming.is::<ResumeDeadLetters>() {
        let resume = async |request| {
            server.shares.resume_dead_letters(&request);
            Ok(())
        };
        incoming.respond_with(resume).await
    } else if incoming.is::<WriteDeadLetters>() {
        incoming.respond_with(async |request| Ok(server.shares.append_dead_letters(request).await)).await
    } else if incoming.is::<ReadImportedGroups>() {
        incoming.respond_with(async |request| Ok(server.group_importer.read(request).await)).await
    } else if incoming.is::<AdoptImportedGroups>() {
        incoming.respond_with(async |request| Ok(server.group_importer.adopt(request).await)).await
    } else {
        return None;
    })
}

/// Runs a forwarded request on this node, the active controller. Returns the response of [`Envelope`].
async fn serve_envelope<F: Future<Output = ResponseAction>>(
    server: &Arc<BrokerServer>,
    forwarder: &ClientConnection,
    envelope: Envelope,
    prepare: fn(RequestContext, Bytes) -> Option<F>,
) -> Result<(u64, Option<Bytes>), RpcRejection> {
    let controller = server.membership.active_controller().ok_or(RpcRejection::NotActiveController)?;
    let principal = server.authorizer.policy.forwarded_principal(envelope.principal);
    let context = RequestContext::forwarded(server.clone(), forwarder, envelope.origin, principal);
    let Some(handler) = prepare(context, envelope.frame) else { return Ok((0, None)) };
    match run_and_propagate(controller, handler).await {
        (index, ResponseAction::Ready(response)) => Ok((index, Some(response.bytes.into()))),
        (index, _) => Ok((index, None)),
    }
}
