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
        LogError::TooLarge => ErrorCode::MessageTooLarge,
        // These are reported once, where they are found.
        LogError::Failed | LogError::Damaged { .. } => ErrorCode::KafkaStorageError,
        LogError::Disk(_) if error.is_out_of_space() => ErrorCode::KafkaStorageError,
        LogError::Disk(_) => {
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
            ProducerError::TooMany => ErrorCode::PolicyViolation,
            ProducerError::StaleCoordinator => ErrorCode::TransactionCoordinatorFenced,
            ProducerError::InsideTransaction
            | ProducerError::TransactionEnded
            | ProducerError::Unverified { .. } => ErrorCode::InvalidTxnState,
        },
    };
    Refusal::new(code, error.to_string())
}
