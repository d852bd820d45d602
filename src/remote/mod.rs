//! Tiered storage in the store: the objects, their names, and the cache through which they are read. It knows nothing
//! of leaders or requests, and is the only module that names the `object_store` crate.
//!
//! - [`store`] is an S3 bucket or a directory, and [`layout`] says where in it each object lies.
//! - [`segment`] uploads a run of batches, and [`manifest`] lists a partition's segments.
//! - [`reader`] serves tiered records from the [`cache`].
//! - [`ownership`] decides which objects a cluster may write and delete, from the [`description`]s in the store.
//! - [`sweep`] deletes what nothing refers to.
//!
//! No object is ever replaced, and none counts until the metadata log refers to it. So nothing rests on conditional
//! writes.

#[cfg(feature = "remote")]
mod backend;
mod cache;
mod catalog;
mod description;
#[cfg(feature = "remote")]
mod http;
mod layout;
mod manifest;
mod ownership;
mod reader;
mod segment;
#[cfg(test)]
mod sim_store;
mod store;
mod sweep;
#[cfg(test)]
mod tests;
mod transfers;

pub use cache::{Download, Miss};
pub use catalog::StoredCluster;
pub use description::{ClusterDescription, DescribedTopic};
pub use layout::{Family, PartitionObjects};
pub use manifest::{Dropped, Manifest, SegmentEntry};
pub use ownership::{Access, OwnershipWatch, StoreStanding};
pub use reader::RemoteReader;
pub use segment::{PIECE_BYTES, SegmentUpload};
#[cfg(test)]
pub use sim_store::{SimStore, StoreFaults, StoredLog};
pub use store::{Priority, Store, StoreError, StoreResult};
pub use transfers::Transfers;
