//! Decodes request headers, and frames responses with their length prefix and header.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message};

use super::wire::{Malformed, Reader};
use crate::platform::FileSlice;

/// The part of a request's header that is the same in every version.
#[derive(Debug, Clone)]
pub struct RequestHeader {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: ClientId,
}

/// The id that a client gives itself, as the bytes that it sent. A null id is empty.
#[derive(Debug, Clone, Default)]
pub struct ClientId(Bytes);

impl RequestHeader {
    /// Removes the header from the front of `frame` and returns it. A flexible header's tagged fields stay in
    /// `frame`.
    pub fn take(frame: &mut Bytes) -> Result<Self, Malformed> {
        // The client id has a 16-bit length even in flexible versions.
        let mut reader = Reader::new(frame);
        let api_key = reader.i16()?;
        let version = reader.i16()?;
        let correlation_id = reader.i32()?;
        let client_id = ClientId(frame.slice_ref(reader.nullable_string_bytes()?.unwrap_or_default()));
        frame.advance(frame.len() - reader.rest().len());
        Ok(Self { api_key, version, correlation_id, client_id })
    }

    /// Removes the tagged fields that end a flexible header. They are ignored, because Kafka defines none.
    pub fn take_tags(frame: &mut Bytes) -> Result<(), Malformed> {
        let mut reader = Reader::new(frame).flexible(true);
        reader.skip_tags()?;
        frame.advance(frame.len() - reader.rest().len());
        Ok(())
    }
}

impl ClientId {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns the client id as text. A null id is empty, and bytes that are not UTF-8 are replaced.
    pub fn to_text(&self) -> String {
        // Each replacement character is three bytes long, so the id can grow. Truncate it to fit a stored
        // string.
        let mut id = String::from_utf8_lossy(&self.0).into_owned();
        id.truncate(id.floor_char_boundary(i16::MAX as usize));
        id
    }
}

/// An encoded response frame. Records stay in their files until they are sent.
#[derive(Debug)]
pub struct Response {
    /// The frame, from its length prefix on, without the records that are in files.
    pub bytes: Vec<u8>,
    /// The records in files, in order. Each slice is sent just before the byte of `bytes` at the given index.
    pub slices: Vec<(usize, FileSlice)>,
}

impl Response {
    /// Encodes a whole response. Fails if it sets a field that `version` lacks, or a string is too long. A
    /// version above the type's highest must have the same layout as that one.
    pub fn encode<R>(correlation_id: i32, body: &R, version: i16) -> Result<Self, String>
    where
        R: Encodable + HeaderVersion + Message,
    {
        let version = version.min(R::VERSIONS.max);
        let mut response = Self::begin(correlation_id, R::header_version(version) >= 1);
        body.encode(&mut response.bytes, version).map_err(|error| error.to_string())?;
        Ok(response.finish())
    }

    /// Starts a response with its header. The caller appends the body, and then calls [`Self::finish`].
    pub fn begin(correlation_id: i32, flexible_header: bool) -> Self {
        let mut bytes = Vec::with_capacity(128);
        bytes.put_i32(0);
        bytes.put_i32(correlation_id);
        if flexible_header {
            bytes.put_u8(0);
        }
        Self { bytes, slices: Vec::new() }
    }

    /// Fills in the length prefix, which also counts the records in files.
    pub fn finish(mut self) -> Self {
        let in_files: usize = self.slices.iter().map(|(_, slice)| slice.len).sum();
        let length = (self.bytes.len() - 4 + in_files) as u32;
        self.bytes[..4].copy_from_slice(&length.to_be_bytes());
        self
    }
}
