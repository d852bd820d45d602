//! Serves share groups (KIP-932) from the partitions that this broker leads, like Kafka's `SharePartitionManager`.
//!
//! Each partition that a group reads here is a [`SharePartition`], with one task that stores its progress, expires
//! its locks and writes its dead letters. It exists only while a share session has the partition, or work is left.
//!
//! An acknowledgement succeeds only once the group's coordinator has committed it. Records of a replicated partition
//! are sent only after the coordinator has confirmed that no later leader has taken over. So a record whose
//! acceptance has succeeded is never delivered again.

mod dead_letters;
mod fetch;
mod keeper;
mod manager;
mod partition;
mod resumption;
mod session;
mod session_lifecycle;
mod state_writer;

pub(super) use self::dead_letters::WriteDeadLetters;
pub use self::fetch::{FetchedRecords, ShareFetchLimits};
pub(super) use self::manager::{DeadLetterWriter, RecheckShareState, ShareManager};
pub(super) use self::partition::SharePartition;
pub(super) use self::resumption::ResumeDeadLetters;
pub(super) use self::session::ShareSession;
pub(super) use self::state_writer::{ChangeShareState, StateWriter};
