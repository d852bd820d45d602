//! Owns the shape check, which every request body passes before `kafka-protocol` decodes it. A shape is the
//! list of a request's fields and their types.
//!
//! That decoder allocates for as many elements as an array claims, so four bytes can abort the process, and
//! even an honest frame can decode to 120 times its size. The check walks the body without allocating, proves
//! that every claimed element is there, and charges each to `request.max.decoded.bytes`.
//!
//! The walk must consume exactly the bytes that the decoder does. A property test beside the API table
//! compares the two for every API and version.

use super::wire::{Malformed, Reader};

/// The fields of a structure, in wire order, with the tagged ones last.
pub type Shape = &'static [Field];

/// One field of a request, with the range of versions that have it.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    name: &'static str,
    pub kind: FieldType,
    since: i16,
    until: i16,
    pub tag: Option<u32>,
}

/// How a field is encoded, in just enough detail to skip it and to estimate its decoded size.
#[derive(Debug, Clone, Copy)]
pub enum FieldType {
    /// A number, a boolean or a UUID of this many bytes.
    Fixed(usize),
    String,
    Bytes,
    /// Bytes that are never copied out of the frame, such as a Produce request's records. They are not
    /// charged.
    BytesInPlace,
    /// An array of primitive values.
    Array(&'static FieldType),
    /// An array of structures.
    Structs(Shape),
    Struct(Shape),
    OptionalStruct(Shape),
}

pub const BOOL: FieldType = FieldType::Fixed(1);
pub const I8: FieldType = FieldType::Fixed(1);
pub const I16: FieldType = FieldType::Fixed(2);
pub const I32: FieldType = FieldType::Fixed(4);
pub const I64: FieldType = FieldType::Fixed(8);
pub const UUID: FieldType = FieldType::Fixed(16);
pub const STRING: FieldType = FieldType::String;
pub const BYTES: FieldType = FieldType::Bytes;
pub const BYTES_IN_PLACE: FieldType = FieldType::BytesInPlace;
pub const I32S: FieldType = FieldType::Array(&I32);
pub const STRINGS: FieldType = FieldType::Array(&STRING);

/// Declares a [`Shape`]. Each field is `name: KIND`, or `name: [fields]` for an array of structures,
/// followed by `since V`, `until V` (inclusive) and `tag N` where they apply.
macro_rules! shape {
    ($($name:ident: $kind:tt $($rule:ident $value:literal)*),* $(,)?) => {{
        use $crate::protocol::shape::*;
        const FIELDS: Shape = &[$(Field::new(stringify!($name), shape!(@kind $kind))$(.$rule($value))*),*];
        FIELDS
    }};
    (@kind [$($fields:tt)*]) => { FieldType::Structs(shape!($($fields)*)) };
    (@kind {$kind:expr}) => { $kind };
    (@kind $kind:ident) => { $kind };
}
pub(crate) use shape;

impl Field {
    pub const fn new(name: &'static str, kind: FieldType) -> Self {
        Self { name, kind, since: 0, until: i16::MAX, tag: None }
    }

    pub const fn since(self, since: i16) -> Self {
        Self { since, ..self }
    }

    pub const fn until(self, until: i16) -> Self {
        Self { until, ..self }
    }

    pub const fn tag(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn exists_in(&self, version: i16) -> bool {
        (self.since..=self.until).contains(&version)
    }
}

/// The memory that one array element is assumed to cost, decoded and with its part of the response. The
/// largest real case is a failed partition in a response.
const ELEMENT_BYTES: usize = 256;
/// The memory that an unknown tagged field is assumed to cost: the decoder keeps it in a B-tree node.
const UNKNOWN_TAG_BYTES: usize = 512;
/// A string is charged three times: it is copied out of the frame, into a record or a forwarded request, and
/// back into the response.
const STRING_COPIES: usize = 3;
const BYTES_COPIES: usize = 2;
const OVER_BUDGET: Malformed = Malformed("the request exceeds request.max.decoded.bytes");

/// Why a body failed the shape check, and in which field.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}, in `{field}`")]
pub struct BadShape {
    field: &'static str,
    cause: Malformed,
}

/// The sizes of a body that has passed the shape check.
#[derive(Debug, PartialEq, Eq)]
pub struct CheckedBody {
    /// How many of the body's bytes belong to the request. Any further bytes are trailing data.
    pub len: usize,
    /// The estimated memory for the decoded request and its response.
    pub decoded_bytes: usize,
}

impl BadShape {
    pub fn is_over_budget(&self) -> bool {
        self.cause == OVER_BUDGET
    }
}

/// Checks that `body` holds every field and array element that it claims to, and that decoding it is
/// estimated to take no more than `budget_bytes`. It allocates nothing.
pub fn check(
    shape: Shape,
    body: &[u8],
    version: i16,
    flexible: bool,
    budget_bytes: usize,
) -> Result<CheckedBody, BadShape> {
    let reader = Reader::new(body).flexible(flexible);
    let mut walk = ShapeWalker { reader, version, flexible, budget_bytes, field: "body" };
    match walk.fields(shape) {
        Ok(()) => Ok(CheckedBody {
            len: body.len() - walk.reader.rest().len(),
            decoded_bytes: budget_bytes - walk.budget_bytes,
        }),
        Err(cause) => Err(BadShape { field: walk.field, cause }),
    }
}

struct ShapeWalker<'a> {
    reader: Reader<'a>,
    version: i16,
    flexible: bool,
    /// What is left of the budget.
    budget_bytes: usize,
    /// The name of the field that is being read, for the error message.
    field: &'static str,
}

impl ShapeWalker<'_> {
    fn fields(&mut self, shape: Shape) -> Result<(), Malformed> {
        for field in shape {
            if field.tag.is_none() && field.exists_in(self.version) {
                self.field = field.name;
                self.value(&field.kind)?;
            }
        }
        if self.flexible { self.tagged_fields(shape) } else { Ok(()) }
    }

    fn tagged_fields(&mut self, shape: Shape) -> Result<(), Malformed> {
        for _ in 0..self.reader.unsigned_varint()? {
            let tag = self.reader.unsigned_varint()?;
            let size = self.reader.unsigned_varint()?;
            match shape.iter().find(|field| field.tag == Some(tag)) {
                // The decoder ignores the declared size of a tag that it knows, so the walk does too.
                Some(field) if field.exists_in(self.version) => self.value(&field.kind)?,
                Some(_) => return Err(Malformed("a tagged field does not exist in this version")),
                None => {
                    self.charge(UNKNOWN_TAG_BYTES)?;
                    self.reader.take(size as usize)?;
                }
            }
        }
        Ok(())
    }

    fn value(&mut self, kind: &FieldType) -> Result<(), Malformed> {
        match *kind {
            FieldType::Fixed(size) => self.reader.take(size).map(drop),
            FieldType::String => {
                let len = self.reader.nullable_string_bytes()?.map_or(0, <[u8]>::len);
                self.charge(len * STRING_COPIES)
            }
            FieldType::Bytes => {
                let len = self.reader.nullable_bytes()?.map_or(0, <[u8]>::len);
                self.charge(len * BYTES_COPIES)
            }
            FieldType::BytesInPlace => self.reader.nullable_bytes().map(drop),
            FieldType::Array(element) => (0..self.count()?).try_for_each(|_| self.value(element)),
            FieldType::Structs(shape) => (0..self.count()?).try_for_each(|_| self.fields(shape)),
            FieldType::Struct(shape) => self.fields(shape),
            FieldType::OptionalStruct(shape) if self.reader.i8()? == 1 => self.fields(shape),
            FieldType::OptionalStruct(_) => Ok(()),
        }
    }

    /// Reads an array's length, and charges for its elements.
    fn count(&mut self) -> Result<usize, Malformed> {
        let count = self.reader.length()?.unwrap_or(0);
        if count > self.reader.rest().len() {
            return Err(Malformed("an array claims more elements than there are bytes"));
        }
        self.charge(count.saturating_mul(ELEMENT_BYTES)).map(|()| count)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Malformed> {
        let left = self.budget_bytes.checked_sub(bytes);
        self.budget_bytes = left.ok_or(OVER_BUDGET)?;
        Ok(())
    }
}

/// Writes a random body of the given shape, for comparing the walk with the decoder.
#[cfg(test)]
pub fn random_body(shape: Shape, version: i16, flexible: bool, rng: &mut fastrand::Rng) -> Vec<u8> {
    use super::wire::encode;

    fn value(kind: &FieldType, version: i16, flexible: bool, rng: &mut fastrand::Rng) -> Vec<u8> {
        let count = rng.usize(..3);
        encode(flexible, |writer| {
            match *kind {
                FieldType::Fixed(size) => writer.raw(&(0..size).map(|_| rng.u8(..)).collect::<Vec<_>>()),
                FieldType::String => writer.str(&"name"[..count]),
                FieldType::Bytes | FieldType::BytesInPlace => writer.bytes(&[7; 4][..count]),
                FieldType::Array(element) => {
                    writer.array(0..count, |w, _| w.raw(&value(element, version, flexible, rng)))
                }
                FieldType::Structs(shape) => {
                    writer.array(0..count, |w, _| w.raw(&random_body(shape, version, flexible, rng)))
                }
                FieldType::Struct(shape) => writer.raw(&random_body(shape, version, flexible, rng)),
                FieldType::OptionalStruct(_) if count == 0 => writer.i8(-1),
                FieldType::OptionalStruct(shape) => {
                    writer.i8(1).raw(&random_body(shape, version, flexible, rng))
                }
            };
        })
    }

    encode(flexible, |writer| {
        let mut tagged = Vec::new();
        for field in shape.iter().filter(|field| field.exists_in(version)) {
            let bytes = value(&field.kind, version, flexible, rng);
            match field.tag {
                Some(tag) => tagged.push((tag, bytes)),
                None => drop(writer.raw(&bytes)),
            }
        }
        // Add the lowest tag that the shape does not list. If the decoder knows that tag, the shape has
        // forgotten a field, and the comparison fails.
        let unknown = (0..).find(|tag| shape.iter().all(|field| field.tag != Some(*tag))).unwrap();
        tagged.push((unknown, vec![0xff; 3]));
        writer.tags(
            &tagged.iter().map(|(tag, bytes)| (*tag, rng.bool().then_some(&bytes[..]))).collect::<Vec<_>>(),
        );
    })
}
