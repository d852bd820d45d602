//! Deletes a partition's objects that nothing refers to any more.
//!
//! Each object's name has the sequence of the state that it was written for. Once the metadata has reached that
//! sequence, an object that the manifest does not list can never be listed again. That holds for any state that was
//! ever committed, however old. So even a leader that has been replaced deletes nothing that is needed.

use std::collections::BTreeSet;

use super::layout::{ObjectKind, PartitionObjects};
use super::manifest::{Dropped, Manifest};
use super::store::StoreResult;
use crate::metadata::{ObjectId, TieredLog};
use crate::types::Id;

impl PartitionObjects {
    /// Deletes the manifest `replaced` and what its successor has dropped, as far as they are of the `deletable` owners.
    /// The successor must have been committed.
    pub async fn delete_replaced(
        &self,
        replaced: Option<ObjectId>,
        dropped: &Dropped,
        deletable: &[Id],
    ) -> StoreResult<()> {
        let is_deletable = |id: &ObjectId| deletable.contains(&id.owner);
        let mut keys =
            Vec::from_iter(replaced.filter(is_deletable).map(|id| self.key(ObjectKind::Manifest, id)));
        keys.extend(
            dropped.pages.iter().filter(|id| is_deletable(id)).map(|id| self.key(ObjectKind::Page, *id)),
        );
        for segment in dropped.segments.iter().filter(|segment| is_deletable(&segment.id)) {
            let base_offset = segment.extent.base_offset;
            keys.extend((0..segment.pieces).map(|piece| self.piece_key(base_offset, segment.id, piece)));
            keys.push(self.index_key(base_offset, segment.id));
        }
        self.store().delete(keys).await
    }

    /// Deletes the garbage of the `deletable` owners, going by the committed state `log`. Returns the highest sequence
    /// in any object's name. Objects with a sequence above that of `log` cannot be judged yet, and stay.
    pub async fn sweep(&self, log: &TieredLog, deletable: &[Id]) -> StoreResult<u64> {
        let manifest_id = log.manifest.map(|summary| summary.id);
        let manifest = match manifest_id {
            Some(id) => self.read_manifest(id).await?,
            None => Manifest::default(),
        };
        if deletable.is_empty() {
            return Ok(0);
        }
        let mut needed = BTreeSet::from_iter(manifest_id);
        needed.extend(manifest.pages.iter().map(|page| page.id));
        needed.extend(manifest.all_segments(self).await?.iter().map(|segment| segment.id));
        let mut highest_sequence = 0;
        for owner in deletable {
            for (kind, id) in self.list(*owner).await? {
                highest_sequence = highest_sequence.max(id.sequence);
                match kind {
                    _ if id.sequence > log.sequence || needed.contains(&id) => {}
                    ObjectKind::Segment(_) => self.store().delete_dir(self.key(kind, id)).await?,
                    ObjectKind::Manifest | ObjectKind::Page => {
                        self.store().delete(vec![self.key(kind, id)]).await?
                    }
                }
            }
        }
        Ok(highest_sequence)
    }
}
