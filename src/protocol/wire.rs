//! Reads and writes Kafka's primitive types, for the formats that the `kafka-protocol` crate does not cover.
//!
//! A *flexible* structure (KIP-482) writes each length as a varint of the length plus one, and ends with
//! tagged fields. The reader never allocates memory on the strength of a length that it has read, and bad
//! input gives an error, never a panic.

use bytes::BufMut;
use uuid::Uuid;

use crate::types::Id;

/// Why bytes could not be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const UNEXPECTED_NULL: Malformed = Malformed("a required field is null");

/// Decodes values from the front of a byte slice. It starts in the non-flexible encoding.
#[derive(Debug, Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

macro_rules! integers {
    ($($int:ident)*) => {
        impl Reader<'_> {$(
            pub fn $int(&mut self) -> Result<$int, Malformed> {
                let bytes = self.take(size_of::<$int>())?;
                Ok($int::from_be_bytes(bytes.try_into().expect("the length is exact")))
            }
        )*}

        impl Writer<'_> {$(
            pub fn $int(&mut self, value: $int) -> &mut Self {
                self.raw(&value.to_be_bytes())
            }
        )*}
    };
}

integers!(i8 i16 i32 i64 u32 u64);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    pub fn flexible(self, flexible: bool) -> Self {
        Self { flexible, ..self }
    }

    /// Returns the bytes that have not been read yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..len).ok_or(Malformed("the data ends early"))
    }

    pub fn id(&mut self) -> Result<Id, Malformed> {
        Ok(Id(Uuid::from_u64_pair(self.u64()?, self.u64()?)))
    }

    pub fn unsigned_varint(&mut self) -> Result<u32, Malformed> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.take(1)?[0];
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a varint is too long"))
    }

    /// Reads the length of an array or a byte string. Returns `None` for null.
    pub fn length(&mut self) -> Result<Option<usize>, Malformed> {
        if self.flexible {
            return Ok((self.unsigned_varint()? as usize).checked_sub(1));
        }
        nullable_length(self.i32()?)
    }

    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.length()?.map(|len| self.take(len)).transpose()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        self.nullable_bytes()?.ok_or(UNEXPECTED_NULL)
    }

    /// Reads a nullable string without checking that it is UTF-8.
    pub fn nullable_string_bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        let length = if self.flexible { self.length()? } else { nullable_length(self.i16()?.into())? };
        if length.is_some_and(|len| len > i16::MAX as usize) {
            return Err(Malformed("a string is longer than 32767 bytes"));
        }
        length.map(|len| self.take(len)).transpose()
    }

    pub fn nullable_str(&mut self) -> Result<Option<&'a str>, Malformed> {
        let decoded = self.nullable_string_bytes()?.map(str::from_utf8).transpose();
        decoded.map_err(|_| Malformed("a string is not UTF-8"))
    }

    pub fn str(&mut self) -> Result<&'a str, Malformed> {
        self.nullable_str()?.ok_or(UNEXPECTED_NULL)
    }

    pub fn string(&mut self) -> Result<String, Malformed> {
        self.str().map(str::to_owned)
    }

    pub fn nullable_string(&mut self) -> Result<Option<String>, Malformed> {
        Ok(self.nullable_str()?.map(str::to_owned))
    }

    /// Reads an array whose elements `element` decodes in full. A null array reads as empty.
    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        // Collecting `Result`s gives no size hint, so memory grows only with the elements that are really
        // there.
        (0..self.length()?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    /// Reads an array of structures, and skips the tagged fields at the end of each.
    pub fn structs<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        self.array(|reader| {
            let value = element(reader)?;
            reader.skip_tags().map(|()| value)
        })
    }

    /// Reads the tagged fields that end a flexible structure, and calls `field` with each tag and a reader
    /// for its value. Does nothing in the non-flexible encoding.
    pub fn tags(
        &mut self,
        mut field: impl FnMut(u32, &mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.unsigned_varint()? {
            let tag = self.unsigned_varint()?;
            let size = self.unsigned_varint()?;
            field(tag, &mut Self::new(self.take(size as usize)?).flexible(true))?;
        }
        Ok(())
    }

    pub fn skip_tags(&mut self) -> Result<(), Malformed> {
        self.tags(|_, _| Ok(()))
    }
}

fn nullable_length(length: i32) -> Result<Option<usize>, Malformed> {
    match length {
        -1 => Ok(None),
        _ => usize::try_from(length).map(Some).map_err(|_| Malformed("a length is negative")),
    }
}

/// Appends encoded values to a buffer.
#[derive(Debug)]
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    flexible: bool,
}

/// Returns the bytes that `write` produces.
pub fn encode(flexible: bool, write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut Writer::new(&mut out, flexible));
    out
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, flexible: bool) -> Self {
        Self { out, flexible }
    }

    /// Returns the length of the buffer, including what it held before this writer was created.
    pub fn position(&self) -> usize {
        self.out.len()
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.put_slice(bytes);
        self
    }

    pub fn id(&mut self, id: Id) -> &mut Self {
        self.raw(id.0.as_bytes())
    }

    pub fn unsigned_varint(&mut self, mut value: u64) -> &mut Self {
        while value >= 0x80 {
            self.out.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.push(value as u8);
        self
    }

    /// Writes a signed varint in the zigzag encoding that records use.
    pub fn varint(&mut self, value: i64) -> &mut Self {
        self.unsigned_varint(((value << 1) ^ (value >> 63)) as u64)
    }

    /// Writes the length of an array or a byte string. `None` writes null.
    pub fn length(&mut self, length: Option<usize>) -> &mut Self {
        match self.flexible {
            true => self.unsigned_varint(length.map_or(0, |len| len as u64 + 1)),
            false => self.i32(length.map_or(-1, |len| len as i32)),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.length(Some(bytes.len())).raw(bytes)
    }

    /// Writes a nullable string. In the non-flexible encoding, this panics if the string is longer than
    /// 32,767 bytes.
    pub fn nullable_str(&mut self, string: Option<&str>) -> &mut Self {
        let length = string.map(str::len);
        match self.flexible {
            true => self.length(length),
            false => {
                self.i16(length.map_or(-1, |len| len.try_into().expect("strings are checked on the way in")))
            }
        };
        self.raw(string.unwrap_or_default().as_bytes())
    }

    pub fn str(&mut self, string: &str) -> &mut Self {
        self.nullable_str(Some(string))
    }

    pub fn array<I>(
        &mut self,
        elements: I,
        mut element: impl FnMut(&mut Self, I::Item) -> &mut Self,
    ) -> &mut Self
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let elements = elements.into_iter();
        self.length(Some(elements.len()));
        elements.fold(self, &mut element)
    }

    /// Writes an array of structures that have no tagged fields.
    pub fn structs<I>(
        &mut self,
        elements: I,
        mut element: impl FnMut(&mut Self, I::Item) -> &mut Self,
    ) -> &mut Self
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        self.array(elements, |writer, item| element(writer, item).tags(&[]))
    }

    /// Ends a flexible structure with the tagged fields that have a value. The tags must be in ascending
    /// order.
    pub fn tags(&mut self, fields: &[(u32, Option<&[u8]>)]) -> &mut Self {
        if self.flexible {
            let present = fields.iter().filter_map(|(tag, value)| Some((*tag, (*value)?)));
            self.unsigned_varint(present.clone().count() as u64);
            for (tag, value) in present {
                self.unsigned_varint(tag.into()).unsigned_varint(value.len() as u64).raw(value);
            }
        }
        self
    }
}

/// Puts a version and a checksum in front of the body of one of ottla's files or records. The layout is
/// `version i16, CRC-32C u32 of the body, body`, which is also how Kafka's producer snapshots begin.
pub fn add_checksum_header(version: i16, body: &[u8]) -> Vec<u8> {
    encode(false, |writer| {
        writer.i16(version).u32(crc_fast::crc32_iscsi(body)).raw(body);
    })
}

/// Verifies the checksum that [`add_checksum_header`] wrote, and returns the version and a reader for the
/// body.
pub fn read_checksum_header(sealed: &[u8]) -> Result<(i16, Reader<'_>), Malformed> {
    let mut reader = Reader::new(sealed);
    let version = reader.i16()?;
    let crc = reader.u32()?;
    if crc != crc_fast::crc32_iscsi(reader.rest()) {
        return Err(Malformed("the checksum is wrong"));
    }
    Ok((version, reader))
}
