//! The table of internal topics: those in which a coordinator keeps its state.
//!
//! Only the coordinator may write to an internal topic. The broker creates it on first use, as a compacted topic with
//! the layout that its row gives. A new kind of coordinator needs a row here, and nothing else to become internal.

use super::BrokerConfig;

/// One internal topic.
#[derive(Debug)]
pub struct InternalTopic {
    pub name: &'static str,
    /// Whether each in-sync replica syncs a record to disk before the record commits, in every durability mode.
    pub always_syncs: bool,
    /// The topic's `compression.type`.
    pub compression: &'static str,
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
        name: "__consumer_offsets",
        always_syncs: false,
        compression: "producer",
        layout: |config| InternalTopicLayout {
            partitions: config.offsets_partitions,
            replication_factor: config.offsets_replication_factor,
            segment_bytes: config.offsets_segment_bytes,
            min_isr: None,
        },
    };

    /// Holds the state of each transactional id. Losing a decision here could leave a transaction half committed.
    pub const TRANSACTION_STATE: Self = Self {
        name: "__transaction_state",
        always_syncs: true,
        compression: "uncompressed",
        layout: |config| InternalTopicLayout {
            partitions: config.transaction_partitions,
            replication_factor: config.transaction_replication_factor,
            segment_bytes: config.transaction_segment_bytes,
            min_isr: config.transaction_min_in_sync,
        },
    };

    pub const ALL: &[Self] = &[Self::CONSUMER_OFFSETS, Self::TRANSACTION_STATE];

    /// The internal topic with this name, or `None` for a user's topic.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|topic| topic.name == name)
    }
}
