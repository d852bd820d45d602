//! Decides which objects a cluster may write and delete, although a copy of it may use the same store.
//!
//! A cluster writes under its *owner id*, and keeps a description in the store that lists every owner id whose objects
//! it may refer to. It deletes an object only if no other cluster's description lists that object's owner.
//!
//! A restored cluster knows that it is new, and takes a new owner id. A cluster on copies of the disks does not know.
//! But a cluster records the random mark of each description in its metadata before it writes that description. So a
//! mark that the metadata lacks is a copy's. Whoever finds that another cluster uses its owner id takes a new one, and
//! the objects from before are then deleted by neither.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::description::DescriptionName;
use super::layout::Family;
use super::store::StoreResult;
use crate::metadata::StoreOwnership;
use crate::types::Id;

/// How many marks the metadata remembers. An older description can only be one whose deletion has failed.
const REMEMBERED_MARKS: usize = 16;

/// What a broker may do in the store.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Access {
    /// The owner id for new objects.
    pub owner: Id,
    /// The owner ids whose objects it may delete.
    pub deletable: Vec<Id>,
}

/// How the descriptions in the store compare with a cluster's metadata.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct StoreStanding {
    /// The descriptions that this cluster has written.
    pub own: Vec<DescriptionName>,
    /// The other clusters that refer to objects which this one may refer to, each by its present owner id.
    pub sharers: Vec<Id>,
    /// Whether another cluster refers to objects of this cluster's present owner id.
    pub must_take_new_owner: bool,
    /// The owner ids of this cluster that no other refers to.
    pub exclusive: Vec<Id>,
}

/// Compares listings with the metadata. It remembers what it has read of other clusters, so that usually costs no request.
#[derive(Debug, Default)]
pub struct OwnershipWatch {
    /// For each other cluster's owner id, all the owner ids that its descriptions list.
    owners_of: BTreeMap<Id, Vec<Id>>,
}

impl OwnershipWatch {
    /// `names` must have been listed before `ownership` was read from the metadata of the cluster `cluster_id`.
    pub async fn judge(
        &mut self,
        family: &Family,
        names: &[DescriptionName],
        ownership: &StoreOwnership,
        cluster_id: Id,
    ) -> StoreResult<StoreStanding> {
        let is_own = |name: &DescriptionName| {
            let is_long_past =
                name.owner == ownership.owner() && name.count + REMEMBERED_MARKS as u64 <= ownership.count;
            ownership.cluster_id == cluster_id && (ownership.marks.contains(&name.mark) || is_long_past)
        };
        let mut standing = StoreStanding { exclusive: ownership.owners.clone(), ..StoreStanding::default() };
        for name in names.iter().rev() {
            if is_own(name) {
                standing.own.push(*name);
                continue;
            }
            let theirs = match self.owners_of.entry(name.owner) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(family.read_description(*name).await?.owners),
            };
            standing.exclusive.retain(|owner| !theirs.contains(owner));
            if !standing.sharers.contains(&name.owner) {
                standing.sharers.push(name.owner);
            }
        }
        standing.must_take_new_owner =
            ownership.cluster_id != cluster_id || !standing.exclusive.contains(&ownership.owner());
        Ok(standing)
    }
}

impl StoreOwnership {
    /// The owner id under which the cluster writes.
    pub fn owner(&self) -> Id {
        self.owners.last().copied().unwrap_or_default()
    }

    /// The name of the latest description.
    pub fn description_name(&self) -> DescriptionName {
        DescriptionName {
            owner: self.owner(),
            count: self.count,
            mark: self.marks.last().copied().unwrap_or_default(),
        }
    }

    /// The ownership with the next description, which has `mark`. With `new_owner`, the cluster writes under that.
    pub fn renewed(&self, cluster_id: Id, mark: Id, new_owner: Option<Id>) -> Self {
        let mut next = Self { cluster_id, count: self.count + 1, ..self.clone() };
        if cluster_id != self.cluster_id {
            // Those marks are of the cluster that this one was recovered from, which may still run.
            next.marks.clear();
        }
        next.owners.extend(new_owner);
        next.marks.push(mark);
        next.marks.drain(..next.marks.len().saturating_sub(REMEMBERED_MARKS));
        next
    }
}
