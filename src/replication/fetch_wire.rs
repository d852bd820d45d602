//! A follower's side of Kafka's Fetch, in v15, the first that carries its broker epoch (KIP-903).

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::network::Sender;
use crate::protocol::wire::{self, Malformed, Reader};
use crate::protocol::{ErrorCode, PURGES_TAG};
use crate::types::{LeaderEpoch, Offset, TopicId};

pub(super) type Key = (TopicId, i32);

const API_KEY: i16 = 1;
const VERSION: i16 = 15;

#[derive(Debug)]
pub(super) struct Request {
    pub sender: Sender,
    pub broker_epoch: i64,
    pub max_wait_ms: i32,
    pub max_bytes: i32,
    pub partitions: Vec<Asked>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Asked {
    pub topic_id: TopicId,
    pub index: i32,
    pub leader_epoch: LeaderEpoch,
    pub start: Offset,
    pub end: Offset,
    pub last_epoch: LeaderEpoch,
    pub max_bytes: i32,
}

#[derive(Debug, Clone)]
pub(super) struct Answer {
    pub error: Option<ErrorCode>,
    pub high_watermark: Offset,
    pub start: Offset,
    /// The leader's last epoch that is not above the follower's, and where it ended.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// If the fetch was from below the leader's last purge: where that ended, and how many there have been.
    pub purges: Option<(Offset, u64)>,
    pub records: Bytes,
}

/// A fetch of nothing, by which a leader learns that a connection is a node's.
pub fn greeting(sender: Sender) -> Bytes {
    Request { sender, broker_epoch: -1, max_wait_ms: 0, max_bytes: 0, partitions: Vec::new() }.encode()
}

impl Request {
    pub fn encode(&self) -> Bytes {
        let replica =
            wire::encode(true, |writer| _ = writer.i32(self.sender.node.0).i64(self.broker_epoch).tags(&[]));
        let topics: Vec<_> = self.partitions.chunk_by(|a, b| a.topic_id == b.topic_id).collect();
        let frame = wire::encode(true, |writer| {
            self.sender.write_client_id(writer.i16(API_KEY).i16(VERSION).i32(0)).tags(&[]);
            // One byte is enough, any isolation will do, and there is no session.
            writer.i32(self.max_wait_ms).i32(1).i32(self.max_bytes).i8(0).i32(0).i32(-1);
            writer.structs(topics, |writer, partitions| {
                writer.id(partitions[0].topic_id).structs(partitions, |writer, it| {
                    writer
                        .i32(it.index)
                        .i32(it.leader_epoch.0)
                        .i64(it.end.0)
                        .i32(it.last_epoch.0)
                        .i64(it.start.0)
                        .i32(it.max_bytes)
                })
            });
            writer.length(Some(0)).str("").tags(&[(1, Some(&replica))]);
        });
        frame.into()
    }
}

/// Each partition's answer. The records stay in `frame`.
pub(super) fn decode(frame: &Bytes) -> Result<BTreeMap<Key, Answer>, Malformed> {
    let (reader, mut answers) = (&mut Reader::new(frame).flexible(true), BTreeMap::new());
    let (_correlation_id, (), _throttle_ms) = (reader.i32()?, reader.skip_tags()?, reader.i32()?);
    let (0, _session_id) = (reader.i16()?, reader.i32()?) else {
        return Err(Malformed("the whole fetch failed"));
    };
    reader.structs::<(), ()>(|reader| {
        let topic_id = reader.id()?;
        reader.array(|reader| {
            answers.insert((topic_id, reader.i32()?), decode_partition(frame, reader)?);
            Ok(())
        })
    })?;
    Ok(answers)
}

fn decode_partition(frame: &Bytes, reader: &mut Reader<'_>) -> Result<Answer, Malformed> {
    let error = ErrorCode::try_from_code(reader.i16()?);
    let (high_watermark, _last_stable, start) = (Offset(reader.i64()?), reader.i64()?, Offset(reader.i64()?));
    reader.structs::<(), ()>(|aborted| aborted.take(16).map(drop))?;
    let _preferred_replica = reader.i32()?;
    let (records, mut diverging) = (frame.slice_ref(reader.nullable_bytes()?.unwrap_or_default()), None);
    let mut purges = None;
    reader.tags(|tag, field| {
        match tag {
            0 => diverging = Some((LeaderEpoch(field.i32()?), Offset(field.i64()?))),
            PURGES_TAG => purges = Some((Offset(field.i64()?), field.u64()?)),
            _ => {}
        }
        Ok(())
    })?;
    Ok(Answer { purges, error, high_watermark, start, diverging, records })
}
