//! The partitions that this broker hosts: who leads each, when a record counts as committed, and who waits for that.
//!
//! Followers fetch from the leader, and the high watermark is what all in-sync replicas hold. Under `fsync`, and
//! for a lone in-sync replica under `auto`, holding means synced, whatever the producer's acks. Otherwise a
//! consumer could commit an offset that a power cut takes back, and then skip the records written there next.

mod disk_gate;
mod error;
mod fetch_types;
mod fetch_wire;
mod fetcher;
mod follower;
mod follower_fetch;
mod housekeeping;
mod leadership;
mod mending;
mod metadata_cache;
mod partition;
mod queries;
mod reader;
mod replica_manager;
mod shared;
#[cfg(test)]
mod tests;
mod throttle;
mod view;
mod waiters;
mod write_back;

pub use disk_gate::DiskGate;
pub use error::{append_refusal, log_error_code};
pub use fetch_types::{FetchLimits, FetchPartition, FetchedPartition, TopicKey};
pub use fetch_wire::greeting;
pub use fetcher::ReplicaFetchers;
pub use follower_fetch::FollowerClaim;
pub use housekeeping::keep_house;
pub use leadership::Proposal;
pub use metadata_cache::MetadataCache;
pub use partition::{Commit, Partition};
pub use reader::{PartitionReader, TopicAuthorizer};
pub use replica_manager::ReplicaManager;
pub use throttle::ReplicationThrottles;
pub use view::{Replica, Traffic, View};
pub use waiters::PendingCommit;
