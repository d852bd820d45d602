//! Owns every setting: its name, type, default and description, where its value comes from, and the checks at
//! startup. Settings have Kafka's names.
//!
//! Each setting is defined once, in the table of [`broker`], [`security`], [`topic`] or [`group`]. The tables
//! drive parsing, DescribeConfigs and `docs/settings.md`. A value is passed around as validated text, and
//! becomes a typed field when a table's struct is built.

mod broker;
mod client;
mod cluster;
mod connection_limits;
mod container;
mod debezium;
mod declared;
mod dynamic;
mod dynamic_security;
mod environment;
mod group;
mod ignored;
mod image_files;
mod input;
mod internal_topics;
mod keep_alive;
mod layers;
mod listener;
mod load;
mod log_dirs;
mod properties;
mod providers;
mod remote;
mod replica_selector;
mod security;
mod setting;
mod subscription;
#[cfg(test)]
mod tests;
mod topic;
mod topology;
mod unsupported;
mod values;
mod zookeeper;

pub use broker::BrokerConfig;
pub use client::ClientConfig;
pub use cluster::ClusterConfig;
pub use connection_limits::{ConnectionLimits, ListenerLimits};
pub use container::CONTAINER_HTTP_ADDRESS;
pub use declared::DeclaredTopic;
pub use dynamic::{DynamicEffect, DynamicSetting, LOG_LEVEL, NODE_LISTS};
pub use group::{GroupConfig, ShareOffsetReset, parse_iso_duration};
pub use input::ConfigInput;
pub use internal_topics::{
    CONSUMER_OFFSETS, InternalTopic, KAFKA_SHARE_GROUP_STATE, TRANSACTION_STATE, is_internal_topic,
};
pub use layers::{ConfigLayers, ConfigSource, DescribedConfig, ROOT_LOGGER, ReplicationDefaults};
pub use listener::{Address, Listener, SecurityProtocol};
pub use load::{Config, ConfigError};
pub use log_dirs::{CORDONED_LOG_DIRS, LOG_DIR_MARKER};
pub use properties::parse_properties;
pub use providers::References;
pub use remote::{RemoteConfig, is_tiered};
pub use security::{
    ClientSecurityConfig, ListenerSecurityConfig, MechanismConfig, SaslCredentials, SaslMechanism, Secret,
    SecurityConfig, SecuritySettings, TokenRequest, WebAccess,
};
pub use setting::{ConfigType, ConfigValues, Setting, split_list};
pub use subscription::{ClientSelector, SubscriptionConfig, SubscriptionError};
pub use topic::{Durability, ThrottleSide, TimestampType, TopicConfig};
pub use topology::{DRAINED_NODES, REASSIGNMENT_RATE, REMOVING_NODES, TopologyConfig};
