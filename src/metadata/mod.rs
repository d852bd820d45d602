//! The cluster's metadata: the records of the metadata log, and the [`MetadataImage`] that replaying them
//! gives.
//!
//! This module decides nothing and does no I/O. Replay is deterministic, so all nodes that have replayed the
//! same records hold the same image.

mod acl;
mod batch;
mod broker;
mod image;
mod invariants;
mod lineage;
mod node_ids;
mod partition;
mod partition_states;
mod record;
mod size;
mod snapshot;
mod tiered;
mod users;

pub use acl::{Acl, AclOperation, AclPermission, Acls, CLUSTER_NAME, PatternType, ResourceType, WILDCARD};
pub use batch::compress_records;
pub use broker::{BrokerProcess, BrokerRegistration, BrokerState, Release};
pub use image::{
    ConfigResource, Feature, GROUP_IMPORT_MARK, MetadataImage, REMEMBERED_TOPIC_REMOVALS, TopicImage,
    changed_keys,
};
pub use lineage::{DirectoryLineage, DirectoryStatus};
pub use node_ids::NodeIds;
pub use partition::PartitionState;
pub use partition_states::PartitionStates;
pub use record::{MetadataBatch, MetadataRecord};
pub use size::token_bytes;
pub use tiered::{Extent, ManifestSummary, ObjectId, StoreOwnership, TieredLog};
pub use users::{DelegationToken, QuotaEntity, QuotaEntityName, QuotaKind, QuotaValues, ScramCredential};
