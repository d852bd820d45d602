//! What the cluster has decided: the records of the metadata log, and the image that they add up to.

mod acl;
mod broker;
mod image;
mod partition;
mod record;
mod users;

pub use acl::{Acl, Acls, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind, WILDCARD};
pub use broker::{Broker, Process, Standing};
pub use image::{Feature, Image, Resource, Topic};
pub use partition::PartitionState;
pub use record::{Change, Record};
pub use users::{Credential, QuotaEntity, QuotaKind, QuotaValues, Whom};
