//! The values of Kafka's records in `__share_group_state`, which only an import brings here. Both are at version 0.

use super::{Declared, Decoder, Encoder, declare};

declare! {
    struct ShareSnapshotValue {
        snapshot_epoch: i32,
        state_epoch: i32,
        leader_epoch: i32,
        start_offset: i64,
        create_timestamp: i64,
        write_timestamp: i64,
        state_batches: Vec<StateBatch>,
        delivery_complete_count: i32 [tag 0] = -1,
    }

    struct ShareUpdateValue {
        snapshot_epoch: i32,
        leader_epoch: i32,
        start_offset: i64,
        state_batches: Vec<StateBatch>,
        delivery_complete_count: i32 [tag 0] = -1,
    }

    struct StateBatch { first_offset: i64, last_offset: i64, delivery_state: i8, delivery_count: i16 }
}

/// An import also reads a streams group's topology, which Kafka stores as its requests carry it.
#[cfg(test)]
pub const LAYOUTS: &[super::MessageLayout] = &[
    ("ShareSnapshotValue", 0..=0, |_| ShareSnapshotValue::default().layout(0)),
    ("ShareUpdateValue", 0..=0, |_| ShareUpdateValue::default().layout(0)),
    ("StreamsGroupTopologyValue", 0..=0, |_| super::streams::Topology::default().layout(0)),
];
