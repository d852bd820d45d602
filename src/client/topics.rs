//! Admin requests for topics: creating, altering and deleting them, and reading their settings.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::versions::ClientRequest;
use super::{ClientResult, ClusterClient, SettingsTarget, check_error_code};
use crate::config::ConfigSource;
use crate::protocol::{ErrorCode, text};

/// The config resource type of a topic.
const TOPIC_RESOURCE_TYPE: i8 = 2;

impl ClusterClient {
    /// Sends an admin request to any broker, with retries. `errors_of` extracts the error codes and messages
    /// from the response, and the first error among them is reported as an error about `subject`.
    pub async fn send_admin_request<R: ClientRequest>(
        &self,
        request: &R,
        subject: &str,
        errors_of: impl Fn(&R::Response) -> Vec<(i16, &Option<StrBytes>)>,
    ) -> ClientResult<R::Response> {
        let attempt = async || {
            let response = self.call_any(request).await?;
            errors_of(&response)
                .into_iter()
                .try_for_each(|(code, message)| check_error_code(code, message.as_ref(), subject))?;
            Ok(response)
        };
        self.retry(attempt).await
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout.as_millis() as i32
    }

    /// Creates a topic, and returns true. With `if_not_exists`, an existing topic gives false and no error. A
    /// partition count or replication factor of `None` means the broker's default.
    pub async fn create_topic(
        &self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        settings: &[(String, String)],
        if_not_exists: bool,
    ) -> ClientResult<bool> {
        let topic = CreatableTopic::default()
            .with_num_partitions(partitions.unwrap_or(-1))
            .with_replication_factor(replication_factor.unwrap_or(-1));
        self.create(name, topic, settings, if_not_exists).await
    }

    /// As [`Self::create_topic`], with the replicas of each partition given.
    pub async fn create_assigned_topic(
        &self,
        name: &str,
        replicas: &[Vec<i32>],
        settings: &[(String, String)],
        if_not_exists: bool,
    ) -> ClientResult<bool> {
        let assignments = (0..).zip(replicas).map(|(index, brokers)| {
            let brokers = brokers.iter().copied().map(BrokerId).collect();
            CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(brokers)
        });
        let topic = CreatableTopic::default().with_num_partitions(-1).with_replication_factor(-1);
        self.create(name, topic.with_assignments(assignments.collect()), settings, if_not_exists).await
    }

    async fn create(
        &self,
        name: &str,
        topic: CreatableTopic,
        settings: &[(String, String)],
        if_not_exists: bool,
    ) -> ClientResult<bool> {
        let settings = settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.with_name(text(name)).with_configs(settings.collect())])
            .with_timeout_ms(self.timeout_ms());
        let subject = format!("topic {name:?}");
        let created = self.send_admin_request(&request, &subject, |response| {
            response.topics.iter().map(|it| (it.error_code, &it.error_message)).collect()
        });
        was_applied(created.await, if_not_exists.then_some(ErrorCode::TopicAlreadyExists))
    }

    /// Deletes a topic, and returns true. With `if_exists`, a missing topic gives false and no error.
    pub async fn delete_topic(&self, name: &str, if_exists: bool) -> ClientResult<bool> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name)])
            .with_timeout_ms(self.timeout_ms());
        let subject = format!("topic {name:?}");
        let deleted = self.send_admin_request(&request, &subject, |response| {
            response.responses.iter().map(|it| (it.error_code, &it.error_message)).collect()
        });
        was_applied(deleted.await, if_exists.then_some(ErrorCode::UnknownTopicOrPartition))
    }

    /// Raises a topic's partition count to `partitions`.
    pub async fn create_partitions(
        &self,
        name: &str,
        partitions: i32,
        validate_only: bool,
    ) -> ClientResult<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(text(name))
            .with_count(partitions)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms())
            .with_validate_only(validate_only);
        let subject = format!("topic {name:?}");
        self.send_admin_request(&request, &subject, |response| {
            response.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
        })
        .await
        .map(drop)
    }

    /// Returns the ELR and the last known ELR of each of a topic's partitions, by the partition's number. The
    /// result is empty from a Kafka that has no ELR.
    pub async fn eligible_leaders(
        &self,
        name: &str,
    ) -> ClientResult<BTreeMap<i32, (Vec<BrokerId>, Vec<BrokerId>)>> {
        let mut request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![TopicRequest::default().with_name(text(name))]);
        let mut eligible = BTreeMap::new();
        loop {
            let response = match self.retry(async || self.call_any(&request).await).await {
                Err(error) if error.code == Some(ErrorCode::UnsupportedVersion) => return Ok(eligible),
                response => response?,
            };
            for it in response.topics.into_iter().flat_map(|topic| topic.partitions) {
                let lists =
                    (it.eligible_leader_replicas.unwrap_or_default(), it.last_known_elr.unwrap_or_default());
                eligible.insert(it.partition_index, lists);
            }
            let Some(next) = response.next_cursor else { return Ok(eligible) };
            request.cursor = Some(
                Cursor::default().with_topic_name(next.topic_name).with_partition_index(next.partition_index),
            );
        }
    }

    /// Alters a topic's settings incrementally. A value of `None` deletes the topic's override.
    pub async fn alter_topic_configs(
        &self,
        name: &str,
        settings: &[(&str, Option<&str>)],
    ) -> ClientResult<()> {
        self.alter_target_settings(&SettingsTarget::Topic(name.into()), settings, false).await
    }

    /// Returns the settings that are set on the topic itself. The result is empty if the principal is not
    /// authorized to describe the topic's settings.
    pub async fn describe_topic_configs(&self, name: &str) -> ClientResult<BTreeMap<String, String>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE_TYPE)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let subject = format!("topic {name:?}");
        let described = match self
            .send_admin_request(&request, &subject, |response| {
                response.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
            })
            .await
        {
            Err(error) if error.code == Some(ErrorCode::TopicAuthorizationFailed) => {
                return Ok(BTreeMap::new());
            }
            described => described?,
        };
        let set = described
            .results
            .iter()
            .flat_map(|it| &it.configs)
            .filter(|it| it.config_source == ConfigSource::DynamicTopic as i8);
        Ok(set.map(|it| (it.name.to_string(), it.value.as_deref().unwrap_or_default().into())).collect())
    }
}

/// Maps success to true, and the error code `harmless` to false. Other errors are returned.
fn was_applied<T>(outcome: ClientResult<T>, harmless: Option<ErrorCode>) -> ClientResult<bool> {
    outcome
        .map(|_| true)
        .or_else(|error| if harmless.is_some() && error.code == harmless { Ok(false) } else { Err(error) })
}
