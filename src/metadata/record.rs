//! The records of the metadata log, and their encoding. They correspond to Kafka's metadata records, but the
//! format is ottla's own.
//!
//! Each record is `type i16, version i16`, its fields in Kafka's flexible encoding, and tagged fields. A
//! reader skips tags that it does not know, but refuses an unknown type or version. So the controller writes
//! a new type only once the cluster is at [the level that the type requires](MetadataRecord::required_level).

use bytes::Bytes;

use super::{
    Acl, BrokerRegistration, ConfigResource, DelegationToken, DirectoryLineage, PartitionState, QuotaEntity,
    QuotaEntityName, QuotaKind, QuotaValues, ScramCredential, StoreOwnership, TieredLog,
};
use crate::config::{ConfigValues, is_tiered};
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{FROM_NEWER_RELEASE, Wire, message, variants};
use crate::types::{ClusterLevel, Id, NodeId, ProducerId, ScramMechanism, TopicId, TopicName};

const VERSION: i16 = 1;

message! {
    /// The records of one decision of the controller. They are one entry of the metadata log, so they apply
    /// together or not at all.
    #[derive(PartialEq, Eq)]
    pub struct MetadataBatch {
        /// The index of the image on which the records were decided. On any other image the batch has no
        /// effect, so a controller that lost and regained the leadership cannot commit a stale decision.
        pub base_index: u64,
        /// An encoded list of [`MetadataRecord`]s.
        pub records: Bytes,
    }
}

/// One change to the metadata. A record carries the whole new value, where Kafka has `PartitionChangeRecord`
/// and `BrokerRegistrationChangeRecord` for the differences.
#[derive(Debug, Clone, PartialEq)]
pub enum MetadataRecord {
    /// Sets the image's `cluster_id` and `cluster_name`. It is a cluster's first record.
    Cluster {
        id: Id,
        name: String,
    },
    /// Sets a finalized feature level. Level 0 removes the feature.
    Feature {
        name: String,
        level: i16,
    },
    /// Registers, fences or unfences a broker, by replacing its registration.
    Broker(NodeId, BrokerRegistration),
    UnregisterBroker(NodeId),
    /// Creates a topic without partitions. Its partition records follow in the same batch.
    Topic {
        name: TopicName,
        id: TopicId,
    },
    /// Adds the topic's next partition, or replaces the state of an existing partition.
    Partition {
        topic_id: TopicId,
        index: i32,
        state: PartitionState,
    },
    /// Deletes a topic with its configs, and remembers its id. In a snapshot the topic is absent already, so
    /// the record only restores that memory.
    RemoveTopic(TopicId),
    /// Replaces all of a resource's dynamic configs.
    Config(ConfigResource, ConfigValues),
    /// Every producer id below `next` has been allocated, and is never allocated again.
    ProducerIds {
        next: ProducerId,
    },
    /// Creates the ACL if the flag is true, and deletes it otherwise.
    Acl(Acl, bool),
    /// Sets a user's credential for one mechanism, or deletes it with `None`.
    Credential(String, ScramMechanism, Option<ScramCredential>),
    /// Replaces all of an entity's quotas.
    Quotas(QuotaEntity, QuotaValues),
    /// Replaces the recorded history of a node's data directory.
    Lineage(NodeId, DirectoryLineage),
    /// Forgets this many of the oldest deleted topics. Every broker has already removed their logs.
    ForgetTopicRemovals(u64),
    /// The node with this data directory has been removed from the cluster, and may never join it again.
    RemovedDirectory(NodeId, Id),
    /// Creates or replaces the delegation token with this id, or deletes it with `None`.
    DelegationToken(String, Option<DelegationToken>),
    /// Replaces the tiered state of the partition with this topic id and index.
    TieredLog((TopicId, i32), Box<TieredLog>),
    StoreOwnership(StoreOwnership),
    /// Stands for a list of other records, whose encoding has `size` bytes and is compressed as one LZ4
    /// block. It occurs only directly in a batch, and never in a snapshot or in another such record.
    Compressed {
        size: u64,
        block: Bytes,
    },
}

impl MetadataRecord {
    /// The lowest cluster level at which every node can read this record.
    pub fn required_level(&self) -> ClusterLevel {
        match self {
            Self::Lineage(..) | Self::ForgetTopicRemovals(_) | Self::RemovedDirectory(..) => {
                ClusterLevel::STAMPS
            }
            Self::Compressed { .. } => ClusterLevel::COMPRESSED_METADATA,
            Self::TieredLog(..) | Self::StoreOwnership(_) => ClusterLevel::TIERED_STORAGE,
            Self::Config(ConfigResource::Topic(_), values) if is_tiered(values) => {
                ClusterLevel::TIERED_STORAGE
            }
            Self::DelegationToken(..) | Self::Config(ConfigResource::ClientMetrics(_), _) => {
                ClusterLevel::CLIENT_METADATA
            }
            Self::Quotas(entity, values)
                if entity.ip != QuotaEntityName::Unspecified || values.contains_key(&QuotaKind::Mutation) =>
            {
                ClusterLevel::CLIENT_METADATA
            }
            Self::Config(ConfigResource::Group(_), values)
                if values.keys().any(|name| !name.starts_with("consumer.")) =>
            {
                ClusterLevel::NEW_GROUP_TYPES
            }
            _ => ClusterLevel::FIRST,
        }
    }
}

variants!(ConfigResource { 0 => Topic(name), 1 => Broker(id), 2 => AllBrokers, 3 => Group(id), 4 => ClientMetrics(name) });

impl Wire for MetadataRecord {
    fn put(&self, writer: &mut Writer<'_>) {
        match self {
            Self::Cluster { id, name } => name.put(begin_record(writer, 0).id(*id)),
            Self::Feature { name, level } => _ = begin_record(writer, 1).str(name).i16(*level),
            Self::Broker(id, broker) => broker.put(begin_record(writer, 2).i32(id.0)),
            Self::Topic { name, id } => id.put(begin_record(writer, 3).str(name)),
            Self::Partition { topic_id, index, state } => {
                state.put(begin_record(writer, 4).id(*topic_id).i32(*index))
            }
            Self::RemoveTopic(id) => id.put(begin_record(writer, 5)),
            Self::Config(resource, values) => {
                resource.put(begin_record(writer, 6));
                values.put(writer);
            }
            Self::ProducerIds { next } => next.put(begin_record(writer, 7)),
            Self::UnregisterBroker(id) => id.put(begin_record(writer, 8)),
            Self::Acl(acl, exists) => {
                acl.put(begin_record(writer, 9));
                exists.put(writer);
            }
            Self::Credential(user, scram, credential) => {
                scram.put(begin_record(writer, 10).str(user));
                credential.put(writer);
            }
            Self::Quotas(entity, values) => {
                entity.put(begin_record(writer, 11));
                values.put(writer);
            }
            Self::Lineage(node, lineage) => lineage.put(begin_record(writer, 12).i32(node.0)),
            Self::ForgetTopicRemovals(count) => count.put(begin_record(writer, 13)),
            Self::RemovedDirectory(node, directory) => directory.put(begin_record(writer, 14).i32(node.0)),
            Self::Compressed { size, block } => block.put(begin_record(writer, 15).u64(*size)),
            Self::DelegationToken(id, token) => token.put(begin_record(writer, 16).str(id)),
            Self::TieredLog((topic_id, index), log) => {
                log.put(begin_record(writer, 17).id(*topic_id).i32(*index))
            }
            Self::StoreOwnership(ownership) => ownership.put(begin_record(writer, 18)),
        }
        writer.tags(&[]);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (kind, VERSION) = (reader.i16()?, reader.i16()?) else { return Err(FROM_NEWER_RELEASE) };
        let record = match kind {
            0 => Self::Cluster { id: reader.id()?, name: reader.string()? },
            1 => Self::Feature { name: reader.string()?, level: reader.i16()? },
            2 => Self::Broker(Wire::get(reader)?, Wire::get(reader)?),
            3 => Self::Topic { name: Wire::get(reader)?, id: reader.id()? },
            4 => Self::Partition { topic_id: reader.id()?, index: reader.i32()?, state: Wire::get(reader)? },
            5 => Self::RemoveTopic(reader.id()?),
            6 => Self::Config(Wire::get(reader)?, Wire::get(reader)?),
            7 => Self::ProducerIds { next: Wire::get(reader)? },
            8 => Self::UnregisterBroker(Wire::get(reader)?),
            9 => Self::Acl(Wire::get(reader)?, Wire::get(reader)?),
            10 => Self::Credential(reader.string()?, Wire::get(reader)?, Wire::get(reader)?),
            11 => Self::Quotas(Wire::get(reader)?, Wire::get(reader)?),
            12 => Self::Lineage(Wire::get(reader)?, Wire::get(reader)?),
            13 => Self::ForgetTopicRemovals(reader.u64()?),
            14 => Self::RemovedDirectory(Wire::get(reader)?, reader.id()?),
            15 => Self::Compressed { size: reader.u64()?, block: Wire::get(reader)? },
            16 => Self::DelegationToken(reader.string()?, Wire::get(reader)?),
            17 => Self::TieredLog(Wire::get(reader)?, Box::new(Wire::get(reader)?)),
            18 => Self::StoreOwnership(Wire::get(reader)?),
            _ => return Err(FROM_NEWER_RELEASE),
        };
        reader.skip_tags().map(|()| record)
    }
}

/// Writes the type and the version with which every record begins.
fn begin_record<'w, 'a>(writer: &'w mut Writer<'a>, kind: i16) -> &'w mut Writer<'a> {
    writer.i16(kind).i16(VERSION)
}
