//! DeleteTopics deletes topics with all their records.
//!
//! v3 adds the error TOPIC_DELETION_DISABLED, v5 the error THROTTLING_QUOTA_EXCEEDED, and v6 can name topics by id.

use kafka_protocol::messages::delete_topics_request::*;
use kafka_protocol::messages::delete_topics_response::*;

use crate::api::prelude::*;
use crate::broker::operations::{OverMutationQuota, TopicToDelete};
use crate::types::Id;

pub const VERSIONS: Versions = 1..=6;
pub const SHAPE: Shape =
    shape!(topics: [name: STRING, topic_id: UUID] since 6, topic_names: STRINGS until 5, timeout_ms: I32);

pub async fn handle(call: &Call, request: DeleteTopicsRequest) -> ResponseAction {
    let mut requested = request.topics;
    requested.extend(
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))),
    );
    let topics: Vec<_> = requested
        .iter()
        .map(|topic| TopicToDelete {
            name: topic.name.as_ref().map(|name| name.as_str()),
            id: Id(topic.topic_id),
        })
        .collect();
    let deleted = call.context.delete_topics(&topics, OverMutationQuota::refuse_if(call.version >= 5)).await;
    drop(topics);
    let responses = deleted.into_iter().map(|topic| {
        let result = topic.result.map_err(|error| match error.code {
            ErrorCode::TopicDeletionDisabled if call.version < 3 => ErrorCode::InvalidRequest.into(),
            _ => error,
        });
        DeletableTopicResult::default()
            .with_name(topic.name.as_deref().map(text).or_else(|| requested[topic.position].name.clone()))
            .with_topic_id(topic.id.0)
            .with_error_code(result.code())
            .with_error_message(result.message())
    });
    call.reply(DeleteTopicsResponse::default().with_responses(responses.collect()))
}
