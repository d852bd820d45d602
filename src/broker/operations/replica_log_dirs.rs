//! Choosing the log directory of a replica (KIP-113), on a broker that has exactly one.
//!
//! Nothing ever moves. A client can still ask for the directory that a replica is in, as the rollback file of
//! `kafka-reassign-partitions` does, and gets the responses of a Kafka broker with one directory.

use std::sync::Arc;

use super::topic_ref::PartitionRef;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::ALTER_REPLICA_LOG_DIRS;
use crate::protocol::ErrorCode;
use crate::replication::PartitionView;

/// The longest `topic-partition` that Kafka accepts here. It adds 40 characters to name a directory that is
/// being moved, and a file's name has at most 255.
const MAX_PARTITION_NAME_LENGTH: usize = 215;

/// This broker's replicas at one moment, for a principal that may choose their directories.
pub struct ReplicaLogDirs {
    view: Arc<PartitionView>,
    /// The data directory, as DescribeLogDirs names it.
    data_dir: String,
}

impl RequestContext {
    /// Checks that the principal may choose replicas' directories. [`ReplicaLogDirs::place`] then does so.
    pub fn replica_log_dirs(&self) -> Result<ReplicaLogDirs, ErrorCode> {
        let (server, [alter]) = self.begin(ALTER_REPLICA_LOG_DIRS);
        self.authorize_on_cluster(alter)?;
        Ok(ReplicaLogDirs { view: server.view(), data_dir: server.data_dir.to_string_lossy().into_owned() })
    }
}

impl ReplicaLogDirs {
    /// Succeeds if this broker has a replica of the partition, and `path` is its data directory.
    pub fn place(&self, partition: PartitionRef<'_>, path: &str) -> Result<(), ErrorCode> {
        if partition.topic.len() + format!("-{}", partition.index).len() > MAX_PARTITION_NAME_LENGTH {
            return Err(ErrorCode::InvalidTopicException);
        }
        if path != self.data_dir {
            return Err(ErrorCode::LogDirNotFound);
        }
        match self.view.local_partition(partition.topic, partition.index) {
            Ok(replica) if replica.is_online() => Ok(()),
            Ok(_) => Err(ErrorCode::KafkaStorageError),
            // The tool asks right after it has started a reassignment, and repeats the request for as long as
            // it gets this error. The replica may be about to be created.
            Err(ErrorCode::NotLeaderOrFollower) => Err(ErrorCode::ReplicaNotAvailable),
            Err(code) => Err(code),
        }
    }
}
