//! The file `ottla-import`, which holds the metadata with which a cluster imported from Kafka begins. It is
//! an [`ImportSeed`], sealed with a version and a checksum.
//!
//! Such a cluster forms as any other does, but only from nodes that have the same *origin*: the hash of the
//! Kafka metadata that they were imported from. The first half of the cluster id is taken from the origin,
//! which is how an imported node recognises its cluster.
//!
//! A node that is restored from a backup begins in the same way. Its origin is random, so it joins no cluster
//! but the one that it forms itself.
//!
//! `kafka-storage format` writes a seed with a cluster id and some users to `ottla-bootstrap`. That node has no
//! origin, and its seed counts only if it becomes the first active controller.

use std::path::Path;
use std::sync::Arc;

use super::QuorumError;
use super::metadata_log::MetadataLog;
use crate::metadata::{BrokerRegistration, MetadataRecord};
use crate::platform::{Disk, DiskResult};
use crate::protocol::wire::{self, Malformed};
use crate::protocol::{FROM_NEWER_RELEASE, Wire, message};
use crate::storage::NodeIdentity;
use crate::types::{Id, NodeId};

const FILE: &str = "ottla-import";
const BOOTSTRAP_FILE: &str = "ottla-bootstrap";
const VERSION: i16 = 1;

message! {
    /// Kafka's metadata, converted. The first active controller commits it in the cluster's first batch.
    pub struct ImportSeed {
        /// The Kafka cluster's id, which clients go on seeing. It is empty for a restored cluster, which is
        /// named as any new one is.
        pub cluster_name: String,
        pub records: Vec<MetadataRecord>,
    }
}

impl ImportSeed {
    /// Writes the seed, an empty metadata log and an identity into `dir`, which so far holds only imported
    /// partitions. It also records a clean shutdown under the imported broker epoch, by which the controller
    /// recognises the directory.
    pub fn install(&self, disk: &Arc<dyn Disk>, dir: &Path, node: NodeId, origin: Id) -> DiskResult<()> {
        disk.replace_private(&dir.join(FILE), &wire::add_checksum_header(VERSION, &self.to_wire()))?;
        MetadataLog::create(&**disk, dir)?;
        NodeIdentity::create(disk, dir, node, Some(origin))?
            .write_clean_shutdown_marker(BrokerRegistration::imported().epoch)
    }

    /// Writes the seed, an empty metadata log and an identity into the new directory `dir`.
    pub fn format(&self, disk: &Arc<dyn Disk>, dir: &Path, node: NodeId) -> DiskResult<()> {
        disk.replace_private(
            &dir.join(BOOTSTRAP_FILE),
            &wire::add_checksum_header(VERSION, &self.to_wire()),
        )?;
        MetadataLog::create(&**disk, dir)?;
        NodeIdentity::create(disk, dir, node, None).map(drop)
    }

    /// Reads the seed of a node whose cluster has not formed yet. Only an imported node must have one.
    pub(super) fn read(disk: &dyn Disk, dir: &Path, is_imported: bool) -> Result<Option<Self>, QuorumError> {
        let path = dir.join(if is_imported { FILE } else { BOOTSTRAP_FILE });
        let seed = match disk.read(&path)?.as_deref().map(wire::read_checksum_header) {
            Some(Ok((VERSION, body))) => Self::from_wire(body.rest()),
            Some(unsealed) => unsealed.and(Err(FROM_NEWER_RELEASE)),
            None if is_imported => Err(Malformed("it is missing")),
            None => return Ok(None),
        };
        seed.map(Some).map_err(|why| QuorumError::Damaged { path, why })
    }
}

/// The id of an imported cluster: the first half of `origin`, and the second half of `random`.
pub(super) fn imported_cluster_id(origin: Id, random: Id) -> Id {
    Id(uuid::Uuid::from_u64_pair(origin.0.as_u64_pair().0, random.0.as_u64_pair().1))
}
