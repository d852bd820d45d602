//! The records of the metadata log.
//!
//! Each is `type i16, version i16`, its fields in Kafka's flexible encoding, and tagged fields. A
//! reader skips tags that it does not know, and refuses a type or version that it does not. So a new type is written only once the
//! cluster is at [its level](Record::level).

use bytes::Bytes;

use super::{Acl, Broker, Credential, Lineage, PartitionState, QuotaEntity, QuotaValues, Resource};
use crate::config::Values;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{UNKNOWN, Wire, message, variants};
use crate::types::{Id, Level, NodeId, ProducerId, Scram, TopicId, TopicName};

const VERSION: i16 = 1;

message! {
    /// Records that apply together.
    #[derive(PartialEq, Eq)]
    pub struct Change {
        /// The index of the image that they were decided on. On any other image they have no effect.
        pub base: u64,
        pub records: Bytes,
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    Cluster {
        id: Id,
        name: String,
    },
    Feature {
        name: String,
        level: i16,
    },
    Broker(NodeId, Broker),
    RemoveBroker(NodeId),
    Topic {
        name: TopicName,
        id: TopicId,
    },
    /// Adds the topic's next partition, or replaces the state of one.
    Partition {
        topic_id: TopicId,
        index: i32,
        state: PartitionState,
    },
    /// In a snapshot, it only remembers that the topic is gone.
    RemoveTopic(TopicId),
    /// Replaces all of a resource's settings.
    Config(Resource, Values),
    /// Every id below `next` has been handed to a broker.
    ProducerIds {
        next: ProducerId,
    },
    /// Whether the ACL exists from now on.
    Acl(Acl, bool),
    /// Sets or deletes a user's credential.
    Credential(String, Scram, Option<Credential>),
    /// Replaces all of an entity's quotas.
    Quotas(QuotaEntity, QuotaValues),
    /// Replaces what is known of a node's data directory.
    Lineage(NodeId, Lineage),
    /// Forgets this many of the oldest topic removals, on which every broker has acted.
    ForgetRemovals(u64),
}

impl Record {
    /// The lowest level at which every node can read this record.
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

fn begin<'w, 'a>(writer: &'w mut Writer<'a>, kind: i16) -> &'w mut Writer<'a> {
    writer.i16(kind).i16(VERSION)
}
