//! AddRaftVoter makes a controller a voter in the quorum (KIP-853).
//!
//! The controller must be running as an observer. It has then told the leader its address itself, so the
//! listeners in the request are not used.

use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};

use crate::api::prelude::*;
use crate::broker::operations::VoterRef;
use crate::types::{Id, NodeId};

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(
    cluster_id: STRING,
    timeout_ms: I32,
    voter_id: I32,
    voter_directory_id: UUID,
    listeners: [name: STRING, host: STRING, port: I16],
);

const MAX_TIMEOUT_MS: i32 = 60_000;

pub async fn handle(call: &Call, request: AddRaftVoterRequest) -> ResponseAction {
    let voter = VoterRef {
        cluster_id: request.cluster_id.as_deref(),
        node: NodeId(request.voter_id),
        directory: Id(request.voter_directory_id),
    };
    let validation = match request.listeners.is_empty() {
        true => Err(ApiError::new(ErrorCode::InvalidRequest, "A voter needs a listener.")),
        false => Ok(()),
    };
    match call.context.add_voter(voter, validation, timeout(request.timeout_ms.min(MAX_TIMEOUT_MS))).await {
        Err(ApiError { code: code @ ErrorCode::ClusterAuthorizationFailed, .. }) => {
            call.reply_error::<AddRaftVoterResponse>(code)
        }
        result => call.reply(
            AddRaftVoterResponse::default()
                .with_error_code(result.code())
                .with_error_message(result.message()),
        ),
    }
}
