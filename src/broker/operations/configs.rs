//! Describing, listing and altering the settings of topics, groups and brokers.

use std::sync::Arc;

use super::decisions::{decide_each, named_twice};
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{ALTER_CLUSTER, ALTER_CONFIGS, DESCRIBE_CONFIGS, LIST_CONFIG_RESOURCES};
use crate::config::{
    Config, ConfigLayers, ConfigSource, ConfigValues, DescribedConfig, DynamicEffect, DynamicSetting,
    NODE_LISTS,
};
use crate::controller::ConfigChange;
use crate::metadata::{ConfigResource, MetadataImage};
use crate::platform::LogLevel;
use crate::platform::{AuditEvent, AuditOutcome};
use crate::protocol::{ApiError, ErrorCode, duplicates};
use crate::security::AclAction;
use crate::types::TopicName;

/// Kafka's number for a kind of thing that has settings. A client may send any number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConfigResourceType(pub i8);

impl ConfigResourceType {
    pub const TOPIC: Self = Self(2);
    pub const BROKER: Self = Self(4);
    /// A node's log level, which is not stored (KIP-412).
    pub const BROKER_LOGGER: Self = Self(8);
    /// A subscription to clients' metrics (KIP-714).
    pub const CLIENT_METRICS: Self = Self(16);
    pub const GROUP: Self = Self(32);
    pub const ALL: [Self; 5] =
        [Self::TOPIC, Self::BROKER, Self::BROKER_LOGGER, Self::CLIENT_METRICS, Self::GROUP];
}

/// A topic, a group or a broker, as a client names it. A broker with an empty name stands for the defaults of
/// all brokers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConfigResourceRef<'a> {
    pub kind: ConfigResourceType,
    pub name: &'a str,
}

/// The changes to one resource's settings, or the reason why they could not be read from the request.
#[derive(Debug)]
pub struct ConfigAlteration<'a> {
    pub resource: ConfigResourceRef<'a>,
    pub changes: Result<Vec<ConfigChange>, ApiError>,
}

/// One resource whose settings the principal may describe.
pub struct ResourceConfig<'a> {
    subject: Subject,
    image: Arc<MetadataImage>,
    config: &'a Config,
}

enum Subject {
    Stored(ConfigResource),
    Logger(&'static LogLevel),
}

impl RequestContext {
    /// Checks that the principal may describe a resource's settings. [`ResourceConfig::describe`] then does
    /// the work.
    pub fn resource_config(&self, resource: ConfigResourceRef<'_>) -> Result<ResourceConfig<'_>, ApiError> {
        let (server, acls) = self.begin(DESCRIBE_CONFIGS);
        self.authorize_resource(acls, resource)?;
        let subject = match resource.kind {
            ConfigResourceType::BROKER_LOGGER => Subject::Logger(self.own_log_level(resource.name)?),
            _ => Subject::Stored(self.parse_resource(resource)?),
        };
        Ok(ResourceConfig { subject, image: server.view().image.clone(), config: &server.config })
    }

    /// The groups that have settings of their own, then the subscriptions, all brokers' loggers, all brokers
    /// and all topics (KIP-1142).
    pub fn list_config_resources(&self) -> Result<Vec<(ConfigResourceType, String)>, ErrorCode> {
        let (server, [describe_configs]) = self.begin(LIST_CONFIG_RESOURCES);
        self.authorize_on_cluster(describe_configs)?;
        let image = &server.view().image;
        let groups = image.configs.keys().filter_map(|resource| match resource {
            ConfigResource::Group(id) => Some((ConfigResourceType::GROUP, id.clone())),
            _ => None,
        });
        let loggers = image.brokers.keys().map(|id| (ConfigResourceType::BROKER_LOGGER, id.to_string()));
        let brokers = image.brokers.keys().map(|id| (ConfigResourceType::BROKER, id.to_string()));
        let topics = image.topics.keys().map(|name| (ConfigResourceType::TOPIC, name.to_string()));
        let subscriptions = image
            .telemetry_subscriptions()
            .map(|(name, _)| (ConfigResourceType::CLIENT_METRICS, name.into()));
        Ok(groups.chain(subscriptions).chain(loggers).chain(brokers).chain(topics).collect())
    }

    /// Alters settings, and returns one result for each resource, in order. With `replace`, each setting that
    /// the changes do not name goes back to its default.
    pub async fn alter_configs(
        &self,
        alterations: Vec<ConfigAlteration<'_>>,
        replace: bool,
        validate_only: bool,
    ) -> Vec<Result<(), ApiError>> {
        let (server, acls) = self.begin(ALTER_CONFIGS);
        let events = self.config_events(&alterations, replace, validate_only);
        let repeated = duplicates(alterations.iter().map(|alteration| alteration.resource));
        let check = |ConfigAlteration { resource, changes }| {
            let changes = changes?;
            if repeated.contains(&resource)
                || !duplicates(changes.iter().map(|change| &change.name)).is_empty()
            {
                return Err(named_twice());
            }
            self.authorize_resource(acls, resource)?;
            self.authorize_broker_changes(resource, &changes, replace)?;
            match self.parse_resource(resource) {
                _ if resource.kind == ConfigResourceType::TOPIC && resource.name.is_empty() => {
                    Err(ApiError::new(ErrorCode::InvalidRequest, "Name a topic."))
                }
                Err(ApiError { code: ErrorCode::InvalidTopicException, .. }) => {
                    Err(ErrorCode::UnknownTopicOrPartition.into())
                }
                resource => Ok((resource?, changes)),
            }
        };
        let parts = alterations.into_iter().map(check).collect();
        let results =
            decide_each(server, &self.client, parts, validate_only, move |decider, (resource, changes)| {
                decider.alter_config(resource, &changes, replace)
            })
            .await;
        self.audit_each(events, &results);
        results
    }

    /// Checks what some broker settings need beyond the right to alter settings. Draining and removing nodes
    /// alters the cluster, and TLS and SASL decide who counts as a node.
    pub(super) fn authorize_broker_changes(
        &self,
        resource: ConfigResourceRef<'_>,
        changes: &[ConfigChange],
        replace: bool,
    ) -> Result<(), ApiError> {
        if resource.kind != ConfigResourceType::BROKER {
            return Ok(());
        }
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        if changes.iter().any(|change| NODE_LISTS.contains(&&*change.name)) {
            self.authorize_on_cluster(alter)?;
        }
        let view = server.view();
        let replaced = self.parse_resource(resource).ok().filter(|_| replace);
        let deleted = replaced.iter().flat_map(|resource| view.image.config(resource).keys());
        let mut names = changes.iter().map(|change| &change.name).chain(deleted);
        if !names.any(|name| DynamicSetting::effect_of(name) == Some(DynamicEffect::Security))
            || server.authorizer.may_change_node_security(self.principal())
        {
            return Ok(());
        }
        let event = AuditEvent::new("AlterConfigs", "Broker", resource.name);
        self.audit_limited(&event.with("the settings decide who may act as a node"), AuditOutcome::Denied);
        let why = "Without an authorizer, only the nodes' own user or a user in super.users may change TLS and SASL.";
        Err(ApiError::new(alter.error_code(), why))
    }

    /// Checks the one of the three ACLs that applies to the resource's type.
    pub(super) fn authorize_resource(
        &self,
        [on_topic, on_group, on_cluster]: [AclAction; 3],
        ConfigResourceRef { kind, name }: ConfigResourceRef<'_>,
    ) -> Result<(), ErrorCode> {
        match kind {
            ConfigResourceType::TOPIC => self.authorize(on_topic, name),
            ConfigResourceType::GROUP => self.authorize(on_group, name),
            _ if ConfigResourceType::ALL.contains(&kind) => self.authorize_on_cluster(on_cluster),
            // `parse_resource` refuses an unknown kind.
            _ => Ok(()),
        }
    }

    /// Returns the level of this node's log, if `node` is this node's id.
    pub(super) fn own_log_level(&self, node: &str) -> Result<&'static LogLevel, ApiError> {
        let node_id = self.config().broker.node_id;
        if node.parse() != Ok(node_id.0) {
            let why = format!("This is node {node_id}. Ask each node for its own loggers.");
            return Err(ApiError::new(ErrorCode::InvalidRequest, why));
        }
        let why = "This broker is embedded in a program that owns the log. Set the level there.";
        LogLevel::installed().ok_or(ApiError::new(ErrorCode::InvalidRequest, why))
    }

    /// Checks a resource's name. As in Kafka, a client may name only the broker that it has sent the request
    /// to.
    pub(super) fn parse_resource(
        &self,
        ConfigResourceRef { kind, name }: ConfigResourceRef<'_>,
    ) -> Result<ConfigResource, ApiError> {
        let node_id = self.origin;
        let invalid = |why: String| Err(ApiError::new(ErrorCode::InvalidRequest, why));
        match kind {
            ConfigResourceType::TOPIC => TopicName::new(name)
                .map(ConfigResource::Topic)
                .map_err(|why| ApiError::new(ErrorCode::InvalidTopicException, why.to_string())),
            ConfigResourceType::BROKER if name.is_empty() => Ok(ConfigResource::AllBrokers),
            ConfigResourceType::BROKER if name.parse() == Ok(node_id.0) => {
                Ok(ConfigResource::Broker(node_id))
            }
            ConfigResourceType::BROKER => {
                invalid(format!("This is broker {node_id}. Name it, or all brokers with an empty name."))
            }
            ConfigResourceType::GROUP if name.is_empty() => invalid("The group id is empty.".into()),
            ConfigResourceType::GROUP => Ok(ConfigResource::Group(name.into())),
            ConfigResourceType::CLIENT_METRICS if name.is_empty() => invalid("Name a subscription.".into()),
            ConfigResourceType::CLIENT_METRICS => Ok(ConfigResource::ClientMetrics(name.into())),
            ConfigResourceType::BROKER_LOGGER => {
                invalid("A logger is changed with IncrementalAlterConfigs, on a node of this release.".into())
            }
            _ => invalid("Only topics, brokers, groups and subscriptions have settings.".into()),
        }
    }
}

impl ResourceConfig<'_> {
    /// Every setting of the resource, with its value and where that comes from. For the defaults of all
    /// brokers, only the settings that have been set there are listed.
    pub fn describe(&self) -> Result<Vec<DescribedConfig>, ErrorCode> {
        let layers = self.image.config_layers(self.config);
        let resource = match &self.subject {
            Subject::Stored(resource) => resource,
            Subject::Logger(level) => {
                return Ok(vec![DescribedConfig::root_logger(level.current().as_str())]);
            }
        };
        let own = self.image.config(resource);
        Ok(match resource {
            ConfigResource::Topic(name) => {
                let topic = self.image.topics.get(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
                layers.describe_topic(own, topic.partitions[0].min_isr(None))
            }
            ConfigResource::Group(_) => layers.describe_group(own),
            ConfigResource::ClientMetrics(_) => layers.describe_subscription(own),
            ConfigResource::Broker(_) => layers.describe_broker(self.image.replication_defaults()),
            ConfigResource::AllBrokers => {
                let mut all = ConfigLayers { broker: &ConfigValues::new(), ..layers }
                    .describe_broker(self.image.replication_defaults());
                all.retain(|setting| setting.source() == ConfigSource::DynamicDefaultBroker);
                all.iter_mut().for_each(|setting| setting.synonyms.truncate(1));
                all
            }
        })
    }
}
