//! `ottla-import`: the metadata that an imported cluster begins with. It is sealed, and holds a [`Seed`].
//!
//! Such a cluster forms as any other does, but only of nodes that were imported from the same metadata. Its id begins as
//! theirs does, which is how an imported node knows it.

use std::path::Path;
use std::sync::Arc;

use super::QuorumError;
use super::journal::Journal;
use crate::metadata::{Broker, Record};
use crate::platform::{Disk, DiskResult};
use crate::protocol::wire::{self, Malformed};
use crate::protocol::{UNKNOWN, Wire, message};
use crate::storage::Identity;
use crate::types::{Id, NodeId};

const FILE: &str = "ottla-import";
const VERSION: i16 = 1;

message! {
    pub struct Seed {
        pub cluster_name: String,
        pub records: Vec<Record>,
    }
}

impl Seed {
    /// Gives a directory that holds only partitions all that it needs to start.
    pub fn plant(&self, disk: &Arc<dyn Disk>, dir: &Path, node: NodeId, origin: Id) -> DiskResult<()> {
        disk.replace_private(&dir.join(FILE), &wire::seal(VERSION, &self.to_wire()))?;
        Journal::create(&**disk, dir)?;
        Identity::create(disk, dir, node, Some(origin))?.note_clean_stop(Broker::imported().epoch)
    }

    pub(super) fn read(disk: &dyn Disk, dir: &Path) -> Result<Self, QuorumError> {
        let path = dir.join(FILE);
        let seed = match disk.read(&path)?.as_deref().map(wire::unseal) {
            Some(Ok((VERSION, body))) => Self::from_wire(body.rest()),
            Some(unsealed) => unsealed.and(Err(UNKNOWN)),
            None => Err(Malformed("it is missing")),
        };
        seed.map_err(|why| QuorumError::Damaged { path, why })
    }
}

/// The first half of `origin`, and the second of `random`.
pub(super) fn descend(origin: Id, random: Id) -> Id {
    Id(uuid::Uuid::from_u64_pair(origin.0.as_u64_pair().0, random.0.as_u64_pair().1))
}
