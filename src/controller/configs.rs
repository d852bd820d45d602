//! The decisions behind AlterConfigs and IncrementalAlterConfigs, for topics, brokers and groups. A
//! resource's dynamic configs are validated as a whole, and change together or not at all.

use std::collections::HashSet;

use super::Decider;
use crate::config::{BrokerConfig, ConfigType, ConfigValues, Setting, TopicConfig, split_list};
use crate::metadata::{ConfigResource, MetadataRecord};
use crate::protocol::{ApiError, ErrorCode};

/// A change to one config of a resource.
#[derive(Debug)]
pub struct ConfigChange {
    pub name: String,
    pub operation: ConfigOperation,
}

/// The operations of IncrementalAlterConfigs (KIP-339). `Append` and `Subtract` take comma-separated items,
/// and apply only to a config that is a list.
#[derive(Debug)]
pub enum ConfigOperation {
    Set(String),
    Delete,
    Append(String),
    Subtract(String),
}

/// An `INVALID_CONFIG` error that gives `why` as the reason.
pub(super) fn invalid_config(why: String) -> ApiError {
    ApiError::new(ErrorCode::InvalidConfig, format!("The settings are invalid: {why}."))
}

impl Decider<'_> {
    /// Applies all of `changes` to a resource's dynamic configs, or none. With `replace`, as for
    /// AlterConfigs, the configs that `changes` does not name are deleted.
    pub fn alter_config(
        &mut self,
        resource: ConfigResource,
        changes: &[ConfigChange],
        replace: bool,
    ) -> Result<(), ApiError> {
        let table = match &resource {
            ConfigResource::Topic(name) if !self.image.topics.contains_key(name) => {
                return Err(ErrorCode::UnknownTopicOrPartition.into());
            }
            ConfigResource::Topic(_) => TopicConfig::SETTINGS,
            ConfigResource::Group(_) => &[],
            ConfigResource::Broker(_) | ConfigResource::AllBrokers => {
                changes.iter().try_for_each(check_dynamic)?;
                BrokerConfig::all_settings()
            }
        };
        let mut values = if replace { ConfigValues::new() } else { self.image.config(&resource).clone() };
        for change in changes {
            apply(&mut values, change, table)?;
        }
        let layers = self.image.config_layers(self.config);
        let values = match &resource {
            ConfigResource::Topic(_) => layers.check_topic(&values).map_err(invalid_config),
            ConfigResource::Group(_) => layers.check_group(&values).map_err(invalid_config),
            // Kafka responds to an invalid broker config with INVALID_REQUEST, and not with INVALID_CONFIG.
            ConfigResource::Broker(_) | ConfigResource::AllBrokers => layers
                .check_broker(&values, resource == ConfigResource::AllBrokers)
                .map_err(|why| ApiError { code: ErrorCode::InvalidRequest, ..invalid_config(why) }),
        }?;
        if values != *self.image.config(&resource) {
            self.add_record_if_room(MetadataRecord::Config(resource.clone(), values))?;
            // The change may have set `unclean.leader.election.enable`, so retry the leaderless partitions.
            match resource {
                ConfigResource::Topic(name) => self.elect_where_leaderless_in(&name),
                ConfigResource::Broker(_) | ConfigResource::AllBrokers => self.elect_where_leaderless(),
                ConfigResource::Group(_) => {}
            }
        }
        Ok(())
    }
}

/// Fails if `change` sets a broker config that cannot change while the broker runs.
fn check_dynamic(change: &ConfigChange) -> Result<(), ApiError> {
    if BrokerConfig::is_dynamic(&change.name) || matches!(change.operation, ConfigOperation::Delete) {
        return Ok(());
    }
    let why = format!(
        "{:?} cannot change while the broker runs. Only the defaults for topics and the throttles can.",
        change.name
    );
    Err(ApiError::new(ErrorCode::InvalidRequest, why))
}

/// Applies one change to `values`. `table` says which configs are lists, and what their defaults are.
fn apply(
    values: &mut ConfigValues,
    ConfigChange { name, operation }: &ConfigChange,
    table: &[Setting],
) -> Result<(), ApiError> {
    let value = match operation {
        ConfigOperation::Delete => {
            values.remove(name);
            return Ok(());
        }
        ConfigOperation::Set(value) => value.clone(),
        ConfigOperation::Append(items) | ConfigOperation::Subtract(items) => {
            let setting = table
                .iter()
                .find(|setting| setting.name == name && matches!(setting.kind, ConfigType::List(_)));
            let setting = setting.ok_or_else(|| invalid_config(format!("{name:?} is not a list")))?;
            let current = values.get(name).map(String::as_str).or(setting.default).unwrap_or_default();

            let list: Vec<_> = match operation {
                // Duplicates need no care here, because validation removes them afterwards.
                ConfigOperation::Append(_) => split_list(current).chain(split_list(items)).collect(),
                _ => {
                    let items: HashSet<_> = split_list(items).collect();
                    split_list(current).filter(|item| !items.contains(item)).collect()
                }
            };
            list.join(",")
        }
    };
    values.insert(name.clone(), value);
    Ok(())
}
