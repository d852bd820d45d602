//! Reads one of a stopped Kafka node's log directories. Nothing in the directory is ever opened for writing.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::config::parse_properties;
use crate::platform::sys;
use crate::types::{Id, NodeId, Offset, TopicId, TopicPartition};

/// One of Kafka's `log.dirs`, or its `metadata.log.dir`.
#[derive(Debug)]
pub(super) struct KafkaLogDir {
    pub path: PathBuf,
    /// Kafka's `cluster.id`.
    pub cluster_name: String,
    pub node: NodeId,
    pub has_stopped_cleanly: bool,
    /// Whether `meta.properties` has the format of ZooKeeper mode, which it may keep after a migration.
    pub began_with_zookeeper: bool,
    /// The directory's modification time when it was opened. Starting Kafka changes it.
    modified: Option<SystemTime>,
}

pub(super) fn uses_zookeeper(dir: &Path) -> String {
    format!("{} is from a Kafka that uses ZooKeeper; migrate it to KRaft with Kafka 3.9 first", dir.display())
}

impl KafkaLogDir {
    /// Fails unless the directory belongs to a Kafka node that is not running.
    pub fn open(path: &Path) -> Result<Self, String> {
        let shown = path.display();
        let bytes = fs::read(path.join("meta.properties")).map_err(|error| {
            format!("cannot read meta.properties in {shown}: {error}; name one of Kafka's log.dirs")
        })?;
        let properties = parse_properties(&bytes).unwrap_or_default();
        let get = |key: &str| properties.iter().find(|it| it.key == key).map(|it| it.value.clone());
        if path.join("ottla.version").exists() {
            return Err(format!("{shown} is ottla's already; start ottla on it with --data-dir"));
        }
        let node = get("node.id").or(get("broker.id")).and_then(|id| id.parse().ok());
        let version = get("version");
        let (Some(version @ ("0" | "1")), Some(cluster_name), Some(node)) =
            (version.as_deref(), get("cluster.id"), node)
        else {
            return Err(uses_zookeeper(path));
        };
        if sys::is_locked(&path.join(".lock")) {
            return Err(format!("Kafka is still running on {shown}; stop it first"));
        }
        let has_stopped_cleanly = path.join(".kafka_cleanshutdown").exists();
        Ok(Self {
            path: fs::canonicalize(path).unwrap_or(path.into()),
            cluster_name,
            node: NodeId(node),
            has_stopped_cleanly,
            began_with_zookeeper: version == "0",
            modified: fs::metadata(path).and_then(|it| it.modified()).ok(),
        })
    }

    /// Fails if Kafka has been started on the directory since it was opened.
    pub fn check_untouched(&self) -> Result<(), String> {
        if Self::open(&self.path)?.modified == self.modified {
            return Ok(());
        }
        Err(format!(
            "{} changed during the copy; keep Kafka from restarting, and import again",
            self.path.display()
        ))
    }

    /// Reads one of Kafka's offset checkpoint files, into a map by partition directory name. A missing file
    /// gives an empty map.
    pub fn read_offset_checkpoint(&self, file: &str) -> Result<HashMap<String, Offset>, String> {
        let path = self.path.join(file);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(HashMap::new()),
            read => read.ok(),
        };
        let entry = |line: &str| {
            let (partition, offset) = line.rsplit_once(' ')?;
            Some((partition.replace(' ', "-"), Offset(offset.parse().ok()?)))
        };
        let entries = text.and_then(|text| text.lines().skip(2).map(entry).collect());
        entries.ok_or(format!("{} cannot be read; start Kafka once, and stop it cleanly", path.display()))
    }

    /// Returns each partition that has a directory here, with the topic id from its `partition.metadata` if
    /// there is one.
    pub fn partitions(&self) -> Result<Vec<(TopicPartition, Option<TopicId>)>, String> {
        let names =
            crate::platform::Disk::list(&crate::platform::OsDisk, &self.path).map_err(super::unreadable)?;
        let partition_dirs = names
            .iter()
            .filter(|name| *name != super::kraft::METADATA_LOG_DIR && self.path.join(name).is_dir());
        let partitions = partition_dirs.filter_map(|name| {
            let text =
                fs::read_to_string(self.path.join(name).join("partition.metadata")).unwrap_or_default();
            let id = text.lines().find_map(|line| Id::parse(line.strip_prefix("topic_id:")?.trim()));
            Some((TopicPartition::from_dir_name(name)?, id))
        });
        Ok(partitions.collect())
    }
}
