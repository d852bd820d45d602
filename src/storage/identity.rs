//! `meta.properties`: whose directory this is. It names no cluster until the node has found one.
//!
//! `ottla-clean-stop` is sealed and holds a broker epoch, i64. It says that the broker which had that epoch
//! synced every log before it stopped.
//!
//! `ottla-stamp` is sealed and holds a [`Stamp`]. It exists from level 2 on, in a node that has others.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::DataDirError;
use super::directory::VERSION_FILE;
use crate::config::parse_properties;
use crate::platform::{Disk, DiskResult, Ids};
use crate::protocol::{Wire, wire};
use crate::types::{Id, Level, NodeId, Stamp};

pub(super) const FILE: &str = "meta.properties";
const CLEAN_STOP_FILE: &str = "ottla-clean-stop";
const CLEAN_STOP_VERSION: i16 = 1;
const STAMP_FILE: &str = "ottla-stamp";
const STAMP_VERSION: i16 = 1;

#[derive(Debug)]
pub struct Identity {
    pub node: NodeId,
    /// Tells this node from an earlier one with the same id and another disk.
    pub directory: Id,
    /// Stands for the metadata that it was imported with.
    pub origin: Option<Id>,
    /// Tells this process from every other that runs, or has run, on this directory or on a copy of it.
    pub incarnation: Id,
    cluster: OnceLock<Id>,
    /// What the files hold. Each changes only after its file has.
    format: Mutex<Level>,
    stamp: Mutex<Stamp>,
    writing: Mutex<()>,
    disk: Arc<dyn Disk>,
    root: PathBuf,
}

impl Identity {
    /// `None` if the directory is new.
    pub fn read(disk: &Arc<dyn Disk>, root: &Path, node: NodeId) -> Result<Option<Self>, DataDirError> {
        let Some(bytes) = disk.read(&root.join(FILE))? else { return Ok(None) };
        let properties = parse_properties(&bytes).unwrap_or_default();
        let get = |key: &str| properties.iter().find(|it| it.key == key).map(|it| &*it.value);
        let found = get("node.id").and_then(|id| id.parse().ok()).map(NodeId);
        match (found, get("directory.id").and_then(Id::parse), get("cluster.id").map(Id::parse)) {
            (Some(found), ..) if found != node => {
                Err(DataDirError::OtherNode { path: root.to_owned(), found })
            }
            (Some(_), Some(directory), cluster @ (None | Some(Some(_)))) => {
                let cluster = cluster.flatten().map(OnceLock::from).unwrap_or_default();
                Ok(Some(Self {
                    directory,
                    origin: get("import.id").and_then(Id::parse),
                    format: read_format(&**disk, root)?.into(),
                    stamp: read_stamp(&**disk, root)?.into(),
                    cluster,
                    ..Self::new(disk, root, node)
                }))
            }
            _ => Err(DataDirError::Unreadable(root.join(FILE))),
        }
    }

    pub fn create(disk: &Arc<dyn Disk>, root: &Path, node: NodeId, origin: Option<Id>) -> DiskResult<Self> {
        let identity = Self { origin, ..Self::new(disk, root, node) };
        identity.write(identity.directory, None).map(|()| identity)
    }

    fn new(disk: &Arc<dyn Disk>, root: &Path, node: NodeId) -> Self {
        let mut ids = Ids::from_os();
        Self {
            node,
            directory: ids.draw(),
            origin: None,
            incarnation: ids.draw(),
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

    /// Durably joins a cluster, unless the node has one. Returns the one that it has now.
    pub fn adopt(&self, cluster: Id) -> DiskResult<Id> {
        let _writing = self.writing.lock();
        if self.cluster().is_none() {
            self.write(self.directory, Some(cluster))?;
        }
        Ok(*self.cluster.get_or_init(|| cluster))
    }

    /// Gives the directory a new id, so that the cluster takes it for a blank disk from the next start on.
    pub fn disown(&self) -> DiskResult<()> {
        let _writing = self.writing.lock();
        self.write(Ids::from_os().draw(), self.cluster())
    }

    /// The highest level that this node has seen its cluster at.
    pub fn format(&self) -> Level {
        *self.format.lock()
    }

    /// Keeps earlier releases off the directory. It must come before anything of `level` is written there.
    pub fn raise_format(&self, level: Level) -> DiskResult<()> {
        let _writing = self.writing.lock();
        if level > self.format() {
            self.disk.replace(&self.root.join(VERSION_FILE), format!("{level}\n").as_bytes())?;
            *self.format.lock() = level;
            if self.last_clean_stop()?.is_some() {
                tracing::info!(
                    "the cluster is now at level {level}, and earlier releases can no longer run on this directory"
                );
            }
        }
        Ok(())
    }

    pub fn stamp(&self) -> Stamp {
        *self.stamp.lock()
    }

    /// Durably replaces the stamp. The cluster must have recorded the last one.
    pub fn advance_stamp(&self) -> DiskResult<()> {
        let _writing = self.writing.lock();
        let next = self.stamp().next(self.incarnation);
        self.disk.replace(&self.root.join(STAMP_FILE), &wire::seal(STAMP_VERSION, &next.to_wire()))?;
        *self.stamp.lock() = next;
        Ok(())
    }

    fn write(&self, directory: Id, cluster: Option<Id>) -> DiskResult<()> {
        let cluster_line = cluster.map(|cluster| format!("cluster.id={cluster}\n")).unwrap_or_default();
        let origin_line = self.origin.map(|origin| format!("import.id={origin}\n")).unwrap_or_default();
        let text = format!(
            "version=1\n{cluster_line}node.id={}\ndirectory.id={}\n{origin_line}",
            self.node, directory
        );
        self.disk.replace(&self.root.join(FILE), text.as_bytes())
    }

    /// The last broker epoch that ended in a clean stop. The file can stay, since no epoch is given twice.
    pub fn last_clean_stop(&self) -> DiskResult<Option<i64>> {
        let bytes = self.disk.read(&self.root.join(CLEAN_STOP_FILE))?.unwrap_or_default();
        let Ok((CLEAN_STOP_VERSION, mut body)) = wire::unseal(&bytes) else { return Ok(None) };
        Ok(body.i64().ok())
    }

    /// An imported node keeps it until it has a cluster: that is how it is known, and its replicas are unsure anyway.
    pub fn forget_clean_stop(disk: &dyn Disk, root: &Path) -> DiskResult<()> {
        let properties =
            parse_properties(&disk.read(&root.join(FILE))?.unwrap_or_default()).unwrap_or_default();
        if !properties.iter().any(|it| it.key == "cluster.id") {
            return Ok(());
        }
        disk.remove(&root.join(CLEAN_STOP_FILE)).and_then(|()| disk.sync_dir(root))
    }

    pub fn note_clean_stop(&self, broker_epoch: i64) -> DiskResult<()> {
        let sealed = wire::seal(CLEAN_STOP_VERSION, &broker_epoch.to_be_bytes());
        self.disk.replace(&self.root.join(CLEAN_STOP_FILE), &sealed)
    }
}

/// The directory's lock has checked the file. A simulated disk begins without one.
fn read_format(disk: &dyn Disk, root: &Path) -> DiskResult<Level> {
    let bytes = disk.read(&root.join(VERSION_FILE))?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).trim().parse().map_or(Level::FIRST, Level))
}

/// A damaged stamp counts as none, so the cluster takes the directory for an old copy and fills it again.
fn read_stamp(disk: &dyn Disk, root: &Path) -> DiskResult<Stamp> {
    let bytes = disk.read(&root.join(STAMP_FILE))?.unwrap_or_default();
    let Ok((STAMP_VERSION, body)) = wire::unseal(&bytes) else { return Ok(Stamp::default()) };
    Ok(Stamp::from_wire(body.rest()).unwrap_or_default())
}
