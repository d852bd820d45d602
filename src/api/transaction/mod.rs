//! Requests for the transaction coordinator, and the writing of markers.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_producers;
pub mod describe_transactions;
pub mod end_txn;
mod enrolment;
pub mod init_producer_id;
pub mod list_transactions;
mod markers;
pub mod txn_offset_commit;
pub mod write_txn_markers;

pub use enrolment::Enrolment;
pub use markers::{WriteMarkers, finish_decided};

use super::prelude::*;

impl Call {
    /// The code for an answer, where PRODUCER_FENCED is known only from `fenced_since` on.
    fn fencing_code<T>(&self, result: &Result<T, ErrorCode>, fenced_since: i16) -> i16 {
        match result {
            Err(ErrorCode::ProducerFenced) if self.version() < fenced_since => {
                ErrorCode::InvalidProducerEpoch.code()
            }
            _ => result.code(),
        }
    }
}
