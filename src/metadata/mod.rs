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

pub use acl::{Acl, Acls, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind, WILDCARD};
pub use broker::{Broker, Process, Standing};
pub use image::{Feature, Image, REMEMBERED_REMOVALS, Resource, Topic, changed_keys};
pub use lineage::{Descent, Lineage};
pub use partition::PartitionState;
pub use record::{Change, Record};
pub use users::{Credential, QuotaEntity, QuotaKind, QuotaValues, Whom};
