//! The clusters that a store describes, for the commands that work on a store without a running cluster.

use std::sync::Arc;

use super::description::{ClusterDescription, DescriptionName};
use super::layout::Family;
use super::store::{Store, StoreError, StoreResult};
use crate::types::Id;

/// How often a family is listed, if its clusters keep replacing their descriptions before those are read.
const MAX_ATTEMPTS: usize = 5;

/// One cluster in a store.
#[derive(Debug, Clone)]
pub struct StoredCluster {
    pub family: Family,
    /// Its present owner id, by which the commands name it.
    pub id: Id,
    /// The latest description.
    pub description: ClusterDescription,
    names: Vec<DescriptionName>,
}

impl StoredCluster {
    /// Every cluster in `store`.
    pub async fn list(store: Arc<Store>) -> StoreResult<Vec<Self>> {
        let mut clusters = Vec::new();
        for id in store.list(String::new()).await?.dirs.iter().filter_map(|name| Id::parse(name)) {
            let family = Family { store: store.clone(), id };
            let mut listed = Self::list_family(&family).await;
            for _ in 1..MAX_ATTEMPTS {
                if matches!(listed, Err(StoreError::Missing(_) | StoreError::Damaged(..))) {
                    listed = Self::list_family(&family).await;
                }
            }
            clusters.extend(listed?);
        }
        Ok(clusters)
    }

    async fn list_family(family: &Family) -> StoreResult<Vec<Self>> {
        let mut clusters = Vec::new();
        for names in family.list_descriptions().await?.chunk_by(|one, other| one.owner == other.owner) {
            let latest = names[names.len() - 1];
            let description = family.read_description(latest).await?;
            clusters.push(Self {
                family: family.clone(),
                id: latest.owner,
                description,
                names: names.to_vec(),
            });
        }
        Ok(clusters)
    }

    /// Those of `clusters` that are copies of this one, or its original.
    pub fn relatives<'a>(&self, clusters: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        clusters.iter().filter(|other| other.family.id == self.family.id && other.id != self.id)
    }

    /// Removes the cluster's description, after which its relatives delete the shared objects that they do not need.
    /// With `deletes_objects`, it first deletes the objects that none of `clusters` but this one may refer to.
    pub async fn forget(self, clusters: Vec<Self>, deletes_objects: bool) -> StoreResult<()> {
        for owner in self.description.owners.iter().filter(|_| deletes_objects) {
            if !self.relatives(&clusters).any(|other| other.description.owners.contains(owner)) {
                self.family.delete_objects_of(*owner).await?;
            }
        }
        if self.relatives(&clusters).next().is_none() {
            self.family.store.delete_dir(self.family.signs_dir()).await?;
        }
        self.family.delete_descriptions(&self.names).await
    }
}
