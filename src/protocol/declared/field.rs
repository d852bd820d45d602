//! The types that a field of a declared structure can have, and how each is encoded and decoded.

use bytes::Bytes;
use kafka_protocol::protocol::StrBytes;

use crate::platform::FileSlice;
use crate::protocol::Response;
use crate::protocol::shape::FieldType;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::types::Id;

const UNEXPECTED_NULL: Malformed = Malformed("a required field is null");

/// A declared structure, or the type of one of its fields.
pub trait Declared: Sized + Default {
    /// How the shape check skips a value of this type.
    const KIND: FieldType;

    fn put(&self, encoder: &mut Encoder);
    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed>;

    /// Writes a nullable field. A structure has a byte in front that says whether it is there. The types that
    /// begin with a length use that length instead.
    fn put_nullable(value: Option<&Self>, encoder: &mut Encoder) {
        encoder.writer().i8(if value.is_some() { 1 } else { -1 });
        value.into_iter().for_each(|value| value.put(encoder));
    }

    fn get_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, Malformed> {
        (decoder.reader.i8()? == 1).then(|| Self::get(decoder)).transpose()
    }

    /// Encodes a value that holds no records in files.
    fn to_bytes(&self, version: i16) -> Vec<u8> {
        let mut encoder = Encoder { version, frame: Response { bytes: Vec::new(), slices: Vec::new() } };
        self.put(&mut encoder);
        debug_assert!(encoder.frame.slices.is_empty(), "records in files are encoded with `to_response`");
        encoder.frame.bytes
    }

    /// Encodes a whole response, whose [`Records`] stay in their files until they are sent.
    fn to_response(&self, correlation_id: i32, version: i16) -> Response {
        let mut encoder = Encoder { version, frame: Response::begin(correlation_id, true) };
        self.put(&mut encoder);
        encoder.frame.finish()
    }

    /// Describes the type in one version, with this value as the default, for comparing it with a schema.
    #[cfg(test)]
    fn layout(&self, version: i16) -> String;
}

/// Gathers the encoding of one version of a structure.
pub struct Encoder {
    pub(super) version: i16,
    frame: Response,
}

impl Encoder {
    fn writer(&mut self) -> Writer<'_> {
        Writer::new(&mut self.frame.bytes, true)
    }

    /// A tagged field and its encoding, or `None` if it has its default value and is left out.
    pub(super) fn unless_default<T: Declared>(
        &self,
        tag: u32,
        value: &T,
        default: &T,
    ) -> Option<(u32, Vec<u8>)> {
        let bytes = value.to_bytes(self.version);
        (bytes != default.to_bytes(self.version)).then_some((tag, bytes))
    }

    /// Ends a structure with its tagged fields, which this takes out of `tagged`.
    pub(super) fn tags(&mut self, tagged: &mut Vec<(u32, Vec<u8>)>) {
        let mut writer = self.writer();
        writer.unsigned_varint(tagged.len() as u64);
        for (tag, bytes) in tagged.drain(..) {
            writer.unsigned_varint(tag.into()).unsigned_varint(bytes.len() as u64).raw(&bytes);
        }
    }
}

/// Reads one version of a structure from the front of a byte slice.
pub struct Decoder<'a> {
    pub(super) version: i16,
    reader: Reader<'a>,
}

type TaggedFieldReader<'f> = dyn FnMut(u32, &mut Decoder<'_>) -> Result<(), Malformed> + 'f;

impl<'a> Decoder<'a> {
    pub fn new(bytes: &'a [u8], version: i16) -> Self {
        Self { version, reader: Reader::new(bytes).flexible(true) }
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.reader.rest()
    }

    pub(super) fn tags(&mut self, read: &mut TaggedFieldReader<'_>) -> Result<(), Malformed> {
        let version = self.version;
        self.reader.tags(|tag, field| read(tag, &mut Decoder::new(field.rest(), version)))
    }
}

macro_rules! fixed {
    ($($type:ty, $kafka_name:literal, $size:literal:
        |$value:ident, $writer:ident| $put:expr, |$reader:ident| $get:expr;)*) => {$(
        impl Declared for $type {
            const KIND: FieldType = FieldType::Fixed($size);

            fn put(&self, encoder: &mut Encoder) {
                let $value = *self;
                let mut $writer = encoder.writer();
                $put;
            }

            fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
                let $reader = &mut decoder.reader;
                $get
            }

            #[cfg(test)]
            fn layout(&self, _version: i16) -> String {
                if *self == Self::default() { $kafka_name.into() } else { format!("{} = {self}", $kafka_name) }
            }
        }
    )*};
}

fixed! {
    bool, "bool", 1: |value, writer| writer.i8(value.into()), |reader| Ok(reader.i8()? != 0);
    i8, "int8", 1: |value, writer| writer.i8(value), |reader| reader.i8();
    i16, "int16", 2: |value, writer| writer.i16(value), |reader| reader.i16();
    u16, "uint16", 2: |value, writer| writer.i16(value as i16), |reader| Ok(reader.i16()? as u16);
    i32, "int32", 4: |value, writer| writer.i32(value), |reader| reader.i32();
    i64, "int64", 8: |value, writer| writer.i64(value), |reader| reader.i64();
    Id, "uuid", 16: |value, writer| writer.id(value), |reader| reader.id();
}

impl Declared for String {
    const KIND: FieldType = FieldType::String;

    fn put(&self, encoder: &mut Encoder) {
        Self::put_nullable(Some(self), encoder);
    }

    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        decoder.reader.string()
    }

    fn put_nullable(value: Option<&Self>, encoder: &mut Encoder) {
        encoder.writer().nullable_str(value.map(String::as_str));
    }

    fn get_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, Malformed> {
        decoder.reader.nullable_string()
    }

    #[cfg(test)]
    fn layout(&self, _version: i16) -> String {
        "string".into()
    }
}

/// For an error's message. A response may repeat one for each element of the request, and a fixed text is not copied.
impl Declared for StrBytes {
    const KIND: FieldType = String::KIND;

    fn put(&self, encoder: &mut Encoder) {
        Self::put_nullable(Some(self), encoder);
    }

    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        String::get(decoder).map(Into::into)
    }

    fn put_nullable(value: Option<&Self>, encoder: &mut Encoder) {
        encoder.writer().nullable_str(value.map(StrBytes::as_str));
    }

    fn get_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, Malformed> {
        Ok(String::get_nullable(decoder)?.map(Into::into))
    }

    #[cfg(test)]
    fn layout(&self, version: i16) -> String {
        String::new().layout(version)
    }
}

impl<T: Declared> Declared for Vec<T> {
    const KIND: FieldType = FieldType::Array(&T::KIND);

    fn put(&self, encoder: &mut Encoder) {
        Self::put_nullable(Some(self), encoder);
    }

    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        Self::get_nullable(decoder)?.ok_or(UNEXPECTED_NULL)
    }

    fn put_nullable(value: Option<&Self>, encoder: &mut Encoder) {
        encoder.writer().length(value.map(Vec::len));
        value.into_iter().flatten().for_each(|element| element.put(encoder));
    }

    fn get_nullable(decoder: &mut Decoder<'_>) -> Result<Option<Self>, Malformed> {
        let Some(count) = decoder.reader.length()? else { return Ok(None) };
        let mut elements = Vec::new();
        for _ in 0..count {
            elements.push(T::get(decoder)?);
        }
        Ok(Some(elements))
    }

    #[cfg(test)]
    fn layout(&self, version: i16) -> String {
        format!("[]{}", T::default().layout(version))
    }
}

impl<T: Declared> Declared for Option<T> {
    const KIND: FieldType = match T::KIND {
        FieldType::Struct(shape) => FieldType::OptionalStruct(shape),
        kind => kind,
    };

    fn put(&self, encoder: &mut Encoder) {
        T::put_nullable(self.as_ref(), encoder);
    }

    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        T::get_nullable(decoder)
    }

    #[cfg(test)]
    fn layout(&self, version: i16) -> String {
        format!("nullable {}", T::default().layout(version))
    }
}

/// For a nullable structure that is mostly absent, in an element that a response may have many of.
impl<T: Declared> Declared for Box<T> {
    const KIND: FieldType = T::KIND;

    fn put(&self, encoder: &mut Encoder) {
        T::put(self, encoder);
    }

    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        T::get(decoder).map(Box::new)
    }

    #[cfg(test)]
    fn layout(&self, version: i16) -> String {
        T::layout(self, version)
    }
}

/// An array of `int8`. On the wire it is the same as bytes, and the shape check charges it as little.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Int8s(pub Vec<u8>);

impl Declared for Int8s {
    const KIND: FieldType = FieldType::Bytes;

    fn put(&self, encoder: &mut Encoder) {
        encoder.writer().bytes(&self.0);
    }

    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        decoder.reader.bytes().map(|bytes| Self(bytes.into()))
    }

    #[cfg(test)]
    fn layout(&self, _version: i16) -> String {
        "[]int8".into()
    }
}

/// Record batches in a response. A broker sends them from their files, and a client gets them as bytes.
#[derive(Debug, Clone, Default)]
pub struct Records {
    pub bytes: Bytes,
    /// These follow `bytes`.
    pub in_files: Vec<FileSlice>,
}

impl Declared for Records {
    const KIND: FieldType = FieldType::BytesInPlace;

    fn put(&self, encoder: &mut Encoder) {
        let in_files: usize = self.in_files.iter().map(|slice| slice.len).sum();
        encoder.writer().length(Some(self.bytes.len() + in_files)).raw(&self.bytes);
        let position = encoder.frame.bytes.len();
        encoder.frame.slices.extend(self.in_files.iter().map(|slice| (position, slice.clone())));
    }

    fn get(decoder: &mut Decoder<'_>) -> Result<Self, Malformed> {
        let bytes = Bytes::copy_from_slice(decoder.reader.nullable_bytes()?.unwrap_or_default());
        Ok(Self { bytes, in_files: Vec::new() })
    }

    #[cfg(test)]
    fn layout(&self, _version: i16) -> String {
        "records".into()
    }
}
