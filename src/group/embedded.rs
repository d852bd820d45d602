//! What classic consumers put inside their metadata and assignments. Later versions only add fields.

use bytes::Bytes;

use crate::protocol::wire::{Malformed, Reader, encode};

const LATEST_VERSION: i16 = 3;

pub(super) type Named = Vec<(String, Vec<i32>)>;

#[derive(Debug, Default)]
pub(super) struct Subscription {
    pub version: i16,
    pub topics: Vec<String>,
    pub owned: Named,
    pub rack: Option<String>,
}

fn read_named(reader: &mut Reader<'_>) -> Result<Named, Malformed> {
    reader.array(|reader| Ok((reader.string()?, reader.array(Reader::i32)?)))
}

/// Only the topics, which is all that some clients write correctly.
pub(super) fn read_topics(bytes: &[u8]) -> Result<Vec<String>, Malformed> {
    let reader = &mut Reader::new(bytes);
    reader.i16().and_then(|_| reader.array(Reader::string))
}

pub(super) fn read_subscription(bytes: &[u8]) -> Result<Subscription, Malformed> {
    let reader = &mut Reader::new(bytes);
    let (version, topics, _user_data) =
        (reader.i16()?, reader.array(Reader::string)?, reader.nullable_bytes()?);
    let owned = if version >= 1 { read_named(reader)? } else { Vec::new() };
    let rack =
        if version >= 3 { reader.i32().and_then(|_generation| reader.nullable_string())? } else { None };
    Ok(Subscription { version, topics, owned, rack })
}

/// Fails if it carries user data, which only the client's own assignor understands.
pub(super) fn read_assignment(bytes: &[u8]) -> Result<Named, Malformed> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let reader = &mut Reader::new(bytes);
    let (_version, partitions) = (reader.i16()?, read_named(reader)?);
    match reader.nullable_bytes()? {
        Some([_, ..]) => Err(Malformed("an assignment carries user data")),
        _ => Ok(partitions),
    }
}

pub(super) fn write_assignment(version: i16, partitions: &Named) -> Bytes {
    Bytes::from(encode(false, |writer| {
        writer.i16(version.clamp(0, LATEST_VERSION));
        writer.array(partitions, |writer, (topic, indexes)| {
            writer.str(topic).array(indexes, |w, index| w.i32(*index))
        });
        writer.length(None);
    }))
}
