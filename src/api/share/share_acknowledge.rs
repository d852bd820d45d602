//! ShareAcknowledge accepts, releases or rejects records that a member of a share group holds.
//!
//! v2 can also renew their locks (KIP-1222).

use super::is_valid_member_id;
use super::session::{acknowledgements, by_topic, current_leader, leader_endpoints};
use crate::api::prelude::*;
use crate::broker::operations::ShareRequest;
use crate::protocol::declared::share::{
    AcknowledgePartitionResult, AcknowledgeTopicResult, ShareAcknowledgeRequest, ShareAcknowledgeResponse,
};

pub const VERSIONS: Versions = 1..=2;
pub const SHAPE: Shape = ShareAcknowledgeRequest::SHAPE;

pub async fn handle(call: &Call, request: ShareAcknowledgeRequest) -> ResponseAction {
    let Some(group_id) = &request.group_id else {
        return call.reply_error::<ShareAcknowledgeResponse>(ErrorCode::InvalidRequest);
    };
    let member_id = request.member_id.as_deref().unwrap_or_default();
    let share_request = ShareRequest {
        group_id,
        member_id,
        session_epoch: request.share_session_epoch,
        validation: if is_valid_member_id(member_id) { Ok(()) } else { Err(ErrorCode::InvalidRequest) },
        fetch: None,
    };
    let outcome = match call
        .context
        .share_fetch(share_request, acknowledgements(&request.topics, request.is_renew_ack))
        .await
    {
        Ok(outcome) => outcome,
        Err(code) => return call.reply_error::<ShareAcknowledgeResponse>(code),
    };
    let node_endpoints = leader_endpoints(call, &outcome.partitions);
    let topics = by_topic(outcome.partitions, |partition_index, outcome| AcknowledgePartitionResult {
        partition_index,
        error_code: outcome.acknowledged.code(),
        error_message: outcome.acknowledged.message(),
        current_leader: current_leader(&outcome),
    });
    call.reply(ShareAcknowledgeResponse {
        acquisition_lock_timeout_ms: outcome.lock_duration.as_millis() as i32,
        responses: topics
            .into_iter()
            .map(|(topic_id, partitions)| AcknowledgeTopicResult { topic_id, partitions })
            .collect(),
        node_endpoints,
        ..Default::default()
    })
}
