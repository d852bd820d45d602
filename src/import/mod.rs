//! Turns the directories of a stopped Kafka node into an ottla node's.
//!
//! [`Plan::make`] only reads, and finds all that stands in the way. [`Plan::carry_out`] then writes, and the target
//! refuses to start until its very last step.

mod cluster;
mod convert;
mod kraft;
mod replicas;
mod source;

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use siphasher::sip128::{Hasher128, SipHasher13};

use self::cluster::KafkaCluster;
use self::source::LogDir;
use crate::config::Input;
use crate::metadata::Image;
use crate::platform::{Disk, DiskError, Limit, OsDisk, sys};
use crate::protocol::Wire;
use crate::quorum::Seed;
use crate::storage::{DataDir, LogError, Store};
use crate::types::{Id, NodeId};

/// Enough to keep a disk busy, and to share the syncs of small partitions.
const THREADS: usize = 4;
/// What a partition's small files may take.
const PARTITION_BYTES: u64 = 32 << 10;

#[derive(Debug, Default)]
struct Findings {
    /// Each is a cause and a remedy.
    blockers: Vec<String>,
    left_behind: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Plan {
    pub node: NodeId,
    pub seed: Seed,
    /// Stands for the metadata. All of a cluster's nodes must have the same.
    pub snapshot: Id,
    pub topics: usize,
    pub left_behind: BTreeSet<String>,
    replicas: replicas::Replicas,
    target: PathBuf,
    sources: Vec<LogDir>,
}

fn unreadable(error: DiskError) -> String {
    format!("cannot read {error}; run the import as a user who may")
}

impl Plan {
    /// The error has a line for each obstacle.
    pub fn make(from: &[PathBuf], metadata_from: Option<&Path>, target: &Path) -> Result<Self, String> {
        let dirs: Vec<_> = from.iter().map(|path| LogDir::open(path)).collect::<Result<_, _>>()?;
        let other = metadata_from.map(LogDir::open).transpose()?;
        let own = || dirs.iter().find(|dir| dir.path.join(kraft::FOLDER).exists());
        let (node, keeper) = (dirs[0].node, other.as_ref().or_else(own).unwrap_or(&dirs[0]));
        if let Some(odd) = dirs.iter().find(|dir| dir.node != node || dir.cluster_name != keeper.cluster_name)
        {
            return Err(format!(
                "{} is from another node or cluster than the rest; check --from and --metadata-from",
                odd.path.display()
            ));
        }
        let (mut kafka, mut findings) = (KafkaCluster::default(), Findings::default());
        let end = kraft::read(keeper, &mut findings, &mut |value| kafka.take(value))?;
        if let Some(own) = own().filter(|own| own.path != keeper.path) {
            let mut known = KafkaCluster::default();
            // Its own copy may well be damaged, which is one reason to name another.
            let own_end = kraft::read(own, &mut Findings::default(), &mut |value| known.take(value));
            if own_end.is_ok_and(|own_end| own_end > end) && !known.has_the_content_of(&kafka) {
                findings.blockers.push(format!(
                    "this node's own metadata is newer than that in {}; {}",
                    keeper.path.display(),
                    replicas::CATCH_UP
                ));
            }
        }
        let nodes: BTreeSet<_> = kafka.brokers.iter().chain(&kafka.controllers).chain([&node]).collect();
        if nodes.len() > 1 && other.is_none() {
            findings.blockers.push(format!("the cluster has {} nodes; give each the same --metadata-from, a controller that was caught up and stopped last", nodes.len()));
        }
        let seed = Seed {
            cluster_name: keeper.cluster_name.clone(),
            records: convert::records(&kafka, &mut findings),
        };
        let mut image = Image::default();
        seed.records
            .iter()
            .try_for_each(|record| image.replay(record.clone()))
            .expect("the records were made in order");
        let config = Arc::new(Input::default().check().expect("the defaults are valid"));
        let replicas = replicas::find(&dirs, &kafka, &image, &config, &mut findings)?;

        let mut hasher = SipHasher13::new();
        hasher.write(&(end, seed.clone()).to_wire());
        let snapshot = Id(uuid::Uuid::from_bytes(hasher.finish128().as_bytes()));
        let Findings { mut blockers, left_behind } = findings;
        let plan = Self {
            node,
            seed,
            snapshot,
            topics: image.topics.len(),
            left_behind,
            replicas,
            target: target.into(),
            sources: dirs.into_iter().chain(other).collect(),
        };
        blockers.extend(plan.check_target().err());
        if blockers.is_empty() { Ok(plan) } else { Err(blockers.join("\n")) }
    }

    pub fn partitions(&self) -> usize {
        self.replicas.len()
    }

    pub fn bytes(&self) -> u64 {
        self.replicas.values().map(|(_, bytes)| bytes).sum()
    }

    fn check_target(&self) -> Result<(), String> {
        let (target, shown) = (std::path::absolute(&self.target).unwrap_or_default(), self.target.display());
        let existing = target.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
        let mut missing = target.ancestors().take_while(|path| !path.exists());
        if missing.any(|path| path.ends_with("..")) {
            return Err(format!("{shown} has `..` after a folder that does not exist; write it without"));
        }
        if self.sources.iter().any(|source| {
            existing.starts_with(&source.path) || (target.exists() && source.path.starts_with(&existing))
        }) {
            return Err(format!(
                "{shown} and Kafka's directory lie one inside the other; choose another --data-dir"
            ));
        }
        let freed = DataDir::room_for_import(&target).map_err(|error| error.to_string())?;
        // The indexes take less than a hundredth.
        let needed = self.bytes() + self.bytes() / 100 + PARTITION_BYTES * self.partitions() as u64;
        match sys::disk_space(&existing) {
            Ok((1.., available)) if available + freed < needed => Err(format!(
                "{shown} has {} bytes of free space, and {needed} are needed; free some, or choose another --data-dir",
                available + freed
            )),
            _ => Ok(()),
        }
    }

    /// Returns what the user should know of particular partitions.
    pub fn carry_out(&self, copied_bytes: &AtomicU64) -> Result<Vec<String>, String> {
        let dir = DataDir::begin_import(&self.target).map_err(|error| error.to_string())?;
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        let mut queue: Vec<_> = self.replicas.iter().collect();
        queue.sort_by_key(|(_, (_, bytes))| std::cmp::Reverse(*bytes));
        let (next, has_failed) = (AtomicUsize::new(0), AtomicBool::new(false));
        let work = || {
            let (store, mut notes) = (Store::new(disk.clone(), 32, Limit::none()), Vec::new());
            while let Some((name, (replica, _))) =
                queue.get(next.fetch_add(1, Relaxed)).filter(|_| !has_failed.load(Relaxed))
            {
                let told = replica
                    .copy(&store, dir.path.join(name.to_string()), copied_bytes)
                    .inspect_err(|_| has_failed.store(true, Relaxed))?;
                notes.extend(told.iter().map(|note| format!("{name} {note}")));
            }
            Ok(notes)
        };
        let notes: Result<Vec<_>, LogError> =
            crate::platform::in_parallel(&[(); THREADS], |()| work()).into_iter().collect();
        let notes = notes.map_err(|error| match error {
            LogError::Damaged { .. } => {
                format!("{error}; let Kafka recover or re-replicate that partition, and import again")
            }
            _ => format!("cannot copy {error}; mend that, and import again"),
        })?;
        self.sources.iter().try_for_each(LogDir::check_untouched)?;
        let finish = || -> Result<(), Box<dyn std::error::Error>> {
            self.seed.plant(&disk, &dir.path, self.node, self.snapshot)?;
            Ok(dir.finish_import()?)
        };
        finish().map_err(|error| error.to_string()).map(|()| notes.concat())
    }
}
