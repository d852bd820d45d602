//! The formats that classic consumers embed in their JoinGroup metadata and SyncGroup assignments: Kafka's
//! `ConsumerProtocolSubscription` and `ConsumerProtocolAssignment`.
//!
//! Later versions only add fields at the end, so a version that is newer than ours can still be read.

use bytes::Bytes;

use crate::protocol::wire::{Malformed, Reader, encode};

const LATEST_VERSION: i16 = 3;

/// Partition indexes, grouped by topic name.
pub(super) type PartitionsByTopicName = Vec<(String, Vec<i32>)>;

/// What the coordinator uses of a classic consumer's metadata.
#[derive(Debug, Default)]
pub(super) struct ConsumerProtocolSubscription {
    pub version: i16,
    pub topics: Vec<String>,
    /// The partitions that the consumer owns as it joins (KIP-429).
    pub owned: PartitionsByTopicName,
    pub rack: Option<String>,
}

fn read_partitions_by_name(reader: &mut Reader<'_>) -> Result<PartitionsByTopicName, Malformed> {
    reader.array(|reader| Ok((reader.string()?, reader.array(Reader::i32)?)))
}

/// Reads only the topics of a subscription, because some clients write the later fields wrongly.
pub(super) fn read_topics(bytes: &[u8]) -> Result<Vec<String>, Malformed> {
    let reader = &mut Reader::new(bytes);
    reader.i16().and_then(|_| reader.array(Reader::string))
}

pub(super) fn read_subscription(bytes: &[u8]) -> Result<ConsumerProtocolSubscription, Malformed> {
    let reader = &mut Reader::new(bytes);
    let version = reader.i16()?;
    let topics = reader.array(Reader::string)?;
    let _user_data = reader.nullable_bytes()?;
    let owned = if version >= 1 { read_partitions_by_name(reader)? } else { Vec::new() };
    let rack =
        if version >= 3 { reader.i32().and_then(|_generation| reader.nullable_string())? } else { None };
    Ok(ConsumerProtocolSubscription { version, topics, owned, rack })
}

/// Reads an assignment. Empty bytes assign nothing. It fails if the assignment has user data, which only the
/// client's own assignor understands and a conversion would lose.
pub(super) fn read_assignment(bytes: &[u8]) -> Result<PartitionsByTopicName, Malformed> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let reader = &mut Reader::new(bytes);
    let _version = reader.i16()?;
    let partitions = read_partitions_by_name(reader)?;
    match reader.nullable_bytes()? {
        Some([_, ..]) => Err(Malformed("an assignment carries user data")),
        _ => Ok(partitions),
    }
}

/// Encodes an assignment with no user data, in `version` or in the nearest version that we know.
pub(super) fn write_assignment(version: i16, partitions: &PartitionsByTopicName) -> Bytes {
    Bytes::from(encode(false, |writer| {
        writer.i16(version.clamp(0, LATEST_VERSION));
        writer.array(partitions, |writer, (topic, indexes)| {
            writer.str(topic).array(indexes, |w, index| w.i32(*index))
        });
        writer.length(None);
    }))
}
