//! Kafka's wire format, below the level of any one request: frames, the shape check that guards
//! the decoder, error codes, and the primitive encodings that our stored records also use.

mod duplicates;
mod frame;
mod message;
pub mod shape;
pub mod wire;

use std::borrow::Cow;

pub use duplicates::{duplicates, keep_first};
pub use frame::{ClientId, RequestHeader, Response};
pub use kafka_protocol::ResponseError as ErrorCode;
use kafka_protocol::protocol::StrBytes;
pub use message::{UNKNOWN, Wire, unless_default};
pub(crate) use message::{fields, message, variants};

/// In an UpdateFeatures response, the ids of the nodes that lack the level asked for. Kafka's own tags count from 0.
pub const NODES_BEHIND_TAG: i32 = 10_000;
/// In a partition of a Fetch response to a follower, how far and how often the leader has purged tombstones.
pub const PURGES_TAG: u32 = 10_000;

/// An error code with a sentence for the user, for the responses that can carry one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: Cow<'static, str>,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { code, message: message.into() }
    }

    /// The message, cut so that a quoted name cannot outgrow a string on the wire.
    pub fn text(&self) -> Option<StrBytes> {
        Some(match &self.message {
            Cow::Borrowed(fixed) => StrBytes::from_static_str(fixed),
            Cow::Owned(message) => text(&message[..message.floor_char_boundary(2000)]),
        })
    }
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, code.to_string())
    }
}

/// The two fields in which a response reports how something went.
pub trait Verdict {
    /// Zero for success.
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> Verdict for Result<T, ErrorCode> {
    fn code(&self) -> i16 {
        self.as_ref().map_or_else(ErrorCode::code, |_| 0)
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().map(|code| code.to_string().into())
    }
}

impl<T> Verdict for Result<T, Refusal> {
    fn code(&self) -> i16 {
        self.as_ref().map_or_else(|refusal| refusal.code.code(), |_| 0)
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().and_then(Refusal::text)
    }
}

/// Copies a string into a response field.
pub fn text<T: From<StrBytes>>(string: &str) -> T {
    StrBytes::from_string(string.to_owned()).into()
}
