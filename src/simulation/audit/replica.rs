//! Reads a replica's log for the audit, without a request and without letting simulated time pass.

use std::collections::BTreeMap;

use crate::replication::Partition;
use crate::simulation::batches::{DecodedRecord, decode_records};
use crate::types::Offset;

pub type RecordsByOffset = BTreeMap<Offset, DecodedRecord>;

/// `None` if the log is offline.
pub fn log_start_offset(partition: &Partition) -> Option<Offset> {
    Some(partition.offsets().ok()?.log_start_offset)
}

/// The records on the disk from `from`, or from the log start offset if that is higher, up to the high watermark.
/// An offline log has none.
pub fn committed_records(partition: &Partition, from: Offset) -> RecordsByOffset {
    let mut records = RecordsByOffset::new();
    let Ok(offsets) = partition.offsets() else { return records };
    // DeleteRecords can put the log start offset inside a batch.
    let wanted =
        from.max(offsets.log_start_offset).max(offsets.local_log_start_offset)..offsets.high_watermark;
    let scanned = partition.scan(wanted.start, |batch| {
        let decoded = decode_records(batch).into_iter().filter(|record| wanted.contains(&record.offset));
        records.extend(decoded.map(|record| (record.offset, record)));
        Ok(batch.header.base_offset < wanted.end)
    });
    scanned.unwrap();
    records
}
