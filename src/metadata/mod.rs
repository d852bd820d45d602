//! The cluster's metadata: the records of the metadata log, and the [`MetadataImage`] that replaying them
//! gives.
//!
//! This module decides nothing and does no I/O. Replay is deterministic, so all nodes that have replayed the
//! same records hold the same image.

mod acl;
mod broker;
mod image;
mod invariants;
mod lineage;
mod partition;
mod record;
mod size;
mod users;

pub use acl::{Acl, AclOperation, AclPermission, Acls, CLUSTER_NAME, PatternType, ResourceType, WILDCARD};
pub use broker::{BrokerProcess, BrokerRegistration, BrokerState, Release};
pub use image::{
    ConfigResource, Feature, MetadataImage, REMEMBERED_TOPIC_REMOVALS, TopicImage, changed_keys,
};
pub use lineage::{DirectoryLineage, DirectoryStatus};
pub use partition::PartitionState;
pub use record::{MetadataBatch, MetadataRecord};
pub use users::{QuotaEntity, QuotaEntityName, QuotaKind, QuotaValues, ScramCredential};
