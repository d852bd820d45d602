//! Encodes ottla's own structures, which are metadata records and requests between nodes, in Kafka's flexible
//! encoding (KIP-482).
//!
//! A structure ends with tagged fields, so a later release can add to it. Decoding never allocates memory on
//! the strength of a length that it has read.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use bytes::Bytes;

use super::ErrorCode;
use super::wire::{self, Malformed, Reader, Writer};
use crate::types::{
    ClusterLevel, DirectoryStamp, Id, LeaderEpoch, NodeId, Offset, ProducerEpoch, ProducerId,
    ProducerIdAndEpoch, TopicName, TopicPartition, TransactionResult,
};

/// The error for a variant, code or version that this release does not know.
pub const FROM_NEWER_RELEASE: Malformed = Malformed("it is from a newer release");

/// A type with an encoding of ottla's own. The bytes are stored and sent between releases, so an existing
/// encoding must never change.
pub trait Wire: Sized {
    fn put(&self, writer: &mut Writer<'_>);
    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed>;

    fn to_wire(&self) -> Vec<u8> {
        wire::encode(true, |writer| self.put(writer))
    }

    fn from_wire(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::get(&mut Reader::new(bytes).flexible(true))
    }
}

/// Implements [`Wire`] for a struct: the named fields in order, and then the tagged fields, whose tags must
/// be in ascending order.
///
/// A tagged field is left out while it has its default value, and a reader skips a tag that it does not know.
macro_rules! fields {
    ($type:ty { $($field:ident),* } $(tagged { $($tag:literal => $tagged:ident),* })?) => {
        impl $crate::protocol::Wire for $type {
            fn put(&self, writer: &mut $crate::protocol::wire::Writer<'_>) {
                $($crate::protocol::Wire::put(&self.$field, writer);)*
                writer.tags(&[$($(($tag, $crate::protocol::unless_default(&self.$tagged).as_deref())),*)?]);
            }

            fn get(
                reader: &mut $crate::protocol::wire::Reader<'_>,
            ) -> Result<Self, $crate::protocol::wire::Malformed> {
                $(let $field = $crate::protocol::Wire::get(reader)?;)*
                $($(let mut $tagged = Default::default();)*)?
                reader.tags(|_tag, _field| {
                    $($(if _tag == $tag {
                        $tagged = $crate::protocol::Wire::get(_field)?;
                    })*)?
                    Ok(())
                })?;
                Ok(Self { $($field,)* $($($tagged,)*)? })
            }
        }
    };
}

/// Returns the bytes of a tagged field, or `None` if the field has its default value and is left out.
pub fn unless_default<T: Wire + Default + PartialEq>(value: &T) -> Option<Vec<u8>> {
    (*value != T::default()).then(|| value.to_wire())
}

/// Declares structs and implements [`Wire`] for them, with the fields encoded in the order of declaration.
///
/// A field that a later release adds goes into a `tagged` block after its struct. An earlier release skips
/// such a field, and drops it if it encodes the struct again. So the field's default value must be safe to
/// assume.
macro_rules! message {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
    } $(+ tagged {
        $($(#[$tagged_meta:meta])* $tag:literal => $tagged_vis:vis $tagged:ident: $tagged_type:ty),* $(,)?
    })?)*) => {$(
        #[derive(Debug, Clone)]
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type,)*
            $($($(#[$tagged_meta])* $tagged_vis $tagged: $tagged_type,)*)?
        }
        $crate::protocol::fields!($name { $($field),* } $(tagged { $($tag => $tagged),* })?);
    )*};
}

/// Implements [`Wire`] for an enum: the variant's number as an i8, and then the variant's values.
macro_rules! variants {
    ($type:ty { $($number:literal => $variant:ident $(($($value:ident),*))?),* $(,)? }) => {
        impl $crate::protocol::Wire for $type {
            fn put(&self, writer: &mut $crate::protocol::wire::Writer<'_>) {
                match self {$(
                    Self::$variant $(($($value),*))? => {
                        writer.i8($number);
                        $($($crate::protocol::Wire::put($value, writer);)*)?
                    }
                )*}
            }

            fn get(
                reader: &mut $crate::protocol::wire::Reader<'_>,
            ) -> Result<Self, $crate::protocol::wire::Malformed> {
                match reader.i8()? {
                    $($number => {
                        $($(let $value = $crate::protocol::Wire::get(reader)?;)*)?
                        Ok(Self::$variant $(($($value),*))?)
                    })*
                    _ => Err($crate::protocol::FROM_NEWER_RELEASE),
                }
            }
        }
    };
}

pub(crate) use {fields, message, variants};

macro_rules! simple {
    ($($type:ty: |$value:ident, $writer:ident| $put:expr, |$reader:ident| $get:expr;)*) => {$(
        impl Wire for $type {
            fn put(&self, $writer: &mut Writer<'_>) {
                let $value = self;
                $put;
            }

            fn get($reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                $get
            }
        }
    )*};
}

simple! {
    bool: |value, writer| writer.i8((*value).into()), |reader| Ok(reader.i8()? != 0);
    u16: |value, writer| writer.i16(*value as i16), |reader| Ok(reader.i16()? as u16);
    i32: |value, writer| writer.i32(*value), |reader| reader.i32();
    i64: |value, writer| writer.i64(*value), |reader| reader.i64();
    u64: |value, writer| writer.u64(*value), |reader| reader.u64();
    f64: |value, writer| writer.u64(value.to_bits()), |reader| reader.u64().map(Self::from_bits);
    IpAddr: |value, writer| writer.str(&value.to_string()),
        |reader| reader.str()?.parse().map_err(|_| Malformed("an address is illegal"));
    String: |value, writer| writer.str(value), |reader| reader.string();
    Bytes: |value, writer| writer.bytes(value), |reader| reader.bytes().map(Bytes::copy_from_slice);
    Id: |value, writer| writer.id(*value), |reader| reader.id();
    NodeId: |value, writer| writer.i32(value.0), |reader| reader.i32().map(Self);
    ClusterLevel: |value, writer| writer.i16(value.0), |reader| reader.i16().map(Self);
    Offset: |value, writer| writer.i64(value.0), |reader| reader.i64().map(Self);
    LeaderEpoch: |value, writer| writer.i32(value.0), |reader| reader.i32().map(Self);
    ProducerId: |value, writer| writer.i64(value.0), |reader| reader.i64().map(Self);
    ProducerEpoch: |value, writer| writer.i16(value.0), |reader| reader.i16().map(Self);
    ErrorCode: |value, writer| writer.i16(value.code()),
        |reader| Self::try_from_code(reader.i16()?).ok_or(FROM_NEWER_RELEASE);
    TopicName: |value, writer| writer.str(value),
        |reader| Self::new(reader.str()?).map_err(|_| Malformed("a name is illegal"));
}

fields!(ProducerIdAndEpoch { id, epoch });
fields!(DirectoryStamp { count, writer, previous_writer });
fields!(TopicPartition { topic, partition });
variants!(TransactionResult { 0 => Abort, 1 => Commit });

/// The unit type takes one byte. If it took none, a short input could claim an array of billions of elements.
impl Wire for () {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.tags(&[]);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.skip_tags()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, writer: &mut Writer<'_>) {
        self.0.put(writer);
        self.1.put(writer);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok((A::get(reader)?, B::get(reader)?))
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, writer: &mut Writer<'_>) {
        self.is_some().put(writer);
        self.iter().for_each(|value| value.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        bool::get(reader)?.then(|| T::get(reader)).transpose()
    }
}

impl<T: Wire, E: Wire> Wire for Result<T, E> {
    fn put(&self, writer: &mut Writer<'_>) {
        self.is_ok().put(writer);
        match self {
            Ok(value) => value.put(writer),
            Err(error) => error.put(writer),
        }
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(if bool::get(reader)? { Ok(T::get(reader)?) } else { Err(E::get(reader)?) })
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()));
        self.iter().for_each(|element| element.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(T::get)
    }
}

impl<T: Wire + Ord> Wire for BTreeSet<T> {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()));
        self.iter().for_each(|element| element.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(T::get)
    }
}

impl<K: Wire + Ord, V: Wire> Wire for BTreeMap<K, V> {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.length(Some(self.len()));
        for (key, value) in self {
            key.put(writer);
            value.put(writer);
        }
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.array(<(K, V)>::get)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    message! {
        #[derive(PartialEq)]
        struct Earlier {
            id: i32,
        }

        #[derive(PartialEq)]
        struct Later {
            id: i32,
        } + tagged {
            0 => level: ClusterLevel,
            3 => names: Vec<String>,
        }
    }

    #[test]
    fn tagged_fields_pass_between_releases_in_both_directions() {
        let later = Later { id: 7, level: ClusterLevel(2), names: vec!["a".into()] };
        let plain = Later { id: 7, level: ClusterLevel::FIRST, names: Vec::new() };
        assert_eq!(Later::from_wire(&later.to_wire()), Ok(later.clone()));
        assert_eq!(plain.to_wire(), Earlier { id: 7 }.to_wire());
        assert_eq!(Later::from_wire(&Earlier { id: 7 }.to_wire()), Ok(plain));
        let two = vec![later.clone(), later].to_wire();
        assert_eq!(Vec::from_wire(&two), Ok(vec![Earlier { id: 7 }; 2]));
    }
}
