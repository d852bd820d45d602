//! OffsetDelete (KIP-496).

use kafka_protocol::messages::OffsetDeleteRequest;
use kafka_protocol::messages::offset_delete_response::*;

use crate::api::prelude::*;
use crate::types::TopicPartition;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(group_id: STRING, topics: [name: STRING, partitions: [index: I32]]);

pub async fn handle(call: &Call, request: OffsetDeleteRequest, delete: Right, read: Right) -> Reply {
    if let Err(code) = call.check(delete, &request.group_id) {
        return call.refuse::<OffsetDeleteResponse>(code);
    }
    let image = call.replicas.view().image.clone();
    let known = |topic: &str, partition| {
        call.check(read, topic)?;
        let topic = image.topic_with(topic, partition).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        Ok(TopicPartition { topic: topic.name.clone(), partition })
    };
    let names = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| known(&topic.name, it.partition_index)));
    let names: Vec<_> = names.collect();
    let (wanted, mut names): (Vec<_>, _) = (names.iter().flatten().cloned().collect(), names.into_iter());
    let results = async {
        let (shard, group_id) = call.named_group(&request.group_id)?;
        shard.run(move |shard, step| shard.delete_offsets(step, &group_id, &wanted)).await?
    };
    let mut results = match results.await {
        Ok(results) => results.into_iter(),
        Err(code) => return call.reply(OffsetDeleteResponse::default().with_error_code(code.code())),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().map(|asked| {
            let code = names
                .next()
                .into_iter()
                .find_map(|name| name.err().or_else(|| results.next()?.err()))
                .map_or(0, |code| code.code());
            OffsetDeleteResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_partitions(answers.collect()).with_name(topic.name)
    });
    call.reply(OffsetDeleteResponse::default().with_topics(topics.collect()))
}
