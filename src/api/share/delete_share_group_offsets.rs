//! DeleteShareGroupOffsets makes a share group that has no members forget its progress in some topics.

use kafka_protocol::messages::DeleteShareGroupOffsetsRequest;
use kafka_protocol::messages::delete_share_group_offsets_response::*;

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(group_id: STRING, topics: [name: STRING]);

pub async fn handle(call: &Call, mut request: DeleteShareGroupOffsetsRequest) -> ResponseAction {
    keep_first(&mut request.topics, |topic| topic.topic_name.clone());
    let names: Vec<_> = request.topics.iter().map(|topic| topic.topic_name.as_str()).collect();
    let results = call.context.delete_share_offsets(&request.group_id, &names).await;
    let response = DeleteShareGroupOffsetsResponse::default()
        .with_error_code(results.code())
        .with_error_message(results.message());
    let topics = request.topics.into_iter().zip(results.unwrap_or_default()).map(|(topic, result)| {
        DeleteShareGroupOffsetsResponseTopic::default()
            .with_topic_name(topic.topic_name)
            .with_error_code(result.code())
            .with_error_message(result.message())
            .with_topic_id(result.unwrap_or_default().0)
    });
    call.reply(response.with_responses(topics.collect()))
}
