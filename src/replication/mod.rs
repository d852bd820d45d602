//! The partitions that this broker hosts: who leads each, when a record counts as committed, and who waits for that.
//!
//! Followers fetch from the leader, and the high watermark is what all in-sync replicas hold. Under `fsync`, and
//! for a lone in-sync replica under `auto`, holding means synced, whatever the producer's acks. Otherwise a
//! consumer could commit an offset that a power cut takes back, and then skip the records written there next.

mod error;
mod fetch_wire;
mod fetcher;
mod follower;
mod housekeeping;
mod leadership;
mod mending;
mod partition;
mod replicas;
mod shared;
#[cfg(test)]
mod tests;
mod throttle;
mod view;
mod waiters;
mod write_back;

pub use error::{append_refusal, log_error_code};
pub use fetch_wire::greeting;
pub use fetcher::follow_leaders;
pub use housekeeping::keep_house;
pub use leadership::{Fetched, Proposal};
pub use partition::{Commit, Partition};
pub use replicas::Replicas;
pub use view::{Replica, Traffic, View};
pub use waiters::Watch;
