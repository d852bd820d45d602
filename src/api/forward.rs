//! Any node accepts a request for the controller, and passes it on whole if it is not the active one (KIP-590).
//!
//! The answer waits until this broker has acted on the outcome, and a moment for the others. So a topic is
//! visible and writable by the time that its creation is acknowledged.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Services;
use super::prelude::*;
use super::table::{APIS, Place, Running};
use crate::controller::Controller;
use crate::network::{Client, Declined, rpc};
use crate::platform::run_on;
use crate::protocol::{Response, message};
use crate::security::Subject;
use crate::types::NodeId;

/// How long a request waits for a controller to be elected.
const PATIENCE: Duration = Duration::from_secs(10);
/// Some requests wait for as long as their client asks.
const TIMEOUT: Duration = Duration::from_secs(120);

message! {
    pub struct Forward {
        origin: NodeId,
        subject: Subject,
        frame: Bytes,
    }
}

// The index of an image that includes the outcome, and the response's frame, unless the request was malformed.
rpc!(Forward: Forward -> (u64, Option<Bytes>););

impl Services {
    /// `here` is the request's handler on this node. With no controller to be found, it gives the error.
    pub(super) async fn at_controller(&self, client: &Client, frame: Bytes, here: Running) -> Reply {
        let subject = client.subject.get().expect("it has logged in").clone();
        let (deadline, forward) =
            (Instant::now() + PATIENCE, Forward { origin: self.config.broker.node_id, subject, frame });
        let (index, reply) = loop {
            if let Some(controller) = self.membership.active_controller() {
                break decide(controller, here).await;
            }
            if Instant::now() >= deadline {
                return here.await;
            }
            // Each takes a connection, and the controller needs its own for the quorum.
            let Ok(_turn) = tokio::time::timeout_at(deadline, self.forwarding.acquire()).await else {
                continue;
            };
            let (contacts, forward) = (self.membership.contacts.clone(), forward.clone());
            match run_on(&self.membership.runtime, async move { contacts.call(&forward, TIMEOUT).await })
                .await
            {
                Some((index, Some(frame))) => {
                    break (index, Reply::Ready(Response { bytes: frame.into(), slices: Vec::new() }));
                }
                Some((_, None)) => return Reply::Close("the controller could not answer its request".into()),
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        };
        let _ = tokio::time::timeout(3 * PATIENCE, self.membership.catch_up(index)).await;
        reply
    }

    pub(super) async fn serve_forwarded(
        self: &Arc<Self>,
        client: &Arc<Client>,
        forward: Forward,
    ) -> Result<(u64, Option<Bytes>), Declined> {
        let controller = self.membership.active_controller().ok_or(Declined::NotActive)?;
        let subject = self.policy.adopt(forward.subject);
        let client = &Arc::new(Client::new(
            (subject.host, 0).into(),
            &client.listener,
            client.advertised.clone(),
            subject,
        ));
        let running = self.parse(client, forward.frame).ok().and_then(|(index, call, body)| {
            let api = Some(&APIS[index])
                .filter(|it| it.place == Place::ActiveController && it.versions.contains(&call.version()))?;
            self.check_and_run(api, Call { origin: forward.origin, ..call }, body).ok()
        });
        let Some(running) = running else { return Ok((0, None)) };
        match decide(controller, running).await {
            (index, Reply::Ready(response)) => Ok((index, Some(response.bytes.into()))),
            (index, _) => Ok((index, None)),
        }
    }
}

async fn decide(controller: &Controller, running: Running) -> (u64, Reply) {
    let (reply, index) = (running.await, controller.quorum.image().index);
    controller.let_spread(index).await;
    (index, reply)
}
