//! The partitions that this broker hosts: when a record counts as committed, and who waits for that.
//!
//! Every partition has one replica, so it is its own in-sync set. Under `auto` and `fsync` its high
//! watermark is therefore its synced offset, whatever the producer's acks. Otherwise a consumer could
//! commit an offset that a power cut takes back, and then skip the records written there next.

mod error;
mod housekeeping;
mod partition;
mod replicas;

pub use error::{append_refusal, log_error_code};
pub use housekeeping::keep_house;
pub use partition::{Partition, Watch};
pub use replicas::{Replicas, View};
