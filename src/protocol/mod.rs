//! Owns the parts of Kafka's wire format that all requests share: frames and headers, the shape check that
//! guards the decoder, error codes, and the primitive encodings, which ottla's stored records also use.

pub mod declared;
mod duplicates;
mod error_name;
mod frame;
mod message;
pub mod shape;
pub mod wire;

use std::borrow::Cow;

pub use duplicates::{duplicates, keep_first};
pub use error_name::kafka_name;
pub use frame::{ClientId, RequestHeader, Response};
pub use kafka_protocol::ResponseError as ErrorCode;
use kafka_protocol::protocol::StrBytes;
pub use message::{FROM_NEWER_RELEASE, Wire, unless_default};
pub(crate) use message::{fields, message, variants};

/// ottla's tagged field in an UpdateFeatures response. It lists the nodes that do not support the requested
/// cluster level. Kafka numbers its own tags from 0, so this one cannot collide.
pub const NODES_BEHIND_TAG: i32 = 10_000;
/// ottla's tagged field in a partition of a Fetch response to a follower. It says up to which offset, and how
/// many times, the leader's compaction has removed tombstones or transaction markers.
pub const PURGES_TAG: u32 = 10_000;
/// ottla's empty tagged field by which a Fetch asks to be told which partitions wait for tiered storage. The response
/// has it in each such partition. `ottla backup` must tell those from partitions that have no more records.
pub const DOWNLOADS_TAG: u32 = 10_001;

/// An error code of Kafka 4.4 that `kafka-protocol` lacks.
pub const CONTROLLER_ID_NOT_REGISTERED: ErrorCode = ErrorCode::Unknown(136);

/// A Kafka error code with a message for the user, for the responses that have an `error_message` field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: Cow<'static, str>,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { code, message: message.into() }
    }

    /// Returns the message for a response. It is truncated, so that a long name quoted in it cannot exceed
    /// the protocol's limit on strings.
    pub fn text(&self) -> Option<StrBytes> {
        Some(match &self.message {
            Cow::Borrowed(fixed) => StrBytes::from_static_str(fixed),
            Cow::Owned(message) => text(&message[..message.floor_char_boundary(2000)]),
        })
    }
}

impl From<ErrorCode> for ApiError {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, code.to_string())
    }
}

/// Converts a `Result` into the `error_code` and `error_message` fields of a response.
pub trait ApiResult {
    /// Returns the error code, which is zero for success.
    fn code(&self) -> i16;
    /// Returns the error message, which is `None` for success.
    fn message(&self) -> Option<StrBytes>;
}

impl<T> ApiResult for Result<T, ErrorCode> {
    fn code(&self) -> i16 {
        self.as_ref().map_or_else(ErrorCode::code, |_| 0)
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().map(|code| code.to_string().into())
    }
}

impl<T> ApiResult for Result<T, ApiError> {
    fn code(&self) -> i16 {
        self.as_ref().map_or_else(|error| error.code.code(), |_| 0)
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().and_then(ApiError::text)
    }
}

/// Copies a string into a response field.
pub fn text<T: From<StrBytes>>(string: &str) -> T {
    StrBytes::from_string(string.to_owned()).into()
}
