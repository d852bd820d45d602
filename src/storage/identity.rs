//! The files that say which node and cluster a data directory belongs to. Each is replaced atomically and
//! durably.
//!
//! `meta.properties` holds the node id, the directory id and, once the node has joined a cluster, the cluster
//! id.
//!
//! `ottla-clean-stop` is the clean shutdown marker. It holds a version, a checksum and a broker epoch as an
//! i64, and says that the broker with that epoch synced every log before it stopped.
//!
//! `ottla-stamp` holds a version, a checksum and a [`DirectoryStamp`], by which the cluster tells this directory from
//! an older copy of it. It exists from cluster level 2 on, in a cluster of more than one node.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::DataDirError;
use super::data_dir::VERSION_FILE;
use crate::config::parse_properties;
use crate::platform::{Disk, DiskResult, IdGenerator};
use crate::protocol::{Wire, wire};
use crate::types::{ClusterLevel, DirectoryStamp, Id, NodeId};

pub(super) const FILE: &str = "meta.properties";
const CLEAN_SHUTDOWN_FILE: &str = "ottla-clean-stop";
const CLEAN_SHUTDOWN_VERSION: i16 = 1;
const STAMP_FILE: &str = "ottla-stamp";
const STAMP_VERSION: i16 = 1;

/// The ids of this node, its data directory, its process and its cluster.
#[derive(Debug)]
pub struct NodeIdentity {
    pub node: NodeId,
    /// The directory id, which tells this node from an earlier one with the same node id and another disk.
    pub directory_id: Id,
    /// For an imported node, an id that stands for the Kafka metadata that it was imported with.
    pub import_id: Option<Id>,
    /// The incarnation id, which tells this process from every other that runs, or has run, on this directory
    /// or on a copy of it.
    pub incarnation_id: Id,
    cluster: OnceLock<Id>,
    /// What `ottla.version` holds. Like `stamp`, it changes only after its file has.
    format: Mutex<ClusterLevel>,
    stamp: Mutex<DirectoryStamp>,
    /// Held while `meta.properties`, the format version or the stamp is replaced.
    writing: Mutex<()>,
    disk: Arc<dyn Disk>,
    root: PathBuf,
}

impl NodeIdentity {
    /// Reads the identity of the data directory `root`, or returns `None` if the directory is new. Fails if
    /// the directory belongs to another node than `node`.
    pub fn read(disk: &Arc<dyn Disk>, root: &Path, node: NodeId) -> Result<Option<Self>, DataDirError> {
        Self::read_as(disk, root, Some(node))
    }

    /// Like [`Self::read`], for whichever node the directory belongs to.
    pub fn read_any(disk: &Arc<dyn Disk>, root: &Path) -> Result<Option<Self>, DataDirError> {
        Self::read_as(disk, root, None)
    }

    fn read_as(
        disk: &Arc<dyn Disk>,
        root: &Path,
        expected: Option<NodeId>,
    ) -> Result<Option<Self>, DataDirError> {
        let Some(bytes) = disk.read(&root.join(FILE))? else { return Ok(None) };
        let properties = parse_properties(&bytes).unwrap_or_default();
        let get = |key: &str| {
            properties.iter().find(|property| property.key == key).map(|property| &*property.value)
        };
        let found = get("node.id").and_then(|id| id.parse().ok()).map(NodeId);
        match (found, get("directory.id").and_then(Id::parse), get("cluster.id").map(Id::parse)) {
            (Some(found), ..) if expected.is_some_and(|node| node != found) => {
                Err(DataDirError::OtherNode { path: root.to_owned(), found })
            }
            (Some(node), Some(directory_id), cluster @ (None | Some(Some(_)))) => {
                let cluster = cluster.flatten().map(OnceLock::from).unwrap_or_default();
                Ok(Some(Self {
                    directory_id,
                    import_id: get("import.id").and_then(Id::parse),
                    format: read_format(&**disk, root)?.into(),
                    stamp: read_stamp(&**disk, root)?.into(),
                    cluster,
                    ..Self::new(disk, root, node)
                }))
            }
            _ => Err(DataDirError::Unreadable(root.join(FILE))),
        }
    }

    /// Gives a new data directory a random directory id, and writes `meta.properties`.
    pub fn create(
        disk: &Arc<dyn Disk>,
        root: &Path,
        node: NodeId,
        import_id: Option<Id>,
    ) -> DiskResult<Self> {
        let identity = Self { import_id, ..Self::new(disk, root, node) };
        identity.write(identity.directory_id, None).map(|()| identity)
    }

    fn new(disk: &Arc<dyn Disk>, root: &Path, node: NodeId) -> Self {
        let mut ids = IdGenerator::from_os();
        Self {
            node,
            directory_id: ids.next_id(),
            import_id: None,
            incarnation_id: ids.next_id(),
            cluster: OnceLock::new(),
            format: Mutex::default(),
            stamp: Mutex::default(),
            writing: Mutex::default(),
            disk: disk.clone(),
            root: root.to_owned(),
        }
    }

    pub fn cluster(&self) -> Option<Id> {
        self.cluster.get().copied()
    }

    /// Durably records `cluster` as the cluster id, unless the node already has one. Returns the node's
    /// cluster id.
    pub fn join_cluster(&self, cluster: Id) -> DiskResult<Id> {
        let _writing = self.writing.lock();
        if self.cluster().is_none() {
            self.write(self.directory_id, Some(cluster))?;
        }
        Ok(*self.cluster.get_or_init(|| cluster))
    }

    /// Writes a new directory id, so that from the next start on the cluster treats this directory as a blank
    /// disk.
    pub fn replace_directory_id(&self) -> DiskResult<()> {
        let _writing = self.writing.lock();
        self.write(IdGenerator::from_os().next_id(), self.cluster())
    }

    /// Writes another cluster id, which holds from the next start on.
    pub fn replace_cluster(&self, cluster: Id) -> DiskResult<()> {
        let _writing = self.writing.lock();
        self.write(self.directory_id, Some(cluster))
    }

    /// The directory's format version: the highest cluster level that this node has seen.
    pub fn format(&self) -> ClusterLevel {
        *self.format.lock()
    }

    /// Durably raises the format version to `level`, so that earlier releases refuse the directory. Call this
    /// before writing anything that needs that level.
    pub fn raise_format(&self, level: ClusterLevel) -> DiskResult<()> {
        let _writing = self.writing.lock();
        if level > self.format() {
            self.disk.replace(&self.root.join(VERSION_FILE), format!("{level}\n").as_bytes())?;
            *self.format.lock() = level;
            if self.last_clean_shutdown()?.is_some() {
                tracing::info!(
                    "the cluster is now at level {level}, and earlier releases can no longer run on this \
                     directory"
                );
            }
        }
        Ok(())
    }

    pub fn stamp(&self) -> DirectoryStamp {
        *self.stamp.lock()
    }

    /// Durably replaces the stamp with the next one. The metadata log must have recorded the current stamp
    /// first.
    pub fn advance_stamp(&self) -> DiskResult<()> {
        let _writing = self.writing.lock();
        let next = self.stamp().next(self.incarnation_id);
        self.disk.replace(
            &self.root.join(STAMP_FILE),
            &wire::add_checksum_header(STAMP_VERSION, &next.to_wire()),
        )?;
        *self.stamp.lock() = next;
        Ok(())
    }

    fn write(&self, directory: Id, cluster: Option<Id>) -> DiskResult<()> {
        let cluster_line = cluster.map(|cluster| format!("cluster.id={cluster}\n")).unwrap_or_default();
        let origin_line = self.import_id.map(|origin| format!("import.id={origin}\n")).unwrap_or_default();
        let text = format!(
            "version=1\n{cluster_line}node.id={}\ndirectory.id={}\n{origin_line}",
            self.node, directory
        );
        self.disk.replace(&self.root.join(FILE), text.as_bytes())
    }

    /// The last broker epoch that ended in a clean shutdown. The file need not be removed at startup, because
    /// no broker epoch is given out twice.
    pub fn last_clean_shutdown(&self) -> DiskResult<Option<i64>> {
        read_clean_shutdown_marker(&*self.disk, &self.root)
    }

    /// Durably removes the clean shutdown marker, so that the next start counts as one after a crash.
    ///
    /// An imported node keeps the marker until it has joined a cluster, because the controller recognises the
    /// node by it. Until then its replicas are only in the last known ELR anyway.
    pub fn remove_clean_shutdown_marker(disk: &dyn Disk, root: &Path) -> DiskResult<()> {
        let properties =
            parse_properties(&disk.read(&root.join(FILE))?.unwrap_or_default()).unwrap_or_default();
        if !properties.is_empty() && !properties.iter().any(|property| property.key == "cluster.id") {
            return Ok(());
        }
        disk.remove(&root.join(CLEAN_SHUTDOWN_FILE)).and_then(|()| disk.sync_dir(root))
    }

    /// Durably writes the clean shutdown marker. Every log must have been synced.
    pub fn write_clean_shutdown_marker(&self, broker_epoch: i64) -> DiskResult<()> {
        write_clean_shutdown_marker(&*self.disk, &self.root, broker_epoch)
    }
}

pub(super) fn read_clean_shutdown_marker(disk: &dyn Disk, root: &Path) -> DiskResult<Option<i64>> {
    let bytes = disk.read(&root.join(CLEAN_SHUTDOWN_FILE))?.unwrap_or_default();
    let Ok((CLEAN_SHUTDOWN_VERSION, mut body)) = wire::read_checksum_header(&bytes) else { return Ok(None) };
    Ok(body.i64().ok())
}

/// As [`NodeIdentity::write_clean_shutdown_marker`], for any of a node's directories.
pub fn write_clean_shutdown_marker(disk: &dyn Disk, root: &Path, broker_epoch: i64) -> DiskResult<()> {
    let sealed = wire::add_checksum_header(CLEAN_SHUTDOWN_VERSION, &broker_epoch.to_be_bytes());
    disk.replace(&root.join(CLEAN_SHUTDOWN_FILE), &sealed)
}

/// Reads the format version, which [`DataDir`](super::DataDir) has already validated. A simulated disk starts
/// without the file, and counts as the first level.
fn read_format(disk: &dyn Disk, root: &Path) -> DiskResult<ClusterLevel> {
    let bytes = disk.read(&root.join(VERSION_FILE))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).trim().parse().map_or(ClusterLevel::FIRST, ClusterLevel))
}

/// A damaged stamp counts as no stamp. The cluster then treats the directory as an old copy, and replicates
/// its data again.
fn read_stamp(disk: &dyn Disk, root: &Path) -> DiskResult<DirectoryStamp> {
    let bytes = disk.read(&root.join(STAMP_FILE))?.unwrap_or_default();
    let Ok((STAMP_VERSION, body)) = wire::read_checksum_header(&bytes) else {
        return Ok(DirectoryStamp::default());
    };
    Ok(DirectoryStamp::from_wire(body.rest()).unwrap_or_default())
}
