//! RemoveRaftVoter takes a controller's vote in the quorum away (KIP-853). The controller stays an observer
//! for as long as it runs.

use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};

use crate::api::prelude::*;
use crate::broker::operations::VoterRef;
use crate::types::{Id, NodeId};

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(cluster_id: STRING, voter_id: I32, voter_directory_id: UUID);

pub async fn handle(call: &Call, request: RemoveRaftVoterRequest) -> ResponseAction {
    let voter = VoterRef {
        cluster_id: request.cluster_id.as_deref(),
        node: NodeId(request.voter_id),
        directory: Id(request.voter_directory_id),
    };
    match call.context.remove_voter(voter).await {
        Err(ApiError { code: code @ ErrorCode::ClusterAuthorizationFailed, .. }) => {
            call.reply_error::<RemoveRaftVoterResponse>(code)
        }
        result => call.reply(
            RemoveRaftVoterResponse::default()
                .with_error_code(result.code())
                .with_error_message(result.message()),
        ),
    }
}
