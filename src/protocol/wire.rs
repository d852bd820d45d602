//! Kafka's primitive encodings, for the formats that `kafka-protocol` does not cover.
//!
//! A *flexible* structure (KIP-482) writes lengths as a varint of the length plus one, and ends with
//! tagged fields. The reader never allocates from a length that it has read.

use bytes::BufMut;
use uuid::Uuid;

use crate::types::Id;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

const UNEXPECTED_NULL: Malformed = Malformed("a required field is null");

#[derive(Debug, Clone)]
pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

macro_rules! integers {
    ($($int:ident)*) => {
        impl Reader<'_> {$(
            pub fn $int(&mut self) -> Result<$int, Malformed> {
                Ok($int::from_be_bytes(self.take(size_of::<$int>())?.try_into().expect("the length is exact")))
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

    /// The length of an array or of bytes, or `None` for null.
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

    /// A string whose encoding is not checked.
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

    /// An array of primitives. Null reads as empty.
    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        // Collecting results gives no size hint, so memory grows only with elements that are there.
        (0..self.length()?.unwrap_or(0)).map(|_| element(self)).collect()
    }

    /// An array of structures, whose tagged fields are skipped.
    pub fn structs<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<C, Malformed> {
        self.array(|reader| {
            let value = element(reader)?;
            reader.skip_tags().map(|()| value)
        })
    }

    /// Ends a structure, offering each tagged field to `field`.
    pub fn tags(
        &mut self,
        mut field: impl FnMut(u32, &mut Self) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.unsigned_varint()? {
            let (tag, size) = (self.unsigned_varint()?, self.unsigned_varint()?);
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

#[derive(Debug)]
pub struct Writer<'a> {
    out: &'a mut Vec<u8>,
    flexible: bool,
}

/// The bytes that `write` produces.
pub fn encode(flexible: bool, write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut Writer::new(&mut out, flexible));
    out
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut Vec<u8>, flexible: bool) -> Self {
        Self { out, flexible }
    }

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

    /// The zigzag form that records use.
    pub fn varint(&mut self, value: i64) -> &mut Self {
        self.unsigned_varint(((value << 1) ^ (value >> 63)) as u64)
    }

    /// The length of an array or of bytes, or null.
    pub fn length(&mut self, length: Option<usize>) -> &mut Self {
        match self.flexible {
            true => self.unsigned_varint(length.map_or(0, |len| len as u64 + 1)),
            false => self.i32(length.map_or(-1, |len| len as i32)),
        }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.length(Some(bytes.len())).raw(bytes)
    }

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

    /// An array of structures that have no tagged fields.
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

    /// Ends a structure with those tagged fields that have a value, given in rising order.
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

/// Wraps a file or record of ours: `version i16, CRC-32C u32 of the body, body`.
/// Kafka's producer snapshots begin the same way.
pub fn seal(version: i16, body: &[u8]) -> Vec<u8> {
    encode(false, |writer| {
        writer.i16(version).u32(crc_fast::crc32_iscsi(body)).raw(body);
    })
}

/// The version and body of what [`seal`] made.
pub fn unseal(sealed: &[u8]) -> Result<(i16, Reader<'_>), Malformed> {
    let mut reader = Reader::new(sealed);
    let (version, crc) = (reader.i16()?, reader.u32()?);
    if crc != crc_fast::crc32_iscsi(reader.rest()) {
        return Err(Malformed("the checksum is wrong"));
    }
    Ok((version, reader))
}
