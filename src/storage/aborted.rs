//! Aborted transactions, which a `read_committed` consumer is told to skip.
//!
//! A segment's `.txnindex` lists those whose marker it holds. An entry is `version i16 = 0` and the
//! four fields of [`Aborted`] as i64. The lists are also kept in memory, at 32 bytes an entry.

use crate::protocol::wire::{Malformed, Reader, encode};
use crate::types::{Offset, ProducerId};

pub(super) const ENTRY_LEN: usize = 34;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Aborted {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
    pub marker_offset: Offset,
    /// Every transaction that began below this offset had ended by this one's marker.
    pub last_stable_offset: Offset,
}

pub(super) fn encode_all(entries: &[Aborted]) -> Vec<u8> {
    encode(false, |writer| {
        for entry in entries {
            writer.i16(0).i64(entry.producer_id.0).i64(entry.first_offset.0);
            writer.i64(entry.marker_offset.0).i64(entry.last_stable_offset.0);
        }
    })
}

/// The whole entries at the front of a file.
pub(super) fn decode_all(bytes: &[u8]) -> Vec<Aborted> {
    bytes.chunks(ENTRY_LEN).map_while(|entry| decode(&mut Reader::new(entry)).ok()).collect()
}

fn decode(reader: &mut Reader<'_>) -> Result<Aborted, Malformed> {
    if reader.i16()? != 0 {
        return Err(Malformed("the version is unknown"));
    }
    Ok(Aborted {
        producer_id: ProducerId(reader.i64()?),
        first_offset: Offset(reader.i64()?),
        marker_offset: Offset(reader.i64()?),
        last_stable_offset: Offset(reader.i64()?),
    })
}
