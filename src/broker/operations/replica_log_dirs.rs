//! Describing this broker's log directories, and moving replicas between them (KIP-113).

use std::path::PathBuf;
use std::sync::Arc;

use super::partition_audit::PartitionChanges;
use super::topic_ref::PartitionRef;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{ALTER_REPLICA_LOG_DIRS, DESCRIBE_LOG_DIR};
use crate::broker::server::BrokerServer;
use crate::platform::blocking;
use crate::protocol::ErrorCode;
use crate::replication::{LogDir, Partition, PartitionView, log_error_code};
use crate::types::{ClusterLevel, TopicName, TopicPartition};

/// The longest `topic-partition` that can be moved. The name of its copy has 40 characters more, and a file's name has at
/// most 255.
const MAX_PARTITION_NAME_LENGTH: usize = 215;

/// One of this broker's log directories.
#[derive(Debug)]
pub struct LogDirDescription {
    pub path: PathBuf,
    /// An offline directory has no replicas and no size.
    pub is_online: bool,
    pub is_cordoned: bool,
    /// In the order of their names.
    pub replicas: Vec<DescribedReplica>,
    /// The size of the file system and the space left on it, in bytes, unless they cannot be read.
    pub total_and_usable_bytes: Option<(u64, u64)>,
}

#[derive(Debug)]
pub struct DescribedReplica {
    pub name: TopicPartition,
    /// The size of the segments in this directory.
    pub size_bytes: u64,
    /// For the copy of a replica that is moving here, how many offsets it is behind.
    pub future_lag: Option<i64>,
}

impl RequestContext {
    /// Describes the directories in the order of `log.dirs`, with those of their replicas that `is_wanted` accepts.
    pub async fn describe_log_dirs(
        &self,
        is_wanted: impl Fn(&str, i32) -> bool,
    ) -> Result<Vec<LogDirDescription>, ErrorCode> {
        let (server, [describe]) = self.begin(DESCRIBE_LOG_DIR);
        self.authorize_on_cluster(describe)?;
        let log_dirs = server.replica_manager.log_dirs();
        let view = server.view();
        let futures = log_dirs.future_replicas().into_iter().map(|it| {
            (
                it.dir,
                DescribedReplica {
                    name: it.name,
                    size_bytes: it.size_bytes,
                    future_lag: Some(it.offset_lag),
                },
            )
        });
        let current = view.open_partitions().map(|it| {
            (
                it.log_dir().clone(),
                DescribedReplica { name: it.name.clone(), size_bytes: it.size_bytes(), future_lag: None },
            )
        });
        let mut replicas: Vec<_> =
            current.chain(futures).filter(|(_, it)| is_wanted(&it.name.topic, it.name.partition)).collect();
        replicas.sort_by(|(_, one), (_, other)| one.name.cmp(&other.name));
        // A replica whose move has ended meanwhile would show twice in its new directory.
        replicas.dedup_by(|(dir, it), (earlier_dir, earlier)| {
            it.name == earlier.name && Arc::ptr_eq(dir, earlier_dir)
        });
        let mut dirs = log_dirs.all().to_vec();
        dirs.sort_by_key(|dir| dir.listed_as.as_ref().map_or(usize::MAX, |(position, _)| *position));
        let mut described = Vec::new();
        for dir in dirs {
            let is_online = dir.is_online();
            let is_cordoned = is_online && is_cordoned(server, &view, &dir);
            let own = replicas.extract_if(.., |(at, _)| is_online && Arc::ptr_eq(at, &dir));
            let replicas: Vec<_> = own.map(|(_, replica)| replica).collect();
            if dir.listed_as.is_some() || !replicas.is_empty() {
                let path = dir.path.clone();
                let total_and_usable_bytes = blocking(move || dir.total_and_usable_bytes()).await;
                described.push(LogDirDescription {
                    path,
                    is_online,
                    is_cordoned,
                    replicas,
                    total_and_usable_bytes,
                });
            }
        }
        Ok(described)
    }

    /// Begins to move each replica to the directory with the given path, and returns the results in order. Naming the
    /// directory that a replica is in cancels its move.
    pub async fn alter_replica_log_dirs(
        &self,
        requested: &[(PartitionRef<'_>, &str)],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let (server, [alter]) = self.begin(ALTER_REPLICA_LOG_DIRS);
        self.authorize_on_cluster(alter)?;
        let view = server.view();
        let mut changes = PartitionChanges::new("AlterReplicaLogDirs");
        let mut results = Vec::with_capacity(requested.len());
        for (partition, path) in requested {
            results.push(match check_move(server, &view, partition, path) {
                // With one directory there is nothing to move or to cancel.
                Ok(_) if server.replica_manager.log_dirs().all().len() == 1 => Ok(()),
                Ok((replica, target)) => {
                    let manager = server.replica_manager.clone();
                    let begun = blocking(move || manager.move_replica(&replica, &target)).await;
                    let begun = begun.map_err(|error| log_error_code(&error));
                    changes.add(
                        partition.topic,
                        format_args!("partition {} to {path}", partition.index),
                        &begun,
                    );
                    begun
                }
                Err(code) => Err(code),
            });
        }
        changes.audit(self);
        Ok(results)
    }
}

fn is_cordoned(server: &BrokerServer, view: &PartitionView, dir: &LogDir) -> bool {
    dir.listed_as
        .as_ref()
        .is_some_and(|(_, listed)| view.image.config_layers(&server.config).is_cordoned(listed))
}

/// Returns the replica and the directory, or else the error that Kafka gives.
fn check_move(
    server: &BrokerServer,
    view: &PartitionView,
    partition: &PartitionRef<'_>,
    path: &str,
) -> Result<(Arc<Partition>, Arc<LogDir>), ErrorCode> {
    if partition.topic.len() + format!("-{}", partition.index).len() > MAX_PARTITION_NAME_LENGTH {
        return Err(ErrorCode::InvalidTopicException);
    }
    let log_dirs = server.replica_manager.log_dirs();
    let target =
        log_dirs.all().iter().find(|dir| dir.is_named(path.as_ref())).ok_or(ErrorCode::LogDirNotFound)?;
    if !target.is_online() {
        return Err(ErrorCode::KafkaStorageError);
    } else if is_cordoned(server, view, target) {
        return Err(ErrorCode::InvalidReplicaAssignment);
    } else if view.image.cluster_level() < ClusterLevel::LOG_DIRS && !Arc::ptr_eq(target, &log_dirs.all()[0])
    {
        // The response has no room for a message.
        if server.meter.may_log("move between log directories") {
            tracing::warn!(
                "{}",
                ClusterLevel::LOG_DIRS.needed_for("Moving a replica to another log directory")
            );
        }
        return Err(ErrorCode::InvalidReplicaAssignment);
    }
    match view.local_partition(partition.topic, partition.index) {
        Ok(replica) if replica.is_online() => Ok((replica.clone(), target.clone())),
        Ok(_) | Err(ErrorCode::KafkaStorageError) => Err(ErrorCode::KafkaStorageError),
        // The tool asks right after it has started a reassignment, so the replica may be about to be created.
        Err(code) => {
            if let Ok(topic) = TopicName::new(partition.topic) {
                log_dirs.want(TopicPartition { topic, partition: partition.index }, target);
            }
            Err(if code == ErrorCode::NotLeaderOrFollower { ErrorCode::ReplicaNotAvailable } else { code })
        }
    }
}
