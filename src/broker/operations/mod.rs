//! The operations that a principal can ask of the broker, as methods of `RequestContext`, with one file for
//! each subject.
//!
//! An operation takes plain values and knows no API version. It starts with `begin`, which names its row in
//! `required_acls`. Where a front end has found part of a request invalid, it passes that error in, and the
//! operation returns it only after the ACL check: Kafka tells an unauthorized client nothing else.
//!
//! An operation that changes the cluster's metadata must run on the active controller, and fails with
//! REQUEST_TIMED_OUT on any other node. `RequestContext::run_at_controller` gets a request there.
//!
//! An administrative change ends with `RequestContext::audit`, so that it has its audit line whichever front
//! end has asked for it.

mod acls;
mod append_time_slice;
mod authentication;
mod backup;
mod client_quotas;
mod cluster_admin;
mod cluster_view;
mod committed_offsets;
mod config_audit;
mod configs;
mod decisions;
mod delegation_tokens;
mod fetch;
mod group_admin;
mod group_membership;
mod log_admin;
mod log_offsets;
mod mutation_quota;
mod node_report;
mod own_configs;
mod partition_audit;
mod pipeline;
mod produce;
mod quorum;
mod replica_log_dirs;
mod scram_users;
mod share_fetch;
mod share_groups;
mod streams_groups;
mod telemetry;
mod topic_admin;
mod topic_catalog;
mod topic_ref;
mod transaction_admin;
mod transactions;

pub use self::authentication::SaslChallenge;
pub use self::client_quotas::QuotaAlteration;
pub use self::cluster_admin::{ElectionResults, TopicReassignment};
pub use self::cluster_view::Endpoint;
pub use self::committed_offsets::{CommittedOffsets, OffsetToCommit, TransactionalCommit};
pub use self::configs::{ConfigAlteration, ConfigResourceRef, ConfigResourceType};
pub use self::decisions::named_twice;
pub use self::delegation_tokens::{IssuedToken, NewToken, TokenChange};
pub use self::fetch::{FetchOutcome, FetchQuery};
pub use self::group_admin::DescribedConsumerGroup;
pub use self::group_membership::CoordinatorType;
pub use self::log_offsets::{OffsetQuery, TopicOffsets};
pub use self::mutation_quota::OverMutationQuota;
#[cfg(test)]
pub use self::produce::ProduceFailure;
pub use self::produce::{PartitionRecords, ProduceOptions, ProducedPartition};
pub use self::quorum::{QuorumDescription, VoterRef};
pub use self::replica_log_dirs::{DescribedReplica, LogDirDescription};
pub use self::scram_users::{NewScramCredential, ScramAlteration};
pub use self::share_fetch::{ShareFetchQuery, SharePartitionOutcome, ShareRequest};
pub use self::share_groups::{DescribedShareGroup, ShareOffset};
pub use self::telemetry::TelemetryPush;
pub use self::topic_admin::{NewPartitions, TopicToDelete};
pub use self::topic_catalog::TopicCatalog;
pub use self::topic_ref::{PartitionRef, TopicRef};
pub use self::transaction_admin::TransactionFilter;
pub use self::transactions::PartitionsToAdd;
