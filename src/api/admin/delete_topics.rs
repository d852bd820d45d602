//! DeleteTopics. v6 can name them by id.

use std::collections::HashSet;

use kafka_protocol::messages::delete_topics_request::*;
use kafka_protocol::messages::delete_topics_response::*;

use super::named_twice;
use crate::api::prelude::*;
use crate::metadata::Image;
use crate::types::{Id, TopicId, TopicName};

pub const VERSIONS: Versions = 1..=6;
pub const SHAPE: Shape =
    shape!(topics: [name: STRING, topic_id: UUID] since 6, topic_names: STRINGS until 5, timeout_ms: I32);

pub async fn handle(
    call: &Call,
    request: DeleteTopicsRequest,
    see: Right,
    delete: Right,
    delete_any: Right,
) -> Reply {
    let mut asked = request.topics;
    asked.extend(
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))),
    );
    let key = |topic: &DeleteTopicState| (topic.name.clone(), topic.topic_id);
    let mut repeated = repeated(asked.iter().map(key));
    // A topic that is named both ways is refused once, under its name.
    let (image, all) = (call.replicas.view().image.clone(), asked.iter().map(key).collect::<HashSet<_>>());
    asked.retain(|topic| {
        let known = image
            .topic_by_id(Id(topic.topic_id))
            .filter(|it| topic.name.is_none() && call.may(see, &it.name));
        let by_name =
            known.map(|known| (Some(text(&known.name)), Id::NONE.0)).filter(|key| all.contains(key));
        by_name.map(|key| repeated.insert(key)).is_none()
    });
    keep_first(&mut asked, key);

    let name_of = |topic: &DeleteTopicState| {
        owned(&topic.name.as_ref().map(|it| it.as_str()))
            .or_else(|| Some(image.topic_by_id(Id(topic.topic_id))?.name.to_string()))
    };
    let allowed = |topic: &DeleteTopicState| match name_of(topic) {
        _ if call.may_cluster(delete_any) => Ok(()),
        // The controller may know more than this image, so what is unknown here must not reach it.
        None if call.subject().is_checked() && !topic.topic_id.is_nil() => Err(ErrorCode::UnknownTopicId),
        None => Ok(()),
        Some(name) if topic.name.is_some() => {
            call.check(see, &name)?;
            let exists = image.topics.contains_key(&*name);
            call.check(delete, &name)
                .map_err(|code| if exists { code } else { ErrorCode::UnknownTopicOrPartition })
        }
        Some(name) => call.check(delete, &name),
    };
    let check = |topic: &DeleteTopicState| match call.config.broker.delete_topics {
        false if call.version() < 3 => Err(ErrorCode::InvalidRequest.into()),
        false => Err(Refusal::new(ErrorCode::TopicDeletionDisabled, "delete.topic.enable is false.")),
        true if repeated.contains(&key(topic)) => Err(named_twice()),
        true => Ok(allowed(topic).map(|()| topic.clone())?),
    };
    let results = call.decide_each(asked.iter().map(check).collect(), false, |decider, topic| {
        let (name, id) = identify(&decider.image, &topic)?;
        decider.delete_topic(id).map(|()| (name, id))
    });
    let answers = results.await.into_iter().zip(asked).map(|(result, asked)| {
        let answer = DeletableTopicResult::default()
            .with_error_code(result.code())
            .with_error_message(result.message());
        match result {
            Ok((name, id)) => answer.with_name(Some(text(&name))).with_topic_id(id.0),
            Err(refusal) if refusal.code == delete.refusal() && asked.name.is_none() => {
                let name = name_of(&asked).filter(|name| call.may(see, name));
                answer.with_name(name.as_deref().map(text)).with_topic_id(asked.topic_id)
            }
            Err(_) => {
                let known = asked
                    .name
                    .as_ref()
                    .and_then(|name| image.topics.get(name.as_str()).filter(|_| call.may(see, name)))
                    .map(|topic| topic.id.0);
                let id = known.filter(|id| all.contains(&(None, *id))).unwrap_or(asked.topic_id);
                answer.with_name(asked.name).with_topic_id(id)
            }
        }
    });
    call.reply(DeleteTopicsResponse::default().with_responses(answers.collect()))
}

fn identify(image: &Image, asked: &DeleteTopicState) -> Result<(TopicName, TopicId), Refusal> {
    let topic = match (&asked.name, Id(asked.topic_id)) {
        (Some(name), Id::NONE) => {
            image.topics.get(name.as_str()).ok_or(ErrorCode::UnknownTopicOrPartition)?
        }
        (None, id) if id != Id::NONE => image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId)?,
        _ => return Err(Refusal::new(ErrorCode::InvalidRequest, "Give either a topic's name or its id.")),
    };
    Ok((topic.name.clone(), topic.id))
}
