//! The records of the metadata log, and their encoding. They correspond to Kafka's metadata records, but the
//! format is ottla's own.
//!
//! Each record is `type i16, version i16`, its fields in Kafka's flexible encoding, and tagged fields. A
//! reader skips tags that it does not know, but refuses an unknown type or version. So the controller writes
//! a new type only once the cluster is at [the level that the type requires](MetadataRecord::required_level).

use bytes::Bytes;

use super::{Acl, Broker, Credential, Lineage, PartitionState, QuotaEntity, QuotaValues, Resource};
use crate::config::Values;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{UNKNOWN, Wire, message, variants};
use crate::types::{Id, Level, NodeId, ProducerId, Scram, TopicId, TopicName};

const VERSION: i16 = 1;

message! {
    /// The records of one decision of the controller. They are one entry of the metadata log, so they apply
    /// together or not at all.
    #[derive(PartialEq, Eq)]
    pub struct Change {
        /// The index of the image on which the records were decided. On any other image the batch has no
        /// effect, so a controller that lost and regained the leadership cannot commit a stale decision.
        pub base: u64,
        /// An encoded list of [`MetadataRecord`]s.
        pub records: Bytes,
    }
}

/// One change to the metadata. A record carries the whole new value, where Kafka has `PartitionChangeRecord`
/// and `BrokerRegistrationChangeRecord` for the differences.
#[derive(Debug, Clone, PartialEq)]
pub enum Record {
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
    Broker(NodeId, Broker),
    RemoveBroker(NodeId),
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
    Config(Resource, Values),
    /// Every producer id below `next` has been allocated, and is never allocated again.
    ProducerIds {
        next: ProducerId,
    },
    /// Creates the ACL if the flag is true, and deletes it otherwise.
    Acl(Acl, bool),
    /// Sets a user's credential for one mechanism, or deletes it with `None`.
    Credential(String, Scram, Option<Credential>),
    /// Replaces all of an entity's quotas.
    Quotas(QuotaEntity, QuotaValues),
    /// Replaces the recorded history of a node's data directory.
    Lineage(NodeId, Lineage),
    /// Forgets this many of the oldest deleted topics. Every broker has already removed their logs.
    ForgetRemovals(u64),
}

impl Record {
    /// The lowest cluster level at which every node can read this record.
    pub fn level(&self) -> Level {
        match self {
            Self::Lineage(..) | Self::ForgetRemovals(_) => Level::STAMPS,
            _ => Level::FIRST,
        }
    }
}

variants!(Resource { 0 => Topic(name), 1 => Broker(id), 2 => AllBrokers, 3 => Group(id) });

impl Wire for Record {
    fn put(&self, writer: &mut Writer<'_>) {
        match self {
            Self::Cluster { id, name } => name.put(begin(writer, 0).id(*id)),
            Self::Feature { name, level } => _ = begin(writer, 1).str(name).i16(*level),
            Self::Broker(id, broker) => broker.put(begin(writer, 2).i32(id.0)),
            Self::Topic { name, id } => id.put(begin(writer, 3).str(name)),
            Self::Partition { topic_id, index, state } => {
                state.put(begin(writer, 4).id(*topic_id).i32(*index))
            }
            Self::RemoveTopic(id) => id.put(begin(writer, 5)),
            Self::Config(resource, values) => {
                resource.put(begin(writer, 6));
                values.put(writer);
            }
            Self::ProducerIds { next } => next.put(begin(writer, 7)),
            Self::RemoveBroker(id) => id.put(begin(writer, 8)),
            Self::Acl(acl, exists) => {
                acl.put(begin(writer, 9));
                exists.put(writer);
            }
            Self::Credential(user, scram, credential) => {
                scram.put(begin(writer, 10).str(user));
                credential.put(writer);
            }
            Self::Quotas(entity, values) => {
                entity.put(begin(writer, 11));
                values.put(writer);
            }
            Self::Lineage(node, lineage) => lineage.put(begin(writer, 12).i32(node.0)),
            Self::ForgetRemovals(count) => count.put(begin(writer, 13)),
        }
        writer.tags(&[]);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (kind, VERSION) = (reader.i16()?, reader.i16()?) else { return Err(UNKNOWN) };
        let record = match kind {
            0 => Self::Cluster { id: reader.id()?, name: reader.string()? },
            1 => Self::Feature { name: reader.string()?, level: reader.i16()? },
            2 => Self::Broker(Wire::get(reader)?, Wire::get(reader)?),
            3 => Self::Topic { name: Wire::get(reader)?, id: reader.id()? },
            4 => Self::Partition { topic_id: reader.id()?, index: reader.i32()?, state: Wire::get(reader)? },
            5 => Self::RemoveTopic(reader.id()?),
            6 => Self::Config(Wire::get(reader)?, Wire::get(reader)?),
            7 => Self::ProducerIds { next: Wire::get(reader)? },
            8 => Self::RemoveBroker(Wire::get(reader)?),
            9 => Self::Acl(Wire::get(reader)?, Wire::get(reader)?),
            10 => Self::Credential(reader.string()?, Wire::get(reader)?, Wire::get(reader)?),
            11 => Self::Quotas(Wire::get(reader)?, Wire::get(reader)?),
            12 => Self::Lineage(Wire::get(reader)?, Wire::get(reader)?),
            13 => Self::ForgetRemovals(reader.u64()?),
            _ => return Err(UNKNOWN),
        };
        reader.skip_tags().map(|()| record)
    }
}

/// Writes the type and the version with which every record begins.
fn begin<'w, 'a>(writer: &'w mut Writer<'a>, kind: i16) -> &'w mut Writer<'a> {
    writer.i16(kind).i16(VERSION)
}
