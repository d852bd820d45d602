//! The replicas that this broker hosts: which of them lead, how followers copy from their leaders, and when a
//! record counts as committed.
//!
//! Followers fetch from the leader, and the high watermark is the offset below which every member of the ISR
//! holds every record. In the `fsync` durability mode, and under `auto` for a leader that is the only member
//! of its ISR, a replica holds a record only once it has synced the record to disk, whatever the producer's
//! `acks`. Otherwise a consumer could commit an offset that a power cut takes back, and then skip the records
//! that are written at that offset next.
//!
//! # Where to read
//!
//! - **A produce.** [`Partition::append_as_leader`] writes the batch. With `acks=all`,
//!   [`Partition::delay_until_committed`] then makes a delayed produce, which waits in the [`purgatory`] for
//!   the high watermark.
//! - **A fetch, on the leader.** [`reader`] serves consumers, and [`session_server`] serves followers, with
//!   the requests that [`session_wire`] describes. [`follower_fetch`] checks a follower's
//!   position, and [`leadership`] works out from it the high watermark and the AlterPartition
//!   requests that shrink or expand the ISR.
//! - **A fetch, on the follower.** A [`replica_fetcher`] sends it. [`follower`] appends the records of the
//!   response, or truncates the log if the leader reports a diverging epoch.
//! - **A consumer that reads from a follower.** The leader's [`replica_selector`] names the follower, and
//!   [`follower_reads`] decides there whether [`reader`] may serve the consumer.
//! - **A failover.** The controller elects a leader from the ISR or the ELR. [`ReplicaManager::apply_image`]
//!   passes the new partition state to each [`Partition`], which calls `become_leader` or `become_follower`.
//!   The [`ReplicaFetcherManager`] then points the followers at the new leader.

mod backup;
mod damaged_replicas;
mod disk_gate;
mod error;
mod fetch_types;
mod fetch_wire;
mod fetcher_assignment;
mod fetcher_manager;
mod first_image;
mod followed_partitions;
mod follower;
mod follower_disk_work;
mod follower_fetch;
mod follower_reads;
mod follower_session;
mod follower_state;
mod fsync;
mod journal_sync;
mod leader_client;
mod leader_links;
mod leadership;
mod log_dirs;
mod metadata_cache;
mod offline_replicas;
mod partition;
mod partition_context;
mod partition_view;
mod periodic_tasks;
mod purgatory;
mod queries;
mod reader;
mod removed_replicas;
mod replica_changes;
mod replica_fetcher;
mod replica_manager;
mod replica_selector;
mod session_reader;
mod session_server;
mod session_wire;
mod stalled_followers;
#[cfg(test)]
mod tests;
mod throttle;
mod tiered;
mod topic_updates;
mod write_back;

pub use disk_gate::DiskGate;
pub use error::{append_api_error, log_error_code};
pub use fetch_types::{FetchLimits, FetchPartition, PartitionFetchResult, TopicKey};
pub use fetch_wire::greeting;
pub use fetcher_manager::ReplicaFetcherManager;
pub use follower_fetch::FollowerClaim;
pub use follower_reads::FollowerReads;
pub use leader_links::LeaderLinks;
pub use leadership::IsrChange;
pub use log_dirs::{LogDir, LogDirSetup, LogDirs, LogDirsSetup};
pub use metadata_cache::MetadataCache;
pub use partition::{CommitCondition, Partition};
pub use partition_view::{LocalReplica, PartitionView, TopicTraffic};
pub use periodic_tasks::run_periodic_tasks;
pub use purgatory::{PendingCommit, ShareWatch};
pub use reader::{PartitionReader, TopicAuthorizer};
pub use replica_manager::ReplicaManager;
pub use replica_selector::ClientLocation;
pub use session_server::FollowerSessions;
pub use session_wire::SessionFetch;
pub use throttle::ReplicationThrottles;
