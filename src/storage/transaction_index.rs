//! The transaction index: the aborted transactions whose records a `read_committed` consumer is told to skip.
//!
//! A segment's `.txnindex` file lists the transactions whose abort marker is in that segment. An entry is
//! `version i16 = 0` and then the four fields of [`AbortedTxn`], each an i64. The lists are also kept in
//! memory, at 32 bytes an entry, so a fetch never reads the files.

use crate::protocol::fields;
use crate::protocol::wire::{Malformed, Reader, encode};
use crate::types::{Offset, ProducerId};

pub(super) const ENTRY_LEN: usize = 34;

/// One aborted transaction in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AbortedTxn {
    pub producer_id: ProducerId,
    pub first_offset: Offset,
    /// The offset of the abort marker.
    pub marker_offset: Offset,
    /// Every transaction that started below this offset had ended once this transaction's marker was written.
    pub last_stable_offset: Offset,
}

fields!(AbortedTxn { producer_id, first_offset, marker_offset, last_stable_offset });

pub(super) fn encode_all(entries: &[AbortedTxn]) -> Vec<u8> {
    encode(false, |writer| {
        for entry in entries {
            writer.i16(0).i64(entry.producer_id.0).i64(entry.first_offset.0);
            writer.i64(entry.marker_offset.0).i64(entry.last_stable_offset.0);
        }
    })
}

/// Decodes a file's entries, and stops at the first that is incomplete or has an unknown version.
pub(super) fn decode_all(bytes: &[u8]) -> Vec<AbortedTxn> {
    bytes.chunks(ENTRY_LEN).map_while(|entry| decode(&mut Reader::new(entry)).ok()).collect()
}

fn decode(reader: &mut Reader<'_>) -> Result<AbortedTxn, Malformed> {
    if reader.i16()? != 0 {
        return Err(Malformed("the version is unknown"));
    }
    Ok(AbortedTxn {
        producer_id: ProducerId(reader.i64()?),
        first_offset: Offset(reader.i64()?),
        marker_offset: Offset(reader.i64()?),
        last_stable_offset: Offset(reader.i64()?),
    })
}
