//! Admin requests for the settings of the cluster, a broker, a topic or a group.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{
    DescribeConfigsRequest, IncrementalAlterConfigsRequest, ListConfigResourcesRequest,
};

use super::versions::ClientRequest;
use super::{ClientError, ClientResult, ClusterClient, check_error_code};
use crate::protocol::text;

/// How long to wait for a further broker's settings, once one broker has responded.
const SLOW_BROKER_WAIT: Duration = Duration::from_secs(2);

/// Something that has settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SettingsTarget {
    /// The defaults for all brokers.
    Cluster,
    Broker(i32),
    Topic(String),
    Group(String),
    /// A subscription to clients' metrics (KIP-714).
    ClientMetrics(String),
}

/// The settings of one target by their names, each with its value, its source and its synonyms.
pub type DescribedSettings = BTreeMap<String, DescribeConfigsResourceResult>;

impl SettingsTarget {
    /// The resource type and the resource name in Kafka's protocol.
    fn resource(&self) -> (i8, String) {
        match self {
            Self::Topic(name) => (2, name.clone()),
            Self::Cluster => (4, String::new()),
            Self::Broker(id) => (4, id.to_string()),
            Self::ClientMetrics(name) => (16, name.clone()),
            Self::Group(name) => (32, name.clone()),
        }
    }
}

impl fmt::Display for SettingsTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => write!(f, "the cluster"),
            Self::Broker(id) => write!(f, "broker {id}"),
            Self::Topic(name) => write!(f, "topic {name:?}"),
            Self::ClientMetrics(name) => write!(f, "client metrics subscription {name:?}"),
            Self::Group(name) => write!(f, "group {name:?}"),
        }
    }
}

impl ClusterClient {
    /// Describes a target's settings, with retries. For the cluster, only those that are set there are
    /// listed.
    pub async fn describe_target_settings(&self, target: &SettingsTarget) -> ClientResult<DescribedSettings> {
        self.retry(async || self.describe_target_once(target).await).await
    }

    /// Describes the settings of each broker that responds, by broker id. Fails only if none does.
    pub async fn describe_settings_by_broker(&self) -> ClientResult<BTreeMap<i32, DescribedSettings>> {
        let attempt = async || {
            let ids: Vec<i32> = self.brokers.lock().keys().copied().collect();
            let describe = async |id: i32| (id, self.describe_target_once(&SettingsTarget::Broker(id)).await);
            let mut calls: FuturesUnordered<_> = ids.into_iter().map(describe).collect();
            let mut described = BTreeMap::new();
            let mut failure = ClientError::retriable("no broker has responded; see `ottla cluster status`");
            let mut wait = self.timeout;
            while let Ok(Some((id, outcome))) = tokio::time::timeout(wait, calls.next()).await {
                match outcome {
                    Ok(settings) => {
                        described.insert(id, settings);
                        wait = SLOW_BROKER_WAIT;
                    }
                    Err(error) => failure = error,
                }
            }
            if described.is_empty() { Err(failure) } else { Ok(described) }
        };
        self.retry(attempt).await
    }

    /// Returns the names of one kind's targets that have settings of their own. A group can have them before it exists.
    pub async fn names_with_settings(
        &self,
        kind: fn(String) -> SettingsTarget,
    ) -> ClientResult<BTreeSet<String>> {
        let (resource_type, _) = kind(String::new()).resource();
        let request = ListConfigResourcesRequest::default().with_resource_types(vec![resource_type]);
        let response =
            self.send_admin_request(&request, "listing settings", |it| vec![(it.error_code, &None)]).await?;
        Ok(response.config_resources.iter().map(|it| it.resource_name.to_string()).collect())
    }

    async fn describe_target_once(&self, target: &SettingsTarget) -> ClientResult<DescribedSettings> {
        let (resource_type, resource_name) = target.resource();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(text(&resource_name))
            .with_configuration_keys(None);
        let request =
            DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(true);
        let result = self.call_for_target(target, &request).await?.results.pop().unwrap_or_default();
        check_error_code(result.error_code, result.error_message.as_ref(), target)?;
        Ok(result.configs.into_iter().map(|setting| (setting.name.to_string(), setting)).collect())
    }

    /// Makes all of `changes` to a target's settings, or none. A value of `None` deletes the target's own
    /// value.
    pub async fn alter_target_settings(
        &self,
        target: &SettingsTarget,
        changes: &[(&str, Option<&str>)],
        validate_only: bool,
    ) -> ClientResult<()> {
        let change = |(name, value): &(&str, Option<&str>)| {
            AlterableConfig::default()
                .with_name(text(name))
                .with_config_operation(value.is_none().into())
                .with_value(value.map(text))
        };
        let (resource_type, resource_name) = target.resource();
        let resource = AlterConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(text(&resource_name))
            .with_configs(changes.iter().map(change).collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(validate_only);
        let subject = match target {
            SettingsTarget::Topic(_) => target.to_string(),
            _ => format!("the change to {target}"),
        };
        let attempt = async || {
            let result = self.call_for_target(target, &request).await?.responses.pop().unwrap_or_default();
            check_error_code(result.error_code, result.error_message.as_ref(), &subject)
        };
        self.retry(attempt).await
    }

    /// Sends a request about one broker to that broker, which alone can serve it, and any other request to
    /// any broker.
    async fn call_for_target<R: ClientRequest>(
        &self,
        target: &SettingsTarget,
        request: &R,
    ) -> ClientResult<R::Response> {
        let SettingsTarget::Broker(id) = target else { return self.call_any(request).await };
        let address = self.brokers.lock().get(id).cloned();
        let absent = || {
            ClientError::new(format!(
                "no running broker has the id {id}, and only a broker itself serves its settings; \
                 see `ottla cluster status`. A node that is only a controller takes the defaults for all brokers"
            ))
        };
        self.call_listed(&address.ok_or_else(absent)?, request).await
    }
}
