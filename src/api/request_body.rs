//! Defines the two forms in which a handler can take its request: decoded, or as bytes.

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, Message};

/// Why a body that has passed the shape check can still fail to decode.
pub(super) const UNDECODABLE: &str = "a required field is null, or a string is not UTF-8";

/// The type of a handler's `request` parameter.
pub(super) trait RequestBody: Sized {
    /// Takes a request from a body that has passed the shape check. Returns `None` if it is malformed.
    fn take(body: &mut Bytes, version: i16) -> Option<Self>;
}

/// A version above the type's highest has the same layout as that one. The table has another type for a
/// version that does not.
impl<R: Decodable + Message> RequestBody for R {
    fn take(body: &mut Bytes, version: i16) -> Option<Self> {
        R::decode(body, version.min(R::VERSIONS.max)).ok()
    }
}

/// A body that the handler decodes itself, so that the decoded request can borrow from it.
pub(super) struct RawBody(pub Bytes);

impl RequestBody for RawBody {
    fn take(body: &mut Bytes, _version: i16) -> Option<Self> {
        Some(Self(std::mem::take(body)))
    }
}
