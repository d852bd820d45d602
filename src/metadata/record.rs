//! The records of the metadata log.
//!
//! Each is `type i16, version i16`, its fields in Kafka's flexible encoding, and tagged fields. A
//! reader skips tags that it does not know, and refuses a type or version that it does not.

use super::{Broker, PartitionState, Resource};
use crate::config::Values;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::types::{Id, LeaderEpoch, NodeId, ProducerId, TopicId, TopicName};

const VERSION: i16 = 1;
const UNKNOWN: Malformed = Malformed("a record is from a newer release");

#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    Cluster(Id),
    Feature {
        name: String,
        level: i16,
    },
    Broker(NodeId, Broker),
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
    RemoveTopic(TopicId),
    /// Replaces all of a resource's settings.
    Config(Resource, Values),
    /// Every id below `next` has been handed to a broker.
    ProducerIds {
        next: ProducerId,
    },
}

impl Record {
    pub fn encode_all(records: &[Self], out: &mut Vec<u8>) {
        Writer::new(out, true).structs(records, |writer, record| record.encode(writer));
    }

    pub fn decode_all(bytes: &[u8]) -> Result<Vec<Self>, Malformed> {
        Reader::new(bytes).flexible(true).structs(Self::decode)
    }

    fn encode<'w, 'a>(&self, writer: &'w mut Writer<'a>) -> &'w mut Writer<'a> {
        let begin = |writer: &'w mut Writer<'a>, kind| writer.i16(kind).i16(VERSION);
        match self {
            Self::Cluster(id) => begin(writer, 0).id(*id),
            Self::Feature { name, level } => begin(writer, 1).str(name).i16(*level),
            Self::Broker(id, broker) => {
                begin(writer, 2).i32(id.0).i64(broker.epoch).nullable_str(broker.rack.as_deref())
            }
            Self::Topic { name, id } => begin(writer, 3).str(name).id(*id),
            Self::Partition { topic_id, index, state } => begin(writer, 4)
                .id(*topic_id)
                .i32(*index)
                .array(&state.replicas, |writer, node| writer.i32(node.0))
                .array(&state.in_sync, |writer, node| writer.i32(node.0))
                .i32(state.leader.0)
                .i32(state.leader_epoch.0)
                .i32(state.partition_epoch),
            Self::RemoveTopic(id) => begin(writer, 5).id(*id),
            Self::Config(resource, values) => match resource {
                Resource::Topic(name) => begin(writer, 6).i8(0).str(name),
                Resource::Broker(id) => begin(writer, 6).i8(1).i32(id.0),
                Resource::AllBrokers => begin(writer, 6).i8(2),
                Resource::Group(id) => begin(writer, 6).i8(3).str(id),
            }
            .array(values, |writer, (name, value)| writer.str(name).bytes(value.as_bytes())),
            Self::ProducerIds { next } => begin(writer, 7).i64(next.0),
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let node = |reader: &mut Reader<'_>| reader.i32().map(NodeId);
        let topic = |reader: &mut Reader<'_>| {
            TopicName::new(reader.str()?).map_err(|_| Malformed("a name is illegal"))
        };
        let (kind, VERSION) = (reader.i16()?, reader.i16()?) else { return Err(UNKNOWN) };
        Ok(match kind {
            0 => Self::Cluster(reader.id()?),
            1 => Self::Feature { name: reader.string()?, level: reader.i16()? },
            2 => {
                Self::Broker(node(reader)?, Broker { epoch: reader.i64()?, rack: reader.nullable_string()? })
            }
            3 => Self::Topic { name: topic(reader)?, id: reader.id()? },
            4 => Self::Partition {
                topic_id: reader.id()?,
                index: reader.i32()?,
                state: PartitionState {
                    replicas: reader.array(node)?,
                    in_sync: reader.array(node)?,
                    leader: node(reader)?,
                    leader_epoch: LeaderEpoch(reader.i32()?),
                    partition_epoch: reader.i32()?,
                },
            },
            5 => Self::RemoveTopic(reader.id()?),
            6 => Self::Config(
                match reader.i8()? {
                    0 => Resource::Topic(topic(reader)?),
                    1 => Resource::Broker(node(reader)?),
                    2 => Resource::AllBrokers,
                    3 => Resource::Group(reader.string()?),
                    _ => return Err(UNKNOWN),
                },
                reader.array(|reader| {
                    Ok((reader.string()?, String::from_utf8_lossy(reader.bytes()?).into_owned()))
                })?,
            ),
            7 => Self::ProducerIds { next: ProducerId(reader.i64()?) },
            _ => return Err(UNKNOWN),
        })
    }
}
