//! Encodes a follower's Fetch request, and decodes the leader's response without copying the records.
//!
//! Followers use it only at cluster level 1. It is Fetch v15, the first version that carries the follower's
//! broker epoch (KIP-903). It has no fetch session, so every request names all of its partitions.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::session_wire::{FetchPosition, PollLimits};
use crate::network::SenderIdentity;
use crate::protocol::wire::{self, Malformed, Reader};
use crate::protocol::{ErrorCode, PURGES_TAG};
use crate::types::{LeaderEpoch, Offset, TopicId};

/// A topic id and a partition index.
pub(super) type TopicIdAndIndex = (TopicId, i32);

const API_KEY: i16 = 1;
const VERSION: i16 = 15;
/// The tag of the request's `ReplicaState` field.
const REPLICA_STATE_TAG: u32 = 1;
/// The tag of a partition's `DivergingEpoch` field in the response.
const DIVERGING_EPOCH_TAG: u32 = 0;

/// A follower's Fetch request.
#[derive(Debug)]
pub(super) struct ReplicaFetchRequest {
    pub sender: SenderIdentity,
    /// The follower's own broker epoch.
    pub broker_epoch: i64,
    pub limits: PollLimits,
    pub positions: Vec<FetchPosition>,
}

/// One partition in the leader's response.
#[derive(Debug, Clone)]
pub(super) struct ReplicaPartitionResponse {
    pub error: Option<ErrorCode>,
    pub high_watermark: Offset,
    /// The leader's log start offset.
    pub log_start_offset: Offset,
    /// Set if the logs have diverged: the leader's highest leader epoch that is not above the request's last
    /// fetched epoch, and the offset at which that epoch ends on the leader.
    pub diverging_epoch: Option<(LeaderEpoch, Offset)>,
    /// Set if the fetch offset is below the leader's purge offset: that purge offset, and the leader's count
    /// of purges. This tagged field is not in Kafka. See `storage/purges.rs`.
    pub purges: Option<(Offset, u64)>,
    /// See [`PositionResponse`](super::session_wire::PositionResponse).
    pub restart: Option<Box<(Offset, Bytes)>>,
    pub records: Bytes,
}

/// A Fetch request with no partitions. As the first request on a connection, it shows the other broker that
/// the connection is from a node, which lifts the limit on clients' request size.
pub fn greeting(sender: SenderIdentity) -> Bytes {
    let limits = PollLimits { max_wait_ms: 0, max_bytes: 0, partition_max_bytes: 0 };
    ReplicaFetchRequest { sender, broker_epoch: -1, limits, positions: Vec::new() }.encode()
}

impl ReplicaFetchRequest {
    /// The request's header and body.
    pub fn encode(&self) -> Bytes {
        let replica_state =
            wire::encode(true, |writer| _ = writer.i32(self.sender.node.0).i64(self.broker_epoch).tags(&[]));
        let topics: Vec<_> = self.positions.chunk_by(|a, b| a.topic_id == b.topic_id).collect();
        let frame = wire::encode(true, |writer| {
            self.sender.write_client_id(writer.i16(API_KEY).i16(VERSION).i32(0)).tags(&[]);
            // The fixed values are: min_bytes 1; isolation_level 0, which is ignored for a follower; and
            // session_id 0 with session_epoch -1, which asks for no fetch session.
            writer.i32(self.limits.max_wait_ms).i32(1).i32(self.limits.max_bytes).i8(0).i32(0).i32(-1);
            writer.structs(topics, |writer, partitions| {
                writer.id(partitions[0].topic_id).structs(partitions, |writer, partition| {
                    writer
                        .i32(partition.index)
                        .i32(partition.current_leader_epoch.0)
                        .i64(partition.fetch_offset.0)
                        .i32(partition.last_fetched_epoch.0)
                        .i64(partition.log_start_offset.0)
                        .i32(self.limits.partition_max_bytes)
                })
            });
            // There are no forgotten topics, and no rack id.
            writer.length(Some(0)).str("").tags(&[(REPLICA_STATE_TAG, Some(&replica_state))]);
        });
        frame.into()
    }
}

/// Decodes a Fetch response into the response for each partition. Their records share the memory of `frame`.
/// An error code for the whole fetch is reported as `Malformed`.
pub(super) fn decode_response(
    frame: &Bytes,
) -> Result<BTreeMap<TopicIdAndIndex, ReplicaPartitionResponse>, Malformed> {
    let reader = &mut Reader::new(frame).flexible(true);
    let _correlation_id = reader.i32()?;
    reader.skip_tags()?;
    let _throttle_ms = reader.i32()?;
    let error_code = reader.i16()?;
    let _session_id = reader.i32()?;
    if error_code != 0 {
        return Err(Malformed("the whole fetch failed"));
    }
    let mut responses = BTreeMap::new();
    reader.structs::<(), ()>(|reader| {
        let topic_id = reader.id()?;
        reader.array(|reader| {
            responses.insert((topic_id, reader.i32()?), decode_partition(frame, reader)?);
            Ok(())
        })
    })?;
    Ok(responses)
}

fn decode_partition(frame: &Bytes, reader: &mut Reader<'_>) -> Result<ReplicaPartitionResponse, Malformed> {
    let error = ErrorCode::try_from_code(reader.i16()?);
    let high_watermark = Offset(reader.i64()?);
    let _last_stable_offset = reader.i64()?;
    let log_start_offset = Offset(reader.i64()?);
    // Skip the aborted transactions. Each is a producer id and a first offset, of 8 bytes each.
    reader.structs::<(), ()>(|aborted| aborted.take(16).map(drop))?;
    let _preferred_replica = reader.i32()?;
    let records = frame.slice_ref(reader.nullable_bytes()?.unwrap_or_default());
    let mut diverging_epoch = None;
    let mut purges = None;
    reader.tags(|tag, field| {
        match tag {
            DIVERGING_EPOCH_TAG => diverging_epoch = Some((LeaderEpoch(field.i32()?), Offset(field.i64()?))),
            PURGES_TAG => purges = Some((Offset(field.i64()?), field.u64()?)),
            _ => {}
        }
        Ok(())
    })?;
    Ok(ReplicaPartitionResponse {
        error,
        high_watermark,
        log_start_offset,
        diverging_epoch,
        purges,
        restart: None,
        records,
    })
}
