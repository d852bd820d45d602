//! Storage's errors as Kafka's codes.

use crate::protocol::{ErrorCode, Refusal};
use crate::storage::{AppendError, LogError, ProducerError};

pub fn log_error_code(error: &LogError) -> ErrorCode {
    match error {
        LogError::OutOfRange => ErrorCode::OffsetOutOfRange,
        // The client refreshes its metadata, and learns whether the topic is gone.
        LogError::Closed | LogError::OtherWriter | LogError::Replaced | LogError::WouldBlock => {
            ErrorCode::NotLeaderOrFollower
        }
        LogError::Failed => ErrorCode::KafkaStorageError,
        LogError::Disk(_) | LogError::Damaged { .. } => {
            tracing::error!("{error}");
            ErrorCode::KafkaStorageError
        }
    }
}

pub fn append_refusal(error: &AppendError) -> Refusal {
    let code = match error {
        // Its text may hold a path, which is not for clients.
        AppendError::Log(error) => return log_error_code(error).into(),
        AppendError::LargerThanSegment => ErrorCode::RecordListTooLarge,
        AppendError::Producer(error) => match error {
            ProducerError::StaleEpoch { .. } => ErrorCode::InvalidProducerEpoch,
            ProducerError::OutOfOrder { .. } => ErrorCode::OutOfOrderSequenceNumber,
            ProducerError::StaleCoordinator => ErrorCode::TransactionCoordinatorFenced,
            ProducerError::InsideTransaction
            | ProducerError::TransactionEnded
            | ProducerError::Unverified { .. } => ErrorCode::InvalidTxnState,
        },
    };
    Refusal::new(code, error.to_string())
}
