//! The producer snapshot file, `N.snapshot`: the producer state after all batches below the offset `N`.
//!
//! The layout is Kafka's: `version i16 = 1, CRC-32C u32, count i32`, then entries of `producer id
//! i64, epoch i16, last sequence i32, last offset i64, offset delta i32, timestamp i64, coordinator
//! epoch i32, first offset of the open transaction i64`.
//!
//! Kafka writes one entry per producer, for its last batch. After a restart it may therefore reject the retry
//! of an earlier batch as out of order. We write one entry per remembered batch, oldest first. Kafka, reading
//! such a file, would keep each producer's last entry, which is the one that it expects.

use std::collections::BTreeMap;

use super::producer_state::{BatchMetadata, ProducerStateEntry, ProducerStateManager};
use crate::protocol::wire::{self, Malformed};
use crate::types::{Offset, ProducerEpoch, ProducerId};

const VERSION: i16 = 1;
/// Written for a producer that has no batch in its current epoch, such as one known only from a marker.
const NO_BATCH: BatchMetadata =
    BatchMetadata { last_sequence: -1, last_offset: Offset::NONE, offset_delta: 0, timestamp: -1 };

pub(super) fn encode(producers: &ProducerStateManager) -> Vec<u8> {
    let mut entries = Vec::new();
    for (id, state) in &producers.by_id {
        entries.extend(state.batches.iter().rev().skip(1).rev().map(|batch| (id, state, *batch)));
        let last = state.batches.back().copied().unwrap_or(NO_BATCH);
        entries.push((id, state, BatchMetadata { timestamp: state.last_timestamp, ..last }));
    }
    let body = wire::encode(false, |writer| {
        writer.array(entries, |writer, (id, state, batch)| {
            writer.i64(id.0).i16(state.epoch.0);
            writer
                .i32(batch.last_sequence)
                .i64(batch.last_offset.0)
                .i32(batch.offset_delta)
                .i64(batch.timestamp);
            writer.i32(state.coordinator_epoch).i64(state.current_txn_first_offset.unwrap_or(Offset::NONE).0)
        });
    });
    wire::add_checksum_header(VERSION, &body)
}

pub(super) fn decode(bytes: &[u8]) -> Result<ProducerStateManager, Malformed> {
    let (VERSION, mut reader) = wire::read_checksum_header(bytes)? else {
        return Err(Malformed("the version is unknown"));
    };
    let mut states = BTreeMap::new();
    reader.array::<(), ()>(|reader| {
        let id = ProducerId(reader.i64()?);
        let epoch = ProducerEpoch(reader.i16()?);
        let state = states.entry(id).or_insert_with(|| ProducerStateEntry::new(epoch));
        let batch = BatchMetadata {
            last_sequence: reader.i32()?,
            last_offset: Offset(reader.i64()?),
            offset_delta: reader.i32()?,
            timestamp: reader.i64()?,
        };
        state.batches.extend((batch.last_offset != Offset::NONE).then_some(batch));
        state.last_timestamp = batch.timestamp;
        state.coordinator_epoch = reader.i32()?;
        state.current_txn_first_offset = Some(Offset(reader.i64()?)).filter(|start| start.0 >= 0);
        Ok(())
    })?;
    Ok(ProducerStateManager::from_states(states))
}
