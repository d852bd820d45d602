//! AddRaftVoter (KIP-853). The controller must be running, and has then told the leader its address itself.

use std::time::Duration;

use kafka_protocol::messages::{AddRaftVoterRequest, AddRaftVoterResponse};

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(
    cluster_id: STRING,
    timeout_ms: I32,
    voter_id: I32,
    voter_directory_id: UUID,
    listeners: [name: STRING, host: STRING, port: I16],
);

pub async fn handle(call: &Call, request: AddRaftVoterRequest, alter: Right) -> Reply {
    if let Err(code) = call.check_cluster(alter) {
        return call.refuse::<AddRaftVoterResponse>(code);
    }
    let result = add(call, &request).await;
    call.reply(
        AddRaftVoterResponse::default().with_error_code(result.code()).with_error_message(result.message()),
    )
}

async fn add(call: &Call, request: &AddRaftVoterRequest) -> Result<(), Refusal> {
    let (quorum, member) = call.voter(&request.cluster_id, request.voter_id, request.voter_directory_id)?;
    if request.listeners.is_empty() {
        return Err(Refusal::new(ErrorCode::InvalidRequest, "A voter needs a listener."));
    }
    quorum.add_voter(member, Duration::from_millis(request.timeout_ms.clamp(0, 60_000) as u64)).await
}
