//! Gets a client's request to the active controller.
//!
//! Any node accepts a request for the controller. If it is not the active controller itself, it forwards the
//! request with the client's principal, as in Kafka's Envelope (KIP-590). The response waits until this
//! broker has applied the resulting metadata, and up to half a second for the other brokers. So a topic is
//! visible and writable by the time that its creation is acknowledged.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::controller::{Controller, CreatedTopic, Decider, NewTopic};
use crate::membership::LifecycleManager;
use crate::network::rpc;
use crate::platform::run_on;
use crate::protocol::{ApiError, ErrorCode, message};
use crate::security::Principal;
use crate::types::NodeId;

/// How long a request waits for a controller to be elected.
const ELECTION_WAIT: Duration = Duration::from_secs(10);
/// How long a response waits for this broker to apply the metadata that the request has changed.
const CATCH_UP_WAIT: Duration = Duration::from_secs(30);
/// How long the controller may take. It is generous, because AddRaftVoter waits for as long as its client
/// asks.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_BACKOFF: Duration = Duration::from_millis(20);
/// Each forwarded request takes a connection to the controller, which must keep enough of them for the
/// quorum.
const MAX_FORWARDS_AT_ONCE: usize = 8;

message! {
    /// A client's request on its way to the active controller.
    pub struct Envelope {
        /// The node that the client sent the request to.
        pub origin: NodeId,
        pub principal: Principal,
        /// The whole Kafka request, with its header.
        pub frame: Bytes,
    }
}

// The response has the index of a metadata image that includes the request's changes, and the frame of the
// Kafka response. There is no frame if the request was malformed.
rpc!(Envelope: Forward -> (u64, Option<Bytes>););

/// What became of a request for the controller.
#[derive(Debug)]
pub enum ControllerResponse<T> {
    /// The request ran on this node. Either it is the active controller, or none was found and `T` says so.
    Local(T),
    /// The active controller's Kafka response, as a whole frame.
    Forwarded(Bytes),
    /// The active controller found the request malformed.
    Rejected,
}

/// Runs requests on this node's controller if that is the active one, and forwards them otherwise.
#[derive(Debug)]
pub(super) struct ControllerGateway {
    node: NodeId,
    membership: Arc<LifecycleManager>,
    forwards: Semaphore,
}

impl ControllerGateway {
    pub fn new(node: NodeId, membership: Arc<LifecycleManager>) -> Self {
        Self { node, membership, forwards: Semaphore::new(MAX_FORWARDS_AT_ONCE) }
    }

    /// This node's controller, if it is the active one. A request gets the error only if [`Self::route`]
    /// could find no active controller to forward it to.
    pub fn active(&self) -> Result<&Arc<Controller>, ApiError> {
        let unreachable =
            || ApiError::new(ErrorCode::RequestTimedOut, "No active controller can be reached.");
        self.membership.active_controller().ok_or_else(unreachable)
    }

    /// Runs one decision on this node's controller, and returns its result once its records have committed.
    pub async fn decide<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.active()?.decide(decide).await
    }

    /// Creates topics on this node's controller, without any ACL check. Returns one result for each topic.
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
    ) -> Vec<Result<CreatedTopic, ApiError>> {
        let count = topics.len();
        if let Some(controller) = self.active().ok().filter(|_| count > 0) {
            controller.await_expected_brokers().await;
        }
        let created = self.decide(move |decider| {
            let created = decider.create_topics(&topics);
            if validate_only {
                decider.discard();
            }
            created
        });
        result_per_part(created.await, count)
    }

    /// Gets a request to the active controller. If that is this node, `local` is awaited. Otherwise `frame`
    /// is called for the same request in Kafka's encoding, and that is forwarded. If no controller is elected
    /// in time, `local` is awaited too, and gives the error.
    pub async fn route<T>(
        &self,
        principal: &Principal,
        frame: impl FnOnce() -> Bytes,
        local: impl Future<Output = T>,
    ) -> ControllerResponse<T> {
        let deadline = Instant::now() + ELECTION_WAIT;
        let frame = LazyCell::new(frame);
        let (index, response) = loop {
            if let Some(controller) = self.membership.active_controller() {
                let (index, result) = run_and_propagate(controller, local).await;
                break (index, ControllerResponse::Local(result));
            }
            if Instant::now() >= deadline {
                return ControllerResponse::Local(local.await);
            }
            let Ok(_permit) = tokio::time::timeout_at(deadline, self.forwards.acquire()).await else {
                continue;
            };
            let locator = self.membership.locator.clone();
            let envelope = Envelope { origin: self.node, principal: principal.clone(), frame: frame.clone() };
            let forward = async move { locator.call(&envelope, FORWARD_TIMEOUT).await };
            match run_on(&self.membership.runtime, forward).await {
                Some((index, Some(frame))) => break (index, ControllerResponse::Forwarded(frame)),
                Some((_, None)) => return ControllerResponse::Rejected,
                None => tokio::time::sleep(RETRY_BACKOFF).await,
            }
        };
        let _ = tokio::time::timeout(CATCH_UP_WAIT, self.membership.await_image(index)).await;
        response
    }
}

/// Awaits `request` on the active controller, and then gives the brokers a moment to apply its changes. Also
/// returns the index of a metadata image that includes those changes.
pub(super) async fn run_and_propagate<T>(
    controller: &Controller,
    request: impl Future<Output = T>,
) -> (u64, T) {
    let result = request.await;
    let index = controller.quorum.image().index;
    controller.await_propagation(index).await;
    (index, result)
}

/// One result for each of a request's `count` parts. If the request failed as a whole, each part gets that
/// error.
pub(super) fn result_per_part<T, E: Clone>(
    results: Result<Vec<Result<T, E>>, E>,
    count: usize,
) -> Vec<Result<T, E>> {
    results.unwrap_or_else(|error| (0..count).map(|_| Err(error.clone())).collect())
}
