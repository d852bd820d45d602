//! Remembers each replica's directory, and chooses one for a new replica.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{LogDir, LogDirs};
use crate::config::ConfigLayers;
use crate::storage::DirList;
use crate::types::{ClusterLevel, TopicPartition};

/// The most replicas that do not exist yet for which a directory is remembered.
const MAX_WANTED: usize = 100_000;

/// Directories are named by their positions in [`LogDirs::all`]. With a single one, nothing is listed here.
#[derive(Debug, Default)]
pub(super) struct Placements {
    pub list: Option<DirList>,
    pub at: BTreeMap<TopicPartition, usize>,
    /// The replicas that the start should have found, and has not.
    pub missing: BTreeSet<TopicPartition>,
    /// Where AlterReplicaLogDirs has asked for a replica before it existed.
    wanted: BTreeMap<TopicPartition, usize>,
}

impl Placements {
    pub fn new(list: Option<DirList>) -> Self {
        Self { list, ..Self::default() }
    }
}

impl LogDirs {
    /// Whether the replica is missing, and if so, whether its directory has been given up.
    pub(in crate::replication) fn is_missing_and_lost(&self, name: &TopicPartition) -> Option<bool> {
        self.placements.lock().missing.contains(name).then(|| self.all.iter().all(|dir| !dir.is_absent()))
    }

    /// The directory of a replica that has been found or placed.
    pub(in crate::replication) fn dir_of(&self, name: &TopicPartition) -> &Arc<LogDir> {
        &self.all[self.placements.lock().at.get(name).copied().unwrap_or(0)]
    }

    pub(super) fn position_of(&self, dir: &LogDir) -> usize {
        self.all
            .iter()
            .position(|it| std::ptr::eq(&**it, dir))
            .expect("it is one of this broker's directories")
    }

    pub(super) fn note_moved(&self, name: &TopicPartition, dir: &LogDir) {
        self.placements.lock().at.entry(name.clone()).and_modify(|at| *at = self.position_of(dir));
    }

    /// Forgets a replica that has been deleted, or that was lost and is to begin again.
    pub(in crate::replication) fn forget(&self, name: &TopicPartition) {
        let mut placements = self.placements.lock();
        placements.at.remove(name);
        placements.missing.remove(name);
    }

    /// Remembers `dir` for a replica that this broker may be about to get.
    pub fn want(&self, name: TopicPartition, dir: &LogDir) {
        let wanted = &mut self.placements.lock().wanted;
        if self.all.len() > 1 && (wanted.len() < MAX_WANTED || wanted.contains_key(&name)) {
            wanted.insert(name, self.position_of(dir));
        }
    }

    /// Gives each of `names` that has no directory the one with the most free space for each of its replicas, so that
    /// equal disks take turns. Blocks on the disks.
    pub(in crate::replication) fn place(
        &self,
        names: &[TopicPartition],
        level: ClusterLevel,
        layers: ConfigLayers<'_>,
    ) {
        if self.all.len() == 1 || names.is_empty() {
            return;
        }
        // A better directory has a greater rank. The first release would not find a replica outside the node's own.
        let rank = |position: usize, dir: &LogDir| {
            let listed = dir.listed_as.as_ref().map(|(_, listed)| listed);
            let is_allowed = if level < ClusterLevel::LOG_DIRS { position == 0 } else { listed.is_some() };
            (
                dir.is_online(),
                is_allowed,
                listed.is_some_and(|it| !layers.is_cordoned(it)),
                !dir.gate.is_full(),
            )
        };
        let mut ranks: Vec<_> =
            self.all.iter().enumerate().map(|(position, dir)| rank(position, dir)).collect();
        let free: Vec<_> =
            self.all.iter().map(|dir| dir.total_and_usable_bytes().map_or(u64::MAX, |it| it.1)).collect();
        let mut counts = vec![0; self.all.len()];
        self.placements.lock().at.values().for_each(|position| counts[*position] += 1);
        for name in names.iter().filter(|name| !self.placements.lock().at.contains_key(name)) {
            let wanted = self.placements.lock().wanted.remove(name);
            let position = loop {
                let key = |at: &usize| (ranks[*at], Some(*at) == wanted, free[*at] / (counts[*at] + 1));
                let best = (0..self.all.len()).rev().max_by_key(key).expect("a node has a directory");
                let dir = &self.all[best];
                // If no directory works, opening the log reports that.
                if !ranks[best].0 {
                    break 0;
                } else if dir.store.disk.create_dir(&dir.path.join(name.to_string())).is_ok() {
                    break best;
                }
                ranks[best].0 = false;
                dir.suspect();
            };
            counts[position] += 1;
            self.placements.lock().at.insert(name.clone(), position);
        }
    }

    /// Records that no replica is lost any more, once that is so. Blocks on the disk.
    pub(in crate::replication) fn note_if_none_is_lost(&self) {
        let placements = self.placements.lock();
        let list =
            placements.list.as_ref().filter(|list| list.has_lost_replicas && placements.missing.is_empty());
        let Some(mut list) = list.cloned() else { return };
        drop(placements);
        list.has_lost_replicas = false;
        // After a failure, the next change of the metadata tries again.
        if list.write(&*self.all[0].store.disk, &self.all[0].path).is_ok() {
            self.placements.lock().list = Some(list);
        }
    }
}
