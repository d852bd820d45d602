//! Creating, changing and deleting topics.

use std::collections::BTreeMap;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::versions::Spoken;
use super::{ClientResult, Cluster, check};
use crate::config::Source;
use crate::protocol::{ErrorCode, text};

const TOPIC: i8 = 2;

impl Cluster {
    /// Asks any broker until the code and message that `read` picks out of the answer are final.
    pub async fn administer<R: Spoken>(
        &self,
        request: &R,
        subject: &str,
        read: impl Fn(&R::Response) -> Vec<(i16, &Option<StrBytes>)>,
    ) -> ClientResult<R::Response> {
        let attempt = async || {
            let answer = self.call_any(request).await?;
            read(&answer)
                .into_iter()
                .try_for_each(|(code, message)| check(code, message.as_ref(), subject))?;
            Ok(answer)
        };
        self.retry(attempt).await
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout.as_millis() as i32
    }

    /// Returns false if it exists, and `may_exist`.
    pub async fn create_topic(
        &self,
        name: &str,
        shape: (Option<i32>, Option<i16>),
        settings: &[(String, String)],
        may_exist: bool,
    ) -> ClientResult<bool> {
        let settings = settings.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        });
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(shape.0.unwrap_or(-1))
            .with_replication_factor(shape.1.unwrap_or(-1));
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.with_configs(settings.collect())])
            .with_timeout_ms(self.timeout_ms());
        let subject = format!("topic {name:?}");
        let created = self.administer(&request, &subject, |it| {
            it.topics.iter().map(|it| (it.error_code, &it.error_message)).collect()
        });
        happened(created.await, may_exist.then_some(ErrorCode::TopicAlreadyExists))
    }

    /// Returns false if it does not exist, and `may_be_missing`.
    pub async fn delete_topic(&self, name: &str, may_be_missing: bool) -> ClientResult<bool> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![text(name)])
            .with_timeout_ms(self.timeout_ms());
        let subject = format!("topic {name:?}");
        let deleted = self.administer(&request, &subject, |it| {
            it.responses.iter().map(|it| (it.error_code, &it.error_message)).collect()
        });
        happened(deleted.await, may_be_missing.then_some(ErrorCode::UnknownTopicOrPartition))
    }

    pub async fn grow_topic(&self, name: &str, partitions: i32, validate_only: bool) -> ClientResult<()> {
        let topic = CreatePartitionsTopic::default()
            .with_name(text(name))
            .with_count(partitions)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.timeout_ms())
            .with_validate_only(validate_only);
        let subject = format!("topic {name:?}");
        self.administer(&request, &subject, |it| {
            it.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
        })
        .await
        .map(drop)
    }

    /// `None` gives a setting its default again.
    pub async fn configure_topic(&self, name: &str, settings: &[(&str, Option<&str>)]) -> ClientResult<()> {
        let change = |(name, value): &(&str, Option<&str>)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(value.is_none().into())
                .with_value(value.map(text))
        };
        let resource =
            AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(name));
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(settings.iter().map(change).collect())]);
        let subject = format!("topic {name:?}");
        self.administer(&request, &subject, |it| {
            it.responses.iter().map(|it| (it.error_code, &it.error_message)).collect()
        })
        .await
        .map(drop)
    }

    /// Those that are set on the topic itself or, with `with_brokers`, anywhere. Empty if the user may not see them.
    pub async fn topic_settings(
        &self,
        name: &str,
        with_brokers: bool,
    ) -> ClientResult<BTreeMap<String, String>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(text(name))
            .with_configuration_keys(None);
        let (request, subject) =
            (DescribeConfigsRequest::default().with_resources(vec![resource]), format!("topic {name:?}"));
        let described = match self
            .administer(&request, &subject, |it| {
                it.results.iter().map(|it| (it.error_code, &it.error_message)).collect()
            })
            .await
        {
            Err(error) if error.code == Some(ErrorCode::TopicAuthorizationFailed) => {
                return Ok(BTreeMap::new());
            }
            described => described?,
        };
        let is_set =
            |source: i8| source == Source::Topic as i8 || (with_brokers && source != Source::Default as i8);
        let set = described.results.iter().flat_map(|it| &it.configs).filter(|it| is_set(it.config_source));
        Ok(set.map(|it| (it.name.to_string(), it.value.as_deref().unwrap_or_default().into())).collect())
    }
}

fn happened<T>(outcome: ClientResult<T>, harmless: Option<ErrorCode>) -> ClientResult<bool> {
    outcome
        .map(|_| true)
        .or_else(|error| if harmless.is_some() && error.code == harmless { Ok(false) } else { Err(error) })
}
