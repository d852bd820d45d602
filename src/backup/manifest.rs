//! The manifest, which says what a backup holds: the cluster's metadata, and how many bytes of which files
//! make up each partition. Bytes and files that it does not name mean nothing.
//!
//! The file is `version i16 = 1, CRC-32C u32`, and then a [`Manifest`] in ottla's own encoding.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::partition_copy::PartitionCopy;
use crate::config::is_internal_topic;
use crate::protocol::wire::{self, Malformed};
use crate::protocol::{FROM_NEWER_RELEASE, Wire, message};
use crate::types::{Id, TopicId, TopicName};

const VERSION: i16 = 1;

message! {
    /// A finished backup, or the progress of a run that has not finished.
    #[derive(Default)]
    pub struct Manifest {
        /// Rises each time that either kind of manifest is saved.
        pub sequence: u64,
        /// The cluster's random id, and not the one that clients are told.
        pub cluster_id: Id,
        pub cluster_name: String,
        /// When the run began. Everything that was acknowledged before then is in the backup.
        pub began_ms: i64,
        /// An encoded list of metadata records, as a broker sent it.
        pub settings: Bytes,
        pub topics: BTreeMap<TopicId, TopicCopy>,
    }

    pub struct TopicCopy {
        pub name: TopicName,
        pub partitions: Vec<PartitionCopy>,
    }
}

/// One partition in a manifest.
#[derive(Debug, Clone, Copy)]
pub struct ListedPartition<'a> {
    pub topic_id: TopicId,
    pub topic: &'a TopicName,
    pub index: i32,
    pub copy: &'a PartitionCopy,
}

impl std::fmt::Display for ListedPartition<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// What the commands say about a backup.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BackupSummary {
    pub cluster_name: String,
    pub began_ms: i64,
    /// The topics and the partitions are counted without the internal ones.
    pub topics: usize,
    pub partitions: usize,
    pub bytes: u64,
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        wire::add_checksum_header(VERSION, &self.to_wire())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (VERSION, body) = wire::read_checksum_header(bytes)? else { return Err(FROM_NEWER_RELEASE) };
        Self::from_wire(body.rest())
    }

    /// The generation for a copy that begins now. No saved manifest names files of that generation.
    pub fn next_generation(&self) -> u64 {
        self.sequence + 1
    }

    pub fn partitions(&self) -> impl Iterator<Item = ListedPartition<'_>> {
        self.topics.iter().flat_map(|(id, topic)| {
            let copies = (0..).zip(&topic.partitions);
            copies.map(move |(index, copy)| ListedPartition {
                topic_id: *id,
                topic: &topic.name,
                index,
                copy,
            })
        })
    }

    pub fn summary(&self) -> BackupSummary {
        BackupSummary {
            cluster_name: self.cluster_name.clone(),
            began_ms: self.began_ms,
            topics: self.topics.values().filter(|topic| !is_internal_topic(&topic.name)).count(),
            partitions: self.partitions().filter(|partition| !is_internal_topic(partition.topic)).count(),
            bytes: self.partitions().map(|partition| partition.copy.bytes()).sum(),
        }
    }
}
