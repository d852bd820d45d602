//! Describes changes of settings for the audit log, with every secret hidden.

use super::configs::{ConfigAlteration, ConfigResourceType};
use crate::broker::audit::shown_value;
use crate::broker::context::RequestContext;
use crate::controller::{ConfigChange, ConfigOperation};
use crate::platform::AuditEvent;

impl RequestContext {
    /// One event for each alteration, for [`Self::audit_each`]. There are none with `validate_only`.
    pub(super) fn config_events(
        &self,
        alterations: &[ConfigAlteration<'_>],
        replace: bool,
        validate_only: bool,
    ) -> Vec<Option<AuditEvent>> {
        if validate_only {
            return Vec::new();
        }
        alterations.iter().map(|alteration| config_event(alteration, replace)).collect()
    }
}

/// `None` if the request does not say what is to change.
fn config_event(alteration: &ConfigAlteration<'_>, replace: bool) -> Option<AuditEvent> {
    let resource = alteration.resource;
    let kind = match resource.kind {
        ConfigResourceType::TOPIC => "Topic",
        ConfigResourceType::GROUP => "Group",
        ConfigResourceType::BROKER => "Broker",
        ConfigResourceType::BROKER_LOGGER => "BrokerLogger",
        ConfigResourceType::CLIENT_METRICS => "ClientMetrics",
        _ => return None,
    };
    let is_for_all_brokers = resource.kind == ConfigResourceType::BROKER && resource.name.is_empty();
    let resource_name = if is_for_all_brokers { "<default>" } else { resource.name };
    let mut event = AuditEvent::new("AlterConfigs", kind, resource_name);
    if replace {
        event.add("all settings are replaced");
    }
    for ConfigChange { name, operation } in alteration.changes.as_ref().ok()? {
        let (operator, value) = match operation {
            ConfigOperation::Set(value) => ("=", value.as_str()),
            ConfigOperation::Append(items) => ("+=", items.as_str()),
            ConfigOperation::Subtract(items) => ("-=", items.as_str()),
            ConfigOperation::Delete => {
                event.add(format_args!("{name} is unset"));
                continue;
            }
        };
        // A logger's name is in no table of settings, and its level is no secret.
        let is_log_level = resource.kind == ConfigResourceType::BROKER_LOGGER;
        let shown = if is_log_level { value } else { shown_value(name, value) };
        event.add(format_args!("{name}{operator}{shown}"));
    }
    Some(event)
}
