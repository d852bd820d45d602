//! Finds the replicas in a broker's several directories at its start, and settles what interrupted moves have left.
//!
//! Nothing records where a replica is but its own directory. So while a directory is absent, every replica that the
//! start has not found may be there. It stays offline, and is never begun again empty somewhere else.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{LogDir, LogDirs};
use crate::config::Config;
use crate::metadata::{ConfigResource, MetadataImage};
use crate::storage::{self, FutureDir, Log, LogResult, move_count};
use crate::types::TopicPartition;

impl LogDirs {
    /// Finds the replicas that `image` gives this node, after each directory has been cleaned up. Returns the moves that
    /// a crash or a shutdown has interrupted, each with its target. It fails only for the node's own directory.
    pub(in crate::replication) fn find_replicas(
        &self,
        image: &MetadataImage,
        config: &Config,
    ) -> LogResult<Vec<(Arc<LogDir>, FutureDir)>> {
        let Some(has_lost_replicas) = self.placements.lock().list.as_ref().map(|list| list.has_lost_replicas)
        else {
            return Ok(Vec::new());
        };
        let is_hosted = |name: &TopicPartition| {
            image
                .partition(&name.topic, name.partition)
                .is_some_and(|it| it.is_hosted_by(config.broker.node_id))
        };
        let is_wanted =
            |it: &FutureDir| is_hosted(&it.name) && image.topics[&it.name.topic].id == it.topic_id;
        // The positions of the directories that have each replica.
        let mut copies = BTreeMap::<_, Vec<usize>>::new();
        let mut futures = Vec::new();
        for (position, dir) in self.all.iter().enumerate().filter(|(_, dir)| !dir.is_absent()) {
            let entries = self.at_start(dir, dir.store.disk.list(&dir.path).map_err(Into::into))?;
            for entry in entries.unwrap_or_default() {
                futures
                    .extend(FutureDir::parse(&dir.store, &dir.path, &entry).map(|future| (position, future)));
                if let Some(name) = TopicPartition::from_dir_name(&entry).filter(is_hosted) {
                    copies.entry(name).or_default().push(position);
                }
            }
        }

        let has_absent = || self.all.iter().any(|dir| dir.is_absent());
        let may_be_the_log =
            |(_, it): &mut (_, FutureDir)| it.is_ready && is_wanted(it) && !copies.contains_key(&it.name);
        let ready: Vec<_> = futures.extract_if(.., may_be_the_log).collect();
        // While a directory is absent, the log may still be there, and have gone on.
        for (position, future) in ready.into_iter().filter(|_| !has_absent()) {
            copies.entry(future.name.clone()).or_default().push(position);
            self.at_start(&self.all[position], future.adopt())?;
        }

        let mut at = BTreeMap::new();
        for (name, positions) in copies {
            let position = self.keep_best_copy(&name, positions, image, config)?;
            at.insert(name, position);
        }
        at.retain(|_, position| !self.all[*position].is_absent());

        let mut resumed = BTreeMap::new();
        for (position, future) in futures {
            let name = future.name.clone();
            if is_wanted(&future)
                && at.get(&name).is_some_and(|at| *at != position)
                && !resumed.contains_key(&name)
            {
                resumed.insert(name, (self.all[position].clone(), future));
            } else if let Err(error) = future.discard() {
                tracing::warn!("cannot remove the unfinished copy of {name}: {error}");
            }
        }

        let mut placements = self.placements.lock();
        if has_absent() || has_lost_replicas {
            let all = image.topics.values().flat_map(|topic| {
                (0..topic.partitions.len() as i32)
                    .map(|partition| TopicPartition { topic: topic.name.clone(), partition })
            });
            placements.missing = all.filter(|name| is_hosted(name) && !at.contains_key(name)).collect();
        }
        placements.at = at;
        Ok(resumed.into_values().collect())
    }

    /// Returns the one of `positions` whose copy of `name` reaches furthest, and sets the other copies aside. A directory
    /// that was offline, or has been put back from a copy, can hold a replica that has since moved or begun again.
    fn keep_best_copy(
        &self,
        name: &TopicPartition,
        mut positions: Vec<usize>,
        image: &MetadataImage,
        config: &Config,
    ) -> LogResult<usize> {
        if let [only] = positions[..] {
            return Ok(only);
        }
        let path = |position: usize| self.all[position].path.join(name.to_string());
        let settings =
            image.config_layers(config).topic(image.config(&ConfigResource::Topic(name.topic.clone())));
        let settings = Arc::new(settings);
        let log_end = |position: &usize| {
            let log = Log::open(
                &self.all[*position].store,
                path(*position),
                image.topics[&name.topic].id,
                settings.clone(),
            )?;
            let end = log.last_epoch_and_end_offset()?;
            log.close().map(|()| (*position, end))
        };
        // If any copy cannot be opened, the rest of the key decides.
        let ends: BTreeMap<_, _> =
            positions.iter().map(log_end).collect::<LogResult<_>>().unwrap_or_default();
        positions.sort_by_cached_key(|position| {
            let dir = &self.all[*position];
            (ends.get(position).copied(), move_count(&*dir.store.disk, &path(*position)), !dir.is_outdated)
        });
        let best = positions.pop().expect("a replica has a copy");
        for older in positions {
            let dir = &self.all[older];
            self.at_start(dir, storage::set_aside_duplicate(&dir.store, path(older), &path(best)))?;
        }
        Ok(best)
    }
}
