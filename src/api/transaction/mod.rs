//! Handles the requests about producer ids, transactions and their markers.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_producers;
pub mod describe_transactions;
pub mod end_txn;
pub mod init_producer_id;
pub mod list_transactions;
pub mod txn_offset_commit;
pub mod write_txn_markers;

use super::prelude::*;

/// The error code for a response. A client before version `fenced_since` does not know PRODUCER_FENCED, and
/// is told INVALID_PRODUCER_EPOCH instead (KIP-588).
fn fencing_code<T>(call: &Call, result: &Result<T, ErrorCode>, fenced_since: i16) -> i16 {
    match result {
        Err(ErrorCode::ProducerFenced) if call.version < fenced_since => {
            ErrorCode::InvalidProducerEpoch.code()
        }
        _ => result.code(),
    }
}
