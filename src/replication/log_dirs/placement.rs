//! Finds each replica's directory at a start, and chooses one for a new replica.
//!
//! Nothing records where a replica is but its own directory. So while a directory is absent, every replica that the
//! start has not found may be there. It stays offline, and is never begun again empty somewhere else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{LogDir, LogDirs};
use crate::config::ConfigLayers;
use crate::metadata::MetadataImage;
use crate::storage::{self, DirList, FutureDir, LogResult, move_count};
use crate::types::{ClusterLevel, NodeId, TopicPartition};

/// The most replicas that do not exist yet for which a directory is remembered.
const MAX_WANTED: usize = 100_000;

/// Directories are named by their positions in [`LogDirs::all`]. With a single one, nothing is listed here.
#[derive(Debug, Default)]
pub(super) struct Placements {
    list: Option<DirList>,
    at: BTreeMap<TopicPartition, usize>,
    /// The replicas that the start should have found, and has not.
    missing: BTreeSet<TopicPartition>,
    /// Where AlterReplicaLogDirs has asked for a replica before it existed.
    wanted: BTreeMap<TopicPartition, usize>,
}

impl Placements {
    pub fn new(list: Option<DirList>) -> Self {
        Self { list, ..Self::default() }
    }
}

impl LogDirs {
    /// Finds the replicas that `image` gives `node`, after each directory has been cleaned up. Returns the moves that a
    /// crash or a shutdown has interrupted, each with its target.
    pub(in crate::replication) fn find_replicas(
        &self,
        image: &MetadataImage,
        node: NodeId,
    ) -> LogResult<Vec<(Arc<LogDir>, FutureDir)>> {
        let mut placements = self.placements.lock();
        let Some(has_lost_replicas) = placements.list.as_ref().map(|list| list.has_lost_replicas) else {
            return Ok(Vec::new());
        };
        let is_hosted = |name: &TopicPartition| {
            image.partition(&name.topic, name.partition).is_some_and(|it| it.is_hosted_by(node))
        };
        let mut futures = Vec::new();
        for (position, dir) in self.all.iter().enumerate().filter(|(_, dir)| !dir.is_absent) {
            for entry in dir.store.disk.list(&dir.path)? {
                futures
                    .extend(FutureDir::parse(&dir.store, &dir.path, &entry).map(|future| (position, future)));
                if let Some(name) = TopicPartition::from_dir_name(&entry).filter(is_hosted) {
                    let other = placements.at.get(&name).copied();
                    let kept = other
                        .map_or(Ok(position), |other| self.keep_later_copy(&entry, [other, position]))?;
                    placements.at.insert(name, kept);
                }
            }
        }
        let has_absent = self.all.iter().any(|dir| dir.is_absent);
        let mut resumed = BTreeMap::new();
        for (position, future) in futures {
            let name = future.name.clone();
            let is_wanted = is_hosted(&name) && image.topics[&name.topic].id == future.topic_id;
            match placements.at.get(&name) {
                // The log may still be in the absent directory, and have gone on there.
                None if is_wanted && future.is_ready && has_absent => {}
                None if is_wanted && future.is_ready => {
                    future.adopt()?;
                    placements.at.insert(name, position);
                }
                Some(at) if is_wanted && *at != position && !resumed.contains_key(&name) => {
                    resumed.insert(name, (self.all[position].clone(), future));
                }
                _ => future.discard()?,
            }
        }
        if has_absent || has_lost_replicas {
            let all = image.topics.values().flat_map(|topic| {
                (0..topic.partitions.len() as i32)
                    .map(|partition| TopicPartition { topic: topic.name.clone(), partition })
            });
            placements.missing =
                all.filter(|name| is_hosted(name) && !placements.at.contains_key(name)).collect();
        }
        Ok(resumed.into_values().collect())
    }

    /// Sets the older of two copies of the replica `name` aside, and returns the directory of the other. A directory that
    /// was absent, or has been put back from a copy, can hold a replica that has since moved.
    fn keep_later_copy(&self, name: &str, mut positions: [usize; 2]) -> LogResult<usize> {
        positions.sort_by_cached_key(|position| {
            let dir = &self.all[*position];
            (!dir.is_outdated, move_count(&*dir.store.disk, &dir.path.join(name)))
        });
        let [older, later] = positions.map(|position| &self.all[position]);
        storage::set_aside_duplicate(&older.store, older.path.join(name), &later.path.join(name))?;
        Ok(positions[1])
    }

    /// Whether the replica is missing, and if so, whether its directory has been given up.
    pub(in crate::replication) fn is_missing_and_lost(&self, name: &TopicPartition) -> Option<bool> {
        self.placements.lock().missing.contains(name).then(|| self.all.iter().all(|dir| !dir.is_absent))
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
