//! AddRaftVoter makes a controller a voter in the quorum (KIP-853).
//!
//! The controller must be running as an observer. It has then told the leader its address itself, so the
//! listeners in the request are not used. v1 may ask for a response before the change has committed. The
//! response waits for the commit all the same.

use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};

use crate::api::prelude::*;
use crate::broker::operations::VoterRef;
use crate::protocol::declared::newest::AddRaftVoterRequestV1;
use crate::types::{Id, NodeId};

pub const VERSIONS: Versions = 0..=1;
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
    add(call, voter, !request.listeners.is_empty(), request.timeout_ms).await
}

pub async fn handle_newest(call: &Call, request: AddRaftVoterRequestV1) -> ResponseAction {
    let voter = VoterRef {
        cluster_id: request.cluster_id.as_deref(),
        node: NodeId(request.voter_id),
        directory: request.voter_directory_id,
    };
    add(call, voter, !request.listeners.is_empty(), request.timeout_ms).await
}

async fn add(call: &Call, voter: VoterRef<'_>, has_listener: bool, timeout_ms: i32) -> ResponseAction {
    let validation = match has_listener {
        true => Ok(()),
        false => Err(ApiError::new(ErrorCode::InvalidRequest, "A voter needs a listener.")),
    };
    match call.context.add_voter(voter, validation, timeout(timeout_ms.min(MAX_TIMEOUT_MS))).await {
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
