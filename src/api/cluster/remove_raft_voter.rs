//! RemoveRaftVoter (KIP-853). The controller stays an observer for as long as it runs.

use kafka_protocol::messages::{RemoveRaftVoterRequest, RemoveRaftVoterResponse};

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(cluster_id: STRING, voter_id: I32, voter_directory_id: UUID);

pub async fn handle(call: &Call, request: RemoveRaftVoterRequest, alter: Right) -> Reply {
    if let Err(code) = call.check_cluster(alter) {
        return call.refuse::<RemoveRaftVoterResponse>(code);
    }
    let result = match call.voter(&request.cluster_id, request.voter_id, request.voter_directory_id) {
        Ok((quorum, member)) => quorum.remove_voter(member).await,
        Err(refusal) => Err(refusal),
    };
    call.reply(
        RemoveRaftVoterResponse::default()
            .with_error_code(result.code())
            .with_error_message(result.message()),
    )
}
