//! Gives the simulated nodes a second log directory, and moves replicas between the two.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka_protocol::messages::AlterReplicaLogDirsRequest;
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};

use super::cluster::SimCluster;
use super::topics::PartitionId;
use crate::config::Config;
use crate::platform::Disk;
use crate::protocol::text;
use crate::replication::{LogDirSetup, LogDirsSetup};
use crate::storage::DirSurvey;

/// The node's own directory, and the second one. Both are on the node's one simulated disk.
pub const LOG_DIRS: [&str; 2] = ["/", "/second"];

/// Does what a real node does with its directories at its start, apart from locking them.
pub fn open_log_dirs(disk: Arc<dyn Disk>, config: &Config) -> LogDirsSetup {
    let own = Path::new(LOG_DIRS[0]);
    let mut setup = LogDirsSetup::single(disk.clone(), own.into());
    let others = config.other_log_dirs();
    if !others.is_empty() {
        others.iter().for_each(|path| disk.create_dir(path).and_then(|()| disk.sync_dir(own)).unwrap());
        let mut survey = DirSurvey::take(&*disk, own, &others).unwrap();
        setup.list = survey.record(&*disk).unwrap();
        for (path, _, condition) in survey.dirs {
            let listed_as = Some((setup.dirs.len(), PathBuf::from(&path)));
            setup.dirs.push(LogDirSetup { path, listed_as, condition, ..setup.dirs[0].clone() });
        }
    }
    setup
}

impl SimCluster {
    /// Takes effect with each node's next start. The rate is so low that faults often meet a move.
    pub fn add_second_log_dir(&mut self) {
        for node in self.nodes.values_mut() {
            node.settings.insert("log.dirs".into(), LOG_DIRS.join(","));
            node.settings.insert("replica.alter.log.dirs.io.max.bytes.per.second".into(), "20000".into());
        }
    }

    pub fn has_second_log_dir(&self) -> bool {
        self.nodes.values().any(|node| node.settings.contains_key("log.dirs"))
    }

    /// Asks `node` to move its replicas of `partitions` to `dir`. It does not wait for the response.
    pub fn move_replicas(&self, node: i32, partitions: &[PartitionId], dir: &str) {
        tracing::info!("--- move {partitions:?} of {node} to {dir}");
        let topic = |partition: &PartitionId| {
            AlterReplicaLogDirTopic::default()
                .with_name(text(partition.topic))
                .with_partitions(vec![partition.index])
        };
        let target = AlterReplicaLogDir::default()
            .with_path(text(dir))
            .with_topics(partitions.iter().map(topic).collect());
        let request = AlterReplicaLogDirsRequest::default().with_dirs(vec![target]);
        let client = self.client();
        tokio::task::spawn_local(async move { client.call(node, 2, &request).await });
    }
}
