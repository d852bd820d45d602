//! Encodes a backup's Fetch request, and decodes the response without copying the records.
//!
//! It is a consumer's fetch under `read_uncommitted`, without a session. Version 15 names topics by id, so a
//! topic that is deleted and created again is never taken for the old one.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::brokers::request_header;
use crate::protocol::DOWNLOADS_TAG;
use crate::protocol::ErrorCode;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::types::{LeaderEpoch, Offset, TopicId};

const API_KEY: i16 = 1;
const VERSION: i16 = 15;
const DIVERGING_EPOCH_TAG: u32 = 0;

/// A topic id and a partition's index.
pub type PartitionKey = (TopicId, i32);

#[derive(Debug, Clone, Copy)]
pub struct FetchPosition {
    pub key: PartitionKey,
    pub current_leader_epoch: LeaderEpoch,
    pub fetch_offset: Offset,
    pub last_fetched_epoch: LeaderEpoch,
}

#[derive(Debug)]
pub struct FetchResponse {
    /// For how long a quota mutes the connection.
    pub throttle_time: Duration,
    pub partitions: BTreeMap<PartitionKey, FetchedPartition>,
}

#[derive(Debug)]
pub struct FetchedPartition {
    pub error: Option<ErrorCode>,
    pub high_watermark: Offset,
    pub has_diverged: bool,
    /// Whether the broker has records, and is still downloading them from tiered storage.
    pub awaits_download: bool,
    pub records: Bytes,
}

/// The partitions share `max_bytes`, and the earlier ones are served first.
pub fn encode_request(positions: &[FetchPosition], max_bytes: i32) -> Vec<u8> {
    let mut frame = request_header(API_KEY, VERSION);
    let mut writer = Writer::new(&mut frame, true);
    writer.tags(&[]);
    // `max_wait_ms` and `min_bytes` are 1, because a fetch that may not wait at all does wait for the syncs
    // that are under way. Then come `isolation_level`, and a session id and epoch that ask for no session.
    writer.i32(1).i32(1).i32(max_bytes).i8(0).i32(0).i32(-1);
    let topics: Vec<_> = positions.chunk_by(|a, b| a.key.0 == b.key.0).collect();
    writer.structs(topics, |writer, partitions| {
        writer.id(partitions[0].key.0).structs(partitions, |writer, partition| {
            writer
                .i32(partition.key.1)
                .i32(partition.current_leader_epoch.0)
                .i64(partition.fetch_offset.0)
                .i32(partition.last_fetched_epoch.0)
                .i64(Offset::NONE.0)
                .i32(max_bytes)
        })
    });
    // There are no forgotten topics, and no rack id.
    writer.length(Some(0)).str("").tags(&[(DOWNLOADS_TAG, Some(&[]))]);
    frame
}

/// The records share the memory of `frame`.
pub fn decode_response(frame: &Bytes) -> Result<FetchResponse, Malformed> {
    let reader = &mut Reader::new(frame).flexible(true);
    let _correlation_id = reader.i32()?;
    reader.skip_tags()?;
    let throttle_time = Duration::from_millis(reader.i32()?.max(0) as u64);
    if reader.i16()? != 0 {
        return Err(Malformed("a fetch without a session has a session's error"));
    }
    let _session_id = reader.i32()?;
    let mut partitions = BTreeMap::new();
    reader.structs::<(), ()>(|reader| {
        let topic_id = reader.id()?;
        reader.array(|reader| {
            partitions.insert((topic_id, reader.i32()?), decode_partition(frame, reader)?);
            Ok(())
        })
    })?;
    Ok(FetchResponse { throttle_time, partitions })
}

fn decode_partition(frame: &Bytes, reader: &mut Reader<'_>) -> Result<FetchedPartition, Malformed> {
    let error = ErrorCode::try_from_code(reader.i16()?);
    let high_watermark = Offset(reader.i64()?);
    let _last_stable_offset = reader.i64()?;
    let _log_start_offset = reader.i64()?;
    // Each aborted transaction is a producer id and a first offset, of 8 bytes each.
    reader.structs::<(), ()>(|aborted| aborted.take(16).map(drop))?;
    let _preferred_replica = reader.i32()?;
    let records = frame.slice_ref(reader.nullable_bytes()?.unwrap_or_default());
    let mut has_diverged = false;
    let mut awaits_download = false;
    reader.tags(|tag, _| {
        has_diverged |= tag == DIVERGING_EPOCH_TAG;
        awaits_download |= tag == DOWNLOADS_TAG;
        Ok(())
    })?;
    Ok(FetchedPartition { error, high_watermark, has_diverged, awaits_download, records })
}
