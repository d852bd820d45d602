//! Decides which records of one partition a share group delivers to whom (KIP-932), like Kafka's
//! `SharePartition`.
//!
//! A [`Window`] is a state machine without I/O, which the partition's leader drives. What must outlive that leader
//! is a [`ShareSnapshot`], which the group's coordinator stores in `__consumer_offsets`. A lock is not stored, so a
//! new leader delivers the records that were acquired again.

mod acknowledge;
mod acquire;
mod snapshot;
#[cfg(test)]
mod tests;
mod window;

use std::time::Duration;

pub use self::acknowledge::{AcknowledgeType, Acknowledgement};
pub use self::acquire::{AcquireMode, AcquiredRange, LogBatch, LogRead};
pub use self::snapshot::{ShareSnapshot, StoredState};
pub use self::window::{DeadLetter, DeadLetterCause, Holder, Window};

/// The settings of a share group that its windows follow.
#[derive(Debug, Clone, Copy)]
pub struct DeliveryRules {
    pub lock_duration: Duration,
    pub delivery_count_limit: u8,
    /// How many offsets a window may span before it takes no further batch.
    pub max_record_locks: i64,
    pub allows_renewal: bool,
    /// Whether a record that is rejected or given up on waits for its dead letter.
    pub has_dead_letters: bool,
}
