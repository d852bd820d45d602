//! The table of internal topics: those in which a coordinator keeps its state.
//!
//! Only the coordinator may write to an internal topic. The broker creates it on first use, as a compacted topic with
//! the layout that its row gives. A new kind of coordinator needs a row here.

use super::BrokerConfig;

pub const CONSUMER_OFFSETS: &str = "__consumer_offsets";
pub const TRANSACTION_STATE: &str = "__transaction_state";
/// Where Kafka keeps the progress of share groups. Here the topic exists only for a moment after an import.
pub const KAFKA_SHARE_GROUP_STATE: &str = "__share_group_state";

/// Whether `name` is in the table.
pub fn is_internal_topic(name: &str) -> bool {
    InternalTopic::named(name).is_some()
}

/// One internal topic.
#[derive(Debug)]
pub struct InternalTopic {
    pub name: &'static str,
    /// Whether each in-sync replica syncs a record to disk before the record commits, in every durability mode.
    pub always_syncs: bool,
    /// The topic's `compression.type`.
    pub compression: &'static str,
    /// The name of the broker setting that gives the topic's replication factor.
    pub replication_factor_setting: &'static str,
    /// Reads the broker settings with which the topic is created.
    pub layout: fn(&BrokerConfig) -> InternalTopicLayout,
}

/// How an internal topic is created. `None` leaves the choice to the controller.
#[derive(Debug)]
pub struct InternalTopicLayout {
    pub partitions: i32,
    pub replication_factor: Option<i16>,
    pub segment_bytes: u64,
    pub min_isr: Option<usize>,
}

impl InternalTopic {
    /// Holds groups and their committed offsets.
    pub const CONSUMER_OFFSETS: Self = Self {
        name: CONSUMER_OFFSETS,
        always_syncs: false,
        compression: "producer",
        replication_factor_setting: "offsets.topic.replication.factor",
        layout: |config| InternalTopicLayout {
            partitions: config.offsets_partitions,
            replication_factor: config.offsets_replication_factor,
            segment_bytes: config.offsets_segment_bytes,
            min_isr: None,
        },
    };

    /// Holds the state of each transactional id. If a power cut undid a PrepareCommit, or the addition of a
    /// partition, a transaction would be left half committed or open for ever. That is worse than the loss of
    /// records that the `buffered` mode allows, so this topic always syncs.
    pub const TRANSACTION_STATE: Self = Self {
        name: TRANSACTION_STATE,
        always_syncs: true,
        compression: "uncompressed",
        replication_factor_setting: "transaction.state.log.replication.factor",
        layout: |config| InternalTopicLayout {
            partitions: config.transaction_partitions,
            replication_factor: config.transaction_replication_factor,
            segment_bytes: config.transaction_segment_bytes,
            min_isr: config.transaction_min_isr,
        },
    };

    pub const ALL: &[Self] = &[Self::CONSUMER_OFFSETS, Self::TRANSACTION_STATE];

    /// The internal topic with this name, or `None` for a user's topic.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|topic| topic.name == name)
    }
}
