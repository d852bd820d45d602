//! Creating topics, adding partitions to them and deleting them.

use std::collections::HashSet;

use super::decisions::{decide_each, named_twice};
use super::mutation_quota::{MutationQuota, OverMutationQuota};
use crate::broker::audit::{record_topic_creations, topic_creation};
use crate::broker::context::RequestContext;
use crate::broker::controller_gateway::result_per_part;
use crate::broker::required_acls::{CREATE_PARTITIONS, CREATE_TOPICS, DELETE_TOPICS, DESCRIBE_CREATED_TOPIC};
use crate::config::DescribedConfig;
use crate::controller::{CLUSTER_METADATA_TOPIC, CreatedTopic, NewTopic};
use crate::metadata::MetadataImage;
use crate::platform::AuditEvent;
use crate::protocol::{ApiError, ApiResult, ErrorCode, duplicates};
use crate::types::{Id, NodeId, TopicId, TopicName};

/// A request to raise one topic's number of partitions.
#[derive(Debug)]
pub struct NewPartitions {
    pub topic: String,
    /// The number of partitions that the topic is to have in all.
    pub count: i32,
    /// The replicas of each new partition, unless the controller is to place them.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

/// A topic to delete. A valid request gives either the name or the id, and leaves the other `None` or
/// `Id::NONE`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TopicToDelete<'a> {
    pub name: Option<&'a str>,
    pub id: TopicId,
}

/// The result of deleting one topic.
#[derive(Debug)]
pub struct DeletedTopic {
    /// The topic's position in the request.
    pub position: usize,
    /// The topic's name, if it has been looked up and the principal may know it.
    pub name: Option<TopicName>,
    pub id: TopicId,
    pub result: Result<(), ApiError>,
}

impl RequestContext {
    /// Creates topics in one decision, and returns one result for each, in order.
    pub async fn create_topics(
        &self,
        topics: Vec<NewTopic>,
        validate_only: bool,
        when_over: OverMutationQuota,
    ) -> Vec<Result<CreatedTopic, ApiError>> {
        let (server, [create, create_any]) = self.begin(CREATE_TOPICS);
        // Kafka says that the metadata log's name is reserved before it looks at any ACL.
        let authorize = |topic: &NewTopic| match topic.name == CLUSTER_METADATA_TOPIC
            || self.is_authorized_on_cluster(create_any)
        {
            true => Ok(()),
            false => self.authorize(create, &topic.name),
        };
        let image = server.view().image.clone();
        let mut quota = MutationQuota::new(self, &server.quotas, when_over);
        let admit = |topic: &NewTopic| {
            authorize(topic)?;
            let asked = usize::try_from(topic.partitions).unwrap_or(topic.assignments.len().max(1));
            quota.admit(if image.topics.contains_key(&*topic.name) { 0 } else { asked })
        };
        let authorized: Vec<_> = topics.iter().map(admit).collect();
        let allowed = topics.into_iter().zip(&authorized).filter(|(_, authorized)| authorized.is_ok());
        let allowed: Vec<_> = allowed.map(|(topic, _)| topic).collect();
        let events: Vec<_> = allowed.iter().filter(|_| !validate_only).map(topic_creation).collect();
        let created = server.controller.create_topics(allowed, validate_only).await;
        record_topic_creations(&server.meter.audit, &self.actor(), events, &created);
        quota.charge(created.iter().flatten().map(|topic| topic.partitions as usize).sum());
        let mut created = created.into_iter();
        let result = |authorized: Result<(), ApiError>| {
            authorized?;
            created.next().expect("each allowed topic has a result")
        };
        authorized.into_iter().map(result).collect()
    }

    /// Every setting of a topic that [`Self::create_topics`] has created, or would create (KIP-525).
    pub fn describe_created_topic(
        &self,
        name: &str,
        created: &CreatedTopic,
    ) -> Result<Vec<DescribedConfig>, ErrorCode> {
        let (server, [describe_configs]) = self.begin(DESCRIBE_CREATED_TOPIC);
        if !self.is_authorized(describe_configs, name) {
            return Err(describe_configs.error_code());
        }
        Ok(server
            .view()
            .image
            .config_layers(&server.config)
            .describe_topic(&created.config, created.default_min_isr))
    }

    /// Adds partitions to topics, and returns one result for each topic, in order. It is all one decision,
    /// because `max.new.partitions` limits the whole request.
    pub async fn create_partitions(
        &self,
        topics: Vec<Result<NewPartitions, ApiError>>,
        validate_only: bool,
        when_over: OverMutationQuota,
    ) -> Vec<Result<(), ApiError>> {
        let (server, [alter]) = self.begin(CREATE_PARTITIONS);
        let image = server.view().image.clone();
        let growth = |new: &NewPartitions| {
            let topic = image.topics.get(&*new.topic);
            topic.map_or(0, |topic| (new.count.max(0) as usize).saturating_sub(topic.partitions.len()))
        };
        let mut quota = MutationQuota::new(self, &server.quotas, when_over);
        let mut admit = |topic: NewPartitions| {
            self.authorize(alter, &topic.topic)?;
            quota.admit(growth(&topic)).map(|()| topic)
        };
        let topics: Vec<_> = topics.into_iter().map(|topic| topic.and_then(&mut admit)).collect();
        let growths: Vec<_> = topics.iter().map(|topic| topic.as_ref().map_or(0, growth)).collect();
        let audited = topics.iter().filter(|_| !validate_only);
        let events: Vec<_> = audited.map(|topic| topic.as_ref().ok().map(partition_creation)).collect();
        let count = topics.len();
        let results = server.controller.decide(move |decider| {
            let mut grow =
                |new: NewPartitions| decider.create_partitions(&new.topic, new.count, new.assignments);
            let results = topics.into_iter().map(|topic| grow(topic?)).collect();
            if validate_only {
                decider.discard();
            }
            results
        });
        let results = result_per_part(results.await, count);
        self.audit_each(events, &results);
        quota.charge(
            growths.iter().zip(&results).filter(|(_, result)| result.is_ok()).map(|(growth, _)| growth).sum(),
        );
        results
    }

    /// Deletes topics. A topic that is named more than once, in the same way or by both its name and its id,
    /// is not deleted, and gets a single error.
    pub async fn delete_topics(
        &self,
        topics: &[TopicToDelete<'_>],
        when_over: OverMutationQuota,
    ) -> Vec<DeletedTopic> {
        let (server, [describe, delete, delete_any]) = self.begin(DELETE_TOPICS);
        let image = server.view().image.clone();
        let visible_name_of = |id| {
            image.topic_by_id(id).map(|topic| &topic.name).filter(|name| self.is_authorized(describe, name))
        };

        let requested: HashSet<_> = topics.iter().copied().collect();
        let mut repeated = duplicates(topics.iter().copied());
        let mut seen = HashSet::new();
        let mut distinct = Vec::new();
        for (position, topic) in topics.iter().enumerate() {
            let name = topic.name.is_none().then(|| visible_name_of(topic.id)).flatten();
            let by_name = name.map(|name| TopicToDelete { name: Some(name), id: Id::NONE });
            match by_name.filter(|by_name| requested.contains(by_name)) {
                Some(by_name) => _ = repeated.insert(by_name),
                None if seen.insert(topic) => distinct.push((position, topic)),
                None => {}
            }
        }

        let authorize = |topic: &TopicToDelete<'_>| match (topic.name, image.topic_by_id(topic.id)) {
            _ if self.is_authorized_on_cluster(delete_any) => Ok(()),
            (Some(name), _) => {
                self.authorize(describe, name)?;
                let exists = image.topics.contains_key(name);
                self.authorize(delete, name)
                    .map_err(|code| if exists { code } else { ErrorCode::UnknownTopicOrPartition })
            }
            (None, Some(known)) => self.authorize(delete, &known.name),
            // The controller's metadata may be newer than this image, and know the id. No ACL has been
            // checked for that topic, so the id must not reach the controller.
            (None, None) if self.principal().is_subject_to_acls() && topic.id != Id::NONE => {
                Err(ErrorCode::UnknownTopicId)
            }
            (None, None) => Ok(()),
        };
        let partitions_of = |topic: &TopicToDelete<'_>| {
            let known = topic.name.map_or_else(|| image.topic_by_id(topic.id), |name| image.topics.get(name));
            known.map_or(0, |known| known.partitions.len())
        };
        let mut quota = MutationQuota::new(self, &server.quotas, when_over);
        let mut check = |topic: &TopicToDelete<'_>| {
            if !server.config.broker.delete_topics {
                return Err(ApiError::new(ErrorCode::TopicDeletionDisabled, "delete.topic.enable is false."));
            }
            if repeated.contains(topic) {
                return Err(named_twice());
            }
            authorize(topic)?;
            quota.admit(partitions_of(topic))?;
            Ok((topic.name.map(|name| TopicName::truncate_if_too_long(name).to_owned()), topic.id))
        };
        let parts = distinct.iter().map(|(_, topic)| check(topic)).collect();
        let results = decide_each(server, &self.client, parts, false, |decider, (name, id)| {
            let (name, id) = find_topic_to_delete(&decider.image, name.as_deref(), id)?;
            decider.delete_topic(id).map(|()| (name, id))
        });
        let results = results.await;
        let deleted = distinct.iter().zip(&results).filter(|(_, result)| result.is_ok());
        quota.charge(deleted.map(|((_, topic), _)| partitions_of(topic)).sum());
        let changes = distinct.iter().zip(&results).map(|((_, topic), result)| {
            let event = match result {
                Ok((name, id)) => topic_deletion(Some(&**name), *id),
                Err(_) => topic_deletion(topic.name, topic.id),
            };
            (event, result.code())
        });
        self.audit_all(results.len(), changes);

        let report =
            |(result, (position, topic)): (Result<_, ApiError>, (usize, &TopicToDelete<'_>))| match result {
                Ok((name, id)) => DeletedTopic { position, name: Some(name), id, result: Ok(()) },
                Err(error) if error.code == delete.error_code() && topic.name.is_none() => DeletedTopic {
                    position,
                    name: visible_name_of(topic.id).cloned(),
                    id: topic.id,
                    result: Err(error),
                },
                Err(error) => {
                    // The error for a topic that was named both ways, or is over the quota, has its name and its id.
                    let is_throttled = error.code == ErrorCode::ThrottlingQuotaExceeded;
                    let known = topic.name.and_then(|name| {
                        image.topics.get(name).filter(|_| self.is_authorized(describe, name))
                    });
                    let also_by_id = known.map(|known| known.id).filter(|id| {
                        is_throttled || requested.contains(&TopicToDelete { name: None, id: *id })
                    });
                    DeletedTopic {
                        position,
                        name: None,
                        id: also_by_id.unwrap_or(topic.id),
                        result: Err(error),
                    }
                }
            };
        results.into_iter().zip(distinct).map(report).collect()
    }
}

fn partition_creation(new: &NewPartitions) -> AuditEvent {
    AuditEvent::new("CreatePartitions", "Topic", &new.topic).with(format_args!("partitions={}", new.count))
}

fn topic_deletion(name: Option<&str>, id: TopicId) -> AuditEvent {
    match name {
        Some(name) if id == Id::NONE => AuditEvent::new("DeleteTopic", "Topic", name),
        Some(name) => AuditEvent::new("DeleteTopic", "Topic", name).with(format_args!("id={id}")),
        None => AuditEvent::new("DeleteTopic", "TopicId", id),
    }
}

/// Finds the topic to delete in the controller's own metadata.
fn find_topic_to_delete(
    image: &MetadataImage,
    name: Option<&str>,
    id: TopicId,
) -> Result<(TopicName, TopicId), ApiError> {
    let topic = match (name, id) {
        (Some(name), Id::NONE) => image.topics.get(name).ok_or(ErrorCode::UnknownTopicOrPartition)?,
        (None, id) if id != Id::NONE => image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId)?,
        _ => return Err(ApiError::new(ErrorCode::InvalidRequest, "Give either a topic's name or its id.")),
    };
    Ok((topic.name.clone(), topic.id))
}
