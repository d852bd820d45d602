//! Handles the requests about topics, settings, log directories and feature levels.

pub mod alter_configs;
pub mod alter_replica_log_dirs;
mod config_routing;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_topics;
pub mod describe_configs;
pub mod describe_log_dirs;
pub mod describe_topic_partitions;
pub mod incremental_alter_configs;
pub mod list_config_resources;
pub mod update_features;

use kafka_protocol::protocol::StrBytes;

use super::prelude::*;
use crate::broker::operations::{ConfigResourceRef, ConfigResourceType};

fn config_resource(resource_type: i8, name: &str) -> ConfigResourceRef<'_> {
    ConfigResourceRef { kind: ConfigResourceType(resource_type), name }
}

/// A setting's new value, which must not be null.
fn required_value(value: &Option<StrBytes>) -> Result<String, ApiError> {
    owned(value).ok_or(ApiError::new(ErrorCode::InvalidRequest, "A setting's value is null."))
}
