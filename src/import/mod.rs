//! Copies the log directories of a stopped Kafka node into a new ottla data directory.
//!
//! [`ImportPlan::prepare`] only reads, and reports everything that blocks the import. [`ImportPlan::execute`]
//! then writes. Kafka's files are never changed, and ottla refuses to start on the target until the last step
//! of the import has finished.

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
use self::source::KafkaLogDir;
use crate::config::ConfigInput;
use crate::metadata::BrokerRegistration;
use crate::metadata::MetadataImage;
use crate::platform::{Disk, DiskError, Limit, OsDisk, sys};
use crate::protocol::Wire;
use crate::quorum::ImportSeed;
use crate::storage::{DataDir, DirList, KafkaPartitionDir, LogError, LogStore};
use crate::types::{Id, NodeId};

/// How many partitions are copied at once: enough to keep a disk busy, and to overlap the fsyncs of small
/// partitions.
const THREADS: usize = 4;
/// The disk space allowed for each partition's small files, such as its checkpoints.
const PARTITION_OVERHEAD_BYTES: u64 = 32 << 10;

/// What the planning found that the user must be told.
#[derive(Debug, Default)]
struct ImportFindings {
    /// The problems that prevent the import. Each message gives a cause and a remedy.
    blockers: Vec<String>,
    /// Descriptions of what will not be carried over. These do not prevent the import.
    left_behind: BTreeSet<String>,
}

/// A checked import of one node, for which nothing has been written yet.
#[derive(Debug)]
pub struct ImportPlan {
    pub node: NodeId,
    /// The metadata records that the new cluster starts from.
    pub seed: ImportSeed,
    /// A hash of the imported metadata and its end offset. It must be the same on every node of a cluster.
    pub metadata_hash: Id,
    pub topics: usize,
    pub left_behind: BTreeSet<String>,
    replicas: replicas::ReplicasToImport,
    /// The new node's own directory, and then its further ones.
    targets: Vec<PathBuf>,
    sources: Vec<KafkaLogDir>,
}

fn unreadable(error: DiskError) -> String {
    format!("cannot read {error}; run the import as a user who may")
}

impl ImportPlan {
    /// Reads and checks the node's log directories `from`, which must not be empty. The cluster's metadata
    /// comes from `metadata_from` if given, and otherwise from the node's own metadata log. The error has one
    /// line for each problem that blocks the import.
    ///
    /// With several `targets`, each gets the replicas of the directory at the same position in `from`.
    pub fn prepare(
        from: &[PathBuf],
        metadata_from: Option<&Path>,
        targets: &[PathBuf],
    ) -> Result<Self, String> {
        let dirs: Vec<_> = from.iter().map(|path| KafkaLogDir::open(path)).collect::<Result<_, _>>()?;
        let controller_dir = metadata_from.map(KafkaLogDir::open).transpose()?;
        let own = || dirs.iter().find(|dir| dir.path.join(kraft::METADATA_LOG_DIR).exists());
        let node = dirs[0].node;
        // A broker that has been migrated from ZooKeeper has a metadata log of its own.
        let has_own_log = own().is_some() || controller_dir.as_ref().is_some_and(|dir| dir.node == node);
        if let Some(dir) = dirs.iter().find(|dir| dir.began_with_zookeeper && !has_own_log) {
            return Err(source::uses_zookeeper(&dir.path));
        }
        let metadata_dir = controller_dir.as_ref().or_else(own).unwrap_or(&dirs[0]);
        if let Some(mismatched) =
            dirs.iter().find(|dir| dir.node != node || dir.cluster_name != metadata_dir.cluster_name)
        {
            return Err(format!(
                "{} is from another node or cluster than the rest; check --from and --metadata-from",
                mismatched.path.display()
            ));
        }
        let mut kafka = KafkaCluster::default();
        let mut findings = ImportFindings::default();
        let end = kraft::read(metadata_dir, &mut findings, &mut |value| kafka.replay(value))?;
        if let Some(own) = own().filter(|own| own.path != metadata_dir.path) {
            let mut own_metadata = KafkaCluster::default();
            // Ignore an error in reading the node's own metadata log: damage to that log is one reason to use
            // --metadata-from.
            let own_end =
                kraft::read(own, &mut ImportFindings::default(), &mut |value| own_metadata.replay(value));
            if own_end.is_ok_and(|own_end| own_end > end) && !own_metadata.has_same_content(&kafka) {
                findings.blockers.push(format!(
                    "this node's own metadata is newer than that in {}; {}",
                    metadata_dir.path.display(),
                    replicas::STALE_METADATA_REMEDY
                ));
            }
        }
        let nodes: BTreeSet<_> = kafka.brokers.iter().chain(&kafka.controllers).chain([&node]).collect();
        if nodes.len() > 1 && controller_dir.is_none() {
            findings.blockers.push(format!(
                "the cluster has {} nodes; give each the same --metadata-from, \
                 a controller that was caught up and stopped last",
                nodes.len()
            ));
        }
        let seed = ImportSeed {
            cluster_name: metadata_dir.cluster_name.clone(),
            records: convert::to_metadata_records(&kafka, &mut findings),
        };
        let mut image = MetadataImage::default();
        seed.records
            .iter()
            .try_for_each(|record| image.replay(record.clone()))
            .expect("the records were made in order");
        let config = Arc::new(ConfigInput::default().check().expect("the defaults are valid"));
        let replicas = replicas::find(&dirs, &kafka, &image, &config, &mut findings)?;

        let mut hasher = SipHasher13::new();
        hasher.write(&(end, seed.clone()).to_wire());
        let metadata_hash = Id(uuid::Uuid::from_bytes(hasher.finish128().as_bytes()));
        let ImportFindings { mut blockers, left_behind } = findings;
        let plan = Self {
            node,
            seed,
            metadata_hash,
            topics: image.topics.len(),
            left_behind,
            replicas,
            targets: targets.into(),
            sources: dirs.into_iter().chain(controller_dir).collect(),
        };
        if let Some(source) = plan
            .replicas
            .values()
            .map(|(replica, _)| plan.source_of(replica))
            .find(|it| *it >= targets.len())
            .filter(|_| targets.len() > 1)
        {
            blockers.push(format!(
                "{} has replicas, and no directory in --data-dir at its position; give one for each --from, or one for all",
                from[source].display()
            ));
        }
        blockers.extend(DataDir::check_apart(targets).err().map(|error| error.to_string()));
        blockers.extend((0..targets.len()).filter_map(|position| plan.check_target(position).err()));
        if blockers.is_empty() { Ok(plan) } else { Err(blockers.join("\n")) }
    }

    pub fn partitions(&self) -> usize {
        self.replicas.len()
    }

    /// Returns the total size of the segments to copy.
    pub fn bytes(&self) -> u64 {
        self.replicas.values().map(|(_, bytes)| bytes).sum()
    }

    /// The position in `from` of the directory that holds `replica`.
    fn source_of(&self, replica: &KafkaPartitionDir) -> usize {
        self.sources.iter().position(|source| replica.path.parent() == Some(&source.path)).unwrap_or(0)
    }

    fn target_of(&self, replica: &KafkaPartitionDir) -> usize {
        if self.targets.len() > 1 { self.source_of(replica) } else { 0 }
    }

    /// Checks that the target at `position` is apart from Kafka's directories, holds no data other than an unfinished
    /// import, and has enough free space.
    fn check_target(&self, position: usize) -> Result<(), String> {
        let target = std::path::absolute(&self.targets[position]).unwrap_or_default();
        let shown = self.targets[position].display();
        let existing = target.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
        let mut missing = target.ancestors().take_while(|path| !path.exists());
        if missing.any(|path| path.ends_with("..")) {
            return Err(format!("{shown} has `..` after a directory that does not exist; write it without"));
        }
        if self.sources.iter().any(|source| {
            existing.starts_with(&source.path) || (target.exists() && source.path.starts_with(&existing))
        }) {
            return Err(format!(
                "{shown} and Kafka's directory lie one inside the other; choose another --data-dir"
            ));
        }
        let freed = DataDir::room_for_import(&target).map_err(|error| error.to_string())?;
        // Allow 1% for the indexes, which take less than that.
        let replicas = self.replicas.values().filter(|(replica, _)| self.target_of(replica) == position);
        let needed: u64 = replicas.map(|(_, bytes)| bytes + bytes / 100 + PARTITION_OVERHEAD_BYTES).sum();
        match sys::disk_space(&existing) {
            Ok((1.., available)) if available + freed < needed => Err(format!(
                "{shown} has {} bytes of free space, and {needed} are needed; free some, \
                 or choose another --data-dir",
                available + freed
            )),
            _ => Ok(()),
        }
    }

    /// Copies the partitions, checks that Kafka has not restarted meanwhile, writes the metadata, and only
    /// then marks the import as finished. `copied_bytes` counts the progress. Returns notes for the user
    /// about individual partitions.
    pub fn execute(&self, copied_bytes: &AtomicU64) -> Result<Vec<String>, String> {
        let dirs = self
            .targets
            .iter()
            .map(|target| DataDir::begin_import(target).map_err(|error| error.to_string()));
        let dirs = dirs.collect::<Result<Vec<_>, _>>()?;
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        let mut queue: Vec<_> = self.replicas.iter().collect();
        queue.sort_by_key(|(_, (_, bytes))| std::cmp::Reverse(*bytes));
        let next = AtomicUsize::new(0);
        let has_failed = AtomicBool::new(false);
        let work = || {
            let store = LogStore::new(disk.clone(), 32, Limit::unlimited());
            let mut notes = Vec::new();
            while let Some((name, (replica, _))) =
                queue.get(next.fetch_add(1, Relaxed)).filter(|_| !has_failed.load(Relaxed))
            {
                let partition_notes = replica
                    .import_into(
                        &store,
                        dirs[self.target_of(replica)].path.join(name.to_string()),
                        copied_bytes,
                    )
                    .inspect_err(|_| has_failed.store(true, Relaxed))?;
                notes.extend(partition_notes.iter().map(|note| format!("{name} {note}")));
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
        self.sources.iter().try_for_each(KafkaLogDir::check_untouched)?;
        let finish = || -> Result<(), Box<dyn std::error::Error>> {
            let (own, further) = dirs.split_first().expect("there is a target");
            let paths =
                further.iter().map(|dir| std::path::absolute(&dir.path)).collect::<Result<Vec<_>, _>>()?;
            DirList::create(&*disk, &own.path, &paths, BrokerRegistration::imported().epoch)?;
            self.seed.install(&disk, &own.path, self.node, self.metadata_hash)?;
            own.finish_import()?;
            Ok(further.iter().try_for_each(DataDir::finish_further_import)?)
        };
        finish().map_err(|error| error.to_string()).map(|()| notes.concat())
    }
}
