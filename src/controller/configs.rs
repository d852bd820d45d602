//! The decisions behind AlterConfigs and IncrementalAlterConfigs, for every kind of resource. A
//! resource's dynamic configs are validated as a whole, and change together or not at all.

use std::collections::HashSet;

use super::Decider;
use super::tiering::check_tiering_switch;
use crate::config::{
    BrokerConfig, Config, ConfigType, ConfigValues, DynamicSetting, GroupConfig, NODE_LISTS, Setting,
    SubscriptionConfig, SubscriptionError, TopicConfig, is_tiered, split_list,
};
use crate::metadata::{ConfigResource, GROUP_IMPORT_MARK, MetadataImage, MetadataRecord};
use crate::protocol::{ApiError, ErrorCode};
use crate::types::ClusterLevel;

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
        let values = ConfigChange::apply_all(changes, replace, &resource, &self.image, self.config)?;
        if values != *self.image.config(&resource) {
            let ends_tiering = is_tiered(self.image.config(&resource)) && !is_tiered(&values);
            self.add_record_if_room(MetadataRecord::Config(resource.clone(), values))?;
            if let ConfigResource::Topic(name) = &resource
                && ends_tiering
            {
                self.clear_tiered_logs(name);
            }
            // The change may have set `unclean.leader.election.enable`, so retry the leaderless partitions.
            match resource {
                ConfigResource::Topic(name) => self.elect_where_leaderless_in(&name),
                ConfigResource::Broker(_) | ConfigResource::AllBrokers => self.elect_where_leaderless(),
                ConfigResource::Group(_) | ConfigResource::ClientMetrics(_) => {}
            }
        }
        Ok(())
    }
}

impl ConfigChange {
    /// Returns the validated dynamic configs that `resource` would have in `image` after `changes`. See
    /// [`Decider::alter_config`] for `replace`.
    pub fn apply_all(
        changes: &[Self],
        replace: bool,
        resource: &ConfigResource,
        image: &MetadataImage,
        config: &Config,
    ) -> Result<ConfigValues, ApiError> {
        if matches!(resource, ConfigResource::Topic(name) if !image.topics.contains_key(name)) {
            return Err(ErrorCode::UnknownTopicOrPartition.into());
        }
        let mut values = image.config(resource).clone();
        if values.contains_key(GROUP_IMPORT_MARK) && matches!(resource, ConfigResource::Topic(_)) {
            return Err(invalid_config(
                "the groups of an import are still being read; try again in a moment".into(),
            ));
        }
        if replace {
            // A tool that replaces the defaults knows nothing of drains and removals, and must not end them.
            values.retain(|name, _| NODE_LISTS.contains(&name.as_str()));
        }
        for change in changes {
            apply(&mut values, change, resource)?;
        }
        let layers = image.config_layers(config);
        match resource {
            ConfigResource::Topic(name) => {
                let values = layers.check_topic(&values).map_err(invalid_config)?;
                check_tiering_switch(name, &values, image, config.remote.is_enabled).map(|()| values)
            }
            ConfigResource::Group(_) => layers.check_group(&values).map_err(invalid_config),
            ConfigResource::ClientMetrics(_) => {
                SubscriptionConfig::check(&values).map_err(|error| match error {
                    SubscriptionError::Unparsable(why) => invalid_config(why),
                    SubscriptionError::NotAllowed(why) => {
                        ApiError { code: ErrorCode::InvalidRequest, ..invalid_config(why) }
                    }
                })
            }
            ConfigResource::Broker(_) | ConfigResource::AllBrokers => {
                // Kafka responds to an invalid broker config with INVALID_REQUEST, and not INVALID_CONFIG.
                let values = layers
                    .check_broker(&values, *resource == ConfigResource::AllBrokers)
                    .map_err(|why| ApiError { code: ErrorCode::InvalidRequest, ..invalid_config(why) })?;
                changes.iter().try_for_each(|change| check_level(change, image))?;
                Ok(values)
            }
        }
    }
}

/// Fails if `change` sets a broker config that some node of the cluster may not know how to change.
fn check_level(change: &ConfigChange, image: &MetadataImage) -> Result<(), ApiError> {
    if image.cluster_level() >= ClusterLevel::STAMPS
        || matches!(change.operation, ConfigOperation::Delete)
        || DynamicSetting::is_in_first_release(&change.name)
    {
        return Ok(());
    }
    let why = ClusterLevel::STAMPS.needed_for(format_args!("Changing {:?} on running brokers", change.name));
    Err(ApiError::new(ErrorCode::InvalidRequest, why))
}

/// Returns the definition of a config of `resource`, if that config is a list.
fn find_list(resource: &ConfigResource, name: &str) -> Option<&'static Setting> {
    let find_in = |table: &'static [Setting]| table.iter().find(|setting| setting.name == name);
    let setting = match resource {
        ConfigResource::Topic(_) => find_in(TopicConfig::SETTINGS),
        ConfigResource::Group(_) => find_in(GroupConfig::SETTINGS),
        ConfigResource::ClientMetrics(_) => find_in(SubscriptionConfig::SETTINGS),
        ConfigResource::Broker(_) | ConfigResource::AllBrokers => {
            BrokerConfig::find_setting(name).or_else(|| Some(DynamicSetting::find(name).ok()?.setting))
        }
    };
    setting.filter(|setting| matches!(setting.kind, ConfigType::List(_)))
}

/// Applies one change to the `values` of `resource`.
fn apply(
    values: &mut ConfigValues,
    ConfigChange { name, operation }: &ConfigChange,
    resource: &ConfigResource,
) -> Result<(), ApiError> {
    let value = match operation {
        ConfigOperation::Delete => {
            values.remove(name);
            return Ok(());
        }
        ConfigOperation::Set(value) => value.clone(),
        ConfigOperation::Append(items) | ConfigOperation::Subtract(items) => {
            let setting = find_list(resource, name);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Feature;

    fn alter(
        image: &mut MetadataImage,
        name: &str,
        operation: ConfigOperation,
        replace: bool,
    ) -> Result<String, ApiError> {
        let changes = [ConfigChange { name: name.into(), operation }];
        let resource = ConfigResource::AllBrokers;
        let values = ConfigChange::apply_all(&changes, replace, &resource, image, &Config::with(&[]))?;
        let shown: Vec<_> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        image.replay(MetadataRecord::Config(resource, values)).unwrap();
        Ok(shown.join(" "))
    }

    #[test]
    fn a_setting_that_the_first_release_cannot_change_needs_the_second_level() {
        let mut image = MetadataImage::default();
        let mut set = |name: &str| alter(&mut image, name, ConfigOperation::Set("7".into()), false);
        assert_eq!(set("message.max.bytes").unwrap(), "message.max.bytes=7");
        assert!(set("max.connections").unwrap_err().message.contains("ottla cluster upgrade --execute"));
    }

    #[test]
    fn the_lists_of_nodes_outlast_a_replacement_and_vanish_when_empty() {
        let mut image = MetadataImage::default();
        image.features.insert(Feature::CLUSTER_LEVEL.name.into(), ClusterLevel::STAMPS.0);
        for (name, operation, replace, expected) in [
            ("drained.nodes", ConfigOperation::Append("3".into()), false, "drained.nodes=3"),
            ("drained.nodes", ConfigOperation::Append("2,3".into()), false, "drained.nodes=2,3"),
            ("num.io.threads", ConfigOperation::Set("9".into()), false, "drained.nodes=2,3 num.io.threads=9"),
            (
                "max.connections",
                ConfigOperation::Set("9".into()),
                true,
                "drained.nodes=2,3 max.connections=9",
            ),
            ("drained.nodes", ConfigOperation::Subtract("2,3".into()), false, "max.connections=9"),
        ] {
            assert_eq!(alter(&mut image, name, operation, replace).unwrap(), expected);
        }
    }
}
