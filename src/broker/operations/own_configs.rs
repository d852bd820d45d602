//! The part of altering settings that runs on the node which the client asked, and not on the controller. It
//! is the work of Kafka's `ConfigAdminManager`.
//!
//! Only that node can tell whether a key store's file and password are right. The level of its logger is not
//! stored at all, so it can be changed even while the cluster has no active controller (KIP-412).

use tracing::Level;

use super::configs::{ConfigAlteration, ConfigResourceType};
use super::decisions::named_twice;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::ALTER_CONFIGS;
use crate::broker::server::BrokerServer;
use crate::config::{CORDONED_LOG_DIRS, ConfigValues, DynamicEffect, DynamicSetting, LOG_LEVEL, ROOT_LOGGER};
use crate::controller::{ConfigChange, ConfigOperation};
use crate::metadata::ConfigResource;
use crate::platform::AuditEvent;
use crate::protocol::{ApiError, ErrorCode, duplicates};

impl RequestContext {
    /// Whether another node has received this request, and has passed it on to this one.
    pub fn is_forwarded(&self) -> bool {
        self.origin != self.config().broker.node_id
    }

    /// Changes this node's log level, and refuses the broker settings that this node could not use. Returns
    /// for each resource its result, or `None` if [`Self::alter_configs`] must decide it.
    pub async fn alter_own_configs(
        &self,
        alterations: &[ConfigAlteration<'_>],
        replace: bool,
        validate_only: bool,
    ) -> Vec<Option<Result<(), ApiError>>> {
        let (server, acls) = self.begin(ALTER_CONFIGS);
        let repeated = duplicates(alterations.iter().map(|alteration| alteration.resource));
        let mut results: Vec<Option<Result<(), ApiError>>> = Vec::new();
        for alteration in alterations {
            let resource = alteration.resource;
            let is_logger = resource.kind == ConfigResourceType::BROKER_LOGGER && !replace;
            if !is_logger && resource.kind != ConfigResourceType::BROKER {
                results.push(None);
                continue;
            }
            let changes = alteration.changes.as_ref().map_err(ApiError::clone).and_then(|changes| {
                let is_repeated = repeated.contains(&resource)
                    || !duplicates(changes.iter().map(|change| &change.name)).is_empty();
                if is_repeated {
                    return Err(named_twice());
                }
                self.authorize_resource(acls, resource)?;
                self.authorize_broker_changes(resource, changes, replace)?;
                Ok(changes)
            });
            results.push(match changes {
                Err(error) => Some(Err(error)),
                Ok(changes) if is_logger => Some(self.alter_logger(resource.name, changes, validate_only)),
                Ok(changes) => match self.parse_resource(resource) {
                    Ok(resource) => check_usable(server, &resource, changes, replace).await.err().map(Err),
                    Err(error) => Some(Err(error)),
                },
            });
        }
        // The controller never sees what is refused here, so this node writes the audit line.
        let events = self.config_events(alterations, replace, validate_only);
        let refusals = events.into_iter().zip(&results).filter_map(|(event, result)| {
            let error = result.as_ref()?.as_ref().err()?;
            Some((event?, error.code.code()))
        });
        self.audit_all(results.len(), refusals);
        results
    }

    /// Waits until this node's listeners follow the settings that have just been stored. As in Kafka, setting
    /// a store's location again has the file read again.
    pub async fn await_own_configs(&self, reloads_stores: bool) {
        let (server, _checked_when_stored) = self.begin(ALTER_CONFIGS);
        server.dynamic_settings.await_applied(reloads_stores).await;
    }

    fn alter_logger(
        &self,
        node: &str,
        changes: &[ConfigChange],
        validate_only: bool,
    ) -> Result<(), ApiError> {
        let log_level = self.own_log_level(node)?;
        let levels = changes.iter().map(root_logger_level).collect::<Result<Vec<_>, _>>()?;
        if let Some(level) = levels.first().filter(|_| !validate_only) {
            let shown = level.map_or(" is unset".into(), |level| format!("={level}"));
            let event = AuditEvent::new("AlterConfigs", "BrokerLogger", node);
            self.audit(event.with(format_args!("{ROOT_LOGGER}{shown}")), &Ok::<_, ApiError>(()));
            log_level.set_root_logger(*level);
        }
        Ok(())
    }
}

impl ConfigAlteration<'_> {
    /// Whether this names the location of one of a broker's key stores or trust stores.
    pub fn names_store_location(&self) -> bool {
        let is_location = |change: &ConfigChange| change.name.ends_with("store.location");
        self.resource.kind == ConfigResourceType::BROKER && self.changes.iter().flatten().any(is_location)
    }
}

/// Fails if this node could not run with the settings that `changes` lead to.
async fn check_usable(
    server: &BrokerServer,
    resource: &ConfigResource,
    changes: &[ConfigChange],
    replace: bool,
) -> Result<(), ApiError> {
    let image = server.view().image.clone();
    if image.index == 0 {
        let why = "This node has not yet heard from an active controller.";
        return Err(ApiError::new(ErrorCode::RequestTimedOut, why));
    }
    let values = ConfigChange::apply_all(changes, replace, resource, &image, &server.config)?;
    let mut layers = image.config_layers(&server.config);
    if *resource == ConfigResource::AllBrokers {
        layers.all_brokers = &values;
    } else {
        layers.broker = &values;
    }
    if changes.iter().any(|change| change.name == CORDONED_LOG_DIRS) {
        layers
            .check_cordoned_log_dirs()
            .map_err(|why| ApiError::new(ErrorCode::InvalidRequest, why + "."))?;
    }
    let named = named_for_node(changes, image.config(resource), &values);
    if named.is_empty() {
        return Ok(());
    }
    server.dynamic_settings.validate(layers.dynamic_values(), named).await.map_err(|why| {
        let why = server.config.references.hide_in(&why);
        let node = server.config.broker.node_id;
        ApiError::new(ErrorCode::InvalidRequest, format!("Node {node} cannot use these settings: {why}."))
    })
}

/// The settings of the node's sockets or log that a request sets, or deletes from `before`.
fn named_for_node(changes: &[ConfigChange], before: &ConfigValues, after: &ConfigValues) -> Vec<String> {
    let deleted = before.keys().filter(|name| !after.contains_key(*name));
    let set = changes.iter().map(|change| &change.name).filter(|name| after.contains_key(*name));
    let is_for_node = |name: &&String| {
        let effect = DynamicSetting::effect_of(name);
        *name == LOG_LEVEL
            || matches!(effect, Some(DynamicEffect::Security | DynamicEffect::ConnectionLimits))
    };
    deleted.chain(set).filter(is_for_node).cloned().collect()
}

/// The level that a change gives the `root` logger, or `None` if it takes the level away.
fn root_logger_level(change: &ConfigChange) -> Result<Option<Level>, ApiError> {
    let invalid = |why: &'static str| Err(ApiError::new(ErrorCode::InvalidConfig, why));
    match &change.operation {
        ConfigOperation::Append(_) | ConfigOperation::Subtract(_) => {
            Err(ApiError::new(ErrorCode::InvalidRequest, "A logger's level can only be set or deleted."))
        }
        _ if change.name != ROOT_LOGGER => invalid("That logger does not exist. The only logger is root."),
        ConfigOperation::Delete => Ok(None),
        ConfigOperation::Set(level) => match level.as_str() {
            "FATAL" | "ERROR" => Ok(Some(Level::ERROR)),
            "WARN" => Ok(Some(Level::WARN)),
            "INFO" => Ok(Some(Level::INFO)),
            "DEBUG" => Ok(Some(Level::DEBUG)),
            "TRACE" => Ok(Some(Level::TRACE)),
            _ => invalid("The level must be one of FATAL, ERROR, WARN, INFO, DEBUG and TRACE."),
        },
    }
}
