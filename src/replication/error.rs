//! Maps storage errors to Kafka's error codes. No path on this broker's disk reaches a client.

use crate::protocol::{ApiError, ErrorCode};
use crate::storage::{AppendError, LogError, ProducerError};

/// The error code that a client gets for `error`. A disk error is logged too, unless it is a lack of space.
pub fn log_error_code(error: &LogError) -> ErrorCode {
    match error {
        LogError::OutOfRange => ErrorCode::OffsetOutOfRange,
        // This code makes the client refresh its metadata and try again. It then learns whether the leader
        // has changed or the topic is gone.
        LogError::Closed | LogError::Fenced | LogError::Replaced | LogError::WouldBlock => {
            ErrorCode::NotLeaderOrFollower
        }
        LogError::Tiered => ErrorCode::OffsetMovedToTieredStorage,
        LogError::TooLarge => ErrorCode::MessageTooLarge,
        // An offline or damaged log is logged once, where that is found, and not again for each request.
        LogError::Offline | LogError::Damaged { .. } => ErrorCode::KafkaStorageError,
        LogError::Disk(_) if error.is_out_of_space() => ErrorCode::KafkaStorageError,
        LogError::Disk(_) => {
            tracing::error!("{error}");
            ErrorCode::KafkaStorageError
        }
    }
}

/// The error that a producer gets for a failed append.
pub fn append_api_error(error: &AppendError) -> ApiError {
    let code = match error {
        // Return only the code, because a log error's text may hold a path.
        AppendError::Log(error) => return log_error_code(error).into(),
        AppendError::LargerThanSegment => ErrorCode::RecordListTooLarge,
        AppendError::Producer(error) => match error {
            ProducerError::InvalidProducerEpoch { .. } => ErrorCode::InvalidProducerEpoch,
            ProducerError::OutOfOrderSequence { .. } => ErrorCode::OutOfOrderSequenceNumber,
            ProducerError::TooManyProducers => ErrorCode::PolicyViolation,
            ProducerError::CoordinatorFenced => ErrorCode::TransactionCoordinatorFenced,
            ProducerError::InsideTransaction
            | ProducerError::TransactionEnded
            | ProducerError::Unverified { .. } => ErrorCode::InvalidTxnState,
        },
    };
    ApiError::new(code, error.to_string())
}
