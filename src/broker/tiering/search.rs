//! Finds a record by its timestamp, in the store and on the disk. It serves untiered partitions too.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use crate::broker::decompression::Decompression;
use crate::protocol::ErrorCode;
use crate::records::{BatchError, NO_TIMESTAMP, RecordBatch};
use crate::remote::Miss;
use crate::replication::{Partition, log_error_code};
use crate::storage::{LogError, LogResult, TimestampAndOffset, first_record_at_or_after};
use crate::types::Offset;

#[derive(Debug, Clone, Copy)]
pub enum TimestampQuery {
    /// The first record whose timestamp is at least this.
    AtLeast(i64),
    /// The first record with the largest timestamp (KIP-734).
    Largest,
}

/// Fails with `REQUEST_TIMED_OUT` if the store has not delivered by `deadline`. The downloads go on for the next try.
pub async fn search_by_timestamp(
    partition: &Arc<Partition>,
    decompression: &Decompression,
    query: TimestampQuery,
    deadline: Instant,
) -> Result<Option<TimestampAndOffset>, ErrorCode> {
    // Search the disk first. Whatever has left it by the end of that search is then found in the store.
    let searched = partition.clone();
    let on_disk = decompression.search(move |limit| match query {
        TimestampQuery::AtLeast(timestamp) => searched.find_by_timestamp(timestamp, limit),
        TimestampQuery::Largest => searched.find_max_timestamp(limit),
    });
    let on_disk = on_disk.await.map_err(|error| log_error_code(&error))?;
    let mut from = Offset(0);
    loop {
        let offsets = partition.offsets().map_err(|error| log_error_code(&error))?;
        from = from.max(offsets.log_start_offset);
        let tiered = partition.tiered_log().and_then(|log| log.first_and_all());
        let Some((_, all)) =
            tiered.filter(|(_, all)| from < offsets.local_log_start_offset.min(all.end_offset))
        else {
            return Ok(on_disk);
        };
        let off_disk =
            partition.max_tiered_timestamp_below(offsets.local_log_start_offset).unwrap_or(i64::MAX);
        let max_timestamp = all.max_timestamp.min(off_disk);
        let target = match query {
            TimestampQuery::AtLeast(timestamp) => timestamp,
            TimestampQuery::Largest => {
                on_disk.map_or(NO_TIMESTAMP + 1, |found| found.timestamp).max(max_timestamp)
            }
        };
        if max_timestamp < target {
            return Ok(on_disk);
        }
        match partition.tiered_chunk_with_timestamp(from, target) {
            Ok(None) => return Ok(on_disk),
            Ok(Some((batches, end_offset))) => {
                let found =
                    decompression.search(move |limit| search_batches(batches.clone(), from, target, limit));
                match found.await.map_err(|error| log_error_code(&error))? {
                    Some(found) if found.offset < end_offset => return Ok(Some(found)),
                    _ => from = end_offset,
                }
            }
            Err(Miss::Pending(download)) => {
                timeout_at(deadline, download.finished()).await.map_err(|_| ErrorCode::RequestTimedOut)?;
            }
            Err(Miss::Failed(_)) => return Err(ErrorCode::KafkaStorageError),
        }
    }
}

fn search_batches(
    mut batches: Bytes,
    from: Offset,
    target: i64,
    limit: usize,
) -> LogResult<Option<TimestampAndOffset>> {
    while let Some(batch) = RecordBatch::take(&mut batches) {
        if batch.header.max_timestamp >= target && batch.header.next_offset() > from {
            match first_record_at_or_after(&batch, from, target, limit) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(BatchError::DecompressesTooLarge(_)) => return Err(LogError::TooLarge),
                Err(error) => {
                    return Err(LogError::Damaged { path: "a tiered batch".into(), why: error.to_string() });
                }
            }
        }
    }
    Ok(None)
}
