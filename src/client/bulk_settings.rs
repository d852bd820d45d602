//! Reads and edits a few named settings of a broker, or of any number of topics with few requests.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::versions::ClientRequest;
use super::{ClientResult, ClusterClient, check_error_code};
use crate::config::ConfigSource;
use crate::protocol::{ErrorCode, text};

/// The config resource types.
const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const TOPICS_PER_REQUEST: usize = 500;

/// Settings by their names.
pub type NamedSettings = BTreeMap<String, SettingValue>;

/// The value of a setting, and where it comes from.
#[derive(Debug)]
pub struct SettingValue {
    pub text: String,
    source: i8,
}

impl SettingValue {
    pub fn is_from(&self, source: ConfigSource) -> bool {
        self.source == source as i8
    }
}

/// An operation of IncrementalAlterConfigs (KIP-339), on the setting that the first field names.
#[derive(Debug)]
pub enum SettingEdit {
    Set(&'static str, String),
    Delete(&'static str),
    Append(&'static str, String),
    Subtract(&'static str, String),
}

impl SettingEdit {
    fn to_wire(&self) -> AlterableConfig {
        let (operation, name, value) = match self {
            Self::Set(name, value) => (0, name, Some(value)),
            Self::Delete(name) => (1, name, None),
            Self::Append(name, value) => (2, name, Some(value)),
            Self::Subtract(name, value) => (3, name, Some(value)),
        };
        AlterableConfig::default()
            .with_name(text(name))
            .with_config_operation(operation)
            .with_value(value.map(|value| text(value)))
    }
}

impl ClusterClient {
    /// Returns the settings `keys` of each topic, or all if there are no keys. A topic is left out if it has been deleted, or if the
    /// principal may not describe its settings.
    pub async fn settings_of_topics(
        &self,
        topics: &[&str],
        keys: &[&str],
    ) -> ClientResult<BTreeMap<String, NamedSettings>> {
        let mut settings = BTreeMap::new();
        for batch in topics.chunks(TOPICS_PER_REQUEST) {
            let resources = batch.iter().map(|name| described_resource(TOPIC, name, keys));
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            let response = self.retry(async || self.call_any(&request).await).await?;
            let described = response.results.iter().filter(|it| it.error_code == 0);
            settings.extend(described.map(|it| (it.resource_name.to_string(), named_settings(it))));
        }
        Ok(settings)
    }

    /// Returns the settings `keys` of a running broker, or the dynamic defaults of all brokers for `None`.
    pub async fn settings_of_broker(
        &self,
        broker: Option<i32>,
        keys: &[&str],
    ) -> ClientResult<NamedSettings> {
        let resource = described_resource(BROKER, &resource_name(broker), keys);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let attempt = async || -> ClientResult<NamedSettings> {
            let result = self.call_broker_or_any(broker, &request).await?.results.pop().unwrap_or_default();
            let subject = "reading the brokers' settings";
            check_error_code(result.error_code, result.error_message.as_ref(), subject)?;
            Ok(named_settings(&result))
        };
        self.retry(attempt).await
    }

    /// Edits the settings of a running broker, or the dynamic defaults of all brokers for `None`.
    pub async fn edit_broker_settings(&self, broker: Option<i32>, edits: &[SettingEdit]) -> ClientResult<()> {
        let resource = edited_resource(BROKER, &resource_name(broker), edits);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let attempt = async || -> ClientResult<()> {
            let result = self.call_broker_or_any(broker, &request).await?.responses.pop().unwrap_or_default();
            check_error_code(
                result.error_code,
                result.error_message.as_ref(),
                "changing the brokers' settings",
            )
        };
        self.retry(attempt).await
    }

    /// Edits the settings of each topic, unless it has been deleted.
    pub async fn edit_settings_of_topics(&self, topics: &[(&str, Vec<SettingEdit>)]) -> ClientResult<()> {
        for batch in topics.chunks(TOPICS_PER_REQUEST) {
            let resources = batch.iter().map(|(name, edits)| edited_resource(TOPIC, name, edits));
            let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
            let attempt = async || -> ClientResult<()> {
                for result in self.call_any(&request).await?.responses {
                    if result.error_code != ErrorCode::UnknownTopicOrPartition.code() {
                        let subject = format!("changing topic {:?}", result.resource_name.as_str());
                        check_error_code(result.error_code, result.error_message.as_ref(), subject)?;
                    }
                }
                Ok(())
            };
            self.retry(attempt).await?;
        }
        Ok(())
    }

    /// A broker serves requests only about its own settings, and about the defaults of all brokers.
    async fn call_broker_or_any<R: ClientRequest>(
        &self,
        broker: Option<i32>,
        request: &R,
    ) -> ClientResult<R::Response> {
        match broker {
            Some(broker) => self.call_broker(broker, request).await,
            None => self.call_any(request).await,
        }
    }
}

fn resource_name(broker: Option<i32>) -> String {
    broker.map(|id| id.to_string()).unwrap_or_default()
}

fn described_resource(kind: i8, name: &str, keys: &[&str]) -> DescribeConfigsResource {
    DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys((!keys.is_empty()).then(|| keys.iter().map(|key| text(key)).collect()))
}

fn edited_resource(kind: i8, name: &str, edits: &[SettingEdit]) -> AlterConfigsResource {
    AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(edits.iter().map(SettingEdit::to_wire).collect())
}

fn named_settings(result: &DescribeConfigsResult) -> NamedSettings {
    let settings = result.configs.iter().map(|it| {
        let text = it.value.as_deref().unwrap_or_default().to_owned();
        (it.name.to_string(), SettingValue { text, source: it.config_source })
    });
    settings.collect()
}
