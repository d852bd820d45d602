//! Holds the helpers for operations that have the controller decide each part of a request, such as each
//! topic or ACL.

use crate::broker::controller_gateway::result_per_part;
use crate::broker::server::BrokerServer;
use crate::controller::Decider;
use crate::network::ClientConnection;
use crate::protocol::{ApiError, ErrorCode};

/// A request with more parts than this is split into several decisions, so that a failover can be decided
/// between them.
const PARTS_PER_DECISION: usize = 1000;

/// Has the controller decide each of a request's parts, and returns one result for each, in order. A part
/// that is already an error keeps that error. With `validate_only`, nothing is changed.
pub(super) async fn decide_each<P: Send + 'static, T: Send + 'static>(
    server: &BrokerServer,
    client: &ClientConnection,
    parts: Vec<Result<P, ApiError>>,
    validate_only: bool,
    decide: impl Fn(&mut Decider<'_>, P) -> Result<T, ApiError> + Clone + Send + 'static,
) -> Vec<Result<T, ApiError>> {
    let mut parts = parts.into_iter();
    let mut results = Vec::new();
    while parts.len() > 0 {
        let chunk: Vec<_> = parts.by_ref().take(PARTS_PER_DECISION).collect();
        if !results.is_empty() && client.stop_waiting.is_raised() {
            let why = "The broker is stopping, or other requests wait for queued.max.request.bytes. \
                       Send this part again.";
            results.extend(chunk.iter().map(|_| Err(ApiError::new(ErrorCode::RequestTimedOut, why))));
            continue;
        }
        if chunk.iter().all(Result::is_err) {
            results.extend(chunk.into_iter().filter_map(Result::err).map(Err));
            continue;
        }
        let count = chunk.len();
        let decide = decide.clone();
        let decided = server.controller.decide(move |decider| {
            let results = chunk.into_iter().map(|part| decide(decider, part?)).collect();
            if validate_only {
                decider.discard();
            }
            results
        });
        results.append(&mut result_per_part(decided.await, count));
    }
    results
}

/// The error for a topic or another resource that one request names more than once.
pub fn named_twice() -> ApiError {
    ApiError::new(ErrorCode::InvalidRequest, "The request names this more than once.")
}
