//! Settings, under Kafka's names.
//!
//! Each is defined once, in the table of [`broker`], [`security`], [`topic`] or [`group`]. The tables drive parsing,
//! DescribeConfigs and `docs/settings.md`. Values travel as checked text, and become typed fields when
//! a table's struct is built from them.

mod broker;
mod client;
mod cluster;
mod container;
mod declared;
mod environment;
mod foreign;
mod group;
mod internal_topics;
mod layers;
mod listener;
mod load;
mod properties;
mod providers;
mod security;
mod setting;
#[cfg(test)]
mod tests;
mod topic;
mod zookeeper;

pub use broker::BrokerConfig;
pub use client::ClientConfig;
pub use cluster::ClusterConfig;
pub use declared::DeclaredTopic;
pub use group::GroupConfig;
pub use internal_topics::InternalTopic;
pub use layers::{Described, Layers, Source};
pub use listener::{Address, Listener, Protocol};
pub use load::{Config, ConfigError, Input};
pub use properties::parse_properties;
pub use providers::References;
pub use security::{Approach, Guard, Login, Mechanism, Offer, Secret, SecurityConfig, SecuritySettings};
pub use setting::{Kind, Setting, Values, split_list};
pub use topic::{Durability, Side, TimestampType, TopicConfig};
